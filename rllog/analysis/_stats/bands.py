"""A centre and a band over runs, for many steps at once."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
_Picks = NDArray[np.int64]

STATS = {"mean": "mean", "median": "median", "iqm": "IQM"}
BANDS = {"ci": "95% bootstrap CI", "std": "± 1 SD", "sem": "± 1 SEM", "range": "min to max"}
RESAMPLES, SEED = 2000, 0
_TAIL = RESAMPLES // 40
_PRODUCTS_AT_ONCE = 200_000  # Fits the cache, and is too few for BLAS to start threads.
_WORTH_PRUNING = 2000


def middle(stat: str, count: int) -> slice:
    """Each statistic is the mean of these among `count` sorted values."""
    cut = {"mean": 0, "iqm": count // 4, "median": (count - 1) // 2}[stat]
    return slice(cut, count - cut)


def summarise(matrix: Floats, stat: str, band: str) -> tuple[Floats, Floats, Floats, Any]:
    """The centre, the band's two edges and the count of runs. A row is a run, with NaN for none."""
    counts = np.isfinite(matrix).sum(axis=0)
    ordered = np.sort(matrix, axis=0)  # NaN goes last, and the order of the runs stops mattering.
    center, low, high = np.full((3, matrix.shape[1]), np.nan)
    for count in set(counts.tolist()) - {0}:
        at = counts == count
        sample = ordered[:count, at]
        center[at] = sample[middle(stat, count)].mean(axis=0)
        if band == "range":
            low[at], high[at] = sample[0], sample[-1]
        elif band == "std" or (band == "sem" and count > 1):
            spread = sample.std(axis=0) if band == "std" else sample.std(0, ddof=1) / count**0.5
            low[at], high[at] = center[at] - spread, center[at] + spread
        elif count > 1:
            low[at], high[at] = _bootstrap(sample, stat)
    return center, low, high, counts


def _bootstrap(sample: Floats, stat: str) -> tuple[Floats, Floats]:
    """The 95% percentile interval of each sorted column."""
    count, length = sample.shape
    draws = np.sort(np.random.default_rng(SEED).integers(count, size=(RESAMPLES, count)))
    for_low = for_high = draws[:, middle(stat, count)]
    if length > _WORTH_PRUNING:
        for_low, for_high = _maybe_lowest(for_low, _TAIL), -_maybe_lowest(-for_high, _TAIL + 1)
    return _nth_lowest(sample, for_low, _TAIL), -_nth_lowest(-sample, for_high, _TAIL + 1)


def _maybe_lowest(picks: _Picks, rank: int) -> _Picks:
    """Only the resamples that can be among the `rank` lowest, whatever the values are.

    The values are sorted, so a resample is never lower than one with a lower or equal index in
    every place. If there are `rank` of those, it need not be computed.
    """
    picks = picks[np.argsort(picks.sum(axis=1), kind="stable")]
    is_above = np.tri(len(picks), k=-1, dtype=bool)
    for place in picks.T:
        is_above &= place[:, None] >= place
    return np.asarray(picks[is_above.sum(axis=1) < rank])


def _nth_lowest(sample: Floats, picks: _Picks, rank: int) -> Floats:
    """For each column, the mean of the resample that comes at `rank`, counted from 1."""
    count, length = sample.shape
    times_picked = np.ascontiguousarray(times_drawn(picks, count).T)
    chosen, width = np.empty(length, int), max(16, _PRODUCTS_AT_ONCE // times_picked.size)
    for start in range(0, length, width):
        sums = sample[:, start : start + width].T @ times_picked
        nth = np.partition(sums, rank - 1)[:, rank - 1, None]  # Several times argpartition's speed.
        chosen[start : start + width] = (sums == nth).argmax(axis=1)
    # A matrix product rounds in its own way, so it only chooses the resample.
    values = np.take_along_axis(sample, np.ascontiguousarray(picks[chosen].T), axis=0)
    return np.asarray(values.mean(axis=0))


def times_drawn(picks: _Picks, count: int) -> Floats:
    """How often each resample, a row of indexes, has each of `count` runs."""
    cells = picks + count * np.arange(len(picks))[:, None]
    return np.bincount(cells.ravel(), minlength=len(picks) * count).reshape(-1, count).astype(float)
