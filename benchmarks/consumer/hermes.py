import asyncio
import gc
import itertools
import json
import os
import sys
import tempfile
import threading
import time

from work import IDLE_CHATS, IDLE_SECONDS, LATENCY, LIMIT, TOKENS, check

home = tempfile.TemporaryDirectory()
os.environ["HERMES_HOME"] = home.name

from gateway.platforms.base import BasePlatformAdapter, SendResult  # noqa: E402
from gateway.stream_consumer import GatewayStreamConsumer  # noqa: E402


class Chat:
    MAX_MESSAGE_LENGTH = LIMIT
    truncate_message = staticmethod(BasePlatformAdapter.truncate_message)

    def __init__(self, latency):
        self.latency, self.screen, self.ids = latency, {}, map(str, itertools.count())

    async def send(self, chat_id, content, **_):
        return await self.edit_message(chat_id, next(self.ids), content)

    async def edit_message(self, chat_id, message_id, content, **_):
        await asyncio.sleep(self.latency)
        self.screen[message_id] = content
        return SendResult(success=True, message_id=message_id)


async def thread(count):
    chat, tokens = Chat(0), TOKENS[: int(count)]
    consumer = GatewayStreamConsumer(chat, "1")

    def work():
        for token in tokens:
            consumer.on_delta(token)
        consumer.finish()

    gc.collect()  # Or the imports' own collection would fall within the run.
    began = time.process_time()
    threading.Thread(target=work).start()
    await consumer.run()
    spent = time.process_time() - began
    check(chat.screen.values(), tokens)
    return len(tokens) / spent


async def idle():
    chat = Chat(LATENCY)
    consumers = [GatewayStreamConsumer(chat, str(number)) for number in range(IDLE_CHATS)]
    async with asyncio.TaskGroup() as tasks:
        for consumer in consumers:
            consumer.on_delta(TOKENS[0])
            tasks.create_task(consumer.run())
        await asyncio.sleep(3)
        began = time.process_time()
        await asyncio.sleep(IDLE_SECONDS)
        spent = time.process_time() - began
        for consumer in consumers:
            consumer.finish()
    check(chat.screen.values(), TOKENS[:1] * IDLE_CHATS)
    return 100 * spent / IDLE_SECONDS


print(json.dumps(asyncio.run({"thread": thread, "idle": idle}[sys.argv[1]](*sys.argv[2:]))))
