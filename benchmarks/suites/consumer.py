"""The stream consumer beside hermes-agent's, each with its defaults and an adapter in memory."""

import sys
from statistics import median

from ..harness import ROOT, Result, measure, peer_python

SCRIPTS = ROOT / "benchmarks" / "consumer"
PEER = "hermes-agent 0.19.0"


def run():
    ours = sys.executable, SCRIPTS / "ours.py"
    theirs = peer_python("hermes", "hermes-agent==0.19.0"), SCRIPTS / "hermes.py"

    def speed(side, tokens, runs):
        return median(measure(*side, "thread", tokens) for _ in range(runs))

    # The peer slows down as its backlog grows, so the shorter answer is the harder test for us.
    unit, speeds = "tokens per CPU second", []
    for tokens, runs in (10_000, 5), (100_000, 1):
        speeds.append(speed(ours, tokens, 5))
        work = f"{tokens:,} tokens from a thread into the consumer"
        yield Result(
            work, unit, speeds[-1], PEER, speed(theirs, tokens, runs), 5, more_is_better=True
        )
    yield Result(work, unit, speeds[1], "a tenth of it", speeds[0], 10 / 12, more_is_better=True)

    work, unit, idle = "1,000 idle conversations", "% of a core", measure(*ours, "idle")
    yield Result(work, unit, idle, PEER, measure(*theirs, "idle"))
    yield Result(work, unit, idle, "the bound", 1, 1)
