"""Answering other instances, through the relay."""

import json
import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial

import trio
from attrs import evolve

from kakehi.actors.relay import Limits, Peer, Relay, Request, Tokens, listen, open_relay
from kakehi.hooks import Delivered, Outcome, Received, Turn
from kakehi.pipeline import Event, Image, KakehiError, Outbox, Stream, UserMessage

from .config import RelayConfig
from .desk import turn_id
from .logs import current_turn
from .profiles import Answerer
from .services import Services


@asynccontextmanager
async def serve_peers(services: Services, answerer: Answerer) -> AsyncIterator[tuple[Relay, str]]:
    """Listen as the config's `[relay]` says. Gives the relay, and the URL to dial."""
    config = services.config.relay
    assert config.listen
    tokens = Tokens(
        {
            token: Peer(name, peer.profiles)
            for name, peer in config.all_peers().items()
            for token in config.tokens_of(name)
        }
    )
    handler, limits = partial(_answer, services, answerer), Limits(hops=config.hops)
    async with (
        # Every answer has been through our own redactor, which knows the tokens.
        open_relay(handler, name=services.name, limits=limits, redact=False) as relay,
        listen(
            relay,
            config.listen,
            tokens,
            tls=relay_tls(config),
            allow_plain_text=config.allow_plain_text,
        ) as url,
    ):
        yield relay, url


def _answer(services: Services, answerer: Answerer, request: Request, peer: Peer) -> Stream[Event]:
    profile = services.profiles[request.profile]
    # A peer chooses these words, so each is scoped by its name.
    chat, user = f"{peer.name}/{request.conversation}", f"{peer.name}/{request.user}"
    id = turn_id("relay", peer.name, request.id)
    turn = Turn(id, "relay", chat, "", user, profile.name, profile.model)
    history = request.conversation and json.dumps(
        ["relay", peer.name, request.conversation, profile.name]
    )

    async def produce(out: Outbox[Event]) -> None:
        current_turn.set(id)
        message = request.message
        outcome: Outcome = "failed"
        try:
            received = await profile.hooks.check(Received(message.text, turn=turn))
            if received.text != message.text:
                images = [part for part in message.content if isinstance(part, Image)]
                message = UserMessage([*images, received.text])
            await answerer(
                evolve(request, message=message, conversation=history, id=id), turn
            ).produce(out)
            outcome = "done"
        except* trio.Cancelled:
            outcome = "stopped"
            raise
        finally:
            profile.hooks.notify(Delivered(outcome, turn=turn))

    return Stream(produce, "hooks")


def relay_tls(config: RelayConfig) -> ssl.SSLContext | None:
    if config.cert_file is None:
        return None
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        context.load_cert_chain(config.cert_file, config.key_file)
    except OSError as error:
        raise KakehiError("config", f"relay.cert_file or key_file: {error}.") from error
    return context
