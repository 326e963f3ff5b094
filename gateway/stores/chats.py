"""What commands have changed about each conversation."""

from typing import Self

from attrs import frozen

from .database import Database

_VERSIONS = [["CREATE TABLE chats (conversation TEXT PRIMARY KEY, profile TEXT, resets INT)"]]


@frozen
class ChatState:
    profile: str | None = None
    """The one chosen with /profile."""
    resets: int = 0
    """Part of the history's key, so that /new starts a fresh one and deletes nothing."""


class Chats:
    """Make one with `await Chats.open(database)`."""

    def __init__(self, database: Database) -> None:
        self._database = database

    @classmethod
    async def open(cls, database: Database) -> Self:
        await database.migrate("chats", _VERSIONS)
        return cls(database)

    async def get(self, conversation: str) -> ChatState:
        query = "SELECT profile, resets FROM chats WHERE conversation = ?"
        rows = await self._database.rows(query, conversation)
        return ChatState(*rows[0]) if rows else ChatState()

    async def put(self, conversation: str, state: ChatState) -> None:
        row = conversation, state.profile, state.resets
        await self._database.change("REPLACE INTO chats VALUES (?, ?, ?)", *row)
