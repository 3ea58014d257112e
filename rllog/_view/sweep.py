"""Following the runs in a folder: which there are, which have changed, and their points."""

import logging
import os
import sys
import time
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from logging.handlers import BufferingHandler
from pathlib import Path
from typing import NamedTuple, TypeVar

from .._disk.layout import ABANDONED, CHECKPOINTS, MEDIA, SCALARS
from .._reading.assembling import FolderReader, read_each, read_file
from .._reading.contents import RunContents
from .._reading.finding import FolderFiles, existing_path
from .._reading.overview.survey import Overview, Survey
from .._reading.stored_run import StoredRun
from .._store.claim import status_of
from .._store.format import Status
from .._support.messages import UnknownName, message_of
from .._support.nested import printable
from .fence import Fence
from .memo import Memo

_T = TypeVar("_T")
_SEARCH_SECONDS = 60.0
"""How often all folders are searched even if none seems changed: an empty file may have filled."""
_SETTLING_SECONDS = 3.0
"""For this long after a change they are searched each time, as a new run's files fill up."""
_BYTES_OF_POINTS = 250 * 1024**2
_BYTES_PER_POINT, _BYTES_PER_RECORD, _BYTES_PER_RUN = 24, 2000, 10_000
_WITHOUT_RUNS = (ABANDONED, CHECKPOINTS, MEDIA, "attempts")
_FileStates = list[tuple[int, int] | None]
_StoredRuns = dict[str, StoredRun]
Scalars = tuple[str, ...] | None
"""Those that a run is read with. With None it has all, and its histograms too."""


@dataclass
class _Source:
    """A folder, or a lone file, that holds runs."""

    path: Path
    name: str
    prefix: str = ""
    files: FolderFiles | None = None
    """None for a lone file."""
    watched: list[str] = field(default_factory=list)
    states: _FileStates | None = None
    """Of the watched files, before they were last read."""
    runs: "list[Run]" = field(default_factory=list)
    notices: list[str] = field(default_factory=list)


class Run(NamedTuple):
    """One run as of the latest look."""

    name: str
    """As the page knows it: printable."""
    overview: Overview
    stamp: int
    """It changes whenever the run does."""
    setup_stamp: int
    """It changes only with what runs are grouped by."""
    source: _Source

    @property
    def has_store(self) -> bool:
        return bool(self.source.files and self.source.files.has_store)


class Sweep:
    """The runs in or below a folder. A look at runs that have not changed costs a `stat` a file.

    Attributes:
        runs: By name, as of the latest look.
        progress: What it is busy with, for another thread to tell the user.
    """

    def __init__(self, location: str, step: str | None) -> None:
        """`step` names the step column of other tools' tables."""
        self.location, self._step = location, step
        self.runs: dict[str, Run] = {}
        self.progress = ""
        self._top = existing_path(location, step)
        self.fence = Fence(self._top.parent if self._top.is_file() else self._top)
        self._survey, self._read = Survey(location, step, paces_ended=False), Memo(_BYTES_OF_POINTS)
        self._sources: dict[Path, _Source] = {}
        self._search_notices: list[str] = []
        self._folders: list[str] = []
        self._folder_states: _FileStates = []
        self._search_at = self._settled_at = 0.0

    def close(self) -> None:
        self.fence.remove()

    @property
    def notices(self) -> list[str]:
        """What could not be read, or not all of it."""
        own = (notice for source in self._sources.values() for notice in source.notices)
        below = os.path.join(self.fence.folder, "")
        return [
            printable(notice.removeprefix("rllog: ").replace(below, ""))
            for notice in dict.fromkeys([*self._search_notices, *own])
        ]

    def look(self) -> None:
        """Bring `runs` up to date."""
        try:
            self._top = existing_path(self.location, None, polls=True)
        except OSError as error:  # A sweep may be deleted, and launched again.
            self.runs, self._sources, self._search_notices = {}, {}, [message_of(error)]
            self._search_at = 0.0
            return
        now = time.monotonic()
        if _states(self._folders) != self._folder_states:
            self._settled_at, self._search_at = now + _SETTLING_SECONDS, now
        if now >= self._search_at:
            self._search()
            self._search_at = now if now < self._settled_at else now + _SEARCH_SECONDS
        for source in self.tracked(self._sources.values(), "Looking at runs"):
            self._refresh(source)
        self.runs = {run.name: run for source in self._sources.values() for run in source.runs}

    def tracked(self, items: Collection[_T], activity: str) -> Iterator[_T]:
        """Go through items, and keep `progress` up to date."""
        try:
            for number, item in enumerate(items):
                self.progress = f"{activity}: {100 * number // len(items)}%"
                yield item
        finally:
            self.progress = ""

    def named(self, name: str) -> Run:
        if name not in self.runs:
            raise UnknownName(f"There is no run {name!r} here.")
        return self.runs[name]

    def read(
        self, runs: Iterable[Run], scalars: Scalars, soon: Collection[Scalars] = ()
    ) -> list[StoredRun]:
        """The runs with these scalars. One that can't be read is left out, and joins the notices.

        Where a run's files must be gone through, what will be wanted `soon` is taken along.
        """
        found = (self._stored(run, scalars, soon).get(run.name) for run in runs)
        return [run for run in found if run]

    def _stored(self, run: Run, scalars: Scalars, soon: Collection[Scalars]) -> _StoredRuns:
        """All runs of this one's source, as a table may hold hundreds."""
        source = run.source
        if not self._read.holds((source.path, scalars), run.stamp):
            lacking = [one for one in soon if not self._read.holds((source.path, one), run.stamp)]
            parts = dict.fromkeys([*lacking, scalars])
            names = None if None in parts else {name for part in parts for name in part or ()}
            contents = []
            with _noting_faults(source):
                contents = _contents(source, self._step, names)
            for part in parts:
                own = {printable(one.name): StoredRun(_only(one, part)) for one in contents}
                self._read.put((source.path, part), run.stamp, own, _bytes_of(own, source))
        stored: _StoredRuns = self._read[source.path, scalars]
        return stored

    def _search(self) -> None:
        """Find the folders of runs. What was read of each holds while its files are the same."""
        # First, so that a folder that is made during the search counts as a change.
        self._folders = list(_folders_in(self._top))
        self._folder_states = _states(self._folders)
        if self._top.is_file():
            found = [_Source(self._top, self._top.name, watched=[str(self._top)])]
        else:
            with _collected_warnings() as self._search_notices:
                found = read_each(self._top, self._step, iter, _source_in)
        for source in found:
            old = self._sources.get(source.path)
            if old and old.watched == source.watched:
                source.states, source.notices = old.states, old.notices
                source.runs = [run._replace(source=source) for run in old.runs]
        self._sources = {source.path: source for source in found}

    def _refresh(self, source: _Source) -> None:
        states = _states(source.watched)
        if states == source.states and not _has_died(source):
            return
        source.states, source.runs, source.notices = states, [], []
        with _noting_faults(source):
            if source.files:
                overviews = self._survey._read(source.files, source.name, source.prefix)
            else:
                overviews = list(map(Overview.of, _contents(source, self._step, None)))
            source.runs = [
                Run(
                    printable(one.name),
                    one,
                    hash((one.status, *source.watched, *states)),
                    _setup(one),
                    source,
                )
                for one in overviews
            ]


def as_of_now(run: Run) -> Overview:
    """A run's overview, whose age and quietness are those of this moment."""
    return replace(run.overview, now=time.time())


def _source_in(files: FolderFiles, name: str, prefix: str) -> list[_Source]:
    return [_Source(files.folder, name, prefix, files, sorted(map(str, files.watched())))]


def _contents(
    source: _Source, step: str | None, scalars: Collection[str] | None
) -> list[RunContents]:
    if source.files:
        return FolderReader(source.files, step, scalars).read(source.name, source.prefix)
    return read_file(source.path, step, scalars)


def _only(run: RunContents, scalars: Scalars) -> RunContents:
    if scalars is None:
        return run
    kept = {name: run.scalars[name] for name in scalars if name in run.scalars}
    return replace(run, scalars=kept, unread=run.names() - kept.keys())


def _has_died(source: _Source) -> bool:
    """Whether a run has stopped running. One that is killed changes no file."""
    if not any(run.overview.status == Status.RUNNING for run in source.runs):
        return False
    try:
        return status_of(source.path) != Status.RUNNING
    except (OSError, ValueError):
        return True


def _setup(run: Overview) -> int:
    return hash(repr((run.name, run.config, run.tags, run.started)))


def _folders_in(top: Path) -> Iterator[str]:
    """Those in which a new run, or a new file of one, can appear."""
    for folder, children, files in os.walk(top):
        skipped = _WITHOUT_RUNS if SCALARS in files else ()
        children[:] = [name for name in children if name[0] != "." and name not in skipped]
        yield folder


def _states(paths: list[str]) -> _FileStates:
    states: _FileStates = []
    for path in paths:
        try:
            stat = os.stat(path)
            states.append((stat.st_size, stat.st_mtime_ns))
        except OSError:
            states.append(None)
    return states


def _bytes_of(runs: _StoredRuns, source: _Source) -> int:
    total = _BYTES_PER_RUN
    for run in (run for run in source.runs if run.name in runs):
        contents, metrics = runs[run.name]._contents, run.overview.metrics
        total += _BYTES_PER_POINT * sum(metrics[n].points for n in contents.scalars if n in metrics)
        total += _BYTES_PER_RECORD * (len(contents.histograms) + len(contents.media))
    return total


@contextmanager
def _collected_warnings() -> Iterator[list[str]]:
    """rllog's warnings, for the page to show. The list is filled when the block ends."""
    logger, handler, messages = (
        logging.getLogger("rllog"),
        BufferingHandler(sys.maxsize),
        list[str](),
    )
    logger.addHandler(handler)
    try:
        yield messages
    finally:
        logger.removeHandler(handler)
        messages += [record.getMessage() for record in handler.buffer]


@contextmanager
def _noting_faults(source: _Source) -> Iterator[None]:
    """Whatever goes wrong with one run becomes a notice, and leaves the others be."""
    with _collected_warnings() as warnings:
        try:
            yield
        except Exception as error:
            warnings.append(f"the run {source.name} is left out. {message_of(error)}")
    source.notices = list(dict.fromkeys([*source.notices, *warnings]))
