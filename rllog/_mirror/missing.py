"""What has gone from a spool while no job had it open, and has to come back from the bucket.

People free a disk in the belief that the bucket has everything. That must not empty the bucket.
"""

from pathlib import Path

from .._bucket.placeholders import CHECKPOINT
from .._disk.layout import ARCHIVES, ATTEMPTS, BOOKKEEPING, checkpoint_path
from .._store.checkpoints import CHECKPOINT_LIST, best_checkpoint, listed_checkpoints
from .format import Files, is_events
from .local import is_abandoned, scan


def cleared_away(folder: Path, files: Files) -> Files:
    """Those of the bucket's files that the spool lacks, and that rllog has not taken out itself."""
    found = scan(folder)
    moved = {name.split("/", 2)[-1] for name in found if is_abandoned(name)}
    needed = _needed_checkpoints(folder) if CHECKPOINT_LIST in found else None

    def is_wanted(name: str) -> bool:
        if files[name].role == CHECKPOINT and not is_abandoned(name):
            return needed is None or folder / name in needed
        # Event files are written again from the store.
        is_bookkeeping = name.startswith((f"{BOOKKEEPING}/", f"{ATTEMPTS}/")) or is_events(name)
        return name == CHECKPOINT_LIST or name.startswith(f"{ARCHIVES}/") or not is_bookkeeping

    return {name: files[name] for name in files.keys() - found.keys() - moved if is_wanted(name)}


def _needed_checkpoints(folder: Path) -> set[Path]:
    """All but those that `keep` has displaced by one that is here."""
    listed, needed, is_displaced = listed_checkpoints(folder), set(), False
    for one in reversed(listed):
        path = checkpoint_path(folder, one.step)
        if not (is_displaced and one.is_rolling) or one is best_checkpoint(listed):
            needed.add(path)
        is_displaced = is_displaced or path.exists()
    return needed
