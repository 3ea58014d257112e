"""From runs to a comparison: which runs are seeds, which runs count, and which points."""

import csv
import io
import json
import math
import os
import shutil
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from experiments import command as command
from experiments import make_run
from tensorboard.compat.proto.event_pb2 import Event

import rllog
from rllog import analysis
from rllog._tfevents.framing import frame

pytestmark = pytest.mark.extra


def scored(*arguments, **options):
    scores = analysis.scores("logs", "return", *arguments, **options)
    return dict(zip(scores.run, scores.score))


def cells(command, *flags):
    return list(
        csv.DictReader(io.StringIO(command("table", "logs", "return", "--format=csv", *flags)))
    )


def crash(name, values, **hparams):
    with suppress(MemoryError), rllog.set_adapter("csv", name) as run:
        run.log_hparams(hparams)
        run.log_series("return", values)
        raise MemoryError


def own_section(**settings):
    return {"logger": {"_target_": "rllog.set_adapter", **settings}}


@pytest.mark.parametrize(
    ("first", "second", "added"),
    [
        ({"env": "pong"}, {"env": "qbert"}, ["env"]),
        ({"env": "pong-v1"}, {"env": "pong-v0"}, ["env"]),
        ({}, {"clip": 0.2}, ["clip"]),
        ({"sizes": [64]}, {"sizes": [64, 64]}, ["sizes"]),
        ({"seed_steps": 100}, {"seed_steps": 5000}, ["seed_steps"]),
        ({"lr": 0.1}, {"lr": "0.1→0.3"}, ["lr"]),
        ({"lr": 0.3}, {"lr": "0.1→0.3"}, ["lr"]),
        ({"tau": 1, "loss": "huber"}, {"beta": 2, "loss": "mse"}, ["loss"]),
        ({"lr": "0.1→0.3"}, {"lr": "0.1→0.3"}, []),
        ({"job_id": 7, "dist": {"port": 80}}, {"job_id": "8→9", "dist": {"port": "81→82"}}, []),
        ({"log_dir": "a", "device": "cuda:0"}, {"log_dir": "b", "device": "cuda:1"}, []),
        ({"tag": "v1_s0"}, {"tag": "v1_s1"}, []),
        ({"tag": "ppo_2025-01-02_10-30-00"}, {"tag": "ppo_2025-01-03_08-00-59"}, []),
        ({"tag": "a_20250102-1030"}, {"tag": "a_20250102-1031→a_20250103-0800"}, []),
        ({"tag": "a_20250102-1030"}, {"tag": "a_20250102-1031→b_20250103-0800"}, ["tag"]),
        (own_section(csv_copy=True), own_section(csv_copy=False, exp_name="b"), []),
    ],
)
def test_only_seeds_are_averaged(first, second, added, warned):
    make_run("a", [1], algo="ppo", seed=0, **first)
    make_run("b", [3], algo="ppo", seed=1, **second)
    for by in ("algo", None):
        table = rllog.compare("logs", "return", by)
        assert list(table)[bool(by) : -5] == added
        assert sorted(table.center) == ([1, 3] if added else [2])
    assert warned == []


def test_a_name_with_the_seed_in_it_tells_settings_apart_but_not_seeds():
    for algo in ("dqn", "ppo"):
        for seed in range(2):
            make_run("run", [seed], tag=f"{algo}_s{seed}", seed=seed)
    table = rllog.compare("logs", "return")
    assert dict(zip(table.tag, table.n)) == {"dqn_s*": 2, "ppo_s*": 2}


@pytest.mark.parametrize("key", ["model_path", "ckpt_path"])
@pytest.mark.parametrize(
    ("paths", "seeds", "sizes"),
    [
        ([None, None, "pretrained", "pretrained"], [0, 1, 0, 1], [2, 2]),
        (["small", "small", "large", "large"], [None] * 4, [2, 2]),
        (["monday", "monday", "friday", "friday"], [0, 1, 1, 2], [4]),
        (["job17", "job18", "job19"], [0, 1, 2], [3]),
        (["job17", "job18", "job19"], [None] * 3, [3]),
        (["home", "home", "scratch", "scratch"], [0, 1, 2, 3], [4]),
        ([None, "null→last", "null→last"], [0, 1, 2], [3]),
    ],
)
def test_weights_to_begin_with_are_a_setting_and_a_place_to_save_is_none(key, paths, seeds, sizes):
    for value, (path, seed) in enumerate(zip(paths, seeds)):
        make_run("run", [value], seed=seed, **{key: path})
    assert rllog.compare("logs", "return").n.tolist() == sizes


def test_a_place_to_save_is_no_setting_where_another_method_has_the_same_seeds():
    for algo in ("dqn", "ppo"):
        for seed in range(4):
            make_run("run", [seed], algo=algo, seed=seed, ckpt_path=f"{algo}/day{seed // 2}")
    assert rllog.compare("logs", "return").n.tolist() == [4, 4]


def test_pool_merges_on_purpose():
    for lr in (0.1, 0.2):
        for clip in (1, 2):
            make_run("run", [clip], optimizer={"lr": lr}, clip=clip, seed=0)
    for pool in ("optimizer.lr", "optimizer", ["*.lr"]):
        table = rllog.compare("logs", "return", pool=pool)
        assert (table["clip"].tolist(), table.n.tolist()) == ([1, 2], [2, 2])
    assert rllog.compare("logs", "return", pool="*").n.tolist() == [4]


def test_a_method_may_be_tuned_for_each_task_while_another_is_swept(command):
    settings = [("dqn", "pong", 1), ("dqn", "qbert", 2)]
    settings += [("ppo", env, lr) for env in ("pong", "qbert") for lr in (1, 2)]
    for algo, env, lr in settings:
        make_run("run", [lr], algo=algo, env=env, lr=lr)
    table = analysis.table(analysis.scores("logs", "return", "algo"), None, "algo")
    assert (list(table), list(table.index)) == (
        ["dqn", "ppo, lr = 1", "ppo, lr = 2"],
        ["pong", "qbert"],
    )
    assert command("table", "logs", "return", "--by", "algo").split()[:3] == ["env", "dqn", "ppo,"]


def test_a_relaunch_replaces_its_unfinished_twin(command):
    crash("new/0", [1] * 10, algo="new", seed=0)
    for algo, value in (("new", 10), ("old", 9)):
        for seed in range(2):
            make_run(f"{algo}/{seed}", [value + seed / 100] * 100, algo=algo, seed=seed)
    new, old = cells(command)
    assert (float(new["center"]), new["n"], new["left_out"]) == (
        pytest.approx(10.005),
        "2",
        "new/0",
    )
    assert (new["best"], old["best"], new["flagged"]) == ("true", "false", "false")
    for form in ("text", "markdown", "latex"):
        assert "unfinished twin of new/0" in command("table", "logs", "return", "--format", form)
    assert "1 run left out" in command("plot", "logs", "return")


def test_twins_of_every_kind():
    crash("twice_a", [1] * 10, seed=0)
    crash("twice_b", [2] * 100, seed=0)
    make_run("same_a", [3] * 100, seed=1)
    make_run("same_b", [3] * 100, seed=1)
    make_run("noisy_a", [4] * 100, seed=2)
    make_run("noisy_b", [5] * 100, seed=2)
    crash("other_setting", [6] * 100, seed=2, lr=1)
    assert list(scored(pool="lr")) == ["noisy_a", "noisy_b", "other_setting", "same_a", "twice_b"]
    problems = analysis.scores("logs", "return").attrs["problems"]
    assert problems["noisy_b"] == "with a repeated seed (as noisy_a)"


def test_of_launches_that_all_crashed_only_the_furthest_counts():
    crash("first", [1] * 60, seed=0)
    crash("second", [2] * 62, seed=0)
    assert list(scored()) == ["second"]


@pytest.mark.parametrize(("usual_length", "counted"), [(50, "finished"), (70, "crashed")])
def test_a_finished_twin_counts_if_it_is_as_long_as_the_other_seeds(usual_length, counted):
    crash("crashed", [1] * 70, seed=0)
    make_run("finished", [2] * 50, seed=0)
    make_run("other", [3] * usual_length, seed=1)
    assert list(scored()) == [counted, "other"]


@pytest.mark.parametrize("lengths", [[90], [90, 90], [90, 2]])
def test_a_short_trial_does_not_displace_the_real_run_of_its_seed(lengths):
    make_run("trial", [1] * 3, seed=0)
    for seed, length in enumerate(lengths):
        crash(f"real{seed}", [2] * length, seed=seed)
    assert list(scored()) == [f"real{seed}" for seed in range(len(lengths))]


def test_a_short_trial_is_left_out_of_the_test_scores_too():
    for name, length in (("trial", 3), ("real", 90)):
        with rllog.amend(make_run(name, [1] * length, seed=0)) as log:
            log.log_scalar("test/return", length, 1)
    assert analysis.scores("logs", "test/return").run.tolist() == ["real"]


def test_runs_that_share_only_the_seed_of_their_evaluation_are_no_twins():
    crash("a", [1] * 50, seed=None, eval_seed=42)
    make_run("b", [2] * 100, seed=None, eval_seed=42)
    assert list(scored()) == ["a", "b"]


def test_a_run_that_exited_is_judged_by_its_steps():
    for name, seed, length in (("stub", 0, 10), ("whole", 0, 100), ("short", 1, 50)):
        info = make_run(name, [1] * length, seed=seed) / "run.json"
        info.write_text(json.dumps(json.loads(info.read_text()) | {"status": "exited"}))
    assert analysis.scores("logs", "return").attrs["problems"] == {
        "short": "stopped early (at step 49 of 99)",
        "stub": "left out (an unfinished twin of whole)",
    }


def test_folders_with_one_id_are_one_run():
    with rllog.set_adapter("csv", "ppo") as run:
        for step in range(100):
            run.log_scalar("return", step, step)
            if step == 49:
                run.flush()
                shutil.copytree("logs/ppo", "logs/backup")
                os.rename("logs/ppo", "logs/renamed")
                run.state_dict()
    assert scored(last="100%") == {"ppo": 49.5}


def test_a_copy_with_other_settings_is_a_run_of_its_own():
    shutil.copytree(make_run("a", [1], lr=0.1), "logs/b")
    Path("logs/b/hparams.json").write_text('{"lr": 0.2}')
    assert list(scored()) == ["a", "b"]


def test_values_at_one_step_are_averaged():
    make_run("a", [100, 200, 300, 1000] * 2, [10] * 4 + [20] * 4)
    assert scored() == scored(last=1) == {"a": 400}
    assert rllog.compare("logs", "return").center.tolist() == [400, 400]


def write_attempts(attempts):
    for value, steps in enumerate(attempts):
        with rllog.SummaryWriter("logs/a") as writer:
            for step in steps:
                writer.add_scalar("return", value, step)


def write_event_files(attempts, seconds_apart=1000):
    Path("logs/a").mkdir(parents=True)
    for value, steps in enumerate(attempts):
        summary = {"value": [{"tag": "return", "simple_value": value}]}
        events = [
            Event(step=step, wall_time=1 + value * seconds_apart + place, summary=summary)
            for place, step in enumerate(steps)
        ]
        content = b"".join(frame(event.SerializeToString()) for event in events)
        Path(f"logs/a/events.out.tfevents.{value}").write_bytes(content)


def write_table(attempts):
    Path("logs/a").mkdir(parents=True)
    rows = [f"{step},{value}\n" for value, steps in enumerate(attempts) for step in steps]
    Path("logs/a/progress.csv").write_text("step,return\n" + "".join(rows))


@pytest.mark.parametrize("write", [write_attempts, write_event_files, write_table])
@pytest.mark.parametrize(
    ("later", "expected"),
    [
        (range(30), [1] * 30),
        (range(10, 20), [0] * 10 + [1] * 10),
        (range(30, 40), [0] * 30 + [1] * 10),
        ([0], [0.5] + [0] * 29),
        ([0, 30, 31], [0.5] + [0] * 29 + [1, 1]),
    ],
    ids=["anew", "from a checkpoint", "on", "a lone point", "a lone point, and on"],
)
def test_a_later_attempt_replaces_the_steps_that_it_starts_again(write, later, expected):
    write([range(30), later])
    table = rllog.compare("logs", "return")
    assert table.center.tolist() == expected
    assert ("started again" in str(table.attrs["notes"])) == (
        later[0] in (0, 10) and len(later) > 3
    )


def test_interleaved_workers_replace_nothing():
    write_event_files([range(30), range(30)], seconds_apart=5)
    assert rllog.compare("logs", "return").center.tolist() == [0.5] * 30
    make_run("b", [0, 0, 1, 1] * 2, [0, 1, 0, 1, 2, 3, 2, 3])
    assert rllog.compare("logs/b", "return").center.tolist() == [0.5] * 4


def train(algo, env, end, slope):
    steps = range(0, end + 1, 10)
    make_run(f"{algo}_{env}", [slope * step for step in steps], steps, algo=algo, env=env)


def test_methods_of_unequal_length_are_scored_at_one_step_on_each_task(command):
    train("fast", "pong", 300, 2)
    train("slow", "pong", 1000, 1)
    train("fast", "qbert", 1920, 2)
    train("slow", "qbert", 2000, 1)
    expected = {"fast_pong": 600, "slow_pong": 300, "fast_qbert": 3840, "slow_qbert": 2000}
    assert scored(["algo", "env"], last=1) == scored("algo", task="env", last=1) == expected
    assert scored(last=1, at="end") == expected | {"slow_pong": 1000}
    assert [cell["at"] for cell in cells(command)] == ["300", "300", "", ""]
    text = analysis.table(analysis.scores("logs", "return"), "env", "algo", format="latex")
    assert "at step 300 on pong" in text


def test_a_method_that_diverged_does_not_cut_the_others_short():
    crash("wild", [1, math.nan], algo="wild")
    train("calm", "pong", 1000, 1)
    assert scored(last=1, pool="env")["calm_pong"] == 1000


def test_methods_with_no_step_in_common_are_refused():
    make_run("a", [1], [300], algo="a")
    make_run("b", [2], [1000], algo="b")
    with pytest.raises(ValueError, match="pass at='end'"):
        scored()
    assert scored(at="end") == {"a": 1, "b": 2}


@pytest.mark.parametrize("evidence", ["total_steps", "another scalar", None])
def test_a_long_last_episode_is_no_early_stop(command, evidence):
    total = 6144 if evidence == "total_steps" else None
    for seed, ends in enumerate((range(200, 5305, 464), range(204, 6125, 80))):
        with rllog.set_adapter("csv", "run", total_steps=total) as run:
            run.log_hparams({"seed": seed})
            run.log_metrics({"return": [1] * len(ends)}, step=list(ends))
            run.log_scalar("loss", 1, 6144 if evidence == "another scalar" else 0)
    assert ("stopped early" in command("table", "logs", "return")) == (evidence is None)
    assert bool(analysis.scores("logs", "return").attrs["problems"]) == (evidence is None)


def test_a_seed_that_overshoots_its_total_makes_no_other_stop_early():
    for seed, end in enumerate((1010, 1100, 700)):
        with rllog.set_adapter("csv", f"seed{seed}", total_steps=1000) as run:
            run.log_hparams({"seed": seed})
            run.log_metrics({"return": [1] * (end // 10)}, step=list(range(10, end + 1, 10)))
    assert list(analysis.scores("logs", "return").attrs["problems"]) == ["seed2"]
    (line,) = analysis.plot(["logs/seed0", "logs/seed1"], "return").axes[0].lines
    assert line.get_xdata()[-1] == 1010


def test_a_loss_that_counts_updates_does_not_say_how_far_a_run_trained():
    for algo, end, updates in (("redq", 600, 1100), ("sac", 1000, 950)):
        with rllog.set_adapter("csv", algo) as run:
            run.log_hparams({"algo": algo})
            run.log_metrics({"return": [*range(0, end + 1, 10)]}, step=[*range(0, end + 1, 10)])
            run.log_scalar("loss", 1, updates)
    assert scored(last=1) == {"redq": 600, "sac": 600}


@pytest.mark.parametrize("in_a_visit", [True, False])
def test_a_test_of_the_best_checkpoint_does_not_say_how_far_a_run_trained(in_a_visit):
    model, best_steps = {"weights": np.zeros(1)}, {"a0": 20, "a1": 30, "b0": 20, "b1": 100}
    for name, best in best_steps.items():
        run = rllog.set_adapter("csv", name)
        run.log_hparams({"algo": name[0], "seed": int(name[1])})
        for step in range(10, 101, 10):
            run.log_scalar("loss", 1, step)
            run.save_model(model, step, keep=1, score=float(step == best))
        if in_a_visit:
            run.close()
            run = rllog.set_adapter("csv", name, resume=True)
        run.log_scalar("return", best, run.load_model(model, "best"))
        run.close()
    assert scored() == best_steps
    assert analysis.scores("logs", "return").attrs["notes"] == []


def test_a_name_with_the_task_in_it_does_not_name_the_method():
    for env in ("pong", "qbert"):
        for lr in (0.1, 0.3):
            make_run("run", [lr], exp_name=f"ppo_{env}_lr{lr}", env=env, lr=lr)
    assert analysis.rank("logs", "return", normalize=None).lr.tolist() == [0.3, 0.1]


def test_an_agent_that_stops_failing_cuts_no_other_short():
    for algo, end in (("solver", 8000), ("other", 10_000)):
        with rllog.set_adapter("csv", algo) as run:
            ends = [step for step in range(0, end + 1, 10) if step % 100 in (0, 10, 40)]
            run.log_hparams({"algo": algo})
            run.log_metrics({"return": ends}, step=ends)
            run.log_scalar("loss", 1, 10_000)
    assert scored(last=1) == {"solver": 8000, "other": 10_000}


def test_a_curve_that_begins_after_loading_the_best_checkpoint_is_trainings():
    for algo, end in (("short", 60), ("long", 100)):
        with rllog.set_adapter("csv", algo) as run:
            run.log_hparams({"algo": algo})
            run.log_scalar("offline/loss", 1, 0)
            run.save_model(model := {"n": 0}, 0, score=1)
            run.load_model(model, "best")
            run.log_metrics({"return": [*range(end + 1)]}, step=[*range(end + 1)])
    assert scored(last=1) == {"short": 60, "long": 60}


def test_the_writers_of_two_phases_are_no_seeds():
    for seed in range(2):
        for value, phase in enumerate(("train", "eval")):
            with rllog.SummaryWriter(f"logs/seed{seed}/{phase}") as writer:
                writer.add_scalar("return", 10 * value + seed, 0)
    for by in (None, "phase"):
        table = rllog.compare("logs", "return", by)
        assert dict(zip(table.phase, table.center)) == {"train": 0.5, "eval": 10.5}
