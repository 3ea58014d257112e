"""Records to the rows of the store's tables, and back."""

import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import orjson
from numpy.typing import NDArray

from .._convert.records import Histogram, Media, Scalars
from .._media.histogram import Binned
from .._support.cache import Cache
from .._support.cells import text_cell, unescape

# `str.join` is quicker than `bytes.join`, so UTF-8 is carried as text of a character a byte.
_name_cells: Cache[str, str] = Cache(lambda name: f",{text_cell(name)},".encode().decode("latin-1"))


def scalar_rows(block: Scalars) -> bytes:
    if point := block._lone_point:
        name, step, value, wall_time = point
        return f"{step}{_name_cells[name]}{value!r},{wall_time!r}\n".encode("latin-1")
    cells = [""] * (4 * len(block))
    cells[0::4] = _repeating_cells(block.steps)
    cells[1::4] = block._for_each_name(_name_cells.__getitem__).tolist()
    cells[2::4] = _number_cells(block.values)
    cells[3::4] = _repeating_cells(block.wall_times, ",", "\n")
    return "".join(cells).encode("latin-1")


def _repeating_cells(numbers: NDArray[Any], before: str = "", after: str = "") -> list[str]:
    """The points of one call share a step and a time, which are then printed once."""
    edges = np.flatnonzero(numbers[1:] != numbers[:-1]) + 1
    if 2 * len(edges) > len(numbers) - 2:
        return _number_cells(numbers, before, after)
    edges = np.concatenate(([0], edges, [len(numbers)]))
    cells = _number_cells(numbers[edges[:-1]], before, after)
    repeated: list[str] = np.fromiter(cells, object, len(cells)).repeat(np.diff(edges)).tolist()
    return repeated


def _number_cells(numbers: NDArray[Any], before: str = "", after: str = "") -> list[str]:
    # orjson prints the shortest text that reads back exactly, as `repr` does, ten times faster.
    text = orjson.dumps(numbers, option=orjson.OPT_SERIALIZE_NUMPY)[1:-1].decode()
    if before or after:
        cells = f"{before}{text.replace(',', f'{after} {before}')}{after}".split(" ")
    else:
        cells = text.split(",")
    if "n" in text:  # It prints null for what is not finite.
        for index in np.flatnonzero(~np.isfinite(numbers)).tolist():
            cells[index] = f"{before}{numbers.item(index)!r}{after}"
    return cells


def histogram_row(record: Histogram) -> bytes:
    *moments, edges, counts = record._binned
    numbers = ",".join(map(repr, [record.wall_time, *moments]))
    return f'{record.step},{text_cell(record.name)},{numbers},"{edges}","{counts}"\n'.encode()


def media_row(record: Media, file: str) -> bytes:
    name = text_cell(record.name)
    return f"{record.step},{name},{record.kind},{file},{record.wall_time!r}\n".encode()


def parse_histogram(fields: Sequence[str], number: Callable[[str], float] = float) -> Histogram:
    wall_time, low, high, total, squares = map(number, fields[2:7])
    edges, counts = [*map(float, json.loads(fields[7]))], [*map(int, json.loads(fields[8]))]
    if not counts or len(edges) != len(counts) + 1:
        raise ValueError("the edges do not fit the counts")
    binned = Binned(low, high, total, squares, edges, counts)
    return Histogram(unescape(fields[1]), int(fields[0]), wall_time, binned)


def media_path(folder: Path, file: str) -> Path:
    """A row may come from anyone, and must not point outside its run."""
    if Path(file).anchor or ".." in Path(file).parts:
        raise ValueError(f"{file!r} is outside the run folder")
    return folder / file
