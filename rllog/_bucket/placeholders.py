"""Small files that stand for large ones which have not been fetched, such as checkpoints.

A placeholder has the file's name, and says where its content is. So whatever lists, moves or
deletes files is right without knowing of buckets. Only what opens one has to call `fetched` first.
"""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from .._support.files import replacing
from .helper import helper
from .places import place_of

CHECKPOINT = "checkpoint"
"""The role of a file that `save_model` wrote."""
_FIRST_LINE = b"rllog: in a bucket\n"


class Placeholder(NamedTuple):
    """What a placeholder holds."""

    role: str
    """As in the manifest. It comes first, where `mirrors_store` looks for an event file's mark."""
    size: int
    key: str
    """Of the run in its bucket; or without an `entry`, of the file itself."""
    entry: dict[str, Any] | None

    def write(self, path: Path) -> None:
        with replacing(path) as file:
            file.write(_FIRST_LINE + json.dumps(self).encode())


def placeholder_at(path: Path) -> Placeholder | None:
    """None if the file is real, or missing. An ordinary folder can't make us turn to a bucket."""
    if place_of(path):
        with suppress(OSError, ValueError, TypeError), open(path, "rb") as file:
            if file.read(len(_FIRST_LINE)) == _FIRST_LINE:
                return Placeholder(*json.load(file))
    return None


def fetched(path: Path) -> Path:
    """The same path, with its real content."""
    if placeholder_at(path):
        helper().call("fetch", path)
    return path


def size_of(path: Path) -> int:
    """A file's size, fetched or not."""
    placeholder = placeholder_at(path)
    return placeholder.size if placeholder else path.lstat().st_size
