"""Several ranks, as frameworks start them."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from helpers import both_scalars, csv_scalars, event_values, python, script
from servers import free_port

import rllog

pytestmark = pytest.mark.extra

JOIN = {
    "torch": """
        import torch.distributed as group
        group.init_process_group("gloo", f"tcp://{address}", rank=rank, world_size=2)
        atexit.register(group.destroy_process_group)
    """,
    "jax": """
        import jax
        jax.distributed.initialize(
            address, 2, rank, cluster_detection_method="deactivate",
            coordinator_bind_address=address,
        )
    """,
}


@pytest.mark.parametrize("framework", JOIN)
def test_only_rank_zero_writes(framework, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    monkeypatch.setenv("JAX_PLATFORMS", "cpu")
    source = f"""
        import atexit, sys, rllog
        address, rank = sys.argv[1], int(sys.argv[2])
        {JOIN[framework]}
        with rllog.set_adapter("csv", "run") as run:
            run.log_scalar("rank", rank)
    """
    program, address = script(source), f"127.0.0.1:{free_port()}"
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda rank: python(program, address, rank), range(2)))
    assert [csv_scalars(run.path) for run in rllog.read_runs("logs")] == [{"rank": [(0, 0)]}]


def test_lightnings_experiment_works_on_rank_zero_and_does_nothing_elsewhere(monkeypatch):
    """Importing Lightning takes most of the time, so one script has both ways to start ranks."""
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    source = """
        import lightning, multiprocessing, os, pathlib, rllog, torch
        from lightning.pytorch.strategies import DDPStrategy
        from rllog.integrations.lightning import LightningLogger

        class Module(lightning.LightningModule):
            def __init__(self):
                super().__init__()
                self.layer = torch.nn.Linear(1, 1)

            def configure_optimizers(self):
                return torch.optim.SGD(self.parameters(), 0.1)

            def training_step(self, batch):
                return self.layer(batch).sum()

            def on_train_end(self):
                usual, rank = self.logger.experiment, self.global_rank
                for step, writer in enumerate([usual, usual.experiment]):
                    writer.add_scalar("rank", rank, step)
                    writer.add_histogram("weights", self.layer.weight, step)
                    writer.add_image("picture", torch.rand(3, 4, 4), step)
                    writer.add_audio("sound", torch.zeros(9), step)
                    writer.add_hparams(dict(rank=rank), dict())
                self.logger.log_hyperparams(dict(lr=0.1), dict(best=rank))
                pathlib.Path(f"{usual.exp_name}{rank}").write_text(usual.get_logdir())

        def fit(name, strategy):
            lightning.Trainer(
                logger=LightningLogger(rllog.set_adapter("tensorboard", name)),
                accelerator="cpu", devices=2, strategy=strategy, max_epochs=1,
            ).fit(Module(), torch.utils.data.DataLoader(torch.ones(2, 1)))

        if __name__ == "__main__":
            if "LOCAL_RANK" not in os.environ:
                # ddp_spawn's launcher, which pickles the logger, with one import for both ranks.
                multiprocessing.set_forkserver_preload(["lightning"])
                fit("pickled", DDPStrategy(start_method="forkserver"))
                del os.environ["MASTER_PORT"]
            fit("rerun", "ddp")
    """
    python(script(source), timeout=280)
    runs = rllog.read_runs("logs")
    assert [run.name for run in runs] == ["pickled", "rerun"]
    for run in runs:
        folders = [Path(f"{run.name}{rank}").read_text() for rank in range(2)]
        assert folders == 2 * [str(run.path.absolute())]
        assert both_scalars(run.path) == {"rank": [(0, 0), (1, 0)], "best": [(0, 0)]}
        assert run.hparams == {"rank": 0, "lr": 0.1}
        for field, tag in (("histo", "weights"), ("image", "picture"), ("audio", "sound")):
            assert [step for step, _ in event_values(run.path, field)[tag]] == [0, 1]


FIT = """
    import os, signal, sys, lightning, rllog, torch
    from rllog.integrations.lightning import LightningLogger

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(1, 1)

        def training_step(self, batch, index):
            if self.global_step == 2 and sys.argv[2] == "preempted":
                os.kill(os.getpid(), signal.SIGTERM)
            self.log("loss", loss := self.layer(batch).square().mean())
            return loss

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

    run = rllog.set_adapter("csv", "fit", resume=sys.argv[2] == "resume")
    run.log_hparams({"task": os.environ.get("SLURM_PROCID")})
    devices = int(sys.argv[1])
    lightning.Trainer(
        logger=LightningLogger(run), max_steps=4, log_every_n_steps=1, devices=devices,
        strategy="ddp" if devices > 1 else "auto", enable_checkpointing=False,
    ).fit(Model(), torch.utils.data.DataLoader(torch.randn(20, 1)))
"""


@pytest.mark.parametrize("mode", ["new", "resume"])
def test_lightning_under_srun_is_one_run(mode):
    slurm = {
        "SLURM_NTASKS": "2",
        "SLURM_NTASKS_PER_NODE": "2",
        "SLURM_NODEID": "0",
        "SLURM_JOB_NAME": "fit",
        "SLURM_JOB_ID": "1",
        "SLURM_NODELIST": "127.0.0.1",
        "MASTER_PORT": str(free_port()),
        "GLOO_SOCKET_IFNAME": "lo",
    }

    def task(number):
        python(
            fit, 2, mode, env=os.environ | slurm | {"SLURM_PROCID": number, "SLURM_LOCALID": number}
        )

    fit = script(FIT)
    with ThreadPoolExecutor() as pool:
        list(pool.map(task, "01"))
    assert os.listdir("logs") == ["fit"]
    stored = rllog.read_run("logs/fit")
    assert (stored.status, stored.hparams) == ("finished", {"task": "0"})
    assert stored.scalars("loss").steps.tolist() == [0, 1, 2, 3]


def test_a_fit_that_sigterm_cuts_short_has_failed():
    subprocess.run([sys.executable, script(FIT), "1", "preempted"], capture_output=True)
    info = rllog.read_run("logs/fit").info
    assert (info["status"], info["step"]) == ("failed", 2)


def test_torchrun_with_a_seed_for_each_rank_gives_a_run_for_each():
    source = """
        import os, rllog
        with rllog.set_adapter("csv", f"seed{os.environ['RANK']}") as run:
            run.log_hparams({"seed": int(os.environ["RANK"])})
            run.log_scalar("return", 1.0)
    """
    launch = ["--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    python("-m", "torch.distributed.run", *launch, script(source))
    found = {run.name: (run.hparams["seed"], run.names) for run in rllog.read_runs("logs")}
    assert found == {"seed0": (0, ["return"]), "seed1": (1, ["return"])}
