"""Blocks of scalars: the kind of record that nearly all points travel in."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .record import OVERHEAD_BYTES, Record, read_only
from .tally import Tally


class Scalars(Record):
    """A block of points in the order of logging, as four columns of one length."""

    kind = "scalar"
    names: Sequence[str]
    steps: NDArray[np.int64]
    values: NDArray[np.float64]
    wall_times: NDArray[np.float64]
    """Seconds since 1970."""

    def __init__(
        self, names: Sequence[str], steps: ArrayLike, values: ArrayLike, wall_times: ArrayLike
    ) -> None:
        vars(self).update(
            names=tuple(names),
            steps=read_only(np.asarray(steps, np.int64)),
            values=read_only(np.asarray(values, np.float64)),
            wall_times=read_only(np.asarray(wall_times, np.float64)),
            _count=len(names),
        )

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError("A record can't be changed.")

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[tuple[str, int, float, float]]:
        """Each point as `(name, step, value, wall_time)`, in plain Python numbers."""
        return zip(self.names, self.steps.tolist(), self.values.tolist(), self.wall_times.tolist())

    def __repr__(self) -> str:
        return f"<Scalars: {self._count} points of {len(set(self.names))} names>"

    @property
    def wall_time(self) -> float:
        """That of the first point."""
        return float(self.wall_times[0])

    @property
    def _nbytes(self) -> int:
        return OVERHEAD_BYTES + 100 * self._count

    _is_slow = False

    @cached_property
    def _tally(self) -> Tally:
        names, steps, counts = self.names, self.steps, Counter(self.names)
        end = slice(-2 * len(counts), None)  # As a rule, every name is there.
        if len(last := dict(zip(names[end], steps[end].tolist()))) < len(counts):
            last = dict(zip(names, steps.tolist()))
        return Tally(
            Counter({(self.kind, name): count for name, count in counts.items()}),
            {(self.kind, name): last[name] for name in counts},
            int(steps.min()),
            int(steps.max()),
        )

    def _slice(self, start: int, end: int | None = None) -> "Scalars":
        if start == 0 and (end is None or end >= self._count):
            return self
        at = slice(start, end)
        return Scalars(self.names[at], self.steps[at], self.values[at], self.wall_times[at])
