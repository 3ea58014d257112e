"""What a figure of learning curves shows: its panels, and in each the line of each group."""

from collections.abc import Container
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..._reading.contents import Series
from ..._reading.stored_run import StoredRun
from ..._reading.text import TIME_UNITS
from ..._support.messages import plural, warn
from ..._support.nested import printable
from .._aggregate import shared_tasks
from .._arguments import Window, check_scalar, check_statistics, check_window, window_text
from .._curves import (
    Curve,
    against_scalar,
    against_time,
    align,
    cut,
    rising_points,
    smoothed,
    values_at,
)
from .._groups import Group, KeyValues, split, warn_unless_seeds
from .._normalize import Normalize, rescaled, scale_of
from .._problems import (
    NO_VALUES,
    Problem,
    count_problems,
    falls_short,
    find_problems,
    relabel_if_live,
    warn_of_problems,
)
from .._stats.bands import BANDS, RESAMPLES, STATS, Floats, summarise
from .._stats.stratified import aggregate_interval

_POINTS_ALONE, _POINTS_IN_PANELS, _POINTS_OVER_TASKS = 1000, 400, 100


class Line(NamedTuple):
    """One group's curve with its band."""

    x: NDArray[Any]
    center: Floats
    low: Floats
    high: Floats
    counts: NDArray[np.int64]
    """How many runs are behind each point; 0 where nothing is drawn."""


@dataclass
class Chart:
    """All that a figure of curves shows, before it is drawn."""

    labels: list[str]
    """Of the groups, in the order of their colours."""
    panels: list[tuple[str, list[Line | None]]]
    """A title, and a line for each group that has one there."""
    xlabel: str
    ylabel: str
    note: str
    title: str = ""


class _Seeds(NamedTuple):
    """One group's curves on one task, and the range in which they are worth drawing."""

    curves: list[Curve]
    start: float
    end: float
    are_apart: bool = False


def make_chart(
    runs: list[StoredRun],
    name: str,
    by: KeyValues,
    panel: KeyValues,
    task: KeyValues,
    *,
    x: str = "step",
    normalize: Normalize = None,
    stat: str = "mean",
    band: str = "ci",
    smooth: Window = 1,
    end: int | None = None,
    left_out: Container[int] = (),
) -> Chart:
    """Work out what `plot` draws. Runs are cut at `end`, and those in `left_out` not drawn."""
    check_statistics(stat, band)
    check_window("smooth", smooth)
    check_scalar(runs, name)
    if normalize is not None and not task:
        raise ValueError("normalize needs task, the key that tells the tasks apart.")
    if task and band != "ci":
        raise ValueError(f"A curve over tasks has no band {band!r}. Leave it at 'ci'.")
    raw = [rising_points(run, name) for run in runs]
    cells = split({**by, **panel, **task}, len(runs))
    problems = find_problems(runs, raw, cells, end)
    points = [smoothed(cut(one, end), smooth) for one in raw]
    # A run that went past `end` got there, wherever its last point before that is.
    steps = [np.unique(one.steps if end is None else one.steps.clip(max=end)) for one in raw]
    curves, xlabel = _curves(runs, points, x)
    problems += [
        Problem(index, NO_VALUES, f"of {x}")
        for index, curve in enumerate(curves)
        if len(points[index].steps) and not len(curve.x)
    ]
    problems = [relabel_if_live(problem, runs) for problem in problems]
    warn_of_problems(problems, [run.name for run in runs], name)
    warn_unless_seeds(runs, cells)

    groups, panels, tasks = (split(keys, len(runs)) for keys in (by, panel, task))
    usable = [i for i, curve in enumerate(curves) if np.isfinite(curve.y).any()]
    finite = Group({}, [index for index in usable if index not in left_out])
    _warn_of_runs_apart([Group(c.values, c.within(finite)) for c in cells], curves, steps, x)
    if task:
        curves = _normalised(curves, [Group(t.values, t.within(finite)) for t in tasks], normalize)
    size = _POINTS_IN_PANELS if len(panels) > 4 else _POINTS_ALONE
    drawn = []
    for part in panels:
        here = Group(part.values, part.within(finite))
        methods = [Group(group.values, group.within(here)) for group in groups]
        if task and here.members:
            lines = _lines_over_tasks(methods, tasks, here, curves, steps, stat)
        else:
            lines = [
                _line(_seeds(method.members, curves, steps), stat, band, size)
                if method.members
                else None
                for method in methods
            ]
        drawn.append((part.label, lines))

    notes = [f"{STATS[stat]}{' over tasks' if task else ''}, {BANDS[band]}"]
    notes += [f"smoothed over {window_text(smooth)}"] if smooth != 1 else []
    return Chart(
        [group.label for group in groups],
        drawn,
        xlabel,
        printable(name if normalize is None else f"normalised {name}"),
        "; ".join(notes + count_problems(problems)),
    )


def legend_names(chart: Chart) -> dict[int, str]:
    """Each group's label with its number of runs, by its place among the groups."""
    names = {}
    for index, label in enumerate(chart.labels):
        lines = [line for _, lines in chart.panels if (line := lines[index]) is not None]
        counts = {int(count) for line in lines for count in line.counts if count} or {0}
        runs = plural(max(counts), "run")
        runs = f"{min(counts)}-{runs}" if len(counts) > 1 else runs
        names[index] = f"{label} ({runs})" if label else runs
    return names


def _curves(runs: list[StoredRun], points: list[Series], x: str) -> tuple[list[Curve], str]:
    if x == "step":
        return [Curve(one.steps, one.values) for one in points], x
    if x != "time" or any(x in run.names for run in runs):
        check_scalar(runs, x)
        return [against_scalar(run, one, x) for run, one in zip(runs, points)], printable(x)
    curves = list(map(against_time, runs, points))
    if not (ends := [curve.x[-1] for curve in curves if len(curve.x)]):
        raise ValueError("These runs' files have no times. Plot against the step, or a scalar.")
    unit, seconds = next((u for u in TIME_UNITS if max(ends) >= 3 * u[1]), TIME_UNITS[-1])
    return [Curve(curve.x / seconds, curve.y) for curve in curves], f"elapsed time ({unit})"


def _normalised(curves: list[Curve], tasks: list[Group], normalize: Normalize) -> list[Curve]:
    result = list(curves)
    for task in tasks:
        if task.members:
            scale = scale_of(task, np.concatenate([curves[i].y for i in task.members]), normalize)
            for index in task.members:
                result[index] = Curve(curves[index].x, rescaled(curves[index].y, scale))
    return result


def _seeds(members: list[int], curves: list[Curve], steps: list[NDArray[Any]]) -> _Seeds:
    """Gather a group's curves, without the ragged edges where whole runs begin and end."""
    own, reached = [curves[index] for index in members], [steps[index] for index in members]
    first, last = min(one[0] for one in reached), max(one[-1] for one in reached)
    start = max(c.x[0] for c, one in zip(own, reached) if not falls_short(-one[::-1], -first))
    end = min(c.x[-1] for c, one in zip(own, reached) if not falls_short(one, last))
    if start > end:
        return _Seeds(own, min(c.x[0] for c in own), max(c.x[-1] for c in own), are_apart=True)
    return _Seeds(own, start, end)


def _warn_of_runs_apart(
    cells: list[Group], curves: list[Curve], steps: list[NDArray[Any]], x: str
) -> None:
    apart = [c.label for c in cells if c.members and _seeds(c.members, curves, steps).are_apart]
    if apart:
        place = f" in {', '.join(f'({label})' for label in apart)}" if any(apart) else ""
        warn(
            f"rllog: the runs{place} have no range of {x!r} in common, so no point of their "
            f"curve is over all of them."
        )


def _where_enough_runs(matrix: Floats) -> Floats:
    """Blank out the steps at which so few runs are left that they would pass for the group."""
    counts = np.isfinite(matrix).sum(axis=0)
    most = counts.max(initial=0)
    return np.where(counts >= max(min(2, most), most / 2), matrix, np.nan)


def _line(seeds: _Seeds, stat: str, band: str, size: int) -> Line:
    grid, matrix = align(seeds.curves)
    inside = (grid >= seeds.start) & (grid <= seeds.end)
    grid, matrix = grid[inside], _where_enough_runs(matrix[:, inside])
    # A figure can show only so many points, but it should show where runs come and go.
    changes = np.flatnonzero(np.diff(np.isfinite(matrix).sum(axis=0)))
    even = np.linspace(0, len(grid) - 1, size).round().astype(int)
    shown = np.unique(np.concatenate([even, changes, changes + 1]))
    return Line(grid[shown], *summarise(matrix[:, shown], stat, band))


def _lines_over_tasks(
    methods: list[Group],
    tasks: list[Group],
    here: Group,
    curves: list[Curve],
    steps: list[NDArray[Any]],
    stat: str,
) -> list[Line | None]:
    shared = shared_tasks([m for m in methods if m.members], [t for t in tasks if t.within(here)])
    return [
        _line_over_tasks(method, [_seeds(method.within(t), curves, steps) for t in shared], stat)
        if method.members
        else None
        for method in methods
    ]


def _line_over_tasks(method: Group, tasks: list[_Seeds], stat: str) -> Line | None:
    start, end = max(task.start for task in tasks), min(task.end for task in tasks)
    if start > end:
        warn(
            f"rllog: the {plural(len(tasks), 'task')} of {method.label or 'these runs'} have no "
            f"range of steps in common, so there is no curve over them."
        )
        return None
    grid = np.unique(np.linspace(start, end, _POINTS_OVER_TASKS))
    matrices = [
        _where_enough_runs(np.array([values_at(grid, c) for c in task.curves])) for task in tasks
    ]
    intervals, counts = np.full((len(grid), 3), np.nan), np.zeros(len(grid), np.int64)
    for index in range(len(grid)):
        values = [matrix[np.isfinite(matrix[:, index]), index] for matrix in matrices]
        if all(map(len, values)):
            intervals[index] = aggregate_interval(values, stat, RESAMPLES)
            counts[index] = sum(map(len, values))
    center, low, high = intervals.T
    return Line(grid, center, low, high, counts)
