"""Lightning's `experiment`, and TorchRL's `get_logger`."""

import pickle
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import Batches, FourMethods, both_scalars, csv_scalars, python, script
from omegaconf import OmegaConf
from torchrl.record import loggers as torchrl_loggers

import rllog
from rllog.adapters._trackers import check_tags
from rllog.integrations.lightning import LightningLogger
from rllog.integrations.torchrl import generate_exp_name, get_logger
from rllog.testing import MemoryLogger

pytestmark = pytest.mark.extra


def test_lightnings_experiment_is_still_the_run():
    run = rllog.set_adapter("csv", "run")
    experiment = pickle.loads(pickle.dumps(LightningLogger(run))).experiment
    assert (isinstance(experiment, rllog.Run), experiment == run) == (True, True)
    assert experiment.experiment == run.log_dir
    with experiment:
        experiment.log_image("released", np.zeros((4, 4)), 1)
        experiment.add_image("usual", np.zeros((3, 4, 4)), 2)
        assert not hasattr(experiment, "add_nothing")
    stored = rllog.read_run(run.log_dir)
    assert ([one.name for one in stored.media()], stored.status) == (
        ["released", "usual"],
        "finished",
    )


def test_lightnings_experiment_over_any_logger(warned):
    four, memory = FourMethods("four", "."), MemoryLogger()
    for logger in (four, memory.with_prefix("train")):
        experiment = LightningLogger(logger).experiment
        experiment.add_scalars("loss", {"a": 1, "b": 2}, 3)
        experiment.add_hparams({"lr": 1}, {})
    assert four.calls == [
        ("scalar", "loss/a", 1, 3),
        ("scalar", "loss/b", 2, 3),
        ("hparams", {"lr": 1}),
    ]
    assert (memory.scalars["loss/a"], memory.hparams, warned) == ([(3, 1)], {"lr": 1}, [])


def test_the_metrics_of_log_hyperparams_are_kept():
    logger = LightningLogger(memory := MemoryLogger())
    logger.log_hyperparams({"lr": 1}, {"hp/best": torch.tensor(2.0)})
    logger.log_hyperparams({"size": 2}, metrics=0.5, step=7)
    assert memory.scalars == {"hp/best": [(0, 2)], "hp_metric": [(7, 0.5)]}
    assert memory.hparams == {"lr": 1, "size": 2}


def test_metrics_that_the_release_ignored_raise_no_error(warned):
    logger = LightningLogger(memory := MemoryLogger())
    logger.log_hyperparams({"lr": 1}, {"best": None, "first": 1})
    assert (memory.scalars, ["best" in one for one in warned]) == ({"first": [(0, 1)]}, [True])


def test_another_rank_leaves_the_exported_scalars_alone(monkeypatch):
    for rank in (0, 1):
        monkeypatch.setattr("rllog.integrations.lightning._rank_zero_only.rank", rank)
        experiment = LightningLogger(MemoryLogger()).experiment
        experiment.add_scalars("loss", {"a": 1}, 3)
        experiment.export_scalars_to_json("all.json")
    assert "loss/a" in Path("all.json").read_text()


def test_the_experiment_of_get_loggers_csv_takes_torchrls_calls():
    logger = get_logger("csv", "logs", "run")
    logger.experiment.add_scalar("a", 1.0, global_step=3)
    logger.experiment.add_text("note", "hello", 3)
    logger.close()
    run = rllog.read_run("logs/run")
    assert (run.scalars("a").steps.tolist(), run.media()[0].read_bytes()) == ([3], b"hello")


def test_get_logger_as_torchrls_scripts_call_it(warned):
    cfg = OmegaConf.create({"optim": {"lr": 0.1}, "rate": "${optim.lr}"})
    name = generate_exp_name("DQN", "ALE/Pong")
    options = {"config": dict(cfg), "project": "examples", "group": None, "mode": "online"}
    logger = get_logger(
        "tensorboard", logger_name="dqn", experiment_name=name, wandb_kwargs=options
    )
    for step in range(2):
        logger.with_prefix("train").log_metrics({"speed": None, "loss": torch.ones(1)}, step=step)
    logger.close()
    run = rllog.read_run(Path("dqn", name))
    assert (run.hparams, run.status) == ({"optim": {"lr": 0.1}, "rate": 0.1}, "finished")
    assert both_scalars(run.path) == {"train/loss": [(0, 1), (1, 1)]}
    assert ["train/speed" in message for message in warned] == [True]
    assert isinstance(logger, torchrl_loggers.Logger)
    assert get_logger("", "dqn", name) is get_logger(None, "dqn", name) is None
    with pytest.raises(ValueError, match="is closed"):
        logger.log_scalar("late", 1)


@pytest.mark.parametrize("name", ["logs", "ALE/Pong"])
def test_get_logger_resumes_from_a_state(name):
    get_logger("csv", "logs", name).close()
    first = get_logger("tensorboard", "logs", name)
    first.log_scalar("a", 1, 1)
    state = first.state_dict()
    first.log_scalar("a", 9, 2)
    first.close()
    second = get_logger("tensorboard", "elsewhere", "another", state_dict=state)
    second.log_scalar("a", 2, 2)
    second.close()
    assert both_scalars(f"logs/{name}_2") == {"a": [(1, 1), (2, 2)]}


@pytest.mark.parametrize("kind", ["tensorboard", "csv"])
def test_get_logger_goes_on_from_a_state_of_torchrls_own(kind):
    theirs = torchrl_loggers.get_logger(kind, "logs", "run")
    theirs.log_scalar("a", 1, 1)
    state = theirs.state_dict()
    theirs.close()
    ours = get_logger(kind, "logs", "another", state_dict=state)
    ours.load_state_dict(state)  # As the checkpoint does when it is restored.
    ours.log_scalar("a", 2, 2)
    ours.close()
    assert [run.scalars("a").steps.tolist() for run in rllog.read_runs(".")] == [[1, 2]]


def test_wandb_kwargs_become_the_adapters_options(warned):
    built = []

    class Tracker(Batches):
        def __init__(self, exp_name, log_dir, *, project=None, offline=None, run_id=None):
            super().__init__(exp_name, log_dir)
            built.append((self, project, offline, run_id))

    rllog.register_adapter("wandb", Tracker)
    options = {"project": "p", "id": "7", "notes": "x", "config": {"lr": 1}}
    for mode in ("offline", "disabled"):
        get_logger("wandb", "logs", mode, wandb_kwargs=options | {"mode": mode}).close()
    ((tracker, *given),) = built
    assert (given, tracker.config) == (["p", True, "7"], {"lr": 1})
    assert rllog.read_run("logs/disabled").hparams == {"lr": 1}
    assert ["no option notes" in message for message in warned] == [True]


@pytest.mark.parametrize(
    ("tracker", "tags", "expected"),
    [("mlflow", {"algo": "dqn"}, ("run", ["algo/dqn"])), ("wandb", ["a"], (None, ["a"]))],
)
def test_tags_from_a_hydra_config(tracker, tags, expected):
    built = []

    class Tracker(Batches):
        def __init__(self, exp_name, log_dir, *, project=None, tags=None):
            super().__init__(exp_name, log_dir)
            built.append((project, check_tags(tracker, tags)))

    rllog.register_adapter(tracker, Tracker)
    get_logger(tracker, "logs", "run", **{f"{tracker}_kwargs": OmegaConf.create({"tags": tags})})
    assert built == [expected]


def runs_in(folder):
    return {run.name: (run.hparams, csv_scalars(run.path)) for run in rllog.read_runs(folder)}


@pytest.mark.parametrize("kinds", [("csv", "tensorboard"), ("tensorboard", "csv")])
def test_a_job_with_a_logger_for_each_backend_is_one_run(kinds, warned):
    loggers = {}
    for kind in kinds:
        loggers[kind] = get_logger(kind, "out", "job")
        loggers[kind].log_hparams({"seed": 0})
        loggers[kind].log_scalar("early", float("inf"), 0)
    for logger in loggers.values():
        for _ in range(2):
            logger.log_metrics({"twice": torch.tensor(1.0)})
        logger.log_video("clip", torch.zeros(1, 2, 3, 4, 4), step=1)
        logger.log_histogram("weights", [1, 2], step=1)
        logger.log_str("note", "hello", 1)
    loggers["tensorboard"].experiment.add_scalar("direct", 3, 1)
    for value, logger in enumerate(loggers.values()):
        logger.log_scalar("own", value, value)
        logger.close()
        logger.close()
    (run,) = rllog.read_runs("out")
    assert both_scalars(run.path) == {
        "early": [(0, float("inf"))],
        "twice": [(0, 1), (1, 1)],
        "direct": [(1, 3)],
        "own": [(0, 0), (1, 1)],
    }
    assert (len(run.media()), len(run.histograms()), run.status, warned) == (2, 1, "finished", [])


def test_a_job_that_asks_for_its_logger_at_every_step_is_one_run():
    for step in range(3):
        get_logger("csv", "out", "job", wandb_kwargs={"config": {"a": 1}}).log_scalar("x", 1, step)
    rllog.current().close()
    assert runs_in("out") == {"job": ({"a": 1}, {"x": [(0, 1), (1, 1), (2, 1)]})}


@pytest.mark.parametrize("at_once", [True, False])
def test_seeds_that_leave_their_loggers_open_stay_apart(at_once):
    every = []
    for seed in range(2):
        given = {"config": {"seed": seed}} if at_once else {}
        loggers = [get_logger(k, "out", "job", wandb_kwargs=given) for k in ("csv", "tensorboard")]
        for logger in loggers:
            logger.log_hparams({"seed": seed})
            logger.log_scalar("x", 1, 0)
        every += loggers
    for logger in every:
        logger.close()
    assert runs_in("out") == {
        "job": ({"seed": 0}, {"x": [(0, 1)]}),
        "job_2": ({"seed": 1}, {"x": [(0, 1)]}),
    }
    assert both_scalars("out/job_2") == {"x": [(0, 1)]}


def test_a_job_that_kept_its_generated_name_goes_on_in_its_run():
    name = generate_exp_name("mappo", "")
    for step in range(2):
        logger = get_logger("csv", "out", name)
        logger.log_scalar("x", 1, step)
        logger.close()
    assert runs_in("out") == {name: ({}, {"x": [(0, 1), (1, 1)]})}


RECIPE = """
    import hydra
    from hydra.utils import to_absolute_path
    from omegaconf import OmegaConf
    from torchrl.checkpoint import Checkpoint, RunCheckpointer
    from torchrl.checkpoint import resolve_checkpoint_path, resume_config
    from rllog.integrations.torchrl import Logger, get_logger

    @hydra.main(config_path=".", config_name="config", version_base="1.3")
    def main(cfg):
        path = state = None
        if cfg.resume:
            path = resolve_checkpoint_path(to_absolute_path(cfg.resume))
            cfg, state = resume_config(cfg, path), Checkpoint.read_component(path, "logger")
        logger = get_logger("tensorboard", "out", "sac", state_dict=state)
        assert isinstance(logger, Logger)
        progress = {"step": 0}
        config = OmegaConf.to_container(cfg)
        checkpoint = Checkpoint(logger=logger, progress=progress, config=config)
        folder = to_absolute_path(f"saved{cfg.seed}")
        saver = RunCheckpointer(checkpoint, directory=folder, interval=2, resume_path=path)
        saver.restore()
        for step in range(progress["step"] + 1, 5 if path else 4):
            logger.with_prefix("train").log_metrics({"x": cfg.seed + 10 * bool(path)}, step)
            progress["step"] = step
            saver.save(step)

    main()
"""


def test_one_job_of_a_sweep_is_resumed_from_torchrls_checkpoint():
    Path("config.yaml").write_text("seed: 0\nresume: null\nhydra: {job: {chdir: true}}")
    python(script(RECIPE), "--multirun", "seed=0,1")
    assert "rllog:" not in python(script(RECIPE), "resume=saved0").stderr
    assert {run.name: both_scalars(run.path)["train/x"] for run in rllog.read_runs("out")} == {
        "sac": [(1, 0), (2, 0), (3, 10), (4, 10)],
        "sac_2": [(1, 1), (2, 1), (3, 1)],
    }
