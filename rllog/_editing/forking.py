"""`fork`: a new run that starts where another one stood at a checkpoint."""

import math
import os
import shutil
import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

from .._bucket import uploading
from .._bucket.copies import naming_urls
from .._bucket.helper import helper
from .._bucket.placeholders import fetched
from .._bucket.places import Area, local_path, url_of
from .._disk.layout import (
    AMENDMENTS,
    LOCK,
    RUN_INFO,
    absolute,
    check_exp_name,
    checkpoint_path,
    read_hparams,
    windows_safe_root,
)
from .._reading.finding import FolderFiles
from .._reading.formats.store import attempt_starts, starts_with_parents
from .._records.tally import SeriesKey, Tally
from .._registry import Choice
from .._run.checkpoints import saving
from .._run.resuming import choose_checkpoint, which_checkpoint
from .._run.sync import send_to
from .._store import config_history, snapshot
from .._store.amendments import AmendmentStore, amendments_of
from .._store.checkpoints import note_checkpoint, saved_checkpoints
from .._store.claim import Claim
from .._store.folder import RunFolder
from .._store.format import (
    Attempt,
    Launch,
    Parent,
    RewindPlan,
    RunDescription,
    Status,
    read_description,
)
from .._store.pruned import note_pruned, pruned_media
from .._store.reading import Scanner
from .._store.rewind_log import RewindLog, log_version
from .._store.store import Store
from .._store.tables import TABLES, Table, listed_media_files, media_path
from .._support.files import sync, write_json
from .._tfevents.folder import files_beyond_store
from .._tfevents.writer import purge_beyond_store
from .choosing import files_as_read


def fork(run: str | os.PathLike[str], new: str | os.PathLike[str], step: Any = None) -> Any:
    """Make a new run from a checkpoint, with the curves up to there. Resume it as any other.

    The run that is forked is not changed, and may be live. The checkpoint and the media files are
    hard links where the file system has those. It needs torch.

    Args:
        run: The folder or URL of the run to fork.
        new: The new run's folder or URL, which must not exist, or be empty.
        step: Which checkpoint: its step, "best", or None for the one that was saved last.

    Returns:
        The new run's folder, as an absolute path, or its URL.

    Raises:
        FileNotFoundError: There is no such run or checkpoint.
        FileExistsError: `new` is taken.
    """
    with naming_urls():
        files = files_as_read(run)
        if not (url := url_of(new)):
            return _fork(files, absolute(new), step)
        if f"{url}/".startswith(f"{url_of(files.folder)}/") and url != url_of(files.folder):
            raise ValueError(f"fork: {url} is inside the run. Choose a folder beside it.")
        if uploading.holds_run(target := local_path(url, Area.EDIT)):
            raise FileExistsError(f"fork: {url} exists already. Choose another name.")
        with tempfile.TemporaryDirectory(dir=local_path("", Area.EDIT)) as scratch:
            helper().call("publish", _fork(files, Path(scratch, target.name), step), target)
        return url


def _fork(files: FolderFiles, target: Path, step: Any) -> Path:
    parent = files.folder
    target = windows_safe_root(target.parent, target.name) / check_exp_name(target.name)
    if parent.resolve() in (target.resolve(), *target.resolve().parents):
        raise ValueError(f"fork: {target} is inside the run. Choose a folder beside it.")
    if target.exists() and (target.is_file() or any(target.iterdir())):
        raise FileExistsError(f"fork: {target} exists already. Choose another name.")
    chosen = choose_checkpoint(parent, which_checkpoint(step), rewind=False, caller="fork")
    if chosen is None:
        raise FileNotFoundError(f"fork: {parent} has no checkpoint that save_model saved.")
    if not files.has_store:
        raise ValueError(f"fork: {parent} has no CSV store to take the curves from.")
    with _appearing_whole(target) as folder:
        rewinds = log_version(parent)
        _take_checkpoint(parent, folder, chosen)
        description = read_description(parent)
        kept = _take_records(parent, folder, _plan(description, folder, chosen))
        forked, config = _describe(description, parent, chosen, kept)
        forked.name, forked.inode = target.name, folder.stat().st_ino
        _add_config(folder, config)
        write_json(folder / RUN_INFO, forked.to_json())
        if amendments := amendments_of(parent):
            _take_records(amendments, folder / AMENDMENTS, RewindPlan(step=chosen))
            _add_config(folder / AMENDMENTS, read_hparams(amendments))
        _take_events(parent, folder, chosen)
        if log_version(parent) != rewinds:
            raise RuntimeError(f"fork: {parent} was rewound meanwhile. Try again.")
    return target


@contextmanager
def _appearing_whole(target: Path) -> Iterator[Path]:
    """A folder that readers pass over, and that is renamed to `target` if the block ends well."""
    folder = target.with_name(f".{target.name}.forking")
    claim = Claim(folder)
    try:
        try:
            for left_by_a_kill in (path for path in folder.iterdir() if path.name != LOCK):
                (shutil.rmtree if left_by_a_kill.is_dir() else os.unlink)(left_by_a_kill)
            yield folder
        finally:
            claim.release()
        with suppress(FileNotFoundError):
            target.rmdir()
        folder.rename(target)
    except BaseException:
        shutil.rmtree(folder, ignore_errors=True)
        raise


def _take_checkpoint(parent: Path, folder: Path, step: int) -> None:
    saved = [one for one in saved_checkpoints(parent) if one.step == step]
    _link(checkpoint_path(parent, step), checkpoint_path(folder, step))
    for one in saved:
        note_checkpoint(folder, one)


def _plan(parent: RunDescription, folder: Path, step: int) -> RewindPlan:
    """Which records came before the checkpoint."""
    state = saving.log_state(folder, step)
    counts = parent.counts_at(state) if state else None
    return RewindPlan(step=step) if counts is None else RewindPlan(counts=counts)


def _take_records(source: Path, folder: Path, plan: RewindPlan) -> Tally:
    """Copy the records that the plan keeps of a store, and return what they come to."""

    def copy_tables(tables: Path, _: object) -> None:
        for table in TABLES:
            if not Scanner(table, tables).is_intact():
                raise ValueError(
                    f"fork: {source / table.file} is damaged, or was saved by another program. "
                    f"Resume the run once, which restores it."
                )
            if (tables / table.file).exists():
                _copy_rows(table, tables, folder, plan)

    folder.mkdir(exist_ok=True)
    snapshot.read_tables(source, copy_tables)
    for file in listed_media_files(folder):
        with suppress(FileNotFoundError):  # The fork lacks what its parent lacks.
            _link(media_path(source, file), folder / file)
    note_pruned(folder, pruned_media(source))
    (store := Store(folder)).load()
    tally = store.tally()
    store.save_index()
    return tally


def _add_config(folder: Path, config: dict[str, Any]) -> None:
    if config:
        Store(folder).add_config(config)


def _copy_rows(table: Table, source: Path, folder: Path, plan: RewindPlan) -> None:
    passed: Counter[SeriesKey] = Counter()
    with open(folder / table.file, "wb") as file:
        file.write(table.header)
        for _, row, fields in table.rows(source):
            if fields:
                if plan.keeps(series := table.series(fields), int(fields[0]), passed[series]):
                    file.write(row)
                passed[series] += 1
    sync(folder / table.file)


def _link(source: Path, target: Path) -> None:
    """rllog replaces such files and never writes into them, so two runs can share one."""
    fetched(source)
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        os.link(source.resolve(), target)
    except OSError:
        shutil.copyfile(source, target)


def _describe(
    parent: RunDescription, path: Path, step: int, kept: Tally
) -> tuple[RunDescription, dict[str, Any]]:
    """The run.json and the config of a fork that has taken these records."""
    now = datetime.now(timezone.utc).isoformat(timespec="milliseconds")
    cuts, latest = RewindLog.read(path), read_hparams(path)
    points = config_history.count_points(kept.counts)
    history = config_history.history_of(parent, latest, len(cuts))
    history = config_history.after_rewinds(history, cuts, points)
    last_time = max((stats.last_time for stats in kept.stats.values()), default=math.inf)
    began = zip(parent.attempts, attempt_starts(parent))
    last = [parent.latest, *(attempt for attempt, start in began if start <= last_time)][-1]
    config, history = config_history.as_of(points, history, latest, last.hparams or latest)
    description = RunDescription(
        id=os.urandom(8).hex(),
        latest=Attempt(
            status=Status.FORKED,
            start=now,
            end=now,
            total_steps=last.total_steps,
            launch=Launch(hydra=last.launch.hydra),
        ),
        side_series=parent.side_series,
        config_history=history,
        # With these, the states that the parent has given are moments of the fork's log too.
        gaps=parent.gaps,
        restarts=parent.restarts,
        copied_from=[*parent.copied_from, *filter(None, [parent.id])],
        parent=Parent(
            parent.name or path.name,
            url_of(path) or str(path),
            parent.id,
            step,
            starts_with_parents(parent),
        ),
    )
    return description, config


def _take_events(parent: Path, folder: Path, step: int) -> None:
    for path in files_beyond_store(parent):  # Another writer's, which may still be adding to it.
        shutil.copyfile(path, folder / path.name)
    purge_beyond_store(folder, step + 1)
    if RunFolder(parent).has_mirrored_events():
        send_to(Choice.named("tensorboard"), folder)
        if amendments_of(folder):
            AmendmentStore(folder).fill_events()
