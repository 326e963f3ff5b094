"""`kakehi ask` and `kakehi chat`."""

import os
import sys
from argparse import Namespace
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from secrets import token_hex
from typing import TypeAlias

from kakehi.actors import Agent, History, filtered, generate
from kakehi.hooks import Hooks, Redactor, load_object
from kakehi.pipeline import Context, Event, Image, KakehiError, Outbox, Stream, UserMessage
from kakehi.platforms.images import MAX_IMAGE_BYTES, as_image
from kakehi.providers import Options, find_model

from .output import show

Partner: TypeAlias = Callable[[UserMessage], Stream[Event]]
"""Answers the turns of one conversation."""

_MOST_INPUT = 32 << 20
_LOCAL_ONLY = (
    "model",
    "api",
    "base_url",
    "system",
    "reasoning",
    "temperature",
    "max_tokens",
    "tool",
)


def ask(arguments: Namespace) -> int:
    try:
        partner = _partner(arguments, remember=False)
        stream = partner(UserMessage([*map(_image, arguments.image), _prompt(arguments)]))
    except KakehiError as error:
        if arguments.output == "text":
            raise
        print(f"kakehi: {error}", file=sys.stderr)
        stream = _failing(error)
    return show(stream, arguments.output)


def chat(arguments: Namespace) -> int:
    partner, interactive = _partner(arguments, remember=True), sys.stdin.isatty()
    if interactive:
        with suppress(ImportError):
            import readline  # noqa: F401  Gives `input` its line editing.
        print("Ctrl-C stops an answer. /new starts afresh, and /exit or Ctrl-D leaves.")
    status = 0
    with suppress(EOFError):
        while (line := input("\n> " if interactive else "").strip()) not in ("/exit", "/quit"):
            if line == "/new":
                partner = _partner(arguments, remember=True)
            elif line:
                status = show(partner(UserMessage(line)))
                if not sys.stdout.isatty():
                    print()
    return 0 if interactive else status


def _partner(arguments: Namespace, *, remember: bool) -> Partner:
    hooks = Hooks()
    if arguments.relay:
        answer, secrets = _far(arguments, token_hex(16) if remember else ""), []
    else:
        agent, history = _agent(arguments), History()
        secrets = agent.model.secrets()

        def answer(message: UserMessage) -> Stream[Event]:
            if remember or agent.tools:
                return agent.answer(message, history)
            return generate(agent.model, Context([message], agent.system), agent.options)

    if not arguments.no_redact:
        hooks.filter(Redactor(credentials=secrets))
    return lambda message: filtered(answer(message), hooks)


def _agent(arguments: Namespace) -> Agent:
    return Agent(
        find_model(
            arguments.model,
            api=arguments.api,
            base_url=arguments.base_url,
            identity=arguments.identity,
        ),
        system=arguments.system,
        tools=map(load_object, arguments.tool),
        options=Options(
            reasoning=arguments.reasoning,
            temperature=arguments.temperature,
            max_tokens=arguments.max_tokens,
            retries=arguments.retries,
        ),
    )


def _far(arguments: Namespace, conversation: str) -> Partner:
    from kakehi.actors.relay import Request, dial

    for name in _LOCAL_ONLY:
        if getattr(arguments, name) not in (None, "", []):
            flag = "--" + name.replace("_", "-")
            raise KakehiError("config", f"With --relay the far profile decides, so drop {flag}.")
    if not (token := os.environ.get("KAKEHI_RELAY_TOKEN")):
        raise KakehiError("auth", "KAKEHI_RELAY_TOKEN is not set. Export the relay's token in it.")
    remote = dial(arguments.relay, token)
    return lambda message: remote.ask(Request(message, arguments.profile, conversation))


def _prompt(arguments: Namespace) -> str:
    words = arguments.prompt or ([] if sys.stdin.isatty() else ["-"])
    prompt = " ".join(f"\n\n{_standard_input()}\n\n" if word == "-" else word for word in words)
    if not (prompt.strip() or arguments.image):
        raise KakehiError("config", "Give a prompt, as an argument or on standard input.")
    return prompt.strip("\n")


def _standard_input() -> str:
    if len(data := sys.stdin.buffer.read(_MOST_INPUT + 1)) > _MOST_INPUT:
        raise KakehiError(
            "too_large", f"Standard input is over {_MOST_INPUT >> 20} MiB. Send less."
        )
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise KakehiError("config", "Standard input is not UTF-8 text. Convert it.") from error


def _image(path: Path) -> Image:
    try:
        with path.open("rb") as file:
            return as_image(file.read(MAX_IMAGE_BYTES + 1))
    except (OSError, KakehiError) as error:
        raise KakehiError("config", f"{path}: {getattr(error, 'strerror', error)}") from error


def _failing(error: KakehiError) -> Stream[Event]:
    async def command_line(_: Outbox[Event]) -> None:
        raise error

    return Stream(command_line)
