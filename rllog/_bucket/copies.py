"""Reading what is in a bucket, through a local copy that is brought up to date first."""

import logging
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from enum import IntEnum
from pathlib import Path
from typing import Any, NamedTuple

from .._disk.layout import LOCK
from .._support.files import lock, read_json
from .._support.platform import movable_opener
from .helper import helper
from .places import STATE, Area, is_in, local_path, place_of, typed_url, url_of, with_urls
from .uploading import upload_interval

LIFE = f"{STATE}/life.json"
_LONGEST_POLL, _LOCK_PATIENCE = 10.0, 0.1


class Depth(IntEnum):
    """How much of a run is fetched. The rest are placeholders."""

    SUMMARY = 0
    """Only what `rllog ls` shows, where the manifest has that. Otherwise as `TABLES`."""
    NAMES = 1
    """The small files that describe it."""
    TABLES = 2
    """Those, and its records."""
    RESUMABLE = 3
    """Its event files too, and the program's own files."""
    EVERYTHING = 4


class Life(NamedTuple):
    """What a bucket says of a run's job, in seconds since 1970."""

    last_upload: float
    alive_until: float
    """When it is to be taken for dead without another upload. 0 if it is known to have ended."""

    @property
    def is_alive(self) -> bool:
        return time.time() < self.alive_until


class Found(NamedTuple):
    """A folder in a bucket that has a manifest."""

    folder: Path
    life: Life
    summaries: list[dict[str, Any]] | None
    """Of the runs in it, if those were enough and nothing was fetched."""


_last_looks: dict[tuple[Path, Depth], tuple[float, list[Found]]] = {}


def url_to_read(path: object) -> str | None:
    """The URL behind a path, unless there is a folder here to be read as it is."""
    if (url := url_of(path)) and not typed_url(path):
        here = Path(os.path.abspath(os.path.expanduser(str(path))))
        return url if is_in(Area.COPY, here) or not _has_files(here) else None
    return url


def _has_files(path: Path) -> bool:
    """A spool that is removed leaves the folders above it, and any links that were in it."""
    below = (Path(top, name) for top, _, names in os.walk(path) for name in names)
    return path.is_file() or any(not file.is_symlink() for file in below)


def refresh(url: str, depth: Depth, polls: bool = False) -> tuple[Path, list[Found]]:
    """Bring the copy of all that is at a URL up to date. It does not exist if nothing is there.

    One who `polls` gets what was found a moment ago, since every request to a bucket has a price.
    """
    logging.getLogger("rllog").addFilter(_show_urls)
    top = local_path(url, Area.COPY)
    last = _last_looks.get((top, depth)) if polls else None
    if not last or time.monotonic() - last[0] > min(_LONGEST_POLL, upload_interval() / 3):
        answer = helper().call("refresh", top, depth)
        found = [Found(Path(folder), Life(*life), summaries) for folder, life, summaries in answer]
        last = _last_looks[top, depth] = time.monotonic(), found
    return top, last[1]


def with_checkpoints(path: Path) -> Path:
    """Where a process that does not write a run finds the checkpoints that its writer would."""
    if not (url := url_of(path)):
        return path
    spool = local_path(url, Area.SPOOL)
    with suppress(FileNotFoundError), open(spool / LOCK, "rb", opener=movable_opener) as file:
        # Others take the lock for an instant to look at it. Only a writer keeps it.
        if not lock(file, shared=True, patience=_LOCK_PATIENCE):
            return spool
    if (spool / STATE).exists():
        helper().call("flush", spool, None)
    return refresh(url, Depth.NAMES)[0]


def life_of(folder: Path) -> Life | None:
    """None unless the folder is a copy of a run that a job has uploaded."""
    if (place := place_of(folder)) and place.area in (Area.COPY, Area.EDIT):
        with suppress(OSError, ValueError, TypeError):
            return Life(**read_json(folder / LIFE))
    return None


def _show_urls(record: logging.LogRecord) -> bool:
    record.msg = with_urls(str(record.msg))
    return True


@contextmanager
def naming_urls() -> Iterator[None]:
    """Have an error that is raised in the block name URLs, and not their copies."""
    try:
        yield
    except (OSError, ValueError, RuntimeError) as error:
        error.args = tuple(with_urls(one) if isinstance(one, str) else one for one in error.args)
        raise
