"""What every part of a running gateway shares: its stores, hooks and profiles."""

from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Mapping
from contextlib import asynccontextmanager
from functools import partial
from secrets import token_hex
from typing import Literal, TypeAlias

from attrs import evolve, field, frozen

from kakehi.hooks import AuditLog, Billing, Hooks, Kanban, Limits, Redactor
from kakehi.pipeline import KakehiError, secret_in
from kakehi.providers import Model

from .config import Config, ProfileConfig
from .profiles import Profile, Profiles, load_profiles
from .stores.bundle import Stores
from .stores.token import web_token

Role: TypeAlias = Literal["whole", "front", "worker"]
"""A front holds the chats and has no model keys. A worker answers, and has no chat tokens."""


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
    board: Hooks
    """The Kanban's alone, for a front to tell of what happens on a worker."""
    web_token: str = field(repr=False)


@asynccontextmanager
async def open_services(
    config: Config,
    stores: Stores,
    role: Role,
    own: Hooks | None = None,
    models: Mapping[str, Model] = {},
) -> AsyncIterator[Services]:
    """Import the users' code, read the keys and start the hooks. Raises `KakehiError`."""
    loaded = _in_name_only(config) if role == "front" else load_profiles(config, models)
    token = web_token(config.web, config.data_dir) if config.web and role != "worker" else ""
    keys = [key for each in loaded.values() for key in each.secrets]
    secrets = [*_secrets(config, role), *keys, token]
    redactor = Redactor(credentials=secrets, patterns=config.redaction.patterns)
    priced = {name: profile.model for name, profile in loaded.items() if profile.model}

    hooks, board = Hooks(), Hooks()
    # First, so that no other filter can break a secret up and let the pieces through.
    hooks.filter(redactor, order=-100)
    Limits(config.limits).install(hooks)
    if role != "front":
        Billing(stores.usage, config.billing, models=priced).install(hooks)
    if role != "worker":
        kanban = Kanban(stores.cards, config.kanban)
        kanban.install(hooks)
        kanban.install(board)
    if config.audit:
        AuditLog(config.audit).install(hooks)
    config.hooks.install(hooks)
    hooks += own or Hooks()

    name = token_hex(8)
    profiles = Profiles(loaded, hooks, stores.histories, name=name, hops=config.relay.hops)
    async with sum((profile.hooks for profile in loaded.values()), hooks).open():
        yield Services(name, config, stores, hooks, profiles, redactor, board, token)


def _in_name_only(config: Config) -> dict[str, Profile]:
    """The profiles with their hooks, but with no key, tool or far end."""
    profiles = config.profiles or {"default": ProfileConfig()}
    bare = {name: evolve(each, tools=(), remote=None) for name, each in profiles.items()}
    models = {
        name: Model("" if each.remote else each.model or "default")
        for name, each in profiles.items()
    }
    return load_profiles(evolve(config, profiles=bare), models)


def _secrets(config: Config, role: Role) -> Iterator[str]:
    if config.valkey:
        yield from config.valkey.secrets()
    for read in _front_secrets(config):
        try:
            yield from read()
        except KakehiError:
            if role != "worker":  # A worker needs none of these, but hides those that it has.
                raise


def _front_secrets(config: Config) -> Iterator[Callable[[], Iterable[str]]]:
    def of_platform(name: str) -> Iterable[str]:
        try:
            return config.platforms[name].settings.secrets()
        except KakehiError as error:
            raise KakehiError("config", f"platforms.{name}: {error}") from error

    yield from (partial(of_platform, name) for name in config.platforms)
    yield from (partial(config.relay.tokens_of, name) for name in config.relay.all_peers())
    if variable := config.web and config.web.token_env:
        yield lambda: [secret_in(variable, "web.token_env")]
    yield config.kanban.secrets
