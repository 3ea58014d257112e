"""A notebook, run in a real kernel."""

import os
import sys

import nbformat
import pytest
from helpers import both_scalars, read_json
from nbclient import NotebookClient

import rllog

pytestmark = pytest.mark.extra

OPENING = "import rllog\nrun = rllog.set_adapter('tensorboard', 'ppo', resume=True)"
OTHER = "other = rllog.set_adapter('csv', 'sac')\nother.log_scalar('return', 77.5)"


def run_notebook(*sources):
    """The outputs of each cell."""
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, sources)))
    client = NotebookClient(notebook, timeout=120, startup_timeout=120, allow_errors=True)
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    homes = dict.fromkeys(("IPYTHONDIR", "JUPYTER_RUNTIME_DIR"), os.path.abspath(".jupyter"))
    client.execute(env={**os.environ, **homes, "PATH": path})
    return [cell.outputs for cell in notebook.cells]


def test_cells_can_be_run_again_and_runs_show_as_tables():
    *quiet, warning, failed, closing, one, many = run_notebook(
        OPENING,
        "run.log_hparams({'lr': 0.125})\nrun.log_scalar('return', 1.0)",
        OPENING,
        "run.log_scalar('return', 42.5)",
        OTHER,
        OTHER,
        "with rllog.set_adapter('csv', 'broken'):\n    raise ValueError('a typo')",
        "run.close()\nother.close()",
        "rllog.read_run('logs/ppo')",
        "rllog.read_runs('logs')",
    )
    assert [*quiet, closing] == [[]] * 6
    assert "the earlier run sac is still open, and this is a new one, sac_2" in warning[0].text
    assert failed[0].ename == "ValueError"

    assert both_scalars("logs/ppo") == {"return": [(0, 1), (1, 42.5)]}
    info = rllog.read_run("logs/ppo").info
    assert [attempt["status"] for attempt in info["attempts"]] == ["finished"] * 2
    assert info["rerun"] is None
    assert read_json("logs/sac")["status"] == "exited"  # The kernel's exit has closed it.
    assert "raise ValueError('a typo')" in rllog.read_run("logs/broken").info["traceback"]

    one, many = (outputs[0].data["text/html"] for outputs in (one, many))
    assert all(words in one for words in ("<table", "ppo", "42.5", "0.125"))
    assert all(words in many for words in ("<table", "ppo", "sac_2", "77.5", "running", "failed"))
