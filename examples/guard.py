"""Guards: refuse a question, and approve a whole answer before anyone sees it."""

import trio
from attrs import evolve

from kakehi.actors.hook_runner import filtered
from kakehi.hooks import Block, Hooks, Received, WholeAnswer
from kakehi.pipeline import KakehiError, final_message, from_text

hooks = Hooks()


@hooks.guard(Received)
def no_salaries(message: Received) -> Block | None:
    if "salary" in message.text.lower():
        return Block("I cannot discuss salaries.")
    return None


@hooks.guard(WholeAnswer, deadline=2)
async def no_promises(answer: WholeAnswer) -> WholeAnswer:
    return evolve(answer, text=answer.text.replace("We guarantee", "We expect"))


async def main() -> None:
    for question in ("When will it arrive?", "What is the driver's salary?"):
        print(">", question)
        try:
            await hooks.check(Received(question))
        except KakehiError as refusal:
            print(refusal)
            continue
        answer = from_text(["We guar", "antee delivery ", "on Monday."])
        print((await filtered(answer, hooks).into(final_message)).text)


trio.run(main)
