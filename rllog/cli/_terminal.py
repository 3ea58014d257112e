"""What the commands share of a terminal: tables, progress bars, warnings and failures."""

import logging
import os
import signal
import sys
import textwrap
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

from rich import box
from rich.cells import cell_len
from rich.console import Console, JustifyMethod
from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn
from rich.table import Table
from rich.text import Text

from .._support import messages
from .._support.nested import printable

_T = TypeVar("_T")
FAILURES = (OSError, ValueError, TypeError, KeyError, ImportError, RuntimeError)
"""The errors that a command reports in one line, without a traceback."""
GAP = 2
"""The spaces between two columns."""
_RULED_GAP = 3
_UNLIMITED_WIDTH = 100_000


def exit_on_sigterm() -> None:
    """Let a command that runs until it is stopped clean up, as it does after Ctrl-C."""
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))


def progress_bar() -> Progress:
    label = TextColumn("{task.description}", markup=False)
    columns = label, BarColumn(), TextColumn("{task.percentage:>3.0f}%"), TimeRemainingColumn()
    quiet = not sys.stderr.isatty()
    console = Console(stderr=True, quiet=quiet)  # Else rich 13 prints an empty line.
    return Progress(*columns, console=console, transient=True, disable=quiet)


def track(items: Sequence[_T], description: str) -> Iterable[_T]:
    with progress_bar() as progress:
        yield from progress.track(items, description=description)


@contextmanager
def counting_down(description: str) -> Iterator[Callable[[int], None]]:
    """A bar that is told how much is left."""
    with progress_bar() as progress:
        task, most = progress.add_task(printable(description), start=False), 0

        def show(left: int) -> None:
            nonlocal most
            most = max(most, left)
            if most:  # Until then the bar only pulses.
                progress.start_task(task)
                progress.update(task, total=most, completed=most - left)

        yield show


class _Collector(logging.Handler):
    """Keeps rllog's warnings, for a command to show later."""

    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.messages: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        if record.getMessage() not in self.messages:
            self.messages.append(record.getMessage())


@contextmanager
def collected_warnings() -> Iterator[list[str]]:
    """rllog's warnings, each once. They are printed afterwards, when no bar is in their way."""
    logger, collector = logging.getLogger("rllog"), _Collector()
    logger.addHandler(collector)
    try:
        yield collector.messages
    finally:
        logger.removeHandler(collector)
        for message in collector.messages:
            print(message, file=sys.stderr)


def encodable(text: str) -> str:
    """As `printable`, with what standard output can't encode spelt out as well."""
    return messages.encodable(printable(text), sys.stdout)


def table_lines(
    rows: Iterable[Sequence[Text]], widths: Sequence[int], is_right: Sequence[bool]
) -> list[Text]:
    """Lay rows out in columns of these widths, as lines that a screen can choose among."""
    shown = [index for index, width in enumerate(widths) if width]
    table = Table(box=None, show_header=False, padding=(0, GAP, 0, 0))
    for index in shown:
        justify: JustifyMethod = "right" if is_right[index] else "left"
        table.add_column(width=widths[index], justify=justify, no_wrap=True)
    for row in rows:
        table.add_row(*(row[index] for index in shown))
    console = Console(width=sum(widths) + GAP * len(widths), legacy_windows=False)
    lines = [
        Text.assemble(*((text, style or "") for text, style, _ in segments))
        for segments in console.render_lines(table, pad=False)
    ]
    for line in lines:
        line.rstrip()
    return lines


def packed(items: Iterable[Text], width: int, gap: int = GAP) -> list[Text]:
    """Put as many items on each line as fit. An item is never broken."""
    lines: list[Text] = []
    for item in items:
        if lines and lines[-1].cell_len + gap + item.cell_len <= width:
            lines[-1] = Text(" " * gap).join([lines[-1], item])
        else:
            lines.append(item)
    return lines


def has_width() -> bool:
    """Whether standard output has a width. A pipe gets one from COLUMNS, which `watch` sets."""
    return sys.stdout.isatty() or bool(os.environ.get("COLUMNS"))


def _console() -> Console:
    return Console(width=None if has_width() else _UNLIMITED_WIDTH)


def fits(rows: Sequence[Sequence[str]]) -> bool:
    """Whether `print_table` has room for all of these columns side by side."""
    widths = (max(map(cell_len, column)) + _RULED_GAP for column in zip(*rows))
    return sum(widths) <= _console().width + _RULED_GAP


def print_paragraphs(texts: Iterable[str]) -> None:
    for text in texts:
        print(textwrap.fill(encodable(text), _console().width, break_on_hyphens=False))


def print_table(header: list[str], rows: Sequence[Sequence[Any]], text_columns: int) -> None:
    """Print a whole table. Columns that have no room follow below, beside the first again."""
    console = _console()
    cells = [
        ["" if cell is None else encodable(str(cell)) for cell in row] for row in (header, *rows)
    ]
    widths = [max(map(cell_len, column)) + _RULED_GAP for column in zip(*cells)]
    parts = [[0, 1][: len(header)]]
    for index in range(2, len(header)):
        if sum(widths[i] for i in (*parts[-1], index)) > console.width + _RULED_GAP:
            parts.append([0])
        parts[-1].append(index)
    for part in parts:
        table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
        for index in part:
            justify: JustifyMethod = "left" if index < text_columns else "right"
            table.add_column(Text(cells[0][index]), justify=justify, overflow="fold")
        for row in cells[1:]:
            table.add_row(*(Text(row[index]) for index in part))
        console.print(table)
        if part is not parts[-1]:
            console.print()
