"""Runs on disk and the `rllog` command, for the tests of the analysis."""

import sys

import pytest

import rllog
from rllog.cli import main


def make_run(name, values, steps=None, /, metric="return", **hparams):
    with rllog.set_adapter("csv", name) as run:
        run.log_hparams(hparams)
        for step, value in zip(range(len(values)) if steps is None else steps, values):
            run.log_scalar(metric, value, step)
    return run.log_dir


@pytest.fixture
def command(monkeypatch, capsys):
    """Gives the error if there is one, and else what was printed."""

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["rllog", *arguments])
        with pytest.raises(SystemExit) as ending:
            main()
        run.printed = capsys.readouterr()
        return ending.value.code or run.printed.out

    return run
