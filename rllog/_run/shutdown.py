"""Closing the open runs when the process ends, however it ends."""

import _thread
import signal
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.util import Finalize
from time import monotonic, sleep
from types import FrameType
from typing import Protocol

from .._store.run_file import Failure
from .._support.messages import warn
from .._support.platform import STOP_SIGNALS, block_signals, die_of, watch_console
from .._support.process import at_fork
from .ending import failure, fatal_exception, unwatch_exits, watch_exits

STORE_SECONDS, BACKEND_SECONDS = 20.0, 5.0
"""How long after a SIGTERM we wait for the store, and for the others. Slurm allows 30 in all."""

_MAIN_THREAD_GRACE = 0.25


class Closable(Protocol):
    """What this module needs of a run's owner."""

    def stop(self, failure: Failure | None) -> object: ...
    def await_store(self, timeout: float) -> None: ...
    def flush(self, timeout: float | None) -> None: ...
    def close(self, timeout: float | None, failure: Failure | None) -> None: ...


_watched: dict[Closable, tuple[Finalize, bool]] = {}
_forking = threading.local()
_closer: dict[None, int] = {}
"""The thread that is closing the runs for a stop signal, once there is one."""


def watch(run: Closable, handle_sigterm: bool) -> None:
    # Not atexit. This runs after multiprocessing has joined workers that may still be logging,
    # and also where the owner is itself a forked child.
    stale = getattr(sys, "last_value", None)
    finalizer = Finalize(None, _close_at_exit, (run, stale), exitpriority=-50)
    _watched[run] = finalizer, handle_sigterm
    watch_exits()
    if handle_sigterm and _in_main_thread():
        for number in STOP_SIGNALS:
            if signal.getsignal(number) is signal.SIG_DFL:
                signal.signal(number, _on_stop_signal)
        watch_console(_on_console_thread)


def forget(run: Closable) -> None:
    if entry := _watched.pop(run, None):
        entry[0].cancel()
    if not _watched:
        unwatch_exits()
    if not (_closer or any(wants for _, wants in [*_watched.values()])):
        _uninstall()


def quietly(action: Callable[..., None], *arguments: object) -> None:
    """Where raising would hide another exception or change the exit status."""
    try:
        action(*arguments)
    except OSError as error:
        warn(str(error))


def _close_at_exit(run: Closable, stale: BaseException | None) -> None:
    uncaught = fatal_exception(stale)
    quietly(run.close, None, failure(uncaught))
    if isinstance(uncaught, KeyboardInterrupt):
        # Any `exec` since the Ctrl-C, as in an import, has made CPython forget to die of SIGINT.
        with suppress(KeyboardInterrupt):
            exec("raise KeyboardInterrupt")


def _on_console_thread(number: int) -> None:
    """Ctrl-Break ends no wait of the main thread, so this one stands in if that does not react."""
    if number in _installed():
        _thread.interrupt_main(signal.Signals(number))
        sleep(_MAIN_THREAD_GRACE)
        _on_stop_signal(number, None)


def _on_stop_signal(number: int, frame: FrameType | None) -> None:
    runs, start, failure = list(_watched), monotonic(), Failure(signal.Signals(number).name)

    def left_of(seconds: float) -> float:
        return max(start + seconds - monotonic(), 0.0)

    if number not in _installed():
        # A later handler, such as Lightning's, calls this one and has its own way to stop.
        for run in runs:
            run.await_store(left_of(STORE_SECONDS))
        for run in runs:
            quietly(run.flush, left_of(BACKEND_SECONDS))
        return
    try:
        if _closer.setdefault(None, threading.get_ident()) != threading.get_ident():
            sleep(left_of(STORE_SECONDS + BACKEND_SECONDS))  # The other thread ends the process.
            return
        for run in runs:
            run.stop(failure)
        for run in runs:
            run.await_store(left_of(STORE_SECONDS))
        for run in runs:
            quietly(run.close, left_of(BACKEND_SECONDS), failure)
    finally:
        die_of(number)


def _installed() -> list[int]:
    return [number for number in STOP_SIGNALS if signal.getsignal(number) is _on_stop_signal]


def _uninstall() -> None:
    if _in_main_thread():
        watch_console(None)
        for number in _installed():
            signal.signal(number, signal.SIG_DFL)


def _in_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


def _before_fork() -> None:
    # A SIGTERM that reached our handler in a new child would be forgotten, and the child live on.
    _forking.unblock = block_signals(numbers) if (numbers := _installed()) else None


def _after_fork() -> None:
    if unblock := getattr(_forking, "unblock", None):
        unblock()


def _after_fork_in_child() -> None:
    _watched.clear()
    _closer.clear()
    unwatch_exits()
    for number in _installed():
        signal.signal(number, signal.SIG_DFL)
    _after_fork()


at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork_in_child)
