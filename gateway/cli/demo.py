"""`kakehi demo`: the real chain, fed by a scripted model over loopback HTTP."""

import sys
from argparse import Namespace

from kakehi.actors import Agent, redacted
from kakehi.providers.scripted import Call, Pause, Received, Reply, Think, open_scripted

from .output import show

QUESTION = "How long will the bamboo pipe take to fill my 90-litre basin?"


def minutes_to_fill(litres: float, litres_per_minute: float) -> float:
    """How long a basin takes to fill."""
    return litres / litres_per_minute


def script(request: Received) -> Reply:
    if not request.tool_results:
        return Reply(
            Think("The pipe gives four litres a minute. The tool can do the sum."),
            "Let me work that out.",
            Call("minutes_to_fill", {"litres": 90, "litres_per_minute": 4}),
        )
    return Reply(
        f"It takes **{request.tool_results[0]} minutes**. These words came a similar way, "
        "through actors that are joined by bounded channels:\n\n"
        "| Actor | Its job |\n|---|---|\n"
        "| decoder | cuts HTTP bytes into events |\n"
        "| translator | gives every provider's events one form |\n"
        "| agent | runs the tools |\n"
        "| hooks | filter all that anyone will see |\n"
        "| consumer | keeps this screen right |\n\n"
        "Now the model lets a key slip, cut into three deltas: `sk-a",
        Pause(0.2),
        "nt-api03-NotAReal",
        Pause(0.2),
        "Key0123456789`. No piece of it was shown.\n\n"
        "For a real model:\n\n"
        '```sh\nexport ANTHROPIC_API_KEY=...\nkakehi ask "Why is moss green?"\n```\n',
    )


def demo(_: Namespace) -> int:
    with open_scripted(script, delay=0.02) as server:
        print(f"The model is scripted, and served at {server.url}.", file=sys.stderr)
        print(f"\n> {QUESTION}\n", file=sys.stderr)
        return show(redacted(Agent(server.model, tools=[minutes_to_fill]).answer(QUESTION)))
