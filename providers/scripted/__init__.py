"""A scripted model that speaks Anthropic's wire format: the demo's model, and a fake for tests."""

from .model import ScriptedModel
from .script import (
    Call,
    Cut,
    ErrorEvent,
    HttpError,
    Pause,
    Raw,
    Received,
    Reply,
    Script,
    Stall,
    Think,
    default_reply,
)
from .server import open_scripted

__all__ = [
    "Call",
    "Cut",
    "ErrorEvent",
    "HttpError",
    "Pause",
    "Raw",
    "Received",
    "Reply",
    "Script",
    "ScriptedModel",
    "Stall",
    "Think",
    "default_reply",
    "open_scripted",
]
