"""Hooks in front of the stream consumer: what the reader of a chat sees, frame by frame."""

import pytest
import trio

from kakehi.actors.consumer import Courier
from kakehi.actors.hook_runner import filtered, redacted
from kakehi.hooks import CHECK_FAILED, Block, Hooks, WholeAnswer
from kakehi.pipeline import BREAK, TextDelta
from kakehi.platforms.adapter import Capabilities
from kakehi.testkit import Wait, from_messages
from kakehi.testkit.chat import FakeChat

MODES = {
    "edit": Capabilities(limit=4096),
    "draft": Capabilities(limit=4096, native="draft"),
    "append": Capabilities(limit=4096, native="append"),
}
ANSWER = [TextDelta("Alpha "), Wait(3), BREAK, TextDelta("omega.")]


@pytest.fixture(params=MODES)
def chat(request):
    return FakeChat(MODES[request.param])


def frames(chat, before=float("inf")):
    return "\n".join(text for call in chat.calls if call.at < before for text in call.screen)


def approving(guard):
    hooks = Hooks()
    hooks.guard(WholeAnswer)(guard)
    return filtered(from_messages(ANSWER), hooks)


async def test_a_key_split_by_a_pause_never_shows_and_the_text_before_it_does(chat, autojump_clock):
    answer = from_messages([TextDelta("Key: demo_AB"), Wait(2), TextDelta("CD1234 ok")])
    await redacted(answer, patterns=[r"demo_\w{8}"]).into(Courier(chat).to(chat.address))
    assert chat.screen() == ["Key: [hidden] ok"]
    assert "Key:" in frames(chat, before=2)
    assert not any(piece in frames(chat) for piece in ("demo", "AB", "CD", "1234"))


async def rejects(_):
    return Block("Not allowed.")


async def raises(answer):
    raise ValueError(answer.text)


async def hangs(_):
    await trio.sleep_forever()


@pytest.mark.parametrize(
    ("guard", "notice"), [(rejects, "Not allowed."), (raises, CHECK_FAILED), (hangs, CHECK_FAILED)]
)
async def test_an_unapproved_answer_leaves_only_a_notice(chat, autojump_clock, guard, notice):
    await approving(guard).into(Courier(chat).to(chat.address))
    [message] = chat.screen()
    assert notice in message
    assert not any(word in frames(chat) for word in ("Alpha", "omega"))


async def test_an_approved_answer_appears_only_after_the_verdict(chat, autojump_clock):
    async def ponders(_):
        await trio.sleep(4)

    await approving(ponders).into(Courier(chat).to(chat.address))
    assert frames(chat, before=7) == ""
    assert " ".join(chat.screen()).split() == ["Alpha", "omega."]
