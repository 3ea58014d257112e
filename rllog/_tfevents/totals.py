"""One index for all of a folder's older event files, so that opening it reads only the latest.

Each attempt and each rewind adds a file. What is saved here is only a cache: it counts while those
files have the names, sizes and times that they had.
"""

import hashlib
import os
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import orjson

from .._disk.index import Index
from .._disk.layout import BOOKKEEPING
from .._records.tally import SeriesKey, Tally, by_kind, by_series
from .._support.bounded import read_whole
from .._support.files import replacing

PURGE = "purge", ""
"""Among an index's last steps: the one from which a marker hides the earlier files' points."""
_FILE = f"{BOOKKEEPING}/index-events.json"
_VERSION = 1


def steps_after(before: dict[SeriesKey, int], file: Tally) -> dict[SeriesKey, int]:
    """Each series' last step, once TensorBoard has loaded one more file."""
    own = dict(file.last_steps)
    if (purged := own.pop(PURGE, None)) is not None:
        before = {key: min(step, purged - 1) for key, step in before.items()}
    return before | own


@dataclass
class Totals:
    """What a folder's first event files come to, by kind and tag."""

    folder: Path
    names: list[str] = field(default_factory=list)
    beyond_store: list[str] = field(default_factory=list)
    """Those of `names` that do not mirror the store."""
    tally: Tally = field(default_factory=Tally)
    mirrored: Tally = field(default_factory=Tally)
    last_steps: dict[SeriesKey, int] = field(default_factory=dict)
    _states: list[tuple[int, int]] = field(default_factory=list)

    @classmethod
    def load(cls, folder: Path, names: list[str]) -> "Totals":
        """The saved totals, if they are those of the first of these files. Else those of none."""
        with suppress(OSError, ValueError, TypeError, LookupError, AttributeError):
            content = orjson.loads(read_whole(folder / _FILE))
            first = names[: content["files"]]
            totals = cls(
                folder,
                first,
                [first[place] for place in content["beyond_store"]],
                Tally.from_json(content["tally"]),
                Tally.from_json(content["mirrored"]),
                by_series(content["last_steps"]),
                _states_of(folder, first),
            )
            if (content["version"], content["digest"]) == (_VERSION, totals._digest()):
                return totals
        return cls(folder)

    def is_current(self) -> bool:
        """Not once another writer has added to one of the files, or the folder has gone."""
        with suppress(OSError):
            return _states_of(self.folder, self.names) == self._states
        return False

    def add(self, index: Index, is_mirror: bool) -> None:
        """Take in the next file."""
        name = index.path.name
        states = _states_of(self.folder, [name])  # First, as the file may grow while it is read.
        tally = index.refresh()
        self.names.append(name)
        self._states += states
        self.tally.add(tally)
        self.last_steps = steps_after(self.last_steps, tally)
        if is_mirror:
            self.mirrored.add(tally)
        else:
            self.beyond_store.append(name)

    def save(self) -> None:
        beyond_store = set(self.beyond_store)
        content = {
            "version": _VERSION,
            "files": len(self.names),
            "digest": self._digest(),
            "beyond_store": [n for n, name in enumerate(self.names) if name in beyond_store],
            "tally": self.tally.as_json(),
            "mirrored": self.mirrored.as_json(),
            "last_steps": by_kind(self.last_steps),
        }
        with suppress(OSError), replacing(self.folder / _FILE) as file:
            file.write(orjson.dumps(content))

    def _digest(self) -> str:
        names = os.fsencode("/".join(self.names))
        return hashlib.sha256(names + orjson.dumps(self._states)).hexdigest()[:32]


def _states_of(folder: Path, names: list[str]) -> list[tuple[int, int]]:
    prefix = os.path.join(folder, "")  # A `Path` for each would cost more than the `stat`.
    return [(stat.st_size, stat.st_mtime_ns) for stat in (os.stat(prefix + one) for one in names)]
