"""No call changes the user's objects, or waits for another rank."""

import copy
import os
import random
import threading

import numpy as np
import pytest
import torch
from helpers import needs_posix, python, script
from torch import nn

import rllog
from rllog._inputs import calls

pytestmark = pytest.mark.extra


class Statistics:
    def __init__(self):
        self.count = np.zeros(1)


class Policy(nn.Module):
    """Changes all that it can as it runs."""

    def __init__(self):
        super().__init__()
        self.frozen = nn.BatchNorm1d(4).eval()
        self.norm, self.head = nn.BatchNorm1d(4), nn.Linear(4, 2)
        self.register_buffer("total", torch.zeros(4))
        self.mean = nn.Parameter(torch.zeros(4), requires_grad=False)
        self.statistics, self.lock = Statistics(), threading.Lock()
        self.calls, self.seen, self.modes = 0, [], []
        self.encode = lambda x: self.norm(self.frozen(x))
        self.head.register_forward_hook(self.remember)

    def remember(self, module, inputs, output):
        self.seen.append(output)

    def train(self, mode=True):
        self.modes.append(mode)
        return super().train(mode)

    def forward(self, x):
        self.calls += 1
        self.statistics.count += 1 + 0 * random.random() * np.random.rand()
        self.total += x.sum(0)
        self.mean += x.mean(0)
        return self.head(self.encode(x.mul_(2))) + 0 * torch.randn(2)


def draws():
    return random.getstate(), np.random.get_state()[2], torch.get_rng_state().tolist()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("method", ["log_graph", "add_graph"])
def test_a_graph_leaves_the_model_its_inputs_and_the_seeds_alone(method):
    policy, batch = Policy(), torch.ones(8, 4)
    state, before = copy.deepcopy(policy.state_dict()), draws()
    opened = (
        rllog.SummaryWriter("run") if "add" in method else rllog.set_adapter("tensorboard", "r")
    )
    with opened as logger:
        getattr(logger, method)(policy, batch)
    assert draws() == before
    assert [module.training for module in policy.modules()] == [True, False, True, True]
    assert (policy.calls, policy.seen, policy.modes, *policy.statistics.count) == (0, [], [], 0)
    assert all(value.equal(state[name]) for name, value in policy.state_dict().items())
    assert batch.eq(1).all()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "make",
    [
        lambda: nn.Sequential(nn.Linear(4, 2)),
        lambda: nn.LSTM(4, 2),
        lambda: nn.Sequential(torch.jit.script(nn.Linear(4, 2))),
        lambda: nn.utils.parametrizations.spectral_norm(nn.Linear(4, 2)),
    ],
)
def test_the_graph_has_the_nodes_that_torch_finds(make):
    from torch.utils.tensorboard._pytorch_graph import graph

    model, batch = make(), torch.ones(8, 4)
    ours = calls.graph(model, batch, 0.0).definition
    theirs, _ = graph(model, batch)
    assert [node.op for node in theirs.FromString(ours).node] == [node.op for node in theirs.node]


@pytest.mark.filterwarnings("ignore")
def test_an_override_that_passes_the_call_on_does_not_run_the_model_again():
    threads, passed_on = set(), []

    class Overriding(rllog.TensorboardLogger):
        def log_graph(self, model, inputs):
            passed_on.append(super().log_graph(model, inputs))

    class Watched(nn.Linear):
        def forward(self, x):
            threads.add(threading.current_thread())
            return super().forward(x)

    with rllog.set_adapter(Overriding, "run") as run:
        run.log_graph(Watched(4, 2), torch.ones(1, 4))
    assert (passed_on, threads) == ([None], {threading.current_thread()})


def test_lazy_layers_stay_lazy():
    model = nn.LazyLinear(2)
    with pytest.raises(ValueError, match="Run it once first"):
        calls.graph(model, torch.ones(1, 4), 0.0)
    assert model.has_uninitialized_params()


RANKS = """
    import datetime, os, sys, torch, torch.distributed as dist, rllog
    from torch.distributed.fsdp import fully_shard
    from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, init_device_mesh

    rank = 0 if os.fork() else 1
    store, patience = f"file://{os.getcwd()}/group", datetime.timedelta(seconds=60)
    dist.init_process_group("gloo", store, patience, world_size=2, rank=rank)
    mesh = init_device_mesh("cpu", (2,))

    def spread(placement, *shape):
        return DTensor.from_local(torch.ones(shape), mesh, [placement])

    parallel = torch.nn.parallel.DistributedDataParallel(torch.nn.BatchNorm1d(4))
    sharded = fully_shard(torch.nn.Linear(4, 4), mesh=mesh)
    one, row, picture = spread(Partial()), spread(Shard(0), 2), spread(Shard(0), 1, 3, 8, 8)

    def refused(call, *arguments, naming="full_tensor()"):
        try:
            call(*arguments)
        except ValueError as error:
            assert naming in str(error), error
        else:
            raise AssertionError(call)

    if rank == 0:
        with rllog.set_adapter("tensorboard", "run") as run, rllog.SummaryWriter("w") as writer:
            for _ in range(2):  # The second time, the names are on the fast path.
                refused(run.log_scalar, "a", one, 0)
                refused(run.log_scalar, "a", 1.0, one)
                refused(run.log_metrics, {"b": one}, 0)
                refused(writer.add_scalar, "a", one, 0)
                run.log_scalar("a", spread(Replicate()))
                run.log_metrics({"b": spread(Replicate())})
                writer.add_scalar("a", spread(Replicate()))
            refused(run.log_metrics, {"b": row}, range(4))
            refused(run.log_series, "c", [one, one])
            refused(run.log_buffer, {"c": [one]})
            refused(run.log_hparams, {"c": row})
            refused(run.log_histogram, "c", row)
            refused(run.log_video, "c", picture)
            refused(run.log_image, "c", picture)
            refused(writer.add_scalars, "c", {"d": one})
            refused(writer.add_tensor, "c", row)
            refused(writer.add_audio, "c", row)
            refused(writer.add_embedding, torch.ones(4, 2), row)
            refused(writer.add_embedding, torch.ones(2, 2), None, picture)
            refused(run.log_graph, sharded, torch.ones(2, 4), naming="before you shard")
            run.log_graph(parallel, torch.ones(2, 4))
            run.log_histogram("whole", spread(Replicate(), 5))
    # A collective of rank 0 alone would have been paired with this one.
    dist.all_reduce(total := torch.tensor([rank + 1.0]))
    assert total == 3
    os._exit(os.wait()[1] > 0 if rank == 0 else 0)
"""


@needs_posix("fork")
def test_a_tensor_that_is_spread_over_ranks_is_refused():
    python(script(RANKS), env={**os.environ, "GLOO_SOCKET_IFNAME": "lo"})
    run = rllog.read_run("logs/run")
    assert {name: run.scalars(name).values.tolist() for name in run.names} == {
        "a": [1, 1],
        "b": [1, 1],
    }
