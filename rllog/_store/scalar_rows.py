"""A block of scalars as rows of `scalars.csv`.

orjson prints the numbers. It gives the shortest text that reads back exactly, as `repr` does, and
is ten times faster.
"""

from typing import Any

import numpy as np
import orjson
from numpy.typing import NDArray
from orjson import Fragment

from .._records.kinds import Scalars
from .._support.cache import Cache
from .._support.cells import text_cell

# Printing a grid has a cost for each call and one for each name. It pays between these.
_GRID_WIDTHS = range(4, 500)
# A list of so many points stays in the processor's cache, and needs no fresh memory.
_POINTS_AT_ONCE = 2048
_LONGEST_NUMBERS = 20 + 24 + 24  # A step, a value and a time.
# `str.join` is quicker than `bytes.join`, so UTF-8 is carried as text of a character a byte.
_name_cells: Cache[str, str] = Cache(lambda name: f",{text_cell(name)},".encode().decode("latin-1"))
_name_fragments: Cache[str, Fragment] = Cache(lambda name: Fragment(text_cell(name).encode()))


def scalar_rows(block: Scalars) -> bytes | memoryview:
    if point := block._lone_point:
        name, step, value, wall_time = point
        return f"{step}{_name_cells[name]}{value!r},{wall_time!r}\n".encode("latin-1")
    if len(block._labels) in _GRID_WIDTHS and block._is_grid:
        return _grid_rows(block)
    cells = [""] * (4 * len(block))
    cells[0::4] = _repeating_cells(block.steps)
    cells[1::4] = block._for_each_name(_name_cells.__getitem__).tolist()
    cells[2::4] = _number_cells(block.values)
    cells[3::4] = _repeating_cells(block.wall_times, ",", "\n")
    return "".join(cells).encode("latin-1")


def _grid_rows(block: Scalars) -> memoryview:
    r"""The same rows, printed as JSON lists whose commas are the table's.

    So no value becomes a string of its own. orjson prints a `Fragment` as it is, and a seam is one
    that ends a row and starts the next, `time\nstep`:

        step,[name,value,seam,name,value,seam]
    """
    width = len(block._labels)
    steps = _number_cells(block.steps[::width].copy())
    times = _number_cells(block.wall_times[::width].copy())
    next_steps = [*steps[1:], ""]
    values = _printable(block.values).reshape(-1, width)
    one_call: list[Fragment | float] = [0.0] * (stride := 3 * width)
    one_call[0::3] = map(_name_fragments.__getitem__, block._labels)

    # Room for the longest rows. A buffer that grew would take fresh memory for each block.
    room = len(steps) * (len(orjson.dumps(one_call)) + width * _LONGEST_NUMBERS)
    rows, end = np.empty(room, np.uint8).data, len(steps[0])
    rows[:end] = steps[0].encode()
    calls_at_once = max(1, _POINTS_AT_ONCE // width)
    for start in range(0, len(values), calls_at_once):
        at = slice(start, start + calls_at_once)
        items = one_call * len(values[at])
        items[1::3] = values[at].ravel().tolist()
        seams = _seams(times[at], steps[at])
        for place in range(2, stride - 1, 3):
            items[place::stride] = seams
        items[stride - 1 :: stride] = _seams(times[at], next_steps[at])
        text = memoryview(orjson.dumps(items))[:-1]
        rows[end : end + len(text)] = text
        rows[end] = ord(",")  # In the place of the bracket.
        end += len(text)
    return rows[:end]


def _printable(values: NDArray[np.float64]) -> NDArray[Any]:
    """The values, with a fragment for each that is not finite."""
    if not (not_finite := _not_finite(values)):
        return values
    mixed = values.astype(object)
    for place, text in not_finite:
        mixed[place] = Fragment(text)
    return mixed


def _seams(times: list[str], steps: list[str]) -> list[Fragment]:
    return list(map(Fragment, map("\n".join, zip(times, steps))))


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
    text = orjson.dumps(numbers, option=orjson.OPT_SERIALIZE_NUMPY)[1:-1].decode()
    if before or after:
        cells = f"{before}{text.replace(',', f'{after} {before}')}{after}".split(" ")
    else:
        cells = text.split(",")
    if "n" in text:
        for index, cell in _not_finite(numbers):
            cells[index] = f"{before}{cell}{after}"
    return cells


def _not_finite(numbers: NDArray[Any]) -> list[tuple[int, str]]:
    """The place and the text of each number that orjson prints as null."""
    places = (~np.isfinite(numbers)).nonzero()[0].tolist()
    return [(place, repr(numbers.item(place))) for place in places]
