"""A job's dealings with its bucket: getting its spool ready, and waiting for uploads."""

import math
import os
import shlex
from itertools import count
from pathlib import Path

from .._support.messages import WarnOnce, message_of, warn
from .helper import helper
from .places import url_of

_INTERVAL = 30.0
_ANSWER_GRACE = 0.5


def upload_interval() -> float:
    """The seconds between two uploads."""
    setting = os.environ.get("RLLOG_UPLOAD_SECONDS", "")
    try:
        if 0 < (seconds := float(setting or _INTERVAL)) < math.inf:
            return seconds
    except ValueError:
        pass
    raise ValueError(f"RLLOG_UPLOAD_SECONDS is {setting!r}. Set it to a positive number.")


def runs_named(folder: Path, pattern: str, sub_run: str) -> list[Path]:
    """The spools of the bucket's runs in `folder` whose names match a regular expression."""
    return [folder / name for name in helper().call("runs_named", folder, pattern, sub_run)]


def holds_run(folder: Path) -> bool:
    """Whether the bucket has a run at the URL that a folder stands for."""
    return bool(helper().call("holds_run", folder))


def take_over(folder: Path, shared: bool) -> None:
    """Make this machine the run's writer, and fill its spool. It starts a run that is not there."""
    helper().call("take_over", folder, shared, upload_interval())


def claim_new(folder: Path, sub_run: str) -> Path:
    """Start a run in the first of `folder`, `folder_2`... that the bucket has none in."""
    for number in count(1):
        base = folder if number == 1 else folder.with_name(f"{folder.name}_{number}")
        is_taken = sub_run and holds_run(base)
        if not is_taken and helper().call("claim_new", base / sub_run, upload_interval()):
            return base / sub_run
    raise AssertionError


class Upload:
    """The uploading of one open run. No method raises, and the helper tells of an outage itself."""

    def __init__(self, folder: Path) -> None:
        self.folder, self._url = folder, url_of(folder) or ""
        self._helper, self._id = helper(), os.urandom(8).hex()
        self._warn_once = WarnOnce()

    def start(self) -> None:
        """Upload now, and from now on at intervals."""
        order = ["watch", self.folder, self._id, upload_interval()]
        self._helper.standing_orders[self._id] = order
        self._helper.post(*order)

    @property
    def is_outrun(self) -> bool:
        """Whether an upload has found that another machine has resumed the run."""
        return self._id in self._helper.outrun_jobs

    def hurry(self) -> None:
        """Upload now, without waiting for it."""
        self._helper.post("hurry", self.folder)

    def flush(self, timeout: float | None, insists: bool = False) -> None:
        """Wait until the bucket has all that the spool has now. `insists` sits out failures."""
        if problem := self._wait("flush", timeout, insists):
            self._warn_once("late", f"rllog: stopped waiting for {self._url}: {problem}")

    def finish(self, timeout: float | None) -> None:
        """Upload the run as it has ended."""
        self._helper.standing_orders.pop(self._id, None)
        if problem := self._wait("finish", timeout, self._id):
            warn(
                f"rllog: {self._url} lacks the end of the run, which stays in {self.folder}. To "
                f"send it, resume the run or use rllog sync {shlex.quote(self._url)} on this "
                f"machine. Last error: {problem}"
            )

    def abandon(self) -> None:
        """After a failed start, leave a new run's name free for the next try."""
        self._wait("abandon", None)

    def _wait(self, request: str, timeout: float | None, *more: object) -> str | None:
        """Why the bucket is not up to date, if it is not."""
        limit = None if timeout in (None, math.inf) else (timeout or 0) + _ANSWER_GRACE
        try:
            problem: str | None = self._helper.call(
                request, self.folder, timeout, *more, timeout=limit
            )
        except (OSError, RuntimeError, ValueError) as error:
            return message_of(error)
        return problem
