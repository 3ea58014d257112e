"""Files and locks on Linux and macOS."""

import sys

assert sys.platform != "win32"

import fcntl
import os
from contextlib import suppress
from pathlib import Path
from typing import IO

# From macOS's <sys/fcntl.h>. Python does not name the second.
_F_FULLFSYNC, _F_BARRIERFSYNC = 51, 85


def take_lock(file: IO[bytes], shared: bool, wait: bool) -> bool | None:
    """Lock a file, in place of any lock that it has. None where the file system has no locks."""
    try:
        fcntl.flock(
            file, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | (0 if wait else fcntl.LOCK_NB)
        )
    except BlockingIOError:
        return False
    except OSError:
        return None
    return True


def unlock(file: IO[bytes]) -> None:
    """Closing is not enough while a forked child has the same file open."""
    with suppress(OSError):
        fcntl.flock(file, fcntl.LOCK_UN)


def sync_file(file: IO[bytes], only_in_order: bool = False) -> None:
    """Have what was written survive the loss of the machine.

    With `only_in_order` it is enough that no later write, such as a rename, survives without it.
    """
    if sys.platform == "darwin":
        # Its fsync leaves the data in the drive's cache. Not every file system has these two.
        for command in (_F_BARRIERFSYNC, _F_FULLFSYNC) if only_in_order else (_F_FULLFSYNC,):
            with suppress(OSError):
                fcntl.fcntl(file, command)
                return
    os.fsync(file.fileno())


def is_held_elsewhere(error: PermissionError, path: Path) -> bool:
    """Whether the cause may be that a program has `path` open. Here that stops nobody."""
    return False


def open_to_move(path: Path) -> None:
    """Raise `PermissionError` if a program that has the file open would stop a rename."""


def long_path(path: Path, room: int = 0) -> Path:
    """A spelling of `path` that the system takes, also with `room` more characters behind it."""
    return path
