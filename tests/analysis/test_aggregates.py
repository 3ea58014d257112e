"""Statistics over tasks, against values worked out by hand and by SciPy."""

import math

import numpy as np
import pandas as pd
import pytest
import scipy.stats

from rllog import analysis

pytestmark = pytest.mark.extra

KEYS = {"by": "algo", "task": "env"}
AS_THEY_ARE = {**KEYS, "normalize": None}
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
    result = analysis.aggregate(frame_of(UNEVEN), **AS_THEY_ARE)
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
    result = analysis.profile(frame_of(UNEVEN), **AS_THEY_ARE, thresholds=[-1, 0.2, 0.5, 4])
    assert list(result) == ["algo", "threshold", "center", "low", "high"]
    shares = [1, (1 / 3 + 1 + 1) / 3, (0 + 1 / 2 + 1) / 3, 0]
    assert result[result.algo == "a"].center.tolist() == pytest.approx(shares)
    whole = analysis.profile(frame_of(UNEVEN), **AS_THEY_ARE).query("algo == 'a'")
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


def test_the_plain_bootstrap_agrees_with_scipys():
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
    for row in (
        analysis.aggregate(scores, **AS_THEY_ARE, band="bootstrap")
        .query("algo == 'a'")
        .itertuples()
    ):
        assert (row.low, row.high) == reference(a, statistics[row.stat])
    row = analysis.profile(scores, **AS_THEY_ARE, thresholds=[0.5], band="bootstrap").iloc[0]
    assert (row.low, row.high) == reference(a, lambda t: np.mean(means(x > 0.5 for x in t), 0))
    assert analysis.improvement(scores, "a", "b", **KEYS, band="bootstrap")[1:] == reference(
        a + b, lambda t: np.mean(list(map(chance_of_improvement, t[:4], t[4:])), axis=0)
    )


def test_the_numbers_depend_on_neither_the_order_of_rows_nor_other_methods():
    scores = frame_of(UNEVEN)
    shuffled = scores.sample(frac=1, random_state=0)
    for function in (analysis.aggregate, analysis.profile):
        assert function(scores, **AS_THEY_ARE).equals(function(shuffled, **AS_THEY_ARE))
    chances = [analysis.improvement(frame, "a", "b", **KEYS) for frame in (scores, shuffled)]
    assert chances[0] == chances[1]
    alone = analysis.aggregate(scores[scores.algo == "b"], **AS_THEY_ARE)
    assert alone.equals(analysis.aggregate(scores, **AS_THEY_ARE)[4:].reset_index(drop=True))


def test_normalising():
    scores = frame_of({"a": {"x": [10, 20], 7: [-4, -4]}, "b": {"x": [30, 50], 7: [-4, -4]}})
    given = analysis.aggregate(scores, **KEYS, normalize={"x": (10, 110), 7: (0, -8)})
    assert centers(given, "b")["mean"] == pytest.approx((0.3 + 0.5) / 2)
    minmax = analysis.aggregate(scores, **KEYS, normalize="minmax")
    assert centers(minmax, "b")["mean"] == pytest.approx((0.75 + 0) / 2)
    lowest = analysis.aggregate(scores, **KEYS, normalize="minmax", lower_is_better=True)
    assert centers(lowest, "b")["mean"] == pytest.approx((0.25 + 0) / 2)
    one_task = analysis.aggregate(scores[scores.env == "x"], **KEYS)
    assert centers(one_task, "b")["mean"] == 40


def test_a_task_that_a_method_lacks_is_left_out_for_all():
    scores = frame_of({"a": {"x": [1, 3], "y": [9, 9]}, "b": {"x": [1, 2]}})
    result = analysis.aggregate(scores, **AS_THEY_ARE)
    assert centers(result, "a")["mean"] == 2
    assert result.attrs["notes"] == ["Left out for every method: y (no runs of b)."]


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("band", ["ci", "bootstrap"])
def test_a_diverged_run_ranks_last_and_leaves_a_mean_without_a_value(sign, band):
    nan = math.nan
    methods = {"wild": [100, 101, nan, nan, nan], "calm": [90, 91, 92, 93, 94]}
    scores = frame_of({algo: {"x": own} for algo, own in methods.items()})
    scores["score"] *= sign
    options = {**KEYS, "lower_is_better": sign < 0, "band": band}
    assert analysis.improvement(scores, "wild", "calm", **options)[0] == pytest.approx(0.4)
    result = analysis.aggregate(scores, **options, normalize="minmax").set_index("algo")
    assert result.loc["wild", ["center", "low", "high"]].isna().all(axis=None)
    shares = analysis.profile(scores, **options, normalize="minmax", thresholds=[-1])
    assert shares.center.tolist() == [1, 0.4]

    scores = frame_of({"a": {"x": [nan, 5, 6, 7], "y": [1, 2, 3, 4], "z": [8, 8, 8, 8]}})
    scores["score"] *= sign
    found = centers(analysis.aggregate(scores, **options, normalize=None), "a")
    assert (found["iqm"], found["median"]) == (sign * (3 + 4 + 5 + 6 + 7 + 8) / 6, sign * 2.5)
    assert math.isnan(found["mean"]) and math.isnan(found["optimality_gap"])


def test_runs_that_all_agree_do_not_make_a_share_certain():
    scores = frame_of({"a": {"x": [4, 5, 6]}, "b": {"x": [1, 2, 3]}})
    center, low, high = analysis.improvement(scores, "a", "b", **KEYS)
    assert (center, high) == (1, 1) and 0.3 < low < 0.5
    row = analysis.profile(scores, **KEYS, thresholds=[0]).iloc[0]
    assert row.low == pytest.approx(scipy.stats.binomtest(3, 3).proportion_ci().low)


def test_a_task_with_a_single_run_gives_no_interval():
    result = analysis.aggregate(frame_of({"a": {"x": [1], "y": [1, 3]}}), **AS_THEY_ARE)
    assert result.center[1] == 1.5
    assert result[["low", "high"]].isna().all(axis=None)


def test_methods_with_several_keys():
    scores = frame_of(UNEVEN).assign(lr=0.1)
    both = analysis.improvement(scores, ("a", 0.1), ("b", 0.1), by=["algo", "lr"], task="env")
    assert both == analysis.improvement(scores, "a", "b", **KEYS)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda s: analysis.aggregate(s, "algo", "envs"), "Did you mean 'env'"),
        (lambda s: analysis.aggregate([1, 2], **KEYS), "as analysis.scores gives"),
        (lambda s: analysis.aggregate(s[:0], **KEYS), "There are no scores"),
        (lambda s: analysis.aggregate(s, **KEYS), "can't be averaged as they are. Pass normalize"),
        (lambda s: analysis.profile(s, **KEYS), "Pass normalize"),
        (lambda s: analysis.aggregate(s, **AS_THEY_ARE, band="std"), "bootstrap, ci"),
        (lambda s: analysis.aggregate(s, **KEYS, normalize="max"), "Pass 'minmax'"),
        (lambda s: analysis.aggregate(s, **KEYS, normalize={"x": (0, 1)}), "for the task 'y'"),
        (lambda s: analysis.aggregate(s, **KEYS, normalize={"x": (1, 1)}), "two different numbers"),
        (lambda s: analysis.aggregate(s, "algo", "run"), "No task has results of every method"),
        (lambda s: analysis.profile(s, **AS_THEY_ARE, thresholds=3), "a list of numbers"),
        (lambda s: analysis.improvement(s, "a", "c", **KEYS), "no method 'c'. Available: a, b"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises((KeyError, TypeError, ValueError), match=message):
        call(frame_of(UNEVEN))
