import pytest
import trio

from kakehi.pipeline import (
    Backoff,
    Done,
    Stream,
    StreamFailed,
    broadcast,
    collect,
    concurrently,
    from_iterable,
    merge,
    route,
    supervise,
)
from kakehi.testkit import all_messages

MANY = list(range(2000))


async def test_a_laggard_is_detached_with_a_failure_and_the_rest_go_on(autojump_clock):
    async def laggard(run):
        await trio.sleep(60)
        return await all_messages(run)

    async def prompt(run):
        return await collect(run), trio.current_time()

    late, (items, when) = await from_iterable(MANY).into(broadcast(laggard, prompt, patience=2))
    assert (items, when) == (MANY, 2)
    assert [(ending.actor, ending.kind) for ending in late] == [("laggard", "too_slow")]


async def test_a_sink_that_raises_costs_the_others_nothing():
    kept = []

    async def broken(run):
        raise KeyError

    async def keeper(run):
        kept.extend(await collect(run))

    with pytest.raises(KeyError):
        await from_iterable(MANY).into(broadcast(broken, keeper))
    assert kept == MANY


async def test_the_source_stops_when_every_sink_has_left():
    async def one_then_silence(out):
        await out.send(1)
        await trio.sleep_forever()

    async def first(run):
        return await run.receive()

    assert await Stream(one_then_silence).into(broadcast(first, first)) == [1, 1]


async def test_a_failure_that_every_sink_raises_is_raised_once():
    with pytest.raises(StreamFailed, match="ZeroDivisionError"):
        await from_iterable([0]).map(lambda n: 1 / n).into(broadcast(collect, collect))


async def test_an_item_with_no_route_fails_the_run():
    results = await from_iterable("aab").into(route(str.upper, {"A": all_messages}))
    *items, ending = results["A"]
    assert (items, ending.kind, ending.message) == (
        ["a", "a"],
        "no_route",
        "No sink has the key 'B'.",
    )


async def test_a_concurrent_map_keeps_to_its_limit(autojump_clock):
    async def square(number):
        await trio.sleep(1)
        return number**2

    stream = from_iterable(range(6)).through(concurrently(square, limit=3))
    assert await stream.into(all_messages) == [0, 1, 4, 9, 16, 25, Done()]
    assert trio.current_time() == 2


def test_a_chain_draws_itself_and_its_names_stay_text():
    stream = merge(from_iterable("a").named('x"]'), from_iterable("b")).map(str.upper)
    assert stream.mermaid(broadcast(collect)).splitlines() == [
        "flowchart LR",
        '    n1["x#34;#93;"]',
        '    n2["items"]',
        '    n3["merge"]',
        "    n1 --> n3",
        "    n2 --> n3",
        '    n6["upper"]',
        "    n3 --> n6",
        '    n8["broadcast"]',
        "    n6 --> n8",
        '    n10["collect"]',
        "    n8 --> n10",
    ]


def flaky(lifetimes, starts):
    async def poller():
        starts.append(trio.current_time())
        if not lifetimes:
            return "finished"
        await trio.sleep(lifetimes.pop(0))
        raise OSError

    return poller


async def test_a_supervised_actor_restarts_with_growing_waits_up_to_the_limit(autojump_clock):
    starts = []
    with pytest.raises(OSError):  # noqa: PT011
        await supervise(flaky([0] * 9, starts), restarts=3, backoff=Backoff(1, 3))
    waits = [after - before for before, after in zip(starts, starts[1:], strict=False)]  # noqa: RUF007
    assert all(0.75 * full <= wait <= full for wait, full in zip(waits, [1, 2, 3], strict=True))


async def test_a_healthy_spell_clears_the_count_of_restarts(autojump_clock):
    assert await supervise(flaky([0, 100, 100, 100], []), restarts=1) == "finished"


async def test_a_fatal_error_is_not_restarted():
    starts = []
    with pytest.raises(OSError):  # noqa: PT011
        await supervise(flaky([0], starts), fatal=lambda error: True)
    assert len(starts) == 1
