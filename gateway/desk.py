"""A platform's way in: access check, storing, and then a command or a conversation's mailbox."""

import hashlib
import json
import logging
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Final

import trio
from attrs import evolve

from kakehi.hooks import Command, Turn
from kakehi.pipeline import KakehiError, from_text
from kakehi.platforms.adapter import Address
from kakehi.platforms.inbound import Inbound, Incoming, StopPressed

from .commands import Call, Handler, parse_command
from .conversation import MAILBOX, Conversation, Ticket, Venue, all_finished, conversation_of
from .hints import near
from .logs import current_turn
from .profiles import Profile
from .stores.chats import ChatState

MOST_REPLIES: Final = 16
"""Commands and short replies that may be under way in one chat. A flood beyond it is ignored."""
_TIDY_SECONDS: Final = 10.0

logger = logging.getLogger("kakehi.gateway")


def turn_id(*parts: str) -> str:
    """The same for the same message, so that every store recognises a repeat."""
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:24]


class Desk:
    """The `Receiver` of the platform called `name`. Its conversations run in `tasks`."""

    def __init__(
        self, name: str, venue: Venue, commands: Mapping[str, Handler], tasks: trio.Nursery
    ) -> None:
        self.name = name
        self.closing = False
        self._venue = venue
        self._stores = venue.services.stores
        self.commands = commands
        self._tasks = tasks
        self._conversations: dict[str, Conversation] = {}
        self._replying: Counter[str] = Counter()

    def mailboxes(self) -> Iterator[Sequence[Ticket]]:
        """For each active conversation, the message that is being answered and those that wait."""
        return (conversation.tickets for conversation in self._conversations.values())

    async def restore(self) -> None:
        """Take up what the last process left unfinished."""
        waiting = await self._stores.inbox.waiting(self.name)
        for entry in await self._stores.ledger.unfinished(self.name):
            if entry.size and entry.id not in waiting:
                sink = self._venue.courier.to(entry.address, answer_id=entry.id)
                self._tasks.start_soon(from_text([]).into, sink)
        for turn, message in waiting.items():
            await self._dispatch(turn, message, await self._state(message.address), restored=True)

    async def accept(self, inbound: Inbound) -> None:
        address = inbound.address
        if isinstance(inbound, StopPressed):
            self._conversation(address).stop(address)
        elif inbound.from_bot or not inbound.addressed:
            pass
        elif not await self._venue.access.allows(address):
            logger.info("Passed over user %r on %s, who has no access.", address.user, self.name)
            self._say(address, await self._venue.access.greeting(address))
        else:
            # Whatever can fail comes before the message is stored, so that it is offered again.
            state, turn = await self._state(address), turn_id(self.name, address.chat, inbound.id)
            with trio.CancelScope(shield=True):
                if await self._stores.inbox.admit(turn, inbound):
                    await self._dispatch(turn, inbound, state, restored=False)

    async def admits(self, invitation: Address) -> bool:
        access = self._venue.access
        return (access.offers_pairing and invitation.private) or await access.allows(invitation)

    async def load_cursor(self) -> str | None:
        return await self._stores.inbox.cursor(self.name)

    async def save_cursor(self, cursor: str) -> None:
        await self._stores.inbox.save_cursor(self.name, cursor)

    async def profile_at(self, address: Address) -> Profile:
        return self._profile(address, await self._state(address))

    async def _state(self, address: Address) -> ChatState:
        return await self._stores.chats.get(conversation_of(address))

    def _profile(self, address: Address, state: ChatState) -> Profile:
        profiles = self._venue.services.profiles
        return profiles.get(state.profile or "") or profiles[self._venue.routed_profile(address)]

    def _conversation(self, address: Address) -> Conversation:
        """The active one, or else an empty one that is not kept."""
        return self._conversations.get(conversation_of(address)) or Conversation(self._venue)

    async def _dispatch(self, id: str, message: Incoming, state: ChatState, restored: bool) -> None:
        profile = self._profile(at := message.address, state)
        turn = Turn(id, self.name, at.chat, at.thread, at.user, profile.name, profile.model)
        conversation = self._conversation(at)
        if command := parse_command(message.text, self.commands):
            point = Command(*command, turn=turn)
            await self._command(Call(point, at, state, conversation, self._venue, self.commands))
        elif len(conversation.tickets) >= MAILBOX:
            self._say(at, f"{MAILBOX} messages are waiting already. Send this one again later.")
            await self._finish(id)
        else:
            history = json.dumps([self.name, at.chat, at.thread, profile.name, state.resets])
            ticket = Ticket(message, turn, profile.hooks, history, restored)
            conversation.tickets.append(ticket)
            self._tasks.start_soon(conversation.screen, ticket)
            if len(conversation.tickets) == 1:
                self._conversations[conversation_of(at)] = conversation
                self._tasks.start_soon(self._converse, conversation_of(at), name="conversation")

    async def _converse(self, key: str) -> None:
        conversation = self._conversations[key]
        await conversation.work(lambda: self.closing)
        if not conversation.tickets:
            del self._conversations[key]

    async def _command(self, call: Call) -> None:
        """A built-in command takes effect before the next message is read. Others may be slow."""
        name = call.point.name
        handler = self.commands.get(name)
        if handler is None:
            self._say(call.address, f"There is no /{name}.{near(name, self.commands)}")
        elif handler.built_in:
            self._say(call.address, await self._run(handler, call), after=call.stopped)
        else:
            self._reply(call.address, partial(self._run, handler, call))
        await self._finish(call.point.turn.id)

    async def _run(self, handler: Handler, call: Call) -> str | None:
        turn = call.point.turn
        hooks = self._venue.services.profiles[turn.profile].hooks
        token = current_turn.set(turn.id)
        try:
            reply = await handler.run(evolve(call, point=await hooks.check(call.point)))
        except KakehiError as error:
            reply = error.message
        except (Exception, SystemExit):
            logger.exception("The command /%s failed.", call.point.name)
            reply = "That command failed."
        finally:
            current_turn.reset(token)
        return reply and hooks.redact(reply)

    async def _finish(self, turn: str) -> None:
        try:
            await self._stores.inbox.finish(turn)
        except KakehiError as error:
            logger.warning("The end of turn %s is not stored yet: %s", turn, error)

    def _say(self, address: Address, text: str | None, after: Sequence[Ticket] = ()) -> None:
        async def when_tidy() -> str | None:
            with trio.move_on_after(_TIDY_SECONDS):
                await all_finished(after)
            return text

        if text:
            self._reply(address, when_tidy)

    def _reply(self, address: Address, compose: Callable[[], Awaitable[str | None]]) -> None:
        async def reply() -> None:
            try:
                if text := await compose():
                    await self._venue.courier.say(address, text)
            except Exception:
                logger.exception("A reply broke down.")
            finally:
                self._replying[address.chat] -= 1
                if not self._replying[address.chat]:
                    del self._replying[address.chat]

        if self._replying[address.chat] < MOST_REPLIES:
            self._replying[address.chat] += 1
            self._tasks.start_soon(reply)
        else:
            logger.warning("Chat %r on %s has too many replies waiting.", address.chat, self.name)
