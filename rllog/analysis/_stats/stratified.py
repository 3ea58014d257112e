"""Statistics over several tasks, with intervals for how the runs vary within each task.

The definitions are those of Agarwal et al. 2021, "Deep Reinforcement Learning at the Edge of the
Statistical Precipice". A method's results are a list with an array of scores for each task, in
which a diverged run is infinitely bad. The band "bootstrap" is that paper's percentile interval,
and "ci" one that also holds with few runs.
"""

import numpy as np
from numpy.typing import NDArray

from .bands import SEED, Floats, centers, known, middle, summarise, times_drawn
from .student import ALPHA, combined_freedom, critical_value

AGGREGATES = {"iqm": "IQM", "mean": "Mean", "median": "Median", "optimality_gap": "Optimality gap"}
BANDS_OVER_TASKS = ("ci", "bootstrap")
SCORE_RESAMPLES = 10_000


def aggregate_centers(tasks: list[Floats], stat: str) -> Floats:
    """The mean, median or IQM at many steps. In each task a row is a run, with NaN for none."""
    with np.errstate(all="ignore"):
        if stat == "iqm":
            return centers(np.concatenate(tasks), stat)
        means = [np.nansum(task, axis=0) / (~np.isnan(task)).sum(axis=0) for task in tasks]
        return centers(np.array(means), stat)


def aggregate_interval(
    tasks: list[Floats], stat: str, band: str = "ci", resamples: int = SCORE_RESAMPLES
) -> Floats:
    """The centre, low and high of one of `AGGREGATES`. What has no value is NaN."""
    tasks = [np.sort(task) for task in tasks]
    with np.errstate(all="ignore"):
        center = _estimates([task[None] for task in tasks], stat)[0]
        if not _shows_spread(tasks, band):
            bounds = np.full(2, np.nan)
        elif band == "bootstrap":
            random = np.random.default_rng(SEED)
            drawn = [task[_draws(random, len(task), len(task), resamples)] for task in tasks]
            bounds = _percentiles(_estimates(drawn, stat))
        elif stat == "optimality_gap":
            bounds = _gap_bounds(center, tasks)
        elif stat == "mean" or (stat == "median" and len(tasks) <= 2):
            bounds = _student_bounds(center, [task / len(tasks) for task in tasks])
        elif stat == "median":
            bounds = _median_bounds(center, tasks, resamples)
        elif len(tasks) == 1:
            bounds = np.ravel(summarise(tasks[0][:, None], stat, band)[1:3])
        else:
            bounds = _iqm_bounds(center, tasks, resamples)
    return np.array(known(center, *bounds))


def profile_interval(tasks: list[Floats], thresholds: Floats, band: str = "ci") -> Floats:
    """Rows of centre, low and high: each task's share of runs above each threshold, averaged."""
    above = [(np.sort(task)[:, None] > thresholds) * 1.0 for task in tasks]
    center = np.mean([task.mean(axis=0) for task in above], axis=0)
    if not _shows_spread(tasks, band):
        bounds = np.full((2, len(thresholds)), np.nan)
    elif band == "bootstrap":
        random = np.random.default_rng(SEED)
        shares = sum(_counts(random, len(task)) @ task / len(task) for task in above)
        bounds = _percentiles(np.asarray(shares) / len(tasks))
    else:
        runs = sum(map(len, tasks))
        bounds = np.transpose(
            [
                _share_bounds(share, [task[:, place] / len(tasks) for task in above], runs)
                for place, share in enumerate(center)
            ]
        )
    return np.vstack([center, bounds])


def improvement_interval(first: list[Floats], second: list[Floats], band: str = "ci") -> Floats:
    """Each task's Mann-Whitney U over its number of pairs, averaged. A tie is half a win."""
    pairs = [(np.sort(ours)[:, None], np.sort(theirs)) for ours, theirs in zip(first, second)]
    wins = [(ours > theirs) + (ours == theirs) / 2 for ours, theirs in pairs]
    center = float(np.mean([task.mean() for task in wins]))
    if not _shows_spread([*first, *second], band):
        bounds = np.full(2, np.nan)
    elif band == "bootstrap":
        random = np.random.default_rng(SEED)
        chances = [
            (_counts(random, len(task)) @ task * _counts(random, len(task.T))).sum(1) / task.size
            for task in wins
        ]
        bounds = _percentiles(np.mean(chances, axis=0))
    else:
        # As in Brunner and Munzel's test, each run contributes the share of its pairs that won.
        shares = [task.mean(axis=axis) / len(wins) for task in wins for axis in (0, 1)]
        bounds = _share_bounds(center, shares, sum(sum(task.shape) - 1 for task in wins))
    return np.array([center, *bounds])


def _shows_spread(tasks: list[Floats], band: str) -> bool:
    """Whether there are enough runs. The plain bootstrap takes a single run to be certain."""
    return (max if band == "bootstrap" else min)(map(len, tasks)) > 1


def _estimates(drawn: list[Floats], stat: str) -> Floats:
    """The statistic of each resample. In each task, a row is a resample of its runs."""
    if stat in ("iqm", "optimality_gap"):
        values = np.concatenate(drawn, axis=1)
    else:
        values = np.stack([task.mean(axis=1) for task in drawn], axis=1)
    if stat == "optimality_gap":
        return np.asarray(np.maximum(1 - values, 0).mean(axis=1))
    return np.asarray(np.sort(values)[:, middle(stat, values.shape[1])].mean(axis=1))


def _student_bounds(center: float, samples: list[Floats]) -> Floats:
    """Student's interval for a statistic that varies as the sum of these samples' means does."""
    variances = [float(sample.var(ddof=1)) / len(sample) for sample in samples]
    return _bounds(center, sum(variances), variances, samples)


def _bounds(center: float, variance: float, parts: list[float], samples: list[Floats]) -> Floats:
    """`parts` are in proportion to what each sample adds to the variance."""
    freedom = combined_freedom(parts, [len(sample) - 1 for sample in samples])
    reach = critical_value(round(freedom, 2)) * variance**0.5
    return np.array([center - reach, center + reach])


def _share_bounds(share: float, samples: list[Floats], runs: int) -> Floats:
    """Student's interval, widened where few runs that all agree would make it look certain."""
    low, high = _student_bounds(share, samples)
    unseen = _unseen(runs)
    bounds = [min(low, share * (1 - unseen)), max(high, share + (1 - share) * unseen)]
    return np.asarray(np.clip(bounds, 0, 1))


def _gap_bounds(gap: float, tasks: list[Floats]) -> Floats:
    runs = sum(map(len, tasks))
    if not gap:  # No run fell short, but the next one may.
        return np.array([0, _unseen(runs)])
    shortfalls = [np.maximum(1 - task, 0) * len(task) / runs for task in tasks]
    return _student_bounds(gap, shortfalls).clip(min=0)


def _unseen(runs: int) -> float:
    """How likely an outcome can be that has come up in none of so many runs."""
    return float(1 - (ALPHA / 2) ** (1 / runs))


def _median_bounds(center: float, tasks: list[Floats], resamples: int) -> Floats:
    """A bootstrap that draws each task's mean from Student's distribution.

    The median often rests on one task alone. Resampling its three runs would reach too few values.
    """
    random = np.random.default_rng(SEED)
    errors = np.nan_to_num([task.std(ddof=1) / len(task) ** 0.5 for task in tasks])
    luck = random.standard_t([len(task) - 1 for task in tasks], (resamples, len(tasks)))
    medians = np.median([task.mean() for task in tasks] + errors * luck, axis=1)
    # Where tasks are close, the median is biased to a side that can't be told. So take the wider.
    reach = np.abs(_percentiles(medians) - center).max()
    return np.array([center - reach, center + reach])


def _iqm_bounds(center: float, tasks: list[Floats], resamples: int) -> Floats:
    """The bootstrap's standard error, with two corrections for few runs.

    Drawing n of n runs misses 1/n of their variance, and drawing n - 1 does not. And the error is
    itself uncertain, most of all where few tasks decide the statistic, so Student's t applies.
    """
    random = np.random.default_rng(SEED)
    picks = [_draws(random, len(task), len(task) - 1, resamples) for task in tasks]
    errors = _estimates([task[drawn] for task, drawn in zip(tasks, picks)], "iqm") - center
    finite = np.isfinite(errors)
    if finite.mean() < 1 - ALPHA / 2:  # A diverged run would be inside the interval.
        return np.full(2, np.nan)
    errors = errors.clip(errors[finite].min(), errors[finite].max())
    luck = np.array([drawn.mean(axis=1) - drawn.mean() for drawn in picks])
    parts = (luck @ errors) ** 2 / (luck**2).sum(axis=1)
    return _bounds(center, float((errors**2).mean()), parts.tolist(), tasks)


def _draws(random: np.random.Generator, count: int, size: int, resamples: int) -> NDArray[np.int64]:
    return random.integers(count, size=(resamples, size))


def _counts(random: np.random.Generator, count: int) -> Floats:
    return times_drawn(_draws(random, count, count, SCORE_RESAMPLES), count)


def _percentiles(estimates: Floats) -> Floats:
    return np.asarray(np.quantile(estimates, [ALPHA / 2, 1 - ALPHA / 2], axis=0))
