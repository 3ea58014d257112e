"""What sits between `print` or `printf` and the descriptor: buffers, and a notebook's streams."""

import ctypes
import io
import os
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from types import SimpleNamespace
from typing import Any

from ..._support.platform.streams import C_STDOUT_SYMBOL

_LINE_BUFFERED = 1  # C's _IOLBF.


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
