"""A conversation as the model remembers it: unfiltered, and never shown to a reader."""

from collections.abc import Iterable

from attrs import evolve, frozen

from kakehi.pipeline import AssistantMessage, Message, Thinking, UserMessage


@frozen
class Window:
    """Which part of a history goes into a request.

    A thinking block's signature covers everything before it, so once earlier turns have left
    the request, the thinking that was signed with them in it must leave too.
    """

    start: int = 0
    thinking_from: int = 0


class History:
    """Messages that only ever grow at the end. Override `save` to keep them somewhere."""

    def __init__(self, messages: Iterable[Message] = (), window: Window = Window()) -> None:
        self.messages = list(messages)
        self.window = window

    async def save(self, added: Message | None) -> None:
        """Called after each change, with the new message or `None` if only `window` moved."""

    async def add(self, message: Message) -> None:
        self.messages.append(message)
        await self.save(message)

    def for_request(self) -> list[Message]:
        start, thinking_from = self.window.start, max(self.window.start, self.window.thinking_from)
        older = map(_without_thinking, self.messages[start:thinking_from])
        return [*older, *self.messages[thinking_from:]]

    async def drop_old_turns(self) -> bool:
        """Leave the older half of the turns out of requests. False if only one turn is left."""
        messages = self.messages
        turns = [
            place
            for place in range(self.window.start, len(messages))
            if isinstance(messages[place], UserMessage)
        ]
        if len(turns) < 2:
            return False
        self.window = Window(turns[len(turns) // 2], len(messages))
        await self.save(None)
        return True

    async def drop_thinking(self) -> bool:
        """Leave all thinking so far out of requests. False if it is out already."""
        if self.window.thinking_from == len(self.messages):
            return False
        self.window = evolve(self.window, thinking_from=len(self.messages))
        await self.save(None)
        return True


def _without_thinking(message: Message) -> Message:
    if not isinstance(message, AssistantMessage):
        return message
    content = tuple(block for block in message.content if not isinstance(block, Thinking))
    return evolve(message, content=content)
