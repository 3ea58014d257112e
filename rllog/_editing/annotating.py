"""`annotate`: giving a run tags and notes."""

import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from .._bucket.copies import Depth
from .._bucket.helper import helper
from .._bucket.places import url_of
from .._config.secrets import Masker
from .._store.annotations import change_annotations
from .._support.messages import describe
from .choosing import run_files

_LONGEST_TAG, _LONGEST_NOTE = 100, 10_000


def annotate(
    run: str | os.PathLike[str],
    tags: str | Iterable[str] = (),
    untag: str | Iterable[str] = (),
    note: str | None = None,
) -> None:
    """Give a run tags or a note, or take tags off. It may be live, ended, or another tool's.

    Args:
        run: The run's folder, or its URL.
        tags: One tag or several. A run that is tagged "exclude" counts in no comparison.
        untag: The tags to take off.
        note: A text to add to the run's notes.

    Raises:
        FileNotFoundError: There is no run in that folder.
    """
    added, removed = [*map(Masker(), _checked_tags(tags, "tags"))], _checked_tags(untag, "untag")
    if both := [tag for tag in added if tag in removed]:
        raise ValueError(f"annotate: {both[0]!r} is both to be added and to be taken off.")
    if not isinstance(note, str | None):
        raise TypeError(f"annotate: note is {describe(note)}. Pass a string.")
    if note and len(note) > _LONGEST_NOTE:
        raise ValueError(f"annotate: the note has over {_LONGEST_NOTE:,} characters.")
    notes = [Masker()(note.strip())] if note and note.strip() else []
    store_annotations(run_files(run, Depth.NAMES).folder, added, removed, notes)


def store_annotations(folder: Path, tags: list[str], untag: list[str], notes: list[str]) -> None:
    """As `change_annotations`, but in the bucket if the folder stands for a URL."""
    if url_of(folder):
        helper().call("annotate", folder, tags, untag, notes)
    else:
        change_annotations(folder, tags, untag, notes)


def _checked_tags(tags: Any, argument: str) -> list[str]:
    listed: list[Any] = (
        list(tags) if isinstance(tags, Iterable) and not isinstance(tags, str) else [tags]
    )
    for tag in listed:
        if not isinstance(tag, str):
            raise TypeError(f"annotate: {argument} has {describe(tag)}. Pass strings.")
        # `--where tag=a,b` means either of two.
        if not (
            re.fullmatch(rf"[^,\s]([^,]{{,{_LONGEST_TAG - 2}}}[^,\s])?", tag) and tag.isprintable()
        ):
            raise ValueError(
                f"annotate: {describe(tag)} can't be a tag. One has 1 to {_LONGEST_TAG} printable "
                f"characters, with no comma, and no space at its ends. Give several one by one."
            )
    return listed
