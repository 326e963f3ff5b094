"""An httpx transport for long streams of small chunks: llhttp on a trio socket.

A model sends an HTTP chunk for each token. httpx's own transport takes each through Python, which
costs three times all our other work on it, and looks at every open connection for every request.
Here a piece of the body is all that one read brought, and only idle connections are listed.
"""

import ssl
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Final, Self, TypeAlias

import h11
import httpx
import trio
from attrs import frozen

from .http_reply import Reply

KEEP_SECONDS: Final = 30.0
IS_DRAINED: Final = "kakehi.is_drained"
"""A response's extension: a function that says whether the next piece has yet to arrive."""

_READ_BYTES: Final = 64 * 1024

_Origin: TypeAlias = tuple[str, bytes]


@frozen(eq=False)
class _Sending(trio.abc.SendStream):
    """A server that refuses a request early may hang up on the rest, and its reply says why.

    So a failed send must pass unnoticed, by TLS too, which would refuse to read on.
    """

    tcp: trio.SocketStream

    async def send_all(self, data: bytes | bytearray | memoryview) -> None:
        with suppress(trio.BrokenResourceError):
            await self.tcp.send_all(data)

    async def wait_send_all_might_not_block(self) -> None:
        await self.tcp.wait_send_all_might_not_block()

    async def aclose(self) -> None:
        await self.tcp.aclose()


@frozen(eq=False)
class _Connection:
    tcp: trio.SocketStream
    tls: "trio.SSLStream[trio.abc.Stream] | None"

    def is_drained(self) -> bool:
        return not self.tcp.socket.is_readable()

    async def send(self, data: bytes) -> None:
        await (self.tls or _Sending(self.tcp)).send_all(data)

    async def receive(self) -> bytes:
        pieces = [await (self.tls or self.tcp).receive_some(_READ_BYTES)]
        # Each token is a TLS record too, and trio would take a turn of its loop for each.
        with suppress(ssl.SSLError):  # Whatever stops this, the next read meets it again.
            while self.tls and pieces[-1]:
                pieces.append(self.tls._ssl_object.read(_READ_BYTES // 4))
        return b"".join(pieces)

    def close(self) -> None:
        self.tcp.socket.close()


class _Body(httpx.AsyncByteStream):
    def __init__(self, connection: _Connection, keep: Callable[[], None]) -> None:
        self.reply = Reply()
        self._connection = connection
        self._keep = keep

    async def read_more(self) -> None:
        if self.reply.error:
            raise self.reply.error
        with _as_httpx_errors():
            self.reply.feed(await self._connection.receive())

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> bytes:
        while not self.reply.body:
            if self.reply.ended:
                raise StopAsyncIteration
            await self.read_more()
        piece = b"".join(self.reply.body)
        self.reply.body.clear()
        return piece

    def is_drained(self) -> bool:
        return not (self.reply.ended or self.reply.error) and self._connection.is_drained()

    async def aclose(self) -> None:
        (self._keep if self.reply.reusable else self._connection.close)()


class Transport(httpx.AsyncBaseTransport):
    """HTTP/1.1 within one trio run. It keeps only the connect timeout, and knows no proxies."""

    def __init__(self, tls: Callable[[], ssl.SSLContext]) -> None:
        self._tls = tls
        self._idle: dict[_Origin, dict[_Connection, trio.CancelScope]] = defaultdict(dict)

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        message, origin = await _serialised(request), (request.url.scheme, request.url.netloc)
        with _as_httpx_errors():
            connection = self._reuse(origin) or await self._connect(request)
        body = _Body(connection, lambda: self._keep(origin, connection))
        try:
            with _as_httpx_errors():
                await connection.send(message)
            while not body.reply.status:
                await body.read_more()
        except BaseException:
            connection.close()
            raise
        reply = body.reply
        extensions = {"reason_phrase": reply.reason, IS_DRAINED: body.is_drained}
        return httpx.Response(
            reply.status, headers=reply.headers, stream=body, extensions=extensions
        )

    async def _connect(self, request: httpx.Request) -> _Connection:
        host, secure = request.url.raw_host.decode(), request.url.scheme == "https"
        context = self._tls() if secure else None
        with trio.move_on_after(request.extensions["timeout"]["connect"]):
            tcp = await trio.open_tcp_stream(host, request.url.port or (443 if secure else 80))
            if context is None:
                return _Connection(tcp, None)
            try:
                stream: trio.abc.Stream = trio.StapledStream(_Sending(tcp), tcp)
                tls = trio.SSLStream(stream, context, server_hostname=host, https_compatible=True)
                await tls.do_handshake()
            except BaseException:
                tcp.socket.close()
                raise
            return _Connection(tcp, tls)
        raise httpx.ConnectTimeout("")

    def _reuse(self, origin: _Origin) -> _Connection | None:
        """The one that was used last, so that the others can expire."""
        while self._idle[origin]:
            connection, expiry = self._idle[origin].popitem()
            expiry.cancel()
            if connection.is_drained():  # Or else the server has hung up.
                return connection
            connection.close()
        return None

    def _keep(self, origin: _Origin, connection: _Connection) -> None:
        idle = self._idle[origin]
        idle[connection] = expiry = trio.move_on_after(KEEP_SECONDS)

        async def close_unless_used() -> None:
            try:
                with expiry:
                    await trio.sleep_forever()
            finally:  # The end of the trio run comes here too.
                if idle.get(connection) is expiry:
                    del idle[connection]
                    connection.close()

        trio.lowlevel.spawn_system_task(close_unless_used)


@contextmanager
def _as_httpx_errors() -> Iterator[None]:
    """In the words of the first cause: trio's own say only that something failed."""
    try:
        yield
    except (trio.BrokenResourceError, OSError) as error:
        cause = error.__cause__ or error
        first = cause.exceptions[0] if isinstance(cause, BaseExceptionGroup) else cause
        raise httpx.NetworkError(str(first)) from error


async def _serialised(request: httpx.Request) -> bytes:
    try:
        head = h11.Request(
            method=request.method, target=request.url.raw_path, headers=request.headers.raw
        )
        return h11.Connection(h11.CLIENT).send(head) + await request.aread()
    except h11.LocalProtocolError as error:
        raise httpx.LocalProtocolError(str(error)) from error
