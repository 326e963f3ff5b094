import base64
import json

import httpx
import pytest
import trio
from standardwebhooks import Webhook

from kakehi.gateway.stores.cards import SqliteCards
from kakehi.gateway.stores.database import open_database
from kakehi.hooks import (
    BeforeGeneration,
    Delivered,
    Hooks,
    Kanban,
    KanbanSettings,
    Received,
    Redactor,
    Turn,
)
from kakehi.pipeline import Context, KakehiError
from tests.hooks.keys import KEY

SECRET = "whsec_" + base64.b64encode(bytes(range(32))).decode()
PUSHING = KanbanSettings("http://127.0.0.1:9/board")


@pytest.fixture(autouse=True)
def secret(monkeypatch):
    monkeypatch.setenv("KAKEHI_WEBHOOK_SECRET", SECRET)


@pytest.fixture
async def store():
    async with open_database(None) as database:
        yield await SqliteCards.open(database)


class Board:
    """Checks each signature with the reference library, and answers as `status` says."""

    def __init__(self, status=lambda data: 204):
        self.status, self.taken, self.ids = status, [], []
        self.heard = trio.Event()

    async def __call__(self, request):
        payload = Webhook(SECRET).verify(request.content, dict(request.headers))
        self.ids.append(request.headers["webhook-id"])
        self.heard.set()
        status = self.status(payload["data"])
        if status == "hang":
            await trio.sleep_forever()
        if status == "gone":
            raise httpx.ConnectError("Gone.")
        if status == 204:
            self.taken.append((payload["data"]["id"], payload["type"]))
        return httpx.Response(status)


def synced(store, board=None, settings=PUSHING):
    hooks = Hooks()
    hooks.filter(Redactor())
    Kanban(store, settings, transport=httpx.MockTransport(board)).install(hooks)
    return hooks


def take_turn(hooks, turn_id, outcome="done", text="hi"):
    turn = Turn(turn_id)
    hooks.notify(Received(text, turn=turn))
    for _ in range(2):
        hooks.notify(BeforeGeneration(Context(text), turn=turn))
    hooks.notify(Delivered(outcome, turn=turn))


def moves(turn_id, outcome="done"):
    return [(turn_id, f"card.{state}") for state in ("received", "working", outcome)]


@pytest.mark.parametrize("outcome", ["done", "stopped", "failed"])
async def test_each_move_is_stored_and_pushed_once(store, outcome, autojump_clock):
    board = Board()
    async with synced(store, board).open() as hooks:
        take_turn(hooks, "a", outcome)
        take_turn(hooks, "")
        await trio.sleep(1)
    assert board.taken == moves("a", outcome)
    assert [(card.state, card.title) for card in await store.cards()] == [(outcome, "")]


async def test_a_title_is_filtered_before_it_is_cut(store):
    hooks = synced(store, settings=KanbanSettings(titles=True))
    take_turn(hooks, "a", text=f"Is\n{KEY} " + "x" * 99)
    await hooks.drain()
    assert (await store.cards())[0].title == "Is [hidden] " + "x" * 68
    assert await store.next_push() is None


async def test_a_push_is_tried_again_under_the_same_id(store, autojump_clock):
    statuses = iter([500, "hang", "gone", 302, 204, 204, 204])
    board = Board(lambda _: next(statuses))
    async with synced(store, board).open() as hooks:
        take_turn(hooks, "a")
        await trio.sleep(60)
    assert board.taken == moves("a")
    assert len(set(board.ids[:5])) == 1
    assert len(set(board.ids)) == 3


async def test_a_card_that_the_board_refuses_holds_up_no_other(store, autojump_clock):
    board = Board(lambda data: 422 if data["id"] == "a" else 204)
    async with synced(store, board).open() as hooks:
        take_turn(hooks, "a")
        take_turn(hooks, "b")
        await trio.sleep(60)
    assert board.taken == moves("b")


async def test_unsent_pushes_survive_a_restart(tmp_path):
    down, up = Board(lambda _: 503), Board()
    async with (
        open_database(tmp_path / "db") as database,
        synced(await SqliteCards.open(database), down).open() as hooks,
    ):
        take_turn(hooks, "a")
        await down.heard.wait()
    async with (
        open_database(tmp_path / "db") as database,
        synced(await SqliteCards.open(database), up).open(),
    ):
        while len(up.taken) < 3:
            await up.heard.wait()
            up.heard = trio.Event()
    assert (up.taken, up.ids[0]) == (moves("a"), down.ids[0])


async def test_the_payload_has_its_documented_form(store, autojump_clock):
    bodies = []
    hooks = synced(store, lambda request: bodies.append(request.content) or httpx.Response(200))
    async with hooks.open():
        hooks.notify(Received("private", turn=Turn("a", "web", "c", "t", "u", "p", "m")))
        await trio.sleep(1)
    [payload] = map(json.loads, bodies)
    assert payload.pop("timestamp").endswith("+00:00")
    names = {"id": "a", "platform": "web", "chat": "c", "thread": "t", "user": "u"}
    data = {"v": 1, **names, "profile": "p", "model": "m", "state": "received", "title": ""}
    assert payload == {"type": "card.received", "data": data}


@pytest.mark.parametrize(
    ("url", "value", "words"),
    [
        ("http://127.0.0.1:9", "", "KAKEHI_WEBHOOK_SECRET is not set"),
        ("http://127.0.0.1:9", "short", "at least 24 bytes"),
        ("127.0.0.1/board", SECRET, "http://"),
        ("http://127.0.0.1:port", SECRET, "http://"),
    ],
)
def test_a_bad_webhook_is_refused_at_the_start(monkeypatch, url, value, words):
    monkeypatch.setenv("KAKEHI_WEBHOOK_SECRET", value)
    with pytest.raises(KakehiError, match=words):
        Kanban(None, KanbanSettings(url))
