"""The real `kakehi serve` on a bad day. KAKEHI_KILLS=100 kills it that many times."""

import os
import random
import re
import resource
import signal
import sqlite3
from contextlib import asynccontextmanager, closing, contextmanager
from pathlib import Path

import pytest
import trio
from starlette.requests import ClientDisconnect
from starlette.responses import Response

from benchmarks.providers.server import anthropic
from kakehi.actors.relay import dial
from kakehi.pipeline import Start
from kakehi.providers.scripted import Pause, Raw, open_scripted
from tests.gateway.processes import kakehi, serving, started, write_config
from tests.gateway.test_serve import table
from tests.platforms.fakes.telegram import USER, FakeTelegram

KILLS = int(os.environ.get("KAKEHI_KILLS", 12))
MARK = "[Incomplete"


class Telegram(FakeTelegram):
    async def _method(self, request):
        try:
            return await super()._method(request)
        except ClientDisconnect:  # The caller was killed in mid-request.
            return Response()


def words(question):
    return [f"{question}w{number}" for number in range(30)]


def script(request):
    return [step for word in words(request.prompt) for step in (f"{word} ", Pause(0.05))]


@asynccontextmanager
async def world(folder):
    async with open_scripted(script) as model, Telegram().serving() as telegram:
        settings = table(telegram, transport="edit", interval=0.3, allow=[USER, *range(1, 400)])
        yield model, telegram, write_config(folder, model.url, settings)


def is_settled(question, screen):
    """The whole answer once, or its beginning and a mark. Only a labelled part may repeat."""
    text = "\n".join(screen)
    shown, whole = re.findall(r"\w+w\d+", text), words(question)
    if "may repeat" in text:
        shown = list(dict.fromkeys(shown))
    return "▍" not in text and shown == (whole[: len(shown)] if MARK in text else whole)


async def test_after_any_kill_9_each_question_has_one_answer_or_one_mark(tmp_path):
    roll, asked = random.Random(KILLS), []
    async with world(tmp_path) as (_, telegram, config):
        for _ in range(KILLS):
            async with started("serve", "--config", config, **telegram.environment) as process:
                if roll.random() < 0.2:  # While it starts.
                    await trio.sleep(roll.uniform(0, 1))
                    continue
                await process.stdout.receive_some()
                for _ in range(2):
                    asked.append(user := len(asked) + 1)
                    telegram.say(f"q{user}", user=user)
                    await trio.sleep(roll.choice([0.02, 0.2, 2]) * roll.random())

        def unsettled():
            screens = {user: telegram.screen_of(user) for user in asked}
            return {user: s for user, s in screens.items() if not is_settled(f"q{user}", s)}

        async with serving(config, **telegram.environment) as (process, _):
            with trio.move_on_after(25):
                await telegram.until(lambda: not unsettled())
            process.send_signal(signal.SIGTERM)
            assert await process.wait() == 0
        assert unsettled() == {}
        assert any(MARK in text for text in telegram.screen)
    with closing(sqlite3.connect(tmp_path / "kakehi-state" / "kakehi.db")) as database:
        assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]


@contextmanager
def full_disk(process, _folder):
    before = resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (0, resource.RLIM_INFINITY))
    yield
    resource.prlimit(process.pid, resource.RLIMIT_FSIZE, before)


@contextmanager
def locked_database(_process, folder):
    with closing(sqlite3.connect(folder / "kakehi-state" / "kakehi.db")) as database:
        database.execute("BEGIN IMMEDIATE")
        yield


@pytest.mark.parametrize("outage", [full_disk, locked_database])
async def test_a_storage_outage_loses_and_repeats_nothing(tmp_path, outage):
    def answered(question, user):
        return " ".join(words(question)) in "".join(telegram.screen_of(user))

    async with world(tmp_path) as (model, telegram, config):
        async with serving(config, **telegram.environment) as (process, _):
            telegram.say("before", user=1)
            await telegram.until(lambda: telegram.screen)
            with outage(process, tmp_path):
                telegram.say("during", user=2)
                await telegram.until(lambda: answered("before", 1), 60)
                await trio.sleep(12)
                assert telegram.updates  # It was not acknowledged, so it is not lost.
            await telegram.until(lambda: answered("during", 2), 60)
            telegram.say("after", user=1)
            await telegram.until(lambda: answered("after", 1), 60)
            process.send_signal(signal.SIGTERM)
            assert await process.wait() == 0
        screen = telegram.screen
        async with serving(config, **telegram.environment):
            await trio.sleep(2)
        assert (telegram.screen, len(screen), model.count) == (screen, 3, 3)
        assert model.requests[-1].body["messages"][0]["content"][0]["text"] == "before"
    _, usage, _ = await kakehi("usage", "--config", config, "--by", "user")
    assert re.search(r"telegram:1 +2 ", usage), usage


async def test_a_reader_that_never_reads_costs_little_and_holds_nobody_up(tmp_path):
    def resident_megabytes(process):
        status = Path(f"/proc/{process.pid}/status").read_text()
        return int(re.search(r"VmRSS:\s+(\d+)", status)[1]) / 1000

    def script(request):
        head, delta, _ = anthropic("")
        return Raw([*head, *[delta("word " * 200)] * 200_000]) if "MB" in request.prompt else "Hi."

    token = {"KAKEHI_RELAY_TOKEN": "a-token-for-this-test"}
    async with open_scripted(script) as model:
        config = write_config(tmp_path, model.url, '[relay]\nlisten = "127.0.0.1:0"\n')
        async with serving(config, **token) as (server, greeting):
            ask = "ask", "--relay", (url := re.search(r"ws://\S+", greeting)[0])
            await kakehi(*ask, "Hello", **token)
            before = resident_megabytes(server)
            async with dial(url, *token.values()).ask("200 MB").open() as run:
                await trio.sleep(10)
                assert await kakehi(*ask, "Hello", **token) == (0, "Hi.", "")
                assert resident_megabytes(server) - before < 20
                assert isinstance(await run.receive(), Start)
