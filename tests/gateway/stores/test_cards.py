import pytest

from kakehi.gateway.stores.cards import SqliteCards
from kakehi.gateway.stores.database import open_database
from kakehi.hooks import Card, Turn

A, B = Turn("a", user="ann"), Turn("b")


@pytest.fixture
async def store():
    async with open_database(None) as database:
        yield await SqliteCards.open(database)


async def queue_of(store):
    ids = []
    while push := await store.next_push():
        ids.append(push.id)
        await store.confirm(push)
    return ids


async def test_a_card_only_moves_forward_and_keeps_its_title(store):
    for time, state in enumerate(["received", "working", "working", "done", "received", "failed"]):
        await store.move(Card(A, state, time, f"title {time}"), str(time))
    assert await store.cards() == [Card(A, "done", 3, "title 0")]
    assert await queue_of(store) == ["0", "1", "3"]


async def test_a_postponed_card_keeps_the_order_of_its_moves(store):
    await store.move(Card(A, "received", 1), "a1")
    await store.move(Card(B, "received", 2), "b1")
    await store.move(Card(A, "done", 3), "a2")
    await store.postpone(await store.next_push())
    assert await queue_of(store) == ["b1", "a1", "a2"]


async def test_old_cards_are_forgotten_with_their_pushes(store):
    await store.move(Card(A, "done", 1), "a1")
    await store.move(Card(B, "done", 5), "b1")
    assert await store.cards(limit=1) == [Card(B, "done", 5)]
    assert await store.forget(before=3) == 1
    assert (await store.cards(), await queue_of(store)) == ([Card(B, "done", 5)], ["b1"])
