"""Reading a table of the store that is damaged or was saved again, and writing it in our form.

Readers and a resume both get their rows from here, so they see the same ones.
"""

import filecmp
import os
import re
import shutil
from collections.abc import Callable, Iterator
from contextlib import suppress
from operator import itemgetter
from pathlib import Path

from .._disk.layout import ABANDONED, BOOKKEEPING
from .._disk.sheet import AmbiguousCell, Report, Row, Sheet, fold
from .._support.bounded import read_whole
from .._support.cells import text_cell, unescape
from .._support.files import check_movable, locked, replacing
from .._support.messages import warn
from .._support.threads import long_task
from . import short_texts
from .tables import HISTOGRAM_TABLE, MEDIA_TABLE, Table, media_path, parse_histogram

_LOCK = f"{BOOKKEEPING}/tables.lock"
_OUR_NUMBER = re.compile(r"-?[0-9]+(\.[0-9]+)?(e[-+]?[0-9]+)?")


def is_header(table: Table, row: Row) -> bool:
    """Whether a row names all of a table's columns, in any order and letter case."""
    return {*table.columns} <= {*map(fold, row)}


def chunks(table: Table, path: Path, report: Report) -> Iterator[tuple[Sheet, list[Row]]]:
    """A table's rows with their cells in our order, for `plain_fields`."""
    if not path.exists():
        return
    sheet = _sheet(table, path, report)
    with open(path, "rb") as file:
        # Under any other header no writer of ours has been at the file's end, to be cut off.
        may_be_torn = file.read(len(table.header)) in (table.header, bytes(len(table.header)))
    order = [sheet.column(name) for name in table.columns]
    for rows in sheet.chunks(is_whole=table.is_whole if may_be_torn else bool):
        in_order = order == list(range(len(sheet.columns)))
        yield sheet, rows if in_order else list(map(list, map(itemgetter(*order), rows)))


def _sheet(table: Table, path: Path, report: Report) -> Sheet:
    expected = f"the columns {', '.join(table.columns)}"
    return Sheet(path, lambda row: is_header(table, row), expected, str, report, table.columns)


def plain_fields(table: Table, sheet: Sheet, row: Row) -> Row:
    """A row's fields as rllog writes them. Raises `ValueError` if it is damaged."""
    fields = [*_series_fields(table, sheet, row)]
    fields += row[len(fields) :]
    fields[table.numbers] = [_plain_number(sheet, cell) for cell in row[table.numbers]]
    if table is HISTOGRAM_TABLE:
        parse_histogram(fields)
    elif table is MEDIA_TABLE:
        fields[3] = sheet.text(row[3]).strip()
        if not short_texts.is_text(fields[3]):
            media_path(sheet.path.parent, fields[3])
    return fields


def _series_fields(table: Table, sheet: Sheet, row: Row) -> Row:
    """The step, and what tells the row's series."""
    kind = [] if table.kind else [fold(sheet.text(row[2]))]
    return [str(sheet.numbers.whole(row[0])), sheet.text(row[1]), *kind]


def _plain_number(sheet: Sheet, cell: str) -> str:
    number = sheet.numbers.number(cell)
    return cell if _OUR_NUMBER.fullmatch(cell) else repr(number)


def check(table: Table, folder: Path) -> None:
    """Raise whatever would make `restore` refuse, without changing any file."""
    with long_task():
        for _ in _in_our_form(table, folder / table.file, lambda _: None):
            pass
    check_movable(folder / table.file)


class _Unchanged(Exception):
    """The table is in our form already, so that nothing is to take its place."""


def restore(table: Table, folder: Path) -> None:
    """Write a table in our form, and keep the original in `abandoned/`.

    After a kill the table is either the original or the whole new one.
    """
    path = folder / table.file
    saved = folder / ABANDONED / f"original-{os.urandom(4).hex()}-{table.file}"
    with locked(folder / _LOCK), long_task(), suppress(_Unchanged):
        with replacing(path, durable=True) as new:
            new.writelines(_in_our_form(table, path, warn))
            new.flush()
            if filecmp.cmp(new.name, path, shallow=False):
                raise _Unchanged
            with open(path, "rb") as original, replacing(saved, durable=True) as copy:
                shutil.copyfileobj(original, copy)
        warn(f"rllog: {path} was not as rllog wrote it, and is again. The original is {saved}.")


def _in_our_form(table: Table, path: Path, report: Report) -> Iterator[bytes]:
    if not _sheet(table, path, lambda _: None).first and read_whole(path).strip():
        raise ValueError(f"{path} lacks the columns {', '.join(table.columns)}.")
    yield table.header
    for sheet, rows in chunks(table, path, report):
        yield "".join(sheet.parse(rows, _line_writer(table, sheet))).encode()


def _line_writer(table: Table, sheet: Sheet) -> Callable[[Row], str]:
    def line(row: Row) -> str:
        try:
            fields = plain_fields(table, sheet, row)
        except AmbiguousCell:
            raise
        except (ValueError, TypeError, OverflowError) as error:
            # Checkpoints and backends count each series' rows, so it keeps its place, empty.
            fields = _series_fields(table, sheet, row)
            fields += [""] * (len(table.columns) - len(fields))
            sheet.skip(str(error))
        cells = [text_cell(unescape(field)) for field in fields]
        cells[0], cells[table.numbers] = fields[0], fields[table.numbers]
        return ",".join(cells) + "\n"

    return line
