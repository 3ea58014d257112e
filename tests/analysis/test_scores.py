"""A score for each run, and the ways to group runs."""

import math
import re

import pandas as pd
import pytest
from experiments import make_run
from helpers import python

import rllog
from rllog import analysis

pytestmark = pytest.mark.extra


def test_the_package_has_only_documented_names_and_is_light():
    names = ["aggregate", "improvement", "plot", "profile", "rank", "scores", "summary", "table"]
    names[:0] = ["Series", "StoredHistogram", "StoredMedia", "StoredRun"]
    assert dir(analysis) == names
    assert all(getattr(analysis, name).__doc__ for name in names)
    code = (
        "import sys, rllog; rllog.analysis; print('numpy' in sys.modules); rllog.analysis.plot;"
        "print({'pandas', 'matplotlib', 'scipy'} & set(sys.modules))"
    )
    assert python("-c", code).stdout == "False\nset()\n"


def test_summary():
    make_run("a", [1, 2], lr=0.1, name="x", env="pong")
    make_run("b", [5], metric="step", lr=0.2, name="y", env="pong")
    frame = analysis.summary("logs")
    assert list(frame) == [
        *("name", "status", "step", "lr", "hparams.name", "return", "step_2"),
        *("progress", "rate", "left", "age", "quiet"),
    ]
    assert frame.iloc[:, :7].fillna(-1).to_numpy().tolist() == [
        ["a", "finished", 1, 0.1, "x", 2, -1],
        ["b", "finished", 0, 0.2, "y", -1, 5],
    ]


@pytest.mark.parametrize(
    ("options", "score"),
    [
        ({}, (16 + 32 + 64) / 3),
        ({"last": 2}, 48),
        ({"last": 1}, 48),
        ({"last": 100}, 127 / 7),
        ({"last": "100%"}, 127 / 7),
        ({"last": "0.5%"}, 48),
        ({"at": 600, "last": 2}, 3),
        ({"at": 500, "last": "20%"}, 3),
    ],
)
def test_a_score_is_the_mean_of_the_last_points(options, score):
    make_run("a", [1, 2, 4, 8, 16, 32, 64], [0, 400, 500, 899, 900, 1000, 1000])
    frame = analysis.scores("logs", "return", **options)
    assert frame.to_dict("records") == [{"run": "a", "score": pytest.approx(score)}]


def test_each_problem_is_named(warned):
    make_run("diverged", [1] * 99 + [math.inf])
    make_run("fine", [2] * 100)
    make_run("lacking", [1], metric="loss")
    make_run("nearly", [3] * 98)
    make_run("recovered", [4, math.nan] + [4] * 98)
    make_run("short", [5] * 50)
    with pytest.raises(ZeroDivisionError), rllog.set_adapter("csv", "threw") as run:
        run.log_series("return", [6] * 100)
        raise ZeroDivisionError
    frame = analysis.scores("logs", "return")
    assert frame.score.fillna(0).tolist() == [0, 2, 3, 4, 5, 6]
    assert frame.attrs["problems"] == {
        "diverged": "diverged (NaN or infinite at step 99)",
        "lacking": "left out (no values of return)",
        "recovered": "not always finite (NaN or infinite at step 1)",
        "short": "stopped early (at step 49 of 99)",
        "threw": "stopped early (failed at step 99)",
    }
    assert all(name in " ".join(warned) for name in frame.attrs["problems"])
    assert list(analysis.scores("logs", "return", at=40).attrs["problems"]) == [
        "lacking",
        "recovered",
    ]
    assert "99 of 500" in analysis.scores("logs", "return", at=500).attrs["problems"]["fine"]


def test_a_last_episode_that_did_not_end_is_not_an_early_stop(warned):
    make_run("a", [1, 1, 1], [300, 600, 1000])
    make_run("b", [1, 1, 1], [200, 400, 800])
    assert (analysis.scores("logs", "return").attrs["problems"], warned) == ({}, [])


def test_runs_with_one_name_are_told_apart():
    paths = [make_run(f"{method}/seed0", [1]) for method in "ab"]
    assert analysis.scores(paths, "return").run.tolist() == list(map(str, paths))


def wide(run):
    return run.hparams["layers"][0]["width"] > 100


@pytest.mark.parametrize(
    ("by", "columns"),
    [
        ("layers.0.width", {"layers.0.width": [128, 64]}),
        ("score", {"hparams.score": ["x", "x"]}),
        (wide, {"wide": [True, False]}),
        ([lambda run: 1, lambda run: (1, 2)], {"group": [1, 1], "group_2": ["[1, 2]"] * 2}),
        (r"(?P<algo>[a-z]+)-(?P<size>\d+)", {"algo": ["dqn", "ppo"], "size": [128, 64]}),
        (re.compile(r"v(?P<version>.*)"), {"version": ["1.10", 1.1]}),
    ],
)
def test_what_by_takes(by, columns):
    make_run("dqn-128-v1.10", [1], layers=[{"width": 128}], score="x")
    make_run("ppo-64-v1.1", [2], layers=[{"width": 64}], score="x")
    frame = analysis.scores("logs", "return", by=by)
    assert frame.drop(columns=["run", "score"])[list(columns)].to_dict("list") == columns


def test_a_run_without_a_value_is_kept_apart():
    make_run("ppo-1", [1], algo="ppo")
    make_run("other", [1])
    for by in ("algo", r"(?P<algo>\w+)-"):
        assert analysis.scores("logs", "return", by=by).algo.isna().tolist() == [True, False]


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"last": 0}, ValueError, "count of points"),
        ({"last": 0.1}, ValueError, "such as '10%'"),
        ({"last": "200%"}, ValueError, "such as '10%'"),
        ({"at": "1M"}, TypeError, "Pass a step"),
        ({"pool": "layer"}, KeyError, "Did you mean 'layers'"),
        ({"pool": 3}, TypeError, "Pass an hparam's key"),
        ({"by": 3}, TypeError, "can't be grouped by int"),
        ({"by": "layers.2"}, KeyError, "layers.0, layers.1"),
        ({"by": "(?P<algo>sac)"}, ValueError, "matches no run's name, such as a"),
        ({"by": re.compile("a")}, ValueError, "no named group"),
    ],
)
def test_bad_arguments(options, error, message):
    make_run("a", [1], layers=[1, 2])
    with pytest.raises(error, match=message):
        analysis.scores("logs", "return", **options)


def test_a_run_that_went_past_at_did_not_stop_early(warned):
    make_run("long_episode", [1, 2, 9], [10, 20, 500])
    make_run("rare_points", [3, 9], [100, 200])
    make_run("short", [4, 5], [10, 20])
    frame = analysis.scores("logs", "return", at=150)
    assert frame.score.tolist() == [2, 3, 5]
    assert frame.attrs["problems"] == {"short": "stopped early (at step 20 of 150)"}


def test_summary_of_a_folder_is_that_of_its_runs():
    make_run("a", [1, 7, 2], lr=0.1)
    make_run("b", [5], metric="loss", lr=0.2)
    columns = ["lr,return:best", "*:lowest"]
    frame = analysis.summary("logs", columns)
    assert frame.equals(analysis.summary(rllog.read_runs("logs"), columns))
    assert frame.fillna(-1).to_dict("list") == {
        "name": ["a", "b"],
        "lr": [0.1, 0.2],
        "return:best": [7, -1],
        "loss:lowest": [-1, 5],
        "return:lowest": [1, -1],
    }


def test_nans_before_the_first_value_are_no_divergence(warned):
    nan = float("nan")
    make_run("late", [nan, nan, 2, 4], seed=0)
    make_run("never", [nan] * 4, seed=1)
    make_run("broken", [nan, 1, nan, 4], seed=2)
    frame = analysis.scores("logs", "return", last="100%")
    assert frame.set_index("run")["score"]["late"] == 3
    assert frame.attrs["problems"] == {
        "broken": "diverged (NaN or infinite at step 2)",
        "never": "diverged (NaN or infinite at step 0)",
    }
    assert rllog.compare("logs", "return").attrs["diverged"] == ["never"]


def test_a_column_that_is_in_neither_axis_keeps_rows_apart():
    for lr in (0.1, 0.2):
        for seed in range(2):
            make_run(f"{lr}-{seed}", [lr + seed], algo="ppo", env="pong", lr=lr, seed=seed)
    frame = analysis.scores("logs", "return", by=["algo", "env", "seed"])
    frame["doubled"] = 2 * frame.score
    for scores in (frame, pd.DataFrame(frame.drop(columns="doubled").to_dict())):
        assert list(analysis.table(scores, "env", "algo")) == ["ppo, lr = 0.1", "ppo, lr = 0.2"]
        assert list(analysis.table(scores, "env", "algo", pool="lr")) == ["ppo"]
        means = analysis.aggregate(scores, "algo", "env").query("stat == 'mean'")
        assert dict(zip(means.lr, means.center)) == pytest.approx({0.1: 0.6, 0.2: 0.7})
        assert set(analysis.profile(scores, "algo", "env").lr) == {0.1, 0.2}
        with pytest.raises(ValueError, match="they differ in lr"):
            analysis.improvement(scores, "ppo", "ppo", "algo", "env")


def test_a_score_that_a_user_fills_in_counts():
    make_run("a", [4])
    make_run("b", [math.nan])
    scores = analysis.scores("logs", "return")
    assert analysis.table(scores, None, None).iloc[0, 0] == "1 of 2 diverged"
    filled = analysis.table(scores.fillna({"score": 0}), None, None)
    assert filled.iloc[0, 0].startswith("2.000") and "ranks last" not in str(filled.attrs["notes"])
