"""Logging from a queue that the user's workers already fill."""

import math
import threading
import time
from collections.abc import Iterable, Mapping
from queue import Empty, Queue
from typing import Any

from .._inputs import calls
from .._inputs.drafts import Ledger
from .._logger import Logger
from .._support.foreign import items_of
from .._support.messages import WarnOnce, describe, explain, plural, warn

_POLL = 0.05
_STUCK_AFTER = 10.0
_END = object()


class QueueWriter:
    """Logs what your workers put on a queue. In new code, pass the workers the run instead.

        queue.put({"return": ([21.0, 18.0], [200, 150])})  # in a worker
        QueueWriter(queue, run, workers).run()  # in the main process

    A message is `{name: (values, durations)}`, and is logged as `log_series` would. Both have the
    shape `(n,)`, and `durations` may also be one number or None. Anything malformed is skipped,
    with a warning.

    Args:
        queue: A `Queue` of `multiprocessing`, of one of its managers, or of the `queue` module.
        logger: A run, or any other `Logger`.
        processes: The workers: processes, threads or `Popen` objects. A list may grow later.
            With None, `run` goes on until `stop`.
    """

    def __init__(self, queue: Any, logger: Logger, processes: Iterable[Any] | None = None) -> None:
        if not hasattr(queue, "get_nowait"):
            raise TypeError(f"QueueWriter: got {describe(queue)}. Pass a Queue, not a SimpleQueue.")
        self._queue, self._logger = queue, logger
        # A list is not copied, since workers are often added to it afterwards.
        self._processes = processes if isinstance(processes, list | None) else list(processes)
        self._stopped = False
        self._left_after_stop = math.inf
        self._inbox: Queue[Any] = Queue(maxsize=64)
        self._reader: threading.Thread | None = None
        self._ledger = Ledger()
        self._warn_once = WarnOnce()
        self._skipped = 0

    def stop(self) -> None:
        """Make `run` return once it has logged what is on the queue now. Any thread may call it."""
        try:
            self._left_after_stop = self._queue.qsize() + 1
        except (NotImplementedError, AttributeError, OSError):  # macOS has no qsize.
            pass
        finally:
            self._stopped = True

    def run(self) -> None:
        """Log messages until all the workers have ended and the queue is empty, or until `stop`.

        It then flushes the logger, and leaves it open.
        """
        if self._reader is None:
            # On its own thread: `get` never returns if a worker was killed in the middle of `put`.
            self._reader = threading.Thread(target=self._read, name="rllog-queue", daemon=True)
            self._reader.start()
        while (message := self._next()) is not _END:
            self._log(message)
        self._reader = None
        if self._skipped:
            warn(f"rllog: QueueWriter skipped {plural(self._skipped, 'malformed item')}.")
        self._logger.flush()

    def _next(self) -> Any:
        busy_at = time.monotonic()
        while time.monotonic() - busy_at < _STUCK_AFTER:
            try:
                return self._inbox.get(timeout=_POLL)
            except Empty:
                busy_at = busy_at if self._ending() else time.monotonic()
        warn("rllog: a worker was killed while it wrote to the queue; what it still holds is lost.")
        return _END

    def _read(self) -> None:
        while self._left_after_stop > 0:
            # Asked first: what a worker put before it died is then sure to be found.
            ending = self._ending()
            try:
                self._inbox.put(self._queue.get(timeout=_POLL))
            except Empty:
                if ending:
                    break
                continue
            except Exception as error:
                self._skip(f"a message could not be read ({explain(error)})")
                if self._queue_is_gone():
                    break
            self._left_after_stop -= 1
        self._inbox.put(_END)

    def _queue_is_gone(self) -> bool:
        """Whether the queue itself failed. A dead worker's tensor raises the same errors."""
        try:
            self._queue.empty()
        except Exception:
            return True
        return bool(getattr(self._queue, "_closed", False))

    def _ending(self) -> bool:
        watched = self._processes
        return self._stopped or (watched is not None and all(map(_has_ended, watched)))

    def _log(self, message: Any) -> None:
        if not isinstance(message, Mapping):
            self._skip(f"a message is a {type(message).__name__}")
            return
        for name, entry in items_of(message):
            try:
                if not (isinstance(entry, tuple | list) and len(entry) == 2):
                    raise TypeError(f"{name!r} has a {type(entry).__name__} that is not a pair")
                block = calls.series(name, entry[0], entry[1], time.time())
            except (TypeError, ValueError) as error:
                self._skip(str(error).rstrip("."))
                continue
            if log_series := getattr(self._logger, "log_series", None):
                log_series(name, block.values, block.steps)
            else:
                for _, step, value, _ in self._ledger.number_points(block):
                    self._logger.log_scalar(name, value, step)

    def _skip(self, problem: str) -> None:
        self._skipped += 1
        if self._skipped <= 100:
            self._warn_once(
                problem,
                f"rllog: QueueWriter skips an item: {problem}. "
                f"A message is {{name: (values, durations or None)}}.",
            )


def _has_ended(worker: Any) -> bool:
    """Whether a worker has run and is over. One that has not started is not alive either."""
    if hasattr(worker, "poll"):
        return worker.poll() is not None
    try:
        return worker.ident is not None and not worker.is_alive()
    except ValueError:  # It was closed.
        return True
