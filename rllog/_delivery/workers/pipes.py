"""Workers' connections on Windows: named pipes that only this user can open.

`sockets` says what each name is for. These are the calls that `multiprocessing.connection` is built
on. Its own listener lets every user open the pipe and blocks in `accept`, it reads one message per
call, and before Python 3.13 it waits on at most 63 workers.
"""

import sys

assert sys.platform == "win32"

import _winapi
import math
import os
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any

import pywintypes
import win32api
import win32event
import win32pipe
import win32security

from ..._support.platform.windows import as_os_error

SEND_FLAGS = 0
_PREFIX = r"\\.\pipe\rllog-"
_BUFFER_BYTES = 1 << 18
_SPARE_PIPES = 4
_MOST_EVENTS, _CROWDED_WAIT = 60, 0.005
_SLICE = 0.1
_PIPE_REJECT_REMOTE_CLIENTS = 8
_NO_IMPERSONATION = 0x110000  # SECURITY_SQOS_PRESENT | SECURITY_IDENTIFICATION
_NOBODY_YET = (230, 536)  # ERROR_BAD_PIPE, ERROR_PIPE_LISTENING


class Connection:
    """One end of a pipe, with as much of a socket's interface as rllog uses."""

    def __init__(self, handle: int, timeout: float | None) -> None:
        self.handle, self._timeout = handle, timeout
        self._watch: Any = None
        """A call that is under way, whose event is set when there is something to see to."""

    def settimeout(self, timeout: float | None) -> None:
        self._timeout = timeout

    def sendall(self, data: bytes, flags: int = 0) -> None:
        call, error = _winapi.WriteFile(self.handle, data, overlapped=True)
        if error and self._finish(call) < len(data):
            raise TimeoutError("the pipe is full")

    def recv(self, size: int) -> bytes:
        """Up to `size` bytes, or none once the other end is closed and all has been read."""
        self.stop_watching()
        try:
            call, _ = _winapi.ReadFile(self.handle, size, overlapped=True)
            if not self._finish(call):
                raise TimeoutError("no answer") if self._timeout else BlockingIOError()
        except BrokenPipeError:
            return b""
        return call.getbuffer() or b""

    def close(self) -> None:
        self.stop_watching()
        handle, self.handle = self.handle, _winapi.NULL
        if handle:
            _winapi.CloseHandle(handle)

    def is_readable(self) -> bool | None:
        """Whether there is data, or the worker has gone. None until one has connected."""
        try:
            return _winapi.PeekNamedPipe(self.handle)[0] != 0
        except OSError as error:
            return None if error.winerror in _NOBODY_YET else True

    def watch(self, is_spare: bool) -> int:
        """An event that is set once a worker connects, or else once it has sent something."""
        if not self._watch:
            self._watch = (
                _winapi.ConnectNamedPipe(self.handle, overlapped=True)
                if is_spare
                else _winapi.ReadFile(self.handle, 0, overlapped=True)[0]
            )
        return int(self._watch.event)

    def stop_watching(self) -> None:
        watch, self._watch = self._watch, None
        if watch:
            with suppress(OSError):
                watch.cancel()
                watch.GetOverlappedResult(True)

    def _finish(self, call: Any) -> int:
        """Wait for a read or a write, or cancel it. Returns the bytes that it moved."""
        try:
            deadline = time.monotonic() + (math.inf if self._timeout is None else self._timeout)
            # In slices, between which Python runs signal handlers.
            while (left := deadline - time.monotonic()) > 0 and not _is_set(call.event, left):
                pass
        finally:
            call.cancel()
        return int(call.GetOverlappedResult(True)[0])


def _is_set(event: int, timeout: float) -> bool:
    milliseconds = math.ceil(1000 * min(timeout, _SLICE))
    return _winapi.WaitForSingleObject(event, milliseconds) != _winapi.WAIT_TIMEOUT


@cache
def _this_user() -> Any:
    token = win32security.OpenProcessToken(win32api.GetCurrentProcess(), win32security.TOKEN_QUERY)
    return win32security.GetTokenInformation(token, win32security.TokenUser)[0]


def _new_pipe(address: str, is_first: bool) -> Connection:
    try:
        user = win32security.ConvertSidToStringSid(_this_user())
        security = pywintypes.SECURITY_ATTRIBUTES()
        security.bInheritHandle = False
        security.SECURITY_DESCRIPTOR = (
            win32security.ConvertStringSecurityDescriptorToSecurityDescriptor(
                f"O:{user}D:P(A;;FA;;;{user})", win32security.SDDL_REVISION_1
            )
        )
        mode = _winapi.PIPE_ACCESS_DUPLEX | _winapi.FILE_FLAG_OVERLAPPED
        handle = win32pipe.CreateNamedPipe(
            address,
            mode | (_winapi.FILE_FLAG_FIRST_PIPE_INSTANCE if is_first else 0),
            _PIPE_REJECT_REMOTE_CLIENTS,
            _winapi.PIPE_UNLIMITED_INSTANCES,
            _BUFFER_BYTES,
            _BUFFER_BYTES,
            0,
            security,
        )
    except pywintypes.error as error:
        raise as_os_error(error, address) from None
    return Connection(handle.Detach(), timeout=0)


def _open(address: str) -> Connection:
    access = _winapi.GENERIC_READ | _winapi.GENERIC_WRITE
    flags = _winapi.FILE_FLAG_OVERLAPPED | _NO_IMPERSONATION
    handle = _winapi.CreateFile(address, access, 0, 0, _winapi.OPEN_EXISTING, flags, 0)
    return Connection(handle, timeout=None)


def connect(address: str, run_is_held: Callable[[], bool]) -> Connection:
    if not address.startswith(_PREFIX):
        raise FileNotFoundError(f"{address} is an address on another system")
    while True:
        try:
            connection = _open(address)
            break
        except OSError as error:
            if error.winerror != _winapi.ERROR_PIPE_BUSY:
                raise
        with suppress(OSError):  # Other workers took the spare pipes. The owner makes more.
            _winapi.WaitNamedPipe(address, int(1000 * _SLICE))
    try:
        _check_owner(connection, address)
    except BaseException:
        connection.close()
        raise
    return connection


def _check_owner(connection: Connection, address: str) -> None:
    """Refuse another user's pipe. Once a pipe is gone, anybody can make one of its name."""
    try:
        security = win32security.GetKernelObjectSecurity(
            connection.handle, win32security.OWNER_SECURITY_INFORMATION
        )
    except pywintypes.error as error:
        raise as_os_error(error, address) from None
    if security.GetSecurityDescriptorOwner() != _this_user():
        raise PermissionError(f"{address} belongs to another user")


def peek(connection: Connection, size: int) -> bytes:
    with suppress(OSError):
        data = _winapi.PeekNamedPipe(connection.handle, size)[0]
        return data if isinstance(data, bytes) else b""
    return b""


class Hub:
    """The owner's ends of its workers' pipes. A worker takes a spare one, and can write at once."""

    def __init__(self, on_trouble: Callable[[str, OSError], None]) -> None:
        self._on_trouble = on_trouble
        self.address = f"{_PREFIX}{os.getpid()}-{os.urandom(12).hex()}"
        self._spares: list[Connection] = []
        self._connections: list[Connection] = []
        self._listening = self._woken = False
        self._wake_event = win32event.CreateEvent(None, False, False, None)

    def listen(self) -> None:
        try:
            self._spares = [_new_pipe(self.address, is_first=True)]
            self._listening = True
        except OSError as error:
            self._on_trouble("workers can't log to this run", error)

    def check_address(self) -> None:
        """Nothing cleans pipes away."""

    def wait(self, timeout: float) -> None:
        if self._woken:
            return
        pipes = [*self._spares, *self._connections][:_MOST_EVENTS]
        try:
            events = [int(self._wake_event), *(pipe.watch(pipe in self._spares) for pipe in pipes)]
        except OSError:  # A worker has gone, which `readable` will show.
            return
        if len(pipes) == _MOST_EVENTS:  # Windows waits on no more, so all are looked at often.
            timeout = min(timeout, _CROWDED_WAIT)
        signalled = _winapi.WaitForMultipleObjects(events, False, math.ceil(1000 * timeout))
        if 0 < signalled < len(events):
            pipes[signalled - 1].stop_watching()

    def wake(self) -> None:
        self._woken = True
        win32event.SetEvent(self._wake_event)

    def was_woken(self) -> bool:
        if woken := self._woken:
            self._woken = False
        return woken

    def readable(self) -> list[Connection]:
        self._accept()
        try:
            while self._listening and len(self._spares) < _SPARE_PIPES:
                self._spares.append(_new_pipe(self.address, is_first=False))
        except OSError as error:
            self._on_trouble("a worker has to wait", error)
        return [pipe for pipe in self._connections if pipe.is_readable()]

    def stop_listening(self) -> list[Connection]:
        self._listening = False
        # By taking the spare pipes itself, it leaves none for a worker to write to unnoticed.
        for _ in self._spares:
            with suppress(OSError):
                _open(self.address).close()
        self._connections += self._spares
        self._spares = []
        return list(self._connections)

    def drop(self, connection: Connection) -> None:
        self._connections.remove(connection)
        connection.close()

    def release(self) -> None:
        """The event closes when it is collected, so that a late `wake` sets no other handle."""

    def _accept(self) -> None:
        for pipe in [pipe for pipe in self._spares if pipe.is_readable() is not None]:
            pipe.stop_watching()
            self._spares.remove(pipe)
            self._connections.append(pipe)
