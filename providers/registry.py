"""From an API's name to its code."""

from collections.abc import Callable
from importlib import import_module
from typing import Final

from attrs import frozen

from kakehi.pipeline import Context, KakehiError, Machine, ServerEvent

from .framing import TextFraming
from .model import Model
from .options import Options
from .request import Request
from .translator import Translator


@frozen
class Api:
    """All that differs from one wire format to another. None of it does I/O."""

    build: Callable[[Model, Context, Options], Request]
    translator: Callable[[Model, Options], Translator]
    framing: Callable[[int], Machine[bytes, ServerEvent]] = TextFraming
    """Takes the most bytes that an event may have."""


# Ours are named by module, and imported when first used.
_APIS: Final[dict[str, Api | str]] = {
    "anthropic-messages": ".anthropic",
    "openai-completions": ".completions",
    "openai-responses": ".responses",
    "google-generative-ai": ".gemini",
    "bedrock-converse-stream": ".bedrock",
}


def register_api(name: str, api: Api) -> None:
    """Make `api` serve the models whose `api` is `name`."""
    _APIS[name] = api


def api_names() -> list[str]:
    return list(_APIS)


def find_api(name: str) -> Api:
    """Raises `KakehiError` of kind `config`."""
    if name not in _APIS:
        raise KakehiError("config", f"There is no API {name!r}. Use one of {', '.join(_APIS)}.")
    api = _APIS[name]
    found: Api = import_module(api, __package__).API if isinstance(api, str) else api
    return found
