"""What the viewer's server answers: the same numbers as `analysis`, also as the runs change."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import contents, python, script, wait_until
from view.browsers import View
from view.sweeps import HOSTILE, SPIKE_STEP, SPIKY, write_run, write_sweep

import rllog
from rllog import analysis

pytestmark = pytest.mark.extra


@pytest.fixture(scope="module")
def sweep(tmp_path_factory):
    return write_sweep(tmp_path_factory.mktemp("sweep"))


@pytest.fixture(scope="module")
def view(sweep):
    before = contents(sweep)
    with View(sweep) as server:
        yield server
    assert contents(sweep) == before


def labels(parts):
    return [part["label"] for part in parts]


def fresh(view, topic="sweep", **question):
    view.ask("pulse")
    return view.ask(topic, **question)


def test_with_no_flags_seeds_are_grouped_and_each_task_has_a_panel(view):
    answer = view.ask("sweep")
    assert labels(answer["groups"]) == ["ppo", "sac"]
    assert labels(answer["panels"]) == ["Ant", "Hopper"]
    assert [one["name"] for one in answer["metrics"]] == [
        "eval/return",
        "train/return",
        "train/loss",
    ]
    assert answer["keys"] == ["algo", "env", "seed"] and answer["notices"] == []


@pytest.mark.parametrize(
    ("question", "groups", "panels"),
    [
        ({"by": ["env"]}, ["Ant, ppo", "Ant, sac", "Hopper, ppo", "Hopper, sac"], [""]),
        ({"task": [], "pool": ["env"]}, ["ppo", "sac"], [""]),
        ({"pool": ["algo"], "where": ["env=Ant"]}, ["all runs"], [""]),
        ({"by": ["(?P<run>.+)"], "where": ["name=*sac/2"]}, ["Ant/sac/2", "Hopper/sac/2"], None),
    ],
)
def test_other_groupings(view, question, groups, panels):
    answer = view.ask("sweep", **question)
    assert labels(answer["groups"]) == groups
    assert labels(answer["panels"]) == (panels or ["Ant", "Hopper"])


@pytest.mark.parametrize("metric", ["eval/return", "train/return", "train/loss"])
@pytest.mark.parametrize(
    ("stat", "band", "smooth"), [("mean", "ci", 1), ("median", "range", "5%"), ("iqm", "std", 7)]
)
def test_lines_equal_those_of_compare(view, sweep, metric, stat, band, smooth):
    table = rllog.compare(sweep, metric, ["algo", "env"], stat, band, smooth=smooth)
    lines = view.ask("curves", metric=metric, stat=stat, band=band, smooth=str(smooth))["lines"]
    assert len(lines) == 4
    for line in lines:
        env, algo, _ = line["runs"][0].split("/")
        own = table[(table.algo == algo) & (table.env == env)]
        shared, ours, theirs = np.intersect1d(line["x"], own.step, return_indices=True)
        assert len(shared) >= 10
        for key, column in {"y": "center", "low": "low", "high": "high", "n": "n"}.items():
            assert np.array(line[key])[ours].tolist() == own[column].iloc[theirs].tolist()


def test_the_ranking_equals_that_of_rank(view, sweep):
    table = analysis.rank(sweep, "eval/return", score="best")
    rows = view.ask("ranking", metric="eval/return", score="best")["rows"]
    found = [[*row["values"], row["center"], row["low"], row["high"], row["n"]] for row in rows]
    assert found == table.values.tolist() and found[0][0] == "sac"


@pytest.mark.parametrize(
    "question", [{}, {"stat": "median"}, {"smooth": "20%"}, {"x": "eval/return"}]
)
def test_no_average_hides_a_spike(view, question):
    lines = view.ask("curves", metric="train/loss", **question)["lines"]
    marks = [(mark["kind"], mark["run"], mark["step"]) for line in lines for mark in line["marks"]]
    assert marks == [("spike", SPIKY, SPIKE_STEP)]
    assert max(line["range"][1] for line in lines) < 2


def test_zooming_ends_at_the_points_themselves(view, sweep):
    steps, values, _ = rllog.read_run(sweep / SPIKY).scalars("train/loss")
    zoom = [SPIKE_STEP - 1000, SPIKE_STEP + 1000]
    (line,) = view.ask("curves", metric="train/loss", zoom=zoom, runs=[SPIKY])["singles"]
    inside = (steps >= zoom[0]) & (steps <= zoom[1])
    assert (line["x"], line["y"]) == (steps[inside].tolist(), values[inside].tolist())
    assert line["range"][1] == values.max()


@pytest.mark.parametrize("zoom", [[-9, -1], [1e9, 2e9], [0.1, 0.2], [-1e300, 1e300]])
@pytest.mark.parametrize("x", ["step", "time", "train/return"])
def test_any_zoom_on_any_axis(view, zoom, x):
    answer = view.ask("curves", metric="train/loss", zoom=zoom, x=x, runs=[SPIKY])
    assert len(answer["lines"]) == 4 and len(answer["singles"]) == 1


@pytest.mark.parametrize(
    ("topic", "question", "message"),
    [
        ("curves", {"metric": "train/los"}, "Did you mean 'train/loss'"),
        ("curves", {"metric": "train/loss", "smooth": "0"}, "The smoothing is"),
        ("curves", {"metric": "train/loss", "zoom": [2, 1]}, "two rising numbers"),
        ("curves", {"metric": 5}, "should be text"),
        ("ranking", {"metric": "train/loss", "score": "luck"}, "Available: best"),
        ("story", {"runs": ["../other"]}, "There is no run '../other'"),
        ("table", [], "is a JSON object"),
        ("nonsense", {}, "no topic"),
    ],
)
def test_a_bad_question_is_told_why(view, topic, question, message):
    response = view.post(topic, question)
    assert response.status_code == 400 and message in response.text


def test_the_story_is_that_of_show(view, sweep):
    for runs in [SPIKY], [SPIKY, "Ant/sac/0"]:
        shown = python("-m", "rllog", "show", *(sweep / run for run in runs)).stdout
        sections = view.ask("story", runs=runs)["sections"]
        lines = ["".join(text for text, _ in line) for one in sections for line in one["lines"]]
        timeless = [line for line in lines if "last record" not in line and "Hydra" not in line]
        assert len(timeless) > 8 and set(timeless) <= set(shown.splitlines())


def test_the_command_runs_whatever_things_are_called():
    metric = f"-{HOSTILE}"
    for seed in range(2):
        with rllog.set_adapter("csv", f"s{seed}", log_dir="my $logs") as run:
            run.log_hparams({"seed": seed, "a b": f"x\x1b{seed}"})
            run.log_metrics({metric: np.arange(9.0)}, np.arange(9))
    with View("my $logs") as view:
        question = {"by": ["a b"], "where": ["a b=x\x1b*"], "stat": "iqm", "smooth": "3"}
        command = view.ask("command", metric=metric, **question)["command"]
    assert command.isprintable()
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    subprocess.run(["bash", "-c", command], check=True, env={**os.environ, "PATH": path})
    assert [file.suffix for file in Path().iterdir() if file.is_file()] == [".pdf"]


def test_runs_that_go_on_where_their_group_ends_are_drawn():
    write_run("long", {"seed": 0}, range(100))
    write_run("diverged", {"seed": 1}, range(100), lambda step: step if step < 40 else np.nan)
    write_run("stillborn", {"seed": 3}, [-50])
    write_run("gappy", {"seed": 2}, [*range(50), *range(80, 100)])
    with View("logs") as view:
        answer = view.ask("curves", metric="return", smooth="1")
    (line,) = answer["lines"]
    assert max(x for x, y in zip(line["x"], line["y"]) if y is not None) == 39
    parts = {part["run"]: part["y"] for part in line["parts"]}
    assert parts["stillborn"] == [-50] and parts["long"] == list(range(39, 100))
    assert parts["gappy"] == [*range(39, 50), None, *range(80, 100)]
    assert {(mark["run"], mark["kind"], mark["x"]) for mark in line["marks"]} == {
        ("diverged", "diverged", 40),
        ("gappy", "gap", 49),
    }
    assert answer["notes"][0].startswith("1 run diverged: diverged")


def test_twins_copies_and_excluded_runs_count_as_in_a_paper():
    for seed in range(3):
        write_run(f"s{seed}", {"seed": seed}, value=lambda step, seed=seed: step * seed)
    write_run("relaunched", {"seed": 0}, range(5))
    shutil.copytree("logs/s1", "logs/copy")
    rllog.annotate("logs/s2", tags=["exclude"])
    with View("logs") as view:
        answer = view.ask("curves", metric="return", smooth="1", runs=["s2"])
        assert answer["lines"][0]["y"] == rllog.compare("logs", "return").center.tolist()
        assert set(answer["lines"][0]["n"]) == {2} and answer["singles"][0]["y"][-1] == 58
        assert [row["tags"] for row in view.ask("table")["rows"]][-1] == ["exclude"]
        alone = view.ask("sweep", where=["name=s2"])
        assert alone["runs"] == ["s2"] and not alone["error"] and alone["metrics"]


def test_other_tools_runs_without_hparams_are_not_averaged():
    for name in ("ppo_1", "dqn_1"):
        Path("logs", name).mkdir(parents=True)
        Path("logs", name, "progress.csv").write_text("step,reward\n1,2\n2,3\n")
    Path("seeds.csv").write_text("step,reward,seed\n1,2,0\n2,3,0\n1,4,1\n2,5,1\n")
    with View("logs") as view:
        assert labels(view.ask("sweep")["groups"]) == ["dqn_1", "ppo_1"]
        assert "--by '(?P<run>.+)'" in view.ask("command", metric="reward")["command"]
        assert view.ask("story", runs=["ppo_1"])["sections"][-1]["title"] == "Metrics"
    with View("seeds.csv") as view:
        assert view.ask("curves", metric="reward")["lines"][0]["y"] == [3, 4]


def test_a_table_whose_step_column_must_be_named():
    Path("logs/theirs").mkdir(parents=True)
    Path("logs/theirs/progress.csv").write_text("lap,gain\n3,0.5\n7,1.5\n")
    with View("logs", "--step", "lap") as view:
        (line,) = view.ask("curves", metric="gain")["lines"]
        assert (line["x"], line["y"]) == ([3, 7], [0.5, 1.5])
        assert "--step lap" in view.ask("command", metric="gain")["command"]


def test_it_follows_a_kill_an_amendment_and_a_new_launch():
    Path("logs").mkdir()
    source = """
        import sys, rllog
        run = rllog.set_adapter("csv", "deep/down/run")
        run.log_scalar("return", 1, 1)
        sys.stdin.read()
    """
    with View("logs") as view:
        assert view.ask("sweep")["runs"] == []
        with subprocess.Popen([sys.executable, script(source)], stdin=subprocess.PIPE) as job:
            wait_until(lambda: fresh(view)["metrics"] and fresh(view)["statuses"] == {"running": 1})
            job.kill()
        wait_until(lambda: fresh(view)["statuses"] == {"killed": 1})
        with rllog.amend("logs/deep/down/run") as log:
            log.log_scalar("test/score", 7, 1)
            log.log_text("verdict", "fine", 1)
        wait_until(lambda: len(fresh(view)["metrics"]) == 2)
        assert view.ask("curves", metric="test/score")["lines"][0]["y"] == [7]
        (series,) = wait_until(lambda: fresh(view, "media", run="deep/down/run")["series"])
        assert view.ask("text", id=series["items"][0]["id"]) == {"text": "fine"}
        shutil.rmtree("logs")
        wait_until(lambda: "does not exist" in "".join(fresh(view)["notices"]))
        write_run("deep/down/run", steps=[5])
        wait_until(lambda: fresh(view)["statuses"] == {"finished": 1} and fresh(view)["metrics"])
        wait_until(lambda: fresh(view, "curves", metric="return")["lines"][0]["y"] == [5])


def test_a_copy_that_lost_its_files_times_is_listed_as_the_original():
    with rllog.set_adapter("csv", "run") as run:
        run.log_metrics({"return": np.arange(150_000) / 7}, np.arange(150_000))
    shutil.copytree("logs/run", "logs/copy", copy_function=shutil.copyfile)
    with View("logs") as view:
        copy, original = view.ask("table")["rows"]
    assert copy["cells"] == original["cells"] and copy["cells"][-1][1] == 149_999 / 7
