"""Which points of a run count, and how far the run got."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._reading.contents import Series, SeriesBuilder
from .._reading.stored_run import StoredRun
from .._store.annotations import EXCLUDE
from .._store.format import Status

_TOLERANCE = 0.05
_POINTS_PER_RESTART = 20
_LONGEST_LAST_EPISODE = 3
"""As a multiple of the longest among those before it."""


def take(points: Series, chosen: NDArray[Any] | slice) -> Series:
    return Series(points.steps[chosen], points.values[chosen], points.wall_times[chosen])


def cut(points: Series, end: float | None) -> Series:
    return points if end is None else take(points, points.steps <= end)


def distinct(values: NDArray[Any]) -> NDArray[Any]:
    """As `np.unique`, and many times quicker for values that come in sorted stretches."""
    ordered = np.sort(values, kind="stable")
    repeats = np.flatnonzero(ordered[1:] == ordered[:-1])
    return np.delete(ordered, repeats) if len(repeats) else ordered


def trained_and_amended(run: StoredRun, name: str) -> tuple[Series, Series]:
    """The points of a scalar that training logged, and those that were added afterwards."""
    points = run.scalars(name) if name in run.names else SeriesBuilder().series()
    amended = run._contents.amended.get(run._contents.aliases.get(name, name), 0)
    trained = len(points.steps) - amended
    return take(points, slice(trained)), take(points, slice(trained, None))


def attempts_of(run: StoredRun, name: str) -> list[Series]:
    """What training logged of a scalar, parted wherever an attempt or a later event file began."""
    points, contents = trained_and_amended(run, name)[0], run._contents
    if not len(points.steps):
        return []
    if not contents.attempt_starts and name not in contents.file_starts:
        # A table has no mark of an attempt, but that its steps go back. Workers' do all the time.
        setbacks = np.flatnonzero(np.diff(points.steps) < 0) + 1
        is_rare = len(setbacks) * _POINTS_PER_RESTART <= len(points.steps)
        parts = np.split(np.arange(len(points.steps)), setbacks if is_rare else [])
        return [take(points, part) for part in parts]
    starts = np.sort([*contents.attempt_starts, *contents.file_starts.get(name, ())])
    if len(starts) < 2 and (points.wall_times >= starts.max(initial=-np.inf)).all():
        return [points]
    attempts = np.searchsorted(starts, points.wall_times, side="right")
    return [take(points, attempts == attempt) for attempt in np.unique(attempts)]


def latest_points(attempts: Iterable[Series]) -> Series:
    """Join attempts in the order of steps. One that starts its steps again wins from there on."""
    points = SeriesBuilder().series()
    for later in attempts:
        if len(points.steps) and _starts_again(points.steps, np.unique(later.steps)):
            points = take(points, points.steps < later.steps.min())
        points = _joined(points, later) if len(points.steps) else later
    is_sorted = (points.steps[1:] >= points.steps[:-1]).all()
    return points if is_sorted else take(points, np.argsort(points.steps, kind="stable"))


def _starts_again(earlier: NDArray[Any], later: NDArray[Any]) -> bool:
    """Whether rising steps repeat earlier ones, and are more than a lone point among them."""
    if len(later) < 2:
        return False
    # A resumed program may log one point at step 0, and then go on from where it was.
    leaps_over = later[1] > earlier.max() and len(np.unique(earlier[earlier > later[0]])) > 1
    return not leaps_over


def _amendments(folders: list[StoredRun], name: str) -> Series:
    """Those of all folders. What a copy has taken along counts once."""
    points = SeriesBuilder().series()
    for folder in folders:
        if not folder._contents.amended:
            continue
        own = trained_and_amended(folder, name)[1]
        seen = set(zip(points.steps.tolist(), points.wall_times.tolist()))
        is_new = [point not in seen for point in zip(own.steps.tolist(), own.wall_times.tolist())]
        points = _joined(points, take(own, np.array(is_new, bool)))
    return points


def _with_amendments(trained: Series, amended: Series) -> Series:
    """Both in the order of steps. An amendment gets the time at which training was at its step."""
    if not len(amended.steps):
        return trained
    times = np.full(len(amended.steps), np.nan)
    if len(trained.steps):
        times = np.interp(amended.steps, trained.steps, trained.wall_times, np.nan, np.nan)
    points = _joined(trained, amended._replace(wall_times=times))
    return take(points, np.argsort(points.steps, kind="stable"))


def _joined(first: Series, second: Series) -> Series:
    return Series._make(map(np.concatenate, zip(first, second)))


def _from_first_value(points: Series) -> Series:
    first = np.argmin(np.isnan(points.values)) if len(points.steps) else 0
    return take(points, slice(int(first), None))


class _Points(NamedTuple):
    """What counts of one scalar of a run."""

    every: Series
    trained: Series
    """Without what was added afterwards, by `amend` or as the test of a checkpoint."""
    replaced: int


def falls_short(steps: NDArray[Any], goal: float, reached: float | None = None) -> bool:
    """Whether a run stopped well before `goal`, with room for another of its episodes.

    It stopped at `reached`, which by default is the last of its rising `steps`.
    """
    start = steps[0] if steps[0] < steps[-1] else min(0, steps[0])
    missing = goal - (steps[-1] if reached is None else reached)
    return bool(missing > _TOLERANCE * (goal - start) and goal - steps[-1] >= _widest_gap(steps))


def _has_schedule(steps: NDArray[Any]) -> bool:
    """The first gap is left out, as it often begins after a warm-up."""
    gaps = np.diff(steps[1:])
    return len(gaps) > 1 and bool(gaps.max() < 2 * gaps.min())


def _widest_gap(steps: NDArray[Any]) -> int:
    return int(np.diff(steps[-11:]).max(initial=0))


@dataclass(eq=False)
class CountedRun:
    """One run as a comparison sees it, however many folders and attempts it is spread over."""

    name: str
    folders: list[StoredRun]
    """The latest is the last."""
    hparams: dict[str, Any]
    """By dotted key."""
    metric: str
    choices: dict[str, str] = field(default_factory=dict)
    """The option of each of Hydra's config groups."""

    @property
    def config(self) -> dict[str, Any]:
        """All that runs can be grouped by."""
        return self.choices | self.hparams

    @property
    def is_excluded(self) -> bool:
        return any(EXCLUDE in folder.tags for folder in self.folders)

    @property
    def notes(self) -> list[str]:
        return list(dict.fromkeys(note for folder in self.folders for note in folder.notes))

    @property
    def status(self) -> str:
        return self.folders[-1].status

    @property
    def was_interrupted(self) -> bool:
        """Whether its status says that it did not finish. Any other is judged by its steps."""
        return self.status in (Status.FAILED, Status.KILLED, Status.RUNNING)

    @property
    def attempt_starts(self) -> list[float]:
        return sorted({start for run in self.folders for start in run._contents.attempt_starts})

    def scalar(self, name: str) -> Series:
        """The points that count, in the order of their steps; none if the run lacks the name.

        NaNs before the first value are left out. They are a mean over no episodes yet, and no
        fault.
        """
        return self._read(name).every

    @property
    def points(self) -> Series:
        """Those of the metric that is being compared."""
        return self._metric.every

    @property
    def replaced_points(self) -> int:
        """How many of the metric's points a later attempt has replaced."""
        return self._metric.replaced

    @cached_property
    def _metric(self) -> _Points:
        return self._read(self.metric)

    def _read(self, name: str) -> _Points:
        attempts = [attempts_of(run, name) for run in self.folders]
        by_folder = list(map(latest_points, attempts))
        logged = sum(len(one.steps) for own in attempts for one in own)
        replaced = logged - sum(len(one.steps) for one in by_folder)
        trained = _from_first_value(latest_points(by_folder))
        every = _with_amendments(trained, _amendments(self.folders, name))
        is_of_one_step = len(trained.steps) and trained.steps[0] == trained.steps[-1]
        if is_of_one_step and name in self.folders[-1]._contents.side_scalars:
            trained = take(trained, slice(0))  # It is a checkpoint's test, and no curve.
        return _Points(_from_first_value(every), trained, replaced)

    @cached_property
    def steps(self) -> NDArray[np.int64]:
        return distinct(self.points.steps)

    @cached_property
    def trained_steps(self) -> NDArray[np.int64]:
        """Those at which training logged the metric. Only they tell how far it got."""
        return distinct(self._metric.trained.steps)

    @property
    def is_only_amended(self) -> bool:
        """Whether all values of the metric were added afterwards."""
        return not len(self.trained_steps)

    @property
    def ended_diverged(self) -> bool:
        ends = [*self._metric.trained.values[-1:], self.points.values[-1]]
        return not all(map(math.isfinite, ends))

    @cached_property
    def reached(self) -> int:
        """The step that it trained to. Its last episode may have ended well before that."""
        steps, contents = self.trained_steps, self.folders[-1]._contents
        if self.is_only_amended:
            return max(contents.last_steps.values(), default=0)
        last = int(steps[-1])
        total = contents.total_steps if self.status == Status.FINISHED else None
        latest = last + _LONGEST_LAST_EPISODE * _widest_gap(steps)
        if total and last <= total <= latest:
            return total
        # A scalar that is much further on counts something else, such as frames or updates. An
        # episode can last long, but a metric with a schedule would have been logged again.
        latest = min(latest, 2 * last - 1) if _has_schedule(steps) else 2 * last - 1
        return max([last, *(step for step in contents.last_steps.values() if step <= latest)])

    @property
    def goal_for_others(self) -> int:
        """How far its fellow seeds should get. A last batch that overshoots sets them no goal."""
        total = self.folders[-1]._contents.total_steps
        return total if total and total < self.reached < 2 * total else self.reached

    @property
    def covered_steps(self) -> NDArray[np.int64]:
        """Those that tell whether its curve starts late or ends early, beside its fellow seeds'."""
        if self.is_only_amended:
            return self.steps
        return distinct(self.trained_steps.clip(max=self.goal_for_others))

    def falls_short_of(self, goal: float) -> bool:
        return not self.is_only_amended and falls_short(self.trained_steps, goal, self.reached)

    def trained_less_than(self, goal: float) -> bool:
        """As `falls_short_of`, but also where only its other scalars tell."""
        if self.is_only_amended:
            return self.reached < (1 - _TOLERANCE) * goal
        return self.falls_short_of(goal)
