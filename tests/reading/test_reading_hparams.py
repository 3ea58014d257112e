"""Hparams from the files beside other tools' data, and from CleanRL's table."""

import json
from pathlib import Path

import pytest
from test_reading import write_run
from test_reading_tables import lines, write

import rllog

TABLE = {"run/progress.csv": "step,r\n1,2\n"}
ARGUMENTS = {
    "exp_name": "1_2",
    "env_id": "ALE/Pong-v5",
    "seed": 1,
    "learning_rate": 2.5e-05,
    "cuda": True,
    "target_kl": None,
    "sizes": [64, 64],
    "pattern": "a|b",
    "notes": "two\nlines",
    "hf_entity": "",
    "id": "007",
}


@pytest.mark.parametrize(
    "file",
    [
        *("run/params.json", "run/variant.json", "run/Config.JSON", "run/config.yaml"),
        *("run/.hydra/config.yaml", ".hydra/config.yaml"),
    ],
)
def test_the_usual_files_with_secrets_masked(file, warned):
    write({**TABLE, file: '{"opt": {"lr": 3e-4}, "wandb": {"api_key": "hunter2hunter2"}}'})
    (run,) = rllog.read_runs(".")
    assert (run.hparams, warned) == ({"opt": {"lr": 0.0003}, "wandb": {"api_key": "***"}}, [])


def test_references_are_filled_in_and_no_resolver_runs(monkeypatch):
    monkeypatch.setenv("WHO", "the reader")
    config = "task: pong\nenv: ${task}-v5\nuser: ${oc.env:WHO}\nx: ${nowhere}\n"
    write({**TABLE, "run/config.yaml": config + "password: abc\nurl: db/${password}\n"})
    assert rllog.read_run("run").hparams == {
        "task": "pong",
        "env": "pong-v5",
        "user": "${oc.env:WHO}",
        "x": "${nowhere}",
        "password": "***",
        "url": "db/***",
    }


@pytest.mark.parametrize(
    ("file", "text", "message"),
    [
        ("config.json", '{"lr": 1,}', "line 1"),
        ("config.json", "[1]", "holds a list"),
        ("config.json", "[" * 100 + "]" * 100, "levels deep"),
        ("config.yaml", "password: [hunter2", "not valid YAML"),
        ("config.yaml", "a: &a [*a]", "holds itself"),
    ],
)
def test_a_bad_file_costs_only_its_own_hparams(file, text, message, warned):
    write({**TABLE, f"run/{file}": text, "run/params.json": '{"seed": 1}'})
    run = rllog.read_run("run")
    assert (run.names, run.hparams) == (["r"], {"seed": 1})
    (warning,) = warned
    assert (file in warning, message in warning, "hunter2" in warning) == (True, True, False)


def test_the_config_in_rays_results_is_no_metric():
    row = {"training_iteration": 1, "r": 2, "config": {"lr": 0.5, "hf_token": "abc"}}
    write({"result.json": lines(row, row | {"training_iteration": 2})})
    run = rllog.read_run(".")
    assert (run.names, run.hparams) == (["r"], {"lr": 0.5, "hf_token": "***"})


def test_a_config_that_was_logged_is_not_added_to():
    folder = write_run()
    Path(folder, "config.json").write_text(json.dumps({"model_type": "gpt2"}))
    assert rllog.read_run(folder).hparams == {"opt": {"lr": 0.5}, "sizes": [1]}


def test_cleanrls_table_in_the_store_and_in_events():
    arguments = ARGUMENTS | {"wandb_api_key": "hunter2hunter2"}
    rows = "\n".join(f"|{key}|{value}|" for key, value in arguments.items())
    with rllog.SummaryWriter("run") as writer:
        writer.add_text("hyperparameters", f"|param|value|\n|-|-|\n{rows}")
        writer.add_text("hyperparameter notes", "|who|what|\n|-|-|\n|a|b|")
    for path in ("run", next(Path("run").glob("*tfevents*"))):
        # As text, since True == 1.
        assert repr(rllog.read_run(path).hparams) == repr(ARGUMENTS | {"wandb_api_key": "***"})
