"""A worker's connection to the process that owns the run."""

import os
import threading
from contextlib import suppress
from functools import partial
from multiprocessing.util import Finalize
from pathlib import Path

from ..._store.claim import is_held
from ..._support.messages import explain, plural, warn
from ..._support.process import close_private, private_files
from . import SEND_FLAGS, Connection, codec, connect, peek
from .codec import ANSWER, FLUSHED


class _Line:
    """One connection, and how many records have gone into it and come out."""

    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self.sent = 0
        self._receipt: int | None = None

    def await_flush(self, timeout: float | None) -> bool:
        """Whether the owner confirmed it in time."""
        try:
            with suppress(OSError):
                self.connection.settimeout(timeout)
                self.connection.sendall(codec.FLUSH_FRAME, SEND_FLAGS)
                return self._note(self.connection.recv(ANSWER.size)) == FLUSHED
            return False
        finally:
            self.connection.settimeout(None)

    def settle(self, failed: int = 0) -> int:
        """How many records did not arrive, among them those of a send that has just `failed`."""
        self._note(peek(self.connection, ANSWER.size))
        if self._receipt is None:
            return failed
        missing, self.sent = self.sent + failed - self._receipt, self._receipt
        return max(missing, 0)

    def _note(self, answer: bytes) -> int | None:
        number: int | None = ANSWER.unpack(answer)[0] if len(answer) == ANSWER.size else None
        if number not in (None, FLUSHED):
            self._receipt = number
        return number

    def __del__(self) -> None:
        private_files.discard(self.connection)
        self.connection.close()


class Link:
    """Sends a worker's records. It buffers nothing, as workers are often ended by a signal."""

    def __init__(self, address: str, confirm: bool, run_folder: Path) -> None:
        self._address, self._run_folder = address, run_folder
        self._confirm = confirm
        """Whether to wait until each record is in the files."""
        self._line: _Line | None = None
        self._lock = threading.RLock()
        self._lost = [0]
        self._gone = self._busy = False
        self._is_unused = True

    def send(self, frames: bytes, count: int) -> bool:
        """Send the frames of `count` records. False if they were dropped, and counted.

        A link that has never reached the owner raises instead, as a closed run does.
        """
        with self._lock:
            if self._gone:
                self._lost[0] += count
                return False
            if self._busy:
                return self._send_aside(frames, count, None)
            try:
                self._busy = True
                line = self._line or self._connect()
                if frames:
                    line.connection.sendall(frames, SEND_FLAGS)
                line.sent += count
                if self._confirm:
                    self._await_flush(line, None)
                return True
            except BaseException as error:
                # After half a frame the stream is of no use. The owner discards that half.
                if not isinstance(error, OSError):
                    self._disconnect()
                    raise
                if self._is_unused:
                    raise ValueError(
                        f"The run in {self._run_folder} is closed, or on another machine "
                        f"({explain(error)}). To add to it, open it with set_adapter(resume=True)."
                    ) from None
                self._give_up(explain(error))
                self._disconnect(failed=count)
                return False
            finally:
                self._busy = False

    def flush(self, timeout: float | None) -> None:
        """Wait until the owner has written what was sent."""
        with self._lock:
            if self._line and self._busy:
                self._send_aside(b"", 0, timeout)
            elif line := self._line:
                try:
                    self._busy = True
                    self._await_flush(line, timeout)
                finally:
                    self._busy = False

    def _send_aside(self, frames: bytes, count: int, timeout: float | None) -> bool:
        """For a signal handler, which may have interrupted half a frame and may never return."""
        spare = Link(self._address, False, self._run_folder)
        spare._is_unused = self._is_unused
        try:
            sent = spare.send(frames, count)
            spare.flush(timeout)
            return sent
        finally:
            spare._disconnect()

    def _await_flush(self, line: _Line, timeout: float | None) -> None:
        answered = False
        try:
            answered = line.await_flush(timeout)
        finally:
            if not answered:  # A late answer would be taken for the next one.
                self._disconnect()

    def _connect(self) -> _Line:
        line = _Line(connect(self._address, partial(is_held, self._run_folder)))
        self._last_look = Finalize(self, _report_unread, (line,), exitpriority=-100)
        self._line, self._is_unused = line, False
        return line

    def _disconnect(self, failed: int = 0) -> None:
        line, self._line = self._line, None
        if line:
            self._last_look.cancel()
            failed = line.settle(failed)
            close_private(line.connection)
        if failed:
            self._give_up("the run was closed")
            self._lost[0] += failed

    def _give_up(self, reason: str) -> None:
        if not self._gone:
            self._gone = True
            warn(
                f"rllog: process {os.getpid()} can't reach the run's owner, so what it logs is "
                f"dropped ({reason}). The run is closed, or its process has ended."
            )
            self._lost = report_at_exit()


def _report_unread(line: _Line) -> None:
    """For a worker that has logged nothing since the owner closed the run."""
    if missing := line.settle():
        _report([missing])


def report_at_exit() -> list[int]:
    """A counter of lost records, which is reported when the process ends."""
    lost = [0]
    Finalize(None, _report, (lost,), exitpriority=-100)
    return lost


def _report(lost: list[int]) -> None:
    warn(f"rllog: {plural(lost[0], 'record')} of process {os.getpid()} not delivered.")
