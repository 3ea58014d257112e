"""Keeping one backend level with the store.

An outage, a full backlog, a kill, a resume, a rewind and `rllog sync` all come down to a `CatchUp`
or a `Gap`: bring the backend from its position to some later state of the store.
"""

import hashlib
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import chain, compress

from .._backend import Refused, RunInfo
from .._records.kinds import Entry, Hparams, Record, Scalars
from .._records.tally import SeriesKey
from .._store.format import UNNAMED, Position, Status, config_digest
from .._store.reading import Pruned, Unreadable
from .._store.store import Edition, Outdated, Store, StoreState
from .._support.latch import Latch
from .._support.messages import explain, warn
from .backlog import CatchUp, Gap, Job
from .outbox import OnDone
from .sender import Sender
from .starting_points import StartingPoint
from .taking_back import lowest_step, surplus_of_unknown_steps, take_back

_CONFIG: SeriesKey = ("hparams", "")
_MAX_UNCONFIRMED_POSITIONS = 64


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
        waiting_jobs: Callable[[], list[Job]],
    ) -> None:
        """`start` is None where there is no store to follow. `asked_for` is as in `Lane`.

        `on_aligned` is called whenever a catch-up knows what to send. `waiting_jobs` gives the
        jobs that are not done yet, in order.
        """
        self._sender, self._backend, self._store = sender, sender.backend, store
        self._run, self._asked_for, self._on_aligned = run, asked_for, on_aligned
        self._file, saved = (start.file, start.saved) if start else (None, None)
        self._position, self._had_position = saved or Position(), saved is not None
        self._confirmed = self._position.copy()
        """The last position that was saved."""
        self._waiting_jobs = waiting_jobs
        self._has_aligned = False
        """Whether the backend has been compared with the store yet."""
        self._is_behind_rewind = False
        """A rewind has cut a job short. The `CatchUp` that follows covers all jobs before it."""
        self._aligned_with: CatchUp | None = None
        run.id = self._position.successor_id or run.id
        self._reported_counts: Mapping[SeriesKey, int] | None = None
        """What the backend last said that it holds."""
        self._unreported: dict[SeriesKey, int] = {}
        """The position's counts less the backend's own, when it last gave them."""
        self._to_skip: Counter[SeriesKey] = Counter()
        """As the position's `stale_steps`, by count. A later process finds these out anew."""
        self._passed_over = self._refused_in_flushes = 0
        self._undigested: Hparams | None = None
        """The last config that was sent, until its digest is needed for the position."""
        self._saved: object = None
        self._unconfirmed: deque[tuple[int, Position]] = deque()
        """Positions to save once the backend has confirmed so many records."""

    @property
    def keeps_position(self) -> bool:
        """Whether a later process could go on from where this one stops."""
        return self._file is not None

    def undelivered(self, jobs: list[Job]) -> int:
        """How many records the backend is owed while these jobs wait. For any thread."""
        unconfirmed = self._sender.unconfirmed
        for index in reversed(range(len(jobs))):
            order = jobs[index].work
            if isinstance(order, CatchUp) and order is not self._aligned_with:
                if order.skips_history or not self._backend.traits.catches_up:
                    break
                # It covers the jobs before it, some of whose records a rewind has taken out.
                position = self._confirmed if unconfirmed else self._position
                if not unconfirmed and (config := self._undigested):
                    position = replace(position, config_digest=config_digest(config))
                return _lacks(position, order) + sum(job.left for job in jobs[index + 1 :])
        return sum(job.left for job in jobs) + unconfirmed + self._passed_over

    def do(self, job: Job) -> None:
        work = job.work
        try:
            if job.is_sent:
                pass
            elif isinstance(work, Record):
                self._send([work], job)
            elif isinstance(work, Latch):
                self._sender.flush_soon(work)
            elif isinstance(work, CatchUp):
                self._catch_up(work, job)
            elif isinstance(work, Gap):
                self._fill_gap(work, job)
            else:
                self._send(work, job)
                job.left = 0  # Its source has warned of whatever it left out.
        except Outdated:
            self._is_behind_rewind = True
            self._on_aligned()
        self._passed_over += job.left

    def _send(self, records: Iterable[Record], job: Job) -> None:
        stream = self._sendable(records, job)
        later = partial(self._read_ahead, stream, job)
        for record, on_done in stream:
            self._sender.write(record, on_done, later, self._has_arrived)
            self._sender.give_way()

    def _sendable(self, records: Iterable[Record], job: Job) -> Iterator[tuple[Record, OnDone]]:
        """The records as the backend is to get them. The others are counted as done."""
        on_done = partial(self._count, job)
        for record in records:
            if self._is_behind_rewind and record._tally.counts:
                continue
            if isinstance(record, Pruned):
                on_done(record, 0)
            elif isinstance(record, Unreadable):
                yield record, on_done
            elif self._backend.takes(record.kind):
                if not self._asked_for and getattr(record, "_options", None):  # For other backends.
                    record = replace(record, _options={})  # type: ignore[type-var]
                if new := self._without_repeats(record, job):
                    yield new, on_done
            else:
                if self._asked_for:
                    self._backend.logger._lacks_kind_of(record)
                on_done(record, 0)
                self._sender.give_way()

    def _read_ahead(
        self, stream: Iterator[tuple[Record, OnDone]], job: Job
    ) -> Iterator[tuple[Record, OnDone]]:
        """The rest of a job, and then the records of the jobs behind it."""
        for item in stream:  # noqa: UP028 (`yield from` would close the stream along with this.)
            yield item
        for later in self._waiting_jobs():
            work = later.work
            if later is job or later.is_sent or isinstance(work, Latch):
                continue
            if isinstance(work, CatchUp) and not work.skips_history:
                raise Outdated
            if not isinstance(work, Record):
                return
            later.is_sent = True
            yield from self._sendable([work], later)

    def _count(self, job: Job, part: Record, refused: int) -> None:
        position = self._position
        job.left -= part._count
        if isinstance(part, Hparams):
            self._undigested = part
            position.refused.pop(_CONFIG, None)
            if refused:
                position.refused[_CONFIG] = [[0, 1]]
        elif self._store:
            if refused:
                self._note_refusal(part, refused)
            position.tally.add(part._tally)

    def _digest_config(self) -> None:
        if self._undigested:
            self._position.config_digest, self._undigested = config_digest(self._undigested), None

    def _note_refusal(self, part: Record, refused: int) -> None:
        position, counts = self._position, part._tally.counts
        if refused < part._count:
            position.note_refused(UNNAMED, refused)
            return
        for series, count in counts.items():
            position.note_refused(series, count)
            if self._reported_counts is not None:
                position.count_offsets[series] = position.count_offsets.get(series, 0) + count
                # Saved before it gets more, or after a kill its counts would be misread.
                self._sender.flush_next()

    def _has_arrived(self, record: Record) -> bool:
        """Whether the backend says that it holds this next record, as when an answer was lost."""
        if self._reported_counts is None or self._backend.traits.local:
            return False
        with suppress(Exception), self._backend.locked():
            theirs, ours = self._backend.position() or {}, self._position.tally.counts
            return bool(record._tally.counts) and all(
                theirs.get(series, 0) + self._unreported.get(series, 0) >= ours[series] + count
                for series, count in record._tally.counts.items()
            )
        return False

    def _without_repeats(self, record: Record, job: Job) -> Record | None:
        """Leave out the steps that a backend which could not follow a rewind still has."""
        stale, to_skip = self._position.stale_steps, self._to_skip
        if not (stale or to_skip) or {*stale, *to_skip}.isdisjoint(record._tally.counts):
            return record

        def is_new(name: str, step: int) -> bool:
            series = record.kind, name
            if left := to_skip.pop(series, 0):
                to_skip.update({series: left - 1} if left > 1 else {})
                self._position.tally.counts[series] += 1  # Its last step there stays unknown.
            elif step > stale.get(series, step - 1):
                stale.pop(series, None)
                return True
            else:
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
        if not self._is_behind_rewind:
            end = self._position.tally.counts + gap.missing.counts
            self._send_stored(gap.edition, end, gap.hparams, job)

    def _catch_up(self, order: CatchUp, job: Job) -> None:
        self._digest_config()
        if order.skips_history:
            self._sender.count_skipped(self._passed_over)
        self._passed_over, self._is_behind_rewind = 0, False
        job.left = 0 if order.skips_history else _lacks(self._position, order)
        self._align(order)
        job.left, self._aligned_with = _lacks(self._position, order), order
        self._on_aligned()
        self._run._is_refilling = self._run._is_refilling or job.left > 0
        is_new = self._position.config_digest != config_digest(order.hparams)
        edition, end, _ = order.state
        self._send_stored(edition, end.counts, order.hparams if is_new else None, job)
        self._run._is_refilling = False
        self._sender.flush_soon()

    def _align(self, order: CatchUp) -> None:
        """Find out where the backend stands, and have it drop what the store no longer has."""
        assert self._store
        sender, backend, state = self._sender, self._backend, order.state
        is_first, has_dropped = not self._has_aligned, False
        cuts = [] if order.skips_history else state.cuts.since(self._position.rewinds_followed)
        if backend.traits.catches_up:  # Else what it has buffered would arrive after the rewind.
            sender.flush_until_it_works()
        if any(cut.supersedes for cut in cuts):
            self._supersede(state)
        position = self._position
        reported = self._reported_counts = sender.ask(backend.position)
        self._note_senders_findings()
        if not is_first:
            self._note_count_offsets()
        if order.skips_history or not backend.traits.catches_up:
            if cuts:
                sender.rewind(int(lowest_step(cuts)) - 1)
            position.tally, self._to_skip = state.tally.copy(), Counter()
            position.config_digest = config_digest(order.hparams)
            self._note_count_offsets()
        else:
            has_dropped = take_back(
                sender,
                position,
                self._store,
                state,
                reported,
                unsure=reported is None and is_first and not position.is_exact,
                # The release that kept no positions could leave holes in event files.
                may_have_holes=is_first and not self._had_position,
            )
            # Otherwise its surplus is not this store's, as from an attempt that had none.
            may_be_ahead = not is_first or (self._had_position and not position.is_exact)
            cannot_drop = backend.is_batch_logger and not has_dropped and may_be_ahead
            self._to_skip = (
                surplus_of_unknown_steps(position, reported) if cannot_drop else Counter()
            )
        self._unreported = self._counts_less_reported()
        if has_dropped and reported is not None:
            # These hold if it can't say just now.
            refused = {s: sum(b - a for a, b in spans) for s, spans in position.refused.items()}
            position.count_offsets = {s: n for s, n in refused.items() if n and s[1]}
            self._unreported = {}
            self.refresh_reported_counts()
        self._has_aligned, position.rewinds_followed = True, len(state.cuts)
        position.is_exact, position.told_status, position.at_kill = False, None, None
        if has_dropped or not sender.unconfirmed:
            self._unconfirmed.clear()
            self._save(position)

    def _supersede(self, state: StoreState) -> None:
        """Give a tracker that has points of the abandoned course a new run."""
        position, run = self._position, self._run
        held = position.tally.counts
        is_level = held == position.overlap(held, state.tally.counts, state.cuts).unbroken
        # After a kill, it may have points that were never confirmed.
        is_sure = position.is_exact or self._has_aligned or not self._had_position
        if not self._backend.traits._can_supersede or (is_level and is_sure):
            return
        # The same in each process, in case this one is killed before it has saved it.
        new_id = hashlib.sha256(f"{run.id} {len(state.cuts)}".encode()).hexdigest()[:16]
        self._sender.call(self._backend.mark_superseded, new_id)
        self._position = Position(rewinds_followed=len(state.cuts), successor_id=new_id)
        self._unconfirmed.clear()
        self._save(self._position)
        run.id, run.resumed, run._stored_series = new_id, False, ()
        self._sender.open(run)

    def _send_stored(
        self, edition: Edition, end: Counter[SeriesKey], hparams: Hparams | None, job: Job
    ) -> None:
        """Send the config, and the store's records from the position up to `end`."""
        counts = self._position.tally.counts
        start, short = counts.copy(), end - counts

        def stored() -> Iterator[Record]:
            assert self._store
            for record in self._store.read(edition, start, end):
                short.subtract(record._tally.counts)
                yield record

        try:
            self._send(chain([hparams] if hparams else [], stored()), job)
        except (OSError, ValueError) as error:
            self._sender.stop(Refused(f"The store can't be read ({explain(error)})."))
        if total := short.total():
            self._sender.count_skipped(total)
            job.left -= total
            counts.update(+short)
            warn(
                f"rllog: the store lacks {total:,} of the records that {self._sender.label} needs."
            )

    def save_confirmed(self) -> None:
        """After a flush: save the latest position whose records the backend has confirmed."""
        sender, position = self._sender, self._position
        if not (self._file and self._has_aligned):
            return
        self._digest_config()
        self._note_senders_findings()
        changed = self._saved != self._causes_of_offsets(position)
        if changed:
            self.refresh_reported_counts()
        if self._reported_counts is not None and self._backend.traits.local:
            if changed:  # It is flushed too often for more, and can say itself what it holds.
                self._save(position)
            return
        if len(self._unconfirmed) < _MAX_UNCONFIRMED_POSITIONS:
            self._unconfirmed.append((sender.written, position.copy()))
        self.save_acknowledged()

    def save_acknowledged(self) -> None:
        """Of the positions that wait for the backend's word, save the latest that has it."""
        sender, confirmed = self._sender, None
        while self._unconfirmed and self._unconfirmed[0][0] <= sender.written - sender.unconfirmed:
            confirmed = self._unconfirmed.popleft()[1]
        if confirmed:
            self._save(confirmed)

    def refresh_reported_counts(self) -> None:
        """Ask the backend what it holds. If it can't say just now, nothing changes."""
        if self._reported_counts is not None:
            with suppress(Exception), self._backend.locked():
                self._reported_counts = self._backend.position()
                self._note_count_offsets()

    def _note_count_offsets(self) -> None:
        self._position.count_offsets = self._counts_less_reported()
        self._unreported = {**self._position.count_offsets}

    def _counts_less_reported(self) -> dict[SeriesKey, int]:
        ours, theirs = self._position.tally.counts + self._to_skip, self._reported_counts
        if theirs is None:
            return {}
        return {s: n for s in {*ours, *theirs} if (n := ours[s] - theirs.get(s, 0))}

    def _note_senders_findings(self) -> None:
        position, sender = self._position, self._sender
        position.has_refused |= sender.skipped > 0
        if refused := sender.refused_in_flushes - self._refused_in_flushes:
            self._refused_in_flushes += refused
            position.note_refused(UNNAMED, refused)
        if sender.shuffled:
            position.shuffled = sorted({*position.shuffled, *sender.shuffled})
            sender.shuffled.clear()

    def _causes_of_offsets(self, position: Position) -> object:
        """When this changes, the backend may have come to count otherwise than the store."""
        return position.config_digest, self._sender.skipped, {*position.stale_steps}

    def _save(self, position: Position) -> None:
        self._saved = self._causes_of_offsets(position)
        self._confirmed = position.copy()
        if self._file:
            self._file.save(position)

    def finish(self, status: Status, level_with: StoreState | None) -> None:
        """Save the last position, once the backend has confirmed all that it was sent.

        `level_with` is the store's last state, if the backend was sent all that was logged. Its
        counts differ from ours only if records were lost, or changed by an override.
        """
        position = self._position
        if self._file and self._has_aligned:
            self._digest_config()
            self._note_senders_findings()
            is_level = level_with and len(level_with.cuts) == position.rewinds_followed
            if level_with and is_level and position.tally.counts != level_with.tally.counts:
                position.tally.counts = level_with.tally.counts.copy()
                self._note_count_offsets()
            self._save(replace(position, is_exact=not self._to_skip, told_status=status))


def _lacks(position: Position, order: CatchUp) -> int:
    return position.lacks(order.state.tally, order.state.cuts, order.hparams)
