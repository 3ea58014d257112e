"""`capture="output"`: all that the process and its children print, in output.log."""

import threading
from pathlib import Path
from typing import TYPE_CHECKING

from ..._config.secrets import from_environment
from ..._store.attempts import OUTPUT_FILE
from ..._support.process import at_fork
from .redirection import Redirection

if TYPE_CHECKING:
    from ..run import Run

_FILE_PATIENCE = 3.0


class _Shared:
    """What the open runs of this process have in common."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.redirection: Redirection | None = None
        self.users: set[OutputCapture] = set()


_shared = _Shared()
# A forked child that opens a run of its own leads its output through a second copier.
at_fork(after_in_child=lambda: _Shared.__init__(_shared))


class OutputCapture:
    """Has the process's copier keep a file for one run."""

    def __init__(self, run: "Run", folder: Path) -> None:
        self._path = str(folder / OUTPUT_FILE)
        with _shared.lock:
            if _shared.redirection and _shared.redirection.is_active:
                _shared.redirection.catch_up()  # What came before is not this run's.
            else:
                _shared.redirection, _shared.users = Redirection(), set()
            self._redirection = _shared.redirection
            _shared.users.add(self)
            self.learn_secrets(frozenset())
            self._redirection.copier.ask("open", self._path, timeout=_FILE_PATIENCE)
            self._redirection.begin()

    def learn_secrets(self, secrets: frozenset[str]) -> None:
        self._redirection.copier.send("mask", [*secrets, *from_environment().values()])

    def stop(self) -> None:
        with _shared.lock:
            if self not in _shared.users:
                return
            self.learn_secrets(frozenset())  # The environment may have gained some.
            is_passed_on = self._redirection.catch_up()
            self._redirection.copier.ask("close", self._path, timeout=_FILE_PATIENCE)
            _shared.users.discard(self)
            # Otherwise the copier stays in between, or later output would overtake what it holds.
            if is_passed_on and not _shared.users:
                self._redirection.end()
