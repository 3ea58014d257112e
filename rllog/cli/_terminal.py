"""Tables and progress bars for the `rllog` command."""

import logging
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn
from rich.table import Table
from rich.text import Text

from .._support.nested import printable

_T = TypeVar("_T")
_GAP = 3


def progress_bar() -> Progress:
    label = TextColumn("{task.description}", markup=False)
    columns = label, BarColumn(), TaskProgressColumn(), TimeRemainingColumn()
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
        task, most = progress.add_task(printable(description), total=None), 0

        def show(left: int) -> None:
            nonlocal most
            most = max(most, left)
            progress.update(task, total=most or None, completed=most - left)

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
    encoding = sys.stdout.encoding or "utf-8"
    return printable(text).encode(encoding, "backslashreplace").decode(encoding)


def print_table(header: list[str], rows: Sequence[Sequence[Any]], text_columns: int) -> None:
    """Columns that the terminal has no room for follow below, beside the first one again."""
    console = Console(width=None if sys.stdout.isatty() else 100_000)
    cells = [
        ["" if cell is None else encodable(str(cell)) for cell in row] for row in (header, *rows)
    ]
    widths = [max(map(cell_len, column)) + _GAP for column in zip(*cells)]
    parts = [[0, 1][: len(header)]]
    for index in range(2, len(header)):
        if sum(widths[i] for i in (*parts[-1], index)) > console.width + _GAP:
            parts.append([0])
        parts[-1].append(index)
    for part in parts:
        table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
        for index in part:
            justify: Any = "left" if index < text_columns else "right"
            table.add_column(Text(cells[0][index]), justify=justify, overflow="fold")
        for row in cells[1:]:
            table.add_row(*(Text(row[index]) for index in part))
        console.print(table)
        if part is not parts[-1]:
            console.print()
