"""The asker and the answerer are two processes, with a proxy between them."""

import subprocess
import sys
from contextlib import asynccontextmanager
from functools import partial

import trio

from kakehi.actors.relay import dial
from kakehi.pipeline import Done
from kakehi.testkit import all_messages
from tests.actors.relay.proxy import Proxy
from tests.actors.relay.rig import words

TOKEN = "a-token-for-this-test"
ANSWERER = f"""
import sys, trio
from kakehi.actors.relay import Peer, Tokens, listen, open_relay
from kakehi.testkit import from_messages
from tests.actors.relay.rig import words

def answer(request, peer):
    with open(sys.argv[2], "a") as generations:
        print(request.id, file=generations)
    return from_messages(words(600, every=0.01))

async def main():
    tokens = Tokens({{{TOKEN!r}: Peer("asker", ["default"])}})
    async with open_relay(answer) as relay, listen(relay, sys.argv[1], tokens) as url:
        print(url, flush=True)
        await trio.sleep_forever()

trio.run(main)
"""


@asynccontextmanager
async def answerer(generations, address="127.0.0.1:0"):
    generations.touch()
    command = [sys.executable, "-c", ANSWERER, address, generations]
    async with trio.open_nursery() as tasks:
        run = partial(trio.run_process, command, stdout=subprocess.PIPE, check=False)
        process = await tasks.start(run)
        async with process.stdout:
            yield (await process.stdout.receive_some()).decode().strip()
        process.kill()


async def test_a_link_cut_every_second_gives_the_exact_answer_from_one_generation(
    tmp_path, nursery
):
    generations = tmp_path / "generations"
    async with answerer(generations) as url:
        proxy = await nursery.start(Proxy(url, lifetime=1).run)
        [refusal] = await dial(proxy.url, "wrong").ask("Hello").into(all_messages)
        assert (refusal.kind, generations.read_text()) == ("unauthorized", "")
        answer = await dial(proxy.url, TOKEN).ask("Hello").into(all_messages)
    assert answer == [*words(600), Done()]
    assert len(generations.read_text().split()) == 1
    assert proxy.connections >= 6


async def test_an_answerer_that_is_killed_and_restarted_does_not_start_over(tmp_path, nursery):
    generations, messages = tmp_path / "generations", []
    begun, ended = trio.Event(), trio.Event()

    async def ask(url):
        async with dial(url, TOKEN).ask("Hello").open() as run:
            async for message in run.messages():
                messages.append(message)
                begun.set()
        ended.set()

    async with answerer(generations) as url:
        nursery.start_soon(ask, url)
        await begun.wait()
    async with answerer(generations, url.removeprefix("ws://")):
        await ended.wait()
    *items, ending = messages
    assert items == words(len(items))
    assert (ending.kind, len(generations.read_text().split())) == ("lost", 1)
    assert "restarted" in ending.message
