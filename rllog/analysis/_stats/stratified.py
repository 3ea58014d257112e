"""Statistics over several tasks, with a bootstrap that resamples the runs within each task.

The definitions are those of Agarwal et al. 2021, "Deep Reinforcement Learning at the Edge of the
Statistical Precipice". A method's results are a list with an array of scores for each task.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from .bands import SEED, Floats, middle, times_drawn

AGGREGATES = {"iqm": "IQM", "mean": "Mean", "median": "Median", "optimality_gap": "Optimality gap"}
SCORE_RESAMPLES = 10_000


def aggregate_interval(tasks: list[Floats], stat: str, resamples: int = SCORE_RESAMPLES) -> Floats:
    """The centre, low and high of one of `AGGREGATES`."""
    random = np.random.default_rng(SEED)
    drawn = [np.sort(task)[_draws(random, len(task), resamples)] for task in tasks]
    if stat in ("iqm", "optimality_gap"):
        values = np.concatenate(drawn, axis=1)
    else:
        values = np.stack([task.mean(axis=1) for task in drawn], axis=1)
    if stat == "optimality_gap":
        return _interval(np.maximum(1 - values, 0).mean(axis=1), tasks)
    return _interval(np.sort(values)[:, middle(stat, values.shape[1])].mean(axis=1), tasks)


def profile_interval(tasks: list[Floats], thresholds: Floats) -> Floats:
    """Rows of centre, low and high: each task's share of runs above each threshold, averaged."""
    random = np.random.default_rng(SEED)
    shares = np.zeros((1 + SCORE_RESAMPLES, len(thresholds)))
    for task in tasks:
        shares += _counts(random, task) @ (np.sort(task)[:, None] > thresholds) / len(task)
    return _interval(shares / len(tasks), tasks)


def improvement_interval(first: list[Floats], second: list[Floats]) -> Floats:
    """Each task's Mann-Whitney U over its number of pairs, averaged. A tie is half a win."""
    random, chances = np.random.default_rng(SEED), np.zeros(1 + SCORE_RESAMPLES)
    for ours, theirs in zip(first, second):
        wins = (np.sign(np.sort(ours)[:, None] - np.sort(theirs)) + 1) / 2
        chances += (_counts(random, ours) @ wins * _counts(random, theirs)).sum(axis=1) / wins.size
    return _interval(chances / len(first), [*first, *second])


def _draws(random: np.random.Generator, count: int, resamples: int) -> NDArray[np.int64]:
    """Rows of indexes. The first is the sample itself, so that one formula serves for both."""
    return np.vstack([np.arange(count), random.integers(count, size=(resamples, count))])


def _counts(random: np.random.Generator, task: Floats) -> Floats:
    return times_drawn(_draws(random, len(task), SCORE_RESAMPLES), len(task))


def _interval(estimates: Floats, tasks: Sequence[Floats]) -> Floats:
    bounds = np.percentile(estimates[1:], [2.5, 97.5], axis=0)
    if all(len(task) == 1 for task in tasks):  # An interval of no width would claim certainty.
        bounds[:] = np.nan
    return np.concatenate([estimates[:1], bounds])
