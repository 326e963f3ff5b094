"""Delivery scenarios that any adapter can run, against a strict fake of its platform.

    @pytest.mark.parametrize("scenario", SCENARIOS, ids=lambda scenario: scenario.__name__)
    async def test_conformance(scenario, autojump_clock):
        await scenario(MyStage())

They span minutes, so use trio's virtual clock. Over real sockets, give it an `autojump_threshold`
of some hundredths of a second. Each raises `AssertionError`, or returns `False` if it does not
apply to the platform.
"""

import re
from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import Protocol, TypeAlias

import trio
from attrs import define, field

from kakehi.actors.consumer import Courier, Delivery, DeliveryOptions
from kakehi.actors.consumer.compose import REPEAT_LABEL
from kakehi.pipeline import (
    BREAK,
    DisplayEvent,
    Event,
    Outbox,
    SegmentBreak,
    Stop,
    Stream,
    TextDelta,
    ToolFinished,
    ToolStarted,
)
from kakehi.platforms.adapter import (
    Adapter,
    Address,
    Append,
    Capabilities,
    Edit,
    Outcome,
    Refused,
    Rendered,
    Send,
    Throttled,
    Typing,
    Write,
    Written,
)

from .chat import Call, Fault, LostReply

CURSOR = DeliveryOptions().cursor.strip()


class Stage(Protocol):
    """An adapter that is wired to a fake platform, and an empty chat there."""

    @property
    def adapter(self) -> Adapter: ...

    @property
    def address(self) -> Address: ...

    def screen(self) -> Sequence[str]:
        """The text that the reader sees in each of the bot's messages, oldest first."""

    def fail_next(self, fault: Fault) -> bool:
        """Have the platform meet the next request with `fault`, in its own words, if it has any.

        The suite asks for `Throttled`, `LostReply`, and `Refused` as `temporary`, `markup` or (for
        an edit) `unsupported`. It asks just before the adapter's call.
        """

    def delete(self, message_id: str) -> None:
        """The reader deletes one of the bot's messages."""


Cue: TypeAlias = str | float | Event | SegmentBreak | Callable[[], object]
Scenario: TypeAlias = Callable[[Stage], Awaitable[bool]]

SCENARIOS: list[Scenario] = []


def scripted(*cues: Cue) -> Stream[Event]:
    """A stream that sends texts and events, sleeps for numbers, calls functions, raises errors."""

    async def script(out: Outbox[Event]) -> None:
        for cue in cues:
            if isinstance(cue, int | float):
                await trio.sleep(cue)
            elif isinstance(cue, Exception):
                raise cue
            elif callable(cue):
                cue()
            else:
                await out.send(TextDelta(cue) if isinstance(cue, str) else cue)

    return Stream(script)


def words(count: int, first: int = 0) -> list[str]:
    """Short words, all different, each with its space."""
    return [f"w{number} " for number in range(first, first + count)]


def over(seconds: float, texts: Sequence[str]) -> list[Cue]:
    """Cues that spread `texts` evenly over `seconds`."""
    return [cue for text in texts for cue in (text, seconds / len(texts))]


@define
class _Take:
    """One run on a stage. It stands between consumer and adapter, to cue faults and keep frames."""

    stage: Stage
    calls: list[Call] = field(factory=list)
    faults: list[tuple[Fault, Callable[[Write], object]]] = field(factory=list)
    met: int = 0

    @property
    def can(self) -> Capabilities:
        return self.capabilities(self.stage.address)

    @property
    def text(self) -> str:
        return "\n".join(self.stage.screen())

    def fail(self, fault: Fault, when: Callable[[Write], object] = lambda _: True) -> None:
        self.faults.append((fault, when))

    async def play(self, *cues: Cue, stop: Stop | None = None, edits: bool = False) -> Delivery:
        """Deliver `cues`, and check what must hold in every scenario."""
        options = DeliveryOptions(transport="edit" if edits else "auto")
        sink = Courier(self, options=options).to(self.stage.address)
        delivery = await scripted(*cues).into(sink, stop=stop)
        assert delivery.whole, f"The delivery was given up: {delivery.problem}"
        assert CURSOR not in self.text, "A cursor was left on screen."
        for call, after in zip(self.calls, self.calls[1:], strict=False):
            if isinstance(call.outcome, Throttled):
                assert after.at >= call.at + call.outcome.retry_after, "A named wait was ignored."
        assert self.met or not delivery.refusals, f"Calls were refused: {self._refusals()}"
        return delivery

    def shows(self, texts: Iterable[str]) -> None:
        """The screen holds these words, once each and in order, and nothing else."""
        seen, wanted = self.text.split(), "".join(texts).split()
        assert seen == wanted, f"Wanted {wanted[:9]}…{len(wanted)}, saw {seen[:9]}…{len(seen)}."

    def never_showed(self, text: str) -> None:
        assert not any(text in message for call in self.calls for message in call.screen), text

    def _refusals(self) -> list[Outcome]:
        return [call.outcome for call in self.calls if not isinstance(call.outcome, Written)]

    def capabilities(self, to: Address) -> Capabilities:
        return self.stage.adapter.capabilities(to)

    def render(self, markdown: str, *, plain: bool = False) -> Rendered:
        return self.stage.adapter.render(markdown, plain=plain)

    def describe(self, event: DisplayEvent, line: str) -> str | DisplayEvent | None:
        return self.stage.adapter.describe(event, line)

    async def write(self, to: Address, write: Write) -> Outcome:
        if self.faults and not isinstance(write, Typing) and self.faults[0][1](write):
            self.met += self.stage.fail_next(self.faults.pop(0)[0])
        began = trio.current_time()
        outcome = await self.stage.adapter.write(to, write)
        self.calls.append(Call(began, to, write, outcome, tuple(self.stage.screen())))
        return outcome


def _scenario(play: Callable[[_Take], Awaitable[bool | None]]) -> Scenario:
    async def scenario(stage: Stage) -> bool:
        return await play(_Take(stage)) is not False

    scenario.__name__ = play.__name__
    SCENARIOS.append(scenario)
    return scenario


def _opens(write: Write) -> bool:
    return isinstance(write, Send) or (isinstance(write, Append) and write.message_id is None)


def _changes(write: Write) -> bool:
    return isinstance(write, Edit | Append) and write.message_id is not None


def _words_to_fill(take: _Take, messages: float) -> list[str]:
    sample = take.render("".join(words(200, 1000))).size
    return words(int(messages * take.can.limit * 200 / sample), 1000)


@_scenario
async def a_long_answer_grows_and_is_never_refused(take: _Take) -> None:
    await take.play(*over(20, words(1200)))
    take.shows(words(1200))
    if take.can.can_edit or take.can.native:
        assert len({call.screen for call in take.calls}) > 3, "The text did not grow."


@_scenario
async def a_slow_start_is_answered(take: _Take) -> None:
    await take.play(12.0, "At last.")
    take.shows("At last.")
    assert any(call.write == Typing() for call in take.calls) == bool(take.can.typing_seconds)


@_scenario
async def a_long_named_wait_is_sat_out(take: _Take) -> bool:
    await take.play("The total is ", 6.0, lambda: take.fail(Throttled(300)), "42.")
    assert list(take.stage.screen()) == ["The total is 42."]
    if take.met:
        ban = next(call for call in take.calls if isinstance(call.outcome, Throttled))
        assert 300 <= take.calls[-1].at - ban.at < 310, "The wait was misread."
    return bool(take.met)


@_scenario
async def the_last_write_is_refused_once(take: _Take) -> bool:
    await take.play(*over(12, words(6)), 12.0, lambda: take.fail(Throttled(9)))
    take.shows(words(6))
    assert len(take.stage.screen()) == 1
    return bool(take.met)


@_scenario
async def the_second_part_is_refused_twice(take: _Take) -> bool:
    for _ in range(2):
        take.fail(Throttled(2), lambda write: _opens(write) and take.stage.screen())
    await take.play("".join(text := _words_to_fill(take, 2.4)))
    take.shows(text)
    assert len(take.stage.screen()) >= 3
    return bool(take.met)


@_scenario
async def the_first_send_meets_a_server_error(take: _Take) -> bool:
    take.fail(Refused("temporary"), _opens)
    delivery = await take.play(*over(12, words(100)))
    # A bare server error does not say that nothing landed, so an adapter may call it unknown.
    take.shows([REPEAT_LABEL] * delivery.may_repeat + words(100))
    assert len(take.stage.screen()) == 1
    return bool(take.met)


@_scenario
async def the_reply_to_the_first_send_is_lost(take: _Take) -> bool:
    take.fail(LostReply(), _opens)
    delivery = await take.play(*over(12, words(50)))
    if take.met and not (take.can.idempotent and take.can.native != "append"):
        assert delivery.may_repeat
        assert take.stage.screen()[-1].split() == "".join([REPEAT_LABEL, *words(50)]).split()
    else:
        take.shows(words(50))
    return bool(take.met)


@_scenario
async def the_reply_to_a_later_write_is_lost(take: _Take) -> bool:
    take.fail(LostReply(), _changes)
    await take.play(*over(15, words(50)), edits=take.can.native == "draft")
    take.shows(words(50))
    return bool(take.met)


@_scenario
async def edits_are_refused_for_good(take: _Take) -> bool:
    take.faults += [(Refused("unsupported"), lambda write: isinstance(write, Edit))] * 9
    await take.play("One two ", 6.0, "three four.", edits=True)
    take.shows("One two three four.")
    return bool(take.met)


@_scenario
async def the_reader_deletes_the_preview(take: _Take) -> bool:
    def delete() -> None:
        first = next(call.outcome for call in take.calls if _opens(call.write))
        assert isinstance(first, Written)
        take.stage.delete(first.message_id)
        take.met += 1

    if not take.can.can_edit:
        return False
    cues = [*over(6, words(60)), delete, *over(6, words(60, 60))]
    await take.play(*cues, edits=take.can.native == "draft")
    take.shows(words(120))
    assert len(take.stage.screen()) == 1
    return True


@_scenario
async def a_stop_keeps_the_text_and_marks_it(take: _Take) -> None:
    stop = Stop()
    await take.play("Step one is ", 6.0, "to open", 6.0, stop.press, 1.0, "the lid", stop=stop)
    take.shows("Step one is to open [Stopped.]")
    take.never_showed("the lid")


@_scenario
async def a_crash_keeps_the_text_and_marks_it(take: _Take) -> None:
    def crash() -> None:
        raise ZeroDivisionError("a private detail")

    await take.play("The cause is", 2.0, crash)
    take.shows("The cause is [Incomplete: something went wrong.]")


@_scenario
async def later_words_extend_the_second_message(take: _Take) -> None:
    first = _words_to_fill(take, 1.2)
    await take.play("".join(first), *over(12, words(60)))
    take.shows(first + words(60))


@_scenario
async def a_code_block_crosses_the_limit(take: _Take) -> None:
    lines = [f"    {word.strip()} = a_b * 2 < 3\n" for word in _words_to_fill(take, 0.4)]
    await take.play("```python\n", *over(12, lines), "```\n\nDone.")
    assert re.findall(r" *w\d+ = a_b \* 2 < 3", take.text)[1:3] == [s[:-1] for s in lines[1:3]]
    assert re.findall(r"w\d+ = a_b \* 2 < 3", take.text) == [line.strip() for line in lines]
    assert len(take.stage.screen()) > 1
    assert take.text.rstrip().endswith("Done.")


@_scenario
async def an_emoji_at_the_limit_stays_whole(take: _Take) -> None:
    family = "👨‍👩‍👧‍👦"
    low, high = 1, take.can.limit + 1
    while high - low > 1:
        middle = (low + high) // 2
        fits = take.render("a" * middle).size <= take.can.limit
        low, high = (middle, high) if fits else (low, middle)
    await take.play("a" * (low - 6), *over(42, family))
    assert sum(family in message for message in take.stage.screen()) == 1
    assert "".join(take.stage.screen()) == "a" * (low - 6) + family


@_scenario
async def half_written_markup_is_never_rejected(take: _Take) -> None:
    await take.play(*over(18, ["Use **bo", "ld** and [the gui", "de](https://example.com/help)."]))
    assert len(take.stage.screen()) == 1
    assert take.text.count("bold") == take.text.count("the guide") == 1


@_scenario
async def rejected_markup_falls_back_to_plain_text(take: _Take) -> bool:
    take.fail(Refused("markup"), lambda write: isinstance(write, Send))
    await take.play("Use **bold** here.", edits=True)
    assert len(take.stage.screen()) == 1
    assert take.text.replace("*", "") == "Use bold here."
    return bool(take.met)


@_scenario
async def punctuation_survives_escaping(take: _Take) -> None:
    marks = "a" + "<.&!>(" * (take.can.limit // 5)
    await take.play(marks)
    assert "".join(take.stage.screen()) == marks


@_scenario
async def a_long_table_keeps_its_rows(take: _Take) -> None:
    count = max(200, take.can.limit // 12)
    table = "| Name | Size |\n|---|---|\n" + "".join(f"| n{i}x | s{i}x |\n" for i in range(count))
    await take.play(*over(12, [table[at : at + 97] for at in range(0, len(table), 97)]))
    rows = []
    for message in take.stage.screen():
        assert "Name" in message, "A part of the table has no heading."
        rows += re.findall(r"n(\d+)x\D+?s\1x", message)
    assert rows == list(map(str, range(count)))


@_scenario
async def inline_reasoning_is_never_shown(take: _Take) -> None:
    await take.play(*over(18, ["<thi", "nk>try 7</th", "ink>It is 9."]))
    take.shows("It is 9.")
    take.never_showed("thi")
    take.never_showed("try")


@_scenario
async def a_think_tag_in_code_stays(take: _Take) -> None:
    await take.play(*over(6, ["```\n<th", "ink>\n```\n", "It opens a block."]))
    assert "<think>" in take.text
    assert take.text.endswith("It opens a block.")


@_scenario
async def text_after_a_tool_appears_below_it(take: _Take) -> None:
    tool = ToolStarted("1", "search"), 6.0, ToolFinished("1", "search")
    await take.play("Looking.", 2.0, BREAK, *tool, BREAK, "Found it.")
    screen = take.stage.screen()
    assert (screen[0], screen[-1]) == ("Looking.", "Found it.")


@_scenario
async def an_answer_outlasts_native_streaming(take: _Take) -> bool:
    if not take.can.native_seconds:
        return False
    take.met += 1  # The platform may refuse to close what it has closed itself.
    pause = 1.5 * take.can.native_seconds
    await take.play(*over(4, words(5)), pause, *over(4, words(5, 5)))
    take.shows(words(10))
    return True


@_scenario
async def paragraphs_are_sent_whole_where_nothing_can_be_edited(take: _Take) -> bool:
    if take.can.can_edit or take.can.native:
        return False
    text = [*words(30), "\n\n", *words(30, 30), "\n\n", *words(30, 60)]
    began = trio.current_time()
    await take.play(*over(30, text))
    take.shows(text)
    take.never_showed(CURSOR)
    assert len(take.stage.screen()) <= 3
    assert next(call.at for call in take.calls if call.screen) < began + 30
    return True
