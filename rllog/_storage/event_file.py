"""The framing of TensorBoard's event files: length, checksum, payload, checksum."""

import os
import struct
from collections.abc import Iterator
from pathlib import Path

from google_crc32c import value as crc32c

from .tables import Cache

_LENGTH = struct.Struct("<Q")
_CHECKSUM = struct.Struct("<I")
_HEADER = struct.Struct("<QI")
HEADER_BYTES = _HEADER.size
_READ_BYTES = 1 << 22


def _checksum(data: bytes) -> bytes:
    crc = crc32c(data)
    return _CHECKSUM.pack((((crc >> 15) | (crc << 17)) + 0xA282EAD8) & 0xFFFFFFFF)


def _make_header(length: int) -> bytes:
    packed = _LENGTH.pack(length)
    return packed + _checksum(packed)


_headers = Cache(_make_header)


def frame(payload: bytes) -> bytes:
    return _headers[len(payload)] + payload + _checksum(payload)


class EventReader:
    """Iterates over the whole payloads of a file. Afterwards, `damage` says what was wrong."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.damage: list[str] = []
        self.offset = 0
        """Where the payload that was last given starts."""

    def __iter__(self) -> Iterator[bytes]:
        with open(self.path, "rb") as file:
            size = os.fstat(file.fileno()).st_size
            start = 0
            needed = HEADER_BYTES
            # A length is believed only if its checksum holds and the file is that long.
            while needed <= size - start:
                file.seek(start)
                chunk = file.read(min(max(needed, _READ_BYTES), size - start))
                if len(chunk) < needed:
                    break
                position, end_of_chunk, needed = 0, len(chunk), HEADER_BYTES
                while (body := position + HEADER_BYTES) <= end_of_chunk:
                    (length,) = _LENGTH.unpack_from(chunk, position)
                    if _headers[length] != chunk[position:body]:
                        self.damage.append(f"a corrupt length at byte {start + position:,}")
                        return
                    end = body + length
                    if end + 4 > end_of_chunk:
                        needed = end + 4 - position
                        break
                    payload = chunk[body:end]
                    if _checksum(payload) == chunk[end : end + 4]:
                        self.offset = start + body
                        yield payload
                    else:
                        self.damage.append(f"a corrupt record at byte {start + position:,}")
                    position = end + 4
                start += position
            if start < size:
                self.damage.append(f"a torn last record at byte {start:,}")
