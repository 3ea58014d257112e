"""A backend that writes nowhere."""

import os
from collections.abc import Sequence
from typing import Any

from .._backend import BatchLogger
from .._inputs.scalars import to_step
from ..adapters._common import warn_of_keywords
from ..records import Histogram, Hparams, Image, Record, Scalars, Text, Video

_Points = dict[str, list[tuple[int, Any]]]
_SERIES_KINDS = ("scalar", "histogram", "video", "image", "text")


class MemoryLogger(BatchLogger):
    """Keeps what is logged in memory, for testing code that logs.

        logger = MemoryLogger()
        logger.log_metrics({"loss": 0.5}, step=3)
        assert logger.scalars == {"loss": [(3, 0.5)]}

    Args:
        exp_name: The run's name.
        log_dir: The folder that holds runs. Nothing is written there.

    Attributes:
        scalars: Each name's list of `(step, value)`, with the value as a float.
        histograms: The same, with `float64` arrays of shape `(n,)`.
        videos: The same, with `uint8` arrays of shape `(T, H, W, 3)`.
        images: The same, with `uint8` arrays of shape `(H, W, 3)`.
        texts: The same, with strings.
        hparams: The config so far, as a nested dict.
    """

    kinds = (*_SERIES_KINDS, "hparams")

    def __init__(self, exp_name: str = "memory", log_dir: str | os.PathLike[str] = "logs") -> None:
        super().__init__(exp_name, log_dir)
        self.scalars: _Points = {}
        self.histograms: _Points = {}
        self.videos: _Points = {}
        self.images: _Points = {}
        self.texts: _Points = {}
        self.hparams: dict[str, Any] = {}

    def write(self, records: Sequence[Record]) -> None:
        """Add the records to `scalars`, `videos` and so on."""
        for record in records:
            warn_of_keywords(self, record)
            if isinstance(record, Scalars):
                for name, step, value, _ in record:
                    self.scalars.setdefault(name, []).append((step, value))
            elif isinstance(record, Hparams):
                self.hparams = record.config
            elif isinstance(record, Histogram | Video | Image | Text):
                points = self._series(record.kind).setdefault(record.name, [])
                points.append((record.step, _content(record)))

    def rewind(self, step: Any) -> None:
        """Forget every point after `step`."""
        last = to_step(step)
        for series in map(self._series, _SERIES_KINDS):
            for name in list(series):
                series[name] = [point for point in series[name] if point[0] <= last]
                if not series[name]:
                    del series[name]

    def last_step(self, kind: str, name: str) -> int | None:
        points = self._series(kind).get(name)
        return points[-1][0] if points else None

    def _series(self, kind: str) -> _Points:
        series: _Points = getattr(self, f"{kind}s")
        return series


def _content(record: Histogram | Video | Image | Text) -> Any:
    if isinstance(record, Histogram):
        return record.values
    if isinstance(record, Video):
        return record.frames.copy()
    return record.pixels.copy() if isinstance(record, Image) else record.text
