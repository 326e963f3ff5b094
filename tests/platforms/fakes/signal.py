"""signal-cli's HTTP daemon, in multi-account mode."""

import json
from base64 import b64encode

from starlette.responses import JSONResponse, Response, StreamingResponse
from starlette.routing import Route

from kakehi.platforms import Address
from kakehi.platforms.signal import SignalSettings
from tests.platforms.fakes.fake import Fake, units

BOT = "+15550100"
USER = "+15550123"
GROUP = "Z3JvdXA="

KNOWN = {"account", "recipient", "groupId", "message", "textStyle", "stop"}
KNOWN |= {"quoteTimestamp", "quoteAuthor"}
STYLES = {"BOLD", "ITALIC", "SPOILER", "STRIKETHROUGH", "MONOSPACE"}


def ok(result):
    return JSONResponse({"jsonrpc": "2.0", "id": 1, "result": result})


def error(code, message, *results):
    data = {"response": {"results": list(results), "timestamp": 1}} if results else None
    body = {"code": code, "message": message, "data": data}
    return JSONResponse({"jsonrpc": "2.0", "id": 1, "error": body})


class FakeSignal(Fake):
    """As with `--receive-mode=manual`, messages wait until someone listens."""

    environment = {}  # noqa: RUF012
    to = Address("signal", USER, private=True, user=USER)

    def __init__(self, **options):
        routes = [
            Route("/api/v1/rpc", self._rpc, methods=["POST"]),
            Route("/api/v1/events", self._events),
        ]
        super().__init__(routes, **options)
        self._waiting = []

    def settings(self):
        return SignalSettings(BOT, self.api_url)

    def say(self, text=None, *, user=USER, chat=None, image=None, **more):
        """A person sends a message, to the group `chat` if there is one. Returns its time."""
        message = {"timestamp": next(self._ids), "message": text or None}
        if chat:
            message["groupInfo"] = {"groupId": chat, "type": "DELIVER"}
        if image:
            self.files[id := f"{message['timestamp']}.png"] = image
            message["attachments"] = [{"id": id, "contentType": "image/png", "size": len(image)}]
        self.deliver(user, dataMessage=message | more)
        return message["timestamp"]

    def deliver(self, user, **envelope):
        source = {"sourceNumber": user, "sourceUuid": f"uuid-of-{user}", "sourceName": "User"}
        self._waiting.append({"account": BOT, "envelope": source | envelope})
        self._notify()

    def _throttled(self, seconds):
        result = {"type": "RATE_LIMIT_FAILURE", "retryAfterSeconds": seconds}
        return error(-5, "Failed to send message due to rate limiting", result)

    async def _events(self, request):
        assert request.query_params["account"] == BOT

        async def events():
            yield ":\n"
            while await self._wait_for(lambda: self._waiting):
                yield f"event:receive\ndata:{json.dumps(self._waiting.pop(0))}\n\n"

        return StreamingResponse(events(), media_type="text/event-stream")

    async def _rpc(self, request):
        if not request.headers["content-type"].startswith("application/json"):
            return Response(status_code=415)
        call = await request.json()
        assert call["jsonrpc"] == "2.0"
        assert "id" in call, "A notification gets no answer"
        params = call["params"]
        if params.get("account") != BOT:
            return error(-32602, "Specified account does not exist")
        if call["method"] == "listGroups":
            return ok([])
        assert ("recipient" in params) != ("groupId" in params)
        if call["method"] == "getAttachment":
            return ok({"data": b64encode(self.files[params["id"]]).decode()})
        assert params.keys() <= KNOWN
        kind = {"send": "send", "sendTyping": "typing"}[call["method"]]
        chat = params.get("groupId") or params["recipient"][0]
        return await self._write(kind, chat, params, lambda: self._land(kind, chat, params))

    def _land(self, kind, chat, params):
        timestamp = next(self._ids)
        if kind == "send":
            text = params["message"]
            if not text:
                return error(-1, "Sending empty message is not allowed")
            assert len(text.encode()) <= 2000, "It would become an attachment"
            for start, length, style in (each.split(":") for each in params.get("textStyle", ())):
                assert style in STYLES
                assert 0 <= int(start) < int(start) + int(length) <= units(text)
            self._post(timestamp, chat, "", text.strip(), params)
        return ok({"timestamp": timestamp, "results": [{"type": "SUCCESS"}]})
