"""`python -m benchmarks.engine.chains WORK COUNT` prints the CPU µs that one message costs."""

import asyncio
import sys
import tempfile
import time
from pathlib import Path

import trio

from kakehi.actors import coalesce, record, replay, sentences
from kakehi.pipeline import (
    TextDelta,
    broadcast,
    collect,
    concurrently,
    from_iterable,
    from_thread,
    merge,
    route,
)


async def add_one(inbox, out):
    async for number in inbox:
        await out.send(number + 1)


def five_actors(count):
    stream = from_iterable(range(count))
    for _ in range(5):
        stream = stream.through(add_one)
    return stream


async def plain_hops(count):
    """The same work as `five_actors`, with as much room in each channel."""

    async def source(out):
        async with out:
            for number in range(count):
                await out.send(number)

    async def hop(inbox, out):
        async with out:
            await add_one(inbox, out)

    async with trio.open_nursery() as tasks:
        out, inbox = trio.open_memory_channel(256)
        tasks.start_soon(source, out)
        for _ in range(5):
            out, following = trio.open_memory_channel(256)
            tasks.start_soon(hop, inbox, out)
            inbox = following
        return [number - 5 async for number in inbox]


async def read_async(count):
    async with five_actors(count).open() as run:
        return [number - 5 async for number in run]


def read_sync(count):
    with five_actors(count).open() as run:
        return [number - 5 for number in run]


async def threaded(count):
    def work(feed):
        for number in range(count):
            feed.send(number)

    return await from_thread(work).into(collect)


async def by_hand(count):
    """What a trio program would do for the same."""
    out, inbox = trio.open_memory_channel(1024)

    def work():
        for number in range(count):
            trio.from_thread.run(out.send, number)
        trio.from_thread.run(out.aclose)

    async with trio.open_nursery() as tasks:
        tasks.start_soon(trio.to_thread.run_sync, work)
        return [number async for number in inbox]


async def broadcasting(count):
    first, *others = await from_iterable(range(count)).into(broadcast(collect, collect, collect))
    assert others == [first, first]
    return first


async def merging(count):
    return sorted(await merge(*(from_iterable(range(n, count, 3)) for n in range(3))).into(collect))


async def routing(count):
    halves = await from_iterable(range(count)).into(route(is_odd, {0: collect, 1: collect}))
    return sorted(halves[0] + halves[1])


def is_odd(number):
    return number % 2


async def pooling(count):
    async def same(number):
        return number

    return await from_iterable(range(count)).through(concurrently(same, limit=8)).into(collect)


async def regrouping(count):
    words = [f"{number}{'! ' if number % 12 else ' '}" for number in range(count)]
    pieces = await from_iterable(words).through(sentences).through(coalesce(0)).into(collect)
    return [int(word.rstrip("!")) for word in "".join(pieces).split()]


async def replaying(count):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "answer.jsonl")
        events = from_iterable([TextDelta(str(number)) for number in range(count)])
        await events.across(record(path)).into(collect)
        return [int(event.text) for event in await replay(path).into(collect)]


def cost(work, count):
    began = time.process_time()
    if work == "sync":
        numbers = read_sync(count)
    elif work == "asyncio":
        numbers = asyncio.run(read_async(count))
    else:
        numbers = trio.run(read_async if work == "trio" else globals()[work], count)
    spent = time.process_time() - began
    assert numbers == list(range(count))
    return spent / count * 1e6


work, count = sys.argv[1], int(sys.argv[2])
cost(work, 100)
print(min(cost(work, count) for _ in range(3)))
