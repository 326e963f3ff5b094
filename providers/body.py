"""Reading a response's body at the pace of whoever is waiting for it."""

import math
import ssl
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable
from contextlib import ExitStack, asynccontextmanager, suppress
from functools import partial

import httpx
import trio

from kakehi.pipeline import Outbox, open_tasks

from .pacing import Pacer

_streams = trio.lowlevel.RunVar("kakehi.providers.streams", 0)


@asynccontextmanager
async def open_chunks(response: httpx.Response) -> AsyncIterator[AsyncIterator[bytes]]:
    """The body's chunks, which may be left early."""
    source = response.aiter_bytes() if "content-encoding" in response.headers else response.stream
    assert isinstance(source, AsyncIterable)
    chunks = aiter(source)
    try:
        yield chunks
    finally:
        # httpx nests generators that `aclose` does not reach. A cancelled read unwinds them all.
        with trio.CancelScope() as scope:
            scope.cancel()
            with suppress(httpx.HTTPError):
                async for _ in chunks:
                    pass


class BodyReader:
    """Sends a body on, one item for each read of the socket, and pauses when that is drained.

    httpx gives a chunk at a time and TLS a record at a time, and neither says whether more is at
    hand. Only the socket knows, so for the length of one response this stands in for its `recv`.
    """

    def __init__(self, out: Outbox[bytes], idle_timeout: float) -> None:
        self._out = out
        self._idle_timeout = idle_timeout
        self._waiting_since = math.inf
        self._chunks: list[bytes] = []
        self._at_socket = False
        self.has_sent = False

    async def pump(self, response: httpx.Response) -> None:
        """Raises `httpx.HTTPError`, once all that came before it has been sent."""
        keep = self._chunks.append
        self._waiting_since = trio.current_time()
        try:
            async with open_tasks() as tasks, open_chunks(response) as chunks:
                tasks.start_soon(self._watch_for_stall)
                with ExitStack() as undo:
                    self._stand_in(response, undo)
                    async for chunk in chunks:
                        keep(chunk)
                        if not self._at_socket:
                            await self._send()
                tasks.cancel_scope.cancel()
        finally:
            await self._send()

    async def _watch_for_stall(self) -> None:
        # Moving a cancel scope's deadline for every read would cost more than parsing it.
        while True:
            now = trio.current_time()
            if (due := min(self._waiting_since, now) + self._idle_timeout) <= now:
                raise httpx.ReadTimeout("The body stalled.")
            await trio.sleep_until(due)

    async def _send(self, rest_until: float | None = None) -> None:
        self._waiting_since = math.inf  # Our own waiting is no silence of the server's.
        if data := b"".join(self._chunks):
            self._chunks.clear()
            self.has_sent = True
            await self._out.send(data)
        if rest_until:
            await trio.sleep_until(rest_until)
        self._waiting_since = trio.current_time()

    def _stand_in(self, response: httpx.Response, undo: ExitStack) -> None:
        network = response.extensions.get("network_stream")
        socket = network and network.get_extra_info("socket")
        if not network or not socket or response.http_version == "HTTP/2":  # Which is shared.
            return
        recv, pacer = socket.recv, Pacer(trio.current_time())

        async def paced_recv(size: int) -> bytes:
            self._at_socket = True
            if pacer.drained and (pace := self._out.pace):
                await self._send(pacer.wake_time(pace, _streams.get(), trio.current_time()))
            else:
                await self._send()
            data: bytes = await recv(size)
            pacer.note_read(len(data), size)
            return data

        socket.recv = paced_recv
        undo.callback(delattr, socket, "recv")
        if tls := network.get_extra_info("ssl_object"):
            network.read = partial(_read_all_records, network.read, tls)
            undo.callback(delattr, network, "read")
        _streams.set(_streams.get() + 1)
        undo.callback(lambda: _streams.set(_streams.get() - 1))


async def _read_all_records(
    read: Callable[[int, float | None], Awaitable[bytes]],
    tls: ssl.SSLObject,
    max_bytes: int,
    timeout: float | None = None,  # noqa: ASYNC109
) -> bytes:
    """Every TLS record that is here already. One read for each would triple an event's cost."""
    data = await read(max_bytes, timeout)
    # Whatever stops this, trio's next read meets it again.
    with suppress(ssl.SSLError):
        while 0 < len(data) < max_bytes and (record := tls.read(max_bytes - len(data))):
            data += record
    return data
