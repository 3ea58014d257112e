"""Overviews of the runs in a folder, from their indexes where they have them."""

import os
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from .._store.liveness import status_of
from .._store.reading import Glance
from .._store.tables import HISTOGRAM_TABLE, MEDIA_TABLE, SCALAR_TABLE
from .._tfevents.folder import files_beyond_store
from ._assembling import FolderReader, read_file
from ._finding import Files, files_in
from ._overview import Overview
from ._pace import pace_of_store
from ._read import existing_path, read_each


class Survey:
    """Looks at the runs in or below a folder. Each further look costs only what is new."""

    def __init__(self, root: str | os.PathLike[str], step: str | None = None) -> None:
        self._root, self._step = root, step
        self._glances: dict[tuple[Path, float | None], Glance] = {}
        """By folder and start, as a sweep may be deleted and launched again between two looks."""
        self._seen: dict[Path, tuple[object, list[Overview]]] = {}
        """For each folder, the state of its files when they were read, and its runs then."""

    def look(self, track: Callable[[list[Path]], Iterable[Path]] = iter) -> list[Overview]:
        """The runs as `read_runs` finds and names them. `track` shows progress."""
        top = existing_path(self._root, self._step)
        if top.is_file():
            return list(map(Overview.of, read_file(top, self._step, None)))
        return read_each(top, self._step, track, self._look_into)

    def _look_into(self, files: Files, name: str, prefix: str) -> list[Overview]:
        folder = files.folder
        state = status_of(folder), _state_of(files)
        if folder not in self._seen or self._seen[folder][0] != state:
            self._seen[folder] = state, self._read(files, name, prefix)
        return [replace(run, now=time.time()) for run in self._seen[folder][1]]

    def _read(self, files: Files, name: str, prefix: str) -> list[Overview]:
        folder = files.folder
        # The index knows nothing of another writer's events, or of a table that was saved again.
        if not files.has_store or SCALAR_TABLE.is_foreign(folder) or files_beyond_store(folder):
            return list(map(Overview.of, FolderReader(files, self._step, None).read(name, prefix)))
        overview = Overview.without_metrics(FolderReader(files, None, ()).describe(name))
        if (attempt := (folder, overview.started)) not in self._glances:
            self._glances[attempt] = Glance(folder)
        tally = self._glances[attempt].refresh()
        for metric, stats in tally.stats.items():
            overview.add_metric(metric, stats, tally.last_steps["scalar", metric])
        if overview.step is not None:
            overview.pace = pace_of_store(folder, overview.step, overview.started or 0)
        if overview.status == "running":  # Later, a file's time may be that of a copy.
            for table in (HISTOGRAM_TABLE, MEDIA_TABLE):
                with suppress(FileNotFoundError):
                    if (stat := (folder / table.file).stat()).st_size > len(table.header):
                        overview.note_record(stat.st_mtime)
        return [overview]


def overviews_in(folder: Path, name: str) -> list[Overview]:
    """Of this one folder, without a search below it."""
    return Survey(folder)._read(files_in(folder, None), name, f"{name}/")


def _state_of(files: Files) -> dict[Path, tuple[int, int]]:
    state = {}
    for path in (*files.folder.iterdir(), *files.metrics):
        with suppress(OSError):
            state[path] = (stat := path.stat()).st_size, stat.st_mtime_ns
    return state
