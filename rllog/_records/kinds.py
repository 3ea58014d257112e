"""The kinds of record: what passes from a log call to the backends. `rllog.records` exports them.

A record is shared by all of a run's backends, so nothing in it can be changed. Its `init` fields
are all that it is: a worker sends them, whatever the kind.
"""

import copy
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .histogram import Binned, Bins, Distribution
from .media import DEFAULT_FPS, Clip, Picture, Pixels
from .tally import ScalarStats, Tally, stats_of

MAX_NAME_LENGTH = 1024
MAX_STEP = 2**63 - 1
OVERHEAD_BYTES = 500
_LARGE_BYTES = 8 * 1024**2
_Array = TypeVar("_Array", bound=NDArray[Any])

KINDS: dict[str, type["Record"]] = {}
LAYOUT_NAME = "custom_scalars__config__"
"""This summary only arranges TensorBoard's charts, so nobody misses it. `add_scalars` logs it."""


def read_only(array: _Array) -> _Array:
    view = array.view()
    view.flags.writeable = False
    return view


class Record:
    """Something that was logged. `kind` says what, as `"scalar"` or `"video"` does."""

    kind: ClassVar[str]
    if TYPE_CHECKING:  # Each kind has it as a field.

        @property
        def wall_time(self) -> float: ...

    _count = 1

    def __init_subclass__(cls) -> None:
        if "kind" in vars(cls):
            KINDS[cls.kind] = cls

    @property
    def _nbytes(self) -> int:
        """About how much memory it holds."""
        fields = vars(self).copy().values()
        sizes = (len(v) if isinstance(v, str | bytes) else getattr(v, "nbytes", 0) for v in fields)
        return OVERHEAD_BYTES + sum(sizes)

    @property
    def _is_slow(self) -> bool:
        """Whether encoding it could hold up the records behind it."""
        return self._nbytes > _LARGE_BYTES

    @cached_property
    def _tally(self) -> Tally:
        return Tally()

    def _slice(self, start: int, end: int | None = None) -> "Record":
        """Some of its points. Any record but a block of scalars has only one."""
        return self

    def _parts(self, limit: int) -> Iterator["Record"]:
        return (self._slice(start, start + limit) for start in range(0, self._count, limit))

    def _log_to(self, logger: Any) -> None:
        """Make the call that a four-method `Logger` gets for it, with arguments of its own."""
        raise NotImplementedError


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
    def _is_grid(self) -> bool:
        """Whether it is calls of the same several names, as when a dict is logged at every step.

        Each call has all of `_labels` in their order, with one step and one time.
        """
        width, times = len(self._labels), self.wall_times
        if width < 2 or self._count % width or times[0] != times[width - 1]:
            return False
        return bool(
            (self._codes.reshape(-1, width) == np.arange(width)).all()
            and (self.steps == self.steps[::width].repeat(width)).all()
            and (times == times[::width].repeat(width)).all()
        )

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

    def _tally_with_stats(self) -> Tally:
        """As the store's index keeps it."""
        return replace(self._tally, stats=self._stats())

    def _stats(self) -> dict[str, ScalarStats]:
        if point := self._lone_point:
            name, step, value, wall_time = point
            return {name: ScalarStats.of_one(step, value, wall_time)}
        counts, order, lasts = self._groups
        stats = stats_of(self.steps[order], self.values[order], counts, self.wall_times[lasts])
        return dict(zip(self._labels, stats))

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


@dataclass(frozen=True, eq=False)
class Entry(Record):
    """A record that has a name and a step of its own."""

    name: str
    step: int
    wall_time: float
    """Seconds since 1970."""

    @cached_property
    def _tally(self) -> Tally:
        tally = Tally()
        tally.note((self.kind, self.name), self.step)
        return tally


@dataclass(frozen=True, eq=False)
class Histogram(Entry):
    """What `log_histogram` logged: the values, and their bins. All backends share one binning.

    Attributes:
        name: What it was logged as.
        step: The step that it was logged at.
        wall_time: When, in seconds since 1970.
    """

    kind = "histogram"
    _source: NDArray[Any] | Binned = field(repr=False)
    _bins: Bins | None = None
    _options: dict[str, Any] = field(default_factory=dict)
    _distribution: Distribution = field(init=False, repr=False)

    def __post_init__(self) -> None:
        vars(self)["_distribution"] = Distribution(self._source, self._bins)

    @property
    def values(self) -> NDArray[np.float64]:
        """The numbers, all finite, as `float64` of shape `(n,)`.

        The store keeps only bins. So in a record that was read from there, each value is the centre
        of its bin.
        """
        return self._distribution.values()

    @property
    def edges(self) -> list[float]:
        """The borders of the bins, rising. There is one more of them than of `counts`."""
        return list(self._binned.edges)

    @property
    def counts(self) -> list[int]:
        """How many values are in each bin."""
        return list(self._binned.counts)

    @property
    def min(self) -> float:
        """The lowest value."""
        return self._binned.min

    @property
    def max(self) -> float:
        """The highest value."""
        return self._binned.max

    @property
    def sum(self) -> float:
        """The sum of the values."""
        return self._binned.sum

    @property
    def sum_squares(self) -> float:
        """The sum of the squares of the values."""
        return self._binned.sum_squares

    @property
    def options(self) -> dict[str, Any]:
        """Keywords of the call that rllog does not know, as plain data."""
        return copy.deepcopy(self._options)

    @property
    def _binned(self) -> Binned:
        return self._distribution.binned()

    @property
    def _nbytes(self) -> int:
        return OVERHEAD_BYTES + self._distribution.nbytes

    @property
    def _is_slow(self) -> bool:
        return super()._is_slow or self._bins == "stone"  # That rule tries every count of bins.

    def _log_to(self, logger: Any) -> None:
        options = {**self.options, "bins": copy.copy(self._distribution.bins)}
        logger.log_histogram(self.name, self.values, self.step, **options)


class Media(Entry):
    """An entry that the store keeps as a file, unless it is a short text."""

    def as_file(self) -> tuple[bytes, str]:
        """The bytes of a file that holds it, and their extension, such as `"png"`."""
        raise NotImplementedError

    @classmethod
    def _from_file(cls, name: str, step: int, wall_time: float, data: bytes, form: str) -> "Media":
        """Undo `as_file`."""
        return cls(name, step, wall_time, data)  # type: ignore[call-arg]


@dataclass(frozen=True, eq=False)
class Video(Media):
    """What `log_video` logged. Each encoding is made on first use, once for all backends.

    Attributes:
        name: What it was logged as.
        step: The step that it was logged at.
        wall_time: When, in seconds since 1970.
    """

    kind = "video"
    _source: Pixels | bytes = field(repr=False)
    _fps: float = DEFAULT_FPS
    _options: dict[str, Any] = field(default_factory=dict)
    _clip: Clip = field(init=False, repr=False)
    _is_slow = True

    def __post_init__(self) -> None:
        vars(self)["_clip"] = Clip(self._source, self._fps)

    @property
    def frames(self) -> Pixels:
        """The clip, as a read-only `uint8` array of shape `(T, H, W, 3)`."""
        return read_only(self._clip.decoded()[0])

    @property
    def fps(self) -> float:
        """Frames per second."""
        return self._clip.decoded()[1]

    @property
    def options(self) -> dict[str, Any]:
        """Keywords of the call that rllog does not know, as plain data."""
        return copy.deepcopy(self._options)

    def as_file(self) -> tuple[bytes, str]:
        """The clip as `(bytes, "mp4")`, or as `(bytes, "gif")` without the `video` extra."""
        return self._clip.as_file()

    def as_gif(self) -> bytes:
        """The clip as the bytes of a GIF."""
        return self._clip.as_gif()

    def _log_to(self, logger: Any) -> None:
        frames, fps = self._clip.decoded()
        options = {**self.options, "fps": fps}
        if frames.shape[1] in (1, 3, 4):
            options["layout"] = "THWC"
        logger.log_video(self.name, frames.copy(), self.step, **options)


@dataclass(frozen=True, eq=False)
class Image(Media):
    """What `log_image` logged.

    Attributes:
        name: What it was logged as.
        step: The step that it was logged at.
        wall_time: When, in seconds since 1970.
    """

    kind = "image"
    _source: Pixels | bytes = field(repr=False)
    _picture: Picture = field(init=False, repr=False)

    def __post_init__(self) -> None:
        vars(self)["_picture"] = Picture(self._source)

    @property
    def pixels(self) -> Pixels:
        """The picture, as a read-only `uint8` array of shape `(H, W, 3)`."""
        return read_only(self._picture.pixels())

    def as_file(self) -> tuple[bytes, str]:
        """The picture as `(bytes, "png")`."""
        return self._picture.as_png(), "png"

    def _log_to(self, logger: Any) -> None:
        logger.log_image(self.name, self.pixels.copy(), self.step)


@dataclass(frozen=True, eq=False)
class Text(Media):
    """What `log_text`, or `add_text` of a `SummaryWriter`, logged.

    Attributes:
        name: What it was logged as.
        step: The step that it was logged at.
        wall_time: When, in seconds since 1970.
        text: The text.
        markdown: True for that of `add_text`. Any other is to be shown as it is.
    """

    kind = "text"
    text: str
    markdown: bool = False

    def as_file(self) -> tuple[bytes, str]:
        """The text in UTF-8, as `(bytes, "txt")`, or `(bytes, "md")` if it is Markdown."""
        return self.text.encode(), "md" if self.markdown else "txt"

    @classmethod
    def _from_file(cls, name: str, step: int, wall_time: float, data: bytes, form: str) -> "Text":
        return cls(name, step, wall_time, data.decode(errors="replace"), form == "md")

    def _log_to(self, logger: Any) -> None:
        logger.log_text(self.name, self.text, self.step)


@dataclass(frozen=True, eq=False)
class Hparams(Record):
    """The run's whole config so far, in `config`. Each such record replaces the one before."""

    kind = "hparams"
    _config: dict[str, Any]
    wall_time: float
    _secrets: Sequence[str] = field(default=(), repr=False)
    """What was masked in the config, to be masked in the command line too."""

    @property
    def config(self) -> dict[str, Any]:
        """A nested dict that JSON can hold, with its secrets masked."""
        return copy.deepcopy(self._config)

    def _log_to(self, logger: Any) -> None:
        logger.log_hparams(self.config)


@dataclass(frozen=True, eq=False)
class Graph(Record):
    """What `log_graph` logged: the graph of a torch module. The store does not keep it.

    Attributes:
        definition: A serialized `GraphDef`.
        wall_time: When it was logged, in seconds since 1970.
    """

    kind = "graph"
    definition: bytes = field(repr=False)
    wall_time: float
    _model: tuple[Any, Any] | None = field(default=None, repr=False, metadata={"local": True})
    """The model and its inputs, which only the process that logged them has."""

    def _log_to(self, logger: Any) -> None:
        if self._model:
            logger.log_graph(*self._model)
        else:
            logger._lacks("graphs that were logged in another process")


@dataclass(frozen=True, eq=False)
class Summary(Media):
    """What only TensorBoard shows, such as audio, a PR curve, a mesh or an embedding.

    `SummaryWriter` makes these. A backend gets them only if its `kinds` has `"summary"`.

    Attributes:
        name: What it was logged as.
        step: The step that it was logged at.
        wall_time: When, in seconds since 1970.
        data: A serialized `Summary` message of TensorBoard, with one value.
    """

    kind = "summary"
    data: bytes = field(repr=False)

    def as_file(self) -> tuple[bytes, str]:
        """The message as `(data, "pb")`."""
        return self.data, "pb"

    def _log_to(self, logger: Any) -> None:
        if self.name != LAYOUT_NAME:
            logger._lacks("TensorBoard summaries")


COMMON_KINDS = tuple(kind for kind in KINDS if kind != Summary.kind)
"""Each has a `log_*` method. A backend gets any other kind only if it asks for it."""
