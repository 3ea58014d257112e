"""Finding out whether the program ended well, and if not, why."""

import builtins
import dis
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from traceback import StackSummary, format_exception, walk_stack, walk_tb
from types import FrameType, TracebackType
from typing import Any, NoReturn

from .._store.attempts import Failure

_EXITS = ((sys, "exit"), (builtins, "exit"), (builtins, "quit"))
_latest_exit: dict[SystemExit, list[FrameType]] = {}
"""The main thread's last call of `sys.exit`, with the frames that it was made from."""


def failure(error: BaseException | None) -> Failure | None:
    """None unless `error` means that the run did not finish."""
    if not isinstance(error, SystemExit):
        return None if error is None else Failure(type(error).__name__, None, _traceback(error))
    if error.code in (None, 0):
        return None
    # submitit requeues a job from a signal handler, and then exits with a status that says nothing.
    frames = [frame for frame, _ in walk_tb(error.__traceback__)]
    for frame in (*frames, *_latest_exit.get(error, ())):
        in_submitit = str(frame.f_globals.get("__name__")).startswith("submitit.")
        if in_submitit and "requeue" in frame.f_code.co_name:
            return Failure(type(error).__name__, "requeued by submitit", _traceback(error))
    status = int(error.code) if isinstance(error.code, int) else 1
    return Failure(type(error).__name__, f"exit status {status}", _traceback(error))


def _traceback(error: BaseException) -> str | None:
    with suppress(Exception):  # An exception's own methods may raise.
        # Until it is past a `with` or a `finally`, it has only the frames from there on.
        caught_in = error.__traceback__ and error.__traceback__.tb_frame
        if not (caught_in and caught_in.f_back and caught_in in _frames_of_this_thread()):
            return "".join(format_exception(error))
        whole = error.__traceback__
        for frame, line in walk_stack(caught_in.f_back):
            whole = TracebackType(whole, frame, frame.f_lasti, line or 0)
        return "".join(format_exception(type(error), error, whole))
    return None


def _frames_of_this_thread() -> list[FrameType]:
    return [frame for frame, _ in walk_stack(sys._getframe())]


def interrupted_at() -> Callable[[], str]:
    """For a signal handler: where the program was. Its source is read only once that is called."""
    frames = _frames_of_this_thread()
    while frames and str(frames[0].f_globals.get("__name__")).startswith(f"{__package__}."):
        del frames[0]
    places = [(f.f_code.co_filename, f.f_lineno, f.f_code.co_name, None) for f in frames[::-1]]
    return lambda: "".join(
        ["Stack at the signal (most recent call last):\n", *StackSummary.from_list(places).format()]
    )


class _WatchedExit:
    """Stands in for `sys.exit` or `exit`: Python does not tell exit handlers the status."""

    def __init__(self, original: Callable[..., NoReturn]) -> None:
        self.__wrapped__ = original

    def __call__(self, *arguments: Any, **keywords: Any) -> NoReturn:
        try:
            self.__wrapped__(*arguments, **keywords)
        except SystemExit as leaving:
            # A thread's exit ends only that thread, and must not displace the main one's.
            if threading.current_thread() is threading.main_thread():
                _latest_exit.clear()
                _latest_exit[leaving] = [frame for frame, _ in walk_stack(sys._getframe())]
            raise


def watch_exits() -> None:
    if hasattr(sys, "ps1") or hasattr(builtins, "get_ipython"):  # There, exiting is no failure.
        return
    for module, name in _EXITS:
        if (current := getattr(module, name, None)) and not isinstance(current, _WatchedExit):
            setattr(module, name, _WatchedExit(current))


def unwatch_exits() -> None:
    for module, name in _EXITS:
        if isinstance(current := getattr(module, name, None), _WatchedExit):
            setattr(module, name, current.__wrapped__)


def fatal_exception(stale: BaseException | None) -> BaseException | None:
    """For an exit handler: what is ending the process. `stale` is an earlier `sys.last_value`."""
    uncaught: BaseException | None = getattr(sys, "last_value", None)
    if uncaught is not stale and not hasattr(sys, "ps1"):
        return uncaught
    for leaving, frames in _latest_exit.items():
        if not any(map(_has_returned, frames)):  # Else it was caught.
            return sys.exc_info()[1] or leaving
    return sys.exc_info()[1]  # In a multiprocessing child the exception is still in flight.


def watch_if_fatal(error: BaseException) -> Callable[[], bool]:
    """A test, for an exit handler, of whether this exception in flight has ended the process."""
    # An exception is marked and not kept, since its frames may hold a GPU's worth of tensors.
    mark, frames = object(), []
    vars(error).setdefault("_rllog_marks", []).append(id(mark))
    if isinstance(error, SystemExit) and error.__traceback__:
        frames = [frame for frame, _ in walk_stack(error.__traceback__.tb_frame)]

    def was_fatal() -> bool:
        marks = getattr(fatal_exception(None), "_rllog_marks", ())
        return id(mark) in marks or (bool(frames) and not any(map(_has_returned, frames)))

    return was_fatal


def _has_returned(frame: FrameType) -> bool:
    return dis.opname[frame.f_code.co_code[frame.f_lasti]].startswith("RETURN")
