"""What users stored with a release opens, whole. Never change tests/released*."""

import json
import os
import shutil
import textwrap
from collections import deque, namedtuple
from importlib.metadata import entry_points
from pathlib import Path

import numpy as np
import pytest
from helpers import ROOT, both_scalars, csv_scalars, event_values, needs_posix, python, script
from released_backends import Counting, Plain, Silent, received

import rllog

RELEASED = ROOT / "tests/released"
RELEASED_0_2 = ROOT / "tests/released_0_2"
RELEASED_0_3 = ROOT / "tests/released_0_3"
needs_numpy_2 = pytest.mark.skipif(np.__version__ < "2", reason="these pickles hold its arrays")


def points(count):
    return {
        "return": [(step, step / 2) for step in range(count)],
        "episodes": [(step, step) for step in range(count)],
    }


@pytest.mark.parametrize("lost_bytes", [0, 700])
def test_a_killed_run_resumes_and_takes_its_state(lost_bytes):
    shutil.copytree(RELEASED / "killed", "logs/run")
    (events,) = rllog.read_run("logs/run").path.glob("*tfevents*")
    assert rllog.read_run("logs/run").status == "killed"
    if lost_bytes:  # As if the kill had come between the two files' writes.
        data = events.read_bytes()
        end = 0
        while end < len(data) - lost_bytes:
            end += 16 + int.from_bytes(data[end : end + 8], "little")
        events.write_bytes(data[:end])
    rllog.set_adapter("tensorboard", "run", resume=True).close()
    assert both_scalars("logs/run") == points(12)
    with rllog.set_adapter("tensorboard", "run", resume=True) as run:
        run.load_state_dict(json.loads((RELEASED / "state.json").read_text()))
        run.log_metrics({"return": 3}, 6)
        run.log_scalar("episodes", 6)
    assert both_scalars("logs/run") == points(7)
    for field, name in (("histo", "weights"), ("image", "picture"), ("tensor", "note")):
        assert [step for step, _ in event_values("logs/run", field)[name]] == [0, 5]
    assert rllog.read_run("logs/run").hparams == {"lr": 0.001}


@pytest.mark.extra
def test_a_run_of_0_2_opens_whole_and_resumes():
    shutil.copytree(RELEASED_0_2 / "run", "logs/run")
    stored = rllog.read_run("logs/run")
    assert stored.scalars("return").values.tolist() == [step / 2 for step in range(15)]
    assert [item.step for item in stored.media() if item.name == "sound"] == [0, 5, 10]
    first = stored.info["attempts"][0]
    assert (first["status"], first["error"]) == ("failed", "MemoryError")
    assert first["traceback"].endswith("MemoryError: no room\n")
    assert "last words" in stored.info["output"]
    with rllog.set_adapter("tensorboard", "run", resume=True) as run:
        assert run.load_model(state := {"mean": None}, rewind=True) == 5
    assert state["mean"].tolist() == [1, 2]
    assert both_scalars("logs/run") == {"return": points(5)["return"]}
    assert [step for step, _ in event_values("logs/run", "audio")["sound"]] == [0]


@needs_posix("PosixPath, which these pickles hold")
@needs_numpy_2
def test_released_pickles_load():
    source = """
        import pickle, sys, pytest, rllog
        with open(sys.argv[1], "rb") as file:
            things = pickle.load(file)
        assert isinstance(things["run"], rllog.Run)
        assert [things[name].exp_name for name in ("run", "view", "plain_view")] == ["killed"] * 3
        assert (things["buffer"]["loss"], *things["buffer"]["actions"][0]) == ([0.5], 0, 1)
        assert (things["mean"].value, things["timing"].rate) == (1.5, 5)
        assert things["watch"].stop(25, 2).rate == 10
        with pytest.raises(ValueError, match="is closed"):
            things["view"].log_series("a", [1])
        with pytest.raises(ValueError, match="is closed"):
            things["writer"].add_scalar("a", 1)
    """
    python(script(source), RELEASED / "objects.pickle")


def copy_run(name, release=RELEASED_0_2):
    """A released run, as `logs/<name>`. Those that were killed have long been silent."""
    folder = Path(shutil.copytree(release / name, f"logs/{name}"))
    os.utime(folder / "run.json", (1, 1))
    return folder


def test_backends_go_on_from_their_positions_and_get_nothing_twice():
    # Each has had steps 0 to 9, of which a rewind took back 5 to 9. Then 5 and 6 came again, and
    # an attempt without these backends logged "b".
    folder, names = copy_run("positions"), ("Silent", "Counting", "Plain")
    before = {name: received(folder, name) for name in names}
    with rllog.set_adapter([Silent, Counting, Plain], "positions", resume=True) as run:
        run.log_series("a", range(5))
    new = {name: received(folder, name)[len(before[name]) :] for name in names}
    assert new["Silent"] == new["Counting"] == [["b", 0], ["a", 10], ["a", 11]]
    assert new["Plain"] == [["b", 0], *(["a", step] for step in range(7, 12))]
    assert len(list(folder.glob(".rllog/position-*.json"))) == 3


def test_the_built_in_adapters_keep_the_names_that_their_positions_go_by():
    ours = [one for one in entry_points(group="rllog.adapters") if one.dist.name == "rllog"]
    assert {one.name: one.load().__qualname__ for one in ours}.items() >= {
        "tensorboard": "TensorboardLogger",
        "visdom": "VisdomLogger",
        "wandb": "WandbLogger",
        "mlflow": "MLflowLogger",
        "comet": "CometLogger",
        "trackio": "TrackioLogger",
    }.items()


@pytest.mark.parametrize(
    ("name", "last_step"),
    [("rewind_planned", 5), ("rewind_half_cut", 5), ("rewind_starting_over", -1)],
)
def test_a_resume_finishes_the_rewind_that_a_kill_cut_short(name, last_step):
    folder = copy_run(name)
    assert rllog.read_run(folder).status == "killed"
    with rllog.set_adapter("tensorboard", name, resume=True) as run:
        run.log_scalar("a", last_step + 1)
    assert both_scalars(folder) == {"a": [(step, step) for step in range(last_step + 2)]}
    notes = [step for step in (0, 5, 10) if step <= last_step]
    assert [step for step, _ in event_values(folder, "tensor").get("note", [])] == notes
    assert [item.step for item in rllog.read_run(folder).media()] == notes
    assert len(list(folder.glob("media/*"))) == len(notes)
    taken_out = csv_scalars(folder / "abandoned/rewind")["a"]
    assert taken_out == [(step, step) for step in range(last_step + 1, 12)]
    assert not (folder / ".rewind.json").exists()


def test_a_state_of_0_2_rewinds():
    folder = copy_run("checkpoints")
    with rllog.set_adapter("csv", "checkpoints", resume=True) as run:
        run.load_state_dict(json.loads((RELEASED_0_2 / "state.json").read_text()))
    assert csv_scalars(folder) == {"a": [(1, 1), (2, 2)]}


@pytest.mark.extra
def test_both_versions_of_checkpoint_load():
    import torch

    folder, model = copy_run("checkpoints"), {"weights": torch.zeros(2), "mean": None}
    with rllog.set_adapter("csv", "checkpoints", resume=True) as run:
        assert run.load_model(model) == 2
        assert (model["weights"].tolist(), model.pop("mean").tolist()) == ([2, 2], [0, 1, 2])
        assert run.load_model(model, 1, rewind=True) == 1
        assert model["weights"].tolist() == [1, 1]
    assert csv_scalars(folder) == {"a": [(1, 1)]}


def load_in_new_process(pickled, checks, release=RELEASED_0_2):
    """Nothing is imported first: a pickle alone has to find what it names."""
    start = """
        import pathlib, pickle, sys
        globals().update(pickle.load(open(sys.argv[1], "rb")))
        import pytest, rllog
        from rllog._run.run import _resumed

        # As if the run had been resumed where the pickle says that it is.
        resumed = rllog.set_adapter("csv", "agent")
        for project in ("/project", "/srv/project"):
            _resumed[pathlib.Path(project, "logs/agent")] = resumed
    """
    source = script(textwrap.dedent(start) + textwrap.dedent(checks))
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join([str(ROOT), str(ROOT / "tests")])}
    return python(source, release / pickled, env=environment).stderr


@needs_posix("PosixPath, which these pickles hold")
@needs_numpy_2
def test_an_agent_pickled_by_0_2_loads():
    checks = """
        assert [one.exp_name for one in (run, view, plain, plain_view)] == ["agent"] * 4
        assert (buffer["loss"], mean.value, timing.rate) == ([0.5], 1, 5)
        assert watch.stop(35, 2).rate == 10
        view.log_series("a", [1])
        view.log_metrics({"x": "text"}, strict=False)
        plain.log_text("t", "it has warned of this before")
        with pytest.raises(ValueError, match="is closed"):
            writer.add_scalars("group", {"x": 1, "y": 2}, 1)
        assert file_writer.get_logdir() == writer.log_dir == "logs/writer"
    """
    assert "does not store" not in load_in_new_process("agent.pickle", checks)
    assert csv_scalars("logs/agent") == {"view/a": [(0, 1)]}


@pytest.mark.extra
def test_environments_pickled_by_0_2_go_on_with_their_episodes():
    checks = """
        while not env.step(0)[2]:
            pass
        envs.step(envs.action_space.sample())
    """
    load_in_new_process("gymnasium.pickle", checks)
    assert csv_scalars("logs/agent").keys() == {"episode/return", "episode/length"}


@pytest.mark.extra
def test_the_frameworks_loggers_pickled_by_0_2_load():
    checks = """
        lightning.log_metrics({"a": 1}, 1)
        experiment.add_scalar("a", 1, 2)
        sb3.write({"a": 1}, {}, 3)
        torchrl.log_scalar("a", 1, 4)
        script.log_scalar("a", 1, 5)
        assert experiment.exp_name == torchrl.exp_name == "agent"
        writer.add_scalar("a", 1, 6)
    """
    load_in_new_process("frameworks.pickle", checks)
    assert csv_scalars("logs/agent") == {"a": [(step, 1) for step in range(1, 7)]}


def test_a_run_of_0_3_opens_whole():
    # Attempt n logged step n - 1, and the 19th was killed. The config changed at step 9.
    stored = rllog.read_run(copy_run("run", RELEASED_0_3))
    assert (stored.status, stored.hparams) == ("killed", {"lr": "0.1→0.3"})
    assert (stored.tags, stored.notes) == (["baseline"], ["in figure 2"])
    assert stored.scalars("return").values.tolist() == [step / 2 for step in range(19)]
    assert stored.scalars("test/return").values.tolist() == [21]
    notes = [item.read_bytes().decode() for item in stored.media("note")]
    assert notes == [f"step {step}, = 100%" for step in range(19)]
    assert stored.media("long")[0].read_bytes() == b"x" * 5000
    assert len(stored.media("picture")) == len(stored.histograms()) == 1
    assert [one["status"] for one in stored.info["attempts"]] == ["finished"] * 18 + ["killed"]
    assert [one["step"] for one in stored.info["rewinds"]] == [4, 17]
    best = {one["step"]: one["best"] for one in stored.info["checkpoints"]}
    assert best == {5: True, 10: False, 15: False}


def test_a_run_of_0_3_resumes_and_takes_its_state():
    folder = copy_run("run", RELEASED_0_3)
    with rllog.set_adapter("tensorboard", "run", resume=True) as run:
        run.load_state_dict(json.loads((RELEASED_0_3 / "state.json").read_text()))
        run.log_scalar("return", 6.5)
    assert both_scalars(folder) == {"return": points(14)["return"]}
    assert [step for step, _ in event_values(folder, "tensor")["note"]] == [*range(13)]
    assert [one["step"] for one in rllog.read_run(folder).info["rewinds"]] == [4, 17, 13]


@pytest.mark.extra
def test_a_fork_of_0_3_goes_on_from_its_checkpoint():
    import torch

    folder, point = copy_run("fork", RELEASED_0_3), namedtuple("Point", "x y")
    assert rllog.read_run(folder).info["parent"]["step"] == 5
    agent = {"policy": torch.nn.Linear(2, 1), "array": None, "rng": np.random.default_rng()}
    agent |= {"returns": deque(maxlen=3), "place": point(0, 0)}
    with rllog.set_adapter("tensorboard", "fork", resume=True) as run:
        assert run.load_model(agent, "best") == run.load_model(agent) == 5
        run.log_scalar("return", 3)
    assert (agent["policy"].weight.tolist(), agent["array"].tolist()) == ([[5, 5]], [0, 5, 10])
    assert (list(agent["returns"]), agent["place"]) == ([5], point(5, 1))
    assert agent["rng"].random() == np.random.default_rng(5).random()
    assert both_scalars(folder) == {"return": points(7)["return"]}


@needs_posix("PosixPath, which these pickles hold")
def test_an_agent_pickled_by_0_3_loads():
    checks = """
        assert (run.exp_name, buffer["loss"], mean.value) == ("agent", [0.5], 1)
        view.log_series("a", [1])
        with pytest.raises(ValueError, match="is closed"):
            writer.add_scalar("a", 1)
    """
    load_in_new_process("agent.pickle", checks, RELEASED_0_3)
    assert csv_scalars("logs/agent") == {"view/a": [(0, 1)]}


@pytest.mark.extra
def test_the_frameworks_objects_pickled_by_0_3_load():
    checks = """
        lightning.log_metrics({"a": 1}, 1)
        torchrl.log_scalar("a", 1, 2)
        while not env.step(0)[2]:
            pass
    """
    load_in_new_process("frameworks.pickle", checks, RELEASED_0_3)
    logged = csv_scalars("logs/agent")
    assert logged["a"] == [(1, 1), (2, 1)] and len(logged["episode/return"]) == 1
