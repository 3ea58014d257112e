"""The training process's side of its conversation with the copier."""

import json
import os
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any

from ...._support.latch import Latch
from ...._support.messages import warn
from ...._support.platform.streams import await_leaving, export, start_apart, write_all
from ...._support.process import close_private, private_files
from ...._support.threads import Background, start_thread

_SHARED_SETTINGS = "PYTHONHOME", "PYTHONUTF8", "PYTHONDONTWRITEBYTECODE", "PYTHONPYCACHEPREFIX"


class Copier:
    """Starts the copier and sends it requests, from any thread or from a signal handler."""

    def __init__(
        self,
        routes: list[tuple[int, int | None]],
        on_broken: Callable[[int], None],
        on_death: Callable[[], None],
    ) -> None:
        """A route is a descriptor to read, and one to write that to.

        `on_broken` is given the number of a route whose reader has left, and has to close this
        process's copy of its source. `on_death` is called if the copier ends before `dismiss`.
        """
        if getattr(sys, "frozen", False) or not sys.executable:
            raise RuntimeError("there is no Python interpreter to run its helper process")
        self._on_broken, self._on_death = on_broken, on_death
        self._sending, self._numbers = Background("capture"), count()
        self._unanswered: dict[int, Latch] = {}
        self._is_dismissed = self._has_ended = False
        exported = [[export(end) for end in route if end is not None] for route in routes]
        script = Path(__file__).with_name("__main__.py")
        self._process = start_apart(
            [
                # On Windows, a virtual environment's python.exe is only a launcher.
                *(getattr(sys, "_base_executable", "") or sys.executable, "-S", str(script)),
                *(f"{source}:{''.join(map(str, rest))}" for source, *rest in exported),
            ],
            [number for route in exported for number in route],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            bufsize=0,
            cwd=script.anchor,
            env={name: value for name, value in os.environ.items() if _is_for_copier(name)},
        )
        private_files.update((self._process.stdin, self._process.stdout))
        if not start_thread(self._listen, "capture"):
            self.dismiss()
            raise RuntimeError("no thread can be started")

    def send(self, request: str, *arguments: object) -> Latch:
        """The latch gets the answer, or None if the copier has ended."""
        number, latch = next(self._numbers), Latch()
        line = json.dumps([number, request, *arguments]).encode() + b"\n"
        self._unanswered[number] = latch
        if self._has_ended:
            self._answer(number, None)
        else:
            self._sending.submit(lambda: write_all(self._process.stdin.fileno(), line))
        return latch

    def ask(self, request: str, *arguments: object, timeout: float) -> Any:
        """The answer, or None if none comes in time."""
        latch = self.send(request, *arguments)
        return latch.result() if latch.wait(timeout) else None

    def dismiss(self) -> None:
        """It ends once nobody has a stand-in open any more."""
        self._is_dismissed = True
        self._sending.submit(lambda: close_private(self._process.stdin))

    def _answer(self, number: int, value: object) -> None:
        if latch := self._unanswered.pop(number, None):
            latch.run(lambda: value)

    def _listen(self) -> None:
        await_leaving(self._process)
        with suppress(OSError, ValueError):
            for kind, *details in map(json.loads, self._process.stdout):
                if kind == "answer":
                    self._answer(*details)
                elif kind == "broken":
                    self._on_broken(*details)
                    self.send("refuse", *details)
                else:
                    self._warn_of_file(*details)
        self._has_ended = True
        try:
            if not self._is_dismissed:
                self._on_death()
        finally:
            for number in [*self._unanswered]:
                self._answer(number, None)
            self.dismiss()
            close_private(self._process.stdout)
            self._process.wait()

    def _warn_of_file(self, problem: str) -> None:
        # A warning is output too, which may have to wait. This thread must not.
        message = f"rllog: output can't be kept in {problem}. It is tried again."
        start_thread(lambda: warn(message), "capture")


def _is_for_copier(variable: str) -> bool:
    """PYTHONPATH, PYTHONINSPECT and the like are meant for training."""
    return not variable.startswith("PYTHON") or variable in _SHARED_SETTINGS
