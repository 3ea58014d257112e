"""What the adapters for experiment trackers share: options, names, and waiting for a client."""

# A client that imported this while a short script is already ending would fail.
import concurrent.futures.thread  # noqa: F401
import hashlib
import re
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager, suppress
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path
from queue import SimpleQueue
from time import monotonic
from typing import Any, TypeVar
from urllib.parse import urlsplit

from .._support.messages import describe
from .._support.process import load
from .._support.scratch import ScratchFolder
from .._support.threads import start_thread

OR_OFFLINE = "To log to files for now, pass offline=True."

_HASH_LENGTH = 8
_LOOKS_MAPPED = re.compile(rf"_[0-9a-f]{{{_HASH_LENGTH}}}\Z")

_T = TypeVar("_T")
_REPORT_EVERY = 0.5
_PROBE_EVERY, _PROBE_SECONDS = 2.0, 4.0
_START_SECONDS = 60.0
_UPLOAD_SECONDS = 600.0


class ServerBusy(ConnectionError):
    """An answer that is about the server or a proxy, and so never counts against a record."""

    code = 503


def check_installed(package: str, extra: str, oldest: tuple[int, int]) -> None:
    """Raise an `ImportError` if a tracker's client is missing, or older than `oldest`.

    It is not imported, which takes seconds and is left to the backend's thread.
    """
    cure = f'Install it with: pip install "rllog[{extra}]"'
    if find_spec(package) is None:
        raise ImportError(f"The {extra} adapter needs {package}. {cure}")
    for name in (package, f"{package}-skinny"):  # MLflow's client comes under both names.
        with suppress(metadata.PackageNotFoundError):
            version = metadata.version(name)
            if tuple(map(int, re.findall(r"\d+", version)[:2])) < oldest:
                raise ImportError(
                    f"The {extra} adapter needs {package} {oldest[0]}.{oldest[1]} or newer, and "
                    f"this is {version}. {cure}"
                )
            return


def fitted_name(name: str, cleaned: str, limit: int) -> str:
    """A name that a tracker takes: always the same for `name`, and another for any other name.

    `cleaned` is the name with what the tracker refuses replaced. Where it differs or is too long,
    it gets a hash of `name`, as in `a_b_1f2e3d4c`. So does a name that already ends like that.
    """
    if cleaned == name and len(name) <= limit and not _LOOKS_MAPPED.search(name):
        return name
    digest = hashlib.sha256(name.encode()).hexdigest()[:_HASH_LENGTH]
    return f"{cleaned[: limit - _HASH_LENGTH - 1]}_{digest}"


def check_text(adapter: str, option: str, value: object) -> str | None:
    """An option such as `project`, as text. YAML and the command line may give a number."""
    if value is not None and (isinstance(value, bool) or not isinstance(value, str | int | float)):
        raise TypeError(f"{adapter}: {option} is {describe(value)}. Pass a string.")
    return None if value is None else str(value)


def check_tags(adapter: str, tags: object) -> list[str]:
    """The option `tags` as a list of texts. It may be one tag, or a list of them."""
    listed = tags if isinstance(tags, list | tuple) else [tags]
    return [text for tag in listed if (text := check_text(adapter, "a tag", tag))]


def check_address(adapter: str, option: str, address: str | None) -> str | None:
    """A server's URL, without a last slash. A login in it is refused, as the URL is stored."""
    if not address:
        return None
    parts = urlsplit(address)
    if parts.scheme not in ("http", "https") or not parts.hostname or "@" in parts.netloc:
        raise ValueError(
            f"{adapter}: {option} must be an address such as https://example.org, with no user "
            f"name or password in it."
        )
    return address.rstrip("/")


def check_flag(adapter: str, option: str, value: object) -> None:
    if value not in (True, False, None):
        raise TypeError(f"{adapter}: {option} is {describe(value)}. Pass True or False.")


@contextmanager
def temporary_file(name: str, data: bytes) -> Iterator[Path]:
    """Put `data` in a file, for a client that takes only a path. `name` must be fit for a file."""
    folder = ScratchFolder()
    try:
        folder.make()
        (folder.path / "files").mkdir()
        (path := folder.path / "files" / name).write_bytes(data)
        yield path
    finally:
        folder.remove()


# Waiting for a client.


class ClientThread:
    """Makes a client's long calls on a second thread, so that the backend's can report progress."""

    def __init__(self, name: str, report_progress: Callable[[], None]) -> None:
        self._report_progress = report_progress
        self._calls: SimpleQueue[tuple[Callable[[], Any], Future[Any]] | None] = SimpleQueue()
        # Started now, as Python 3.12 starts no thread in the exit handler that closes a run.
        self._is_running = start_thread(self._serve, f"{name}-client")

    def call(self, work: Callable[[], _T], seconds: float, server: str | None = None) -> _T:
        """Wait for `work`, and for the first `seconds` count the waiting as progress.

        The clients don't say how far a call is. With a `server`, it counts only while that answers.
        """
        if not self._is_running:
            return work()
        result: Future[_T] = Future()
        self._calls.put((work, result))
        deadline = monotonic() + seconds
        while not wait([result], _PROBE_EVERY if server else _REPORT_EVERY).done:
            if monotonic() < deadline and not (server and why_unreachable(server)):
                self._report_progress()
        return result.result()

    def start_client(self, work: Callable[[], _T]) -> _T:
        """Wait for work that needs no network, such as an import."""
        started = self.call(work, _START_SECONDS)
        self._report_progress()
        return started

    def upload(self, work: Callable[[], object], server: str | None) -> None:
        """Wait for a run's last upload. `server` is None for a client that only writes files."""
        self.call(work, _UPLOAD_SECONDS, server)
        self._report_progress()

    def close(self) -> None:
        self._calls.put(None)

    def _serve(self) -> None:
        while call := self._calls.get():
            work, result = call
            try:
                result.set_result(work())
            except BaseException as error:
                result.set_exception(error)


@contextmanager
def delaying_exit() -> Iterator[None]:
    """Keep a short script from reaching its exit handlers, in which a client can't start."""
    done = threading.Event()
    with suppress(RuntimeError):  # They are running already.
        threading.Thread(target=done.wait, args=(_START_SECONDS,), daemon=False).start()
    try:
        yield
    finally:
        done.set()


def why_unreachable(server: str) -> str | None:
    """Why the server is out of reach, or None. The clients take minutes to find that out."""
    requests = load("requests")
    try:
        status = requests.head(server, timeout=_PROBE_SECONDS).status_code
    except requests.exceptions.SSLError:
        return None  # It answers, and the client has its own settings for certificates.
    except requests.RequestException as error:
        return "it does not answer" if isinstance(error, requests.Timeout) else "no connection"
    return f"HTTP {status}" if status in (502, 503, 504) else None
