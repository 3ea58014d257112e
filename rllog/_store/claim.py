"""Holding a run's folder against other processes."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import IO

from .._disk.layout import LOCK, holds_run
from .._support.locks import is_locked, lock, unlock
from .._support.platform import movable_opener
from .._support.process import close_private, opening_files, private_files
from .format import read_description

# `lock_state` takes the lock for an instant, which must not turn a resuming run away.
_PATIENCE = 0.3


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
        attempt = read_description(self.path).latest
        holder = f"process {attempt.pid} on {attempt.host}" if attempt.pid else "a live process"
        return RuntimeError(
            f"The run in {self.path} is held by {holder}. Close or end that first, or use "
            f"another exp_name. If this is another rank of the same job, pass rank= to set_adapter."
        )
