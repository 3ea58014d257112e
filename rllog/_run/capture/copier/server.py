"""The copier's side of its conversation with the training process, in lines of JSON."""

import json
import sys
import threading
from contextlib import suppress
from functools import partial
from pathlib import Path

from ...._support.platform.streams import adopt, leave_parent, write_all
from ..masking import LineMasker
from .channel import Channel
from .transcript import Transcript

PATIENCE = 1.0
"""How long a terminal, or a disk, that takes nothing is waited for."""


class Server:
    """Gives what the channels read to each run's transcript. Its public methods are requests."""

    def __init__(self, routes: list[str]) -> None:
        """Each route is `source:destination`, or `source:` for what is only to be kept."""
        self._transcripts: dict[str, Transcript] = {}
        self._masker = LineMasker()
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
        masker = LineMasker([*self._masker.secrets, *secrets])
        if masker.secrets != self._masker.secrets:
            self._masker = masker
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
