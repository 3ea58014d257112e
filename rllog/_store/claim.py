"""Who is writing a run: holding its folder, and telling whether the holder still lives."""

import os
import socket
import tempfile
import threading
import time
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import IO

from .._bucket.copies import life_of
from .._bucket.places import Area, is_in
from .._disk.layout import BOOKKEEPING, LOCK, holds_run, info_path
from .._support.bounded import read_whole
from .._support.files import is_locked, lock, replacing, unlock
from .._support.messages import warn
from .._support.platform import movable_opener
from .._support.platform.procfs import start_of, this_process
from .._support.process import PerProcess, close_private, opening_files, private_files
from .._support.threads import start_thread
from .format import Attempt, Status, Writer, read_description

# `lock_state` takes the lock for an instant, which must not turn a resuming run away.
_PATIENCE = 0.3
_WRITER = f"{BOOKKEEPING}/writer"
_LOOK_EVERY, _TAKEOVER_CHECK_EVERY = 0.5, 0.05
_MISSED_BEATS = 8
"""NFS may show a file as it was a minute ago, and a long call into C holds up the beats."""
INTERVAL = 15.0
"""Seconds between two beats."""
_CLOCKS_DRIFT_AFTER = 60.0
_clock_offsets: dict[int, tuple[float, float]] = {}
"""By device: when it was measured, and how far its clock is ahead of ours."""


def lock_state(folder: Path) -> bool | None:
    """Whether a live process is writing this run; None where no lock can tell. Changes no file."""
    try:
        with open(folder / LOCK, "rb", opener=movable_opener) as file:
            return is_locked(file)
    except (FileNotFoundError, NotADirectoryError):
        return False
    except OSError:
        return None


def is_held(folder: Path) -> bool:
    """Whether a live process is known to be writing this run."""
    return bool(lock_state(folder))


class Claim:
    """A hold on a run folder. The system drops it when the process dies, however it dies."""

    def __init__(self, path: Path, shared: bool = False, only_new: bool = False) -> None:
        self.path, self.shared = path, shared
        path.mkdir(parents=True, exist_ok=True)
        self._token, self._is_taken_over, self._looked_at = self._writers_token(), False, 0.0
        self._made_the_lock = not (path / LOCK).exists()
        mode = "x+b" if only_new else "a+b"
        with opening_files:
            self._file: IO[bytes] = open(path / LOCK, mode, 0, opener=movable_opener)  # noqa: SIM115
            private_files.add(self._file)
        if not lock(self._file, shared, _PATIENCE):
            close_private(self._file)
            raise self._in_use()

    @classmethod
    def new(cls, folder: Path, sub_run: str = "") -> "Claim":
        """The first of `folder`, `folder_2`... that has no run."""
        folder.parent.mkdir(parents=True, exist_ok=True)
        for number in count(1):
            base = folder if number == 1 else folder.with_name(f"{folder.name}_{number}")
            if not (base.is_file() or holds_run(base) or holds_run(base / sub_run)):
                with suppress(FileExistsError):
                    return cls(base / sub_run, only_new=True)
        raise AssertionError

    @contextmanager
    def alone(self) -> Iterator[None]:
        """Keep out the other writers of a shared folder."""
        try:
            if self.shared and not lock(self._file, patience=_PATIENCE):
                raise self._in_use()
            yield
        finally:
            if self.shared:
                lock(self._file, shared=True)

    def await_last_writer(self) -> None:
        """Wait until the last writer shows life, which raises, or death.

        Our lock proves little: the file system may have none, or keep each machine's to itself.
        """
        was_locked, first_sign = False if lock_state(self.path) else None, None
        while (attempt := read_description(self.path).last_opened).status is Status.RUNNING:
            lives = _is_known_to_live(attempt, was_locked)
            if lives is False or (
                not lives and (left := _seconds_to_live(self.path, attempt)) <= 0
            ):
                return
            sign = _last_sign_of_life(self.path, attempt)
            if lives or first_sign not in (None, sign):
                raise self._in_use()
            if first_sign is None:
                warn(
                    f"rllog: waiting for up to {left:.0f} s, to see whether process {attempt.pid} "
                    f"on {attempt.host} still writes {self.path}."
                )
            first_sign = sign
            time.sleep(min(left, _LOOK_EVERY))

    def take_over(self) -> None:
        """Tell an earlier writer that was taken for dead, as a suspended one is, to stop."""
        self._token = os.urandom(8).hex().encode()
        with replacing(self.path / _WRITER) as file:
            file.write(self._token)

    def is_taken_over(self, look: bool) -> bool:
        """Whether a later writer has called `take_over`. Any thread may ask, and often."""
        # Not by the monotonic clock, which may stand still while the machine is suspended.
        if look and not self.shared and abs(time.time() - self._looked_at) > _TAKEOVER_CHECK_EVERY:
            self._is_taken_over |= self._writers_token() not in (self._token, b"")
            self._looked_at = time.time()
        return self._is_taken_over

    def _writers_token(self) -> bytes:
        with suppress(OSError):
            return (self.path / _WRITER).read_bytes()
        return b""

    def is_in_place(self) -> bool:
        """False once the folder was renamed or deleted."""
        try:
            return os.path.samestat(os.stat(self.path / LOCK), os.fstat(self._file.fileno()))
        except (FileNotFoundError, NotADirectoryError):
            return False

    def renew(self) -> None:
        """Hold the folder that now stands at the path, and make it if there is none."""
        fresh = Claim(self.path, self.shared)
        self.release()
        self._file = fresh._file

    def release(self) -> None:
        if not self._file.closed:
            unlock(self._file)
            close_private(self._file)

    def release_unused(self) -> None:
        """After a failed start, leave the name free for the next try."""
        self.release()
        with suppress(OSError):
            if self._made_the_lock:
                (self.path / LOCK).unlink()
            self.path.rmdir()

    def _in_use(self) -> RuntimeError:
        attempt = read_description(self.path).last_opened
        holder = f"process {attempt.pid} on {attempt.host}" if attempt.pid else "a live process"
        return RuntimeError(
            f"The run in {self.path} is held by {holder}. Close or end that first, or use "
            f"another exp_name. If this is another rank of the same job, pass rank= to set_adapter."
        )


def describe_writer(folder: Path) -> Writer:
    """This process, which has just claimed the folder."""
    return Writer(*this_process(), holds_lock=bool(lock_state(folder)))


def status_of(folder: Path) -> Status:
    """As in run.json, or KILLED where no process writes a running run.

    A run that is not finished is RUNNING from the moment that it is opened again.
    """
    run = read_description(folder)
    while run.latest.status is not Status.FINISHED and run.last_opened.status is Status.RUNNING:
        if is_alive(folder, judged := run.last_opened):
            return Status.RUNNING
        run = read_description(folder)  # It may have finished, or resumed, just now.
        if (run.last_opened.status, run.last_opened.start) == (Status.RUNNING, judged.start):
            break
    return Status.KILLED if run.latest.status is Status.RUNNING else run.latest.status


def is_alive(folder: Path, attempt: Attempt) -> bool:
    """Ask the lock, then the process, then the heartbeat: the first that can know.

    Of a run in a bucket, ask when it last uploaded.
    """
    if life := life_of(folder):
        return life.is_alive
    is_locked = lock_state(folder)
    if is_locked is not None and is_in(Area.SPOOL, folder):  # Any other machine has lost the run.
        return is_locked
    known = _is_known_to_live(attempt, is_locked)
    return _seconds_to_live(folder, attempt) > 0 if known is None else known


def _is_known_to_live(attempt: Attempt, is_locked: bool | None) -> bool | None:
    """None if only the heartbeat can tell."""
    if is_locked or not (writer := attempt.writer):
        return bool(is_locked)
    reader, same_host = this_process(), attempt.host == socket.gethostname()
    same_pids = writer.pid_namespace == reader.pid_namespace
    # Some file systems keep each machine's locks to itself. A container shares its host's.
    same_machine = writer.boot == reader.boot and (same_host or not same_pids)
    if is_locked is False and same_machine and writer.holds_lock:
        return False
    sees_process = same_machine and same_pids and reader.boot
    return _process_lives(attempt.pid, writer) if sees_process and attempt.pid else None


def _seconds_to_live(folder: Path, attempt: Attempt) -> float:
    """How much longer the attempt counts as alive without another beat."""
    silence = file_systems_time(folder) - _last_sign_of_life(folder, attempt)
    return _MISSED_BEATS * (attempt.heartbeat_seconds or INTERVAL) - silence


def _last_sign_of_life(folder: Path, attempt: Attempt) -> float:
    # Until the first beat, it was the writing of run.json.
    return last_beat(folder, attempt.number or 1) or info_path(folder).stat().st_mtime


def _process_lives(pid: int, writer: Writer) -> bool | None:
    """As Linux's /proc has it."""
    if (started := start_of(pid)) is None:
        # Some clusters hide other users' processes, and then root's first process too.
        return False if writer.user == this_process().user or start_of(1) is not None else None
    return started == writer.started  # The pid may have gone to another process since.


class Heartbeat:
    """Writes the time to one attempt's file, for readers that see neither its lock nor process.

    Machines disagree about the time, so the writer and the reader go by the file system's clock.
    """

    def __init__(self, folder: Path, attempt: int) -> None:
        self._path = _heartbeat_path(folder, attempt)
        self._clock_offset, self._has_beaten = 0.0, False

    def start(self) -> None:
        _pacemaker.get().add(self)

    def stop(self) -> None:
        _pacemaker.get().remove(self)
        if self._has_beaten:
            with suppress(OSError):
                self._path.unlink()

    def beat(self) -> None:
        self._has_beaten = True
        with suppress(OSError):
            offset = self._write()
            if abs(offset - self._clock_offset) > 1:
                self._clock_offset = offset
                self._write()

    def _write(self) -> float:
        """Returns how far the file system's clock is ahead of ours."""
        if not self._path.exists():
            self._path.parent.mkdir(exist_ok=True)  # But not the run's, if that was deleted.
            self._path.touch()
        # The time is in the content, since a copy of the run need not keep its files' times.
        # It is written in place, which needs no room on a full disk.
        with open(self._path, "r+b") as file:
            file.write(b"%020.3f\n" % (time.time() + self._clock_offset))
        return self._path.stat().st_mtime - time.time()


class _Pacemaker:
    """The one thread that has all of a process's heartbeats beat, for as long as there are any."""

    def __init__(self) -> None:
        self._beating: dict[int, weakref.ref[Heartbeat]] = {}
        self._has_thread = threading.Lock()

    def add(self, heartbeat: Heartbeat) -> None:
        self._beating[id(heartbeat)] = weakref.ref(heartbeat)
        if not self._has_thread.locked():
            start_thread(self._keep_beating, "heartbeat")

    def remove(self, heartbeat: Heartbeat) -> None:
        self._beating.pop(id(heartbeat), None)

    def beat_all(self) -> None:
        for key, reference in self._beating.copy().items():
            if heartbeat := reference():
                heartbeat.beat()
            elif self._beating.get(key) is reference:
                self._beating.pop(key, None)

    def _keep_beating(self) -> None:
        while self._beating and self._has_thread.acquire(blocking=False):
            try:
                while self._beating:
                    time.sleep(INTERVAL)
                    self.beat_all()
            finally:
                self._has_thread.release()


_pacemaker = PerProcess(_Pacemaker)


def last_beat(folder: Path, attempt: int) -> float | None:
    """When the attempt last lived, in seconds since 1970 by the file system's clock."""
    with suppress(OSError, ValueError):
        return float(read_whole(_heartbeat_path(folder, attempt)))
    return None


def file_systems_time(folder: Path) -> float:
    """Now, as a new file in the run would have it. Our own time if we may not write there."""
    with suppress(OSError):
        device, now = folder.stat().st_dev, time.monotonic()
        if device not in _clock_offsets or now - _clock_offsets[device][0] > _CLOCKS_DRIFT_AFTER:
            own = folder / BOOKKEEPING
            with tempfile.TemporaryFile(dir=own if own.is_dir() else folder) as probe:
                _clock_offsets[device] = now, os.fstat(probe.fileno()).st_mtime - time.time()
        return time.time() + _clock_offsets[device][1]
    return time.time()


def _heartbeat_path(folder: Path, attempt: int) -> Path:
    return folder / BOOKKEEPING / f"heartbeat-{attempt}"
