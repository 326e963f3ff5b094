"""Whole responses with their expected readings: our own faults, and recordings of the services."""

import json
from pathlib import Path

import pytest

from kakehi.pipeline import (
    AssistantMessage,
    Context,
    Opaque,
    Text,
    Thinking,
    ToolCall,
    ToolResult,
    ToolSpec,
    UserMessage,
    dump_history,
    load_history,
)
from kakehi.providers import Model, Options, find_api
from kakehi.providers.request import encode
from kakehi.providers.scripted import Raw
from tests.providers.wires import ANTHROPIC, CHAT, GEMINI, RESPONSES, play, thinking_of

HERE = Path(__file__).parent
RECORDED = HERE.parents[2] / "shared" / "streams" / "recorded"


def cases(*patterns):
    files = sorted(file for folder, name in patterns for file in folder.glob(f"*/{name}"))
    return pytest.mark.parametrize(
        "folder", [pytest.param(f.parent, id=f.parent.name) for f in files]
    )


def load(folder, name):
    return json.loads((folder / name).read_bytes())


async def replay(folder, size=10**9):
    case, body = load(folder, "case.json"), next(folder.glob("body.*")).read_bytes()
    chunks = [body[at : at + size] for at in range(0, len(body), size)]
    headers = {"content-type": case["content_type"]}
    return await play(case["api"], Raw(chunks, case["status"], headers))


@cases((HERE / "faults", "case.json"), (RECORDED, "case.json"))
async def test_a_response_is_read_as_expected(folder):
    expected = load(folder, "case.json")["expect"]
    message = await replay(folder)
    found = {
        "outcome": message.stop_reason,
        "text": message.text,
        "thinking": thinking_of(message),
        "tool_calls": [
            {"name": c.name, "arguments": c.arguments} for c in message.tool_calls if c.complete
        ],
        "usage": {"input": message.usage.input, "output": message.usage.output},
    }
    assert expected.pop("error_mentions", "") in (message.error.message if message.error else "")
    assert {name: found[name] for name in expected} == expected
    assert load_history(dump_history([message])) == [message]
    cut = await replay(folder, 1 + next(folder.glob("body.*")).stat().st_size // 500)
    assert (cut.text, len(cut.content), cut.usage, cut.error) == (
        message.text,
        len(message.content),
        message.usage,
        message.error,
    )


def text_of(content):
    return content if isinstance(content, str) else "".join(part["text"] for part in content or ())


def from_anthropic(body):
    def block(b):
        if b["type"] == "tool_use":
            return ToolCall(b["id"], b["name"], b["input"])
        return Text(b["text"]) if b["type"] == "text" else Opaque(b)

    for turn in body["messages"]:
        if turn["role"] == "assistant":
            yield tuple(map(block, turn["content"]))
        elif turn["content"][0]["type"] == "tool_result":
            yield from (
                ToolResult(r["tool_use_id"], "", text_of(r["content"])) for r in turn["content"]
            )
        else:
            yield UserMessage([part["text"] for part in turn["content"]])


def from_chat(body):
    for turn in body["messages"]:
        if turn["role"] == "assistant":
            calls = [(c["id"], c["function"]) for c in turn.get("tool_calls", ())]
            text = Text(text_of(turn.get("content")))
            yield text, *(ToolCall(i, f["name"], json.loads(f["arguments"])) for i, f in calls)
        elif turn["role"] == "tool":
            yield ToolResult(turn["tool_call_id"], "", turn["content"])
        elif turn["role"] == "user":
            yield UserMessage(text_of(turn["content"]))


def from_responses(body):
    blocks = []
    for item in body["input"]:
        kind = item.get("role") or item["type"]
        if kind in ("user", "function_call_output"):
            yield tuple(blocks)
            blocks = []
            yield (
                UserMessage(item["content"])
                if kind == "user"
                else ToolResult(item["call_id"], "", item["output"])
            )
        elif kind == "function_call":
            native = {key: item[key] for key in item.keys() & {"namespace"}}
            blocks.append(
                ToolCall(item["call_id"], item["name"], json.loads(item["arguments"]), True, native)
            )
        elif kind == "reasoning":
            blocks.append(Thinking(text_of(item["content"]), {"id": item["id"], "raw": True}))
        else:
            blocks.append(Text(text_of(item["content"])) if kind == "assistant" else Opaque(item))
    yield tuple(blocks)


def from_gemini(body):
    for turn in body["contents"]:
        for part in turn["parts"]:
            if call := part.get("functionCall"):
                yield (ToolCall(call["id"], call["name"], call["args"]),)
            elif result := part.get("functionResponse"):
                yield ToolResult(result["id"], result["name"], result["response"]["return_value"])
            else:
                yield UserMessage(part["text"]) if turn["role"] == "user" else (Text(part["text"]),)


SCHEMA_FIELDS = ("input_schema", "parameters", "parametersJsonSchema", "parameters_json_schema")
READERS = {
    ANTHROPIC: ("messages", from_anthropic),
    CHAT: ("messages", from_chat),
    RESPONSES: ("input", from_responses),
    GEMINI: ("contents", from_gemini),
}


def essence(value):
    """A request's turns, less what the API leaves to the client's taste."""
    if isinstance(value, list):
        return list(map(essence, value))
    if not isinstance(value, dict):
        return value
    found = {key: essence(item) for key, item in value.items() if item not in (None, "")}
    if isinstance(found.get("arguments"), str):
        found["arguments"] = json.loads(found["arguments"])
    if found.get("type") == "function_call":
        found.pop("id", None)
    if found.get("type") == "message":
        del found["type"]
    if "response" in found:
        found["response"] = list(found["response"].values())
    return found


def system_of(body):
    first = body.get("messages", [{}])[0]
    found = first["content"] if first.get("role") == "system" else body.get("instructions")
    return text_of(found or body.get("system") or body.get("systemInstruction", {}).get("parts"))


def tools_of(body):
    """The client's own tools, from any API's request."""
    for tool in body.get("tools", ()):
        for one in tool.get("functionDeclarations") or [tool.get("function", tool)]:
            schemas = [one[name] for name in SCHEMA_FIELDS if name in one]
            if schemas and "name" in one:
                yield ToolSpec(one["name"], one.get("description") or "", schemas[0])


@cases((RECORDED, "request.json"))
def test_a_recorded_conversation_is_sent_as_the_service_accepted_it(folder):
    api, accepted = load(folder, "case.json")["api"], load(folder, "request.json")
    field, read = READERS[api]
    messages = [
        AssistantMessage(m, api=api, model="m") if isinstance(m, tuple) else m
        for m in read(accepted)
    ]
    context = Context(messages, system_of(accepted), tools_of(accepted))
    choice = accepted.get("tool_choice") if context.tools else None
    options = Options(
        cache="none", tool_choice=choice["type"] if choice and api == ANTHROPIC else choice
    )
    ours = json.loads(encode(find_api(api).build(Model("m", api), context, options).body))
    assert essence(ours[field]) == essence(accepted[field])
    assert (system_of(ours), tuple(tools_of(ours))) == (context.system, context.tools)
    assert (ours.get("stream"), ours.get("tool_choice")) == (accepted.get("stream"), choice)
