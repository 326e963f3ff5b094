"""What the gateway asks of a chat platform besides writing: its messages and its health."""

import re
from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager
from typing import Protocol, TypeAlias, runtime_checkable

from attrs import frozen

from kakehi.pipeline import Image

from .adapter import Adapter, Address


@frozen
class Attachment:
    """An image that has not been fetched yet, so that a stranger's costs nothing."""

    reference: str
    media_type: str


@frozen
class Incoming:
    """A message. `address` is where its answer goes, and `address.user` who wrote it."""

    id: str
    """The same when it is delivered again, and unique within its chat."""
    address: Address
    text: str
    """Without the mention of the bot. A command starts with a slash."""
    user_name: str = ""
    attachments: tuple[Attachment, ...] = ()
    addressed: bool = True
    """In a private chat, or it mentions or replies to the bot."""
    from_bot: bool = False


@frozen
class StopPressed:
    """`address.user` pressed the platform's own stop button."""

    address: Address


Inbound: TypeAlias = Incoming | StopPressed


def with_slash(text: str) -> str:
    """`!stop` as `/stop`, for platforms whose clients keep a leading slash for themselves."""
    return re.sub(r"\A!(?=[a-z]\w*(?:\s|\Z))", "/", text.strip())


class Receiver(Protocol):
    """Where a platform hands what it hears."""

    async def accept(self, inbound: Inbound) -> None:
        """Returns once `inbound` is stored. Only then may it be acknowledged."""

    async def load_cursor(self) -> str | None: ...

    async def save_cursor(self, cursor: str) -> None:
        """Remember, across restarts, how far the platform has been read."""


@runtime_checkable
class Doorkeeper(Protocol):
    """A `Receiver` that also decides on invitations. With any other, the bot joins no chat."""

    async def admits(self, invitation: Address) -> bool:
        """Whether to join `invitation.chat`, to which `invitation.user` has invited the bot."""


class Platform(Adapter, Protocol):
    """Both sides of one account. Errors of kind `auth` or `config` are not worth a restart."""

    async def listen(self, receiver: Receiver) -> None:
        """Hand on messages until cancelled. Raises `KakehiError`; the caller restarts it."""

    async def download(self, attachment: Attachment) -> Image:
        """Fetch an image, up to a size limit. Raises `KakehiError`."""

    async def check(self) -> str:
        """Test the credentials and say who we are there. Raises `KakehiError`."""


class Settings(Protocol):
    """A platform's own keys in its config table, as a frozen attrs class."""

    def secrets(self) -> Sequence[str]:
        """Its credentials, from the environment. Raises `KakehiError` if one is not set."""

    def open(self, name: str) -> AbstractAsyncContextManager[Platform]:
        """Connect as `name`, which becomes `Address.platform`."""
