"""What happened in a run that a smoothed mean over seeds would hide."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from .._reading.contents import Series
from ..analysis._points import CountedRun, attempts_of

SPIKE, DIVERGED, NOT_FINITE, RESUMED, GAP = "spike", "diverged", "not finite", "resumed", "gap"
_MOST_OF_A_KIND = 50
_STRETCHES, _NEIGHBOURS, _OUTLYING_NEIGHBOURS = 200, 10, 3
_SPIKE_RANGES = 4
"""How far a spike lies outside the range of the values around it, as a multiple of that range."""
_MOST_GAPS, _GAP_FACTOR, _LEAST_GAP_SHARE = 5, 5, 0.01


class Mark(NamedTuple):
    """One event on a run's curve."""

    kind: str
    step: int
    last_step: int
    """Where it ends, if it lasts."""
    value: float = np.nan


def marks_of(run: CountedRun) -> list[Mark]:
    return [*_spikes(run.points), *_not_finite(run.points), *_resumes(run), *_gaps(run.steps)]


def _spikes(points: Series) -> list[Mark]:
    """The largest ones. Several points in a row are one spike."""
    steps, values, _ = points
    if not (is_finite := np.isfinite(values)).all():
        steps, values = steps[is_finite], values[is_finite]
    if len(values) <= _NEIGHBOURS:
        return []
    width = -(-len(values) // _STRETCHES)
    starts = np.arange(0, len(values), width)
    highs, lows = np.maximum.reduceat(values, starts), np.minimum.reduceat(values, starts)
    top, bottom = _usual_high(highs), -_usual_high(-lows)
    with np.errstate(over="ignore", invalid="ignore"):
        # Around a constant, the last digits of a float are no spike.
        room = _SPIKE_RANGES * np.maximum(top - bottom, 1e-6 * np.abs(top))
        ceiling, floor = top + room, bottom - room
        if not ((highs > ceiling) | (lows < floor)).any():
            return []
        stretch = np.arange(len(values)) // width
        excess = np.maximum(values - ceiling[stretch], floor[stretch] - values)
    # A loss that falls steeply from its first value has no spike there.
    found = [(start, end) for start, end in _true_stretches(excess > 0) if start]
    peaks = [(start + int(excess[start:end].argmax()), end - 1) for start, end in found]
    peaks.sort(key=lambda peak: -excess[peak[0]])
    return [
        Mark(SPIKE, int(steps[peak]), int(steps[last]), float(values[peak]))
        for peak, last in peaks[:_MOST_OF_A_KIND]
    ]


def _usual_high(highs: NDArray[Any]) -> NDArray[Any]:
    """For each stretch, the highest among its neighbours, but for a few that may be spikes too."""
    around = sliding_window_view(np.pad(highs, _NEIGHBOURS, "symmetric"), 2 * _NEIGHBOURS + 1)
    return np.sort(around)[:, -1 - _OUTLYING_NEIGHBOURS]


def _not_finite(points: Series) -> Iterator[Mark]:
    steps, values, _ = points
    for start, end in _true_stretches(~np.isfinite(values))[-_MOST_OF_A_KIND:]:
        kind = DIVERGED if end == len(values) else NOT_FINITE
        yield Mark(kind, int(steps[start]), int(steps[end - 1]))


def _resumes(run: CountedRun) -> list[Mark]:
    if len(run.attempt_starts) == 1 == len(run.folders):
        return []
    attempts = [one for folder in run.folders for one in attempts_of(folder, run.metric)]
    firsts = [int(one.steps[0]) for one in attempts[1:] if len(one.steps)]
    return [Mark(RESUMED, step, step) for step in firsts[-_MOST_OF_A_KIND:]]


def _gaps(steps: NDArray[Any]) -> list[Mark]:
    """Long stretches without a point. If there are many, they are the metric's rhythm."""
    if len(widths := np.diff(steps)) < 4:
        return []
    place = len(widths) - 1 - min(_MOST_GAPS, len(widths) // 4)
    usual = np.partition(widths, place)[place]
    least = max(_GAP_FACTOR * float(usual), _LEAST_GAP_SHARE * float(steps[-1] - steps[0]))
    return [Mark(GAP, int(steps[i]), int(steps[i + 1])) for i in np.flatnonzero(widths > least)]


def _true_stretches(flags: NDArray[np.bool_]) -> list[list[int]]:
    """The start and the end of each."""
    edges = np.flatnonzero(np.diff(flags, prepend=False, append=False))
    stretches: list[list[int]] = edges.reshape(-1, 2).tolist()
    return stretches
