"""Each of the relay's transports beside the barest way to carry tokens over the same thing."""

import sys
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import trio
from coredis import Redis

from benchmarks.harness import ROOT, Result, measure
from tests.real.valkey import valkey_server

BASELINES = {
    "local": ("in process", "a trio channel", 100_000, None),
    "direct": ("WebSocket", "a JSON frame per token", 20_000, 3),
    "valkey": ("Valkey", "an XADD per token", 3_000, 3),
}
LIVE_ANSWERS, LIVE_SECONDS = 500, 10


def run() -> Iterator[Result]:
    with TemporaryDirectory() as folder, valkey_server(Path(folder)) as valkey:

        def carry(way: str, work: str, count: int) -> float:
            script = ROOT / "benchmarks" / "relay" / "carry.py"
            return measure(sys.executable, script, way, work, count, valkey.url)

        for way, (name, baseline, count, target) in BASELINES.items():
            ours, theirs = carry(way, "burst", count), carry(f"bare-{way}", "burst", count)
            work = f"Relay, {name}: a burst of {count:,} tokens"
            yield Result(work, "tokens per CPU s", ours, baseline, theirs, target, True)
            work = f"Relay, {name}: a burst ten times as long"
            longer = carry(way, "burst", 10 * count)
            yield Result(work, "tokens per CPU s", longer, "the shorter", ours, 10 / 12, True)
            ours, theirs = carry(way, "lone", 100), carry(f"bare-{way}", "lone", 100)
            work = f"Relay, {name}: a lone token"
            yield Result(work, "median ms", ours, f"{baseline} + 5 ms", theirs + 5, 1)

        before = trio.run(_cpu_seconds, valkey.url)
        ours = carry("valkey", "live", LIVE_ANSWERS)
        server = (trio.run(_cpu_seconds, valkey.url) - before) / (LIVE_ANSWERS * LIVE_SECONDS)
        work, unit = f"Relay, Valkey: {LIVE_ANSWERS} live answers", "CPU µs per answer and second"
        yield Result(f"{work}, both ends", unit, ours)
        yield Result(f"{work}, the server", unit, 1e6 * server)


async def _cpu_seconds(url: str) -> float:
    async with Redis.from_url(url) as client:
        info = await client.info("cpu")
    return info["used_cpu_sys"] + info["used_cpu_user"]
