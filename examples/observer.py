"""An observer: slow work in the background, which the answer does not wait for."""

import asyncio
import time

from kakehi.actors.hook_runner import filtered
from kakehi.hooks import Delivered, Hooks, Redactor, Turn
from kakehi.pipeline import final_message, from_text

hooks = Hooks()
hooks.filter(Redactor(patterns=[r"demo_\w{8}"]))


@hooks.observer(Delivered)
def archive(delivered: Delivered) -> None:
    time.sleep(0.2)  # A sync hook has a thread, so it may block.
    print(f"archived for user {delivered.turn.user}: {delivered.text}")


async def main() -> None:
    turn = Turn(user="42")
    async with hooks.open():  # Leaving waits for the observers.
        answer = from_text(["Your key is demo_AB", "CD1234. Keep it safe."])
        message = await filtered(answer, hooks, turn).into(final_message)
        hooks.notify(Delivered("done", message.text, turn=turn))
        print("answered:", message.text)


asyncio.run(main())
