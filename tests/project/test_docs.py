"""The manual's code runs, and it names all that is public. `make site` checks its links."""

import ast
import importlib
import os
import re
import shlex
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest
from helpers import KILLED, ROOT, csv_scalars, event_scalars, python, script, wait_until

import rllog

pytestmark = pytest.mark.extra

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
TUTORIAL = ROOT / "docs/tutorial.md"
RUN_APART = TUTORIAL, ROOT / "docs/buckets.md"  # The second in tests/bucket, with its server.
BLOCK = re.compile(r'^```(\w+)(?: title="(.+?)")?\n(.*?)^```', re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize(
    "page",
    [p for p in PAGES if re.search("```(python|diff)", p.read_text()) and p not in RUN_APART],
    ids=lambda p: p.name,
)
def test_examples_run(page, visdom):
    code, commands = "", []
    for language, file, text in BLOCK.findall(page.read_text().replace("8097", str(visdom.port))):
        if file:
            Path(file).write_text(text)
        elif language == "python":
            code += text
        elif language == "diff":
            code += "".join(line[1:] + "\n" for line in text.splitlines() if line[:1] != "-")
        elif language == "sh":
            commands += [shlex.split(line, comments=True) for line in text.splitlines()]
    assert not re.search("rllog: (?!waiting for)", python(script(code)).stderr)
    os.symlink(ROOT / "examples", "examples")
    for program, *arguments in commands:
        if "examples/cartpole/train.py" in arguments:
            arguments.append("total_steps=1000")
        if program in ("python", "rllog") and arguments[0] != "view":  # It serves until Ctrl-C.
            python(*arguments, executable=Path(sys.executable).with_name(program))


def tutorial_lines(language):
    blocks = [text for found, _, text in BLOCK.findall(TUTORIAL.read_text()) if found == language]
    return "".join(blocks).replace("\\\n", "").splitlines()


# The kill may come after an episode that no checkpoint counts, which the resume then takes out.
UNEXPECTED_MESSAGE = "rllog: (?!waiting for|training goes on from its checkpoint)"


def test_the_tutorial_quotes_the_example():
    example = "".join(path.read_text() for path in ROOT.glob("examples/cartpole/*.py"))
    quoted = [line.partition("#")[0].strip() for line in tutorial_lines("python")]
    assert quoted and [line for line in quoted if line not in example] == []


def test_the_tutorial_works_from_top_to_bottom():
    """With a tenth of the steps, and two seeds in place of three."""
    os.symlink(ROOT / "examples", "examples")
    victim = Path("sweep/cartpole,lr=0.03,seed=1,total_steps=3000")
    printed = {}
    with ExitStack() as cleanup:
        for line in tutorial_lines("sh"):
            program, *arguments = line.replace("=30000", "=3000").replace("=0,1,2", "=0,1").split()
            # The example without arguments is run in test_tensorboard_server.py.
            if program == "pip" or arguments == ["examples/cartpole/train.py"]:
                continue
            if arguments[-1] == "&":
                job = cleanup.enter_context(subprocess.Popen([sys.executable, *arguments[:-1]]))
                cleanup.callback(job.kill)
            elif program == "kill":
                wait_until(lambda: any(victim.glob("checkpoints/*.pt")), seconds=200)
                job.kill()
                assert job.wait() == KILLED
            else:
                result = python(*arguments, executable=Path(sys.executable).with_name(program))
                assert not re.search(UNEXPECTED_MESSAGE, result.stdout + result.stderr), line
                printed[arguments[0]] = result.stdout

    assert "finished" in printed["ls"] and "killed" in printed["ls"] and "killed" in printed["show"]
    assert "lr = 0.01 (2 runs)" in printed["plot"] and "lr = 0.03" in printed["table"]
    assert [run.status for run in rllog.read_runs("sweep")] == ["finished"] * 6
    attempts = rllog.read_run(victim).info["attempts"]
    assert [attempt["status"] for attempt in attempts] == ["killed", "finished"]
    # A return is its episode's length, so this shows that none is missing or there twice.
    steps, returns = np.array(csv_scalars(victim)["train/return"]).T
    assert steps.tolist() == (returns.cumsum() - 1).tolist()
    assert event_scalars(victim)["train/return"] == csv_scalars(victim)["train/return"]
    ranked = re.findall(r"^\d .* 2 +(0\.\d+)", printed["rank"], re.MULTILINE)
    assert sorted(ranked) == ["0.002", "0.01", "0.03"]
    for run in rllog.read_runs("sweep"):
        (best,) = (one["step"] for one in run.info["checkpoints"] if one["best"])
        assert run.scalars("test/return").steps.tolist() == [best]
    page = Path("report/index.html").read_text()
    assert "5 runs, 3 methods" in page and "<td>overheated</td>" in page and "Solved" in page
    assert b"/MediaBox [ 0 0 234 " in Path("report/curves.pdf").read_bytes()


def test_the_api_reference_has_every_public_name():
    """A module that is listed brings all its names, and a class all its methods."""
    listed = set(re.findall(r"^::: (\S+)", (ROOT / "docs/api.md").read_text(), re.MULTILINE))
    bridges = (f"integrations.{path.stem}" for path in ROOT.glob("rllog/integrations/[a-z]*.py"))
    parts = ("analysis", "records", "training", "testing", *bridges)
    modules = {"rllog", *(f"rllog.{part}" for part in parts)} - listed
    names = {f"{one}.{name}" for one in modules for name in importlib.import_module(one).__all__}
    assert names - listed == set()


def test_the_manual_names_every_command():
    manual = " ".join(page.read_text() for page in PAGES)
    listing = python("-m", "rllog", "--help").stdout.partition("Commands:")[2]
    commands = re.findall(r"^  (\w+)", listing, re.MULTILINE)
    assert commands and [name for name in commands if f"rllog {name}" not in manual] == []


def test_every_class_says_what_it_is_for():
    trees = [ast.parse(path.read_text()) for path in ROOT.glob("rllog/**/*.py")]
    classes = [node for tree in trees for node in ast.walk(tree) if isinstance(node, ast.ClassDef)]
    assert [node.name for node in classes if not ast.get_docstring(node)] == []
