"""Scalar calls packed into bytes, and a batch of those unpacked with no loop over its points.

A packed call is 8-byte words: a name id, the step, the wall time and then the values. The id stands
for the call's names. If it is odd, the step is a duration to add to each name's last step.
"""

import struct
from collections.abc import Callable
from itertools import chain, count
from operator import add

import numpy as np
from numpy.typing import NDArray

from .._records.kinds import Scalars, number_names
from .drafts import Points

RELATIVE = 1
pack_one = struct.Struct("qqdd").pack

_WORD, _WORDS_BEFORE_VALUES = 8, 3
_MOST_NAMES_IN_TUPLES = 200_000


def packer(values: int) -> Callable[..., bytes]:
    """The function that packs a call of so many values."""
    return struct.Struct(f"qqd{values}d").pack


def points_in(call: bytes) -> int:
    return len(call) // _WORD - _WORDS_BEFORE_VALUES


class NameIds(dict[str | tuple[str, ...], int]):
    """The id of each name, and of each tuple of names logged together, that one run has seen.

    Any thread may ask for one, with no lock: a race only gives the same names a second id.
    """

    def __init__(self) -> None:
        self._names: dict[int, tuple[str, ...]] = {}
        self._unused_ids = count(2, 2)
        self._names_in_tuples = 0

    def __missing__(self, names: str | tuple[str, ...]) -> int:
        name_id = next(self._unused_ids)
        self._names[name_id] = (names,) if isinstance(names, str) else names
        self._names_in_tuples += 0 if isinstance(names, str) else len(names)
        self[names] = name_id
        return name_id

    def has_room_for(self, names: tuple[str, ...]) -> bool:
        """Whether these names may have an id. Ever new combinations must not fill the memory."""
        return names in self or self._names_in_tuples + len(names) <= _MOST_NAMES_IN_TUPLES

    def pack(self, points: Points) -> list[bytes]:
        steps, relative = points.steps_or_durations()
        name_ids = map(add, map(self.__getitem__, points.names), relative)
        return list(map(pack_one, name_ids, steps, points.times, points.values))

    def unpack(self, calls: list[bytes]) -> tuple[Scalars, NDArray[np.bool_]]:
        """The points in their order, and for each whether its step is a duration."""
        words = np.frombuffer(b"".join(calls), np.int64)
        if len(words) == len(calls) * (_WORDS_BEFORE_VALUES + 1):
            name_ids, steps, times, values = words.reshape(len(calls), -1).T
            labels, codes, places = self._look_up(name_ids)
        else:
            lengths = np.fromiter(map(len, calls), np.intp, len(calls)) // _WORD
            starts, sizes = lengths.cumsum() - lengths, lengths - _WORDS_BEFORE_VALUES
            labels, codes, first_names = self._look_up(words[starts])
            name_ids, steps, times = (words[starts + word].repeat(sizes) for word in range(3))
            points, points_before = np.arange(len(name_ids)), sizes.cumsum() - sizes
            values = words[(starts + _WORDS_BEFORE_VALUES - points_before).repeat(sizes) + points]
            places = (first_names - points_before).repeat(sizes) + points
        block = Scalars._coded(labels, codes[places], steps, values.view("d"), times.view("d"))
        return block, (name_ids & RELATIVE).astype(bool)

    def _look_up(
        self, name_ids: NDArray[np.int64]
    ) -> tuple[list[str], NDArray[np.intp], NDArray[np.intp]]:
        """The names of these ids in one numbered row, and where in it each id's names start."""
        numbers = name_ids >> 1
        used = np.flatnonzero(uses := np.bincount(numbers))
        tuples = [self._names[2 * number] for number in used.tolist()]
        sizes = np.fromiter(map(len, tuples), np.intp, len(tuples))
        starts = np.zeros_like(uses)
        starts[used] = sizes.cumsum() - sizes
        return *number_names([*chain.from_iterable(tuples)]), starts[numbers]
