"""Workers' connections on Linux and macOS: Unix sockets in a folder closed to other users."""

import sys

assert sys.platform != "win32"

import os
import selectors
import socket
import tempfile
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeAlias

from ..._support.platform.posix import check_private
from ..._support.process import close_private, opening_files, private_files
from ..._support.scratch import ScratchFolder, maker_is_alive

Connection: TypeAlias = socket.socket

SEND_FLAGS: int = getattr(socket, "MSG_NOSIGNAL", 0)
_SO_NOSIGPIPE = 0x1022  # From macOS's <sys/socket.h>. Python does not name it.
_BUFFER_BYTES = 1 << 18
_MAX_ADDRESS_BYTES = 100  # macOS allows 104, and Linux 108.
_ADDRESS_PATIENCE = 30.0
_SHUTDOWN_KEEPS_DATA = sys.platform == "linux"


def connect(address: str, run_is_held: Callable[[], bool]) -> Connection:
    """Open a worker's end of a connection. It blocks, and is in `private_files`."""
    deadline, folder = time.monotonic() + _ADDRESS_PATIENCE, Path(address).parent
    while True:
        try:
            check_private(folder)
            return _connect_once(address)
        except (FileNotFoundError, ConnectionRefusedError):
            # If the temp folder was cleaned, an owner that is alive puts its socket back. And macOS
            # refuses a worker while 128 others wait to be accepted.
            if time.monotonic() > deadline or not (maker_is_alive(folder) and run_is_held()):
                raise
        time.sleep(0.02)


def _connect_once(address: str) -> Connection:
    with opening_files:
        connection = socket.socket(socket.AF_UNIX)
        private_files.add(connection)
    try:
        connection.settimeout(None)
        _prepare(connection)
        connection.connect(address)
    except BaseException:
        close_private(connection)
        raise
    return connection


def _prepare(connection: Connection) -> None:
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _BUFFER_BYTES)
    if sys.platform == "darwin":  # Its sockets hold 8 KiB, and older ones lack MSG_NOSIGNAL.
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, _BUFFER_BYTES)
        connection.setsockopt(socket.SOL_SOCKET, _SO_NOSIGPIPE, 1)


def peek(connection: Connection, size: int) -> bytes:
    """Up to `size` bytes that have come, which stay to be read. It never waits."""
    with suppress(OSError):
        return connection.recv(size, socket.MSG_PEEK | socket.MSG_DONTWAIT)
    return b""


class Hub:
    """The owner's ends of its workers' connections, which never block.

    One thread uses it, but for `listen` and `wake`.
    """

    def __init__(self, on_trouble: Callable[[str, OSError], None]) -> None:
        """`on_trouble(what, error)` is told what it means for workers when a call fails."""
        self._on_trouble = on_trouble
        self._connections: dict[Any, None] = {}
        # poll keeps no state in the kernel that a forked child could disturb, as epoll does.
        self._selector = getattr(selectors, "PollSelector", selectors.SelectSelector)()
        with opening_files:
            self._wake_receiver, self._wake_sender = socket.socketpair()
            private_files.update((self._wake_receiver, self._wake_sender))
        self._wake_receiver.setblocking(False)
        self._wake_sender.setblocking(False)
        self._selector.register(self._wake_receiver, selectors.EVENT_READ)
        self._server: socket.socket | None = None
        self._unregistered: deque[socket.socket] = deque()
        too_deep = len(os.fsencode(tempfile.gettempdir())) > _MAX_ADDRESS_BYTES - 40
        self._folder = ScratchFolder("/tmp" if too_deep else None)
        self.address = os.path.join(self._folder.path, "socket")

    def listen(self) -> None:
        """Let workers connect from now on."""
        try:
            with opening_files:
                server = socket.socket(socket.AF_UNIX)
                private_files.add(server)
            self._folder.make()
            server.bind(self.address)
            server.listen(socket.SOMAXCONN)
            server.setblocking(False)
            self._unregistered.append(server)
        except OSError as error:
            self._on_trouble("workers can't log to this run", error)

    def check_address(self) -> None:
        """Listen again if the socket is gone: clusters clean temp folders under running jobs."""
        if self._server and not os.path.exists(self.address):
            self.listen()

    def wait(self, timeout: float) -> None:
        """Wait until a worker has connected or sent something, or `wake` is called."""
        self._register_server()
        self._selector.select(timeout)

    def wake(self) -> None:
        """End a `wait`. It takes no lock, so any thread or signal handler may call it."""
        with suppress(OSError):
            self._wake_sender.send(b"\0")

    def was_woken(self) -> bool:
        """Whether `wake` was called since this was last asked."""
        with suppress(BlockingIOError):
            return bool(self._wake_receiver.recv(4096))
        return False

    def readable(self) -> list[Connection]:
        """The connections that have data or have ended, those of new workers included."""
        self._register_server()
        ready = self._ready()
        if self._server in ready:
            self._accept()
            ready = self._ready()
        return [source for source in ready if source in self._connections]

    def stop_listening(self) -> list[Connection]:
        """Turn new workers away, and give every connection, to be read once more and dropped."""
        self._register_server()
        if self._server:
            self._folder.remove()
        self._close_server()
        # There a send from now on fails in its worker. macOS would discard what is unread.
        for connection in self._connections if _SHUTDOWN_KEEPS_DATA else ():
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RD)
        return list(self._connections)

    def drop(self, connection: Connection) -> None:
        """Close it. Its worker can still read what was sent to it."""
        del self._connections[connection]
        self._selector.unregister(connection)
        close_private(connection)

    def release(self) -> None:
        """Free what waiting needs, when nothing will wait again."""
        self._selector.close()
        close_private(self._wake_receiver)
        close_private(self._wake_sender)

    def _register_server(self) -> None:
        while self._unregistered:
            self._close_server()
            self._server = self._unregistered.popleft()
            self._selector.register(self._server, selectors.EVENT_READ)

    def _close_server(self) -> None:
        if self._server:
            self._accept()
            self._selector.unregister(self._server)
            close_private(self._server)
            self._server = None

    def _ready(self) -> list[Any]:
        return [key.fileobj for key, _ in self._selector.select(0)]

    def _accept(self) -> None:
        while self._server:
            try:
                with opening_files:
                    connection, _ = self._server.accept()
                    private_files.add(connection)
            except BlockingIOError:
                return
            except ConnectionAbortedError:
                continue
            except OSError as error:
                self._on_trouble("a worker has to wait", error)
                return
            connection.setblocking(False)
            with suppress(OSError):  # macOS sets no option once the worker has gone.
                _prepare(connection)
            self._connections[connection] = None
            self._selector.register(connection, selectors.EVENT_READ)
