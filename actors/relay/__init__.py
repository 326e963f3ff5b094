"""A pair of actors that stands in for a channel, across profiles, processes and machines.

the protocol, without I/O    frames, packing, half, journal (sends), cursor (receives)
the actors around it         link, exchange, pumps, sources, screen
the two sides                relay (is reached), remote (reaches)
the transports               Relay.local; direct, websocket, tokens; valkey
"""

from .direct import dial, listen
from .limits import Limits
from .relay import Handler, Relay, open_relay
from .remote import Remote
from .request import Peer, Request
from .tokens import Tokens
from .valkey import Valkey, open_valkey

__all__ = [
    "Handler",
    "Limits",
    "Peer",
    "Relay",
    "Remote",
    "Request",
    "Tokens",
    "Valkey",
    "dial",
    "listen",
    "open_relay",
    "open_valkey",
]
