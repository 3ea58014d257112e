"""One backend's thread."""

import threading
from collections import Counter, deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from .._backend import BatchLogger, RunInfo
from .._logger import Logger
from .._records.kinds import Hparams, Record
from .._store.store import Store
from .._support.latch import Latch
from .._support.messages import WarnOnce, explain, warn
from .._support.threads import SHORT_PAUSE, Background, long_task, this_thread
from .backlog import Backlog, CatchUp, Gap, Job
from .follower import Follower
from .sender import GivenUp, Sender
from .wrapper import as_batch_logger

PATIENCE = 9.5
"""Seconds without progress before we stop waiting, so that `close()` is done within ten."""

DISK_PATIENCE = 60.0
"""The same for files that give no error: on a busy cluster one `fsync` can take many seconds."""

_MAX_LAG = 0.06  # Part of the quarter second that SIGKILL may lose.
_WAIT_FOR_GIL = 0.2


@dataclass
class Course:
    """What a lane needs to know before it opens its backend."""

    run: RunInfo
    store: Store | None = None
    """What it catches up from. None for the store's own lane, and for a run that has no store."""
    store_lane: "Lane | None" = None
    """The lane that writes `store`, if one in this process does."""
    find_position: Callable[[Follower], Job] | None = None
    """Called on the lane's thread. It gives the first job, a `CatchUp`."""


class Lane:
    """Builds a backend on a thread of its own, and works through that backend's backlog there."""

    logger: Logger
    """As the user knows it."""
    backend: BatchLogger
    sender: Sender

    def __init__(self, label: str, build: Callable[[], Logger], asked_for: bool = True) -> None:
        """`asked_for` is false for the store and the console where a run adds them by itself."""
        self.label, self._asked_for = label, asked_for
        self.backlog = Backlog()
        self.dropped = 0
        self.status = "finished"
        self.ready, self.finished = Latch(), Latch()
        self.last_state: CatchUp | None = None
        """For the store's lane: set by `on_end`."""
        self.on_end: Callable[[], None] = lambda: None
        self._course: Course | None = None
        self._follower: Follower | None = None
        self._requests: deque[tuple[Callable[[], Any], Latch]] = deque()
        self._aside: deque[tuple[Job, Latch | None]] = deque()
        """Jobs that wait for `prepare`'s work, and those that must not overtake them."""
        self._kinds_aside: Counter[str] = Counter()
        self._encoder = Background(f"{label}-encoder")
        self._wake = threading.Event()
        self._warn_once = WarnOnce()
        built = Latch()
        name = f"rllog-{label}"
        threading.Thread(target=self._live, args=(build, built), name=name, daemon=True).start()
        built.result()

    def start(self, course: Course) -> None:
        self._course = course
        self._wake.set()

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
        self.sender.hurry.set()
        return barrier

    def put_end(self) -> None:
        self.put_barrier(Latch())
        self.sender.closing = True
        self._wake.set()

    def request(self, work: Callable[[], Any]) -> Latch:
        """Run something on this thread, between two calls to the backend."""
        self._requests.append((work, latch := Latch()))
        self._wake.set()
        self.sender.hurry.set()
        return latch

    def give_up(self) -> None:
        self.sender.given_up = True
        self._wake.set()
        self.sender.hurry.set()

    def release(self) -> None:
        """Let others send to this backend, even if its thread hangs."""
        if self._follower and self._follower.file:
            self._follower.file.release()

    @property
    def error(self) -> BaseException | None:
        return self.sender.error

    @property
    def patience(self) -> float:
        return DISK_PATIENCE if self.backend.local and not self.error else PATIENCE

    def stuck(self) -> bool:
        """Whether waiting for room is pointless."""
        return self.sender.call_error is not None or self.sender.pulse.silence() > self.patience

    def congested(self, can_read_on: bool) -> bool:
        """Whether callers should wait a little. `can_read_on` says that the store has all."""
        if not can_read_on and self.backlog.is_full():
            return not self.stuck()
        # A flood of calls leaves our threads too little of the GIL to keep the files up to date.
        keeps_pace = self.backend.local and not (self.backend._goes_point_by_point or self.error)
        if not keeps_pace or (first := self.backlog.overdue(_MAX_LAG)) is None:
            return False
        # Scalars touch the disk only in a flush, so a pause among them is a wait for the GIL.
        return self.sender.pulse.is_brisk(_WAIT_FOR_GIL if first.kind == "scalar" else SHORT_PAUSE)

    def undelivered(self) -> int:
        jobs = {*self.backlog.jobs.copy(), *(job for job, _ in self._aside.copy())}
        passed_over = self._follower.passed_over if self._follower else 0
        backend = self.backend
        taken = (
            backend._points_in_hand if backend._points_in_hand and backend.unconfirmed() == 0 else 0
        )
        return sum(job.left for job in jobs) + self.sender.unconfirmed + passed_over - taken

    def can_go_on(self) -> bool:
        """Whether it lacks records that a later process could send it."""
        return bool(self._follower and self._follower.file and self.undelivered())

    def _live(self, build: Callable[[], Logger], built: Latch) -> None:
        def make() -> None:
            self.logger = build()
            self.backend = as_batch_logger(self.logger)
            self.sender = Sender(self.label, self.backend)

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
        while not self._course:
            if sender.closing or sender.given_up:
                return
            self._sleep(None)
        follower = self._open(self._course)
        while not sender.given_up:
            self._answer_requests()
            worked = self._work(follower)
            sender.flush_if_due()
            if not worked:
                seconds = sender.seconds_to_flush()
                if sender.closing and seconds is None and not (self._aside or self.backlog.jobs):
                    return
                self._sleep(seconds)

    def _open(self, course: Course) -> Follower:
        self._follower = follower = Follower(self.sender, course.run, course.store, self._asked_for)
        if course.find_position:
            follower.is_aligned = self.ready
            self.backlog.jobs.appendleft(self.sender.call(course.find_position, follower))
        self.sender.call(self.backend._begin, course.run)
        self.sender.is_open, self.sender.between_calls = True, self._answer_requests
        if not course.find_position:
            self.ready.open()
        return follower

    def _sleep(self, seconds: float | None) -> None:
        if self.sender.flush_error:
            self._wake.wait(seconds)
        else:
            with long_task():  # Having nothing to do is not hanging.
                self._wake.wait(seconds)
        self._wake.clear()

    def _answer_requests(self) -> None:
        while self._requests:
            work, latch = self._requests.popleft()
            with self.backend._mutex:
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
        if isinstance(record, Record):
            with suppress(Exception):  # Then `write` meets the same error, and it is counted.
                if record._is_slow and (work := self.sender.call(self.backend.prepare, record)):
                    prepared = self._encoder.submit(work)
                    self._encoder.submit(self._wake.set)
            if not (prepared or self._kinds_aside[record.kind]):
                return False
            self._kinds_aside[record.kind] += 1
        elif not self._aside:
            return False
        self._aside.append((job, prepared))
        return True

    def _do(self, job: Job, follower: Follower) -> None:
        work = job.work
        if isinstance(work, Latch):
            self.sender.flush_soon(work)
        elif isinstance(work, CatchUp):
            follower.catch_up(work, job)
        elif isinstance(work, Gap):
            self._await_store(lambda lane: lane.put_barrier(Latch()))
            follower.fill_gap(work, job)
        elif isinstance(work, Record):
            follower.send([work], job)
        else:
            follower.send(work, job)
            job.left = 0  # Its source has warned of whatever it left out.
        follower.passed_over += job.left
        self.backlog.free(job)

    def _await_store(self, latch_of: Callable[["Lane"], Latch]) -> None:
        if store := self._course and self._course.store_lane:
            latch = latch_of(store)
            while not (latch.wait(0.05) or store.finished.done):
                if self.sender.given_up:
                    raise GivenUp
                if not (store.error or store.stuck()):
                    self.sender.pulse.beat()

    def _end(self) -> None:
        sender, complete = self.sender, not self.sender.given_up
        status = self.status if sender.closing else "running"  # It has stopped in mid-run.
        try:
            if sender.given_up and sender.is_open:
                with suppress(GivenUp):
                    sender.flush()
            if self._follower:
                self._follower.ask_position()
            with self.backend._mutex:
                self.backend._end(status)
            if sender.is_open and self._follower and not sender.flush_error:
                sender.unconfirmed = 0
                self.on_end()
                store = self._course and self._course.store_lane
                with suppress(GivenUp):
                    self._await_store(lambda lane: self.ready if lane.error else lane.finished)
                self._follower.finish(status, store.last_state if store and complete else None)
        except BaseException as error:
            if not sender.given_up:
                sender.call_error = error
                warn(f"rllog: {self.label} failed to close ({explain(error)}).")
