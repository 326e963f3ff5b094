"""Write an actor, put it in a chain, and see what each actor did."""

import trio

from kakehi.actors import generate, sentences, text_only
from kakehi.pipeline import Inbox, Outbox
from kakehi.providers.scripted import ScriptedModel


async def numbered(inbox: Inbox[str], out: Outbox[str]) -> None:
    count = 0
    async for sentence in inbox:
        count += 1
        await out.send(f"{count}. {sentence.strip()}")
    await out.send(f"That was {count} sentences.")


async def main() -> None:
    model = ScriptedModel(["Cut the bamboo. Knock out the joints. Let the water in."]).model
    chain = generate(model, "How do I make a pipe?").through(text_only)
    chain = chain.through(sentences).through(numbered)
    async with chain.open() as run:
        async for line in run:
            print(line)
    for actor in run.report():
        print(f"{actor.name:>12}: {actor.items_in} in, {actor.items_out} out")
    print(chain.mermaid())


trio.run(main)
