"""What every `UsageStore` must do. Subclass the suite, and give it a `store` fixture."""

from datetime import date

from kakehi.hooks import Charge, Total, Turn, accounts_of
from kakehi.pipeline import Usage, open_tasks

MONDAY, TUESDAY = date(2030, 1, 7), date(2030, 1, 8)
ONE = Total(1, 0, 1, 2**55 + 1, Usage(1, 2, 3, 4, 5, 6))


def charge(charge_id, day=MONDAY, user="ann"):
    return Charge(charge_id, day, accounts_of(Turn("", "web", "c", "", user, "p", "m")), ONE)


def times(count):
    return Total.of(*(count * number for number in ONE.numbers()))


class UsageSuite:
    async def test_an_empty_store_has_no_totals(self, store):
        assert await store.totals("all") == {}
        assert await store.totals("user", MONDAY, "web:ann") == {}

    async def test_a_charge_counts_exactly_in_every_scope(self, store):
        await store.add(charge("1"))
        for scope, account in charge("1").accounts.items():
            assert await store.totals(scope) == {account: ONE}

    async def test_totals_add_up_by_account_from_a_day_on(self, store):
        for each in (charge("1"), charge("2", TUESDAY), charge("3", TUESDAY, "bob")):
            await store.add(each)
        assert await store.totals("user") == {"web:ann": times(2), "web:bob": ONE}
        assert await store.totals("user", TUESDAY, "web:ann") == {"web:ann": ONE}
        assert await store.totals("all", TUESDAY, "") == {"": times(2)}

    async def test_a_charge_that_comes_again_counts_once(self, store):
        for each in (charge("1"), charge("2", TUESDAY), charge("1")):
            await store.add(each)
        assert await store.totals("all") == {"": times(2)}

    async def test_charges_at_the_same_time_all_count(self, store):
        async with open_tasks() as tasks:
            for number in range(30):
                tasks.start_soon(store.add, charge(str(number)))
        assert await store.totals("model") == {"m": times(30)}

    async def test_an_accounts_name_is_only_text(self, store):
        user = "*'; -- {%}:\n名"
        await store.add(charge("1", user=user))
        await store.add(charge("2"))
        assert await store.totals("user", account=f"web:{user}") == {f"web:{user}": ONE}
