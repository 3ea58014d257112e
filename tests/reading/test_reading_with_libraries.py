"""Files that other loggers really wrote."""

import argparse
from pathlib import Path

import numpy as np
import pytest

import rllog

pytestmark = pytest.mark.extra


def points(run, name):
    return list(zip(*(column.tolist() for column in run.scalars(name)[:2])))


def test_sb3_with_a_callbacks_dump(warned):
    from stable_baselines3.common.logger import configure

    logger = configure("run", ["csv", "json", "tensorboard"])
    for step in (10, 64, 70, 128):
        logger.record("a", step / 7)
        if step % 64 == 0:
            logger.record("time/total_timesteps", step, exclude="tensorboard")
        logger.dump(step)
    logger.close()
    assert points(rllog.read_run("run"), "a") == [(step, step / 7) for step in (10, 64, 70, 128)]
    assert warned == []


def test_cleanrls_table_from_torch():
    from torch.utils.tensorboard import SummaryWriter

    with SummaryWriter("run") as writer:
        writer.add_text("hyperparameters", "|param|value|\n|-|-|\n|seed|1|\n|cuda|False|")
    assert repr(rllog.read_run("run").hparams) == "{'seed': 1, 'cuda': False}"


def test_numpy_numbers_and_paths_in_lightnings_hparams():
    from lightning.pytorch.loggers import CSVLogger

    logger = CSVLogger("logs")
    logger.log_hyperparams(argparse.Namespace(lr=np.float64(0.1), data=Path("/a/b")))
    logger.log_metrics({"loss": 1.0}, 1)
    logger.finalize("success")
    assert rllog.read_run(logger.log_dir).hparams == {"lr": 0.1, "data": "/a/b"}
