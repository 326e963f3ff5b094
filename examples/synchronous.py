"""Plain synchronous code: no event loop in sight."""

from kakehi.actors import generate, text_only
from kakehi.pipeline import block_on, final_message
from kakehi.providers.scripted import open_scripted

with open_scripted(["Water finds its way, one basin at a time.", "Yes."], delay=0.02) as server:
    with generate(server.model, "Say something calm.").through(text_only).open() as run:
        for text in run:
            print(text, end="", flush=True)

    message = block_on(generate(server.model, "Is that all?").into, final_message)
    print(f"\n{message.text} ({message.usage.output} token)")
