"""Signal, through signal-cli's HTTP daemon.

Signal allows few edits of a message and shows each one, so answers go out as whole messages.
"""

import json
from base64 import b64decode
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any, Final

import httpx
from attrs import frozen

from kakehi.pipeline import DisplayEvent, Image, Json, KakehiError, SSEDecoder

from .adapter import (
    Address,
    Capabilities,
    Outcome,
    Rate,
    Refused,
    Rendered,
    Send,
    Throttled,
    Typing,
    Unknown,
    Write,
    Written,
)
from .http import Api, Reply, open_api
from .images import as_image, check_size
from .inbound import Attachment, Incoming, Receiver
from .spans import Styler

LIMIT: Final = 2000
"""Bytes of UTF-8. A longer text would become an attachment."""

_CAPABILITIES = Capabilities(
    LIMIT, can_edit=False, can_delete=False, typing_seconds=15, chat_rate=Rate(1, 1)
)
_STYLES = {
    "bold": "BOLD",
    "italic": "ITALIC",
    "quote": "ITALIC",
    "strike": "STRIKETHROUGH",
    "code": "MONOSPACE",
    "pre": "MONOSPACE",
}
_RATE_LIMIT, _IO_ERROR, _INTERNAL_ERROR = -5, -3, -32603
_MENTION = "\ufffc"

_style = Styler(links=False)


@frozen
class SignalSettings:
    account: str
    """The bot's phone number, such as +15550100."""
    api_url: str = "http://127.0.0.1:8080"

    def secrets(self) -> list[str]:
        return []

    @asynccontextmanager
    async def open(
        self, name: str = "signal", *, client: httpx.AsyncClient | None = None
    ) -> AsyncIterator["Signal"]:
        async with open_api("signal-cli", self.api_url, client) as api:
            yield Signal(name, api, self.account)


class Signal:
    def __init__(self, name: str, api: Api, account: str) -> None:
        self._name = name
        self._api = api
        self._account = account

    def capabilities(self, to: Address) -> Capabilities:
        return _CAPABILITIES

    def render(self, markdown: str, *, plain: bool = False) -> Rendered:
        styled = _style(markdown, plain=plain)
        body: Json = {"message": styled.text}
        if styles := [
            f"{s.start}:{s.end - s.start}:{_STYLES[s.style]}" for s in styled.utf16_spans()
        ]:
            body["textStyle"] = styles
        return Rendered(body, len(styled.text.encode(errors="replace")))

    def describe(self, event: DisplayEvent, line: str) -> str:
        return line

    async def write(self, to: Address, write: Write) -> Outcome:
        match write:
            case Send(content):
                method, params = "send", content.body
                if to.reply_to.isdecimal() and to.user:
                    params = params | {"quoteTimestamp": int(to.reply_to), "quoteAuthor": to.user}
            case Typing(on):
                method, params = "sendTyping", {"stop": not on}
            case _:
                return Refused("unsupported")
        # A group's id is padded base64.
        where = {"groupId": to.chat} if to.chat.endswith("=") else {"recipient": [to.chat]}
        reply = await self._api.attempt(
            "POST", "/api/v1/rpc", self._request(method, params | where)
        )
        return _outcome(write, reply) if isinstance(reply, Reply) else reply

    async def listen(self, receiver: Receiver) -> None:
        """The daemon has no acknowledgement or replay: a message is offered once."""
        await self.check()
        decoder, query = SSEDecoder(), {"account": self._account}
        try:
            # It sends a comment every 15 s.
            async with self._api.stream("GET", "/api/v1/events", None, query, 60) as (_, chunks):
                async for chunk in chunks:
                    for event in decoder.feed(chunk):
                        if incoming := _read(self._name, self._account, json.loads(event.data)):
                            await receiver.accept(incoming)
        except (httpx.HTTPError, json.JSONDecodeError) as error:
            words = f"signal-cli's events broke off: {type(error).__name__}."
            raise KakehiError("network", words) from error
        raise KakehiError("network", "signal-cli stopped sending events.")

    async def download(self, attachment: Attachment) -> Image:
        params = json.loads(attachment.reference)
        check_size(params.pop("size"))
        return as_image(b64decode((await self._call("getAttachment", params))["data"]))

    async def check(self) -> str:
        await self._call("listGroups", {})  # Any call that needs the account would do.
        return self._account

    def _request(self, method: str, params: Json) -> Json:
        params = params | {"account": self._account}
        return {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}

    async def _call(self, method: str, params: Json) -> Any:
        reply = await self._api.ask("POST", "/api/v1/rpc", self._request(method, params))
        if "result" not in (body := reply.body):
            raise self._api.error(reply, body.get("error", {}).get("message"))
        return body["result"]


def _outcome(write: Write, reply: Reply) -> Outcome:
    # There is one result for each recipient. If any has it, another try would repeat it there.
    match reply.body:
        case {"result": {"timestamp": sent, "results": list(results)}}:
            if not results or "SUCCESS" in _values(results, "type"):
                return Written(str(sent))
            return _refusal(reply, None, "", results)
        case {"result": _} if isinstance(write, Typing):
            return Written()
        case {"error": {"code": code, "data": {"response": {"results": list(results)}}}}:
            return _refusal(reply, code, "", results)
        case {"error": {"code": code, "message": words}}:
            return _refusal(reply, code, words, [])
    return reply.failure()


def _refusal(reply: Reply, code: object, words: object, results: list[Any]) -> Outcome:
    kinds = _values(results, "type")
    if "RATE_LIMIT_FAILURE" in kinds or code == _RATE_LIMIT:
        waits = map(reply.wait, _values(results, "retryAfterSeconds"))
        return Throttled(max(waits, default=60), whole_account=True)
    detail = reply.explain(words or kinds)
    in_doubt = "NETWORK_FAILURE" in kinds or code in (_IO_ERROR, _INTERNAL_ERROR)
    return Unknown(detail) if in_doubt else Refused("fatal", detail)


def _values(results: list[Any], key: str) -> list[object]:
    return [each[key] for each in results if isinstance(each, dict) and each.get(key)]


def _read(name: str, me: str, event: Json) -> Incoming | None:
    envelope = event.get("envelope", {})
    message = envelope.get("dataMessage")  # Edits, receipts and typing come under other keys.
    # A person may hide their number.
    user = envelope.get("sourceNumber") or envelope.get("sourceUuid")
    if not message or not user or user == me:
        return None
    group = (message.get("groupInfo") or {}).get("groupId")
    where = {"groupId": group} if group else {"recipient": user}
    images = tuple(
        Attachment(json.dumps(where | {"id": file["id"], "size": file.get("size") or 0}), kind)
        for file in message.get("attachments", ())
        if (kind := str(file.get("contentType"))).startswith("image/")
    )
    text = message.get("message") or ""
    mentions = sorted(message.get("mentions", ()), key=lambda mention: mention["start"])
    for mention in mentions:
        label = "" if mention.get("number") == me else f"@{mention.get('name')}"
        text = text.replace(_MENTION, label, 1)
    if not (text.strip() or images):
        return None
    named = [mention.get("number") for mention in mentions]
    quoted = (message.get("quote") or {}).get("authorNumber")
    sent = str(message["timestamp"])
    return Incoming(
        f"{envelope.get('sourceUuid') or user}:{sent}",
        Address(name, group or user, "", sent if group else "", private=not group, user=user),
        text.strip(),
        user_name=envelope.get("sourceName") or "",
        attachments=images,
        addressed=not group or me in (*named, quoted),
    )
