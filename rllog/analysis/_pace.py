"""How fast a run goes, and how long it usually is between two of its records."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from .._store.tables import SCALAR_TABLE
from ._data import Columns, Series
from ._metric_names import is_system

_RATE_SECONDS = 120.0
"""Long enough to take in both the rollouts and the updates of most algorithms."""
_TAIL_BYTES, _SAMPLE_BYTES, _SAMPLE_SPACING = 32 * 1024, 8 * 1024, 4
_PAUSE_POINTS = 200


class Pace(NamedTuple):
    """The speed of a run's latest attempt, towards its end."""

    rate: float | None = None
    """Steps per second."""
    longest_pause: float = 0.0
    """In seconds, among the last records."""


def pace_of_points(points: Mapping[str, Series], step: int, since: float) -> Pace:
    """`step` is how far the run has come, and `since` when its latest attempt began."""
    times = [one.wall_times[-_PAUSE_POINTS:] for one in points.values()]
    latest = np.sort(np.concatenate([[], *times]))
    return Pace(_rate(points, step, since), _longest_pause(latest[latest >= since].tolist()))


def pace_of_store(folder: Path, step: int, since: float) -> Pace:
    """As `pace_of_points`, from the end of scalars.csv and a few small samples further back."""
    size = (folder / SCALAR_TABLE.file).stat().st_size
    distance = _TAIL_BYTES
    rows = list(_rows(folder, size - distance, size))
    pause = _longest_pause(sorted(time for _, _, time in rows if time >= since))
    while distance < size and not (rows and rows[0][2] < max(since, rows[-1][2] - _RATE_SECONDS)):
        start = max(0, size - distance * _SAMPLE_SPACING)
        rows[:0] = _rows(folder, start, min(start + _SAMPLE_BYTES, size - distance))
        distance *= _SAMPLE_SPACING
    found: dict[str, Columns] = defaultdict(Columns)
    for name, row_step, time in rows:
        found[name].steps.append(row_step)
        found[name].wall_times.append(time)
    return Pace(_rate({name: one.series() for name, one in found.items()}, step, since), pause)


def _rows(folder: Path, start: int, stop: int) -> Iterator[tuple[str, int, float]]:
    """The name, step and time of the rows between two offsets, but for system metrics."""
    rows = SCALAR_TABLE.rows(folder, max(start, 0))
    if start > 0:
        next(rows, None)  # It starts in the middle.
    for end, _, fields in rows:
        if fields and not is_system(fields[1]):
            with suppress(ValueError):
                yield fields[1], int(fields[0]), float(fields[3])
        if end >= stop:
            return


def _rate(points: Mapping[str, Series], step: int, since: float) -> float | None:
    # One name may count episodes or updates while another counts steps, so they can't be pooled.
    on_the_axis = [one for one in points.values() if one.steps[-1] >= step / 2]
    for steps, _, times in sorted(on_the_axis, key=lambda one: one.steps[-1], reverse=True):
        if not len(own := np.flatnonzero(times >= since)):
            continue
        last = own[-1]
        earlier = own[times[own] <= times[last] - _RATE_SECONDS]
        first = earlier[-1] if len(earlier) else own[0]
        seconds, gained = float(times[last] - times[first]), int(steps[last]) - int(steps[first])
        # Points that were logged in one burst say nothing of the speed.
        if 1 <= seconds < math.inf and gained > 0:
            return gained / seconds
    return None


def _longest_pause(sorted_times: list[float]) -> float:
    return float(np.diff(sorted_times[-_PAUSE_POINTS:]).max(initial=0))
