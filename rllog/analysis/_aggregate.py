"""Methods compared over all tasks at once."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .._reading.overview.keys import column_name, sort_key
from .._support.messages import UnknownName, choices, describe, warn
from .._support.process import require
from ._groups import Group, plain_value
from ._normalize import Normalize, rescaled, scale_of, values_text
from ._scores import (
    RESULT_COLUMNS,
    ColumnNames,
    check_scores,
    row_groups,
    score_values,
    warn_of_pooling,
)
from ._stats.bands import Floats
from ._stats.stratified import (
    AGGREGATES,
    aggregate_interval,
    improvement_interval,
    profile_interval,
)

_MAX_THRESHOLDS = 300
_Results = list[tuple[Group, list[Floats]]]


def aggregate(
    scores: Any, by: ColumnNames, task: ColumnNames, *, normalize: Normalize = None
) -> Any:
    """Sum each method up over all tasks: IQM, mean, median and optimality gap, with intervals.

    "iqm" (the mean of the middle half) and "optimality_gap" (the mean shortfall from 1) pool all
    runs. "mean" and "median" are over the tasks' means. The interval is a seeded 95% percentile
    bootstrap that resamples the runs within each task, as in Agarwal et al. 2021.

    Args:
        scores: What `scores` gives, or any DataFrame with a column `score`.
        by: The column, or columns, that name the method.
        task: The column, or columns, that name the task. None if there is only one.
        normalize: For each task the scores that count as 0 and 1, as in {"pong": (-20.7, 14.6)};
            or "minmax" for its lowest and highest score among all methods.

    Returns:
        A DataFrame with a row per method and `stat`, with its `center`, `low` and `high`.

    Tasks may have different numbers of runs. NaN scores are left out with a warning, and so is a
    task that some method lacks.
    """
    check_scores(scores)
    warn_of_pooling(scores, by, task)
    rows = [
        (method, {"stat": stat}, aggregate_interval(tasks, stat))
        for method, tasks in _results(scores, row_groups(scores, by), task, normalize)
        for stat in AGGREGATES
    ]
    return _frame(rows)


def profile(
    scores: Any,
    by: ColumnNames,
    task: ColumnNames,
    *,
    normalize: Normalize = None,
    thresholds: Sequence[float] | None = None,
) -> Any:
    """Compute the performance profile: the share of a method's runs above each threshold.

    Each task weighs the same, however many runs it has. The interval is that of `aggregate`.

    Args:
        scores: What `scores` gives, or any DataFrame with a column `score`.
        by: The column, or columns, that name the method.
        task: The column, or columns, that name the task. None if there is only one.
        normalize: For each task the scores that count as 0 and 1, or "minmax", as in `aggregate`.
        thresholds: By default the scores themselves, at most 300 of them, and one just below all.

    Returns:
        A DataFrame with a row per method and `threshold`, with `center`, `low` and `high`.
    """
    check_scores(scores)
    warn_of_pooling(scores, by, task)
    results = _results(scores, row_groups(scores, by), task, normalize)
    cutoffs = _default_thresholds(results) if thresholds is None else np.asarray(thresholds, float)
    if cutoffs.ndim != 1 or not len(cutoffs) or np.isnan(cutoffs).any():
        raise ValueError(f"thresholds is {describe(thresholds)}. Pass a list of numbers.")
    rows = [
        (method, {"threshold": cutoff}, interval)
        for method, tasks in results
        for cutoff, interval in zip(cutoffs, profile_interval(tasks, cutoffs).T)
    ]
    return _frame(rows)


def improvement(
    scores: Any, first: Any, second: Any, by: ColumnNames, task: ColumnNames
) -> tuple[float, float, float]:
    """Estimate the probability that a run of one method beats a run of another.

    On each task that both have, it is the share of pairs of runs in which `first` has the higher
    score, with a tie as half. The tasks are then averaged. The interval is that of `aggregate`.

    Args:
        scores: What `scores` gives, or any DataFrame with a column `score`.
        first: A value of the column `by`, such as "ppo"; a tuple if there are several columns.
        second: The method to beat, given like `first`.
        by: The column, or columns, that name the method.
        task: The column, or columns, that name the task. None if there is only one.

    Returns:
        `(center, low, high)`: the probability and its 95% interval.
    """
    check_scores(scores)
    warn_of_pooling(scores, by, task)
    methods = row_groups(scores, by)
    pair = [_method(methods, wanted) for wanted in (first, second)]
    results = _results(scores, pair, task, None)
    if len(results) < 2:
        raise ValueError(f"{first!r} and {second!r} can't be compared: one has no finite score.")
    center, low, high = improvement_interval(results[0][1], results[1][1]).tolist()
    return center, low, high


def _method(methods: list[Group], wanted: Any) -> Group:
    values = tuple(wanted) if isinstance(wanted, tuple | list) else (wanted,)
    for method in methods:
        if method.identity == tuple(sort_key(plain_value(value)) for value in values):
            return method
    known = map(values_text, methods)
    raise UnknownName(f"The scores have no method {wanted!r}. {choices(wanted, known)}")


def _results(
    scores: Any, methods: list[Group], task: ColumnNames, normalize: Normalize
) -> _Results:
    """Each method's normalised scores on the tasks that all of them have."""
    values = score_values(scores)
    scored = Group({}, np.flatnonzero(np.isfinite(values)).tolist())
    methods = [Group(method.values, method.within(scored)) for method in methods]
    results: _Results = [(method, []) for method in methods if method.members]
    alone = []
    for shared in shared_tasks([method for method, _ in results], row_groups(scores, task)):
        scale = scale_of(shared, values[shared.members], normalize)
        for method, tasks in results:
            tasks.append(rescaled(values[method.within(shared)], scale))
            if len(tasks[-1]) == 1:
                alone.append(" on ".join(filter(None, (method.label, shared.label))))
    if alone:
        warn(
            f"rllog: there is only one run of {'; '.join(alone) or 'the method'}. The intervals "
            f"can't show how its seeds vary."
        )
    return results


def shared_tasks(methods: list[Group], tasks: list[Group]) -> list[Group]:
    """The tasks that every method has. Averages over different tasks can't be compared."""
    lacking = [[method.label for method in methods if not method.within(task)] for task in tasks]
    if all(lacking):
        raise ValueError(
            f"No task has results of every method: {tasks[0].label} has none of "
            f"{', '.join(lacking[0])}. Choose methods that have a task in common."
        )
    for task, labels in zip(tasks, lacking):
        if labels:
            warn(
                f"rllog: {task.label} has no results of {', '.join(labels)}, so statistics over "
                f"tasks leave it out for every method."
            )
    return [task for task, labels in zip(tasks, lacking) if not labels]


def _default_thresholds(results: _Results) -> Floats:
    cutoffs = np.unique(np.concatenate([task for _, tasks in results for task in tasks]))
    chosen = np.unique(np.linspace(0, len(cutoffs) - 1, _MAX_THRESHOLDS).round().astype(int))
    return np.concatenate([np.nextafter(cutoffs[:1], -np.inf), cutoffs[chosen]])


def _frame(rows: list[tuple[Group, dict[str, Any], Floats]]) -> Any:
    return require("pandas", "aggregate", "analysis").DataFrame(
        {
            **{column_name(key, RESULT_COLUMNS): value for key, value in method.values.items()},
            **what,
            **dict(zip(("center", "low", "high"), interval)),
        }
        for method, what, interval in rows
    )
