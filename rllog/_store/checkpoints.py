"""Which checkpoints a run has, and in which order they were saved."""

import pickletools
import re
import zipfile
from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import Path

from .._bucket.placeholders import CHECKPOINT, placeholder_at
from .._disk.layout import BOOKKEEPING, CHECKPOINTS, checkpoint_path
from .._support.files import locked, read_json, write_json
from .._support.threads import Background
from .format import CheckpointList, SavedCheckpoint

CHECKPOINT_LIST = f"{BOOKKEEPING}/checkpoints.json"


def saved_checkpoints(folder: Path) -> list[SavedCheckpoint]:
    """Oldest first. Files that the run's list lacks come before the others, by their steps."""
    on_disk = _steps_on_disk(folder)
    saved = listed_checkpoints(folder) if on_disk else []
    unlisted = on_disk - {one.step for one in saved}
    return [*map(SavedCheckpoint, sorted(unlisted)), *(one for one in saved if one.step in on_disk)]


def listed_checkpoints(folder: Path) -> list[SavedCheckpoint]:
    """The run's list, which also has those that have gone since the last was saved."""
    return CheckpointList.from_json(read_json(folder / CHECKPOINT_LIST)).saved


def best_checkpoint(saved: list[SavedCheckpoint]) -> SavedCheckpoint | None:
    """The first with the highest score. None if none has one."""
    scores = {place: one.score for place, one in enumerate(saved) if one.score is not None}
    return saved[max(scores, key=scores.__getitem__)] if scores else None


def note_checkpoint(folder: Path, new: SavedCheckpoint) -> None:
    """Make a checkpoint the latest, just before its file appears."""
    # On another thread, as a SIGTERM handler that saves too may interrupt this one under the lock.
    Background("checkpoints").submit(partial(_add_to_list, folder, new)).result()


def _add_to_list(folder: Path, new: SavedCheckpoint) -> None:
    with locked((folder / CHECKPOINT_LIST).with_suffix(".lock")):
        saved = saved_checkpoints(folder)
        # One that was saved for good stays so when it is saved again.
        is_rolling = new.is_rolling and all(one.is_rolling for one in saved if one.step == new.step)
        # A periodic save right after an evaluation's holds the same model.
        is_repeat = new.score is None and saved and saved[-1].step == new.step
        score = saved[-1].score if is_repeat else new.score
        others = [one for one in saved if one.step != new.step]
        listed = CheckpointList([*others, SavedCheckpoint(new.step, is_rolling, score)])
        write_json(folder / CHECKPOINT_LIST, listed.to_json())


def is_our_checkpoint(path: Path) -> bool:
    """By the first keys of the dict in it, which are read without torch and without unpickling."""
    if placeholder := placeholder_at(path):
        return placeholder.role == CHECKPOINT
    with (
        suppress(OSError, ValueError, StopIteration, zipfile.BadZipFile),
        zipfile.ZipFile(path) as archive,
    ):
        pickled = next(name for name in archive.namelist() if name.endswith("/data.pkl"))
        with archive.open(pickled) as file:
            texts = (value for _, value, _ in pickletools.genops(file) if isinstance(value, str))
            return not path.is_symlink() and [*islice(texts, 3)] == ["version", "step", "model"]
    return False


def _steps_on_disk(folder: Path) -> set[int]:
    names = (path.name for path in (folder / CHECKPOINTS).glob("step_*.pt"))
    found = filter(None, (re.fullmatch(r"step_(-?\d+)\.pt", name) for name in names))
    # A `step_100.pt` is somebody else's.
    return {int(m[1]) for m in found if checkpoint_path(folder, int(m[1])).name == m[0]}
