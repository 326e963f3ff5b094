"""Sending a response's body on, and noticing when it stalls."""

import math
from collections.abc import AsyncIterable, AsyncIterator
from contextlib import asynccontextmanager, suppress

import httpx
import trio

from kakehi.pipeline import Outbox, open_tasks

from .connection import paced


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
    """Sends one item for each read of the connection, or for each chunk if there is none."""

    def __init__(self, out: Outbox[bytes], idle_timeout: float) -> None:
        self._out = out
        self._idle_timeout = idle_timeout
        self._waiting_since = math.inf
        self._chunks: list[bytes] = []
        self.has_sent = False

    async def pump(self, response: httpx.Response) -> None:
        """Raises `httpx.HTTPError` or `OSError`, once all that came before it has been sent."""
        keep = self._chunks.append
        self._waiting_since = trio.current_time()
        try:
            async with open_tasks() as tasks, open_chunks(response) as chunks:
                tasks.start_soon(self._watch_for_stall)
                with paced(response, self._out, self._send) as is_paced:
                    async for chunk in chunks:
                        keep(chunk)
                        if not is_paced:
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
