"""The web chat, the view of the actors, /healthz and /metrics.

    consumer → `platform` → `growing` (HTML) → `screen` → `chat` (HTTP) → the page in static/

`activity` feeds the page's second tab, and `metrics` the monitors. Each request passes `guard`, on
a connection that `listener` holds. `server` wires them together.
"""

from .server import serve_web

__all__ = ["serve_web"]
