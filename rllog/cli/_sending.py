"""`rllog replay` and `rllog sync`: stored runs to backends."""

import logging
import signal
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np

from .._disk.layout import SCALARS, absolute, info_path
from .._reading.finding import find_runs
from .._reading.stored_run import StoredRun
from .._records.histogram import Binned
from .._records.kinds import Histogram, Hparams, Record, Scalars
from .._registry import Choice, is_class_path
from .._run.roles import Settings
from .._run.run import Run
from .._run.sync import Sync
from .._store.format import Status, read_description
from .._store.positions import PositionTaken, saved_positions
from .._store.reading import media_class
from .._store.tables import SCALAR_TABLE
from .._support.messages import explain, message_of, plural, warn
from .._support.nested import printable, printable_lines
from ..training import DuplicateLogFilter
from ._terminal import counting_down

_WATCH_INTERVAL = 3.0
_FAILURES = (OSError, ValueError, TypeError, KeyError, ImportError, RuntimeError)
Choose = Callable[[str, dict[str, object]], Choice]
"""Takes an adapter's name and stored options, and lays the command's own options over them."""
_BLOCK = 4096


def replay(run: StoredRun, choice: Choice, log_dir: Path) -> None:
    """Copy a stored run to a backend as a new run, with its original steps and times."""
    settings = Settings(absolute(log_dir), run.name, choices=[choice], csv_copy=False)
    with counting_down(f"Replaying {run.name}") as progress, Run._open(settings, True) as target:
        if target._owner:
            target._owner.send_stored(_stored_records(run), _count_records(run), progress)
    if read_description(target.log_dir).latest.lost:
        raise RuntimeError(f"{run.name} was not replayed in full.")
    print(printable(f"Replayed {run.name} to {choice.label} as {target.log_dir}"))


class Syncer:
    """Brings backends up to date with every run in or below a folder."""

    def __init__(self, root: Path, to: str | None, choose: Choose) -> None:
        """Without `to`, each run goes to the backends that it has been sent to before."""
        self._root, self._to, self._choose = absolute(root), to, choose
        self._open: dict[tuple[Path, str], Sync] = {}
        self._done: dict[tuple[Path, str], int] = {}
        """When each ended run's run.json was written. A later time means that it was resumed."""
        self._reported: dict[object, str] = {}
        self.failed = False

    def run(self, watch: bool) -> None:
        if not self._root.is_dir():
            raise FileNotFoundError(f"{self._root} is not a folder.")
        signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
        try:
            logging.getLogger("rllog").addFilter(
                DuplicateLogFilter()
            )  # Each round would warn anew.
            if not self._sync_all(watch) and not watch:
                raise FileNotFoundError(
                    f"There is no run with a CSV store in or below {self._root}."
                )
            while watch:
                time.sleep(_WATCH_INTERVAL)
                self._sync_all(watch)
        finally:
            for sync in self._open.values():
                sync.abandon()

    def _sync_all(self, watch: bool) -> bool:
        """Sync each run once, and return whether there was any."""
        found = False
        for folder in find_runs(self._root):
            name = (
                self._root.name
                if folder == self._root
                else folder.relative_to(self._root).as_posix()
            )
            if not (folder / SCALARS).exists() or SCALAR_TABLE.is_foreign(folder):
                self._report_once(
                    folder, f"{name}: left out, as it has no CSV store. Use rllog replay."
                )
                continue
            found = True
            for adapter, options in self._targets(folder, name):
                key = folder, self._to or f"{adapter} {options}"
                try:
                    self._sync(key, name, adapter, options, watch)
                except PositionTaken:
                    self._report_once(
                        key, f"{name}: left out, as another process is sending it to {adapter}."
                    )
                except _FAILURES as error:
                    self.failed = True
                    self._report_once(key, f"{name}: {message_of(error)}")
                else:
                    continue
                with suppress(KeyError):
                    self._open.pop(key).abandon()
        return found

    def _targets(self, folder: Path, name: str) -> Iterator[tuple[str, dict[str, object]]]:
        # A run's files may come from anyone, so they can't name a module to import.
        known = [
            (None if is_class_path(saved.adapter or "") else saved.adapter, saved.options)
            for saved in saved_positions(folder)
        ]
        if self._to:
            # The run's own project and server are meant, unless options say otherwise.
            earlier = [options for adapter, options in known if adapter == self._to]
            yield self._to, _in_common(earlier, dict(self._choose(self._to, {}).options))
        elif named := [(adapter, options) for adapter, options in known if adapter]:
            yield from named
        if not self._to and (not known or any(adapter is None for adapter, _ in known)):
            self._report_once(
                folder, f"{name}: name its backend with --to, and its options with --option."
            )

    def _sync(
        self,
        key: tuple[Path, str],
        name: str,
        adapter: str,
        options: dict[str, object],
        watch: bool,
    ) -> None:
        folder = key[0]
        written = info_path(folder).stat().st_mtime_ns if info_path(folder).exists() else 0
        if self._done.get(key) == written:
            return
        if key not in self._open:
            own_name = str(read_description(folder).name)
            fits = folder.as_posix().endswith(f"/{own_name}")
            self._open[key] = Sync(
                self._choose(adapter, options), folder, own_name if fits else name
            )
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
            if not sent and sync.ignores_options:
                news += ", whatever its options are now. For a new copy, use rllog replay"
            print(printable(f"{name}: {news}."), flush=True)

    def _report_once(self, key: object, message: str) -> None:
        if self._reported.get(key) != message:
            self._reported[key] = message
            print(printable_lines(f"rllog: {message}"), file=sys.stderr, flush=True)


def _in_common(earlier: list[dict[str, object]], given: dict[str, object]) -> dict[str, object]:
    """The options on which a run's earlier destinations agree: those that fit `given`, if any."""
    fitting = [one for one in earlier if all(one.get(k, v) == v for k, v in given.items())]
    first, *others = fitting or earlier or [{}]
    return {k: v for k, v in first.items() if all(other.get(k) == v for other in others)}


def _count_records(run: StoredRun) -> int:
    points = sum(len(run.scalars(name).steps) for name in run.names)
    return bool(run.hparams) + points + len(run.histograms()) + len(run._contents.media)


def _stored_records(run: StoredRun) -> Iterator[Record]:
    now = time.time()
    if run.hparams:
        yield Hparams(run.hparams, now)
    for name in run.names:
        steps, values, times = run.scalars(name)
        times[np.isnan(times)] = now
        for start in range(0, len(steps), _BLOCK):
            at = slice(start, start + _BLOCK)
            yield Scalars([name] * len(steps[at]), steps[at], values[at], times[at])
    for one in run.histograms():
        binned = Binned(*(getattr(one, field) for field in Binned._fields))
        yield Histogram(one.name, one.step, one.wall_time, binned)
    for item in run._contents.media:
        head = item.name, item.step, item.wall_time
        try:
            form = "md" if item._markdown else ""
            yield media_class(item.kind)._from_file(*head, item.read_bytes(), form)
        except (OSError, ValueError) as error:
            warn(f"rllog: left out the {item.kind} {item.name!r} ({explain(error)}).")
