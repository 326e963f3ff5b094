"""One conversation's actor: it answers the messages in its mailbox, in order, and then leaves."""

import json
import logging
from collections import deque
from collections.abc import Callable, Iterable
from functools import partial
from typing import Final

import trio
from attrs import define, evolve, field, frozen

from kakehi.actors import tap
from kakehi.actors.consumer import Courier, Delivery
from kakehi.actors.relay import Request
from kakehi.hooks import Delivered, Hooks, Outcome, Received, Turn
from kakehi.pipeline import (
    Cancelled,
    Event,
    Failed,
    KakehiError,
    Outbox,
    Run,
    Stop,
    Stream,
    UserMessage,
    from_text,
)
from kakehi.platforms.adapter import Address
from kakehi.platforms.inbound import Incoming, Platform

from .access import Access
from .config import Rules
from .logs import current_turn
from .profiles import Answerer
from .routing import route_for
from .services import Services

MAILBOX: Final = 32
MOST_IMAGES: Final = 10

logger = logging.getLogger("kakehi.gateway")


def conversation_of(address: Address) -> str:
    return json.dumps([address.platform, address.chat, address.thread])


@define(eq=False)
class Ticket:
    """A message on its way to an answer."""

    message: Incoming
    turn: Turn
    hooks: Hooks
    history: str
    restored: bool
    """It was accepted before a restart, so part of its answer may exist."""
    refusal: KakehiError | None = None
    run: Run[Event] | None = None
    stop: Stop = field(factory=Stop)
    screened: trio.Event = field(factory=trio.Event)
    heard: trio.Event = field(factory=trio.Event)
    """The model has the message, or never will."""
    finished: trio.Event = field(factory=trio.Event)


async def all_finished(tickets: Iterable[Ticket]) -> None:
    for ticket in tickets:
        await ticket.finished.wait()


@frozen
class Venue:
    """All that a conversation needs of its platform and its gateway."""

    services: Services
    answerer: Answerer
    platform: Platform
    rules: Rules
    access: Access
    courier: Courier
    report: Callable[[Turn, Delivery], None]

    def routed_profile(self, address: Address) -> str:
        config = self.services.config
        route = route_for(address, config.routes)
        return route.profile if route else config.default_profile


class Conversation:
    """The first of `tickets` is being answered."""

    def __init__(self, venue: Venue) -> None:
        self._venue = venue
        self.tickets: deque[Ticket] = deque()

    async def work(self, closing: Callable[[], bool]) -> None:
        """Empty the mailbox. What is left in it on closing stays stored for the next start."""
        while self.tickets and not closing():
            ticket = self.tickets[0]
            current_turn.set(ticket.turn.id)
            try:
                await self._answer(ticket)
            except Exception:  # It stays in the inbox, and must not take the others with it.
                logger.exception("A turn broke down.")
            self.tickets.popleft()
            ticket.heard.set()
            ticket.finished.set()

    def stop(self, who: Address) -> list[Ticket]:
        """Stop every answer here, running or waiting, that `who` may stop."""
        theirs = [t for t in self.tickets if self._venue.access.may_stop(who, t.message.address)]
        for ticket in theirs:
            ticket.stop.press()
        return theirs

    async def screen(self, ticket: Ticket) -> None:
        """Put a message to the guards as it arrives, while it waits its turn."""
        current_turn.set(ticket.turn.id)
        try:
            received = await ticket.hooks.check(Received(ticket.message.text, turn=ticket.turn))
            ticket.message = evolve(ticket.message, text=received.text)
        except KakehiError as refusal:
            ticket.refusal = refusal
        ticket.screened.set()
        if self._venue.rules.on_busy == "interrupt" and not ticket.refusal:
            await self._interrupt_for(ticket)

    async def _interrupt_for(self, ticket: Ticket) -> None:
        tickets = list(self.tickets)
        for earlier in tickets[: tickets.index(ticket)] if ticket in tickets else ():
            if self._venue.access.may_stop(ticket.message.address, earlier.message.address):
                await earlier.heard.wait()  # Or what it said would be missing from the history.
                earlier.stop.press()

    async def _answer(self, ticket: Ticket) -> None:
        stores, turn = self._venue.services.stores, ticket.turn
        deliver = self._venue.courier.to(ticket.message.address, answer_id=turn.id)

        async def consumer(run: Run[Event]) -> Delivery:
            ticket.run = run
            return await deliver(run)

        stream: Stream[Event] = Stream(partial(self._produce, ticket), "hooks")
        if ticket.restored and (entry := await stores.ledger.find(turn.id)) and entry.size:
            stream = from_text([])  # The courier finishes the recorded answer instead.
        elif self._venue.rules.on_busy == "interrupt":
            stream = stream.through(tap(lambda _: ticket.heard.set()))
        delivery = await stream.into(consumer, stop=ticket.stop)
        self._venue.report(turn, delivery)
        _log(turn, delivery)
        text = ""
        try:
            await stores.inbox.finish(turn.id)
            text = await stores.ledger.text(turn.id)
        except KakehiError as error:
            logger.warning("The turn's end is not stored yet: %s", error)
        ticket.hooks.notify(Delivered(outcome_of(delivery), text, turn=turn))

    async def _produce(self, ticket: Ticket, out: Outbox[Event]) -> None:
        await ticket.screened.wait()
        message, venue = ticket.message, self._venue
        if ticket.refusal:
            raise ticket.refusal
        if not await venue.access.allows(message.address):
            raise KakehiError("blocked", "You no longer have access.")
        if len(message.attachments) > MOST_IMAGES:
            raise KakehiError("blocked", f"Send at most {MOST_IMAGES} images at once.")
        images = [await venue.platform.download(each) for each in message.attachments]
        # In a group, the model must know who is speaking.
        name = "" if message.address.private else " ".join(message.user_name.split())
        text = f"{name}: {message.text}" if name else message.text
        turn = ticket.turn
        user = f"{turn.platform}:{turn.user}"
        request = Request(
            UserMessage([*images, text]), turn.profile, ticket.history, user, id=turn.id
        )
        await venue.answerer(request, turn).produce(out)


def outcome_of(delivery: Delivery) -> Outcome:
    if isinstance(delivery.ending, Failed) or not delivery.whole:
        return "failed"
    return "stopped" if isinstance(delivery.ending, Cancelled) else "done"


def _log(turn: Turn, delivery: Delivery) -> None:
    outcome = outcome_of(delivery)
    failure = delivery.ending if isinstance(delivery.ending, Failed) else None
    facts = {
        "platform": turn.platform,
        "profile": turn.profile,
        "outcome": outcome,
        "seconds_to_first_text": delivery.seconds_to_first_text,
        "refusals": delivery.refusals,
        "problem": delivery.problem,
    }
    if failure:
        facts |= {"actor": failure.actor, "kind": failure.kind, "failure": failure.message}
    logger.log(
        logging.WARNING if outcome == "failed" else logging.INFO,
        "A turn ended.",
        extra={"facts": facts},
        exc_info=failure.cause if failure and failure.kind == "crash" else None,
    )
