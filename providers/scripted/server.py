"""Serving a scripted model over HTTP, on loopback."""

import ssl
from contextlib import AsyncExitStack, ExitStack, aclosing, suppress
from functools import partial
from typing import Any

import h11
import httpx
import trio
from attrs import evolve

from kakehi.pipeline import KakehiError, Outbox, Stream

from .model import Playback, ScriptedModel
from .script import Script


class Serving:
    """What `open_scripted` returns: a context manager for trio, asyncio or synchronous code."""

    def __init__(self, scripted: ScriptedModel, port: int, tls: ssl.SSLContext | None) -> None:
        self._scripted = scripted
        # A stream can be opened from anywhere. This one gives an address, and then serves.
        self._server = Stream(partial(_serve, scripted, port, tls), "scripted model")

    async def __aenter__(self) -> ScriptedModel:
        async with AsyncExitStack() as stack:
            self._move_to(await anext(await stack.enter_async_context(self._server.open())))
            self._async_exit = stack.pop_all()
        return self._scripted

    async def __aexit__(self, *details: Any) -> None:
        await self._async_exit.__aexit__(*details)

    def __enter__(self) -> ScriptedModel:
        with ExitStack() as stack:
            self._move_to(next(iter(stack.enter_context(self._server.open()))))
            self._exit = stack.pop_all()
        return self._scripted

    def __exit__(self, *details: Any) -> None:
        self._exit.__exit__(*details)

    def _move_to(self, url: str) -> None:
        self._scripted.model = evolve(self._scripted.model, base_url=url, transport=None)


def open_scripted(
    script: Script | None = None,
    *,
    delay: float = 0.0,
    port: int = 0,
    tls: ssl.SSLContext | None = None,
) -> Serving:
    """Serve a `ScriptedModel` on 127.0.0.1 within an `async with` or `with` block."""
    return Serving(ScriptedModel(script, delay=delay), port, tls)


async def _serve(
    scripted: ScriptedModel, port: int, tls: ssl.SSLContext | None, out: Outbox[str]
) -> None:
    async def handle(socket: trio.SocketStream) -> None:
        stream = (
            trio.SSLStream(socket, tls, server_side=True, https_compatible=True) if tls else socket
        )
        with suppress(trio.BrokenResourceError, h11.ProtocolError):
            await _Connection(stream).serve(scripted)

    try:
        [listener] = await trio.open_tcp_listeners(port, host="127.0.0.1")
    except OSError as error:
        raise KakehiError("config", f"Cannot listen on port {port}: {error.strerror}.") from error
    async with listener:
        await out.send(
            f"{'https' if tls else 'http'}://127.0.0.1:{listener.socket.getsockname()[1]}"
        )
        await trio.serve_listeners(handle, [listener])


class _Connection:
    def __init__(self, stream: trio.abc.Stream) -> None:
        self._stream = stream
        self._http = h11.Connection(h11.SERVER)

    async def serve(self, scripted: ScriptedModel) -> None:
        while isinstance(head := await self._receive(), h11.Request):
            body = bytearray()
            while isinstance(event := await self._receive(), h11.Data):
                body += event.data
            headers = {name.decode(): value.decode("latin-1") for name, value in head.headers}
            request, raw = scripted.respond(head.target.decode(), headers, bytes(body))
            async with aclosing(Playback(request, raw)) as playback:
                await self._send(
                    h11.Response(status_code=raw.status, headers=[*raw.headers.items()])
                )
                if not await self._play(playback):
                    return
            await self._send(h11.EndOfMessage())
            self._http.start_next_cycle()

    async def _play(self, playback: Playback) -> bool:
        """Send the body, and say whether all of it went."""
        whole = False

        async def watch_client() -> None:
            with suppress(trio.BrokenResourceError):
                await self._stream.receive_some()
            tasks.cancel_scope.cancel()

        async with trio.open_nursery() as tasks:
            tasks.start_soon(watch_client)
            with suppress(trio.BrokenResourceError, httpx.ReadError):
                async for chunk in playback:
                    await self._send(h11.Data(chunk))
                whole = True
            tasks.cancel_scope.cancel()
        return whole

    async def _receive(self) -> object:
        while (event := self._http.next_event()) is h11.NEED_DATA:
            self._http.receive_data(bytes(await self._stream.receive_some()))
        return event

    async def _send(self, event: h11.Event) -> None:
        await self._stream.send_all(self._http.send(event) or b"")
