import pytest
import trio

from kakehi.hooks import Hooks, Limits, LimitSettings, Received, Turn
from kakehi.pipeline import KakehiError


@pytest.fixture
def write():
    hooks = Hooks()
    Limits(LimitSettings(max_characters=5, messages_per_minute=2)).install(hooks)

    async def write(text="hi", user="ann"):
        try:
            await hooks.check(Received(text, turn=Turn(user=user)))
        except KakehiError as error:
            return error.message
        return "ok"

    return write


async def test_a_long_message_is_refused(write):
    assert await write("12345") == "ok"
    assert await write("123456") == "That message has 6 characters. The limit is 5."


async def test_each_user_has_a_rate_that_refusals_do_not_use_up(write, autojump_clock):
    assert [await write(), await write(), await write(user="bob")] == ["ok"] * 3
    assert await write() == "You are writing too fast. Try again in 30 s."
    await trio.sleep(15)
    assert await write() == "You are writing too fast. Try again in 15 s."
    await trio.sleep(15)
    assert await write() == "ok"
    await trio.sleep(3600)
    assert [await write() == "ok" for _ in range(3)] == [True, True, False]
