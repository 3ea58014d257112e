"""The owner's end of its workers' connections."""

import os
import selectors
import socket
import tempfile
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeAlias

from .._convert.ledger import Draft, Points
from .._support.cache import Cache
from .._support.errors import WarnOnce, explain, warn
from .._support.process import close_private, opening_files, private_files
from .._support.scratch import ScratchFolder, remove_orphans
from . import codec

_READ_BYTES = 1 << 20
_MAX_ADDRESS_BYTES = 100

Worker: TypeAlias = socket.socket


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
        self._buffers: dict[socket.socket, bytearray] = {}
        self._names: Cache[bytes, str] = Cache(bytes.decode)
        self._warn_once = WarnOnce()
        # poll keeps no state in the kernel that a forked child could disturb, as epoll does.
        self._selector = getattr(selectors, "PollSelector", selectors.SelectSelector)()
        with opening_files:
            self._waker, self._bell = socket.socketpair()
            private_files.update((self._waker, self._bell))
        self._waker.setblocking(False)
        self._bell.setblocking(False)
        self._selector.register(self._waker, selectors.EVENT_READ)
        self._server: socket.socket | None = None
        self._unregistered: deque[socket.socket] = deque()
        self._wanted = False
        too_deep = len(os.fsencode(tempfile.gettempdir())) > _MAX_ADDRESS_BYTES - 40
        self._folder = ScratchFolder("/tmp" if too_deep else None)
        self.address = os.path.join(self._folder.path, "socket")
        remove_orphans()

    def listen(self) -> bool:
        """Make the socket, for any thread. Says whether the pump has to take note of it."""
        with opening_files:
            wanted, self._wanted = self._wanted, True
            if not wanted:
                self._bind()
        return not wanted

    def check_address(self) -> None:
        """Clusters clean their temp folders under running jobs. Workers wait for this."""
        if self._server and not os.path.exists(self.address):
            self._bind()

    def _bind(self) -> None:
        try:
            with opening_files:
                server = socket.socket(socket.AF_UNIX)
                private_files.add(server)
            self._folder.make()
            server.bind(self.address)
            server.listen(socket.SOMAXCONN)
            server.setblocking(False)
            self._unregistered.append(server)
        except (OSError, AttributeError) as error:
            self._warn_once("bind", f"rllog: workers can't log to this run ({explain(error)}).")

    def _register_server(self) -> None:
        while self._unregistered:
            self._stop_listening()
            self._server = self._unregistered.popleft()
            self._selector.register(self._server, selectors.EVENT_READ)

    def _stop_listening(self) -> None:
        if self._server:
            self._accept()
            self._selector.unregister(self._server)
            close_private(self._server)
            self._server = None

    def wait(self, timeout: float) -> None:
        """Until a worker has sent something, or `wake` is called."""
        self._register_server()
        self._selector.select(timeout)

    def wake(self) -> None:
        """End a `wait`. It takes no lock, so any thread or signal handler may call it."""
        with suppress(OSError):
            self._bell.send(b"\0")

    def was_woken(self) -> bool:
        """Whether `wake` was called since this was last asked."""
        with suppress(BlockingIOError):
            return bool(self._waker.recv(4096))
        return False

    def confirm_flush(self, worker: Worker) -> None:
        with suppress(OSError):
            worker.send(b"\0", getattr(socket, "MSG_NOSIGNAL", 0))

    def release(self) -> None:
        """After `close`, when nothing will wait again."""
        close_private(self._waker)
        close_private(self._bell)

    def receive(self) -> bool:
        """Take in all that workers had sent before this call. Says whether more may be coming."""
        self._register_server()
        ready = self._ready()
        if self._server in ready:
            self._accept()
            ready = self._ready()
        connections = [source for source in ready if source in self._buffers]
        for connection in connections:
            self._read(connection)
        return bool(connections)

    def close(self) -> None:
        """Every send either is read here, or fails in its worker."""
        with opening_files:
            self._wanted = True  # Too late.
        self._register_server()
        if self._server:
            self._folder.remove()
        self._stop_listening()
        for connection in list(self._buffers):
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RD)
            while self._read(connection):
                pass
            if connection in self._buffers:
                self._drop(connection)
        self._selector.close()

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
            except OSError as error:
                self._warn_once("accept", f"rllog: a worker has to wait ({explain(error)}).")
                return
            connection.setblocking(False)
            self._buffers[connection] = bytearray()
            self._selector.register(connection, selectors.EVENT_READ)

    def _read(self, connection: socket.socket) -> bool:
        """One read takes more than a socket holds."""
        try:
            data = connection.recv(_READ_BYTES)
        except BlockingIOError:
            return False
        except OSError:
            data = b""
        if not data:
            self._drop(connection)
            return False
        buffer = self._buffers[connection]
        buffer += data
        try:
            del buffer[: self._parse(buffer, connection)]
        except Exception as error:
            warn(f"rllog: a worker sent something unreadable ({explain(error)}).")
            self._drop(connection)
            return False
        return True

    def _parse(self, buffer: bytearray, connection: socket.socket) -> int:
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
            self._deliver_scalars(points)
            if kind == codec.FLUSH:
                self._on_flush(connection)
            else:
                self._deliver(codec.decode(buffer[body:position]))
        self._deliver_scalars(points)
        return position

    def _deliver_scalars(self, points: list[Any]) -> None:
        if points:
            self._deliver(Points.from_tuples(points))
            points.clear()

    def _drop(self, connection: socket.socket) -> None:
        if self._buffers.pop(connection):
            warn("rllog: a worker was stopped in the middle of a log call; that record is lost.")
        self._selector.unregister(connection)
        close_private(connection)
