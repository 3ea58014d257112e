"""One metric of each run as a curve, and `compare`, which averages curves on a common grid."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._reading.contents import Series
from .._reading.overview.keys import column_name
from .._support.process import require
from ._arguments import Runs, Window, check_statistics, check_window, load_runs, percent
from ._comparison import Comparison
from ._groups import GroupBy
from ._points import CountedRun, distinct, take
from ._problems import DIVERGED, sentences, warn_of
from ._settings import Pool
from ._stats.bands import Floats, summarise

_GRID_POINTS = 1000
_COLUMNS = ("step", "center", "low", "high", "n")
Span = tuple[float, float] | None
"""A range of x; None for all of it."""


class Curve(NamedTuple):
    """One run's values against any x axis, which rises strictly. `y` is NaN where not finite."""

    x: NDArray[Any]
    y: Floats


def within(curve: Curve, span: Span) -> Curve:
    """The points in a span and the next on either side, so that a line runs to its edges."""
    if span is None:
        return curve
    first, last = np.searchsorted(curve.x, span[0], "right"), np.searchsorted(curve.x, span[1])
    part = slice(max(first - 1, 0), last + 1)
    return Curve(curve.x[part], curve.y[part])


def smoothed(points: Series, smooth: Window) -> Series:
    """A moving average, with one value per step. Several at one step are averaged first."""
    steps, values = _curve(points.steps, points.values)
    wall_times = points.wall_times
    if len(steps) < len(points.steps):
        wall_times = wall_times[np.searchsorted(points.steps, steps, side="right") - 1]
    if smooth != 1 and len(steps):
        starts = window_starts(steps, smooth)
        if (known := ~np.isnan(values)).all():
            values = window_sums(starts, values) / (np.arange(1, len(steps) + 1) - starts)
        else:
            sums, counts = (
                window_sums(starts, one) for one in (np.nan_to_num(values), known * 1.0)
            )
            values = np.where(known, sums / counts.clip(min=1), np.nan)
    return Series(steps, values, wall_times)


def window_width(steps: NDArray[Any], share: str) -> int:
    """How many steps a window such as "10%" spans."""
    return int(percent(share) * (steps[-1] - steps[0]) / 100)


def window_starts(steps: NDArray[Any], window: Window) -> NDArray[Any]:
    """For each point, the place where the window that ends there begins."""
    if isinstance(window, str):
        elapsed = steps - steps[0]
        return np.asarray(np.searchsorted(elapsed, elapsed - window_width(steps, window)))
    return np.asarray((np.arange(len(steps)) - min(window, len(steps)) + 1).clip(min=0))


def window_sums(starts: NDArray[Any], values: Floats) -> Floats:
    """For each value, the sum from its start up to itself; NaN if one of those is not finite.

    After one spike of 1e20, differences of a running sum of floats would all be 0. So the values
    are summed as integers, which is exact: first their highest bits, and then what is left.
    """
    sums, rest, bits = np.zeros(len(values)), values, 62 - len(values).bit_length()
    if not (is_finite := np.isfinite(values)).all():
        sums[window_sums(starts, 1.0 - is_finite) > 0] = np.nan
        rest = np.where(is_finite, values, 0)
    while largest := np.abs(rest).max(initial=0):
        unit = math.ldexp(1, max(math.frexp(largest)[1] - bits, -1074))
        whole = (rest / unit).astype(np.int64)
        running = np.concatenate([[0], whole.cumsum()])
        sums += (running[1:] - running[starts]) * unit
        rest = rest - whole * unit
    return sums


def against_time(run: CountedRun, points: Series) -> Curve:
    """Seconds since the run began. An attempt lasts from its start to its last point."""
    timed = take(points, np.isfinite(points.wall_times))
    starts = np.array(run.attempt_starts)
    attempts = np.searchsorted(starts, timed.wall_times, side="right")
    elapsed, earlier = np.empty(len(attempts)), 0.0
    for attempt in np.unique(attempts):
        times = timed.wall_times[attempts == attempt]
        start = starts[attempt - 1] if attempt else times.min()
        elapsed[attempts == attempt] = earlier + times - start
        earlier += times.max() - start
    # Workers' clocks, or one that is set back, must not reorder the points.
    return _curve(np.maximum.accumulate(elapsed), timed.values)


def against_scalar(run: CountedRun, points: Series, name: str) -> Curve:
    """Against another scalar's value at the same steps, in the order of that value."""
    other = smoothed(run.scalar(name), 1)
    if not len(other.steps):
        return Curve(np.empty(0), np.empty(0))
    x = values_at(points.steps, Curve(other.steps, other.values))
    known = np.isfinite(x)
    return _curve(x[known], points.values[known])


def _curve(x: NDArray[Any], y: Floats) -> Curve:
    """The mean of the values at each x."""
    if (x[1:] > x[:-1]).all():
        return Curve(x, np.where(np.isfinite(y), y, np.nan))
    places, which, counts = np.unique(x, return_inverse=True, return_counts=True)
    means = np.bincount(which, y / counts[which], len(places))
    return Curve(places, np.where(np.isfinite(means), means, np.nan))


def values_at(grid: NDArray[Any], curve: Curve) -> Floats:
    """Interpolated, and NaN outside the curve's own range."""
    origin = grid[0] if len(grid) else 0  # Huge steps would lose their last digits as floats.
    return np.asarray(np.interp(grid - origin, curve.x - origin, curve.y, np.nan, np.nan))


def ranked_at(grid: NDArray[Any], curves: list[Curve], worst: float) -> Floats:
    """A row of values for each curve: `worst` where it has diverged, and NaN where it is not.

    One that ends diverged stays so. Otherwise a crash would give its group a mean again.
    """
    matrix = np.array([values_at(grid, curve) for curve in curves])
    for row, (x, y) in zip(matrix, curves):
        is_there = (grid >= x[0]) & ((grid <= x[-1]) | np.isnan(y[-1]))
        row[is_there & np.isnan(row)] = worst
    return matrix


def common_grid(curves: list[Curve]) -> NDArray[Any]:
    """The places at which curves are averaged: their own, or else at most about a thousand."""
    grid = distinct(np.concatenate([curve.x for curve in curves]))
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
    return distinct(np.concatenate([grid, np.array(gaps, grid.dtype)]))


def compare(
    runs: Runs,
    name: str,
    by: GroupBy = None,
    stat: str = "mean",
    band: str = "ci",
    *,
    smooth: Window = 1,
    pool: Pool = None,
    lower_is_better: bool | None = None,
) -> Any:
    """Average one scalar over the runs of each group, such as the seeds of each learning rate.

    Each key of `by` becomes a column. A function's column has the function's name, or `group` for a
    lambda. An hparam that clashes with a column of the result, such as `n`, becomes `hparams.n`.

    Args:
        runs: Runs, their paths, or a folder that holds them.
        name: The scalar to compare.
        by: What to group the runs by: an hparam such as "optimizer.lr", a regular expression over
            their names such as r"(?P<algo>[a-z]+)_", a function of the run, or a list of these.
            Any other hparam that tells runs apart is added, so each group is one setting's seeds.
        stat: How runs are averaged: "mean", "median" or "iqm" (the mean of their middle half).
        band: How their spread is shown: "ci" (a 95% confidence interval), "bootstrap" (the plain
            percentile interval, which is too narrow with few runs), "std" (one standard
            deviation, ddof 0), "sem" (one standard error) or "range" (lowest to highest).
        smooth: First give each run a moving average: over its last 10 points with 10, or over the
            last 5% of its steps with "5%".
        pool: Hparams that may differ within a group.
        lower_is_better: Which way is better. By default it is down for a loss, an error or a cost.

    Returns:
        A DataFrame with a row per group and step: a column per key, then `step`, `center`,
        the band's `low` and `high`, and `n`, the number of runs behind the row.

    Where a run is NaN or infinite it ranks last, and a mean over it is NaN. `attrs["diverged"]`
    lists the runs that end so, and `attrs["notes"]` says which were left out or went wrong.
    """
    pandas = require("pandas", "compare", "analysis")
    check_statistics(stat, band)
    check_window("smooth", smooth)
    comparison = Comparison(load_runs(runs), name, by, pool=pool, lower=lower_is_better)
    frames = []
    for group in comparison.methods:
        points = [smoothed(comparison.runs[index].points, smooth) for index in group.members]
        curves = [Curve(one.steps, one.values) for one in points]
        steps = common_grid(curves)
        columns = steps, *summarise(ranked_at(steps, curves, comparison.worst), stat, band)
        frame = pandas.DataFrame(dict(zip(_COLUMNS, columns)))
        for position, (key, value) in enumerate(group.values.items()):
            frame.insert(position, column_name(key, _COLUMNS), value)
        frames.append(frame)
    table = pandas.concat(frames, ignore_index=True)
    diverged = [run.ended_diverged for run in comparison.runs]
    problems = comparison.problems(comparison.scoring_steps("end"), diverged)
    table.attrs["diverged"] = [problem.run for problem in problems if problem.kind == DIVERGED]
    table.attrs["notes"] = sentences(problems)
    warn_of(table.attrs["notes"])
    return table
