"""Files, locks, names, processes and signals on Windows. `posix` says what each is for."""

import sys

assert sys.platform == "win32"

import _winapi
import ctypes
import msvcrt
import os
import re
import signal
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

import pywintypes
import win32file

_LOCKFILE_FAIL_IMMEDIATELY, _LOCKFILE_EXCLUSIVE_LOCK = 1, 2
_ERROR_LOCK_VIOLATION = 33
_DELETE, _SHARE_ALL = 0x10000, 7
_LONGEST_FOLDER = 247
_EXTENDED = "\\\\?\\"
_FORBIDDEN = re.compile(r'[<>:"/\\|?*\x00-\x1f]')
_DEVICE = re.compile(r"(CON|CONIN\$|CONOUT\$|PRN|AUX|NUL|(?:COM|LPT)[1-9¹²³]) *(\..*)?", re.I)
_CTRL_CLOSE_EVENT = 2
_STATUS_CONTROL_C_EXIT, _STATUS_OF_A_RAISED_SIGNAL = 0xC000013A - 2**32, 3

STOP_SIGNALS: tuple[int, ...] = (signal.SIGTERM, signal.SIGBREAK)

_on_stop: Callable[[int], None] | None = None


def as_os_error(error: Any, path: object = None) -> OSError:
    """pywin32's own exception is no `OSError`."""
    return OSError(None, error.strerror, path and str(path), error.winerror)


def _lock_place() -> Any:
    # Windows bars readers from locked bytes, so the lock is on one byte far past the file's end.
    place = pywintypes.OVERLAPPED()
    place.OffsetHigh = 1 << 30
    return place


def take_lock(file: IO[bytes], shared: bool, wait: bool) -> bool | None:
    unlock(file)  # Locks would stack, and a shared one would bar its own holder.
    flags = (0 if shared else _LOCKFILE_EXCLUSIVE_LOCK) | (
        0 if wait else _LOCKFILE_FAIL_IMMEDIATELY
    )
    try:
        win32file.LockFileEx(msvcrt.get_osfhandle(file.fileno()), flags, 1, 0, _lock_place())
    except pywintypes.error as error:
        return False if error.winerror == _ERROR_LOCK_VIOLATION else None
    return True


def unlock(file: IO[bytes]) -> None:
    with suppress(pywintypes.error):
        win32file.UnlockFileEx(msvcrt.get_osfhandle(file.fileno()), 1, 0, _lock_place())


def sync_file(file: IO[bytes], only_in_order: bool = False) -> None:
    os.fsync(file.fileno())


def is_held_elsewhere(error: PermissionError, path: Path) -> bool:
    # Windows gives the same error for a folder, a read-only file, and one that may not be made.
    return os.path.isfile(path) and os.access(path, os.W_OK)


def open_to_move(path: Path) -> None:
    _open_shared(path, _DELETE, win32file.OPEN_EXISTING).Close()


def movable_opener(path: str, flags: int) -> int:
    access = win32file.GENERIC_READ
    access |= win32file.GENERIC_WRITE if flags & (os.O_WRONLY | os.O_RDWR) else 0
    how = win32file.OPEN_ALWAYS if flags & os.O_CREAT else win32file.OPEN_EXISTING
    handle = _open_shared(path, access, win32file.CREATE_NEW if flags & os.O_EXCL else how)
    return msvcrt.open_osfhandle(handle.Detach(), flags & (os.O_APPEND | os.O_NOINHERIT))


def _open_shared(path: str | Path, access: int, how: int) -> Any:
    try:
        return win32file.CreateFileW(str(path), access, _SHARE_ALL, None, how, 0, None)
    except pywintypes.error as error:
        raise as_os_error(error, path) from None


def long_path(path: Path, room: int = 0) -> Path:
    text = os.path.abspath(path)
    length = len(text.encode("utf-16-le", "surrogatepass")) // 2
    if length + room <= _LONGEST_FOLDER or text.startswith(_EXTENDED) or _long_paths_are_on():
        return path
    return Path(_EXTENDED + ("UNC" + text[1:] if text.startswith("\\\\") else text))


def _long_paths_are_on() -> bool:
    ask = getattr(ctypes.WinDLL("ntdll"), "RtlAreLongPathsEnabled", None)
    return bool(ask and ask() & 0xFF)


def long_tree(root: Path) -> Path:
    if (extended := long_path(root, _LONGEST_FOLDER)) is root:
        return root
    spare = _LONGEST_FOLDER + len(str(extended)) - len(str(root))
    for folder, _, files in os.walk(extended):
        if len(folder) + 1 + max(map(len, files), default=0) > spare:
            return extended
    return root


def name_fault(name: str) -> str | None:
    if forbidden := _FORBIDDEN.search(name):
        return f"Windows allows no {forbidden[0]!r} in a name"
    if name.endswith((".", " ")):
        return "Windows drops a dot or a space from the end of a name"
    if device := _DEVICE.fullmatch(name):
        return f"Windows keeps the name {device[1]} for a device"
    return None


def check_private(folder: Path) -> None:
    """Each user has a temp folder of their own."""


def is_alive(pid: int) -> bool:
    # `os.kill(pid, 0)` would send it a Ctrl-C.
    try:
        process = _winapi.OpenProcess(_winapi.SYNCHRONIZE, False, pid)
    except OSError:
        return False
    try:
        return _winapi.WaitForSingleObject(process, 0) == _winapi.WAIT_TIMEOUT
    finally:
        _winapi.CloseHandle(process)


def die_of(number: int) -> None:
    os._exit(_STATUS_CONTROL_C_EXIT if number == signal.SIGBREAK else _STATUS_OF_A_RAISED_SIGNAL)


def block_signals(numbers: Iterable[int]) -> Callable[[], object]:
    """Only a fork needs it."""
    return lambda: None


def watch_stop_signals(on_stop: Callable[[int], None] | None) -> None:
    global _on_stop
    before, _on_stop = _on_stop, on_stop
    if (before is None) != (on_stop is None):
        ctypes.WinDLL("kernel32").SetConsoleCtrlHandler(_on_console_event, on_stop is not None)


@ctypes.WINFUNCTYPE(ctypes.c_int, ctypes.c_ulong)  # type: ignore[untyped-decorator]
def _on_console_event(event: int) -> bool:
    """Windows calls it on a new thread. False passes the event on to the next handler."""
    if event in (signal.CTRL_BREAK_EVENT, _CTRL_CLOSE_EVENT) and (on_stop := _on_stop):
        on_stop(signal.SIGBREAK)
    return False
