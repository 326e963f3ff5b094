"""The gateway: platforms, desks, profiles and stores, wired together."""

import logging
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from pathlib import Path
from typing import Final

import trio

from kakehi.actors.consumer import Courier, Delivery
from kakehi.actors.relay import Relay, Request
from kakehi.hooks import Hooks, Turn
from kakehi.pipeline import Event, KakehiError, Stream, needs_extra, open_tasks, supervise
from kakehi.platforms.inbound import Platform
from kakehi.providers import Model

from .access import Access
from .cluster.front import open_front
from .commands import load_commands
from .config import Config, Rules
from .conversation import Ticket, Venue, all_finished
from .desk import Desk
from .peers import serve_peers
from .profiles import Answerer
from .services import Role, Services, open_services
from .stores.bundle import open_stores

_TIDY_SECONDS: Final = 5.0
_HEALTHY_AFTER: Final = 30.0

logger = logging.getLogger("kakehi.gateway")


class Gateway:
    """What `open_gateway` gives."""

    def __init__(self, services: Services, answerer: Answerer, work: trio.Nursery) -> None:
        self.services = services
        self.links: dict[str, str] = {}
        """Where each server of this gateway can be reached."""
        self.on_delivery: list[Callable[[Turn, Delivery], None]] = []
        """Each is called as a turn ends, in the trio loop."""
        self.relay: Relay | None = None
        self._answerer = answerer
        self._work = work
        self._listening: list[trio.CancelScope] = []
        self._commands = load_commands(services.config.commands)
        self._desks: dict[str, Desk] = {}
        self._trouble: dict[str, tuple[str, float]] = {}

    async def attach(self, name: str, platform: Platform, rules: Rules = Rules()) -> Desk:
        """Serve an open platform, whose addresses carry `name`, from now on."""
        if name in self._desks:
            raise KakehiError("config", f"Two platforms are named {name}.")
        stores = self.services.stores
        courier = Courier(platform, ledger=stores.ledger, options=rules.delivery)
        access = Access(rules, stores.pairings)
        venue = Venue(self.services, self._ask, platform, rules, access, courier, self._report)
        desk = self._desks[name] = Desk(name, venue, self._commands, self._work)
        await desk.restore()
        self._listening.append(scope := trio.CancelScope())
        self._work.start_soon(self._listen, platform, desk, scope, name=name)
        return desk

    def answering(self) -> list[Ticket]:
        """The turns that are being answered now."""
        return [box[0] for desk in self._desks.values() for box in desk.mailboxes() if box]

    def waiting(self) -> int:
        """How many messages wait behind those."""
        return sum(
            max(0, len(box) - 1) for desk in self._desks.values() for box in desk.mailboxes()
        )

    def health(self) -> dict[str, str | None]:
        """For each platform, the kind of its trouble: an error that it has not recovered from."""
        now = trio.current_time()
        trouble = {name: kind for name, (kind, until) in self._trouble.items() if now < until}
        return {name: trouble.get(name) for name in self._desks}

    async def drain(self) -> None:
        """Take no more messages, let answers finish for `drain_seconds`, and then stop them."""
        for scope in self._listening:
            scope.cancel()
        for desk in self._desks.values():
            desk.closing = True
        under_way = [ticket for ticket in self.answering() if ticket.run]
        with trio.move_on_after(self.services.config.drain_seconds):
            if self.relay:
                await self.relay.drain()
            await all_finished(under_way)
        for ticket in under_way:
            ticket.stop.press()
        self._work.cancel_scope.relative_deadline = _TIDY_SECONDS
        await all_finished(under_way)

    def _ask(self, request: Request, turn: Turn) -> Stream[Event]:
        return self._answerer(
            request.arriving(self.services.name, self.services.config.relay.hops), turn
        )

    def _report(self, turn: Turn, delivery: Delivery) -> None:
        for callback in self.on_delivery:
            callback(turn, delivery)

    async def _listen(self, platform: Platform, desk: Desk, scope: trio.CancelScope) -> None:
        async def listen() -> None:
            try:
                await platform.listen(desk)
            except Exception as error:
                kind = error.kind if isinstance(error, KakehiError) else "crash"
                self._trouble[desk.name] = kind, trio.current_time() + 2 * _HEALTHY_AFTER
                raise

        try:
            with scope:
                await supervise(listen, restarts=None, fatal=_hopeless, name=desk.name)
        except KakehiError as error:
            self._trouble[desk.name] = error.kind, float("inf")
            logger.error("%s is off until the next start: %s", desk.name, error)


def _hopeless(error: Exception) -> bool:
    return isinstance(error, KakehiError) and error.kind in ("auth", "config")


@asynccontextmanager
async def open_gateway(
    config: Config, *, hooks: Hooks | None = None, models: Mapping[str, Model] = {}
) -> AsyncIterator[Gateway]:
    """Run a gateway within the block, under trio. Leaving it in the usual way drains it.

    `hooks` join those of the config, and `models` replace those of the profiles that they name.
    With `[valkey]` it is a front, whose turns workers answer. Raises `KakehiError` if it cannot
    start.
    """
    async with AsyncExitStack() as stack:
        enter = stack.enter_async_context
        if config.data_dir:
            stack.enter_context(_sole_user_of(config.data_dir))
        stores = await enter(open_stores(config.data_dir, config.valkey))
        role: Role = "front" if stores.cluster else "whole"
        services = await enter(open_services(config, stores, role, hooks, models))
        answerer: Answerer = services.profiles.answer
        if stores.cluster:
            answerer = await enter(open_front(services, stores.cluster))
        platforms = {
            name: await enter(platform.settings.open(name))
            for name, platform in config.platforms.items()
        }
        gateway = Gateway(services, answerer, await enter(open_tasks()))
        if config.relay.listen:
            gateway.relay, gateway.links["relay"] = await enter(serve_peers(services, answerer))
        for name, platform in platforms.items():
            await gateway.attach(name, platform, config.platforms[name].rules)
        if config.web or config.metrics:
            with needs_extra("serve"):
                from .web import serve_web
            await enter(serve_web(gateway))
        yield gateway
        await gateway.drain()


@contextmanager
def _sole_user_of(folder: Path) -> Iterator[None]:
    with needs_extra("serve"):
        import filelock
    lock = filelock.FileLock(folder / "lock", blocking=False)
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        lock.acquire()
    except filelock.Timeout:
        words = f"Another Kakehi is using {folder}. Stop it, or set another data_dir."
        raise KakehiError("busy", words) from None
    except OSError as error:
        raise KakehiError("config", f"data_dir: {error}.") from error
    try:
        yield
    finally:
        lock.release()
