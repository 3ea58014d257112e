"""The rules of resuming: which run goes on, and how far a state or a checkpoint takes it back."""

import os
import time
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from .._disk.layout import absolute, check_spelling, holds_run, numbered_siblings, windows_safe_root
from .._records.tally import SeriesKey
from .._store.format import LogState, RewindPlan


def find_place(
    root: Path, name: str, sub_run: str, resume: bool | str | os.PathLike[str], timestamp: bool
) -> tuple[Path, str]:
    """The `log_dir` and `exp_name` to open, given those that were asked for."""
    if resume not in (True, False, None):
        folder = windows_safe_root(absolute(resume))  # type: ignore[arg-type]
        if not holds_run(folder / sub_run):
            raise FileNotFoundError(
                f"resume={str(resume)!r}: there is no run in {folder / sub_run}. "
                f"Pass a run's folder, or True to continue or start log_dir/exp_name."
            )
        inside = root in folder.parents
        return (
            (root, folder.relative_to(root).as_posix()) if inside else (folder.parent, folder.name)
        )
    folder = root / name
    if resume:
        check_spelling(root, name)
    if resume and timestamp:
        stamped = folder.parent.glob("*_" + "[0-9]" * 14 + "*")
        found = sorted(p for p in stamped if p.name.startswith(folder.name + "_"))
        raise _ambiguous("timestamp=True gives each start a new name", found)
    if resume and (siblings := numbered_siblings(folder, sub_run)):
        found = [path for path in (folder, *siblings) if holds_run(path / sub_run)]
        raise _ambiguous(f"several runs were started as {name!r}", found)
    return root, name + time.strftime("_%Y%m%d%H%M%S") if timestamp else name


def _ambiguous(reason: str, candidates: list[Path]) -> ValueError:
    listed = "".join(f"\n  {path}" for path in candidates) or " none yet"
    return ValueError(
        f"resume=True can't tell which run to continue: {reason}. "
        f"Pass resume=<folder>. Candidates:{listed}"
    )


def plan_for_state(state: LogState, restarts: int) -> RewindPlan:
    """Back to the moment of `state_dict`. `restarts` is the run's count of them now."""
    if state.restarts == restarts:
        return RewindPlan(counts=state.counts)
    # It counts another folder's records: all that are here came later, or all earlier.
    return RewindPlan(counts={} if state.restarts < restarts else None)


def plan_for_checkpoint(step: int, state: object, restarts: int) -> RewindPlan:
    """Back to the moment of `save_model`. One that was saved without a store has no state."""
    plan = plan_for_state(LogState.from_json(state), restarts) if state else RewindPlan(step=step)
    return replace(plan, last_checkpoint=step)


def plan_for_starting_over(inherited: Mapping[SeriesKey, int]) -> RewindPlan:
    """Out with what earlier attempts logged, but not with what this one has."""
    return RewindPlan(counts=inherited, keep_the_rest=True)
