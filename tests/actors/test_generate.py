import asyncio
import json
import logging
import ssl
import subprocess
import sys
from functools import partial

import httpx
import pytest
import trio
import trio.testing
import trustme
from attrs import evolve

from kakehi.actors.generate import THINKING_DROPPED, generate
from kakehi.pipeline import (
    Cancelled,
    Context,
    Finish,
    Start,
    StreamFailed,
    TextDelta,
    Usage,
    UserMessage,
    collect,
    final_message,
)
from kakehi.providers import Model, Options
from kakehi.providers.scripted import (
    Call,
    Cut,
    ErrorEvent,
    HttpError,
    Pause,
    Raw,
    Reply,
    ScriptedModel,
    Stall,
    Think,
    open_scripted,
)
from tests.providers.wires import KEY, ONCE, Said, anthropic, ask


async def test_three_named_actors_run_only_when_opened_and_as_often():
    server = ScriptedModel(["one", "two"])
    answer = generate(server.model, "hi")
    assert server.count == 0
    async with answer.open() as run:
        await collect(run)
        assert [actor.name for actor in run.report()] == ["http", "decoder", "translator"]
    assert (await answer.into(final_message)).text == "two"


@pytest.mark.parametrize(
    ("answer", "actor", "kind"),
    [
        (["so far", Cut()], "http", "truncated"),
        (["so far", Stall()], "http", "stall"),
        (["so far", ErrorEvent()], "translator", "overloaded"),
        (["so far", "x" * 999], "decoder", "too_large"),
    ],
)
async def test_a_failure_after_content_names_its_actor_and_is_not_retried(
    answer, actor, kind, autojump_clock
):
    server, seen = ScriptedModel([answer, "again"]), []
    with pytest.raises(StreamFailed) as caught:
        await read_into(seen, generate(server.model, "hi", Options(max_event_bytes=900)))
    assert (caught.value.failure.actor, caught.value.kind, server.count) == (actor, kind, 1)
    assert "".join(event.text for event in seen if isinstance(event, TextDelta)) == "so far"
    assert seen[-1].error.message == caught.value.message


async def read_into(seen, stream):
    async with stream.open() as run:
        async for event in run:
            seen.append(event)


@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        (Reply("hi", usage=Usage(5, 3)), Usage(5, 3)),
        (Reply("hi", Cut(), usage=Usage(5, 3)), Usage(5, 1)),
        (HttpError(400), Usage()),
    ],
)
async def test_usage_is_reported_once_however_the_call_ends(answer, expected):
    reports = []
    await ask(ScriptedModel([answer]).model, on_usage=reports.append)
    assert reports == [expected]


async def test_a_stop_closes_the_connection_and_reports_the_usage_so_far():
    reports = []
    async with open_scripted([Reply("hi", Stall(), usage=Usage(5, 3))]) as server:
        async with generate(server.model, "hi", on_usage=reports.append).open() as run:
            while not isinstance(await run.receive(), TextDelta):
                pass
            run.stop()
            assert await run.receive() == Cancelled()
        await trio.testing.wait_all_tasks_blocked(0.02)
        assert server.requests[0].left
    assert reports == [Usage(5, 1)]


async def test_a_stop_in_a_burst_leaves_nothing_to_warn_of():
    async with open_scripted(["word " * 3000]) as server:
        async with generate(server.model, "hi").open() as run:
            assert isinstance(await run.receive(), Start)
            await trio.testing.wait_all_tasks_blocked(0.02)
        assert run.report()[-1].items_out < 3000


async def test_retries_back_off_and_send_the_same_request(autojump_clock):
    server = ScriptedModel([HttpError(529), Raw([Cut()]), "at last"])
    assert (await ask(server.model, options=Options())).text == "at last"
    assert 0.75 * 1.5 <= trio.current_time() <= 1.5
    assert server.requests[0].body == server.requests[2].body


@pytest.mark.parametrize(
    ("refusal", "requests", "seconds"),
    [
        (HttpError(429, headers={"retry-after": "7"}), 3, 14),
        (HttpError(429, headers={"retry-after-ms": "1500", "retry-after": "7"}), 3, 3),
        (HttpError(429, headers={"retry-after": "3600"}), 1, 0),
        (HttpError(429, headers={"retry-after": "Fri, 01 Jan 2100 00:00:00 GMT"}), 1, 0),
        (HttpError(429, "You exceeded your quota: insufficient_quota"), 1, 0),
        (HttpError(500, headers={"x-should-retry": "false"}), 1, 0),
        (HttpError(400, headers={"x-should-retry": "true", "retry-after": "1"}), 3, 2),
        (HttpError(401), 1, 0),
    ],
)
async def test_the_server_decides_what_is_retried_and_when(
    refusal, requests, seconds, autojump_clock
):
    server = ScriptedModel(lambda _: refusal)
    assert refusal.message in (await ask(server.model, options=Options())).error.message
    assert (server.count, trio.current_time()) == (requests, seconds)


async def test_a_wait_for_a_retry_can_be_stopped(autojump_clock):
    server = ScriptedModel([HttpError(429, headers={"retry-after": "50"}), "late"])
    with trio.move_on_after(1):
        await ask(server.model, options=Options())
    await trio.sleep(100)
    assert server.count == 1


async def test_only_the_servers_silence_counts_as_a_stall(autojump_clock):
    slow = ScriptedModel([["a", Pause(9), " b", Pause(9), " c" * 2000]])
    async with generate(slow.model, "hi", Options(idle_timeout=10)).open() as run:
        await trio.sleep(1000)
        assert (await final_message(run)).text == "a b" + " c" * 2000


async def test_a_server_that_never_answers_is_a_stall(autojump_clock):
    async def hang(_):
        await trio.sleep_forever()

    async with httpx.AsyncClient(transport=httpx.MockTransport(hang)) as client:
        message = await ask(Model("m", base_url="http://127.0.0.1:1"), client=client)
    assert message.error.kind == "stall"


async def test_a_server_that_is_gone_is_named():
    async with open_scripted() as server:
        pass
    error = (await ask(server.model)).error
    assert error.kind == "connection"
    assert server.url.removeprefix("http://") in error.message
    assert "refused" in error.message


async def test_a_key_never_follows_a_redirect_nor_reaches_a_log(caplog):
    caplog.set_level(logging.DEBUG)
    async with open_scripted() as other, httpx.AsyncClient(follow_redirects=True) as client:
        async with open_scripted([HttpError(307, headers={"location": other.url})]) as server:
            error = (await ask(evolve(server.model, api_key=KEY), client=client)).error
        assert (error.kind, other.count) == ("bad_response", 0)
    assert other.url in error.message
    assert KEY not in caplog.text


async def test_a_bad_header_is_refused_without_being_quoted():
    async with open_scripted() as server:
        error = (await ask(server.model, options=Options(extra_headers={"x-key": "hush\nx"}))).error
    assert error.kind == "config"
    assert "hush" not in error.message


@pytest.mark.parametrize(("identity", "named"), [("", True), ("I am the client.", False)])
async def test_a_refused_token_names_the_identity_setting_unless_it_is_set(identity, named):
    model = evolve(ScriptedModel([HttpError(401)]).model, token=KEY, identity=identity)
    assert ("`identity`" in (await ask(model)).error.message) == named


async def test_a_rejected_signature_is_retried_once_without_thinking():
    rejection = HttpError(400, "messages.1.content.0: Invalid `signature` in `thinking` block")
    server = ScriptedModel([[Think("Hm."), "Yes."], rejection, "Fine.", *[rejection] * 3])
    context = Context([UserMessage("Well?"), await ask(server.model), UserMessage("And?")])
    events = await generate(server.model, context).into(collect)
    assert (events[0], events[-1].stop_reason) == (THINKING_DROPPED, "stop")
    assert ["Hm." in json.dumps(request.body) for request in server.requests[1:]] == [True, False]
    assert (await ask(server.model, context)).error.kind == "bad_signature"
    assert (await ask(server.model, "No thinking here.")).error.kind == "bad_signature"
    assert server.count == 6


@pytest.fixture(params=["plain", "tls"])
def tls(request, tmp_path, monkeypatch):
    if request.param == "plain":
        return None
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    return context


async def arrivals(script, tls, pace, clock):
    """When each event came, in virtual time, over a real socket."""
    clock.autojump_threshold = 0.004
    options = Options(connect_timeout=float("inf"), idle_timeout=float("inf"))
    async with (
        open_scripted([script], tls=tls) as server,
        generate(server.model, "hi", options).open(pace=pace) as run,
    ):
        return [(round(trio.current_time(), 3), event) async for event in run]


async def test_a_paced_reader_gets_the_first_text_at_once_and_the_rest_in_few_reads(
    tls, mock_clock
):
    script = [step for _ in range(40) for step in (Pause(0.025), " word")]
    events = await arrivals(script, tls, 1.0, mock_clock)
    times = [time for time, event in events if isinstance(event, TextDelta)]
    assert len(times) == 40
    assert times[0] == 0.025
    assert len(set(times)) < 10
    assert events[-1][0] <= 1.25


async def test_a_reader_with_no_pace_gets_each_event_at_once(tls, mock_clock):
    events = await arrivals(
        [step for _ in range(8) for step in (Pause(1), " word")], tls, None, mock_clock
    )
    assert [time for time, event in events if isinstance(event, TextDelta)] == [*range(1, 9)]


async def test_a_pace_does_not_throttle_a_fast_stream(tls, mock_clock):
    events = await arrivals(["first", Pause(1), " word" * 1500], tls, 1.0, mock_clock)
    assert sum(isinstance(event, TextDelta) for _, event in events) == 1501
    assert isinstance(events[-1][1], Finish)
    assert events[-1][0] <= 10  # A pause for each event would take 375 s.


async def test_an_untrusted_certificate_is_refused():
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    trustme.CA().issue_cert("127.0.0.1").configure_cert(context)
    async with open_scripted(tls=context) as server:
        error = (await ask(server.model, options=ONCE)).error
    assert (error.kind, server.count) == ("connection", 0)
    assert "certificate" in error.message


def test_the_scripted_model_serves_asyncio():
    async def main():
        async with open_scripted([Call("f", {"a": 1})]) as server:
            return await generate(server.model, "hi").into(final_message)

    assert asyncio.run(main()).tool_calls[0].arguments == {"a": 1}


def test_a_program_exits_with_no_warnings_of_open_sockets():
    program = """
import trio
from kakehi.actors.generate import generate
from kakehi.pipeline import final_message
from kakehi.providers.scripted import open_scripted

with open_scripted() as server:
    answer = generate(server.model, "Why *so*?")
    print(trio.run(answer.into, final_message).text)
    with answer.open() as run:
        list(run)
"""
    done = subprocess.run(
        [sys.executable, "-W", "error", "-c", program], capture_output=True, text=True
    )
    assert done.stderr == ""
    assert "scripted answer" in done.stdout
    assert r"> Why \*so\*?" in done.stdout


@pytest.mark.parametrize(("ending", "outcome"), [("close", "stop"), ("garbage", "error")])
@pytest.mark.parametrize("tls", ["tls"], indirect=True)
async def test_what_came_before_the_end_of_tls_is_kept(tls, ending, outcome):
    events = anthropic(Said(("one", " two")))

    async def answer(socket):
        stream = trio.SSLStream(socket, tls, server_side=True, https_compatible=True)
        request = b""
        while not request.endswith(b"}"):
            request += await stream.receive_some()
        await stream.send_all(b"HTTP/1.1 200 OK\r\n\r\n")
        await trio.testing.wait_all_tasks_blocked(0.01)
        stream.transport_stream = packet = trio.testing.MemorySendStream()
        for event in events if ending == "close" else events[:4]:
            await stream.send_all(event)
        junk = b"\x17\x03\x03\x00\x20" + bytes(32) if ending == "garbage" else b""
        await socket.send_all(packet.get_data_nowait() + junk)
        await trio.testing.wait_all_tasks_blocked(0.01)

    async with trio.open_nursery() as tasks:
        [listener] = await tasks.start(partial(trio.serve_tcp, answer, 0, host="127.0.0.1"))
        message = await ask(
            Model("m", base_url=f"https://127.0.0.1:{listener.socket.getsockname()[1]}")
        )
        tasks.cancel_scope.cancel()
    assert (message.text, message.stop_reason) == ("one two", outcome)


async def test_a_refusal_that_comes_before_the_request_is_read_is_heard(tls):
    async def refuse(socket):
        stream = trio.SSLStream(socket, tls, server_side=True) if tls else socket
        await stream.receive_some()
        await stream.send_all(b"HTTP/1.1 413 Too Large\r\ncontent-length: 0\r\n\r\n")
        await trio.testing.wait_all_tasks_blocked(0.01)

    async with trio.open_nursery() as tasks:
        [listener] = await tasks.start(partial(trio.serve_tcp, refuse, 0, host="127.0.0.1"))
        url = f"http{'s' if tls else ''}://127.0.0.1:{listener.socket.getsockname()[1]}"
        message = await ask(Model("m", base_url=url), "word " * 4_000_000, options=ONCE)
        tasks.cancel_scope.cancel()
    assert message.error.kind == "too_large"
