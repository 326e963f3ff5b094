"""The agent loop and `kakehi serve` with a real model, and a real chat server."""

import json

import trio

from kakehi.actors import Agent, History
from kakehi.pipeline import final_message
from kakehi.providers import Model, Options
from tests.gateway.processes import kakehi, serving, write_config
from tests.real.test_matrix import accounts


async def test_ask_streams_text(llama):
    flags = "--base-url", llama, "--model", "smol", "--temperature", 0, "--max-tokens", 30
    status, out, _ = await kakehi(
        "ask", *flags, "--output", "events", "What is the capital of France?"
    )
    deltas = [e["text"] for e in map(json.loads, out.splitlines()) if e["type"] == "text_delta"]
    assert (status, len(deltas) > 1, "Paris" in "".join(deltas)) == (0, True, True)


async def test_the_tool_loop_completes(llama):
    asked = []

    def get_weather(city: str) -> str:
        """The weather in a city."""
        asked.append(city)
        return "Sunny, 25 C"

    options = Options(temperature=0, max_tokens=60)
    agent = Agent(Model("smol", base_url=llama), tools=[get_weather], options=options)
    answer = await agent.answer("What is the weather in Paris?", History()).into(final_message)
    assert (asked, answer.stop_reason) == (["Paris"], "stop")
    assert "25" in answer.text


async def test_a_two_turn_conversation_between_synapse_and_llama(
    llama, synapse, tmp_path, monkeypatch
):
    async with accounts(synapse, monkeypatch) as (_, account, person):
        rest = (
            "temperature = 0\nmax_tokens = 30\n"
            f'[platforms.matrix]\napi_url = "{synapse}"\nallow = ["{person.id}"]\n'
        )
        config = write_config(tmp_path, llama, rest)

        async def answer(text, count):
            await person.say(room, text)
            with trio.fail_after(120):
                while config.with_suffix(".log").read_text().count("A turn ended") < count:  # noqa: ASYNC110
                    await trio.sleep(0.2)
            return [message["body"] for message in await person.screen(room, account.id)]

        async with serving(config):
            room = await person.create_room(
                is_direct=True, preset="private_chat", invite=[account.id]
            )
            await answer("My cat is called Mochi. Say hello to her.", 1)
            screen = await answer("What is my cat called?", 2)
    assert len(screen) == 2
    assert "Mochi" in screen[1]
    assert "▍" not in "".join(screen)
