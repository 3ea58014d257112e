"""The wandb adapter, read back from the files that the client writes offline."""

import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import python, read_json, script
from wandb_files import (
    WandbFiles,
    no_client_left_behind,  # noqa: F401
    without_our_service,
)

import rllog
from rllog.adapters._wandb import WandbLogger, key_of
from rllog.testing import LoggerContract

pytestmark = pytest.mark.extra


class TestContract(LoggerContract):
    adapter = "wandb"

    def read_scalars(self, logger, name):
        return WandbFiles(logger.log_dir).points(name)

    def read_hparams(self, logger):
        return WandbFiles(logger.log_dir).config

    def read_last_step(self, logger, kind, name):
        return WandbFiles(logger.log_dir).points(name, kind)[-1][0]


def test_scalars_have_their_own_axis_and_their_times():
    with rllog.SummaryWriter("run", adapter="wandb") as writer:
        writer.add_scalars("a", {"x": 1, "y": 2}, 100, walltime=1000.5)
        writer.add_scalar("b", 0.1 + 0.2, 3, walltime=2000.5)
        writer.add_scalar("c", 4, 3, walltime=3000.5)
    stored = WandbFiles("run")
    assert [
        {k: v for k, v in row.items() if k not in ("_step", "_runtime")} for row in stored.rows
    ] == [
        {"step": 100, "_timestamp": 1000.5, "a/x": 1, "a/y": 2},
        {"step": 3, "_timestamp": 2000.5, "b": 0.1 + 0.2},
        {"step": 3, "_timestamp": 3000.5, "c": 4},
    ]
    axes = {metric.name: metric.step_metric for metric in stored.of("metric") if metric.step_metric}
    assert axes == dict.fromkeys(["a/x", "a/y", "b", "c"], "step")


def test_every_kind_and_label(warned):
    labels = {"project": "p", "entity": "team", "group": "g", "tags": ["a", 1]}
    with rllog.set_adapter("wandb", "ppo/seed1", **labels) as run:
        run.log_hparams({"_wandb": 1, "-x": 2, "x": 3, "_target_": "t"})
        run.log_histogram("h", [0, 5, 5], 1, bins=[0, 4, 9])
        run.log_histogram("many", np.arange(2000), 1, bins=1025)
        run.log_video("v", np.zeros((2, 16, 16, 3), np.uint8), 2)
        run.log_image("i", np.zeros((4, 6, 3), np.uint8), 3)
        run.log_text("t", "<script>é", 4)
        assert run.experiment.id == read_json(run.log_dir)["id"]
    stored = WandbFiles(run.log_dir)
    (opened,) = stored.of("run")
    assert (opened.project, opened.entity, opened.run_group) == ("p", "team", "g")
    assert (opened.display_name, list(opened.tags)) == ("ppo/seed1", ["a", "1"])
    assert sorted(map(str, stored.config.values())) == ["1", "2", "3", "t"]
    assert stored.points("h", "histogram") == [
        (1, {"_type": "histogram", "values": [1, 2], "bins": [0, 4, 9]})
    ]
    ((_, many),) = stored.points("many", "histogram")
    assert len(many["values"]) <= 512 and sum(many["values"]) == 2000
    assert (many["bins"][0], many["bins"][-1]) == (0, 1999)
    assert stored.media("v", "video") == next(run.log_dir.glob("media/v_*")).read_bytes()
    assert stored.media("i", "image") == next(run.log_dir.glob("media/i_*")).read_bytes()
    assert "&lt;script&gt;é" in stored.media("t", "text").decode()
    assert not warned


def test_names_that_wandb_would_refuse_or_misread(warned):
    scalars = ["step", "_step", "_timestamp", "_runtime", "a*b", "a_b", "a*", "x (image)"]
    images = ["x", "../../up", "/root", "報" * 300, "報" * 301, "scalars/a.csv"]
    with rllog.set_adapter("wandb", "run") as run:
        run.log_metrics({name: 100 + i for i, name in enumerate(scalars)}, 7)
        for step, name in enumerate(images):
            run.log_image(name, np.zeros((4, 4, 3), np.uint8), step)
    stored = WandbFiles(run.log_dir)
    assert [stored.points(name) for name in scalars] == [[(7, 100 + i)] for i in range(8)]
    assert [stored.points(name, "image")[0][0] for name in images] == list(range(6))
    assert len([*stored.files[0].parent.glob("files/media/images/**/*.png")]) == 6
    assert (key_of("scalar", "train/loss"), key_of("video", "a/b")) == ("train/loss", "a/b (video)")
    assert [found.name for found in rllog.read_runs("logs")] == ["run"]
    assert not warned


def test_the_destination_comes_from_wandbs_own_settings(monkeypatch, tmp_path):
    monkeypatch.setenv("WANDB_CONFIG_DIR", str(tmp_path))
    assert WandbLogger("run").destination == {"project": "rllog", "offline": True}
    monkeypatch.delenv("WANDB_MODE")
    monkeypatch.setenv("WANDB_PROJECT", "theirs")
    monkeypatch.setenv("WANDB_API_KEY", "k" * 40)
    assert WandbLogger("run").destination == {
        "project": "theirs",
        "offline": False,
        "base_url": "https://api.wandb.ai",
    }
    Path("settings").write_text("[default]\nmode = offline\nbase_url = http://127.0.0.1:1/\n")
    place = {"project": "theirs", "offline": True, "base_url": "http://127.0.0.1:1"}
    assert WandbLogger("run").destination == place
    Path("settings").unlink()
    monkeypatch.setenv("WANDB_PROJECT", "changed")
    assert WandbLogger("run", **place).destination == place


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"project": "a/b"}, "refuses the project"),
        ({"tags": "t" * 65}, "64 characters"),
        ({"base_url": "http://me:pass@127.0.0.1"}, "no user name or password"),
        ({"offline": "no"}, "True or False"),
        ({"attach": True}, "Call wandb.init first"),
        ({"attach": True, "project": "p"}, "other options"),
    ],
)
def test_bad_options_come_out_of_set_adapter(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        rllog.set_adapter("wandb", "run", **options)


def test_a_disabled_wandb_is_not_counted_as_having_the_run(monkeypatch, warned):
    monkeypatch.setenv("WANDB_MODE", "disabled")
    with rllog.set_adapter("wandb", "run") as run:
        run.log_scalar("a", 1)
    assert not warned and not WandbFiles("logs").files
    assert not [*run.log_dir.glob(".rllog/position-*.json")]


def test_used_directly():
    with WandbLogger("run") as logger:
        logger.log_scalar("a", 1.5)
        logger.log_scalar("a", 2.5)
    assert WandbFiles("logs/run").points("a") == [(0, 1.5), (1, 2.5)]


def test_a_dead_core_ends_neither_training_nor_the_hope_of_a_sync():
    source = """
        import os, rllog, wandb

        with rllog.set_adapter("wandb", "run") as run:
            run.log_scalar("a", 0, 0)
            run.flush()
            core = wandb.setup().ensure_service()._proc._process
            core.kill()
            core.wait()
            for step in range(1, 50):
                run.log_scalar("a", step, step)
    """
    said = python(script(source), env=without_our_service()).stderr
    assert "wandb-core has ended" in said and "rllog sync" in said and "Traceback" not in said
    sync = Path(sys.executable).with_name("rllog")
    python("sync", "logs", executable=sync, env=without_our_service())
    assert set(WandbFiles("logs").points("a")) == {(step, step) for step in range(50)}
