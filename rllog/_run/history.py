"""Resuming and rewinding: keeping the store, the step counters and every viewer in agreement."""

import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import TypeVar

from .._backend import RunInfo
from .._delivery.backlog import CatchUp, Job
from .._delivery.fanout import Fanout
from .._delivery.lane import Course, Lane
from .._delivery.pump import Pump
from .._delivery.waiting import local_failure, wait_for
from .._disk.layout import event_files, hparams_path, remove_partial_files
from .._inputs.drafts import Ledger
from .._records.kinds import Hparams
from .._records.tally import SeriesKey, Tally, is_sample
from .._registry import Choice
from .._store.claim import Claim
from .._store.format import RewindPlan
from .._store.run_file import RunFile
from .._store.store import Store
from .._support.files import read_json, write_json
from .._support.latch import Latch
from .._support.messages import plural, warn
from .._support.nested import merge
from .._tfevents.cutting import rewind_folder
from .._tfevents.folder import EventFolder, last_steps_beyond_store, mirrors_store
from .starting_points import Attempt, follow
from .states import with_samples
from .sync import send_to

_T = TypeVar("_T")


class History:
    """Connects what this process logs with what the run's folder already holds."""

    def __init__(self, claim: Claim, fanout: Fanout, file: RunFile, info: RunInfo) -> None:
        self._claim, self._folder, self._fanout = claim, claim.path, fanout
        self._file, self._info = file, info
        self.inherited: Counter[SeriesKey] = Counter()
        """How many records of each series earlier processes wrote."""

    def require_store(self, method: str) -> tuple[Store, Lane]:
        if not (self._fanout.store and self._fanout.store_lane):
            raise RuntimeError(f"{method} needs the CSV records, and this run has csv_copy=False.")
        return self._fanout.store, self._fanout.store_lane

    def open(self, chosen: list[tuple[Choice, Lane]], resume: bool) -> None:
        """Open the store, and set each other backend off from its position."""
        fanout, shared = self._fanout, self._claim.shared
        if resume:
            remove_partial_files(self._folder)
        if config := self._file.earlier_config if resume or shared else None:
            fanout.ledger.hparams = Hparams(config, time.time())
        if fanout.store and (store_lane := fanout.store_lane):
            store_lane.start(Course(replace(self._info)))
            _await_ready(store_lane)
            if store_lane.error:
                raise store_lane.error
            end = self._on_store_thread(self._take_stock)
            self.inherited = end.end.counts.copy() if resume else Counter()
            if not shared:  # There it would have to read what the other writers have added.
                store_lane.on_end = lambda: setattr(store_lane, "last_state", self._store_state())
            attempt = Attempt(resume, shared, self._file.follows_interruption)
            follow(
                [pair for pair in chosen if pair[1] is not store_lane], self._course(), end, attempt
            )
        else:
            fanout.ledger = Ledger(EventFolder(self._folder).last_steps(), fanout.ledger.hparams)
            for _, lane in chosen:
                lane.start(Course(replace(self._info)))
        for lane in fanout.lanes:
            if lane.backend.local:
                _await_ready(lane)

    def start_late(self, lane: Lane) -> None:
        """For the console, which wants nothing that came before. On the pump, or before it."""
        course, store = self._course(), self._fanout.store
        if store:
            now = CatchUp(store.edition, Tally(self._fanout.stored.copy()), store.cuts, None, True)
            course.find_position = lambda follower: Job(now)
        lane.start(course)

    def _course(self) -> Course:
        return Course(replace(self._info), self._fanout.store, self._fanout.store_lane)

    def _on_store_thread(self, work: Callable[[], _T]) -> _T:
        lane = self.require_store("This")[1]
        done = lane.request(work)
        while not done.wait(0.5):
            if lane.finished.done:
                raise ValueError("The run is closed.")
        result: _T = done.result()
        return result

    def _store_state(self) -> CatchUp:
        return CatchUp.to(self.require_store("This")[0], self._fanout.ledger.hparams)

    def _take_stock(self) -> CatchUp:
        """Have steps and counts go on from what the folder holds. The pump must be waiting."""
        state, fanout = self._store_state(), self._fanout
        last_steps = last_steps_beyond_store(self._folder) | state.end.last_steps
        fanout.ledger = Ledger(last_steps, fanout.ledger.hparams)
        fanout.stored = state.end.counts.copy()
        return state

    def counts(self, flushed: bool) -> Counter[SeriesKey]:
        """If the store could not be `flushed`, what it has yet to write counts too."""
        store, _ = self.require_store("state_dict")
        if not flushed:
            return self._fanout.stored.copy()
        counts = self._on_store_thread(store.tally).counts
        # The checkpoint that holds this state must not outlive the rows that it counts.
        store.make_durable()
        return counts

    def starting_over(self) -> RewindPlan:
        """Takes out what earlier attempts logged, and keeps what this one has."""
        return RewindPlan(counts=self.inherited, keep_the_rest=True)

    def rewind(self, plan: RewindPlan, pump: Pump) -> None:
        """Cut the store, and wait until the viewers that write files here have followed."""
        with self._claim.alone():
            barriers, state = pump.post(lambda: self._rewind_on_pump(plan)).result()
            if failure := local_failure(wait_for(barriers, None)):
                raise failure
            writes_events = any(lane.logger.log_dir == self._folder for lane, _ in barriers)
            if not writes_events and any(map(mirrors_store, event_files(self._folder))):
                # An earlier attempt used TensorBoard, and this one does not.
                send_to(Choice.named("tensorboard"), self._folder)
        wanted = Counter(plan.counts or {})
        missing = sum(
            n for series, n in (wanted - state.end.counts).items() if not is_sample(series)
        )
        if missing and not plan.keep_the_rest:
            warn(
                f"rllog: the state counts {plural(missing, 'record')} more than {self._folder} "
                f"holds, so curves have a gap. Is it from another run, or from before a rewind?"
            )

    def _rewind_on_pump(self, plan: RewindPlan) -> tuple[list[tuple[Lane, Latch]], CatchUp]:
        store, _ = self.require_store("Rewinding")
        self._settle_store()
        try:
            self._on_store_thread(lambda: rewind_folder(store, with_samples(plan, store.tally())))
            self.inherited = Counter()
        finally:  # Even a rewind that failed may have cut a lane's reading short.
            state = self._on_store_thread(self._take_stock)
            for lane in self._fanout.viewers():
                lane.put_job(Job(state))
        local = (lane for lane in self._fanout.viewers() if lane.backend.local)
        return [(lane, lane.put_barrier(Latch())) for lane in local], state

    def _settle_store(self) -> None:
        lane = self.require_store("This")[1]
        if late := wait_for([(lane, lane.put_barrier(Latch()))], None):
            raise local_failure(late) or TimeoutError(f"{lane.label} is not responding.")

    def note_move(self) -> bool:
        """If the folder was renamed or deleted, claim a new one in its place and say so."""
        if self._claim.is_in_place():
            return False
        self._info.logger._warn_once(
            ("moved", self._file.restarts),
            f"rllog: {self._folder} was moved or deleted while the run was open. What was logged "
            f"until then went with it, and the run goes on in a new folder at the same path.",
        )
        with suppress(OSError, RuntimeError):  # It is tried again.
            self._claim.renew()
            self._file.note_restart()
            if self._fanout.store and (hparams := self._fanout.ledger.hparams):
                path = hparams_path(self._folder)
                write_json(path, merge(read_json(path), hparams.config))
            return True
        return False

    def begin_again_if_moved(self) -> None:
        """On the pump. The new folder has only what was logged since."""
        fanout = self._fanout
        if not self.note_move():
            return
        self.inherited = Counter()
        if store := fanout.store:
            self._settle_store()
            self._on_store_thread(store.open)
            state = self._on_store_thread(self._store_state)
            fanout.stored = state.end.counts.copy()
            for lane in fanout.viewers():
                lane.put_job(Job(replace(state, from_now_on=True)))
        for lane in fanout.viewers():
            if lane.backend.local and fanout.ledger.hparams:
                lane.put(fanout.ledger.hparams, None)


def _await_ready(lane: Lane) -> None:
    while not (lane.ready.wait(0.05) or lane.error or lane.finished.done):
        pass
