"""Chat platforms: capabilities, rendering, calls and inbound messages.

Here are the two seams, `Adapter` and `Platform`, and the registry. Each platform is a module of its
own, such as `kakehi.platforms.telegram`, so that importing this package stays cheap. What they
share is in `markdown`, `spans`, `html`, `http` and `websocket`.
"""

from .adapter import (
    UNLIMITED,
    Adapter,
    Address,
    Append,
    Capabilities,
    Delete,
    Draft,
    Edit,
    Outcome,
    Rate,
    Refused,
    Rendered,
    Send,
    Thought,
    Throttled,
    Typing,
    Unknown,
    Write,
    Written,
)
from .inbound import (
    Attachment,
    Doorkeeper,
    Inbound,
    Incoming,
    Platform,
    Receiver,
    Settings,
    StopPressed,
)
from .registry import platform_names, settings_class

__all__ = [
    "UNLIMITED",
    "Adapter",
    "Address",
    "Append",
    "Attachment",
    "Capabilities",
    "Delete",
    "Doorkeeper",
    "Draft",
    "Edit",
    "Inbound",
    "Incoming",
    "Outcome",
    "Platform",
    "Rate",
    "Receiver",
    "Refused",
    "Rendered",
    "Send",
    "Settings",
    "StopPressed",
    "Thought",
    "Throttled",
    "Typing",
    "Unknown",
    "Write",
    "Written",
    "platform_names",
    "settings_class",
]
