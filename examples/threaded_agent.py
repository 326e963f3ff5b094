"""A synchronous agent in a thread gets redaction and live delivery."""

import time

from kakehi.actors import redacted
from kakehi.actors.consumer import to_terminal
from kakehi.pipeline import Event, Feed, ToolFinished, ToolStarted, block_on, from_thread


def agent(feed: Feed[Event]) -> None:
    feed.on_delta("Let me read the settings.")
    feed.on_delta(None)  # A segment break: later text appears below the tool's progress.
    feed.send(ToolStarted("1", "read_settings"))
    time.sleep(0.2)
    feed.send(ToolFinished("1", "read_settings"))
    for piece in ("The door code is door_", "4711", ", and the light is on.\n"):
        feed.on_delta(piece)


answer = redacted(from_thread(agent), patterns=[r"door_\d+"])
block_on(answer.into, to_terminal())
