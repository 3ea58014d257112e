"""The calls to one backend: trying again, skipping what it refuses, and flushing."""

import threading
from collections.abc import Callable
from contextlib import suppress
from enum import IntEnum
from time import monotonic
from typing import NoReturn, TypeVar

from .._backend import Refused, RunInfo
from .._records.kinds import Record
from .._store.format import Status
from .._support.latch import Latch
from .._support.messages import WarnOnce, explain, warn
from .._support.threads import this_thread
from . import backlog
from .backend import POINTS_PER_CALL, Backend

_FIRST_RETRY, _LAST_RETRY, _CLOSING_RETRY = 0.05, 5.0, 0.5
_LOCAL_FLUSH_INTERVAL, _FLUSH_INTERVAL = 0.02, 1.0
_NEW_OUTAGE_AFTER = 600.0
_T = TypeVar("_T")


class GivenUp(BaseException):
    """Nobody waits for this backend any more, or it can take nothing more."""


def is_outage(error: BaseException) -> bool:
    """Whether trying again may help. The HTTP errors of requests and urllib are OSErrors too."""
    status = _http_status(error)
    return isinstance(error, OSError) and (status in (408, 429) or not 400 <= status < 500)


def _http_status(error: BaseException) -> int:
    status = getattr(getattr(error, "response", None), "status_code", getattr(error, "code", None))
    return status if isinstance(error, OSError) and isinstance(status, int) else 0


class Phase(IntEnum):
    """Where a sender is in its life. It only ever moves on."""

    RUNNING = 0
    CLOSING = 1
    """No more work is coming."""
    GIVEN_UP = 2


class Sender:
    """Makes the calls to one backend, on that backend's thread.

    Other threads may read its counts and errors, and call `move_on` and `hurry`.
    """

    def __init__(
        self,
        label: str,
        backend: Backend,
        on_flushed: Callable[[], None],
        between_calls: Callable[[], None],
        is_taken_over: Callable[[], bool],
    ) -> None:
        self.label, self.backend = label, backend
        self._on_flushed, self._between_calls = on_flushed, between_calls
        self._is_taken_over = is_taken_over
        self.pulse = this_thread.pulse
        self.written = self.unconfirmed = self.skipped = 0
        self.call_error: BaseException | None = None
        self.flush_error: OSError | None = None
        self._phases = [Phase.RUNNING]  # Appending needs no lock, and can undo no later phase.
        self._is_open = self._dirty = False
        self._hurry = threading.Event()
        self._barriers: list[Latch] = []
        self._unflushed_bytes = 0
        self._flush_due, self._flush_backoff = 0.0, _FIRST_RETRY
        self._failed_at: dict[type, float] = {}
        self._warn_once = WarnOnce()

    @property
    def phase(self) -> Phase:
        return max(self._phases)

    @property
    def given_up(self) -> bool:
        return self.phase is Phase.GIVEN_UP

    @property
    def error(self) -> BaseException | None:
        return self.call_error or self.flush_error

    def move_on(self, phase: Phase) -> None:
        self._phases.append(phase)
        self.hurry()

    def hurry(self) -> None:
        """Cut the pause before the next try short."""
        self._hurry.set()

    def open(self, run: RunInfo) -> None:
        self.call(self.backend.open, run)
        self._is_open = True

    def give_way(self) -> None:
        """Let other work use the backend's thread for a moment."""
        if self._is_open:
            self._between_calls()

    def flush_after_giving_up(self) -> None:
        """Try once to deliver what the backend has taken already."""
        if self.given_up and self._is_open:
            with suppress(GivenUp):
                self.flush()

    def finish(self, status: Status) -> bool:
        """Close the backend. Says whether it has confirmed all that it took."""
        if self._is_taken_over():
            if not self.backend.traits.local:  # Closing one that is would flush it.
                self.backend.finish(Status.RUNNING)
            return False
        with self.backend.locked():
            self.backend.finish(status)
        if confirmed := self._is_open and not self.flush_error:
            self.unconfirmed = 0
        return confirmed

    def note_failed_close(self, error: BaseException) -> None:
        if not self.given_up:
            self.call_error = error
            warn(f"rllog: {self.label} failed to close ({explain(error)}).")

    def call(self, method: Callable[..., _T], *arguments: object) -> _T:
        """Try until the outage is over. Any other error is raised."""
        backoff = _FIRST_RETRY
        while not self.given_up:
            self._stop_if_taken_over()
            try:
                with self.backend.locked():
                    result = method(*arguments)
            except BaseException as error:  # A plugin's sys.exit() must not end this thread.
                if not is_outage(error):
                    self._answered()
                    self._stop_if_final(error)
                    raise
                self.call_error = error
                self._report_outage(error)
            else:
                self._answered()
                return result
            if self.unconfirmed or self._dirty:  # What came before may still get through.
                self.flush_if_due()
            self._pause(backoff)
            backoff = self._longer(backoff)
        raise GivenUp

    def ask(self, method: Callable[..., _T], *arguments: object) -> _T | None:
        """Call an optional method. If it has a bug, the answer is None, as if it were not there."""
        try:
            return self.call(method, *arguments)
        except Exception as error:
            name = method.__name__
            self._warn_once(name, f"rllog: {self.label} raised {explain(error)} in its {name}().")
            return None

    def rewind(self, step: int) -> bool:
        """Says whether the backend's `rewind` has returned."""
        try:
            self.call(self.backend.logger.rewind, step)
        except Exception as error:
            problem = f"could not take points back ({explain(error)}); its curves may double"
            self._warn_once("rewind", f"rllog: {self.label} {problem}.")
            return False
        return True

    def write(self, record: Record, on_done: Callable[[Record], None]) -> None:
        """Deliver or skip each of the record's points, and tell `on_done` of each part."""
        backend = self.backend
        limit = POINTS_PER_CALL if backend.goes_point_by_point else backend.traits.max_batch
        for part in record._parts(limit):
            self._write(part, on_done)

    def _write(self, record: Record, on_done: Callable[[Record], None]) -> None:
        start = 0
        while start < record._count:
            rest, refused = record._slice(start), 0
            try:
                handled = self.call(self.backend.write, rest)
            except GivenUp:
                raise
            except BaseException as error:
                told = error.count if isinstance(error, Refused) else None
                handled = 1 if self.backend.goes_point_by_point else rest._count
                if told is None and handled > 1:
                    for half in rest._parts((handled + 1) // 2):
                        self._write(half, on_done)
                    return
                refused = self.refuse(handled if told is None else min(told, handled), error)
            start += handled
            self.written += handled - refused
            self._unflushed_bytes += (done := rest._slice(0, handled))._nbytes
            self._count_unconfirmed(self.unconfirmed + handled - refused)
            self._dirty = True
            on_done(done)
            self.flush_if_due()
            self._hold_back()

    def _hold_back(self) -> None:
        """A backend that buffers would otherwise grow for as long as its flush fails."""
        while self.flush_error and (
            self.unconfirmed >= backlog.MAX_RECORDS or self._unflushed_bytes >= backlog.MAX_BYTES
        ):
            self.call_error = self.flush_error
            self._pause(self._flush_due - monotonic())
            self.flush()
            self.call_error = None

    def count_skipped(self, count: int) -> None:
        """Count records that the backend will never get."""
        self.skipped += count

    def refuse(self, count: int, error: BaseException) -> int:
        """Count records as skipped, and say why. Returns `count`."""
        self.count_skipped(count)
        problem = str(error) if isinstance(error, Refused) else explain(error)
        self._warn_once(
            problem[:20] if isinstance(error, Refused) else type(error),
            f"rllog: {self.label} refused a record. Any such is skipped and counted. {problem}",
        )
        return count

    def skip_unreadable(self, problem: str) -> None:
        """Count a record that the store can't give, which is no fault of the backend."""
        self.count_skipped(1)
        self._warn_once(
            problem[:20],
            f"rllog: a stored record is skipped and counted for {self.label}: {problem}",
        )

    def flush_soon(self, barrier: Latch | None = None) -> None:
        """`barrier` opens after the next flush that works."""
        self._dirty = True
        if barrier:
            self._barriers.append(barrier)
            self._flush_due = 0.0

    def seconds_to_flush(self) -> float | None:
        needed = self._dirty or (
            self.backend.traits.flush_when_idle and self.phase is Phase.RUNNING
        )
        return self._flush_due - monotonic() if needed and self._is_open else None

    def flush_if_due(self) -> None:
        if (seconds := self.seconds_to_flush()) is not None and seconds <= 0:
            self.flush()

    def flush(self) -> None:
        self._stop_if_taken_over()
        start = monotonic()
        try:
            with self.backend.locked():
                self.backend.logger.flush()
        except BaseException as error:
            if isinstance(error, OSError) and is_outage(error):
                self.flush_error, self._dirty = error, True
                self._count_unconfirmed(self.unconfirmed)
                self._report_outage(error)
                self._flush_due = monotonic() + self._flush_backoff
                self._flush_backoff = self._longer(self._flush_backoff)
                return
            self._stop_if_final(error)
            refused = error.count if isinstance(error, Refused) else None
            self.refuse(self.unconfirmed if refused is None else refused, error)
        self._count_unconfirmed(0)
        self._on_flushed()
        self.flush_error, self._dirty = None, False
        self._flush_backoff, self._unflushed_bytes = _FIRST_RETRY, 0
        # On a slow disk, a flush after each record would leave no time to write the others.
        interval = max(_LOCAL_FLUSH_INTERVAL, monotonic() - start)
        self._flush_due = monotonic() + (interval if self.backend.traits.local else _FLUSH_INTERVAL)
        if not self.call_error:
            self.pulse.beat()
        while self._barriers:
            self._barriers.pop().open()

    def _count_unconfirmed(self, by_our_count: int) -> None:
        told = self.backend.unconfirmed()
        self.unconfirmed = by_our_count if told is None else told

    def _answered(self) -> None:
        self.call_error = None
        if not self.flush_error:
            self.pulse.beat()

    def _stop_if_taken_over(self) -> None:
        if self._is_taken_over():
            self.call_error = Refused("A later attempt has taken the run over.")
            self.move_on(Phase.GIVEN_UP)
            raise GivenUp

    def _stop_if_final(self, error: BaseException) -> None:
        # Skipping would mark the whole run as sent, and a new key could then bring none of it back.
        bad_key = _http_status(error) == 401 and not self.backend.goes_point_by_point
        if bad_key or (isinstance(error, Refused) and error.final):
            self.stop(error)

    def stop(self, error: BaseException) -> NoReturn:
        """Give the backend up, as it can take nothing more."""
        self.call_error = error
        self.move_on(Phase.GIVEN_UP)
        problem = error if isinstance(error, Refused) else explain(error)
        warn(
            f"rllog: {self.label} gets nothing more from this process. Training goes on. {problem}"
        )
        raise GivenUp from error

    def _pause(self, seconds: float) -> None:
        self.give_way()
        self._hurry.wait(seconds)
        self._hurry.clear()
        if self.given_up:
            raise GivenUp

    def _longer(self, backoff: float) -> float:
        return min(2 * backoff, _LAST_RETRY if self.phase is Phase.RUNNING else _CLOSING_RETRY)

    def _report_outage(self, error: BaseException) -> None:
        last, self._failed_at[type(error)] = self._failed_at.get(type(error)), monotonic()
        if not self.given_up and (last is None or monotonic() - last > _NEW_OUTAGE_AFTER):
            warn(
                f"rllog: {self.label} is failing. Training goes on, and its records are kept and "
                f"retried. {explain(error)}"
            )
