"""Instances that answer each other, over real sockets."""

from contextlib import AsyncExitStack

import pytest

from kakehi.gateway.config import ProfileConfig, RelayConfig, RemoteConfig
from kakehi.providers.scripted import Call
from tests.gateway.processes import kakehi
from tests.gateway.rig import Rig
from tests.real.servers import free_port

TOKEN = "dummy-relay-token"
HANDOFF = "x" * 8999 + "!"


@pytest.fixture(autouse=True)
def token(monkeypatch):
    monkeypatch.setenv("KAKEHI_RELAY_TOKEN", TOKEN)


def far(url, profile="default"):
    return ProfileConfig(remote=RemoteConfig(url=url, profile=profile))


async def answered(rig, text):
    await rig.say(text)
    for ticket in rig.gateway.answering():
        await ticket.finished.wait()
    return rig.chat.screen()[-1]


def listening(port=0, **more):
    return RelayConfig(listen=f"127.0.0.1:{port}", **more)


async def test_a_remote_profile_answers_a_chat_and_keeps_its_history_there():
    back = Rig(lambda request: f"{request.prompt} {TOKEN}", delay=0)
    async with back.running(relay=listening()):
        async with Rig().running(profiles={"default": far(back.gateway.links["relay"])}) as front:
            assert [await answered(front, text) for text in "AB"] == ["A [hidden]", "B [hidden]"]
        assert (back.told()[::2], front.model.count) == (["A", "B"], 0)


async def test_ask_reaches_only_the_profiles_that_its_token_may_use():
    profiles = {"default": ProfileConfig(), "private": ProfileConfig()}
    async with Rig(["Hello."], delay=0).running(relay=listening(), profiles=profiles) as rig:
        ask = "ask", "--relay", rig.gateway.links["relay"], "Hi"
        wrong = await kakehi(*ask, KAKEHI_RELAY_TOKEN="wrong")
        forbidden = await kakehi(*ask, "--profile", "private")
        assert (wrong[0], forbidden[0], rig.model.count) == (1, 1, 0)
        assert "did not accept the relay token" in wrong[2]
        assert (await kakehi(*ask))[:2] == (0, "Hello.")


async def test_29_two_instances_that_hand_a_question_back_and_forth_stop_within_four_hops():
    def pass_it_on(request):
        if request.tool_results:
            return f"Heard {len(request.prompt)}, then: {request.tool_results[0]}"
        return Call(request.body["tools"][0]["name"], {"question": HANDOFF})

    names, ports = ["default", "second", "third"], [free_port(), free_port()]
    rigs = [Rig(pass_it_on, delay=0), Rig(pass_it_on, delay=0)]
    async with AsyncExitStack() as stack:
        for side, rig in enumerate(rigs):
            # Each asks a profile that the request has not been to, so only the limit ends it.
            onward = zip(names, names[side:] + names[:side], strict=True)
            profiles = {}
            for name, next_name in onward:
                profiles[name] = ProfileConfig(ask=(f"after_{name}",))
                profiles[f"after_{name}"] = far(f"ws://127.0.0.1:{ports[1 - side]}", next_name)
            relay = listening(ports[side], profiles=tuple(names))
            await stack.enter_async_context(rig.running(relay=relay, profiles=profiles))
        reply = await answered(rigs[0], "Go")
    assert reply == (
        "Heard 2, then: "
        + "Heard 9000, then: " * 3
        + "A request may pass through at most 4 agents."
    )
    assert rigs[0].model.count + rigs[1].model.count == 8
