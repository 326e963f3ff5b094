"""Gemini, Vertex, Azure and Bedrock, with dummy credentials and servers on loopback."""

import hashlib
import hmac
import json

import pytest
import trustme
from attrs import evolve

from kakehi.pipeline import Context, ToolResult, ToolSpec, UserMessage
from kakehi.providers import Options, find_model
from kakehi.providers.bedrock.signing import aws_session
from kakehi.providers.gemini.vertex import default_credentials
from kakehi.providers.scripted import HttpError, Raw, open_scripted
from tests.providers.vendor_types import FITS
from tests.providers.wires import (
    BEDROCK,
    GEMINI,
    KEY,
    Said,
    ask,
    aws_message,
    bedrock,
    candidate,
    fake,
    gemini,
    play,
    responses,
    sse,
)

OK = Said(("ok",))
CALLING = Said(calls=(("a", "f", {}), ("b", "f", {})), stop="tool_use")


@pytest.fixture(autouse=True)
def forget_credentials():
    yield
    aws_session.cache_clear()
    default_credentials.cache_clear()


async def test_a_signature_goes_back_on_the_part_that_it_came_on():
    parts = [
        {"toolCall": {"id": "t"}, "thoughtSignature": "one"},
        {"text": "Hi", "thoughtSignature": "two"},
        {"text": "", "thoughtSignature": "three"},
    ]
    server = fake(GEMINI, sse(*map(candidate, parts), candidate(finishReason="STOP")), gemini(OK))
    await ask(server.model, Context([UserMessage("a"), await ask(server.model), UserMessage("b")]))
    assert server.requests[1].body["contents"][1] == {"role": "model", "parts": parts}


async def test_a_call_made_elsewhere_gets_googles_stand_in_signature():
    server = fake(GEMINI, gemini(OK), id="gemini-3-pro")
    await ask(server.model, Context([UserMessage("a"), await play(BEDROCK, bedrock(CALLING))]))
    parts = server.requests[0].body["contents"][1]["parts"]
    assert [p.get("thoughtSignature") for p in parts] == ["skip_thought_signature_validator", None]


@pytest.mark.parametrize(
    ("event", "outcome"),
    [
        ({"promptFeedback": {"blockReason": "SAFETY"}}, "refusal"),
        (candidate(finishReason="MALFORMED_FUNCTION_CALL"), "error"),
        (candidate(finishReason="OTHER"), "error"),
    ],
)
async def test_how_gemini_ends(event, outcome):
    assert (await play(GEMINI, sse(event))).stop_reason == outcome


async def test_gemini_is_not_finished_if_it_goes_on_after_saying_so():
    call = {"text": "b", "functionCall": {"name": "f"}}
    message = await play(
        GEMINI, sse(candidate({"text": "a"}, finishReason="STOP"), candidate(call))
    )
    assert (message.text, message.error.kind) == ("ab", "truncated")


async def test_vertex_trades_a_service_account_for_a_token_once(tmp_path, monkeypatch):
    grant = Raw([json.dumps({"access_token": KEY, "expires_in": 3600}).encode()])
    async with open_scripted([grant, Raw(gemini(OK)), Raw(gemini(OK))]) as server:
        key = trustme.CA(key_type=trustme.KeyType.RSA).private_key_pem.bytes().decode()
        account = {"type": "service_account", "client_email": "a@example.com", "private_key": key}
        account |= {"token_uri": f"{server.url}/token", "project_id": "p"}
        (tmp_path / "account.json").write_text(json.dumps(account))
        monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(tmp_path / "account.json"))
        monkeypatch.setenv("GOOGLE_CLOUD_PROJECT", "p")
        model = find_model("vertex/gemini-3-pro", base_url=server.url)
        assert [(await ask(model)).text for _ in range(2)] == ["ok", "ok"]
    assert server.requests[2].headers["authorization"] == f"Bearer {KEY}"
    assert server.requests[2].path == (
        "/v1beta1/projects/p/locations/global/publishers/google/models/gemini-3-pro"
        ":streamGenerateContent?alt=sse"
    )


async def test_azure_takes_its_key_in_its_own_header(monkeypatch):
    async with open_scripted([Raw(responses(OK))]) as server:
        monkeypatch.setenv("AZURE_OPENAI_ENDPOINT", server.url)
        monkeypatch.setenv("AZURE_OPENAI_API_KEY", KEY)
        assert (await ask(find_model("azure/mine"))).text == "ok"
    [request] = server.requests
    assert (request.path, request.headers["api-key"]) == ("/openai/v1/responses", KEY)
    assert "authorization" not in request.headers


async def test_bedrock_signs_what_it_sends_and_hides_its_session_token(monkeypatch):
    for name, value in {
        "ACCESS_KEY_ID": "dummy",
        "SECRET_ACCESS_KEY": "hush",
        "SESSION_TOKEN": KEY,
        "REGION": "eu-west-1",
    }.items():
        monkeypatch.setenv(f"AWS_{name}", value)
    async with open_scripted([HttpError(403, f"Expected x-amz-security-token:{KEY}")]) as server:
        error = (await ask(find_model("bedrock/v1:0", base_url=server.url))).error
    assert (error.kind, KEY in error.message) == ("auth", False)

    [request] = server.requests
    stamp, names = request.headers["x-amz-date"], ["host", "x-amz-date", "x-amz-security-token"]
    body = json.dumps(request.body, separators=(",", ":")).encode()
    lines = [
        "POST",
        request.path.replace("%", "%25"),
        "",
        *(f"{n}:{request.headers[n]}" for n in names),
    ]
    canonical = "\n".join([*lines, "", ";".join(names), hashlib.sha256(body).hexdigest()])
    scope = [stamp[:8], "eu-west-1", "bedrock", "aws4_request"]
    to_sign = [
        "AWS4-HMAC-SHA256",
        stamp,
        "/".join(scope),
        hashlib.sha256(canonical.encode()).hexdigest(),
    ]
    signature = b"AWS4hush"
    for text in (*scope, "\n".join(to_sign)):
        signature = hmac.digest(signature, text.encode(), "sha256")
    assert request.path == "/model/v1%3A0/converse-stream"
    assert request.headers["authorization"].endswith(f"Signature={signature.hex()}")


async def test_bedrock_without_credentials_says_what_to_set():
    model = evolve(fake(BEDROCK).model, api_key="", provider="bedrock")
    assert "AWS_BEARER_TOKEN_BEDROCK" in (await ask(model)).error.message


@pytest.mark.parametrize("at", [3, 6, 20, -1])
async def test_a_damaged_message_is_an_error(at):
    body = list(map(bytearray, bedrock(Said(("one", "two")))))
    body[2][at] ^= 1
    message = await play(BEDROCK, list(map(bytes, body)))
    assert (message.text, message.error.kind) == ("one", "bad_response")


async def test_a_null_beside_a_calls_arguments_does_not_hide_them():
    body = bedrock(CALLING)
    delta = {"text": None, "toolUse": {"input": '{"x": 1}'}}
    body[2:4] = [aws_message("contentBlockDelta", {"contentBlockIndex": 0, "delta": delta})]
    assert (await play(BEDROCK, body)).tool_calls[0].arguments == {"x": 1}


async def test_bedrock_is_told_of_past_calls_in_words_when_it_may_not_call_tools():
    server = fake(BEDROCK, bedrock(CALLING), bedrock(OK))
    history = [UserMessage("a"), await ask(server.model), ToolResult("a", "f", "found")]
    await ask(
        server.model, Context(history, tools=[ToolSpec("f", "", {})]), Options(tool_choice="none")
    )
    body = server.requests[1].body
    assert FITS[BEDROCK](body)
    assert "found" in json.dumps(body)
    assert not any(word in json.dumps(body) for word in ("toolConfig", "toolUse", "toolResult"))
