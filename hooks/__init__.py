"""Hook points, the registry, stream filters and the built-in hooks."""

from .event_filter import EventFilter
from .filters import Filter, TextMachine, replacing
from .loading import load_object
from .points import (
    AfterGeneration,
    AfterTool,
    BeforeGeneration,
    BeforeTool,
    Blocked,
    Command,
    Delivered,
    Outcome,
    Point,
    Received,
    Reset,
    Shutdown,
    Spent,
    Startup,
    Turn,
    WholeAnswer,
)
from .redaction import MASK, Redactor
from .registry import CHECK_FAILED, Block, Hooks

__all__ = [
    "CHECK_FAILED",
    "MASK",
    "AfterGeneration",
    "AfterTool",
    "BeforeGeneration",
    "BeforeTool",
    "Block",
    "Blocked",
    "Command",
    "Delivered",
    "EventFilter",
    "Filter",
    "Hooks",
    "Outcome",
    "Point",
    "Received",
    "Redactor",
    "Reset",
    "Shutdown",
    "Spent",
    "Startup",
    "TextMachine",
    "Turn",
    "WholeAnswer",
    "load_object",
    "replacing",
]
