"""Intervals and marks mean what they say, in seeded simulations.

Run as a script, this prints the manual's table of coverage, from more trials.
"""

import numpy as np
import pytest
import scipy.stats

from rllog.analysis._stats import student
from rllog.analysis._stats.bands import centers, summarise
from rllog.analysis._stats.best import _chance_if_equal, best_and_tied
from rllog.analysis._stats.stratified import (
    AGGREGATES,
    aggregate_interval,
    improvement_interval,
    profile_interval,
)

pytestmark = pytest.mark.extra

SHAPES = ("normal", "skewed")


def draw(random, shape, levels, count):
    """A row of scores for each task. Skewed ones are log-normal, with a skewness of 1.3."""
    size = len(levels), count
    if shape == "normal":
        return random.normal(np.exp(levels), 0.3, size)
    return random.lognormal(levels, 0.4, size)


def coverage_on_one_task(shape, runs, stat, band="ci", trials=4000):
    """How often the interval holds the value that endless runs would give; NaN if there is none."""
    random = np.random.default_rng(0)
    truth = centers(draw(random, shape, np.zeros((1, 1)), 200_000).T, stat).item()
    _, low, high, _ = summarise(draw(random, shape, np.zeros((runs, 1)), trials), stat, band)
    return np.nan if np.isnan(low).all() else np.mean((low <= truth) & (truth <= high))


def coverage_over_tasks(shape, tasks, runs, band="ci", trials=300, stats=None):
    random = np.random.default_rng(0)
    levels = random.normal(-1, 1, (tasks, 1))
    endless, rival = (draw(random, shape, levels, 20_000) for _ in range(2))
    threshold = np.quantile(endless, [0.5])
    truths = {
        "iqm": scipy.stats.trim_mean(endless, 0.25, axis=None),
        "mean": endless.mean(),
        "median": np.median(endless.mean(axis=1)),
        "optimality_gap": 1 - np.minimum(endless, 1).mean(),
        "profile": 0.5,
        "improvement": (endless + 0.1 > rival).mean(),
    }

    def interval(stat, ours, theirs):
        if stat == "profile":
            return profile_interval(list(ours), threshold, band)[:, 0]
        if stat == "improvement":
            return improvement_interval(list(ours + 0.1), list(theirs), band)
        return aggregate_interval(list(ours), stat, band, resamples=400)

    hits = dict.fromkeys(stats or truths, 0)
    for _ in range(trials):
        samples = [draw(random, shape, levels, runs) for _ in range(2)]
        for stat in hits:
            _, low, high = interval(stat, *samples)
            hits[stat] += low <= truths[stat] <= high
    return {stat: count / trials for stat, count in hits.items()}


@pytest.mark.parametrize("freedom", [1, 1.3, 2, 4.75, 30, 5000])
def test_students_distribution_is_scipys(freedom):
    assert student.critical_value(freedom) == pytest.approx(scipy.stats.t.ppf(0.975, freedom))
    for t in (0, 0.5, -3, 40):
        expected = 2 * scipy.stats.t.sf(abs(t), freedom)
        assert student.p_value(t, freedom) == pytest.approx(expected, abs=1e-7)


@pytest.mark.parametrize("runs", [2, 3, 4, 5, 10, 30])
def test_on_one_task(runs):
    assert 0.93 <= coverage_on_one_task("normal", runs, "mean") <= 0.97
    assert 0.92 <= coverage_on_one_task("normal", runs, "iqm") <= 0.97
    median = coverage_on_one_task("skewed", runs, "median")
    assert median >= 0.94 if runs >= 6 else np.isnan(median)


@pytest.mark.parametrize(
    ("shape", "tasks", "runs", "trials"),
    [("normal", 2, 3, 600), ("normal", 5, 3, 600), ("skewed", 26, 3, 400), ("normal", 5, 10, 400)],
)
def test_over_tasks(shape, tasks, runs, trials):
    shares = coverage_over_tasks(shape, tasks, runs, trials=trials)
    assert min(shares.values()) >= 0.91 and shares["iqm"] < 0.99, shares


@pytest.mark.parametrize("stat", ["mean", "iqm", "median"])
@pytest.mark.parametrize("runs", [2, 3, 5, 10])
def test_one_of_two_equal_methods_seldom_wins_alone(stat, runs):
    rows = np.random.default_rng(0).normal(size=(600, 2, runs))
    assert np.mean([len(best_and_tied(list(row), stat)) == 1 for row in rows]) <= 0.12


def test_a_leader_that_varies_wildly_does_not_shield_a_clear_loser():
    samples = np.array([[50, 55, 60], [320, 335, 350], [140, 420, 470]], float)
    assert best_and_tied(list(samples), "mean") == [2, 1]


def test_a_clear_lead_wins_alone():
    rows = np.random.default_rng(0).normal([[0], [4], [0]], size=(100, 3, 5))
    assert np.mean([best_and_tied(list(row), "mean") == [1] for row in rows]) > 0.95


@pytest.mark.parametrize(("stat", "trim"), [("mean", 0), ("iqm", 0.25)])
def test_the_tests_are_scipys(stat, trim):
    random = np.random.default_rng(0)
    first, second = random.normal(1, 2, 9), random.normal(0, 1, 5)
    expected = scipy.stats.ttest_ind(first, second, equal_var=False, trim=trim).pvalue
    assert _chance_if_equal(first, second, stat) == pytest.approx(expected)


def print_table(runs=(2, 3, 5, 10)):
    def row(label, find):
        shares = [[find(shape, count) for count in runs] for shape in SHAPES]
        cells = [" / ".join(f"{share:.0%}" for share in pair) for pair in zip(*shares)]
        print("|", label, "|", " | ".join(cells).replace("nan% / nan%", "none"), "|", flush=True)

    for stat, band in (("mean", "ci"), ("iqm", "ci"), ("median", "ci"), ("mean", "bootstrap")):
        row(
            f"1 task, {stat}, {band}",
            lambda *case, s=stat, b=band: coverage_on_one_task(*case, s, b),
        )
    for tasks in (5, 26):
        cases = [(shape, count) for shape in SHAPES for count in runs]
        found = {(s, n): coverage_over_tasks(s, tasks, n, trials=1000) for s, n in cases}
        for stat in (*AGGREGATES, "profile", "improvement"):
            row(f"{tasks} tasks, {stat}", lambda *case, s=stat, f=found: f[case][s])
    row(
        "26 tasks, iqm, bootstrap",
        lambda shape, count: coverage_over_tasks(shape, 26, count, "bootstrap", 1000, ["iqm"])[
            "iqm"
        ],
    )


if __name__ == "__main__":
    print_table()
