"""`rllog replay` and `rllog sync`: stored runs to backends."""

import inspect
import logging
import shlex
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from .._bucket.copies import Depth, life_of, refresh
from .._bucket.editing import editing_run, has_manifest
from .._bucket.helper import helper
from .._bucket.placeholders import fetched, placeholder_at
from .._bucket.places import STATE, Area, folder_to_write, local_path, url_of, with_urls
from .._disk.layout import AMENDMENTS, SCALARS, event_files, info_path
from .._editing.annotating import store_annotations
from .._reading.contents import StoredHistogram, StoredMedia
from .._reading.finding import find_runs
from .._reading.formats.store import read_store
from .._reading.stored_run import StoredRun
from .._records.histogram import Binned
from .._records.kinds import Histogram, Hparams, Record, Scalars
from .._registry import Choice, is_class_path
from .._run.roles import Settings
from .._run.run import Run
from .._run.sync import Sync
from .._store.amendments import (
    AmendmentStore,
    amendments_of,
    amendments_owed,
    options_for_amendments,
)
from .._store.claim import is_held, status_of
from .._store.format import SavedPosition, Status, read_description
from .._store.positions import (
    PositionTaken,
    is_users_own,
    saved_positions,
    shortfalls,
)
from .._store.reading import media_class
from .._store.store import Store
from .._store.tables import SCALAR_TABLE
from .._support.messages import explain, message_of, plural, warn
from .._support.nested import printable, printable_lines
from ..training import DuplicateLogFilter
from ._terminal import FAILURES, counting_down, exit_on_sigterm

_WATCH_INTERVAL = 3.0
Choose = Callable[[str, dict[str, object]], Choice]
"""Takes an adapter's name and stored options, and lays the command's own options over them."""
_BLOCK = 4096
_SAVED_AGAIN = (
    f"its {SCALARS} was saved by another program. Resume the run once, which restores that file, "
    "or use rllog replay."
)


def replay(run: StoredRun, choice: Choice, log_dir: Path) -> None:
    """Copy a stored run to a backend as a new run, with its original steps and times."""
    settings = Settings(folder_to_write(log_dir), run.name, choices=[choice], csv_copy=False)
    with counting_down(f"Replaying {run.name}") as progress, Run._open(settings, True) as target:
        if target._owner:
            target._owner.send_stored(_stored_records(run), _count_records(run), progress)
    if run.tags or run.notes:
        store_annotations(target.log_dir, run.tags, [], run.notes)
    if read_description(target.log_dir).latest.lost:
        raise RuntimeError(f"{run.name} was not replayed in full.")
    print(
        printable(
            f"Replayed {run.name} to {choice.label} as {url_of(target.log_dir) or target.log_dir}"
        )
    )


class _Target(NamedTuple):
    """A backend that one run is to be sent to."""

    adapter: str
    options: dict[str, object]
    """Those from the run's folder."""
    sources: list[SavedPosition]
    """The positions that they come from."""
    is_for_amendments: bool = False


class _NeedsOptions(ValueError):
    """The backend can't be built from what the run's folder holds alone."""


class Syncer:
    """Brings backends up to date with every run in or below a folder."""

    def __init__(self, root: Path, to: str | None, choose: Choose) -> None:
        """Without `to`, each run goes to the backends that it has been sent to before."""
        self._root, self._to, self._choose = folder_to_write(root), to, choose
        self._url = url_of(self._root)
        self._uploaded_at: dict[Path, float] = {}
        """When each run in a bucket had last changed, as of its last sync."""
        self._open: dict[tuple[Path, str], Sync] = {}
        self._done: dict[tuple[Path, str], object] = {}
        """When each ended run's run.json was written. A later time means that it was resumed."""
        self._reported: dict[object, str] = {}
        self.failed = False

    def run(self, watch: bool) -> None:
        if not (self._url or self._root.is_dir()):
            raise FileNotFoundError(f"{self._root} is not a folder.")
        exit_on_sigterm()
        logging.getLogger("rllog").addFilter(DuplicateLogFilter())  # Each round would warn anew.
        try:
            if not self._sync_all(watch) and not watch:
                raise FileNotFoundError(
                    f"There is no run with a CSV store in or below {self._url or self._root}."
                )
            while watch:
                time.sleep(_WATCH_INTERVAL)
                self._sync_all(watch)
        finally:
            for sync in self._open.values():
                sync.abandon()

    def _sync_all(self, watch: bool) -> bool:
        """Sync each run once, and return whether there was any."""
        if self._url:
            return self._sync_bucket(self._url, watch)
        found = [
            self._sync_run(run, _name(run, self._root), watch) for run in find_runs(self._root)
        ]
        return any(found)

    def _sync_bucket(self, url: str, watch: bool) -> bool:
        """Upload this machine's spools, and then send the bucket's runs to their backends."""
        spools = [state.parent for state in sorted(self._root.glob(f"**/{STATE}"))]
        for spool in (spool for spool in spools if not is_held(spool)):  # Or its job uploads it.
            name = _name(spool, self._root)
            try:
                if helper().call("catch_up", spool):
                    print(printable(f"{name}: uploaded to {url_of(spool)}."), flush=True)
            except FAILURES as error:
                self._fail(spool, f"{name}: {message_of(error)}")
        try:
            top, found = refresh(url, Depth.SUMMARY, polls=watch)
        except ConnectionError as error:
            self._fail(url, message_of(error))
            return True
        changed = {one.folder: one.life.last_upload for one in found}
        for copy, life, _ in (one for one in found if one.folder.name != AMENDMENTS):
            name, last = _name(copy, top), max(life.last_upload, changed.get(copy / AMENDMENTS, 0))
            if life.is_alive:  # No lock keeps its job from sending the same records.
                self._report_once(copy, f"{name}: its backends are left to its job, which is live.")
            elif self._uploaded_at.get(copy) != last:
                others_failed, self.failed = self.failed, False
                try:
                    self._sync_from_bucket(local_path(url_of(copy) or "", Area.EDIT), name, watch)
                except FAILURES as error:
                    self._fail(copy, f"{name}: {message_of(error)}")
                if not self.failed:
                    self._uploaded_at[copy] = last
                self.failed |= others_failed
        return bool(found)

    def _sync_from_bucket(self, folder: Path, name: str, watch: bool) -> None:
        """The positions go back to the bucket, also after a Ctrl-C, so nothing is sent twice."""
        interruption = None
        with editing_run(folder, Depth.TABLES):
            life = life_of(folder)
            is_wanted = self._to or saved_positions(folder)
            try:
                if is_wanted and has_manifest(folder) and not (life and life.is_alive):
                    self._sync_run(folder, name, watch)
            except (KeyboardInterrupt, SystemExit) as error:
                interruption = error
            while self._open:
                self._open.popitem()[1].abandon()
        if interruption:
            raise interruption

    def _sync_run(self, folder: Path, name: str, watch: bool) -> bool:
        """Returns whether the folder has anything that can be sent."""
        is_foreign = SCALAR_TABLE.is_foreign(folder)
        if is_foreign and saved_positions(folder):
            self._fail(folder, f"{name}: {_SAVED_AGAIN}")
            return True
        has_store = not is_foreign and (folder / SCALARS).exists()
        amendments = amendments_of(folder)
        if not has_store:
            self._report_once(
                folder, f"{name}: left out, as it has no CSV store. Use rllog replay."
            )
            with suppress(*FAILURES):
                self.failed |= bool(read_description(folder).latest.lost)
            if not amendments:
                return False
        try:
            for target in self._targets(folder, name):
                if has_store:
                    self._sync_or_report(folder, name, target, watch)
                if amendments:
                    self._sync_amendments(amendments, f"{name}/{AMENDMENTS}", target, watch)
        except FAILURES as error:
            self._fail(folder, f"{name}: {message_of(error)}")
        return True

    def _sync_amendments(self, folder: Path, name: str, target: _Target, watch: bool) -> None:
        if target.adapter != "tensorboard":
            self._sync_or_report(folder, name, target._replace(is_for_amendments=True), watch)
        elif sent := AmendmentStore(folder.parent).fill_events():  # In turn with their writers.
            print(printable(f"{name}: sent {plural(sent, 'record')} to tensorboard."), flush=True)

    def _sync_or_report(self, folder: Path, name: str, target: _Target, watch: bool) -> None:
        adapter = target.adapter
        key = folder, self._to or f"{adapter} {target.options}"
        try:
            self._sync(key, name, target, watch)
            return
        except PositionTaken:
            self._report_once(
                key, f"{name}: left out, as another process is sending it to {adapter}."
            )
            if status_of(folder) is not Status.RUNNING:  # A job reports on its own backends.
                self.failed |= not _is_complete(folder, target)
        except _NeedsOptions as error:
            if not _is_complete(folder, target) or self._gives_options(adapter):
                self._fail(key, f"{name}: {error}")
            elif not watch:
                print(printable(f"{name}: {adapter} is up to date."), flush=True)
        except FAILURES as error:
            self._fail(key, f"{name}: {message_of(error)}")
        with suppress(KeyError):
            self._open.pop(key).abandon()

    def _gives_options(self, adapter: str) -> bool:
        return bool(self._choose(adapter, {}).options)

    def _targets(self, folder: Path, name: str) -> Iterator[_Target]:
        # A run's files may come from anyone, so they can't name a module to import.
        known = [
            replace(saved, adapter=None) if is_class_path(saved.adapter or "") else saved
            for saved in saved_positions(folder)
        ]
        if self._to:
            # The run's own project and server are meant, unless options say otherwise.
            earlier = [saved for saved in known if saved.adapter == self._to]
            given = dict(self._choose(self._to, {}).options)
            yield _Target(self._to, *_in_common(earlier, given))
            return
        yield from (_Target(one.adapter, one.options, [one]) for one in known if one.adapter)
        unnamed = [saved for saved in known if not saved.adapter]
        if unnamed or not known:
            self._report_once(
                folder, f"{name}: name its backend with --to, and its options with --option."
            )
        if unnamed and status_of(folder) is not Status.RUNNING:
            gaps = [
                *shortfalls(folder, unnamed),
                *(amendments_owed(folder, one) for one in unnamed),
            ]
            self.failed |= any(gap != (0, 0, 0) for gap in gaps)

    def _choice_for(self, target: _Target) -> Choice:
        """The backend to build. No credential may go to an address that only a folder names."""
        adapter, stored, sources, _ = target
        given, choice = self._choose(adapter, {}).options, self._choose(adapter, stored)
        how = f"rllog sync --to {shlex.quote(adapter)}"
        if withheld := sorted({name for one in sources for name in one.withheld} - given.keys()):
            flags = " ".join(f"--option {shlex.quote(f'{name}=...')}" for name in withheld)
            raise _NeedsOptions(
                f"{adapter} had options that are not stored, as they may be secret. Use {how} "
                f"{flags}"
            )
        foreign = {
            name: value
            for name, value in ({} if any(map(is_users_own, sources)) else stored).items()
            if name not in given and _may_be_foreign_address(choice, name, value)
        }
        if foreign:
            flags = " ".join(f"--option {shlex.quote(f'{k}={v}')}" for k, v in foreign.items())
            raise _NeedsOptions(
                f"only the run's folder says where {adapter} is, and your credentials would go "
                f"there. If you trust that address, use {how} {flags}"
            )
        if target.is_for_amendments:
            choice.options = options_for_amendments(choice.options)
        return choice

    def _sync(self, key: tuple[Path, str], name: str, target: _Target, watch: bool) -> None:
        folder, adapter = key[0], target.adapter
        # Amendments have no run.json, and grow at any time.
        watched = folder.iterdir() if target.is_for_amendments else [info_path(folder)]
        written = [
            (path.stat().st_mtime_ns, path.stat().st_size) for path in watched if path.is_file()
        ]
        if self._done.get(key) == written:
            return
        if adapter == "tensorboard" and any(map(placeholder_at, event_files(folder))):
            if _is_complete(folder, target):  # Then its event files need not be fetched.
                if not watch:
                    print(printable(f"{name}: {adapter} is up to date."), flush=True)
                return
            for path in event_files(folder):
                fetched(path)
        if key not in self._open:
            _check_rows_are_ours(folder)
            own_name = str(read_description(folder).name)
            if target.is_for_amendments:
                own_name = f"{read_description(folder.parent).name}/{AMENDMENTS}"
            fits = folder.as_posix().endswith(f"/{own_name}")
            self._open[key] = Sync(self._choice_for(target), folder, own_name if fits else name)
        sync = self._open[key]
        with counting_down(f"Sending {name} to {adapter}") as progress:
            sent = sync.send(progress)
            if not (watch and sync.status == Status.RUNNING):
                sync.close(progress)
                del self._open[key]
                self._done[key] = written
        if sent or not watch:
            news = (
                f"sent {plural(sent, 'record')} to {adapter}"
                if sent
                else f"{adapter} is up to date"
            )
            if not sent and sync.ignores_options and self._gives_options(adapter):
                news += ", whatever its options are now. For a new copy, use rllog replay"
            print(printable(f"{name}: {news}."), flush=True)

    def _fail(self, key: object, message: str) -> None:
        self.failed = True
        self._report_once(key, message)

    def _report_once(self, key: object, message: str) -> None:
        if self._reported.get(key) != message:
            self._reported[key] = message
            print(printable_lines(with_urls(f"rllog: {message}")), file=sys.stderr, flush=True)


def _name(folder: Path, root: Path) -> str:
    return root.name if folder == root else folder.relative_to(root).as_posix()


def _check_rows_are_ours(folder: Path) -> None:
    """Refuse a store in which only a reader's care finds all points, as with steps such as 1.0."""
    (store := Store(folder)).load()
    if status_of(folder) is Status.RUNNING or store.is_intact():
        return
    read = read_store(folder, None).scalars
    if any(store.tally().counts["scalar", name] < len(one.steps) for name, one in read.items()):
        raise ValueError(_SAVED_AGAIN)


def _in_common(
    earlier: list[SavedPosition], given: dict[str, object]
) -> tuple[dict[str, object], list[SavedPosition]]:
    """The options on which a run's earlier destinations agree: those that fit `given`, if any."""
    fitting = [one for one in earlier if all(one.options.get(k, v) == v for k, v in given.items())]
    first, *others = [one.options for one in fitting or earlier] or [{}]
    common = {k: v for k, v in first.items() if all(other.get(k) == v for other in others)}
    return common, fitting or earlier


def _may_be_foreign_address(choice: Choice, option: str, value: object) -> bool:
    """Whether a stored option may lead somewhere that this user has not configured."""
    if check := getattr(choice.source, "_is_foreign_address", None):  # A built-in adapter knows.
        return bool(check(option, value))
    is_number = isinstance(value, int | float) and option != "port"
    if is_number or not value or option in ("group", "tags"):
        return False
    parameter = inspect.signature(choice.source).parameters.get(option)  # type: ignore[arg-type]
    return not parameter or str(parameter.default) != str(value)


def _is_complete(folder: Path, target: _Target) -> bool:
    """Whether the run has this backend, and it needs nothing more."""
    positions = target.sources
    if target.is_for_amendments:
        return {amendments_owed(folder.parent, saved) for saved in positions} == {(0, 0, 0)}
    status = status_of(folder).for_backends
    were_told = all(saved.position.told_status == status for saved in positions)
    return were_told and set(shortfalls(folder, positions)) == {(0, 0, 0)}


def _count_records(run: StoredRun) -> int:
    points = sum(len(run.scalars(name).steps) for name in run.names)
    return bool(run.hparams) + points + len(run.histograms()) + len(run._contents.media)


def _stored_records(run: StoredRun) -> Iterator[Record]:
    """Amendments go where their steps are, since a backend may hide what goes back."""
    now, is_amended = time.time(), bool(amendments_of(run._contents.path))

    def place(entry: StoredHistogram | StoredMedia) -> int:
        return entry.step if is_amended else 0

    if run.hparams:
        yield Hparams(run.hparams, now)
    for name in run.names:
        steps, values, times = run.scalars(name)
        if name in run._contents.amended:
            order = np.argsort(steps, kind="stable")
            steps, values, times = steps[order], values[order], times[order]
        times[np.isnan(times)] = now
        for start in range(0, len(steps), _BLOCK):
            at = slice(start, start + _BLOCK)
            yield Scalars([name] * len(steps[at]), steps[at], values[at], times[at])
    for one in sorted(run.histograms(), key=place):
        binned = Binned(*(getattr(one, field) for field in Binned._fields))
        yield Histogram(one.name, one.step, one.wall_time, binned)
    for item in sorted(run._contents.media, key=place):
        head = item.name, item.step, item.wall_time
        try:
            form = "md" if item._markdown else ""
            yield media_class(item.kind)._from_file(*head, item.read_bytes(), form)
        except (OSError, ValueError) as error:
            warn(f"rllog: left out the {item.kind} {item.name!r} ({explain(error)}).")
