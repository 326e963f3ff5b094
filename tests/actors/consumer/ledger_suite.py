"""What every ledger must do. Subclass `LedgerSuite` beside a `ledger` fixture."""

import time

from attrs import evolve

from kakehi.actors.consumer import Entry
from kakehi.actors.consumer.progress import Goal, Message, Progress, Repeat
from kakehi.platforms.adapter import Address, Edit, Rendered, Send


def entry(answer_id, platform="fake", **fields):
    return Entry(answer_id, Address(platform, "chat"), time.time(), time.time(), **fields)


class LedgerSuite:
    async def test_an_entry_comes_back_as_it_was_last_saved(self, ledger):
        content = Rendered({"text": "é", "spans": [{"at": 1}]}, 1)
        assert await ledger.find("a") is None
        for write in (Send(content, "k"), Edit("2", content, "k")):
            progress = Progress(
                ("1",), 3, "```\n", Message("2", "posted", 4, 5), Repeat(write, Goal(5))
            )
            await ledger.save(saved := entry("a", seams=(7,), progress=progress))
            assert await ledger.find("a") == saved

    async def test_text_grows_and_a_repeated_save_does_not_double_it(self, ledger):
        first = entry("a", size=3)
        await ledger.save(first, "a\0😀")
        await ledger.save(evolve(first, size=4), "b")
        await ledger.save(evolve(first, size=5), "bc")
        assert await ledger.text("a") == "a\0😀bc"
        assert await ledger.text("b") == ""

    async def test_open_entries_are_listed_by_platform_oldest_first(self, ledger):
        for each in [entry("z"), entry("y", "other"), entry("x"), entry("w")]:
            await ledger.save(each)
        await ledger.save(evolve(each, state="delivered"))
        assert [found.id for found in await ledger.unfinished("fake")] == ["z", "x"]
        assert [found.id for found in await ledger.unfinished()] == ["z", "y", "x"]
