"""Changing a folder in a bucket without being its job: fetch, change, and upload unless outrun."""

import hashlib
import os
import random
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path

from .._disk.layout import AMENDMENTS
from .._support.files import locked
from .copies import Depth
from .helper import Conflict, helper
from .places import STATE, Area, is_in, place_of

COMMIT = f"{STATE}/commit.json"
_FIRST_PAUSE, _LONGEST_PAUSE = 0.02, 2.0


def lock_path(folder: Path, purpose: str) -> Path:
    """A file to lock for a folder's sake. It lies outside, as the folder may be removed."""
    place = place_of(folder)
    assert place
    digest = hashlib.sha256(os.fsencode(place.url)).hexdigest()[:24]
    return place.root / place.area.value / "locks" / f"{digest}.{purpose}"


def has_manifest(folder: Path) -> bool:
    """Whether a folder that has been fetched is one that rllog keeps in its bucket."""
    return (folder / COMMIT).exists()


@contextmanager
def editing(folder: Path, depth: Depth, uploads: bool = True) -> Iterator[None]:
    """Make a folder as the bucket has it, and upload what the block changes, all or nothing.

    An ordinary folder is just changed.

    Raises:
        Conflict: The bucket has changed meanwhile, and has got none of it.
    """
    if not is_in(Area.EDIT, folder):
        yield
        return
    with locked(lock_path(folder, "editing")):
        helper().call("check_out", folder, depth)
        yield
        if uploads:
            helper().call("commit", folder)


@contextmanager
def editing_run(folder: Path, depth: Depth, uploads: bool = True) -> Iterator[None]:
    """`editing` of a run and of its amendments, which have a manifest of their own."""
    with editing(folder / AMENDMENTS, Depth.TABLES, uploads), editing(folder, depth, uploads):
        yield


def edit(folder: Path, change: Callable[[], object]) -> None:
    """Make a change as in `editing`, again and again until nobody else has come between."""
    for tries in count():
        try:
            with editing(folder, Depth.TABLES):
                change()
            return
        except Conflict:
            # Not from the program's generator, which may be seeded.
            pause = min(_FIRST_PAUSE * 2 ** min(tries, 10), _LONGEST_PAUSE)
            time.sleep(random.SystemRandom().uniform(0, pause))
