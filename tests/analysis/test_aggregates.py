"""Statistics over tasks, against values worked out by hand, by SciPy and by simulation."""

import math

import numpy as np
import pandas as pd
import pytest
import scipy.stats

from rllog import analysis
from rllog.analysis._stats.stratified import aggregate_interval

pytestmark = pytest.mark.extra

KEYS = {"by": "algo", "task": "env"}
UNEVEN = {
    "a": {"x": [0.0, 0.2, 0.4], "y": [0.5, 1.5], "z": [0.6, 0.8, 3.0, 4.0]},
    "b": {"x": [0.2, 0.3], "y": [0.1, 0.2, 2.0], "z": [0.1, 0.7]},
}


def frame_of(methods):
    return pd.DataFrame(
        {"run": f"{algo}/{env}/{seed}", "algo": algo, "env": env, "score": score}
        for algo, tasks in methods.items()
        for env, scores in tasks.items()
        for seed, score in enumerate(scores)
    )


def centers(result, algo):
    return dict(result[result.algo == algo][["stat", "center"]].to_numpy())


def test_aggregates_by_hand():
    result = analysis.aggregate(frame_of(UNEVEN), **KEYS)
    assert list(result) == ["algo", "stat", "center", "low", "high"]
    assert centers(result, "a") == pytest.approx(
        {
            "iqm": (0.4 + 0.5 + 0.6 + 0.8 + 1.5) / 5,
            "mean": (0.2 + 1.0 + 2.1) / 3,
            "median": 1.0,
            "optimality_gap": (1 + 0.8 + 0.6 + 0.5 + 0.4 + 0.2) / 9,
        }
    )


def test_profile_by_hand():
    result = analysis.profile(frame_of(UNEVEN), **KEYS, thresholds=[-1, 0.2, 0.5, 4])
    assert list(result) == ["algo", "threshold", "center", "low", "high"]
    shares = [1, (1 / 3 + 1 + 1) / 3, (0 + 1 / 2 + 1) / 3, 0]
    assert result[result.algo == "a"].center.tolist() == pytest.approx(shares)
    whole = analysis.profile(frame_of(UNEVEN), **KEYS).query("algo == 'a'")
    assert whole.center.iloc[[0, -1]].tolist() == [1, 0]
    assert set(whole.threshold) >= set(frame_of(UNEVEN).score)


def chance_of_improvement(first, second, axis=-1):
    u = scipy.stats.mannwhitneyu(first, second, axis=axis, method="asymptotic").statistic
    return u / (np.shape(first)[axis] * np.shape(second)[axis])


def test_improvement_is_mann_whitney():
    expected = np.mean([chance_of_improvement(UNEVEN["a"][t], UNEVEN["b"][t]) for t in "xyz"])
    assert expected == pytest.approx((2.5 / 6 + 4 / 6 + 7 / 8) / 3)
    assert analysis.improvement(frame_of(UNEVEN), "a", "b", **KEYS)[0] == pytest.approx(expected)
    assert analysis.improvement(frame_of(UNEVEN), "b", "a", **KEYS)[0] == pytest.approx(
        1 - expected
    )


def test_intervals_agree_with_scipys_bootstrap():
    random = np.random.default_rng(3)
    a, b = ([random.normal(i / 3, 0.3, 8 + 2 * i) for i in range(4)] for _ in "ab")
    scores = frame_of({"a": dict(enumerate(a)), "b": dict(enumerate(b))})

    def reference(samples, statistic):
        interval = scipy.stats.bootstrap(
            samples, lambda *tasks, axis: statistic(tasks), method="percentile", random_state=0
        ).confidence_interval
        return pytest.approx(interval, abs=0.012)

    def means(tasks):
        return [task.mean(axis=-1) for task in tasks]

    statistics = {
        "iqm": lambda tasks: scipy.stats.trim_mean(np.concatenate(tasks, -1), 0.25, axis=-1),
        "mean": lambda tasks: np.mean(means(tasks), axis=0),
        "median": lambda tasks: np.median(means(tasks), axis=0),
        "optimality_gap": lambda tasks: 1 - np.minimum(np.concatenate(tasks, -1), 1).mean(-1),
    }
    for row in analysis.aggregate(scores, **KEYS).query("algo == 'a'").itertuples():
        assert (row.low, row.high) == reference(a, statistics[row.stat])
    row = analysis.profile(scores, **KEYS, thresholds=[0.5]).iloc[0]
    assert (row.low, row.high) == reference(a, lambda t: np.mean(means(x > 0.5 for x in t), 0))
    assert analysis.improvement(scores, "a", "b", **KEYS)[1:] == reference(
        a + b, lambda t: np.mean(list(map(chance_of_improvement, t[:4], t[4:])), axis=0)
    )


def coverage(runs, trials=300):
    """How often each interval holds the value that endless runs of 26 skewed tasks would give."""
    random = np.random.default_rng(0)
    levels = random.normal(-1, 1, (26, 1))

    def draw(count):
        return random.lognormal(levels, 0.4, (26, count))

    endless = draw(50_000)
    truths = {
        "iqm": scipy.stats.trim_mean(endless, 0.25, axis=None),
        "mean": endless.mean(),
        "median": np.median(endless.mean(axis=1)),
        "optimality_gap": 1 - np.minimum(endless, 1).mean(),
    }
    hits = dict.fromkeys(truths, 0)
    for _ in range(trials):
        tasks = list(draw(runs))
        for stat, truth in truths.items():
            _, low, high = aggregate_interval(tasks, stat, resamples=400)
            hits[stat] += low <= truth <= high
    return {stat: count / trials for stat, count in hits.items()}


def test_intervals_cover_the_truth_with_ten_runs_and_less_often_with_three():
    """As Agarwal et al. found. The bootstrap misses 1/n of the variance of n runs."""
    ten, three = coverage(10), coverage(3)
    assert all(0.89 <= share <= 0.98 for share in ten.values()), ten
    assert all(0.78 <= share <= 0.95 for share in three.values()), three
    assert three["iqm"] < ten["iqm"]


def test_the_numbers_depend_on_neither_the_order_of_rows_nor_other_methods():
    scores = frame_of(UNEVEN)
    shuffled = scores.sample(frac=1, random_state=0)
    for function in (analysis.aggregate, analysis.profile):
        assert function(scores, **KEYS).equals(function(shuffled, **KEYS))
    chances = [analysis.improvement(frame, "a", "b", **KEYS) for frame in (scores, shuffled)]
    assert chances[0] == chances[1]
    alone = analysis.aggregate(scores[scores.algo == "b"], **KEYS)
    assert alone.equals(analysis.aggregate(scores, **KEYS)[4:].reset_index(drop=True))


def test_normalising(warned):
    scores = frame_of({"a": {"x": [10, 20], 7: [-4, -4]}, "b": {"x": [30, 50], 7: [-4, -4]}})
    given = analysis.aggregate(scores, **KEYS, normalize={"x": (10, 110), 7: (0, -8)})
    assert centers(given, "b")["mean"] == pytest.approx((0.3 + 0.5) / 2)
    minmax = analysis.aggregate(scores, **KEYS, normalize="minmax")
    assert centers(minmax, "b")["mean"] == pytest.approx((0.75 + 0) / 2)
    assert warned == ["rllog: every run has -4 on env = 7. That counts as 0."]


def test_missing_scores_and_tasks_are_named(warned):
    scores = frame_of(
        {"a": {"x": [1, 3, math.nan], "y": [9, 9]}, "b": {"x": [1, 2], "y": [np.inf]}}
    )
    assert centers(analysis.aggregate(scores, **KEYS), "a")["mean"] == 2
    assert "2 runs without a score: a/x/2, b/y/0" in warned[0]
    assert "y has no results of b" in warned[1]


def test_single_runs_give_no_interval(warned):
    result = analysis.aggregate(frame_of({"a": {"x": [1], "y": [2]}}), **KEYS)
    assert (result.center[1], result.low.isna().all(), result.high.isna().all()) == (
        1.5,
        True,
        True,
    )
    assert "only one run of a on x; a on y" in warned[0]


def test_methods_with_several_keys():
    scores = frame_of(UNEVEN).assign(lr=0.1)
    both = analysis.improvement(scores, ("a", 0.1), ("b", 0.1), by=["algo", "lr"], task="env")
    assert both == analysis.improvement(scores, "a", "b", **KEYS)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda s: analysis.aggregate(s, "algo", "envs"), "Did you mean 'env'"),
        (lambda s: analysis.aggregate([1, 2], **KEYS), "as analysis.scores gives"),
        (lambda s: analysis.aggregate(s[:0], **KEYS), "No run has a finite score"),
        (lambda s: analysis.aggregate(s, **KEYS, normalize="max"), "Pass 'minmax'"),
        (lambda s: analysis.aggregate(s, **KEYS, normalize={"x": (0, 1)}), "for the task 'y'"),
        (lambda s: analysis.aggregate(s, **KEYS, normalize={"x": (1, 1)}), "two different numbers"),
        (lambda s: analysis.aggregate(s, "algo", "run"), "No task has results of every method"),
        (lambda s: analysis.profile(s, **KEYS, thresholds=3), "a list of numbers"),
        (lambda s: analysis.improvement(s, "a", "c", **KEYS), "no method 'c'. Available: a, b"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises((KeyError, TypeError, ValueError), match=message):
        call(frame_of(UNEVEN))
