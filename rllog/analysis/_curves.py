"""One metric of each run as a curve, and `compare`, which averages curves on a common grid."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._reading.contents import Series, SeriesBuilder
from .._reading.overview.keys import column_name
from .._reading.stored_run import StoredRun
from .._support.messages import warn
from .._support.process import require
from ._arguments import (
    Runs,
    Window,
    check_scalar,
    check_statistics,
    check_window,
    load_runs,
    percent,
)
from ._groups import GroupBy, key_values, split, warn_unless_seeds
from ._stats.bands import Floats, summarise

_GRID_POINTS = 1000
_COLUMNS = ("step", "center", "low", "high", "n")


class Curve(NamedTuple):
    """One run's values against any x axis, which rises strictly. `y` is NaN where not finite."""

    x: NDArray[Any]
    y: Floats


def rising_points(run: StoredRun, name: str) -> Series:
    """A scalar's points in the order of their steps; none if the run lacks it.

    NaNs before its first value are left out. They are a mean over no episodes yet, and no fault.
    """
    if name not in run.names:
        return SeriesBuilder().series()
    points = run.scalars(name)
    if (points.steps[1:] < points.steps[:-1]).any():
        warn(
            f"rllog: the steps of {name!r} go back in {run.name}, and are sorted here. If it was "
            f"started again without a rewind, that mixes the attempts."
        )
    order = np.argsort(points.steps, kind="stable")
    return _take(points, order[np.argmin(np.isnan(points.values[order])) :])


def _take(points: Series, chosen: NDArray[Any]) -> Series:
    return Series(points.steps[chosen], points.values[chosen], points.wall_times[chosen])


def cut(points: Series, end: int | None) -> Series:
    return points if end is None else _take(points, points.steps <= end)


def smoothed(points: Series, smooth: Window) -> Series:
    """A moving average, with one value per step. Of several the last counts, as in TensorBoard."""
    steps, values, wall_times = _take(points, _last_of_each(points.steps))
    values[~np.isfinite(values)] = np.nan
    if smooth != 1 and len(steps):
        if isinstance(smooth, str):
            width = int(percent(smooth) * (steps[-1] - steps[0]) / 100)
            starts = np.searchsorted(steps - steps[0], steps - steps[0] - width)
        else:
            starts = (np.arange(len(steps)) - min(smooth, len(steps)) + 1).clip(min=0)
        known = ~np.isnan(values)
        sums, counts = (_sums_from(starts, one) for one in (np.nan_to_num(values), known * 1.0))
        values = np.where(known, sums / counts.clip(min=1), np.nan)
    return Series(steps, values, wall_times)


def _sums_from(starts: NDArray[Any], values: Floats) -> Floats:
    """For each value, the sum from its start up to itself.

    It adds up blocks of 1, 2, 4... values. After one spike of 1e20, differences of a running sum
    would all be 0.
    """
    lengths = np.arange(1, len(values) + 1) - starts
    sums, places, blocks, size = np.zeros(len(values)), starts.copy(), values, 1
    while size <= lengths.max():
        takes = np.flatnonzero(lengths & size)
        sums[takes] += blocks[places[takes]]
        places[takes] += size
        blocks, size = blocks[:-size] + blocks[size:], 2 * size
    return sums


def against_time(run: StoredRun, points: Series) -> Curve:
    """Seconds since the run began. An attempt lasts from its start to its last point."""
    timed = _take(points, np.isfinite(points.wall_times))
    starts = np.sort(run._contents.attempt_starts)
    attempts = np.searchsorted(starts, timed.wall_times, side="right")
    elapsed, earlier = np.empty(len(attempts)), 0.0
    for attempt in np.unique(attempts):
        times = timed.wall_times[attempts == attempt]
        start = starts[attempt - 1] if attempt else times.min()
        elapsed[attempts == attempt] = earlier + times - start
        earlier += times.max() - start
    # Workers' clocks, or one that is set back, must not reorder the points.
    return _curve(np.maximum.accumulate(elapsed), timed.values)


def against_scalar(run: StoredRun, points: Series, name: str) -> Curve:
    """Against another scalar's value at the same steps."""
    other = smoothed(rising_points(run, name), 1)
    if not len(other.steps):
        return Curve(np.empty(0), np.empty(0))
    x = values_at(points.steps, Curve(other.steps, other.values))
    known = np.isfinite(x)
    changes = np.diff(x[known])
    if (changes < 0).any() and (changes > 0).any():
        warn(f"rllog: {name!r} both rises and falls in {run.name}. The curve is sorted by it.")
    return _curve(x[known], points.values[known])


def _curve(x: NDArray[Any], y: Floats) -> Curve:
    chosen = _last_of_each(x)
    return Curve(x[chosen], y[chosen])


def _last_of_each(x: NDArray[Any]) -> NDArray[np.intp]:
    return len(x) - 1 - np.unique(x[::-1], return_index=True)[1]


def values_at(grid: NDArray[Any], curve: Curve) -> Floats:
    """Interpolated, and NaN outside the curve's own range."""
    origin = grid[0] if len(grid) else 0  # Huge steps would lose their last digits as floats.
    return np.asarray(np.interp(grid - origin, curve.x - origin, curve.y, np.nan, np.nan))


def align(curves: list[Curve]) -> tuple[NDArray[Any], Floats]:
    """The common grid, and a row of values for each curve."""
    grid = np.unique(np.concatenate([curve.x for curve in curves]))
    whole = grid.dtype.kind == "i"
    # Runs that only started later or stopped earlier than others still share their steps.
    spans = [np.searchsorted(grid, curve.x[[0, -1]]) for curve in curves]
    shared = all(end - start + 1 == len(curve.x) for (start, end), curve in zip(spans, curves))
    if not shared and len(grid) > _GRID_POINTS:
        even = np.linspace(grid[0], grid[-1], _GRID_POINTS)[1:-1]
        even = even.round().astype(np.int64) if whole else even
        grid = np.union1d(even, grid[np.concatenate(spans)])
    # A step that no run covers keeps a line from being drawn across the gap.
    ends = [curve.x[-1] for curve in curves if curve.x[-1] < grid[-1]]
    after = [end + 1 if whole else np.nextafter(end, np.inf) for end in ends]
    gaps = [step for step in after if not any(c.x[0] <= step <= c.x[-1] for c in curves)]
    grid = np.union1d(grid, np.array(gaps, grid.dtype))
    return grid, np.array([values_at(grid, curve) for curve in curves])


def compare(
    runs: Runs,
    name: str,
    by: GroupBy = None,
    stat: str = "mean",
    band: str = "ci",
    *,
    smooth: Window = 1,
) -> Any:
    """Average one scalar over the runs of each group, such as the seeds of each learning rate.

    Args:
        runs: Runs, their paths, or a folder that holds them.
        name: The scalar to compare.
        by: What to group the runs by: an hparam such as "optimizer.lr", a regular expression over
            their names such as r"(?P<algo>[a-z]+)_", a function of the run, or a list of these.
            By default all runs form one group.
        stat: How runs are averaged: "mean", "median" or "iqm" (the mean of their middle half).
        band: How their spread is shown: "ci" (a seeded 95% bootstrap interval), "std" (one
            standard deviation, ddof 0), "sem" (one standard error) or "range" (lowest to highest).
        smooth: First give each run a moving average: over its last 10 points with 10, or over the
            last 5% of its steps with "5%".

    Returns:
        A DataFrame with a row per group and step: a column per `by` key, then `step`, `center`,
        the band's `low` and `high`, and `n`, the number of runs behind the row.

    A run counts only where it has a finite value. One that turns NaN or infinite is named in a
    warning, and in the frame's `attrs["diverged"]`.
    """
    pandas = require("pandas", "compare", "analysis")
    check_statistics(stat, band)
    check_window("smooth", smooth)
    every = load_runs(runs)
    check_scalar(every, name)
    if lacking := [run.name for run in every if name not in run.names]:
        warn(f"rllog: left out for lack of {name!r}: {', '.join(lacking)}.")
    chosen = [run for run in every if name in run.names]
    groups, frames = split(key_values(chosen, by)[0], len(chosen)), []
    raw = [rising_points(run, name) for run in chosen]
    for group in groups:
        points = [smoothed(raw[index], smooth) for index in group.members]
        steps, matrix = align([Curve(one.steps, one.values) for one in points])
        frame = pandas.DataFrame(dict(zip(_COLUMNS, (steps, *summarise(matrix, stat, band)))))
        for position, (key, value) in enumerate(group.values.items()):
            frame.insert(position, column_name(key, _COLUMNS), value)
        frames.append(frame)
    table = pandas.concat(frames, ignore_index=True)
    diverged = [run.name for run, one in zip(chosen, raw) if not np.isfinite(one.values).all()]
    table.attrs["diverged"] = diverged
    if diverged:
        warn(
            f"rllog: {name!r} is NaN or infinite in {', '.join(diverged)}. At those steps the "
            f"statistics cover only the other runs; see the column n."
        )
    warn_unless_seeds(chosen, groups)
    return table
