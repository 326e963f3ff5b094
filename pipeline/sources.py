"""Any iterator as the start of a chain."""

from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable, Collection, Iterable
from contextlib import closing
from typing import TypeVar

from .channel import CAPACITY, Outbox
from .control import Done, SegmentBreak, sentinel_for
from .crossing import Crossing, empty_into
from .events import Event, TextDelta
from .portal import host_loop, on_host, wait_in_asyncio
from .stream import Stream
from .tasks import open_tasks
from .threads import Feed, from_thread

T = TypeVar("T")


def from_iterable(items: Iterable[T | SegmentBreak] | AsyncIterable[T | SegmentBreak]) -> Stream[T]:
    """A stream of `items`, among which `BREAK` may stand. A generator is closed when it stops.

    A plain iterator may block, so it gets a thread. An async one runs on the caller's own loop.
    """
    if isinstance(items, Collection):
        return Stream(lambda out: out.send_all(items), "items")
    if isinstance(items, AsyncIterable):
        return Stream(lambda out: _send_async(items, out), "items")

    def work(feed: Feed[T]) -> None:
        iterator = iter(items)
        try:
            for item in iterator:
                feed.send(item)
        finally:
            getattr(iterator, "close", lambda: None)()

    return from_thread(work, idle=None).named("items")


def from_text(
    texts: Iterable[str | SegmentBreak] | AsyncIterable[str | SegmentBreak],
) -> Stream[Event]:
    """Pieces of text, such as another SDK's stream, as events for hooks and consumers."""
    return from_iterable(texts).map(TextDelta)


async def _send_async(items: AsyncIterable[T | SegmentBreak], out: Outbox[T]) -> None:
    if host_loop.get() is None:
        return await _each(aiter(items), out.send)
    crossing = Crossing(CAPACITY)

    async def put(item: object) -> None:
        if room := crossing.put(item):
            await wait_in_asyncio(room)

    async def pump() -> None:
        try:
            await _each(aiter(items), put)
        except Exception as error:
            crossing.put(sentinel_for("items", error))
        else:
            crossing.put(Done())

    with closing(crossing):
        async with open_tasks() as tasks:
            tasks.start_soon(on_host, pump)
            await empty_into(crossing, out)
    return None


async def _each(iterator: AsyncIterator[T], send: Callable[[T], Awaitable[None]]) -> None:
    try:
        async for item in iterator:
            await send(item)
    finally:
        if close := getattr(iterator, "aclose", None):
            await close()
