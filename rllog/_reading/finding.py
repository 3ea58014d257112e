"""Finding the folders that hold runs, and telling what each file in them is."""

import os
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

from .._bucket.copies import Depth, refresh, url_to_read
from .._bucket.places import shown
from .._disk.layout import (
    ABANDONED,
    AMENDMENTS,
    LOCK,
    MEDIA,
    SCALARS,
    event_files,
    holds_run,
    info_path,
)
from .._disk.sheet import Row, Sheet, unwrap_tensors
from .._store.amendments import amendments_of
from .._support.bounded import PastLimit
from .._support.messages import describe, warn
from .._support.platform import long_tree
from .formats import one_metric
from .formats.grid import has_step_column, is_json_lines, json_header
from .formats.hparams import has_hparams_file
from .formats.monitor import is_monitor_header
from .formats.table import summary_kind
from .formats.table_runs import has_seed_column
from .formats.tools import recognise
from .formats.tools.found import Found, Listing

PHASES = {"train", "training", "eval", "evaluation", "test", "val", "valid", "validation"}
_TABLE_SUFFIXES = (".csv", ".tsv", ".jsonl", ".ndjson")
# A run's main table, by the names that tools give it. Later ones win.
_LOGS_IF_STEPPED = ("scores.txt", "scores.jsonl", "result.json")
_LOGS = ("metrics.jsonl", "progress.json", "progress.txt", "metrics.csv", "progress.csv")
_TRACKERS_FOLDERS = ("wandb", "mlruns", "comet", "trackio")
_RESULTS_FOLDER = re.compile(r"results?|logs?|eval.*|best.*", re.IGNORECASE)
_EVENTS_FOLDER = re.compile(r"(tb|tensorboard|summary|summaries|events)(_?logs?)?", re.IGNORECASE)


@dataclass
class FolderFiles:
    """The data files of one folder, by how they are read."""

    folder: Path
    has_store: bool = False
    found: list[Found] = field(default_factory=list)
    """Those that a tool's module knows."""
    events: list[Path] = field(default_factory=list)
    logs: list[Path] = field(default_factory=list)
    monitors: list[Path] = field(default_factory=list)
    metrics: list[Path] = field(default_factory=list)
    """Those with one metric each."""
    tables: dict[Path, Row] = field(default_factory=dict)
    """Any others with a step column, and their headers."""
    stepless: list[Path] = field(default_factory=list)
    parts: "dict[str, FolderFiles]" = field(default_factory=dict)
    """The subfolders that are parts of this run, by what goes before their names."""
    amendments: Path | None = None
    """The store of what `amend` has added."""

    @property
    def has_log(self) -> bool:
        has_tool = any(not found.is_export for found in self.found)
        return bool(
            self.has_store or has_tool or self.events or self.logs or self.monitors or self.parts
        )

    @property
    def is_run(self) -> bool:
        """Whether more than `tables`, which could be anything, shows that this is a run."""
        folder = self.folder
        return (
            self.has_log
            or bool(self.metrics)
            or (folder / one_metric.HYPER_PARAMS).exists()
            or (info_path(folder).exists() and (folder / LOCK).exists())
            or (bool(self.tables) and has_hparams_file(folder))
        )

    @property
    def has_runs(self) -> bool:
        """Whether there is anything to read, be it the folder's own run or those in a table."""
        return self.is_run or bool(self.tables) or any(found.files for found in self.found)

    def watched(self) -> list[Path]:
        """The files whose change may change its runs, those in subfolders too."""
        found = (path for one in self.found for path in one.files)
        in_parts = (path for part in self.parts.values() for path in part.watched())
        amended = self.amendments.iterdir() if self.amendments else ()
        return [*self.folder.iterdir(), *self.metrics, *found, *in_parts, *amended]


def find(root: Path, step: str | None) -> list[FolderFiles]:
    """The folders in or below `root` that hold runs, or tables whose steps can't be told."""
    found = _with_evaluations_joined(list(_walk(root, step)))
    runs = {files.folder for files in found if files.is_run}
    above_runs = {parent for folder in runs for parent in folder.parents}
    for files in found:
        # Among runs, a stray table is something that was made from them.
        if not files.is_run and not runs.isdisjoint(files.folder.parents):
            files.tables = {}
        elif not files.is_run and files.folder in above_runs:
            files.tables = {path: row for path, row in files.tables.items() if has_seed_column(row)}
    return [files for files in found if files.has_runs or files.stepless]


def _with_evaluations_joined(found: list[FolderFiles]) -> list[FolderFiles]:
    """SB3's `results/evaluations.npz` repeats the log of the one training beside it."""
    if not (results := list(filter(_has_only_evaluations, found))):
        return found
    logs_below: dict[Path, list[FolderFiles]] = {files.folder.parent: [] for files in results}
    for files in found:
        if files.events or files.logs or files.has_store:
            for folder in logs_below.keys() & {files.folder, *files.folder.parents}:
                logs_below[folder].append(files)
    pairs = [
        (logs[0], files)
        for files in results
        if len(logs := logs_below[files.folder.parent]) == 1 and not logs[0].has_store
    ]
    claims, joined = Counter(training.folder for training, _ in pairs), set()
    for training, files in pairs:
        # Two callbacks' files have the same names for different results.
        if claims[training.folder] == 1 and not training.found:
            training.found = files.found
            joined.add(files.folder)
    return [files for files in found if files.folder not in joined]


def _has_only_evaluations(files: FolderFiles) -> bool:
    paths = [path for one in files.found for path in one.files]
    return (
        [path.name for path in paths] == ["evaluations.npz"]
        and bool(_RESULTS_FOLDER.fullmatch(files.folder.name))
        and not (files.events or files.logs or files.monitors or files.tables or files.parts)
    )


def find_runs(root: Path, step: str | None = None) -> list[Path]:
    return [files.folder for files in find(root, step) if files.has_runs]


def existing_path(
    path: str | os.PathLike[str], step: object, depth: Depth = Depth.TABLES, polls: bool = False
) -> Path:
    """Where to read a user's path. For a URL that is its copy, which `refresh` updates first."""
    if step is not None and not (isinstance(step, str) and step):
        raise TypeError(f"step is {describe(step)}. Pass the name of a column, such as 'epoch'.")
    if url := url_to_read(path):
        place, _ = refresh(url, depth, polls)
    else:
        place = long_tree(Path(os.path.abspath(os.path.expanduser(path))))
    if not place.exists():
        raise FileNotFoundError(f"{shown(place)} does not exist.")
    return place


def _walk(root: Path, step: str | None) -> Iterator[FolderFiles]:
    visited: set[str] = set()
    parts: dict[Path, FolderFiles] = {}
    taken: set[Path] = set()
    for top, children, _ in os.walk(root, followlinks=True, onerror=lambda e: warn(f"rllog: {e}")):
        folder, real = Path(top), os.path.realpath(top)
        if real in visited:
            children.clear()
            continue
        visited.add(real)
        if not (files := parts.pop(folder, None)):
            files = files_in(folder, step)
            # Acme's `logs` is known both from above and by itself.
            files.found = [found for found in files.found if taken.isdisjoint(found.folders)]
            yield files
        parts |= {part.folder: part for part in files.parts.values()}
        taken.update(below for found in files.found for below in found.folders)
        inside: list[str] = []
        if files.is_run:
            inside = [name for name in _TRACKERS_FOLDERS if not holds_run(folder / name)]
            if (folder / one_metric.HYPER_PARAMS).exists():
                inside += [name for name in children if _csv_files(folder / name)]
            else:
                inside += [ABANDONED, "scalars"]
            if files.has_store and not holds_run(folder / MEDIA):  # It may hold thousands of files.
                inside.append(MEDIA)
            if not info_path(folder / AMENDMENTS).exists():
                inside.append(AMENDMENTS)
        children[:] = sorted(
            name
            for name in children
            if name[0] != "." and name not in inside and folder / name not in taken
        )


def files_in(folder: Path, step: str | None) -> FolderFiles:
    """Tell what each file of one folder is, and so which reader it needs."""
    if (folder / SCALARS).is_file() and not one_metric.starts_pairs(
        first_row(folder / SCALARS, None)
    ):
        return FolderFiles(folder, has_store=True, amendments=amendments_of(folder))
    listing = Listing.of(folder)
    files = FolderFiles(folder, found=recognise(listing), events=event_files(folder))
    files.amendments = amendments_of(folder)
    _add_tables(files, listing, step)
    _add_parts(files, listing, step)
    return files


def _add_tables(files: FolderFiles, listing: Listing, step: str | None) -> None:
    folder, known = files.folder, {path for found in files.found for path in found.files}
    files.metrics = _csv_files(folder / "scalars")
    beside_params = (folder / one_metric.HYPER_PARAMS).exists()
    for path in map(folder.joinpath, listing.files):
        name = path.name.lower()
        is_table = name.endswith(_TABLE_SUFFIXES) or name in _LOGS + _LOGS_IF_STEPPED
        if not is_table or path in known:
            continue
        try:
            row = _first_row(path, step)
            stepped = has_step_column(row, step)
        except (OSError, ValueError, MemoryError) as error:
            # One that is too large may be a run's, and reading it will say so.
            row, stepped = [], isinstance(error, PastLimit | MemoryError)
        if _is_one_metric(path, row):
            files.metrics.append(path)
        elif name in _LOGS or (name in _LOGS_IF_STEPPED and stepped):
            files.logs.append(path)
        elif name.endswith("monitor.csv"):
            files.monitors.append(path)
        elif stepped and not summary_kind(row):
            files.tables[path] = row
        elif beside_params and name.endswith(".csv"):  # Its faults are worth hearing of.
            files.metrics.append(path)
        elif not stepped and name.endswith(_TABLE_SUFFIXES):
            files.stepless.append(path)
    if beside_params:
        below = (path for path in _csv_files(folder) if path.parent != folder)
        pairs = (path for path in below if one_metric.starts_pairs(first_row(path, None)))
        files.metrics += [path for path in pairs if path not in files.metrics]
    files.logs.sort(key=lambda path: (_LOGS_IF_STEPPED + _LOGS).index(path.name.lower()))


def _add_parts(files: FolderFiles, listing: Listing, step: str | None) -> None:
    """Find the subfolders that hold a phase of the folder's run, or its event files."""
    taken = {files.amendments, *(below for found in files.found for below in found.folders)}
    visible = (files.folder / name for name in listing.subfolders if name[0] != ".")
    # A link may lead back up.
    children = [child for child in visible if child not in taken and not child.is_symlink()]
    phases = [child for child in children if child.name.lower() in PHASES]
    others = [child for child in children if child not in phases]
    is_run = files.is_run
    if is_run or (phases[1:] and not any(map(_has_a_log, others))):
        parts = {f"{child.name}/": part for child in phases if (part := _part(child, step))}
        files.parts = parts if is_run or len(parts) > 1 else {}
    named = [child for child in others if _EVENTS_FOLDER.fullmatch(child.name)]
    if files.has_log and not files.events:
        # A writer that is given `tb` or `runs` may make a folder of its own in there.
        holders = [*named, *(child for child in others if child.name == "runs")]
        candidates = others + [one / name for one in holders for name in Listing.of(one).subfolders]
    elif named and (files.is_run or files.tables or has_hparams_file(files.folder)):
        candidates = named
    else:
        return
    with_logs = list(islice(filter(_has_a_log, candidates), 2))
    part = _part(with_logs[0], step) if len(with_logs) == 1 else None
    if part and part.events and not (part.logs or part.monitors):
        files.parts[""] = part


def _has_a_log(folder: Path) -> bool:
    """By the names of its files alone."""
    return holds_run(folder) or any((folder / name).exists() for name in _LOGS)


def _part(folder: Path, step: str | None) -> FolderFiles | None:
    """A folder's files, unless it has no log, or a store or a config that makes it a run."""
    if has_hparams_file(folder) or info_path(folder).exists():
        return None
    files = files_in(folder, step)
    return files if files.has_log and not files.has_store else None


def is_first_row(row: Row, step: str | None) -> bool:
    """Whether any reader knows a table that starts so."""
    return one_metric.starts_metric(row) or has_step_column(row, step) or is_monitor_header(row)


def first_row(path: Path, step: str | None) -> Row:
    """The first row that any reader knows; empty if there is none."""
    try:
        return _first_row(path, step)
    except (OSError, ValueError, MemoryError):
        return []


def _first_row(path: Path, step: str | None) -> Row:
    if is_json_lines(path):
        return json_header(path)
    return Sheet(
        path, lambda row: is_first_row(row, step), "", unwrap_tensors, lambda _: None
    ).first


def _is_one_metric(path: Path, row: Row) -> bool:
    if one_metric.starts_triples(row):  # Three columns of numbers could be anything.
        return path.with_name("params.json").exists()
    return one_metric.starts_metric(row) and not is_json_lines(path)


def _csv_files(folder: Path) -> list[Path]:
    found = folder.glob("**/*.[cC][sS][vV]") if folder.is_dir() else ()
    return sorted(path for path in found if path.is_file() and not path.name.startswith("._"))
