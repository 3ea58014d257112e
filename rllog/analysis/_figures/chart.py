"""What a figure of learning curves shows: its panels, and in each the line of each group."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..._reading.contents import Series
from ..._reading.text import TIME_UNITS
from ..._support.messages import plural
from .._aggregate import baselines_over, shared_tasks
from .._arguments import Window, check_scalar, check_statistics, check_window, window_text
from .._comparison import Comparison
from .._curves import (
    Curve,
    Span,
    against_scalar,
    against_time,
    common_grid,
    ranked_at,
    smoothed,
    within,
)
from .._groups import Group
from .._labels import joined
from .._normalize import Normalize, Scale, check_given, rescaled, scale_of
from .._points import CountedRun, cut, distinct, falls_short
from .._problems import LEFT_OUT, Problem, as_clause, counts, some
from .._stats.bands import BANDS, RESAMPLES, STATS, Floats, centers, summarise
from .._stats.stratified import BANDS_OVER_TASKS, aggregate_centers, aggregate_interval
from .._style import Baseline, Style

_POINTS_ALONE, _POINTS_IN_PANELS, _POINTS_OVER_TASKS = 1000, 400, 100
_ROOM_FOR_BANDS = 0.25
_Scales = dict[tuple[Any, ...], Scale]
"""By the identity of each task that has values."""


class Line(NamedTuple):
    """One group's curve with its band."""

    x: NDArray[Any]
    center: Floats
    low: Floats
    high: Floats
    counts: NDArray[np.int64]
    """How many runs are behind each point; 0 where nothing is drawn."""
    extent: tuple[float, float]
    """The lowest and the highest value of any of its runs."""

    @property
    def break_point(self) -> int | None:
        """The last point, if the curve ends there because runs have diverged."""
        drawn = np.flatnonzero(np.isfinite(self.center))
        return int(drawn[-1]) if len(drawn) and self.counts[drawn[-1] + 1 :].any() else None


def value_range(lines: list[Line], baselines: Iterable[Baseline] = ()) -> tuple[float, float]:
    """What the y axis should span. The band of two runs is so wide that it would flatten all."""
    edges = np.concatenate([edge for line in lines for edge in (line.center, line.low, line.high)])
    low, high = min(line.extent[0] for line in lines), max(line.extent[1] for line in lines)
    room = _ROOM_FOR_BANDS * high - _ROOM_FOR_BANDS * low
    shown = edges[np.isfinite(edges)].clip(low - room, high + room)
    for value, spread in baselines:
        shown = np.append(shown, value + np.nan_to_num([-spread, spread]))
    return float(shown.min()), float(shown.max())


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
    style: Style = field(default_factory=Style)
    colours: list[Any] = field(default_factory=list)
    """What the style gives each group; None where it says nothing."""
    baselines: list[dict[str, Baseline]] = field(default_factory=list)
    """Those of each panel, by name."""


class _Seeds(NamedTuple):
    """One group's curves on one task, and the range in which they are worth drawing."""

    curves: list[Curve]
    start: float
    end: float
    are_apart: bool = False


def make_chart(
    comparison: Comparison,
    *,
    methods: list[Group] | None = None,
    tasks_as_panels: bool = False,
    x: str = "step",
    normalize: Normalize = ...,
    stat: str = "mean",
    band: str = "ci",
    smooth: Window = 1,
    end: int | None = None,
) -> Chart:
    """Work out what `plot` draws, of all methods or only some. Runs are cut at `end`."""
    check_statistics(stat, band)
    check_window("smooth", smooth)
    runs, methods = comparison.runs, methods or comparison.methods
    panels = comparison.tasks if tasks_as_panels else comparison.panels
    over_tasks = bool(comparison.tasks[0].values) and not tasks_as_panels
    if not over_tasks and normalize is not ... and normalize is not None:
        raise ValueError("normalize needs task, the key that tells the tasks apart.")
    if over_tasks and band not in BANDS_OVER_TASKS:
        raise ValueError(f"A curve over tasks has no band {band!r}. Pass 'ci' or 'bootstrap'.")
    normalize = check_given(normalize, comparison.tasks) if over_tasks else None

    points = [smoothed(cut(run.points, end), smooth) for run in runs]
    curves, xlabel = _curves(runs, points, x)
    diverged = [bool(np.isnan(one.values[-1:]).any()) for one in points]
    problems = comparison.problems([end] * len(runs), diverged)
    problems += [
        Problem(run.name, LEFT_OUT, f"no values of {x}")
        for run, one, curve in zip(runs, points, curves)
        if len(one.steps) and not len(curve.x)
    ]
    usable = Group({}, [i for method in methods for i in method.members if len(curves[i].x)])
    scales = _scales(curves, comparison, normalize)
    if normalize is not None:
        curves = _normalised(curves, comparison.tasks, scales)
    # A run that went past `end` got there, wherever its last point before that is.
    steps = [run.covered_steps for run in runs]
    steps = [own if end is None else np.unique(own.clip(max=end)) for own in steps]
    worst = comparison.worst if normalize is None else -np.inf
    maker = LineMaker(curves, steps, worst, stat, band)

    drawn, baselines, style = [], [], comparison.style
    for panel in panels:
        here = [method.among(panel).among(usable) for method in methods]
        if over_tasks:
            tasks = maker.shared_tasks(here, comparison.tasks)
            lines = maker.lines_over_tasks(here, tasks)
            baselines.append(_baselines_over_tasks(comparison, tasks, scales, stat))
        else:
            baselines.append(style.baselines_on(panel, comparison.task_names))
            size = _POINTS_IN_PANELS if len(panels) > 4 else _POINTS_ALONE
            lines = [maker.line(method, size) for method in here]
        drawn.append((panel.label, lines))

    notes = [f"{STATS[stat]}{' over tasks' if over_tasks else ''}, {BANDS[band]}"]
    notes += [f"smoothed over {window_text(smooth)}"] if smooth != 1 else []
    notes += counts(problems) + maker.notes
    if any(line and line.break_point is not None for _, lines in drawn for line in lines):
        notes.append(f"X: from here on, diverged runs leave the {STATS[stat]} without a value")
    return Chart(
        [method.label for method in methods],
        drawn,
        style.label(xlabel),
        joined("normalised " * (normalize is not None), style.label(comparison.name)),
        "; ".join(dict.fromkeys(notes)),
        style=style,
        colours=list(map(style.color, methods)),
        baselines=baselines,
    )


def legend_names(chart: Chart) -> dict[int, str]:
    """Each group's label with its number of runs, by its place among the groups."""
    names = {}
    for index, label in enumerate(chart.labels):
        lines = [line for _, lines in chart.panels if (line := lines[index]) is not None]
        sizes = {int(count) for line in lines for count in line.counts if count} or {0}
        runs = plural(max(sizes), "run")
        runs = f"{min(sizes)}-{runs}" if len(sizes) > 1 else runs
        names[index] = joined(label, f" ({runs})") if label else runs
    return names


def _curves(runs: list[CountedRun], points: list[Series], x: str) -> tuple[list[Curve], str]:
    if x == "step":
        return [Curve(one.steps, one.values) for one in points], x
    folders = [folder for run in runs for folder in run.folders]
    if x != "time" or any(x in folder.names for folder in folders):
        check_scalar(folders, x)
        return [against_scalar(run, one, x) for run, one in zip(runs, points)], x
    curves = list(map(against_time, runs, points))
    if not (ends := [curve.x[-1] for curve in curves if len(curve.x)]):
        raise ValueError(f"{why_no_times(runs).capitalize()}. Plot against the step, or a scalar.")
    unit, seconds = next((u for u in TIME_UNITS if max(ends) >= 3 * u[1]), TIME_UNITS[-1])
    return [Curve(curve.x / seconds, curve.y) for curve in curves], f"elapsed time ({unit})"


def why_no_times(runs: list[CountedRun]) -> str:
    if all(run.is_only_amended for run in runs):
        return "these values were all added after training"
    return "these runs' files have no times"


def _scales(curves: list[Curve], comparison: Comparison, normalize: Normalize) -> _Scales:
    scales = {}
    for task in comparison.tasks:
        if len(values := np.concatenate([curves[index].y for index in task.members])):
            scales[task.identity] = scale_of(task, values, normalize, comparison.lower_is_better)
    return scales


def _normalised(curves: list[Curve], tasks: list[Group], scales: _Scales) -> list[Curve]:
    result = list(curves)
    for task in tasks:
        for index in task.members if task.identity in scales else ():
            result[index] = Curve(curves[index].x, rescaled(curves[index].y, scales[task.identity]))
    return result


def _baselines_over_tasks(
    comparison: Comparison, tasks: list[Group], scales: _Scales, stat: str
) -> dict[str, Baseline]:
    found = [comparison.style.baselines_on(task, comparison.task_names) for task in tasks]
    return {
        name: Baseline(aggregate_centers([one[:, None] for one in values], stat).item())
        for name, values in baselines_over(found, [scales[t.identity] for t in tasks]).items()
    }


class LineMaker:
    """Turns groups of runs into lines, and notes what a reader of those should know."""

    def __init__(
        self, curves: list[Curve], steps: list[NDArray[Any]], worst: float, stat: str, band: str
    ) -> None:
        """`steps` are those of each curve, whatever its x axis is."""
        self._curves, self._steps, self._worst = curves, steps, worst
        self._stat, self._band = stat, band
        self.notes: list[str] = []

    def line(self, method: Group, size: int, span: Span = None) -> Line | None:
        """The line of some seeds, through about `size` points, which `span` can crowd together."""
        if not method.members:
            return None
        seeds = self._seeds(method)
        if seeds.are_apart:
            self.notes.append(f"the runs of {method.label or 'the curve'} have no x in common")
        parts = [within(curve, span) for curve in seeds.curves]
        grid = _with_extremes(common_grid(parts), parts, size)
        grid = grid[(grid >= seeds.start) & (grid <= seeds.end)]
        matrix = self._matrix(grid, seeds)
        shown = _worth_showing(centers(matrix, self._stat), matrix, size)
        return Line(
            grid[shown], *summarise(matrix[:, shown], self._stat, self._band), _extent(matrix)
        )

    def shared_tasks(self, methods: list[Group], tasks: list[Group]) -> list[Group]:
        if not (present := [method for method in methods if method.members]):
            return []
        shared, notes = shared_tasks(present, [t for t in tasks if any(map(t.within, present))])
        self.notes += map(as_clause, notes)
        return shared

    def lines_over_tasks(self, methods: list[Group], tasks: list[Group]) -> list[Line | None]:
        lines = [self._line_over_tasks(one, tasks) if one.members else None for one in methods]
        if lacking := [one.label for one, line in zip(methods, lines) if one.members and not line]:
            self.notes.append(f"no curve where the tasks have no x in common: {some(lacking)}")
        return lines

    def _line_over_tasks(self, method: Group, tasks: list[Group]) -> Line | None:
        seeds = [self._seeds(method.among(task)) for task in tasks]
        start, end = max(task.start for task in seeds), min(task.end for task in seeds)
        if start > end:
            return None
        curves = [curve for task in seeds for curve in task.curves]
        grid = _with_extremes(
            np.linspace(start, end, _POINTS_OVER_TASKS), curves, _POINTS_OVER_TASKS
        )
        grid = grid[(grid >= start) & (grid <= end)]
        matrices = [self._matrix(grid, task) for task in seeds]
        has_all_tasks = np.all([~np.isnan(matrix).all(axis=0) for matrix in matrices], axis=0)
        matrices = [np.where(has_all_tasks, matrix, np.nan) for matrix in matrices]
        every = np.concatenate(matrices)
        shown = _worth_showing(aggregate_centers(matrices, self._stat), every, _POINTS_OVER_TASKS)
        intervals = np.full((len(grid), 3), np.nan)
        for index in shown[has_all_tasks[shown]]:
            values = [matrix[~np.isnan(matrix[:, index]), index] for matrix in matrices]
            intervals[index] = aggregate_interval(values, self._stat, self._band, RESAMPLES)
        center, low, high = intervals[shown].T
        sizes = (~np.isnan(every[:, shown])).sum(axis=0)
        return Line(grid[shown], center, low, high, sizes, _extent(every))

    def _seeds(self, group: Group) -> _Seeds:
        """Gather a group's curves, without the ragged edges where whole runs begin and end."""
        own = [self._curves[index] for index in group.members]
        reached = [self._steps[index] for index in group.members]
        first, last = min(one[0] for one in reached), max(one[-1] for one in reached)
        start = max(c.x[0] for c, one in zip(own, reached) if not falls_short(-one[::-1], -first))
        end = min(c.x[-1] for c, one in zip(own, reached) if not falls_short(one, last))
        if start > end:
            return _Seeds(own, min(c.x[0] for c in own), max(c.x[-1] for c in own), are_apart=True)
        return _Seeds(own, start, end)

    def _matrix(self, grid: NDArray[Any], seeds: _Seeds) -> Floats:
        """The runs' values, but for steps with so few runs that they would pass for the group."""
        matrix = ranked_at(grid, seeds.curves, self._worst)
        sizes = (~np.isnan(matrix)).sum(axis=0)
        most = sizes.max(initial=0)
        return np.where(sizes >= max(min(2, most), most / 2), matrix, np.nan)


def _extent(matrix: Floats) -> tuple[float, float]:
    finite = matrix[np.isfinite(matrix)]
    return float(finite.min(initial=np.inf)), float(finite.max(initial=-np.inf))


def _with_extremes(grid: NDArray[Any], curves: list[Curve], size: int) -> NDArray[Any]:
    """The grid, and each run's own spikes, which even steps would pass over."""
    return distinct(np.concatenate([grid, *(x[extremes(y, size)] for x, y in curves)]))


def _worth_showing(center: Floats, matrix: Floats, size: int) -> NDArray[np.intp]:
    """The steps to draw: the curve's spikes, and where runs come and go."""
    changes = np.flatnonzero(np.diff((~np.isnan(matrix)).sum(axis=0)))
    return np.unique(np.concatenate([extremes(center, size), changes, changes + 1]))


def extremes(values: Floats, size: int) -> NDArray[np.intp]:
    """About `size` places: the ends, the lowest and highest of each stretch, and where NaNs are."""
    if len(values) <= size:
        return np.arange(len(values))
    missing = np.isnan(values)
    bounds = np.linspace(0, len(values), size // 2 + 1).astype(int)
    places = [bounds[:1], bounds[-1:] - 1]
    for signed in np.where(missing, np.inf, values), np.where(missing, np.inf, -values):
        lowest = np.minimum.reduceat(signed, bounds[:-1]).repeat(np.diff(bounds))
        hits = np.flatnonzero(signed == lowest)
        places.append(hits[np.searchsorted(hits, bounds[:-1])])
    edges = np.flatnonzero(np.diff(missing))
    return distinct(np.concatenate([*places, edges, edges + 1]))
