"""Where each run stands and how fast it goes, from its index or else from its points."""

import math
import os
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..._bucket.copies import Depth, Life, life_of, refresh, url_to_read
from ..._bucket.placeholders import size_of
from ..._bucket.places import STATE
from ..._records.tally import ScalarStats, Tally
from ..._store.annotations import read_annotations
from ..._store.claim import status_of
from ..._store.format import RunSummary, Status, read_description
from ..._store.reading import Glance
from ..._store.tables import HISTOGRAM_TABLE, MEDIA_TABLE, SCALAR_TABLE, media_path
from ..._support.messages import progress_of, warn
from ..._support.nested import flatten
from ..._tfevents.folder import files_beyond_store
from ..amendments import own_and_amended, with_amendments
from ..assembling import FolderReader, Track, read_each, read_file
from ..contents import RunContents, Series, SeriesBuilder, tally_of
from ..finding import FolderFiles, existing_path, files_in
from ..formats.table_runs import has_seed_column
from ..names import is_system

_RATE_SECONDS = 120.0
"""Long enough to take in both the rollouts and the updates of most algorithms."""
_TAIL_BYTES, _SAMPLE_BYTES, _SAMPLE_SPACING = 32 * 1024, 8 * 1024, 4
_QUICKER_TO_READ_WHOLE = 4 * 1024**2
"""The index takes rows in one by one, and the reader in bulk and from its cache."""
_PAUSE_POINTS = 200
_QUIET_SECONDS, _QUIET_SECONDS_AT_FIRST = 60.0, 600.0
_QUIET_PAUSES = 5


class Pace(NamedTuple):
    """The speed of a run's latest attempt, towards its end."""

    rate: float | None = None
    """Steps per second."""
    longest_pause: float = 0.0
    """In seconds, among the last records."""


def _pace_of_points(points: Mapping[str, Series], step: int, since: float) -> Pace:
    """The pace of a run that has come to `step`, and whose latest attempt began at `since`."""
    times = [one.wall_times[-_PAUSE_POINTS:] for one in points.values()]
    latest = np.sort(np.concatenate([[], *times]))
    return Pace(_rate(points, step, since), _longest_pause(latest[latest >= since].tolist()))


def _pace_of_store(folder: Path, step: int, since: float) -> Pace:
    """As `_pace_of_points`, from the end of scalars.csv and a few small samples further back."""
    size = (folder / SCALAR_TABLE.file).stat().st_size
    distance = _TAIL_BYTES
    rows = list(_rows(folder, size - distance, size))
    pause = _longest_pause(sorted(moment for _, _, moment in rows if moment >= since))
    while distance < size and not (rows and rows[0][2] < max(since, rows[-1][2] - _RATE_SECONDS)):
        start = max(0, size - distance * _SAMPLE_SPACING)
        rows[:0] = _rows(folder, start, min(start + _SAMPLE_BYTES, size - distance))
        distance *= _SAMPLE_SPACING
    found: dict[str, SeriesBuilder] = defaultdict(SeriesBuilder)
    for name, row_step, moment in rows:
        found[name].steps.append(row_step)
        found[name].wall_times.append(moment)
    return Pace(_rate({name: one.series() for name, one in found.items()}, step, since), pause)


def _rows(folder: Path, start: int, stop: int) -> Iterator[tuple[str, int, float]]:
    """The name, step and time of the rows between two offsets, but for system metrics."""
    rows = SCALAR_TABLE.rows(folder, max(start, 0))
    if start > 0:
        next(rows, None)  # It starts in the middle.
    for end, _, fields in rows:
        if fields and not is_system(fields[1]):
            with suppress(ValueError):
                yield fields[1], int(fields[0]), float(fields[3])
        if end >= stop:
            return


def _rate(points: Mapping[str, Series], step: int, since: float) -> float | None:
    # One name may count episodes or updates while another counts steps, so they can't be pooled.
    on_the_axis = [one for one in points.values() if one.steps[-1] >= step / 2]
    for steps, _, times in sorted(on_the_axis, key=lambda one: one.steps[-1], reverse=True):
        if not len(own := np.flatnonzero(times >= since)):
            continue
        last = own[-1]
        earlier = own[times[own] <= times[last] - _RATE_SECONDS]
        first = earlier[-1] if len(earlier) else own[0]
        seconds, gained = float(times[last] - times[first]), int(steps[last]) - int(steps[first])
        # Points that were logged in one burst say nothing of the speed.
        if 1 <= seconds < math.inf and gained > 0:
            return gained / seconds
    return None


def _longest_pause(sorted_times: list[float]) -> float:
    return float(np.diff(sorted_times[-_PAUSE_POINTS:]).max(initial=0))


@dataclass(eq=False)
class Overview:
    """Where one run stands. Times are in seconds, and None is what can't be known."""

    name: str
    path: Path
    status: str
    hparams: dict[str, Any]
    total_steps: int | None
    started: float | None
    """When the latest attempt began."""
    choices: dict[str, str] = field(default_factory=dict)
    """The option of each of Hydra's config groups."""
    tags: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    metrics: dict[str, ScalarStats] = field(default_factory=dict)
    step: int | None = None
    most_points: int = 0
    """Of any one metric."""
    last_time: float | None = None
    pace: Pace = field(default_factory=Pace)
    now: float = 0.0
    """When this was so."""
    known_until: float = math.inf
    """When a run in a bucket last uploaded. What it has logged since can't be known."""

    @classmethod
    def without_metrics(cls, run: RunContents) -> "Overview":
        started = max(run.attempt_starts, default=None)
        facts = run.name, run.path, run.status, run.hparams, run.total_steps, started
        # A run that was read an hour ago has not gone quiet since.
        overview = cls(*facts, run.choices, run.tags, run.notes, now=run.read_at)
        if life := life_of(run.path):
            overview.known_until = life.last_upload
        return overview

    @classmethod
    def from_summary(cls, summary: RunSummary, name: str, path: Path, life: Life) -> "Overview":
        status = summary.status if life.is_alive else summary.status_if_dead
        annotations = read_annotations(path)
        overview = cls(
            *(name, path, status, summary.hparams, summary.total_steps, summary.started),
            *(summary.choices, annotations.tags, annotations.notes, summary.metrics),
            *(summary.step, summary.most_points, summary.last_time),
            Pace(summary.rate, summary.longest_pause),
            time.time(),
            life.last_upload,
        )
        vars(overview)["size"] = summary.size
        return overview

    def summary(self, top: Path) -> RunSummary:
        """What the manifest of the folder `top` is to say of this run."""
        stored = read_description(self.path).latest.status if self.path.is_dir() else Status.UNKNOWN
        # Of the last values, only their mean is ever shown.
        metrics = {
            name: stats._replace(tail=np.array(stats.recent, "<f8").tobytes())
            for name, stats in self.metrics.items()
        }
        return RunSummary(
            self.path.relative_to(top).as_posix(),
            str(self.status),
            str(Status.KILLED if stored is Status.RUNNING else stored),
            *(self.hparams, self.total_steps, self.started, self.choices, metrics),
            *(self.step, self.most_points, self.last_time),
            *(self.pace.rate, self.pace.longest_pause, self.size),
        )

    @classmethod
    def of(cls, run: RunContents) -> "Overview":
        overview = cls.without_metrics(run)
        points, amended = own_and_amended(run)
        overview.add_scalars(tally_of(points), amended)
        overview.note_record(run.last_own_entry)
        if overview.step is not None:
            training = {name: one for name, one in points.items() if not is_system(name)}
            overview.pace = _pace_of_points(training, overview.step, overview.started or 0)
        return overview

    def add_scalars(self, tally: Tally, amended: Tally) -> None:
        """What was amended is among the metrics, and says nothing of how far training is."""
        self.metrics = with_amendments(tally, amended).stats
        for name, stats in tally.stats.items():
            if not is_system(name):
                step = tally.last_steps["scalar", name]
                self.step = step if self.step is None else max(self.step, step)
                self.most_points = max(self.most_points, stats.points)
                self.note_record(stats.last_time)

    def note_record(self, wall_time: float) -> None:
        if math.isfinite(wall_time):
            self.last_time = max(self.last_time or wall_time, wall_time)

    @cached_property
    def config(self) -> dict[str, Any]:
        """The hparams by dotted key, after the options of Hydra's groups."""
        return self.choices | flatten(self.hparams)

    @cached_property
    def size(self) -> int:
        """The bytes of all files in its folder."""
        total = self.path.stat().st_size if self.path.is_file() else 0
        for top, children, files in os.walk(self.path):
            children[:] = [name for name in children if name != STATE]
            for file in files:
                with suppress(FileNotFoundError):
                    total += size_of(Path(top, file))
        return total

    @property
    def progress(self) -> float | None:
        """The share of its total steps that the run has done, from 0 to 1."""
        if not self.total_steps:
            return None
        return 0.0 if self.step is None else progress_of(self.step, self.total_steps)

    @property
    def rate(self) -> float | None:
        """Steps per second. What a quiet run once did says nothing of now."""
        return None if self.quiet else self.pace.rate

    @property
    def left(self) -> float | None:
        """The time that the run still needs, at its present rate."""
        if (
            self.status != Status.RUNNING
            or not (self.total_steps and self.rate)
            or self.step is None
        ):
            return None
        return max(0, self.total_steps - self.step) / self.rate

    @property
    def age(self) -> float | None:
        """The time since the last record. Another machine's clock may be ahead of ours."""
        return None if self.last_time is None else max(0.0, self.now - self.last_time)

    @property
    def quiet(self) -> bool:
        """Whether the run is alive, but has logged nothing for much longer than it usually does."""
        if self.status != Status.RUNNING or self.started is None:
            return False
        now = min(self.now, self.known_until)
        if self.last_time is None or self.last_time < self.started:  # It may still be compiling.
            return now - self.started > _QUIET_SECONDS_AT_FIRST
        mean_pause = (self.last_time - self.started) / max(1, self.most_points)
        least = _QUIET_SECONDS if self.most_points > 1 else _QUIET_SECONDS_AT_FIRST
        usual = max(self.pace.longest_pause, mean_pause)
        return now - self.last_time > max(least, _QUIET_PAUSES * usual)

    @property
    def state(self) -> str:
        """The status, or "quiet"."""
        return "quiet" if self.quiet else self.status


class Survey:
    """Looks at the runs in or below a folder. Each further look costs only what is new."""

    def __init__(
        self, root: str | os.PathLike[str], step: str | None = None, paces_ended: bool = True
    ) -> None:
        """Without `paces_ended`, a store's pace is only worked out while it runs. It is dear."""
        self._root, self._step, self._paces_ended = root, step, paces_ended
        self._glances: dict[tuple[Path, float | None], Glance] = {}
        """By folder and start, as a sweep may be deleted and launched again between two looks."""
        self._seen: dict[Path, tuple[object, list[Overview]]] = {}
        """For each folder, the state of its files when they were read, and its runs then."""
        self._has_looked = False

    def look(self, track: Track = iter) -> list[Overview]:
        """The runs as `read_runs` finds and names them. `track` shows progress."""
        top = existing_path(self._root, self._step, Depth.SUMMARY, polls=self._has_looked)
        self._has_looked = True
        if top.is_file():
            return list(map(Overview.of, read_file(top, self._step, None)))
        if not (url := url_to_read(self._root)) or not (summed_up := _summed_up(url)):
            return read_each(top, self._step, track, self._look_into)
        paths = {run.path for run in summed_up}

        def look_into(files: FolderFiles, name: str, prefix: str) -> list[Overview]:
            # Among runs, a stray table is something that was made from them.
            is_stray = not (files.is_run or any(map(has_seed_column, files.tables.values())))
            return [] if is_stray or files.folder in paths else self._look_into(files, name, prefix)

        others = read_each(top, self._step, track, look_into)
        return sorted(summed_up + others, key=lambda run: run.path)

    def _look_into(self, files: FolderFiles, name: str, prefix: str) -> list[Overview]:
        folder = files.folder
        state = status_of(folder), _sizes_and_times(files)
        if folder not in self._seen or self._seen[folder][0] != state:
            self._seen[folder] = state, self._read(files, name, prefix)
        return [replace(run, now=time.time()) for run in self._seen[folder][1]]

    def _read(self, files: FolderFiles, name: str, prefix: str) -> list[Overview]:
        folder = files.folder
        # The index knows nothing of another writer's events, or of a table that was saved again.
        if not files.has_store or SCALAR_TABLE.is_foreign(folder) or files_beyond_store(folder):
            return list(map(Overview.of, FolderReader(files, self._step, None).read(name, prefix)))
        overview = Overview.without_metrics(FolderReader(files, None, ()).describe(name))
        if (attempt := (folder, overview.started)) not in self._glances:
            self._glances[attempt] = Glance(folder)
        amended = Glance(files.amendments) if files.amendments else None
        glances = filter(None, (self._glances[attempt], amended))
        is_far_behind = self._glances[attempt].unseen_bytes() > _QUICKER_TO_READ_WHOLE
        if is_far_behind or not all(glance.is_intact() for glance in glances):
            return list(map(Overview.of, FolderReader(files, self._step, None).read(name, prefix)))
        overview.add_scalars(
            self._glances[attempt].refresh(), amended.refresh() if amended else Tally()
        )
        if overview.step is not None and (self._paces_ended or overview.status == Status.RUNNING):
            overview.pace = _pace_of_store(folder, overview.step, overview.started or 0)
        if overview.status == Status.RUNNING:  # Later, a file's time may be that of a copy.
            for table in (HISTOGRAM_TABLE, MEDIA_TABLE):
                with suppress(FileNotFoundError):
                    if (stat := (folder / table.file).stat()).st_size > len(table.header):
                        overview.note_record(stat.st_mtime)
        return [overview]


def _summed_up(url: str) -> list[Overview]:
    """The runs of which the last look at a bucket has fetched only their manifests."""
    top, found = refresh(url, Depth.SUMMARY, polls=True)
    runs = []
    for folder, life, summaries in found:
        try:
            for summary in map(RunSummary.from_json, summaries or ()):
                path = media_path(folder, summary.path)
                name = top.name if path == top else path.relative_to(top).as_posix()
                runs.append(Overview.from_summary(summary, name, path, life))
        except (TypeError, ValueError) as error:
            warn(f"rllog: the run in {folder} is left out. {error}")
    return runs


def overviews_in(folder: Path, name: str) -> list[Overview]:
    """The runs of this one folder, without a search below it."""
    return Survey(folder)._read(files_in(folder, None), name, f"{name}/")


def _sizes_and_times(files: FolderFiles) -> dict[Path, tuple[int, int]]:
    state = {}
    for path in files.watched():
        with suppress(OSError):
            state[path] = (stat := path.stat()).st_size, stat.st_mtime_ns
    return state
