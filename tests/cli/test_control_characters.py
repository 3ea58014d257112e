"""A name can't act on the terminal, or break a figure."""

import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest
from PIL import Image

import rllog

pytestmark = pytest.mark.extra

NAME = "\x1b[31m\x07\ufffex"


def command(*arguments):
    result = subprocess.run(
        [Path(sys.executable).with_name("rllog"), *arguments], capture_output=True, text=True
    )
    assert (result.stdout + result.stderr).replace("\n", "").isprintable()
    return result


@pytest.fixture(autouse=True)
def runs(fresh_state):
    for seed in range(2):
        with rllog.set_adapter("csv", f"run{seed}") as run:
            run.log_hparams({NAME: f"{NAME}\x00{seed}"})
            run.log_series(NAME, [1, 2])
        run.log_dir.rename(f"logs/{NAME}{seed}")


@pytest.mark.parametrize(
    "arguments",
    [
        ["ls", "logs"],
        ["ls", "logs", "--sort", "nope"],
        ["ls", "logs", "--metric", "nope"],
        ["ls", NAME],
        ["export", "logs", "-o", f"{NAME}.csv"],
    ],
)
def test_in_messages(arguments):
    result = command(*arguments)
    assert r"\x1b[31m\x07" in result.stdout + result.stderr


def test_in_figures():
    for file in ("plot.svg", "plot.png", "plot.pdf"):
        result = command("plot", "logs", NAME, "--by", NAME, "--title", NAME, "-o", file)
        assert (result.returncode, result.stderr) == (0, "")
    assert ElementTree.parse("plot.svg").getroot().tag.endswith("svg")
    assert r"\x1b[31m\x07" in Path("plot.svg").read_text()
    assert Image.open("plot.png").convert("RGB").width == 1100
    assert Path("plot.pdf").read_bytes().rstrip().endswith(b"%%EOF")
