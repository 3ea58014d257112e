"""All that rllog does to the user's process while a run is open, and undoes after the last.

| When | What | Unless |
|---|---|---|
| Exit | Closes the runs, once multiprocessing has joined its workers | |
| SIGTERM, Ctrl-Break | Closes the runs, then dies of the signal | It has a handler already |
| A segfault or an abort | `faulthandler` writes the stacks to the run | Something handles those |
| A fork | The child gets none of these hooks, and its runs log to the parent | |
"""

import _thread
import ctypes
import faulthandler
import os
import signal
import sys
import threading
import weakref
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from multiprocessing.util import Finalize
from pathlib import Path
from time import monotonic, sleep
from types import FrameType
from typing import NamedTuple, Protocol

from .._store.attempts import Failure
from .._store.format import Status
from .._support.messages import warn
from .._support.platform import (
    STOP_SIGNALS,
    block_signals,
    die_of,
    movable_opener,
    watch_stop_signals,
)
from .._support.process import at_fork
from .ending import Ending, failure, fatal_exception, watch_if_fatal

STORE_SECONDS, BACKEND_SECONDS = 20.0, 5.0
"""How long after a SIGTERM we wait for the store, and for the others. Slurm allows 30 in all."""
_MAIN_THREAD_GRACE = 0.25
_EXIT_PRIORITY, _LAST_PRIORITY = -50, -51
_NAMES = ("SIGSEGV", "SIGFPE", "SIGABRT", "SIGBUS", "SIGILL")
_SIGNALS = [getattr(signal, name) for name in _NAMES if hasattr(signal, name)]
_STDERR = 2


class Closable(Protocol):
    """What the hooks need of a run's owner."""

    def stop(self, ending: Ending) -> object: ...
    def await_store(self, timeout: float) -> None: ...
    def flush(self, timeout: float | None) -> None: ...
    def close(self, timeout: float | None, ending: Ending) -> None: ...
    def expect_workers(self) -> None: ...


class Inheritable(Protocol):
    """What the hooks need of a run, open or not."""

    def _after_fork_in_child(self) -> None: ...


class _Watch(NamedTuple):
    """What was installed for one owner."""

    at_exit: Finalize
    handles_sigterm: bool


class ProcessHooks:
    """Installs the hooks for the first run that opens, and takes them out after the last."""

    def __init__(self) -> None:
        self.crash_files = CrashFiles()
        self._watched: dict[Closable, _Watch] = {}
        self._runs: weakref.WeakSet[Inheritable] = weakref.WeakSet()
        self._forking = threading.local()
        self._closer: dict[None, int] = {}
        """The thread that is closing the runs for a stop signal, once there is one."""
        at_fork(
            before=self._before_fork,
            after_in_parent=self._unblock_signals,
            after_in_child=self._after_fork_in_child,
        )

    def watch(self, owner: Closable, handle_sigterm: bool) -> None:
        """Have the run closed when the process ends, however it ends."""
        # Not atexit. This runs after multiprocessing has joined workers that may still be logging,
        # and also where the owner is itself a forked child.
        arguments = owner, getattr(sys, "last_value", None)
        at_exit = Finalize(None, _close_at_exit, arguments, exitpriority=_EXIT_PRIORITY)
        self._watched[owner] = _Watch(at_exit, handle_sigterm)
        if handle_sigterm and _in_main_thread():
            for number in STOP_SIGNALS:
                if signal.getsignal(number) is signal.SIG_DFL:
                    signal.signal(number, self._on_stop_signal)
            if self._handled_signals():
                watch_stop_signals(self._on_watching_thread)

    def forget(self, owner: Closable) -> None:
        if watch := self._watched.pop(owner, None):
            watch.at_exit.cancel()
        is_needed = self._closer or any(one.handles_sigterm for one in [*self._watched.values()])
        if not is_needed and _in_main_thread():
            self._restore_signals()

    def follow_forks(self, run: Inheritable) -> None:
        """Have the run told when it finds itself in a forked child."""
        self._runs.add(run)

    def if_fatal(self, error: BaseException, then: Callable[[Failure], None]) -> None:
        """If this exception, which is being handled, goes on to end the process, say so at exit."""
        if (how := failure(error)) and error.__traceback__:
            mark, was_fatal = watch_if_fatal(error)
            # This is also called, and lets go of the run, once the exception is no more.
            Finalize(mark, lambda: then(how) if was_fatal() else None, exitpriority=_LAST_PRIORITY)

    def _on_watching_thread(self, number: int) -> None:
        """Stand in for a main thread that does not react to the signal, as when it hangs in C."""
        if number in self._handled_signals():
            if number != signal.SIGTERM:  # Ctrl-Break reaches only this thread.
                _thread.interrupt_main(signal.Signals(number))
            sleep(_MAIN_THREAD_GRACE)
            self._on_stop_signal(number, None)

    def _on_stop_signal(self, number: int, frame: FrameType | None) -> None:
        owners, start, how = list(self._watched), monotonic(), Failure(signal.Signals(number).name)

        def left_of(seconds: float) -> float:
            return max(start + seconds - monotonic(), 0.0)

        if number not in self._handled_signals():
            # A later handler, such as Lightning's, calls this one and has its own way to stop.
            for owner in owners:
                owner.await_store(left_of(STORE_SECONDS))
            for owner in owners:
                quietly(owner.flush, left_of(BACKEND_SECONDS))
            return
        try:
            if self._closer.setdefault(None, threading.get_ident()) != threading.get_ident():
                sleep(left_of(STORE_SECONDS + BACKEND_SECONDS))  # That thread ends the process.
                return
            for owner in owners:
                owner.stop(how)
            for owner in owners:
                owner.await_store(left_of(STORE_SECONDS))
            for owner in owners:
                quietly(owner.close, left_of(BACKEND_SECONDS), how)
        finally:
            die_of(number)

    def _handled_signals(self) -> list[int]:
        return [one for one in STOP_SIGNALS if signal.getsignal(one) == self._on_stop_signal]

    def _restore_signals(self) -> None:
        watch_stop_signals(None)
        for number in self._handled_signals():
            signal.signal(number, signal.SIG_DFL)

    def _before_fork(self) -> None:
        for owner in list(self._watched):
            owner.expect_workers()
        # A SIGTERM that reached our handler in a new child would be forgotten, and it live on.
        numbers = self._handled_signals()
        self._forking.unblock = block_signals(numbers) if numbers else None

    def _unblock_signals(self) -> None:
        if unblock := getattr(self._forking, "unblock", None):
            unblock()

    def _after_fork_in_child(self) -> None:
        self._watched.clear()
        self._closer.clear()
        self._restore_signals()
        self._unblock_signals()
        self.crash_files.leave_to_parent()
        for run in list(self._runs):
            run._after_fork_in_child()


def quietly(action: Callable[..., None], *arguments: object) -> None:
    """Call it, and only warn of an `OSError`: raising would hide another or change the status."""
    try:
        action(*arguments)
    except OSError as error:
        warn(str(error))


def _close_at_exit(owner: Closable, stale: BaseException | None) -> None:
    uncaught = fatal_exception(stale)
    quietly(owner.close, None, failure(uncaught) or Status.EXITED)
    if isinstance(uncaught, KeyboardInterrupt):
        # Any `exec` since the Ctrl-C, as in an import, has made CPython forget to die of SIGINT.
        with suppress(KeyboardInterrupt):
            exec("raise KeyboardInterrupt")


def _in_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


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


hooks = ProcessHooks()
