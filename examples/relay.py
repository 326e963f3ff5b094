"""One instance answers another over WebSocket, here both in one process."""

import secrets

import trio

from kakehi.actors.relay import Peer, Request, Tokens, dial, listen, open_relay
from kakehi.pipeline import Event, Outbox, Stream, TextDelta


def answer(request: Request, peer: Peer) -> Stream[Event]:
    async def write(out: Outbox[Event]) -> None:
        for word in f"Hello, {peer.name}. You asked: {request.message.text}".split():
            await out.send(TextDelta(word + " "))
            await trio.sleep(0.02)

    return Stream(write)


async def main() -> None:
    token = secrets.token_hex(32)
    tokens = Tokens({token: Peer("kitchen", profiles=["default"])})
    async with (
        open_relay(answer) as relay,
        listen(relay, "127.0.0.1:0", tokens) as url,
        dial(url, token).ask("Is the water running?").open() as run,
    ):
        async for event in run:
            if isinstance(event, TextDelta):
                print(event.text, end="", flush=True)
    print()


trio.run(main)
