"""What is installed. A scan opens a file of every package, so it is kept until the next install."""

import os
import re
import sys
from contextlib import suppress
from functools import lru_cache
from importlib.metadata import EntryPoints, distributions, entry_points

_FIELD = re.compile(r"^(Name|Version): *(\S+)", re.MULTILINE)


def entry_points_of(group: str, afresh: bool = False) -> EntryPoints:
    """The entry points of a group. With `afresh`, it scans even if no install was noticed."""
    if afresh:
        _entry_points.cache_clear()
    return _entry_points(group, _cache_key())


def installed_packages() -> dict[str, str]:
    """The version of each package on `sys.path`, by its normalized name."""
    return _versions(_cache_key())


@lru_cache(maxsize=1)
def _entry_points(group: str, cache_key: object) -> EntryPoints:
    return entry_points(group=group)


@lru_cache(maxsize=1)
def _versions(cache_key: object) -> dict[str, str]:
    found: dict[str, str] = {}
    for package in distributions():
        # `package.metadata` parses each README as an email, which costs a run's start 80 ms.
        with suppress(OSError, ValueError, KeyError):
            text = package.read_text("METADATA") or package.read_text("PKG-INFO") or ""
            header = dict(_FIELD.findall(text.partition("\n\n")[0])[::-1])
            name = re.sub(r"[-_.]+", "-", header["Name"]).lower()
            found.setdefault(name, header["Version"])  # The first on the path counts.
    return dict(sorted(found.items()))


def _cache_key() -> object:
    """Changes with `sys.path`, and when a package is installed in or removed from site-packages."""
    path = tuple(map(str, sys.path))
    sites = [folder for folder in path if folder.endswith("-packages") and os.path.isdir(folder)]
    return path, *map(os.path.getmtime, sites)
