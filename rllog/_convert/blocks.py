"""Blocks of scalars: the kind of record that nearly all points travel in."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .levels import Levels, levels_of
from .record import OVERHEAD_BYTES, Record, read_only
from .tally import Tally


class _Groups(NamedTuple):
    """A block's points, name by name."""

    counts: NDArray[np.intp]
    order: NDArray[np.intp]
    """The places of the first name's points, then those of the second's, and so on."""
    lasts: NDArray[np.intp]


class Scalars(Record):
    """A block of points in the order of logging, as four columns of one length.

    Attributes:
        names: The name of each point.
        steps: A read-only `int64` array.
        values: A read-only `float64` array.
        wall_times: A read-only `float64` array of seconds since 1970.
    """

    kind = "scalar"
    steps: NDArray[np.int64]
    values: NDArray[np.float64]
    wall_times: NDArray[np.float64]
    # Names are kept as numbers, so that what is done for a name is done once a block.
    _labels: Sequence[str]
    """Each name that has a point here, once."""
    _codes: NDArray[np.intp]
    """Each point's name, as its place in `_labels`."""

    def __init__(
        self, names: Sequence[str], steps: ArrayLike, values: ArrayLike, wall_times: ArrayLike
    ) -> None:
        self._fill(*number_names(names), steps, values, wall_times)

    @classmethod
    def _coded(
        cls, labels: Sequence[str], codes: NDArray[np.intp], *columns: ArrayLike
    ) -> "Scalars":
        block = cls.__new__(cls)
        block._fill(labels, codes, *columns)
        return block

    def _fill(self, labels: Sequence[str], codes: NDArray[np.intp], *columns: ArrayLike) -> None:
        steps, values, wall_times = columns
        vars(self).update(
            _labels=labels,
            _codes=codes,
            steps=read_only(np.ascontiguousarray(steps, np.int64)),
            values=read_only(np.ascontiguousarray(values, np.float64)),
            wall_times=read_only(np.ascontiguousarray(wall_times, np.float64)),
            _count=len(codes),
        )

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError("A record can't be changed.")

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[tuple[str, int, float, float]]:
        """Each point as `(name, step, value, wall_time)`, in plain Python numbers."""
        return zip(self.names, self.steps.tolist(), self.values.tolist(), self.wall_times.tolist())

    def __repr__(self) -> str:
        return f"<Scalars: {self._count} points of {len(self._labels)} names>"

    @cached_property
    def names(self) -> Sequence[str]:
        """The name of each point."""
        return tuple(self._for_each_name(str).tolist())

    @property
    def wall_time(self) -> float:
        """That of the first point."""
        return float(self.wall_times[0])

    @property
    def _nbytes(self) -> int:
        return OVERHEAD_BYTES + 100 * self._count

    _is_slow = False

    @property
    def _lone_point(self) -> tuple[str, int, float, float] | None:
        """A logger that is called directly gets such blocks, which NumPy would only slow down."""
        if self._count != 1:
            return None
        return self._labels[0], self.steps.item(), self.values.item(), self.wall_times.item()

    def _for_each_name(self, make: Callable[[str], Any]) -> NDArray[Any]:
        """`make(name)` for each point, from one call for each name."""
        return np.fromiter(map(make, self._labels), object, len(self._labels))[self._codes]

    @cached_property
    def _groups(self) -> _Groups:
        counts = np.bincount(self._codes)
        # NumPy sorts short integers in linear time.
        order = self._codes.astype(np.min_scalar_type(len(counts))).argsort(kind="stable")
        return _Groups(counts, order, order[counts.cumsum() - 1])

    @cached_property
    def _tally(self) -> Tally:
        if self._count <= 1:
            tally = Tally()
            if self._count:
                tally.note((self.kind, self._labels[0]), self.steps.item())
            return tally
        groups, steps = self._groups, self.steps
        series = [(self.kind, name) for name in self._labels]
        return Tally(
            Counter(dict(zip(series, groups.counts.tolist()))),
            dict(zip(series, steps[groups.lasts].tolist())),
            int(steps.min()),
            int(steps.max()),
        )

    def _tally_with_levels(self) -> Tally:
        """As the store's index keeps it."""
        return replace(self._tally, levels=self._levels())

    def _levels(self) -> dict[str, Levels]:
        if point := self._lone_point:
            name, _, value, wall_time = point
            return {name: Levels.of_one(value, wall_time)}
        counts, order, lasts = self._groups
        levels = levels_of(self.values[order], counts, self.wall_times[lasts])
        return dict(zip(self._labels, levels))

    def _slice(self, start: int, end: int | None = None) -> "Scalars":
        if start == 0 and (end is None or end >= self._count):
            return self
        at = slice(start, end)
        used = np.flatnonzero(np.bincount(self._codes[at]))
        labels = [self._labels[code] for code in used.tolist()]
        codes = used.searchsorted(self._codes[at])
        return self._coded(labels, codes, self.steps[at], self.values[at], self.wall_times[at])


def number_names(names: Sequence[str]) -> tuple[list[str], NDArray[np.intp]]:
    """The distinct names in the order of their coming, and each name's place among them."""
    places = {name: place for place, name in enumerate(dict.fromkeys(names))}
    return list(places), np.fromiter(map(places.__getitem__, names), np.intp, len(names))
