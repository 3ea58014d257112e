"""What a stretch of records comes to: counts by series, and a few statistics of each scalar."""

import re
import struct
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from math import inf, isfinite, isnan, nan
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

_DECAY = 0.95
# By a point's distance from the end. The last one stands for all that are too old to matter.
_WEIGHTS = np.append((1 - _DECAY) * _DECAY ** np.arange(1000), 0.0)
_PACKED = struct.Struct("<6dq")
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
    weighted_sum: float
    weight: float
    points: int

    @classmethod
    def of_one(cls, value: float, wall_time: float) -> "ScalarStats":
        weighted, weight = ((1 - _DECAY) * value, 1 - _DECAY) if isfinite(value) else (0.0, 0.0)
        return cls(value, value, value, wall_time, weighted, weight, 1)

    @property
    def recent(self) -> float:
        """A mean of the finite values in which each weighs 0.95 of the next: about the last 20."""
        return self.weighted_sum / self.weight if self.weight else nan

    def followed_by(self, later: "ScalarStats") -> "ScalarStats":
        last, lowest, highest, last_time, weighted_sum, weight, points = later
        fading = _DECAY**points
        return ScalarStats(
            last,
            self.lowest if self.lowest < lowest or isnan(lowest) else lowest,
            self.highest if self.highest > highest or isnan(highest) else highest,
            last_time,
            self.weighted_sum * fading + weighted_sum,
            self.weight * fading + weight,
            self.points + points,
        )

    def as_text(self) -> str:
        """JSON has no NaN or infinity."""
        return _PACKED.pack(*self).hex()

    @classmethod
    def from_text(cls, text: str) -> "ScalarStats":
        return cls(*np.frombuffer(bytes.fromhex(text), "<f8," * 6 + "<i8").item())


def stats_of(
    values: NDArray[np.float64], counts: NDArray[np.intp], last_times: NDArray[np.float64]
) -> list[ScalarStats]:
    """`values` holds `counts[0]` values of one name, then `counts[1]` of the next, and so on."""
    ends = counts.cumsum()
    starts, finite = ends - counts, np.isfinite(values)
    weights = _WEIGHTS.take((ends - 1).repeat(counts) - np.arange(len(values)), mode="clip")
    summed = values
    if not finite.all():
        weights, summed = weights * finite, np.where(finite, values, 0.0)
    with np.errstate(all="ignore"):
        columns = (
            values[ends - 1],
            np.fmin.reduceat(values, starts),
            np.fmax.reduceat(values, starts),
            last_times,
            np.add.reduceat(weights * summed, starts),
            np.add.reduceat(weights, starts),
            counts,
        )
    return list(map(ScalarStats._make, zip(*(column.tolist() for column in columns))))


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
        steps = [self.lowest_step, self.highest_step] if self.last_steps else []
        stats = [{name: one.as_text() for name, one in self.stats.items()}] if self.stats else []
        return [by_kind(self.counts), by_kind(self.last_steps), *steps, *stats]

    @classmethod
    def from_json(cls, content: list[Any]) -> "Tally":
        tally = cls(Counter(by_series(content[0])), by_series(content[1]), *content[2:4])
        for stats in content[4:]:
            tally.stats = {name: ScalarStats.from_text(text) for name, text in stats.items()}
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
