"""Opening a run again while this process still has it open, as a notebook's cell does."""

import builtins
import os
import sys
import threading
import weakref
from pathlib import Path
from traceback import walk_stack
from typing import NamedTuple

from .._support.messages import warn
from . import shutdown
from .owner import Settings
from .run import Run, open_runs

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep


class _Opening(NamedTuple):
    """The folder that a call asked for, before any number or timestamp, and where the call was."""

    wanted: Path
    call: tuple[int, str, int]


_openings: "weakref.WeakKeyDictionary[Run, _Opening]" = weakref.WeakKeyDictionary()


def open_run(settings: Settings, wanted: Path, writes: bool) -> Run:
    """Open a run, having dealt with any that an earlier such call has left open."""
    opening = _Opening(wanted, _call())
    left_open = {run: _openings[run] for run in open_runs[:] if run._owner and run in _openings}
    if settings.resume and writes:
        for run, earlier in left_open.items():
            if run.log_dir == settings.folder:
                _take_over(run, is_same_call=earlier.call == opening.call)
    new = Run._open(settings, writes)
    _openings[new] = opening
    twins = [run for run, earlier in left_open.items() if earlier.wanted == wanted]
    if twins and new._owner and not settings.resume and _is_interactive():
        warn(
            f"rllog: the earlier run {twins[-1].exp_name} is still open, and this is a new one, "
            f"{new.exp_name}. Close a run when you are done with it, or open it with resume=True "
            f"to go on with the same one."
        )
    return new


def _take_over(run: Run, is_same_call: bool) -> None:
    if not _is_interactive():
        # Elsewhere in a script, whoever opened it is probably still logging to it.
        if not is_same_call:
            raise RuntimeError(
                f"The run in {run.log_dir} is held by this process, which has opened it before. "
                f"Use that logger, which rllog.current() may give you, or close it first."
            )
        warn(f"rllog: {run.exp_name} was still open. The earlier logger is now closed.")
    shutdown.quietly(run._end, None, None)


def _is_interactive() -> bool:
    return hasattr(sys, "ps1") or hasattr(builtins, "get_ipython") or "marimo" in sys.modules


def _call() -> tuple[int, str, int]:
    """The thread, file and line from which rllog was called."""
    places = ((frame.f_code.co_filename, line) for frame, line in walk_stack(sys._getframe()))
    file, line = next((place for place in places if not place[0].startswith(_PACKAGE)), ("", 0))
    return threading.get_ident(), file, line
