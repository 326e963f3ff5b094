"""What a scripted model can be told to do, and what it remembers of a request."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

from attrs import define, field, frozen

from kakehi.pipeline import Json, Usage


@frozen
class Think:
    text: str
    signature: str = "scripted"


@frozen
class Call:
    """A tool call. Arguments that are a string are sent as they are, valid or not."""

    name: str
    arguments: Json | str = field(factory=dict)
    id: str | None = None


@frozen
class Pause:
    seconds: float


@frozen
class Stall:
    """Send nothing more, and keep the connection open."""


@frozen
class Cut:
    """Drop the connection."""


@frozen
class ErrorEvent:
    """Report an error inside the stream, and end it."""

    message: str = "Overloaded"
    type: str = "overloaded_error"


Step: TypeAlias = str | Think | Call | Pause | Stall | Cut | ErrorEvent


@frozen(init=False)
class Reply:
    """One answer. A string is text, sent a word at a time; strings in a row share one block."""

    steps: tuple[Step, ...]
    stop_reason: str | None
    """In Anthropic's words. By default `tool_use` or `end_turn`, as the steps suggest."""
    usage: Usage | None
    """By default a token for every four bytes in, and for every delta out."""

    def __init__(
        self, *steps: Step, stop_reason: str | None = None, usage: Usage | None = None
    ) -> None:
        self.__attrs_init__(steps, stop_reason, usage)


@frozen
class HttpError:
    """Refuse the request."""

    status: int
    message: str = "The script refuses this request."
    headers: Mapping[str, str] = field(factory=dict)


@frozen
class Raw:
    """A response given byte for byte, in any format. Each `bytes` is one HTTP chunk."""

    body: Sequence[bytes | Pause | Stall | Cut]
    status: int = 200
    headers: Mapping[str, str] = field(factory=lambda: {"content-type": "text/event-stream"})


@define
class Received:
    """A request that the model got."""

    path: str
    headers: Mapping[str, str] = field(repr=False)
    body: Json
    left: bool = False
    """The client went away before the response was over."""

    @property
    def prompt(self) -> str:
        """The last thing that the user wrote."""
        turns = (m for m in reversed(self.body.get("messages", ())) if m["role"] == "user")
        return next((texts[-1] for turn in turns if (texts := _texts(turn["content"]))), "")

    @property
    def system(self) -> str:
        return "\n\n".join(_texts(self.body.get("system", ())))

    @property
    def tool_results(self) -> list[str]:
        """The text of each tool result in the last message."""
        content = self.body["messages"][-1]["content"]
        results = [] if isinstance(content, str) else content
        return ["".join(_texts(r["content"])) for r in results if r["type"] == "tool_result"]


Answer: TypeAlias = Step | Sequence[Step] | Reply | HttpError | Raw
Script: TypeAlias = Sequence[Answer] | Callable[[Received], Answer]
"""An answer for each request in turn, or a function that answers any."""


def _texts(content: str | Sequence[Json]) -> list[str]:
    if isinstance(content, str):
        return [content]
    return [block["text"] for block in content if block["type"] == "text"]


def default_reply(request: Received) -> Reply:
    """A Markdown answer to anything, which says that it is scripted."""
    question = " ".join(request.prompt.split()) or "(no text)"
    question = question if len(question) <= 200 else question[:200] + "…"
    quoted = re.sub(r"[\\`*_\[\]<>#|~&]", r"\\\g<0>", question)
    return Reply(
        Think("I am a script, so I will say so, and show how an answer arrives."),
        f"**This is a scripted answer**: no model has read your message.\n\n> {quoted}\n\n"
        "It came the way that a real one would:\n\n"
        "1. The *decoder* cut the bytes into events.\n"
        "2. The *translator* turned them into text, thinking and tool calls.\n"
        "3. The *consumer* put them in front of you, as they were written.\n\n"
        "For real answers, set a provider's key and name one of its models:\n\n"
        '```sh\nexport ANTHROPIC_API_KEY=...\nkakehi ask "Why is the sky blue?"\n```\n',
    )
