"""The stream consumer: it ends with the whole answer on screen, once, or with an honest mark.

`dispatch` writes events into a `transcript`. The `planner` compares what that wants (`compose`,
`split`) with what is confirmed (`progress`). The `actor` makes its writes within a `budget`, and
records them in a `ledger`. `courier` is the way in.
"""

from .courier import Courier
from .ledger import Entry, Ledger, dump_entry, load_entry
from .options import Delivery, DeliveryOptions, ToolProgress, Transport
from .terminal import to_terminal
from .think import ThinkFilter

__all__ = [
    "Courier",
    "Delivery",
    "DeliveryOptions",
    "Entry",
    "Ledger",
    "ThinkFilter",
    "ToolProgress",
    "Transport",
    "dump_entry",
    "load_entry",
    "to_terminal",
]
