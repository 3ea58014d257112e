"""The thread that moves records from callers and workers to the lanes.

Callers only append to a list and wait on latches. They never hold a lock or a batch, so neither
Ctrl-C nor a signal handler can catch them with records in hand.
"""

import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from itertools import groupby, starmap
from typing import Any

from .._inputs.drafts import Draft, pack_one, packer, points_in
from .._inputs.shapes import Shape
from .._store.format import Status
from .._support.latch import Latch
from .._support.messages import explain, warn
from .._support.threads import start_thread
from .fanout import Fanout
from .lane import Lane
from .waiting import wait_for
from .workers.listener import Listener, Worker

BATCH_POINTS = 8000
# Each batch has a cost of its own and one for each name, which would show beside so cheap a call.
_BATCH_POINTS_OF_GROUPS = 48_000
_BATCH_BYTES = 1024**2
_TICK, _SHORT_TICK, _NAP = 0.04, 0.001, 0.0005
_CALLERS_NAP = 0.002  # Each time that it wakes, it takes the GIL from the lane that it waits for.
_DOZE_AFTER, _DOZE, _CHECK_EVERY = 0.25, 4.0, 1.0


class Pump:
    """Collects what callers and workers log, and hands it to the fanout.

    Its thread starts with the first thing to do, and dozes while nothing is logged.
    """

    def __init__(self, fanout: Fanout, intake: list[Any], fast_names: dict[Any, Any]) -> None:
        """`intake` holds drafts, and scalar calls: packed into bytes, or as `pack_one` takes them.

        Callers may append such a call directly while its names are in `fast_names`. If they find
        that emptied afterwards, they call `make_room`.
        """
        self.fanout, self._intake, self._fast_names = fanout, intake, fast_names
        self._thread: int | None = None
        self._intake_bytes = 0
        self._congested = self._stopped = False
        self._dozing = True
        self._active_at = self._checked_at = 0.0
        self._has_thread = threading.Lock()
        self._tasks: deque[tuple[Callable[[], Any], Latch]] = deque()
        self._worker_flushes: list[tuple[Worker, list[tuple[Lane, Latch]]]] = []
        self._listener = Listener(fanout.dispatch, self._start_worker_flush)
        self.address = self._listener.address
        # Python 3.12 starts no thread once the main one has returned, though others may train on.
        if intake or sys.version_info[:2] == (3, 12):
            self._wake_or_start()

    def submit(self, draft: Draft) -> None:
        self._intake.append(draft)
        self._intake_bytes += draft._nbytes
        if self._dozing:
            self._wake_or_start()
        if self._congested or self._batch_ready(BATCH_POINTS):
            self.make_room(BATCH_POINTS)

    def enable_fast_path(self, names: str | Shape) -> None:
        """Register a name or a shape for the fast path: its id, and a shape's packer and batch."""
        ids = self.fanout.name_ids
        if isinstance(names, str):
            self._fast_names[names] = ids[names]
        elif ids.has_room_for(names):
            points = ids.count_names(name_id := ids[names])
            calls = min(BATCH_POINTS, _BATCH_POINTS_OF_GROUPS // points)
            self._fast_names[names] = name_id, packer(points), calls
        if self._dozing:
            self._wake_or_start()

    def make_room(self, batch: int) -> None:
        """Hand over the batch, and wait while a backend that makes progress is too far behind."""
        if (self._dozing or not self._has_thread.locked()) and not self._wake_or_start():
            return
        if self._batch_ready(batch):
            self.post(lambda: None).wait(1.0)
        while not self._stopped and (self._batch_ready(batch) or self.fanout.congested()):
            time.sleep(_CALLERS_NAP)

    def post(self, task: Callable[[], Any]) -> Latch:
        """Run a task on the pump's thread, after all that was logged so far has been handed on."""
        latch = Latch()
        if threading.get_ident() == self._thread:
            latch.run(task)
            return latch
        self._tasks.append((task, latch))
        if self._stopped:
            self._refuse_tasks()
        elif not self._wake_or_start():
            self._turn()
        return latch

    def settle(
        self,
        lanes: Iterable[Lane],
        timeout: float | None,
        until: Callable[[Lane], bool] | None = None,
    ) -> list[Lane]:
        """Wait until these lanes have flushed all that was logged. Returns those that have not."""
        barriers = [(lane, Latch()) for lane in lanes]
        placed = self.post(lambda: [lane.put_barrier(latch) for lane, latch in barriers])
        return wait_for(barriers, timeout, after=placed, until=until)

    def expect_workers(self) -> None:
        """The run is about to be pickled, or inherited by a child."""
        if not self._stopped and self._listener.listen():
            self._wake_or_start()

    def stop(self, last_words: Callable[[], Status]) -> None:
        """A task: turn workers away, hand on the rest, and end the lanes with a status."""
        status = Status.FAILED
        try:
            self._listener.close()
            self._drain()
            self.fanout.send_gathered()
            status = last_words()
        finally:
            self._stopped = True
            for lane in self.fanout.lanes:
                lane.close(status)

    def left_behind(self) -> int:
        """How many records another thread slipped in after the last drain."""
        return sum(map(_records_in, self._intake[:]))

    def _wake_or_start(self) -> bool:
        """Wake the thread, or start it. False if there can be none, as in an exit handler."""
        self._listener.wake()
        return self._has_thread.locked() or start_thread(self._live, "pump")

    def _batch_ready(self, batch: int) -> bool:
        return len(self._intake) > batch or self._intake_bytes > _BATCH_BYTES

    def _live(self) -> None:
        if not self._has_thread.acquire(blocking=False):  # Two callers started one at once.
            return
        self._thread = threading.get_ident()
        while not self._stopped:
            try:
                self._turn()
            except Exception as error:
                warn(f"rllog: internal error; records may have been lost ({explain(error)}).")
                time.sleep(_TICK)
        self._thread = None
        self._refuse_tasks()
        self._listener.release()

    def _turn(self) -> None:
        self._wait()
        if self._listener.was_woken():
            self._active_at = time.monotonic()
        due = len(self._tasks)
        logged = self._drain()
        heard = (due or not self._congested) and self._listener.receive()
        self.fanout.send_gathered()
        for _ in range(due):
            if not self._stopped:
                task, latch = self._tasks.popleft()
                latch.run(task)
        self._answer_worker_flushes()
        now = time.monotonic()
        if logged or heard:
            self._active_at = now
        if now - self._checked_at > _CHECK_EVERY and not self._stopped:
            self._listener.check_address()
            if self._active_at >= self._checked_at:
                self.fanout.gate.check()
            self._checked_at = now
        if heard and not (self._tasks or self._worker_flushes):
            time.sleep(_NAP)  # Let more arrive: each turn takes the GIL from training.

    def _wait(self) -> None:
        self._congested = self.fanout.congested()
        idle = time.monotonic() - self._active_at
        self._dozing = idle > _DOZE_AFTER
        if self._congested or self._dozing:
            # Callers then take the slow path, which waits, or wakes this thread.
            self._fast_names.clear()
        if self._tasks:
            return
        if self._congested:  # Workers wait once their sockets are full.
            time.sleep(_SHORT_TICK)
        elif self._worker_flushes:
            self._listener.wait(_SHORT_TICK)
        else:
            self._listener.wait(_DOZE if self._dozing and not self._intake else _TICK)

    def _drain(self) -> bool:
        self._intake_bytes = 0
        # Both steps are atomic, and callers only add at the end.
        items = self._intake[:]
        del self._intake[: len(items)]
        for kind, group in groupby(items, type):
            if kind is bytes:
                self.fanout.gather(group)
            elif kind is tuple:
                self.fanout.gather(starmap(pack_one, group))
            else:
                for draft in group:
                    self.fanout.dispatch(draft)
        return bool(items)

    def _refuse_tasks(self) -> None:
        with suppress(IndexError):
            while True:
                self._tasks.popleft()[1].run(_closed)

    def _start_worker_flush(self, worker: Worker) -> None:
        self.fanout.send_gathered()
        healthy = (lane for lane in self.fanout.lanes if lane.is_local and not lane.error)
        barriers = [(lane, lane.put_barrier(Latch())) for lane in healthy]
        self._worker_flushes.append((worker, barriers))

    def _answer_worker_flushes(self) -> None:
        for entry in self._worker_flushes[:]:
            worker, barriers = entry
            if all(barrier.done or lane.error or lane.stuck() for lane, barrier in barriers):
                self._worker_flushes.remove(entry)
                self._listener.confirm_flush(worker)


def _records_in(item: Any) -> int:
    if type(item) is tuple:
        return 1
    return points_in(item) if type(item) is bytes else int(item._count)


def _closed() -> None:
    raise ValueError("The run is closed.")
