"""Chains of actors, through each way in, beside the same written on plain trio channels."""

import sys

from ..harness import Result, measure

CPU = "CPU µs per message"
COUNT = 200_000
PARTS = {
    "broadcasting": "Broadcast to three sinks",
    "merging": "Merge of three sources",
    "routing": "Route to two sinks",
    "pooling": "Ordered concurrent map",
    "regrouping": "Sentences, then coalesce",
    "replaying": "Record, then replay",
}


def cost(work, count=COUNT):
    return measure(sys.executable, "-m", "benchmarks.engine.chains", work, count)


def run():
    native = cost("trio")
    yield Result("Five actors", CPU, native, "plain trio hops", cost("plain_hops", 20_000), 10)
    for way in "asyncio", "sync":
        yield Result(f"Five actors, read from {way} code", CPU, cost(way), "trio", native, 1 / 1.5)
    by_hand = cost("by_hand", 5_000)
    yield Result("The thread bridge", CPU, cost("threaded"), "`trio.from_thread.run`", by_hand)
    for work, name in PARTS.items():
        small, large = cost(work, 5_000), cost(work, 50_000)
        yield Result(f"{name}, 50,000 items", CPU, large, "a tenth of it", small, 10 / 12)
