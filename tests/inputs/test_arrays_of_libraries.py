"""torch's and JAX's values in `log_metrics`, the first time and once their names are known."""

import numpy as np
import pytest
import torch
from helpers import both_scalars, csv_scalars, python, script

import rllog

pytestmark = pytest.mark.extra


@pytest.mark.filterwarnings("error")
def test_tensors_of_every_kind_are_numbers_in_every_call():
    values = {
        "grad": torch.tensor(1.5, requires_grad=True) * 1,
        "half": torch.tensor([[1.5]], dtype=torch.bfloat16),
        "parameter": torch.nn.Parameter(torch.tensor([1.5])),
        "whole": torch.tensor(3),
        "flag": torch.tensor(True),
    }
    with rllog.set_adapter("tensorboard", "run") as run:
        for step in range(0, 6, 2):
            run.log_metrics(values, torch.tensor(step))
            for name, value in values.items():
                run.log_scalar(name, value, torch.tensor(step + 1))
        for bad in (torch.zeros(2), torch.tensor(1j), torch.zeros(1, device="meta")):
            with pytest.raises((TypeError, ValueError), match="under 'flag'"):
                run.log_metrics({**values, "flag": bad}, 9)
    assert both_scalars(run.log_dir) == {
        name: [(step, number) for step in range(6)]
        for name, number in zip(values, (1.5, 1.5, 1.5, 3, 1))
    }


def test_tensors_at_a_tensor_of_steps():
    with rllog.set_adapter("csv", "run") as run:
        run.log_metrics({"a": torch.arange(3.0, requires_grad=True) / 2}, torch.arange(3) * 5)
    assert csv_scalars(run.log_dir) == {"a": [(0, 0), (5, 0.5), (10, 1)]}


def test_what_a_scan_returns():
    source = """
        import typing, jax, jax.numpy as jnp, rllog

        class Losses(typing.NamedTuple):
            value: jax.Array
            policy: jax.Array

        def update(carry, x):
            return carry, {"loss": Losses(x / 2, x.astype(jnp.bfloat16)), "done": x > 1}

        steps = jnp.arange(3)
        with rllog.set_adapter("csv", "run") as run:
            run.log_metrics(jax.lax.scan(update, 0, steps)[1], steps * 8)
            run.log_metrics(update(0, steps[2])[1], steps[1] * 24)
            try:
                jax.jit(lambda x: run.log_metrics({"traced": x}, 0))(1.0)
            except ValueError as error:
                print(error)
    """
    # JAX's threads must not be in a process that later forks.
    assert "jax.debug.callback" in python(script(source)).stdout
    columns = {"done": [0, 0, 1, 1], "loss/value": [0, 0.5, 1, 1], "loss/policy": [0, 1, 2, 2]}
    assert csv_scalars("logs/run") == {
        name: list(zip(np.arange(4) * 8, column)) for name, column in columns.items()
    }


def test_a_live_run_shows_its_latest_values_in_a_notebook():
    with rllog.set_adapter("csv", "run") as run:
        run.log_metrics({"<b>": 12.5}, 3)
        run.flush()
        assert "<td>&lt;b&gt;</td><td>12.5</td>" in run._repr_html_()


def test_a_checkpoint_that_lacks_a_key_changes_no_array():
    with rllog.set_adapter("csv", "run") as run:
        run.save_model({"mean": np.ones(2)}, 1)
        with pytest.raises(ValueError, match="lacks"):
            run.load_model({"mean": (mean := np.zeros(2)), "count": 1})
    assert mean.tolist() == [0, 0]
