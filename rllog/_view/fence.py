"""Keeping every reader from following a link out of the folder that is being viewed.

Anyone who can write to a shared folder could link a run's file to one of the user's own. The
readers of a dozen formats open files in many places, so the check is where they all meet: in
Python's audit hook, which sees each file and folder before it is opened.
"""

import os
import sys
from functools import cache
from pathlib import Path
from typing import Any

_OPENING = frozenset({"open", "os.scandir", "os.listdir"})


class Fence:
    """While it stands, this process opens no path in a folder that leads out of that folder."""

    def __init__(self, folder: Path) -> None:
        self.folder, self._inside = folder, os.path.join(folder, "")
        # A project's folder may hold the environment that we run in, whose packages may be links.
        environment = os.path.join(sys.prefix, "")
        self._exempt = (environment,) if environment.startswith(self._inside) else ()
        _install_hook()
        _standing.append(self)

    def remove(self) -> None:
        _standing.remove(self)

    def holds(self, path: str | Path) -> bool:
        """Whether a path is in the folder, once all links are followed."""
        return Path(os.path.realpath(path)).is_relative_to(os.path.realpath(self.folder))

    def check(self, path: str) -> None:
        """Raise if an absolute path starts in the folder and ends outside it."""
        if not path.startswith(self._inside) or path.startswith(self._exempt):
            return
        part = path
        while len(part) > len(self._inside):  # Several times quicker than resolving every path.
            if os.path.islink(part) and not self.holds(path):
                raise PermissionError(f"{part} links out of the folder, and is not followed.")
            part = os.path.dirname(part)


_standing: list[Fence] = []


@cache
def _install_hook() -> None:
    sys.addaudithook(_check_opening)  # A hook can't be taken out again.


def _check_opening(event: str, arguments: tuple[Any, ...]) -> None:
    if event in _OPENING and isinstance(arguments[0], str | bytes | os.PathLike):
        for fence in _standing:
            fence.check(os.path.abspath(os.fsdecode(arguments[0])))
