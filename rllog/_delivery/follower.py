"""Keeping one backend level with the store.

An outage, a full backlog, a kill, a resume, a rewind and `rllog sync` all come down to `catch_up`
or `fill_gap`: bring the backend from its position to some later state of the store.
"""

from collections import Counter, deque
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import compress

from .._backend import Refused, RunInfo
from .._records.kinds import Entry, Hparams, Record, Scalars
from .._records.tally import SeriesKey
from .._store.format import Position, Status, config_digest
from .._store.positions import PositionFile
from .._store.reading import Unreadable
from .._store.store import Outdated, Store
from .._support.latch import Latch
from .._support.messages import explain, warn
from .backlog import CatchUp, Gap, Job
from .sender import Sender
from .take_back import lowest_step, take_back

_MAX_UNCONFIRMED_POSITIONS = 64


class Follower:
    """Sends a backend its records, and keeps its position. Only the backend's thread uses it."""

    def __init__(self, sender: Sender, run: RunInfo, store: Store | None, asked_for: bool) -> None:
        """`asked_for` is false for the store and the console where a run adds them by itself."""
        self._sender, self._backend, self._store = sender, sender.backend, store
        self._run, self._asked_for = run, asked_for
        self.position = Position()
        self.file: PositionFile | None = None
        self.is_new = True
        """Whether the run has no position for this backend."""
        self._is_first = True
        self._said: Mapping[SeriesKey, int] | None = None
        """What the backend last said that it holds."""
        self._refilling = False
        """Whether it has dropped records that `position` counts, and not yet got them back."""
        self._awaits_catch_up = False
        """Set when a rewind cuts a read short. The `CatchUp` that follows covers all before it."""
        self.passed_over = 0
        """How many records it covers."""
        self.is_aligned = Latch()
        """Opens once the first `catch_up` knows what to send."""
        self._saved: object = None
        self._unconfirmed: deque[tuple[int, Position]] = deque()
        """Positions to save once the backend has confirmed so many records."""
        sender.on_flushed = self._save_confirmed

    def send(self, records: Iterable[Record], job: Job) -> None:
        def done(part: Record) -> None:
            job.left -= part._count
            if isinstance(part, Hparams):
                self.position.config_digest = config_digest(part)
            elif self._store:
                self.position.tally.add(part._tally)

        for record in records:
            if self._awaits_catch_up and record._tally.counts:
                continue
            if isinstance(record, Unreadable):
                self._sender.skip(1, Refused(record.problem))
                done(record)
            elif (
                self._backend._takes(record)
                if self._asked_for
                else record.kind in self._backend.kinds
            ):
                if not self._asked_for and getattr(record, "_options", None):  # For other backends.
                    record = replace(record, _options={})  # type: ignore[type-var]
                if new := self._without_repeats(record, job):
                    self._sender.write(new, done)
            else:
                done(record)
            self._sender.between_calls()

    def _without_repeats(self, record: Record, job: Job) -> Record | None:
        """Leave out the steps that a backend which could not follow a rewind still has."""
        ahead = self.position.stale_steps
        if not ahead or ahead.keys().isdisjoint(record._tally.counts):
            return record

        def is_new(name: str, step: int) -> bool:
            series = record.kind, name
            if step > ahead.get(series, step - 1):
                ahead.pop(series, None)
                return True
            self.position.tally.note(series, step)
            job.left -= 1
            return False

        if isinstance(record, Entry):
            return record if is_new(record.name, record.step) else None
        assert isinstance(record, Scalars)
        new = [is_new(name, step) for name, step, _, _ in record]
        columns = record.steps[new], record.values[new], record.wall_times[new]
        return Scalars([*compress(record.names, new)], *columns) if any(new) else None

    def fill_gap(self, gap: Gap, job: Job) -> None:
        if not self._awaits_catch_up:
            start = self.position.tally.counts.copy()
            self._send_stored(gap.edition, start, start + gap.missing.counts, None, job)
        self.send([gap.hparams] if gap.hparams else [], job)

    def catch_up(self, order: CatchUp, job: Job) -> None:
        if order.from_now_on:
            self._sender.skipped += self.passed_over
        position, self._awaits_catch_up, self.passed_over = self.position, False, 0
        job.left = position.lacks(order.end, order.hparams)
        again_after = self._align(order)
        job.left = position.lacks(order.end, order.hparams)
        self._run._is_refilling = self._run._is_refilling or job.left > 0
        if order.hparams and position.config_digest != config_digest(order.hparams):
            self.send([order.hparams], job)
        start = position.tally.counts.copy()
        if again_after is not None:
            self._send_stored(order.edition, {}, start, again_after, Job(()))
            position.tally.counts = start.copy()
            if self._awaits_catch_up:
                return
            self._refilling = False
        self._send_stored(order.edition, start, order.end.counts, None, job)
        self._run._is_refilling &= self._awaits_catch_up
        self._sender.flush_soon()

    def _align(self, order: CatchUp) -> int | None:
        """Find out where the backend stands. Returns what `take_back` does."""
        position, sender, again_after = self.position, self._sender, None
        said = self._said = sender.ask("position")
        position.has_refused |= sender.skipped > 0
        if not self._is_first:
            position.count_offsets = _difference(position.tally.counts, said)
        if order.from_now_on or not self._backend.catches_up:
            if (cuts := order.cuts[position.rewinds_followed :]) and not order.from_now_on:
                sender.rewind(int(lowest_step(cuts)) - 1)
            position.tally, position.config_digest = order.end.copy(), config_digest(order.hparams)
            position.count_offsets = _difference(position.tally.counts, said)
        else:
            after_kill = said is None and self._is_first and not position.is_exact
            # The release that kept no positions could leave holes in event files.
            doubts = {"unsure": self._refilling or after_kill, "may_have_holes": self.is_new}
            again_after = take_back(sender, position, order, said, **doubts)
        self._refilling = again_after is not None
        position.rewinds_followed, position.is_exact, position.told_status = (
            len(order.cuts),
            False,
            None,
        )
        self._is_first = self.is_new = False
        self._unconfirmed.clear()
        self._save(position)
        self.is_aligned.open()
        return again_after

    def _send_stored(
        self,
        edition: tuple[int, int],
        start: Mapping[SeriesKey, int],
        end: Counter[SeriesKey],
        after_step: int | None,
        job: Job,
    ) -> None:
        assert self._store
        counts = self.position.tally.counts
        try:
            self.send(self._store.read(edition, start, end, after_step), job)
        except Outdated:
            self._awaits_catch_up = True
            return
        except (OSError, ValueError) as error:
            self._sender.stop(Refused(f"The store can't be read ({explain(error)})."))
        if after_step is None and (short := (end - counts).total()):
            self._sender.skipped += short
            job.left -= short
            counts |= end
            warn(
                f"rllog: the store lacks {short:,} of the records that {self._sender.label} needs."
            )

    def _save_confirmed(self) -> None:
        sender, position = self._sender, self.position
        if not self.file or self._is_first:
            return
        changed = self._saved != (position.config_digest, sender.skipped)
        if changed:
            self.ask_position()
            position.count_offsets = _difference(position.tally.counts, self._said)
        if self._said is not None and self._backend.local:  # It is flushed too often for more.
            if changed:
                self._save(position)
            return
        if len(self._unconfirmed) < _MAX_UNCONFIRMED_POSITIONS:
            self._unconfirmed.append((sender.written, position.copy()))
        confirmed = None
        while self._unconfirmed and self._unconfirmed[0][0] <= sender.written - sender.unconfirmed:
            confirmed = self._unconfirmed.popleft()[1]
        if confirmed:
            self._save(confirmed)

    def ask_position(self) -> None:
        """For the drift, which can do without an answer."""
        if self._said is not None:
            self._said = None
            with suppress(Exception), self._backend._mutex:
                self._said = self._backend.position()

    def _save(self, position: Position) -> None:
        self._saved = position.config_digest, self._sender.skipped
        position.has_refused |= self._sender.skipped > 0
        if self.file:
            self.file.save(position)

    def finish(self, status: str, level_with: CatchUp | None) -> None:
        """The backend has confirmed all that it was sent.

        `level_with` is the store's last state, if the backend was sent all that was logged. Its
        counts differ from ours only if records were lost, or changed by an override.
        """
        if self.file and not self._is_first:
            if level_with and len(level_with.cuts) == self.position.rewinds_followed:
                self.position.tally.counts = level_with.end.counts.copy()
            self.position.count_offsets = _difference(self.position.tally.counts, self._said)
            self._save(
                replace(self.position, is_exact=not self._refilling, told_status=Status(status))
            )


def _difference(
    ours: Mapping[SeriesKey, int], said: Mapping[SeriesKey, int] | None
) -> dict[SeriesKey, int]:
    if said is None:
        return {}
    differences = ((series, ours.get(series, 0) - said.get(series, 0)) for series in {*ours, *said})
    return {series: difference for series, difference in differences if difference}
