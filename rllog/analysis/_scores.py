"""One number for each run, and reading a table of such numbers back."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._reading.contents import Series
from .._reading.names import is_seed
from .._reading.overview.keys import column_name
from .._reading.stored_run import StoredRun
from .._support.messages import UnknownName, choices, describe, plural, warn
from .._support.process import require
from ._arguments import Runs, Window, check_scalar, check_window, load_runs, percent, window_text
from ._curves import cut, rising_points
from ._groups import Group, GroupBy, KeyValues, key_values, split, warn_unless_seeds
from ._problems import falls_short, find_problems, warn_of_problems
from ._stats.bands import Floats

ColumnNames = str | Sequence[str] | None
SCORE_COLUMNS = ("run", "score")
RESULT_COLUMNS = ("stat", "threshold", "center", "low", "high")


def scores(
    runs: Runs, name: str, by: GroupBy = None, *, last: Window = "10%", at: int | None = None
) -> Any:
    """Give each run one final score, for `table`, `aggregate`, `profile` and `improvement`.

    Args:
        runs: Runs, their paths, or a folder that holds them.
        name: The scalar to score.
        by: What tells methods and tasks apart, as in ["algo", "env"]: an hparam, a regular
            expression with named groups over the runs' names, a function of the run, or a list.
        last: Which points are averaged into the score: the last 100 with 100, or those in the
            last tenth of the run's steps with "10%".
        at: Score every run as if it had ended at this step.

    Returns:
        A DataFrame with a row per run: `run`, a column per `by` key, and `score`.

    The score is NaN for a run that lacks the scalar, or has NaN or inf among those points. A run
    that stopped early is scored where it ended. Each of these is named in a warning, and in
    `attrs["problems"]`, which maps a run to what is wrong with it.
    """
    every = load_runs(runs)
    return score_runs(every, name, key_values(every, by)[0], last, at)


def score_runs(
    runs: list[StoredRun], name: str, keys: KeyValues, last: Window, at: int | None
) -> Any:
    pandas = require("pandas", "scores", "analysis")
    check_window("last", last)
    check_scalar(runs, name)
    points = [rising_points(run, name) for run in runs]
    if at is not None:
        _check_at(at, points)
    # Runs that were read one by one are named by their last folder, which many may share.
    uses = Counter(run.name for run in runs)
    names = [run.name if uses[run.name] == 1 else str(run.path) for run in runs]
    groups = split(keys, len(runs))
    problems = find_problems(runs, points, groups, at)
    warn_of_problems(problems, names, name)
    if keys:
        warn_unless_seeds(runs, groups)
    columns = {column_name(key, SCORE_COLUMNS): values for key, values in keys.items()}
    finals = [_score(cut(one, at), last) for one in points]
    frame = pandas.DataFrame({"run": names, **columns, "score": finals})
    notes: dict[str, list[str]] = {}
    for member, kind, detail in problems:
        notes.setdefault(names[member], []).append(f"{kind} ({detail})" if detail else kind)
    frame.attrs["problems"] = {run: "; ".join(found) for run, found in notes.items()}
    frame.attrs["by"] = list(columns)
    return frame


def _check_at(at: int, points: list[Series]) -> None:
    if not isinstance(at, int | float | np.number):
        raise TypeError(f"at is {describe(at)}. Pass a step, such as 1_000_000.")
    first = min(one.steps[0] for one in points if len(one.steps))
    if not at >= first:
        raise ValueError(f"at is {at}, but the first point of any run is at step {first:,}.")


def _score(points: Series, last: Window) -> float:
    steps, values, _ = points
    if not len(steps):
        return np.nan
    if isinstance(last, str):
        values = values[(steps[-1] - steps) * 100.0 <= percent(last) * (steps[-1] - steps[0])]
    else:
        values = values[-last:]
    return float(values.mean()) if np.isfinite(values).all() else np.nan


def check_scores(frame: Any) -> None:
    if "score" not in getattr(frame, "columns", ()):
        raise TypeError(
            f"Expected a DataFrame with a column 'score', as analysis.scores gives, and got "
            f"{describe(frame)}."
        )


def score_values(frame: Any) -> Floats:
    """The scores, with NaN for each that can't count, and a warning that names those."""
    values: Floats = frame["score"].to_numpy(float, copy=True, na_value=np.nan)
    missing = ~np.isfinite(values)
    if missing.all():
        raise ValueError("No run has a finite score.")
    if missing.any():
        names = (
            frame["run"][missing] if "run" in frame else frame.index[missing].map("row {}".format)
        )
        warn(
            f"rllog: the statistics leave out {plural(missing.sum(), 'run')} without a score: "
            f"{', '.join(map(str, names))}."
        )
    values[missing] = np.nan
    return values


def warn_of_pooling(frame: Any, *axes: ColumnNames) -> None:
    """Warn of keys that `scores` told runs apart by, and that are in none of `axes`."""
    used = [key for axis in axes for key in _listed(axis)]
    unused = [key for key in frame.attrs.get("by", ()) if key in frame and key not in used]
    cells = len(row_groups(frame, used))
    if pooled := [
        k for k in unused if not is_seed(k) and len(row_groups(frame, [*used, k])) > cells
    ]:
        warn(
            f"rllog: runs that differ in {', '.join(pooled)} are pooled as if they were seeds. "
            f"Name that column too, or choose among the scores first."
        )


def _listed(columns: ColumnNames) -> list[str]:
    return [columns] if isinstance(columns, str) else list(columns or ())


def row_groups(frame: Any, columns: ColumnNames) -> list[Group]:
    keys = _listed(columns)
    for key in keys:
        if key not in frame:
            raise UnknownName(
                f"The scores have no column {key!r}. {choices(key, map(str, frame))} "
                f"analysis.scores makes one for each key in `by`."
            )
    cells = {key: frame[key].astype(object).where(frame[key].notna(), None) for key in keys}
    return split({key: column.tolist() for key, column in cells.items()}, len(frame))


class Comparison:
    """The runs that are being compared on one scalar, with their groups and their problems."""

    def __init__(
        self,
        runs: list[StoredRun],
        name: str,
        by: GroupBy,
        task: GroupBy,
        last: Window,
        at: int | None,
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
        """Warn of methods that ran for fewer steps than others. `scores` names single runs."""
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
