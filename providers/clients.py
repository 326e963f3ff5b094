"""The HTTP clients that the calls of one trio run share, when the caller brings none."""

from contextlib import aclosing
from functools import cache, cached_property
from http.cookiejar import CookieJar, DefaultCookiePolicy
from typing import Any, Final
from urllib.request import getproxies, proxy_bypass

import httpx
import trio

from kakehi.pipeline import KakehiError, is_loopback

from .transport import KEEP_SECONDS, Transport


class _Clients:
    def __init__(self) -> None:
        self._tls = cache(httpx.create_ssl_context)  # Loading it takes longer than a local call.
        self._direct = _client(transport=Transport(self._tls))

    def for_url(self, url: httpx.URL) -> httpx.AsyncClient:
        if is_loopback(url.host) or not getproxies().keys() & {url.scheme, "all"}:
            return self._direct
        return self._direct if proxy_bypass(url.host) else self._proxied

    @cached_property
    def _proxied(self) -> httpx.AsyncClient:
        try:
            client = _client(verify=self._tls(), limits=httpx.Limits(keepalive_expiry=KEEP_SECONDS))
        except (ImportError, ValueError, httpx.InvalidURL) as error:  # Its words may hold a login.
            words = "The proxy in HTTPS_PROXY, HTTP_PROXY or ALL_PROXY is not an http:// URL."
            raise KakehiError("config", f"{words} SOCKS needs the package socksio.") from error

        async def close_with_the_run() -> None:
            async with aclosing(client):
                await trio.sleep_forever()

        trio.lowlevel.spawn_system_task(close_with_the_run)
        return client


def _client(**options: Any) -> httpx.AsyncClient:
    return httpx.AsyncClient(cookies=CookieJar(DefaultCookiePolicy(allowed_domains=())), **options)


_clients: Final = trio.lowlevel.RunVar[_Clients | None]("kakehi.providers.clients", None)


def shared_client(url: httpx.URL) -> httpx.AsyncClient:
    if (clients := _clients.get()) is None:
        _clients.set(clients := _Clients())
    return clients.for_url(url)
