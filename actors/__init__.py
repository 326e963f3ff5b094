"""The actors, and ready-made chains of them."""

from .fallback import fall_back
from .recording import record, replay
from .text import coalesce, sentences, tap, text_only

__all__ = ["coalesce", "fall_back", "record", "replay", "sentences", "tap", "text_only"]
