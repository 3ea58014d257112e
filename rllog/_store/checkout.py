"""The commit that the code is at, and whether it was changed. Git is asked in the background."""

import os
import subprocess
from contextlib import suppress
from time import monotonic

from .._support.latch import Latch
from .._support.process import PerProcess, finish_before_fork
from .._support.threads import start_thread

COMMIT_PATIENCE = 2.0
_STATUS_PATIENCE = 120.0
_FRESH_FOR = 5.0
"""For so many seconds, further runs of the process take the same answer."""

_latest: PerProcess[dict[str | None, "Checkout"]] = PerProcess(dict)


class Checkout:
    """Git's answers about one folder. Each is None until it is known, and outside a checkout."""

    def __init__(self, folder: str | None) -> None:
        self.commit: str | None = None
        self.dirty: bool | None = None
        """Whether tracked files differ from the commit."""
        self.commit_known, self.all_known = Latch(), Latch()
        self._folder, self._asked_at = folder, monotonic()
        self._git_folder: str | None = None
        self._stamp: list[int] = []
        # The child would hold git's pipes open, and the parent's `os.wait()` take git for it.
        finish_before_fork(self.all_known, COMMIT_PATIENCE)
        if not start_thread(self._look, "git"):
            self._look(status_patience=COMMIT_PATIENCE)

    @classmethod
    def of(cls, folder: str | None) -> "Checkout":
        """The latest answers, unless they are old: a notebook's process outlives many commits."""
        if not ((known := _latest.get().get(folder)) and known._is_fresh()):
            known = _latest.get()[folder] = cls(folder)
        return known

    @classmethod
    def is_first(cls) -> bool:
        return not _latest.get()

    def _is_fresh(self) -> bool:
        age = monotonic() - self._asked_at
        return not self.all_known.done or (age < _FRESH_FOR and self._stamp == self._times())

    def _times(self) -> list[int]:
        """Of the files that a commit or a change of branch touches."""
        times = []
        for name in ("HEAD", "logs/HEAD", "index") if self._git_folder else ():
            with suppress(OSError):
                times.append(os.stat(f"{self._git_folder}/{name}").st_mtime_ns)
        return times

    def _look(self, status_patience: float = _STATUS_PATIENCE) -> None:
        try:
            if found := self._git("rev-parse --absolute-git-dir --verify -q HEAD", COMMIT_PATIENCE):
                self._git_folder, _, self.commit = found.strip().rpartition("\n")
                self._stamp = self._times()
                self.commit_known.open()
                changes = self._git("status --porcelain --untracked-files=no", status_patience)
                self.dirty = None if changes is None else bool(changes)
        finally:
            self.commit_known.open()
            self.all_known.open()

    def _git(self, arguments: str, timeout: float) -> str | None:
        """None if git has no answer."""
        with suppress(OSError, ValueError, subprocess.SubprocessError):
            answer = subprocess.check_output(
                ["git", "-c", "core.fsmonitor=", *arguments.split()],  # It would start a daemon.
                cwd=self._folder,
                # Otherwise `git status` locks the index, and the user's own `git commit` fails.
                env={**os.environ.copy(), "GIT_OPTIONAL_LOCKS": "0"},
                stdin=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                timeout=timeout,
            )
            return os.fsdecode(answer)
        return None
