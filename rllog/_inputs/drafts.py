"""Drafts: log calls on their way to becoming records, for want of a step or the rest of a config.

A scalar call is packed into 8-byte words: the id of its names, the step, the wall time and then the
values. If the id is odd, the step is a duration to add to each name's last step.
"""

import struct
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import chain, count
from operator import add
from typing import Any, ClassVar, TypeAlias

import numpy as np
from numpy.typing import NDArray

from .._config.secrets import Masker
from .._records.kinds import MAX_STEP, Entry, Hparams, Record, Scalars, Text, number_names
from .._records.tally import SeriesKey
from .._support.nested import merge
from .shapes import Shape, names_in

RELATIVE = 1
pack_one = struct.Struct("qqdd").pack
_WORD, _WORDS_BEFORE_VALUES = 8, 3
_MOST_NAMES_IN_TUPLES = 200_000


@dataclass(slots=True)
class Points:
    """Scalars on their way to becoming a record. A step may still be None."""

    names: list[str]
    values: list[float]
    steps: list[Any]
    times: list[float]
    relative: bool = False
    """Whether `steps` holds durations, each to be added to its name's last step."""

    kind: ClassVar[str] = "scalar"

    @classmethod
    def from_tuples(cls, points: list[tuple[str, float, int | None, float]]) -> "Points":
        flat: list[Any] = list(chain.from_iterable(points))
        return cls(flat[0::4], flat[1::4], flat[2::4], flat[3::4])

    def __iter__(self) -> Iterator[tuple[str, Any, float, float]]:
        """Each point's name, step, value and time, as a block of scalars gives them."""
        return zip(self.names, self.steps, self.values, self.times)

    @property
    def _count(self) -> int:
        return len(self.names)

    @property
    def _nbytes(self) -> int:
        return 500 + 110 * len(self.names)

    def steps_or_durations(self) -> tuple[list[int], list[bool]]:
        """The steps, and which of them are durations. A missing step is a duration of 1."""
        steps = self.steps
        if self.relative or None not in steps:
            return steps, [self.relative] * len(steps)
        return [1 if step is None else step for step in steps], [step is None for step in steps]


Draft: TypeAlias = Points | Record
"""What a log call makes. An entry's step may be None, or the name of a scalar to take it from."""


class Ledger:
    """Turns drafts into records. It remembers each series' last step, and the config so far."""

    def __init__(
        self,
        last_steps: Mapping[SeriesKey, int] | None = None,
        hparams: Hparams | None = None,
        recall: Callable[[str, str], int | None] = lambda kind, name: None,
        secrets: Iterable[str] = (),
    ) -> None:
        """`recall(kind, name)` is asked for the last step of a series that is new to the ledger."""
        self.hparams, self._recall = hparams, recall
        self.secrets = set(secrets)
        """Those of the backends' options. The config brings its own."""
        self._masked_in_config: frozenset[str] | None = None
        self._last: defaultdict[str, dict[str, int]] = defaultdict(dict)
        for (kind, name), step in (last_steps or {}).items():
            self._last[kind][name] = step

    def complete(self, draft: Draft) -> Record:
        if isinstance(draft, Points):
            return self.number_points(draft)
        if isinstance(draft, Scalars):
            return self.number(draft, None)
        if isinstance(draft, Hparams):
            earlier = self.hparams or Hparams({}, 0.0)
            secrets = {*earlier._secrets, *draft._secrets}
            config = self._merged(earlier._config, draft._config, secrets | self.secrets)
            draft = self.hparams = Hparams(config, draft.wall_time, list(secrets))
        elif isinstance(draft, Entry):
            known = {*self.secrets, *(self.hparams._secrets if self.hparams else ())}
            if known and isinstance(draft, Text):  # The call knew only those of its process.
                draft = replace(draft, text=Masker(known)(draft.text))
            step: Any = draft.step
            if step is None:
                draft = replace(
                    draft, step=min(self._step(draft.kind, draft.name, -1) + 1, MAX_STEP)
                )
            elif isinstance(step, str):
                draft = replace(draft, step=self._step("scalar", step, 0))
            self._last[draft.kind][draft.name] = draft.step
        return draft

    def _merged(
        self, earlier: dict[str, Any], update: dict[str, Any], secrets: set[str]
    ) -> dict[str, Any]:
        """Both as one masked config. `earlier` is masked again only for a secret that is new."""
        if not secrets:
            return merge(earlier, update)
        mask = Masker(secrets)
        if mask.secrets == self._masked_in_config and not _has_masked_key(mask, update):
            return merge(earlier, mask.config(update))
        self._masked_in_config = mask.secrets
        return dict(mask.config(merge(earlier, update)))

    def number_points(self, points: Points) -> Scalars:
        """The points as a record, each with its step filled in."""
        steps, is_duration = points.steps_or_durations()
        block = Scalars(points.names, steps, points.values, points.times)
        return self.number(block, np.array(is_duration) if any(is_duration) else None)

    def number(self, block: Scalars, is_duration: NDArray[np.bool_] | None) -> Scalars:
        """The block with a step in the place of each duration."""
        if is_duration is not None and is_duration.any():
            labels, steps = block._labels, []
            last = [self._step(block.kind, name, -1) for name in labels]
            columns = block._codes.tolist(), block.steps.tolist(), is_duration.tolist()
            for code, step, is_added in zip(*columns):
                if is_added and (step := step + last[code]) > MAX_STEP:
                    step = MAX_STEP
                last[code] = step
                steps.append(step)
            block = Scalars._coded(labels, block._codes, steps, block.values, block.wall_times)
        self._last[block.kind].update(zip(block._labels, block._tally.last_steps.values()))
        return block

    def series(self) -> set[SeriesKey]:
        """All that have been logged."""
        return {(kind, name) for kind, steps in self._last.items() for name in steps}

    def highest_step(self, leave_out_prefix: str) -> int | None:
        """How far the scalars have got, but for those whose names start so."""
        last = self._last[Points.kind].items()
        return max((at for name, at in last if not name.startswith(leave_out_prefix)), default=None)

    def _step(self, kind: str, name: str, default: int) -> int:
        step = self._last[kind].get(name)
        step = self._recall(kind, name) if step is None else step
        return default if step is None else step


def _has_masked_key(mask: Masker, config: dict[str, Any]) -> bool:
    """Two such keys may look alike, and are told apart only when they are masked together."""
    return any(
        mask(key) != key or (isinstance(value, dict) and _has_masked_key(mask, value))
        for key, value in config.items()
    )


def packer(values: int) -> Callable[..., bytes]:
    """The function that packs a call of so many values."""
    return struct.Struct(f"qqd{values}d").pack


def points_in(call: bytes) -> int:
    return len(call) // _WORD - _WORDS_BEFORE_VALUES


class NameIds(dict[str | Shape, int]):
    """The id of each name, and of each shape of dict, that one run has seen.

    Any thread may ask for one, with no lock: a race only gives the same names a second id.
    """

    def __init__(self) -> None:
        self._names: dict[int, tuple[str, ...]] = {}
        self._unused_ids = count(2, 2)
        self._names_in_tuples = 0

    def __missing__(self, names: str | Shape) -> int:
        name_id = next(self._unused_ids)
        self._names[name_id] = (names,) if isinstance(names, str) else names_in(names)
        self._names_in_tuples += 0 if isinstance(names, str) else len(names)
        self[names] = name_id
        return name_id

    def has_room_for(self, names: Shape) -> bool:
        """Whether these names may have an id. Ever new combinations must not fill the memory."""
        return names in self or self._names_in_tuples + len(names) <= _MOST_NAMES_IN_TUPLES

    def count_names(self, name_id: int) -> int:
        return len(self._names[name_id])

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
        elif (words[:: len(calls[0]) // _WORD] == words[0]).all():  # One id, and so one length.
            return self._unpack_alike(words.reshape(len(calls), -1))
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

    def _unpack_alike(self, calls: NDArray[np.int64]) -> tuple[Scalars, NDArray[np.bool_]]:
        """The same for calls of one id, each as a row of words."""
        name_id = calls.item(0)
        labels, codes = number_names(self._names[name_id & ~RELATIVE])
        steps, times = calls[:, 1].repeat(len(codes)), calls[:, 2].view("d").repeat(len(codes))
        values = calls[:, _WORDS_BEFORE_VALUES:].ravel().view("d")
        block = Scalars._coded(labels, np.tile(codes, len(calls)), steps, values, times)
        return block, np.full(len(block), bool(name_id & RELATIVE))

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
