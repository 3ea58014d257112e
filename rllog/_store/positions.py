"""The files in which a run keeps how far each backend has got."""

import json
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

from .._disk.layout import BOOKKEEPING
from .._support.files import lock, read_json, replacing, unlock
from .._support.platform import movable_opener
from .._support.process import private_files
from .format import Position, SavedPosition, position_key


class PositionTaken(BlockingIOError):
    """Another process is sending the run to this backend. As an `OSError`, it is tried again."""

    def __init__(self) -> None:
        super().__init__("Another process, such as rllog sync, is sending it this run.")


class PositionFile:
    """One backend's position in one run. Whoever sends it records holds a lock beside the file."""

    def __init__(
        self,
        folder: Path,
        backend: type,
        adapter: str | None,
        destination: Mapping[str, Any],
        twin: int,
    ) -> None:
        self._adapter, self._destination = adapter, dict(destination)
        key = position_key(backend, destination, twin)
        self._path = folder / BOOKKEEPING / f"position-{key}.json"
        self._lock_file: IO[bytes] | None = None

    def acquire(self) -> bool:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        # Not under `opening_files`, for which all runs would then wait on a disk that hangs.
        file = open(self._path.with_suffix(".lock"), "ab", 0, opener=movable_opener)  # noqa: SIM115
        private_files.add(file)
        if lock(file, patience=0):
            self._lock_file = file
        else:
            _close(file)
        return self._lock_file is file

    def release(self) -> None:
        file, self._lock_file = self._lock_file, None
        if file:
            unlock(file)
            _close(file)

    def load(self) -> Position | None:
        saved = _read(self._path)
        return saved.position if saved else None

    def save(self, position: Position) -> None:
        """Store it. If that fails the old one stays, which at worst doubles records."""
        saved = SavedPosition(position, self._destination, self._adapter)
        if self._lock_file:
            with suppress(OSError), replacing(self._path) as file:
                file.write(json.dumps(saved.to_json()).encode())


def saved_positions(folder: Path) -> list[SavedPosition]:
    """One for each backend that the run has been sent to."""
    found = []
    for path in sorted((folder / BOOKKEEPING).glob("position-*.json")):
        with suppress(OSError):
            found.append(_read(path))
    return list(filter(None, found))


def _read(path: Path) -> SavedPosition | None:
    """None if the file is missing or damaged."""
    with suppress(ValueError, LookupError, TypeError, AttributeError):
        return SavedPosition.from_json(read_json(path))
    return None


def _close(file: IO[bytes]) -> None:
    private_files.discard(file)
    file.close()
