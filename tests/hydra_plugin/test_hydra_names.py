"""The names of Hydra runs: by config, and across ranks."""

import os
from pathlib import Path

import hydra
import pytest
import torch
from helpers import csv_scalars, python, read_json, script
from hydra.core.hydra_config import HydraConfig
from omegaconf import open_dict

import rllog
from rllog._config.secrets import Masker

pytestmark = pytest.mark.extra

APP = """
    import hydra, rllog

    @hydra.main(config_path=".", config_name="{default}", version_base="1.3")
    def main(cfg):
        with rllog.from_config(cfg.get("rllog") or cfg.logger) as run:
            run.log_scalar(cfg.algo, 1)
        assert run.log_dir.as_posix().endswith((cfg.get("rllog") or cfg.logger).exp_name)

    if __name__ == "__main__":
        main()
"""


@pytest.fixture(autouse=True)
def configs(fresh_state):
    for name in ("config", "ppo", "sac"):
        Path(f"{name}.yaml").write_text(
            f"defaults: [logger: csv, _self_]\nalgo: {name}\nlr: 1\nlogger: {{resume: true}}"
        )


def train(arguments="", default="ppo"):
    python(script(APP.format(default=default), "train.py"), *arguments.split())


def algos():
    runs = (file.parent for file in Path("logs").rglob("run.json"))
    return {run.relative_to("logs").as_posix(): sorted(csv_scalars(run)) for run in runs}


def test_each_config_has_its_own_run_however_it_is_spelt():
    for arguments in ("", "--config-name sac", "-cn ppo.yaml", "-cn config"):
        train(arguments)
    assert algos() == {"train,ppo": ["ppo"], "train,sac": ["sac"], "train": ["config"]}
    assert len(read_json("logs/train,ppo")["earlier"]) == 1


def test_a_run_of_another_name_is_resumed_only_when_it_is_named():
    with rllog.set_adapter("csv", "train") as run:
        run.log_scalar("old", 1)
    train()
    assert algos() == {"train": ["old"], "train,ppo": ["ppo"]}
    train("logger.exp_name=train")
    assert algos()["train"] == ["old", "ppo"]


def test_the_jobs_name_can_be_part_of_the_runs():
    train("lr=2 logger.exp_name='${lr}/${rllog_job_name:}'")
    assert algos() == {"2/train,ppo,lr=2": ["ppo"]}


def test_overrides_of_the_rllog_group_stay_out_of_the_name():
    train("+rllog=csv rllog.background=false lr=2", default="config")
    assert algos() == {"train,lr=2": ["config"]}


def test_a_saved_config_runs_again_without_an_import_of_rllog():
    train("hydra.run.dir=first", default="config")
    app = script("""
        import hydra

        @hydra.main(config_path="first/.hydra", config_name="config", version_base="1.3")
        def main(cfg):
            hydra.utils.instantiate(cfg.logger).log_scalar("again", 1)
            raise KeyError

        main()
    """)
    callback = "+hydra.callbacks.rllog._target_=rllog._hydra.CloseRuns"
    # As Lightning starts a rank, here with nothing inherited from a rank 0.
    names = ["hydra.job.name=train", "hydra.job.name=train_ddp_process_1"]
    python(app, callback, *names, status=1)
    assert algos() == {"train": ["again", "config"]}
    assert read_json("logs/train")["error"] == "KeyError"


def test_every_rank_of_fabric_loads_the_same_checkpoint():
    with Path("config.yaml").open("a") as config:
        config.write("\nhydra: {job: {name: mine, chdir: true}}")
    with rllog.set_adapter("csv", "mine,lr=2") as run:
        run.save_model(torch.nn.Linear(1, 1), 500)
    app = script("""
        import pathlib, hydra, rllog, torch
        from lightning.fabric import Fabric

        @hydra.main(config_path=".", config_name="config", version_base="1.3")
        def main(cfg):
            fabric = Fabric(accelerator="cpu", devices=2, strategy="ddp")
            fabric.launch()
            with rllog.from_config(cfg.logger) as run:
                seen = f"{run.log_dir.name} {run.load_model(torch.nn.Linear(1, 1))}"
            home = hydra.utils.get_original_cwd()
            pathlib.Path(home, f"rank{fabric.global_rank}").write_text(seen)
            fabric.barrier()

        main()
    """)
    python(app, "lr=2", env={**os.environ, "GLOO_SOCKET_IFNAME": "lo"})
    assert [Path(f"rank{rank}").read_text() for rank in (0, 1)] == ["mine,lr=2 500"] * 2


def name_of(*overrides):
    """The name that a job with these overrides would give its run."""
    with hydra.initialize_config_dir(str(Path.cwd()), "train", version_base="1.3"):
        config = hydra.compose("config", list(overrides), return_hydra_config=True)
    HydraConfig.instance().set_config(config)
    try:
        with open_dict(config):
            del config["hydra"]
        return config.logger.exp_name
    finally:
        HydraConfig.instance().cfg = None


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("lr=1 lr=2", "lr=2 lr=1"),
        ("+net={a:1} ++net.a=2", "++net.a=2 +net={a:1}"),
        ("+resume=a.pt", "+resume=b.pt"),
        ("+buffer.resume=true", "+buffer.resume=false"),
        ("+password=hunter-a", "+password=hunter-b"),
        ("lr=1 +password=${lr}", "lr=2 +password=${lr}"),
        ("+out=a/${rllog_job_name:}", "+out=b/${rllog_job_name:}"),
    ],
)
def test_jobs_that_differ_in_an_override_have_their_own_runs(one, other):
    assert name_of(*one.split()) == name_of(*one.split()) != name_of(*other.split())


def test_seeds_that_hydras_folders_leave_out_have_their_own_runs():
    train("-m +seed=1,2 hydra.job.config.override_dirname.exclude_keys=[seed]", default="config")
    assert sorted(algos()) == ["train,seed=1", "train,seed=2"]


def test_the_key_that_the_logger_takes_resume_from_is_its_own():
    assert name_of("+again=true", "logger.resume=${again}", "lr=2") == "train,lr=2"
    assert name_of("+rllog@trainer.log=csv", "trainer.log.resume=true", "lr=2") == "train,lr=2"


def test_overrides_count_as_typed(monkeypatch):
    overrides = "+opt.actor=1", "+opt.critic=${.actor}", "+job=${oc.env:JOB}"
    names = set()
    for job in "12":
        monkeypatch.setenv("JOB", job)
        names.add(name_of(*overrides))
    assert len(names) == 1


@pytest.mark.parametrize(
    "overrides",
    [
        "+wandb_key=hunter1111aaaa2222",
        "+db={password:hunter}",
        "+url='https://me:hunter@host'",
        "+db.pin=hunter +db.copy=${.pin} +hub_token=${db.copy}",
    ],
)
def test_a_name_holds_no_secret(overrides):
    name = name_of(*overrides.split())
    assert "hunter" not in name
    assert Masker()(name) == name


def test_a_relative_log_dir_is_below_the_launch_folder():
    script(APP.format(default="config"), "train.py")
    moved = "train.py", "hydra.job.chdir=true", "logger.log_dir=sweep"
    python(*moved, "hydra.run.dir=first")
    python(*moved, "hydra.run.dir=second", "logger.resume=sweep/train")
    assert list(Path().rglob("run.json")) == [Path("sweep/train/run.json")]
    assert len(read_json("sweep/train")["earlier"]) == 1
