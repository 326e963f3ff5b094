"""The delivery ledger in SQLite."""

import sqlite3
import time
from itertools import count
from typing import Final, Self

from kakehi.actors.consumer import Entry, dump_entry, load_entry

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


class SqliteLedger:
    """Keeps an answer for `keep_seconds`, and no more than about `keep_answers` finished ones."""

    def __init__(self, database: Database, keep_seconds: float, keep_answers: int) -> None:
        self._database = database
        self._keep_seconds, self._keep_answers = keep_seconds, keep_answers
        self._finished = count(1)

    @classmethod
    async def open(
        cls, database: Database, *, keep_seconds: float = 7 * 86400, keep_answers: int = 10_000
    ) -> Self:
        await database.migrate("ledger", _SCHEMA)
        ledger = cls(database, keep_seconds, keep_answers)
        await database.run(ledger._prune)
        return ledger

    async def save(self, entry: Entry, added: str = "") -> None:
        is_open = entry.state == "open"

        def save(db: sqlite3.Connection) -> None:
            db.execute(
                "INSERT INTO answers VALUES (?, ?, ?, ?, ?) "
                "ON CONFLICT DO UPDATE SET open = excluded.open, entry = excluded.entry",
                (entry.id, entry.address.platform, is_open, entry.began, dump_entry(entry)),
            )
            if added:
                piece = (entry.id, entry.size - len(added), added.encode())
                db.execute("REPLACE INTO answer_texts VALUES (?, ?, ?)", piece)
            if prune:
                self._prune(db)

        prune = not is_open and next(self._finished) % _PRUNE_EVERY == 0
        await self._database.run(save, insist=not is_open)

    async def find(self, answer_id: str) -> Entry | None:
        entries = await self._entries("id = ?", answer_id)
        return entries[0] if entries else None

    async def text(self, answer_id: str) -> str:
        query = "SELECT text FROM answer_texts WHERE id = ? ORDER BY start"
        rows = await self._database.rows(query, answer_id)
        return "".join(text.decode() for (text,) in rows)

    async def unfinished(self, platform: str | None = None) -> list[Entry]:
        where = "open = 1 AND platform = coalesce(?, platform) ORDER BY began, rowid"
        return await self._entries(where, platform)

    async def recent(self, limit: int = 20) -> list[Entry]:
        """The latest entries, newest first."""
        return await self._entries("1 ORDER BY began DESC LIMIT ?", limit)

    async def _entries(self, where: str, value: object) -> list[Entry]:
        query = f"SELECT entry FROM answers WHERE {where}"
        rows = await self._database.rows(query, value)
        return [load_entry(entry) for (entry,) in rows]

    def _prune(self, db: sqlite3.Connection) -> None:
        old = db.execute(
            "SELECT id FROM answers WHERE open IN (0, 1) AND began < ? UNION SELECT id FROM "
            "(SELECT id FROM answers WHERE open = 0 ORDER BY began DESC LIMIT -1 OFFSET ?)",
            (time.time() - self._keep_seconds, self._keep_answers),
        ).fetchall()
        db.executemany("DELETE FROM answers WHERE id = ?", old)
        db.executemany("DELETE FROM answer_texts WHERE id = ?", old)
