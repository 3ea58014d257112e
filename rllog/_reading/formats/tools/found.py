"""What a tool's module is shown and what it answers, and the helpers that several of them need."""

import json
import os
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from ...._disk.sheet import whole_text
from ...._support.bounded import PastLimit
from ...._support.messages import plural, shorten, warn
from ...contents import Contents


class Listing(NamedTuple):
    """The names in a folder, sorted. For a file that is read by itself, only that file's."""

    folder: Path
    files: Sequence[str]
    subfolders: Sequence[str] = ()

    @classmethod
    def of(cls, folder: Path) -> "Listing":
        files, subfolders = list[str](), list[str]()
        with suppress(OSError), os.scandir(folder) as entries:
            for entry in entries:
                # The first are macOS's attributes of a file, and the second Excel's locks.
                if not entry.name.startswith(("._", "~$")):
                    with suppress(OSError):
                        if entry.is_dir():
                            subfolders.append(entry.name)
                        elif entry.is_file():
                            files.append(entry.name)
        return cls(folder, sorted(files), sorted(subfolders))

    def ending_in(self, suffix: str) -> list[Path]:
        return [self.folder / name for name in self.files if name.lower().endswith(suffix)]


class Request(NamedTuple):
    """What the user asks of a reader."""

    step: str | None
    """The step column, if the user has named one."""
    names: Collection[str] | None
    """The scalars that are needed; None for all. A reader may return more."""

    def below(self, prefix: str) -> "Request":
        """The same, for a part whose names will get `prefix`."""
        if self.names is None:
            return self
        return self._replace(names={*self.names, *(n.removeprefix(prefix) for n in self.names)})


Runs = dict[str, Contents]
"""By their names below the folder. That of the folder's own run is empty."""


@dataclass(frozen=True)
class Found:
    """Files of one tool that are read together. A fault in them costs no other files."""

    files: Sequence[Path]
    read: Callable[[Request], Runs]
    folders: Sequence[Path] = ()
    """The subfolders that are the tool's, in which no further runs are looked for."""
    is_export: bool = False
    """Whether its runs only happen to lie in this folder."""


def prefixed(contents: Contents, prefix: str) -> Contents:
    """Put `prefix` before each name of a run's part that does not start with it already."""
    names = {*contents.scalars, *contents.unread, *contents.stepless}

    def renamed(name: str) -> str:
        has_it = name.startswith(prefix) and name.removeprefix(prefix) not in names
        return name if has_it else prefix + name

    contents.rename({name: renamed(name) for name in names})
    contents.histograms = [replace(one, name=renamed(one.name)) for one in contents.histograms]
    contents.media = [replace(one, name=renamed(one.name)) for one in contents.media]
    return contents


def load_json(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(text := whole_text(path))
    except PastLimit:
        raise
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path} is cut off, or is not JSON: {error}.") from None
    if not isinstance(content, dict):
        raise ValueError(f"{path} should hold a JSON object.")
    if not text.isascii() and text.encode(errors="replace").decode() != text:
        raise ValueError(f"{path} is not UTF-8. Save it as UTF-8.")
    return content


def from_points(path: Path, points: Iterable[tuple[str, Any, Any, float]]) -> Contents:
    """The contents for a JSON file's names, steps, values and times. A null was not logged."""
    contents, left_out = Contents(), list[str]()
    for name, step, value, wall_time in points:
        if value is None:
            continue
        try:
            whole, number = int(step if isinstance(step, int) else float(step)), float(value)
            if float(whole) != float(step):
                raise ValueError
            (builder := contents.builder(name)).steps.append(whole)
        except (ValueError, TypeError, OverflowError):
            left_out.append(name)
        else:
            builder.values.append(number)
            builder.wall_times.append(wall_time)
    if left_out:
        names = shorten(list(dict.fromkeys(left_out)), 60)
        count = plural(len(left_out), "point")
        warn(f"rllog: {path}: left out {count} whose step or value is no number, of {names}.")
    return contents
