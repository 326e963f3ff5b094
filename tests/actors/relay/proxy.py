"""A loopback TCP proxy whose connections can be cut, or made to fall silent."""

import math
from contextlib import suppress

import trio


class Proxy:
    def __init__(self, url, *, cut_after=math.inf, lifetime=math.inf):
        self.connections = 0
        self._port = int(url.rpartition(":")[2])
        self._cut_after = cut_after
        self._lifetime = lifetime
        self._scopes = []
        self._silent_up_to = 0

    async def run(self, task_status):
        listeners = await trio.open_tcp_listeners(0, host="127.0.0.1")
        self.url = f"ws://127.0.0.1:{listeners[0].socket.getsockname()[1]}"
        task_status.started(self)
        await trio.serve_listeners(self._join, listeners)

    def cut(self):
        for scope in self._scopes:
            scope.cancel()

    def silence(self):
        self._silent_up_to = self.connections

    async def _join(self, near):
        self.connections += 1
        number = self.connections
        with suppress(OSError):
            far = await trio.open_tcp_stream("127.0.0.1", self._port)
            async with far, trio.open_nursery() as tasks:
                self._scopes.append(tasks.cancel_scope)
                tasks.cancel_scope.relative_deadline = self._lifetime
                tasks.start_soon(self._copy, near, far, number, tasks.cancel_scope)
                tasks.start_soon(self._copy, far, near, number, tasks.cancel_scope)

    async def _copy(self, source, target, number, scope):
        left = self._cut_after
        with suppress(trio.BrokenResourceError):
            while left > 0 and (data := await source.receive_some(min(left, 65536))):
                left -= len(data)
                if number > self._silent_up_to:
                    await target.send_all(data)
        if number > self._silent_up_to:
            scope.cancel()
