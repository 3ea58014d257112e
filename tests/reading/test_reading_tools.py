"""Tools that have files or a layout of their own, and folders that are parts of one run."""

import gzip
import json
import pickle
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.summary.writer.record_writer import RecordWriter
from test_reading import points
from test_reading_tables import all_points, write

import rllog
from rllog._reading.stored_run import read_found


def events(folder, **values):
    """An event file with each value at step 1."""
    Path(folder).mkdir(parents=True, exist_ok=True)
    with open(Path(folder, "events.out.tfevents.1"), "wb") as file:
        for tag, value in values.items():
            event = Event(step=1, summary={"value": [{"tag": tag, "simple_value": value}]})
            RecordWriter(file).write(event.SerializeToString())


def only_run(root="."):
    """The one run below `root`. Reading one of its names must give the same points and names."""
    (run,) = rllog.read_runs(root)
    np.testing.assert_equal(points(rllog.read_run(run.path)), points(run))
    for name in run.names:
        (partial,) = read_found(root, iter, names=[name])
        assert partial.names == run.names
        np.testing.assert_equal(partial.scalars(name), run.scalars(name))
    return run


def test_acme(warned):
    actors = "actor_steps,r\n100,1\nactor_steps,evaluator_steps,r\n200,50,2\n300,3\n"
    write({"a/logs/actor/logs.csv": actors, "a/logs/learner/logs.csv": "loss,learner_steps\n9,4\n"})
    write({"a/logs/evaluator/logs.csv": "actor_steps,r\n300,7\n"})
    expected = {
        "actor/r": [(100, 1), (200, 2), (300, 3)],
        "actor/evaluator_steps": [(200, 50)],
        "evaluator/r": [(300, 7)],
        "learner/loss": [(4, 9)],
    }
    assert (only_run().name, points(only_run()), warned) == ("a", expected, [])
    assert points(only_run("a/logs")) == expected
    assert points(rllog.read_run("a/logs/evaluator")) == {"r": [(300, 7)]}


def test_other_folders_with_a_logs_csv_are_not_acmes():
    write({f"logs/{name}/logs.csv": "steps,r\n1,2\n" for name in ("ppo", "sac")})
    assert list(all_points()) == ["logs/ppo", "logs/sac"]


def test_dvclive(warned):
    root = "dvclive/plots/metrics"
    write({f"{root}/train/loss.tsv": "timestamp\tstep\tloss\n1700000000500\t0\t1.5\n"})
    write(
        {f"{root}/eval/loss.tsv": "step\tloss\n0\t3\n", f"{root}/epoch.tsv": "step\tepoch\n0\t7\n"}
    )
    write({f"{root}/phase.tsv": "step\tphase\n0\twarm\n", "dvclive/params.yaml": "lr: 1e-3\n"})
    run = only_run()
    assert points(run) == {"train/loss": [(0, 1.5)], "eval/loss": [(0, 3)], "epoch": [(0, 7)]}
    assert (run.name, run.hparams, warned) == ("dvclive", {"lr": 0.001}, [])
    assert run.scalars("train/loss").wall_times.tolist() == [1700000000.5]


def test_sacred(warned):
    wrapped = {"dtype": "float64", "py/object": "numpy.float64", "value": 2.0}
    info = {"r": [1.0, wrapped], "r_T": [100, 200, 300], "note": "text"}
    metrics = {"loss": {"steps": [5], "values": [9], "timestamps": ["1970-01-01T00:01:00"]}}
    write({"1/info.json": json.dumps(info), "1/metrics.json": json.dumps(metrics)})
    write({"1/config.json": '{"seed": 1}', "1/run.json": '{"status": "COMPLETED"}'})
    run = only_run()
    assert points(run) == {"r": [(100, 1), (200, 2)], "loss": [(5, 9)]}
    assert (run.hparams, run.scalars("loss").wall_times.tolist(), warned) == ({"seed": 1}, [60], [])
    write({"1/info.json": json.dumps(info)[:30]})
    assert rllog.read_run("1").names == ["loss"]
    assert "info.json is cut off" in warned[0]
    write({"1/info.json": json.dumps(info | {"r_T": [1]})})
    with pytest.raises(ValueError, match="'r' does not have a step for each value"):
        rllog.read_run("1/info.json")


def test_marl_eval():
    seed = {"absolute_metrics": {"r": [8, 10]}}
    seed |= {f"step_{n}": {"step_count": 10 * n, "r": [n, n + 1]} for n in (10, 2)}
    write({"a/metrics.json": json.dumps({"smac": {"3m": {"ippo": {"seed_4": seed}}}}, indent=2)})
    run = only_run()
    assert points(run) == {"r": [(20, 2.5), (100, 10.5)], "absolute/r": [(100, 9)]}
    assert run.hparams == {"env": "smac", "task": "3m", "algorithm": "ippo", "seed": 4}
    write({"all.json": json.dumps({"smac": {"../3m": {"ippo": {"1": seed, "2": seed}}}})})
    assert [(run.name, run.hparams["seed"]) for run in rllog.read_runs("all.json")] == [
        ("all/smac/_._3m/ippo/1", 1),
        ("all/smac/_._3m/ippo/2", 2),
    ]


def test_sb3s_evaluations_join_the_monitor():
    write({"run/0.monitor.csv": "r,l,t\n1,2,3\n"})
    arrays = {"results": [[1, 3], [5, 7]], "successes": [[True, False], [True, True]]}
    np.savez("run/evaluations.npz", timesteps=[10, 20], **arrays)
    expected = {"eval/mean_reward": [(10, 2), (20, 6)], "eval/success_rate": [(10, 0.5), (20, 1)]}
    assert points(rllog.read_run("run/evaluations.npz")) == expected
    assert points(only_run()) == expected | {"episode/return": [(2, 1)], "episode/length": [(2, 2)]}


def test_sb3s_evaluations_join_the_one_training_beside_them():
    for seed in ("alone", "among_two"):
        events(f"{seed}/PPO_1", **{"eval/mean_reward": 2})
        Path(seed, "results").mkdir()
        np.savez(f"{seed}/results/evaluations.npz", timesteps=[1], results=[[2]], ep_lengths=[[9]])
    events("among_two/PPO_2", r=1)
    expected = {"eval/mean_reward": [(1, 2)], "eval/mean_ep_length": [(1, 9)]}
    assert [points(run) for run in rllog.read_runs("alone")] == [expected]
    assert len(rllog.read_runs("among_two")) == 3
    shutil.copytree("alone/results", "alone/eval_hard")
    assert len(rllog.read_runs("alone")) == 3


def test_evaluations_are_never_unpickled_and_a_torn_file_is_named():
    np.savez("evaluations.npz", timesteps=[1], results=np.array([{}], object))
    with pytest.raises(ValueError, match="can't be read as evaluations: Object arrays"):
        rllog.read_run(".")
    Path("evaluations.npz").write_bytes(Path("evaluations.npz").read_bytes()[:100])
    with pytest.raises(ValueError, match="can't be read as evaluations"):
        rllog.read_run(".")


def test_monitors_for_different_purposes_stay_apart():
    for name in (
        "train_0",
        "train_1",
        "eval",
        "seed1",
        "seed2",
        "lr0.1",
        "lr0.01",
        "a-v1.0",
        "a-v1.1",
    ):
        write({f"{name}.monitor.csv": f"r,l,t\n{len(name)},10,1\n"})
    assert {name: found for name, found in points(only_run()).items() if "return" in name} == {
        "train/episode/return": [(10, 7), (20, 7)],
        "eval/episode/return": [(10, 4)],
        "seed1/episode/return": [(10, 5)],
        "seed2/episode/return": [(10, 5)],
        "a-v/episode/return": [(10, 6), (20, 6)],
        "lr0.1/episode/return": [(10, 5)],
        "lr0.01/episode/return": [(10, 6)],
    }


def test_sample_factory():
    events("doom/.summary/0", r=1)
    write({"doom/config.json": '{"algo": "APPO"}'})
    assert (points(only_run()), only_run().hparams) == ({"r": [(1, 1)]}, {"algo": "APPO"})
    events("doom/.summary/1", r=2)
    assert [(run.name, run.hparams, points(run)) for run in rllog.read_runs(".")] == [
        (f"doom/policy{n}", {"algo": "APPO", "policy": n}, {"r": [(1, n + 1)]}) for n in (0, 1)
    ]


def test_mlflows_file_store(warned):
    for run, stage in (("a", "active"), ("b", "deleted")):
        files = {
            "meta.yaml": f"lifecycle_stage: {stage}\nrun_id: {run}\n",
            "metrics/eval/mean r": "1700000000500 -2.5 36\n1700000001000 nan 72 data 0f\n",
            "params/lr": "0.1",
            "params/api_key": "hunter2hunter2",
            "tags/mlflow.runName": "calm-owl",
            "artifacts/progress.csv": "step,r\n1,2\n",
        }
        write({f"mlruns/1/{run}/{name}": text for name, text in files.items()})
    write({"mlruns/1/meta.yaml": "name: sweep\n"})
    run = only_run()
    assert (run.name, run.names, warned) == ("mlruns/1/a", ["eval/mean r"], [])
    assert run.hparams == {"lr": 0.1, "api_key": "***", "run_name": "calm-owl"}
    expected = [36, 72], [-2.5, np.nan], [1700000000.5, 1700000001]
    np.testing.assert_equal(tuple(run.scalars("eval/mean r")), expected)


def test_the_checkpoints_of_a_hugging_face_trainer_are_one_run():
    history = [{"loss": 2, "step": 9}, {"eval_loss": 3, "step": 9}, {"loss": 1, "step": 10}]
    for step, entries in ((9, history[:2]), (10, history)):
        state = {"log_history": entries, "train_batch_size": 8}
        write({f"out/checkpoint-{step}/trainer_state.json": json.dumps(state)})
    run = only_run()
    assert (run.name, run.hparams) == ("out", {"train_batch_size": 8})
    assert points(run) == {"loss": [(9, 2), (10, 1)], "eval_loss": [(9, 3)]}
    assert points(rllog.read_run("out/checkpoint-9"))["loss"] == [(9, 2)]


def chart(axis, curves, *rows):
    header = [axis, *(curve + end for curve in curves for end in ("", "__MIN", "__MAX"))]
    return "".join(",".join(f'"{cell}"' for cell in row) + "\n" for row in (header, *rows))


def test_wandbs_charts_give_a_run_for_each_line(warned):
    write(
        {
            "r.csv": chart(
                "Step", ["a - 1 - r", "b - r"], [0, 1, 1, 1, 3, 2, 4], [5, *"222", *[""] * 3]
            )
        }
    )
    write({"loss.csv": chart("frames", ["b - _step", "b - loss"], [64, *"000", *"999"])})
    assert all_points() == {
        "a - 1": {"r": [(0, 1), (5, 2)]},
        "b": {"r": [(0, 3)], "r/min": [(0, 2)], "r/max": [(0, 4)], "loss": [(64, 9)]},
    }
    assert (list(all_points("r.csv")), warned) == (["a - 1", "b"], [])
    write({"other.csv": chart("Step", ["b - r", "b - r"], [0, *"777", *"888"])})
    assert {name: found["r"] for name, found in all_points().items() if "r" in found} == {
        "other/b": [(0, 7)],
        "other/b_2": [(0, 8)],
        "r/a - 1": [(0, 1), (5, 2)],
        "r/b": [(0, 3)],
    }


def test_a_wandb_chart_against_time_is_refused():
    write({"r.csv": chart("Relative Time (Process)", ["a - r"], [60, *"111"])})
    with pytest.raises(ValueError, match="no steps on its x axis"):
        rllog.read_run("r.csv")


def test_wandbs_history_is_read_by_the_logged_step():
    write(
        {"a.csv": ",_step,global_step,r,_timestamp\n0,0,500,1,1700000000\n1,1,900,2,1700000001\n"}
    )
    write({"b.csv": "_step,r\n3,1\n", "c.csv": "_step,step,r\n0,50,1\n1,,2\n2,,3\n"})
    assert points(rllog.read_run("a.csv"))["r"] == [(500, 1), (900, 2)]
    assert points(rllog.read_run("b.csv")) == {"r": [(3, 1)]}
    write({"d.csv": "_STEP,GLOBAL_STEP,r\n0,500,1\n", "e.csv": "_STEP,r\n3,1\n"})
    assert points(rllog.read_run("d.csv")) == {"r": [(500, 1)]}
    assert points(rllog.read_run("e.csv")) == {"r": [(3, 1)]}
    with pytest.raises(ValueError, match="most rows have no 'step'"):
        rllog.read_run("c.csv")
    assert points(rllog.read_run("c.csv", step="_step"))["r"] == [(0, 1), (1, 2), (2, 3)]


@pytest.mark.parametrize(
    ("folder", "config", "name", "hparams"),
    [
        ("isaac", "isaac/params/agent.yaml", "isaac", {"agent": {"seed": 7}}),
        ("Ant/summaries", "Ant/config.yaml", "Ant", {"seed": 7}),
        ("yolo", "yolo/args.yaml", "yolo", {"seed": 7}),
        ("unity/Walker", "unity/configuration.yaml", "unity/Walker", {"seed": 7}),
    ],
)
def test_configs_in_other_places(folder, config, name, hparams):
    events(folder, r=1)
    write({config: "seed: 7\n"})
    assert (only_run().name, only_run().hparams) == (name, hparams)


def test_each_behavior_of_ml_agents_has_its_own_config():
    events("ppo/Goalie", r=1), events("ppo/Striker", r=2)
    write({"ppo/configuration.yaml": "behaviors: {Goalie: {lr: 1}, Striker: {lr: 2}}\n"})
    assert [run.hparams for run in rllog.read_runs(".")] == [
        {"behavior": "Goalie", "behaviors": {"Goalie": {"lr": 1}}},
        {"behavior": "Striker", "behaviors": {"Striker": {"lr": 2}}},
    ]


@pytest.mark.parametrize("below", ["tb", "PPO_1", "tensorboard/PPO_1"])
def test_a_run_with_its_events_in_a_subfolder(below):
    write({"run/progress.csv": "step,r\n1,0.1\n"})
    events(f"run/{below}", r=0.1, loss=2)
    assert points(only_run()) == {"r": [(1, 0.1)], "loss": [(1, 2)]}


def test_the_phases_of_a_run_are_one_run():
    events("keras/train", loss=1), events("keras/validation", loss=2)
    events("sb3", r=1)
    write({"sb3/eval/monitor.csv": "r,l,t\n5,1,1\n"})
    np.savez("sb3/eval/evaluations.npz", timesteps=[1], results=[[5]])
    assert points(only_run("keras")) == {"train/loss": [(1, 1)], "validation/loss": [(1, 2)]}
    names = ["eval/episode/length", "eval/episode/return", "eval/mean_reward", "r"]
    assert only_run("sb3").names == names


def test_runs_that_only_look_like_parts_stay_runs():
    folders = ["a/ppo", "a/test", "a/train", "b/PPO_1", "b/PPO_2", "c", "c/r2", "c/sac", "d/test"]
    for folder in folders:
        events(folder, r=1)
    write({"b/progress.csv": "step,r\n1,2\n"})
    events("e/ppo", r=1)
    write({"e/metrics.csv": "step,r\n1,2\n", "e/sac/progress.csv": "step,r\n1,2\n"})
    assert list(all_points()) == sorted([*folders, "b", "e", "e/ppo", "e/sac"])


def test_the_folders_of_add_scalars_are_lines_of_their_run():
    events("ppo", loss=1), events("ppo/r_train", r=2), events("ppo/r/eval", r=3)
    assert points(only_run()) == {"loss": [(1, 1)], "r/train": [(1, 2)], "r/eval": [(1, 3)]}


def zipped(member):
    with zipfile.ZipFile("zipped", "w") as archive:
        archive.writestr(member, "")
    return Path("zipped").read_bytes()


@pytest.mark.parametrize(
    ("name", "make", "kind"),
    [
        ("runs.zip", lambda: zipped("ppo/progress.csv"), "a zip archive. Unpack it"),
        ("book.csv", lambda: zipped("[Content_Types].xml"), "a spreadsheet's workbook"),
        ("model.pt", lambda: zipped("model/data.pkl"), "a pickle or a checkpoint"),
        ("log.pkl", lambda: pickle.dumps([1]), "a pickle or a checkpoint"),
        ("other.npz", lambda: zipped("x.npy"), "an archive of NumPy arrays"),
        ("log.csv.gz", lambda: gzip.compress(b"step,r\n"), "a gzip archive"),
        ("run-1.wandb", lambda: b":W&B\xe1\xbe\0", "W&B's own log"),
        ("mlflow.db", lambda: b"SQLite format 3\0", "an SQLite database"),
        ("all.csv", lambda: b"Name,State,Runtime,_step,r\na,ok,1,2,3\n", "W&B's table of runs"),
        ("all.csv", lambda: b"Name,State,Runtime,r\na,ok,1,3\n", "W&B's table of runs"),
    ],
)
def test_a_file_that_is_not_read_is_named_for_what_it_is(name, make, kind, warned):
    Path("in").mkdir()
    Path("in", name).write_bytes(make())
    with pytest.raises(ValueError, match=f"{name} is {kind}"):
        rllog.read_run(Path("in", name))
    with pytest.raises(FileNotFoundError, match=f"{name} is {kind}"):
        rllog.read_run("in")
    assert (rllog.read_runs("in"), f"{name} is {kind}" in warned[0]) == ([], True)
