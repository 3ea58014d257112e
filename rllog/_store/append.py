"""Appending to a file without ever leaving half a record."""

import os
from collections.abc import Callable
from typing import IO

from .._convert.tally import Tally
from .._support.files import patiently
from .._support.locks import lock, unlock
from .index import STRETCH_BYTES, Index, Mark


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
        self._pending: list[bytes] = []
        self._stretches: list[Mark] = []
        """Of `_pending`."""
        self._whole_up_to = 0

    def append(self, data: bytes, tally: Tally, records: int) -> None:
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
        data, written = (
            memoryview(b"".join([header, *self._pending] if header else self._pending)),
            0,
        )
        try:
            while written < len(data):
                written += file.write(data[written:])
        except BaseException:
            file.truncate(size)
            raise
        start = size
        for offset, tally in self._stretches:
            self.index.note(start, Mark(end := size + len(header) + offset, tally))
            start = end
        self._pending, self._stretches, self.pending_records = [], [], 0
        self._whole_up_to = size + written
