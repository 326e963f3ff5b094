"""Reading the connection beneath a response at the pace of whoever is waiting for its body.

httpx gives a body a chunk at a time, and does not say whether more is at hand. It calls the
connection's `read` only when it has no more, so we stand in for that while a response lasts.
"""

import socket
import ssl
from collections.abc import Awaitable, Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any, Final, TypeAlias

import httpx
import trio

from kakehi.pipeline import Outbox

from .pacing import Pacer

Read: TypeAlias = Callable[[int], Awaitable[bytes]]

_pacers: Final = trio.lowlevel.RunVar[set[Pacer] | None]("kakehi.providers.pacers", None)


@contextmanager
def paced(
    response: httpx.Response,
    out: Outbox[bytes],
    before_read: Callable[[float | None], Awaitable[None]],
) -> Iterator[bool]:
    """Call `before_read` ahead of each read, with the time until which it should rest, if any.

    Gives whether the response has a connection of its own. If not, nothing is called.
    """
    if (network := _own_connection(response)) is None:
        yield False
        return
    if (pacers := _pacers.get()) is None:
        _pacers.set(pacers := set())
    pacer = Pacer(trio.current_time())

    async def paced_read(max_bytes: int, **_: object) -> bytes:
        if pacer.drained and (pace := out.pace) and not network.get_extra_info("is_readable"):
            await before_read(pacer.wake_time(pace, len(pacers), trio.current_time()))
        else:
            await before_read(None)
        data = await read(max_bytes)
        pacer.note_read(len(data), max_bytes)
        return data

    with ExitStack() as undo:
        read = _quickest_read(network, undo)
        network.read = paced_read
        undo.callback(delattr, network, "read")
        pacers.add(pacer)
        undo.callback(pacers.remove, pacer)
        yield True


def _own_connection(response: httpx.Response) -> Any:
    # HTTP/2 shares a connection, and httpx lets go of one before it has unpacked the whole body.
    if response.http_version == "HTTP/2" or "content-encoding" in response.headers:
        return None
    network = response.extensions.get("network_stream")
    return network if network and network.get_extra_info("socket") else None


def _quickest_read(network: Any, undo: ExitStack) -> Read:
    if tls := network.get_extra_info("ssl_object"):
        return partial(_read_records, network.read, tls)
    theirs = network.get_extra_info("socket")
    ours = socket.socket(fileno=theirs.fileno())
    undo.callback(ours.detach)
    ours.setblocking(False)
    return partial(_read_socket, theirs, ours)


async def _read_socket(theirs: trio.socket.SocketType, ours: socket.socket, size: int) -> bytes:
    """Waits first. httpx and trio try first, which on a live stream costs a fifth of an event."""
    while True:
        try:
            await trio.lowlevel.wait_readable(theirs)
            return ours.recv(size)
        except BlockingIOError:
            continue
        except (trio.ClosedResourceError, ValueError) as error:
            raise httpx.ReadError("The client was closed.") from error


async def _read_records(read: Read, tls: ssl.SSLObject, size: int) -> bytes:
    """Every TLS record that is here already. One read for each would triple an event's cost."""
    data = await read(size)
    # Whatever stops this, trio's next read meets it again.
    with suppress(ssl.SSLError):
        while 0 < len(data) < size and (record := tls.read(size - len(data))):
            data += record
    return data
