"""What a stretch of records comes to: counts by series, and a few statistics of each scalar."""

import re
import struct
from base64 import b64decode, b64encode
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from math import ceil, inf, isnan, nan
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

_MOST_RECENT, _RECENT_SHARE = 20, 5
_VALUE, _PACKED = struct.Struct("<d"), struct.Struct("<4d3q")
_UNPACKED = np.dtype("<f8," * 4 + "<i8,<i8,<i8")
_TAIL_BYTES = _MOST_RECENT * _VALUE.size
SeriesKey: TypeAlias = tuple[str, str]
"""A kind of record and a name, such as `("scalar", "loss")`."""
PREFIX = "system/"
# Not the prefix alone: programs have scalars of their own under it, which count like any other.
_NAMES = re.compile(
    PREFIX + r"(cpu_percent|memory_gib|processes|disk_(read|write)_mib_per_s|disk_free_gib"
    r"|machine_(cpu|memory)_percent|gpu\d+_(percent|memory_gib|memory_percent|watts|celsius))"
)


class ScalarStats(NamedTuple):
    """The last, lowest, highest and recent value of one name. Only `last` can be a logged NaN."""

    last: float
    lowest: float
    highest: float
    last_time: float
    points: int
    step_of_lowest: int
    step_of_highest: int
    """The first at which it had that value."""
    tail: bytes
    """The last few values, packed."""

    @classmethod
    def of_one(cls, step: int, value: float, wall_time: float) -> "ScalarStats":
        return cls(value, value, value, wall_time, 1, step, step, _VALUE.pack(value))

    @property
    def recent(self) -> float:
        """The mean of the finite values among the last 20, or among the last fifth of fewer.

        Of a handful of evaluations, the last 20 would reach back to the untrained agent.
        """
        values = np.frombuffer(self.tail, "<f8")[-ceil(self.points / _RECENT_SHARE) :]
        finite = values[np.isfinite(values)]
        return float((finite / len(finite)).sum()) if len(finite) else nan

    def followed_by(self, later: "ScalarStats") -> "ScalarStats":
        low = self if self.lowest <= later.lowest or isnan(later.lowest) else later
        high = self if self.highest >= later.highest or isnan(later.highest) else later
        return ScalarStats(
            later.last,
            low.lowest,
            high.highest,
            later.last_time,
            self.points + later.points,
            low.step_of_lowest,
            high.step_of_highest,
            (self.tail + later.tail)[-_TAIL_BYTES:],
        )

    def as_json(self) -> list[str]:
        """The fixed fields and the tail, each as Base64. JSON has no NaN or infinity."""
        return [b64encode(part).decode() for part in (_PACKED.pack(*self[:-1]), self.tail)]

    @classmethod
    def from_json(cls, content: list[str]) -> "ScalarStats":
        fixed, tail = map(b64decode, content)
        return cls._make((*np.frombuffer(fixed, _UNPACKED).item(), tail))


def stats_of(
    steps: NDArray[np.int64],
    values: NDArray[np.float64],
    counts: NDArray[np.intp],
    last_times: NDArray[np.float64],
) -> list[ScalarStats]:
    """`values` holds `counts[0]` values of one name, then `counts[1]` of the next, and so on."""
    ends = counts.cumsum()
    starts, packed = ends - counts, values.astype("<f8", copy=False)
    tail_starts = np.maximum(starts, ends - _MOST_RECENT)
    tails = [packed[start:end].tobytes() for start, end in zip(tail_starts.tolist(), ends.tolist())]
    lowest, highest = np.fmin.reduceat(values, starts), np.fmax.reduceat(values, starts)

    def steps_of(extremes: NDArray[np.float64]) -> NDArray[np.int64]:
        is_extreme = values == extremes.repeat(counts)
        is_extreme[starts] |= np.isnan(extremes)
        places = np.flatnonzero(is_extreme)
        found: NDArray[np.int64] = steps[places[places.searchsorted(starts)]]
        return found

    columns = (
        values[ends - 1],
        lowest,
        highest,
        last_times,
        counts,
        steps_of(lowest),
        steps_of(highest),
    )
    return list(map(ScalarStats._make, zip(*(column.tolist() for column in columns), tails)))


@dataclass(slots=True)
class Tally:
    """What a stretch of records comes to: how many each series has, and where its steps end."""

    counts: Counter[SeriesKey] = field(default_factory=Counter)
    last_steps: dict[SeriesKey, int] = field(default_factory=dict)
    lowest_step: float = inf
    highest_step: float = -inf
    stats: dict[str, ScalarStats] = field(default_factory=dict)
    """By scalar name. Only the store's tallies have them."""

    def note(self, series: SeriesKey, step: int) -> None:
        self.counts[series] += 1
        self.last_steps[series] = step
        if step < self.lowest_step:
            self.lowest_step = step
        if step > self.highest_step:
            self.highest_step = step

    def add(self, later: "Tally") -> None:
        self.counts.update(later.counts)
        self.last_steps.update(later.last_steps)
        self.lowest_step = min(self.lowest_step, later.lowest_step)
        self.highest_step = max(self.highest_step, later.highest_step)
        for name, stats in later.stats.items():
            earlier = self.stats.get(name)
            self.stats[name] = earlier.followed_by(stats) if earlier else stats

    def copy(self) -> "Tally":
        steps = self.lowest_step, self.highest_step
        return Tally(self.counts.copy(), {**self.last_steps}, *steps, {**self.stats})

    def as_json(self) -> list[Any]:
        has_steps = self.lowest_step <= self.highest_step  # JSON has no infinity.
        steps = [self.lowest_step, self.highest_step] if has_steps else []
        stats = [{name: one.as_json() for name, one in self.stats.items()}] if self.stats else []
        return [by_kind(self.counts), by_kind(self.last_steps), *steps, *stats]

    @classmethod
    def from_json(cls, content: list[Any]) -> "Tally":
        tally = cls(Counter(by_series(content[0])), by_series(content[1]), *content[2:4])
        for stats in content[4:]:
            tally.stats = {name: ScalarStats.from_json(one) for name, one in stats.items()}
        return tally


def by_kind(numbers: Mapping[SeriesKey, int]) -> dict[str, dict[str, int]]:
    """As JSON can hold it: `{kind: {name: number}}`."""
    nested: dict[str, dict[str, int]] = {}
    for (kind, name), number in numbers.items():
        nested.setdefault(kind, {})[name] = number
    return nested


def by_series(nested: Mapping[str, Mapping[str, Any]]) -> dict[SeriesKey, int]:
    """Undo `by_kind`."""
    return {
        (str(kind), str(name)): int(number)
        for kind, names in nested.items()
        for name, number in names.items()
    }


def is_sample(series: SeriesKey) -> bool:
    kind, name = series
    return kind == "scalar" and _NAMES.fullmatch(name) is not None
