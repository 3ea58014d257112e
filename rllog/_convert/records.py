"""The kinds of record: what passes from a log call to the backends. `rllog.records` exports them.

A record is shared by all of a run's backends, so nothing in it can be changed. Its `init` fields
are all that it is: a worker sends them, whatever the kind.
"""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._media import DEFAULT_FPS, Clip, Picture, Pixels
from .._media.histogram import Binned, Bins, Distribution
from .blocks import Scalars as Scalars
from .record import KINDS as KINDS
from .record import OVERHEAD_BYTES, read_only
from .record import Record as Record
from .tally import Tally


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
    """An entry that the store keeps as a file."""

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


LAYOUT_NAME = "custom_scalars__config__"
"""This summary only arranges TensorBoard's charts, so nobody misses it. `add_scalars` logs it."""


COMMON_KINDS = tuple(kind for kind in KINDS if kind != Summary.kind)
"""Each has a `log_*` method. A backend gets any other kind only if it asks for it."""
