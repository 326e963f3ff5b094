"""What holds whether or not the messages are serialised."""

import pytest
import trio

from kakehi.actors.relay import Limits, Peer, Request, open_relay
from kakehi.pipeline import (
    BREAK,
    Cancelled,
    Done,
    ErrorInfo,
    Failed,
    Finish,
    KakehiError,
    Stream,
    StreamCancelled,
    StreamFailed,
    TextDelta,
    collect,
    final_message,
)
from kakehi.testkit import Wait, all_messages, from_messages
from tests.actors.relay.rig import Agent, Flood, Network, words

KEY = "sk-ant-api03-" + "a1B2" * 24


@pytest.fixture(params=["in process", "encoded"])
async def reach(request, nursery):
    def reach(relay, peer=Peer("tester", None)):
        if request.param == "in process":
            return relay.local(peer)
        return Network(relay, nursery, peer=peer).remote()

    return reach


async def ending_of(stream):
    return (await stream.into(all_messages))[-1]


async def test_an_answer_arrives_with_its_breaks_at_once(reach, autojump_clock):
    script = [*words(3000), BREAK, Finish("stop")]
    agent, request = Agent(script), Request("Hello", "poet", "chat 1", "ann")
    async with open_relay(agent, name="far") as relay:
        assert await reach(relay).ask(request).into(all_messages) == [*script, Done()]
    assert trio.current_time() == 0
    assert agent.requests == [Request("Hello", "poet", "chat 1", "ann", ("far/poet",), request.id)]
    assert agent.peers == [Peer("tester", None)]


async def test_in_process_nothing_is_serialised(autojump_clock):
    item = object()
    async with open_relay(Agent([item])) as relay:
        assert await relay.local().ask("Hello").into(collect) == [item]


async def test_a_stop_reaches_the_far_generation_at_once(reach, autojump_clock):
    agent = Agent(words(100, every=1))
    async with open_relay(agent) as relay:
        async with reach(relay).ask("Hello").open() as run:
            await run.receive()
            run.stop()
            assert await run.receive() == Cancelled()
        await agent.ended.wait()
    assert trio.current_time() == 0


async def test_a_reader_that_waits_holds_the_generation_back(reach, autojump_clock):
    flood = Flood()
    async with open_relay(flood) as relay, reach(relay).ask("Hello").open() as run:
        await trio.sleep(30)
        held = flood.sent
        await trio.sleep(30)
        assert flood.sent == held < 7000
        for _ in range(2 * held):
            await run.receive()


async def test_the_pace_travels_back(reach, autojump_clock):
    agent = Agent(words(10, every=0.1))
    async with open_relay(agent) as relay, reach(relay).ask("Hello").open(pace=1) as run:
        await run.receive()
        assert agent.out.pace == 1
        run.pace = 0.25
        await trio.sleep(0.25)
        assert agent.out.pace == 0.25


async def test_an_id_is_answered_once_within_the_retention(reach, autojump_clock):
    agent, request = Agent(words(1)), Request("Hello")
    async with open_relay(agent) as relay:
        assert await ending_of(reach(relay).ask(request)) == Done()
        await trio.sleep(599)
        assert (await ending_of(reach(relay).ask(request))).kind == "repeated"
        assert len(agent.requests) == 1
        await trio.sleep(2)
        assert await ending_of(reach(relay).ask(request)) == Done()


async def test_a_stopped_id_stays_stopped(reach, autojump_clock):
    agent, request = Agent(words(9, every=1)), Request("Hello")
    async with open_relay(agent) as relay:
        async with reach(relay).ask(request).open() as run:
            await run.receive()
        assert await ending_of(reach(relay).ask(request)) == Cancelled()
    assert len(agent.requests) == 1


async def test_one_peer_cannot_read_or_stop_the_id_of_another(reach, autojump_clock):
    def greet(request, peer):
        return from_messages([TextDelta(peer.name + "!"), Wait(10)])

    request = Request("Hello", id="same")
    async with (
        open_relay(greet) as relay,
        reach(relay, Peer("ann", None)).ask(request).open() as ann,
    ):
        async with reach(relay, Peer("bob", None)).ask(request).open() as bob:
            assert await bob.receive() == TextDelta("bob!")
        assert await all_messages(ann) == [TextDelta("ann!"), Done()]


async def test_a_peer_keeps_to_its_profiles_and_sources(reach, autojump_clock):
    agent = Agent([])
    async with open_relay(agent) as relay:
        remote = reach(relay, Peer("ann", ["poet"]))
        assert (await ending_of(remote.ask(Request("Hello", "admin")))).kind == "forbidden"
        assert agent.requests == []
        assert await ending_of(remote.ask(Request("Hello", "poet"))) == Done()
        with pytest.raises(StreamFailed, match="may not use 'admin'"):
            await from_messages([]).into(remote.sink("admin"))


async def test_a_busy_peer_is_refused_and_may_ask_again(reach, autojump_clock):
    request = Request("Hello")
    async with open_relay(Agent(words(2, every=1)), limits=Limits(streams=1)) as relay:
        async with reach(relay).ask("First").open() as run:
            await run.receive()
            assert (await ending_of(reach(relay).ask(request))).kind == "busy"
            assert await ending_of(reach(relay, Peer("other", None)).ask(request)) == Done()
        await trio.sleep(1)
        assert await ending_of(reach(relay).ask(request)) == Done()


async def test_ids_are_not_forgotten_to_make_room(reach, autojump_clock):
    async with open_relay(Agent([]), limits=Limits(remembered=2)) as relay:
        kinds = []
        for pause in (1, 1, 600, 1):
            kinds.append(getattr(await ending_of(reach(relay).ask("Hello")), "kind", "done"))
            await trio.sleep(pause)
    assert kinds == ["done", "done", "busy", "done"]


async def test_a_chain_of_agents_ends_at_the_hop_limit(reach, autojump_clock):
    heard = []

    def pass_on(request, peer):
        heard.append(request.message.text)
        return reach(relay).ask(request.onward(request.message, f"p{len(heard)}"))

    async with open_relay(pass_on) as relay:
        ending = await ending_of(reach(relay).ask("x" * 9000))
    assert (ending.kind, heard) == ("hop_limit", ["x" * 9000] * 4)


async def test_two_relays_that_ask_each_other_stop_at_the_loop(reach, autojump_clock):
    heard = []

    def ask(other):
        def handler(request, peer):
            heard.append(request.trail)
            return reach(other()).ask(request.onward("And you?"))

        return handler

    async with open_relay(ask(lambda: b), name="a") as a, open_relay(ask(lambda: a), name="b") as b:
        ending = await ending_of(reach(a).ask("Hello"))
    assert (ending.kind, heard) == ("loop", [("a/default",), ("a/default", "b/default")])


async def test_secrets_do_not_cross(reach, autojump_clock):
    script = [TextDelta(KEY[:20]), Wait(1), TextDelta(KEY[20:] + " ."), Failed("m", "auth", KEY)]
    async with open_relay(Agent(script)) as relay:
        message = await reach(relay).ask("Hello").into(final_message)
    assert message.text.endswith(" .")
    assert message.error.kind == "auth"
    assert "a1B2" not in repr(message)


async def test_an_exception_stays_on_its_side(reach, caplog, autojump_clock):
    async def crash(out):
        await out.send(Finish("error", error=ErrorInfo("crash", "/srv/private")))
        raise OSError("/srv/private")

    async with open_relay(lambda *_: Stream(crash)) as relay:
        finish, ending = await reach(relay).ask("Hello").into(all_messages)
    assert (ending.actor, ending.kind, ending.cause) == ("crash", "crash", None)
    assert "private" not in repr((finish, ending))
    assert "OSError: /srv/private" in caplog.text


@pytest.mark.parametrize(
    ("error", "kind"), [(KakehiError("no_profile", "Who?"), "no_profile"), (KeyError(), "crash")]
)
async def test_a_handler_that_raises_fails_only_its_request(reach, error, kind, autojump_clock):
    def handler(request, peer):
        if request.profile == "bad":
            raise error
        return from_messages([])

    async with open_relay(handler) as relay:
        ending = await ending_of(reach(relay).ask(Request("Hello", "bad")))
        assert (ending.actor, ending.kind, ending.cause) == ("handler", kind, None)
        assert await ending_of(reach(relay).ask("Hello")) == Done()


async def test_a_relay_without_a_handler_refuses_requests(reach, autojump_clock):
    async with open_relay() as relay:
        assert (await ending_of(reach(relay).ask("Hello"))).kind == "unavailable"


async def test_draining_finishes_answers_and_starts_no_more(reach, autojump_clock):
    async with (
        open_relay(Agent(words(5, every=1))) as relay,
        reach(relay).ask("Hello").open() as run,
    ):
        await run.receive()
        await relay.drain()
        assert trio.current_time() == 5
        assert (await ending_of(reach(relay).ask("Hello"))).kind == "unavailable"
        assert await collect(run) == words(5)[1:]


async def test_a_relay_that_closes_fails_its_answers(reach, nursery, autojump_clock):
    endings = []

    async def ask(remote):
        endings.append(await ending_of(remote.ask("Hello")))

    async with open_relay(Agent(words(100, every=1))) as relay:
        nursery.start_soon(ask, reach(relay))
        await trio.sleep(2)
    await trio.sleep(0.1)
    assert [ending.kind for ending in endings] == ["lost"]


async def outcome_of(stream, sink, outcomes):
    try:
        outcomes.append(await stream.into(sink) or "done")
    except KakehiError as error:
        outcomes.append(error.kind)


async def test_sinks_wait_for_their_source_and_take_turns(reach, autojump_clock):
    outcomes = []
    async with open_relay() as relay, trio.open_nursery() as tasks:
        for name in "ab":
            stream = from_messages([name, Wait(1), BREAK, name])
            tasks.start_soon(outcome_of, stream, reach(relay).sink("log"), outcomes)
        await trio.sleep(10)
        got = [await relay.source("log").into(all_messages) for _ in "ab"]
    assert sorted(got) == [["a", BREAK, "a", Done()], ["b", BREAK, "b", Done()]]
    assert outcomes == ["done", "done"]


async def test_a_sink_masks_secrets_and_learns_the_pace(reach, autojump_clock):
    agent = Agent([TextDelta(KEY + " "), *words(3, every=1)])
    async with open_relay() as relay, trio.open_nursery() as tasks:
        tasks.start_soon(Stream(agent.produce).into, reach(relay).sink("log"))
        async with relay.source("log").open(pace=2) as run:
            message = await final_message(run)
        assert agent.out.pace == 2
    assert message.text.endswith(" 0 1 2 ")
    assert "a1B2" not in message.text


async def test_a_sink_masks_a_secret_in_bare_strings(reach, autojump_clock):
    async with open_relay() as relay, trio.open_nursery() as tasks:
        stream = from_messages(["A ", KEY[:9], Wait(1), KEY[9:], " ok"])
        tasks.start_soon(stream.into, reach(relay).sink("log"))
        assert await relay.source("log").into(all_messages) == ["A ", "[hidden] ok", Done()]


async def test_a_sink_with_no_source_gives_up(reach, autojump_clock):
    async with open_relay() as relay:
        with pytest.raises(StreamFailed, match="silent for 60 s"):
            await from_messages([]).into(reach(relay).sink("nobody"))


async def test_a_source_stopped_early_stops_the_sink_that_comes_later(reach, autojump_clock):
    async with open_relay() as relay:
        async with relay.source("turn").open():
            await trio.sleep(1)
        with pytest.raises(StreamCancelled):
            await from_messages([Wait(1000)]).into(reach(relay).sink("turn"))
    assert trio.current_time() == 1


async def test_stopping_a_sink_does_not_queue_behind_a_slow_source(reach, autojump_clock):
    async with open_relay() as relay, relay.source("log").open() as far:
        async with Stream(Flood().produce).open() as run, trio.open_nursery() as tasks:

            async def stop():
                await trio.sleep(1)
                run.stop()

            tasks.start_soon(stop)
            with pytest.raises(StreamCancelled):
                await reach(relay).sink("log")(run)
        assert trio.current_time() == 1
        assert (await all_messages(far))[-1] == Cancelled()


async def test_a_later_attempt_displaces_an_earlier_one(reach, autojump_clock):
    outcomes = []

    def start(attempt, script):
        sink = reach(relay).sink("turn", attempt=attempt)
        tasks.start_soon(outcome_of, from_messages(script), sink, outcomes)

    async with open_relay() as relay, trio.open_nursery() as tasks:
        start(1, ["first", Wait(1000)])
        async with relay.source("turn").open() as run:
            assert await run.receive() == "first"
            start(3, ["third", Wait(5)])
            assert (await run.receive()).kind == "displaced"
        async with relay.source("turn").open() as run:
            assert await run.receive() == "third"
            start(2, ["second"])
            assert await run.receive() == Done()
    assert outcomes == ["displaced", "displaced", "done"]


async def test_a_source_is_open_once_at_a_time(autojump_clock):
    async with open_relay() as relay, relay.source("log").open():
        await trio.sleep(1)
        assert (await ending_of(relay.source("log"))).kind == "repeated"


@pytest.mark.parametrize("id", ["", "a" * 201, "a\nb", "\ud800"], ids=range(4))
def test_a_bad_id_is_refused(id):
    with pytest.raises(KakehiError, match="1 to 200 printable"):
        Request("Hello", id=id)
