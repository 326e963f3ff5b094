import sqlite3
from contextlib import closing

import pytest
import trio
from trio.testing import wait_all_tasks_blocked

from kakehi.gateway.stores.database import open_database
from kakehi.pipeline import KakehiError


def put(*values):
    return lambda db: db.executemany("INSERT INTO t VALUES (?)", [(v,) for v in values]).rowcount


async def fill_the_disk(database):
    await database.change("CREATE TABLE t (v UNIQUE)")
    await database.change("PRAGMA max_page_count = 1")


async def test_work_that_fails_takes_no_neighbour_with_it_and_leaves_nothing():
    outcomes = {}

    async def attempt(*values):
        try:
            outcomes[values] = await database.run(put(*values))
        except KakehiError as error:
            outcomes[values] = error.kind

    async with open_database(None) as database:
        await database.change("CREATE TABLE t (v UNIQUE)")
        async with trio.open_nursery() as tasks:
            for values in (1,), (2, 2), (3, 4):
                tasks.start_soon(attempt, *values)
        assert outcomes == {(1,): 1, (2, 2): "storage", (3, 4): 2}
        assert await database.rows("SELECT v FROM t ORDER BY v") == [(1,), (3,), (4,)]


async def test_work_that_is_cancelled_before_it_begins_is_not_done():
    async with open_database(None) as database:
        await database.change("CREATE TABLE t (v)")
        with trio.CancelScope() as scope:
            scope.cancel()
            await database.run(put(1))
        await wait_all_tasks_blocked()
        assert scope.cancelled_caught
        assert await database.rows("SELECT v FROM t") == []


async def test_insistent_work_outlasts_a_full_disk_and_is_done_on_closing(tmp_path):
    async with open_database(tmp_path / "db") as database:
        await fill_the_disk(database)
        for letter, insist in ("a", False), ("b", True):
            with pytest.raises(KakehiError, match="full"):
                await database.run(put(letter * 9000), insist=insist)
        database._connection.execute("PRAGMA max_page_count = 1000")
    with closing(sqlite3.connect(tmp_path / "db")) as db:
        assert db.execute("SELECT v FROM t").fetchall() == [("b" * 9000,)]


async def test_insistent_work_that_can_never_be_done_blocks_nothing():
    async with open_database(None) as database:
        await fill_the_disk(database)
        await database.run(put(1))
        with pytest.raises(KakehiError, match="full"):
            await database.run(put("b" * 9000, 1), insist=True)
        database._connection.execute("PRAGMA max_page_count = 1000")
        assert await database.rows("SELECT v FROM t") == [(1,)]


async def test_a_lock_is_waited_for_at_length_only_once(tmp_path, monkeypatch):
    def patience():
        return database._connection.execute("PRAGMA busy_timeout").fetchone()[0]

    monkeypatch.setattr("kakehi.gateway.stores.database._BUSY_SECONDS", 0.1)
    async with open_database(tmp_path / "db") as database:
        await database.change("CREATE TABLE t (v)")
        with closing(sqlite3.connect(tmp_path / "db")) as other:
            other.execute("BEGIN IMMEDIATE")
            for milliseconds in 100, 50:
                with pytest.raises(KakehiError, match="locked"):
                    await database.run(put(milliseconds), insist=True)
                assert patience() == milliseconds
        assert (await database.rows("SELECT v FROM t"), patience()) == ([(100,), (50,)], 100)
