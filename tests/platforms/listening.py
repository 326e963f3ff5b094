"""The gateway's side of a listening platform."""

import math
from contextlib import asynccontextmanager

import trio

from kakehi.pipeline import open_tasks


class Ears:
    """A receiver. It lets in those who are `welcome`, and stores nothing while `gate` is shut."""

    def __init__(self, welcome=()):
        self.cursor = None
        self.welcome = welcome
        self.gate = trio.Event()
        self.gate.set()
        self._send, self._receive = trio.open_memory_channel(math.inf)

    async def accept(self, inbound):
        self._send.send_nowait(inbound)
        await self.gate.wait()

    async def admits(self, invitation):
        return invitation.user in self.welcome

    async def load_cursor(self):
        return self.cursor

    async def save_cursor(self, cursor):
        self.cursor = cursor

    async def next(self):
        with trio.fail_after(30):
            return await self._receive.receive()

    async def texts(self, count):
        return [(await self.next()).text for _ in range(count)]


@asynccontextmanager
async def listening(platform, ears=None):
    ears = ears or Ears()
    async with open_tasks() as tasks:
        tasks.start_soon(platform.listen, ears)
        yield ears
        tasks.cancel_scope.cancel()
