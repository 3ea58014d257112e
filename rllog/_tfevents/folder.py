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
from .._disk.layout import event_file_names
from .._records.tally import SeriesKey, Tally
from .._support.files import remove_or_empty
from .._support.threads import this_thread
from . import values
from .framing import EventReader
from .totals import PURGE, Totals, steps_after
from .values import name_of

_file_numbers = count()
_LATEST_FILES = 3
"""So many keep an index of their own, as a rewind seldom goes further back."""


def mirrors_store(path: Path) -> bool:
    """Whether the file's points are in the store too. Not so if torch wrote it, say."""
    with open(path, "rb") as file:
        return values.MIRROR in file.read(len(values.version_event(0.0, mirrors_store=True)))


def files_beyond_store(folder: Path) -> list[Path]:
    older = Totals.load(folder, names := event_file_names(folder))
    latest = [name for name in names[len(older.names) :] if not mirrors_store(folder / name)]
    return [folder / name for name in (*older.beyond_store, *latest)]


def key_of(value: Any) -> SeriesKey:
    """The kind and the tag of a `Summary.Value`, by which an event file's index counts."""
    if value.HasField("simple_value"):
        return "scalar", value.tag
    is_config = value.tag in values.HPARAMS_TAGS
    return "hparams" if is_config else values.kind_of(value) or "summary", value.tag


def _scan(path: Path, notes_purges: bool, offset: int) -> Iterator[Mark]:
    for payloads, starts in EventReader(path, offset).batches():
        tally = Tally()
        for event in map(values.parse, payloads):
            if notes_purges and event.session_log.status == event.session_log.START:
                tally.last_steps[PURGE] = event.step
            for value in event.summary.value:
                tally.note(key_of(value), event.step)
        this_thread.pulse.beat()
        if payloads:
            yield Mark(starts[-1] + len(payloads[-1]) + 4, tally)


class EventFolder:
    """What a folder's event files hold: the totals of the older ones, and an index for each other.

    Both are in the order in which TensorBoard loads the files.
    """

    def __init__(self, folder: Path, paths: list[Path] | None = None) -> None:
        """With `paths`, it has only those files, and none of them in `older`."""
        self.folder = folder
        self.older = Totals(folder)
        self.indexes: list[Index] = []
        self.mirrors: list[Index] = []
        """Those of the files that mirror the store."""
        if is_whole := paths is None:
            self.older = Totals.load(folder, names := event_file_names(folder))
            paths = [folder / name for name in names[len(self.older.names) :]]
        for path in paths or ():
            index = self.add(path, mirrors_store(path))
            index.refresh()
            index.save()
        if is_whole:
            self.sum_up_older()

    def sum_up_older(self) -> None:
        """Move all but the latest files to the totals. None may be open for writing."""
        self.indexes = [index for index in self.indexes if index.path.exists()]
        older, self.indexes = self.indexes[:-_LATEST_FILES], self.indexes[-_LATEST_FILES:]
        mirrors = set(self.mirrors)
        self.mirrors = [index for index in self.indexes if index in mirrors]
        for index in older:
            self.older.add(index, index in mirrors)
        if older:
            self.older.save()

    def index_older(self) -> None:
        """Give each of the older files its index again, for what the totals can't tell."""
        paths = (self.folder / name for name in self.older.names)
        older = EventFolder(self.folder, list(filter(Path.exists, paths)))
        self.indexes[:0], self.mirrors[:0] = older.indexes, older.mirrors
        self.older = Totals(self.folder)

    def current_older(self) -> Totals:
        """`older`, which is first emptied into `indexes` if one of its files has changed."""
        if not self.older.is_current():
            self.index_older()
        return self.older

    def add(self, path: Path, is_mirror: bool) -> Index:
        self.indexes.append(index := Index(path, partial(_scan, path, not is_mirror)))
        if is_mirror:
            self.mirrors.append(index)
        return index

    def of_later_writers(self) -> "EventFolder":
        """The files that others have begun since this was made."""
        known = {*self.older.names, *(index.path.name for index in self.indexes)}
        later = [name for name in event_file_names(self.folder) if name not in known]
        return EventFolder(self.folder, [self.folder / name for name in later])

    def remove(self, index: Index) -> None:
        remove_or_empty(index.path)
        index.forget()
        self.indexes.remove(index)
        self.mirrors.remove(index)

    def tally(self, only_mirrors: bool = False) -> Tally:
        """By kind and tag."""
        older = self.current_older()
        total = (older.mirrored if only_mirrors else older.tally).copy()
        for index in self.mirrors if only_mirrors else self.indexes:
            total.add(index.refresh())
        return total

    def last_steps(self) -> dict[SeriesKey, int]:
        """By kind and name."""
        by_tag = self.current_older().last_steps
        for index in self.indexes:
            by_tag = steps_after(by_tag, index.refresh())
        # Some writers name a tensor's plugin only in its tag's first event.
        return {
            (kind, name_of(kind, tag)): by_tag.get(("summary", tag), step)
            for (kind, tag), step in by_tag.items()
        }

    def new_path(self, suffix: str) -> Path:
        # Files load in name order, so the name has to sort last even if the clock says otherwise.
        stamps = re.findall(r"tfevents\.([0-9]{10})", "/".join(event_file_names(self.folder)))
        seconds = max(int(time.time()), int(max(stamps, default=0)) + 1)
        writer = f"{socket.gethostname()}.{os.getpid()}.{next(_file_numbers)}"
        return self.folder / f"events.out.tfevents.{seconds:010d}.{writer}{suffix}"

    def new_file(self, suffix: str, is_mirror: bool) -> AppendFile:
        """It appears on disk with its first event."""
        index = self.add(self.new_path(suffix), is_mirror)
        return AppendFile(index, values.version_event(time.time(), is_mirror))
