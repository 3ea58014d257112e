"""A run's videos, images, texts and histograms, and the one way to their contents."""

import hmac
import io
import os
from collections import defaultdict
from collections.abc import Iterable
from typing import IO, Any, NamedTuple

import numpy as np

from .._reading.contents import StoredHistogram, StoredMedia
from .._reading.stored_run import StoredRun
from .._support.nested import printable
from .fence import Fence

_KINDS = ("video", "image", "text")
_LONGEST_TEXT = 200_000
_COLUMNS, _ROWS, _LEVELS = 120, 36, 99


class Format(NamedTuple):
    """A kind of file that a browser only shows, and never runs."""

    suffix: str
    content_type: str
    offset: int
    signature: bytes


_FORMATS = (
    Format(".png", "image/png", 0, b"\x89PNG\r\n"),
    Format(".gif", "image/gif", 0, b"GIF8"),
    Format(".jpg", "image/jpeg", 0, b"\xff\xd8\xff"),
    Format(".webp", "image/webp", 8, b"WEBP"),
    Format(".mp4", "video/mp4", 4, b"ftyp"),
    Format(".webm", "video/webm", 0, b"\x1a\x45\xdf\xa3"),
)
_PLAYED = (".mp4", ".webm")


class MediaShelf:
    """The media that the page has been told of, each under an id that can't be guessed.

    A `<video>` sends no token, so the id stands in for it. No request names a path.
    """

    def __init__(self, fence: Fence, secret: bytes) -> None:
        self._fence, self._secret = fence, secret
        self._items: dict[str, StoredMedia] = {}

    def describe(self, run: StoredRun) -> list[dict[str, Any]]:
        """What a run has under each name, in the order of steps."""
        series: dict[str, list[dict[str, Any]]] = defaultdict(list)
        for number, item in sorted(enumerate(showable(run)), key=lambda pair: pair[1].step):
            identity = ascii((run.name, number, item.name, item.step, item.wall_time, item.path))
            key = hmac.digest(self._secret, identity.encode(), "sha256")[:16].hex()
            self._items[key] = item
            series[item.name].append({"id": key, "step": item.step, "form": _form(item)})
        return [{"name": printable(name), "items": items} for name, items in series.items()]

    def open_picture(self, key: str) -> tuple[IO[bytes], Format]:
        """A video or an image, and its format, which only its bytes decide."""
        file = self._open(key)
        head = file.read(16)
        file.seek(0)
        for known in _FORMATS:
            if head.startswith(known.signature, known.offset):
                return file, known
        file.close()
        raise FileNotFoundError("The file is no video or image.")

    def text(self, key: str) -> str:
        with self._open(key) as file:
            content = file.read(_LONGEST_TEXT + 1)
        more = "\n… (the rest is in the run's folder)" if len(content) > _LONGEST_TEXT else ""
        return content[:_LONGEST_TEXT].decode(errors="replace") + more

    def _open(self, key: str) -> IO[bytes]:
        if not (item := self._items.get(key)):
            raise FileNotFoundError("There is no such media.")
        if item.path is None:
            return io.BytesIO(item.read_bytes())
        if not item.path.is_file():
            raise FileNotFoundError(f"The file {item.path.name} is gone.")
        file = open(item.path, "rb")  # noqa: SIM115
        # The fence has checked the path, but a link could have taken its place since.
        real = os.path.realpath(item.path)
        if self._fence.holds(real) and os.path.samestat(os.fstat(file.fileno()), os.lstat(real)):
            return file
        file.close()
        raise PermissionError(f"{item.path.name} links out of the folder, and is not followed.")


def showable(run: StoredRun) -> list[StoredMedia]:
    return [item for item in run.media() if item.kind in _KINDS]


def _form(item: StoredMedia) -> str:
    """How the page shows it. A video that is a GIF is an image to a browser."""
    if item.kind == "text":
        return "text"
    return "video" if item._file and item._file.suffix in _PLAYED else "image"


def heat_maps(histograms: Iterable[StoredHistogram]) -> list[dict[str, Any]]:
    """For each name, how its values were spread over time."""
    by_name: dict[str, dict[int, StoredHistogram]] = defaultdict(dict)
    for one in histograms:
        if sum(one.counts) and np.isfinite([one.min, one.max, one.max - one.min]).all():
            by_name[one.name][one.step] = one
    return [
        {"name": printable(name), **_heat_map([own[step] for step in sorted(own)])}
        for name, own in by_name.items()
    ]


def _heat_map(histograms: list[StoredHistogram]) -> dict[str, Any]:
    """Even columns, each with the histogram that is nearest to it, on bins that all share."""
    steps = np.array([one.step for one in histograms], float)
    places = np.linspace(steps[0], steps[-1], _COLUMNS if len(steps) > 1 else 1)
    nearest = np.interp(places, steps, np.arange(len(steps))).round().astype(int)
    kept, columns = np.unique(nearest, return_inverse=True)
    shown = [histograms[index] for index in kept]
    low, high = min(one.min for one in histograms), max(one.max for one in histograms)
    if low == high:
        low, high = low - max(0.5, abs(low) / 2), high + max(0.5, abs(high) / 2)
    edges = np.linspace(low, high, _ROWS + 1)
    return {
        "low": low,
        "high": high,
        "columns": columns,
        "items": [
            {
                "step": one.step,
                "min": one.min,
                "mean": one.sum / sum(one.counts),
                "max": one.max,
                "levels": _levels(one, edges),
            }
            for one in shown
        ],
    }


def _levels(histogram: StoredHistogram, edges: Any) -> Any:
    """How full each of these bins is, from 0 to `_LEVELS`. One with any value is above 0."""
    own_edges = np.clip(histogram.edges, histogram.min, histogram.max)
    below = np.interp(edges, own_edges, np.cumsum([0, *histogram.counts], dtype=float))
    below[0] = 0  # Also if all values are the lowest.
    counts = np.diff(below).clip(min=0)
    return np.ceil(_LEVELS * counts / (counts.max() or 1)).astype(int)
