"""The folder of the reader's cache: where it is, who may see it, and how large it gets."""

import os
import re
import shutil
from contextlib import suppress
from pathlib import Path

from .._support.files import PARTIAL, replacing
from .._support.platform import check_private
from .._support.user_cache import user_cache_folder

SUFFIX = ".block"
_LIMIT_BYTES = 4 * 10**9
_FREE_BYTES = 10**9
"""What is left free on the disk, as a run may be writing to it too."""
_LEAST_BYTES = 32 * 1024
"""A file counts as at least so large, which limits their number too."""
_OURS = re.compile(rf"[0-9a-f]+-\d+{re.escape(SUFFIX)}|\.[0-9a-f]+{re.escape(PARTIAL)}")
_room: dict[Path, int] = {}
"""How much this process may add to a folder before it looks at the folder's size again."""


def open_folder() -> Path | None:
    """The folder, which is closed to other users. None if the cache is off, or can't be had."""
    setting = os.environ.get("RLLOG_CACHE", "")
    if setting.lower() in ("off", "0", "false", "no"):
        return None
    try:
        folder = Path(os.path.expanduser(setting) if setting else user_cache_folder(), "reading")
        folder.mkdir(0o700, parents=True, exist_ok=True)
        check_private(folder)
    except OSError:
        return None
    return folder


def save(path: Path, parts: list[bytes]) -> None:
    """Put a file in the folder, if that can be done."""
    folder, size = path.parent, max(sum(map(len, parts)), _LEAST_BYTES)
    with suppress(OSError):
        if size > _LIMIT_BYTES / 16 or shutil.disk_usage(folder).free < _FREE_BYTES:
            return
        if _room.get(folder, 0) < size:
            _room[folder] = _LIMIT_BYTES // 16
            _shrink(folder, _LIMIT_BYTES - _room[folder])
        _room[folder] -= size
        with replacing(path) as file:
            file.writelines(parts)


def note_use(path: Path) -> None:
    with suppress(OSError):
        os.utime(path)


def _shrink(folder: Path, limit: int) -> None:
    """Remove the files that were used least recently, such as those that a kill has left."""
    files = []
    with os.scandir(folder) as entries:
        for entry in entries:
            with suppress(OSError):  # Other processes remove files too.
                if _OURS.fullmatch(entry.name):
                    files.append((entry.stat().st_mtime, entry.stat().st_size, entry.path))
    for _, size, path in sorted(files, reverse=True):
        if (limit := limit - max(size, _LEAST_BYTES)) < 0:
            with suppress(OSError):
                os.remove(path)
