"""`capture="output"`: all that the process and its children print, in output.log."""

import ctypes
import io
import os
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from io import FileIO
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from ..._config.secrets import Masker
from ..._delivery.pump import Pump
from ..._store.attempts import OUTPUT_FILE
from ..._support.messages import warn
from ..._support.platform.streams import (
    C_STDOUT_SYMBOL,
    can_stand_in_for,
    is_same_place,
    open_stand_in,
)
from ..._support.process import PerProcess, close_private, private_files
from ..._support.threads import start_thread
from .copier.client import Copier
from .copier.server import Channel

_FILE_PATIENCE = 3.0
_START_PATIENCE, _PATIENCE = 20.0, 4.0
_LINE_BUFFERED = 1  # C's _IOLBF.


class _Shared:
    """What the open runs of this process have in common."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.redirection: Redirection | None = None
        self.users: set[OutputCapture] = set()


# A forked child that opens a run of its own leads its output through a second copier.
_shared = PerProcess(_Shared)


class OutputCapture:
    """Has the process's copier keep a file for one run."""

    def __init__(self, folder: Path, pump: Pump) -> None:
        self._path = str(folder / OUTPUT_FILE)
        shared = _shared.get()
        with shared.lock:
            if shared.redirection and shared.redirection.is_active:
                shared.redirection.catch_up()  # What came before is not this run's.
            else:
                shared.redirection, shared.users = Redirection(), set()
            self._redirection = shared.redirection
            shared.users.add(self)
            self.learn_secrets(frozenset())
            self._redirection.copier.ask("open", self._path, timeout=_FILE_PATIENCE)
            self._redirection.begin()

    def learn_secrets(self, secrets: frozenset[str]) -> None:
        self._redirection.copier.send("mask", [*Masker(secrets).secrets])

    def stop(self) -> None:
        shared = _shared.get()
        with shared.lock:
            if self not in shared.users:
                return
            self.learn_secrets(frozenset())  # The environment may have gained some.
            is_passed_on = self._redirection.catch_up()
            self._redirection.copier.ask("close", self._path, timeout=_FILE_PATIENCE)
            shared.users.discard(self)
            # Otherwise the copier stays in between, or later output would overtake what it holds.
            if is_passed_on and not shared.users:
                self._redirection.end()


@dataclass
class _Route:
    """One stand-in, and where it leads."""

    source: FileIO
    """The copier reads it. While we have it open too, the copier's death breaks no `print`."""
    stand_in: FileIO
    originals: dict[int, FileIO]
    """What each descriptor that it stands in for was before."""

    @property
    def ends(self) -> tuple[int, int | None]:
        return self.source.fileno(), next((file.fileno() for file in self.originals.values()), None)


class Redirection:
    """There is one for all the open runs of a process, since it has only one stdout."""

    def __init__(self) -> None:
        self.is_active = False
        self._routes: list[_Route] = []
        self._undoings: list[Callable[[], object]] = []
        _fill_closed_descriptors()
        try:
            self._plan_routes()
            ends = [route.ends for route in self._routes]
            self.copier = Copier(ends, self._on_broken, self._on_death)
            if not self.copier.ask("catch_up", timeout=_START_PATIENCE):
                self.copier.dismiss()
                raise RuntimeError("its helper process did not start")
        except BaseException:
            self._close_routes()
            raise

    def _plan_routes(self) -> None:
        # A descriptor that was closed when Python started may be any file by now.
        real = {n: stream for n, stream in ((1, sys.__stdout__), (2, sys.__stderr__)) if stream}
        replaced = [number for number in real if can_stand_in_for(number)]
        # One stand-in for both keeps them in order.
        together = len(replaced) == 2 and is_same_place(1, 2)
        for numbers in [replaced] if together else [[number] for number in replaced]:
            source, stand_in = open_stand_in(numbers[0])
            originals = {number: _private(os.dup(number), "w") for number in numbers}
            self._routes.append(_Route(_private(source, "r"), _private(stand_in, "w"), originals))
        self._tapped: list[object] = [
            stream for number, stream in real.items() if number not in replaced
        ]
        if self._tapped:
            warn(
                'rllog: on a Windows console, capture="output" keeps only what this process prints '
                "from Python. To keep that of C libraries and workers too, redirect it to a file."
            )
        self._tapped += filter(is_notebooks, {sys.stdout, sys.stderr})
        if self._tapped:  # Forked workers keep this one, as they keep the streams.
            source, stand_in = open_stand_in(None)
            self._routes.append(_Route(_private(source, "r"), FileIO(stand_in, "w"), {}))

    def begin(self) -> None:
        if self.is_active:
            return
        flush_streams()
        self.is_active = True
        self._undoings.append(buffer_by_line())
        self._undoings += map(keep_position, (sys.__stdout__, sys.__stderr__))
        if any(2 in route.originals and route.stand_in.isatty() for route in self._routes):
            self._undoings.append(page_without_keys())
        self._undoings += [tap(s, self._routes[-1].stand_in) for s in self._tapped]
        for route in self._routes:
            for number in route.originals:
                os.dup2(route.stand_in.fileno(), number)

    def catch_up(self) -> bool:
        """Have the copier take all that was printed. Says whether it has been passed on, too."""
        # While the terminal takes nothing, a flush could wait for ever.
        if not self.copier.ask("catch_up", timeout=_PATIENCE):
            return False
        flush_streams()
        return bool(self.copier.ask("catch_up", timeout=_PATIENCE))

    def end(self) -> None:
        """Workers that have inherited a stand-in go on printing through the copier."""
        self._restore()
        self.copier.dismiss()
        self._close_routes()

    def _restore(self) -> None:
        self.is_active = False
        for route in self._routes:
            for number, original in route.originals.items():
                with suppress(OSError, ValueError):
                    # Whoever has redirected it since will put the stand-in back, which still works.
                    if os.path.sameopenfile(number, route.stand_in.fileno()):
                        os.dup2(original.fileno(), number)
        while self._undoings:
            self._undoings.pop()()

    def _close_routes(self) -> None:
        routes, self._routes = self._routes, []
        for route in routes:
            for file in (route.source, route.stand_in, *route.originals.values()):
                close_private(file)

    def _on_broken(self, number: int) -> None:
        for route in self._routes[number : number + 1]:
            close_private(route.source)

    def _on_death(self) -> None:
        """Threads of this process pass on what is left, and what workers go on to print."""
        if not self.is_active:
            return
        for route in self._routes:
            with suppress(OSError, ValueError):
                source, destination = route.ends
                channel = Channel(os.dup(source), destination and os.dup(destination))
                channel.refuse_once_broken()
                start_thread(channel.run, "output")
                channel.catch_up(_PATIENCE)
        self.end()
        warn('rllog: the run goes on without capture="output", as its helper process was ended.')


def _private(descriptor: int, mode: str) -> FileIO:
    private_files.add(file := FileIO(descriptor, mode))
    return file


def _fill_closed_descriptors() -> None:
    """Or one of ours would get the number of a closed standard stream, and be taken for it."""
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        pass
    os.close(descriptor)


def flush_streams() -> None:
    for stream in (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__):
        # It may be closed, or a signal may have come in the middle of its `write`.
        with suppress(Exception):
            if stream and not is_notebooks(stream):
                stream.flush()
    if c_stdout := _c_stdout():
        ctypes.CDLL(None).fflush(c_stdout)


def buffer_by_line() -> Callable[[], None]:
    """Have stdout pass each line on at once, since a crash loses a buffer. Returns the undoing."""
    streams = {id(s): s for s in (sys.stdout, sys.__stdout__) if isinstance(s, io.TextIOWrapper)}
    changed = [s for s in streams.values() if not (s.closed or s.line_buffering)]

    def set_to(by_line: bool) -> None:
        for stream in changed:
            with suppress(OSError, RuntimeError, ValueError):
                stream.reconfigure(line_buffering=by_line)

    set_to(True)
    is_unbuffered = getattr(sys.__stdout__, "write_through", False)
    if not is_unbuffered and (c_stdout := _c_stdout()):
        ctypes.CDLL(None).setvbuf(c_stdout, None, _LINE_BUFFERED, ctypes.c_size_t(0))
    return lambda: set_to(False)


def keep_position(stream: Any) -> Callable[[], object]:
    """Have a file's `tell` go on answering once a pipe has taken its place. Returns the undoing.

    Python remembers that it could seek there, and asks when the stream is wrapped or reconfigured.
    """
    with suppress(AttributeError, OSError, ValueError):
        raw = getattr(stream.buffer, "raw", stream.buffer)
        position = raw.tell()
        raw.tell = lambda: position
        return lambda: vars(raw).pop("tell", None)
    return lambda: None


def page_without_keys() -> Callable[[], None]:
    """`less` waits for keys on stderr's stand-in, so `help()` would hang. Returns the undoing."""
    earlier = {name: os.environ.get(name) for name in ("PAGER", "MANPAGER")}
    os.environ.update(dict.fromkeys(earlier, "cat"))

    def undo() -> None:
        for name, value in earlier.items():
            if os.environ.get(name) == "cat":
                del os.environ[name]
                os.environ.update({} if value is None else {name: value})

    return undo


def _c_stdout() -> ctypes.c_void_p | None:
    if C_STDOUT_SYMBOL:
        with suppress(OSError, ValueError):
            return ctypes.c_void_p.in_dll(ctypes.CDLL(None), C_STDOUT_SYMBOL)
    return None


def is_notebooks(stream: object) -> bool:
    return any(kind.__module__.startswith("ipykernel.") for kind in type(stream).__mro__)


def tap(stream: Any, copy: io.FileIO) -> Callable[[], None]:
    """Have a stream that passes by the descriptors write to `copy` too. Returns the undoing.

    The stream itself stays, since logging's handlers and progress bars already hold it.
    """
    return _tap_notebook(stream, copy) if is_notebooks(stream) else _tap_console(stream, copy)


def _tap_notebook(stream: Any, copy: io.FileIO) -> Callable[[], None]:
    # IPython replaces `write` for each cell, so this uses the stream's own `echo`.
    earlier = stream.echo
    # A kernel's thread shows what reaches the descriptor, and the copier has seen that.
    relay = getattr(stream, "watch_fd_thread", None)

    def write(text: str) -> None:
        if threading.current_thread() is not relay:
            _copy(text, copy)
        if earlier:
            earlier.write(text)

    def undo() -> None:
        if stream.echo is echo:
            stream.echo = earlier

    stream.echo = echo = SimpleNamespace(write=write, flush=getattr(earlier, "flush", lambda: None))
    return undo


def _tap_console(stream: Any, copy: io.FileIO) -> Callable[[], None]:
    earlier = stream.write

    def write(text: str) -> Any:
        written = earlier(text)
        _copy(text, copy)
        return written

    def undo() -> None:
        if stream.write is write:
            stream.write = earlier

    stream.write = write
    return undo


def _copy(text: str, copy: io.FileIO) -> None:
    with suppress(OSError, ValueError):
        copy.write(text.encode(errors="replace"))
