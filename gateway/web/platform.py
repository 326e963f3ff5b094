"""The web chat as a platform: the consumer's writes become changes to a `Screen`."""

from typing import Final

import trio
from attrs import frozen

from kakehi.pipeline import Commentary, DisplayEvent, Image, KakehiError
from kakehi.platforms.adapter import (
    UNLIMITED,
    Address,
    Append,
    Capabilities,
    Edit,
    Outcome,
    Refused,
    Rendered,
    Send,
    Write,
    Written,
)
from kakehi.platforms.html import to_html
from kakehi.platforms.inbound import Attachment, Receiver

from .growing import Growing, as_typed, kind_of
from .screen import Screen

_CAPABILITIES: Final = Capabilities(
    limit=UNLIMITED,
    can_delete=False,
    idempotent=True,
    native="append",
    native_thinking=True,
    interval=0.08,
)


@frozen
class WebPlatform:
    _screen: Screen

    def capabilities(self, to: Address) -> Capabilities:
        return _CAPABILITIES

    def render(self, markdown: str, *, plain: bool = False) -> Rendered:
        html = as_typed(markdown) if plain else to_html(markdown)
        return Rendered({"html": html}, len(html))

    def describe(self, event: DisplayEvent, line: str) -> str | DisplayEvent:
        return line if isinstance(event, Commentary) else event

    async def write(self, to: Address, write: Write) -> Outcome:
        try:
            match write:
                case Append():
                    return await self._append(to.chat, write)
                case Send(content, key):
                    id = await self._screen.add(to.chat, "text", content.body["html"], key)
                    return Written(str(id))
                case Edit(message_id, content):
                    await self._screen.settle(to.chat, int(message_id), content.body["html"])
                    return Written(message_id)
        except KakehiError as error:
            return Refused("temporary", error.message)
        return Refused("unsupported")

    async def _append(self, chat: str, write: Append) -> Outcome:
        id = int(write.message_id or 0)
        message = self._screen.growing(id) if id else Growing(kind_of(write.addition))
        if message is None:
            return Refused("unsupported", "The message is closed.")
        # In a thread, since a backlog may be a whole answer.
        message = await trio.to_thread.run_sync(message.plus, write.addition)
        html = await trio.to_thread.run_sync(message.whole) if write.last else ""
        if not id:
            id = await self._screen.add(chat, message.kind, html)
        elif write.last:
            await self._screen.settle(chat, id, html)
        if not write.last:
            await self._screen.grow(chat, id, message)
        return Written(str(id))

    async def listen(self, receiver: Receiver) -> None:
        """Messages come by HTTP, and go straight to the desk."""
        await trio.sleep_forever()

    async def download(self, attachment: Attachment) -> Image:
        """The reference is the image itself, so it lasts as long as its message is in the inbox."""
        return Image(attachment.media_type, attachment.reference)

    async def check(self) -> str:
        return "the web chat"
