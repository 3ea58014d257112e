import itertools
import math
import statistics

import numpy as np
import pytest
import scipy.stats

import rllog

pytestmark = pytest.mark.extra


def make(points, **hparams):
    with rllog.set_adapter("csv", "run") as run:
        run.log_hparams(hparams)
        for step, value in points:
            run.log_scalar("r", value, step)
    return run.log_dir


def rows(table):
    return [tuple(row) for row in table.itertuples(index=False)]


VALUES = [1.0, 2.0, 4.0, 8.0, 16.0, 32.0, 64.0, 1000.0]


@pytest.mark.parametrize(
    ("stat", "band", "center", "spread"),
    [
        ("mean", "std", 140.875, statistics.pstdev(VALUES)),
        ("median", "sem", 12, statistics.stdev(VALUES) / math.sqrt(8)),
        ("iqm", "range", 15, None),
    ],
)
def test_statistics(stat, band, center, spread):
    table = rllog.compare([make([(7, value)]) for value in VALUES], "r", stat=stat, band=band)
    bounds = (1, 1000) if spread is None else (center - spread, center + spread)
    assert list(table.columns) == ["step", "center", "low", "high", "n"]
    assert rows(table) == [pytest.approx((7, center, *bounds, 8))]


def test_the_bootstrap_is_seeded_and_agrees_with_two_others():
    values = np.random.default_rng(1).normal(size=12)
    paths = [make([(0, value)]) for value in values]
    table = rllog.compare(paths, "r", band="bootstrap")
    assert rows(table) == rows(rllog.compare(paths[::-1], "r", band="bootstrap"))
    reference = scipy.stats.bootstrap([values], np.mean, method="percentile", random_state=0)
    assert rows(table)[0][2:4] == pytest.approx(reference.confidence_interval, abs=0.03)
    every_mean = sorted(map(statistics.mean, itertools.product(values[:4], repeat=4)))
    low, high = rows(rllog.compare(paths[:4], "r", band="bootstrap"))[0][2:4]
    assert every_mean[3] <= low + 1e-12 <= every_mean[10] + 2e-12
    assert every_mean[-11] <= high + 1e-12 <= every_mean[-4] + 2e-12


def test_other_steps_are_interpolated_and_never_extrapolated():
    make([(0, 0), (10, 10)])
    make([(5, 1), (20, 4)])
    table = rllog.compare("logs", "r", band="range")
    assert rows(table) == [(0, 0, 0, 0, 1), (5, 3, 1, 5, 2), (10, 6, 2, 10, 2), (20, 4, 4, 4, 1)]


def test_long_runs_keep_shared_steps_and_otherwise_get_a_grid():
    even = [make([(s, s) for s in range(0, end, 2)]) for end in (5000, 4000)]
    table = rllog.compare(even, "r")
    assert (table.step.tolist(), table.n.tolist()) == (
        list(range(0, 5000, 2)),
        [2] * 2000 + [1] * 500,
    )
    table = rllog.compare([*even, make([(s, s) for s in range(1, 5000, 7)])], "r")
    assert 1000 <= len(table) < 1010
    assert table.center.tolist() == pytest.approx(table.step.tolist())


def test_groups():
    for lr, sizes in ((0.1, [1]), (0.01, [1]), (0.1, [1]), (0.1, [2])):
        make([(0, lr)], opt={"lr": lr}, sizes=sizes, n=1)
    table = rllog.compare("logs", "r", by=["opt.lr", "sizes", "n"])
    assert list(table.columns[:4]) == ["opt.lr", "sizes", "hparams.n", "step"]
    assert rows(table[["opt.lr", "sizes", "n"]]) == [
        (0.01, "[1]", 1),
        (0.1, "[1]", 2),
        (0.1, "[2]", 1),
    ]
    with pytest.raises(KeyError, match=r"Did you mean 'opt\.lr'"):
        rllog.compare("logs", "r", by="opt.rl")
    with pytest.raises(ValueError, match="iqm, mean, median"):
        rllog.compare("logs", "r", stat="mode")


def test_the_interval_of_a_mean_is_students():
    table = rllog.compare([make([(0, value)]) for value in VALUES[:3]], "r")
    expected = scipy.stats.ttest_1samp(VALUES[:3], 0).confidence_interval()
    assert rows(table)[0][2:4] == pytest.approx(expected)


def test_a_diverged_run_ranks_last_also_after_it_has_crashed(warned):
    make([(0, 1), (1, 1), (2, 1)])
    make([(0, 2), (1, 2), (2, 2)])
    make([(0, 3), (1, math.nan)])
    make([])
    table = rllog.compare("logs", "r")
    assert (table.center.fillna(-1).tolist(), table.n.tolist()) == ([2, -1, -1], [3, 3, 3])
    assert table.attrs["diverged"] == ["run_3"]
    assert table.attrs["notes"][0] == "1 run left out: run_4 (no values of r)."
    assert warned == [f"rllog: {note}" for note in table.attrs["notes"]]
    assert rllog.compare("logs", "r", stat="median").center.tolist() == [2, 1, 1]
    lowest = rllog.compare("logs", "r", stat="median", lower_is_better=True)
    assert lowest.center.tolist() == [2, 2, 2]


def test_smoothing_and_repeated_steps():
    path = make([(0, 9), (0, 0), (1, 2), (2, 6)])
    assert rllog.compare([path], "r", smooth=2).center.tolist() == [4.5, 3.25, 4]
    frame = rllog.read_run(path).to_pandas()
    assert list(frame.columns) == ["step", "name", "value", "wall_time"]
    assert rows(frame[["step", "name", "value"]]) == [
        (0, "r", 9),
        (0, "r", 0),
        (1, "r", 2),
        (2, "r", 6),
    ]


def test_gaps_stay_gaps():
    table = rllog.compare([make([(1, 1), (0, 1)]), make([(100, 2), (101, 2)])], "r")
    assert rows(table[["step", "n"]]) == [(0, 1), (1, 1), (2, 0), (100, 1), (101, 1)]


@pytest.mark.parametrize(("count", "steps"), [(2, 50), (5, 2100), (9, 2100)])
@pytest.mark.parametrize("stat", ["mean", "median", "iqm"])
def test_the_band_is_that_of_computing_every_resample(stat, count, steps):
    values = np.random.default_rng(count).lognormal(size=(count, steps))
    values[:, ::3] = values[:, ::3].round()  # Ties.
    for row in values:
        with rllog.set_adapter("csv", "run") as run:
            run.log_series("r", row)
    table = rllog.compare("logs", "r", stat=stat, band="bootstrap")[::20]
    draws = np.random.default_rng(0).integers(count, size=(2000, count))
    resamples = np.sort(values[:, ::20], axis=0)[draws]
    estimates = {
        "mean": resamples.mean(axis=1),
        "median": np.median(resamples, axis=1),
        "iqm": scipy.stats.trim_mean(resamples, 0.25, axis=1),
    }[stat]
    expected = np.quantile(estimates, [0.025, 0.975], axis=0, method="inverted_cdf")
    np.testing.assert_allclose([table.low, table.high], expected, rtol=1e-13)


def test_smoothing_over_a_share_of_the_steps():
    path = make([(0, 1), (80, 2), (90, 4), (100, 9)])
    assert rllog.compare([path], "r", smooth="10%").center.tolist() == [1, 2, 3, 6.5]
