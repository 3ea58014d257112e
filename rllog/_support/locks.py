"""Advisory locks on files, which the system drops when a process dies."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from .platform import take_lock
from .platform import unlock as unlock


def lock(file: IO[bytes], shared: bool = False, patience: float | None = None) -> bool:
    """Take an advisory lock. False if another holds it for longer than `patience`."""
    deadline = time.monotonic() + (patience or 0)
    # None: some cluster file systems have no locks. Logging there beats refusing to.
    while take_lock(file, shared, wait=patience is None) is False:
        if time.monotonic() >= deadline:
            return False
        time.sleep(0.01)
    return True


def is_locked(file: IO[bytes]) -> bool | None:
    """Whether another holds a lock on the file. None where the file system can't tell."""
    try:
        if (taken := take_lock(file, shared=False, wait=False)) is not None:
            return not taken
        # NFS gives no exclusive lock on a file that is open only for reading.
        return True if take_lock(file, shared=True, wait=False) is False else None
    finally:
        unlock(file)


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Wait for the lock on a file that is there for no other purpose, and hold it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with open(path, "ab") as file:
        lock(file)
        try:
            yield
        finally:
            unlock(file)
