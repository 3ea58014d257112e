"""Keeping one backend level with the store.

An outage, a full backlog, a kill, a resume, a rewind and `rllog sync` all come down to a `CatchUp`
or a `Gap`: bring the backend from its position to some later state of the store.
"""

import math
from collections import Counter, deque
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from enum import Enum, auto
from itertools import compress

from .._backend import Refused, RunInfo
from .._records.kinds import Entry, Hparams, Record, Scalars
from .._records.tally import SeriesKey
from .._store.format import Cut, Position, Status, config_digest
from .._store.reading import Unreadable
from .._store.store import Edition, Outdated, Store, StoreState
from .._support.latch import Latch
from .._support.messages import explain, warn
from .backlog import CatchUp, Gap, Job
from .sender import Sender
from .starting_points import StartingPoint

_MAX_UNCONFIRMED_POSITIONS = 64


class Standing(Enum):
    """How what a backend holds relates to its position."""

    UNKNOWN = auto()
    """It has not been compared with the store yet."""
    FOLLOWING = auto()
    """It has what its position counts."""
    REFILLING = auto()
    """It has dropped records that its position counts, and is getting them back."""
    OUTDATED = auto()
    """A rewind has cut a read short. The `CatchUp` that follows covers all jobs before it."""
    REFILL_CUT_SHORT = auto()
    """It became outdated while it was refilling."""

    @property
    def awaits_catch_up(self) -> bool:
        return self in (Standing.OUTDATED, Standing.REFILL_CUT_SHORT)

    @property
    def lacks_counted_records(self) -> bool:
        return self in (Standing.REFILLING, Standing.REFILL_CUT_SHORT)


class Follower:
    """Sends a backend its records, and keeps its position. Only the backend's thread uses it."""

    def __init__(
        self,
        sender: Sender,
        run: RunInfo,
        store: Store | None,
        start: StartingPoint | None,
        asked_for: bool,
        on_aligned: Callable[[], None],
    ) -> None:
        """`start` is None where there is no store to follow. `asked_for` is as in `Lane`.

        `on_aligned` is called whenever a catch-up knows what to send.
        """
        self._sender, self._backend, self._store = sender, sender.backend, store
        self._run, self._asked_for, self._on_aligned = run, asked_for, on_aligned
        self._file, saved = (start.file, start.saved) if start else (None, None)
        self._position, self._had_position = saved or Position(), saved is not None
        self._standing = Standing.UNKNOWN
        self._reported_counts: Mapping[SeriesKey, int] | None = None
        """What the backend last said that it holds."""
        self._passed_over = 0
        self._saved: object = None
        self._unconfirmed: deque[tuple[int, Position]] = deque()
        """Positions to save once the backend has confirmed so many records."""

    @property
    def passed_over(self) -> int:
        """How many records of earlier jobs are left to the next catch-up."""
        return self._passed_over

    @property
    def keeps_position(self) -> bool:
        """Whether a later process could go on from where this one stops."""
        return self._file is not None

    def job_for(self, order: CatchUp) -> Job:
        """The order as a job, with the number of records that it has to send."""
        return Job(order, 0 if order.skips_history else self._lacks(order))

    def do(self, job: Job) -> None:
        work = job.work
        if isinstance(work, Latch):
            self._sender.flush_soon(work)
        elif isinstance(work, CatchUp):
            self._catch_up(work, job)
        elif isinstance(work, Gap):
            self._fill_gap(work, job)
        elif isinstance(work, Record):
            self._send([work], job)
        else:
            self._send(work, job)
            job.left = 0  # Its source has warned of whatever it left out.
        self._passed_over += job.left

    def _send(self, records: Iterable[Record], job: Job) -> None:
        def done(part: Record) -> None:
            job.left -= part._count
            if isinstance(part, Hparams):
                self._position.config_digest = config_digest(part)
            elif self._store:
                self._position.tally.add(part._tally)

        for record in records:
            if self._standing.awaits_catch_up and record._tally.counts:
                continue
            if isinstance(record, Unreadable):
                self._sender.skip_unreadable(record.problem)
                done(record)
            elif self._backend.takes(record.kind):
                if not self._asked_for and getattr(record, "_options", None):  # For other backends.
                    record = replace(record, _options={})  # type: ignore[type-var]
                if new := self._without_repeats(record, job):
                    self._sender.write(new, done)
            else:
                if self._asked_for:
                    self._backend.logger._lacks_kind_of(record)
                done(record)
            self._sender.give_way()

    def _without_repeats(self, record: Record, job: Job) -> Record | None:
        """Leave out the steps that a backend which could not follow a rewind still has."""
        stale = self._position.stale_steps
        if not stale or stale.keys().isdisjoint(record._tally.counts):
            return record

        def is_new(name: str, step: int) -> bool:
            series = record.kind, name
            if step > stale.get(series, step - 1):
                stale.pop(series, None)
                return True
            self._position.tally.note(series, step)
            job.left -= 1
            return False

        if isinstance(record, Entry):
            return record if is_new(record.name, record.step) else None
        assert isinstance(record, Scalars)
        new = [is_new(name, step) for name, step, _, _ in record]
        columns = record.steps[new], record.values[new], record.wall_times[new]
        return Scalars([*compress(record.names, new)], *columns) if any(new) else None

    def _fill_gap(self, gap: Gap, job: Job) -> None:
        if not self._standing.awaits_catch_up:
            start = self._position.tally.counts.copy()
            self._send_stored(gap.edition, start, start + gap.missing.counts, None, job)
        self._send([gap.hparams] if gap.hparams else [], job)

    def _catch_up(self, order: CatchUp, job: Job) -> None:
        position, (edition, end, _) = self._position, order.state
        if order.skips_history:
            self._sender.count_skipped(self._passed_over)
        self._passed_over, job.left = 0, self._lacks(order)
        refill_after = self._align(order)
        job.left = self._lacks(order)
        self._run._is_refilling = self._run._is_refilling or job.left > 0
        if order.hparams and position.config_digest != config_digest(order.hparams):
            self._send([order.hparams], job)
        start = position.tally.counts.copy()
        if refill_after is not None:
            self._send_stored(edition, {}, start, refill_after, Job(()))
            position.tally.counts = start.copy()
            if self._standing.awaits_catch_up:
                return
            self._standing = Standing.FOLLOWING
        self._send_stored(edition, start, end.counts, None, job)
        self._run._is_refilling &= self._standing.awaits_catch_up
        self._sender.flush_soon()

    def _lacks(self, order: CatchUp) -> int:
        return self._position.lacks(order.state.tally, order.hparams)

    def _align(self, order: CatchUp) -> int | None:
        """Find out where the backend stands, and have it drop what the store no longer has.

        Returns what `take_back` does.
        """
        position, sender, refill_after = self._position, self._sender, None
        is_first = self._standing is Standing.UNKNOWN
        reported = self._reported_counts = sender.ask(self._backend.position)
        position.has_refused |= sender.skipped > 0
        if not is_first:
            self._note_count_offsets()
        if order.skips_history or not self._backend.traits.catches_up:
            if (cuts := order.state.cuts[position.rewinds_followed :]) and not order.skips_history:
                sender.rewind(int(lowest_step(cuts)) - 1)
            position.tally = order.state.tally.copy()
            position.config_digest = config_digest(order.hparams)
            self._note_count_offsets()
        else:
            after_kill = reported is None and is_first and not position.is_exact
            refill_after = take_back(
                sender,
                position,
                order.state,
                reported,
                unsure=self._standing.lacks_counted_records or after_kill,
                # The release that kept no positions could leave holes in event files.
                may_have_holes=is_first and not self._had_position,
            )
        self._standing = Standing.FOLLOWING if refill_after is None else Standing.REFILLING
        position.rewinds_followed = len(order.state.cuts)
        position.is_exact, position.told_status = False, None
        self._unconfirmed.clear()
        self._save(position)
        self._on_aligned()
        return refill_after

    def _send_stored(
        self,
        edition: Edition,
        start: Mapping[SeriesKey, int],
        end: Counter[SeriesKey],
        after_step: int | None,
        job: Job,
    ) -> None:
        assert self._store
        counts = self._position.tally.counts
        try:
            self._send(self._store.read(edition, start, end, after_step), job)
        except Outdated:
            was_refilling = self._standing.lacks_counted_records
            self._standing = Standing.REFILL_CUT_SHORT if was_refilling else Standing.OUTDATED
            return
        except (OSError, ValueError) as error:
            self._sender.stop(Refused(f"The store can't be read ({explain(error)})."))
        if after_step is None and (short := (end - counts).total()):
            self._sender.count_skipped(short)
            job.left -= short
            counts |= end
            warn(
                f"rllog: the store lacks {short:,} of the records that {self._sender.label} needs."
            )

    def save_confirmed(self) -> None:
        """After a flush: save the latest position whose records the backend has confirmed."""
        sender, position = self._sender, self._position
        if not self._file or self._standing is Standing.UNKNOWN:
            return
        changed = self._saved != (position.config_digest, sender.skipped)
        if changed:
            self.refresh_reported_counts()
            self._note_count_offsets()
        if self._reported_counts is not None and self._backend.traits.local:
            if changed:  # It is flushed too often for more, and can say itself what it holds.
                self._save(position)
            return
        if len(self._unconfirmed) < _MAX_UNCONFIRMED_POSITIONS:
            self._unconfirmed.append((sender.written, position.copy()))
        confirmed = None
        while self._unconfirmed and self._unconfirmed[0][0] <= sender.written - sender.unconfirmed:
            confirmed = self._unconfirmed.popleft()[1]
        if confirmed:
            self._save(confirmed)

    def refresh_reported_counts(self) -> None:
        """Refresh the backend's counts, ignoring errors."""
        if self._reported_counts is not None:
            self._reported_counts = None
            with suppress(Exception), self._backend.locked():
                self._reported_counts = self._backend.position()

    def _note_count_offsets(self) -> None:
        ours, theirs = self._position.tally.counts, self._reported_counts
        offsets = (
            {} if theirs is None else {s: ours[s] - theirs.get(s, 0) for s in {*ours, *theirs}}
        )
        self._position.count_offsets = {series: n for series, n in offsets.items() if n}

    def _save(self, position: Position) -> None:
        self._saved = position.config_digest, self._sender.skipped
        position.has_refused |= self._sender.skipped > 0
        if self._file:
            self._file.save(position)

    def finish(self, status: Status, level_with: StoreState | None) -> None:
        """Save the last position, once the backend has confirmed all that it was sent.

        `level_with` is the store's last state, if the backend was sent all that was logged. Its
        counts differ from ours only if records were lost, or changed by an override.
        """
        if self._file and self._standing is not Standing.UNKNOWN:
            if level_with and len(level_with.cuts) == self._position.rewinds_followed:
                self._position.tally.counts = level_with.tally.counts.copy()
            self._note_count_offsets()
            is_exact = not self._standing.lacks_counted_records
            self._save(replace(self._position, is_exact=is_exact, told_status=status))


def take_back(
    sender: Sender,
    position: Position,
    state: StoreState,
    reported: Mapping[SeriesKey, int] | None,
    *,
    unsure: bool,
    may_have_holes: bool,
) -> int | None:
    """Use the best way that the backend has, and move its position back to match.

    Args:
        reported: What the backend says that it holds.
        unsure: It may hold more than `position` says.
        may_have_holes: It may lack records in the middle, so that its counts prove little.

    Returns a step if the backend has dropped all that lies after it. Some of that is still in the
    store, and has to be sent again.
    """
    backend, end, had = sender.backend, state.tally, position.tally.counts
    cuts, held = state.cuts[position.rewinds_followed :], _held(position, reported)
    # `valid` is how far it agrees with the store. `kept` also counts what it has beyond that.
    valid, kept = held & end.counts, held.copy()
    for cut in cuts:
        for series, before in cut.before.items():
            unchanged, removed = cut.unchanged[series], cut.removed[series]
            # If records went from the middle, only a backend that had all is sure of its count.
            unsure |= unchanged < kept[series] < before and unchanged + removed < before
            valid[series] = min(valid[series], unchanged)
            kept[series] = max(min(kept[series], unchanged), kept[series] - removed)
    if may_have_holes:
        valid = Counter({s: n for s, n in valid.items() if n == held[s] == end.counts[s]})
    for series in had - held:  # Some of its files were deleted, and those need not be the last.
        valid[series] = 0
    changed, counts, refill_after = held - valid, kept & end.counts, None
    # Where the two count differently, there is no telling which record is which.
    uneven = changed if reported is None and position.has_refused else position.count_offsets
    shorter = {series: 0 if series in uneven else valid[series] for series in changed}
    wanted = Counter({**dict.fromkeys(end.counts, 0), **(reported or valid), **shorter})
    if any((changed, unsure, cuts)) and sender.ask(backend.keep_first, wanted):
        position.count_offsets = {
            s: n for s, n in position.count_offsets.items() if s not in changed
        }
        reported = sender.ask(backend.position)
        counts = +wanted if reported is None else _held(position, reported)
    elif backend.can_rewind and unsure:
        lowest = min(end.lowest_step, lowest_step(cuts))
        if lowest == math.inf or sender.rewind(int(lowest) - 1):
            counts, position.config_digest = Counter(), ""
    elif changed or (cuts and reported is None and backend.can_rewind):
        # If there was no rewind, it is ahead because a kill took the end of the store.
        step = int(lowest_step(cuts)) - 1 if cuts else min(end.last_steps.values(), default=-1)
        if sender.rewind(step) and backend.can_rewind:
            refill_after = step
        elif backend.is_batch_logger:
            _note_stale_steps(position, changed)
    position.tally.counts = counts
    return refill_after


def lowest_step(cuts: list[Cut]) -> float:
    return min((cut.lowest_step for cut in cuts if cut.lowest_step is not None), default=math.inf)


def _held(position: Position, reported: Mapping[SeriesKey, int] | None) -> Counter[SeriesKey]:
    """How many of the store's records the backend has had."""
    if reported is None:
        return +position.tally.counts
    if not any(reported.values()):  # It has nothing, or has forgotten it.
        position.count_offsets, position.config_digest = {}, ""
    held = Counter(reported)
    held.update(position.count_offsets)
    return +held


def _note_stale_steps(position: Position, changed: Iterable[SeriesKey]) -> None:
    stale, last_steps = position.stale_steps, position.tally.last_steps
    for series in last_steps.keys() & changed:
        stale[series] = max(last_steps[series], stale.get(series, last_steps[series]))
