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
from .._support.process import at_fork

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


_dumps: "weakref.WeakSet[_Dump]" = weakref.WeakSet()
"""One while faulthandler is ours, and otherwise none."""
_paths: list[Path] = []
"""Faulthandler has one file for the process, so each open run has a hard link to it."""
_changing = threading.RLock()


def watch(path: Path) -> None:
    """If the process crashes before `forget`, `path` will have each thread's stack."""
    with _changing, suppress(OSError, RuntimeError, AttributeError):
        if _dumps and (linked := [other for other in _paths if other.exists()]):
            os.link(linked[0], path)
        # A JVM, for one, handles segfaults as part of its work.
        elif _dumps or not (faulthandler.is_enabled() or any(_handlers())):
            known = next(iter(_dumps), None)
            faulthandler.enable(dump := _Dump(path), all_threads=True)
            dump.handlers = known.handlers if known else _handlers()
            _dumps.add(dump)
        else:
            return
        _paths.append(path)


def forget(path: Path) -> None:
    with _changing:
        if path in _paths:
            _paths[:] = [other for other in _paths if other != path]
            if not _paths:
                _give_back()
            with suppress(OSError):
                path.unlink()


def _give_back() -> None:
    for dump in list(_dumps):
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


def _after_fork_in_child() -> None:
    # A worker's crash is not the end of the run.
    global _changing
    _changing = threading.RLock()
    _paths.clear()
    _give_back()


at_fork(after_in_child=_after_fork_in_child)
