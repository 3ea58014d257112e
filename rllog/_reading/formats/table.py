"""Reading any table that has a step column."""

import re
from collections.abc import Collection
from contextlib import suppress
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..._disk.sheet import AmbiguousCell, Report, Row, fold
from ..._support.messages import choices, plural
from ..contents import Contents
from . import wandb_history
from .cached_table import read_cached
from .grid import (
    CERTAIN,
    IF_RISING,
    LAST_RESORT,
    STEP_HINT,
    WALL_TIMES,
    Cells,
    Grid,
    columns_called,
    read_grid,
)
from .hparams import masked
from .one_metric import run_and_tag
from .table_runs import RunRows, rows_of_runs, seed_column

_NAME_COLUMNS = ("name", "tag", "metric", "key")
# Ray Tune's ids and addresses look like numbers now and then.
_NEVER_SCALARS = {"node_ip", "hostname", "trial_id", "experiment_id", "experiment_tag"}
_DRESSED_NUMBER = re.compile(r"\W{0,4}([A-Z]{3} ?)?-?\d[\d ,'_]*(\.\d+)?([eE][-+]?\d+)?\D{0,10}")
"""Such as `(20.2)`, `20%` or `1.2k`."""


def summary_kind(header: Row) -> str | None:
    """What a table is that was made from runs, to follow "X is". None for any other."""
    names = [*map(fold, header)]
    if names[:2] == ["run", "step"]:
        return "an exported table of runs. Read the runs, or it with pandas"
    if names[:1] == ["name"] and len({"state", "created", "runtime"}.intersection(names)) > 1:
        return "W&B's table of runs, which has no curves. Export a chart or a run's history"
    return None


def read_table(
    path: Path, step: str | None, names: Collection[str] | None, by_seed: bool = True
) -> dict[str, Contents]:
    """The runs in a table by their label, such as "seed1". The label of an only run is empty."""
    return read_cached(path, (step, by_seed), names, partial(_read_table, path, step, by_seed))


def _read_table(
    path: Path, step: str | None, by_seed: bool, names: Collection[str] | None, report: Report
) -> dict[str, Contents]:
    grid = read_grid(path, step, report)
    if kind := summary_kind(list(grid.columns)):
        raise ValueError(f"{path} is {kind}.")
    if wandb_history.is_history(grid):
        usual = wandb_history.take_step_column(grid, step)
        return read_cells(grid, usual, step, names, by_seed)
    return read_cells(grid, None, step, names, by_seed)


def read_cells(
    grid: Grid,
    usual: str | None,
    step: str | None,
    names: Collection[str] | None,
    by_seed: bool = False,
) -> dict[str, Contents]:
    """As `read_table`. `usual` is the step column where the table's tool is known."""
    path = grid.path
    if not grid.length:
        return {"": Contents(hparams=masked(grid.config, path))}
    usual = usual or _usual_step_column(grid)
    column = usual if step is None else next(iter(columns_called([step], grid.columns)), None)
    if column is None and step:
        raise ValueError(f"{path} has no column {step!r}. {choices(step, grid.columns)}")
    if column is None:
        lengths = columns_called(IF_RISING, grid.columns)
        why = f" {lengths[0]!r} does not keep rising, so it is no step." if lengths else ""
        raise ValueError(f"{path} needs {STEP_HINT}.{why} {choices('', grid.columns)}")
    steps, damaged = _steps(grid, column)
    _spread_names(grid)
    row_sets = rows_of_runs(grid, steps) if by_seed else [RunRows("", {}, range(grid.length), ())]
    runs = {
        row_set.label: Contents(
            hparams=masked(grid.config | row_set.settings, path),
            other_steps=column != usual,
            wanted=names,
        )
        for row_set in row_sets
    }
    places = _places(grid, row_sets, steps, damaged)
    for number, contents in enumerate(runs.values()):  # The same, whichever columns are read.
        contents.last_steps[column] = int(places.steps[places.runs == number].max(initial=0))
    _name_download(grid)
    for name in grid.columns:
        if name not in (column, *row_sets[0].columns) and name not in _NEVER_SCALARS:
            add = _add_column if names is None or name in names else _add_only_name
            add(grid, name, places, list(runs.values()))
    return runs


class _Places(NamedTuple):
    """Where each row of a table belongs."""

    runs: NDArray[np.int64]
    """The number of its run, or -1 if it is left out."""
    has_step: NDArray[np.bool_]
    steps: NDArray[np.int64]
    wall_times: NDArray[np.float64]


def _places(
    grid: Grid, row_sets: list[RunRows], steps: dict[int, int], damaged: list[int]
) -> _Places:
    runs = np.full(grid.length, -1, np.int64)
    for number, row_set in enumerate(row_sets):
        runs[row_set.rows] = number
    runs[damaged] = -1
    has_step, step_of = np.zeros(grid.length, bool), np.zeros(grid.length, np.int64)
    has_step[list(steps)], step_of[list(steps)] = True, list(steps.values())
    return _Places(runs, has_step, step_of, _wall_times(grid))


def _add_column(grid: Grid, name: str, places: _Places, runs: list[Contents]) -> None:
    rows, values = _values(grid, name, grid.columns[name])
    owners, has_step = places.runs[rows], places.has_step[rows]
    steps, wall_times = places.steps[rows], places.wall_times[rows]
    for number, contents in enumerate(runs):
        own = owners == number
        placed = own & has_step
        contents.builder(name).extend(steps[placed], values[placed], wall_times[placed])
        if stepless := values[own & ~has_step].tolist():
            contents.stepless[name] = stepless


def _add_only_name(grid: Grid, name: str, places: _Places, runs: list[Contents]) -> None:
    lacking = set(range(len(runs)))
    for row, cell in grid.columns[name].items():
        if (
            (number := places.runs[row]) in lacking
            and places.has_step[row]
            and _is_value(grid, cell)
        ):
            runs[number].unread.add(name)
            lacking.remove(number)
        if not lacking:
            return


def _usual_step_column(grid: Grid) -> str | None:
    filled = [name for name, cells in grid.columns.items() if cells]
    certain = columns_called(CERTAIN, filled)
    # Lightning's `step` is in every row, and what else looks like one is a metric. It is the
    # other way round in the progress.csv of Stable-Baselines3.
    if grid.path.stem.lower() != "progress":
        certain.sort(key=lambda name: fold(name) != "step" or len(grid.columns[name]) < grid.length)
    rising = (name for name in columns_called(IF_RISING, filled) if _rises(grid, name))
    return next(iter(certain or [*rising, *columns_called(LAST_RESORT, filled)]), None)


def _rises(grid: Grid, name: str) -> bool:
    """Whether a column counts up within each seed, but for fresh starts."""
    seeds = next((grid.columns[seed] for seed in seed_column(grid)), {})
    by_seed: dict[str | None, list[float]] = {}
    for row, cell in grid.columns[name].items():
        if (value := grid.numbers.value(cell)) is not None:
            by_seed.setdefault(seeds.get(row), []).append(value)
    pairs = [(a, b, values[0]) for values in by_seed.values() for a, b in pairwise(values)]
    return bool(by_seed) and all(b > a or b == first < a for a, b, first in pairs)


def _steps(grid: Grid, column: str) -> tuple[dict[int, int], list[int]]:
    """The step of each row that has one, and the rows in which it is damaged."""
    steps, problems = {}, {}
    for row, cell in grid.columns[column].items():
        try:
            steps[row] = grid.numbers.whole(cell)
        except AmbiguousCell:
            raise
        except ValueError as error:
            problems[row] = str(error)
    first = next(iter(problems.values()), "it is empty")
    if not steps:
        raise ValueError(f"{grid.path}: the column {column!r} holds no steps: {first}.")
    if problems:
        grid.report(
            f"rllog: {grid.path}: left out {plural(len(problems), 'damaged row')}; first, {first}."
        )
    return steps, list(problems)


def _spread_names(grid: Grid) -> None:
    """Give each metric a column, in a table with one column of names and one of values."""
    names = columns_called(_NAME_COLUMNS, grid.columns)
    values = columns_called(["value"], grid.columns)
    if not (names and values) or any(_is_value(grid, c) for c in grid.columns[names[0]].values()):
        return
    name_cells, value_cells = grid.columns[names[0]], grid.columns[values[0]]
    if value_cells.keys() <= name_cells.keys() and grid.columns.keys().isdisjoint(
        name_cells.values()
    ):
        del grid.columns[names[0]], grid.columns[values[0]]
        for row, cell in value_cells.items():
            grid.columns.setdefault(name_cells[row], {})[row] = cell


def _name_download(grid: Grid) -> None:
    """Read a file from TensorBoard's page as ever, when somebody has added a column to it."""
    own = columns_called(["value", "wall_time"], grid.columns)
    if (tag := run_and_tag(grid.path)[1]) and len(own) == 2 and tag not in grid.columns:
        grid.columns[tag] = grid.columns.pop(own[0])
        del grid.columns[own[1]]


def _wall_times(grid: Grid) -> NDArray[np.float64]:
    times = np.full(grid.length, np.nan)
    for name in columns_called(WALL_TIMES, grid.columns)[:1]:
        for row, cell in grid.columns[name].items():
            with suppress(ValueError):
                # Some tools put milliseconds, or the time since the start, under these names.
                if 1e8 < (moment := grid.numbers.number(cell)) < 1e14:
                    times[row] = moment if moment < 1e11 else moment / 1000
    return times


def _is_value(grid: Grid, cell: str) -> bool:
    try:
        return grid.numbers.value(cell) is not None
    except AmbiguousCell:
        return True


def _values(grid: Grid, name: str, cells: Cells) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
    """The rows of a column that hold numbers, and those."""
    with suppress(ValueError):
        return np.array(list(cells), np.int64), np.array(grid.numbers.floats(list(cells.values())))
    found = {row: grid.numbers.value(cell) for row, cell in cells.items()}
    values = {row: value for row, value in found.items() if value is not None}
    words = [cells[row] for row in cells if row not in values]
    # A column of only text or lists is no scalar, and no damage.
    if not values:
        has_lists = any(word[0] == "[" and not _is_dressed_number(word) for word in words)
        words = [] if has_lists else list(filter(_is_dressed_number, words))
    if words:
        word = words[0][:40]
        grid.report(
            f"rllog: {grid.path}: left out cells of {name!r} that are no numbers: {word!r}."
        )
    return np.array(list(values), np.int64), np.array(list(values.values()))


def _is_dressed_number(word: str) -> bool:
    return len(word) < 50 and ", " not in word and bool(_DRESSED_NUMBER.fullmatch(word))
