"""Reading our own store."""

import io
import warnings
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from datetime import datetime
from itertools import count
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np

from ..._config.limits import TooLarge, check_depth
from ..._disk.layout import HPARAMS, beside
from ..._disk.sheet import Row, Sheet, fold
from ..._store.format import read_description
from ..._store.tables import (
    HISTOGRAM_TABLE,
    MEDIA_TABLE,
    SCALAR_TABLE,
    Table,
    media_path,
    parse_histogram,
)
from ..._support.cells import unescape
from ..._support.files import read_json
from ..._support.messages import warn
from ..._support.nested import merge
from ..contents import Contents, StoredHistogram, StoredMedia

_BLOCK_CHARACTERS = 4 * 1024**2
_SCALAR_ROW = np.dtype([("step", "i8"), ("name", "i8"), ("value", "f8"), ("wall_time", "f8")])


def read_store(folder: Path, names: Collection[str] | None) -> Contents:
    """Read a run's tables and hparams. With `names`, only those scalars and no histograms."""
    contents = read_scalar_table(folder / SCALAR_TABLE.file, names)
    for sheet, rows in (
        _chunks(HISTOGRAM_TABLE, folder / HISTOGRAM_TABLE.file) if names is None else ()
    ):
        contents.histograms += sheet.parse(rows, _histogram_parser(sheet))
    return add_hparams_and_media(folder, contents)


def add_hparams_and_media(folder: Path, contents: Contents) -> Contents:
    usual = folder / HPARAMS
    contents.hparams = merge(read_json_or_warn(usual), read_json_or_warn(beside(usual)))
    for sheet, rows in _chunks(MEDIA_TABLE, folder / MEDIA_TABLE.file):
        contents.media += sheet.parse(rows, _media_parser(sheet, folder))
    return contents


def attempt_starts(folder: Path) -> list[float]:
    """When each attempt in run.json began, ascending. Empty if that is not known."""
    try:
        attempts = read_description(folder).attempts
        return sorted(datetime.fromisoformat(one.start or "").timestamp() for one in attempts)
    except ValueError:
        return []


def total_steps(folder: Path) -> int | None:
    """The step at which the run is to end, if it was opened with one."""
    total = read_description(folder).latest.total_steps
    return total if total and total > 0 else None


def read_json_or_warn(path: Path) -> dict[str, Any]:
    try:
        check_depth(content := read_json(path))
    except TooLarge as error:
        warn(f"rllog: left out {path}: {error}")
        return {}
    except ValueError as error:
        warn(f"rllog: left out a file. {error}")
        return {}
    return content


def is_header(table: Table, row: Row) -> bool:
    """Whether a row names all of a table's columns, in any order and letter case."""
    return {*table.columns} <= {*map(fold, row)}


def read_scalar_table(path: Path, names: Collection[str] | None) -> Contents:
    """Read scalars.csv: by NumPy while it is as rllog wrote it, and otherwise row by row."""
    with suppress(FileNotFoundError, ValueError, Warning):
        return _read_intact(path, names)
    contents = Contents(wanted=names)
    for sheet, rows in _chunks(SCALAR_TABLE, path):
        _add_scalars(contents, sheet, rows)
    return contents


def _read_intact(path: Path, names: Collection[str] | None) -> Contents:
    """Raises at the first sign of damage, or of another program having saved the file."""
    contents = Contents(wanted=names)
    with open(path, encoding="utf-8", newline="") as file:
        if file.readline() != SCALAR_TABLE.header.decode():
            raise ValueError("another header")
        while block := file.read(_BLOCK_CHARACTERS) + file.readline():
            if block.count('"') % 2:  # It ends at a line break inside a name.
                block += file.read()
            if not block.endswith("\n"):
                raise ValueError("the last row may be cut off")
            _add_block(contents, block)
    return contents


def _add_block(contents: Contents, block: str) -> None:
    codes: dict[str, int] = defaultdict(count().__next__)
    with warnings.catch_warnings():
        # An older NumPy reads the step 1.5 as 1, and only warns.
        warnings.filterwarnings("error", "loadtxt")
        rows = np.loadtxt(
            io.StringIO(block, newline=""),
            _SCALAR_ROW,
            comments=None,
            delimiter=",",
            quotechar='"',
            converters={1: codes.__getitem__},
            encoding=None,
            ndmin=1,
        )
    points = rows["step"], rows["value"], rows["wall_time"]
    contents.add_coded(map(unescape, codes), rows["name"], *points)


def _chunks(table: Table, path: Path) -> Iterator[tuple[Sheet, list[Row]]]:
    """The rows of a table that may be damaged or saved again, with the cells in our order."""
    if not path.exists():
        return
    expected = f"the columns {', '.join(table.columns)}"
    sheet = Sheet(path, lambda row: is_header(table, row), expected)
    order = [sheet.column(name) for name in table.columns]
    in_order = order == list(range(len(sheet.first)))
    for rows in sheet.chunks():
        yield sheet, rows if in_order else list(map(list, map(itemgetter(*order), rows)))


def _add_scalars(contents: Contents, sheet: Sheet, rows: list[Row]) -> None:
    numbers = sheet.numbers

    def name_of(cell: str) -> str:
        return unescape(sheet.text(cell))

    if contents.wanted is not None:
        wanted = {cell for cell in {row[1] for row in rows} if contents.wants(name_of(cell))}
        if not (rows := [row for row in rows if row[1] in wanted]):
            return
    step_cells, names, value_cells, time_cells = zip(*rows)
    try:
        steps = np.array(list(map(int, step_cells)), np.int64)
        values, times = np.array(numbers.floats(value_cells)), np.array(numbers.floats(time_cells))
    except (ValueError, OverflowError):
        whole, number = numbers.whole, numbers.number
        points = sheet.parse(rows, lambda r: (whole(r[0]), r[1], number(r[2]), number(r[3])))
        if not points:
            return
        steps, values, times = (np.array([point[i] for point in points]) for i in (0, 2, 3))
        names = tuple(point[1] for point in points)
    contents.add_mixed(names, name_of, steps, values, times)


def _histogram_parser(sheet: Sheet) -> Callable[[Row], StoredHistogram]:
    def parse(row: Row) -> StoredHistogram:
        fields = [str(sheet.numbers.whole(row[0])), sheet.text(row[1]), *row[2:]]
        return StoredHistogram._of(parse_histogram(fields, sheet.numbers.number))

    return parse


def _media_parser(sheet: Sheet, folder: Path) -> Callable[[Row], StoredMedia]:
    def parse(row: Row) -> StoredMedia:
        step, name, kind, file, wall_time = row
        path = media_path(folder, file.strip())
        head = (
            unescape(sheet.text(name)),
            sheet.numbers.whole(step),
            sheet.numbers.number(wall_time),
        )
        return StoredMedia(*head, fold(kind), path, path.read_bytes, path.suffix == ".md")

    return parse
