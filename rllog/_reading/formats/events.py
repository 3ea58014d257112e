"""Reading TensorBoard's event files, whoever wrote them."""

import json
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError
from tensorboard.compat.proto.event_pb2 import Event, SessionLog

from ..._config.limits import check_depth
from ..._support.cache import Cache
from ..._support.messages import plural, warn
from ..._tfevents import projector, summaries, values
from ..._tfevents.framing import EventReader
from ..._tfevents.scalars import parse_lone_scalars
from ..._tfevents.values import HPARAMS_TABLE_TAG, HPARAMS_TEXT_TAG, name_of
from ..contents import Contents, StoredHistogram, StoredMedia
from .hparams import masked

_WORTH_VECTORISING = 200
_Place = tuple[Path, int, int]
"""A payload's file, offset and length."""


def read_events(paths: Iterable[Path], names: Collection[str] | None) -> Contents:
    reader = _Reader(names)
    for path in paths:
        reader.read(path)
    return reader.finish()


class _Reader:
    """Gathers one run's contents from its event files, in their order."""

    def __init__(self, names: Collection[str] | None) -> None:
        self._contents = Contents(wanted=names)
        self._kinds: dict[str, str | None] = {}
        self._config: dict[str, Any] = {}
        self._appenders = Cache(self._make_appenders)

    def read(self, path: Path) -> None:
        file = EventReader(path)
        for payloads, offsets in file.batches():
            found, tags, steps, values, times = parse_lone_scalars(payloads)
            changes = np.flatnonzero(np.diff(found)) + 1
            for start, end in pairwise([0, *changes.tolist(), len(payloads)]):
                if end - start >= _WORTH_VECTORISING and found[start]:
                    columns = (column[start:end] for column in (steps, values, times))
                    self._contents.add_mixed(tags[start:end], _scalar_name, *columns)
                else:
                    self._parse(file, payloads[start:end], offsets[start:end])
        if file.damage:
            more = f" and {plural(len(file.damage) - 1, 'more fault')}" if file.damage[1:] else ""
            warn(f"rllog: {path} has {file.damage[0]}{more}. The whole records were read.")

    def finish(self) -> Contents:
        # Our own writer also stores the config whole, nested and merged.
        self._contents.hparams = self._config or masked(self._contents.hparams, "an event file")
        return self._contents

    def _parse(self, file: EventReader, payloads: list[bytes], offsets: list[int]) -> None:
        appenders = self._appenders
        for payload, offset in zip(payloads, offsets):
            try:
                event = Event.FromString(payload)
                step, wall_time = event.step, event.wall_time
                values = event.summary.value
                if not values and event.session_log.status == SessionLog.START:
                    self._purge_from(step)
                for index, value in enumerate(values):
                    if (number := value.simple_value) or value.HasField("simple_value"):
                        add_step, add_value, add_time = appenders[value.tag]
                        add_step(step)
                        add_value(number)
                        add_time(wall_time)
                    else:
                        self._add(event, index, (file.path, offset, len(payload)))
            except (DecodeError, ValueError, TypeError, IndexError, OverflowError):
                file.damage.append(f"an unreadable event at byte {offset:,}")

    def _purge_from(self, step: int) -> None:
        """The writer was given a `purge_step`."""
        contents = self._contents
        for builder in contents.scalars.values():
            builder.keep_before(step)
        contents.histograms = [item for item in contents.histograms if item.step < step]
        contents.media = [item for item in contents.media if item.step < step]

    def _make_appenders(self, tag: str) -> list[Callable[[Any], None]]:
        builder = self._contents.builder(_scalar_name(tag.encode()))
        return [builder.steps.append, builder.values.append, builder.wall_times.append]

    def _add(self, event: Any, index: int, place: _Place) -> None:
        value, contents = event.summary.value[index], self._contents
        if value.tag == HPARAMS_TABLE_TAG:
            contents.hparams.update(values.table_hparams(value))
            return
        if value.tag == HPARAMS_TEXT_TAG:
            with suppress(ValueError, TypeError, RecursionError):
                check_depth(config := dict(json.loads(values.unfence(values.text(value))[0])))
                self._config = config
            return
        kind = self._kinds[value.tag] = values.kind_of(value) or self._kinds.get(value.tag)
        head = name_of(str(kind), value.tag), event.step, event.wall_time
        if kind == "scalar" or (kind is None and values.is_bare_number(value)):
            contents.builder(head[0]).extend(
                [event.step], values.array(value).item(), event.wall_time
            )
        elif kind == "histogram" and (binned := values.bins(value)):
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


def _scalar_name(tag: bytes) -> str:
    return name_of("scalar", tag.decode(errors="replace"))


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
