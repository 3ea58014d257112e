"""Which apps get rllog's config groups, and that the others can't tell it is installed."""

import sys
from dataclasses import dataclass
from pathlib import Path

import hydra
import pytest
from helpers import python, script
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from hydra.core.plugins import Plugins
from hydra.errors import HydraException
from omegaconf import OmegaConf

pytestmark = pytest.mark.extra

HOOK = "_parse_overrides_and_create_caching_repo"
OURS = "defaults: [logger: tensorboard, _self_]"
OWN_GROUP = {"config": "defaults: [logger: wandb, _self_]", "logger/wandb": "project: mine"}
EXTENDED = {"config": "defaults: [logger: x]", "logger/x": "{defaults: [csv], verbose: true}"}


@pytest.fixture(params=["imported", "installed"])
def either_way(request):
    if request.param == "installed":
        request.getfixturevalue("not_imported")


@pytest.fixture
def not_imported(monkeypatch):
    monkeypatch.delitem(sys.modules, "rllog")


def write(files):
    for name, text in files.items():
        path = Path("conf", f"{name}.yaml")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    return hydra.initialize_config_dir(str(Path("conf").absolute()), version_base="1.3")


def compose(files, overrides=""):
    with write(files):
        return OmegaConf.to_container(hydra.compose("config", overrides.split()))


def outcome(files, overrides):
    """All that composing shows: the config with Hydra's own section or the error, and the help."""
    with write(files):
        try:
            shown = OmegaConf.to_yaml(hydra.compose("config", overrides.split(), True))
        except HydraException as error:
            shown = repr(error)
        return shown, GlobalHydra.instance().hydra.format_config_groups(lambda _: True)


def outcome_without_rllog(files, overrides):
    Plugins.instance()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ConfigLoaderImpl, HOOK, getattr(ConfigLoaderImpl, HOOK).__wrapped__)
        return outcome(files, overrides)


OWN_LOGGERS = [
    *(({"config": "logger: none"}, f"logger={x}") for x in ("wandb", "csv", "3", "[csv]", "null")),
    *(({"config": "logger: none"}, x) for x in ("++logger=csv", "+logger=csv", "~logger")),
    ({"config": "logger: none"}, "logger=csv typo=1"),
    ({"config": "logger: null"}, "+logger=csv"),
    ({"config": "logger: {level: info}"}, "logger.level=debug"),
    ({"config": "logger: {level: info}"}, "~logger"),
    ({"config": "defaults: [base, _self_]", "base": "logger: none"}, "logger=csv"),
    ({"config": "a: 1", "task/a": "# @package _global_\nlogger: none"}, "+task=a logger=csv"),
    ({"config": "defaults: [typo: a, _self_]\nlogger: none"}, "logger=csv"),
    ({"config": "rllog: false"}, "rllog=true"),
    ({"config": "a: 1"}, "+logger=mine"),
    ({"config": "a: 1"}, "logger=csv"),
    (OWN_GROUP, ""),
    (OWN_GROUP, "logger=typo"),
    ({**OWN_GROUP, "logger/csv": "mine: true"}, "logger=csv"),
    ({**OWN_GROUP, "config": "defaults:\n- logger: ???"}, ""),
    (
        {"config": OURS + "\nhydra: {searchpath: ['file://conf/more']}"}
        | {"more/logger/tensorboard": "mine: true"},
        "",
    ),
]
NO_SIGN_OF_RLLOG = [
    ({"config": "a: 1"}, "+logger=csv"),
    ({"config": "defaults: [optional logger: csv, _self_]"}, ""),
    (OWN_GROUP, "logger=csv"),
    ({**OWN_GROUP, "logger/broken": "a: ["}, "logger=csv"),
]


@pytest.mark.parametrize(("files", "overrides"), OWN_LOGGERS + NO_SIGN_OF_RLLOG)
def test_an_app_that_does_not_use_rllog_sees_no_trace_of_it(files, overrides, not_imported):
    assert outcome(files, overrides) == outcome_without_rllog(files, overrides)
    assert "rllog" not in sys.modules


@pytest.mark.parametrize(("files", "overrides"), OWN_LOGGERS)
def test_an_apps_own_logger_wins_when_it_imports_rllog(files, overrides):
    assert outcome(files, overrides)[0] == outcome_without_rllog(files, overrides)[0]


def test_an_entry_in_the_config_store_wins_however_late_it_is_stored(either_way, monkeypatch):
    @dataclass
    class Csv:
        exp_name: str = "mine"

    store = ConfigStore.instance()
    with write({"config": "defaults: [logger: csv]"}):
        assert hydra.compose("config").logger.adapter == "csv"
        monkeypatch.setitem(store.repo, "logger", {})
        store.store(group="logger", name="csv", node=Csv)
        assert hydra.compose("config") == {"logger": {"exp_name": "mine"}}


@pytest.mark.parametrize(
    ("files", "overrides", "adapter"),
    [
        ({"config": OURS}, "", "tensorboard"),
        ({"config": OURS}, "logger=visdom logger.port=1", "visdom"),
        ({"config": "defaults:\n- logger: ???"}, "logger=csv", "csv"),
        ({"config": "defaults: [logger: null]"}, "logger=csv", "csv"),
        ({"config": "defaults: [logger/csv]"}, "", "csv"),
        ({"config": "defaults: [base]", "base": OURS}, "logger=csv", "csv"),
        ({"config": "defaults:\n- a: csv\n- logger: ${a}", "a/csv": "b: 1"}, "", "csv"),
        (
            {"config": "a: 1", "task/a": "# @package _global_\ndefaults: [/logger: visdom]"},
            "+task=a logger=csv",
            "csv",
        ),
        (
            {"config": OURS, "task/a": "# @package _global_\ndefaults: [override /logger: csv]"},
            "+task=a",
            "csv",
        ),
        (EXTENDED, "", "csv"),
        (EXTENDED, "logger=visdom", "visdom"),
        ({**OWN_GROUP, "config": OURS}, "logger=csv", "csv"),
        (
            {"config": "defaults: [logger: x]", "logger/x": "defaults: [/rllog/csv@_here_]"},
            "",
            "csv",
        ),
        ({"config": "a: 1"}, "+rllog@logger=csv", "csv"),
        ({"config": "a: 1"}, "+logger@logger=csv", "csv"),
    ],
)
def test_an_app_that_asks_for_an_entry_gets_it(files, overrides, adapter, either_way):
    logger = compose(files, overrides)["logger"]
    assert (logger["_target_"], logger["adapter"]) == ("rllog.set_adapter", adapter)


@pytest.mark.parametrize(
    ("files", "overrides"),
    [*NO_SIGN_OF_RLLOG, ({"config": "logger: {resume: true}"}, "+logger=csv")],
)
def test_importing_rllog_settles_what_the_configs_leave_open(files, overrides):
    assert compose(files, overrides)["logger"]["adapter"] == "csv"


@pytest.mark.parametrize(
    ("config", "overrides"),
    [("logger: none", "+rllog=csv"), ("defaults: [rllog: visdom, _self_]\nlogger: a", "rllog=csv")],
)
def test_the_rllog_group_sits_beside_an_apps_own_logger(config, overrides, either_way):
    cfg = compose({"config": config}, f"{overrides} logger=wandb")
    assert cfg == {"logger": "wandb", "rllog": compose({"config": OURS}, "logger=csv")["logger"]}


def test_an_app_that_uses_a_group_is_shown_its_entries(either_way):
    error, groups = outcome({"config": OURS}, "logger=typo")
    assert "\\tcsv\\n" in error
    assert "\nlogger: comet, csv, mlflow, tensorboard, trackio, visdom, wandb\n" in groups


def test_one_config_that_uses_rllog_does_not_speak_for_the_next(either_way):
    with write({"config": OURS, "other": "logger: none"}):
        assert hydra.compose("config", ["logger=csv"]).logger.adapter == "csv"
        assert hydra.compose("other", ["logger=csv"]).logger == "csv"


def test_the_command_line_of_another_app_prints_the_same():
    write({"config": "defaults: [a: b]\nlogger: none", "a/b": "c: 1"})
    GlobalHydra.instance().clear()
    app = script("""
        import pkgutil, sys, hydra

        if sys.argv.pop() == "without":
            walk = pkgutil.walk_packages
            pkgutil.walk_packages = lambda *a, **k: (
                module for module in walk(*a, **k) if "rllog" not in module.name
            )

        @hydra.main(config_path="conf", config_name="config", version_base="1.3")
        def main(cfg):
            print(cfg.logger, "rllog" in sys.modules)

        for flags in ("", "--help", "--info config", "--cfg all"):
            sys.argv[1:] = ["logger=wandb", *flags.split()]
            main()
    """)
    installed, without = python(app, "with"), python(app, "without")
    assert installed.stdout.startswith("wandb False\n")
    assert (installed.stdout, installed.stderr) == (without.stdout, without.stderr)


def test_a_torchrl_trainer_app_composes_its_own_logger():
    Path("config.yaml").write_text(
        "defaults: [optimizer: adam, logger@logger: csv, _self_]\nlogger: {exp_name: mine}"
    )
    app = script("""
        import sys, hydra
        import torchrl.trainers.algorithms.configs

        @hydra.main(config_path=".", config_name="config", version_base="1.3")
        def main(cfg):
            print(cfg.logger._target_.split(".")[0], cfg.logger.exp_name, "rllog" in sys.modules)

        main()
        import rllog
        main()
    """)
    assert python(app).stdout.splitlines()[-2:] == ["torchrl mine False", "torchrl mine True"]
