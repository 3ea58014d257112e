"""Starting the helper process, which alone talks to buckets, and calling it.

The client library hangs in a forked child, and can take the parent with it. So it is never imported
here. Requests and answers are lines of JSON. The helper ends when its input does.
"""

import builtins
import json
import os
import sys
import threading
import time
from contextlib import suppress
from importlib.util import find_spec
from itertools import count
from typing import Any

from .._support.latch import Latch
from .._support.messages import warn
from .._support.process import (
    PerProcess,
    close_private,
    load,
    opening_files,
    private_files,
    require,
)
from .._support.threads import Background, start_thread

_START = "import sys; sys.path[:] = sys.argv[1:]; import rllog._mirror.__main__"
_OWN_SETTINGS = {"RLLOG_CACHE": "off", "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
_CLOUD_SETTINGS = ("AWS_", "GOOGLE_", "AZURE_")
_RESTART_PAUSE = 1.0


class Conflict(OSError):
    """Somebody else has changed the bucket since it was read."""


class Helper:
    """One helper process. Any thread may call it, and so may a signal handler."""

    def __init__(self) -> None:
        self.standing_orders: dict[object, list[Any]] = {}
        """The requests to repeat if the helper has to be started again."""
        self.outrun_jobs: set[str] = set()
        """The ids of the jobs whose run another machine has resumed."""
        self._environment = os.environ | _OWN_SETTINGS
        self._sending, self._numbers = Background("bucket"), count()
        self._starting = threading.Lock()
        self._process: Any = None
        self._unanswered: dict[int, Latch] = {}

    def call(self, *request: Any, timeout: float | None = None) -> Any:
        """Run a function of `_mirror.server`, given by its name and arguments."""
        answer = self.post(*request)
        if timeout is not None and not answer.wait(timeout):
            raise TimeoutError("rllog's helper process is not responding")
        return answer.result()

    def post(self, *request: Any) -> Latch:
        """As `call`, without waiting."""
        answer = Latch()

        def send() -> None:
            try:
                with self._starting:
                    self._start()
                    self._write(list(request), answer)
            except Exception as error:
                _fail(answer, error)

        self._sending.submit(send)
        return answer

    def _write(self, request: list[Any], answer: Latch) -> None:
        self._unanswered[number := next(self._numbers)] = answer
        data = json.dumps([number, *request], default=os.fspath).encode() + b"\n"
        with suppress(BrokenPipeError):  # The listener finds out too, and answers.
            while data:
                data = data[self._process.stdin.write(data) :]

    def _start(self) -> None:
        if self._process:
            return
        streams, subprocess = load("rllog._support.platform.streams"), load("subprocess")
        with opening_files:
            process = streams.start_apart(
                [sys.executable, "-c", _START, *map(os.path.abspath, sys.path)],
                [],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                bufsize=0,
                env=self._environment,
            )
            private_files.update((process.stdin, process.stdout))
        streams.await_leaving(process)
        if not start_thread(lambda: self._listen(process), "bucket-answers"):
            close_private(process.stdin)
            raise RuntimeError("A bucket can't be opened while Python is shutting down.")
        self._process = process
        for order in list(self.standing_orders.values()):
            self._write(order, Latch())

    def _listen(self, process: Any) -> None:
        pending = bytearray()
        with suppress(OSError, ValueError):
            while data := process.stdout.read(1 << 16):
                pending += data
                if b"\n" in data:
                    *lines, pending = pending.split(b"\n")
                    for line in lines:
                        self._take(*json.loads(line))
        with self._starting:
            close_private(process.stdin)
            close_private(process.stdout)
            self._process, unanswered, self._unanswered = None, self._unanswered, {}
        for answer in unanswered.values():
            _fail(answer, ConnectionError("rllog's helper process for buckets has ended."))
        if self.standing_orders:
            time.sleep(_RESTART_PAUSE)
            with self._starting, suppress(OSError, RuntimeError):  # The next call tries again.
                self._start()

    def _take(self, number: int | None, error: str | None, result: Any) -> None:
        if number is None:
            message, outrun_jobs = result
            self.outrun_jobs.update(outrun_jobs)
            warn(f"rllog: {message}")
        elif error:
            kind = Conflict if error == Conflict.__name__ else getattr(builtins, error)
            _fail(self._unanswered.pop(number), kind(result))
        else:
            self._unanswered.pop(number).run(lambda: result)


def _fail(answer: Latch, error: Exception) -> None:
    def fail() -> None:
        raise error

    answer.run(fail)


_helpers: PerProcess[dict[int, Helper]] = PerProcess(dict)


def helper() -> Helper:
    """This process's helper. New credentials, as after a mistake in a notebook, get a new one."""
    settings = hash(
        frozenset(one for one in os.environ.items() if one[0].startswith(_CLOUD_SETTINGS))
    )
    if settings not in (helpers := _helpers.get()):
        if not find_spec("obstore"):
            require("obstore", "A run in a bucket", "cloud")
        helpers.setdefault(settings, Helper())
    return helpers[settings]
