"""The delivery ledger in SQLite."""

import sqlite3
import time
from collections.abc import Sequence
from typing import Final, Self

import trio
from attrs import define

from kakehi.actors.consumer import Entry, dump_entry, load_entry
from kakehi.pipeline import KakehiError

from .database import Database

_SCHEMA: Final = [
    [
        """CREATE TABLE answers (
            id TEXT PRIMARY KEY, platform TEXT NOT NULL, open INT NOT NULL, began REAL NOT NULL,
            entry TEXT NOT NULL)""",
        "CREATE INDEX answers_by_age ON answers (open, began)",
        """CREATE TABLE answer_texts (
            id TEXT, start INT, text BLOB NOT NULL, PRIMARY KEY (id, start)) WITHOUT ROWID""",
    ]
]
_PRUNE_EVERY: Final = 100  # Finished answers.


@define
class _Save:
    entry: Entry
    added: str
    outcome: KakehiError | bool = False


class SqliteLedger:
    """Keeps an answer for `keep_seconds`, and no more than about `keep_answers` finished ones."""

    def __init__(self, database: Database, keep_seconds: float, keep_answers: int) -> None:
        self._database = database
        self._keep_seconds, self._keep_answers = keep_seconds, keep_answers
        self._waiting: list[_Save] = []
        self._writing = trio.Lock()
        self._finished = 0

    @classmethod
    async def open(
        cls, database: Database, *, keep_seconds: float = 7 * 86400, keep_answers: int = 10_000
    ) -> Self:
        await database.migrate("ledger", _SCHEMA)
        ledger = cls(database, keep_seconds, keep_answers)
        await database.run(ledger._prune)
        return ledger

    async def save(self, entry: Entry, added: str = "") -> None:
        # All that came during one transaction share the next, so a busy gateway pays for few.
        self._waiting.append(mine := _Save(entry, added))
        async with self._writing:
            if not mine.outcome:
                with trio.CancelScope(shield=True):  # Others count on it.
                    await self._commit()
        if isinstance(mine.outcome, KakehiError):
            raise KakehiError(mine.outcome.kind, mine.outcome.message)

    async def find(self, answer_id: str) -> Entry | None:
        entries = await self._entries("id = ?", answer_id)
        return entries[0] if entries else None

    async def text(self, answer_id: str) -> str:
        query = "SELECT text FROM answer_texts WHERE id = ? ORDER BY start"
        rows = await self._database.run(lambda db: db.execute(query, (answer_id,)).fetchall())
        return "".join(text.decode() for (text,) in rows)

    async def unfinished(self, platform: str | None = None) -> list[Entry]:
        where = "open = 1 AND platform = coalesce(?, platform) ORDER BY began, rowid"
        return await self._entries(where, platform)

    async def recent(self, limit: int = 20) -> list[Entry]:
        """The latest entries, newest first."""
        return await self._entries("1 ORDER BY began DESC LIMIT ?", limit)

    async def _entries(self, where: str, value: object) -> list[Entry]:
        query = f"SELECT entry FROM answers WHERE {where}"
        rows = await self._database.run(lambda db: db.execute(query, (value,)).fetchall())
        return [load_entry(entry) for (entry,) in rows]

    async def _commit(self) -> None:
        saves, self._waiting = self._waiting, []
        outcome: KakehiError | bool = True
        try:
            await self._database.run(lambda db: self._write(db, saves))
        except KakehiError as error:
            outcome = error
        for save in saves:
            save.outcome = outcome

    def _write(self, db: sqlite3.Connection, saves: Sequence[_Save]) -> None:
        for save in saves:
            entry, is_open = save.entry, save.entry.state == "open"
            db.execute(
                "INSERT INTO answers VALUES (?, ?, ?, ?, ?) "
                "ON CONFLICT DO UPDATE SET open = excluded.open, entry = excluded.entry",
                (entry.id, entry.address.platform, is_open, entry.began, dump_entry(entry)),
            )
            if save.added:
                piece = (entry.id, entry.size - len(save.added), save.added.encode())
                db.execute("REPLACE INTO answer_texts VALUES (?, ?, ?)", piece)
            self._finished += not is_open
        if self._finished >= _PRUNE_EVERY:
            self._prune(db)

    def _prune(self, db: sqlite3.Connection) -> None:
        self._finished = 0
        old = db.execute(
            "SELECT id FROM answers WHERE open IN (0, 1) AND began < ? UNION SELECT id FROM "
            "(SELECT id FROM answers WHERE open = 0 ORDER BY began DESC LIMIT -1 OFFSET ?)",
            (time.time() - self._keep_seconds, self._keep_answers),
        ).fetchall()
        db.executemany("DELETE FROM answers WHERE id = ?", old)
        db.executemany("DELETE FROM answer_texts WHERE id = ?", old)
