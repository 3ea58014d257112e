"""One metric of one run as a curve, and several curves on a common grid."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._support.messages import warn
from ._arguments import Window, percent
from ._bands import Floats
from ._data import Columns, Series, StoredRun

_GRID_POINTS = 1000


class Curve(NamedTuple):
    """`x` rises strictly. `y` is NaN where the run had no finite value."""

    x: NDArray[Any]
    y: Floats


def rising_points(run: StoredRun, name: str) -> Series:
    """A scalar's points in the order of their steps; none if the run lacks it.

    NaNs before its first value are left out. They are a mean over no episodes yet, and no fault.
    """
    if name not in run.names:
        return Columns().series()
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
    """One value per step. Of several at a step the last counts, as in TensorBoard."""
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
    starts = np.sort(run._attempt_starts)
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
