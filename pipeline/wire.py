"""Messages and events as JSON. The tags here are the format, so class names are free to change."""

import json
from collections.abc import Iterable, Mapping
from functools import cache
from typing import TYPE_CHECKING, Any, Final

from . import conversation as talk
from . import events as ev
from .control import Cancelled, Done, Failed, KakehiError, SegmentBreak
from .conversation import Json, Message

if TYPE_CHECKING:
    from cattrs import Converter

HISTORY_VERSION: Final = 1

_CONTENT_TAGS: Final[Mapping[str, type]] = {
    "text": talk.Text,
    "image": talk.Image,
    "thinking": talk.Thinking,
    "tool_call": talk.ToolCall,
    "opaque": talk.Opaque,
}
_TAGS: Final[Mapping[str, type]] = {
    **_CONTENT_TAGS,
    "user": talk.UserMessage,
    "assistant": talk.AssistantMessage,
    "tool_result": talk.ToolResult,
    "start": ev.Start,
    "text_start": ev.TextStart,
    "text_delta": ev.TextDelta,
    "text_end": ev.TextEnd,
    "thinking_start": ev.ThinkingStart,
    "thinking_delta": ev.ThinkingDelta,
    "thinking_end": ev.ThinkingEnd,
    "tool_call_start": ev.ToolCallStart,
    "tool_call_delta": ev.ToolCallDelta,
    "tool_call_end": ev.ToolCallEnd,
    "opaque_block": ev.OpaqueBlock,
    "finish": ev.Finish,
    "commentary": ev.Commentary,
    "tool_started": ev.ToolStarted,
    "tool_finished": ev.ToolFinished,
    "notice": ev.Notice,
    "segment_break": SegmentBreak,
    "done": Done,
    "failed": Failed,
    "cancelled": Cancelled,
}
_SCALAR_TAGS: Final[Mapping[str, type]] = {"str": str, "int": int, "float": float, "bytes": bytes}


class Codec:
    """Turns tagged objects into JSON-ready dicts and back. Only registered types can be read."""

    def __init__(self) -> None:
        self._types: dict[str, type] = {**_TAGS, **_SCALAR_TAGS}
        self._tags = {cls: tag for tag, cls in self._types.items()}

    def register(self, tag: str, cls: type) -> None:
        """Add an attrs class or a dataclass of your own under `tag`."""
        if self._types.setdefault(tag, cls) is not cls:
            raise ValueError(f"The tag {tag!r} already stands for {self._types[tag].__name__}.")
        self._tags[cls] = tag

    def dump(self, message: object) -> Json:
        """`message` as `{"type": tag, ...its fields}`. A bare string or number is in `value`."""
        tag = self._tags.get(type(message))
        if tag is None:
            name = type(message).__name__
            raise KakehiError("bad_format", f"{name} has no tag. Add it with Codec.register.")
        data = _converter().unstructure(message)
        return {"type": tag, "value": data} if tag in _SCALAR_TAGS else {"type": tag, **data}

    def load(self, data: Json) -> Any:
        """The reverse of `dump`. Raises `KakehiError` of kind `bad_format`."""
        tag = data.get("type") if isinstance(data, dict) else None
        if not isinstance(tag, str) or tag not in self._types:
            raise KakehiError("bad_format", f"Unknown message type {tag!r:.60}.")
        try:
            fields = data["value"] if tag in _SCALAR_TAGS else data
            return _converter().structure(fields, self._types[tag])
        except Exception as error:
            from cattrs import transform_error

            problems = "; ".join(transform_error(error))
            raise KakehiError("bad_format", f"A bad {tag!r} message: {problems}.") from error


@cache
def _converter() -> "Converter":
    # Built on first use: most runs of the command line never need it.
    from cattrs.gen import make_dict_structure_fn, make_dict_unstructure_fn, override
    from cattrs.preconf.json import make_converter
    from cattrs.strategies import configure_tagged_union

    converter = make_converter(unstruct_collection_overrides={tuple: list})
    tags = {cls: tag for tag, cls in _CONTENT_TAGS.items()}
    for union in (talk.Block, talk.Part):
        configure_tagged_union(union, converter, tags.__getitem__, tag_name="type")
    omit = override(omit=True)
    converter.register_unstructure_hook(
        Failed, make_dict_unstructure_fn(Failed, converter, cause=omit)
    )
    converter.register_structure_hook(Failed, make_dict_structure_fn(Failed, converter, cause=omit))
    return converter


codec: Final = Codec()
"""The codec that is used wherever no other is given."""


def dump_history(messages: Iterable[Message]) -> str:
    """A conversation as JSON text."""
    return json.dumps({"version": HISTORY_VERSION, "messages": list(map(codec.dump, messages))})


def load_history(text: str | bytes) -> list[Message]:
    """The reverse of `dump_history`. Raises `KakehiError` of kind `bad_format`."""
    try:
        data = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise KakehiError("bad_format", f"The history is not JSON: {error}") from error
    match data:
        case {"version": 1, "messages": list(items)}:
            messages = list(map(codec.load, items))
            if all(isinstance(message, Message) for message in messages):
                return messages
        case {"version": int(version)} if version > HISTORY_VERSION:
            raise KakehiError("bad_format", f"History version {version} needs a newer Kakehi.")
    raise KakehiError("bad_format", "A history holds a `version` and a list of `messages`.")
