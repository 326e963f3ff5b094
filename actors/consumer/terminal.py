"""The consumer, wired to the terminal."""

from typing import TextIO

from kakehi.pipeline import Event, Run, Sink
from kakehi.platforms.adapter import Address
from kakehi.platforms.terminal import terminal_adapter

from .courier import Courier
from .options import Delivery, DeliveryOptions, ToolProgress


def to_terminal(
    out: TextIO | None = None,
    err: TextIO | None = None,
    *,
    show_thinking: bool = True,
    tool_progress: ToolProgress = "all",
    max_characters: int = 32_000_000,
) -> Sink[Event, Delivery]:
    """A sink that shows live Markdown if `out` is a terminal, and else writes the exact text to it.

    The defaults are standard output and error. All that is not the answer then goes to `err`.
    If `out` is closed, as by `head`, the stream is stopped and the delivery is not `whole`.
    """
    options = DeliveryOptions(
        show_thinking=show_thinking, tool_progress=tool_progress, max_characters=max_characters
    )

    async def terminal(run: Run[Event]) -> Delivery:
        courier = Courier(terminal_adapter(out, err), options=options)
        return await courier.to(Address("terminal", ""))(run)

    return terminal
