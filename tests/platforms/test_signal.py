import pytest

from kakehi.pipeline import KakehiError
from kakehi.platforms import Edit, Send, Throttled, Typing, Unknown, Written
from kakehi.platforms.images import MAX_IMAGE_BYTES
from kakehi.platforms.signal import SignalSettings
from tests.platforms.fakes.fake import PNG
from tests.platforms.fakes.signal import BOT, GROUP, USER, FakeSignal, error, ok
from tests.platforms.listening import listening

TO = FakeSignal.to


async def test_styles_count_utf16_units_and_size_counts_bytes():
    async with FakeSignal().connected(sockets=True) as (chat, bot):
        assert await bot.check() == BOT
        assert isinstance(await bot.write(TO, Typing()), Written)
        content = bot.render("😀 **a** `b` [c](https://a.org)")
        sent = await bot.write(TO, Send(content, "a"))
        assert (chat.screen, content.size) == (["😀 a b c (https://a.org)"], 26)
        assert chat.messages[0].body["textStyle"] == ["3:1:BOLD", "5:1:MONOSPACE"]
        assert (await bot.write(TO, Edit(sent.message_id, content, "b"))).reason == "unsupported"


async def test_each_recipients_result_counts(autojump_clock):
    async with FakeSignal().connected() as (chat, bot):
        send, failed = Send(bot.render("a"), "a"), {"type": "NETWORK_FAILURE"}
        chat.fail_next(
            ok({"timestamp": 7, "results": [failed, {"type": "SUCCESS"}]}),
            error(-3, "Failed to send", failed),
            error(-4, "Untrusted identity", {"type": "IDENTITY_FAILURE"}),
            30,
        )
        assert await bot.write(TO, send) == Written("7")
        assert isinstance(await bot.write(TO, send), Unknown)
        assert (await bot.write(TO, send)).reason == "fatal"
        assert await bot.write(TO, send) == Throttled(30, whole_account=True)


async def test_what_people_write_is_heard():
    async with FakeSignal().connected(sockets=True) as (chat, bot), listening(bot) as ears:
        chat.deliver(USER, typingMessage={"action": "STARTED"})
        chat.say(reaction={"emoji": "👍"})
        chat.say("What is it?", image=PNG)
        heard = await ears.next()
        assert (heard.text, heard.address, heard.addressed) == ("What is it?", TO, True)
        assert (await bot.download(*heard.attachments)).media_type == "image/png"

        mentions = [{"start": 6, "name": "Ann", "number": None}, {"start": 0, "number": BOT}]
        sent = chat.say("\ufffc ask \ufffc", chat=GROUP, mentions=mentions)
        heard = await ears.next()
        assert (heard.text, heard.addressed) == ("ask @Ann", True)
        await bot.write(heard.address, Send(bot.render("Done."), "a"))
        assert chat.screen_of(GROUP) == ["Done."]
        assert chat.messages[0].body["quoteTimestamp"] == sent

        chat.say("And?", chat=GROUP, quote={"authorNumber": BOT})
        chat.say("Among us", chat=GROUP)
        assert [(await ears.next()).addressed for _ in range(2)] == [True, False]

        chat.say(image=PNG.ljust(MAX_IMAGE_BYTES + 1))
        chat.files.clear()
        with pytest.raises(KakehiError, match="over 5 MiB"):
            await bot.download(*(await ears.next()).attachments)


async def test_an_unknown_account_is_named_by_the_check():
    async with FakeSignal().serving() as chat, SignalSettings("+1555", chat.url).open() as bot:
        with pytest.raises(KakehiError, match="account does not exist"):
            await bot.check()
