"""Installing into empty environments, outside the checkout."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import ROOT, python, script
from view.browsers import View

pytestmark = pytest.mark.extra

ALL_KINDS = """
    import importlib.util, numpy, rllog
    assert "site-packages" in rllog.__file__
    assert not any(map(importlib.util.find_spec, ["torch", "moviepy", "pandas"]))
    with rllog.set_adapter("tensorboard", "run") as run:
        run.log_scalar("a", 1)
        run.log_hparams({"lr": 1})
        run.log_histogram("h", [1, 2])
        run.log_video("v", numpy.zeros((2, 8, 8, 3)))
    stored = rllog.read_run("logs/run")
    print(stored.names, stored.hparams, len(stored.histograms()), stored.media()[0].path.suffix)
    try:
        stored.to_pandas()
    except ImportError as error:
        print(error)
"""


def pip(environment, *arguments):
    python("-m", "pip", "--python", environment, "install", "--quiet", "--no-compile", *arguments)


def install(*requirements):
    python("-m", "venv", "--without-pip", "env")
    environment = Path("env/bin/python").absolute()
    pip(environment, *requirements)
    return environment


@pytest.fixture
def source():
    Path("source").mkdir()
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(ROOT / name, "source")
    for name in ("rllog", "hydra_plugins", "examples/sqlite_plugin"):
        shutil.copytree(ROOT / name, Path("source", name))
    return Path("source").absolute()


def check(environment):
    stored, hint = python(script(ALL_KINDS), executable=environment).stdout.splitlines()
    assert stored == "['a'] {'lr': 1} 1 .gif"
    assert hint.endswith('pip install "rllog[analysis]"')


def check_viewer(environment, wheel):
    refusal = python("-m", "rllog", "view", "logs", executable=environment, status=1).stderr
    assert refusal.strip().endswith('pip install "rllog[view]"')
    pip(environment, f"{wheel}[view]")
    with View("logs", executable=environment, PYTHONPATH="") as view:
        ours = [path.name for path in (ROOT / "rllog/_view/static").iterdir()]
        assert all(view.get(f"static/{name}").ok for name in (*ours, "bokeh.min.js"))
        assert view.ask("curves", metric="a")["lines"][0]["y"] == [1]


def test_a_wheel_and_then_the_example_plugin(source):
    python("-m", "build", "--wheel", "--outdir", "dist", source)
    environment = install(*Path("dist").glob("*.whl"))
    check(environment)
    (packages,) = Path("env/lib").glob("*/site-packages")
    for file in (
        "rllog/py.typed",
        "rllog/_hydra/conf/logger/csv.yaml",
        "hydra_plugins/rllog_plugin",
    ):
        assert (packages / file).exists()
    check_viewer(environment, *Path("dist").glob("*.whl"))
    plugin = source / "examples/sqlite_plugin"
    pip(environment, plugin, "pytest")
    assert (
        "15 passed, 1 skipped"
        in python(
            "-m",
            "pytest",
            "-c",
            plugin / "pyproject.toml",
            plugin / "tests",
            executable=environment,
        ).stdout
    )


def test_a_git_url(source):
    identity = [
        "-c",
        "user.name=test",
        "-c",
        "user.email=test@localhost",
        "-c",
        "commit.gpgsign=false",
    ]
    for command in (["init"], ["add", "."], [*identity, "commit", "-m", "All"]):
        subprocess.run(["git", *command], cwd=source, check=True, capture_output=True)
    check(install(f"git+{source.as_uri()}"))


@pytest.mark.skipif(sys.version_info >= (3, 12), reason="Those versions have no wheels for it")
def test_beside_the_versions_that_cleanrl_locks(source):
    """Those of them that we depend on. CleanRL itself allows no rich after 11."""
    locked = "click==8.1.3 numpy==1.24.4 pillow==9.5.0 protobuf==3.20.3 pyyaml==6.0.1"
    locked += " requests==2.30.0 rich==11.2.0 setuptools==67.7.2 tensorboard==2.11.2"
    environment = install(*locked.split())
    # pip forgets the pins of what is installed. Where CleanRL runs, it must still change none.
    pip(environment, source, *(locked.split() if sys.version_info >= (3, 11) else []))
    frozen = python("-m", "pip", "--python", environment, "freeze", "--all").stdout
    assert set(locked.split()) <= set(frozen.lower().split())
    check(environment)
    for command, shown in {
        "ls logs": "finished",
        "show logs/run": "finished",
        "plot logs a": "run",
        "replay logs --to tensorboard": "replays",
        "sync logs": "up to date",
    }.items():
        assert shown in python("-m", "rllog", *command.split(), executable=environment).stdout
