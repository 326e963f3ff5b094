"""Responses events as ours. Each output item is one block."""

from collections import defaultdict
from collections.abc import Hashable, Mapping
from typing import ClassVar, Final

from kakehi.pipeline import Json, StopReason, Usage
from kakehi.pipeline.arguments import parse_arguments

from ..errors import server_error
from ..model import Model
from ..openai import read_usage
from ..options import Options
from ..request import given
from ..surrogates import join_pairs
from ..translator import ARGUMENTS, TEXT, THINKING, Kind, Translator, as_text, members

_DELTAS: Final[Mapping[str, Kind]] = {
    "response.output_text.delta": TEXT,
    "response.refusal.delta": TEXT,
    "response.reasoning_summary_text.delta": THINKING,
    "response.reasoning_text.delta": THINKING,
    "response.function_call_arguments.delta": ARGUMENTS,
}
_ITEMS: Final[Mapping[object, Kind]] = {
    "message": TEXT,
    "reasoning": THINKING,
    "function_call": ARGUMENTS,
}
_BETWEEN_SUMMARIES: Final = "\n\n"


class ResponsesTranslator(Translator):
    STOPS: ClassVar[Mapping[str, StopReason]] = {"content_filter": "refusal", "steered": "pause"}

    def __init__(self, model: Model, options: Options) -> None:
        super().__init__(model, options)
        self._latest: dict[Kind, Hashable] = {}
        self._keys: dict[Hashable, Hashable] = {}  # Servers name an item by its index or its ids.
        self._done: set[Hashable] = set()
        self._pieces: dict[Hashable, list[str]] = defaultdict(list)
        self._refused = False

    @property
    def usage(self) -> Usage:
        return read_usage(self, "input_tokens", "output_tokens")

    def read(self, data: Json, name: str) -> None:
        name = data.get("type") or name
        if kind := _DELTAS.get(name):
            self._refused = self._refused or name == "response.refusal.delta"
            self._add(self._key_of_delta(data, kind), kind, data.get("delta"))
            return
        match name:
            case "response.created":
                self.start(members(data.get("response")).get("id"))
            case "response.output_item.added":
                self._begin_item(data.get("output_index"), data["item"])
            case "response.output_item.done":
                self._end_item(data.get("output_index"), data["item"])
            case "response.reasoning_summary_part.added" if data.get("summary_index"):
                self._add(self._key_of_delta(data, THINKING), THINKING, _BETWEEN_SUMMARIES)
            case "response.function_call_arguments.done":
                self._complete(self._key_of_delta(data, ARGUMENTS), data.get("arguments"))
            case "response.completed" | "response.incomplete" | "response.failed":
                self._end_response(members(data.get("response")), name.removeprefix("response."))
            case "response.done":
                self._end_response(members(data.get("response")), "completed")
            case "error" | "response.error":
                raise server_error(data)
            case _ if data.get("object") == "response":  # The whole answer, not streamed.
                self._end_response(data, "completed")

    def _add(self, key: Hashable, kind: Kind, text: str | None) -> None:
        self.write(key, kind, text)
        self._pieces[key].append(text or "")

    def _key_of_delta(self, data: Json, kind: Kind) -> Hashable:
        key = self._keys.get(data.get("item_id"))
        if key is None:
            key = self._keys.get(data.get("output_index"))
        if key is None:
            names = (data.get("item_id"), data.get("output_index"))
            key = self._latest.get(kind)
            if key not in self.blocks:
                key = self._latest[kind] = object()
            self._keys.update({name: key for name in names if name is not None})
        return key

    def _begin_item(self, index: Hashable, item: Json) -> Hashable:
        key = object()
        names = (index, item.get("id"), item.get("call_id"))
        self._keys.update({name: key for name in names if name not in (None, "")})
        if kind := _ITEMS.get(item.get("type")):
            self._latest[kind] = key
            if kind is ARGUMENTS:
                self.begin_call(key, item.get("call_id") or item.get("id"), item.get("name"))
            else:
                self.block(key, kind)
        return key

    def _key_of_item(self, index: Hashable, item: Json) -> Hashable:
        names = (item.get("id"), index, item.get("call_id"))
        known = next((self._keys[name] for name in names if name in self._keys), None)
        kind = _ITEMS.get(item.get("type"))
        if (
            known is None
            and kind
            and kind is not ARGUMENTS
            and self._latest.get(kind) in self.blocks
        ):
            known = self._latest[kind]
        return known or self._begin_item(index, item)

    def _end_item(self, index: Hashable, item: Json) -> None:
        """The whole item comes again here, and makes up for any deltas that did not."""
        key = self._key_of_item(index, item)
        if key in self._done:
            return
        self._done.add(key)
        parts = item.get("content") if isinstance(item.get("content"), list) else None
        match item.get("type"):
            case "message":
                refusals = _texts(parts, "refusal")
                self._refused = self._refused or bool(refusals)
                notes = [note for part in parts or () for note in part.get("annotations") or ()]
                native = given(phase=item.get("phase"), annotations=notes)
                self._complete(key, "".join(_texts(parts) + refusals), native)
            case "reasoning":
                raw = "".join(_texts(parts))
                native = given(id=item.get("id"), encrypted_content=item.get("encrypted_content"))
                summary = _BETWEEN_SUMMARIES.join(_texts(item.get("summary")))
                self._complete(key, raw or summary, native | given(raw=bool(raw) or None))
            case "function_call":
                self._complete(key, item.get("arguments"), given(namespace=item.get("namespace")))
            case _:
                self.opaque(item)
        self.end(key, cut=item.get("status") == "incomplete")

    def _complete(self, key: Hashable, whole: object, native: Json | None = None) -> None:
        if (block := self.blocks.get(key)) is None:
            return
        block.native.update(native or {})
        text, sent = str(as_text(whole) or ""), "".join(self._pieces[key])
        if text.startswith(sent):
            self._add(key, block.kind, text[len(sent) :])
        elif text and block.kind is ARGUMENTS and _differ(text, sent):
            self.end(key, cut=True)  # A delta was lost, and what is left may still parse.

    def _end_response(self, response: Json, status: str) -> None:
        self.start(response.get("id"))
        self.note_usage(response.get("usage"))
        if status == "completed":
            status = response.get("status") or status
        if status not in ("completed", "incomplete"):
            raise server_error(response.get("error") or f"The response ended as {status}.")
        streamed = self.block_count > 0
        for index, item in enumerate(response.get("output") or ()):
            # Some servers rename their items here, so only a call's own id shows that it is new.
            if not streamed or item.get("id") in self._keys or item.get("call_id"):
                self._end_item(None if streamed else index, item)
        if status == "incomplete":
            reason = members(response.get("incomplete_details")).get("reason")
            self.stop_reason = self.STOPS.get(reason or "", "length")
        elif self.options.max_tokens and self.usage.output >= self.options.max_tokens:
            self.stop_reason = "length"  # llama.cpp calls that complete.
        else:
            self.stop_reason = "refusal" if self._refused else "stop"
        self.whole = self.over = True


def _differ(arguments: str, others: str) -> bool:
    return parse_arguments(join_pairs(arguments)) != parse_arguments(join_pairs(others))


def _texts(parts: list[Json] | None, name: str = "text") -> list[str]:
    return [part[name] for part in parts or () if part.get(name)]
