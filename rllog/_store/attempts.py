"""What is stored of an attempt: its part of run.json, and its files in `attempts/<n>/`."""

import json
import os
import socket
import sys
import threading
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import datetime, timezone
from functools import partial
from itertools import count
from pathlib import Path
from time import monotonic
from typing import Any, NamedTuple

from .._config.secrets import Masker
from .._disk.layout import ATTEMPTS, HPARAMS, archive_path, beside, info_path, read_hparams
from .._records.tally import SeriesKey
from .._support.bounded import read_whole
from .._support.files import json_bytes, read_json, remove, replacing, sync, write_json
from .._support.installed import installed_packages
from .._support.latch import Latch
from .._support.threads import Background
from .._version import __version__
from . import claim
from .claim import describe_writer, is_held
from .config_history import history_of, masked_history
from .format import (
    FORMAT,
    Attempt,
    AttemptArchive,
    ConfigHistory,
    Launch,
    RunDescription,
    Status,
    read_description,
)
from .provenance import COMMIT_PATIENCE, Checkout, code_folder, describe_launch
from .rewind_log import RewindLog

_NOTED_PACKAGES = (
    *("numpy", "torch", "jax", "gymnasium", "hydra", "ray"),
    *("stable_baselines3", "torchrl", "lightning"),
)
_RESERVE = ".reserve"
_ARCHIVE_SIZE = 8
"""So many attempts move out of run.json at a time, once it has twice as many."""
_FACTS_PATIENCE = 0.25
"""A run this short may close without `git_dirty`, where `git status` takes longer still."""
TRACEBACK, CRASH, PACKAGES = "traceback.txt", "crash.txt", "packages.txt"
_LONGEST_TRACEBACK = 64 * 1024
_LONGEST_READ = 16 * 1024**2
OUTPUT_FILE, DIFF_FILE = "output.log", "diff.patch"


class Failure(NamedTuple):
    """How a run failed."""

    error: str
    cause: str | None = None
    traceback: str | None = None
    """It could hold a secret, so it is masked before it is stored."""


class RunFile:
    """Writes run.json for one attempt, which it describes as the latest, or as a visit.

    From the first `save` until `finish`, it also keeps the attempt's heartbeat and its own folder.
    """

    def __init__(
        self,
        folder: Path,
        name: str,
        total_steps: int | None,
        secrets: Iterable[str],
        resumes: bool,
        is_taken_over: Callable[[], bool],
    ) -> None:
        """An attempt that `resumes` is the run's only writer, and starts as a visit."""
        self._folder, self._is_taken_over = folder, is_taken_over
        before = read_description(folder)
        self.previous = before.latest
        """The attempt that the run had last, other than a visit."""
        self.has_earlier_attempts = self.previous.start is not None
        unended = (Status.RUNNING, Status.KILLED)
        self.follows_interruption = any(
            one.status in unended or one.lost for one in (self.previous, before.last_opened)
        )
        """Whether a backend may have missed records of the attempt before."""
        if resumes and before.last_opened.status is Status.RUNNING:
            before.last_opened.status = Status.KILLED
        self.earlier_config: dict[str, Any] = {}
        if self.has_earlier_attempts:
            self.earlier_config = self.previous.hparams or read_hparams(folder)
        elif (folder / HPARAMS).exists():  # It was here before the run, so it is not ours.
            beside(folder / HPARAMS).touch()
        launch = describe_launch()
        self.secrets = set(secrets)
        """Those that the backends' options and the configs have shown so far."""
        self._masked_in_archives: set[str] = set()
        self._checkout = Checkout.of(code_folder(launch))
        self._heartbeat: claim.Heartbeat | None = None
        self._facts_stored: Latch | None = None
        self._written: tuple[Path, bytes] | None = None
        self._began = monotonic()
        self._writing, self._ended = threading.RLock(), False
        if resumes and before.id and is_renamed_copy(folder, before):
            before = replace(before, id=None, copied_from=[*before.copied_from, before.id])
        self.run_id = before.id or os.urandom(8).hex()
        listed = len(before.earlier) + self.has_earlier_attempts + len(before.visits)
        self._number = _ARCHIVE_SIZE * before.archives + listed + 1
        self._attempt = Attempt(
            status=Status.RUNNING,
            start=_now(),
            total_steps=total_steps or self.previous.total_steps,
            host=socket.gethostname(),
            pid=os.getpid(),
            launch=_masked_launch(launch, Masker(self.secrets)),
            versions=_versions(),
            writer=describe_writer(folder),
            heartbeat_seconds=claim.INTERVAL,
        )
        visits = [*before.visits, self._attempt]
        history = history_of(before, self.earlier_config, len(RewindLog.read(folder)))
        self.description = replace(
            before,
            format=FORMAT,
            id=self.run_id,
            inode=folder.stat().st_ino,
            name=name,
            visits=visits,
            config_history=history,
        )
        self._set_visit(resumes and self.has_earlier_attempts)

    @property
    def is_visit(self) -> bool:
        return self.description.latest is not self._attempt

    @property
    def total_steps(self) -> int | None:
        return self._attempt.total_steps

    def is_last_step(self, step: int) -> bool:
        """Whether a step has reached `total_steps`. They may be counted from 0."""
        return bool(self.total_steps and step >= self.total_steps - 1)

    def completes_run_at(self, step: int) -> bool:
        """Whether this is an unfinished job's own relaunch, with no steps left after `step`."""
        previous = self.previous
        is_relaunch = previous.launch.command == self._attempt.launch.command
        return is_relaunch and self.is_last_step(step) and previous.status is not Status.FINISHED

    @property
    def attempt_folder(self) -> Path:
        """The attempt's own folder. It is settled by the first `save`."""
        return attempt_folder(self._folder, self._number)

    def save(self) -> None:
        if self._heartbeat:
            self._write()
            return
        self._attempt.number = self._number = new_attempt(self._folder, self._number)
        for attempt in self._listed():
            if attempt.status is Status.KILLED and attempt.number:
                remove(attempt_folder(self._folder, attempt.number) / _RESERVE)
        with suppress(OSError):  # They stay in run.json, until the next attempt.
            self._archive_old_attempts()
        # A new run's file replaces none, so nothing is at stake while it is synced on the side.
        path = self._write(durable=self.has_earlier_attempts)
        self._heartbeat = claim.Heartbeat(self._folder, self._number)
        self._heartbeat.start()
        self._began = monotonic()
        self._facts_stored = Background("facts").submit(partial(self._store_facts, path))

    def _listed(self) -> list[Attempt]:
        """The attempts that run.json itself has."""
        return [*self.description.earlier, self.description.latest, *self.description.visits]

    def _archive_old_attempts(self) -> None:
        """An archive counts only once run.json says so. After a kill it is written again."""
        run, size = self.description, _ARCHIVE_SIZE
        while max(len(run.earlier), len(run.visits)) >= 2 * size:
            earlier, visits = (size, 0) if len(run.earlier) >= 2 * size else (0, size)
            archive = AttemptArchive(run.earlier[:earlier], run.visits[:visits])
            if self.secrets:
                _mask_attempts([*archive.earlier, *archive.visits], Masker(self.secrets))
            write_json(archive_path(self._folder, run.archives + 1), archive.to_json())
            run.earlier, run.visits = run.earlier[earlier:], run.visits[visits:]
            run.archives += 1

    def _write(self, durable: bool = True) -> Path:
        with self._writing:
            self._attempt.git_commit, self._attempt.git_dirty = self._git_facts()
            path, data = self._path(), json_bytes(self.description.to_json())
            if self._is_taken_over():
                return path
            with replacing(path, durable) as file:
                file.write(data)
            self._written = path, data
        return path

    def _path(self) -> Path:
        """Where to write: another tool may have taken the name meanwhile."""
        return (
            self._written[0]
            if self._written and self._is_as_we_left_it()
            else info_path(self._folder)
        )

    def _is_as_we_left_it(self) -> bool:
        with suppress(OSError):
            return bool(self._written and self._written[0].read_bytes() == self._written[1])
        return False

    def await_facts(self, patient: bool) -> None:
        """In a run's first moments, wait for what is looked up in the background."""
        if patient:
            self._checkout.commit_known.wait(COMMIT_PATIENCE - (monotonic() - self._began))
        if self._facts_stored:
            self._facts_stored.wait(_FACTS_PATIENCE - (monotonic() - self._began))

    def _store_facts(self, path: Path) -> None:
        if not self.has_earlier_attempts:
            with suppress(OSError):
                sync(path)
        with suppress(OSError):  # Room to say in the end that the disk was full.
            (self.attempt_folder / _RESERVE).write_bytes(os.urandom(2 * path.stat().st_size + 8192))
            if self._ended:
                (self.attempt_folder / _RESERVE).unlink()
        write_packages(self.attempt_folder, installed_packages())
        for answer in (self._checkout.commit_known, self._checkout.all_known):
            answer.result()
            with self._writing, suppress(OSError):  # The next save has it too.
                is_news = self._git_facts() != (self._attempt.git_commit, self._attempt.git_dirty)
                if is_news and not self._ended and self.attempt_folder.is_dir():
                    self.save()

    def _git_facts(self) -> tuple[str | None, bool | None]:
        return self._checkout.commit, self._checkout.dirty

    def note_restart(self) -> None:
        """Write it all again, in the new folder that has taken the place of a moved one."""
        with self._writing:
            self.description.restarts += 1
            self.save()
        with suppress(OSError):
            self.attempt_folder.mkdir(parents=True, exist_ok=True)
        write_packages(self.attempt_folder, installed_packages())

    def note_course(self, is_visit: bool, side: set[SeriesKey], history: ConfigHistory) -> None:
        """Store what the attempt has turned out to be, and what has become of the run's config."""
        with self._saving_changes():
            self._set_visit(is_visit)
            self.description.side_series, self.description.config_history = sorted(side), history
            if self.secrets:
                self._mask_all(is_new=False)

    def note_gap(self, counts: Mapping[SeriesKey, int]) -> None:
        with self._saving_changes():
            self.description.gaps = [*self.description.gaps, counts]

    def _set_visit(self, is_visit: bool) -> None:
        run = self.description
        if is_visit and not self.is_visit:
            run.latest, run.earlier = self.previous, run.earlier[:-1]
            run.visits = [*run.visits, self._attempt]
        elif self.is_visit and not is_visit:
            if self.has_earlier_attempts:
                run.earlier = [*run.earlier, replace(self.previous, hparams=self.earlier_config)]
            run.latest, run.visits = self._attempt, run.visits[:-1]

    @contextmanager
    def _saving_changes(self) -> Iterator[None]:
        with self._writing:
            before = self.description.to_json()
            yield
            if self.description.to_json() != before:
                self.save()

    def note_config(self, config: dict[str, Any] | None, secrets: Iterable[str]) -> None:
        """Mask what a config has shown to be secret, and keep `config` if no other file does."""
        with self._saving_changes():
            self._attempt.hparams = config
            if new := set(secrets) - self.secrets:
                self.secrets = self.secrets | new
            if secrets:
                self._mask_all(is_new=bool(new))

    def _mask_all(self, is_new: bool) -> None:
        run, mask = self.description, Masker(self.secrets)
        _mask_attempts([*self._listed(), self.previous], mask)
        # Nothing that is stored may tell whether an earlier attempt knew these secrets already.
        if self._masked_in_archives != self.secrets:
            self._masked_in_archives = set(self.secrets)
            for path in run.archive_paths():
                _mask_archive(path, mask)
        for number in range(1, self._number + 1) if is_new else ():
            mask_traceback(attempt_folder(self._folder, number), mask)
        self.earlier_config = mask.config(self.earlier_config)
        if history := run.config_history:
            run.config_history = masked_history(history, mask)

    def finish(self, lost: dict[str, int], ending: Status | Failure) -> None:
        """Say how the attempt has ended. `lost` is how many records each backend did not get."""
        self.await_facts(patient=False)
        error, cause, traceback = ending if isinstance(ending, Failure) else (None, None, None)
        if traceback:
            write_traceback(self.attempt_folder, traceback, self.secrets)
        try:
            with self._writing:
                self._ended, attempt = True, self._attempt
                attempt.status = Status.FAILED if isinstance(ending, Failure) else ending
                attempt.end, attempt.error, attempt.cause, attempt.lost = _now(), error, cause, lost
                with suppress(OSError):
                    remove(self.attempt_folder / _RESERVE)
                self.save()
        finally:
            self.abandon()

    def abandon(self) -> None:
        """Write nothing more in the background."""
        with self._writing:
            self._ended = True
        if self._heartbeat:
            self._heartbeat.stop()

    def revise(self, failure: Failure) -> None:
        """Say that the attempt has failed after all, unless a later one has begun meanwhile."""
        if self._is_as_we_left_it() and not is_held(self._folder):
            self.finish(self._attempt.lost or {}, failure)


def _mask_attempts(attempts: Iterable[Attempt], mask: Masker) -> None:
    for attempt in attempts:
        attempt.launch = _masked_launch(attempt.launch, mask)
        attempt.hparams = attempt.hparams and mask.config(attempt.hparams)


def _mask_archive(path: Path, mask: Masker) -> None:
    """For secrets that became known after it was written."""
    with suppress(OSError, ValueError):
        data = read_whole(path).decode(errors="replace")
        if any(json.dumps(one, ensure_ascii=False)[1:-1] in data for one in mask.secrets):
            archive = AttemptArchive.from_json(read_json(path))
            _mask_attempts([*archive.earlier, *archive.visits], mask)
            write_json(path, archive.to_json())


def _masked_launch(launch: Launch, mask: Masker) -> Launch:
    """The launch, with the secrets masked wherever its arguments are."""
    if hydra := launch.hydra:
        overrides = mask.command(hydra.overrides)
        hydra = replace(hydra, overrides=overrides, output_dir=mask(hydra.output_dir))
    return replace(launch, command=mask.command(launch.command), hydra=hydra)


def _now() -> str:
    return datetime.now(timezone.utc).isoformat(timespec="milliseconds")


def _versions() -> dict[str, str]:
    found = {name: getattr(sys.modules.get(name), "__version__", None) for name in _NOTED_PACKAGES}
    imported = {name: str(version) for name, version in found.items() if version}
    return {"python": sys.version.split()[0], "rllog": __version__, **imported}


def attempt_folder(folder: Path, number: int) -> Path:
    return folder / ATTEMPTS / str(number)


def new_attempt(folder: Path, lowest: int) -> int:
    """Make the first free folder from `lowest` on. Writers that share a run each get their own."""
    with suppress(OSError):
        (folder / ATTEMPTS).mkdir(exist_ok=True)
        for number in count(lowest):
            with suppress(FileExistsError):
                attempt_folder(folder, number).mkdir()
                return number
    return lowest


def write_packages(attempt: Path, versions: Mapping[str, str]) -> None:
    lines = "\n".join(map("==".join, versions.items())) + "\n"
    with suppress(OSError):
        (attempt / PACKAGES).write_bytes(lines.encode(errors="backslashreplace"))


def read_packages(attempt: Path) -> dict[str, str] | None:
    if (text := read_text(attempt / PACKAGES)) is None:
        return None
    pairs = (line.strip().partition("==") for line in text.splitlines() if "==" in line)
    return {name: version for name, _, version in pairs}


def write_traceback(attempt: Path, text: str, secrets: Collection[str]) -> None:
    text = Masker(secrets)(text)
    if len(text) > _LONGEST_TRACEBACK:
        half = _LONGEST_TRACEBACK // 2
        text = f"{text[:half]}\n[... {len(text) - 2 * half:,} characters ...]\n{text[-half:]}"
    _write(attempt / TRACEBACK, text)


def mask_traceback(attempt: Path, mask: Masker) -> None:
    """For secrets that became known after it was written."""
    text = read_text(attempt / TRACEBACK) or ""
    if any(map(text.__contains__, mask.secrets)) and (masked := mask(text)) != text:
        _write(attempt / TRACEBACK, masked)


def read_text(path: Path) -> str | None:
    """None if the file is missing or empty."""
    with suppress(OSError), open(path, encoding="utf-8-sig", errors="replace") as file:
        return file.read(_LONGEST_READ) or None
    return None


def _write(path: Path, text: str) -> None:
    """These files only explain a run, so none is worth an error, or a folder that was deleted."""
    with suppress(OSError):
        if path.parent.is_dir():
            with replacing(path) as file:
                file.write(text.encode(errors="backslashreplace"))


def is_renamed_copy(folder: Path, run: RunDescription) -> bool:
    """Whether the folder is a copy under another name, and not the run itself, moved."""
    if not run.name or folder.as_posix().endswith(f"/{run.name}"):
        return False
    if run.inode:
        return run.inode != folder.stat().st_ino
    originals = (parent / run.name for parent in folder.parents)  # 0.2 did not store the inode.
    return any(path.is_dir() and read_description(path).id == run.id for path in originals)
