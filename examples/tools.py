"""An agent with two tools, which run at the same time, and a conversation that it remembers."""

from typing import Literal

import trio

from kakehi.actors import Agent, History
from kakehi.actors.consumer import to_terminal
from kakehi.providers.scripted import Call, Received, Reply, ScriptedModel


async def rainfall(city: str, unit: Literal["mm", "in"] = "mm") -> str:
    """Today's rain.

    Args:
        city: Its name in English.
    """
    await trio.sleep(0.1)
    return f"12 {unit} in {city}"


def basin_level() -> dict[str, int]:
    """How full the basin is."""
    return {"percent": 80}


def script(request: Received) -> Reply:
    if request.tool_results:
        return Reply("The tools say: ", " and ".join(request.tool_results), ".\n")
    return Reply("Checking both.", Call("rainfall", {"city": "Kyoto"}), Call("basin_level"))


async def main() -> None:
    agent, history = Agent(ScriptedModel(script).model, tools=[rainfall, basin_level]), History()
    await agent.answer("Will the basin overflow?", history).into(to_terminal())
    print([type(message).__name__ for message in history.messages])


trio.run(main)
