import logging
import os
import re
import subprocess
import sys
from contextlib import suppress

import pytest
from helpers import python, script

import rllog
from rllog.adapters._console import ConsoleLogger
from rllog.records import Scalars

SOURCE = r"""
    import rllog
    with rllog.set_adapter("csv", "run", verbose=True, total_steps=20_000) as run:
        run.log_hparams({"net": {"[bold]size": 64}})
        for step in range(10_001):
            run.log_metrics({"[red]loss[/red]": 0.5, "\x1b[2Jclear": 1}, step)
"""


def test_plain_lines_without_a_terminal():
    lines = python(script(SOURCE)).stdout.splitlines()
    assert lines[:3] == ["run config:", "  net:", "    [bold]size: 64"]
    assert lines[-1].startswith("run: step 10,000 of 20,000 (50%)")
    assert lines[-1].endswith(r"\x1b[2Jclear=1 | [red]loss[/red]=0.5")
    assert len(lines) < 20


@pytest.mark.skipif(not hasattr(os, "openpty"), reason="needs a pseudo-terminal")
def test_a_table_and_a_bar_on_a_terminal():
    ours, theirs = os.openpty()
    environment = {**os.environ, "TERM": "xterm", "PYTHONUTF8": "1"}
    with subprocess.Popen([sys.executable, script(SOURCE)], stdout=theirs, env=environment):
        os.close(theirs)
        output = b""
        with suppress(OSError):
            while chunk := os.read(ours, 65536):
                output += chunk
    os.close(ours)
    text = re.sub(r"\x1b\[[0-9;]*m", "", output.decode())
    assert re.search(r"│ \[red\]loss\[/red\] +│ +0.5 │ 10,000 │", text)
    assert re.search(r"━.* step 10,000 of 20,000 \(50%\)", text)
    assert "\x1b" not in text


def test_rate_and_time_left(caplog):
    with ConsoleLogger("run", total_steps=1000) as console:
        console.write([Scalars(["a", "a"], [100, 300], [1.0, 2.0], [50.0, 60.0])])
        console.flush()
    assert caplog.messages == ["run: step 300 of 1,000 (30%), 20.00 steps/s, 0:00:35 left | a=2"]


def test_a_loop_that_counts_from_0_gets_to_100_percent(caplog):
    with ConsoleLogger("run", total_steps=100) as console:
        console.write([Scalars(["a", "a"], [0, 99], [1.0, 2.0], [50.0, 59.0])])
        console.flush()
    assert caplog.messages == ["run: step 99 of 100 (100%), 11.00 steps/s | a=2"]


def test_samples_of_the_load_are_shown_and_are_no_progress(caplog):
    with ConsoleLogger("run", total_steps=1000, interval=0) as console:
        console.write([Scalars(["system/processes"], [900], [1.0], [1.0])])
        console.flush()
        console.write([Scalars(["a", "a"], [100, 300], [1.0, 2.0], [50.0, 60.0])])
        console.write([Scalars(["system/processes"], [900], [4.0], [500.0])])
        console.flush()
    progress = "step 300 of 1,000 (30%), 20.00 steps/s, 0:00:35 left"
    assert caplog.messages == [f"run: {progress} | a=2 | system/processes=4"]


def test_set_verbose(caplog):
    caplog.set_level(logging.INFO)
    with rllog.set_adapter("csv", "run") as run:
        for name, verbose in (("before", False), ("during", True), ("after", False)):
            rllog.set_verbose(verbose)
            run.log_scalar(name, 1.0)
            run.flush()
    assert caplog.messages == ["run: step 0 | during=1"]
