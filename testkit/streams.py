"""Running actors on scripted messages, in virtual time."""

from collections.abc import Awaitable, Callable, Iterable
from typing import Any, TypeVar, TypeVarTuple

import trio
from attrs import frozen
from trio.testing import MockClock

from kakehi.pipeline import (
    Cancelled,
    Control,
    Done,
    Failed,
    Inbox,
    Outbox,
    Run,
    Stream,
    raise_if_broken,
)

T = TypeVar("T")
U = TypeVar("U")
Args = TypeVarTuple("Args")


@frozen
class Wait:
    """In a script of messages: nothing comes for this long."""

    seconds: float


def from_messages(script: Iterable[T | Control | Wait]) -> Stream[T]:
    """A stream of items, breaks and waits. It ends in the script's sentinel, or else in `Done`."""
    messages = list(script)

    async def produce(out: Outbox[T]) -> None:
        for message in messages:
            if isinstance(message, Wait):
                await trio.sleep(message.seconds)
            elif isinstance(message, Done | Failed | Cancelled):
                return raise_if_broken(message)
            else:
                await out.send(message)
        return None

    return Stream(produce, "script")


async def all_messages(run: Run[T]) -> list[T | Control]:
    """A sink that gathers every message, the sentinel last."""
    return [message async for message in run.messages()]


def in_virtual_time(function: Callable[[*Args], Awaitable[T]], *args: *Args) -> T:
    """Run a trio function on a clock that jumps ahead whenever every task is asleep."""
    return trio.run(function, *args, clock=MockClock(autojump_threshold=0))


def run_actor(
    actor: Callable[[Inbox[T], Outbox[U]], Awaitable[object]], script: Iterable[Any]
) -> list[U | Control]:
    """Every message that comes out when `script` goes through `actor`, in virtual time."""
    stream: Stream[T] = from_messages(script)
    return in_virtual_time(lambda: stream.through(actor).into(all_messages))
