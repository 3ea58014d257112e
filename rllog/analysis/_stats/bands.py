"""A centre and a band over runs, for many steps at once.

In a matrix, a row is a run and a column a step. NaN means that the run is not there, and an
infinity that it has diverged. So it ranks last, and whatever averages over it has no value.
"""

import math
from collections.abc import Iterator
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .student import ALPHA, critical_value

Floats = NDArray[np.float64]
_Picks = NDArray[np.int64]

STATS = {"mean": "mean", "median": "median", "iqm": "IQM"}
BANDS = {
    "ci": "95% CI",
    "bootstrap": "percentile bootstrap, nominally 95%",
    "std": "± 1 SD",
    "sem": "± 1 SEM",
    "range": "min to max",
}
RESAMPLES, SEED = 2000, 0
_TAIL = RESAMPLES // 40
_PRODUCTS_AT_ONCE = 200_000  # Fits the cache, and is too few for BLAS to start threads.
_WORTH_PRUNING = 2000
_HUGE = 1e300
"""It stands for infinity in a matrix product, where 0 times that would be NaN."""


def middle(stat: str, count: int) -> slice:
    """Each statistic is the mean of these among `count` sorted values."""
    cut = {"mean": 0, "iqm": count // 4, "median": (count - 1) // 2}[stat]
    return slice(cut, count - cut)


def centers(matrix: Floats, stat: str) -> Floats:
    """Each column's centre, or NaN where it has no value."""
    center = np.full(matrix.shape[1], np.nan)
    with np.errstate(all="ignore"):
        for at, sample in _by_count(matrix):
            center[at] = sample[middle(stat, len(sample))].mean(axis=0)
    return np.where(np.isfinite(center), center, np.nan)


def summarise(matrix: Floats, stat: str, band: str) -> tuple[Floats, Floats, Floats, Any]:
    """The centre, the band's two edges and the count of runs. What has no value is NaN."""
    center, low, high = np.full((3, matrix.shape[1]), np.nan)
    with np.errstate(all="ignore"):
        for at, sample in _by_count(matrix):
            center[at] = sample[middle(stat, len(sample))].mean(axis=0)
            low[at], high[at] = _band(sample, center[at], stat, band)
    return *known(center, low, high), (~np.isnan(matrix)).sum(axis=0)


def known(center: Any, low: Any, high: Any) -> tuple[Floats, Floats, Floats]:
    """The same, with NaN for a centre or a band that a diverged run has made infinite."""
    has_center = np.isfinite(center)
    has_band = has_center & np.isfinite(low) & np.isfinite(high)
    low, high = np.where(has_band, [low, high], np.nan)
    return np.where(has_center, center, np.nan), low, high


def _by_count(matrix: Floats) -> Iterator[tuple[NDArray[np.bool_], Floats]]:
    """The columns that have the same number of runs, and their sorted values."""
    counts = (~np.isnan(matrix)).sum(axis=0)
    ordered = np.sort(matrix, axis=0)  # NaN goes last, and the order of the runs stops mattering.
    for count in set(counts.tolist()) - {0}:
        at = counts == count
        yield at, ordered[:count, at]


def _band(sample: Floats, center: Floats, stat: str, band: str) -> tuple[Any, Any]:
    count = len(sample)
    if band == "range":
        return sample[0], sample[-1]
    if band == "std":
        reach = sample.std(axis=0)
    elif count == 1:
        reach = np.nan
    elif band == "sem":
        reach = sample.std(axis=0, ddof=1) / count**0.5
    elif band == "bootstrap":
        edges = _bootstrap(sample.clip(-_HUGE, _HUGE), stat)
        low, high = np.where(np.abs(edges) < _HUGE / (2 * count), edges, np.nan)
        return low, high
    elif stat == "median":
        rank = _median_rank(count)
        return (sample[rank - 1], sample[-rank]) if rank else (np.nan, np.nan)
    else:
        variance, freedom = squared_error(sample, stat)
        reach = critical_value(freedom) * np.sqrt(variance)
    return center - reach, center + reach


def squared_error(sample: Floats, stat: str) -> tuple[Floats, int]:
    """The squared standard error of each sorted column's mean or IQM, and its degrees of freedom.

    This is Yuen's formula, in which a run that is cut off counts as the nearest one that is kept.
    Where none is cut off, it is the usual one.
    """
    kept = sample[middle(stat, len(sample))]
    squares = sample.clip(kept[0], kept[-1]).var(axis=0) * len(sample)
    return squares / (len(kept) * (len(kept) - 1)), len(kept) - 1


def _median_rank(count: int) -> int:
    """How far in from each end the runs lie that hold the true median between them; 0 for none.

    Each run falls below it with a chance of one half, whatever the distribution. It takes six.
    """
    tails = accumulate(math.comb(count, below) / 2**count for below in range(count))
    return sum(tail <= ALPHA / 2 for tail in tails)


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
