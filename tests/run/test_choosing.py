"""set_adapter: names, options, files of options, folders, and the current run."""

import os
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from helpers import FourMethods, both_scalars, csv_scalars, python, read_json
from omegaconf import OmegaConf

import rllog
from rllog.testing import MemoryLogger


def test_import_is_light_and_configures_no_logging():
    source = (
        "import logging, sys, rllog; rllog.Logger, rllog.set_adapter, rllog.training;"
        "print([*{'torch', 'tensorboard', 'moviepy', 'pandas', 'requests'} & {*sys.modules}],"
        "logging.root.handlers, logging.getLogger('rllog').handlers)"
    )
    assert python("-c", source).stdout == "[] [] []\n"


@pytest.mark.parametrize(
    ("adapter", "names"),
    [
        ("tfboard", ["tensorboard", "csv"]),
        ("csv", ["csv"]),
        (["csv", "tensorboard"], ["csv", "tensorboard"]),
        ({"tensorboard": None, "csv": {}}, ["tensorboard", "csv"]),
        ([rllog.TensorboardLogger, FourMethods], ["tensorboard", "FourMethods", "csv"]),
    ],
)
def test_forms_of_adapter(adapter, names):
    with rllog.set_adapter(adapter, "run") as run:
        run.log_scalar("a", 1.0)
        assert list(run.adapters) == names
    assert csv_scalars(run.log_dir) == {"a": [(0, 1)]}


def test_an_instance_and_no_record():
    memory = MemoryLogger()
    with rllog.set_adapter(memory, "run", csv_copy=False) as run:
        run.with_prefix("eval").with_prefix("env/").log_metrics({"a": 1})
    assert memory.scalars == {"eval/env/a": [(0, 1)]}
    assert not (run.log_dir / "scalars.csv").exists()


@pytest.mark.parametrize(
    ("adapter", "keywords", "error", "message"),
    [
        ("tensorbord", {}, KeyError, "Did you mean 'tensorboard'.*console, csv"),
        ("visdom", {"prot": 1}, TypeError, "no option 'prot'. Did you mean 'port'"),
        ("csv", {"logdir": "x"}, TypeError, "Did you mean 'log_dir'"),
        (["visdom", "csv"], {"port": 1}, TypeError, "several adapters"),
        (["csv", "csv"], {}, ValueError, "twice"),
        ([], {}, ValueError, "No adapter"),
        (dict, {}, TypeError, "subclass of rllog.Logger"),
        (rllog.Logger, {}, TypeError, "must define log_histogram"),
        ("csv", {"ranks": "one"}, ValueError, "ranks"),
        ("csv", {"verbose": "false"}, TypeError, "True or False"),
        ("visdom", {"port": "eighty"}, ValueError, "port is str 'eighty'"),
        ("visdom", {"environment": "a+b"}, ValueError, "can't show"),
        ("visdom", {"username": "me"}, ValueError, "both username and password"),
    ],
)
def test_mistakes_leave_no_folder(adapter, keywords, error, message):
    with pytest.raises(error, match=message):
        rllog.set_adapter(adapter, "run", **keywords)
    assert not Path("logs/run").exists()


@pytest.mark.parametrize("name", ["", "..", "../up", "/tmp/x", "a\0", "n" * 300])
def test_a_name_can_not_leave_log_dir(name):
    with pytest.raises(ValueError, match="exp_name"):
        rllog.set_adapter("csv", name)


def test_folders_are_claimed_atomically():
    with ThreadPoolExecutor(8) as pool:
        runs = list(pool.map(lambda _: rllog.set_adapter("csv", "ppo"), range(8)))
    assert sorted(run.exp_name for run in runs) == ["ppo", *(f"ppo_{n}" for n in range(2, 9))]
    assert re.fullmatch(r"ppo_\d{14}", rllog.set_adapter("csv", "ppo", timestamp=True).exp_name)


def test_changing_directory_does_not_move_a_run(tmp_path):
    with rllog.from_config(OmegaConf.create({"adapter": "tensorboard", "exp_name": "a/b"})) as run:
        os.chdir("logs")
        run.log_scalar("a", 1.0)
    assert both_scalars(tmp_path / "logs/a/b") == {"a": [(0, 1)]}
    assert {"format": 2, "status": "finished", "lost": {}}.items() <= read_json(run.log_dir).items()


OPTION_FILES = {
    "o.json": '{\n"visdom": {"host": "127.0.0.1", "port": "9001"}\n}\n',
    "o.YAML": "visdom:\n  host: http://127.0.0.1\n  port: '9001'\n",
    "o.toml": '[visdom]\nhost = "127.0.0.1:9001"\n',
}


@pytest.mark.parametrize("file", OPTION_FILES)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_option_files_as_people_save_them(file, encoding):
    Path(file).write_text(OPTION_FILES[file], encoding, newline="\r\n")
    with rllog.set_adapter("visdom", "run", file, base_url="/v/") as run:
        assert run.adapters["visdom"]._client.url == "http://127.0.0.1:9001/v"


def test_keywords_override_the_file():
    rllog.register_adapter("mine", FourMethods)
    Path("o.json").write_text('{"mine": {"colour": "red"}}')
    assert rllog.set_adapter("mine", "a", "o.json").adapters["mine"].colour == "red"
    assert rllog.set_adapter("mine", "b", "o.json", colour="tan").adapters["mine"].colour == "tan"


@pytest.mark.parametrize(
    ("file", "text", "message"),
    [
        ("o.json", '{"visdom": {"port": 1,}}', "not valid JSON.*line 1"),
        ("o.json", '{"port": 8097}', "an adapter's name with its options under it"),
        ("o.json", '{"vizdom": {}}', "Did you mean 'visdom'"),
        ("o.yaml", "- csv", "where a mapping should be"),
        ("o.py", "raise SystemExit", "must end in"),
    ],
)
def test_bad_option_files_name_the_cause(file, text, message):
    Path(file).write_text(text)
    with pytest.raises(ValueError, match=message):
        rllog.set_adapter("csv", "run", file)


def test_broken_and_rival_plugins_break_only_themselves(tmp_path, monkeypatch):
    claims = {"one": "both = one:A\nbroken = missing_module:A", "two": "both = two:A"}
    for package, lines in claims.items():
        folder = tmp_path / f"{package}-1.dist-info"
        folder.mkdir()
        (folder / "METADATA").write_text(f"Name: {package}\nVersion: 1\n")
        (folder / "entry_points.txt").write_text(f"[rllog.adapters]\n{lines}\n")
    monkeypatch.syspath_prepend(tmp_path)
    problems = rllog.available_adapters()
    assert "claimed by one (one:A) and two (two:A)" in problems["both"]
    assert "No module named 'missing_module'" in problems["broken"]
    assert [problems[name] for name in ("csv", "tensorboard", "visdom", "console")] == [None] * 4
    with pytest.raises(ImportError, match="missing_module"):
        rllog.set_adapter("broken", "run")


def test_a_plugin_that_is_upgraded_is_found_without_a_restart(tmp_path, monkeypatch):
    for version, cls in ((1, "FourMethods"), (2, "Batches")):
        folder = tmp_path / f"site{version}/plugin-{version}.dist-info"
        folder.mkdir(parents=True)
        (folder / "METADATA").write_text(f"Name: plugin\nVersion: {version}\n")
        (folder / "entry_points.txt").write_text(f"[rllog.adapters]\nmine = helpers:{cls}\n")
        monkeypatch.syspath_prepend(folder.parent)
        with rllog.set_adapter("mine", "run") as run:
            assert type(run.adapters["mine"]).__name__ == cls


def test_module_level_functions_act_on_the_newest_open_run():
    with pytest.raises(RuntimeError, match="set_adapter"):
        rllog.log_metric("a", 1)
    with rllog.set_experiment_name("outer") as outer:
        with rllog.set_adapter("csv", "inner") as inner:
            rllog.log_metric("a", 1, 5)
        assert rllog.current() is outer
        rllog.log_parameters({"lr": 1})
    assert csv_scalars(inner.log_dir) == {"a": [(5, 1)]}
    assert read_json(outer.log_dir, "hparams.json") == {"lr": 1}


def test_disable_before_and_after_opening():
    rllog.disable()
    rllog.log_metric("a", 0.0)
    with rllog.set_adapter("csv", "run") as run:
        run.log_scalar("a", 1.0)
        assert not Path("logs").exists()
        for value, switch in enumerate([rllog.enable, rllog.disable, rllog.enable]):
            switch()
            run.log_scalar("a", float(value))
    assert csv_scalars(run.log_dir) == {"a": [(0, 0), (1, 2)]}


def test_from_config_resumes_a_folder_that_is_given_as_a_path():
    with rllog.set_adapter("csv", "ppo") as first:
        first.log_scalar("a", 1.0)
    with rllog.from_config({"adapter": "csv", "resume": first.log_dir}) as again:
        again.log_scalar("a", 2.0)
    assert csv_scalars(first.log_dir) == {"a": [(0, 1), (1, 2)]}


def test_part_of_a_hydra_config_reaches_an_adapter_as_plain_data_however_it_is_passed():
    class Tagged(MemoryLogger):
        def __init__(self, exp_name, log_dir, tags):
            super().__init__(exp_name, log_dir)
            self.tags = tags

    cfg = OmegaConf.create({"env": "pong", "tags": ["ppo", "${env}"]})
    for adapter, options in [(Tagged, {"tags": cfg.tags}), ({Tagged: {"tags": cfg.tags}}, {})]:
        with rllog.set_adapter(adapter, "run", **options) as run:
            tags = run.adapters["Tagged"].tags
        assert (type(tags), tags) == (list, ["ppo", "pong"])
