"""What to suggest for a name that was mistyped."""

from collections.abc import Iterable
from difflib import get_close_matches


def near(name: str, known: Iterable[str]) -> str:
    """A sentence, after a space, that gives the nearest of `known`, or else all of them."""
    names = list(known)
    for match in get_close_matches(name.lower(), names, 1):
        return f" Did you mean {match}?"
    return f" Choose from {', '.join(names)}." if names else ""
