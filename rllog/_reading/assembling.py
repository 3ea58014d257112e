"""Putting files together into runs: which reader gets each file, and which run its contents."""

import math
import os
from collections import Counter
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from .._disk.layout import info_path
from .._disk.sheet import Sheet, fold, unwrap_tensors
from .._disk.signatures import binary_kind
from .._store.annotations import read_annotations
from .._store.claim import status_of
from .._store.config_history import config_of_points
from .._store.format import Status, read_description
from .._store.resaved import is_header
from .._store.tables import SCALAR_TABLE
from .._support.messages import warn
from .._tfevents.folder import files_beyond_store
from .amendments import add_amendments
from .contents import Contents, RunContents
from .finding import (
    PHASES,
    FolderFiles,
    existing_path,
    files_in,
    find,
    find_runs,
    first_row,
    is_first_row,
)
from .formats import hparams, one_metric
from .formats.events import are_own_steps, read_events
from .formats.grid import STEP_HINT, has_step_column, is_counter, is_json_lines
from .formats.hydra_choices import hydra_choices
from .formats.monitor import by_purpose, is_monitor_header, read_monitors
from .formats.store import (
    add_hparams_and_media,
    read_json_or_warn,
    read_scalar_table,
    read_store,
    starts_with_parents,
    total_steps,
)
from .formats.table import read_table, summary_kind
from .formats.tools import recognise
from .formats.tools.found import Listing, Request, prefixed

_T = TypeVar("_T")
_FORMATS = (
    "rllog's own files, TensorBoard event files, a CSV or JSON Lines table with a step column, or "
    "the files of a tool that rllog knows"
)
Track = Callable[[list[Path]], Iterable[Path]]
"""Goes through the folders of runs, and may show its progress."""


def read_one(path: str | os.PathLike[str], step: str | None) -> RunContents:
    """The run in a folder or a file. Raises if there is none, or if there are several."""
    place = existing_path(path, step)
    runs = read_file(place, step, None) if place.is_file() else _read_one_folder(place, step)
    if not runs:
        raise FileNotFoundError(f"There is no run in {place}.")
    if runs[1:] and not (place.is_dir() and runs[0].path == place):
        listed = ", ".join(run.name for run in runs[:5])
        raise ValueError(f"{place} holds {len(runs)} runs. Use read_runs for them: {listed}.")
    return runs[0]


def read_all(
    root: str | os.PathLike[str], track: Track, step: str | None, names: Collection[str] | None
) -> list[RunContents]:
    """Every run in a file, or in or below a folder. With `names`, only those scalars are read."""
    top = existing_path(root, step)
    if top.is_file():
        return read_file(top, step, names)
    return read_each(
        top, step, track, lambda files, *naming: FolderReader(files, step, names).read(*naming)
    )


def read_each(
    top: Path,
    step: str | None,
    track: Track,
    read: Callable[[FolderFiles, str, str], list[_T]],
) -> list[_T]:
    """Call `read` for each folder of runs, with the `name` and `prefix` of `FolderReader.read`.

    A folder that can't be read is left out, with a warning.
    """
    candidates, runs = find(top, step), []
    found = {files.folder: files for files in candidates if files.has_runs}
    if not found and (why := _why_unread(top, candidates)):
        warn(f"rllog: there is no run in {top}. {why}")
    for folder in track(list(found)):
        below = folder.relative_to(top).as_posix()
        name, prefix = (top.name, "") if folder == top else (below, f"{below}/")
        try:
            runs += read(found[folder], name, prefix)
        except (OSError, ValueError) as error:
            warn(f"rllog: the run {name} is left out. {error}")
        except MemoryError:
            warn(f"rllog: the run {name} is left out. It does not fit in memory.")
    return runs


def _read_one_folder(folder: Path, step: str | None) -> list[RunContents]:
    files = files_in(folder, step)
    if files.is_run or folder in (found := find_runs(folder, step)):
        return FolderReader(files, step, None).read(folder.name, "")
    if found:
        below = ", ".join(path.relative_to(folder).as_posix() for path in found[:5])
        hint = f"Use read_runs for those below it: {below}."
    else:
        hint = _why_unread(folder, [files]) or f"It has none of {_FORMATS}."
    raise FileNotFoundError(f"There is no run in {folder}. {hint}")


def _why_unread(folder: Path, candidates: list[FolderFiles]) -> str | None:
    """Name a file that the user may have taken for a run."""
    for path in (path for files in candidates for path in files.stepless[:1]):
        with suppress(OSError, ValueError):
            if kind := binary_kind(path) or summary_kind(Sheet(path, bool, "").first):
                return f"{path} is {kind}."
        return f"No column of {path} is known as the step. Name it with step= or --step."
    for path in map(folder.joinpath, Listing.of(folder).files):
        with suppress(OSError):
            if kind := binary_kind(path) or summary_kind(row := first_row(path, None)):
                return f"{path} is {kind}."
            if path.suffix in (".log", ".txt") and has_step_column(row, None):
                return f"{path} is read only if you pass its own path, or name it .csv."
    return None


def read_file(path: Path, step: str | None, names: Collection[str] | None) -> list[RunContents]:
    """The run in one file, or each of its runs."""
    if found := recognise(Listing(path.parent, [path.name])):
        runs = found[0].read(Request(step, names))
    else:
        plain = _read_any_file(path, step, names)
        runs = {label and f"{path.stem}/{label}": one for label, one in plain.items()}
    return [
        _run(label or path.parent.name, path, Status.UNKNOWN, [contents], names)
        for label, contents in runs.items()
    ]


def _read_any_file(
    path: Path, step: str | None, names: Collection[str] | None
) -> dict[str, Contents]:
    if "tfevents" in path.name:
        return {"": read_events([path], names)}
    if kind := binary_kind(path):
        raise ValueError(f"{path} is {kind}.")
    if is_json_lines(path):
        return read_table(path, step, names)
    first = Sheet(
        path,
        lambda row: is_first_row(row, step) or bool(summary_kind(row)),
        STEP_HINT,
        unwrap_tensors,
    ).first
    if kind := summary_kind(first):
        raise ValueError(f"{path} is {kind}.")
    if not first:
        return {"": Contents()}
    if is_header(SCALAR_TABLE, first):
        return {"": read_scalar_table(path, names)}
    if is_monitor_header(first):
        return {"": read_monitors([path], names)}
    if one_metric.is_download_header(first):
        # Without a tag in its name the file is named after its run, so its column is the metric.
        column = next(cell for cell in first if fold(cell) == "value")
        name = one_metric.run_and_tag(path)[1] or column
        return {"": replace(one_metric.read_metric(path, name, names), aliases={column: name})}
    if one_metric.starts_metric(first):
        renamed = read_json_or_warn(path.with_name(one_metric.METRIC_NAMES))
        return {"": one_metric.read_metric(path, str(renamed.get(path.name, path.stem)), names)}
    return read_table(path, step, names)


class FolderReader:
    """Reads the run of one folder, and any further runs that its tables hold."""

    def __init__(self, files: FolderFiles, step: str | None, names: Collection[str] | None) -> None:
        self._files, self._folder = files, files.folder
        self._step, self._names = step, names
        self._parts: list[Contents] = []
        """The folder's own run. Later ones win where they have the same names."""
        self._others: dict[str, tuple[Path, list[Contents]]] = {}
        """The further runs, by their names below the folder."""
        self._errors: list[ValueError] = []

    def read(self, name: str, prefix: str) -> list[RunContents]:
        """Read the folder's own run as `name`, and any others under names that have `prefix`."""
        folder, status = self._folder, status_of(self._folder)
        if self._files.has_store:
            self._add(read_events, files_beyond_store(folder), self._names)
            self._add(read_store, folder, self._names)
        else:
            self._read_foreign_files()
        runs = []
        if self._parts or not self._others:
            runs.append(self._own_run(name, status))
        runs += [
            _run(prefix + label, path, Status.UNKNOWN, parts, self._names)
            for label, (path, parts) in self._others.items()
        ]
        if self._errors and not any(run.names() for run in runs):
            raise self._errors[0]
        self._add_hparams_files(runs)
        if runs[0].path == folder:
            self._add_amendments(runs[0], read_store, self._names)
        self._warn_of_errors(name)
        return runs

    def describe(self, name: str) -> RunContents:
        """Read the run of a folder that has a store, without its scalars and histograms."""
        status = status_of(self._folder)
        self._add(add_hparams_and_media, self._folder, Contents())
        self._add_hparams_files([run := self._own_run(name, status)])
        self._add_amendments(run, add_hparams_and_media, Contents())
        self._warn_of_errors(name)
        return run

    def _add_amendments(self, run: RunContents, read: Callable[..., Contents], *more: Any) -> None:
        if (store := self._files.amendments) and (added := self._try_to_read(read, store, *more)):
            add_amendments(run, added)

    def _warn_of_errors(self, name: str) -> None:
        for problem in self._errors:
            warn(f"rllog: {name} is read without one of its files. {problem}")

    def _own_run(self, name: str, status: Status) -> RunContents:
        run = _run(name, self._folder, status, self._parts, self._names)
        description = read_description(self._folder)
        run.attempt_starts = starts_with_parents(description)
        run.total_steps = total_steps(description)
        run.side_scalars = {name for kind, name in description.side_series if kind == "scalar"}
        run.hparams = config_of_points(description, run.hparams)
        run.choices = hydra_choices(self._folder, description)
        annotations = read_annotations(self._folder)
        run.tags, run.notes = annotations.tags, annotations.notes
        return run

    def _try_to_read(self, read: Callable[..., _T], *arguments: Any) -> _T | None:
        try:
            return read(*arguments)
        except UnicodeError as error:
            self._errors.append(ValueError(f"A file in {self._folder} is not text: {error}."))
        except ValueError as error:
            self._errors.append(error)
        return None

    def _add(self, read: Callable[..., Contents], *arguments: Any) -> None:
        if contents := self._try_to_read(read, *arguments):
            self._parts.append(contents)

    def _read_foreign_files(self) -> None:
        files, names = self._files, self._names
        if files.events:
            self._add(read_events, files.events, names)
        for prefix, part in files.parts.items():
            self._read_part(prefix, part)
        for found in files.found:
            runs = self._try_to_read(found.read, Request(self._step, names)) or {}
            for label, contents in runs.items():
                self._parts_of(label, found.files[0]).append(contents)
        for path in files.logs:
            for label, contents in self._read_table(path, names).items():
                self._parts_of(label, path).append(contents)
        for prefix, paths in by_purpose(files.monitors).items():
            if episodes := self._try_to_read(read_monitors, paths, None):
                self._parts.append(prefixed(episodes, prefix))
        self._read_metric_files()
        self._read_other_tables()

    def _read_table(
        self, path: Path, names: Collection[str] | None, by_seed: bool = True
    ) -> dict[str, Contents]:
        runs = self._try_to_read(read_table, path, self._step, names, by_seed) or {}
        if (own := runs.get("")) and not own.other_steps:
            own.other_steps = self._events_count_otherwise(path, own)
        return runs

    def _events_count_otherwise(self, path: Path, table: Contents) -> bool:
        """OmniSafe's count epochs and DrQ-v2's frames. Both log their table's step as a metric."""
        columns = table.last_steps.keys() - table.names()
        tags = {*columns, *(f"{path.stem}/{column}" for column in columns)}
        if all(tags.isdisjoint(part.names()) for part in self._parts):
            return False
        below = self._files.parts.get("")
        events = self._files.events + (below.events if below else [])
        return not self._try_to_read(are_own_steps, events, tags)

    def _read_part(self, prefix: str, files: FolderFiles) -> None:
        reader = FolderReader(files, *Request(self._step, self._names).below(prefix))
        reader._read_foreign_files()
        self._parts += [prefixed(contents, prefix) for contents in reader._parts]
        self._others |= {prefix + label: other for label, other in reader._others.items()}
        self._errors += reader._errors

    def _parts_of(self, label: str, path: Path) -> list[Contents]:
        return self._others.setdefault(label, (path, []))[1] if label else self._parts

    def _read_metric_files(self) -> None:
        paths, torchrl = self._files.metrics, self._folder / "scalars"
        roots = {path: torchrl if torchrl in path.parents else self._folder for path in paths}
        renamed = {
            root: read_json_or_warn(root / one_metric.METRIC_NAMES) for root in {*roots.values()}
        }
        several_runs = len({one_metric.run_and_tag(path)[0] for path in paths} - {""}) > 1
        for path, root in roots.items():
            run, tag = one_metric.run_and_tag(path)
            if tag and not one_metric.is_download_header(first_row(path, None)):
                run = tag = ""
            file = path.relative_to(root).as_posix()
            name = str(renamed[root].get(file, tag or file.removesuffix(path.suffix)))
            if contents := self._try_to_read(one_metric.read_metric, path, name, self._names):
                self._parts_of(run if several_runs else "", path).append(contents)

    def _read_other_tables(self) -> None:
        """Add them to the folder's run, unless they hold seeds or each has the same metrics."""
        files, names = self._files, self._names
        counts = Counter(name for row in files.tables.values() for name in set(row))
        shared = any(n > 1 and not is_counter(name, self._step) for name, n in counts.items())
        are_phases = any(path.stem.lower() in PHASES for path in files.tables)
        are_runs = shared and not are_phases and not files.has_log
        own: dict[Path, Contents] = {}
        for path in files.tables:
            wanted = names and {*names, *(name.removeprefix(f"{path.stem}/") for name in names)}
            for label, contents in self._read_table(path, wanted, not files.has_log).items():
                if label or are_runs:
                    self._parts_of(f"{path.stem}/{label}".rstrip("/"), path).append(contents)
                else:
                    own[path] = contents
        # `reward` of train.csv and of eval.csv are two metrics.
        uses = Counter(name for part in (*self._parts, *own.values()) for name in part.names())
        for path, contents in own.items():
            clashes = (name for name in contents.names() if uses[name] > 1)
            contents.rename({name: f"{path.stem}/{name}" for name in clashes})
            self._parts.append(contents)

    def _add_hparams_files(self, runs: list[RunContents]) -> None:
        folder = self._folder
        # A config that was logged to rllog is whole, and a file beside it may be about anything.
        is_ours = self._files.has_store or info_path(folder).exists()
        if is_ours and all(run.hparams for run in runs):
            return
        for run in runs:
            if run.path == folder:
                run.hparams = hparams.with_hparams_files(folder, run.hparams)
        if others := [run for run in runs if run.path != folder]:
            shared = hparams.with_hparams_files(folder, {})
            for run in others:  # A table's seed wins over the one in a file beside it.
                run.hparams = deepcopy(shared) | run.hparams


def _run(
    name: str, path: Path, status: Status, parts: list[Contents], names: Collection[str] | None
) -> RunContents:
    run = RunContents(name, path, status.value)
    for part in parts:
        part.wanted = names
        run.add(part)
    run.hparams = hparams.read_hparams_tables(run.media) | run.hparams
    entries: list[Any] = [*run.histograms, *run.media]
    run.last_own_entry = max((entry.wall_time for entry in entries), default=math.nan)
    return run
