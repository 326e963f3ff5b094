"""A platform in memory, which tells `show` of each write."""

import trio

from kakehi.platforms import Capabilities, Rendered, Written

from .load import LATENCY, LIMIT


class Chat:
    def __init__(self, latency=LATENCY):
        self.latency, self.show = latency, lambda chat, text: None

    def capabilities(self, to):
        return Capabilities(LIMIT)

    def render(self, markdown, *, plain=False):
        return Rendered({"text": markdown}, len(markdown))

    def describe(self, event, line):
        return line

    async def write(self, to, write):
        await trio.sleep(self.latency)
        self.show(int(to.chat), write.content.body["text"])
        return Written("1")

    async def listen(self, receiver):
        await trio.sleep_forever()
