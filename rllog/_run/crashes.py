"""Having faulthandler note where a segfault or an abort happened, unless the user has it in use."""

import ctypes
import faulthandler
import os
import signal
import threading
import weakref
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path

from .._support.platform import movable_opener

_NAMES = ("SIGSEGV", "SIGFPE", "SIGABRT", "SIGBUS", "SIGILL")
_SIGNALS = [getattr(signal, name) for name in _NAMES if hasattr(signal, name)]
_STDERR = 2


class _Dump:
    """The file to dump to. Only faulthandler holds it, so it dies when the user gives another."""

    def __init__(self, path: Path) -> None:
        self._descriptor = movable_opener(str(path), os.O_WRONLY | os.O_CREAT | os.O_APPEND)
        weakref.finalize(self, os.close, self._descriptor).atexit = False
        self.handlers: list[int | None] = []
        """The signal handlers that faulthandler has installed."""

    def fileno(self) -> int:
        return self._descriptor

    def flush(self) -> None:
        pass


class CrashFiles:
    """The files that get each thread's stack if the process crashes, one for each open run."""

    def __init__(self) -> None:
        self._dumps: weakref.WeakSet[_Dump] = weakref.WeakSet()
        """One while faulthandler is ours, and otherwise none."""
        self._paths: list[Path] = []
        """Faulthandler has one file for the process, so each of these is a hard link to it."""
        self._changing = threading.RLock()

    def watch(self, path: Path) -> None:
        with self._changing, suppress(OSError, RuntimeError, AttributeError):
            if self._dumps and (linked := [other for other in self._paths if other.exists()]):
                os.link(linked[0], path)
            # A JVM, for one, handles segfaults as part of its work.
            elif self._dumps or not (faulthandler.is_enabled() or any(_handlers())):
                known = next(iter(self._dumps), None)
                faulthandler.enable(dump := _Dump(path), all_threads=True)
                dump.handlers = known.handlers if known else _handlers()
                self._dumps.add(dump)
            else:
                return
            self._paths.append(path)

    def forget(self, path: Path) -> None:
        with self._changing:
            if path in self._paths:
                self._paths = [other for other in self._paths if other != path]
                if not self._paths:
                    self._give_back()
                with suppress(OSError):
                    path.unlink()

    def leave_to_parent(self) -> None:
        """In a forked child, whose crash is not the end of the run."""
        self._changing, self._paths = threading.RLock(), []
        self._give_back()

    def _give_back(self) -> None:
        for dump in list(self._dumps):
            with suppress(OSError, RuntimeError):
                if dump.handlers == _handlers():
                    faulthandler.disable()
                else:  # That would also remove the handlers that a library has installed since.
                    faulthandler.enable(_STDERR)


def _handlers() -> list[int | None]:
    """Their addresses. `signal.getsignal` does not know of those that C code installs."""
    return list(map(_handler_getter(), _SIGNALS))


@cache
def _handler_getter() -> Callable[[int], int | None]:
    return ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_int)(("PyOS_getsig", ctypes.pythonapi))
