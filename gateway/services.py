"""What every part of a running gateway shares: its stores, hooks and profiles."""

from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import asynccontextmanager
from secrets import token_hex

from attrs import frozen

from kakehi.hooks import AuditLog, Billing, Hooks, Kanban, Limits, Redactor
from kakehi.pipeline import KakehiError
from kakehi.providers import Model

from .config import Config, secret_in
from .profiles import Profiles, load_profiles
from .stores.bundle import Stores


@frozen
class Services:
    name: str
    """This process among others."""
    config: Config
    stores: Stores
    hooks: Hooks
    """Those of every profile."""
    profiles: Profiles
    redactor: Redactor


@asynccontextmanager
async def open_services(
    config: Config, stores: Stores, own: Hooks | None = None, models: Mapping[str, Model] = {}
) -> AsyncIterator[Services]:
    """Import the users' code, read the keys and start the hooks. Raises `KakehiError`."""
    loaded = load_profiles(config, models)
    secrets = [*_secrets(config), *(key for profile in loaded.values() for key in profile.secrets)]
    redactor = Redactor(credentials=secrets, patterns=config.redaction.patterns)
    priced = {name: profile.model for name, profile in loaded.items() if profile.model}

    hooks = Hooks()
    # First, so that no other filter can break a secret up and let the pieces through.
    hooks.filter(redactor, order=-100)
    Limits(config.limits).install(hooks)
    Billing(stores.usage, config.billing, models=priced).install(hooks)
    Kanban(stores.cards, config.kanban).install(hooks)
    if config.audit:
        AuditLog(config.audit).install(hooks)
    config.hooks.install(hooks)
    hooks += own or Hooks()

    name = token_hex(8)
    profiles = Profiles(loaded, hooks, stores.histories, name=name, hops=config.relay.hops)
    async with sum((profile.hooks for profile in loaded.values()), hooks).open():
        yield Services(name, config, stores, hooks, profiles, redactor)


def _secrets(config: Config) -> Iterator[str]:
    for name, platform in config.platforms.items():
        try:
            yield from platform.settings.secrets()
        except KakehiError as error:
            raise KakehiError("config", f"platforms.{name}: {error}") from error
    for name in config.relay.all_peers():
        yield from config.relay.tokens_of(name)
    if config.web and config.web.token_env:
        yield secret_in(config.web.token_env, "web.token_env")
    yield from config.kanban.secrets()
