"""The files in which a run keeps how far each backend has got."""

import hmac
import json
import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import IO, Any, NamedTuple

from .._disk.layout import BOOKKEEPING, read_hparams
from .._records.kinds import Hparams
from .._support.files import lock, read_json, replacing, unlock
from .._support.platform import movable_opener
from .._support.process import private_files
from .format import Position, SavedPosition, StoreAtKill, position_key, read_description
from .store import Store, StoreState

_KEY_BYTES = 32


class PositionTaken(BlockingIOError):
    """Another process is sending the run to this backend. As an `OSError`, it is tried again."""

    def __init__(self) -> None:
        super().__init__("Another process is sending it this run.")


class _Lock:
    """A lock on a file of its own, which ends with its process."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._file: IO[bytes] | None = None

    @property
    def is_held(self) -> bool:
        return self._file is not None

    def acquire(self, patience: float = 0) -> bool:
        if not self._file:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            # Not under `opening_files`, for which all runs would then wait on a disk that hangs.
            file = open(self._path, "ab", 0, opener=movable_opener)  # noqa: SIM115
            private_files.add(file)
            if lock(file, patience=patience):
                self._file = file
            else:
                _close(file)
        return self.is_held

    def release(self) -> None:
        file, self._file = self._file, None
        if file:
            unlock(file)
            _close(file)

    def is_held_elsewhere(self) -> bool:
        if self.is_held or not self._path.exists():
            return False
        is_free = self.acquire()
        self.release()
        return not is_free


class PositionFile:
    """One backend's position in one run. Whoever sends it records holds a lock beside the file.

    A job always wins: `rllog sync` shows itself by a second lock, and lets go when a job that
    waits has taken a third.
    """

    def __init__(
        self,
        folder: Path,
        backend: type,
        destination: Mapping[str, Any],
        twin: int,
        blank: SavedPosition,
    ) -> None:
        """`blank` has what is saved along with each position."""
        self._folder, self._blank = folder, blank
        key = position_key(backend, destination, twin)
        self._path = folder / BOOKKEEPING / f"position-{key}.json"
        self._sending, self._syncing, self._waiting = (
            _Lock(self._path.with_suffix(suffix)) for suffix in (".lock", ".sync", ".wanted")
        )

    def acquire_for_job(self, patience: float = 0) -> bool:
        """Take the position, or else ask `rllog sync` for it and wait so long."""
        if not self._sending.acquire() and self.is_held_by_sync():
            self._waiting.acquire(patience=1.0)  # `rllog sync` takes it for a moment, to look.
        if self._sending.acquire(patience if self._waiting.is_held else 0):
            self._waiting.release()
        return self._sending.is_held

    def acquire_for_sync(self) -> bool:
        if self.is_wanted() or not (self._syncing.acquire() and self._sending.acquire()):
            self.release()
        return self._sending.is_held

    def is_held_by_sync(self) -> bool:
        return self._syncing.is_held_elsewhere()

    def is_wanted(self) -> bool:
        """Whether a job waits for the position."""
        return self._waiting.is_held_elsewhere()

    def release(self) -> None:
        for held in (self._sending, self._syncing, self._waiting):
            held.release()

    def load(self) -> Position | None:
        if not (saved := _read(self._path)):
            return None
        if (run_id := self._blank.run_id) and not saved.run_id:  # 0.2 did not say whose it is.
            saved.run_id = next(iter(read_description(self._folder).copied_from), run_id)
        return position_of(saved, run_id)

    def save(self, position: Position) -> None:
        """Store it. If that fails the old one stays, which at worst doubles records."""
        blank = self._blank
        if self._sending.is_held:
            if blank.adapter and blank.options and blank.signature is None:
                blank.signature = _signature(blank)
            _write(self._path, replace(blank, position=position))


def position_of(saved: SavedPosition, run_id: str | None) -> Position:
    """Where the backend stands in this run. It has nothing yet of a copy that has its own id."""
    is_originals = saved.run_id and run_id and saved.run_id != run_id
    return Position() if is_originals else saved.position


class Shortfall(NamedTuple):
    """How a backend differs from the store."""

    lacks: int
    """How many records it is still owed."""
    refused: int | None
    """How many more it will never get. None for some, of unknown number."""
    rewinds: int
    """How many it has yet to follow."""

    @classmethod
    def of(cls, position: Position, state: StoreState, config: dict[str, Any]) -> "Shortfall":
        _, stored, cuts = state
        kept = position.overlap(position.tally.counts, stored.counts, cuts).unbroken
        return cls(
            position.lacks(stored, cuts, Hparams(config, 0.0) if config else None),
            None if position.has_uncounted_refusals else position.count_refused(kept),
            max(len(cuts) - position.rewinds_followed, 0) if position.tally.counts else 0,
        )


def shortfalls(folder: Path, positions: list[SavedPosition]) -> list[Shortfall]:
    """How each of these backends differs from the run's store as it is now."""
    (store := Store(folder)).load()
    run_id, state, config = read_description(folder).id, store.state(), read_hparams(folder)
    return [Shortfall.of(position_of(saved, run_id), state, config) for saved in positions]


def note_kill(folder: Path, state: StoreState) -> None:
    """Mark where the store ends after a kill, for each backend that may have been ahead of it.

    Once the store has grown again, counts alone would not show that.
    """
    mark = StoreAtKill(dict(state.tally.counts), len(state.cuts))
    for path in (folder / BOOKKEEPING).glob("position-*.json"):
        held = _Lock(path.with_suffix(".lock"))
        with suppress(OSError):
            try:
                saved = _read(path) if held.acquire() else None
                if saved and not (saved.position.is_exact or saved.position.at_kill):
                    saved.position.at_kill = mark
                    _write(path, saved)
            finally:
                held.release()


def is_users_own(saved: SavedPosition) -> bool:
    """Whether this user gave these options, and not whoever else could write the run's folder."""
    return bool(saved.signature) and saved.signature == _signature(saved)


def _signature(saved: SavedPosition) -> str:
    """By a random key in the user's home, made on first use. Empty if there can be none."""
    with suppress(OSError, RuntimeError):
        home = os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state"
        (path := Path(home, "rllog", "signing-key")).parent.mkdir(0o700, True, True)
        # Appending is atomic, so jobs that start at once agree on the first bytes.
        with open(path, "a+b", 0, opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            if file.tell() < _KEY_BYTES:
                file.write(os.urandom(_KEY_BYTES))
            file.seek(0)
            content = json.dumps([saved.adapter, saved.options], sort_keys=True).encode()
            return hmac.new(file.read(_KEY_BYTES), content, "sha256").hexdigest()
    return ""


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


def _write(path: Path, saved: SavedPosition) -> None:
    with suppress(OSError), replacing(path) as file:
        file.write(json.dumps(saved.to_json()).encode())


def _close(file: IO[bytes]) -> None:
    private_files.discard(file)
    file.close()
