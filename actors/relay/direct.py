"""One instance dials another: the addresses, and what may go in plain text."""

from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from functools import partial
from ssl import SSLContext, create_default_context
from typing import Final
from urllib.parse import SplitResult, urlsplit

import trio

from kakehi.pipeline import Codec, KakehiError, codec, is_loopback, needs_extra, open_tasks

from .exchange import Exchange
from .limits import Limits
from .link import Link, carried
from .packing import Lines
from .relay import Relay
from .remote import Remote
from .request import Peer
from .screen import Screen
from .tokens import Tokens, checked_token

_SCHEMES: Final = {"http": "ws", "ws": "ws", "https": "wss", "wss": "wss"}


def dial(
    url: str,
    token: str,
    *,
    tls: SSLContext | None = None,
    allow_plain_text: bool = False,
    limits: Limits = Limits(),
    codec: Codec = codec,
    redact: bool = True,
) -> Remote:
    """The relay that listens at `url`. Each stream makes its own connection when it is opened.

    `tls` replaces the system's trust for an `https` or `wss` URL.
    """
    parts = _split(url if "://" in url else f"ws://{url}")
    if parts.scheme not in _SCHEMES:
        raise KakehiError("bad_address", "A relay's URL begins with https, wss, http or ws.")
    parts = parts._replace(scheme=_SCHEMES[parts.scheme])
    if parts.scheme == "wss":
        tls = tls or create_default_context()  # Once, because loading the trust store is slow.
    elif tls:
        raise KakehiError("bad_address", "TLS settings need an https:// or wss:// URL.")
    else:
        _check_plain_text(parts, allow_plain_text)
    token = checked_token(token)
    screen = Screen(redact)
    screen.hide([token])
    with needs_extra("websockets"):
        from .websocket import keep_dialling

    def line() -> AbstractAsyncContextManager[tuple[Exchange, Link]]:
        exchange, link = Exchange(limits), Link("direct", Peer(parts.netloc, None), Lines(codec))
        carrier = partial(keep_dialling, parts.geturl(), token, tls, exchange, link)
        return carried((exchange, link), carrier)

    return Remote(line, screen)


@asynccontextmanager
async def listen(
    relay: Relay,
    address: str,
    tokens: Tokens,
    *,
    tls: SSLContext | None = None,
    allow_plain_text: bool = False,
) -> AsyncIterator[str]:
    """Let the holders of `tokens` reach `relay` at `host:port`. Gives the URL to dial."""
    parts = _split(f"//{address}")
    if parts.port is None or parts.path:
        raise KakehiError("bad_address", "A relay listens at host:port, such as 127.0.0.1:8701.")
    if tls is None:
        _check_plain_text(parts, allow_plain_text)
    with needs_extra("websockets"):
        from .websocket import serve_on
    relay.screen.hide(tokens)
    try:
        listeners = await trio.open_tcp_listeners(parts.port, host=parts.hostname)
    except OSError as error:
        raise KakehiError("bad_address", f"Cannot listen at {address}: {error}.") from error
    host, port = address.rpartition(":")[0], listeners[0].socket.getsockname()[1]
    async with open_tasks() as tasks:
        await tasks.start(serve_on, listeners, tls, relay, tokens)
        yield f"{'wss' if tls else 'ws'}://{host}:{port}"
        tasks.cancel_scope.cancel()


def _split(url: str) -> SplitResult:
    # A wrong URL may hold a token, so no error quotes it.
    try:
        parts = urlsplit(url)
        parts.port  # noqa: B018  It is checked when it is read.
    except ValueError:
        raise KakehiError("bad_address", "The relay's host or port is malformed.") from None
    if not parts.hostname:
        raise KakehiError("bad_address", "The relay's address names no host.")
    if "@" in parts.netloc or parts.query or parts.fragment:
        words = "A relay's URL has no user, query or fragment. Give the token apart from it."
        raise KakehiError("bad_address", words)
    return parts


def _check_plain_text(parts: SplitResult, allowed: bool) -> None:
    if not (is_loopback(parts.hostname) or allowed):
        raise KakehiError(
            "plain_text",
            f"{parts.hostname} is not loopback, so the token and the answers could be read on the "
            "way. Use TLS, or set allow_plain_text on a network that you trust.",
        )
