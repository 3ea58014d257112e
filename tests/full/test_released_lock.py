"""This version and the first release keep each other out of a run, as real processes."""

import os
import shutil
import subprocess
import sys

import pytest
from helpers import ROOT, python

import rllog

RELEASE = "ae70b60"
RESUME = (
    "import rllog; assert rllog.__version__ == '0.1.0'; "
    "rllog.set_adapter('csv', 'run', resume=True)"
)


@pytest.fixture
def released(tmp_path_factory):
    """The environment in which `import rllog` finds the release."""
    folder = tmp_path_factory.mktemp("release")
    archive = ["git", "-C", ROOT, "archive", "-o", folder / "code.zip", RELEASE, "rllog"]
    if not shutil.which("git") or subprocess.run(archive).returncode:
        pytest.skip("needs the project's history")
    return {**os.environ, "PYTHONPATH": str(folder / "code.zip")}


def test_the_release_is_kept_out(released):
    with rllog.set_adapter("csv", "run"):
        assert "is held by" in python("-c", RESUME, status=1, env=released).stderr
    python("-c", RESUME, env=released)


def test_the_release_keeps_us_out(released):
    command = [sys.executable, "-c", f"{RESUME}; print('open', flush=True); input()"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, env=released, **pipes) as holder:
        assert holder.stdout.readline() == b"open\n"
        assert rllog.read_run("logs/run").status == "running"
        with pytest.raises(RuntimeError, match=f"is held by process {holder.pid}"):
            rllog.set_adapter("csv", "run", resume=True)
        holder.communicate(b"\n")
    rllog.set_adapter("csv", "run", resume=True).close()
