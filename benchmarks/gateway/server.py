"""A model that writes `WORDS` at `RATE` a second to thousands of connections, a packet a word."""

import asyncio
import re
import time

from ..providers.server import END, anthropic, chunked
from .load import RATE, WORDS, keep_to_one_core

SLICES = 4  # Of a word's interval, so that the streams do not all speak at once.

head, delta, tail = anthropic("")
OPENING = (
    b"HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\ncontent-type: text/event-stream\r\n\r\n"
)
PACKETS = [chunked(delta(word)) for word in WORDS]
PACKETS[-1] += chunked(*tail) + END
joining, slices = [], [[] for _ in range(SLICES)]


class Connection(asyncio.Protocol):
    def connection_made(self, transport):
        self.transport, self.request = transport, b""

    def data_received(self, data):
        self.request += data
        headers, _, body = self.request.partition(b"\r\n\r\n")
        if body and len(body) == int(re.search(rb"(?i)content-length: (\d+)", headers)[1]):
            self.request = b""
            self.transport.write(OPENING + chunked(*head))
            joining.append((self.transport, iter(PACKETS)))


async def main():
    loop = asyncio.get_running_loop()
    server = await loop.create_server(Connection, "127.0.0.1", 0, backlog=4096)
    print(f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}", flush=True)
    due = time.monotonic()
    while True:
        for streams in slices:
            due += 1 / RATE / SLICES
            await asyncio.sleep(due - time.monotonic())
            going = []
            for transport, packets in streams:
                if not transport.is_closing() and (packet := next(packets, None)):
                    transport.write(packet)
                    going.append((transport, packets))
            streams[:] = going + joining
            joining.clear()


keep_to_one_core(0)
asyncio.run(main())
