"""How much of a transcript the platform has confirmed, and how each outcome changes that.

Messages are finished in order, so only the last can still change. This is all that a restart needs.
"""

from typing import Literal, Self

from attrs import evolve, frozen

from kakehi.platforms.adapter import Append, Edit, Send, Write


@frozen
class Goal:
    """What a write achieves by landing."""

    upto: int
    """The message then shows the transcript up to here."""
    carry: str | None = None
    """If set, the message is then finished, and the next one starts with this."""


@frozen
class Message:
    """The open message. It shows the transcript at least up to `surely`, at most up to `maybe`."""

    id: str
    state: Literal["growing", "closing", "posted"]
    """A growing message takes appends. It must be closed before it takes edits, as a posted one."""
    surely: int
    maybe: int


@frozen
class Repeat:
    """A write of unknown outcome whose key makes it safe to make again."""

    write: Send | Edit
    goal: Goal


@frozen
class Progress:
    finished: tuple[str, ...] = ()
    """The ids of the messages that will not change again."""
    start: int = 0
    """Where in the transcript those end."""
    carry: str = ""
    message: Message | None = None
    repeat: Repeat | None = None
    doubt: int = 0
    """Text before this offset may be on screen in a message that we know nothing of."""

    @property
    def message_ids(self) -> tuple[str, ...]:
        return (*self.finished, self.message.id) if self.message else self.finished

    def landed(self, write: Send | Edit | Append, goal: Goal, message_id: str) -> Self:
        message_id = self.message.id if self.message else message_id
        growing = isinstance(write, Append) and not write.last
        message = Message(message_id, "growing" if growing else "posted", goal.upto, goal.upto)
        return evolve(self, message=message, repeat=None).reached(goal)

    def reached(self, goal: Goal) -> Self:
        if goal.carry is None:
            return self
        return type(self)(self.message_ids, goal.upto, goal.carry, doubt=self.doubt)

    def may_have_landed(self, write: Write, goal: Goal, *, keyed: bool) -> Self:
        repeat = Repeat(write, goal) if keyed and isinstance(write, Send | Edit) else None
        if not isinstance(write, Send | Edit | Append):
            return self
        if self.message is None:
            doubt = self.doubt if repeat else max(self.doubt, goal.upto)
            return evolve(self, repeat=repeat, doubt=doubt)
        old = self.message
        # Another append could double the text, so an edit will set the whole of it.
        state = old.state if isinstance(write, Edit) else "closing"
        message = Message(old.id, state, min(old.surely, goal.upto), max(old.maybe, goal.upto))
        return evolve(self, message=message, repeat=repeat)

    def without_repeat(self) -> Self:
        """With a doubt in place of a write that will not be made again after all."""
        if self.repeat is None:
            return self
        return self.may_have_landed(self.repeat.write, self.repeat.goal, keyed=False)

    def closing_further(self) -> Self:
        """With the message one step further from growing to posted."""
        assert self.message
        growing = self.message.state == "growing"
        return evolve(self, message=evolve(self.message, state="closing" if growing else "posted"))

    def without_message(self) -> Self:
        return evolve(self, message=None, repeat=None)
