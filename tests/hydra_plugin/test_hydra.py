from pathlib import Path

import pytest
from helpers import csv_scalars, python, read_json, script

import rllog

pytestmark = pytest.mark.extra

APP = """
    import os, hydra, rllog

    @hydra.main(config_path=".", config_name="config", version_base="1.3")
    def main(cfg):
        run = hydra.utils.instantiate(cfg.logger)
        os.makedirs("elsewhere", exist_ok=True)
        os.chdir("elsewhere")
        run.log_hparams(cfg)
        run.log_scalar("a", 1 / cfg.lr)

    main()
"""


@pytest.fixture(autouse=True)
def app(fresh_state):
    Path("config.yaml").write_text("defaults: [logger: tensorboard, _self_]\nlr: 1\ndata: x\n")
    script(APP, "app.py")


@pytest.mark.parametrize("backend", ["tensorboard", "csv"])
def test_the_command_line_chooses_the_backend(backend):
    python("app.py", f"logger={backend}", "hydra.job.chdir=true")
    assert csv_scalars("logs/app") == {"a": [(0, 1)]}
    assert read_json("logs/app", "hparams.json")["logger"]["adapter"] == backend
    assert bool(list(Path("logs/app").glob("*tfevents*"))) == (backend == "tensorboard")


def test_a_relaunched_job_of_a_multirun_finds_its_run():
    python("app.py", "--multirun", "lr=1,2", "data=../a/b", "hydra.job.chdir=true")
    python("app.py", "data=../a/b", "logger.resume=true", "lr=2")
    runs = rllog.read_runs("logs")
    assert {run.hparams["lr"]: run.scalars("a").steps.tolist() for run in runs} == {
        1: [0],
        2: [0, 1],
    }
    assert {(run.path.parent.name, run.status) for run in runs} == {("logs", "finished")}


def test_a_job_that_raises_is_marked_failed():
    python("app.py", "lr=0", status=1)
    assert read_json("logs/app,lr=0")["error"] == "ZeroDivisionError"
    assert "1 / cfg.lr" in rllog.read_run("logs/app,lr=0").info["traceback"]


def test_the_command_line_chooses_what_is_captured():
    script(APP.replace("run.log_hparams(cfg)", "print('training', cfg.lr)"), "app.py")
    python("app.py", "--multirun", "hydra.job.chdir=true", "lr=1,2", "logger.capture=[output]")
    info = rllog.read_run("logs/app,lr=2").info
    assert info["output"] == "training 2\n"
    assert Path(info["hydra"]["output_dir"]).name == "1"
    assert info["rerun"].endswith(" app.py lr=2 'logger.capture=[output]'")


def test_a_secret_stays_out_of_the_name():
    python("app.py", "data=hunter-two", "+hf_token=${data}")
    (run,) = rllog.read_runs("logs")
    assert ("hunter" in run.name, run.hparams["data"]) == (False, "***")
