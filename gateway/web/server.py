"""Putting the web chat and the monitors' pages on their addresses."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from importlib.resources import files
from typing import Final
from urllib.parse import quote

import trio
from starlette.applications import Starlette
from starlette.requests import ClientDisconnect, Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Mount, Route
from starlette.types import ASGIApp

from kakehi.actors.consumer import Delivery, DeliveryOptions
from kakehi.hooks import Redactor, Turn
from kakehi.pipeline import KakehiError, open_tasks

from ..app import Gateway
from ..config import Id, Rules, WebConfig
from ..conversation import Ticket
from ..stores.screen import ScreenStore
from ..stores.token import web_token
from .activity import Activity
from .chat import OWNER, PLATFORM, ChatApi
from .guard import Guard, is_loopback
from .listener import bind, host_and_port, serve
from .metrics import Metrics
from .platform import WebPlatform
from .screen import Screen

LARGEST_BODY: Final = 8 * 2**20

_RULES: Final = Rules(
    admins=(Id(OWNER),), delivery=DeliveryOptions(show_thinking=True, tool_progress="all")
)
_MEDIA_TYPES: Final = {
    "html": "text/html",
    "css": "text/css",
    "js": "text/javascript",
    "svg": "image/svg+xml",
}


@asynccontextmanager
async def serve_web(gateway: Gateway) -> AsyncIterator[None]:
    """Listen as the config's `[web]` and `[metrics]` say, and fill in `gateway.links`.

    Raises `KakehiError` if an address or the token will not do.
    """
    config, metrics = gateway.services.config, Metrics(gateway)
    async with AsyncExitStack() as sockets, open_tasks() as tasks:
        if config.metrics:
            bound = bind(config.metrics.listen, "metrics.listen")
            listeners, url = await sockets.enter_async_context(bound)
            tasks.start_soon(serve, Starlette(routes=metrics.routes()), listeners)
            gateway.links["metrics"] = f"{url}/metrics"
        if config.web:
            _check_loopback(config.web)
            listeners, url = await sockets.enter_async_context(
                bind(config.web.listen, "web.listen")
            )
            token = web_token(config.web, config.data_dir)
            if not config.web.token_env:
                _hide(token, gateway)
            tasks.start_soon(serve, await _chat_app(gateway, metrics, token, tasks), listeners)
            # A browser sends no fragment, so the token reaches no proxy's log.
            gateway.links["web"] = f"{url}/#token={quote(token, safe='')}"
        yield
        tasks.cancel_scope.cancel()


def _check_loopback(config: WebConfig) -> None:
    host, _ = host_and_port(config.listen, "web.listen")
    if not is_loopback(host):
        raise KakehiError(
            "config",
            f"web.listen: {host} is not loopback, so the token and the chats could be read on the "
            "way. Listen at 127.0.0.1, and reach it through a TLS proxy or an SSH tunnel.",
        )


def _hide(token: str, gateway: Gateway) -> None:
    """The gateway's redactor knows only the secrets that the config names."""
    redactor = Redactor(credentials=[token])
    for profile in gateway.services.profiles.values():
        profile.hooks.filter(redactor, order=-100)


async def _chat_app(gateway: Gateway, metrics: Metrics, token: str, tasks: trio.Nursery) -> ASGIApp:
    screen = await Screen.open(await ScreenStore.open(gateway.services.stores.database))

    async def announce_end(ticket: Ticket) -> None:
        await ticket.finished.wait()
        await screen.touch(ticket.turn.chat)

    def on_delivery(turn: Turn, _: Delivery) -> None:
        if turn.platform == PLATFORM and not tasks.cancel_scope.cancel_called:
            tasks.start_soon(announce_end, next(t for t in gateway.answering() if t.turn is turn))

    gateway.on_delivery.append(on_delivery)
    activity, pages = Activity(gateway), _pages()
    desk = await gateway.attach(PLATFORM, WebPlatform(screen), _RULES)
    api = [*ChatApi(gateway, desk, screen, token).routes(), *activity.routes()]
    app = Starlette(
        routes=[Mount("/api/v1", routes=api), *metrics.routes(), *pages],
        exception_handlers={KakehiError: _explain, ClientDisconnect: _explain},
        max_body_size=LARGEST_BODY,
    )
    return Guard(app, token, public={"/healthz", *(page.path for page in pages)})


def _pages() -> list[Route]:
    def page(name: str, content: bytes) -> Route:
        async def get(request: Request) -> Response:
            return Response(content, media_type=_MEDIA_TYPES[name.rpartition(".")[2]])

        return Route("/" + name.removesuffix("index.html"), get)

    folder = files("kakehi.gateway.web") / "static"
    return [page(file.name, file.read_bytes()) for file in folder.iterdir()]


async def _explain(request: Request, error: Exception) -> Response:
    kind = error.kind if isinstance(error, KakehiError) else ""
    return PlainTextResponse(str(error), {"storage": 503, "too_large": 413}.get(kind, 400))
