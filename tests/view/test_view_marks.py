"""What is marked on a curve, and what is not."""

import numpy as np
import pytest

import rllog
from rllog._view.marks import marks_of
from rllog._view.memo import Memo
from rllog.analysis._points import CountedRun

NOISE = np.random.default_rng(0).normal(size=5000)
DONE = np.linspace(0, 1, 5000)


def marks(values, steps=None):
    with rllog.set_adapter("csv", "run") as run:
        run.log_metrics(
            {"y": np.asarray(values)}, np.arange(len(values)) if steps is None else steps
        )
    return stored_marks(run.log_dir)


def stored_marks(folder):
    found = marks_of(CountedRun("run", [rllog.read_run(folder)], {}, "y"))
    return sorted((mark.kind, mark.step, mark.last_step) for mark in found)


@pytest.mark.parametrize(
    "values",
    [
        NOISE,
        NOISE[:30],
        np.exp(0.4 * NOISE),
        np.exp(-300 * DONE) + 1e-4 * NOISE,
        np.where(DONE > 0.5, 100, 0) + NOISE,
        np.full(5000, 0.1) + 1e-17 * NOISE,
        (NOISE > 1).astype(float),
        [1.0],
        [1e308, -1e308] * 20,
    ],
)
def test_noise_a_steep_start_and_a_change_of_level_are_no_spikes(values):
    assert marks(values) == []


def test_spikes_are_judged_by_the_values_around_them():
    loss = np.exp(0.1 * NOISE - 8 * DONE)
    loss[[4000, 4003, 4999]] = 0.5  # Less than where it started.
    loss[2000:2003] = -4, -9, -5
    assert marks(loss) == [
        ("spike", 2001, 2002),
        ("spike", 4000, 4000),
        ("spike", 4003, 4003),
        ("spike", 4999, 4999),
    ]


def test_nan_is_divergence_only_if_it_lasts():
    values = [np.nan, 1, 2, np.inf, np.nan, 3, 4, np.nan, np.nan]
    assert marks(values) == [("diverged", 7, 8), ("not finite", 3, 4)]


def test_a_gap_is_a_pause_that_is_not_the_rhythm():
    assert marks(np.ones(200), np.r_[0:100, 400:500]) == [("gap", 99, 400)]
    assert marks(np.ones(200), np.add.outer(1000 * np.arange(20), np.arange(10)).ravel()) == []


def test_a_resume():
    for steps in range(5), range(5, 9):
        with rllog.set_adapter("csv", "run", resume=True) as run:
            for step in steps:
                run.log_scalar("y", 1, step)
    assert stored_marks(run.log_dir) == [("resumed", 5, 5)]


def test_a_memo_drops_what_is_outdated_or_longest_unused():
    memo = Memo(10)
    for key in "abc":
        memo.put(key, 0, key.upper(), 3)
    assert memo.get("a", 0, lambda: "again") == "A"
    memo.put("d", 0, "D", 3)
    assert [memo.holds(key, 0) for key in "abcd"] == [True, False, True, True]
    assert memo.get("a", 1, lambda: "new", len) == "new"
    assert [memo.holds(key, 0) for key in "acd"] == [False, True, True]
