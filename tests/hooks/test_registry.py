import asyncio
import subprocess
import sys
import threading

import pytest
import trio
from attrs import evolve

from kakehi.hooks import (
    CHECK_FAILED,
    Block,
    Blocked,
    Command,
    Delivered,
    Hooks,
    Point,
    Received,
    Redactor,
    Reset,
    Shutdown,
    Spent,
    Startup,
    Turn,
    observing,
    replacing,
)
from kakehi.pipeline import KakehiError, Usage, block_on
from tests.hooks.keys import KEY, leaks

SPENT = Spent("api", "model", Usage(1, 2))


@pytest.fixture
def hooks():
    return Hooks()


@pytest.fixture
def heard(hooks):
    points = []
    hooks.observer(Point, inline=True)(points.append)
    return points


def adding(letter):
    return lambda point: evolve(point, text=point.text + letter)


async def refusal(hooks, point=Received("hi")):
    with pytest.raises(KakehiError) as caught:
        await hooks.check(point)
    assert caught.value.kind == "blocked"
    return caught.value.message


async def test_guards_rewrite_in_order_and_observers_hear_the_result(hooks, heard):
    async def awaited(point):
        return adding("d")(point)

    hooks.guard(Received)(adding("b"))
    hooks.guard(Received, order=2)(lambda point: awaited(point))
    hooks.guard(Received)(lambda _: None)
    hooks.guard(Received)(adding("c"))
    hooks.guard(Received, order=-1)(adding("a"))
    hooks.guard(Command)(lambda _: Block())
    assert await hooks.check(Received("")) == Received("abcd")
    await hooks.drain()
    assert heard == [Received("abcd")]


async def test_a_block_skips_later_guards_and_its_notice_is_filtered(hooks, heard):
    later = []
    hooks.filter(Redactor())
    hooks.guard(Received)(lambda _: Block(f"Not {KEY}!"))
    hooks.guard(Received)(later.append)
    assert await refusal(hooks) == "Not [hidden]!"
    await hooks.drain()
    assert (later, heard) == ([], [Blocked(Received("hi"), "<lambda>", "Not [hidden]!")])


@pytest.mark.parametrize(
    "guard", [lambda _: int(KEY), lambda _: False, lambda _: Reset(), lambda _: sys.exit()]
)
async def test_a_guard_that_raises_or_talks_nonsense_blocks(hooks, guard, caplog):
    hooks.filter(Redactor())
    hooks.guard(Received)(guard)
    assert await refusal(hooks) == CHECK_FAILED
    assert "<lambda> failed at Received" in caplog.text
    assert not leaks(caplog.text)


async def test_an_async_guard_that_is_late_blocks(hooks, autojump_clock):
    @hooks.guard(Received, deadline=3)
    async def slow(_):
        await trio.sleep_forever()

    assert await refusal(hooks) == CHECK_FAILED
    assert trio.current_time() == 3


async def test_a_sync_guard_that_hangs_blocks(hooks, autojump_clock):
    release = threading.Event()
    hooks.guard(Received)(lambda _: release.wait() and None)
    assert await refusal(hooks) == CHECK_FAILED
    release.set()


def test_a_guard_where_nothing_can_be_refused_is_a_mistake(hooks):
    with pytest.raises(KakehiError, match="not Delivered"):
        hooks.guard(Delivered)
    with pytest.raises(KakehiError, match="takes a point"):
        hooks.observer(print)


async def test_a_blocking_observer_holds_up_nobody_and_hears_all_in_order(hooks, heard):
    release, slow = threading.Event(), []

    @hooks.observer(Received)
    @hooks.observer(Reset)
    def blocking(point):
        release.wait()
        slow.append(point)

    points = [Received("1"), Reset(), Received("2")]
    for point in points:
        hooks.notify(point)
    await trio.testing.wait_all_tasks_blocked()
    assert (heard, slow) == (points, [])
    release.set()
    await hooks.drain()
    assert slow == points


async def test_an_observer_outlives_its_own_errors(hooks, caplog, autojump_clock):
    done = []

    @hooks.observer(Received, deadline=1)
    async def moody(point):
        if point.text == "exit":
            sys.exit()
        await trio.sleep(float(point.text))
        done.append(point.text)

    for text in ("nonsense", "exit", "9", "0"):
        hooks.notify(Received(text))
    await hooks.drain()
    assert done == ["0"]
    assert caplog.text.count("moody failed") == 3


async def test_a_full_queue_drops_and_says_so(hooks, heard, monkeypatch, caplog):
    monkeypatch.setattr(observing, "BACKLOG", 3)
    for number in "12345":
        hooks.notify(Received(number))
    await hooks.drain()
    assert [point.text for point in heard] == ["1", "2", "3"]
    assert "missed 2 points" in caplog.text


def test_when_the_loop_ends_observers_get_a_bounded_grace(hooks, caplog):
    done = []

    @hooks.observer(Reset)
    async def slow(_):
        await trio.sleep(2)
        done.append(trio.current_time())

    async def main():
        for _ in range(5):
            hooks.notify(Reset())

    trio.run(main, clock=trio.testing.MockClock(autojump_threshold=0))
    assert done == [2, 4]
    assert "missed 3 points" in caplog.text


def test_a_program_that_exits_at_once_is_still_observed():
    program = """
from kakehi.hooks import *
hooks = Hooks()
hooks.observer(Received)(lambda point: print(point.text))
hooks.notify(Received("a"))
hooks.notify(Received("b"))
"""
    assert subprocess.check_output([sys.executable, "-c", program]).split() == [b"a", b"b"]


async def test_accounting_survives_cancellation_and_another_accountants_error(hooks, caplog):
    booked = []
    hooks.accountant()(lambda _: 1 / 0)
    hooks.accountant()(booked.append)
    with trio.CancelScope() as scope:
        scope.cancel()
        await hooks.account(SPENT)
    assert booked == [SPENT]
    assert "may not have recorded" in caplog.text


async def test_opening_runs_the_services_and_closing_drains(hooks, heard):
    running = trio.Event()

    async def work():
        running.set()
        await trio.sleep_forever()

    hooks.service(work)
    with trio.CancelScope() as scope:
        async with hooks.open():
            await running.wait()
            scope.cancel()
            await trio.sleep_forever()
    assert heard == [Startup(), Shutdown()]


def test_under_asyncio_async_hooks_run_on_the_programs_own_loop(hooks):
    loops = []

    async def note(_):
        loops.append(asyncio.get_running_loop())

    hooks.guard(Received)(note)
    hooks.observer(Received)(note)
    hooks.accountant()(note)

    async def main():
        async with hooks.open():
            await hooks.check(Received("hi"))
            await hooks.account(SPENT)
        return asyncio.get_running_loop()

    assert [asyncio.run(main())] * 3 == loops


def test_synchronous_code_needs_no_opening(hooks, heard):
    hooks.guard(Received)(adding("!"))
    assert block_on(hooks.check, Received("hi")) == Received("hi!")
    block_on(hooks.drain)
    assert heard == [Received("hi!")]


async def test_shared_hooks_combine_with_a_profiles(hooks, heard):
    profile = Hooks()
    hooks.guard(Received)(adding("b"))
    hooks.filter(replacing("y", "z"))
    profile.guard(Received, order=-1)(adding("a"))
    profile.filter(replacing("x", "y"), order=-1)
    both = hooks + profile + hooks
    assert (both.redact("x"), hooks.redact("x")) == ("z", "x")
    await both.check(Received(""))
    await hooks.check(Received(""))
    await hooks.drain()
    assert heard == [Received("ab"), Received("b")]


async def test_an_observer_by_turn_keeps_up_and_hears_each_turn_in_order(autojump_clock):
    hooks, heard = Hooks(), []

    @hooks.observer(Received, by_turn=True)
    async def slow(point):
        await trio.sleep(1)
        heard.append((point.turn.id, point.text))

    sent = [(str(turn), text) for turn in range(100) for text in "abc"]
    for turn, text in sent:
        hooks.notify(Received(text, turn=Turn(turn)))
    await hooks.drain()
    assert (sorted(heard, key=lambda each: int(each[0])), trio.current_time()) == (sent, 3)
