"""Runs sorted into methods and tasks, and scored: what `rllog table` and `report` start from."""

import numpy as np
from numpy.typing import NDArray

from .._support.messages import warn
from ._aggregate import RESULT_COLUMNS
from ._arguments import Window, window_text
from ._data import StoredRun
from ._groups import Keys, column_name, key_values, split
from ._problems import falls_short
from ._scores import SCORE_COLUMNS, score_runs


class Experiment:
    """The runs that are being compared on one scalar, with their groups and their problems."""

    def __init__(
        self, runs: list[StoredRun], name: str, by: Keys, task: Keys, last: Window, at: int | None
    ) -> None:
        self.runs, self.name, self.last, self.at = runs, name, last, at
        self.by, self.task = (
            {column_name(key, SCORE_COLUMNS + RESULT_COLUMNS): keys[key] for key in keys}
            for keys in key_values(runs, by, task)
        )
        if both := self.by.keys() & self.task.keys():
            raise ValueError(
                f"{', '.join(sorted(both))} can't name both the method and the task. Give it to "
                f"only one of --by and --task."
            )
        self.scores = score_runs(runs, name, {**self.by, **self.task}, last, at)
        self.methods, self.tasks = split(self.by, len(runs)), split(self.task, len(runs))
        if at is None:
            self._warn_of_unequal_training()

    @property
    def score_text(self) -> str:
        cut = "" if self.at is None else f", up to step {self.at:,}"
        return f"A run's score is its mean {self.name} over the last {window_text(self.last)}{cut}."

    def steps(self, member: int) -> NDArray[np.int64]:
        run = self.runs[member]
        return np.sort(run.scalars(self.name).steps if self.name in run.names else np.empty(0, int))

    def _warn_of_unequal_training(self) -> None:
        """Within a method, `scores` has named the short runs. Here a whole method is short."""
        found = []
        for task in self.tasks:
            longest = [
                (method, max(steps, key=lambda one: one[-1]))
                for method in self.methods
                if (steps := [one for one in map(self.steps, method.within(task)) if len(one)])
            ]
            goal = max((steps[-1] for _, steps in longest), default=0)
            place = f" on {task.label}" if task.label else ""
            found += [
                f"{method.label}{place} ({steps[-1]:,} of {goal:,})"
                for method, steps in longest
                if falls_short(steps, goal)
            ]
        if found:
            warn(
                f"rllog: some methods ran for fewer steps than others: {', '.join(found)}. To "
                f"compare them at one step, pass --at."
            )
