"""Starting background threads, and telling one that is slow from one that hangs."""

import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from time import monotonic
from typing import Any

from .latch import Latch

SHORT_PAUSE = 0.03


def start_thread(target: Callable[[], object], name: str) -> bool:
    """False where Python refuses, as 3.12 does in exit handlers."""
    try:
        threading.Thread(target=target, name=f"rllog-{name}", daemon=True).start()
    except RuntimeError:
        return False
    return True


class Background:
    """Runs what it is given in order. Any thread may submit, and so may a signal handler."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._jobs: deque[tuple[Callable[[], Any], Latch]] = deque()
        self._latest: dict[str, Callable[[], Any]] = {}
        self._running = threading.Lock()

    def submit(self, work: Callable[[], Any]) -> Latch:
        latch = Latch()
        self._jobs.append((work, latch))
        if not (self._running.locked() or start_thread(self._drain, self._name)):
            self._drain()
        return latch

    def submit_latest(self, topic: str, work: Callable[[], Any]) -> None:
        """As `submit`, but later work on the same topic takes its place while it waits."""
        self._latest[topic] = work
        self.submit(lambda: self._latest.pop(topic, lambda: None)())

    def _drain(self) -> None:
        while self._jobs and self._running.acquire(blocking=False):
            try:
                while self._jobs:
                    work, latch = self._jobs.popleft()
                    latch.run(work)
            finally:
                self._running.release()


class Pulse:
    """One thread's signs of life, for other threads that wait for it."""

    def __init__(self) -> None:
        self._last_beat = self._slow_until = monotonic()
        self._long_tasks, self._slow_pause = 0, 0.0

    def beat(self) -> None:
        now = monotonic()
        if (pause := now - self._last_beat) > SHORT_PAUSE:
            self._slow_until, self._slow_pause = now + pause, pause
        self._last_beat = now

    def is_brisk(self, seconds: float) -> bool:
        """Whether its beats have lately been less than `seconds` apart, unlike on a slow disk."""
        now = monotonic()
        was_slow = now < self._slow_until and self._slow_pause > seconds
        return bool(self._long_tasks) or (now - self._last_beat < seconds and not was_slow)

    def silence(self) -> float:
        """Seconds since the thread last got anywhere."""
        return 0.0 if self._long_tasks else monotonic() - self._last_beat


class _ThisThread(threading.local):
    """What a backend's thread tells the code that runs on it."""

    wall_time: float | None = None
    """When the record in hand was logged, while it passes through a subclass's override."""

    is_lane = False

    def __init__(self) -> None:
        self.pulse = Pulse()


this_thread = _ThisThread()


@contextmanager
def long_task() -> Iterator[None]:
    """Marks work that is sure to end, such as encoding, so that it is never taken for a hang."""
    pulse = this_thread.pulse
    pulse._long_tasks += 1
    try:
        yield
    finally:
        pulse._last_beat = monotonic()
        pulse._long_tasks -= 1
