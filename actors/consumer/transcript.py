"""All that one answer wants the reader to see: Markdown that only ever grows."""

import io
from collections import deque
from collections.abc import Iterable
from itertools import takewhile

from attrs import frozen

from kakehi.pipeline import DisplayEvent
from kakehi.platforms.adapter import Thought

_NEAR = 40


@frozen
class _Card:
    start: int
    end: int
    event: DisplayEvent


class Transcript:
    """The dispatcher writes it and the planner reads it, by offset.

    A seam ends a section, and no message holds text from two. A card is an event that a growing
    message can show natively, in place of a stretch of the text.
    """

    def __init__(self, text: str = "", seams: Iterable[int] = ()) -> None:
        self._text = io.StringIO(text, newline="")
        self._cards: deque[_Card] = deque()
        self._section_start = 0
        self.seams = deque(seams)
        self.size = len(text)
        self.last_seam = self.seams[-1] if self.seams else 0
        self.ended = False

    @property
    def section_end(self) -> int:
        """Where the first section that is still to be shown ends, so far."""
        return self.seams[0] if self.seams else self.size

    def add(self, text: str, card: DisplayEvent | None = None) -> None:
        start = self._text.seek(self.size)
        self.size += self._text.write(text)
        if card:
            self._cards.append(_Card(start, self.size, card))

    def seal(self) -> None:
        if self.size > self.last_seam:
            self.last_seam = self.size
            self.seams.append(self.size)

    def end(self) -> None:
        self.seal()
        self.ended = True

    def read(self, start: int, end: int) -> str:
        self._text.seek(start)
        return self._text.read(end - start)

    def gap(self, at: int) -> int:
        """How many blank lines a cut at `at` falls among. One stands before a section."""
        if at == self._section_start:
            return 1
        before = self.read(max(at - _NEAR, self._section_start), at)
        after = self.read(at, min(at + _NEAR, self.section_end))
        blanks = before[len(before.rstrip()) :] + after.removesuffix(after.lstrip())
        return max(blanks.count("\n") - 1, 0)

    def addition(self, start: int, end: int) -> tuple[str | DisplayEvent, int]:
        """The card at `start`, or else the text up to the next card; and where that ends."""
        cards = self._cards
        while cards and cards[0].start < start:
            cards.popleft()
        if start == end or not cards or cards[0].start > start:
            end = min(end, cards[0].start) if cards else end
            return self.read(start, end), end
        if not isinstance(cards[0].event, Thought):
            return cards[0].event, cards[0].end
        run = list(takewhile(lambda card: card.end <= end, cards))
        thoughts = [card.event.text for card in run if isinstance(card.event, Thought)]
        return Thought("".join(thoughts)), run[len(thoughts) - 1].end

    def forget_seams(self, upto: int) -> None:
        while self.seams and self.seams[0] <= upto:
            self._section_start = self.seams.popleft()
