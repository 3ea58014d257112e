"""Runs that a reader of the results must hear of."""

from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._reading.contents import Series
from .._reading.stored_run import StoredRun
from .._store.format import Status
from .._support.messages import plural, warn
from ._curves import cut
from ._groups import Group

NO_VALUES, DIVERGED, STOPPED_EARLY = "had no values", "diverged", "stopped early"
_STILL_RUNNING = "still running"
_CONSEQUENCES = {
    NO_VALUES: "Such a run has no curve and no score.",
    DIVERGED: "Such a run does not count at those steps, and has no score if they are its last.",
    STOPPED_EARLY: "Such a run counts as far as it got, and is scored there.",
}
_TOLERANCE = 0.05


class Problem(NamedTuple):
    """Something about one run that a reader of the results should know."""

    member: int
    kind: str
    detail: str


def find_problems(
    runs: list[StoredRun], points: list[Series], groups: list[Group], end: int | None = None
) -> list[Problem]:
    """Find the runs that have no values, diverged or stopped early.

    Each should get as far as `end`, or else as the longest of its group. `points` are not yet cut
    at `end`, since a later one shows that the run got there.
    """
    return sorted(problem for group in groups for problem in _in_group(runs, points, group, end))


def _in_group(
    runs: list[StoredRun], points: list[Series], group: Group, end: int | None
) -> Iterator[Problem]:
    longest = max((step for i in group.members for step in points[i].steps[-1:]), default=0)
    goal = longest if end is None else end
    for member in group.members:
        (steps, values, _), status = cut(points[member], end), runs[member].status
        if not len(steps):
            yield Problem(member, NO_VALUES, "" if end is None else f"up to step {end:,}")
            continue
        if len(bad := steps[~np.isfinite(values)]):
            yield Problem(member, DIVERGED, f"NaN or infinite at step {bad[0]:,}")
        unfinished = status in (Status.FAILED, Status.KILLED, Status.RUNNING)
        if falls_short(points[member].steps, goal):
            detail = f"at step {steps[-1]:,} of {goal:,}"
            yield Problem(member, STOPPED_EARLY, f"{status} {detail}" if unfinished else detail)
        elif unfinished and end is None:
            yield Problem(member, STOPPED_EARLY, f"{status} at step {steps[-1]:,}")


def relabel_if_live(problem: Problem, runs: list[StoredRun]) -> Problem:
    """Count a live run as still running, which needs no warning, and not as stopped early."""
    is_live = problem.kind == STOPPED_EARLY and runs[problem.member].status == Status.RUNNING
    return problem._replace(kind=_STILL_RUNNING) if is_live else problem


def falls_short(steps: NDArray[Any], goal: float) -> bool:
    """Whether a run stopped well before `goal`, with room for another of its episodes."""
    missing = goal - steps[-1]
    room = np.diff(steps[-11:]).max(initial=0)
    return bool(missing > _TOLERANCE * (goal - steps[0]) and missing >= room)


def warn_of_problems(problems: list[Problem], names: list[str], metric: str) -> None:
    for kind, consequence in _CONSEQUENCES.items():
        found = [problem for problem in problems if problem.kind == kind]
        if listed := [names[p.member] + (p.detail and f" ({p.detail})") for p in found]:
            count = plural(len(listed), "run")
            warn(f"rllog: {count} {kind} in {metric!r}: {', '.join(listed)}. {consequence}")


def count_problems(problems: list[Problem]) -> list[str]:
    counts = Counter(problem.kind for problem in problems)
    return [f"{plural(count, 'run')} {kind}" for kind, count in sorted(counts.items())]
