"""Reading scalars.csv through pandas, ten times faster, while it is as rllog wrote it."""

import io
import warnings
from collections.abc import Collection
from functools import cache
from pathlib import Path
from typing import IO, Any

import numpy as np

from ..._store.tables import SCALAR_TABLE
from ..._support.cells import unescape
from ..._support.process import load
from ..contents import Contents

_WORTH_PANDAS = 64 * 1024
_BLOCK_BYTES = 256 * 1024
_OFTEN_MISREAD = (0.14285714285714285, 0.30000000000000004, 1.0531468510627747e-07)


def read_clean_table(path: Path, names: Collection[str] | None) -> Contents | None:
    """None if the file is small, damaged or saved by another program, or pandas is missing."""
    if not path.exists() or (size := path.stat().st_size) < _WORTH_PANDAS:
        return None
    try:
        load("pandas")
        with open(path, "rb") as file:
            commas = _scan(file)
        frame = _parse(path)  # pandas uses several threads only when it is given a path.
        if path.stat().st_size != size:  # The run is live, and a row may have been half there.
            data = path.read_bytes()
            commas, frame = _scan(io.BytesIO(data)), _parse(io.BytesIO(data))
    except (ImportError, ValueError):
        return None
    contents, cells = Contents(wanted=names), frame[1].array
    in_names = np.bincount(cells.codes) @ [cell.count(",") for cell in cells.categories]
    if commas != 3 * len(frame) + in_names:  # pandas cuts some rows that have too many cells.
        return None
    points = (frame[column].to_numpy() for column in (0, 2, 3))
    contents.add_coded(map(unescape, cells.categories), cells.codes, *points)
    return contents


def _scan(file: IO[bytes]) -> int:
    """Count the rows' commas, and raise ValueError for damage that pandas would pass over."""
    commas = 0
    if (last := file.read(len(SCALAR_TABLE.header))) != SCALAR_TABLE.header:
        raise ValueError("another header")
    while block := file.read(_BLOCK_BYTES):
        if b"\0" in (last := block):
            raise ValueError("a NUL")
        commas += int(np.count_nonzero(np.frombuffer(block, np.uint8) == ord(",")))
    if not last.endswith(b"\n"):
        raise ValueError("the last row may be cut off")
    return commas


def _parse(source: Path | IO[bytes]) -> Any:
    pandas = load("pandas")
    # The types are left to pandas to find, so that a single odd cell shows in them.
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", pandas.errors.DtypeWarning)
        frame = pandas.read_csv(
            source,
            header=None,
            skiprows=1,
            compression=None,
            dtype={1: "category"},
            keep_default_na=False,
            na_values={2: ["nan"], 3: ["nan"]},
            **_exact_floats(),
        )
    if list(map(str, frame.dtypes)) != ["int64", "category", "float64", "float64"]:
        raise ValueError("a cell is not what rllog writes")
    return frame


@cache
def _exact_floats() -> dict[str, Any]:
    """Older releases of pandas are exact only with an option that newer ones deprecate."""
    text = "\n".join(map(repr, _OFTEN_MISREAD))
    found = load("pandas").read_csv(io.StringIO(text), header=None)[0]
    return {} if np.array_equal(found, _OFTEN_MISREAD) else {"float_precision": "round_trip"}
