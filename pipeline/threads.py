"""Feeding a chain from synchronous code in another thread."""

import contextvars
import threading
import weakref
from collections.abc import Callable
from contextlib import closing
from functools import partial
from typing import Generic, TypeVar

import trio

from .channel import Outbox
from .control import BREAK, Done, SegmentBreak, StreamCancelled, sentinel_for
from .crossing import Crossing, empty_into
from .events import Event, TextDelta
from .stream import Stream, name_of

T = TypeVar("T")
T_contra = TypeVar("T_contra", contravariant=True)

IDLE_SECONDS = 300.0
# Each turn between threads costs a hand-over of the GIL, so this is roomier than a channel.
_CAPACITY = 1024


class Feed(Generic[T_contra]):
    """A worker thread's end of a chain. Any thread may call it."""

    def __init__(self, crossing: Crossing, name: str) -> None:
        self._crossing = crossing
        self._name = name

    @property
    def stopped(self) -> bool:
        """Whether the run is over, so that more work would be wasted."""
        return self._crossing.closed

    def send(self, item: T_contra | SegmentBreak) -> None:
        """Send an item, and block while the buffer is full.

        Raises `StreamCancelled` once the run is over, which unwinds the worker.
        """
        if self._crossing.closed:
            raise StreamCancelled
        if room := self._crossing.put(item):
            room.result()

    def on_delta(self: "Feed[Event]", text: str | None) -> None:
        """Send a piece of the answer, or a segment break for `None`. Raises as `send` does."""
        self.send(BREAK if text is None else TextDelta(text))

    def finish(self) -> None:
        """End the stream in `Done`. Only the first ending counts."""
        self._crossing.put(Done())

    def fail(self, error: BaseException) -> None:
        """End the stream in `Failed`."""
        self._crossing.put(sentinel_for(self._name, error))


def from_thread(
    work: Callable[[Feed[T]], object], *, idle: float | None = IDLE_SECONDS
) -> Stream[T]:
    """Run `work` in a thread of its own. The sentinel follows from how it exits.

    The run fails if `work` sends nothing for `idle` seconds. Python cannot cancel a thread, so a
    stop does not wait for it: its next `send` raises.
    """
    name = name_of(work)

    def main(feed: Feed[T]) -> None:
        try:
            work(feed)
        except BaseException as error:
            feed.fail(error)
        else:
            feed.finish()

    async def produce(out: Outbox[T]) -> None:
        with closing(Crossing(_CAPACITY)) as crossing:
            await trio.lowlevel.checkpoint_if_cancelled()
            # Not `trio.to_thread`, whose shared limit would stall the 41st worker.
            target = partial(contextvars.copy_context().run, main, Feed[T](crossing, name))
            threading.Thread(target=target, name=name, daemon=True).start()
            await empty_into(crossing, out, idle)

    return Stream(produce, name)


def bridge(*, idle: float | None = IDLE_SECONDS) -> tuple[Feed[Event], Stream[Event]]:
    """A feed for a thread that you run yourself, and the stream of what it sends, to open once.

    The worker must call `finish()`. The run fails if it sends nothing for `idle` seconds, or as
    soon as nothing refers to the feed any more.
    """
    crossing = Crossing(_CAPACITY)
    feed: Feed[Event] = Feed(crossing, "bridge")
    weakref.finalize(feed, crossing.close)

    async def produce(out: Outbox[Event]) -> None:
        with closing(crossing):
            await empty_into(crossing, out, idle)

    return feed, Stream(produce, "bridge")
