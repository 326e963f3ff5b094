"""All the stores that a gateway uses."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from attrs import frozen

from kakehi.actors.consumer import Ledger
from kakehi.actors.history import HistoryStore
from kakehi.hooks import CardStore, UsageStore

from .cards import SqliteCards
from .chats import Chats
from .database import Database, open_database
from .history import SqliteHistories
from .inbox import Inbox
from .ledger import SqliteLedger
from .pairing import Pairings
from .usage import SqliteUsage


@frozen
class Stores:
    database: Database
    inbox: Inbox
    chats: Chats
    pairings: Pairings
    cards: CardStore
    histories: HistoryStore
    ledger: Ledger
    usage: UsageStore


@asynccontextmanager
async def open_stores(folder: Path | None) -> AsyncIterator[Stores]:
    """The stores in one SQLite file in `folder`, or in memory."""
    async with open_database(folder and folder / "kakehi.db") as database:
        yield Stores(
            database,
            await Inbox.open(database),
            await Chats.open(database),
            await Pairings.open(database),
            await SqliteCards.open(database),
            await SqliteHistories.open(database),
            await SqliteLedger.open(database),
            await SqliteUsage.open(database),
        )
