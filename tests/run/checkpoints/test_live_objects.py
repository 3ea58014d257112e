"""`load_model` restores what an agent holds, or raises and has changed nothing."""

import copy
import random
import sys
from collections import OrderedDict, defaultdict, deque, namedtuple
from dataclasses import dataclass
from types import MappingProxyType, SimpleNamespace
from typing import NamedTuple

import gymnasium as gym
import numpy as np
import pytest
import torch
from helpers import python, script
from torch import nn

import rllog
from rllog.training import RunningMean, StopWatch

pytestmark = pytest.mark.extra

Transition = namedtuple("Transition", "obs reward")


def round_trip(saved, into, edit=None):
    with rllog.set_adapter("csv", "run") as run:
        path = run.save_model(saved, 1)
        content = torch.load(path, weights_only=True)
        if edit:
            edit(content)
            torch.save(content, path)
        assert run.load_model(into, rewind=False) == 1
    return into


def as_version_2(model):
    return lambda content: content.update(version=2, model=model)


def values(module):
    return [tensor.tolist() for tensor in module.state_dict().values()]


class Net(nn.Module):
    """It has a layer with the name that parallel wrappers use, and one with a version."""

    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.rand(2, 2))
        self.module, self.norm = nn.Linear(2, 2), nn.BatchNorm1d(2)
        self.norm.num_batches_tracked += random.randrange(1, 10**9)


class Holder:
    """A user's class that keeps what `load_state_dict` is given."""

    def __init__(self, **state):
        self.state = state

    def state_dict(self):
        return self.state

    def load_state_dict(self, state):
        self.state = state


def compiled(module):
    return torch.compile(module, backend="eager")


def partly_compiled(net):
    net.norm = compiled(net.norm)
    return net


def test_a_module_loads_however_either_side_is_wrapped():
    wrappers = [lambda net: net, compiled, nn.DataParallel, partly_compiled]
    wrappers.append(lambda net: compiled(nn.DataParallel(net)))
    for wrap_saved in wrappers:
        for wrap_live in wrappers:
            saved, live = wrap_saved(Net()), Net()
            round_trip({"policy": saved}, {"policy": wrap_live(live)})
            assert values(live) == values(saved)


def test_prefixes_in_an_old_checkpoint_and_inside_an_agents_state():
    saved = compiled(nn.DataParallel(Net()))
    assert values(round_trip({}, Net(), as_version_2(saved.state_dict()))) == values(saved)
    agent = round_trip(Holder(net=saved.state_dict()), Holder(net=Net().state_dict()))
    (live := Net()).load_state_dict(agent.state["net"])
    assert values(live) == values(saved)


def test_a_normalised_environment_goes_on_as_it_would_have():
    env, fresh = (gym.wrappers.NormalizeObservation(gym.make("CartPole-v1")) for _ in range(2))
    env.reset(seed=0)
    env.step(0)
    round_trip({"rms": env.obs_rms}, {"rms": fresh.obs_rms})
    assert fresh.reset(seed=1)[0].tolist() == env.reset(seed=1)[0].tolist()


class Normaliser:
    def __init__(self, count=0):
        self.mean, self.count = torch.full((2,), float(count)), count

    def __call__(self, obs):
        return obs - self.mean


def test_an_allowed_class_is_restored_in_place_or_made():
    with torch.serialization.safe_globals([Normaliser]):
        for edit in (None, as_version_2({"rms": Normaliser(5), "more": [Normaliser(7)]})):
            saved, live = {"rms": Normaliser(5), "more": [Normaliser(7)]}, Normaliser()
            loaded = round_trip(saved, {"rms": live, "more": []}, edit)
            assert (live.count, live.mean.tolist(), loaded["more"][0].count) == (5, [5, 5], 7)


def test_a_list_of_objects_grows_by_the_class_of_its_own():
    first = Normaliser()
    grown = round_trip({"all": [Normaliser(1), Normaliser(2)]}, {"all": [first]})["all"]
    assert (grown[0] is first, [one.mean[0] for one in grown]) == (True, [1, 2])


def test_objects_of_plain_attributes():
    @dataclass(slots=True)
    class Progress:
        episodes: int

    @dataclass(frozen=True, slots=True)
    class Best:
        score: float

    def agent(number):
        (mean := RunningMean()).update([1e16, number])
        mean.update(1.0)
        inner = SimpleNamespace(net=nn.Linear(1, 1), seen={number})
        return {"mean": mean, "progress": Progress(number), "best": Best(number), "inner": inner}

    saved, live = agent(4), agent(0)
    loaded = round_trip(saved, dict(live))
    assert vars(live["mean"]) == vars(saved["mean"])
    assert (live["progress"].episodes, loaded["best"].score, live["best"].score) == (4, 4, 0)
    assert (values(live["inner"].net), live["inner"].seen) == (values(saved["inner"].net), {4})


GENERATORS = {
    "python": (random.Random, lambda rng: rng.gauss(0, 1)),
    "legacy": (np.random.RandomState, lambda rng: rng.randn()),
    "numpy": (np.random.default_rng, lambda rng: (rng.random(), rng.spawn(1)[0].random())),
    "philox": (lambda: np.random.Generator(np.random.Philox()), lambda rng: rng.random()),
    "bits": (np.random.SFC64, lambda rng: rng.random_raw()),
    "torch": (torch.Generator, lambda rng: torch.rand(1, generator=rng).item()),
}


@pytest.mark.parametrize("name", GENERATORS)
def test_a_generator_goes_on_where_it_was(name):
    make, draw = GENERATORS[name]
    draw(saved := make())
    live, holder = make(), Holder(rng=make())
    model = {"live": saved, "new": saved, "held": Holder(rng=saved)}
    loaded = round_trip(model, {"live": live, "new": None, "held": holder})
    assert [draw(rng) for rng in (live, loaded["new"], holder.state["rng"])] == [draw(saved)] * 3


def test_the_global_generators():
    def draw():
        return random.random(), np.random.rand(), torch.rand(1).item()

    model = {"python": random, "numpy": np.random, "torch": torch.default_generator}
    with rllog.set_adapter("csv", "run") as run:
        run.save_model(model, 1)
        expected = draw()
        run.load_model(model, rewind=False)
    assert draw() == expected


def test_deques_and_tables():
    def agent():
        tables = {"q": defaultdict(lambda: defaultdict(float)), "means": defaultdict(RunningMean)}
        return {"replay": deque(maxlen=3), **tables, "held": Holder(q=defaultdict(int))}

    saved, live = agent(), agent()
    saved["replay"].extend(Transition(np.full(2, n), n) for n in range(5))
    saved["q"][Transition(1, np.int64(2))]["left"] = 0.5
    saved["means"]["loss"].update(3.0)
    saved["held"].state["recent"] = deque([1, 2], 2)
    round_trip(saved, dict(live))
    assert [(type(one), one.obs[0]) for one in live["replay"]] == [
        (Transition, n) for n in (2, 3, 4)
    ]
    assert (live["q"][1, 2]["left"], live["q"][1, 2]["right"]) == (0.5, 0)
    held = live["held"].state
    assert (live["means"]["loss"].value, held["recent"].maxlen, held["q"]["new"]) == (3, 2, 0)


def test_an_optimizers_state_of_named_tuples():
    class Adam(NamedTuple):
        count: int
        mu: dict

    class Empty(NamedTuple):
        pass

    saved = (Adam(np.int32(3), {"w": np.ones(2)}), Empty())
    adam, empty = round_trip({"s": saved}, {"s": (Adam(0, {"w": None}), Empty())})["s"]
    assert (type(adam), type(empty), adam.count, adam.mu["w"].tolist()) == (Adam, Empty, 3, [1, 1])


def test_a_pool_of_states_grows_and_leaves_the_policy_its_own():
    policy, pool = nn.Linear(1, 1), [nn.Linear(1, 1).state_dict() for _ in range(3)]
    live = nn.Linear(1, 1)
    into = {"policy": live, "pool": [live.state_dict()], "best": live.state_dict()}
    round_trip({"policy": policy, "pool": pool, "best": pool[1]}, into)
    assert (values(live), into["pool"], into["best"]) == (values(policy), pool, pool[1])


def test_one_object_in_two_places_stays_one():
    def agent(number):
        net, mean = nn.Linear(1, 1), np.array([number, np.nan])
        return {"nets": [net, net], "bias": net.bias, "a": mean, "b": mean}

    saved, live = agent(1), agent(0)
    loaded = round_trip(saved, dict(live))
    assert all(loaded[key] is live[key] for key in live)
    assert (live["a"][0], values(live["nets"][0])) == (1, values(saved["nets"][0]))


def test_an_empty_dict_gets_a_modules_state():
    net = nn.Linear(1, 1)
    assert round_trip({"net": net}, {"net": {}}) == {"net": dict(net.state_dict())}


def test_a_tensor_that_can_not_take_the_values_is_replaced():
    live = {
        "int": torch.zeros(2, dtype=int),
        "wide": torch.zeros(1).expand(2),
        "short": torch.ones(1),
    }
    with torch.inference_mode():
        live["inferred"] = torch.zeros(2)
    loaded = round_trip({key: torch.tensor([0.5, 1]) for key in live}, live)
    assert [tensor.tolist() for tensor in loaded.values()] == [[0.5, 1]] * 4


class Fragile(Holder):
    def load_state_dict(self, state):
        self.state["mean"][:] = state["mean"]
        self.state["count"] = state["count"]
        if state["count"]:
            raise KeyError("half way")


def layers(count):
    return [nn.Linear(1, 1) for _ in range(count)]


MISFITS = {
    "a pool that grew": (layers(3), layers(1), "length 1"),
    "a pool that shrank": (layers(1), layers(2), "length 2"),
    "an empty pool": (layers(1), [], "nothing to load it into"),
    "a pool by name": (dict(enumerate(layers(2))), dict(enumerate(layers(1))), r"\[1\]"),
    "one module for two": (layers(2), layers(1) * 2, "its own object"),
    "another shape": (nn.Linear(2, 1), nn.Linear(3, 1), "size mismatch"),
    "another parameter": (torch.ones(2), nn.Parameter(torch.ones(3)), r"shape \(3,\)"),
    "the meta device": (nn.Linear(1, 1), nn.Linear(1, 1, device="meta"), "meta device"),
    "another generator": (random.Random(), np.random.default_rng(), "random.Random"),
    "another algorithm": (np.random.SFC64(), np.random.PCG64(), "PCG64"),
    "a short deque": (deque([1, 2]), deque(maxlen=1), "maxlen 1"),
    "other fields": (Transition(1, 2), namedtuple("Transition", "a b")(1, 2), "fields"),
    "other attributes": (Normaliser(), RunningMean(), "lacks"),
    "a number for an object": (1, Normaliser(), "Normaliser"),
    "an unknown class": (Normaliser(), None, "imports nothing"),
    "the user's own error": (
        Fragile(mean=np.ones(1), count=1),
        Fragile(mean=np.zeros(1), count=0),
        "half way",
    ),
}


def snapshot(model):
    with rllog.set_adapter("csv", "snapshot") as run:
        return repr(torch.load(run.save_model(model, 1), weights_only=True)["model"])


@pytest.mark.parametrize("case", MISFITS)
def test_a_misfit_changes_nothing(case):
    def agent(number, last):
        net = nn.Linear(1, 1)
        optimizer = torch.optim.Adam(net.parameters(), 1 + number)
        for _ in range(number):
            net(torch.ones(1)).backward()
            optimizer.step()
        return {
            "net": net,
            "optimizer": optimizer,
            "schedule": torch.optim.lr_scheduler.MultiStepLR(optimizer, [number]),
            "rng": np.random.default_rng(number),
            "data": [np.full(1, number), deque([number]), Normaliser(number), {number: 1}],
            "episodes": number,
            "last": last,
        }

    saved, last, message = MISFITS[case]
    live = agent(0, last)
    before, parts = snapshot(live), list(live.values())
    with pytest.raises((ValueError, RuntimeError, KeyError), match=message):
        round_trip(agent(2, saved), live)
    assert snapshot(live) == before
    assert all(now is then for now, then in zip(live.values(), parts))


def test_old_checkpoints_of_pools():
    states = [net.state_dict() for net in layers(2)]
    live = round_trip({}, {"pool": tuple(layers(2))}, as_version_2({"pool": states}))
    assert [net.state_dict() for net in live["pool"]] == states
    for saved, pool in ((states, layers(1)), (dict(enumerate(states)), {0: nn.Linear(1, 1)})):
        with pytest.raises(ValueError, match="pool"):
            round_trip({}, {"pool": pool}, as_version_2({"pool": saved}))


def test_what_could_not_be_undone_is_named():
    saved = {"lazy": nn.Linear(2, 1), "net": nn.Linear(2, 1)}
    assert values(round_trip(saved, {"lazy": nn.LazyLinear(1)})["lazy"]) == values(saved["lazy"])
    with pytest.raises(RuntimeError, match=r"left changed: model\['lazy'\]"):
        round_trip(saved, {"lazy": nn.LazyLinear(1), "net": nn.Linear(3, 1)})


def test_a_model_that_can_not_be_changed_is_refused():
    with pytest.raises(ValueError, match="a dict that can be changed"):
        round_trip({"episodes": 1}, MappingProxyType({"episodes": 0}))


def test_a_module_that_a_file_names_is_not_imported(monkeypatch):
    script("class Elsewhere: pass", "elsewhere.py")
    monkeypatch.syspath_prepend(".")

    def rename(content):
        content["model"]["it"].update({"module": "elsewhere", "class": "Elsewhere"})

    for saved in (Transition(1, 2), Normaliser()):
        with pytest.raises(ValueError, match="Elsewhere"):
            round_trip({"it": saved}, {"it": None}, rename)
    assert "elsewhere" not in sys.modules


def test_saving_changes_nothing():
    state = OrderedDict(mean=np.ones(1), recent=deque([1]))
    before = copy.deepcopy(state)
    with rllog.set_adapter("csv", "run") as run:
        run.save_model(SimpleNamespace(state_dict=lambda: state), 1)
    assert (state, vars(state)) == (before, {})


def test_what_could_not_resume_is_not_saved():
    env = gym.wrappers.NormalizeObservation(gym.make("CartPole-v1"))
    with rllog.set_adapter("csv", "run") as run:
        for thing, message in ((env, r"model\['it'\] .*obs_rms"), (StopWatch(), "StopWatch")):
            with pytest.raises(TypeError, match=message):
                run.save_model({"it": thing}, 1)


def test_only_rank_0_saves_so_nothing_may_wait_for_the_others():
    source = """
        import os, pytest, torch, rllog
        import torch.distributed as dist
        from torch.distributed.fsdp import FullyShardedDataParallel
        from torch.distributed.tensor import Replicate, Shard, distribute_tensor, init_device_mesh

        rank = int(os.fork() == 0)
        os.environ["GLOO_SOCKET_IFNAME"] = "lo"
        dist.init_process_group("gloo", f"file://{os.getcwd()}/group", rank=rank, world_size=2)
        mesh = init_device_mesh("cpu", (2,))
        parallel = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 2))
        fsdp = FullyShardedDataParallel(torch.nn.Linear(2, 2), device_id=torch.device("cpu"))
        sharded, whole = (
            distribute_tensor(torch.arange(4.0), mesh, [how]) for how in (Shard(0), Replicate())
        )
        full = sharded.full_tensor()
        dist.barrier()
        if rank:
            os._exit(0)
        os.wait()
        with rllog.set_adapter("csv", "run") as run:
            with pytest.raises(TypeError, match=r"full_tensor\\(\\)"):
                run.save_model({"deep": [sharded]}, 1)
            with pytest.raises(TypeError, match="FSDP"):
                run.save_model({"net": torch.nn.Sequential(fsdp)}, 1)
            run.save_model({"net": parallel, "whole": whole, "full": full}, 1)
            for live in ({"full": sharded}, {"net": fsdp}):
                with pytest.raises(ValueError, match="before you shard it"):
                    run.load_model(live, rewind=False)
            whole.zero_()
            live = {"net": torch.nn.Linear(2, 2), "whole": whole}
            run.load_model(live, rewind=False)
        assert torch.equal(live["net"].weight, parallel.module.weight)
        print(whole.to_local().tolist())
    """
    assert python(script(source)).stdout.endswith("[0.0, 1.0, 2.0, 3.0]\n")
