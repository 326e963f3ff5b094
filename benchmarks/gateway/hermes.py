"""`hermes.py URL LIVE`: the anthropic SDK feeding hermes-agent's consumer, and nothing else."""

import asyncio
import os
import sys
import tempfile

from anthropic import AsyncAnthropic
from load import GIVE_UP_SECONDS, LATENCY, LIMIT, Trial, keep_to_one_core

home = tempfile.TemporaryDirectory()
os.environ["HERMES_HOME"] = home.name

from gateway.platforms.base import BasePlatformAdapter, SendResult  # noqa: E402
from gateway.stream_consumer import GatewayStreamConsumer, StreamConsumerConfig  # noqa: E402

# By default it would edit every 24 characters as well, which costs it more.
ONCE_A_SECOND = StreamConsumerConfig(edit_interval=1.0, buffer_threshold=LIMIT)


class Chat:
    MAX_MESSAGE_LENGTH = LIMIT
    truncate_message = staticmethod(BasePlatformAdapter.truncate_message)
    trial = None

    async def send(self, chat_id, content, **_):
        return await self.edit_message(chat_id, "1", content)

    async def edit_message(self, chat_id, message_id, content, **_):
        await asyncio.sleep(LATENCY)
        if self.trial:
            self.trial.show(int(chat_id), content)
        return SendResult(success=True, message_id=message_id)


async def main(url, live):
    client, chat = AsyncAnthropic(api_key="dummy", base_url=url), Chat()

    async def answer(number):
        consumer = GatewayStreamConsumer(chat, str(number), ONCE_A_SECOND)
        delivery = asyncio.create_task(consumer.run())
        ask = [{"role": "user", "content": "hi"}]
        async with client.messages.stream(model="m", max_tokens=1000, messages=ask) as stream:
            async for text in stream.text_stream:
                consumer.on_delta(text)
        consumer.finish()
        await delivery

    await answer(0)
    chat.trial = trial = Trial(int(live))
    answers = []
    for number, wait in trial.arrivals():
        if wait:
            await asyncio.sleep(wait)
        answers.append(asyncio.create_task(answer(number)))
    await asyncio.wait(answers, timeout=GIVE_UP_SECONDS)
    trial.report()


keep_to_one_core(-1)
asyncio.run(main(*sys.argv[1:]))
