"""The JAX example learns, whether it logs live or in blocks, and across a restart."""

import numpy as np
import pytest
from helpers import ROOT, both_scalars, python

import rllog

pytestmark = pytest.mark.extra

EXAMPLE = ROOT / "examples/jax_seeds.py"
STEPS_PER_UPDATE = 1920


def test_seeds_learn_and_resume_as_runs_of_their_own():
    python(EXAMPLE, "--live", "--updates", 25)
    for seed in range(4):  # As if it had been killed some time after its checkpoint.
        with rllog.set_adapter("tensorboard", f"puck/seed{seed}", resume=True) as run:
            run.log_scalar("return", 99.0, 26 * STEPS_PER_UPDATE)
    python(EXAMPLE)
    runs = rllog.read_runs("logs/puck")
    assert [run.hparams["seed"] for run in runs] == [0, 1, 2, 3]
    for run in runs:
        steps = {name: [s for s, _ in points] for name, points in both_scalars(run.path).items()}
        names = "return", "final_distance", "policy/gradient_norm"
        assert steps == {name: [n * STEPS_PER_UPDATE for n in range(1, 101)] for name in names}
    curves = np.array([run.scalars("return").values for run in runs])
    assert len(set(curves[:, 0])) == len(set(curves[:, -1])) == 4
    assert curves[:, 0].max() < -25
    assert -15 < curves[:, 25].min() <= curves.max() < 0
    assert curves[:, -10:].mean(1).min() > -8
    plot = python("-c", "from rllog.cli import main; main()", "plot", "logs/puck", "return")
    assert "4 runs" in plot.stdout
