"""Stand-ins for stdout and stderr, and the process that reads them, on POSIX and on Windows.

That process has only the standard library, so this module imports nothing else.
"""

import os
import sys
import time
from contextlib import suppress
from typing import Any

if sys.platform == "win32":
    import _winapi
    import msvcrt

    C_STDOUT_SYMBOL = None

    _PIPE_BYTES, _POLL_SECONDS = 65536, 0.01

    def can_stand_in_for(descriptor: int) -> bool:
        """Whether a pipe can replace it. `sys.stdout` makes calls that only a console takes."""
        return not os.isatty(descriptor) or not _is_console(descriptor)

    def _is_console(descriptor: int) -> bool:
        try:
            os.get_terminal_size(descriptor)
        except OSError:  # NUL also calls itself a terminal.
            return False
        return True

    def is_same_place(one: int, other: int) -> bool:
        """Windows gives pipes no identity, so only files are ever found to be the same."""
        return os.fstat(one).st_ino != 0 and os.path.sameopenfile(one, other)

    def open_stand_in(descriptor: int | None) -> tuple[int, int]:
        reading, writing = _winapi.CreatePipe(None, _PIPE_BYTES)
        return (
            msvcrt.open_osfhandle(reading, os.O_RDONLY | os.O_NOINHERIT),
            msvcrt.open_osfhandle(writing, os.O_WRONLY | os.O_NOINHERIT),
        )

    def copy_size(terminal: int, stand_in: int) -> None:
        pass

    def is_readable(descriptor: int, timeout: float) -> bool:
        deadline = time.monotonic() + timeout
        with suppress(OSError):  # The read then finds the end.
            while not _winapi.PeekNamedPipe(msvcrt.get_osfhandle(descriptor))[0]:
                if time.monotonic() >= deadline:
                    return False
                time.sleep(_POLL_SECONDS)
        return True

    def export(descriptor: int) -> int:
        handle = msvcrt.get_osfhandle(descriptor)
        os.set_handle_inheritable(handle, True)
        return handle

    def adopt(exported: int) -> int:
        return msvcrt.open_osfhandle(exported, 0)

    def start_apart(command: list[str], exported: list[int], **options: Any) -> Any:
        import subprocess

        try:
            return subprocess.Popen(
                command,
                startupinfo=subprocess.STARTUPINFO(lpAttributeList={"handle_list": exported}),
                creationflags=subprocess.DETACHED_PROCESS | subprocess.CREATE_NEW_PROCESS_GROUP,
                **options,
            )
        finally:
            for handle in exported:
                os.set_handle_inheritable(handle, False)

    def leave_parent() -> None:
        pass

    def await_leaving(process: Any) -> None:
        pass

else:
    import fcntl
    import select
    import signal
    import termios

    C_STDOUT_SYMBOL = "__stdoutp" if sys.platform == "darwin" else "stdout"

    def can_stand_in_for(descriptor: int) -> bool:
        """Whether a program can write to a stand-in just as it does to this."""
        return True

    def is_same_place(one: int, other: int) -> bool:
        return os.path.sameopenfile(one, other)

    def open_stand_in(descriptor: int | None) -> tuple[int, int]:
        """The reading and the writing end of a pipe, or for a terminal of a pseudo-terminal."""
        if descriptor is None or not os.isatty(descriptor):
            return os.pipe()
        reading, writing = os.openpty()
        modes = termios.tcgetattr(writing)
        modes[1] &= ~termios.OPOST  # The real terminal translates newlines, and once is enough.
        termios.tcsetattr(writing, termios.TCSANOW, modes)
        copy_size(descriptor, reading)
        return reading, writing

    def copy_size(terminal: int, stand_in: int) -> None:
        with suppress(OSError):
            size = fcntl.ioctl(terminal, termios.TIOCGWINSZ, bytes(8))
            fcntl.ioctl(stand_in, termios.TIOCSWINSZ, size)

    def is_readable(descriptor: int, timeout: float) -> bool:
        """Whether a read would return at once, with data or at the end."""
        if sys.platform == "darwin":  # It can't poll a terminal.
            return bool(select.select([descriptor], [], [], timeout)[0])
        poll = select.poll()  # `select` takes no descriptor above 1023.
        poll.register(descriptor, select.POLLIN)
        return bool(poll.poll(1000 * timeout))

    def export(descriptor: int) -> int:
        """The number by which a process from `start_apart` can `adopt` it."""
        return descriptor

    def adopt(exported: int) -> int:
        return exported

    def start_apart(command: list[str], exported: list[int], **options: Any) -> Any:
        """Start a process that neither Ctrl-C nor a scheduler's signals to the whole job end."""
        import subprocess

        names = "SIGHUP", "SIGINT", "SIGQUIT", "SIGTERM", "SIGUSR1", "SIGUSR2", "SIGXCPU"
        before = signal.pthread_sigmask(signal.SIG_BLOCK, [getattr(signal, n) for n in names])
        try:  # It inherits the mask, so there is no moment at which they reach it.
            return subprocess.Popen(command, pass_fds=exported, start_new_session=True, **options)
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, before)

    def leave_parent() -> None:
        """Go on as an orphan, out of reach of whoever kills or waits for the parent's children."""
        if os.fork():
            os._exit(0)

    def await_leaving(process: Any) -> None:
        """Wait until a child has called `leave_parent`."""
        process.wait()


def write_all(descriptor: int, data: bytes) -> None:
    """Write all of `data`, also where another program has made the descriptor non-blocking."""
    while data:
        try:
            data = data[os.write(descriptor, data) :]
        except BlockingIOError:
            time.sleep(0.005)
