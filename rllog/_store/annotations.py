"""A run's tags and notes. They have a file of their own, so no writer of the run is in the way."""

from collections.abc import Sequence
from pathlib import Path

from .._disk.layout import ANNOTATIONS, BOOKKEEPING
from .._support.files import locked, read_json, write_json
from .format import Annotations

EXCLUDE = "exclude"
"""The tag of a run that no comparison counts."""


def read_annotations(folder: Path) -> Annotations:
    """Raises for a damaged file, since it may be what excludes the run."""
    try:
        return Annotations.from_json(read_json(folder / ANNOTATIONS))
    except TypeError:
        raise ValueError(
            f'{folder / ANNOTATIONS} should hold lists of texts, as in {{"tags": ["exclude"]}}.'
        ) from None


def change_annotations(
    folder: Path, tags: Sequence[str], untag: Sequence[str], notes: Sequence[str]
) -> Annotations:
    """Add tags and notes, and take tags off. Returns all that the run then has."""
    with locked(folder / BOOKKEEPING / "annotations.lock"):
        old = read_annotations(folder)
        kept = [tag for tag in dict.fromkeys([*old.tags, *tags]) if tag not in untag]
        new = Annotations(kept, [*dict.fromkeys([*old.notes, *notes])])
        if new != old:
            write_json(folder / ANNOTATIONS, new.to_json())
    return new
