"""The stream consumer beside hermes-agent's, each with its defaults and an adapter in memory."""

import sys
from statistics import median

from ..harness import ROOT, Result, measure, peer_python

SCRIPTS = ROOT / "benchmarks" / "consumer"
PEER = "hermes-agent 0.19.0"


def run():
    ours = sys.executable, SCRIPTS / "ours.py"
    theirs = peer_python("hermes", "hermes-agent==0.19.0"), SCRIPTS / "hermes.py"

    def speed(side, tokens):
        return median(measure(*side, "thread", tokens) for _ in range(3))

    long = speed(ours, 200_000)
    work, unit = "200,000 tokens from a thread into the consumer", "tokens per CPU second"
    yield Result(work, unit, long, PEER, speed(theirs, 200_000), 5, more_is_better=True)
    short = speed(ours, 20_000)
    yield Result(work, unit, long, "a tenth of it", short, 10 / 12, more_is_better=True)

    work, unit, idle = "1,000 idle conversations", "% of a core", measure(*ours, "idle")
    yield Result(work, unit, idle, PEER, measure(*theirs, "idle"))
    yield Result(work, unit, idle, "the bound", 1, 1)
