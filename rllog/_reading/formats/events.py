"""Reading TensorBoard's event files, whoever wrote them."""

import json
import math
from collections import Counter
from collections.abc import Collection, Iterable
from contextlib import suppress
from functools import partial
from itertools import accumulate, compress, pairwise
from operator import attrgetter
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray
from tensorboard.compat.proto.event_pb2 import Event

from ..._config.limits import check_depth
from ..._support.messages import plural, warn
from ..._support.nested import merge
from ..._tfevents import projector, summaries, values
from ..._tfevents.values import HPARAMS_CHANGE_TAG, HPARAMS_TABLE_TAG, HPARAMS_TEXT_TAG, name_of
from ..contents import Contents, StoredHistogram, StoredMedia, count_packed, unpacked
from .event_blocks import UNREADABLE, EventBlocks, Marker, Other
from .hparams import masked

_Place = tuple[Path, int, int]
"""A payload's file, offset and length."""
_Item = TypeVar("_Item", StoredHistogram, StoredMedia)
_Counts = dict[tuple[str, str], int]
"""A place in the reading: how many points each scalar had by then, and histograms and media."""
_HISTOGRAMS, _MEDIA = ("histograms", ""), ("media", "")
_FLOAT32_ERROR = 2.0**-23


class _Purge(NamedTuple):
    """TensorBoard's marker that takes back what was logged from a step on, as `purge_step` does."""

    step: int
    wall_time: float
    file: int
    place: _Counts


def read_events(paths: Iterable[Path], names: Collection[str] | None) -> Contents:
    """Read a run's event files. With `names`, only those scalars and no histograms."""
    reader = _Reader(names)
    for path in paths:
        reader.read(path)
    return reader.finish()


def are_own_steps(paths: Iterable[Path], names: Collection[str]) -> bool:
    """Whether each point of these scalars has its step as its value, as far as a float32 tells."""
    found = (builder.series() for builder in read_events(paths, names).scalars.values())
    return all(np.allclose(one.values, one.steps, rtol=_FLOAT32_ERROR, atol=0) for one in found)


class _Reader:
    """Gathers one run's contents from its event files, in their order."""

    def __init__(self, names: Collection[str] | None) -> None:
        self._contents = Contents(wanted=names)
        self._kinds: dict[str, str] = {}
        self._config: dict[str, Any] = {}
        self._paths: list[Path] = []
        self._points = Counter[str]()
        """How many each scalar has had so far, whether they were kept or not."""
        self._file_bounds: list[_Counts] = [{}]
        """Where each file starts, and where the last one ends."""
        self._purges: list[_Purge] = []

    def read(self, path: Path) -> None:
        blocks, unreadable = EventBlocks(path, self._kinds), set[int]()
        for block in blocks:
            facts = block.facts
            items: list[Other | Marker] = [*facts.others, *facts.markers]
            for item in sorted(items, key=attrgetter("offset")):
                try:
                    if isinstance(item, Marker):
                        self._add_purge(item)
                    elif item.kind != "histogram" or self._contents.wanted is None:
                        self._add(block.event_of(item), item, path)
                except UNREADABLE:
                    unreadable.add(item.offset)
            block.parsed.add_to(self._contents)
            for name, points in block.parsed.points.items():
                self._points[name] += count_packed(points)
            unreadable.update(facts.unreadable)
            self._kinds = facts.kinds
        self._paths.append(path)
        self._file_bounds.append(self._counts())
        events = (f"an unreadable event at byte {offset:,}" for offset in sorted(unreadable))
        if damage := [*events, *blocks.damage]:
            more = f" and {plural(len(damage) - 1, 'more fault')}" if damage[1:] else ""
            warn(f"rllog: {path} has {damage[0]}{more}. The whole records were read.")

    def finish(self) -> Contents:
        contents = self._contents
        contents.file_starts = {name: [] for name in contents.scalars}
        if self._purges or len(self._file_bounds) > 2:
            for name in contents.scalars:
                self._settle_scalar(name)
            contents.histograms = self._unpurged(_HISTOGRAMS, contents.histograms)
            contents.media = self._unpurged(_MEDIA, contents.media)
        if self._purges and contents.unread:
            contents.last_steps = self._unpurged_ends(contents.unread)
            contents.unread = set(contents.last_steps)
        # Our own writer also stores the config whole, nested and merged.
        self._contents.hparams = self._config or masked(self._contents.hparams, "an event file")
        return self._contents

    def _add_purge(self, marker: Marker) -> None:
        """Call it before the points of the marker's block are added."""
        place = self._counts()
        for name, count in marker.points_before.items():
            place["scalar", name] = place.get(("scalar", name), 0) + count
        own_file = len(self._file_bounds) - 1
        self._purges.append(_Purge(marker.step, marker.wall_time, own_file, place))

    def _counts(self) -> _Counts:
        contents = self._contents
        counts = {("scalar", name): count for name, count in self._points.items()}
        return {**counts, _HISTOGRAMS: len(contents.histograms), _MEDIA: len(contents.media)}

    def _settle_scalar(self, name: str) -> None:
        """Drop its purged points, and note where one file took over from the others."""
        builder, key = self._contents.scalars[name], ("scalar", name)
        steps, _, times = builder.series()
        kept = self._survivors(key, steps, times)
        if not kept.all():
            builder.keep(kept)
        bounds = pairwise(place.get(key, 0) for place in self._file_bounds)
        by_file = (times[start:end][kept[start:end]] for start, end in bounds)
        spans = sorted((float(own.min()), float(own.max())) for own in by_file if len(own))
        ends = accumulate((end for _, end in spans), max)
        # Files that overlap in time are those of workers, and not of attempts.
        starts = [start for (start, _), ended in zip(spans[1:], ends) if start > ended]
        self._contents.file_starts[name] = starts

    def _unpurged_ends(self, names: set[str]) -> dict[str, int]:
        """The last step that the purges leave of each. It reads the files once more."""
        ends: dict[str, int] = {}
        kinds: dict[str, str] = {}
        for path, (before, after) in zip(self._paths, pairwise(self._file_bounds)):
            passed = Counter(before)
            for block in EventBlocks(path, kinds):
                kinds = block.facts.kinds
                for name in names.intersection(block.parsed.points):
                    key = "scalar", name
                    left = after.get(key, 0) - passed[key]  # The file may have grown since.
                    steps, _, times = (one[:left] for one in unpacked(block.parsed.points[name]))
                    if len(kept := steps[self._survivors(key, steps, times, passed[key])]):
                        ends[name] = int(kept[-1])
                    passed[key] += len(steps)
        return ends

    def _unpurged(self, key: tuple[str, str], items: list[_Item]) -> list[_Item]:
        steps, times = [item.step for item in items], [item.wall_time for item in items]
        return list(compress(items, self._survivors(key, np.array(steps), np.array(times))))

    def _survivors(
        self, key: tuple[str, str], steps: NDArray[Any], times: NDArray[Any], first: int = 0
    ) -> NDArray[np.bool_]:
        """Which records no marker hides. It hides only what was logged before it.

        In its own file, the order shows that. In any other the time must, since a writer that is
        still alive goes on adding to its older file. `first` is how many records precede these.
        """
        kept = np.ones(len(steps), bool)
        for purge in self._purges:
            places = *self._file_bounds[purge.file :][:2], purge.place
            start, end, marker = (max(0, place.get(key, 0) - first) for place in places)
            is_before = times <= purge.wall_time
            is_before[start:marker], is_before[marker:end] = True, False
            is_before[end:] = math.isfinite(purge.wall_time) & (times[end:] < purge.wall_time)
            kept &= ~(is_before & (steps >= purge.step))
        return kept

    def _add(self, event: Any, other: Other, path: Path) -> None:
        place, index, kind = (path, other.offset, other.length), other.number, other.kind
        value, contents = event.summary.value[index], self._contents
        if value.tag == HPARAMS_TABLE_TAG:
            contents.hparams.update(values.table_hparams(value))
            return
        if value.tag in (HPARAMS_TEXT_TAG, HPARAMS_CHANGE_TAG):
            with suppress(ValueError, TypeError, RecursionError):
                check_depth(config := dict(json.loads(values.unfence(values.text(value))[0])))
                is_whole = value.tag == HPARAMS_TEXT_TAG
                self._config = config if is_whole else merge(self._config or {}, config)
            return
        head = name_of(str(kind), value.tag), event.step, event.wall_time
        if kind == "histogram" and (binned := values.bins(value)):
            contents.histograms.append(StoredHistogram(*head, **binned._asdict()))
        elif kind == "text":
            text, markdown = values.unfence(values.text(value))
            contents.media.append(StoredMedia(*head, kind, None, text.encode, markdown))
        elif kind in ("video", "image"):
            for number in range(len(values.images(value))):
                fetch = partial(_fetch_image, place, index, number)
                contents.media.append(StoredMedia(*head, kind, None, fetch))
        elif kind is None and summaries.plugin_of(value) not in ("", "hparams"):
            fetch = partial(_fetch_summary, place, index)
            name = name_of("summary", value.tag)
            contents.media.append(StoredMedia(name, *head[1:], "summary", None, fetch))


def _fetch_value(place: _Place, index: int) -> Any:
    with open(place[0], "rb") as file:
        file.seek(place[1])
        return Event.FromString(file.read(place[2])).summary.value[index]


def _fetch_image(place: _Place, index: int, number: int) -> bytes:
    return values.images(_fetch_value(place, index))[number]


def _fetch_summary(place: _Place, index: int) -> bytes:
    value = _fetch_value(place, index)
    if summaries.plugin_of(value) == projector.PLUGIN:
        return projector.pack(place[0].parent, value)
    return summaries.of_value(value)
