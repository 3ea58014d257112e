"""The log of a store's rewinds, from which each backend follows them in its own time.

It has a numbered line for each and is read from its end, so that old rewinds cost nothing.
"""

import json
import os
from contextlib import suppress
from pathlib import Path
from typing import IO

from .._disk.layout import BOOKKEEPING
from .._support.bounded import check_bytes
from .._support.files import patiently, read_json
from .._support.messages import warn
from .._support.platform import sync_file
from .format import Cut, LoggedCut, RewindList

_LINES, _LIST_OF_FORMAT_1 = f"{BOOKKEEPING}/rewinds.jsonl", f"{BOOKKEEPING}/rewinds.json"
LOG_FILES = _LIST_OF_FORMAT_1, _LINES
_FIRST_READ_BYTES = 1024


def log_version(folder: Path) -> int:
    """A number that rises with each rewind."""
    size = 0
    for name in LOG_FILES:
        with suppress(FileNotFoundError):
            size += (folder / name).stat().st_size
    return size


class RewindLog:
    """The rewinds that a store had at one moment. Any thread may use it."""

    def __init__(self, folder: Path, count: int = 0, latest: tuple[Cut, ...] = ()) -> None:
        """`latest` has the last of the `count` cuts. Others are read when they are asked for."""
        self._folder, self._count, self._latest = folder, count, latest

    @classmethod
    def read(cls, folder: Path) -> "RewindLog":
        """The log as it is now. A damaged one is a `ValueError`."""
        cuts = _last_logged(folder, 1) or _listed(folder)
        return cls(folder, max(cuts, default=-1) + 1, tuple(cuts.values()))

    def refreshed(self) -> "RewindLog":
        """The log as it is now, with the cuts that this one has in memory."""
        now = self.read(self._folder)
        if 0 <= len(now) - len(self) <= 1:
            now._latest = (*self._latest, *now.since(len(self)))
        return now

    def __len__(self) -> int:
        return self._count

    def since(self, followed: int) -> list[Cut]:
        """What the rewinds after the first so many took out, oldest first."""
        wanted, latest = self._count - max(followed, 0), self._latest
        if wanted > len(latest):
            latest = self._latest = self._read_from(self._count - wanted)
        return list(latest[len(latest) - wanted :])

    def _read_from(self, first: int) -> tuple[Cut, ...]:
        cuts, lines = {}, self._count - first
        try:
            cuts = _last_logged(self._folder, lines)
            while len(cuts) == lines and min(cuts) > first:  # The log has grown since.
                cuts = _last_logged(self._folder, lines := 2 * lines)
            if first not in cuts:
                cuts = _listed(self._folder) | cuts
        except (OSError, ValueError) as error:
            warn(f"rllog: a backend that has missed a rewind is sent the whole run again. {error}")
        return tuple(cuts.get(number) or Cut() for number in range(first, self._count))


def log_cut(folder: Path, number: int, cut: Cut) -> None:
    """Add the cut that follows `number` others. It can be repeated after a kill."""
    if len(RewindLog.read(folder)) > number:
        line = b""
    else:
        line = json.dumps(LoggedCut(number, cut).to_json()).encode() + b"\n"
    path = folder / _LINES
    with patiently(lambda: open(path, "a+b"), path) as file:
        file.truncate(_last_lines(file, 0)[1])  # A kill or a full disk may have torn this line.
        file.write(line)
        file.flush()
        sync_file(file, only_in_order=True)


def _listed(folder: Path) -> dict[int, Cut]:
    return dict(enumerate(RewindList.from_json(read_json(folder / _LIST_OF_FORMAT_1)).cuts))


def _last_logged(folder: Path, count: int) -> dict[int, Cut]:
    """The cuts of the last so many lines, by their numbers."""
    path = folder / _LINES
    try:
        with patiently(lambda: open(path, "rb"), path) as file:
            lines, _ = _last_lines(file, count)
    except FileNotFoundError:
        return {}
    try:
        logged = [LoggedCut.from_json(json.loads(line)) for line in lines]
    except (AttributeError, TypeError, ValueError, RecursionError) as error:
        raise ValueError(f"{path} has a damaged line: {error}") from None
    return {one.number: one.cut for one in logged}


def _last_lines(file: IO[bytes], count: int) -> tuple[list[bytes], int]:
    """Up to so many of a file's last whole lines, and where they end."""
    size, length = file.seek(0, os.SEEK_END), _FIRST_READ_BYTES
    while True:
        start = file.seek(max(size - length, 0))
        check_bytes(file.name, size - start)
        *lines, torn = (data := file.read(size - start)).split(b"\n")
        if len(lines) > count or not start:
            return lines[max(len(lines) - count, 0) :], start + len(data) - len(torn)
        length *= 4
