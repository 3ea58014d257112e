"""One backend's thread."""

import math
import threading
from collections import Counter, deque
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from time import monotonic
from typing import Any

from .._backend import RunInfo
from .._config.secrets import is_secret_name
from .._logger import Logger
from .._records.kinds import Hparams, Record
from .._registry import Choice
from .._store.format import Position, SavedPosition, Status
from .._store.positions import PositionFile, PositionTaken
from .._store.store import Store, StoreState
from .._support.latch import Latch
from .._support.messages import WarnOnce
from .._support.threads import SHORT_PAUSE, Background, long_task, this_thread
from .backend import Backend, as_backend
from .backlog import Backlog, CatchUp, Gap, Job
from .errors import TakenOver
from .follower import Follower
from .sender import GivenUp, Phase, Sender
from .starting_points import Opening, find_starting_point

PATIENCE = 9.5
"""Seconds without progress before we stop waiting, so that `close()` is done within ten."""

DISK_PATIENCE = 60.0
"""The same for files that give no error: on a busy cluster one `fsync` can take many seconds."""

_MAX_LAG = 0.06  # Part of the quarter second that SIGKILL may lose.
_WAIT_FOR_GIL = 0.2
_LOOK_FOR_JOB_EVERY = 0.2


@dataclass(frozen=True)
class LaneSetup:
    """What a lane needs to know before it opens its backend."""

    run: RunInfo
    store: Store | None = None
    """What it catches up from. None for the store's own lane, and for a run that has no store."""
    store_lane: "Lane | None" = None
    """The lane that writes `store`, if one in this process does."""
    catch_up: CatchUp | None = None
    """The state of `store` that new records come after."""
    opening: Opening = field(default_factory=Opening)
    position_file: PositionFile | None = None
    """Without one, the backend is sent only new records."""
    read_last_state: Callable[[], StoreState] | None = None
    """For the store's own lane: what it tells the others when it has ended."""
    is_taken_over: Callable[[bool], bool] | None = None
    """As in `RunFolder`."""
    is_outrun: Callable[[], bool] = lambda: False
    """Whether another machine has resumed the run in its bucket. The folder here is still ours."""


class Lane:
    """Builds a backend on a thread of its own, and works through that backend's backlog there."""

    backend: Backend
    sender: Sender
    """Others may read its counts."""

    def __init__(
        self, label: str, choice: Choice, exp_name: str, log_dir: Path, asked_for: bool = True
    ) -> None:
        """`asked_for` is false for the store and the console where a run adds them by itself."""
        self.label, self._choice, self._asked_for = label, choice, asked_for
        self.backlog = Backlog()
        self.dropped = 0
        self.ready, self.finished = Latch(), Latch()
        self._end_status, self._closing_deadline = Status.RUNNING, math.inf
        self._last_state: StoreState | None = None
        self._setup: LaneSetup | None = None
        self._follower: Follower | None = None
        self._requests: deque[tuple[Callable[[], Any], Latch]] = deque()
        self._aside: deque[tuple[Job, Latch | None]] = deque()
        """Jobs that wait for `prepare`'s work, and those that must not overtake them."""
        self._kinds_aside: Counter[str] = Counter()
        self._encoder = Background(f"{label}-encoder")
        self._wake = threading.Event()
        self._warn_once = WarnOnce()
        built, name = Latch(), f"rllog-{label}"
        arguments = partial(choice.build, exp_name, str(log_dir)), built
        threading.Thread(target=self._live, args=arguments, name=name, daemon=True).start()
        built.result()

    def position_file(self, run: RunInfo, twin: int = 1) -> PositionFile:
        """Where the run keeps this backend's position, and what `rllog sync` needs to build it."""
        choice, traits = self._choice, self.backend.traits
        destination = traits.destination
        blank = SavedPosition(
            Position(), dict(destination), choice.label if choice.by_name else None
        )
        if choice.by_name and not destination:  # It does not say which options may be stored.
            blank.options = _harmless(choice.options)
            blank.withheld = sorted(choice.options.keys() - blank.options.keys())
        writes_others_run = destination.keys() & {"run_id", "experiment_key"}
        if self.backend.is_batch_logger and not (traits.local or writes_others_run):
            blank.run_id = run.id
        return PositionFile(run.folder, type(self.logger), destination, twin, blank)

    def start(self, setup: LaneSetup) -> None:
        """Open the backend. Each lane gets its own `RunInfo`, which it may change."""
        self._setup = replace(setup, run=replace(setup.run))
        self._wake.set()

    def await_ready(self) -> None:
        """Wait until the backend is open and knows what it lacks, or has failed to."""
        while not (self.ready.wait(0.05) or self.error or self.finished.done):
            pass

    def put(self, record: Record, store: Store | None) -> bool:
        """`store` has the record too, if it is given. Returns False if it had to be dropped."""
        if (
            not store
            and self.backlog.is_full()
            and self.stuck()
            and not isinstance(record, Hparams)
        ):
            self.dropped += record._count
            self._warn_once(
                "full",
                f"rllog: {self.label} is not making progress and its backlog is full. New records "
                f"for it are dropped and counted until it recovers.",
            )
            return False
        self.backlog.add(record, store)
        self._wake.set()
        return True

    def put_job(self, job: Job) -> None:
        self.backlog.add_job(job)
        self._wake.set()

    def put_barrier(self, barrier: Latch) -> Latch:
        """It opens once all earlier work has been flushed."""
        self.put_job(Job(barrier))
        self.sender.hurry()
        return barrier

    def close(self, status: Status) -> None:
        """Have the lane finish its backlog, tell the backend this status, and end."""
        self.put_barrier(Latch())
        self._end_status = status
        if self._setup and self._setup.position_file:
            self._closing_deadline = monotonic() + self.backend.traits._closing_seconds
        self.sender.move_on(Phase.CLOSING)
        self._wake.set()

    def request(self, work: Callable[[], Any]) -> Latch:
        """Run something on this thread, between two calls to the backend."""
        self._requests.append((work, latch := Latch()))
        self._wake.set()
        self.sender.hurry()
        return latch

    def give_up(self) -> None:
        """Have the lane end without its backlog."""
        self.sender.move_on(Phase.GIVEN_UP)
        self._wake.set()

    def release(self) -> None:
        """Let others send to this backend, even if its thread hangs."""
        if self._setup and self._setup.position_file:
            self._setup.position_file.release()

    @property
    def logger(self) -> Logger:
        return self.backend.logger

    @property
    def is_local(self) -> bool:
        """Whether its backend writes files on this machine."""
        return self.backend.traits.local

    @property
    def error(self) -> BaseException | None:
        return self.sender.error

    def silence(self) -> float:
        """Seconds since the lane last got anywhere."""
        return self.sender.pulse.silence()

    @property
    def patience(self) -> float:
        return DISK_PATIENCE if self.is_local and not self.error else PATIENCE

    def stuck(self) -> bool:
        """Whether waiting for room is pointless."""
        return self.sender.call_error is not None or self.silence() > self.patience

    def congested(self, can_read_on: bool) -> bool:
        """Whether callers should wait a little. `can_read_on` says that the store has all."""
        if not can_read_on and self.backlog.is_full():
            return not self.stuck()
        # A flood of calls leaves our threads too little of the GIL to keep the files up to date.
        keeps_pace = self.is_local and not (self.backend.goes_point_by_point or self.error)
        if not keeps_pace or (first := self.backlog.overdue(_MAX_LAG)) is None:
            return False
        # Scalars touch the disk only in a flush, so a pause among them is a wait for the GIL.
        return self.sender.pulse.is_brisk(_WAIT_FOR_GIL if first.kind == "scalar" else SHORT_PAUSE)

    def undelivered(self) -> int:
        jobs = self._waiting_jobs()
        owed = self._follower.undelivered(jobs) if self._follower else sum(job.left for job in jobs)
        return owed - self.backend.delivered_in_call()

    def _waiting_jobs(self) -> list[Job]:
        queued = self.backlog.jobs.copy()  # First, as a job moves from here to the others.
        return list(dict.fromkeys([*(job for job, _ in self._aside.copy()), *queued]))

    def can_go_on(self) -> bool:
        """Whether it lacks records that a later process could send it."""
        has_position = self._follower and self._follower.keeps_position
        return bool(has_position and self.undelivered() and not isinstance(self.error, TakenOver))

    def _live(self, build: Callable[[], Logger], built: Latch) -> None:
        def make() -> None:
            self.backend = as_backend(build())
            self.sender = Sender(
                self.label,
                self.backend,
                self._on_flushed,
                self._between_calls,
                self._is_taken_over,
            )

        this_thread.is_lane = True
        built.run(make)
        if not hasattr(self, "sender"):
            return
        try:
            with suppress(GivenUp):
                try:
                    self._serve()
                except GivenUp:
                    raise
                except BaseException as error:  # A plugin's sys.exit() too.
                    self.sender.stop(error)
            self._end()
        finally:
            self.release()
            self.finished.open()

    def _serve(self) -> None:
        sender = self.sender
        while not self._setup:
            if sender.phase is not Phase.RUNNING:
                return
            self._sleep(None)
        follower = self._open(self._setup)
        while not sender.given_up:
            self._between_calls()
            worked = self._work(follower)
            sender.flush_if_due()
            if not worked:
                is_closing, seconds = sender.phase is Phase.CLOSING, sender.seconds_to_flush()
                if is_closing and seconds is None and not (self._aside or self.backlog.jobs):
                    return
                if self._setup.opening.is_sync and (
                    seconds is None or seconds > _LOOK_FOR_JOB_EVERY
                ):
                    seconds = _LOOK_FOR_JOB_EVERY
                self._sleep(seconds)

    def _open(self, setup: LaneSetup) -> Follower:
        sender, start = self.sender, None
        if setup.catch_up:
            arguments = self.backend, setup.run, setup.position_file, setup.catch_up, setup.opening
            start = sender.call(find_starting_point, self.label, *arguments)
            setup.run._stored_series = list(setup.catch_up.state.tally.counts)
        follower = Follower(
            sender,
            setup.run,
            setup.store,
            start,
            self._asked_for,
            self.ready.open,
            self._waiting_jobs,
        )
        self._follower = follower
        if start:
            self.backlog.jobs.appendleft(Job(start.order))
        sender.open(setup.run)
        if not start:
            self.ready.open()
        return follower

    def _is_taken_over(self) -> bool:
        if not (setup := self._setup):
            return False
        if setup.is_outrun() and self.backend.traits.catches_up and not self.is_local:
            return True  # The other machine sends to the same place.
        # Only a lane that uses the disk anyway looks there, so that a hung one holds up no other.
        return bool(setup.is_taken_over and setup.is_taken_over(self.is_local))

    def _on_flushed(self) -> None:
        if self._follower:
            self._follower.save_confirmed()

    def _sleep(self, seconds: float | None) -> None:
        if self.sender.flush_error:
            self._wake.wait(seconds)
        else:
            with long_task():  # Having nothing to do is not hanging.
                self._wake.wait(seconds)
        self._wake.clear()

    def _between_calls(self, is_open: bool = True) -> None:
        self._give_way_to_job()
        if monotonic() > self._closing_deadline and self.undelivered() > self.sender.unconfirmed:
            self.sender.leave(TimeoutError("It would take too long to send it the rest now."))
        if is_open:
            self._answer_requests()

    def _give_way_to_job(self) -> None:
        file = self._setup.position_file if self._setup and self._setup.opening.is_sync else None
        if file and file.is_wanted():
            self._end_status = Status.RUNNING
            self.sender.leave(PositionTaken())

    def _answer_requests(self) -> None:
        while self._requests:
            work, latch = self._requests.popleft()
            with self.backend.locked():
                latch.run(work)

    def _work(self, follower: Follower) -> bool:
        """Do the next job, if one can be done now."""
        if self._aside and ((prepared := self._aside[0][1]) is None or prepared.done):
            self._do(job := self._aside[0][0], follower)
            self._aside.popleft()
            if isinstance(job.work, Record):
                self._kinds_aside[job.work.kind] -= 1
            return True
        jobs = self.backlog.jobs
        if not jobs or (self._aside and not isinstance(jobs[0].work, Record | Latch)):
            return False
        if not self._set_aside(job := self.backlog.begin()):
            self._do(job, follower)
        jobs.popleft()
        return True

    def _set_aside(self, job: Job) -> bool:
        record, prepared = job.work, None
        if job.is_sent:
            return False
        if isinstance(record, Record):
            with suppress(Exception):  # Then `write` meets the same error, and it is counted.
                if record._is_slow and (work := self._prepare(record)):
                    prepared = self._encoder.submit(work)
                    self._encoder.submit(self._wake.set)
            if not (prepared or self._kinds_aside[record.kind]):
                return False
            self._kinds_aside[record.kind] += 1
        elif not self._aside:
            return False
        self._aside.append((job, prepared))
        return True

    def _prepare(self, record: Record) -> Callable[[], object] | None:
        with self.backend.locked():
            return self.backend.prepare(record)

    def _do(self, job: Job, follower: Follower) -> None:
        if isinstance(job.work, Gap) and (store_lane := self._store_lane):
            self._await_store(store_lane, store_lane.put_barrier(Latch()))
        elif isinstance(job.work, CatchUp):  # Its state may have records that a job will send.
            self._give_way_to_job()
        follower.do(job)
        self.backlog.free(job)

    @property
    def _store_lane(self) -> "Lane | None":
        return self._setup.store_lane if self._setup else None

    def _await_store(self, store_lane: "Lane", latch: Latch) -> None:
        while not (latch.wait(0.05) or store_lane.finished.done):
            if self.sender.given_up:
                raise GivenUp
            if not (store_lane.error or store_lane.stuck()):
                self.sender.pulse.beat()

    def _end(self) -> None:
        sender, follower, status = self.sender, self._follower, self._end_status
        was_sent_all = not sender.given_up
        try:
            sender.flush_after_giving_up()
            if follower:
                follower.refresh_reported_counts()
            if sender.finish(status) and follower and self._setup:
                if self._setup.read_last_state:
                    self._last_state = self._setup.read_last_state()
                stored = self._await_last_state()
                follower.finish(status, stored if was_sent_all else None)
        except BaseException as error:
            sender.note_failed_close(error)
            if follower and not self._is_taken_over():
                follower.save_acknowledged()

    def _await_last_state(self) -> StoreState | None:
        """What the store holds in the end, if this process writes it and can tell."""
        if not (store_lane := self._store_lane):
            return None
        with suppress(GivenUp):
            self._await_store(store_lane, self.ready if store_lane.error else store_lane.finished)
        return store_lane._last_state


def _harmless(options: Mapping[str, Any]) -> dict[str, Any]:
    """The options that can't be credentials. Any text could be one, whatever it is called."""
    return {
        name: value
        for name, value in options.items()
        if isinstance(value, int | float | None) and not is_secret_name(name)
    }
