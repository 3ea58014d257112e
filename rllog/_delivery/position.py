"""How far a backend has got, as it is kept in the run folder."""

import hashlib
import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import IO, Any

from .._convert.records import Hparams
from .._convert.tally import Series, Tally, by_kind, by_series
from .._store.folder import BOOKKEEPING
from .._support.files import read_json, replacing
from .._support.locks import lock, unlock
from .._support.platform import movable_opener
from .._support.process import private_files


class PositionTaken(BlockingIOError):
    """Another process is sending the run to this backend. As an `OSError`, it is tried again."""

    def __init__(self) -> None:
        super().__init__("Another process, such as rllog sync, is sending it this run.")


@dataclass
class Position:
    """What one backend has been sent."""

    tally: Tally = field(default_factory=Tally)
    """Of the store's records that it has had, those that it refused included."""
    config: str = ""
    """The digest of the last config."""
    rewinds: int = 0
    """How many of the store's rewinds it has followed."""
    ahead: dict[Series, int] = field(default_factory=dict)
    """Last steps that it could not take back. A series is left out until it passes its own."""
    drift: dict[Series, int] = field(default_factory=dict)
    """`tally` less what the backend itself counts, as where it refused a record."""
    has_refused: bool = False
    """Whether `tally` counts records that it does not hold."""
    exact: bool = False
    """False while records are being sent, and so after a kill: it may have more than this says."""
    status: str = ""
    """What its `finish` was last told."""

    def copy(self) -> "Position":
        return replace(self, tally=self.tally.copy(), ahead={**self.ahead})

    def lacks(self, end: Tally, hparams: Hparams | None) -> int:
        return (end.counts - self.tally.counts).total() + (digest(hparams) not in ("", self.config))


def digest(hparams: Hparams | None) -> str:
    return _digest(hparams._config) if hparams else ""


def _digest(content: Any) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:16]


class PositionFile:
    """One backend's position in one run. Whoever sends it records holds a lock beside the file."""

    def __init__(
        self,
        folder: Path,
        class_name: str,
        adapter: str | None,
        options: Mapping[str, Any],
        twin: int,
    ) -> None:
        """`rllog sync` builds the backend again from `adapter` and `options`.

        `twin` tells apart the backends of one run that have the same class and options.
        """
        self._recipe = {"adapter": adapter, "options": dict(options)}
        place = {name: value for name, value in options.items() if name not in ("group", "tags")}
        key = _digest([class_name, place, twin])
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
        with suppress(ValueError, KeyError, TypeError, AttributeError):
            saved = read_json(self._path)["position"]
            series = {key: by_series(saved[key]) for key in ("ahead", "drift")}
            return Position(**{**saved, **series, "tally": Tally.from_json(saved["tally"])})
        return None

    def save(self, position: Position) -> None:
        """If that fails the saved position is too early, which at worst doubles records."""
        series = {"ahead": by_kind(position.ahead), "drift": by_kind(position.drift)}
        saved = {**vars(position), **series, "tally": position.tally.as_json()}
        if self._lock_file:
            with suppress(OSError), replacing(self._path) as file:
                file.write(json.dumps({**self._recipe, "position": saved}).encode())


def _close(file: IO[bytes]) -> None:
    private_files.discard(file)
    file.close()


def backends_with_positions(folder: Path) -> list[tuple[str | None, dict[str, Any]]]:
    """The adapter name and options of each backend that the run has been sent to."""
    found = []
    for path in sorted((folder / BOOKKEEPING).glob("position-*.json")):
        with suppress(OSError, ValueError, KeyError):
            saved = read_json(path)
            found.append((saved["adapter"], saved["options"]))
    return found
