"""The copier's side of its conversation with the training process, in lines of JSON."""

import errno
import json
import os
import sys
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

from ...._config.secrets import Masker
from ...._support.platform.streams import adopt, copy_size, is_readable, leave_parent, write_all
from .transcript import Transcript

PATIENCE = 1.0
"""How long a terminal, or a disk, that takes nothing is waited for."""
_CHUNK_BYTES = 65536
_MOST_IN_A_PIPE = 1024**2
_LOOK_AT_SIZE_EVERY = 0.2
_DISK_IS_FULL = errno.ENOSPC, errno.EDQUOT, errno.EFBIG


class Server:
    """Gives what the channels read to each run's transcript. Its public methods are requests."""

    def __init__(self, routes: list[str]) -> None:
        """Each route is `source:destination`, or `source:` for what is only to be kept."""
        self._transcripts: dict[str, Transcript] = {}
        self._secrets: set[str] = set()
        self._masker = Masker()
        self._telling = threading.Lock()
        self._channels = []
        for number, route in enumerate(routes):
            source, destination = route.split(":")
            ends = adopt(int(source)), adopt(int(destination)) if destination else None
            on_broken = partial(self._tell, "broken", number)
            self._channels.append(Channel(*ends, partial(self._keep, number), on_broken))

    def open(self, path: str) -> None:
        def on_error(error: OSError) -> None:
            self._tell("unwritable", f"{path} ({error.strerror})")

        self._transcripts[path] = Transcript(Path(path), self._masker, on_error)

    def mask(self, secrets: list[str]) -> None:
        if not self._secrets.issuperset(secrets):
            self._secrets.update(secrets)
            self._masker = masker = Masker(self._secrets)
            for transcript in self._transcripts.values():
                transcript.mask_with(masker)

    def catch_up(self) -> bool:
        passed_on = [channel.catch_up(PATIENCE) for channel in self._channels]
        return all(passed_on)

    def close(self, path: str) -> None:
        if transcript := self._transcripts.pop(path, None):
            transcript.flush(5 * PATIENCE, close=True)

    def refuse(self, number: int) -> None:
        self._channels[number].refuse_once_broken()

    def _keep(self, number: int, data: bytes) -> None:
        for transcript in [*self._transcripts.values()]:
            transcript.add(number, data)

    def _flush(self, timeout: float) -> None:
        for transcript in [*self._transcripts.values()]:
            transcript.flush(timeout)

    def _tell(self, *message: object) -> None:
        with self._telling, suppress(OSError):
            write_all(1, json.dumps(message).encode() + b"\n")

    def _serve(self) -> None:
        # Whoever waits for the end of the output then finds the files complete.
        flush = partial(self._flush, 5 * PATIENCE)
        threads = [
            threading.Thread(target=c.run, args=[flush], daemon=True) for c in self._channels
        ]
        for thread in threads:
            thread.start()
        for line in sys.stdin.buffer:
            if line.endswith(b"\n"):
                number, request, *arguments = json.loads(line)
                self._tell("answer", number, getattr(self, request)(*arguments))
        # Training has closed its runs, or has died. Its workers may print on.
        for channel in self._channels:
            channel.refuse_once_broken()
            channel.catch_up(0)
        for thread in threads:
            thread.join()
        self._flush(60 * PATIENCE)


def serve(routes: list[str]) -> None:
    leave_parent()
    Server(routes)._serve()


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
