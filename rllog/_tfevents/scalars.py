"""Scalars to serialized `Event` messages and back, by hand: protos would be most of the cost."""

import struct
from collections.abc import Callable, Mapping
from functools import partial
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from .._records.kinds import Scalars
from .._support.cache import Cache
from .framing import BLANK_CHECKSUM, HEADER_BYTES, frame, gather, header_for, scatter, seal

# The first byte of each field in `Event` and in `Summary`.
WALL_TIME, STEP, SUMMARY = 0x09, 0x10, 0x2A
VALUE, TAG, SIMPLE_VALUE = 0x0A, 0x0A, 0x15
_SAME_MOMENT = 0.01

_Places: TypeAlias = NDArray[np.intp]
_Layout: TypeAlias = tuple[bytearray, _Places, _Places]
"""Events with blanks for their numbers, where each event starts, and where each value ends."""


def _varint_field(field: int, number: int) -> bytes:
    """A field that is a number, or the start of one that has so many bytes."""
    encoded = bytearray([field])
    while number > 0x7F:
        encoded.append(number & 0x7F | 0x80)
        number >>= 7
    return bytes([*encoded, number])


def scalar_prefix(tag: str) -> bytes:
    """A serialized `Summary.Value` up to its last four bytes, the float."""
    name = tag.encode()
    fields = _varint_field(TAG, len(name)) + name + bytes([SIMPLE_VALUE])
    return _varint_field(VALUE, len(fields) + 4) + fields


def scalar_events(block: Scalars, prefix_of: Callable[[str], bytes]) -> bytes | memoryview:
    """Framed events. Neighbours of one step share an event if they were logged together.

    The events are laid out with blanks, and each column of numbers is then filled in at once.
    """
    with np.errstate(over="ignore"):
        values = block.values.astype("<f4")
    if point := block._lone_point:
        name, step, _, wall_time = point
        value = prefix_of(name) + values.tobytes()
        fields = struct.pack("<Bd", WALL_TIME, wall_time) + _varint_field(STEP, step % 2**64)
        return frame(fields + _varint_field(SUMMARY, len(value)) + value)
    stride = len(block._labels) if block._is_grid else 1  # No event starts within a call.
    steps, times = block.steps[::stride], block.wall_times[::stride]
    moments = np.floor(times / _SAME_MOMENT)
    is_first = np.append(True, (steps[1:] != steps[:-1]) | (moments[1:] != moments[:-1]))
    firsts = np.flatnonzero(is_first) * stride
    varints = _varints(block.steps[firsts])

    blanks = [prefix_of(name) + bytes(4) for name in block._labels]
    openings = _openings[varints.itemsize]
    alike = is_first.all() if block._is_grid else _are_alike(block._codes, is_first, len(firsts))
    lay_out = _lay_out_copies if alike else _lay_out_each
    data, starts, value_ends = lay_out(blanks, openings, block._codes, firsts)
    starts += len(BLANK_CHECKSUM) + HEADER_BYTES
    scatter(data, value_ends - 4, values)
    scatter(data, starts + 1, block.wall_times[firsts].astype("<f8"))
    scatter(data, starts + 10, varints)
    return seal(data, starts)


def _are_alike(codes: _Places, is_first: NDArray[np.bool_], events: int) -> bool:
    """Whether each event has the same names, as when one dict is logged at every step."""
    width, rest = divmod(len(codes), events)
    return not rest and bool(is_first[::width].all() and (codes[width:] == codes[:-width]).all())


def _lay_out_copies(
    blanks: list[bytes], openings: Mapping[int, bytes], codes: _Places, firsts: _Places
) -> _Layout:
    values = [blanks[code] for code in codes[: len(codes) // len(firsts)].tolist()]
    parts = [openings[sum(map(len, values))], *values]
    ends = np.cumsum([*map(len, parts)])
    starts = np.arange(len(firsts)) * ends[-1]
    return bytearray().join(parts) * len(firsts), starts, (starts[:, None] + ends[1:]).ravel()


def _lay_out_each(
    blanks: list[bytes], openings: Mapping[int, bytes], codes: _Places, firsts: _Places
) -> _Layout:
    sizes = np.fromiter(map(len, blanks), np.intp, len(blanks))[codes]
    used = list(map(openings.__getitem__, np.add.reduceat(sizes, firsts).tolist()))
    values = np.fromiter(blanks, object, len(blanks))[codes]
    parts = np.insert(values, firsts, np.fromiter(used, object, len(used)))
    sizes[firsts] += np.fromiter(map(len, used), np.intp, len(used))
    ends = sizes.cumsum()
    return bytearray().join(parts.tolist()), ends[firsts] - sizes[firsts], ends


def _opening(step_bytes: int, summary_bytes: int) -> bytes:
    """From the end of the event before to this one's first value."""
    fields = bytes([WALL_TIME, *bytes(8), STEP, *bytes(step_bytes)])
    fields += _varint_field(SUMMARY, summary_bytes)
    return BLANK_CHECKSUM + header_for(len(fields) + summary_bytes) + fields


_openings: Cache[int, Cache[int, bytes]] = Cache(lambda size: Cache(partial(_opening, size)))


def _varints(steps: NDArray[np.int64]) -> NDArray[np.void]:
    # Every step takes as many bytes as the longest. A varint may end in bytes that add nothing.
    unsigned = steps.view(np.uint64)
    width = max(1, -(-int(unsigned.max()).bit_length() // 7))
    rows = (unsigned[:, None] >> np.arange(0, 7 * width, 7, dtype=np.uint64)).astype(np.uint8)
    rows |= np.uint8(0x80)
    rows[:, -1] &= 0x7F
    return rows.view(f"V{width}").ravel()


class LoneScalars(NamedTuple):
    """For each payload, whether it is one plain scalar and nothing else; and if so, its parts."""

    found: NDArray[np.bool_]
    tags: list[bytes]
    steps: NDArray[np.int64]
    values: NDArray[np.float32]
    times: NDArray[np.float64]


def parse_lone_scalars(payloads: list[bytes]) -> LoneScalars:
    """Most writers store scalars this way. Whatever differs in any byte is left to the protos."""
    joined = b"".join([bytes(8), *payloads, bytes(32)])
    data, lengths = np.frombuffer(joined, np.uint8), np.fromiter(map(len, payloads), np.int64)
    ends = 8 + np.cumsum(lengths)
    starts = ends - lengths
    reading = data[starts + 9] == STEP  # Step 0 is left out.
    at, steps = starts + 9 + reading, np.zeros(len(payloads), np.int64)
    for shift in range(0, 63, 7):
        byte = data[at].astype(np.int64)
        steps |= (byte & 0x7F) * reading << shift
        at += reading
        reading &= byte > 0x7F
    left = ends - at
    found = (data[starts] == WALL_TIME) & ~reading & (left < 130) & (data[ends - 5] == SIMPLE_VALUE)
    for index, (field, others) in enumerate([(SUMMARY, 2), (VALUE, 4), (TAG, 11)]):
        found &= (data[at + 2 * index] == field) & (data[at + 2 * index + 1] == left - others)
    bounds = zip(((at + 6) * found).tolist(), ((ends - 5) * found).tolist())
    tags = [joined[start:end] for start, end in bounds]
    return LoneScalars(
        found, tags, steps, gather(data, ends - 4, "<f4"), gather(data, starts + 1, "<f8")
    )
