"""Fitting the sections of `rllog show` on one screen."""

import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import groupby

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from .._store.format import Status
from .._support.nested import printable
from ._terminal import GAP, table_lines

LABEL_WIDTH = 10
_PIPE_WIDTH = 100
_FEWEST_ROWS = 23
_SHELL_ESCAPES = {"\n": r"\n", "\r": r"\r", "\t": r"\t"}
_STATUS_STYLES: dict[str, str] = {
    Status.RUNNING: "cyan",
    Status.FINISHED: "green",
    Status.FAILED: "red",
    Status.KILLED: "red",
    Status.EXITED: "yellow",
}


@dataclass
class Section:
    """Some lines of the screen. Only a section that has a title is ever shortened."""

    lines: list[Text]
    title: str = ""
    keep_end: bool = False
    """Whether the last lines matter most."""
    weight: int = 1
    """Its share of the rows that there are to give."""
    header: Text | None = None
    wraps: bool = False
    """Whether a long line goes on in the next row. Otherwise it is cut at the screen's edge."""


def plain(text: object, style: str = "") -> Text:
    """Users' text, which is never taken for markup or for a terminal's commands."""
    return Text(printable(str(text).expandtabs(4)), style)


def status_text(status: str, text: str | None = None) -> Text:
    return plain(text or status, "bold " + _STATUS_STYLES.get(status, "none"))


def facts(label: str, lines: Iterable[Text | str]) -> list[Text]:
    """The lines, with a label before the first."""
    return [
        Text.assemble(
            (("" if number else label).ljust(LABEL_WIDTH), "bold"),
            line if isinstance(line, Text) else plain(line),
        )
        for number, line in enumerate(lines)
    ]


def aligned(
    rows: Sequence[Sequence[Text | str]], width: int | None = None, right_from: int | None = None
) -> list[Text]:
    """Rows as columns. To fit `width`, the widest columns lose the middle of their cells."""
    cells = [[cell if isinstance(cell, Text) else plain(cell) for cell in row] for row in rows]
    widths = [max(cell.cell_len for cell in column) for column in zip(*cells)]
    if width:
        widths = [min(one, width) for one in widths]
        while sum(widths) + GAP * (len(widths) - 1) > width and max(widths) > 8:
            widths[widths.index(max(widths))] -= 1
    is_right = [right_from is not None and index >= right_from for index in range(len(widths))]
    return table_lines((list(map(_without_middle, row, widths)) for row in cells), widths, is_right)


def _without_middle(cell: Text, width: int) -> Text:
    if cell.cell_len <= width:
        return cell
    start, end = cell.copy(), cell[-((width - 1) // 2) :]
    while end.cell_len > (width - 1) // 2:
        end = end[1:]
    start.truncate(width - end.cell_len, overflow="ellipsis")
    return start + end


class Screen:
    """The terminal, or a pipe, which has room for everything."""

    def __init__(self) -> None:
        self._console = Console(highlight=False, soft_wrap=True)
        self.width = self._console.width if sys.stdout.isatty() else None

    def table(
        self, title: str, rows: list[list[str]], right_from: int | None = None, weight: int = 1
    ) -> Section:
        """A table that fits the width. Its first row is the header, which is always shown."""
        header, *lines = aligned(rows, self.width, right_from)
        header.stylize("dim")
        return Section(lines, title, header=header, weight=weight)

    def command(self, line: str) -> Text:
        """A line quoted by `shlex`, spelt so that copying it off the screen changes no argument.

        What a screen can't show is always inside single quotes there. So those are closed, for
        a `$'...'` that spells it out.
        """
        pieces = (
            "".join(run) if is_shown else f"'$'{''.join(map(_shell_escape, run))}''"
            for is_shown, run in groupby(line, self._can_show)
        )
        return Text("".join(pieces))

    def _can_show(self, character: str) -> bool:
        return character.isprintable() and bool(character.encode(self._console.encoding, "ignore"))

    def print(self, sections: list[Section]) -> None:
        sections = [section for section in sections if section.lines]
        for section, count in zip(sections, self._share_rows(sections)):
            if section.title:
                self._write(self._heading(section, len(section.lines) - count), False)
            if section.header:
                self._write(section.header, False)
            for line in _first(section, count):
                self._write(line, section.wraps)

    def _share_rows(self, sections: list[Section]) -> list[int]:
        """How many of its lines each section shows."""
        if not self.width:
            return [len(section.lines) for section in sections]
        counts = [1 if section.title else len(section.lines) for section in sections]
        room = max(self._console.height - 1, _FEWEST_ROWS)  # The prompt takes a row.
        for section, count in zip(sections, counts):
            room -= bool(section.title) + bool(section.header)
            room -= sum(self._rows(line, section) for line in _first(section, count))
        growing = [
            index for index, section in enumerate(sections) if counts[index] < len(section.lines)
        ]
        while growing:
            index = min(growing, key=lambda one: counts[one] / sections[one].weight)
            section = sections[index]
            rows = self._rows(
                section.lines[~counts[index] if section.keep_end else counts[index]], section
            )
            if fits := rows <= room:
                room -= rows
                counts[index] += 1
            if not fits or counts[index] == len(section.lines):
                growing.remove(index)
        return counts

    def _rows(self, line: Text, section: Section) -> int:
        return max(-(-line.cell_len // self.width), 1) if section.wraps and self.width else 1

    def _heading(self, section: Section, hidden: int) -> Text:
        where = "earlier" if section.keep_end else "more"
        note = f"({hidden:,} {where} line{'s' * (hidden > 1)}: add | less) " if hidden else ""
        title = printable(section.title)
        rest = (self.width or _PIPE_WIDTH) - cell_len(f"── {title} {note}")
        return Text.assemble(("── ", "dim"), (title, "bold"), (f" {note}{'─' * rest}", "dim"))

    def _write(self, line: Text, wraps: bool) -> None:
        # The terminal does the wrapping, so that a command can be copied as one line.
        if self.width and not wraps:
            line.truncate(self.width, overflow="ellipsis")
        encoding = self._console.encoding
        line.plain = line.plain.encode(encoding, "replace").decode(encoding)
        self._console.print(line)


def _shell_escape(character: str) -> str:
    # Python holds an argument's bytes that are not UTF-8 as these surrogates.
    errors = "surrogateescape" if "\udc80" <= character <= "\udcff" else "surrogatepass"
    spelt = "".join(f"\\x{byte:02x}" for byte in character.encode(errors=errors))
    return _SHELL_ESCAPES.get(character, spelt)


def _first(section: Section, count: int) -> list[Text]:
    """The lines that matter most, in their order."""
    return section.lines[-count:] if section.keep_end else section.lines[:count]
