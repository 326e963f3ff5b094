"""A whole gateway on a bad day, in virtual time. KAKEHI_SEEDS=10000 runs that many seeds."""

import logging
import os
import random
import re
import threading
from collections import Counter, deque
from contextlib import asynccontextmanager

import pytest
import trio
from attrs import evolve

from kakehi.gateway.app import open_gateway
from kakehi.gateway.config import Config, ProfileConfig, Rules
from kakehi.gateway.stores import bundle
from kakehi.gateway.stores.database import open_database
from kakehi.hooks import BeforeGeneration, BeforeTool, Hooks, Point, Received
from kakehi.pipeline import KakehiError
from kakehi.platforms.adapter import Address, Capabilities, Refused, Throttled, Unknown
from kakehi.platforms.inbound import Incoming
from kakehi.providers.scripted import Call, Cut, ErrorEvent, HttpError, Pause, ScriptedModel, Stall
from kakehi.testkit import FakeChat, LostReply, in_virtual_time

SEEDS = int(os.environ.get("KAKEHI_SEEDS", 40))
SECRET = ("sk-a", "nt-api03-ZZZZZZ", "ZZZZZZZZZZZZZZZZ")
MARK = re.compile(r"\[(Incomplete[^\]]*|Stopped\.|A check failed[^\]]*)\]\s*$")
PLATFORMS = [
    Capabilities(400, typing_seconds=5),
    Capabilities(400, idempotent=True),
    Capabilities(400, native="draft", native_seconds=30),
    Capabilities(400, native="append", native_seconds=300),
    Capabilities(400, can_edit=False, can_delete=False),
]
FAULTS = [Throttled(3), Throttled(40), Refused("temporary"), Unknown(), LostReply()]

tool_runs = Counter()


async def act(question: str) -> str:
    tool_runs[question] += 1
    await trio.sleep(2)
    return "".join(SECRET)


class World:
    """What outlives the gateway's process: the chat, its unacknowledged messages, and the disk."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.chat = FakeChat(self.random.choice(PLATFORMS))
        self.model = ScriptedModel(self._reply)
        self.unacknowledged = deque()
        self.news = trio.Event()
        self.disk = None
        self.questions = {}

    def chance(self, probability):
        return self.random.random() < probability

    def _reply(self, request):
        question, roll = request.prompt, self.random
        if self.chance(0.1):
            return HttpError(roll.choice([400, 429, 500]), "".join(SECRET))
        words, uses_tool = self.questions[question][1:]
        half = len(words) // 2 if uses_tool else 0
        first = uses_tool and request.body["messages"][-1]["content"][-1]["type"] == "text"
        steps = []
        for word in words[:half] if first else words[half:]:
            steps += [word + " ", Pause(roll.choice([0, 0, 0.05, 0.8]))]
            if roll.random() < 0.02:
                steps += [SECRET[0], Pause(1.5), SECRET[1], Pause(1.5), SECRET[2] + " "]
        if self.chance(0.2):
            steps.insert(roll.randint(0, len(steps)), roll.choice([Cut(), Stall(), ErrorEvent()]))
        return [*steps, Call("act", {"question": question})] if first else steps

    def hooks(self):
        async def moody(_):
            if self.chance(0.02):
                raise ValueError("".join(SECRET))
            if self.chance(0.02):
                await trio.sleep(60)

        hooks = Hooks()
        for point in (Received, BeforeGeneration, BeforeTool):
            hooks.guard(point)(moody)
        hooks.observer(Point)(moody)
        return hooks

    async def people(self):
        for number in range(self.random.randint(2, 8)):
            await trio.sleep(self.random.choice([0, 1, 5, 20]))
            name, chat = f"q{number}", self.random.choice("ab")
            at = Address("fake", chat, reply_to=name, private=True, user="asker")
            words = [f"{name}w{n}" for n in range(self.random.choice([2, 20, 90]))]
            self.questions[name] = at, words, self.random.random() < 0.3
            self.unacknowledged += [Incoming(name, at, name)] * self.random.choice([1, 1, 2])
            if self.chance(0.15):
                command = self.random.choice(["/stop", "/new"])
                self.unacknowledged.append(Incoming(f"c{number}", evolve(at, reply_to=""), command))
            self.news.set()
            self.news = trio.Event()


class Process:
    """One life of the gateway. Once it is killed, nothing that it does reaches the world."""

    def __init__(self, world):
        self.world, self.killed = world, False
        self.capabilities, self.render = world.chat.capabilities, world.chat.render
        self.describe = world.chat.describe

    async def write(self, to, write):
        if self.killed:
            await trio.lowlevel.checkpoint()
            return Unknown()
        if self.world.chance(0.1):
            self.world.chat.fail(self.world.random.choice(FAULTS))
        # A thread for each question shows whose answer a message is.
        return await self.world.chat.write(evolve(to, thread=to.reply_to), write)

    async def listen(self, receiver):
        waiting = self.world.unacknowledged
        while True:
            while waiting:
                await receiver.accept(waiting[0])
                await trio.sleep(0.05)
                if self.world.chance(0.05):
                    raise KakehiError("connection", "The acknowledgement was lost.")
                waiting.popleft()
            await self.world.news.wait()

    @asynccontextmanager
    async def database(self, _):
        async with open_database(None) as database:
            self.connection = database._connect()
            if self.world.disk:
                self.connection.deserialize(self.world.disk)
            yield database
            self.world.disk = self.connection.serialize()

    async def live(self, seconds, kill, monkeypatch):
        monkeypatch.setattr(bundle, "open_database", self.database)
        profiles = {"default": ProfileConfig(tools=(f"{__name__}:act",))}
        config, world = Config(data_dir=None, profiles=profiles), self.world
        models = {"default": world.model.model}
        with trio.CancelScope() as life:
            async with open_gateway(config, hooks=world.hooks(), models=models) as gateway:
                await gateway.attach("fake", self, Rules(allow=("asker",)))
                await trio.sleep(seconds)
                if kill:
                    world.disk, self.killed = self.connection.serialize(), True
                    life.cancel()


async def bad_day(seed, monkeypatch):
    world, tasks = World(seed), trio.lowlevel.current_statistics().tasks_living
    tool_runs.clear()
    async with trio.open_nursery() as nursery:
        nursery.start_soon(world.people)
        for _ in range(world.random.randint(0, 3)):
            seconds, kill = world.random.uniform(0, 40), world.random.random() < 0.7
            await Process(world).live(seconds, kill, monkeypatch)
        await Process(world).live(10_000, False, monkeypatch)
    await trio.sleep(100)
    assert trio.lowlevel.current_statistics().tasks_living == tasks
    return world, {
        name: "\n".join(world.chat.screen(evolve(at, thread=name)))
        for name, (at, _, _) in world.questions.items()
    }


def verify(world, screens):
    assert not world.unacknowledged
    assert max(tool_runs.values(), default=0) <= 1
    frames = "".join(text for call in world.chat.calls for text in call.screen)
    assert not re.search("sk-|ZZ", frames)
    for name, screen in screens.items():
        shown, words = re.findall(r"q\d+w\d+", screen), world.questions[name][1]
        if "may repeat" in screen:
            shown = list(dict.fromkeys(shown))
        assert "▍" not in screen, (name, screen)
        assert shown == (words[: len(shown)] if MARK.search(screen) else words), (name, screen)
    for chat in "ab":
        order = [c.to.reply_to for c in world.chat.calls if c.to.chat == chat and c.to.reply_to]
        assert order == sorted(order)


@pytest.mark.parametrize("seed", range(SEEDS))
def test_each_message_gets_one_whole_answer_or_one_marked_failure(seed, monkeypatch, caplog):
    monkeypatch.setattr(trio._core._run, "_ALLOW_DETERMINISTIC_SCHEDULING", True)
    trio._core._run._r.seed(seed)
    random.seed(seed)
    caplog.set_level(logging.INFO)
    threads = threading.active_count()
    verify(*in_virtual_time(bad_day, seed, monkeypatch))
    assert threading.active_count() <= threads
    assert "ZZ" not in caplog.text
    assert "broke down" not in caplog.text
