"""Reading other tools' tables: steps, seeds, and which files make a run."""

import json
import os
from pathlib import Path

import numpy as np
import pytest
from test_reading import points, write_events, write_run

import rllog
from rllog._reading.assembling import read_all
from rllog._reading.stored_run import read_found
from rllog.adapters.tensorboard import TensorboardLogger


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text, "utf-8")


def lines(*rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def all_points(root=".", **keywords):
    return {run.name: points(run) for run in rllog.read_runs(root, **keywords)}


# The file, what it holds, and the name of the metric that is 1.5 at step 10 and 2.5 at step 20.
TOOLS = {
    "RLlib": (
        "progress.csv",
        "r,training_iteration,timesteps_total,node_ip,trial_id,hist\n"
        "1.5,1,10,172.100.100.100,12345_00001,[1.0]\n"
        '2.5,2,20,172.100.100.100,12345_00001,"[1, 2]"\n',
        "r",
    ),
    "RLlib's new stack": (
        "result.json",
        lines(
            {"env": {"r": 1.5}, "training_iteration": 1, "num_env_steps_sampled_lifetime": 10.0},
            {"env": {"r": 2.5}, "training_iteration": 2, "num_env_steps_sampled_lifetime": 20.0},
        ),
        "env/r",
    ),
    "Ray Tune": ("progress.csv", "r,timesteps_total,training_iteration\n1.5,,10\n2.5,,20\n", "r"),
    "rlkit": ("progress.csv", "num steps total,Mean R,Epoch\n0,1.5,10\n0,2.5,20\n", "Mean R"),
    "garage": ("progress.csv", "Iteration,r,TotalEnvSteps\n0,1.5,10\n1,2.5,20\n", "r"),
    "Spinning Up": ("progress.txt", "Epoch\tr\tTotalEnvInteracts\n0\t1.5\t10\n1\t2.5\t20\n", "r"),
    "Dreamer": (
        "metrics.jsonl",
        lines({"step": 10, "r": 1.5}, {"step": 15, "loss": 1, "r": None}, {"step": 20, "r": 2.5}),
        "r",
    ),
    "SB3's JSON": (
        "progress.json",
        lines({"time/total_timesteps": 10, "r": 1.5}, {"time/total_timesteps": 20, "r": 2.5}),
        "r",
    ),
    "SB3 with a metric step": (
        "progress.csv",
        "step,time/total_timesteps,r\n1,10,1.5\n2,20,2.5\n",
        "r",
    ),
    "Lightning with a metric total_timesteps": (
        "metrics.csv",
        "r,step,total_timesteps\n1.5,10,\n,10,4096\n2.5,20,\n",
        "r",
    ),
    "TensorBoard's download": (
        "run-ppo_1-tag-ep_rew.csv",
        "Wall time,Step,Value\n1700000000.5,10,1.5\n1700000001,20,2.5\n",
        "ep_rew",
    ),
    "a download with notes": (
        "run-ppo_1-tag-ep_rew.csv",
        "Wall time,Step,Value,Note\n1700000000.5,10,1.5,ok\n1700000001,20,2.5,\n",
        "ep_rew",
    ),
    "tensors as steps": (
        "r.csv",
        "tensor(10),1.5\ntensor([20], device='cuda:0', dtype=torch.int32),2.5\n",
        "r",
    ),
    "tensors as values": (
        "progress.csv",
        "r,step\ntensor(1.5000, grad_fn=<MeanBackward0>),10\nnp.float32(2.5),20\n",
        "r",
    ),
    "names in a column": ("log.csv", "step,tag,value\n10,r,1.5\n10,loss,9\n20,r,2.5\n", "r"),
    "steps that rise": ("log.csv", "epoch,timesteps,r\n0,10,1.5\n1,20,2.5\n", "r"),
    "steps that are lengths": ("log.csv", "epoch,steps,r\n10,200,1.5\n20,35,2.5\n", "r"),
    "a note above": ("log.csv", "Epoch,100\nEpoch,r\n10,1.5\n20,2.5\n", "r"),
    "a repeated header": ("log.csv", "Global Step,r\n10,1.5\nGlobal Step,r\n20,2.5\n", "r"),
    "spaces": ("log.csv", 'step, note, "a,b"\n10, "x, y", 1.5\n20, z, 2.5\n', "a,b"),
}


@pytest.mark.parametrize("tool", TOOLS)
def test_a_table_reads_alone_and_in_its_folder(tool, warned):
    file, text, name = TOOLS[tool]
    write({f"logs/run/{file}": text})
    (found,) = rllog.read_runs("logs")
    for run in (found, rllog.read_run("logs/run"), rllog.read_run(f"logs/run/{file}")):
        assert (run.name, points(run)[name]) == ("run", [(10, 1.5), (20, 2.5)])
        assert {"node_ip", "trial_id", "hist", "Wall time"}.isdisjoint(run.names)
    assert warned == []


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
def test_encodings(encoding):
    Path("metrics.jsonl").write_text('{"step": 1, "é": NaN}\n', encoding, newline="\r\n")
    Path("progress.csv").write_text("step,步\n1,2\n", encoding)
    Path("config.yaml").write_text("env: é\n", encoding)
    run = rllog.read_run(".")
    assert (str(points(run)), run.hparams) == ("{'é': [(1, nan)], '步': [(1, 2.0)]}", {"env": "é"})


def test_a_space_after_each_comma_of_our_own_table(warned):
    write({"scalars.csv": 'step, name, value, wall_time\n0, a, 1.5, 1.0\n1, "b,c", 2.5, 1.0\n'})
    assert (points(rllog.read_run(".")), warned) == ({"a": [(0, 1.5)], "b,c": [(1, 2.5)]}, [])


def test_a_step_is_never_invented(warned):
    write({"run/log.csv": "episode,steps,r\n1,200,1.5\n2,35,2.5\n", "other/log.csv": "it,r\n1,2\n"})
    with pytest.raises(ValueError, match="Name that column with step="):
        rllog.read_run("run")
    with pytest.raises(FileNotFoundError, match=r"No column of .*log\.csv is known as the step"):
        rllog.read_run("other")
    assert rllog.read_runs("other") == []
    assert "Name it with step=" in warned[0]
    assert points(rllog.read_run("run", step="Episode"))["r"] == [(1, 1.5), (2, 2.5)]
    assert all_points("other", step="it") == {"other": {"r": [(1, 2)]}}


def test_a_wrong_step_column_is_refused():
    write({"progress.csv": "step,epoch,r\n10,1,1.5\n"})
    with pytest.raises(ValueError, match=r"no column 'epoc'\. Did you mean 'epoch'"):
        rllog.read_run(".", step="epoc")
    with pytest.raises(ValueError, match="'r' holds no steps"):
        rllog.read_run(".", step="r")
    with pytest.raises(TypeError, match="name of a column"):
        rllog.read_runs(".", step=10)


def test_a_chosen_step_is_not_mixed_with_the_steps_of_events():
    write_events("events.out.tfevents.1", [(100, {"simple_value": 1})])
    write({"progress.csv": "step,epoch,a\n100,1,1\n"})
    assert points(rllog.read_run(".", step="epoch")) == {"a": [(1, 1)], "step": [(1, 100)]}


@pytest.mark.parametrize(
    ("folder", "table", "prefix"),
    [("run", "progress", ""), ("run/tb", "progress", ""), ("run/tb", "train", "train/")],
)
@pytest.mark.parametrize(
    ("event_steps", "expected"),
    [
        ([1, 2, 3, 4], [(20, 2), (30, 3)]),
        ([20, 40, 60, 80], [(20, 2), (30, 3)]),
        ([10, 20, 30, 40], [(10, 1), (20, 2), (30, 3), (40, 4)]),
    ],
)
def test_events_fill_in_a_table_only_if_they_count_its_steps(
    folder, table, prefix, event_steps, expected
):
    name = f"{prefix}a"
    with TensorboardLogger(folder, ".") as events:
        for number, step in enumerate(event_steps, 1):
            events.log_metrics({name: number, f"{prefix}TotalEnvSteps": 10 * number}, step)
    write({f"run/{table}.csv": "TotalEnvSteps,a\n20,2\n30,3\n"})
    if prefix:
        write({"run/eval.csv": "TotalEnvSteps,a\n20,7\n"})
    assert points(rllog.read_run("run"))[name] == expected
    (one_metric,) = read_all("run", iter, None, {name})
    assert one_metric.series()[name].steps.tolist() == [step for step, _ in expected]


def test_a_table_that_is_passed_over_for_its_suffix_is_named():
    write({"keras/training.log": "epoch,loss\n0,0.5\n"})
    with pytest.raises(FileNotFoundError, match=r"training\.log is read only if you pass its own"):
        rllog.read_run("keras")
    assert points(rllog.read_run("keras/training.log")) == {"loss": [(0, 0.5)]}


def test_rows_without_a_step_get_it_from_events_or_are_reported(warned):
    write({"progress.csv": "a,time/total_timesteps\n0.1,\n0.2,64\n0.3,\n0.4,128\n"})
    assert points(rllog.read_run(".")) == {"a": [(64, 0.2), (128, 0.4)]}
    assert "left out 2 values in rows that have no step, of ['a']" in warned.pop()
    logged = [(10, 0.1), (64, 0.2), (70, 0.3), (128, 0.4)]
    write_events("events.out.tfevents.1", [(step, {"simple_value": v}) for step, v in logged])
    assert (points(rllog.read_run(".")), warned) == ({"a": logged}, [])


@pytest.mark.parametrize("cell", ["(20.2)", "20%", "$5", "1.2k", "[20.2]", "1_000"])
def test_a_column_of_almost_numbers_gets_a_message(cell, warned):
    write({"progress.csv": f"step,a,r,host,date\n1,{cell},2,node12,2018-10-11_19-11-23\n"})
    assert rllog.read_run(".").names == ["r"]
    (message,) = warned
    assert f"'a' that are no numbers: {cell!r}" in message


@pytest.mark.parametrize(
    ("file", "text", "message"),
    [
        ("log.csv", "step,r,r\n1,2,3\n", "column 'r' again. It is read as 'r_2'"),
        ("log.csv", "algo,step,r\nppo,1,2\nTotal,1,2\n", "row of totals"),
        ("log.csv", "step,r\n1,2\n1.5,3\n", "'1.5' is not a whole number"),
        ("metrics.jsonl", '{"step": 1, "r": 2}\n{"step": 2, "r": 3', "line 2 is no whole JSON"),
        ("metrics.jsonl", '{"step": 1, "r": 2}\n' + '{"a":' * 100_000, "line 2 is no whole JSON"),
    ],
    ids=range(5),
)
def test_faults_are_named_and_the_rest_is_read(file, text, message, warned):
    write({file: text})
    assert points(rllog.read_run("."))["r"] == [(1, 2)]
    assert message in warned[0]


def test_wall_times():
    write({"a.csv": "Wall time,Step,Value\n1700000000.5,10,1.5\n"})
    write({"b.csv": "step,timestamp,r\n1,1700000000,2\n2,12.5,3\n"})
    assert rllog.read_run("a.csv").scalars("Value").wall_times.tolist() == [1700000000.5]
    np.testing.assert_equal(rllog.read_run("b.csv").scalars("r").wall_times, [1700000000, np.nan])


def test_downloads_of_several_runs():
    for file in ("run-a-tag-r", "run-a-tag-loss", "run-b-tag-r"):
        write({f"{file}.csv": "Wall time,Step,Value\n1700000000,1,2\n"})
    assert all_points() == {"a": {"loss": [(1, 2)], "r": [(1, 2)]}, "b": {"r": [(1, 2)]}}
    assert rllog.read_run("run-b-tag-r.csv").scalars("Value").values.tolist() == [2]


def test_three_columns_without_a_header():
    write({"run/loss.csv": "1,1000,0.5\n", "run/params.json": '{"gamma": 0.99}'})
    run = rllog.read_run("run")
    assert (points(run), run.hparams) == ({"loss": [(1000, 0.5)]}, {"gamma": 0.99})
    write({"a.csv": "1,10,0.5\n2,20,0.5\n3,30,1\n", "b.csv": "1,10,0.5\n2,25,0.5\n3,27,1\n"})
    assert rllog.read_run("a.csv").scalars("a").steps.tolist() == [10, 20, 30]
    with pytest.raises(ValueError, match="Add a header"):
        rllog.read_run("b.csv")
    write({"run/loss.csv": "1,1000,\n2,2000,\n"})
    with pytest.raises(ValueError, match="values missing"):
        rllog.read_run("run")


def test_a_broken_metric_file_hides_no_other(warned):
    write({"scalars/a/b.csv": "5,1.0\n", "scalars/c.csv": "<html>\n"})
    assert points(rllog.read_run(".")) == {"a/b": [(5, 1)]}
    assert "c.csv starts with" in warned[0]


def test_monitors_that_were_added_to():
    write({"0.monitor.csv": '#{"t_start": 100}\nr,l,t\n1,10,1\n3,10,3\n5,10,0.5\n7,10,2\n'})
    write({"1.monitor.csv": '#{"t_start": 100}\nr,l,t\n2,10,2\n4,10,9\n6,10,1\n'})
    steps, values, times = rllog.read_run(".").scalars("episode/return")
    assert (steps.tolist(), values.tolist()) == ([*range(10, 80, 10)], [*range(1, 8)])
    np.testing.assert_equal(times, [101, 102, 103, 109, np.nan, np.nan, np.nan])


SEEDS = "step,r,seed\n0,1,10\n5,2,10\n0,3,2\n5,4,2.0\n"


@pytest.mark.parametrize(
    ("file", "root", "prefix"),
    [
        ("logs/walk.csv", "logs", "walk/"),
        ("walk.csv", "walk.csv", "walk/"),
        ("a/progress.csv", ".", "a/"),
    ],
)
def test_a_run_per_seed(file, root, prefix, warned):
    write({file: SEEDS, str(Path(file).with_name("config.json")): '{"seed": 0}'})
    assert [(run.name, run.hparams, points(run)) for run in rllog.read_runs(root)] == [
        (f"{prefix}seed2", {"seed": 2}, {"r": [(0, 3), (5, 4)]}),
        (f"{prefix}seed10", {"seed": 10}, {"r": [(0, 1), (5, 2)]}),
    ]
    assert warned == []
    for path in (file, Path(file).parent):
        with pytest.raises(ValueError, match=r"holds 2 runs\. Use read_runs"):
            rllog.read_run(path)


def test_text_columns_tell_runs_apart_and_make_no_path(warned):
    rows = "../x,Pong,1,10,1\n../x,Pong,1,20,2\nb,Pong,1,15,3\nb,Pong,1,25,4\n"
    write({"t.csv": "variant,env,seed,step,r\n" + rows})
    assert [(run.name, run.hparams, points(run)["r"]) for run in rllog.read_runs(".")] == [
        ("t/_._x/seed1", {"variant": "../x", "env": "Pong", "seed": 1}, [(10, 1), (20, 2)]),
        ("t/b/seed1", {"variant": "b", "env": "Pong", "seed": 1}, [(15, 3), (25, 4)]),
    ]
    assert warned == []


def test_a_column_of_numbers_tells_runs_apart_if_it_is_a_setting(warned):
    runs = [(lr, seed) for lr in (0.1, 0.3) for seed in (0, 1)]
    rows = [f"{step},{lr},{seed},{lr + step}\n" for lr, seed in runs for step in (1, 2)]
    write({"sweep.csv": "step,lr,seed,r\n" + "".join(rows)})
    found = rllog.read_runs("sweep.csv")
    assert [run.hparams for run in found] == [{"lr": lr, "seed": seed} for lr, seed in runs]
    assert (found[3].name, points(found[3])) == ("sweep/lr=0.3/seed1", {"r": [(1, 1.3), (2, 2.3)]})
    rows = [f"1,{seed},{won}\n" for seed in (0, 1) for won in (0, 1, 1)]
    write({"episodes.csv": "step,seed,won\n" + "".join(rows)})
    assert [run.hparams for run in rllog.read_runs("episodes.csv")] == [{"seed": 0}, {"seed": 1}]
    rows = [f"{epoch},{batch},{epoch + batch / 9}\n" for epoch in (1, 2) for batch in range(3)]
    write({"batches.csv": "epoch,batch,loss\n" + "".join(rows)})
    assert (len(rllog.read_runs("batches.csv")), warned) == (1, [])


def test_settings_tell_runs_apart_without_a_seed(warned):
    write({"t.csv": "step,r,algo\n0,1,ppo\n0,2,sac\n"})
    found = [(run.name, run.hparams) for run in rllog.read_runs("t.csv")]
    assert (found, warned) == ([("t/ppo", {"algo": "ppo"}), ("t/sac", {"algo": "sac"})], [])


def test_a_seed_and_an_outcome_for_each_episode_leave_one_run(warned):
    write({"progress.csv": "step,seed,outcome,r\n1,7,won,1\n2,8,lost,0\n3,9,won,1\n"})
    assert points(rllog.read_run("."))["r"] == [(1, 1), (2, 0), (3, 1)]
    assert warned == []


@pytest.mark.parametrize(
    ("text", "count", "message"),
    [
        (SEEDS + "9,9,\n", 2, "1 row without a seed"),
        ("step,r,algo,seed\n0,1,ppo,1\n0,2,PPO,2\n", 2, "has 'ppo' and 'PPO'"),
    ],
)
def test_runs_that_may_be_mixed_up_are_reported(text, count, message, warned):
    write({"t.csv": text})
    assert len(rllog.read_runs(".")) == count
    assert message in warned[0]


def test_seeds_that_most_rows_lack_are_refused_if_the_steps_repeat(warned):
    write({"t.csv": "step,r,seed\n0,1,1\n1,1,\n2,1,\n0,1,2\n1,1,\n"})
    with pytest.raises(ValueError, match="Fill in the column 'seed'"):
        rllog.read_runs("t.csv")
    write({"t.csv": "step,r,seed\n0,1,1\n0,1,2\n1,1,\n2,1,\n3,1,\n"})
    assert (len(rllog.read_runs("t.csv")), warned) == (1, [])


def test_several_tables_are_runs_or_parts_of_one():
    one, two = "step,r\n1,1\n", "step,r,loss\n1,2,3\n"
    write({"a/ppo.csv": one, "a/sac.csv": two, "b/eval.csv": one, "b/train.csv": two})
    write({"c/progress.csv": one, "c/eval.csv": "step,r,seed\n1,2,0\n1,3,1\n"})
    write(
        {
            "d/metrics.jsonl": lines({"step": 1, "r": 1}),
            "d/scores.jsonl": lines({"step": 1, "r": 1}),
        }
    )
    assert all_points() == {
        "a/ppo": {"r": [(1, 1)]},
        "a/sac": {"r": [(1, 2)], "loss": [(1, 3)]},
        "b": {"eval/r": [(1, 1)], "train/r": [(1, 2)], "loss": [(1, 3)]},
        "c": {"r": [(1, 1)], "eval/r": [(1, 2), (1, 3)], "seed": [(1, 0), (1, 1)]},
        "d": {"r": [(1, 1)]},
    }


def test_what_lies_in_and_among_runs_is_no_run(warned):
    folder = write_run()
    table = "step,r\n1,1\n"
    for inside in ("wandb/run-1/files", "comet/a", ".rllog", "mlruns/0/a/artifacts"):
        write({f"{folder}/{inside}/progress.csv": table})
    write({f"{folder}/eval/episodes.csv": table, "logs/curve.csv": table})
    write({"logs/out/all.csv": "run,step,r\na,1,1\n", "logs/out/result.json": '{\n"best": 1\n}\n'})
    write_run("run/wandb2")
    write_run("wandb")
    assert [run.name for run in rllog.read_runs("logs")] == ["run", "run/wandb2", "wandb"]
    assert warned == []


@pytest.mark.parametrize("wanted", ["=loss", "a", "r", "eval/r", "episode/return", "missing"])
def test_reading_one_name_gives_its_points_and_every_name(wanted):
    write_run("store"), write_run("events", csv_copy=False)
    write({"logs/b/eval.csv": "step,r\n1,1\n", "logs/b/train.csv": "step,r,note\n1,2,x\n"})
    write({"logs/c/a.csv": "1,2\n", "logs/c/monitor.csv": "r,l,t\n1,2,3\n"})
    write({"logs/t.csv": "step,seed,a,r\n0,1,,1\n0,2,5,2\n"})
    whole, partial = rllog.read_runs("logs"), read_found("logs", iter, names=[wanted])
    assert len(whole) == 6
    for full, part in zip(whole, partial, strict=True):
        assert (part.name, part.names, part.hparams) == (full.name, full.names, full.hparams)
        for name in full.names:
            if name == wanted:
                np.testing.assert_equal(part.scalars(name), full.scalars(name))
            else:
                with pytest.raises(KeyError, match="was read without"):
                    part.scalars(name)


def test_attempt_starts():
    folder = write_run()
    info = json.loads((folder / "run.json").read_text())
    info |= {
        "start": "1970-01-01T00:02:00+00:00",
        "earlier": [{"start": "1970-01-01T00:01:00+00:00"}],
    }
    (folder / "run.json").write_text(json.dumps(info))
    assert rllog.read_run(folder)._contents.attempt_starts == [60, 120]
    assert rllog.read_run(folder / "scalars.csv")._contents.attempt_starts == []


@pytest.mark.parametrize("end", ["\n", "\r\r\n"])
@pytest.mark.parametrize("file", ["progress.csv", "log.csv"])
def test_two_unknown_columns_are_not_taken_for_step_and_value(file, end, warned):
    rows = ["reward,update", "20,1", "nan,2", "31,3", "12,4", "15,5"]
    Path(file).write_bytes("".join(row + end for row in rows).encode())
    with pytest.raises(ValueError, match="step="):
        rllog.read_run(file)
    assert (rllog.read_runs("."), "step=" in warned[0]) == ([], True)
    steps, values, _ = rllog.read_run(".", step="update").scalars("reward")
    np.testing.assert_equal((steps, values), ([1, 2, 3, 4, 5], [20, np.nan, 31, 12, 15]))


@pytest.mark.parametrize("start", ["Loss, by step\n\n", "# a, b\n", "x0,9\n0,9\n"])
def test_a_title_or_a_damaged_row_is_no_header(start):
    write({"loss.csv": start + "1,2.5\n2,3.5\n"})
    assert rllog.read_run("loss.csv").scalars("loss").values.tolist() == [2.5, 3.5]


@pytest.mark.parametrize(
    "text",
    [
        "step,r,loss\n1,10,9\n2,20,9\nstep,loss,r\n3,9,30\n4,9,40\n",
        "step,r\n1,10\nstep,loss,r\n2,9,20\n3,30\n4,9,40\n",
        "step,loss,r\n1,9,10\n2,9,20\nStep,r,\n3,30,\n4,40,\n",
        "r,step\n10,1\nloss,r,step\n9,20,2\nr,step\n30,3\n9,40,4\n",
    ],
    ids=["another order", "two writers", "padded by a spreadsheet", "there and back"],
)
def test_each_row_is_read_by_its_own_header(text, warned):
    write({"log.csv": text})
    found = points(rllog.read_run("log.csv"))
    assert found["r"] == [(1, 10), (2, 20), (3, 30), (4, 40)]
    assert ({value for _, value in found["loss"]}, warned) == ({9}, [])


def test_a_later_header_of_a_monitor_and_one_without_a_step(warned):
    write({"monitor.csv": "r,l,t\n1,10,1\nl,r,t,won\n10,2,2,1\n"})
    found = points(rllog.read_run("monitor.csv"))
    assert (found["episode/return"], found["episode/won"]) == ([(10, 1), (20, 2)], [(20, 1)])
    write({"log.csv": "step,r\n1,10\nr,loss\n20,9\n"})
    assert points(rllog.read_run("log.csv")) == {"r": [(1, 10)]}
    assert "rows that have no step" in warned[0]


def test_a_writer_whose_header_is_missing_is_refused():
    write({"log.csv": "step,r\n1,10\n" + "2,9,20\n" * 10})
    with pytest.raises(ValueError, match="10 rows of 3 cells, and no header of that width"):
        rllog.read_run("log.csv")


def test_a_quote_may_span_lines_but_a_stray_one_may_not(warned):
    write({"log.csv": 'step,note,r\n1,"two\nlines",10\n2,"torn\n3,5" disk,30\n4,"a,b",40\n'})
    assert points(rllog.read_run("log.csv")) == {"r": [(1, 10), (3, 30), (4, 40)]}
    assert "left out 1 damaged row" in warned[0]


def test_a_last_row_without_a_line_break_is_whole_unless_the_file_may_be_growing(warned):
    def last_step(text, at_rest):
        Path("log.csv").write_text(text, newline="")
        if at_rest:
            os.utime("log.csv", (1e9, 1e9))
        return rllog.read_run("log.csv").scalars("r").steps[-1]

    text = "step,r\n1,212.25\n2,500"
    assert (last_step(text, at_rest=True), last_step(text + ".125", False), warned) == (2, 2, [])
    assert last_step(text, at_rest=False) == 1
    assert last_step(text.rjust(4096, " "), at_rest=True) == 1, "the rest is in a buffer"
    assert last_step("step,r,loss\n1,2,3\n2,5", at_rest=True) == 1


def test_a_column_of_lengths_is_not_recommended_as_the_step():
    write({"log.csv": "episode,steps,r\n1,50,209\n2,40,204\n"})
    with pytest.raises(ValueError, match="'steps' does not keep rising") as refusal:
        rllog.read_run("log.csv")
    assert "Did you mean" not in str(refusal.value)


@pytest.mark.parametrize("seed", ["seed", "random_seed"])
def test_steps_need_to_rise_only_within_each_seed(seed):
    write({"log.csv": f"{seed},epoch,steps,r\n0,1,10,1\n1,1,10,2\n0,2,20,3\n1,2,20,4\n"})
    steps = {run.name: run.scalars("r").steps.tolist() for run in rllog.read_runs("log.csv")}
    assert steps == {"log/seed0": [10, 20], "log/seed1": [10, 20]}
