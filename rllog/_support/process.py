"""Keeping rllog's own state sound across a fork, or an import on another thread.

None of this shows in the user's program. What does is in `_run/hooks.py`.
"""

import importlib
import logging  # noqa: F401
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from time import monotonic
from typing import Any, Generic, Protocol, TypeVar

from .latch import Latch

_FORK_PATIENCE = 10.0
_T = TypeVar("_T")
_forks = 0
"""How many forks lie between this process and the one that imported this module."""


class Switch:
    """Set by `rllog.disable()` and `rllog.enable()`."""

    on = True


def at_fork(**hooks: Callable[[], Any]) -> None:
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(**hooks)


class PerProcess(Generic[_T]):
    """State that a forked child starts afresh, such as a lock or the work of a thread."""

    def __init__(self, make: Callable[[], _T]) -> None:
        self._make = make
        self._values: dict[int, _T] = {}

    def get(self) -> _T:
        if _forks not in self._values:
            self._values.setdefault(_forks, self._make())
        return self._values[_forks]


_holding_off_fork: PerProcess[dict[Latch, float]] = PerProcess(dict)


def finish_before_fork(done: Latch, seconds: float) -> None:
    """Have a fork within so many seconds from now wait for `done`."""
    deadlines = _holding_off_fork.get()
    for latch in [latch for latch in [*deadlines] if latch.done]:
        deadlines.pop(latch, None)
    deadlines[done] = monotonic() + seconds


def _fork_guard() -> threading.RLock:
    """A lock that holds off `fork` while a thread is at a point that a child must not inherit."""
    lock = threading.RLock()

    def release() -> None:
        with suppress(RuntimeError):
            lock.release()

    # Fork hooks run last to first, so `logging` is imported before ours are added: the thread that
    # we wait for may need its lock. The timeout is for the lock of any later hook.
    at_fork(before=lambda: lock.acquire(timeout=_FORK_PATIENCE), after_in_parent=release)
    at_fork(after_in_child=getattr(lock, "_at_fork_reinit", release))
    return lock


class _Closable(Protocol):
    """A file or a socket."""

    def close(self) -> object: ...


private_files: set[_Closable] = set()
"""Unbuffered files and sockets that a forked child closes. Open them under `opening_files`."""

opening_files = _fork_guard()
importing = _fork_guard()


def close_private(file: _Closable) -> None:
    with opening_files:
        private_files.discard(file)
        file.close()


def _before_fork() -> None:
    for done, deadline in _holding_off_fork.get().copy().items():
        done.wait(deadline - monotonic())


def _after_fork_in_child() -> None:
    global _forks
    _forks += 1
    while private_files:
        private_files.pop().close()


at_fork(before=_before_fork, after_in_child=_after_fork_in_child)
_starting_to_print = _fork_guard()  # A fork takes it before it waits, so no print slips in.


@contextmanager
def printing() -> Iterator[None]:
    """For our threads: a child forked in mid-print would hang on the lock of that stream.

    It is no lock itself, since a logging handler that holds one of its own may cause a warning.
    """
    done = Latch()
    with _starting_to_print:
        finish_before_fork(done, _FORK_PATIENCE)
    try:
        yield
    finally:
        done.open()


def load(module: str) -> Any:
    """Import from any thread. A child forked in mid-import would hang on that module's lock."""
    with importing:
        return importlib.import_module(module)


def require(module: str, purpose: str, extra: str | None = None) -> Any:
    """Import an optional dependency, or say how to install it."""
    try:
        return load(module)
    except ModuleNotFoundError as error:
        package = module.partition(".")[0]
        if (error.name or "").partition(".")[0] != package:
            raise
        target = f'"rllog[{extra}]"' if extra else package.replace("_", "-")
        raise ImportError(
            f"{purpose} needs {package}. Install it with: pip install {target}"
        ) from None
