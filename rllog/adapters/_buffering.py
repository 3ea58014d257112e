"""For clients that take records at once and deliver them later, as those of W&B and Comet do."""

# A client that imported this while a short script is already ending would fail.
import concurrent.futures.thread  # noqa: F401
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager, suppress
from queue import SimpleQueue
from time import monotonic
from typing import Any, TypeVar

from .._support.process import load

_T = TypeVar("_T")
_LOOK_EVERY = 2.0
_PROBE_SECONDS = 4.0
_START_SECONDS = 60.0
_UPLOAD_SECONDS = 600.0


class Waiter:
    """Makes a client's long calls on a second thread, so that the backend's can report progress."""

    def __init__(self, name: str, report_progress: Callable[[], None]) -> None:
        self._report_progress = report_progress
        self._calls: SimpleQueue[tuple[Callable[[], Any], Future[Any]] | None] = SimpleQueue()
        # Started now, as Python 3.12 starts no thread in the exit handler that closes a run.
        threading.Thread(target=self._serve, name=f"rllog-{name}-client", daemon=True).start()

    def start_client(self, work: Callable[[], _T]) -> _T:
        """Wait for work that needs no network, such as an import."""
        return self._wait(work, lambda: True, _START_SECONDS)

    def upload(self, work: Callable[[], _T], server: str | None) -> _T:
        """Wait for an upload. The clients don't say how far it is, so a server that answers counts
        as progress. `server` is None for a client that only writes files."""
        return self._wait(work, lambda: not (server and trouble_with(server)), _UPLOAD_SECONDS)

    def stop(self) -> None:
        self._calls.put(None)

    def _wait(self, work: Callable[[], _T], goes_on: Callable[[], bool], limit: float) -> _T:
        result: Future[_T] = Future()
        self._calls.put((work, result))
        end = monotonic() + limit
        while not wait([result], _LOOK_EVERY).done:
            if monotonic() < end and goes_on():
                self._report_progress()
        self._report_progress()
        return result.result()

    def _serve(self) -> None:
        while call := self._calls.get():
            work, result = call
            try:
                result.set_result(work())
            except BaseException as error:
                result.set_exception(error)


@contextmanager
def holding_exit() -> Iterator[None]:
    """Keep a short script from reaching its exit handlers, in which a client can't start."""
    done = threading.Event()
    with suppress(RuntimeError):  # They are running already.
        threading.Thread(target=done.wait, args=(_START_SECONDS,), daemon=False).start()
    try:
        yield
    finally:
        done.set()


def trouble_with(server: str) -> str | None:
    """Why the server is out of reach, or None. The clients take minutes to find that out."""
    requests = load("requests")
    try:
        status = requests.head(server, timeout=_PROBE_SECONDS).status_code
    except requests.exceptions.SSLError:
        return None  # It answers, and the client has its own settings for certificates.
    except requests.RequestException as error:
        return "it does not answer" if isinstance(error, requests.Timeout) else "no connection"
    return f"HTTP {status}" if status in (502, 503, 504) else None
