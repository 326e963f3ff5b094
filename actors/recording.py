"""A stream in a JSON Lines file: a header, then one message a line with its time in `at`."""

import json
import os
from collections.abc import Awaitable, Callable
from itertools import islice
from os import PathLike
from typing import Any, Final, TextIO, TypeVar

import trio

from kakehi.pipeline import (
    Cancelled,
    Codec,
    Done,
    Failed,
    KakehiError,
    Outbox,
    Run,
    Stream,
    codec,
    raise_if_broken,
)

T = TypeVar("T")

_HEADER: Final = {"kakehi_recording": 1}
_LINES_AT_ONCE = 1024


def record(
    path: str | PathLike[str], *, codec: Codec = codec
) -> Callable[[Run[T], Outbox[T]], Awaitable[None]]:
    """For `Stream.across`: write every message to `path`, and pass it on.

    A new file can be read by its owner alone. Put this after the filters.
    """

    def create() -> TextIO:
        return open(path, "w", encoding="utf-8", opener=lambda to, how: os.open(to, how, 0o600))

    async def record(run: Run[T], out: Outbox[T]) -> None:
        began = trio.current_time()

        async def write(*messages: object) -> None:
            at = round(trio.current_time() - began, 4)
            text = "".join(json.dumps({"at": at, **codec.dump(each)}) + "\n" for each in messages)
            with trio.CancelScope(shield=True):
                await trio.to_thread.run_sync(lambda: print(text, end="", file=file, flush=True))

        with await trio.to_thread.run_sync(create) as file:
            print(json.dumps(_HEADER), file=file)
            try:
                while not isinstance(first := await run.receive(), Done | Failed | Cancelled):
                    messages = [first, *run.take_ready()]
                    await write(*messages)
                    await out.send_all(messages)
            except trio.Cancelled:
                await write(Cancelled())
                raise
            await write(first)

    return record


def replay(
    path: str | PathLike[str], *, speed: float | None = None, codec: Codec = codec
) -> Stream[Any]:
    """The stream that `record` wrote: at once, or in its own time multiplied by `speed`."""

    def parse(line: str, number: int) -> tuple[float, Any]:
        try:
            data = json.loads(line)
            return float(data.get("at", 0)), codec.load(data)
        except (ValueError, TypeError, AttributeError, RecursionError, KakehiError) as error:
            raise KakehiError("bad_format", f"{path}, line {number}: {error}") from error

    async def replay(out: Outbox[Any]) -> None:
        began = trio.current_time()
        with await trio.to_thread.run_sync(lambda: open(path, encoding="utf-8-sig")) as file:
            lines = ((number, line) for number, line in enumerate(file, 1) if line.strip())
            _, header = await trio.to_thread.run_sync(next, lines, (0, ""))
            if header.strip() != json.dumps(_HEADER):
                raise KakehiError(
                    "bad_format", f"{path} does not start with {json.dumps(_HEADER)}."
                )
            while some := await trio.to_thread.run_sync(list, islice(lines, _LINES_AT_ONCE)):
                for number, line in some:
                    at, message = parse(line, number)
                    if speed and began + at / speed > trio.current_time():
                        await trio.sleep_until(began + at / speed)
                    if isinstance(message, Done | Failed | Cancelled):
                        return raise_if_broken(message)
                    await out.send(message)
        raise KakehiError("truncated", f"{path} ends before its stream did.")

    return Stream(replay)
