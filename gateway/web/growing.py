"""A message that is still being written, as parts of HTML.

Only the last few thousand characters are rendered again for each addition, so a long answer costs
no more than its length. When the message is closed it is rendered once more, without the cuts.
"""

import json
from collections.abc import Mapping
from html import escape
from typing import Final, Self

from attrs import evolve, field, frozen

from kakehi.actors.consumer.split import split
from kakehi.pipeline import Commentary, DisplayEvent, Notice, ToolFinished, ToolStarted
from kakehi.platforms.adapter import Thought
from kakehi.platforms.html import to_html

from ..stores.screen import Kind

PART: Final = 3000
_LONGEST_LABEL: Final = 200


def kind_of(addition: str | DisplayEvent) -> Kind:
    if isinstance(addition, ToolStarted | ToolFinished):
        return "tools"
    return "thinking" if isinstance(addition, Thought) else "text"


@frozen
class _Part:
    markdown: str = ""
    html: str = ""


@frozen
class Growing:
    """Text, and below it cards. It is a value, so a write that fails has changed nothing."""

    kind: Kind
    _settled: tuple[_Part, ...] = ()
    _carry: str = ""
    _tail: _Part = _Part()
    _cards: Mapping[object, str] = field(factory=dict)
    _calls: Mapping[str, ToolStarted] = field(factory=dict)

    @property
    def parts(self) -> list[str]:
        return [*(part.html for part in self._settled), self._tail.html, *self._cards.values()]

    def whole(self) -> str:
        markdown = "".join(part.markdown for part in (*self._settled, self._tail))
        text = to_html(markdown) or (as_typed(markdown) if markdown.strip() else "")
        return text + "".join(self._cards.values())

    def plus(self, addition: str | DisplayEvent) -> Self:
        match addition:
            case str(text) | Commentary(text):
                return self._plus_text(text)
            case Notice(text):
                return self._plus_card(len(self._cards), f'<p class="notice">{escape(text)}</p>')
            case ToolStarted(id):
                started = evolve(self, calls={**self._calls, id: addition})
                return started._plus_card(id, _tool(addition, "running"))
            case ToolFinished(id, name, is_error=failed, seconds=seconds):
                call = self._calls.get(id) or ToolStarted(id, name)
                state, words = ("failed", "failed") if failed else ("done", f"{seconds:.1f} s")
                return self._plus_card(id, _tool(call, state, words))

    def _plus_card(self, key: object, html: str) -> Self:
        return evolve(self, cards={**self._cards, key: html})

    def _plus_text(self, addition: str) -> Self:
        text, carry, start, settled = self._tail.markdown + addition, self._carry, 0, []
        while len(text) - start > PART:
            cut = split(carry, text[start : start + 2 * PART], len, PART)
            settled.append(_Part(text[start : start + cut.used], to_html(cut.head)))
            carry, start = cut.carry, start + cut.used
        tail = _Part(text[start:], to_html(carry + text[start:]))
        return evolve(self, settled=(*self._settled, *settled), carry=carry, tail=tail)


def as_typed(text: str) -> str:
    return f'<p class="typed">{escape(text)}</p>'


def _tool(call: ToolStarted, state: str, words: str = "") -> str:
    arguments = json.dumps(call.arguments, ensure_ascii=False, default=str)[1:-1]
    return (
        f'<p class="tool {state}"><b>{_label(call.name)}</b> <code>{_label(arguments)}</code> '
        f"<small>{words}</small></p>"
    )


def _label(text: str) -> str:
    text = text if len(text) <= _LONGEST_LABEL else text[:_LONGEST_LABEL] + "…"
    return escape(text).encode(errors="replace").decode()  # No store takes half a surrogate pair.
