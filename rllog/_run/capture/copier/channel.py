"""Passing one stream on."""

import errno
import os
import threading
from collections import deque
from collections.abc import Callable

from ...._support.platform.streams import copy_size, is_readable, write_all

_CHUNK_BYTES = 65536
_MOST_IN_A_PIPE = 1024**2
_LOOK_AT_SIZE_EVERY = 0.2
_DISK_IS_FULL = errno.ENOSPC, errno.EDQUOT, errno.EFBIG


class Channel:
    """Reads a stand-in for stdout or stderr, and writes to the real one, on a thread each."""

    def __init__(
        self,
        source: int,
        destination: int | None,
        on_data: Callable[[bytes], object] = lambda data: None,
        on_broken: Callable[[], object] = lambda: None,
    ) -> None:
        """It closes both descriptors. `on_broken` is called if the destination takes no more."""
        self._source, self._destination = source, destination
        self._on_data, self._on_broken = on_data, on_broken
        self._is_terminal = os.isatty(source)
        self._waiting: deque[bytes] = deque()
        self._bytes_read = self._bytes_passed = 0
        self._is_broken = self._refuses = self._has_ended = False
        self._changed = threading.Condition()

    def run(self, before_closing: Callable[[], object] = lambda: None) -> None:
        """Returns once every writer has closed its end, and all is passed on."""
        writer = threading.Thread(target=self._pass_on, name="rllog-output", daemon=True)
        writer.start()
        while not (self._has_ended or (self._is_broken and self._refuses)):
            if self._is_terminal and self._destination is not None:
                copy_size(self._destination, self._source)
            if is_readable(self._source, _LOOK_AT_SIZE_EVERY):
                with self._changed:
                    # A slow terminal holds up whoever prints, as it does without us.
                    self._changed.wait_for(lambda: self._unpassed() < _CHUNK_BYTES)
                    self._read()
        with self._changed:
            self._has_ended = True
            os.close(self._source)
            self._changed.notify_all()
        writer.join()
        before_closing()
        if self._destination is not None:
            os.close(self._destination)

    def refuse_once_broken(self) -> None:
        """Have writers find the stream closed if its reader has left, as they would without us."""
        self._refuses = True

    def catch_up(self, timeout: float) -> bool:
        """Take in all that has been written so far. Says whether it was passed on in time."""
        with self._changed:
            most = self._bytes_read + _MOST_IN_A_PIPE
            while self._bytes_read < most and self._read():
                pass
            goal = self._bytes_read
            return self._changed.wait_for(lambda: self._bytes_passed >= goal, timeout)

    def _unpassed(self) -> int:
        return self._bytes_read - self._bytes_passed

    def _read(self) -> bool:
        if self._has_ended or not is_readable(self._source, 0):
            return False
        try:
            data = os.read(self._source, _CHUNK_BYTES)
        except OSError:  # That is how a pseudo-terminal ends.
            data = b""
        if data:
            self._waiting.append(data)
            self._bytes_read += len(data)
            self._on_data(data)
        self._has_ended = not data
        self._changed.notify_all()
        return bool(data)

    def _pass_on(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._waiting or self._has_ended)
                if not (data := b"".join(self._waiting)):
                    return
                self._waiting.clear()
            self._write(data)
            with self._changed:
                self._bytes_passed += len(data)
                self._changed.notify_all()

    def _write(self, data: bytes) -> None:
        try:
            if self._destination is not None and not self._is_broken:
                write_all(self._destination, data)
        except OSError as error:
            if error.errno not in _DISK_IS_FULL:  # There may be room again later.
                self._is_broken = True
                self._on_broken()
