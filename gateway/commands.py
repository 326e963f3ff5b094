"""The commands that a chat can give. Each returns its reply in Markdown, or `None` for none."""

import inspect
import re
from collections.abc import Awaitable, Callable, Mapping
from datetime import UTC, date, datetime
from functools import partial
from typing import Final

from attrs import evolve, field, frozen

from kakehi.hooks import Command, Reset, Total, accounts_of, load_object
from kakehi.hooks.calling import Hook
from kakehi.pipeline import KakehiError
from kakehi.platforms.adapter import Address

from .conversation import Conversation, Ticket, Venue, conversation_of
from .stores.chats import ChatState

DEADLINE_SECONDS: Final = 60.0

_NAME: Final = r"[a-z][a-z0-9_]{0,31}"
_COMMAND: Final = re.compile(rf"/({_NAME})(?:\s+(.*))?", re.DOTALL | re.IGNORECASE | re.ASCII)


@frozen
class Call:
    """One use of a command."""

    point: Command
    address: Address
    state: ChatState
    conversation: Conversation
    venue: Venue
    commands: "Mapping[str, Handler]"
    stopped: list[Ticket] = field(factory=list)
    """The reply waits until these have been tidied, so that no old text comes after it."""


@frozen
class Handler:
    run: Callable[[Call], Awaitable[str | None]]
    help: str
    built_in: bool = True


def parse_command(text: str, known: Mapping[str, Handler]) -> tuple[str, str] | None:
    """The name and the arguments. A question may well begin with a path, such as /tmp."""
    found = _COMMAND.fullmatch(text.strip())
    if not found or (found[2] and found[1].lower() not in known):
        return None
    return found[1].lower(), found[2] or ""


def load_commands(own: Mapping[str, str]) -> dict[str, Handler]:
    """The built-in commands, and those that `own` names as `module:function`."""
    commands = {
        "new": Handler(_new, "Start a fresh conversation."),
        "stop": Handler(_stop, "Stop your answer, and those that wait."),
        "status": Handler(_status, "Show the profile, and what is going on."),
        "usage": Handler(_usage, "Show your tokens and their cost."),
        "profile": Handler(_profile, "List the profiles, or choose one."),
        "help": Handler(_help, "Show this list."),
    }
    for name, reference in own.items():
        if name in commands or not re.fullmatch(_NAME, name):
            words = "is built in, or is not of small letters, digits and underscores."
            raise KakehiError("config", f"commands.{name}: the name {words}")
        function = load_object(reference)
        summary = (inspect.getdoc(function) or "").partition("\n")[0]
        commands[name] = Handler(partial(_own, Hook(function, DEADLINE_SECONDS)), summary, False)
    return commands


async def _own(hook: Hook, call: Call) -> str | None:
    reply = await hook.call(call.point)
    return None if reply is None else str(reply)


async def _help(call: Call) -> str:
    return "\n".join(f"- /{name} {handler.help}" for name, handler in call.commands.items())


async def _stop(call: Call) -> str | None:
    if call.conversation.stop(call.address):
        return None  # The mark on the answer says it.
    if call.conversation.tickets:
        return "Only the person who asked, or an admin, can stop that answer."
    return "There is nothing to stop."


async def _new(call: Call) -> str:
    access, conversation = call.venue.access, call.conversation
    if not all(access.may_stop(call.address, t.message.address) for t in conversation.tickets):
        return "Someone else is being answered. Try again afterwards."
    call.stopped.extend(conversation.stop(call.address))
    await _remember(call, evolve(call.state, resets=call.state.resets + 1))
    turn = call.point.turn
    call.venue.services.profiles[turn.profile].hooks.notify(Reset(turn=turn))
    return "This is a fresh conversation."


async def _status(call: Call) -> str:
    turn, waiting = call.point.turn, len(call.conversation.tickets)
    doing = f"answering, with {waiting - 1} waiting" if waiting else "idle"
    return f"Profile `{turn.profile}`, model `{turn.model or 'remote'}`: {doing}."


async def _usage(call: Call) -> str:
    store, account = call.venue.services.stores.usage, accounts_of(call.point.turn)["user"]
    today, lines = datetime.now(UTC).date(), []
    periods = {"Today": today, "This month": today.replace(day=1), "In all": date.min}
    for period, since in periods.items():
        total = (await store.totals("user", since, account)).get(account, Total())
        lines.append(f"- {period}: {total.tokens:,} tokens, cost {total.cost}")
    return "\n".join(lines)


async def _profile(call: Call) -> str:
    venue, current, wanted = call.venue, call.point.turn.profile, call.point.arguments
    routed = venue.routed_profile(call.address)
    offered = [
        name
        for name in venue.services.profiles
        if name in (current, routed) or venue.access.may_choose(call.address, name)
    ]
    if wanted in offered:
        if wanted != current:
            await _remember(call, evolve(call.state, profile=None if wanted == routed else wanted))
        return f"The profile is now `{wanted}`. Each has a history of its own."
    lines = [f"- `{name}`" + " (in use)" * (name == current) for name in offered]
    return "\n".join(["Choose one with `/profile NAME`:", "", *lines])


async def _remember(call: Call, state: ChatState) -> None:
    await call.venue.services.stores.chats.put(conversation_of(call.address), state)
