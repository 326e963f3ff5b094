"""Logs as JSON Lines, with the turn's id and no secrets."""

import json
import logging
from collections.abc import Callable
from contextvars import ContextVar
from datetime import UTC, datetime

current_turn: ContextVar[str] = ContextVar("current_turn", default="")


class JsonFormatter(logging.Formatter):
    """A record's `extra={"facts": {...}}` become fields of its line."""

    def __init__(self, redact: Callable[[str], str]) -> None:
        super().__init__()
        self.redact = redact

    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "turn": current_turn.get(),
            "message": record.getMessage(),
            "error": record.exc_info and self.formatException(record.exc_info),
            **getattr(record, "facts", {}),
        }
        return json.dumps(
            {
                key: self.redact(value) if isinstance(value, str) else value
                for key, value in line.items()
                if value not in ("", None)
            }
        )


def log_to_stderr(redact: Callable[[str], str]) -> JsonFormatter:
    handler, formatter = logging.StreamHandler(), JsonFormatter(redact)
    handler.setFormatter(formatter)
    logging.basicConfig(handlers=[handler], force=True)
    logging.getLogger("kakehi").setLevel(logging.INFO)
    return formatter
