"""The work that waits for one backend."""

import threading
from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from time import monotonic

from .._records.kinds import Graph, Hparams, Record
from .._records.tally import Tally
from .._store.store import Edition, Store, StoreState
from .._support.latch import Latch

MAX_RECORDS = 1_000_000
MAX_BYTES = 512 * 1024**2
_PILE_BYTES = 100_000


@dataclass(eq=False)
class Gap:
    """Records that memory had no room for, to be read from the store when their turn comes."""

    edition: Edition
    missing: Tally = field(default_factory=Tally)
    hparams: Hparams | None = None


@dataclass(frozen=True)
class CatchUp:
    """An order to bring the backend from wherever it is to this state of the store."""

    state: StoreState
    hparams: Hparams | None
    skips_history: bool = False
    """Skip the history, and send only new records."""


@dataclass(slots=True, eq=False)
class Job:
    """One item of a backlog. A latch is a barrier: it opens once all before it has been flushed."""

    work: Record | Gap | CatchUp | Iterable[Record] | Latch
    left: int = 0
    """How many of its records the backend has yet to be given."""
    queued_at: float = field(default_factory=monotonic)
    is_sent: bool = False
    """Whether its record was taken early, to be tried ahead of one that kept failing."""


class Backlog:
    """A queue that is bounded in memory. Callers' threads only look at it, and take no lock."""

    def __init__(self) -> None:
        self.jobs: deque[Job] = deque()
        self._records = self._bytes = 0
        self._open_gap: Job | None = None
        self._lock = threading.Lock()

    def is_full(self) -> bool:
        return self._records >= MAX_RECORDS or self._bytes >= MAX_BYTES

    def overdue(self, seconds: float) -> Record | None:
        """The first of a pile of records that has waited so long. A few records are no pile."""
        with suppress(IndexError):
            job = self.jobs[0]
            late = self._bytes > _PILE_BYTES and monotonic() - job.queued_at > seconds
            return job.work if late and isinstance(job.work, Record) else None
        return None

    def add(self, record: Record, store: Store | None) -> None:
        """Keep the record; or if there is no room and `store` has it, only a count of it."""
        with self._lock:
            if store is None:
                self._open_gap = None
            elif self.is_full() and not self._open_gap:
                self._open_gap = Job(Gap(store.edition))
                self.jobs.append(self._open_gap)
            # A gap stays open until its turn, or a slow backend would get many small ones.
            if (
                (job := self._open_gap)
                and isinstance(job.work, Gap)
                and not isinstance(record, Graph)
            ):
                if isinstance(record, Hparams):
                    job.left += job.work.hparams is None
                    job.work.hparams = record
                else:
                    job.work.missing.add(record._tally)
                    job.left += record._count
                return
            self._records += record._count
            self._bytes += record._nbytes
            self.jobs.append(Job(record, record._count))

    def add_job(self, job: Job) -> None:
        with self._lock:
            if not isinstance(job.work, Latch):
                self._open_gap = None
            self.jobs.append(job)

    def begin(self) -> Job:
        """The oldest job. It stays in `jobs` until it is taken out."""
        with self._lock:
            if self.jobs[0] is self._open_gap:
                self._open_gap = None
            return self.jobs[0]

    def free(self, job: Job) -> None:
        if isinstance(job.work, Record):
            with self._lock:
                self._records -= job.work._count
                self._bytes -= job.work._nbytes
