"""The actors, and ready-made chains of them."""

from .agent import Agent
from .fallback import fall_back
from .generate import generate
from .history import History, Window
from .hook_runner import filtered, redacted
from .recording import record, replay
from .text import coalesce, sentences, tap, text_only
from .tools import Tool, delegate, tool

__all__ = [
    "Agent",
    "History",
    "Tool",
    "Window",
    "coalesce",
    "delegate",
    "fall_back",
    "filtered",
    "generate",
    "record",
    "redacted",
    "replay",
    "sentences",
    "tap",
    "text_only",
    "tool",
]
