"""Markdown as styled lines for a terminal. rich draws; this keeps it from dropping any text."""

from collections.abc import Iterator, Sequence
from typing import ClassVar, Final, TextIO

from markdown_it.token import Token
from rich.console import Console, ConsoleOptions, RenderResult
from rich.markdown import CodeBlock, Heading, Markdown, MarkdownElement, TableElement
from rich.segment import Segment, Segments
from rich.syntax import Syntax
from rich.table import Table
from rich.text import Text
from rich.theme import Theme

from .markdown import PARSER, aside, code_of

_THEME = Theme({"markdown.block_quote": "none", "markdown.code": "cyan"})


class _Code(CodeBlock):
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        code = str(self.text).removesuffix("\n")
        yield Syntax(code, self.lexer_name, theme="ansi_dark", word_wrap=True)


class _Heading(Heading):
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        self.text.justify = "left"
        yield self.text


class _Table(TableElement):
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        for table in super().__rich_console__(console, options):
            for column in table.columns if isinstance(table, Table) else ():
                column.overflow = "fold"
            yield table


class _Markdown(Markdown):
    elements: ClassVar[dict[str, type[MarkdownElement]]] = {
        **Markdown.elements,
        "fence": _Code,
        "code_block": _Code,
        "heading_open": _Heading,
        "table_open": _Table,
    }

    def __init__(self, tokens: list[Token], style: str) -> None:
        super().__init__("", style=style)
        self.parsed = tokens
        for token in tokens:
            if token.type == "fence":
                token.info, token.content = code_of(token)
            elif token.children:
                token.children = list(_spelled_out(token.children))


class Painter:
    THINKING: Final = "~~~~~~~~thinking"
    """What follows this fence is drawn dimmed."""

    def __init__(self, out: TextIO) -> None:
        self._console = Console(file=out, theme=_THEME, highlight=False)
        self.width, self.height = self._console.size

    def paint(self, markdown: str, *, plain: bool) -> list[str]:
        """One string for each row of the window, with no blank rows around them."""
        console, tokens, style = self._console, PARSER.parse(markdown), "none"
        if markdown.startswith(f"{self.THINKING}\n") and len(tokens) == 1:
            markdown, style = tokens[0].content, "dim"
            tokens = PARSER.parse(markdown)
        plain = plain or self._too_wide(tokens)
        picture = Text(markdown, style) if plain else _Markdown(tokens, style)
        rows = [_trim(row) for row in console.render_lines(picture, pad=False)]
        filled = [number for number, row in enumerate(rows) if row]
        with console.capture() as capture:
            for row in rows[filled[0] : filled[-1] + 1] if filled else ():
                console.print(Segments([*row, Segment.line()]), end="", crop=False)
        return capture.get().split("\n")[:-1]

    def _too_wide(self, tokens: Sequence[Token]) -> bool:
        """Whether margins or columns would leave no room for the text."""
        columns = 0
        for token in tokens:
            columns = 0 if token.type == "table_open" else columns + (token.type == "th_open")
            if token.level > 16 or 4 * token.level + 5 * columns > self.width:
                return True
        return False


def _spelled_out(inline: Sequence[Token]) -> Iterator[Token]:
    """With its line ends, which a model means, and each link's target after its label."""
    links = []
    for token in inline:
        match token.type:
            case "softbreak":
                yield _text("\n")
            case "text_special":
                yield _text(token.content)
            case "link_open":
                links.append(token)
            case "link_close":
                yield _text(aside(links.pop(), linked=False))
            case "image":
                yield from _spelled_out(token.children or ())
                yield _text(aside(token, linked=False))
            case _:
                yield token


def _text(content: str) -> Token:
    return Token("text", "", 0, content=content)


def _trim(row: list[Segment]) -> list[Segment]:
    """Padding would be copied with the text, and would wrap if the window shrank."""
    while row and not row[-1].text.strip():
        row.pop()
    return [*row[:-1], Segment(row[-1].text.rstrip(), row[-1].style)] if row else row
