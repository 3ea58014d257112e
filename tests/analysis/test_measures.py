"""What `score=` makes of a run: its best value, its area, and its steps to a threshold."""

import csv
import io
import math
from pathlib import Path

import numpy as np
import pytest
from experiments import command as command
from experiments import make_run

from rllog import analysis
from rllog._reading.contents import Series
from rllog.analysis._measures import Measure

pytestmark = pytest.mark.extra
NAN = math.nan


def measured(score, values, steps=None, last="10%", lower_is_better=False):
    steps = np.array(range(len(values)) if steps is None else steps)
    points = Series(steps, np.array(values, float), np.zeros(len(values)))
    return Measure.parse(score, last, lower_is_better).of(points, None, (steps[0], steps[-1]))


def scored(score, **options):
    scores = analysis.scores("logs", "return", score=score, **options)
    return dict(zip(scores.run, scores.score))


@pytest.mark.parametrize(
    ("score", "values", "options", "expected"),
    [
        ("best", [1, 5, 3], {}, 5),
        ("best", [4, 1, 3], {"lower_is_better": True}, 1),
        ("best", [0] * 50 + [110] + [0] * 50, {}, 10),  # One lucky episode.
        ("best", [0] * 50 + [110] + [0] * 50, {"last": 1}, 110),
        ("best", [90, 0, 0, 0], {"last": 3}, 30),  # The first point is no window by itself.
        ("best", [0, 10, 4], {"steps": [0, 0, 1], "last": 1}, 5),
        ("best", [1, 7, NAN, math.inf], {}, 7),
        ("best", [NAN, NAN], {}, NAN),
        ("mean", [0, 10, 10], {"steps": [0, 10, 100]}, 9.5),  # By steps, and not by points.
        ("mean", [3], {}, 3),
        ("mean", [1, NAN, 1], {}, NAN),
        ("mean", [0, 10], {"steps": [2**62, 2**62 + 10]}, 5),
        ("steps-to=50", range(101), {}, 50),
        ("steps-to=0.9", [0] * 50 + [0.9] * 50, {}, 50),
        ("steps-to=-2", [5, 0, -2, -3], {"lower_is_better": True}, 2),
        ("steps-to=1", [1] + [0] * 59 + [1] * 40, {}, 60),  # A lucky first episode.
        ("steps-to=1", [1] + [0] * 59 + [1] * 40, {"last": 1}, 0),
        ("steps-to=1", [0] * 40 + [1] + [0] * 58 + [1], {}, NAN),  # And a lucky last one.
        ("steps-to=99", range(100), {}, 99),  # Stopped once it was solved.
        ("steps-to=5", [0, 5, NAN], {}, 1),
        ("steps-to=5", [0, 1, math.inf], {}, NAN),
    ],
)
def test_the_score_of_one_run(score, values, options, expected):
    assert measured(score, list(values), **options) == pytest.approx(expected, nan_ok=True)


@pytest.mark.parametrize("last", [1, 7, "10%", "33%", 1000])
def test_the_best_is_never_below_the_final_and_is_a_window_s_mean(last):
    random = np.random.default_rng(0)
    steps, values = np.sort(random.integers(300, size=200)), random.normal(size=200)
    means = []
    for end in np.unique(steps):
        seen = steps[steps <= end]
        if isinstance(last, str):
            start = end - int(float(last[:-1]) * np.ptp(steps) / 100)
        else:
            start = seen[-last:][0] if len(seen) >= min(last, 200) else -1
        if start >= steps[0]:
            means.append(values[(steps >= start) & (steps <= end)].mean())
    assert measured("best", values, steps, last) == pytest.approx(max(means))
    assert measured("final", values, steps, last) == pytest.approx(means[-1])


def test_areas_are_over_the_same_steps(warned):
    """All three have the curve y = x, but they begin and end to log at different steps."""
    make_run("long", [0, 50, 200], [0, 50, 200], algo="a")
    make_run("short", range(0, 101, 10), range(0, 101, 10), algo="b")
    make_run("late", range(20, 201, 10), range(20, 201, 10), algo="c")
    assert scored("mean") == pytest.approx({"long": 60, "short": 60, "late": 60})
    assert "Areas begin where every method has a value, at step 20." in warned[0]
    assert scored("mean", at="end") == pytest.approx({"long": 100, "short": 50, "late": 110})


def test_a_seed_that_stopped_keeps_its_final_score_in_its_area():
    make_run("whole", [0] + [10] * 10, seed=0)
    make_run("stopped", [0, 10], seed=1)
    assert scored("mean") == {"whole": 9.5, "stopped": 9.5}


def test_a_longer_run_has_no_more_chances_to_be_best():
    make_run("long", range(100), algo="a")
    make_run("short", range(50), algo="b")
    assert scored("best", last=1) == {"long": 49, "short": 49}


def race():
    for algo, arrivals in {"fast": (2, 4), "slow": (6, 8), "unsure": (1, None)}.items():
        for seed, arrival in enumerate(arrivals):
            values = [0] * 9 if arrival is None else [0] * arrival + [500]
            make_run(f"{algo}{seed}", values, algo=algo, env="pole", seed=seed)


def test_fewer_steps_win_and_a_run_that_never_arrives_is_last(command):
    race()
    scores = analysis.scores("logs", "return", "algo", task="env", score="steps-to=475")
    assert scores.score.fillna(-1).tolist() == [2, 4, 6, 8, 1, -1]
    assert scores.attrs["problems"] == {"unsure1": "never reached the threshold (by step 8)"}
    table = analysis.table(scores, "env", "algo")
    assert table.unsure.item() == "1 of 2 never reached it"
    assert "the first step at which its return is 475 or more" in table.attrs["notes"][0]
    assert not any("diverged" in note for note in table.attrs["notes"])
    assert analysis.improvement(scores, "fast", "slow", "algo", "env")[0] == 1
    assert analysis.improvement(scores, "slow", "unsure", "algo", "env")[0] == 0.5
    assert analysis.aggregate(scores, "algo", "env").attrs["score"] == scores.attrs["score"]
    with pytest.raises(ValueError, match="These scores are steps"):
        analysis.aggregate(scores, "algo", "env", normalize={"pole": (0, 500)})
    filled = analysis.table(scores.fillna({"score": 9}), "env", "algo")
    assert filled.unsure.item().startswith("5.000 [")
    text = command("table", "logs", "return", "--score", "steps-to=475", "--format", "csv")
    rows = list(csv.DictReader(io.StringIO(text)))
    assert [row["center"] for row in rows] == ["3.0", "7.0", ""]
    assert rows[0]["score"] == scores.attrs["score"]


def test_a_report_of_steps_keeps_the_metric_s_scale_for_its_curves(command, monkeypatch):
    from rllog.analysis._report import report

    race()
    charts, draw = [], report.draw_chart
    monkeypatch.setattr(report, "draw_chart", lambda chart: charts.append(chart) or draw(chart))
    Path("s.csv").write_text("pole,0,1000\n")
    flags = "--task", "env", "--score", "steps-to=475", "--normalize", "s.csv", "--smooth", "1"
    assert command("report", "logs", "return", *flags, "-o", "paper").startswith("Wrote")
    assert charts[-1].panels[0][1][0].extent == (0, 0.5)
    assert "fast beats slow" in Path("paper/index.html").read_text()
    assert "the first step at which" in Path("paper/table.tex").read_text()


@pytest.mark.parametrize(
    ("score", "message"),
    [
        ("bets", "Did you mean 'best'"),
        ("steps_to=4", "steps-to=VALUE"),
        ("steps-to", "Give the value to reach"),
        ("steps-to=nan", "Give the value to reach"),
        (3, "Available: best, final, mean"),
    ],
)
def test_a_bad_score(score, message):
    make_run("a", [1])
    with pytest.raises(ValueError, match=message):
        scored(score)
