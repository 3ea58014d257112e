"""What a comparison makes of a run's tags, of Hydra's choices, and of amendments."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from experiments import command as command
from experiments import make_run

import rllog
from rllog import analysis
from rllog._store.annotations import change_annotations
from rllog.analysis._comparison import Comparison
from rllog.analysis._figures.chart import make_chart

pytestmark = pytest.mark.extra


def exclude(run, *notes):
    change_annotations(Path("logs", run), ["exclude"], [], notes)


def scored(name="return", *arguments, **options):
    scores = analysis.scores("logs", name, *arguments, **options)
    return dict(zip(scores.run, scores.score))


def test_every_output_leaves_an_excluded_run_out_and_says_so(command, warned):
    for seed, value in enumerate((1, 3, 1000)):
        make_run(f"seed{seed}", [0] + [value] * 9, seed=seed, gpu_type="b" if seed == 2 else "a")
    exclude("seed2", "bad <GPU>")
    assert scored() == {"seed0": 1, "seed1": 3}
    assert rllog.compare("logs", "return").center.max() == 2
    assert set(warned) == {"rllog: 1 run excluded: seed2."}
    for name, *flags in (["rank"], ["table"], ["table", "--format=latex"], ["plot"]):
        text = command(name, "logs", "return", *flags)
        assert "1 run excluded" in text and "gpu_type" not in text and "GPU" not in text
    assert ",seed2," in command("table", "logs", "return", "--format=csv")
    command("report", "logs", "return", "-o", "paper")
    listed = Path("paper/index.html").read_text().split("<h2>Excluded</h2>")[1]
    assert "<td>seed2</td><td>bad &lt;GPU&gt;</td>" in listed


def test_an_excluded_run_neither_cuts_others_short_nor_replaces_its_twin():
    make_run("short", [9] * 5, lr=1, seed=0)
    make_run("bad", [9] * 200, lr=2, seed=0)
    make_run("again", range(100), lr=2, seed=0)
    exclude("short")
    exclude("bad")
    assert scored(last=1) == {"again": 99}


def test_the_tag_on_any_folder_excludes_the_run():
    make_run("a", [1], seed=0)
    make_run("b", [2], seed=1)
    shutil.copytree("logs/a", "logs/copy")
    exclude("a")
    assert scored() == {"b": 2}
    make_run("lacking", [1], metric="loss")
    exclude("b")
    with pytest.raises(ValueError, match="Every run with values of return has the tag exclude"):
        scored()


def job(choices, /, **hparams):
    folder = make_run("run", [1], **hparams)
    if choices:
        (folder / ".hydra").mkdir()
        content = {"hydra": {"runtime": {"choices": choices}}}
        (folder / ".hydra/hydra.yaml").write_text(json.dumps(content))


def groups(*arguments, **options):
    comparison = Comparison(rllog.read_runs("logs"), "return", *arguments, **options)
    return {method.label: len(method.members) for method in comparison.methods}


def test_a_choice_is_a_key_and_the_best_label():
    for seed in range(2):
        for env in ("ant", "pong"):
            for algo, lr in (("ppo", 0.1), ("sac", 0.2)):
                sections = {"algo": {"kind": f"pkg.{algo}", "lr": lr}, "env": {"id": env.upper()}}
                job({"algo": algo, "env": env}, **sections, seed=seed)
    assert groups("algo", task="env") == groups(panel="env") == {"ppo": 4, "sac": 4}
    assert groups(finds_tasks=True) == {"ppo": 4, "sac": 4}
    assert groups(pool="algo") == {"ant": 4, "pong": 4}
    assert list(analysis.rank("logs", "return"))[:2] == ["algo", "center"]


def test_an_hparam_wins_over_a_choice_of_its_name():
    job({"algo": "default"}, algo="ppo", seed=0)
    job({"algo": "other"}, algo="ppo", seed=1)
    assert groups("algo") == {"ppo": 2}


def test_a_choice_that_no_hparam_shows_still_keeps_runs_apart():
    job({"algo": "ppo"}, seed=0)
    job({"algo": "sac"}, seed=0)
    assert groups() == {"ppo": 1, "sac": 1}


def test_a_choice_of_where_a_run_ran_or_who_was_told_splits_no_seeds():
    job({"logger": "csv", "machine": "laptop"}, machine={"device": "cpu", "threads": 1}, seed=0)
    job({"logger": "wandb", "machine": "node"}, machine={"device": "cuda", "threads": 1}, seed=1)
    assert groups() == {"": 2}
    assert groups("machine") == {"laptop": 1, "node": 1}


def test_a_run_without_known_choices_joins_the_seeds_that_are_configured_as_it_is():
    job({"algo": "ppo"}, algo={"clip": 0.2, "lr": 1}, seed=0)
    job(None, algo={"clip": 0.2, "lr": 1}, seed=1)
    assert (groups(), groups("algo")) == ({"": 2}, {"ppo": 2})
    job({"algo": "sac"}, algo={"tau": 0.1, "lr": 1}, seed=0)
    assert groups() == groups("algo") == {"ppo": 2, "sac": 1}
    job(None, algo={"clip": 0.2, "lr": 2}, seed=2)
    assert groups(pool="algo.lr") == {"ppo": 3, "sac": 1}
    assert sorted(groups().values()) == [1, 1, 2]


def amend(run, name, points):
    with rllog.amend(f"logs/{run}") as log:
        for step, value in points.items():
            log.log_scalar(name, value, step)


def test_a_test_score_at_each_run_s_own_step_is_never_cut(command, warned):
    steps = {"a0": 3, "a1": 10, "b0": 60, "b1": 99}
    for run, step in steps.items():
        make_run(run, range(100), algo=run[0], env="pong", seed=int(run[1]))
        amend(run, "test/return", {step: step})
    for score in ("final", "best", "mean"):
        assert scored("test/return", score=score) == steps
    assert warned == []
    assert command("report", "logs", "test/return", "--task=env", "-o", "paper").startswith("Wrote")
    assert not list(Path("paper").glob("*curve*"))
    assert "4 of 4 runs have a score" in Path("paper/index.html").read_text()


def test_amendments_replace_nothing_and_no_attempt_replaces_them():
    make_run("a", [1, 2, 3, 4], [0, 10, 20, 30])
    amend("a", "return", {5: 50, 15: 150})
    assert rllog.compare("logs", "return").center.tolist() == [1, 50, 2, 150, 3, 4]
    with rllog.set_adapter("csv", "a", resume=True) as run:
        run.log_metrics({"return": [7, 8]}, [10, 20])
    assert rllog.compare("logs", "return").center.tolist() == [1, 50, 7, 150, 8]
    shutil.copytree("logs/a", "logs/copy")
    amend("copy", "return", {15: 250})
    assert rllog.compare("logs", "return").center.tolist() == [1, 50, 7, 200, 8]


def test_an_amendment_is_no_further_training(warned):
    for algo in "ab":
        for seed in range(3):
            make_run(f"{algo}{seed}", [seed] * 100, algo=algo, seed=seed)
    amend("a0", "return", {150: 7})
    assert (scored()["a0"], warned) == (7, [])
    chart = make_chart(Comparison(rllog.read_runs("logs"), "return"))
    assert (chart.note, chart.panels[0][1][0].x[-1]) == ("mean, 95% CI", 99)


def test_an_amendment_has_the_time_at_which_training_was_at_its_step():
    make_run("a", [1, 2, 3], [0, 10, 20])
    amend("a", "return", {15: 9})
    (run,) = Comparison(rllog.read_runs("logs"), "return").runs
    assert run.points.values.tolist() == [1, 2, 9, 3]
    assert (np.diff(run.points.wall_times) >= 0).all()
