"""What a release offered and stored goes on working. Never change tests/released*."""

import json
import pickle
import shutil

import pytest
from helpers import ROOT, both_scalars, event_values, python, read_json, script
from surface import surface

import rllog

RELEASED = ROOT / "tests/released"
RELEASED_0_2 = ROOT / "tests/released_0_2"


def accepts_the_same_calls(old, new):
    positional = [p for p in old if p[1].startswith("POSITIONAL")]
    by_name = {p[0]: p for p in new}
    named = [p for p in old if not p[1].startswith("VAR")]
    return (
        [p[0] for p in new[: len(positional)]] == [p[0] for p in positional]
        and all(p[0] in by_name and p[2] in ("required", by_name[p[0]][2]) for p in named)
        and {p[1] for p in old if p[1].startswith("VAR")} <= {p[1] for p in new}
        and all(p in old or p[2] != "required" or p[1].startswith("VAR") for p in new)
    )


@pytest.mark.parametrize("release", [RELEASED, RELEASED_0_2], ids=["0.1", "0.2"])
def test_every_released_signature_and_flag_is_still_there(release):
    now, released = surface(), read_json(release, "surface.json")
    assert released.keys() - now.keys() == set()
    changed = [
        name for name, old in released.items() if old and not accepts_the_same_calls(old, now[name])
    ]
    assert changed == []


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
        assert run.load_model(state := {"mean": None}) == 5
    assert state["mean"].tolist() == [1, 2]
    assert both_scalars("logs/run") == {"return": points(5)["return"]}
    assert [step for step, _ in event_values("logs/run", "audio")["sound"]] == [0]


def test_released_pickles_load():
    source = """
        import pickle, sys, rllog
        with open(sys.argv[1], "rb") as file:
            things = pickle.load(file)
        assert isinstance(things["run"], rllog.Run)
        assert [things[name].exp_name for name in ("run", "view", "plain_view")] == ["killed"] * 3
        assert (things["buffer"]["loss"], *things["buffer"]["actions"][0]) == ([0.5], 0, 1)
        assert (things["mean"].value, things["timing"].rate) == (1.5, 5)
        assert things["watch"].stop(25, 2).rate == 10
        things["view"].log_series("a", [1])
        things["writer"].add_scalar("a", 1)
    """
    stderr = python(script(source), RELEASED / "objects.pickle").stderr
    assert stderr.count("can't reach the run's owner") == 2


def test_new_pickles_name_the_same_paths():
    with rllog.set_adapter("csv", "run") as run:
        assert b"crllog._run\n_handle\n" in pickle.dumps(run, 2)
