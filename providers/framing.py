"""Cutting a response's body into events, whatever its content type claims."""

from collections.abc import Iterable, Iterator
from typing import Final

from kakehi.pipeline import KakehiError, ServerEvent, SSEDecoder
from kakehi.pipeline.arguments import parse_arguments

_KEPT: Final = 4096


def frame(name: str, data: str) -> ServerEvent:
    return ServerEvent(name, data, "", data)


def too_large(limit: int) -> KakehiError:
    return KakehiError("too_large", f"The server sent an event over the limit of {limit:,} bytes.")


class TextFraming:
    """Server-sent events. A body that is none, such as plain JSON or a web page, is one event."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._events = SSEDecoder(limit)
        self._opening: bytearray | None = bytearray()  # All of the body, until an event comes.
        self._tail = b""

    def feed(self, chunk: bytes) -> Iterable[ServerEvent]:
        self._tail = (self._tail + chunk[-_KEPT:])[-_KEPT:]
        if self._opening is None:
            return self._events.feed(chunk)
        return self._feed_opening(self._opening, chunk)

    def flush(self) -> Iterator[ServerEvent]:
        # Some servers leave out the last blank line. JSON shows whether the event was whole.
        last = list(self._events.feed(b"\n\n"))
        for event in last:
            last_line = event.data.rpartition("\n")[2]
            if last_line == "[DONE]" or parse_arguments(last_line) or parse_arguments(event.data):
                yield event
        if self._opening is not None and not last:
            yield frame("body", self._opening.decode("utf-8-sig", "replace").strip())
            return
        # Gemini breaks off a stream with an error that is bare JSON.
        trailer = self._tail.replace(b"\r", b"").strip().rpartition(b"\n\n")[2]
        if "error" in (parse_arguments(text := trailer.decode(errors="replace")) or ()):
            yield frame("error", text)

    def _feed_opening(self, opening: bytearray, chunk: bytes) -> Iterator[ServerEvent]:
        opening += chunk
        for event in self._events.feed(chunk):
            self._opening = None
            yield event
        if self._opening is not None and len(opening) > self._limit:
            raise too_large(self._limit)
