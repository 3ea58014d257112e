"""A folder's files: which of them belong in the bucket, and how they compare with it."""

import hashlib
import os
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO

from .._bucket.placeholders import placeholder_at
from .._bucket.places import STATE
from .._disk.layout import ABANDONED, ANNOTATIONS, ATTEMPTS, BOOKKEEPING, LOCK, MEDIA
from .._store.attempts import OUTPUT_FILE
from .._store.rewind import JOURNAL
from .._store.tables import TABLES
from .._support.files import PARTIAL, remove
from .._tfevents.framing import HEADER_BYTES, header_for
from .format import Entry, Files, Piece, is_events

PIECE_BYTES = 8 * 1024**2
TABLE_FILES = frozenset(table.file for table in TABLES)
_REDRAWN_BYTES = 8 * 1024
"""The end of the captured output, where a progress bar may still change it."""
_EVENT_FRAME_BYTES = HEADER_BYTES + 4
_OF_THIS_MACHINE = re.compile(
    rf"(.*/)?({re.escape(LOCK)}|{re.escape(JOURNAL)}|\.[0-9a-f]+{re.escape(PARTIAL)}"
    rf"|{ATTEMPTS}/\d+/(\.reserve|output{re.escape(PARTIAL)})"
    rf"|{re.escape(BOOKKEEPING)}/(.*\.(lock|sync|wanted|kept)|heartbeat-\d+|writer|turn|tmp\w+))"
    rf"|{re.escape(ANNOTATIONS)}"
)
_MEDIA_FILE = re.compile(rf"(.*/)?{MEDIA}/\w+_-?\d+_[0-9a-f]{{8}}\.\w+")


def all_files(
    folder: Path, is_wanted: Callable[[str], object] = bool, below: str = ""
) -> Iterator[tuple[str, os.stat_result]]:
    """The regular files in a folder, but for those of a folder in it that has its own manifest.

    `is_wanted` is also asked about each folder, with a "/" at its end. One that can't be read
    counts as a file that can't.
    """
    try:
        with os.scandir(folder / below) as found:
            entries = list(found)
    except (FileNotFoundError, NotADirectoryError):
        return
    if below and any(entry.name == STATE for entry in entries):
        return
    for entry in entries:
        name, is_file = below + entry.name, entry.is_file(follow_symlinks=False)
        if entry.is_dir(follow_symlinks=False) and entry.name != STATE and is_wanted(f"{name}/"):
            try:
                yield from all_files(folder, is_wanted, f"{name}/")
            except PermissionError:
                is_file = True
        if is_file and is_wanted(name):
            with suppress(FileNotFoundError):
                yield name, os.stat(entry.path)


def scan(folder: Path, is_wanted: Callable[[str], object] = bool) -> dict[str, os.stat_result]:
    """The files that belong in the bucket."""
    found = all_files(folder, is_wanted)
    return {name: stat for name, stat in found if not _OF_THIS_MACHINE.fullmatch(name)}


def is_media(name: str) -> bool:
    return bool(_MEDIA_FILE.fullmatch(name))


def is_abandoned(name: str) -> bool:
    return name.startswith(f"{ABANDONED}/")


def holds_events(file: IO[bytes], name: str) -> bool:
    """Not by its name alone, which `tfevents.tar` has too."""
    if not is_events(name):
        return False
    file.seek(0)
    header = file.read(HEADER_BYTES)
    return header == header_for(int.from_bytes(header[:8], "little"))


def only_grows(file: IO[bytes], name: str) -> bool:
    """Whether nothing changes the file's bytes without changing all that follow."""
    return name in TABLE_FILES or holds_events(file, name)


def looks_like(stat: os.stat_result, entry: Entry) -> bool:
    # Not every file system keeps nanoseconds.
    return (stat.st_size, stat.st_mtime_ns // 1000) == (entry.size, entry.modified // 1000)


def digest_of(data: bytes) -> str:
    # Not a CRC: checkpoints and event files hold their own, which could cancel a change out.
    return hashlib.sha256(data).hexdigest()[:16]


def read_piece(file: IO[bytes], start: int, piece: Piece) -> bytes | None:
    """A piece's bytes, if the file still has them there."""
    file.seek(start)
    data = file.read(piece.end - start)
    return data if digest_of(data) == piece.digest else None


def intact_pieces(file: IO[bytes], entry: Entry, known: int = 0) -> int:
    """How many of an entry's first pieces the file has. So many are `known` to be there."""
    spans = entry.spans
    while known < len(spans) and read_piece(file, *spans[known]) is not None:
        known += 1
    return known


def cut(file: IO[bytes], name: str, start: int, size: int) -> Iterator[bytes]:
    """A file's bytes from `start` on, as pieces, without a last row or event that is not whole."""
    has_events = holds_events(file, name)
    while start < size:
        file.seek(start)
        data = file.read(min(size - start, PIECE_BYTES))
        if has_events:
            data = _whole_events(file, data, size - start)
        elif name in TABLE_FILES and start + len(data) == size:
            data = data[: data.rfind(b"\n") + 1]
        elif name.endswith(f"/{OUTPUT_FILE}") and len(data) > _REDRAWN_BYTES:
            data = data[:-_REDRAWN_BYTES]
        if not data:
            return
        yield data
        start += len(data)


def _whole_events(file: IO[bytes], data: bytes, available: int) -> bytes:
    """TensorBoard reads each piece as a file, so none may end inside an event."""
    end = 0
    while (
        after := end + int.from_bytes(data[end : end + 8], "little") + _EVENT_FRAME_BYTES
    ) <= len(data):
        end = after
    if end or len(data) < HEADER_BYTES:
        return data[:end]
    if data[:HEADER_BYTES] != header_for(after - _EVENT_FRAME_BYTES):  # It is damaged.
        return data
    return data + file.read(after - len(data)) if after <= available else b""


def has_all_of(folder: Path, name: str, stat: os.stat_result, entry: Entry | None) -> bool:
    """Whether the bucket has all that a file holds."""
    if (entry and looks_like(stat, entry)) or placeholder_at(folder / name):
        return True
    if not (entry and os.access(folder / name, os.R_OK)):
        return False
    with open(folder / name, "rb") as file:
        is_intact = intact_pieces(file, entry) == len(entry.pieces)
        return is_intact and not any(cut(file, name, entry.size, stat.st_size))


def is_uploaded(folder: Path, files: Files) -> bool:
    """Whether the folder holds nothing but these files."""
    return all(
        has_all_of(folder, name, stat, files.get(name)) for name, stat in scan(folder).items()
    )


def remove_files(folder: Path, names: list[str]) -> None:
    """Delete these, and the folders that they leave empty."""
    for name in names:
        remove(folder / name)
    remove_empty_folders(folder, names)


def remove_empty_folders(folder: Path, names: list[str]) -> None:
    parents = {parent for name in names for parent in Path(name).parents[:-1]}
    for parent in sorted(parents, reverse=True):
        with suppress(OSError):
            (folder / parent).rmdir()
