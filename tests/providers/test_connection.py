"""Calls over real sockets."""

import gzip
import logging
import socket
import struct
from functools import partial

import httpx
import pytest
import trio
import trio.testing

from kakehi.actors.generate import generate
from kakehi.pipeline import TextDelta, final_message
from kakehi.providers import Model
from kakehi.providers.scripted import Pause, Raw, Stall, open_scripted
from tests.providers.wires import Said, anthropic, ask

BODY = anthropic(Said(("one", " two")))


async def test_a_compressed_body_is_unpacked():
    answer = Raw([gzip.compress(b"".join(BODY))], headers={"content-encoding": "gzip"})
    async with open_scripted([answer]) as server:
        assert (await ask(server.model)).text == "one two"


async def test_a_password_in_the_address_reaches_the_server_and_no_log(caplog):
    caplog.set_level(logging.DEBUG)
    async with open_scripted(["ok"]) as server:
        await ask(Model("m", base_url=server.url.replace("//", "//me:hush%21@")))
    assert server.requests[0].headers["authorization"] == "Basic bWU6aHVzaCE="
    assert server.url in caplog.text
    assert "hush" not in caplog.text


async def test_a_reset_keeps_what_came_before_it():
    async def answer(stream):
        request = b""
        while not request.endswith(b"}"):
            request += await stream.receive_some()
        await stream.send_all(b"HTTP/1.1 200 OK\r\n\r\n" + b"".join(BODY[:3]))
        await trio.testing.wait_all_tasks_blocked(0.01)
        stream.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))

    async with trio.open_nursery() as tasks:
        [listener] = await tasks.start(partial(trio.serve_tcp, answer, 0, host="127.0.0.1"))
        port = listener.socket.getsockname()[1]
        message = await ask(Model("m", base_url=f"http://127.0.0.1:{port}"))
        tasks.cancel_scope.cancel()
    assert (message.text, message.error.kind) == ("one", "truncated")


@pytest.mark.parametrize("pace", [0, 1])
async def test_closing_the_client_cuts_the_answer_short(pace):
    async with (
        open_scripted([["one", Pause(0.01), " two", Stall()]]) as server,
        httpx.AsyncClient() as client,
        generate(server.model, "hi", client=client).open(pace=pace) as run,
    ):
        while await run.receive() != TextDelta(" two"):
            pass
        await client.aclose()
        assert (await final_message(run)).error.kind == "truncated"
