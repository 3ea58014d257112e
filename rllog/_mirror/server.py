"""The helper's requests, each on a thread of its own, and what it does once its program is gone."""

import json
import os
import re
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from .._bucket.copies import Depth
from .._bucket.editing import has_manifest
from .._bucket.helper import Conflict
from .._store.claim import is_held
from .._support.messages import explain, message_of
from . import browsing, downloading, edits, users
from .browsing import Listing
from .commits import prefix_of
from .picture import Unsteady
from .schedule import Schedule
from .spool import Outrun, Spool

_REPORTED = (
    *(Conflict, FileNotFoundError, FileExistsError, NotADirectoryError, PermissionError),
    *(ConnectionError, OSError, ValueError, ImportError, RuntimeError),
)
"""The classes as which an error is raised in the program: the first that fits."""


class Server:
    """Its public methods are the requests. The first argument of each is a local path."""

    def __init__(self) -> None:
        self._answers = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
        os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # A library may print.
        self._answering, self._looking_up = threading.Lock(), threading.Lock()
        self._schedules: dict[Path, Schedule] = {}
        self._written: set[Path] = set()
        """The spools that the program has had open."""

    # For a job

    def holds_run(self, folder: Path) -> bool:
        return Listing.of(prefix_of(folder)).holds_run

    def runs_named(self, folder: Path, pattern: str, sub_run: str) -> list[str]:
        names = filter(re.compile(pattern).fullmatch, Listing.of(prefix_of(folder)).folders)
        return sorted(name for name in names if self.holds_run(folder / name / sub_run))

    def claim_new(self, folder: Path, interval: float) -> bool:
        return self._schedule(folder).spool.claim_new(interval)

    def take_over(self, folder: Path, shared: bool, interval: float) -> None:
        self._schedule(folder).spool.take_over(shared, interval)

    def watch(self, folder: Path, job: str, interval: float) -> None:
        self._written.add(folder)
        self._schedule(folder).watch(job, interval)
        users.join(folder)  # This helper may have taken the place of one that was killed.

    def hurry(self, folder: Path) -> None:
        self._schedule(folder).ask()

    def flush(self, folder: Path, timeout: float | None, insists: bool = False) -> str | None:
        return self._schedule(folder).wait(timeout, insists)

    def finish(self, folder: Path, timeout: float | None, job: str) -> str | None:
        self._written.add(folder)
        self._schedule(folder).unwatch(job)
        return self.flush(folder, timeout, insists=True)

    def abandon(self, folder: Path, timeout: float | None) -> str | None:
        self._schedule(folder).spool.give_up_name()
        return self.finish(folder, timeout, "none")

    # For readers and commands

    def refresh(self, top: Path, depth: int) -> list[Any]:
        return list(browsing.refresh(top, Depth(depth), self._tell))

    def fetch(self, path: Path) -> None:
        downloading.fetch(path)

    def check_out(self, folder: Path, depth: int) -> None:
        edits.check_out(folder, depth)

    def commit(self, folder: Path) -> None:
        edits.commit(folder)

    def publish(self, source: Path, target: str) -> None:
        edits.publish(source, Path(target))

    def annotate(self, folder: Path, tags: list[str], untag: list[str], notes: list[str]) -> None:
        edits.annotate(folder, tags, untag, notes)

    def catch_up(self, folder: Path) -> bool:
        """Upload a spool, and remove it if its job is gone. Returns whether there was news."""
        spool = self._schedule(folder).spool
        try:
            has_news = spool.catch_up()
        except Unsteady:  # Its job is at work, and uploads it itself.
            return False
        except Outrun:
            spool.make_way()
            return False
        spool.remove()
        return has_news

    # The conversation

    def _schedule(self, folder: Path) -> Schedule:
        with self._looking_up:
            if folder not in self._schedules:
                self._schedules[folder] = Schedule(Spool(folder, self._tell), self._tell)
            return self._schedules[folder]

    def _tell(self, message: str, *outrun_jobs: str) -> None:
        self._answer(None, None, [message, outrun_jobs])

    def _answer(self, *answer: Any) -> None:
        line = json.dumps(answer, default=os.fspath).encode() + b"\n"
        with self._answering, suppress(OSError):  # The program may be gone.
            self._answers.write(line)
            self._answers.flush()

    def _handle(self, number: int, request: str, path: str, *arguments: Any) -> None:
        try:
            self._answer(number, None, getattr(self, request)(Path(path), *arguments))
        except Exception as error:
            kind = next((one for one in _REPORTED if isinstance(error, one)), None)
            self._answer(
                number, (kind or RuntimeError).__name__, (message_of if kind else explain)(error)
            )

    def _serve(self) -> None:
        for line in sys.stdin.buffer:
            with suppress(ValueError):  # The program was killed in the middle of it.
                request = json.loads(line)
                if request[1] in (
                    "watch",
                    "hurry",
                ):  # They take no time, and must keep their order.
                    self._handle(*request)
                else:
                    _start(self._handle, *request)
        for thread in [_start(self._wind_up, folder) for folder in list(self._written)]:
            thread.join()

    def _wind_up(self, folder: Path) -> None:
        """Upload what the program has left, be it by a kill, and then remove the spool."""
        schedule = self._schedule(folder)
        schedule.unwatch()
        if not has_manifest(folder):
            return
        with suppress(OSError, ValueError):
            if is_held(folder):  # A dying process closes its files one by one.
                schedule.ask()
                schedule.spool.await_release()
            if not schedule.wait(None, insists=True):
                schedule.spool.remove()


def _start(target: Callable[..., None], *arguments: Any) -> threading.Thread:
    (thread := threading.Thread(target=target, args=arguments, daemon=True)).start()
    return thread


def serve() -> None:
    try:
        Server()._serve()
    finally:
        os._exit(0)  # Python would wait for downloads that nobody wants any more.
