"""Finding out whether the program ended well, and if not, why."""

import signal
import sys
import threading
import weakref
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from traceback import StackSummary, format_exception, walk_stack, walk_tb
from types import FrameType, TracebackType
from typing import TypeAlias

from .._store.attempts import Failure
from .._store.format import Status

Ending: TypeAlias = Status | Failure
"""How a run is being closed: FINISHED by the program, EXITED as that ends, or for a failure."""


def ending_by(error: BaseException) -> Ending:
    """How a run ends that is closed while this exception passes."""
    return failure(error) or (Status.EXITED if _is_from_signal_handler(error) else Status.FINISHED)


def _is_from_signal_handler(error: BaseException) -> bool:
    """A job that answers its preemption with `sys.exit(0)` has not finished."""
    handlers = map(signal.getsignal, signal.valid_signals())
    functions = (one.func if isinstance(one, partial) else one for one in handlers)
    codes = {getattr(function, "__code__", None) for function in functions}
    return any(frame.f_code in codes for frame, _ in walk_tb(error.__traceback__))


def failure(error: BaseException | None) -> Failure | None:
    """None unless `error` means that the run did not finish."""
    if not isinstance(error, SystemExit):
        return None if error is None else Failure(type(error).__name__, None, _traceback(error))
    if error.code in (None, 0):
        return None
    # submitit requeues a job from a signal handler, and then exits with a status that says nothing.
    frames = [frame for frame, _ in walk_tb(error.__traceback__)]
    for frame in frames:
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
    """Where the main thread is at a signal. Its source is read only once that is called."""
    main = sys._current_frames().get(threading.main_thread().ident or 0)
    frames = [frame for frame, _ in walk_stack(main)] if main else []
    while frames and str(frames[0].f_globals.get("__name__")).startswith(f"{__package__}."):
        del frames[0]
    places = [(f.f_code.co_filename, f.f_lineno, f.f_code.co_name, None) for f in frames[::-1]]
    return lambda: "".join(
        ["Stack at the signal (most recent call last):\n", *StackSummary.from_list(places).format()]
    )


def fatal_exception(stale: BaseException | None) -> BaseException | None:
    """For an exit handler: what is ending the process. `stale` is an earlier `sys.last_value`."""
    uncaught: BaseException | None = getattr(sys, "last_value", None)
    if uncaught is not stale and not hasattr(sys, "ps1"):
        return uncaught
    return sys.exc_info()[1]  # In a multiprocessing child the exception is still in flight.


class _Mark(str):
    """Lives as long as one exception. It is pickled along with that as plain text."""

    def __reduce__(self) -> tuple[type[str], tuple[()]]:
        return str, ()


def watch_if_fatal(error: BaseException) -> tuple[object, Callable[[], bool]]:
    """An object that dies with this exception, and a test of whether that is ending the process."""
    # An exception is marked and not kept, since its frames may hold a GPU's worth of tensors.
    vars(error).setdefault("_rllog_marks", []).append(mark := _Mark())
    ours = weakref.ref(mark)
    return mark, lambda: any(
        one is ours() for one in getattr(fatal_exception(None), "_rllog_marks", ())
    )
