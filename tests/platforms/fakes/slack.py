"""Slack's Web API and Socket Mode. Every request is checked against slack_sdk."""

import inspect
import re

import trio
from slack_sdk import WebClient
from slack_sdk.models.messages.chunk import Chunk
from starlette.responses import HTMLResponse, JSONResponse, Response
from starlette.routing import Route, WebSocketRoute

from kakehi.platforms import Address
from kakehi.platforms.slack import SlackSettings
from tests.platforms.fakes.fake import Fake, as_read, unescaped, units
from tests.platforms.fakes.sockets import Line

TOKEN = "xoxb-dummy-token-for-the-fake-slack"
APP_TOKEN = "xapp-dummy-token-for-the-fake-slack"
BOT = "U0BOT"
USER = "U0USER"
TEAM = "T0TEAM"
DIRECT = "D0DIRECT"
GROUP = "C0GROUP"

KINDS = {
    "chat.postMessage": "send",
    "chat.update": "edit",
    "chat.delete": "delete",
    "chat.startStream": "append",
    "chat.appendStream": "append",
    "chat.stopStream": "append",
    "agents.sessions.setStatus": "typing",
}
PING = re.compile(r"(?i)<@\w|<!(?:here|channel|everyone|subteam)|@(?:here|channel|everyone)")


def validate(method, body):
    signature = inspect.signature(getattr(WebClient, method.replace(".", "_")))
    assert body.keys() <= signature.parameters.keys(), body
    signature.bind(None, **body, **({"app_token": ""} if method.startswith("apps.") else {}))
    for chunk in body.get("chunks", ()):
        assert Chunk.parse(chunk).to_dict() == chunk


def ok(**more):
    return JSONResponse({"ok": True, **more})


def error(code):
    return JSONResponse({"ok": False, "error": code})


class FakeSlack(Fake):
    """The screen shows Markdown less its escapes. `streams` holds when each open one began."""

    api_path = "/api"
    environment = {"SLACK_BOT_TOKEN": TOKEN, "SLACK_APP_TOKEN": APP_TOKEN}  # noqa: RUF012
    to = Address("slack", GROUP, "1.000001", server=TEAM, user=USER)

    def __init__(self, **options):
        routes = [
            Route("/api/{method}", self._method, methods=["POST"]),
            Route("/files/{id}", self._file),
            WebSocketRoute("/link", self._socket),
        ]
        super().__init__(routes, **options)
        self.streams = {}
        self.tasks = {}
        self.sessions = {}
        self.unacknowledged = {}
        self.connections = 0
        self.line = None
        self._stopped = set()
        self._tickets = set()

    def settings(self):
        return SlackSettings(api_url=self.api_url)

    def say(self, text="", *, user=USER, chat=DIRECT, thread=None, image=None, **more):
        """A person sends a message, in Slack's own notation. Returns its id."""
        event = {"type": "message", "channel": chat, "user": user, "text": text, "ts": self._ts()}
        event["channel_type"] = "im" if chat.startswith("D") else "channel"
        if thread:
            event["thread_ts"] = thread
        if image:
            self.files[event["ts"]] = image
            file = {"mimetype": "image/png", "url_private": f"{self.url}/files/{event['ts']}"}
            event |= {"subtype": "file_share", "files": [file]}
        self.deliver(event | more)
        return event["ts"]

    def press_stop(self, user=USER):
        message = self.messages[-1]
        self._stopped.add(message.id)
        self.streams.pop(message.id, None)
        where = {"channel": message.chat, "thread_ts": message.thread, "user": user}
        self.deliver(
            where | {"type": "agent_session_stopped", "streaming_message_ts": [message.id]}
        )

    def deliver(self, event, event_id=None):
        id = f"envelope{next(self._ids)}"
        payload = {"team_id": TEAM, "event_id": event_id or f"Ev{id}", "event": event}
        self.unacknowledged[id] = {"type": "events_api", "envelope_id": id, "payload": payload}
        if self.line:
            self.line.send(self.unacknowledged[id])

    def refuse_edits(self):
        return error("edit_window_closed")

    def refuse_markup(self):
        return error("invalid_blocks")

    def _throttled(self, seconds):
        body = {"ok": False, "error": "ratelimited"}
        return JSONResponse(body, 429, {"retry-after": str(seconds)})

    def _ts(self):
        return f"1700000000.{next(self._ids):06}"

    async def _socket(self, socket):
        self._tickets.remove(socket.query_params["ticket"])
        self.line = line = Line(socket)
        self.connections += 1
        line.send({"type": "hello"})
        for envelope in self.unacknowledged.values():
            line.send(envelope | {"retry_attempt": 1, "retry_reason": "timeout"})

        def acknowledge(frame):
            self.unacknowledged.pop(frame["envelope_id"], None)
            self._notify()

        self._notify()
        await line.run(acknowledge)

    async def _file(self, request):
        if request.headers.get("authorization") != f"Bearer {TOKEN}":
            return HTMLResponse("<h1>Sign in</h1>")
        return Response(self.files[request.path_params["id"]])

    async def _method(self, request):
        method, body = request.path_params["method"], await request.json()
        token = APP_TOKEN if method == "apps.connections.open" else TOKEN
        if request.headers.get("authorization") != f"Bearer {token}":
            return error("invalid_auth")
        assert request.headers["content-type"] == "application/json; charset=utf-8"
        validate(method, body)
        match method:
            case "auth.test":
                return ok(user_id=BOT, user="kakehi", team="Example", team_id=TEAM)
            case "apps.connections.open":
                self._tickets.add(ticket := f"dummy-ticket-{next(self._ids)}")
                return ok(url=f"ws{self.url[4:]}/link?ticket={ticket}")
        chat = body.get("channel") or body["channel_id"]
        return await self._write(KINDS[method], chat, body, lambda: self._land(method, chat, body))

    def _land(self, method, chat, body):
        if KINDS[method] == "typing":
            assert body["status"] in ("processing", "active")
            self.sessions[chat, body["thread_ts"]] = body["status"]
            return ok()
        assert not body.keys() & {"text", "blocks", "link_names"}
        message = self._find(chat, body.get("ts"))
        if "ts" in body and not message:
            return error("message_not_found")
        if KINDS[method] == "append":
            return self._stream(method, chat, message, body)
        if method == "chat.delete":
            message.deleted = True
            return ok(ts=message.id)
        text = body["markdown_text"]
        if not text.strip() or units(text) > 12_000:
            return error("msg_too_long" if text.strip() else "no_text")
        if method == "chat.postMessage":
            assert body["unfurl_links"] is body["unfurl_media"] is False
            message = self._post(self._ts(), chat, body.get("thread_ts"), "", {})
        elif self._is_open(message):
            return error("streaming_state_conflict")
        return self._show(message, text)

    def _is_open(self, message):
        return message.id in self.streams and trio.current_time() < self.streams[message.id] + 300

    def _stream(self, method, chat, message, body):
        assert "markdown_text" not in body, "A stream cannot switch between chunks and bare text"
        chunks = body.get("chunks", ())
        if method == "chat.startStream":
            if not chat.startswith("D") and not body.get("recipient_team_id"):
                return error("missing_recipient_team_id")
            message = self._post(self._ts(), chat, body["thread_ts"], "", {"markdown_text": ""})
            self.streams[message.id] = trio.current_time()
        elif message.id in self._stopped:
            return error("stopped_by_user")
        elif not self._is_open(message):
            return error("message_not_in_streaming_state")
        elif method == "chat.appendStream" and not chunks:
            return error("no_text")
        text = message.body["markdown_text"] + "".join(chunk.get("text", "") for chunk in chunks)
        if units(text) > 12_000:
            return error("msg_too_long")
        for task in (chunk for chunk in chunks if chunk["type"] == "task_update"):
            assert task["status"] in ("pending", "in_progress", "complete", "error")
            assert len(task["title"]) <= 256
            self.tasks[task["id"]] = task["title"], task["status"]
        if method == "chat.stopStream":
            del self.streams[message.id]
        return self._show(message, text)

    def _show(self, message, text):
        self.pings += PING.findall(text)
        self._change(message, as_read(unescaped(text)).strip(), {"markdown_text": text})
        return ok(channel=message.chat, ts=message.id)
