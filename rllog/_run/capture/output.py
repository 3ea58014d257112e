"""`capture="output"`: all that the process and its children print, in output.log."""

import threading
from pathlib import Path

from ..._config.secrets import from_environment
from ..._delivery.pump import Pump
from ..._store.attempts import OUTPUT_FILE
from ..._support.process import PerProcess
from .redirection import Redirection

_FILE_PATIENCE = 3.0


class _Shared:
    """What the open runs of this process have in common."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.redirection: Redirection | None = None
        self.users: set[OutputCapture] = set()


# A forked child that opens a run of its own leads its output through a second copier.
_shared = PerProcess(_Shared)


class OutputCapture:
    """Has the process's copier keep a file for one run."""

    def __init__(self, folder: Path, pump: Pump) -> None:
        self._path = str(folder / OUTPUT_FILE)
        shared = _shared.get()
        with shared.lock:
            if shared.redirection and shared.redirection.is_active:
                shared.redirection.catch_up()  # What came before is not this run's.
            else:
                shared.redirection, shared.users = Redirection(), set()
            self._redirection = shared.redirection
            shared.users.add(self)
            self.learn_secrets(frozenset())
            self._redirection.copier.ask("open", self._path, timeout=_FILE_PATIENCE)
            self._redirection.begin()

    def learn_secrets(self, secrets: frozenset[str]) -> None:
        self._redirection.copier.send("mask", [*secrets, *from_environment().values()])

    def stop(self) -> None:
        shared = _shared.get()
        with shared.lock:
            if self not in shared.users:
                return
            self.learn_secrets(frozenset())  # The environment may have gained some.
            is_passed_on = self._redirection.catch_up()
            self._redirection.copier.ask("close", self._path, timeout=_FILE_PATIENCE)
            shared.users.discard(self)
            # Otherwise the copier stays in between, or later output would overtake what it holds.
            if is_passed_on and not shared.users:
                self._redirection.end()
