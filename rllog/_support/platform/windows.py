"""Files and locks on Windows. `posix` says what each function is for."""

import sys

assert sys.platform == "win32"

import ctypes
import msvcrt
import os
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
    try:
        win32file.CreateFileW(
            str(path), _DELETE, _SHARE_ALL, None, win32file.OPEN_EXISTING, 0, None
        ).Close()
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
