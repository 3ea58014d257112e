"""Writes that never leave half a file, waiting for one that is held open, and advisory locks."""

import json
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any, TypeVar

from .bounded import check_bytes, read_whole
from .messages import WarnOnce
from .platform import is_held_elsewhere, open_to_move, sync_file, take_lock
from .platform import unlock as unlock

PARTIAL = ".partial"
_PATIENCE = 2.0
_T = TypeVar("_T")
_warn_once = WarnOnce()


class FileHeld(PermissionError):
    """Another program has a file open, which on Windows bars others from changing it."""


def patiently(action: Callable[[], _T], *paths: Path) -> _T:
    """Do something to these files. A viewer or a virus scanner gets a moment to let go of them."""
    deadline, pause = time.monotonic() + _PATIENCE, 0.001
    while True:
        try:
            return action()
        except PermissionError as error:
            held = [path for path in paths if is_held_elsewhere(error, path)]
            if not held:
                raise
            if time.monotonic() > deadline:
                raise FileHeld(
                    f"{held[0]} is held open by another program, such as TensorBoard, a "
                    f"spreadsheet or a video player. Close it there, and try again."
                ) from error
        time.sleep(pause)
        pause = min(2 * pause, 0.05)


def move(source: Path, target: Path) -> None:
    """Rename a file, in place of any that has the name."""
    patiently(lambda: os.replace(source, target), target, source)


def remove(path: Path) -> None:
    """Delete a file, if it is there."""
    patiently(lambda: path.unlink(missing_ok=True), path)


def open_to_change(path: Path) -> IO[bytes]:
    """An existing file, to read and to write."""
    return patiently(lambda: open(path, "r+b"), path)


def remove_or_empty(path: Path) -> None:
    """TensorBoard may keep a file open for good. That bars deleting it, but not emptying it."""
    try:
        path.unlink(missing_ok=True)
    except PermissionError as error:
        if not is_held_elsewhere(error, path):
            raise
        with open_to_change(path) as file:
            file.truncate(0)


def check_movable(path: Path) -> None:
    """Raise `FileHeld` now where `move` or `remove` would."""
    patiently(lambda: open_to_move(path), path)


@contextmanager
def replacing(path: Path, durable: bool = False) -> Iterator[IO[bytes]]:
    """A file that takes the place of `path` if the block ends well."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{os.urandom(6).hex()}{PARTIAL}")
    try:
        with open(partial, "w+b") as file:
            yield file
            if durable:
                file.flush()
                sync_file(file, only_in_order=True)
        move(partial, path)
    finally:
        with suppress(FileHeld):  # The next resume clears it away.
            remove(partial)


def json_bytes(content: Any) -> bytes:
    text = json.dumps(content, indent=2, ensure_ascii=False) + "\n"
    return text.encode(errors="backslashreplace")


def write_json(path: Path, content: Any) -> None:
    data = json_bytes(content)
    check_bytes(f"What is to be written to {path}", len(data))  # It could not be read back.
    with replacing(path, durable=True) as file:
        file.write(data)


def read_json(path: Path) -> dict[str, Any]:
    """The object in a JSON file; an empty one if there is no file."""
    try:
        data = patiently(lambda: read_whole(path), path)
    except FileNotFoundError:
        return {}
    try:
        content = json.loads(data) if data and not data.isspace() else {}
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path} is not valid JSON: {error}") from None
    if not isinstance(content, dict):
        raise ValueError(f"{path} should hold a JSON object.")
    return content


def sync(path: Path) -> None:
    """Have a file survive the loss of the machine."""
    try:
        # Windows syncs only a file that is open for writing.
        with suppress(FileNotFoundError), open_to_change(path) as file:
            sync_file(file)
    except FileHeld as error:  # A look at a table must not end training.
        _warn_once(path, f"rllog: a file could not be synced to the disk. {error}")


def lock(file: IO[bytes], shared: bool = False, patience: float | None = None) -> bool:
    """Take an advisory lock. False if another holds it for longer than `patience`."""
    deadline = time.monotonic() + (patience or 0)
    # None: some cluster file systems have no locks. Logging there beats refusing to.
    while take_lock(file, shared, wait=patience is None) is False:
        if time.monotonic() >= deadline:
            return False
        time.sleep(0.01)
    return True


def is_locked(file: IO[bytes]) -> bool | None:
    """Whether another holds a lock on the file. None where the file system can't tell."""
    try:
        if (taken := take_lock(file, shared=False, wait=False)) is not None:
            return not taken
        # NFS gives no exclusive lock on a file that is open only for reading.
        return True if take_lock(file, shared=True, wait=False) is False else None
    finally:
        unlock(file)


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Wait for the lock on a file that is there for no other purpose, and hold it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with open(path, "ab") as file:
        lock(file)
        try:
            yield
        finally:
            unlock(file)
