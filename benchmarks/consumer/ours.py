import gc
import itertools
import json
import sys
import time

import trio
from work import IDLE_CHATS, IDLE_SECONDS, LATENCY, LIMIT, TOKENS, check

from kakehi.actors.consumer import Courier
from kakehi.pipeline import bridge, from_thread
from kakehi.platforms.adapter import Address, Capabilities, Rendered, Written


class Chat:
    def __init__(self, latency):
        self.latency, self.screen, self.ids = latency, {}, map(str, itertools.count())

    def capabilities(self, to):
        return Capabilities(LIMIT)

    def render(self, markdown, *, plain=False):
        return Rendered({"text": markdown}, len(markdown))

    def describe(self, event, line):
        return line

    async def write(self, to, write):
        await trio.sleep(self.latency)
        message_id = getattr(write, "message_id", None) or next(self.ids)
        self.screen[message_id] = write.content.body["text"]
        return Written(message_id)


async def thread(count):
    chat, tokens = Chat(0), TOKENS[: int(count)]

    def work(feed):
        for token in tokens:
            feed.on_delta(token)

    gc.collect()  # Or the imports' own collection would fall within the run.
    began = time.process_time()
    await from_thread(work).into(Courier(chat).to(Address("bench", "1")))
    spent = time.process_time() - began
    check(chat.screen.values(), tokens)
    return len(tokens) / spent


async def idle():
    chat, feeds = Chat(LATENCY), []
    courier = Courier(chat)
    async with trio.open_nursery() as tasks:
        for number in range(IDLE_CHATS):
            feed, stream = bridge()
            feeds.append(feed)
            feed.on_delta(TOKENS[0])
            tasks.start_soon(stream.into, courier.to(Address("bench", str(number))))
        await trio.sleep(3)
        began = time.process_time()
        await trio.sleep(IDLE_SECONDS)
        spent = time.process_time() - began
        for feed in feeds:
            feed.finish()
    check(chat.screen.values(), TOKENS[:1] * IDLE_CHATS)
    return 100 * spent / IDLE_SECONDS


print(json.dumps(trio.run({"thread": thread, "idle": idle}[sys.argv[1]], *sys.argv[2:])))
