import pytest

from kakehi.gateway.stores.database import open_database
from kakehi.gateway.stores.usage import SqliteUsage
from tests.hooks.usage_suite import ONE, UsageSuite, charge


class TestSqliteUsage(UsageSuite):
    @pytest.fixture
    async def store(self, tmp_path):
        async with open_database(tmp_path / "db") as database:
            yield await SqliteUsage.open(database)


async def test_usage_survives_a_restart(tmp_path):
    for _ in range(2):
        async with open_database(tmp_path / "db") as database:
            store = await SqliteUsage.open(database)
            await store.add(charge("1"))
    async with open_database(tmp_path / "db") as database:
        assert await (await SqliteUsage.open(database)).totals("all") == {"": ONE}
