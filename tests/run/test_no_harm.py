"""Files that are not ours, other runs, and a folder that is taken away."""

import json
import os
import shutil
from pathlib import Path

import pytest
from helpers import (
    WINDOWS,
    both_scalars,
    contents,
    csv_scalars,
    event_scalars,
    read_json,
    wait_until,
)

import rllog

SACREDS = json.dumps({"status": "RUNNING", "command": "main", "host": {"cpu": "x"}})


@pytest.mark.parametrize("text", [SACREDS, "[1]", "no JSON"])
@pytest.mark.parametrize("written", ["before", "meanwhile"])
@pytest.mark.parametrize("name", ["run.json", "hparams.json"])
def test_another_tools_file_is_left_alone(name, written, text):
    theirs = Path("run", name)
    theirs.parent.mkdir()
    if written == "before":
        theirs.write_text(text)
    for attempt in range(2):
        with rllog.SummaryWriter("run") as writer:
            if (attempt, written) == (0, "meanwhile"):
                writer.flush()
                theirs.write_text(text)
            writer.add_hparams({f"lr{attempt}": 0.5}, {"a": 1})
    assert theirs.read_text() == text
    stored = rllog.read_run("run")
    assert (stored.status, stored.scalars("a").steps.tolist()) == ("finished", [0, 1])
    assert {"lr0": 0.5, "lr1": 0.5}.items() <= stored.hparams.items()


def test_hparams_that_were_there_first_are_left_alone_whatever_they_look_like():
    Path("logs/run").mkdir(parents=True)
    Path("logs/run/hparams.json").write_text(text := '{\n  "theirs": 1\n}\n')
    with rllog.set_adapter("csv", "run") as run:
        run.log_hparams({"ours": 2})
    assert Path("logs/run/hparams.json").read_text() == text
    assert rllog.read_run("logs/run").hparams == {"theirs": 1, "ours": 2}


@pytest.mark.parametrize("name", ["scalars.csv", "histograms.csv", "media.csv"])
def test_a_summary_writer_leaves_another_tools_table_alone(name):
    os.mkdir("run")
    Path("run", name).write_text("x,y\n1,2")
    with rllog.SummaryWriter("run") as writer:
        writer.add_scalar("a", 1, 0)
        writer.add_histogram("h", [1, 2], 0)
        writer.add_text("t", "text", 0)
    assert Path("run", name).read_text() == "x,y\n1,2"
    assert event_scalars("run") == {"a": [(0, 1)]}


def test_resuming_and_rewinding_touch_only_the_runs_own_files():
    for name in ("ppo", "ppo/seed1", "ppo/media/nested"):
        with rllog.set_adapter("tensorboard", name) as run:
            run.log_series("a", range(5))
    partial = ".0123456789ab.partial"
    theirs = [
        *(f"{folder}/{partial}" for folder in ("seed1/checkpoints", "media/nested", "data")),
        *(".download.partial", "checkpoints/step_100.pt"),
    ]
    for name in (*theirs, f"checkpoints/{partial}"):
        Path("logs/ppo", name).parent.mkdir(exist_ok=True)
        Path("logs/ppo", name).write_text("half")
    nested = contents("logs/ppo/seed1"), contents("logs/ppo/media/nested")
    with rllog.set_adapter("tensorboard", "ppo", resume=True) as run:
        run.rewind(1)
    assert (contents("logs/ppo/seed1"), contents("logs/ppo/media/nested")) == nested
    assert [Path("logs/ppo", name).read_text() for name in theirs] == ["half"] * len(theirs)
    assert not Path("logs/ppo/checkpoints", partial).exists()


@pytest.mark.parametrize(
    "take_away", [lambda: os.rename("logs/run", "old"), lambda: shutil.rmtree("logs")]
)
@pytest.mark.parametrize("checkpoint", [79, 149])
def test_a_folder_that_is_taken_away_is_begun_again(take_away, checkpoint, warned):
    with rllog.set_adapter("tensorboard", "run") as run:
        run.log_hparams({"lr": 1})
        for step in range(200):
            run.log_scalar("a", 1, step)
            if step == checkpoint:
                state = run.state_dict()
            if step == 99:
                run.flush()
                try:
                    take_away()
                except OSError:
                    if WINDOWS:
                        pytest.skip("Windows keeps a folder in which a file is open")
                    raise
        wait_until(lambda: warned)
        run.flush()
        with pytest.raises(RuntimeError, match="is held by"):
            rllog.set_adapter("csv", "run", resume=True)
    with rllog.set_adapter("tensorboard", "run", resume=True) as run:
        run.load_state_dict(state)
        for step in range(checkpoint + 1, 200):
            run.log_scalar("a", 2, step)
    first = min(checkpoint + 1, 100)
    assert both_scalars("logs/run") == {"a": [(s, 1 + (s > checkpoint)) for s in range(first, 200)]}
    assert read_json("logs/run", "hparams.json") == {"lr": 1}
    assert len(warned) == 1
    assert "was moved or deleted" in warned[0]


def test_a_secret_that_shows_later_is_masked_in_earlier_attempts():
    for config in ({"note": "hunter-two"}, {"password": "hunter-two"}):
        with rllog.set_adapter("csv", "run", resume=True) as run:
            run.log_hparams(config)
            run.log_scalar("a", 1)
    assert b"hunter" not in b"".join(contents("logs").values())


def test_a_record_that_fails_on_its_way_costs_only_itself(monkeypatch, warned):
    monkeypatch.setattr("rllog._inputs.drafts.merge", lambda *_: 1 / 0)
    with rllog.set_adapter("csv", "run") as run:
        run.log_hparams({"lr": 1})
        for _ in range(100):
            run.log_scalar("a", 1.0)
    assert len(csv_scalars(run.log_dir)["a"]) == 100
    assert read_json(run.log_dir)["lost"] == {"csv": 1}
    assert "ZeroDivisionError" in warned[0]
