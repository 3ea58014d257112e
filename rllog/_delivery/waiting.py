"""Waiting for lanes: for as long as they make progress, or up to a deadline."""

import math
import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from time import monotonic

from .._store.positions import PositionTaken
from .._support.latch import Latch
from .._support.messages import explain, plural, warn
from .._support.nested import printable
from . import lane as lanes
from .lane import Lane

# A lane that has long been failing gets this long to try once more, so that a loop which
# flushes often is not held up each time.
_ONE_MORE_TRY = 0.1
_LAST_CALL = 0.25
_REPORT_EVERY = 5.0
_COMMAND_PATIENCE = 180.0

Progress = Callable[[int], None]
"""Is told now and then how many records are left."""


def wait_for(
    pending: Iterable[tuple[Lane, Latch]],
    timeout: float | None,
    *,
    after: Latch | None = None,
    until: Callable[[Lane], bool] | None = None,
    closing: bool = False,
) -> list[Lane]:
    """Wait for each lane's latch while the lane makes progress, or else until the timeout.

    Returns the lanes that are not done. `after` opens when the lanes have been given their work.
    `until` ends a wait early. `closing` gives a failing lane its full patience once more, and shows
    the progress of a long wait.
    """
    start = monotonic()
    if after:
        after.wait(min(lanes.DISK_PATIENCE, math.inf if timeout is None else timeout))
    earliest = start + (lanes.PATIENCE if closing else _ONE_MORE_TRY)
    next_report, pending = start + _REPORT_EVERY, list(pending)
    for lane, latch in pending:
        while not (latch.done or lane.finished.done or (until and until(lane))):
            now = monotonic()
            patient = max(earliest, now + lane.patience - lane.silence())
            if (remaining := (patient if timeout is None else start + timeout) - now) <= 0:
                break
            if closing and now > next_report and not lane.error:
                next_report = now + _REPORT_EVERY
                _report_progress(lane, now - start)
            latch.wait(min(remaining, 0.05))
    return [lane for lane, latch in pending if not latch.done]


def wait_with_progress(lane: Lane, latch: Latch, progress: Progress) -> bool:
    """For a command: nobody is training, so only a backend that fails is soon given up on."""

    def show(_: Lane) -> bool:
        progress(lane.undelivered())
        return isinstance(lane.error, PositionTaken)

    while wait_for([(lane, latch)], None, until=show):
        if lane.error or lane.finished.done or lane.silence() > _COMMAND_PATIENCE:
            return False
    return True


def _report_progress(lane: Lane, seconds: float) -> None:
    left = lane.undelivered()
    state = f"{plural(left, 'record')} to go" if left else "it is finishing"
    if not lane.is_local:
        with suppress(Exception):  # A signal handler may have interrupted another print.
            line = f"rllog: waiting for {lane.label} since {seconds:.0f} s; {state}."
            print(printable(line), file=sys.stderr, flush=True)


def give_up_on(late: list[Lane], seconds: float = _LAST_CALL) -> None:
    """A lane that is only slow gets a moment to note how far it came."""
    for lane in late:
        lane.give_up()
    wait_for([(lane, lane.finished) for lane in late], seconds)


def check_timeout(timeout: float | None) -> None:
    if timeout is not None and not (isinstance(timeout, int | float) and 0 <= timeout <= math.inf):
        raise ValueError(f"timeout is {timeout!r}. Pass a number of seconds, or None.")


def local_failure(late: Iterable[Lane]) -> OSError | None:
    """The error to raise if any of these lanes could not write its files."""
    for lane in late:
        error = lane.error
        if lane.is_local and isinstance(error, OSError) and not isinstance(error, PositionTaken):
            failure = OSError(
                f"rllog could not write {plural(lane.undelivered(), 'record')} to "
                f"{lane.logger.log_dir} ({lane.label}): {error}"
            )
            failure.errno, failure.__cause__ = error.errno, error
            return failure
    return None


def report_losses(lane: Lane, missed_by_all: dict[str, int]) -> int:
    """Warn of the records that did not reach a lane which has ended, and return how many."""
    causes = {
        **missed_by_all,
        "dropped from a full backlog": lane.dropped,
        "skipped after an error": lane.sender.skipped,
        "still waiting": lane.undelivered(),
    }
    last_error = f" Last error: {explain(lane.error)}" if lane.error else ""
    if total := sum(causes.values()):
        detail = ", ".join(f"{count:,} {cause}" for cause, count in causes.items() if count)
        later = " A resume or `rllog sync` sends those still waiting." if lane.can_go_on() else ""
        warn(
            f"rllog: {plural(total, 'record')} not delivered to {lane.label} ({detail})."
            f"{later}{last_error}"
        )
    elif lane.sender.given_up:
        warn(f"rllog: gave up waiting for {lane.label} to confirm its records.{last_error}")
    return total
