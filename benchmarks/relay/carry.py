"""`carry.py WAY WORK COUNT [VALKEY_URL]`: carry tokens one way, and print what it cost as JSON.

Both ends are in this process, so its CPU time is that of the two together. The relay runs with
its defaults, redaction included.
"""

import json
import statistics
import sys
import time
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial

import trio
from coredis import Redis
from websockets.trio.client import connect
from websockets.trio.server import serve

from kakehi.actors.relay import Peer, Tokens, dial, listen, open_relay, open_valkey
from kakehi.pipeline import Stream, TextDelta

WORDS = ["The ", "water ", "runs ", "down ", "a ", "bamboo ", "pipe, ", "竹の", "樋。", "\n"]


def tokens(count):
    return [WORDS[number % len(WORDS)] for number in range(count)]


# Each way gives `carry(produce, take)`: `produce(send)` makes tokens, and `take` gets each.


@asynccontextmanager
async def relay(transport, url):
    producers = []

    def answer(request, peer):
        produce = producers.pop()
        return Stream(lambda out: produce(lambda text: out.send(TextDelta(text))), "tokens")

    async def carry(produce, take):
        producers.append(produce)
        async with remote.ask("Hello").open() as run:
            async for delta in run:
                take(delta.text)

    async with AsyncExitStack() as stack:
        enter = stack.enter_async_context
        far = await enter(open_relay(answer))
        if transport == "local":
            remote = far.local()
        elif transport == "direct":
            peers = Tokens({"benchmark-token": Peer("asker", None)})
            remote = dial(await enter(listen(far, "127.0.0.1:0", peers)), "benchmark-token")
        else:
            await enter(open_valkey(far, url))
            remote = (await enter(open_valkey(await enter(open_relay()), url))).remote(far.name)
        yield carry


@asynccontextmanager
async def bare_local(url):
    async def carry(produce, take):
        sender, receiver = trio.open_memory_channel(256)

        async def write():
            with sender:
                await produce(lambda text: sender.send(TextDelta(text)))

        async with trio.open_nursery() as tasks:
            tasks.start_soon(write)
            async for delta in receiver:
                take(delta.text)

    yield carry


@asynccontextmanager
async def bare_direct(url):
    async def carry(produce, take):
        async def write(connection):
            await produce(lambda text: connection.send(json.dumps({"text": text})))

        async with trio.open_nursery() as tasks:
            server = await tasks.start(partial(serve, write, 0, host="127.0.0.1", compression=None))
            port = server.listeners[0].socket.getsockname()[1]
            async with connect(f"ws://127.0.0.1:{port}", proxy=None) as connection:
                async for frame in connection:
                    take(json.loads(frame)["text"])
            tasks.cancel_scope.cancel()

    yield carry


@asynccontextmanager
async def bare_valkey(url):
    async def carry(produce, take):
        async def write():
            await produce(lambda text: writer.xadd("bare", {"text": text}))
            await writer.xadd("bare", {"end": ""})

        await writer.delete(["bare"])
        last = "0-0"
        async with trio.open_nursery() as tasks:
            tasks.start_soon(write)
            while True:
                for entry in (await reader.xread({"bare": last}, count=500, block=0))[b"bare"]:
                    if b"end" in entry.field_values:
                        return
                    last = entry.identifier
                    take(entry.field_values[b"text"].decode())

    async with Redis.from_url(url) as writer, Redis.from_url(url) as reader:
        yield carry


async def burst(carry, count):
    """Tokens per second of CPU."""
    sent, got = tokens(count), []

    async def produce(send):
        for text in sent:
            await send(text)

    began = time.process_time()
    await carry(produce, got.append)
    seconds = time.process_time() - began
    assert "".join(got) == "".join(sent)
    return count / seconds


async def lone(carry, count):
    """The median milliseconds that a token takes when nothing else is on its way."""
    sent, got = [], []

    async def produce(send):
        for _ in range(count):
            await trio.sleep(0.01)
            sent.append(time.perf_counter())
            await send("word ")

    await carry(produce, lambda text: got.append(time.perf_counter()))
    return 1000 * statistics.median(b - a for a, b in zip(sent, got, strict=True))


async def live(carry, count, seconds=10):
    """CPU microseconds per answer and second, at 30 tokens a second paced to one burst."""

    async def produce(send):
        for _ in range(seconds):
            await trio.sleep(1)
            for text in tokens(30):
                await send(text)

    async def one():
        got = []
        await carry(produce, got.append)
        assert "".join(got) == "".join(tokens(30)) * seconds

    began = time.process_time()
    async with trio.open_nursery() as tasks:
        for _ in range(count):
            tasks.start_soon(one)
            await trio.sleep(1 / count)
    return 1e6 * (time.process_time() - began) / (count * seconds)


async def main(way, work, count, url=None):
    bare = {"bare-local": bare_local, "bare-direct": bare_direct, "bare-valkey": bare_valkey}
    async with bare.get(way, partial(relay, way))(url) as carry:
        await burst(carry, 100)
        figure = await {"burst": burst, "lone": lone, "live": live}[work](carry, int(count))
    print(json.dumps(figure))


trio.run(main, *sys.argv[1:])
