"""Turning values into bins."""

import math
import threading
from functools import cache
from itertools import chain, pairwise
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from .._support.threads import long_task

Bins: TypeAlias = int | str | list[float]
Floats: TypeAlias = NDArray[np.float64]

MAX_BINS = 10_000
DEFAULT_BINS = 64
RULES = ("auto", "doane", "fd", "rice", "scott", "sqrt", "stone", "sturges", "tensorflow")
_BLOCK = 65_536  # Small enough for the cache.
_MAX_REBUILT_VALUES = 10_000_000


class Binned(NamedTuple):
    """A distribution as it is stored: its moments, and one more edge than counts."""

    min: float
    max: float
    sum: float
    sum_squares: float
    edges: list[float]
    counts: list[int]


class Distribution:
    """Finite values and how to bin them; or, read from a file, the bins alone."""

    def __init__(self, source: NDArray[Any] | Binned, bins: Bins | None = None) -> None:
        self.source = source
        self.bins: Bins = source.edges if isinstance(source, Binned) else bins or DEFAULT_BINS
        self.nbytes = 64 * len(source.edges) if isinstance(source, Binned) else source.nbytes
        self._binned = source if isinstance(source, Binned) else None
        self._lock = threading.Lock()
        self._binning: _Binning | None = None

    def binned(self) -> Binned:
        """The bins and moments, which are computed once for all backends."""
        if self._binned is None:
            with long_task(), np.errstate(all="ignore"):
                with self._lock:
                    self._binning = self._binning or _Binning(np.asarray(self.source), self.bins)
                self._binned = self._binning.finish()
        return self._binned

    def values(self) -> Floats:
        """A copy of the values. Where only the bins are left, their centres stand in."""
        if not isinstance(self.source, Binned):
            return self.source.astype(np.float64)
        counts = np.array(self.source.counts)
        shrink = max(1.0, counts.sum() / _MAX_REBUILT_VALUES)
        return np.repeat(centres(self.source.edges), np.ceil(counts / shrink).astype(np.int64))


def centres(edges: list[float]) -> list[float]:
    return [left / 2 + right / 2 for left, right in pairwise(edges)]


class _Binning:
    """Counts block by block. Backends' threads that need the result at once share the blocks."""

    def __init__(self, values: NDArray[Any], bins: Bins) -> None:
        self._values = values
        self._range = low, high = float(values.min()), float(values.max())
        edges = _edges(values, low, high, bins)
        # Values beyond the given edges get a bin of their own instead of vanishing.
        if low < edges[0]:
            edges = np.insert(edges, 0, low)
        self._edges = np.append(edges, high) if high > edges[-1] else edges
        self._starts = range(0, len(values), _BLOCK)
        self._unclaimed = iter(self._starts)
        self._parts: dict[int, tuple[NDArray[Any], float, float]] = {}

    def finish(self) -> Binned:
        # A block that another thread still has in hand is done again rather than waited for.
        for start in chain(self._unclaimed, self._starts):
            if start not in self._parts:
                self._parts[start] = self._count(self._values[start : start + _BLOCK])
        below, total, squares = map(sum, zip(*map(self._parts.__getitem__, self._starts)))
        counts = np.diff(np.append(np.asarray(below)[:-1], len(self._values)))
        return Binned(*self._range, total, squares, self._edges.tolist(), counts.tolist())

    def _count(self, block: NDArray[Any]) -> tuple[NDArray[Any], float, float]:
        # Sorting in the original precision and searching beats np.histogram, and suits any edges.
        ordered = np.sort(block).astype(np.float64, copy=False)
        squares = float(np.einsum("i,i", ordered, ordered))
        return np.searchsorted(ordered, self._edges), float(ordered.sum()), squares


def _edges(values: NDArray[Any], low: float, high: float, bins: Bins) -> Floats:
    if isinstance(bins, list):
        return np.array(bins)
    if bins == "tensorflow":
        edges = tensorflow_edges()
        first, last = np.searchsorted(edges, [low, high], side="right")
        trimmed = edges[max(first - 1, 0) : last + 1]
        return trimmed if len(trimmed) > 1 else _even_edges(low, high, 1)
    return _even_edges(low, high, bins if isinstance(bins, int) else _bin_count(values, bins))


def _even_edges(low: float, high: float, count: int) -> Floats:
    if low == high:
        margin, largest = max(0.5, abs(low) * 1e-9), float(np.finfo(np.float64).max)
        low, high = max(low - margin, -largest), min(high + margin, largest)
    if math.isfinite(high - low):
        edges = np.linspace(low, high, count + 1)
    else:
        edges = np.linspace(low / 2, high / 2, count + 1) * 2
    # A range of a few ulps has fewer distinct edges than were asked for.
    return edges if (edges[1:] > edges[:-1]).all() else np.array(sorted(set(edges.tolist())))


def _bin_count(values: NDArray[Any], rule: str) -> int:
    ordered = np.sort(values).astype(np.float64)
    if rule in ("auto", "fd"):
        # These divide by the interquartile range: one outlier can ask for billions of bins.
        spread = ordered[(len(ordered) - 1) * 3 // 4] - ordered[(len(ordered) + 2) // 4]
        width = 2 * spread / len(ordered) ** (1 / 3)
        if spread > 0 and not (ordered[-1] - ordered[0]) / width < MAX_BINS:
            return MAX_BINS
    try:
        return min(len(np.histogram_bin_edges(ordered, rule)) - 1, MAX_BINS)
    except (ValueError, OverflowError, MemoryError, IndexError):
        return DEFAULT_BINS


@cache
def tensorflow_edges() -> Floats:
    """TensorFlow's default edges, which grow by a tenth each on both sides of 0."""
    positive = [1e-12]
    while positive[-1] * 1.1 < 1e20:
        positive.append(positive[-1] * 1.1)
    return np.array([*(-edge for edge in reversed(positive)), 0.0, *positive])
