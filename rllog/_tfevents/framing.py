"""The framing of TensorBoard's event files: length, checksum, payload, checksum."""

import os
import struct
from collections.abc import Iterator
from itertools import compress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from google_crc32c import value as crc32c
from numpy.typing import NDArray

from .._support.bounded import MAX_RECORD_BYTES, check_bytes
from .._support.cache import Cache

_LENGTH = struct.Struct("<Q")
_CHECKSUM = struct.Struct("<I")
HEADER_BYTES, _FRAME_BYTES = 12, 16
BLANK_CHECKSUM = bytes(4)
_READ_BYTES = 1 << 19


def _masked(crc: Any) -> Any:
    return (((crc >> 15) | (crc << 17)) + 0xA282EAD8) & 0xFFFFFFFF


def _checksum(data: bytes) -> bytes:
    return _CHECKSUM.pack(_masked(crc32c(data)))


def _checksums(payloads: list[bytes]) -> Any:
    return _masked(np.fromiter(map(crc32c, payloads), np.uint32, len(payloads))).astype("<u4")


def header_for(length: int) -> bytes:
    packed = _LENGTH.pack(length)
    return packed + _checksum(packed)


def record_span(header: bytes) -> int:
    """The size of the record with this header; past any file's end if it is not a header."""
    length = int.from_bytes(header[:8], "little")
    return length + _FRAME_BYTES if header == header_for(length) else 2**64


def check_span(path: Path, start: int, span: int) -> None:
    """Refuse a record that is too large, before it is read."""
    check_bytes(f"{path}: the record at byte {start:,}", span - _FRAME_BYTES, MAX_RECORD_BYTES)


_headers, _spans = Cache(header_for), Cache(record_span)


def frame(payload: bytes) -> bytes:
    return _headers[len(payload)] + payload + _checksum(payload)


def seal(data: bytearray, starts: NDArray[np.intp]) -> memoryview:
    """Fill in the checksums of records whose payloads start at these offsets.

    In `data`, each record is led by a blank for the checksum of the one before.
    """
    ends = np.append(starts[1:] - _FRAME_BYTES, len(data))
    sizes = ends - starts
    # The checksum takes nothing but bytes. NumPy cuts them out faster, if they are of one size.
    if (sizes == (size := sizes.item(0))).all():
        spacing = (size + _FRAME_BYTES,)
        payloads = np.ndarray(len(starts), f"V{size}", data, starts.item(0), spacing).tolist()
    else:
        unsealed = bytes(data)
        payloads = [unsealed[start:end] for start, end in zip(starts.tolist(), ends.tolist())]
    data += BLANK_CHECKSUM
    scatter(data, ends, _checksums(payloads))
    return memoryview(data)[len(BLANK_CHECKSUM) :]


class Batch(NamedTuple):
    """Whole, checked payloads, and where in the file each starts."""

    payloads: list[bytes]
    offsets: list[int]


class EventReader:
    """Iterates over the whole payloads of a file. Afterwards, `damage` says what was wrong."""

    HEADER_BYTES = HEADER_BYTES

    def __init__(self, path: Path, offset: int = 0) -> None:
        self.path, self._offset = path, offset
        self.damage: list[str] = []

    def __iter__(self) -> Iterator[bytes]:
        return (payload for batch in self.batches() for payload in batch.payloads)

    def batches(self) -> Iterator[Batch]:
        with open(self.path, "rb") as file:
            size, start = os.fstat(file.fileno()).st_size, self._offset
            while size - start >= HEADER_BYTES:
                file.seek(start)
                header = file.read(HEADER_BYTES)
                length = int.from_bytes(header[:8], "little")
                # A length is believed only if its checksum holds and the file is that long.
                if header != _headers[length]:
                    self.damage.append(f"a corrupt length at byte {start:,}")
                    return
                if start + length + _FRAME_BYTES > size:
                    break
                check_span(self.path, start, length + _FRAME_BYTES)
                file.seek(start)
                chunk = file.read(HEADER_BYTES + max(length + 4, _READ_BYTES))
                edges = record_edges(chunk)
                if len(edges) < 2:
                    break
                yield self.check(chunk, np.array(edges), start)
                start += edges[-1]
            if start < size:
                self.damage.append(f"a torn last record at byte {start:,}")

    def check(self, chunk: bytes, edges: NDArray[np.int64], start: int) -> Batch:
        begins, ends = edges[:-1] + HEADER_BYTES, edges[1:] - 4
        payloads = [chunk[begin:end] for begin, end in zip(begins.tolist(), ends.tolist())]
        stored = gather(np.frombuffer(chunk, np.uint8), ends, "<u4")
        whole = stored == _checksums(payloads)
        if not whole.all():
            self.damage += [f"a corrupt record at byte {start + at:,}" for at in edges[:-1][~whole]]
            payloads, begins = list(compress(payloads, whole)), begins[whole]
        return Batch(payloads, (start + begins).tolist())


def record_edges(chunk: bytes) -> list[int]:
    """Where the records start, and the last whole one ends. It stops at a corrupt length."""
    edges, position, size, spans = [], 0, len(chunk), _spans
    while position <= size:
        edges.append(position)
        position += spans[chunk[position : position + HEADER_BYTES]]
    return edges


def gather(data: NDArray[np.uint8], offsets: NDArray[np.int64], dtype: str) -> NDArray[Any]:
    """The number that is stored at each offset."""
    width = np.dtype(dtype).itemsize
    return np.ndarray(len(data) - width + 1, dtype, data, strides=(1,))[offsets]


def scatter(data: bytearray, offsets: NDArray[np.intp], numbers: NDArray[Any]) -> None:
    """Store each number at its offset."""
    places = len(data) - numbers.itemsize + 1
    np.ndarray(places, numbers.dtype, data, strides=(1,))[offsets] = numbers
