"""Odd tensors, pandas Series, and mappings with attribute access in checkpoints."""

from contextlib import suppress

import pandas as pd
import pytest
import torch
from helpers import both_scalars, csv_scalars, read_json

import rllog

pytestmark = pytest.mark.extra


class Dots(dict):
    __getattr__ = dict.get


class Growing(dict):
    def __getattr__(self, key):
        return self.setdefault(key, Growing())


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "make",
    [
        lambda: torch.nn.LazyLinear(1).weight,
        lambda: torch.ones(1, device="meta"),
        lambda: torch.nested.nested_tensor([torch.ones(1)]),
        lambda: torch.nested.nested_tensor([torch.ones(1), torch.ones(2)], layout=torch.jagged),
        lambda: torch.ones(1, 1).to_sparse_csr(),
        lambda: torch.ones(1).to_mkldnn(),
        lambda: torch.ones(1, dtype=torch.complex32),
        lambda: torch.zeros(1, dtype=torch.bits8),
    ],
)
def test_an_odd_tensor_is_stored_or_refused(make):
    tensor = make()
    with rllog.set_adapter("tensorboard", "run") as run:
        run.log_scalar("known", 1.0)
        for call in (run.log_scalar, run.log_histogram, run.log_image, run.log_series):
            for value in (tensor, [tensor]):
                with suppress(TypeError, ValueError):
                    call("known", value)
        with suppress(TypeError, ValueError):
            run.log_metrics({"m": tensor})
        with suppress(TypeError, ValueError):
            run.log_scalar("known", 1.0, tensor)
        run.log_hparams({"tensor": tensor, "lr": 1})
        run.log_scalar("good", 2.0)
    assert csv_scalars(run.log_dir)["good"] == [(0, 2)]
    assert read_json(run.log_dir, "hparams.json")["lr"] == 1
    assert read_json(run.log_dir)["lost"] == {}


@pytest.mark.filterwarnings("ignore")
def test_a_csr_tensor_is_a_number():
    with rllog.set_adapter("tensorboard", "run") as run:
        run.log_scalar("a", torch.full((1, 1), 3.0).to_sparse_csr())
    assert both_scalars(run.log_dir) == {"a": [(0, 3)]}


def test_a_series_with_text_labels_is_a_mapping():
    scores = pd.Series({"a": 1.0, "b": 2.0})
    with rllog.set_adapter("tensorboard", "run") as run:
        run.log_hparams(pd.Series({"lr": 0.1, "db": pd.Series({"password": "hunter", "n": 2})}))
        run.log_hparams({"sizes": pd.Series([64, 32])})
        run.log_metrics(scores)
        run.log_metrics({"nested": scores, "one": pd.Series({"x": 3.0})})
        run.with_prefix("p").log_metrics(scores[:1])
    config = {"lr": 0.1, "db": {"password": "***", "n": 2}, "sizes": [64, 32]}
    assert read_json(run.log_dir, "hparams.json") == config
    values = {name: points[0][1] for name, points in both_scalars(run.log_dir).items()}
    assert values == {"a": 1, "b": 2, "nested/a": 1, "nested/b": 2, "one": 3, "p/a": 1}


@pytest.mark.parametrize("kind", [Dots, Growing])
def test_checkpoints_of_mappings_with_attribute_access(kind):
    def agent(number):
        extra = kind(net=kind(size=number), stages=[kind(lr=number)])
        best = pd.Series({"score": float(number)})
        return kind(policy=torch.nn.Linear(1, 1), extra=extra, best=best)

    saved, fresh = agent(1), agent(2)
    with rllog.set_adapter("csv", "run") as run:
        run.save_model(saved, 5)
        assert run.load_model(fresh) == 5
    assert torch.equal(fresh.policy.weight, saved.policy.weight)
    assert (fresh.extra.net.size, fresh.extra.stages[0].lr, fresh.best.score) == (1, 1, 1)
    assert list(saved) == list(fresh) == ["policy", "extra", "best"]
    assert saved.extra == fresh.extra == {"net": {"size": 1}, "stages": [{"lr": 1}]}


def test_a_state_that_can_not_be_saved_is_refused():
    loop = {}
    loop["self"] = loop
    with rllog.set_adapter("csv", "run") as run:
        for state in ({"schedule": lambda step: step}, loop):
            with pytest.raises((TypeError, ValueError), match="save_model: the state"):
                run.save_model(state, 1)
        assert run.load_model({}) is None
