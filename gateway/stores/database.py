"""One SQLite file that several stores share, used off the event loop."""

import sqlite3
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any, TypeVar

import trio

from kakehi.pipeline import KakehiError

T = TypeVar("T")

_BUSY_SECONDS = 5.0


class Database:
    """Runs one transaction at a time. Failures raise `KakehiError` of kind `storage`."""

    def __init__(self, path: Path | None) -> None:
        self._path = path
        self._turn = trio.CapacityLimiter(1)
        self._connection: sqlite3.Connection | None = None

    async def run(self, work: Callable[[sqlite3.Connection], T]) -> T:
        """Call `work` in a transaction. Once begun, it is not cancelled."""
        if self._path is None:  # No disk to wait for, and no thread to upset virtual time.
            await trio.lowlevel.checkpoint()
            return self._transact(work)
        return await trio.to_thread.run_sync(self._transact, work, limiter=self._turn)

    async def rows(self, query: str, *values: object) -> list[Any]:
        return await self.run(lambda db: db.execute(query, values).fetchall())

    async def change(self, statement: str, *values: object) -> int:
        """Run one statement, and say how many rows it changed."""
        return await self.run(lambda db: db.execute(statement, values).rowcount)

    async def migrate(self, store: str, versions: Sequence[Sequence[str]]) -> None:
        """Bring `store`'s tables up to date. `versions[n]` holds the SQL that makes version n+1."""

        def upgrade(db: sqlite3.Connection) -> None:
            db.execute("CREATE TABLE IF NOT EXISTS versions (store TEXT PRIMARY KEY, version INT)")
            row = db.execute("SELECT version FROM versions WHERE store = ?", (store,)).fetchone()
            found = row[0] if row else 0
            if found > len(versions):
                raise KakehiError("storage", f"{self._path} was written by a newer Kakehi.")
            for statements in versions[found:]:
                for statement in statements:
                    db.execute(statement)
            db.execute("REPLACE INTO versions VALUES (?, ?)", (store, len(versions)))

        await self.run(upgrade)

    def close(self) -> None:
        if self._connection:
            self._connection.close()

    def _transact(self, work: Callable[[sqlite3.Connection], T]) -> T:
        try:
            db = self._connection or self._connect()
            with db:
                db.execute("BEGIN IMMEDIATE")
                return work(db)
        except (sqlite3.Error, OSError) as error:
            raise KakehiError("storage", f"The database failed: {error}.") from error

    def _connect(self) -> sqlite3.Connection:
        if self._path:
            self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._path.touch(mode=0o600)  # SQLite gives its side files the same mode.
        db = sqlite3.connect(
            self._path or ":memory:", _BUSY_SECONDS, isolation_level=None, check_same_thread=False
        )
        try:
            db.execute("PRAGMA journal_mode = WAL")
            # A commit outlives the process. A power cut may undo the last few, but corrupts none.
            db.execute("PRAGMA synchronous = NORMAL")
        except sqlite3.Error:
            db.close()
            raise
        self._connection = db
        return db


@asynccontextmanager
async def open_database(path: Path | None) -> AsyncIterator[Database]:
    """A database in the file at `path`, which only its owner can read, or in memory for `None`."""
    database = Database(path)
    try:
        yield database
    finally:
        database.close()
