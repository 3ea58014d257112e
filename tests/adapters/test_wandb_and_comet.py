"""What must hold for both of the trackers whose clients deliver in their own time."""

import os
import signal
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest
from helpers import ROOT, csv_scalars, python, read_json, script
from test_comet import CometFiles
from wandb_files import WandbFiles, without_our_service

import rllog

pytestmark = pytest.mark.extra

RLLOG = Path(sys.executable).with_name("rllog")


@dataclass
class Tracker:
    name: str
    files: type
    users_own: str
    """Source that opens `own`, and defines how to log to it and end it."""

    def run(self, source, *arguments, status=0):
        head = f"import os, sys, rllog\nADAPTER = {self.name!r}\n{self.users_own}\n"
        body = Path(script(source)).read_text()
        return python(script(head + body), *arguments, status=status, env=without_our_service())


WANDB = """
def open_own():
    import wandb
    own = wandb.init(dir="own", project="theirs")
    return own, lambda: wandb.run, lambda: own.log({"step": 1, "mine": 1}), own.finish
"""
COMET = """
def open_own():
    import comet_ml
    config = comet_ml.ExperimentConfig(offline_directory="own", log_env_details=False)
    own = comet_ml.start(online=False, project_name="theirs", experiment_config=config)
    return own, comet_ml.get_running_experiment, lambda: own.log_metric("mine", 1, 1), own.end
"""


@pytest.fixture(params=["wandb", "comet"])
def tracker(request, tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))  # A killed client leaves files there.
    if request.param == "wandb":
        return Tracker("wandb", WandbFiles, WANDB)
    return Tracker("comet", CometFiles, COMET)


def sync(*arguments):
    return python("sync", *arguments, executable=RLLOG, env=without_our_service()).stdout


def points(count):
    return [(step, step) for step in range(count)]


def test_only_what_was_logged_is_sent_and_no_client_is_imported_early(tracker):
    source = """
        import socket, rllog.adapters._comet, rllog.adapters._wandb

        rllog.adapters._comet.CometLogger("a"), rllog.adapters._wandb.WandbLogger("a")
        assert not {"wandb", "comet_ml"} & set(sys.modules)
        with rllog.set_adapter(ADAPTER, "run", offline=True) as run:  # secret-in-code
            run.experiment
            print("secret-in-stdout", flush=True)
            print("secret-in-stderr", file=sys.stderr, flush=True)
            run.log_hparams({"api_key": "secret-in-config", "note": "plain-to-see"})
    """
    tracker.run(source, "--token=secret-on-command-line")
    sent = tracker.files("logs").everything
    assert b"plain-to-see" in sent
    assert [word for word in (b"secret-", b"script.py", b"numpy==") if word in sent] == []


def test_runs_in_one_process_stay_apart_from_each_other_and_the_users(tracker):
    source = """
        first = rllog.set_adapter(ADAPTER, "first", offline=True)
        own, current, log_own, end_own = open_own()
        second = rllog.set_adapter(ADAPTER, "second", offline=True)
        for step in range(3):
            first.log_scalar("a", step)
            second.log_scalar("a", -step)
        first.close()
        try:
            with second:
                second.log_scalar("a", -3)
                raise KeyError
        except KeyError:
            pass
        assert current() is own
        log_own()
        end_own()
    """
    assert "rllog:" not in tracker.run(source).stderr
    first, second, own = map(tracker.files, ("logs/first", "logs/second", "own"))
    assert (first.points("a"), first.statuses) == (points(3), ["finished"])
    assert (second.points("a"), second.statuses) == ([(s, -s) for s in range(4)], ["failed"])
    assert (own.points("mine"), own.points("a")) == ([(1, 1)], [])
    assert len(first.ids | second.ids | own.ids) == 3


def test_attaching_leaves_the_users_run_open_and_loses_nothing_at_exit(tracker):
    source = """
        own, current, log_own, end_own = open_own()
        with rllog.set_adapter(ADAPTER, "closed", attach=True) as run:
            run.log_scalar("a", 0)
            assert run.experiment is own
        log_own()
        forgotten = rllog.set_adapter(ADAPTER, "forgotten", attach=True)
        forgotten.log_series("b", range(300))
    """
    assert "rllog:" not in tracker.run(source).stderr
    own = tracker.files("own")
    assert (own.points("a"), own.points("mine")) == (points(1), [(1, 1)])
    assert own.points("b") == points(300)
    assert not tracker.files("logs").files


def test_what_comes_after_the_user_ended_their_run_is_sent_there_by_sync(tracker):
    source = """
        own, current, log_own, end_own = open_own()
        with rllog.set_adapter(ADAPTER, "run", attach=True) as run:
            run.log_scalar("a", 0)
            run.flush()
            end_own()
            run.log_scalar("a", 1)
    """
    assert "Close the rllog run before" in tracker.run(source).stderr
    sync("logs")
    own, late = tracker.files("own"), tracker.files("logs")
    assert own.points("a") + late.points("a") == points(2) and own.ids == late.ids


@pytest.mark.parametrize(
    ("start", "ending", "status"),
    [("", "", 0), ("run.experiment", "sys.exit(3)", 3), ("run.experiment", "raise KeyError", 1)],
    ids=["ends at once", "exits", "raises"],
)
def test_a_script_that_never_closes_loses_nothing(tracker, start, ending, status):
    source = f"""
        import atexit, multiprocessing, time
        import numpy as np

        def work():
            time.sleep(0.5)
            run.log_scalar("worker", 0)

        run = rllog.set_adapter(ADAPTER, "run", offline=True)
        atexit.register(run.log_image, "last", np.zeros((4, 4, 3), np.uint8))
        {start}
        multiprocessing.get_context("fork").Process(target=work).start()
        run.log_series("a", range(1000))
        {ending}
    """
    assert "rllog:" not in tracker.run(source, status=status).stderr
    stored = tracker.files("logs")
    assert (stored.points("a"), stored.points("worker")) == (points(1000), points(1))
    assert b"\x89PNG" in stored.everything
    has_raised = ending.startswith("raise")  # Outside a `with` block, no exit status is known.
    assert stored.statuses == ["failed" if has_raised else "finished"]
    assert read_json("logs/run")["status"] == ("failed" if has_raised else "exited")


def test_a_kill_and_a_sync_leave_no_gap_and_a_moved_run_goes_on(tracker):
    source = """
        import time

        run = rllog.set_adapter(ADAPTER, "run", offline=True)
        run.log_series("a", range(500))
        run.flush()
        while ADAPTER == "wandb" and run.adapters["wandb"].unconfirmed():
            time.sleep(0.05)
        run.log_series("a", range(500, 1000))
        run.flush()
        if ADAPTER == "wandb":
            sys.modules["wandb"].setup().ensure_service()._proc._process.kill()
        os.kill(os.getpid(), 9)
    """
    tracker.run(source, status=-signal.SIGKILL)
    assert "sent" in sync("logs")
    stored = tracker.files("logs")
    assert sorted(set(stored.points("a"))) == points(1000) and stored.statuses == ["failed"]
    assert [point for point in stored.points("a") if point[0] < 500] == points(500)
    assert "up to date" in sync("logs") and tracker.files("logs").files == stored.files
    os.rename("logs", "moved")
    source = """
        with rllog.set_adapter(ADAPTER, "run", log_dir="moved", resume=True, offline=True) as run:
            run.log_scalar("a", 1000)
    """
    tracker.run(source)
    resumed = tracker.files("moved")
    assert resumed.points("a") == [*stored.points("a"), (1000, 1000)]
    assert len(resumed.ids) == 1 and resumed.statuses == ["failed", "finished"]


def test_syncing_a_run_that_goes_on_does_not_fail_it(tracker):
    with rllog.set_adapter("csv", "run") as run:
        run.log_series("a", range(3))
        run.flush()
        sync("logs", "--to", tracker.name, "--option", "offline=true")
    stored = tracker.files("logs")
    assert stored.points("a") == points(3) and stored.statuses in (["running"], ["finished"])


def test_the_cartpole_example(tracker):
    options = f"logger={tracker.name}", "logger.offline=true", "total_steps=1000"
    result = python(ROOT / "examples/cartpole/train.py", *options, env=without_our_service())
    (table,) = Path().rglob("scalars.csv")
    stored = tracker.files(table.parent)
    assert "rllog:" not in result.stderr + result.stdout
    assert stored.config["total_steps"] == 1000 and stored.statuses == ["finished"]
    logged = csv_scalars(table.parent)
    assert logged and {name: stored.points(name) for name in logged} == logged
