"""An observer's queue. Its task exists only while points wait, so it needs no opening."""

import atexit
import logging
import threading
from collections import deque
from collections.abc import Awaitable, Callable
from concurrent.futures import Future, wait
from contextlib import suppress
from contextvars import Context, copy_context
from typing import TypeAlias

import trio

from kakehi.pipeline.portal import Job, host_loop, pending

from .calling import Hook
from .points import Point

BACKLOG = 10_000
GRACE_SECONDS = 5.0
"""How long observers may go on once the program wants to end."""

Report: TypeAlias = Callable[[Hook, Point, BaseException], None]

logger = logging.getLogger("kakehi.hooks")

_unfinished: set[Future[None]] = set()
atexit.register(lambda: wait(_unfinished.copy(), GRACE_SECONDS))


class Observer:
    """Hands points to one hook, one at a time and in order. Any thread may post."""

    def __init__(self, hook: Hook) -> None:
        self.hook = hook
        self.busy: Future[None] | None = None
        """Resolves when the queue is next empty."""
        self._lock = threading.Lock()
        self._queue: deque[tuple[Point, Report, Context]] = deque()
        self._dropped = 0

    def post(self, point: Point, report: Report) -> None:
        """Queue `point`, for the hook to take in the caller's context. `report` gets its error."""
        with self._lock:
            if len(self._queue) >= BACKLOG:
                self._dropped += 1
                if self._dropped == 1:
                    logger.warning("The observer %s is too far behind.", self.hook.name)
                return
            self._queue.append((point, report, _callers_context()))
            if self.busy:
                return
            self.busy = pending()
            _unfinished.add(self.busy)
        _start(self._work)

    async def _work(self) -> None:
        shelter = trio.CancelScope(shield=True)

        async def await_the_end() -> None:
            try:
                await trio.sleep_forever()
            finally:
                shelter.relative_deadline = GRACE_SECONDS

        async with trio.open_nursery() as tasks:
            tasks.start_soon(await_the_end)
            with shelter:
                while entry := self._next():
                    await self._deliver(*entry)
            if shelter.cancelled_caught:
                self._dropped += 1
                self._next(give_up=True)
            tasks.cancel_scope.cancel()

    async def _deliver(self, point: Point, report: Report, context: Context) -> None:
        async def call() -> None:
            try:
                await self.hook.call(point)
            except trio.Cancelled:
                raise
            except BaseException as error:  # Even `sys.exit()` must not end the loop.
                report(self.hook, point, error)

        async with trio.open_nursery() as tasks:
            context.run(tasks.start_soon, call)

    def _next(self, *, give_up: bool = False) -> tuple[Point, Report, Context] | None:
        with self._lock:
            if self._queue and not give_up:
                return self._queue.popleft()
            dropped, self._dropped = self._dropped + len(self._queue), 0
            self._queue.clear()
            busy, self.busy = self.busy, None
        if dropped:
            logger.warning("The observer %s missed %d points.", self.hook.name, dropped)
        assert busy
        _unfinished.discard(busy)
        busy.set_result(None)
        return None


def _start(work: Callable[[], Awaitable[None]]) -> None:
    if trio.lowlevel.in_trio_run():
        trio.lowlevel.spawn_system_task(work)
    else:
        Job(work)


def _callers_context() -> Context:
    context = copy_context()
    if not trio.lowlevel.in_trio_run():
        import asyncio

        with suppress(RuntimeError):  # Then the caller is a plain thread.
            context.run(host_loop.set, asyncio.get_running_loop())
    return context
