"""Methods compared over all tasks at once."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from .._reading.overview.keys import column_name, sort_key
from .._support.messages import UnknownName, choices, describe
from .._support.process import require
from ._arguments import check_choice
from ._groups import Group, plain_value
from ._normalize import Normalize, Scale, check_given, rescaled, scale_of, values_text
from ._problems import some, warn_of
from ._scores import ColumnNames, Scores, read_scores
from ._settings import Pool
from ._stats.bands import Floats
from ._stats.stratified import (
    AGGREGATES,
    BANDS_OVER_TASKS,
    aggregate_interval,
    improvement_interval,
    profile_interval,
)
from ._style import Baseline

_MAX_THRESHOLDS = 300
_RESULT_COLUMNS = ("stat", "threshold", "center", "low", "high")


class Results(NamedTuple):
    """One method's scores on the common scale, with the worst possible for a diverged run."""

    method: Group
    tasks: list[Floats]
    lower_is_better: bool

    def aggregate(self, stat: str, band: str) -> Floats:
        if stat == "optimality_gap" and self.lower_is_better:  # 1 is then no goal to fall short of.
            return np.full(3, np.nan)
        return aggregate_interval(self.tasks, stat, band)

    def chance_to_beat(self, other: "Results", band: str) -> Floats:
        sign = -1 if self.lower_is_better else 1
        return improvement_interval(
            [sign * task for task in self.tasks], [sign * task for task in other.tasks], band
        )


def aggregate(
    scores: Any,
    by: ColumnNames,
    task: ColumnNames,
    *,
    normalize: Normalize = ...,
    band: str = "ci",
    pool: Pool = None,
    lower_is_better: bool | None = None,
) -> Any:
    """Sum each method up over all tasks: IQM, mean, median and optimality gap, with intervals.

    "iqm" (the mean of the middle half) and "optimality_gap" (the mean shortfall from 1) pool all
    runs. "mean" and "median" are over the tasks' means.

    Args:
        scores: What `scores` gives, or any DataFrame with a column `score`.
        by: The column, or columns, that name the method. Any other column that tells its runs on
            a task apart is added.
        task: The column, or columns, that name the task. None if there is only one.
        normalize: For each task the scores that count as 0 and 1, as in {"pong": (-20.7, 14.6)};
            "minmax" for its worst and best score among all methods; or None if the tasks are on
            one scale already. Several tasks need one of these.
        band: "ci" for a 95% confidence interval, or "bootstrap" for the percentile interval of
            Agarwal et al. 2021, which is too narrow with few runs.
        pool: Columns that may differ between the seeds of one method.
        lower_is_better: Which way is better. By default it is what `scores` decided, or else up.

    Returns:
        A DataFrame with a row per method and `stat`, with its `center`, `low` and `high`.
        `attrs["score"]` says what a score is, and `attrs["notes"]` what was left out.

    A NaN score is a run that diverged: it ranks last, and a mean over it is NaN. Tasks may have
    different numbers of runs. One that some method lacks is left out for all.
    """
    check_choice("band", band, BANDS_OVER_TASKS)
    given = read_scores(scores, by, task, pool, lower_is_better)
    results, notes = on_one_scale(given, given.methods, normalize)
    rows = [
        (own.method, {"stat": stat}, own.aggregate(stat, band))
        for own in results
        for stat in AGGREGATES
    ]
    return _frame(rows, given, notes)


def profile(
    scores: Any,
    by: ColumnNames,
    task: ColumnNames,
    *,
    normalize: Normalize = ...,
    thresholds: Sequence[float] | None = None,
    band: str = "ci",
    pool: Pool = None,
    lower_is_better: bool | None = None,
) -> Any:
    """Compute the performance profile: the share of a method's runs above each threshold.

    Each task weighs the same, however many runs it has. A run that diverged ranks last.

    Args:
        scores: What `scores` gives, or any DataFrame with a column `score`.
        by: The column, or columns, that name the method. Any other column that tells its runs on
            a task apart is added.
        task: The column, or columns, that name the task. None if there is only one.
        normalize: How the tasks are put on one scale, as in `aggregate`.
        thresholds: By default the scores themselves, at most 300 of them, and one just below all.
        band: "ci" for a 95% confidence interval, or "bootstrap" for the percentile interval of
            Agarwal et al. 2021, which is too narrow with few runs.
        pool: Columns that may differ between the seeds of one method.
        lower_is_better: Which way is better. By default it is what `scores` decided, or else up.

    Returns:
        A DataFrame with a row per method and `threshold`, with `center`, `low` and `high`.
        `attrs["score"]` says what a score is, and `attrs["notes"]` what was left out.
    """
    check_choice("band", band, BANDS_OVER_TASKS)
    given = read_scores(scores, by, task, pool, lower_is_better)
    results, notes = on_one_scale(given, given.methods, normalize)
    cutoffs = default_thresholds(results) if thresholds is None else np.asarray(thresholds, float)
    if cutoffs.ndim != 1 or not len(cutoffs) or np.isnan(cutoffs).any():
        raise ValueError(f"thresholds is {describe(thresholds)}. Pass a list of numbers.")
    rows = [
        (own.method, {"threshold": cutoff}, interval)
        for own in results
        for cutoff, interval in zip(cutoffs, profile_interval(own.tasks, cutoffs, band).T)
    ]
    return _frame(rows, given, notes)


def improvement(
    scores: Any,
    first: Any,
    second: Any,
    by: ColumnNames,
    task: ColumnNames,
    *,
    band: str = "ci",
    pool: Pool = None,
    lower_is_better: bool | None = None,
) -> tuple[float, float, float]:
    """Estimate the probability that a run of one method beats a run of another.

    On each task that both have, it is the share of pairs of runs in which `first` has the better
    score, with a tie as half. The tasks are then averaged. A run that diverged ranks last.

    Args:
        scores: What `scores` gives, or any DataFrame with a column `score`.
        first: A value of the column `by`, such as "ppo"; a tuple if there are several columns.
        second: The method to beat, given like `first`.
        by: The column, or columns, that name the method.
        task: The column, or columns, that name the task. None if there is only one.
        band: "ci" for a 95% confidence interval, or "bootstrap" for the percentile interval of
            Agarwal et al. 2021, which is too narrow with few runs.
        pool: Columns that may differ between the seeds of one method.
        lower_is_better: Which way is better. By default it is what `scores` decided, or else up.

    Returns:
        `(center, low, high)`: the probability and its 95% interval.
    """
    check_choice("band", band, BANDS_OVER_TASKS)
    given = read_scores(scores, by, task, pool, lower_is_better)
    keys = 1 if isinstance(by, str) else len(by or ())
    methods = [_method(given.methods, wanted, keys) for wanted in (first, second)]
    (ours, theirs), _ = on_one_scale(given, methods, None)
    center, low, high = ours.chance_to_beat(theirs, band).tolist()
    return center, low, high


def _method(methods: list[Group], wanted: Any, given_keys: int) -> Group:
    values = tuple(wanted) if isinstance(wanted, tuple | list) else (wanted,)
    identity = tuple(sort_key(plain_value(value)) for value in values)
    found = [m for m in methods if m.identity[: max(given_keys, len(identity))] == identity]
    if not found:
        known = map(values_text, methods)
        raise UnknownName(f"The scores have no method {wanted!r}. {choices(wanted, known)}")
    if found[1:]:
        keys = [key for key in list(found[0].values)[given_keys:] if key not in found[0].unlabelled]
        raise ValueError(
            f"The runs of {wanted!r} are not seeds of one setting: they differ in "
            f"{', '.join(keys)}. Add that to `by` and name one setting, or pass it as `pool`."
        )
    return found[0]


def on_one_scale(
    scores: Scores, methods: list[Group], normalize: Normalize
) -> tuple[list[Results], list[str]]:
    """Each method's normalised scores on the tasks that all have, and a note of the other tasks."""
    tasks, notes = shared_tasks(methods, scores.tasks)
    normalize = check_given(normalize, tasks)
    lower_is_better = scores.lower_is_better and normalize is None
    worst = np.inf if lower_is_better else -np.inf
    results = [Results(method, [], lower_is_better) for method in methods]
    for task in tasks:
        scale = scale_of(task, scores.values[task.members], normalize, scores.lower_is_better)
        if scores.counts_steps and normalize is not None and scale[0] < scale[1]:
            raise ValueError(
                f"These scores are steps, of which fewer are better, but {scale[0]:g} is to count "
                f"as 0 and {scale[1]:g} as 1. Normalise by 'minmax', or by steps: the worse first."
            )
        for own in results:
            values = rescaled(scores.values[own.method.within(task)], scale)
            own.tasks.append(np.where(np.isnan(values), worst, values))
    return results, notes


def baselines_over(
    on_tasks: list[dict[str, Baseline]], scales: list[Scale]
) -> dict[str, list[Floats]]:
    """The baselines that all of these tasks have, each as a method with one run on each."""
    return {
        name: [rescaled(np.array([own[name].value]), scale) for own, scale in zip(on_tasks, scales)]
        for name in (on_tasks[0] if on_tasks else ())
        if all(name in own for own in on_tasks)
    }


class NoSharedTask(ValueError):
    """Some methods have no task in common, so there is nothing to compare them on."""


def shared_tasks(methods: list[Group], tasks: list[Group]) -> tuple[list[Group], list[str]]:
    """The tasks that every method has, and a note of the others.

    Averages over different tasks can't be compared.
    """
    lacking = [[method.label for method in methods if not method.within(task)] for task in tasks]
    if all(lacking):
        raise NoSharedTask(
            f"No task has results of every method: {tasks[0].label} has none of "
            f"{some(lacking[0])}. Choose methods that have a task in common."
        )
    others = [
        f"{task.label} (no runs of {some(labels)})"
        for task, labels in zip(tasks, lacking)
        if labels
    ]
    notes = [f"Left out for every method: {some(others)}."] if others else []
    return [task for task, labels in zip(tasks, lacking) if not labels], notes


def default_thresholds(results: list[Results]) -> Floats:
    values = np.concatenate([task for own in results for task in own.tasks])
    cutoffs = np.unique(values[np.isfinite(values)] if np.isfinite(values).any() else [0.0])
    chosen = np.unique(np.linspace(0, len(cutoffs) - 1, _MAX_THRESHOLDS).round().astype(int))
    return np.concatenate([np.nextafter(cutoffs[:1], -np.inf), cutoffs[chosen]])


def _frame(
    rows: list[tuple[Group, dict[str, Any], Floats]], scores: Scores, notes: list[str]
) -> Any:
    frame = require("pandas", "aggregate", "analysis").DataFrame(
        {
            **{column_name(key, _RESULT_COLUMNS): value for key, value in method.values.items()},
            **what,
            **dict(zip(("center", "low", "high"), interval)),
        }
        for method, what, interval in rows
    )
    frame.attrs = {"score": scores.definition, "notes": scores.notes + notes}
    warn_of(notes)
    return frame
