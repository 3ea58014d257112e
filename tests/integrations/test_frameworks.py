"""The bridges, and the readers, against the real frameworks."""

import runpy
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import (
    ROOT,
    both_scalars,
    csv_rows,
    csv_scalars,
    event_scalars,
    python,
    read_json,
    script,
    video_frames,
)

import rllog
from rllog.testing import MemoryLogger

pytestmark = pytest.mark.extra

EXAMPLES = ROOT / "examples/bridges"


def points(run, name):
    return list(zip(*(column.tolist() for column in run.scalars(name)[:2])))


@pytest.mark.parametrize(
    ("example", "name"),
    [
        ("summary_writer", "charts/episodic_return"),
        ("sb3", "rollout/ep_rew_mean"),
        ("gymnasium", "episode/return"),
    ],
)
def test_examples(example, name):
    runpy.run_path(str(EXAMPLES / f"with_{example}.py"), run_name="__main__")
    (run,) = rllog.read_runs("logs")
    assert (run.status, len(run.scalars(name).steps) >= 4) == ("finished", True)


def test_sb3_gives_the_same_scalars_through_rllog_and_its_files_read_back():
    import gymnasium
    from stable_baselines3 import PPO
    from stable_baselines3.common.logger import configure
    from stable_baselines3.common.monitor import Monitor

    from rllog.integrations.sb3 import attach

    monitor = Monitor(gymnasium.make("CartPole-v1"), "sb3/0")
    model = PPO("MlpPolicy", monitor, n_steps=128, n_epochs=1, seed=0)
    model.set_logger(configure("sb3", ["tensorboard", "csv"]))
    with rllog.set_adapter("tensorboard", "run") as run:
        attach(model, run)
        attach(model, run)
        model.learn(512)
        model.logger.close()
    theirs = event_scalars("sb3")
    assert event_scalars(run.log_dir) == theirs
    assert len(theirs["train/loss"]) == 3
    stored, exact = rllog.read_run("sb3"), csv_scalars(run.log_dir)
    assert points(stored, "rollout/ep_rew_mean") == exact["rollout/ep_rew_mean"]
    assert points(stored, "time/iterations") == [(128 * n, n) for n in range(1, 5)]
    steps = np.cumsum(monitor.get_episode_lengths())
    assert points(stored, "episode/return") == list(zip(steps, monitor.get_episode_rewards()))


def test_sb3_values_of_every_kind():
    from matplotlib.figure import Figure
    from stable_baselines3.common import logger as sb3

    from rllog.integrations.sb3 import OutputFormat

    memory = MemoryLogger()
    source = sb3.Logger(None, [OutputFormat(memory)])
    source.record("video", sb3.Video(torch.zeros(1, 2, 3, 4, 4), 5))
    source.record("image", sb3.Image(np.zeros((3, 5, 4)), "CHW"))
    source.record("figure", sb3.Figure(Figure((1, 1), 50), close=True))
    source.record("hparams", sb3.HParam({"lr": 0.1}, {"loss": 0}))
    source.record("array", np.arange(3))
    source.record("text", "hello")
    source.record("hidden", 1, exclude="tensorboard")
    source.record("shown", 1, exclude=("stdout", "csv"))
    source.dump(7)
    shapes = {
        name: data[0][1].shape
        for name, data in (memory.videos | memory.images | memory.histograms).items()
    }
    assert shapes == {
        "video": (2, 4, 4, 3),
        "image": (5, 4, 3),
        "figure": (50, 50, 3),
        "array": (3,),
    }
    assert (memory.scalars, memory.texts, memory.hparams) == (
        {"shown": [(7, 1)]},
        {"text": [(7, "hello")]},
        {"lr": 0.1},
    )


def test_a_torchrl_trainer_and_video_recorder():
    names = runpy.run_path(str(EXAMPLES / "with_torchrl.py"))
    assert [step for step, _ in event_scalars("logs/torchrl")["reward"]] == [100, 200, 300, 400]
    (row,) = csv_rows("logs/torchrl", "media.csv")
    frames = video_frames(Path("logs/torchrl", row["file"]))
    assert (frames.shape[1:], len(frames) > 5, frames.std() > 0) == ((400, 600, 3), True, True)
    assert names["logger"].experiment.get_logdir() == str(names["run"].log_dir)


def test_torchrl_tensordicts_and_checkpoints():
    from tensordict import TensorDict
    from torchrl.record.loggers import Logger

    from rllog.integrations.torchrl import TorchRLLogger

    with rllog.set_adapter("tensorboard", "run") as run:
        logger = TorchRLLogger(run)
        metrics = TensorDict({"loss": {"actor": torch.tensor(0.5)}})
        assert logger.with_prefix("train").log_metrics(metrics, step=1) == {"train/loss/actor": 0.5}
        state = logger.state_dict()
        logger.log_scalar("train/loss/actor", torch.tensor(9.0), step=2)
        logger.load_state_dict(state)
        logger.close()
    assert isinstance(logger, Logger)
    assert both_scalars(run.log_dir) == {"train/loss/actor": [(1, 0.5)]}


def test_reading_torchrl_files():
    from torchrl.record.loggers import CSVLogger

    logger = CSVLogger("run", "logs")
    logger.log_hparams({"lr": 0.1, "env": "Pong"})
    logger.log_scalar("train/reward", 1.5, step=10)
    (run,) = rllog.read_runs("logs")
    assert (run.hparams, points(run, "train/reward")) == ({"lr": 0.1, "env": "Pong"}, [(10, 1.5)])


def test_a_lightning_fit():
    names = runpy.run_path(str(EXAMPLES / "with_lightning.py"), run_name="__main__")
    assert names["trainer"].log_dir == str(names["logger"].log_dir)
    assert [step for step, _ in both_scalars("logs/lightning")["train/loss"]] == list(range(20))
    assert read_json("logs/lightning", "hparams.json") == {"lr": 0.1}
    assert len(list(Path("logs/lightning/checkpoints").glob("*.ckpt"))) == 1


def test_reading_lightning_files():
    from lightning.pytorch.loggers import CSVLogger, TensorBoardLogger

    for logger in (
        CSVLogger("logs", "csv"),
        TensorBoardLogger("logs", "tb", default_hp_metric=False),
    ):
        logger.log_hyperparams({"lr": 0.5, "sizes": (1, 2)})
        logger.log_metrics({"loss": 1.0}, 0)
        logger.log_metrics({"loss": float("nan"), "accuracy": 0.5}, 5)
        logger.finalize("success")
    runs = rllog.read_runs("logs")
    assert [run.name for run in runs] == ["csv/version_0", "tb/version_0"]
    for run in runs:
        assert run.hparams == {"lr": 0.5, "sizes": [1, 2]}
        assert (str(points(run, "loss")), points(run, "accuracy")) == (
            "[(0, 1.0), (5, nan)]",
            [(5, 0.5)],
        )


def test_lightning_still_shuts_down_gracefully_on_sigterm():
    source = f"""
        import os, signal, sys
        sys.path.append({str(EXAMPLES)!r})
        from with_lightning import *

        class Preempted(Regression):
            def on_train_batch_end(self, *arguments):
                if self.global_step == 5:
                    os.kill(os.getpid(), signal.SIGTERM)
                    self.logger.log_metrics({{"after the signal": 1}}, 5)

        class Watcher(lightning.Callback):
            def on_exception(self, trainer, module, error):
                print(type(error).__name__)

        logger = LightningLogger(rllog.set_adapter("tensorboard", "run"))
        trainer = lightning.Trainer(
            logger=logger, callbacks=Watcher(), max_epochs=9, log_every_n_steps=1
        )
        trainer.fit(Preempted(), torch.utils.data.DataLoader(torch.randn(20, 1)))
    """
    assert "SIGTERMException" in python(script(source)).stdout
    series = both_scalars("logs/run")
    assert (series["after the signal"], 5 <= len(series["train/loss"]) < 20) == ([(5, 1)], True)


def test_an_sb3_model_can_move_on_to_another_run():
    from stable_baselines3 import PPO

    from rllog.integrations.sb3 import attach

    model = PPO("MlpPolicy", "CartPole-v1", n_steps=64, n_epochs=1)
    for name in "ab":
        with rllog.set_adapter("csv", name) as run:
            attach(model, run)
            model.learn(64, reset_num_timesteps=False)
    assert [step for step, _ in csv_scalars("logs/b")["time/fps"]] == [128]


def test_sb3_callbacks_find_their_writer_and_the_runs_folder():
    from stable_baselines3 import PPO
    from stable_baselines3.common.callbacks import BaseCallback
    from stable_baselines3.common.logger import TensorBoardOutputFormat

    from rllog.integrations.sb3 import attach

    class Direct(BaseCallback):
        def _on_step(self):
            return True

        def _on_training_end(self):
            formats = self.logger.output_formats
            (found,) = [one for one in formats if isinstance(one, TensorBoardOutputFormat)]
            found.writer.add_scalar("direct", 2.5, 7)
            found.write({"raw": 1}, {"raw": None}, 8)
            found.writer.flush()
            Path(self.logger.get_dir(), "policy.bin").touch()

    model = PPO("MlpPolicy", "CartPole-v1", n_steps=64, n_epochs=1)
    for name, prefix in (("plain", ""), ("prefixed", "ppo/")):
        with rllog.set_adapter("csv", name) as run:
            attach(model, run.with_prefix("ppo") if prefix else run)
            model.learn(64, Direct())
        logged = csv_scalars(run.log_dir)
        assert (logged[prefix + "direct"], logged[prefix + "raw"]) == ([(7, 2.5)], [(8, 1)])
        assert (run.log_dir / "policy.bin").exists()
    model = PPO("MlpPolicy", "CartPole-v1", tensorboard_log="own")
    attach(model, MemoryLogger())
    assert Path(model.logger.get_dir()) == Path("own/PPO_1")
