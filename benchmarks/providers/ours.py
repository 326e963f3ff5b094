"""`python -m benchmarks.providers.ours CLIENT API PACE URL KIND COUNT`"""

import sys
from functools import partial

import httpx
import trio

from kakehi.actors.generate import generate
from kakehi.pipeline import Context, Fold, TextDelta
from kakehi.providers import Model, Options, find_api

from . import measure
from .history import conversation


async def kakehi(api, pace, url, on_text, context="hi"):
    fold = Fold()
    async with generate(Model("m", api, url, api_key="dummy"), context).open(pace=pace) as run:
        async for first in run:
            for event in (first, *run.ready()):
                fold.add(event)
                if type(event) is TextDelta:
                    on_text(event.text)
    message = fold.message()
    return message.text or message.tool_calls[0].arguments["text"]


async def floor(api, _pace, url, _on_text):
    """Only the libraries beneath us: httpx, and for Bedrock botocore's framing."""
    from botocore.eventstream import EventStreamBuffer

    request = find_api(api).build(Model("m", api, url, api_key="dummy"), Context("hi"), Options())
    buffer = EventStreamBuffer() if api.startswith("bedrock") else None
    async with (
        httpx.AsyncClient(verify=False) as client,
        client.stream("POST", request.url, json={}) as response,
    ):
        async for chunk in response.stream:
            if buffer:
                buffer.add_data(chunk)
                list(buffer)


async def gather(*coroutines):
    async def finish(coroutine):
        await coroutine

    async with trio.open_nursery() as tasks:
        for coroutine in coroutines:
            tasks.start_soon(finish, coroutine)


client, api, pace, *arguments = sys.argv[1:]
read = partial({"kakehi": kakehi, "floor": floor}[client], api, float(pace))
trio.run(measure.run, read, arguments, gather, trio.sleep, partial(conversation, api))
