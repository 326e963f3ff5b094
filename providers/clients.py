"""The HTTP clients that calls share when the caller brings none.

httpx looks at every connection of a client for every request, so calls are spread over small
clients. Each belongs to one trio run, and closes when it has been idle a while or the run ends.
"""

import math
import ssl
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from http.cookiejar import CookieJar, DefaultCookiePolicy
from typing import Final

import httpx
import trio
from attrs import define, field

CALLS_PER_CLIENT: Final = 8
KEEP_SECONDS: Final = 30.0


@define(eq=False)
class _Shared:
    client: httpx.AsyncClient
    calls: int = 0
    life: trio.CancelScope = field(factory=trio.CancelScope)


class _Pool:
    def __init__(self) -> None:
        self._by_origin: dict[tuple[str, bytes], list[_Shared]] = defaultdict(list)

    @cached_property
    def _tls(self) -> ssl.SSLContext:
        return httpx.create_ssl_context()

    def with_room(self, url: httpx.URL) -> _Shared:
        """The oldest client with room, so that the others can fall idle."""
        clients = self._by_origin[url.scheme, url.netloc]
        living = (one for one in clients if not one.life.cancel_called)
        shared = next((one for one in living if one.calls < CALLS_PER_CLIENT), None)
        if shared is None:
            clients.append(shared := _Shared(self._make(url)))
            trio.lowlevel.spawn_system_task(_close_when_idle, shared, clients)
        return shared

    def _make(self, url: httpx.URL) -> httpx.AsyncClient:
        return httpx.AsyncClient(
            # Loading certificates takes longer than a local call. This context trusts nobody.
            verify=self._tls if url.scheme == "https" else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT),
            trust_env=url.host
            not in ("127.0.0.1", "::1", "localhost"),  # No proxy can reach those.
            cookies=CookieJar(DefaultCookiePolicy(allowed_domains=())),
            limits=httpx.Limits(keepalive_expiry=KEEP_SECONDS),
        )


async def _close_when_idle(shared: _Shared, clients: list[_Shared]) -> None:
    try:
        with shared.life:
            await trio.sleep_forever()
    finally:
        clients.remove(shared)
        with trio.CancelScope(shield=True):
            await shared.client.aclose()


_pool: Final = trio.lowlevel.RunVar[_Pool | None]("kakehi.providers.clients", None)


@contextmanager
def borrow_client(url: httpx.URL) -> Iterator[httpx.AsyncClient]:
    """A client for one call to `url`."""
    if (pool := _pool.get()) is None:
        _pool.set(pool := _Pool())
    shared = pool.with_room(url)
    shared.calls += 1
    shared.life.deadline = math.inf
    try:
        yield shared.client
    finally:
        shared.calls -= 1
        if not shared.calls:
            shared.life.deadline = trio.current_time() + KEEP_SECONDS
