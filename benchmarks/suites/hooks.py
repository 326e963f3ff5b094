"""What the default hooks add to a burst, and how redaction's time grows with hostile text."""

import gc
import sys
import time
from collections.abc import Iterator
from itertools import count
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import trio

from benchmarks.harness import Result, serving
from benchmarks.hooks.server import EVENTS, WORDS
from kakehi import hooks as at
from kakehi.actors.generate import generate
from kakehi.actors.hook_runner import filtered
from kakehi.gateway.stores.cards import SqliteCards
from kakehi.gateway.stores.database import open_database
from kakehi.gateway.stores.usage import SqliteUsage
from kakehi.pipeline import Context, final_message
from kakehi.providers import Model

ROUNDS = 9
HEADER = "-----BEGIN PRIVATE" + " KEY-----"
NEAR_MATCHES = f"sk-sk-ant-short ghp_abc AKIA12 {HEADER} is a header; demo_abc 123456:AAx --- "


def run() -> Iterator[Result]:
    with (
        serving(sys.executable, "-m", "benchmarks.hooks.server") as url,
        TemporaryDirectory() as folder,
    ):
        for kind, name in (("text", "text"), ("tool", "tool arguments")):
            model = Model(kind, base_url=url, api_key="a-dummy-key")
            bare, empty, hooked = trio.run(bursts, model, Path(folder) / kind)
            work = f"Burst of {name}, with the default hooks"
            yield Result(work, "CPU µs/event", hooked, "a runner with none", empty, 1 / 1.15)
            yield Result(work, "CPU µs/event", hooked, "no hook runner at all", bare)

    redactor = at.Redactor(patterns=[r"demo_\w{8}"])
    near = NEAR_MATCHES * 500
    for name, texts in {
        "near matches": [(near * times, near * times) for times in (1, 10)],
        "an endless key": [("sk-ant-" + "a1" * 50_000 * times, at.MASK) for times in (1, 10)],
    }.items():
        rounds = [[redaction_cost(redactor, *text) for text in texts] for _ in range(5)]
        short, long = map(min, zip(*rounds, strict=True))
        work = f"Redacting {name}, ten times longer"
        yield Result(work, "CPU ns/character", long, "the short text", short, target=1 / 1.2)


async def bursts(model: Model, path: Path) -> list[float]:
    """An event's cost with no runner, an empty one, and all that the gateway has on in a turn."""
    context, ids = Context("Write."), count()

    async def bare():
        return await generate(model, context).into(final_message)

    async def empty():
        return await filtered(generate(model, context), at.Hooks()).into(final_message)

    async def hooked():
        turn = at.Turn(str(next(ids)), model=model.id)
        await hooks.check(at.Received("Write.", turn=turn))
        await hooks.check(at.BeforeGeneration(context, turn=turn))
        answer = await filtered(generate(model, context), hooks, turn).into(final_message)
        await hooks.account(at.Spent.of(context, answer, turn))
        hooks.notify(at.Delivered("done", answer.text, turn=turn))
        await hooks.drain()
        return answer

    async def cost(ask) -> float:
        gc.collect()
        began = time.process_time()
        answer = await ask()
        seconds = time.process_time() - began
        assert (answer.text or answer.tool_calls[0].arguments["text"]) == "".join(WORDS)
        return seconds / EVENTS * 1e6

    async with open_database(path) as database:
        hooks = at.Hooks()
        hooks.filter(at.Redactor(credentials=model.secrets()))
        at.Limits().install(hooks)
        at.Billing(await SqliteUsage.open(database), models={"": model.id}).install(hooks)
        at.Kanban(await SqliteCards.open(database)).install(hooks)
        async with hooks.open():
            rounds = [[await cost(ask) for ask in (bare, empty, hooked)] for _ in range(ROUNDS)]
    return [median(costs) for costs in zip(*rounds, strict=True)]


def redaction_cost(redactor: at.Redactor, text: str, expected: str) -> float:
    deltas = [text[start : start + 5] for start in range(0, len(text), 5)]
    began = time.process_time()
    machine = redactor()
    shown = "".join(map(machine.feed, deltas)) + machine.flush()
    seconds = time.process_time() - began
    assert shown == expected
    return seconds / len(text) * 1e9
