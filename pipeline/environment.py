"""Reading a secret from the environment variable that a setting names."""

import os
import re

from .control import KakehiError

# Some keys are all capitals and digits too, but they are one long word.
_PLAINLY_A_NAME = re.compile(r"[A-Z0-9]{0,15}(?:_[A-Z0-9]{0,15}){0,8}")


def secret_in(variable: str, key: str) -> str:
    """The value of `variable`, which the setting `key` names. Raises `KakehiError` if unset."""
    if value := os.environ.get(variable, "").strip():
        return value
    if variable and _PLAINLY_A_NAME.fullmatch(variable):
        raise KakehiError("config", f"{key}: {variable} is not set. Export it.")
    # It may be the secret itself, so it is not repeated.
    raise KakehiError("config", f"{key} takes the name of an environment variable that is set.")
