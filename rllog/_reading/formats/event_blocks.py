"""An event file in blocks for the cache: their scalars, and where their other records are.

Texts, configs and images stay in the file, so the cache has none of their secrets or bulk.
"""

import math
import os
from collections.abc import Callable, Iterator
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from google.protobuf.message import DecodeError
from tensorboard.compat.proto.event_pb2 import Event, SessionLog

from ..._support.bounded import check_names
from ..._support.cache import Cache
from ..._tfevents import values
from ..._tfevents.framing import HEADER_BYTES, EventReader, check_span, record_edges, record_span
from ..._tfevents.scalars import parse_lone_scalars
from ..._tfevents.values import HPARAMS_TAGS, name_of
from .. import cache
from ..contents import Contents

UNREADABLE = (DecodeError, ValueError, TypeError, IndexError, OverflowError)
_WORTH_VECTORISING = 200
_MAX_TENSOR_VALUES = 3_000_000
"""Of a scalar or a histogram. A few bytes can give a tensor any shape."""


class Other(NamedTuple):
    """A `Summary.Value` that is no scalar."""

    offset: int
    length: int
    """Of its event's payload."""
    number: int
    """Its place among that event's values."""
    kind: str | None


class Marker(NamedTuple):
    """A marker of a purge."""

    offset: int
    step: int
    wall_time: float
    points_before: dict[str, int]
    """How many each scalar has in the block before it."""


class Facts(NamedTuple):
    """What a block has beside its points. Offsets count from the start of the file."""

    others: list[Other]
    markers: list[Marker]
    kinds: dict[str, str]
    """Of each tag so far, since some writers name a tensor's plugin only in its first event."""
    corrupt: list[str]
    unreadable: list[int]

    @classmethod
    def of(cls, block: cache.Block) -> "Facts":
        others, markers, *rest = block.facts
        return cls([*map(Other._make, others)], [*map(Marker._make, markers)], *rest)


class EventBlock(NamedTuple):
    """A parsed block, with its bytes and where those start."""

    start: int
    data: bytes
    parsed: cache.Block
    facts: Facts

    def event_of(self, other: Other) -> Any:
        start = other.offset - self.start
        return Event.FromString(self.data[start : start + other.length])


class EventBlocks:
    """Iterates over a file's blocks. Afterwards, `damage` says what was wrong with its framing."""

    def __init__(self, path: Path, kinds: dict[str, str]) -> None:
        """`kinds` is that of the last block of the run's earlier files."""
        self._path, self._kinds = path, kinds
        self.damage: list[str] = []

    def __iter__(self) -> Iterator[EventBlock]:
        # A block has all scalars, as it takes a scalar's points to tell what a purge leaves of it.
        blocks, start, kinds = cache.BlockCache(self._path, "events", None), 0, self._kinds
        with open(self._path, "rb") as file:
            size = os.fstat(file.fileno()).st_size
            while (first := record_span(file.read(HEADER_BYTES))) <= size - start:
                check_span(self._path, start, first)
                file.seek(start)
                data = file.read(min(max(first, cache.BLOCK_BYTES), size - start))
                parse = partial(_parse_block, self._path, start, kinds)
                if not (parsed := blocks.next_block(data, parse, (start, kinds))).length:
                    break
                yield EventBlock(start, data, parsed, facts := Facts.of(parsed))
                self.damage += facts.corrupt
                start, kinds = file.seek(start + parsed.length), facts.kinds
        if start < size:
            rest = EventReader(self._path, start)
            if not next(rest.batches(), None):  # Or else its writer has finished the record.
                self.damage += rest.damage


def _parse_block(path: Path, start: int, kinds: dict[str, str], data: bytes) -> cache.Block:
    framing, edges = EventReader(path), record_edges(data)
    parser = _Parser(Facts([], [], {**kinds}, framing.damage, []))
    if edges[-1]:
        parser.parse(*framing.check(data, np.array(edges), start))
    check_names(path, [*parser.contents.scalars, *parser.facts.kinds])
    return cache.Block.of(edges[-1], parser.contents, parser.facts)


class _Parser:
    """Sorts the events of one block into `contents` and `facts`."""

    def __init__(self, facts: Facts) -> None:
        self.contents, self.facts = Contents(), facts
        # Not a method, as the circle would keep each block's points until the next collection.
        self._appenders = Cache(partial(_appenders, self.contents))

    def parse(self, payloads: list[bytes], offsets: list[int]) -> None:
        found, tags, steps, scalars, times = parse_lone_scalars(payloads)
        changes = np.flatnonzero(np.diff(found)) + 1
        for start, end in pairwise([0, *changes.tolist(), len(payloads)]):
            if end - start >= _WORTH_VECTORISING and found[start]:
                columns = (column[start:end] for column in (steps, scalars, times))
                self.contents.add_mixed(tags[start:end], _scalar_name, *columns)
            else:
                self._parse_each(payloads[start:end], offsets[start:end])

    def _parse_each(self, payloads: list[bytes], offsets: list[int]) -> None:
        appenders = self._appenders
        for payload, offset in zip(payloads, offsets):
            try:
                event = Event.FromString(payload)
                step, wall_time = event.step, event.wall_time
                values = event.summary.value
                if not values and event.session_log.status == SessionLog.START:
                    counts = {name: len(one.steps) for name, one in self.contents.scalars.items()}
                    self.facts.markers.append(Marker(offset, step, wall_time or math.inf, counts))
                for number, value in enumerate(values):
                    if (scalar := value.simple_value) or value.HasField("simple_value"):
                        add_step, add_value, add_time = appenders[value.tag]
                        add_step(step)
                        add_value(scalar)
                        add_time(wall_time)
                    else:
                        self._add(event, Other(offset, len(payload), number, None))
            except UNREADABLE:
                self.facts.unreadable.append(offset)

    def _add(self, event: Any, other: Other) -> None:
        value = event.summary.value[other.number]
        if value.tag in HPARAMS_TAGS:
            self.facts.others.append(other)
            return
        if kind := values.kind_of(value) or self.facts.kinds.get(value.tag):
            self.facts.kinds[value.tag] = kind
        if kind in ("scalar", "histogram") and _size_of(value.tensor) > _MAX_TENSOR_VALUES:
            raise ValueError("the tensor is too large")
        if kind == "scalar" or (kind is None and values.is_bare_number(value)):
            scalar = float(values.array(value).item())
            builder = self.contents.builder(name_of(str(kind), value.tag))
            builder.extend([event.step], scalar, event.wall_time)
        else:
            self.facts.others.append(other._replace(kind=kind))


def _size_of(tensor: Any) -> int:
    return math.prod(axis.size for axis in tensor.tensor_shape.dim)


def _appenders(contents: Contents, tag: str) -> list[Callable[[Any], None]]:
    builder = contents.builder(_scalar_name(tag.encode()))
    return [builder.steps.append, builder.values.append, builder.wall_times.append]


def _scalar_name(tag: bytes) -> str:
    return name_of("scalar", tag.decode(errors="replace"))
