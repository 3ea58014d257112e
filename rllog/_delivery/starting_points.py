"""Where a backend starts from when a run is opened: its position, nothing, or the present."""

import os
from dataclasses import dataclass, replace
from typing import NamedTuple

from .._backend import RunInfo
from .._store.format import Position
from .._store.positions import PositionFile, PositionTaken
from .._support.messages import warn
from .backend import Backend
from .backlog import CatchUp

_SYNC_SECONDS = 5.0
"""How long `rllog sync` may take to hand a backend over before that counts as an outage."""


@dataclass(frozen=True)
class Opening:
    """How a run is being opened."""

    resume: bool = False
    shared: bool = False
    """Whether other writers may be adding to the folder."""
    after_interruption: bool = False
    """Whether a backend may have missed records of the attempt before."""
    is_sync: bool = False
    """Whether it is `rllog sync`, which gives a backend the whole run, and gives way to a job."""
    is_fork: bool = False
    """Then a backend that has no position has none of the records that came from the parent."""


class StartingPoint(NamedTuple):
    """A backend's first job, and its position."""

    order: CatchUp
    file: PositionFile | None = None
    """Held by this process. None if no position is kept."""
    saved: Position | None = None


def find_starting_point(
    label: str,
    backend: Backend,
    run: RunInfo,
    file: PositionFile | None,
    end: CatchUp,
    opening: Opening,
) -> StartingPoint:
    """Take hold of the backend's position, and decide whether it is sent the run's history."""
    only_new = replace(end, skips_history=True)
    if not (file and backend.traits.catches_up):
        return StartingPoint(only_new)
    if not (file.acquire_for_sync() if opening.is_sync else file.acquire_for_job(_SYNC_SECONDS)):
        if not opening.shared or file.is_held_by_sync():
            raise PositionTaken
        run.id, run.resumed = os.urandom(8).hex(), False  # Another writer has this run there.
        return StartingPoint(only_new)
    is_remote = backend.is_batch_logger and not backend.traits.local
    if not (saved := file.load()) and (is_remote or backend.traits.destination):
        file.save(Position())  # `rllog sync` has to find it even if it can never be opened.
    gets_history = _gets_history(label, backend, bool(saved), end, opening)
    return StartingPoint(end if gets_history else only_new, file, saved)


def _gets_history(
    label: str, backend: Backend, has_position: bool, end: CatchUp, opening: Opening
) -> bool:
    # What other writers have in their event files is not ours to judge.
    shares_its_files = opening.shared and backend.traits.local
    is_new_run = not (opening.shared or opening.resume)
    if shares_its_files or is_new_run:
        return False
    if has_position or opening.is_sync or opening.is_fork or backend.is_batch_logger:
        return True
    # A four-method backend that has no position may well have all of the earlier attempts.
    if not (opening.after_interruption and end.state.tally.counts):
        return False
    if not backend.can_rewind:
        warn(
            f"rllog: {label} may lack the last records of the earlier attempt, and has no "
            f"rewind to be refilled with. The store has them."
        )
    return backend.can_rewind
