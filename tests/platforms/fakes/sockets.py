"""The server's end of a WebSocket, which synchronous test code can write to."""

import json
import math

import trio
from starlette.websockets import WebSocketDisconnect

from kakehi.pipeline import open_tasks


class Line:
    def __init__(self, socket):
        self._socket = socket
        self._queue, self._queued = trio.open_memory_channel(math.inf)

    def send(self, frame):
        self._queue.send_nowait(frame)

    def close(self, code):
        self._queue.send_nowait(code)

    async def run(self, on_frame):
        """Returns the code with which the connection closed."""
        await self._socket.accept()
        async with open_tasks() as tasks:
            tasks.start_soon(self._write)
            while (message := await self._socket.receive())["type"] == "websocket.receive":
                on_frame(json.loads(message["text"]))
            tasks.cancel_scope.cancel()
        return message["code"]

    async def _write(self):
        try:
            async for frame in self._queued:
                if isinstance(frame, int):
                    return await self._socket.close(frame)
                await self._socket.send_json(frame)
        except WebSocketDisconnect:
            return None
