"""One thread that does all of the viewer's work with arrays."""

from collections.abc import Callable
from concurrent.futures import Future
from queue import SimpleQueue
from threading import Thread
from typing import Any, TypeVar

_T = TypeVar("_T")


class Worker:
    """Runs calls on a thread of its own, which does not hold up the process's exit.

    The C library keeps a pool of memory for each thread. If every request's own thread did the
    work, each pool would grow to the size of a sweep.
    """

    def __init__(self) -> None:
        self._calls: SimpleQueue[tuple[Callable[[], Any], Future[Any]]] = SimpleQueue()
        Thread(target=self._work, name="rllog view", daemon=True).start()

    def run(self, call: Callable[[], _T]) -> _T:
        """Wait for the call's result, or raise what it has raised."""
        outcome: Future[_T] = Future()
        self._calls.put((call, outcome))
        return outcome.result()

    def _work(self) -> None:
        while True:
            call, outcome = self._calls.get()
            try:
                outcome.set_result(call())
            except Exception as error:
                outcome.set_exception(error)
