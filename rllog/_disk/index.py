"""Append-only files: adding whole records, and knowing what they hold without reading them."""

import hashlib
import os
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, NamedTuple

import orjson

from .._records.tally import Tally
from .._support.bounded import read_whole
from .._support.files import lock, patiently, replacing, unlock
from .layout import BOOKKEEPING

STRETCH_BYTES = 128 * 1024
"""About how far apart the newest marks are."""

_VERSION = 4
_WORTH_SAVING, _SAVE_EVERY = 32 * 1024, 1024**2
_FINGERPRINT_BYTES = 1024


class Mark(NamedTuple):
    """A place between two records of a file, and the tally of some stretch that ends there."""

    offset: int
    tally: Tally


class Index:
    """The tally of a file, and marks with the tally of all before them.

    Marks get sparser with age, so there are few, and the work of going back to a record is in
    proportion to what lies after it. What is saved is only a cache: if it is missing or does not
    match the file, the file is read. One thread keeps it up; any thread may use `last_mark`.
    """

    def __init__(self, path: Path, scan: Callable[[int], Iterator[Mark]]) -> None:
        """`scan(offset)` reads the whole records from there on, and tallies each stretch."""
        self.path, self._scan = path, scan
        # TensorBoard would load any file with "tfevents" in its name.
        digest = hashlib.sha256(os.fsencode(path.name)).hexdigest()[:16]
        self._cache = path.parent / BOOKKEEPING / f"index-{digest}.json"
        self._marks: tuple[Mark, ...] = (Mark(0, Tally()),)
        self._marks_as_json: dict[int, list[Any]] = {}
        """By offset. Each rewind saves the index, and leaves most marks as they were."""
        self.end, self.tally = 0, Tally()
        """Where the records that it has seen end, and what they come to."""
        self._load()
        self._saved_up_to = self.end

    def note(self, start: int, stretch: Mark) -> None:
        """A stretch was appended at `start`."""
        if start < self.end:  # It is another file now.
            self.go_back(0)
        if start > self.end:  # Another writer has added to it. `refresh` reads both.
            return
        self.end = stretch.offset
        self.tally.add(stretch.tally)
        if self.end - self._marks[-1].offset >= max(STRETCH_BYTES, 200 * len(self.tally.counts)):
            self._add_mark()

    def refresh(self) -> Tally:
        """Read what the index has not seen, and return the tally of the whole file."""
        size = self.path.stat().st_size if self.path.exists() else 0
        if size < self.end:
            self.go_back(0)
        for stretch in self._scan(self.end) if size > self.end else ():
            self.note(self.end, stretch)
        return self.tally

    def last_mark(self, is_early_enough: Callable[[Tally], bool]) -> Mark:
        marks = self._marks
        return next((mark for mark in marks[::-1] if is_early_enough(mark.tally)), marks[0])

    def go_back(self, offset: int) -> None:
        """The file has changed from `offset` on."""
        self._marks = tuple(mark for mark in self._marks if mark.offset <= offset)
        self._marks_as_json = {at: one for at, one in self._marks_as_json.items() if at <= offset}
        self.end, self.tally = self._marks[-1].offset, self._marks[-1].tally.copy()
        self._saved_up_to = -_SAVE_EVERY

    def save(self, only_if_due: bool = False) -> None:
        due = max(_SAVE_EVERY, 5000 * len(self.tally.counts)) if only_if_due else 1
        if self.end - self._saved_up_to < due:
            return
        self._saved_up_to = self.end
        with suppress(OSError):
            if self.end < _WORTH_SAVING:
                self.forget()
                return
            known = self._marks_as_json
            self._marks_as_json = {
                at: known.get(at) or tally.as_json() for at, tally in self._marks[1:]
            }
            content = {
                "version": _VERSION,
                "modified": self.path.stat().st_mtime_ns,
                "fingerprint": self._fingerprint(self.end),
                "marks": [*self._marks_as_json.items(), (self.end, self.tally.as_json())],
            }
            with replacing(self._cache) as file:
                file.write(orjson.dumps(content))

    def forget(self) -> None:
        self._cache.unlink(missing_ok=True)

    def _add_mark(self) -> None:
        newest_first = [Mark(self.end, self.tally.copy())]
        for index in range(len(self._marks) - 1, 0, -1):
            after, before = newest_first[-1].offset, self._marks[index - 1].offset
            if after - before > self.end - after:
                newest_first.append(self._marks[index])
        self._marks = (self._marks[0], *newest_first[::-1])

    def _load(self) -> None:
        with suppress(OSError, ValueError, TypeError, LookupError, AttributeError):
            content, status = orjson.loads(read_whole(self._cache)), self.path.stat()
            *marks, last = (Mark(int(at), Tally.from_json(tally)) for at, tally in content["marks"])
            # A file that has grown since has a later time for a good reason.
            edited = status.st_size <= last.offset and status.st_mtime_ns != content["modified"]
            matches = content["fingerprint"] == self._fingerprint(last.offset)
            if content["version"] == _VERSION and matches and not edited:
                self._marks += tuple(marks)
                self.end, self.tally = last

    def _fingerprint(self, end: int) -> int:
        with open(self.path, "rb") as file:
            start = file.read(_FINGERPRINT_BYTES)
            file.seek(end - _FINGERPRINT_BYTES)
            return zlib.crc32(start + file.read(_FINGERPRINT_BYTES))


class AppendFile:
    """Appends whole records, or nothing, and keeps the file's index up. Others may share the file.

    It is opened for each flush. So a forked child inherits nothing, and a network file system sends
    the data on.
    """

    def __init__(
        self, index: Index, header: bytes, mend: Callable[[IO[bytes], int], int] | None = None
    ) -> None:
        """`mend(file, start)` cuts a torn tail after the whole part `start`, and gives the size."""
        self.path, self.index = index.path, index
        self.pending_records = 0
        self._header, self._mend = header, mend
        self._pending: list[bytes | memoryview] = []
        self._stretches: list[Mark] = []
        """Of `_pending`."""
        self._whole_up_to = 0

    def append(self, data: bytes | memoryview, tally: Tally, records: int) -> None:
        if data:
            self._pending.append(data)
        self.pending_records += records
        stretches = self._stretches
        start = stretches[-2].offset if len(stretches) > 1 else 0
        short = stretches and stretches[-1].offset - start < STRETCH_BYTES
        end = len(data) + (stretches[-1].offset if stretches else 0)
        stretches.append(Mark(end, stretches.pop().tally if short else Tally()))
        stretches[-1].tally.add(tally)

    def flush(self) -> None:
        if self._pending:
            self.touch()
            self.index.save(only_if_due=True)

    def touch(self) -> None:
        """Flush, set a torn tail aside, and make the file even if there is no record for it yet."""
        with patiently(self._open, self.path) as file:
            lock(file)
            try:
                self._write_pending(file)
            finally:
                unlock(file)

    @property
    def has_other_writers(self) -> bool:
        return self.index.end < self._whole_up_to

    def cut_at(self, offset: int) -> None:
        """The file has changed from `offset` on."""
        self._whole_up_to = 0
        self.index.go_back(offset)
        self.index.refresh()
        self.index.save()

    def _open(self) -> IO[bytes]:
        try:
            return open(self.path, "a+b", buffering=0)
        except FileNotFoundError:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            return open(self.path, "a+b", buffering=0)

    def _write_pending(self, file: IO[bytes]) -> None:
        size = file.seek(0, os.SEEK_END)
        whole = max(self._whole_up_to, self.index.end)
        if self._mend and size and size != whole:
            size = self._mend(file, whole if size > whole else 0)
        header = b"" if size else self._header
        pieces = [header, *self._pending]
        written = sum(map(len, pieces))
        # Joining saves calls. But for large pieces, the fresh memory costs more than they do.
        if written < STRETCH_BYTES * len(self._pending):
            pieces = [b"".join(pieces)]
        try:
            for piece in pieces:
                rest = memoryview(piece)
                while rest:
                    rest = rest[file.write(rest) :]
        except BaseException:
            file.truncate(size)
            raise
        start = size
        for offset, tally in self._stretches:
            self.index.note(start, Mark(end := size + len(header) + offset, tally))
            start = end
        self._pending, self._stretches, self.pending_records = [], [], 0
        self._whole_up_to = size + written
