"""Private folders in the temp directory, which do not outlive a killed process for long."""

import os
import re
import shutil
import tempfile
import time
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import IO

from .files import lock
from .platform import check_private, is_alive, movable_opener
from .process import close_private, opening_files, private_files

_NAME = re.compile(r"rllog-(\d+)-[0-9a-f]{12}")
_LOCK = "lock"


class ScratchFolder:
    """A folder that is closed to other users. A lock in it keeps `remove_orphans` away."""

    def __init__(self, parent: str | None = None) -> None:
        name = f"rllog-{os.getpid()}-{os.urandom(6).hex()}"
        self.path = Path(parent or tempfile.gettempdir(), name)
        self._lock_file: IO[bytes] | None = None

    def make(self) -> None:
        """Make it, or make it again after something else has cleaned the temp directory."""
        self._close()
        self.path.mkdir(0o700, parents=True, exist_ok=True)
        check_private(self.path)
        # The lock file gets its name once it is held, so that nobody finds it free.
        with opening_files:
            self._lock_file = open(self.path / "new", "ab", 0, opener=movable_opener)  # noqa: SIM115
            private_files.add(self._lock_file)
        lock(self._lock_file)
        os.replace(self.path / "new", self.path / _LOCK)

    def remove(self) -> None:
        self._close()  # First: Windows keeps a folder while a file in it is open.
        shutil.rmtree(self.path, ignore_errors=True)

    def _close(self) -> None:
        if self._lock_file:
            close_private(self._lock_file)


def maker_is_alive(folder: Path) -> bool:
    match = _NAME.fullmatch(folder.name)
    return bool(match and is_alive(int(match[1])))


def remove_orphans() -> None:
    """Remove the folders of processes that were killed. It looks at most once a minute."""
    _sweep(tempfile.gettempdir(), int(time.monotonic() // 60))


@lru_cache(maxsize=1)
def _sweep(parent: str, minute: int) -> None:
    with suppress(OSError):
        for name in filter(_NAME.fullmatch, os.listdir(parent)):
            folder = Path(parent, name)
            with suppress(OSError):
                with open(folder / _LOCK, "r+b", opener=movable_opener) as file:
                    is_free = lock(file, patience=0)
                # The id alone could be from another machine, and some file systems have no locks.
                if is_free and not maker_is_alive(folder):
                    shutil.rmtree(folder)
