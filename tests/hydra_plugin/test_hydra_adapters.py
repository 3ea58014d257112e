"""Choosing a lab's own backend from Hydra or the command line, and Hydra 1.4's whitelist."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import hydra
import pytest
from helpers import ROOT, python, read_json, script

import rllog

pytestmark = pytest.mark.extra

IS_1_3 = hydra.__version__.startswith("1.3.")
PLUGIN = """
    import rllog

    class Postgres(rllog.BatchLogger):
        def __init__(self, exp_name, log_dir, table="points"):
            super().__init__(exp_name, log_dir)
            self.table = table

        def write(self, records):
            open(self.table, "w").close()
"""
APP = """
    import hydra, rllog

    @hydra.main(config_path=".", config_name="config", {keywords})
    def main(cfg):
        {opener}(cfg.logger).log_scalar("a", 1 / cfg.lr)

    main()
"""


@pytest.fixture(autouse=True)
def plugin(fresh_state, monkeypatch):
    (info := Path("site/lab-1.0.dist-info")).mkdir(parents=True)
    (info / "METADATA").write_text("Name: lab\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text("[rllog.adapters]\npg = lab:Postgres\n")
    script(PLUGIN, "site/lab.py")
    monkeypatch.setenv("PYTHONPATH", os.path.abspath("site"), prepend=os.pathsep)
    Path("config.yaml").write_text("defaults: [logger: csv, _self_]\nlr: 1\n")


def launch(*overrides, opener="rllog.from_config", keywords="", **expected):
    keywords += 'version_base="1.3"' if IS_1_3 else ""
    app = script(APP.format(opener=opener, keywords=keywords), "app.py")
    return python(app, *overrides, **expected)


@pytest.mark.parametrize("choice", ["logger=pg", "logger.adapter=lab:Postgres"])
def test_a_plugin_by_its_entry_or_its_class(choice):
    assert launch(choice, "+logger.table=mine").stderr == ""
    assert Path("mine").exists()
    assert read_json("logs/app")["status"] == "finished"


def test_the_help_lists_a_plugins_entry():
    assert "logger: comet, csv, mlflow, pg, tensorboard, trackio" in launch("--help").stdout


def test_two_backends_with_options_as_in_the_manual():
    blocks = re.findall("```yaml\n(.*?)```", (ROOT / "docs/hydra.md").read_text(), re.DOTALL)
    Path("config.yaml").write_text(blocks[0] + "lr: 1\n")
    stand_ins = """
        import rllog

        class Shown(rllog.testing.MemoryLogger):
            def __init__(self, exp_name, log_dir, **options):
                super().__init__(exp_name, log_dir)
                print(options)

        rllog.register_adapter("wandb", Shown)
        rllog.register_adapter("visdom", Shown)
    """
    script(stand_ins, "stand_ins.py")
    opener = "import stand_ins; rllog.from_config"
    assert launch("logger.adapter.visdom.port=9000", opener=opener).stdout.splitlines() == [
        "{'project': 'atari', 'tags': ['baseline']}",
        "{'host': 'localhost', 'port': 9000}",
    ]


@pytest.mark.skipif(IS_1_3, reason="The whitelist came with Hydra 1.4")
@pytest.mark.parametrize(
    ("opener", "allowed"),
    [("rllog.from_config", "mine.*"), ("hydra.utils.instantiate", "rllog.set_adapter")],
)
def test_an_app_with_a_whitelist(opener, allowed):
    how = {"opener": opener, "keywords": f"execution_whitelist=[{allowed!r}]"}
    assert launch("--multirun", "lr=1,2", **how).stderr == ""
    launch("lr=0", status=1, **how)
    assert [run.status for run in rllog.read_runs("logs")] == ["failed", "finished", "finished"]


@pytest.mark.parametrize(
    ("adapter", "error", "message"),
    [
        ("no_such_module:Class", ImportError, "No module named"),
        ("json:Nothing", ImportError, "has no attribute"),
        ("json:JSONDecoder", ImportError, "must be a subclass of rllog.Logger"),
        ("lab.Postgres", KeyError, "module:Class"),
    ],
)
def test_a_class_that_cant_be_loaded(adapter, error, message):
    with pytest.raises(error, match=message):
        rllog.set_adapter(adapter, "run")


def test_the_command_imports_a_class_that_is_typed_and_none_that_a_run_names():
    with rllog.set_adapter("tensorboard", "run") as run:
        run.log_scalar("a", 1)
    (position,) = Path("logs/run/.rllog").glob("position-*.json")
    position.write_text(json.dumps(json.loads(position.read_text()) | {"adapter": "other:Class"}))
    Path("other.py").write_text("open('imported', 'w').close()")
    subprocess.run([sys.executable, "-m", "rllog", "sync", "logs"], check=False)
    python("-m", "rllog", "sync", "logs", "--to", "lab:Postgres")
    assert (Path("points").exists(), Path("imported").exists()) == (True, False)
    assert re.search(r"pg +ready", python("-m", "rllog", "adapters").stdout)
