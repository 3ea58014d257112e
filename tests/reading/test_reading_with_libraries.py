"""Files that other loggers really wrote."""

import argparse
import base64
import importlib
import json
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


@pytest.mark.parametrize("module", ["torch.utils.tensorboard", "tensorboardX"])
def test_the_lines_of_add_scalars_are_one_run(module):
    with importlib.import_module(module).SummaryWriter("runs/ppo") as writer:
        writer.add_scalars("mean/return", {"train": 100.0, "eval/hard": 10.0}, 5)
    (run,) = rllog.read_runs("runs")
    assert {name: points(run, name) for name in run.names} == {
        "mean/return/eval/hard": [(5, 10)],
        "mean/return/train": [(5, 100)],
    }


def test_a_pickled_tensor_of_pymarl_is_read_without_loading_it(warned):
    import torch

    def as_sacred_stores(tensor):
        data = base64.b64encode(tensor._typed_storage().__reduce__()[1][0]).decode()
        storage = {"py/reduce": [{}, {"py/tuple": [{"py/b64": data}]}]}
        return {"py/reduce": [{}, {"py/tuple": [storage]}]}

    tensors = [torch.tensor(2.5), torch.ones(2), torch.tensor(1)]
    info = {"norm": list(map(as_sacred_stores, tensors)), "norm_T": [1, 2, 3]}
    for name, content in (("info", info), ("run", {}), ("config", {})):
        Path(f"{name}.json").write_text(json.dumps(content))
    assert points(rllog.read_run("."), "norm") == [(1, 2.5)]
    assert "left out 2 points" in warned[0]


def test_numpy_numbers_and_paths_in_lightnings_hparams():
    from lightning.pytorch.loggers import CSVLogger

    logger = CSVLogger("logs")
    logger.log_hyperparams(argparse.Namespace(lr=np.float64(0.1), data=Path("/a/b")))
    logger.log_metrics({"loss": 1.0}, 1)
    logger.finalize("success")
    assert rllog.read_run(logger.log_dir).hparams == {"lr": 0.1, "data": "/a/b"}
