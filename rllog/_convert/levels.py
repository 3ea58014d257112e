"""What a scalar's values come to, in a form that can be added up stretch by stretch."""

import struct
from math import isfinite, isnan, nan
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

_DECAY = 0.95
# By a point's distance from the end. The last one stands for all that are too old to matter.
_WEIGHTS = np.append((1 - _DECAY) * _DECAY ** np.arange(1000), 0.0)
_PACKED = struct.Struct("<6dq")


class Levels(NamedTuple):
    """The last, lowest, highest and recent value of one name. Only `last` can be a logged NaN."""

    last: float
    lowest: float
    highest: float
    last_time: float
    weighted_sum: float
    weight: float
    points: int

    @classmethod
    def of_one(cls, value: float, wall_time: float) -> "Levels":
        weighted, weight = ((1 - _DECAY) * value, 1 - _DECAY) if isfinite(value) else (0.0, 0.0)
        return cls(value, value, value, wall_time, weighted, weight, 1)

    @property
    def recent(self) -> float:
        """A mean of the finite values in which each weighs 0.95 of the next: about the last 20."""
        return self.weighted_sum / self.weight if self.weight else nan

    def followed_by(self, later: "Levels") -> "Levels":
        last, lowest, highest, last_time, weighted_sum, weight, points = later
        fading = _DECAY**points
        return Levels(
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
    def from_text(cls, text: str) -> "Levels":
        return cls(*np.frombuffer(bytes.fromhex(text), "<f8," * 6 + "<i8").item())


def levels_of(
    values: NDArray[np.float64], counts: NDArray[np.intp], last_times: NDArray[np.float64]
) -> list[Levels]:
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
    return list(map(Levels._make, zip(*(column.tolist() for column in columns))))
