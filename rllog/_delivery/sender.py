"""The calls to one backend: trying again, skipping what it refuses, and flushing."""

import threading
from collections.abc import Callable
from contextlib import suppress
from enum import IntEnum
from time import monotonic
from typing import NoReturn, TypeVar

from .._backend import Refused, RunInfo, reason_of
from .._records.kinds import Record
from .._records.tally import SeriesKey
from .._store.format import Status
from .._store.reading import Unreadable
from .._support.latch import Latch
from .._support.messages import WarnOnce, explain, warn
from .._support.threads import this_thread
from . import backlog
from .backend import POINTS_PER_CALL, Backend
from .errors import (
    ErrorKind,
    TakenOver,
    http_status,
    is_refusal,
    kind_of,
    may_be_about_record,
    refused_count,
)
from .outbox import Later, OnDone, Outbox, Parcel

_FIRST_RETRY, _LAST_RETRY, _CLOSING_RETRY = 0.05, 5.0, 0.5
_LOCAL_FLUSH_INTERVAL, _FLUSH_INTERVAL = 0.02, 1.0
_WORTH_A_FLUSH = 2 * 1024**2  # Piling up blocks of this size saves nothing, and takes fresh memory.
_NEW_OUTAGE_AFTER = 600.0
_SUSPECT_AFTER = 2.0
"""Seconds of failing, after which the record or the connection may be at fault."""
_STRIKES = 3
_QUICK_FAILURE, _LOOK_AHEAD_SECONDS = 0.5, 0.02
_T = TypeVar("_T")


class GivenUp(BaseException):
    """Nobody waits for this backend any more, or it can take nothing more."""


class _StoreLacksIt(Refused):
    """A record that the store can't give, which is no fault of the backend."""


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
        between_calls: Callable[[bool], None],
        is_taken_over: Callable[[], bool],
    ) -> None:
        """`between_calls` is told whether the backend is open."""
        self.label, self.backend = label, backend
        self._on_flushed, self._between_calls = on_flushed, between_calls
        self._is_taken_over = is_taken_over
        self.pulse = this_thread.pulse
        self.written = self.unconfirmed = self.skipped = 0
        self.refused_in_flushes = 0
        self.shuffled: set[SeriesKey] = set()
        """The series of which the backend got a record out of turn, as an outage ended."""
        self.call_error: BaseException | None = None
        self.flush_error: BaseException | None = None
        self._phases = [Phase.RUNNING]  # Appending needs no lock, and can undo no later phase.
        self._is_open = self._dirty = False
        self._run: RunInfo | None = None
        self._taken_early = 0
        """How many records the backend has that can't be counted yet."""
        self._errors_about_records: set[ErrorKind] = set()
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
        self._run, self._is_open = run, False
        self.call(self.backend.open, run)
        self._is_open = True
        self._count_unconfirmed(0)

    def give_way(self) -> None:
        """Let other work use the backend's thread for a moment."""
        self._between_calls(self._is_open)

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
        """Say so, and count what the backend has confirmed all the same."""
        if not self.given_up:
            self.call_error = error
            warn(f"rllog: {self.label} failed to close ({explain(error)}).")
        with suppress(Exception):
            self._count_unconfirmed(self.unconfirmed)

    def call(self, method: Callable[..., _T], *arguments: object) -> _T:
        """Try until it works. A refusal is raised."""
        backoff, start = _FIRST_RETRY, monotonic()
        while True:
            try:
                return self._try(method, *arguments)
            except GivenUp:
                raise
            except BaseException as error:  # A plugin's sys.exit() must not end this thread.
                is_wrong_setup = self.backend.is_built_in and not isinstance(error, OSError)
                if is_wrong_setup or self._is_refusal(error):
                    self._answered()
                    raise
                self._wait_to_retry(error, backoff, monotonic() - start >= _SUSPECT_AFTER)
            backoff = self._longer(backoff)

    def _try(self, method: Callable[..., _T], *arguments: object) -> _T:
        if self.given_up:
            raise GivenUp
        self._stop_if_taken_over()
        try:
            with self.backend.locked():
                result = method(*arguments)
        except BaseException as error:
            if self._is_final(error):
                self.stop(error)
            raise
        self._answered()
        return result

    def _wait_to_retry(self, error: BaseException, seconds: float, may_reconnect: bool) -> None:
        self.call_error = error
        self._report_outage(error)
        if self.unconfirmed or self._dirty:  # What came before may still get through.
            self.flush_if_due()
        self._pause(seconds)
        if may_reconnect and not isinstance(error, OSError):
            self._reconnect()

    def _reconnect(self) -> None:
        """Open the backend again, since a driver's connection stays broken once it has broken."""
        # Opening might drop a buffer, and the next flush would then pass for its delivery.
        if self._run and self._is_open and not (self.unconfirmed or self.backend.is_built_in):
            self._run.resumed = True
            with suppress(Exception), self.backend.locked():
                self.backend.open(self._run)

    def ask(self, method: Callable[..., _T], *arguments: object) -> _T | None:
        """Call an optional method. If it refuses, the answer is None, as if it were not there."""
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

    def write(
        self, record: Record, on_done: OnDone, later: Later, has_arrived: Callable[[Record], bool]
    ) -> None:
        """Deliver or skip each of the record's points, and any that were taken from `later`.

        `has_arrived` says whether the backend holds a record although its call failed.
        """
        backend, backoff = self.backend, _FIRST_RETRY
        limit = POINTS_PER_CALL if backend.goes_point_by_point else backend.traits.max_batch
        outbox = Outbox(record, on_done, limit, later)
        while outbox.parcels:
            first, start = outbox.parcels[0], monotonic()
            may_be_there = first.failing_since is not None and not self._taken_early
            try:
                if first.is_taken or (may_be_there and has_arrived(first.record)):
                    self._answered()
                    taken = first.record._count
                else:
                    taken = self._try(self._write, first.record)
            except GivenUp:
                raise
            except BaseException as error:
                first.failing_since = first.failing_since or start
                if not self._get_past(outbox, error, monotonic() - start):
                    is_stuck = (
                        first.strikes is None and start - first.failing_since >= _SUSPECT_AFTER
                    )
                    self._wait_to_retry(error, backoff, is_stuck)
                    backoff = self._longer(backoff)
                    continue
            else:
                if first.is_taken:
                    self._taken_early -= 1
                elif self._taken_early:
                    self.shuffled |= outbox.series_taken_early().intersection(first.series)
                if first.failure:  # It was an outage after all.
                    outbox.forget_failures()
                self._count(outbox, first, taken)
            backoff = _FIRST_RETRY
            if outbox.parcels and not backend.traits.local:  # A long block may take minutes.
                self.give_way()

    def _write(self, record: Record) -> int:
        if isinstance(record, Unreadable):
            raise _StoreLacksIt(record.problem)
        return self.backend.write(record)

    def _get_past(self, outbox: Outbox, error: BaseException, seconds: float) -> bool:
        """Deal with a failure of the first parcel, which took so long. False if only time can help.

        A record is refused if the backend says so, or takes a later one and goes on failing on it.
        """
        first, kind = outbox.parcels[0], kind_of(error)
        is_refused, is_known = self._is_refusal(error), kind in self._errors_about_records
        if not is_refused:
            is_suspect = is_known or monotonic() - (first.failing_since or 0) >= _SUSPECT_AFTER
            if not (is_suspect and may_be_about_record(error, self.backend.traits.local)):
                return False
        told = refused_count(error)
        if self.backend.goes_point_by_point:
            outbox.isolate(0)
        elif first.record._count > 1 and told is None:
            outbox.halve_first()
            return True
        if not is_refused:
            if first.strikes is None or first.failure != kind:
                first.failure, first.strikes = kind, None
                # After a slow failure the outage may be over, and a later record would overtake.
                return self._takes_later_record(outbox, keeps_order=seconds > _QUICK_FAILURE)
            first.strikes += 1
            if first.strikes < _STRIKES:
                return is_known
            if http_status(error) or not isinstance(error, OSError):
                self._errors_about_records.add(kind)
        self._answered()
        count = first.record._count
        self._count(
            outbox, first, count, self._refuse(count if told is None else min(told, count), error)
        )
        return True

    def _takes_later_record(self, outbox: Outbox, keeps_order: bool) -> bool:
        """Try some of those behind the first, to tell a bad record from an outage."""
        if self._dirty:
            self.flush()
        deadline = None
        while not self.flush_error and (deadline is None or monotonic() < deadline):
            if not (parcel := outbox.next_to_try(keeps_order)):
                outbox.forget_failures()  # So that the next round starts again from the front.
                return False
            deadline = deadline or monotonic() + _LOOK_AHEAD_SECONDS
            try:
                self._try(self._write, parcel.record)
            except GivenUp:
                raise
            except BaseException as error:
                parcel.failure = kind_of(error)
                continue
            if outbox.overtakes_its_series(parcel):
                parcel.is_taken = self._dirty = True
                self._taken_early += 1
            else:
                self._count(outbox, parcel, 1)
            self.flush()  # A buffer takes anything.
            if not self.flush_error:
                outbox.note_backend_works()
                return True
        return False

    def _count(self, outbox: Outbox, parcel: Parcel, handled: int, refused: int = 0) -> None:
        """Be done with a parcel's first records."""
        done = parcel.record._slice(0, handled)
        if handled < parcel.record._count:
            parcel.record, parcel.failing_since = parcel.record._slice(handled), None
        else:
            outbox.parcels.remove(parcel)
        self.written += handled - refused
        self._unflushed_bytes += done._nbytes
        self._count_unconfirmed(self.unconfirmed + handled - refused)
        self._dirty = True
        parcel.on_done(done, refused)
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

    def _refuse(self, count: int, error: BaseException) -> int:
        """Count records as skipped, and say why. Returns `count`."""
        self.count_skipped(count)
        problem = reason_of(error)
        if isinstance(error, _StoreLacksIt):
            message = f"a stored record is skipped and counted for {self.label}: {problem}"
        else:
            message = f"{self.label} refused a record. Any such is skipped and counted. {problem}"
        self._warn_once(
            problem[:20] if isinstance(error, Refused) else type(error), f"rllog: {message}"
        )
        return count

    def flush_soon(self, barrier: Latch | None = None) -> None:
        """`barrier` opens after the next flush that works."""
        self._dirty = True
        if barrier:
            self._barriers.append(barrier)
            self._flush_due = 0.0

    def flush_next(self) -> None:
        """Flush before anything more is written."""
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
            if self._is_final(error) or not self._is_refusal(error):
                self.flush_error, self._dirty = error, True
                self._count_unconfirmed(self.unconfirmed)
                if self._is_final(error):
                    self.stop(error)
                self._report_outage(error)
                self._flush_due = monotonic() + self._flush_backoff
                self._flush_backoff = self._longer(self._flush_backoff)
                return
            told = refused_count(error)
            self.refused_in_flushes += self._refuse(
                self.unconfirmed if told is None else told, error
            )
        self._count_unconfirmed(0)
        if not self._taken_early:
            self._on_flushed()
        self.flush_error, self._dirty = None, False
        least = _LOCAL_FLUSH_INTERVAL if self._unflushed_bytes < _WORTH_A_FLUSH else 0.0
        self._flush_backoff, self._unflushed_bytes = _FIRST_RETRY, 0
        # On a slow disk, a flush after each record would leave no time to write the others.
        interval = max(least, monotonic() - start)
        self._flush_due = monotonic() + (interval if self.backend.traits.local else _FLUSH_INTERVAL)
        if not self.call_error:
            self.pulse.beat()
        while self._barriers:
            self._barriers.pop().open()

    def flush_until_it_works(self) -> None:
        while self._dirty:
            self.flush()
            if self.flush_error:
                self._pause(self._flush_due - monotonic())

    def _count_unconfirmed(self, by_our_count: int) -> None:
        told = self.backend.unconfirmed()
        self.unconfirmed = by_our_count if told is None else told

    def _answered(self) -> None:
        self.call_error = None
        if not self.flush_error:
            self.pulse.beat()

    def _stop_if_taken_over(self) -> None:
        if self._is_taken_over():
            self.leave(TakenOver("A later attempt has taken the run over."))

    def _is_refusal(self, error: BaseException) -> bool:
        return is_refusal(error) or (self.backend.is_own_writer and not isinstance(error, OSError))

    def _is_final(self, error: BaseException) -> bool:
        """Whether only another process can help, as with a new key."""
        bad_key = http_status(error) == 401 and not self.backend.goes_point_by_point
        return bad_key or (isinstance(error, Refused) and error.final)

    def stop(self, error: BaseException) -> NoReturn:
        """Give the backend up, as it can take nothing more."""
        if not self.given_up:
            ending = "gets nothing more from this process. Training goes on."
            warn(f"rllog: {self.label} {ending} {reason_of(error)}")
        self.leave(error)

    def leave(self, reason: BaseException) -> NoReturn:
        """Send nothing more. What the backend lacks is still owed."""
        self.call_error = reason
        self.move_on(Phase.GIVEN_UP)
        raise GivenUp from reason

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
