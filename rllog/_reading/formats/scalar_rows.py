"""Parsing a scalars.csv in bulk, for as long as it is as rllog wrote it."""

import io
import os
import re
import warnings
from codecs import BOM_UTF8
from collections import defaultdict
from collections.abc import Collection
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..._disk.sheet import Report, torn_row_message
from ..._store.tables import SCALAR_TABLE
from ..._support.cells import split_quoted, text_cell, unescape
from .. import cache
from ..contents import Contents

_NEEDS_A_LOOK = re.compile(r'["\r\n]')
_NOT_BLANK = re.compile(rb"[^\r\n]")
_ROW = np.dtype([("step", "i8"), ("name", "i8"), ("value", "f8"), ("wall_time", "f8")])
_WORTH_ARROW = 256 * 1024


class _Columns(NamedTuple):
    """Some rows, each of which has the position of its name among `name_cells`."""

    name_cells: list[str]
    steps: NDArray[Any]
    codes: NDArray[Any]
    values: NDArray[Any]
    wall_times: NDArray[Any]


def read_intact(
    path: Path, original: Path, names: Collection[str] | None, report: Report
) -> Contents:
    """Read the table `original` at `path`, which may be a temporary copy.

    Raises `ValueError` at the first sign of damage, or of another program having saved the file.
    """
    contents, blocks = Contents(wanted=names), cache.BlockCache(original, "scalars", names)
    with open(path, "rb") as file:
        if file.read(start := len(SCALAR_TABLE.header)) != SCALAR_TABLE.header:
            raise ValueError("another header")
        size = os.fstat(file.fileno()).st_size  # A live run could keep a reader going for ever.
        while True:
            data = file.read(min(cache.BLOCK_BYTES, max(0, size - start)))
            if not (block := blocks.next_block(data, _whole_rows)).length:
                break
            block.add_to(contents)
            start = file.seek(start + block.length)
    tail = data.decode()
    if "\n" in tail or "\r" in tail or start + len(data) < size:
        raise ValueError("the last row does not start at the last line")
    if tail and SCALAR_TABLE.is_whole(split_quoted(tail)):
        _parse(data, len(data)).add_to(contents)
    elif tail.strip():
        report(torn_row_message(path, tail))
    return contents


def _whole_rows(data: bytes) -> cache.Block:
    end = data.rfind(b"\n") + 1
    quotes = data.count(b'"', 0, end) if b'"' in data else 0
    while quotes % 2:  # That line break is inside a name.
        earlier = data.rfind(b"\n", 0, end - 1) + 1
        quotes, end = quotes - data.count(b'"', earlier, end), earlier
    return _parse(data, end)


def _parse(data: bytes, end: int) -> cache.Block:
    contents, rows = Contents(), memoryview(data)[:end]
    if _NOT_BLANK.search(rows):
        cells, steps, codes, *numbers = _by_arrow(data, rows) or _by_numpy(str(rows, "utf-8"))
        contents.add_coded(map(unescape, cells), codes, steps, *numbers)
    return cache.Block.of(end, contents)


def _by_numpy(text: str) -> _Columns:
    codes: dict[str, int] = defaultdict(count().__next__)
    with warnings.catch_warnings():
        # An older NumPy reads the step 1.5 as 1, and only warns.
        warnings.filterwarnings("error", "loadtxt")
        rows = np.loadtxt(
            io.StringIO(text, newline=""),
            _ROW,
            comments=None,
            delimiter=",",
            quotechar='"',
            converters={1: codes.__getitem__},
            encoding=None,
            ndmin=1,
        )
    if '"' in text and any(
        _NEEDS_A_LOOK.search(cell) and f",{text_cell(unescape(cell))}," not in text
        for cell in codes
    ):
        raise ValueError("a stray quote has made one name of several rows")
    return _Columns(list(codes), *(rows[column] for column in SCALAR_TABLE.columns))


def _by_arrow(data: bytes, rows: memoryview) -> _Columns | None:
    """Four times as quick as NumPy. None if pyarrow is missing, or might read them otherwise."""
    if len(rows) < _WORTH_ARROW or b'"' in data or b"\r" in data or data.startswith(BOM_UTF8):
        return None
    with suppress(ImportError, ValueError):
        columns = _arrow_columns(rows)
        # It takes `0x1f` and `nan(1)` for numbers, so each such letter must be in a name.
        uses = list(zip(columns.name_cells, np.bincount(columns.codes).tolist()))
        if all(
            np.count_nonzero(np.frombuffer(rows, np.uint8) == ord(letter))
            == sum(cell.count(letter) * number for cell, number in uses)
            for letter in "xX("
            if ord(letter) in data
        ):
            return columns
    return None


def _arrow_columns(rows: memoryview) -> _Columns:
    import pyarrow as arrow
    from pyarrow import csv

    coded = arrow.dictionary(arrow.int32(), arrow.string())
    types = dict(zip(SCALAR_TABLE.columns, (arrow.int64(), coded, *[arrow.float64()] * 2)))
    table = csv.read_csv(
        arrow.BufferReader(rows),
        csv.ReadOptions(use_threads=False, block_size=len(rows) + 1, column_names=list(types)),
        convert_options=csv.ConvertOptions(column_types=types, null_values=[]),
    )
    (steps,), (names,), (values,), (wall_times,) = (column.chunks for column in table.columns)
    arrays = zip((steps, names.indices, values, wall_times), ("i8", "i4", "f8", "f8"))
    # `to_numpy` would import pandas.
    columns = (np.frombuffer(one.buffers()[1], dtype, len(one)) for one, dtype in arrays)
    return _Columns(names.dictionary.to_pylist(), *columns)
