import pytest
import trio

from kakehi.platforms import Address, Delete, Edit, Refused, Send, Throttled, Typing, Written
from tests.platforms.fakes.fake import PNG
from tests.platforms.fakes.matrix import BOT, GROUP, ROOM, USER, FakeMatrix
from tests.platforms.listening import Ears, listening

TO = FakeMatrix.to
PILL = f'<a href="https://matrix.to/#/{BOT}">Kakehi</a>'


async def test_a_message_is_sent_once_edited_and_deleted():
    async with FakeMatrix().connected(sockets=True) as (chat, bot):
        assert await bot.check() == BOT
        assert await bot.write(TO, Typing()) == Written()
        send = Send(bot.render("Hi @room"), "a/../b?")
        sent = await bot.write(TO, send)
        assert await bot.write(TO, send) == sent
        assert "formatted_body" not in chat.messages[0].body
        edit = Edit(sent.message_id, bot.render("**Hi** @room, List<int>"), "b")
        assert await bot.write(TO, edit) == sent
        assert (chat.screen, chat.pings) == (["Hi @room, List<int>"], [])
        await bot.write(TO, Delete(sent.message_id, "c"))
        assert chat.screen == []
        assert await bot.write(TO, edit) == Refused("gone")
        chat.fail_next(5)
        assert await bot.write(TO, send) == Throttled(5, whole_account=True)


async def test_history_is_not_answered_but_what_came_during_a_restart_is(autojump_clock):
    async with FakeMatrix().connected() as (chat, bot):
        chat.say("Old")
        async with listening(bot) as ears:
            await trio.sleep(1)
            chat.say("New")
            assert await ears.texts(1) == ["New"]
            await trio.sleep(1)
        missed = [f"Missed {number}" for number in range(260)]
        for text in missed:
            chat.say(text)
        async with listening(bot, ears):
            assert await ears.texts(260) == missed


async def test_the_cursor_moves_only_once_a_message_is_stored(autojump_clock):
    async with FakeMatrix().connected() as (chat, bot):
        async with listening(bot) as ears:
            await trio.sleep(1)
            ears.gate = trio.Event()
            chat.say("One")
            first = await ears.next()
            await trio.sleep(100)
        async with listening(bot, ears):
            assert await ears.next() == first


async def test_only_what_people_newly_write_is_heard(autojump_clock):
    async with FakeMatrix().connected() as (chat, bot), listening(bot) as ears:
        await trio.sleep(1)
        chat.say("Notice", msgtype="m.notice")
        chat.say("* Edit", **{"m.relates_to": {"rel_type": "m.replace", "event_id": "$1"}})
        chat.say("Own", user=BOT)
        chat.say(body=["not", "text"])
        chat.deliver(ROOM, USER, "m.room.message", {})
        chat.deliver(ROOM, USER, "m.room.encrypted", {})
        chat.say("Odd", **{"m.relates_to": 1, "m.mentions": {"user_ids": 2}, "formatted_body": 3})
        assert await ears.texts(1) == ["Odd"]


@pytest.mark.parametrize(
    ("typed", "more", "text", "addressed"),
    [
        ("hello", {}, "hello", False),
        (f"{BOT}: !stop", {}, "/stop", True),
        ("Kakehi: hello", {"formatted_body": f"{PILL}: hello"}, "hello", True),
        ("and?", {"m.mentions": {"user_ids": [BOT]}}, "and?", True),
        (f"> <{BOT}> Hi\n> there\n\nand?", {"m.relates_to": {"m.in_reply_to": {}}}, "and?", True),
        (f"about {BOT}", {"m.mentions": {}}, f"about {BOT}", False),
        ("!!", {}, "!!", False),
    ],
)
async def test_who_a_group_message_is_for(typed, more, text, addressed, autojump_clock):
    async with FakeMatrix().connected() as (chat, bot), listening(bot) as ears:
        await trio.sleep(1)
        chat.say(typed, chat=GROUP, **more)
        heard = await ears.next()
        assert (heard.text, heard.addressed) == (text, addressed)


async def test_an_image_in_a_thread_is_answered_there(autojump_clock):
    async with FakeMatrix().connected() as (chat, bot), listening(bot) as ears:
        await trio.sleep(1)
        chat.say(image=PNG)
        id = chat.say("What is it?", image=PNG, thread="$root")
        assert await ears.texts(1) == [""]
        heard = await ears.next()
        assert heard.address == Address("matrix", ROOM, "$root", id, private=True, user=USER)
        assert (await bot.download(*heard.attachments)).media_type == "image/png"
        await bot.write(heard.address, Send(bot.render("A dot."), "a"))
        assert (heard.text, chat.screen_of(ROOM, "$root")) == ("What is it?", ["A dot."])


async def test_only_a_welcome_invitation_is_taken_and_the_rooms_past_is_ignored(autojump_clock):
    async with FakeMatrix().connected() as (chat, bot), listening(bot, Ears([USER])) as ears:
        await trio.sleep(1)
        chat.invite("!strange", user="@stranger:localhost")
        chat.say("Before", chat="!new")
        chat.invite("!new")
        chat.say("Straight after", chat="!new")
        chat.members["!crowd"] = {USER, "@other:localhost"}
        chat.invite("!crowd", direct=False)
        chat.say("Before it joined", chat="!crowd")
        await trio.sleep(1)
        chat.say("Later", chat="!crowd")
        assert await ears.texts(2) == ["Straight after", "Later"]
        assert BOT not in chat.members["!strange"]


async def test_a_room_stops_being_private_when_a_third_joins(autojump_clock):
    async with FakeMatrix().connected() as (chat, bot), listening(bot) as ears:
        await trio.sleep(1)
        chat.say("One")
        assert (await ears.next()).addressed
        chat.members[ROOM].add("@third")
        chat.deliver(ROOM, "@third", "m.room.member", {"membership": "join"}, state_key="@third")
        chat.say("Two")
        assert not (await ears.next()).addressed
