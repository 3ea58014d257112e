"""Scalar calls packed into bytes, and a batch of those unpacked with no loop over its points.

A packed call is 8-byte words: a head, the step, the wall time and then the values. The head
stands for the call's names. If it is odd, the step is a duration to add to each name's last step.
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
_MOST_NAMES_IN_GROUPS = 200_000


def packer(values: int) -> Callable[..., bytes]:
    return struct.Struct(f"qqd{values}d").pack


def points_in(call: bytes) -> int:
    return len(call) // _WORD - _WORDS_BEFORE_VALUES


class NameIds(dict[str | tuple[str, ...], int]):
    """The head for each name, and for each group of names, that one run has seen.

    Any thread may ask for one, with no lock: a race only gives the same names a second head.
    """

    def __init__(self) -> None:
        self._names: dict[int, tuple[str, ...]] = {}
        self._unused = count(2, 2)
        self._names_in_groups = 0

    def __missing__(self, names: str | tuple[str, ...]) -> int:
        head = next(self._unused)
        self._names[head] = (names,) if isinstance(names, str) else names
        self._names_in_groups += 0 if isinstance(names, str) else len(names)
        self[names] = head
        return head

    def has_room_for(self, group: tuple[str, ...]) -> bool:
        """Dicts whose keys come in ever new combinations must not fill the memory."""
        return group in self or self._names_in_groups + len(group) <= _MOST_NAMES_IN_GROUPS

    def pack(self, points: Points) -> list[bytes]:
        steps, relative = points.steps_or_durations()
        heads = map(add, map(self.__getitem__, points.names), relative)
        return list(map(pack_one, heads, steps, points.times, points.values))

    def unpack(self, calls: list[bytes]) -> tuple[Scalars, NDArray[np.bool_]]:
        """The points in their order, and for each whether its step is a duration."""
        words = np.frombuffer(b"".join(calls), np.int64)
        if len(words) == len(calls) * (_WORDS_BEFORE_VALUES + 1):
            heads, steps, times, values = words.reshape(len(calls), -1).T
            labels, codes, places = self._look_up(heads)
        else:
            lengths = np.fromiter(map(len, calls), np.intp, len(calls)) // _WORD
            starts, sizes = lengths.cumsum() - lengths, lengths - _WORDS_BEFORE_VALUES
            labels, codes, first_names = self._look_up(words[starts])
            heads, steps, times = (words[starts + word].repeat(sizes) for word in range(3))
            points, points_before = np.arange(len(heads)), sizes.cumsum() - sizes
            values = words[(starts + _WORDS_BEFORE_VALUES - points_before).repeat(sizes) + points]
            places = (first_names - points_before).repeat(sizes) + points
        block = Scalars._coded(labels, codes[places], steps, values.view("d"), times.view("d"))
        return block, (heads & RELATIVE).astype(bool)

    def _look_up(
        self, heads: NDArray[np.int64]
    ) -> tuple[list[str], NDArray[np.intp], NDArray[np.intp]]:
        """The names of these heads in one numbered row, and where in it each head's names start."""
        numbers = heads >> 1
        used = np.flatnonzero(uses := np.bincount(numbers))
        groups = [self._names[2 * number] for number in used.tolist()]
        sizes = np.fromiter(map(len, groups), np.intp, len(groups))
        starts = np.zeros_like(uses)
        starts[used] = sizes.cumsum() - sizes
        return *number_names([*chain.from_iterable(groups)]), starts[numbers]
