"""When a spool is uploaded, and for how long a job waits for that."""

import threading
from collections.abc import Callable
from time import monotonic

from .._support.messages import explain, message_of
from .picture import Unsteady
from .spool import Outrun, Spool

_PATIENCE = 10.0
"""For how long a job waits for an upload that makes no progress."""
_ONE_MORE_TRY = 1.0
"""The same during an outage, so that a loop which flushes often is not held up each time."""
_SLOWEST_BYTES_A_SECOND = 256 * 1024
_RETRY_PAUSE, _LONGEST_RETRY_PAUSE = 0.5, 10.0


class Schedule:
    """Uploads a spool on a thread of its own: at intervals while it is open, and when asked to."""

    def __init__(self, spool: Spool, tell: Callable[..., None]) -> None:
        """`tell` takes a message for the user, and then any jobs that have lost the run."""
        self.spool, self._tell = spool, tell
        self._jobs: set[str] = set()
        self._changed = threading.Condition()
        self._asked = self._hurried = self._begun = self._failed = self._done = 0
        """Requests are numbered. These are the last that each has happened to."""
        self._has_thread = self._has_told = self.is_outrun = False
        self._problem: str | None = None

    def watch(self, job: str, interval: float) -> None:
        with self._changed:
            self._jobs.add(job)
            self.spool.interval, self.is_outrun = interval, False
            self.ask()

    def unwatch(self, job: str | None = None) -> None:
        """Note that a job has closed the run, or by default that all have gone."""
        with self._changed:
            self._jobs = self._jobs - {job} if job else set()
            if not self._jobs:
                self.spool.interval = None

    def ask(self) -> int:
        with self._changed:
            self._asked += 1
            self._changed.notify_all()
            if not self._has_thread:
                self._has_thread = True
                threading.Thread(target=self._keep_uploading, daemon=True).start()
            return self._asked

    def wait(self, timeout: float | None, insists: bool) -> str | None:
        """Upload now. Returns why the bucket is still behind, if it is.

        One who `insists` sits out failures too, for as long as any wait without progress lasts.
        """
        with self._changed:
            start, asked, had_problem = monotonic(), self.ask(), bool(self._problem)
            while self._done < asked and not self.is_outrun:
                uploader, now = self.spool.uploader, monotonic()
                patience = _PATIENCE + uploader.bytes_in_flight / _SLOWEST_BYTES_A_SECOND
                if had_problem and not insists and uploader.last_progress < start:
                    patience = _ONE_MORE_TRY
                is_stuck = now > max(start, uploader.last_progress) + patience
                if is_stuck and (timeout is None or self._problem):
                    self._problem = self._problem or "It is not responding."
                    return self._problem
                if self._failed >= asked and not insists:
                    return self._problem
                if timeout is not None and now > start + timeout:
                    return self._problem or "It is still being uploaded."
                if self._failed >= self._asked:
                    self._changed.wait(_RETRY_PAUSE / 2)
                    self.ask()
                self._changed.wait(0.02)
            return None

    def _is_urgent(self) -> bool:
        """Whether somebody has begun to wait since this was last asked."""
        with self._changed:
            hurried, self._hurried = self._hurried, self._asked
            return hurried < self._asked

    def _keep_uploading(self) -> None:
        pause = _RETRY_PAUSE
        while True:
            with self._changed:
                asked = self._begun = self._asked
            start, problem, is_done = monotonic(), None, False
            try:
                if not self.is_outrun:
                    self.spool.upload(self._is_urgent)
                is_done = True
            except Unsteady:
                pass
            except Outrun:
                self._tell(
                    f"another machine has resumed {self.spool.url}, so this one has stopped "
                    f"uploading and sending to trackers. What it logs stays in "
                    f"{self.spool.folder}.",
                    *self._jobs.copy(),
                )
                self.is_outrun = is_done = True  # Only now, as this lets a `flush` return.
            except Exception as error:
                problem = (
                    message_of(error)
                    if isinstance(error, OSError | RuntimeError)
                    else explain(error)
                )
            with self._changed:
                if is_done:
                    self._note_success(asked)
                elif problem:
                    self._note_failure(asked, problem)
                pause = min(2 * pause, _LONGEST_RETRY_PAUSE) if problem else _RETRY_PAUSE
                interval = None if self.is_outrun else self.spool.interval
                if is_done and not interval and self._asked == asked:
                    self._has_thread = False
                    return
                left = (
                    start + (interval or 0) - monotonic()
                    if is_done
                    else min(pause, interval or pause)
                )
                self._changed.wait_for(lambda: self._asked > self._begun, max(left, 0))

    def _note_success(self, asked: int) -> None:
        if self._has_told and not self.is_outrun:
            self._tell(f"{self.spool.url} has caught up.")
        self._done, self._problem, self._has_told = asked, None, False
        self._changed.notify_all()

    def _note_failure(self, asked: int, problem: str) -> None:
        if self._jobs and not self._has_told:
            self._has_told = True
            self._tell(
                f"uploading has failed, and is tried again while training goes on. {problem}"
            )
        self._failed, self._problem = asked, problem
        self._changed.notify_all()
