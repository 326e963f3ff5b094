"""A FastAPI endpoint that streams an answer as SSE, and stops the model when its client leaves.

Needs fastapi and hypercorn. It serves on loopback, and plays a client that leaves early.
"""

import asyncio
import json
import socket
from collections.abc import AsyncIterator

import httpx
from fastapi import FastAPI
from fastapi.responses import StreamingResponse
from hypercorn.asyncio import serve
from hypercorn.config import Config

from kakehi.actors import generate, redacted
from kakehi.pipeline import codec
from kakehi.providers.scripted import ScriptedModel

scripted = ScriptedModel(lambda _: "drip " * 10_000, delay=0.01)
app = FastAPI()


@app.get("/ask")
async def ask(question: str) -> StreamingResponse:
    async def events() -> AsyncIterator[str]:
        # When the client leaves, the server cancels this task, and the block stops the chain.
        async with redacted(generate(scripted.model, question)).open() as run:
            async for message in run.messages():
                yield f"data: {json.dumps(codec.dump(message))}\n\n"

    return StreamingResponse(events(), media_type="text/event-stream")


async def main() -> None:
    listener, done = socket.create_server(("127.0.0.1", 0)), asyncio.Event()
    url = f"http://127.0.0.1:{listener.getsockname()[1]}/ask?question=Go+on"
    config = Config.from_mapping(bind=f"fd://{listener.detach()}", errorlog=None)
    server = asyncio.create_task(serve(app, config, shutdown_trigger=done.wait))

    async with httpx.AsyncClient() as client, client.stream("GET", url) as response:
        async for line in response.aiter_lines():
            if "drip" in line:
                print(line)
                break
    await asyncio.sleep(0.5)
    print("The model was stopped:", scripted.requests[0].left)
    done.set()
    await server


asyncio.run(main())
