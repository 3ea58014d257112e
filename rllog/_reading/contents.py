"""What readers return: the contents of one file, and of a whole run, as plain data."""

import time
from array import array
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._records.kinds import Histogram
from .._records.tally import Tally, stats_of
from .._support.bounded import check_names
from .._support.messages import plural, shorten, warn
from .names import is_system


class Series(NamedTuple):
    """The points of one scalar, as three arrays of shape (n,), in the order of logging.

    Attributes:
        steps: The step of each point.
        values: Its value, which may be NaN or infinite.
        wall_times: When it was logged, in seconds since 1970; NaN where the format has no times.
    """

    steps: NDArray[np.int64]
    values: NDArray[np.float64]
    wall_times: NDArray[np.float64]


@dataclass(frozen=True)
class StoredHistogram:
    """One histogram of a stored run.

    Attributes:
        name: The name that it was logged under.
        step: The step that it was logged at.
        wall_time: When it was logged, in seconds since 1970.
        min, max, sum, sum_squares: These statistics of the values that went into it.
        edges: The n + 1 edges of its bins, ascending.
        counts: How many values each of the n bins holds.
    """

    name: str
    step: int
    wall_time: float
    min: float
    max: float
    sum: float
    sum_squares: float
    edges: list[float]
    counts: list[int]

    @classmethod
    def _of(cls, record: Histogram) -> "StoredHistogram":
        return cls(record.name, record.step, record.wall_time, *record._binned)


@dataclass(frozen=True)
class StoredMedia:
    """One video, image or text of a stored run. `read_bytes` reads its content.

    Attributes:
        name: The name that it was logged under.
        step: The step that it was logged at.
        wall_time: When it was logged, in seconds since 1970.
        kind: "video", "image" or "text".
        path: Its file; None for a short text, and if it is inside an event file or in a bucket.
    """

    name: str
    step: int
    wall_time: float
    kind: str
    path: Path | None
    _load: Callable[[], bytes] = field(repr=False, compare=False)
    _markdown: bool = field(default=False, repr=False)
    _file: Path | None = field(default=None, repr=False, compare=False)
    """As `path`, but also where the file may be a placeholder."""

    def read_bytes(self) -> bytes:
        """Read the content: the bytes of the MP4, GIF or image file, or the text as UTF-8."""
        return self._load()


class SeriesBuilder:
    """Collects one scalar's points while they are being read, and gives them as a `Series`."""

    __slots__ = ("_columns", "_packed")

    def __init__(self) -> None:
        self._columns: tuple[array[Any], ...] = array("q"), array("d"), array("d")
        self._packed: list[bytes] = []
        """Points that follow those in the columns. `series` copies them without a detour."""

    @property
    def steps(self) -> "array[int]":
        return self._unpacked()[0]

    @property
    def values(self) -> "array[float]":
        return self._unpacked()[1]

    @property
    def wall_times(self) -> "array[float]":
        return self._unpacked()[2]

    def _unpacked(self) -> "tuple[array[Any], ...]":
        while self._packed:
            for column, numbers in zip(self._columns, _thirds(self._packed.pop(0))):
                column.frombytes(numbers)
        return self._columns

    def last_step(self) -> int | None:
        """None if there are no points."""
        steps = _thirds(self._packed[-1])[0].cast("q") if self._packed else self.steps
        return steps[-1] if steps else None

    def extend(self, steps: Any, values: Any, wall_times: Any = np.nan) -> None:
        own: list[array[Any]] = [self.steps, self.values, self.wall_times]
        for column, new in zip(own, (steps, values, wall_times)):
            if (numbers := np.asarray(new, column.typecode)).shape != (len(steps),):
                numbers = np.broadcast_to(numbers, len(steps))
            column.frombytes(np.ascontiguousarray(numbers).view(np.uint8).data)

    def packed(self) -> bytes:
        """The bytes of all steps, then of all values, then of all times."""
        return b"".join((self.steps, self.values, self.wall_times))

    def extend_packed(self, packed: bytes) -> None:
        """Add one or more points, as `packed` gave them."""
        self._packed.append(packed)

    def series(self) -> Series:
        columns = zip(self._columns, *map(_thirds, self._packed))
        steps, values, wall_times = map(bytearray().join, columns)
        return Series(np.frombuffer(steps, np.int64), *map(np.frombuffer, (values, wall_times)))

    def keep(self, chosen: NDArray[np.bool_]) -> None:
        old = self.series()
        del self.steps[:], self.values[:], self.wall_times[:]
        self.extend(*(column[chosen] for column in old))

    def laid_over(self, other: "SeriesBuilder") -> "SeriesBuilder":
        """These points, and those of `other` that lie before or after all of them."""
        own, theirs, both = self.series(), other.series(), SeriesBuilder()
        both.extend(*(column[theirs.steps < own.steps.min()] for column in theirs))
        both.extend(*own)
        both.extend(*(column[theirs.steps > own.steps.max()] for column in theirs))
        return both

    def filled_from(self, other: "SeriesBuilder", values: list[float]) -> "SeriesBuilder":
        """These points, and `values`, which have no step, at the steps where `other` has them."""
        own, theirs, both = self.series(), other.series(), SeriesBuilder()
        known = set(zip(own.steps.tolist(), _as_in_events(own.values)))
        waiting: dict[int, deque[float]] = defaultdict(deque)
        for rounded, value in zip(_as_in_events(values), values):
            waiting[rounded].append(value)
        both.extend(*own)
        for step, rounded, moment in zip(
            other.steps, _as_in_events(theirs.values), other.wall_times
        ):
            if waiting[rounded] and (step, rounded) not in known:
                both.extend([step], waiting[rounded].popleft(), moment)
        if (np.diff(own.steps) < 0).any():
            return both
        points, in_order = both.series(), SeriesBuilder()
        in_order.extend(*(column[np.argsort(points.steps, kind="stable")] for column in points))
        return in_order


def count_packed(packed: bytes) -> int:
    """How many points `SeriesBuilder.packed` has put in these bytes."""
    return len(packed) // (3 * 8)


def unpacked(packed: bytes) -> Series:
    steps, values, wall_times = _thirds(packed)
    return Series(np.frombuffer(steps, np.int64), *map(np.frombuffer, (values, wall_times)))


def _thirds(packed: bytes) -> list[memoryview]:
    view, third = memoryview(packed), len(packed) // 3
    return [view[:third], view[third : 2 * third], view[2 * third :]]


def _as_in_events(values: Any) -> list[int]:
    """The bits of each value as float32, by which NaN equals itself."""
    with np.errstate(over="ignore"):
        bits: list[int] = np.asarray(values, np.float32).view(np.int32).tolist()
    return bits


@dataclass
class Contents:
    """What one reader found in a file, or in a few that belong together."""

    scalars: dict[str, SeriesBuilder] = field(default_factory=dict)
    histograms: list[StoredHistogram] = field(default_factory=list)
    media: list[StoredMedia] = field(default_factory=list)
    hparams: dict[str, Any] = field(default_factory=dict)
    only_new_names: bool = False
    """Whether its scalars yield to those of the same names in the run's earlier files."""
    other_steps: bool = False
    """Whether the run's other files may count other steps, as when the user chose a column."""
    stepless: dict[str, list[float]] = field(default_factory=dict)
    """The values in rows whose step is empty."""
    aliases: dict[str, str] = field(default_factory=dict)
    """Further names by which a scalar can be asked for."""
    wanted: Collection[str] | None = None
    """The scalars that need to be read; None for all."""
    unread: set[str] = field(default_factory=set)
    """The names of those that are there, but were not wanted."""
    last_steps: dict[str, int] = field(default_factory=dict)
    """Where those end, if the reader saw it, and where a table's step column does."""
    file_starts: dict[str, list[float]] = field(default_factory=dict)
    """For each scalar of event files, when a file took it up after all others had ended."""

    def wants(self, name: str) -> bool:
        """Whether to read a scalar that is there. If not, only its name is kept."""
        if self.wanted is None or name in self.wanted:
            return True
        self.unread.add(name)
        return False

    def names(self) -> set[str]:
        return {*self.ends(), *self.unread}

    def ends(self) -> dict[str, int]:
        """The last step of each of `scalars` that has points."""
        steps = {name: builder.last_step() for name, builder in self.scalars.items()}
        return {name: step for name, step in steps.items() if step is not None}

    def rename(self, new_names: dict[str, str]) -> None:
        def renamed(by_name: dict[str, Any]) -> dict[str, Any]:
            return {new_names.get(name, name): one for name, one in by_name.items()}

        self.scalars, self.stepless = renamed(self.scalars), renamed(self.stepless)
        self.last_steps, self.file_starts = renamed(self.last_steps), renamed(self.file_starts)
        self.unread = {new_names.get(name, name) for name in self.unread}

    def builder(self, name: str) -> SeriesBuilder:
        if name not in self.scalars:
            self.scalars[name] = SeriesBuilder()
        return self.scalars[name]

    def add_mixed(self, keys: Sequence[Any], name_of: Callable[[Any], str], *points: Any) -> None:
        """Add arrays of steps, values and times, in which each point has a key of its own."""
        codes = {key: code for code, key in enumerate(dict.fromkeys(keys))}
        coded = np.fromiter(map(codes.__getitem__, keys), np.int64, len(keys))
        self.add_coded(map(name_of, codes), coded, *points)

    def add_coded(self, names: Iterable[str], codes: NDArray[Any], *points: Any) -> None:
        """As `add_mixed`, where each point has the position of its name among `names`."""
        # NumPy sorts integers of up to 16 bits in linear time.
        order = np.argsort(codes.astype(np.min_scalar_type(codes.max(initial=0))), kind="stable")
        groups = np.split(order, np.cumsum(np.bincount(codes))[:-1])
        for name, members in zip(names, groups):
            if self.wants(name):
                self.builder(name).extend(*(column[members] for column in points))
            elif len(members):
                self.last_steps[name] = int(points[0][members[-1]])


@dataclass(eq=False)
class RunContents:
    """One run as plain data: the `Contents` of its files, laid over each other."""

    name: str
    path: Path
    status: str
    """The value of a `Status`, as users are given it."""
    hparams: dict[str, Any] = field(default_factory=dict)
    scalars: dict[str, SeriesBuilder] = field(default_factory=dict)
    histograms: list[StoredHistogram] = field(default_factory=list)
    media: list[StoredMedia] = field(default_factory=list)
    aliases: dict[str, str] = field(default_factory=dict)
    unread: set[str] = field(default_factory=set)
    attempt_starts: list[float] = field(default_factory=list)
    """When each attempt in run.json began, in seconds since 1970, ascending."""
    file_starts: dict[str, list[float]] = field(default_factory=dict)
    last_steps: dict[str, int] = field(default_factory=dict)
    """Where its scalars end, also those that were not read. System metrics are not among them."""
    total_steps: int | None = None
    amended: dict[str, int] = field(default_factory=dict)
    """How many of a scalar's points, at its end, `amend` has added. Training did not log them."""
    side_scalars: set[str] = field(default_factory=set)
    """Those that were logged only beside training, as by a visit."""
    last_own_entry: float = np.nan
    """When the run itself last logged a histogram or a media record."""
    choices: dict[str, str] = field(default_factory=dict)
    """The option of each of Hydra's config groups."""
    tags: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    read_at: float = field(default_factory=lambda: time.time())

    def names(self) -> set[str]:
        return {*self.scalars, *self.unread}

    def series(self) -> dict[str, Series]:
        return {name: builder.series() for name, builder in self.scalars.items()}

    def add(self, part: Contents) -> None:
        """Lay a part over those before it. Where they overlap, it wins."""
        entries: list[Any] = [*part.histograms, *part.media]
        check_names(self.path, [*part.scalars, *part.unread, *(entry.name for entry in entries)])
        self.hparams.update(part.hparams)
        self._add_scalars(part)
        self.histograms = _without_twins(self.histograms, part.histograms)
        self.media = _without_twins(self.media, part.media)

    def _add_scalars(self, part: Contents) -> None:
        earlier = {} if part.other_steps else self.scalars
        unplaced: dict[str, int] = {}
        for key, values in part.stepless.items():
            own = part.builder(key)
            part.scalars[key] = own.filled_from(earlier.get(key, SeriesBuilder()), values)
            if missing := len(own.steps) + len(values) - len(part.scalars[key].steps):
                unplaced[key] = missing
        if unplaced:
            warn(
                f"rllog: {self.path}: left out {plural(sum(unplaced.values()), 'value')} in rows "
                f"that have no step, of {shorten(list(unplaced), 60)}."
            )
        ends = part.ends()
        for key in filter(part.wants, ends):
            builder = part.scalars[key]
            if key not in earlier:
                self.scalars[key] = builder
            elif not part.only_new_names:
                self.scalars[key] = builder.laid_over(earlier[key])
        self.last_steps |= {
            key: step for key, step in (part.last_steps | ends).items() if not is_system(key)
        }
        self.file_starts = part.file_starts | self.file_starts
        self.unread |= part.unread
        self.aliases |= part.aliases


def tally_of(points: Mapping[str, Series]) -> Tally:
    """What the store's index would say of these scalars."""
    tally = Tally()
    for name, (steps, values, times) in points.items():
        (tally.stats[name],) = stats_of(steps, values, np.array([len(values)]), times[-1:])
        tally.counts["scalar", name] = len(values)
        tally.last_steps["scalar", name] = int(steps[-1])
    return tally


def _without_twins(earlier: list[Any], later: list[Any]) -> list[Any]:
    taken = {(item.name, item.step) for item in later}
    return [*(item for item in earlier if (item.name, item.step) not in taken), *later]
