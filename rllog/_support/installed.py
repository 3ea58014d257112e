"""What is installed, looked up once and again only after an install."""

import os
import re
import sys
from contextlib import suppress
from functools import lru_cache
from importlib.metadata import Distribution, EntryPoint, distributions
from pathlib import Path

_Stamp = tuple[tuple[str, tuple[str, ...]], ...]
_listings: dict[str, tuple[int, tuple[str, ...]]] = {}
"""By folder: when it last changed, and the names of the packages' metadata in it."""


def entry_points_of(group: str, afresh: bool = False) -> tuple[EntryPoint, ...]:
    """The entry points of a group. A scan opens a file of every package, so it is kept."""
    if afresh:
        _scan.cache_clear()
    return _scan(group, _stamp())


def installed_packages() -> dict[str, str]:
    """The version of each package on `sys.path`, by its normalized name."""
    return _versions(_stamp())


@lru_cache(maxsize=1)
def _scan(group: str, stamp: _Stamp) -> tuple[EntryPoint, ...]:
    # `entry_points()` would parse those of every package, which takes most of its time.
    found = [one for one in distributions() if group in (one.read_text("entry_points.txt") or "")]
    if found[1:]:  # Of two installs of a package, the first on the path counts.
        found = [*{_normalized(one.name): one for one in reversed(found)}.values()]
    return tuple(point for one in found for point in one.entry_points if point.group == group)


@lru_cache(maxsize=1)
def _versions(stamp: _Stamp) -> dict[str, str]:
    found: dict[str, str] = {}
    for folder, entries in stamp:
        for entry in entries:
            # The name of the metadata has the version, which spares parsing hundreds of files.
            name, *rest = entry.rpartition(".")[0].split("-")
            with suppress(OSError, ValueError, KeyError, TypeError):
                version = rest[0] if rest else Distribution.at(Path(folder, entry)).version
                found.setdefault(_normalized(name), str(version))
    return dict(sorted(found.items()))


def _normalized(name: str | None) -> str:
    return re.sub(r"[-_.]+", "-", name or "").lower()


def _stamp() -> _Stamp:
    """Changes when a package is installed, upgraded or removed."""
    listed = []
    for entry in sys.path[:]:
        with suppress(OSError, TypeError, ValueError):
            if names := _metadata_in(folder := os.path.abspath(entry)):
                listed.append((folder, names))
    return tuple(listed)


def _metadata_in(folder: str) -> tuple[str, ...]:
    changed = os.stat(folder).st_mtime_ns
    if _listings.get(folder, (None,))[0] != changed:
        names = (name for name in os.listdir(folder) if name.endswith((".dist-info", ".egg-info")))
        _listings[folder] = changed, tuple(sorted(names))
    return _listings[folder][1]
