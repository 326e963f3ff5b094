"""Reading a response's body at the pace of whoever is waiting for it."""

import math
import time
from collections.abc import AsyncIterable, AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from typing import Any

import httpx
import trio

from kakehi.pipeline import Outbox

from .pacing import Pacer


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
            try:
                async for _ in chunks:
                    pass
            except httpx.HTTPError:
                pass


class BodyReader:
    """Sends a body on, one item for each read of the socket, and pauses when that is drained.

    httpx gives a chunk at a time and TLS a record at a time, and neither says whether more is at
    hand. Only the socket knows, so for the length of one response this stands in for its `recv`.
    """

    def __init__(self, out: Outbox[bytes], idle_timeout: float) -> None:
        self._out = out
        self._idle_timeout = idle_timeout
        self._deadline = trio.CancelScope(relative_deadline=idle_timeout)
        self._pacer = Pacer(trio.current_time(), time.thread_time())
        self._chunks: list[bytes] = []
        self._at_socket = False
        self.has_sent = False

    async def pump(self, response: httpx.Response) -> None:
        """Raises `httpx.HTTPError`, once all that came before it has been sent."""
        keep = self._chunks.append
        try:
            with self._deadline:
                async with open_chunks(response) as chunks:
                    with self._standing_in(response):
                        async for chunk in chunks:
                            keep(chunk)
                            if not self._at_socket:
                                await self._rest(0)
            if self._deadline.cancelled_caught:
                raise httpx.ReadTimeout("The body stalled.")
        finally:
            await self._send()

    async def _send(self) -> None:
        if data := b"".join(self._chunks):
            self._chunks.clear()
            self.has_sent = True
            await self._out.send(data)

    async def _rest(self, pace: float) -> None:
        self._deadline.deadline = math.inf  # Our own waiting is no silence of the server's.
        await self._send()
        if pace:
            now = trio.current_time()
            await trio.sleep_until(self._pacer.wake_time(pace, now, time.thread_time()))
        self._deadline.relative_deadline = self._idle_timeout

    @contextmanager
    def _standing_in(self, response: httpx.Response) -> Iterator[None]:
        network = response.extensions.get("network_stream")
        socket: Any = network and network.get_extra_info("socket")
        if not socket or response.http_version == "HTTP/2":  # That socket serves other calls too.
            yield
            return
        recv, pacer = socket.recv, self._pacer

        async def paced_recv(size: int) -> bytes:
            self._at_socket = True
            await self._rest(self._out.pace if pacer.drained else 0)
            data: bytes = await recv(size)
            pacer.note_read(len(data), size)
            return data

        socket.recv = paced_recv
        try:
            yield
        finally:
            del socket.recv
