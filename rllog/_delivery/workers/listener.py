"""The owner's end of its workers' connections."""

from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeAlias

from ..._inputs.drafts import Draft, Points
from ..._support.cache import Cache
from ..._support.messages import WarnOnce, explain, warn
from ..._support.process import opening_files
from ..._support.scratch import remove_orphans
from . import SEND_FLAGS, Connection, Hub, codec
from .codec import ANSWER, FLUSHED

_READ_BYTES = 1 << 20

Worker: TypeAlias = Connection


class Listener:
    """Takes in what workers send, on the pump's thread.

    Each worker has its own connection, so one that is killed in mid-send harms no other.
    """

    def __init__(
        self,
        deliver: Callable[[Draft], None],
        on_flush: Callable[[Worker], None],
    ) -> None:
        self._deliver, self._on_flush = deliver, on_flush
        self._buffers: dict[Worker, bytearray] = {}
        self._taken: Counter[Worker] = Counter()
        """How many records have come over each connection."""
        self._names: Cache[bytes, str] = Cache(bytes.decode)
        self._wanted = False
        warn_once = WarnOnce()
        self._hub = Hub(lambda what, error: warn_once(what, f"rllog: {what} ({explain(error)})."))
        self.address = self._hub.address
        remove_orphans()

    def listen(self) -> bool:
        """Let workers connect, for any thread. Says whether the pump has to take note of it."""
        with opening_files:
            wanted, self._wanted = self._wanted, True
            if not wanted:
                self._hub.listen()
        return not wanted

    def check_address(self) -> None:
        """Put the address back if something has cleaned it away."""
        self._hub.check_address()

    def wait(self, timeout: float) -> None:
        """Until a worker has sent something, or `wake` is called."""
        self._hub.wait(timeout)

    def wake(self) -> None:
        """End a `wait`. It takes no lock, so any thread or signal handler may call it."""
        self._hub.wake()

    def was_woken(self) -> bool:
        """Whether `wake` was called since this was last asked."""
        return self._hub.was_woken()

    def confirm_flush(self, worker: Worker) -> None:
        _answer(worker, FLUSHED)

    def release(self) -> None:
        """After `close`, when nothing will wait again."""
        self._hub.release()

    def receive(self) -> bool:
        """Take in all that workers had sent before this call. Says whether more may be coming."""
        workers = self._hub.readable()
        for worker in workers:
            if not self._read(worker):
                self._drop(worker)
        return bool(workers)

    def close(self) -> None:
        """Every send either is read here, or is counted as lost by its worker."""
        with opening_files:
            self._wanted = True  # Too late.
        for worker in self._hub.stop_listening():
            self._read(worker)
            self._drop(worker)

    def _read(self, worker: Worker) -> bool:
        """False if the connection has ended. One read takes more than a connection holds."""
        try:
            data = worker.recv(_READ_BYTES)
        except BlockingIOError:
            return True
        except OSError:
            return False
        buffer = self._buffers.setdefault(worker, bytearray())
        buffer += data
        try:
            del buffer[: self._parse(buffer, worker)]
        except Exception as error:
            warn(f"rllog: a worker sent something unreadable ({explain(error)}).")
            return False
        return bool(data)

    def _parse(self, buffer: bytearray, worker: Worker) -> int:
        """Deliver the whole frames, and return where they end."""
        position, size, names = 0, len(buffer), self._names
        head, head_size = codec.HEAD.unpack_from, codec.HEAD.size
        scalar, scalar_size = codec.SCALAR_BODY.unpack_from, codec.SCALAR_BODY.size
        points: list[Any] = []
        while (body := position + head_size) <= size:
            kind, length = head(buffer, position)
            if body + length > size:
                break
            position = body + length
            if kind <= codec.SCALAR_WITHOUT_STEP:
                value, step, wall_time = scalar(buffer, body)
                name = names[bytes(buffer[body + scalar_size : position])]
                points.append((name, value, step if kind == codec.SCALAR else None, wall_time))
                continue
            self._deliver_scalars(points, worker)
            if kind == codec.FLUSH:
                self._on_flush(worker)
            else:
                self._take(codec.decode(buffer[body:position]), worker)
        self._deliver_scalars(points, worker)
        return position

    def _deliver_scalars(self, points: list[Any], worker: Worker) -> None:
        if points:
            self._take(Points.from_tuples(points), worker)
            points.clear()

    def _take(self, draft: Draft, worker: Worker) -> None:
        self._taken[worker] += draft._count
        self._deliver(draft)

    def _drop(self, worker: Worker) -> None:
        if self._buffers.pop(worker, None):
            warn("rllog: a worker was stopped in the middle of a log call; that record is lost.")
        _answer(worker, self._taken.pop(worker, 0))
        self._hub.drop(worker)


def _answer(worker: Worker, number: int) -> None:
    with suppress(OSError):
        worker.sendall(ANSWER.pack(number), SEND_FLAGS)
