"""Which failures are worth another try, and when: the rules of the vendors' own SDKs."""

import math
import time
from collections.abc import Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Final

from kakehi.pipeline import Backoff

BACKOFF: Final = Backoff(first=0.5, longest=8.0)
_HOPELESS: Final = ("billing", "context_overflow", "bad_signature")


def is_worth_retrying(status: int, headers: Mapping[str, str], kind: str) -> bool:
    if (advice := headers.get("x-should-retry")) in ("true", "false"):
        return advice == "true"
    return kind not in _HOPELESS and (status in (408, 409, 429) or status >= 500)


def asked_wait(headers: Mapping[str, str]) -> float | None:
    """The seconds that the server wants us to wait, if it says."""
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        with suppress(KeyError, ValueError):
            if 0 < (seconds := float(headers[name]) * unit) < math.inf:
                return seconds
    with suppress(KeyError, ValueError, OverflowError):
        if (seconds := parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time()) > 0:
            return seconds
    return None
