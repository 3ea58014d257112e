"""A folder's event files: what they hold, and which of them mirror the store."""

import os
import re
import socket
import time
from collections.abc import Iterator
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

from .._disk.index import AppendFile, Index, Mark
from .._disk.layout import event_files
from .._records.tally import SeriesKey, Tally
from .._support.files import remove_or_empty
from .._support.threads import this_thread
from . import values
from .framing import EventReader
from .values import name_of

_file_numbers = count()
_PURGE = "purge", ""
"""Among an index's last steps: the one from which a marker hides the earlier files' points."""


def mirrors_store(path: Path) -> bool:
    """Whether the file's points are in the store too. Not so if torch wrote it, say."""
    with open(path, "rb") as file:
        return values.MIRROR in file.read(len(values.version_event(0.0, mirrors_store=True)))


def files_beyond_store(folder: Path) -> list[Path]:
    return [path for path in event_files(folder) if not mirrors_store(path)]


def key_of(value: Any) -> SeriesKey:
    """The kind and the tag of a `Summary.Value`, by which an event file's index counts."""
    if value.HasField("simple_value"):
        return "scalar", value.tag
    is_config = value.tag in (values.HPARAMS_TEXT_TAG, values.HPARAMS_TABLE_TAG)
    return "hparams" if is_config else values.kind_of(value) or "summary", value.tag


def _scan(path: Path, notes_purges: bool, offset: int) -> Iterator[Mark]:
    for payloads, starts in EventReader(path, offset).batches():
        tally = Tally()
        for event in map(values.parse, payloads):
            if notes_purges and event.session_log.status == event.session_log.START:
                tally.last_steps[_PURGE] = event.step
            for value in event.summary.value:
                tally.note(key_of(value), event.step)
        this_thread.pulse.beat()
        if payloads:
            yield Mark(starts[-1] + len(payloads[-1]) + 4, tally)


class EventFolder:
    """The indexes of a folder's event files, in the order in which TensorBoard loads them."""

    def __init__(self, folder: Path, paths: list[Path] | None = None) -> None:
        self.folder = folder
        self.indexes: list[Index] = []
        self.mirrors: list[Index] = []
        """Those of the files that mirror the store."""
        for path in event_files(folder) if paths is None else paths:
            index = self.add(path, mirrors_store(path))
            index.refresh()
            index.save()

    def add(self, path: Path, is_mirror: bool) -> Index:
        self.indexes.append(index := Index(path, partial(_scan, path, not is_mirror)))
        if is_mirror:
            self.mirrors.append(index)
        return index

    def of_later_writers(self) -> "EventFolder":
        """The files that others have begun since this was made."""
        known = {index.path for index in self.indexes}
        return EventFolder(
            self.folder, [one for one in event_files(self.folder) if one not in known]
        )

    def remove(self, index: Index) -> None:
        remove_or_empty(index.path)
        index.forget()
        self.indexes.remove(index)
        self.mirrors.remove(index)

    def tally(self, only_mirrors: bool = False) -> Tally:
        """By kind and tag."""
        total = Tally()
        for index in self.mirrors if only_mirrors else self.indexes:
            total.add(index.refresh())
        return total

    def last_steps(self) -> dict[SeriesKey, int]:
        """By kind and name."""
        by_tag: dict[SeriesKey, int] = {}
        for index in self.indexes:
            own = dict(index.refresh().last_steps)
            if (purged := own.pop(_PURGE, None)) is not None:
                by_tag = {key: min(step, purged - 1) for key, step in by_tag.items()}
            by_tag |= own
        # Some writers name a tensor's plugin only in its tag's first event.
        return {
            (kind, name_of(kind, tag)): by_tag.get(("summary", tag), step)
            for (kind, tag), step in by_tag.items()
        }

    def new_path(self, suffix: str) -> Path:
        # Files load in name order, so the name has to sort last even if the clock says otherwise.
        stamps = (re.search(r"tfevents\.(\d{10})", path.name) for path in event_files(self.folder))
        seconds = max([int(time.time()), *(int(stamp[1]) + 1 for stamp in stamps if stamp)])
        writer = f"{socket.gethostname()}.{os.getpid()}.{next(_file_numbers)}"
        return self.folder / f"events.out.tfevents.{seconds:010d}.{writer}{suffix}"

    def new_file(self, suffix: str, is_mirror: bool) -> AppendFile:
        """It appears on disk with its first event."""
        index = self.add(self.new_path(suffix), is_mirror)
        return AppendFile(index, values.version_event(time.time(), is_mirror))
