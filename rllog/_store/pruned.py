"""Which media files were deleted on purpose. Their rows stay, since checkpoints count them."""

from collections.abc import Iterable
from pathlib import Path

from .._disk.layout import BOOKKEEPING
from .._support.files import read_json, write_json
from .format import PrunedMedia

_LIST = f"{BOOKKEEPING}/pruned.json"


def pruned_media(folder: Path) -> set[str]:
    """By their paths from `folder`, as media.csv has them."""
    return set(PrunedMedia.from_json(read_json(folder / _LIST)).files)


def note_pruned(folder: Path, files: Iterable[str]) -> None:
    """Call it before the files go, so that none is ever missing for no known reason."""
    known = pruned_media(folder)
    if new := set(files) - known:
        write_json(folder / _LIST, PrunedMedia(sorted(known | new)).to_json())
