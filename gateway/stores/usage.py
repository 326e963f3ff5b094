"""The usage store in SQLite: one row for each account and day."""

import sqlite3
from datetime import date
from typing import Self

from kakehi.hooks import Charge, Scope, Total

from .database import Database

_NUMBERS = (
    *("calls", "unpriced", "estimated", "nanodollars"),
    *("input", "output", "cache_read", "cache_write", "cache_write_long", "reasoning"),
)
_VERSIONS = [
    [
        """CREATE TABLE usage (
            scope TEXT, account TEXT, day INT,
            calls INT, unpriced INT, estimated INT, nanodollars INT, input INT, output INT,
            cache_read INT, cache_write INT, cache_write_long INT, reasoning INT,
            PRIMARY KEY (scope, account, day)
        ) WITHOUT ROWID""",
        "CREATE TABLE charges (day INT, id TEXT, PRIMARY KEY (day, id)) WITHOUT ROWID",
    ]
]
_ADD = f"""
    INSERT INTO usage VALUES (?, ?, ?{", ?" * len(_NUMBERS)}) ON CONFLICT (scope, account, day)
    DO UPDATE SET {", ".join(f"{name} = {name} + excluded.{name}" for name in _NUMBERS)}"""
_SUM = f"""
    SELECT account, {", ".join(f"sum({name})" for name in _NUMBERS)} FROM usage
    WHERE scope = :scope AND day >= :since"""


class SqliteUsage:
    """A `UsageStore`. Make one with `await SqliteUsage.open(database)`."""

    def __init__(self, database: Database) -> None:
        self._database = database

    @classmethod
    async def open(cls, database: Database) -> Self:
        await database.migrate("usage", _VERSIONS)
        return cls(database)

    async def add(self, charge: Charge) -> None:
        day, numbers = charge.day.toordinal(), charge.total.numbers()

        def add(db: sqlite3.Connection) -> None:
            db.execute("DELETE FROM charges WHERE day < ?", (day - 7,))
            if db.execute("INSERT OR IGNORE INTO charges VALUES (?, ?)", (day, charge.id)).rowcount:
                db.executemany(_ADD, [(*each, day, *numbers) for each in charge.accounts.items()])

        await self._database.run(add)

    async def totals(
        self, scope: Scope, since: date = date.min, account: str | None = None
    ) -> dict[str, Total]:
        query = f"{_SUM} {'' if account is None else 'AND account = :account'} GROUP BY account"
        values = {"scope": scope, "since": since.toordinal(), "account": account}
        rows = await self._database.run(lambda db: db.execute(query, values).fetchall())
        return {name: Total.of(*numbers) for name, *numbers in rows}
