import argparse
import enum
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pytest
from helpers import contents, events, python, read_json, script
from omegaconf import OmegaConf
from tensorboard.plugins.hparams.plugin_data_pb2 import HParamsPluginData

import rllog


class Mode(enum.Enum):
    FAST = 1


@dataclass
class Net:
    sizes: list[int] = field(default_factory=lambda: [64, 64])
    mode: Mode = Mode.FAST


@pytest.fixture(params=["run", "direct"])
def stored(request):
    def store(*configs):
        direct = request.param == "direct"
        with (
            rllog.CSVLogger("run") if direct else rllog.set_adapter("tensorboard", "run") as logger
        ):
            for config in configs:
                logger.log_hparams(config)
        return read_json(logger.log_dir, "hparams.json")

    return store


@pytest.mark.parametrize(
    "config",
    [
        {"sizes": (64, 64), "mode": Mode.FAST},
        Net(),
        OmegaConf.structured(Net),
        OmegaConf.create({"sizes": [64, "${sizes[0]}"], "mode": "FAST"}),
        argparse.Namespace(sizes=np.array([64, 64]), mode=Path("FAST")),
    ],
)
def test_every_form_of_config(stored, config):
    assert stored(config) == {"sizes": [64, 64], "mode": "FAST"}


def test_what_can_not_be_resolved_keeps_its_text(stored):
    raw = {"a": {"b": 1}, "list": [1], "null": None, "missing": "???", "job": "${hydra:job.name}"}
    raw["loop"] = "${loop}"
    assert stored(OmegaConf.create({**raw, "c": "${a.b}"})) == {**raw, "c": 1}


def test_other_objects_become_stable_text(stored):
    config = {"class": dict, "object": object(), "nan": float("nan"), 3: {2, 1}}
    assert stored(config) == {
        "class": "builtins.dict",
        "object": "<builtins.object>",
        "nan": "nan",
        "3": [1, 2],
    }


def test_a_second_call_merges(stored):
    assert stored({"a": {"b": 1, "c": 2}}, {"a": {"c": 3}, "d": 4}) == {
        "a": {"b": 1, "c": 3},
        "d": 4,
    }


def test_a_config_that_holds_itself_is_refused(stored):
    config = {}
    config["self"] = config
    with pytest.raises(ValueError, match="holds itself"):
        stored(config)


def test_tensorboard_gets_a_flat_table_and_the_merged_text():
    with rllog.set_adapter("tensorboard", "run") as run:
        run.log_hparams({"opt": {"lr": 0.1}, "on": True, "sizes": [1], "none": None})
        run.log_hparams({"late": 1})
    values = [value for event in events(run.log_dir) for value in event.summary.value]
    assert {value.tag for value in values} == {"_hparams_/session_start_info", "_hparams_/config"}
    table = HParamsPluginData.FromString(values[0].metadata.plugin_data.content)
    cells = {
        k: getattr(v, v.WhichOneof("kind")) for k, v in table.session_start_info.hparams.items()
    }
    assert cells == {"opt.lr": 0.1, "on": True, "sizes": "[1]"}
    assert b'"late": 1' in values[-1].tensor.string_val[0]
    assert b'"lr": 0.1' in values[-1].tensor.string_val[0]


def test_secrets_are_masked_in_everything_stored(monkeypatch):
    monkeypatch.setenv("SERVICE_TOKEN", "hunter-env")
    source = """
        import rllog
        from omegaconf import OmegaConf
        with rllog.set_adapter("tensorboard", "run") as run:
            run.log_hparams(OmegaConf.create({
                "db": {"Password": "hunter-db", "url": "db://me:${db.Password}@host"},
                "WANDB_API_KEY": "hunter-key", "auth": "${oc.env:SERVICE_TOKEN}",
                "header": "Bearer ${auth}", "pad_token": "<pad>", "reward_key": "reward",
            }))
    """
    python(script(source), "--hf-token", "hunter-flag", "+x.api_key=hunter-hydra", "hunter-key")
    assert not [path for path, data in contents("logs").items() if b"hunter" in data]
    config = read_json("logs/run", "hparams.json")
    assert (config["pad_token"], config["reward_key"]) == ("<pad>", "reward")
    assert (config["header"], config["db"]["url"]) == ("Bearer ***", "db://me:***@host")
    assert read_json("logs/run")["command"][1:] == ["--hf-token", "***", "+x.api_key=***", "***"]


def test_a_secret_is_remembered_and_harms_no_other_value(stored):
    first = {"db": {"password": "1"}, "api_key": "hunter-key", "seed": 1, "env": "Pong-v1"}
    linked = {"pin": "${db.password}", "url": "x/${pin}", "again": "${seed}", "name": "${env}"}
    config = stored(OmegaConf.create(first | linked), {"command": "curl -H hunter-key"})
    assert [config[key] for key in (*linked, "command")] == [
        "***",
        "x/***",
        1,
        "Pong-v1",
        "curl -H ***",
    ]
