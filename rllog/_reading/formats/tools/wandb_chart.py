"""W&B's export of a chart: the x axis, and then `<run> - <metric>` with its `__MIN` and `__MAX`."""

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from ...._disk.sheet import Row, Sheet, fold, open_text
from ...._support.nested import unused
from ..grid import CERTAIN, Cells, Grid, columns_called, read_sheet
from ..table import read_cells
from ..table_runs import folder_name
from .found import Found, Listing, Request, Runs

# Runs may have the same name, and the second one's columns are then read with `_2` at their end.
_LOWEST = re.compile(r"(?P<run>.+) - (?P<metric>.+)__MIN(?P<twin>_\d+)?")
_ROW_COUNTER = "step"
_TIME_AXIS = re.compile(r"relative_time.*|wall_time|_runtime|_timestamp")


def find(listing: Listing) -> Iterator[Found]:
    headers = {path: header for path in listing.ending_in(".csv") if (header := _header(path))}
    curves = Counter(
        cell for header in headers.values() for cell in set(header) if _LOWEST.fullmatch(cell)
    )
    # Charts of different metrics are of the same runs. Two of one curve may be of different ones.
    apart = any(count > 1 for cell, count in curves.items() if " - _step__" not in cell)
    for path in headers:
        yield Found([path], partial(_read, path, f"{path.stem}/" if apart else ""), is_export=True)


def _is_header(row: Row) -> bool:
    return len(row) > 3 and any(map(_LOWEST.fullmatch, row))


def _header(path: Path) -> Row:
    with suppress(OSError, ValueError):
        with open_text(path) as file:
            if "__MIN" not in file.read(8192):
                return []
        return Sheet(path, _is_header, "", report=lambda _: None).first
    return []


def _read(path: Path, prefix: str, request: Request) -> Runs:
    grid = read_sheet(path, _is_header)
    axes = [name for name in grid.columns if " - " not in name]
    if not axes or (_TIME_AXIS.fullmatch(fold(axes[0])) and not request.step):
        raise ValueError(f"{path} is a W&B chart with no steps on its x axis. Export one that has.")
    axis, runs = axes[0], Runs()
    for run, columns in _columns_by_run(grid).items():
        # W&B's own Step may only count the calls of `wandb.log`.
        logged = columns_called(CERTAIN, columns) if fold(axis) == _ROW_COUNTER else []
        if any(columns.values()):
            own = replace(
                grid, columns=columns if logged else {axis: grid.columns[axis], **columns}
            )
            contents = read_cells(own, [*logged, axis][0], request.step, request.names)[""]
            runs[unused(prefix + folder_name(run), runs)] = contents
    return runs


def _columns_by_run(grid: Grid) -> dict[str, dict[str, Cells]]:
    runs: dict[str, dict[str, Cells]] = {}
    for found in filter(None, map(_LOWEST.fullmatch, grid.columns)):
        run, metric, twin = found["run"], found["metric"], found["twin"] or ""
        if metric == "_step":
            continue
        mean, lowest, highest = (
            grid.columns.get(f"{run} - {metric}{end}{twin}", {}) for end in ("", "__MIN", "__MAX")
        )
        own = runs.setdefault(run + twin, {})
        own[metric] = mean
        # They differ for a group of runs, or of points.
        if any(highest.get(row, cell) != cell for row, cell in lowest.items()):
            own |= {f"{metric}/min": lowest, f"{metric}/max": highest}
    return runs
