import pytest

from kakehi.gateway.stores.database import open_database
from kakehi.gateway.stores.history import SqliteHistories
from tests.gateway.stores.history_suite import HistorySuite


class TestSqliteHistories(HistorySuite):
    @pytest.fixture
    async def store(self):
        async with open_database(None) as database:
            yield await SqliteHistories.open(database)
