"""A scripted answer in Anthropic's wire format."""

import json
import re
from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import Final, TypeAlias

from kakehi.pipeline import Json, Usage

from .script import Answer, Call, Cut, ErrorEvent, HttpError, Pause, Raw, Reply, Stall, Step, Think

Piece: TypeAlias = bytes | Pause | Stall | Cut

_WORDS = re.compile(r"\s*\S+|\s+").findall
_ERROR_TYPES: Final = {
    400: "invalid_request_error",
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    529: "overloaded_error",
}


def render(answer: Answer, number: int, request_size: int, delay: float) -> Raw:
    """The response to request `number`, with `delay` seconds before each delta."""
    if isinstance(answer, Raw):
        return answer
    if isinstance(answer, HttpError):
        error = {"type": _ERROR_TYPES.get(answer.status, "api_error"), "message": answer.message}
        body = json.dumps({"type": "error", "error": error}).encode()
        return Raw([body], answer.status, {"content-type": "application/json", **answer.headers})
    if not isinstance(answer, Reply):
        answer = Reply(answer) if isinstance(answer, Step) else Reply(*answer)
    return Raw(list(_Writer(number, delay).message(answer, request_size)))


def _event(kind: str, **fields: object) -> bytes:
    return f"event: {kind}\ndata: {json.dumps({'type': kind, **fields})}\n\n".encode()


def _is_prose(step: Step) -> bool:
    return not isinstance(step, Think | Call)


class _Writer:
    def __init__(self, number: int, delay: float) -> None:
        self._number = number
        self._delay = delay
        self._index = -1
        self._deltas = 0

    def message(self, reply: Reply, request_size: int) -> Iterator[Piece]:
        usage = reply.usage or Usage(input=request_size // 4)
        counts = {
            "input_tokens": usage.input,
            "output_tokens": min(1, usage.output) if reply.usage else 1,
            "cache_read_input_tokens": usage.cache_read,
            "cache_creation_input_tokens": usage.cache_write,
        }
        head = {"id": f"msg_scripted_{self._number}", "type": "message", "role": "assistant"}
        head |= {"model": "scripted"}
        yield _event("message_start", message={**head, "content": [], "usage": counts})
        for is_prose, steps in groupby(reply.steps, _is_prose):
            for piece in self._prose(steps) if is_prose else self._blocks(steps):
                yield piece
                if isinstance(piece, bytes) and piece.startswith(b"event: error"):
                    return
        calls = any(isinstance(step, Call) for step in reply.steps)
        yield _event(
            "message_delta",
            delta={"stop_reason": reply.stop_reason or ("tool_use" if calls else "end_turn")},
            usage={"output_tokens": usage.output if reply.usage else self._deltas},
        )
        yield _event("message_stop")

    def _prose(self, steps: Iterable[Step]) -> Iterator[Piece]:
        begun = False
        for step in steps:
            if isinstance(step, str):
                if not begun:
                    begun = True
                    yield self._start({"type": "text", "text": ""})
                yield from self._add("text_delta", "text", _WORDS(step))
            elif isinstance(step, ErrorEvent):
                yield _event("error", error={"type": step.type, "message": step.message})
            elif isinstance(step, Pause | Stall | Cut):
                yield step
        if begun:
            yield _event("content_block_stop", index=self._index)

    def _blocks(self, steps: Iterable[Step]) -> Iterator[Piece]:
        for step in steps:
            if isinstance(step, Think):
                yield self._start({"type": "thinking", "thinking": "", "signature": ""})
                yield from self._add("thinking_delta", "thinking", _WORDS(step.text))
                yield from self._add("signature_delta", "signature", [step.signature])
            elif isinstance(step, Call):
                call_id = step.id or f"toolu_scripted_{self._number}_{self._index + 1}"
                yield self._start(
                    {"type": "tool_use", "id": call_id, "name": step.name, "input": {}}
                )
                given = step.arguments
                text = given if isinstance(given, str) else json.dumps(given)
                yield from self._add("input_json_delta", "partial_json", _WORDS(text))
            yield _event("content_block_stop", index=self._index)

    def _start(self, block: Json) -> bytes:
        self._index += 1
        return _event("content_block_start", index=self._index, content_block=block)

    def _add(self, kind: str, field: str, texts: Iterable[str]) -> Iterator[Piece]:
        for text in texts:
            self._deltas += 1
            if self._delay:
                yield Pause(self._delay)
            yield _event(
                "content_block_delta", index=self._index, delta={"type": kind, field: text}
            )
