"""Files, locks, names, processes and signals on Linux and macOS."""

import sys

assert sys.platform != "win32"

import ctypes
import faulthandler
import fcntl
import os
import signal
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import IO

from ..threads import start_thread

# From macOS's <sys/fcntl.h>. Python does not name the second.
_F_FULLFSYNC, _F_BARRIERFSYNC = 51, 85

STOP_SIGNALS: tuple[int, ...] = (signal.SIGTERM,)
"""Those that ask a process to end, and by default end it at once."""
_alarm_pipes: dict[int, tuple[int, int]] = {}
"""By the process that made it: the pipe to which `faulthandler` writes at a SIGTERM."""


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
    """Give up a file's lock. Closing is not enough while a forked child has the file open."""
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


def movable_opener(path: str, flags: int) -> int:
    """An `opener` for a file that is only locked, and can be renamed or deleted while open."""
    return os.open(path, flags, 0o666)


def long_path(path: Path, room: int = 0) -> Path:
    """A spelling of `path` that the system takes, also with `room` more characters behind it."""
    return path


def long_tree(root: Path) -> Path:
    """A spelling of `root` by which the system reaches all that is below it."""
    return root


def name_fault(name: str) -> str | None:
    """What this system has against a file or folder of that name, if anything."""
    return "it has a '/'" if "/" in name else None


def check_private(folder: Path) -> None:
    """Refuse another user's folder. Once one in /tmp is gone, anybody can make one of its name."""
    if os.geteuid() not in (folder.lstat().st_uid, 0):
        raise PermissionError(f"{folder} belongs to another user")


def is_alive(pid: int) -> bool:
    """Whether this user has a process of that id."""
    with suppress(OSError, OverflowError):
        os.kill(pid, 0)
        return True
    return False


def die_of(number: int) -> None:
    """End the process as the signal would have without a handler."""
    ctypes.pythonapi.PyOS_setsig(number, None)  # `signal.signal` is for the main thread only.
    os.kill(os.getpid(), number)
    if os.getpid() == 1:  # A container's first process ignores the default action.
        os._exit(128 + number)


def block_signals(numbers: Iterable[int]) -> Callable[[], object]:
    """Hold these back from this thread, until what is returned is called."""
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, numbers)
    return lambda: signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def watch_stop_signals(on_stop: Callable[[int], None] | None) -> None:
    """Have another thread call `on_stop(signal)` too, in case the main one is stuck. None undoes.

    Call it on the main thread, after the signal's handler has been installed.
    """
    if _alarm_pipes:
        handler = signal.getsignal(signal.SIGTERM)
        faulthandler.unregister(signal.SIGTERM)  # This puts back a handler that may be outdated.
        if handler is not None:
            signal.signal(signal.SIGTERM, handler)
        maker, (reading, writing) = _alarm_pipes.popitem()
        os.close(writing)
        if maker != os.getpid():  # A forked child has no thread to close it.
            os.close(reading)
    if on_stop:
        reading, writing = _alarm_pipes[os.getpid()] = os.pipe()
        os.set_blocking(writing, False)
        # Python runs its handlers only between two bytecodes. This one is in C, and runs at once.
        faulthandler.register(signal.SIGTERM, writing, all_threads=False, chain=True)
        start_thread(lambda: _await_alarms(reading, on_stop), "sigterm")


def _await_alarms(pipe: int, on_stop: Callable[[int], None]) -> None:
    with suppress(OSError):  # The program may have closed every descriptor, as a daemon does.
        while os.read(pipe, 65536):
            on_stop(signal.SIGTERM)
        os.close(pipe)
