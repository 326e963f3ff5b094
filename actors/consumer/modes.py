"""The ways to show text that is still being written, and which to prefer."""

from enum import Enum, auto
from typing import Final

from kakehi.platforms.adapter import Capabilities

from .options import Transport


class Mode(Enum):
    """How text is shown while its section is still open."""

    APPEND = auto()
    DRAFT = auto()
    EDIT = auto()
    PARAGRAPHS = auto()
    OFF = auto()


_BEST_FIRST: Final = {
    "auto": (Mode.APPEND, Mode.DRAFT, Mode.EDIT, Mode.PARAGRAPHS),
    "draft": (Mode.APPEND, Mode.DRAFT, Mode.EDIT, Mode.PARAGRAPHS),
    "edit": (Mode.EDIT, Mode.PARAGRAPHS),
    "off": (Mode.OFF,),
}


def best_mode(transport: Transport, can: Capabilities) -> Mode:
    possible = {
        Mode.APPEND: can.native == "append",
        Mode.DRAFT: can.native == "draft",
        Mode.EDIT: can.can_edit,
    }
    return next(mode for mode in _BEST_FIRST[transport] if possible.get(mode, True))
