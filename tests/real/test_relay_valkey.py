import shutil
import ssl
from contextlib import asynccontextmanager

import pytest
import trio
import trustme
from coredis import Redis

from kakehi.actors.relay import Limits, Request, open_relay, open_valkey
from kakehi.pipeline import (
    BREAK,
    Done,
    Image,
    KakehiError,
    Stream,
    StreamCancelled,
    TextDelta,
    ToolStarted,
    UserMessage,
    collect,
    final_message,
)
from kakehi.testkit import Wait, all_messages, from_messages
from tests.actors.relay.rig import Agent, Flood, words
from tests.real.servers import free_port
from tests.real.valkey import valkey_server

QUICK = Limits(heartbeat=0.5, patience=30)


@pytest.fixture
def valkey(tmp_path):
    with valkey_server(tmp_path) as server:
        yield server


@asynccontextmanager
async def node(url, name, handler=None, limits=QUICK):
    async with (
        open_relay(handler, name=name, limits=limits) as relay,
        open_valkey(relay, url) as others,
    ):
        yield relay, others


@asynccontextmanager
async def worker_with(url, handler, limits=QUICK):
    async with node(url, "worker", handler, limits), node(url, "front", None, limits) as (_, front):
        yield front.remote("worker")


async def ask_many(worker, count):
    answers = []

    async def ask():
        answers.append(await worker.ask("Hello").into(all_messages))

    async with trio.open_nursery() as tasks:
        for _ in range(count):
            tasks.start_soon(ask)
    return answers


async def test_large_items_breaks_and_images_cross(valkey):
    script = [*words(5), BREAK, ToolStarted("1", "write", {"text": "x" * 1_000_000})]
    agent, request = Agent(script), Request(UserMessage([Image("image/png", "A" * 5_000_000)]))
    async with worker_with(valkey.url, agent) as worker:
        assert await worker.ask(request).into(all_messages) == [*script, Done()]
    assert [(r.message, p.name) for r, p in zip(agent.requests, agent.peers, strict=True)] == [
        (request.message, "front")
    ]


@pytest.mark.parametrize("loses_data", [False, True])
async def test_answers_ride_out_restarts(valkey, tmp_path, loses_data):
    def restart():
        valkey.kill()
        if loses_data:
            shutil.rmtree(tmp_path / "appendonlydir")
        valkey.start()

    async def disturb():
        for _ in range(3):
            await trio.sleep(0.7)
            await trio.to_thread.run_sync(restart)

    agent = Agent(words(60, every=0.05))
    async with worker_with(valkey.url, agent) as worker, trio.open_nursery() as tasks:
        tasks.start_soon(disturb)
        assert await ask_many(worker, 50) == [[*words(60), Done()]] * 50
    assert len(agent.requests) == 50


async def test_every_entry_may_be_added_twice(valkey, nursery):
    repeated = []

    async def repeat(inbox):
        async with Redis.from_url(valkey.url) as client:
            last = "0-0"
            while True:
                for entries in (await client.xread({inbox: last}, block=0)).values():
                    for entry in entries:
                        last = entry.identifier
                        if b"again" not in entry.field_values:
                            await client.xadd(inbox, {**entry.field_values, b"again": b"1"})
                            repeated.append(inbox)

    agent = Agent(words(30, every=0.01))
    nursery.start_soon(repeat, "kakehi:relay:1:front")
    nursery.start_soon(repeat, "kakehi:relay:1:worker")
    async with worker_with(valkey.url, agent) as worker:
        assert await ask_many(worker, 5) == [[*words(30), Done()]] * 5
    assert (len(agent.requests), len(set(repeated))) == (5, 2)


async def test_many_streams_share_few_connections_and_leave_nothing(valkey):
    limits = Limits(heartbeat=0.5, patience=5)
    async with Redis.from_url(valkey.url) as client:
        async with worker_with(valkey.url, Agent(words(40, every=0.05)), limits) as worker:
            assert await ask_many(worker, 100) == [[*words(40), Done()]] * 100
            assert (await client.info("clients"))["connected_clients"] <= 7
            await trio.sleep(2)
            assert await client.xlen("kakehi:relay:1:front") <= 1
        await trio.sleep(5)
        assert await client.dbsize() == 0


async def test_a_stalled_reader_holds_up_its_own_stream_only(valkey):
    flood, agent = Flood(), Agent(words(3))

    def handler(request, peer):
        return (flood if request.profile == "flood" else agent)(request, peer)

    async with worker_with(valkey.url, handler) as worker:
        stalled = worker.ask(Request("Hello", "flood"))
        async with stalled.open():
            await trio.sleep(1)
            assert await worker.ask("Hello").into(collect) == words(3)
            assert 0 < flood.sent < 7000


@pytest.mark.parametrize("front", ["front", "worker"])
async def test_a_worker_sends_a_turn_to_its_front_which_stops_it(valkey, front):
    agent = Agent(words(1000, every=0.1))

    async def work(sink):
        with pytest.raises(StreamCancelled):
            await Stream(agent.produce).into(sink)

    async with (
        node(valkey.url, "front") as (other, _),
        node(valkey.url, "worker") as (own, worker),
        trio.open_nursery() as tasks,
    ):
        tasks.start_soon(work, worker.remote(front).sink("turn 1"))
        async with {"front": other, "worker": own}[front].source("turn 1").open() as run:
            assert [await run.receive() for _ in range(3)] == words(3)
    assert agent.ended.is_set()


async def test_a_restarted_worker_does_not_answer_again(valkey):
    agent = Agent([*words(1), Wait(1000)])

    async def work(task_status):
        with trio.CancelScope() as scope:
            async with node(valkey.url, "worker", agent):
                task_status.started(scope)
                await trio.sleep_forever()

    async with node(valkey.url, "front") as (_, front), trio.open_nursery() as tasks:
        first = await tasks.start(work)
        async with front.remote("worker").ask("Hello").open() as run:
            await run.receive()
            first.cancel()
            await agent.ended.wait()
            second = await tasks.start(work)
            assert (await run.receive()).kind == "lost"
        await trio.sleep(0.5)
        second.cancel()
    assert len(agent.requests) == 1


async def test_an_entry_that_is_no_frame_is_passed_over(valkey):
    async with Redis.from_url(valkey.url) as client:
        await client.xadd("kakehi:relay:1:worker", {"other": "thing"})
        await client.xadd("kakehi:relay:1:worker", {"from": "front", "frames": "junk"})
    async with worker_with(valkey.url, Agent(words(3))) as worker:
        assert await worker.ask("Hello").into(collect) == words(3)


async def test_the_password_is_in_no_answer_or_error(tmp_path):
    with valkey_server(tmp_path, "--requirepass", "open-sesame-twice") as valkey:
        url = valkey.url.replace("//", "//:open-sesame-twice@")
        leak = from_messages([TextDelta("a open-sesame-twice b")])
        async with worker_with(url, lambda *_: leak) as worker:
            message = await worker.ask("Hello").into(final_message)
        with pytest.raises(KakehiError, match="Cannot use Valkey: Auth") as wrong:
            await node(url.replace("twice", "once"), "front").__aenter__()
    with pytest.raises(KakehiError, match="Cannot use Valkey: Connection") as down:
        await node(url, "front").__aenter__()
    assert message.text.endswith(" b")
    assert "sesame" not in f"{message.text} {wrong.value} {down.value}"


async def test_a_password_may_be_percent_encoded(tmp_path):
    with valkey_server(tmp_path, "--requirepass", "a/b@c%20") as valkey:
        url = valkey.url.replace("//", "//:a%2Fb%40c%2520@")
        async with worker_with(url, Agent(words(3))) as worker:
            assert await worker.ask("Hello").into(collect) == words(3)


@pytest.mark.parametrize("issued_to", ["127.0.0.1", "other.invalid"])
async def test_tls_checks_the_authority_and_the_name(tmp_path, monkeypatch, issued_to):
    authority, port, pem = trustme.CA(), free_port(), tmp_path / "server.pem"
    authority.issue_cert(issued_to).private_key_and_cert_chain_pem.write_to_path(pem)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    options = "--tls-port", port, "--tls-cert-file", pem, "--tls-key-file", pem

    async def usable(tls=None):
        try:
            async with (
                open_relay() as relay,
                open_valkey(relay, f"rediss://127.0.0.1:{port}", tls=tls),
            ):
                return True
        except KakehiError:
            return False

    with valkey_server(tmp_path, *options, "--tls-auth-clients", "no"):
        right = issued_to == "127.0.0.1"
        assert not await usable()
        assert await usable(ssl.create_default_context(cafile=tmp_path / "ca.pem")) == right
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
        assert await usable() == right
