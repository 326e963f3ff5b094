"""Two models answer at once. Their sentences are merged, and go to two sinks."""

import trio

from kakehi.actors import generate, sentences, text_only
from kakehi.pipeline import Run, Stream, broadcast, merge
from kakehi.providers.scripted import ScriptedModel


def opinion(name: str, script: str, delay: float) -> Stream[str]:
    answer = generate(ScriptedModel([script], delay=delay).model, "Bamboo or copper?")
    return answer.through(text_only).through(sentences).map(lambda text: f"{name}: {text.strip()}")


async def show(run: Run[str]) -> int:
    lines = 0
    async for line in run:
        print(line)
        lines += 1
    return lines


async def count_words(run: Run[str]) -> int:
    return sum([len(line.split()) async for line in run])


async def main() -> None:
    both = merge(
        opinion("gardener", "Bamboo, of course. It sounds better.", 0.02),
        opinion("plumber", "Copper. It will outlast the garden.", 0.03),
    )
    lines, words = await both.into(broadcast(show, count_words))
    print(f"{lines} lines, {words} words")


trio.run(main)
