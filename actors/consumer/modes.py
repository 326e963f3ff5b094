"""The ways to show text that is still being written, and which to prefer."""

from enum import Enum, auto

from kakehi.platforms.adapter import Capabilities

from .options import Transport


class Mode(Enum):
    """How text is shown while its section is still open."""

    APPEND = auto()
    DRAFT = auto()
    EDIT = auto()
    PARAGRAPHS = auto()
    OFF = auto()


def best_mode(transport: Transport, can: Capabilities) -> Mode:
    match transport, can.native:
        case "off", _:
            return Mode.OFF
        case "auto" | "draft", "append":
            return Mode.APPEND
        case "auto" | "draft", "draft":
            return Mode.DRAFT
    return Mode.EDIT if can.can_edit else Mode.PARAGRAPHS
