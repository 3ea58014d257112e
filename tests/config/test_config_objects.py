"""Configs made of plain classes and functions, and objects in them that are no settings."""

import copy
import dataclasses
import functools
import logging
import os
import threading
from collections.abc import Sequence
from types import SimpleNamespace

import numpy as np
import pytest
from helpers import contents, python, read_json, script
from omegaconf import OmegaConf

import rllog
from rllog.testing import MemoryLogger

HERE = __name__
PEAK = 0.3
TOKEN = "hunter-global"


@pytest.fixture(autouse=True)
def nothing_warned_of_yet(monkeypatch):
    monkeypatch.setattr("rllog._config.plain._warned_of", set())


def stored(config):
    memory = MemoryLogger()
    memory.log_hparams(config)
    return memory.hparams


def text_of(value):
    return stored({"k": value})["k"]


def decay(start):
    def schedule(remaining):
        return start * remaining

    return schedule


def connect(host, password):
    pass


class Robot:
    seed = 1

    class rewards:
        sigma = 0.25

        class scales:
            torque, height = -1e-5, 0

    class viewer:
        pass

    def describe(self):
        raise AssertionError

    @property
    def costly(self):
        raise AssertionError

    @functools.cached_property
    def cached(self):
        return 5


class Walker(Robot):
    class rewards(Robot.rewards):
        class scales(Robot.rewards.scales):
            height = 2.0

    def __init__(self):
        self.seed, self._private = 7, 1
        self.viewer = self.viewer()


REWARDS = {"sigma": 0.25, "scales": {"torque": -1e-5, "height": 2.0}}


def test_nested_classes_give_their_values_and_those_they_inherit(warned):
    walker = Walker()
    assert walker.cached == 5
    with rllog.set_adapter("tensorboard", "run") as run:
        run.log_hparams(walker)
    assert read_json(run.log_dir, "hparams.json") == {"seed": 7, "rewards": REWARDS, "viewer": {}}
    assert stored(Walker)["rewards"] == text_of(Walker.rewards) == REWARDS
    assert text_of(Walker.rewards()) == REWARDS
    assert warned == []


def test_slots_functions_and_a_class_beside_its_instance():
    class Slots:
        __slots__ = ("set", "unset")

    class Settings:
        class Net:
            width = 64

        net, lr, slots, kind = Net(), decay(0.1), Slots(), Robot
        slots.set = 1

    assert stored(Settings()) == {
        "net": {"width": 64},
        "lr": f"{HERE}.decay.<locals>.schedule(start=0.1)",
        "slots": {"set": 1},
        "kind": f"{HERE}.Robot",
    }


def test_a_dataclass_gives_what_was_added_to_it():
    @dataclasses.dataclass
    class Terms:
        alive: float = 1.0
        robot: object = None

    Terms.copy = decay
    terms = Terms(robot=copy.deepcopy(dataclasses.MISSING))
    terms.upright, terms.off, terms.data = Terms(0.5), None, np.zeros(2 * 10**6)
    assert stored(terms) == {
        "alive": 1.0,
        "robot": "???",
        "upright": {"alive": 0.5, "robot": None},
        "off": None,
        "data": "<numpy.ndarray>",
    }


class Linear:
    def __init__(self, end):
        self.end = end

    def value(self, step):
        return self.end * step


class Called(Linear):
    def __call__(self, step):
        return step


def test_an_object_with_methods_keeps_its_class():
    assert text_of(Linear(0.1)) == {"_target_": f"{HERE}.Linear", "end": 0.1}
    private = Called(0.1)
    private._start, private._note = 1.0, "hunter"
    assert text_of(private) == f"{HERE}.Called(end=0.1, _start=1.0)"
    assert text_of(Called(0.1)) == f"{HERE}.Called(end=0.1)"
    assert text_of(Linear(0.1).value) == f"{HERE}.Linear.value(self={HERE}.Linear(end=0.1))"


class Env:
    def __init__(self):
        self.t = 0

    def step(self):
        pass

    reset = step

    def close(self):
        pass


class Node:
    pass


def test_a_program_is_not_pulled_in_and_is_warned_of_once(warned):
    nodes = [Node() for _ in range(40)]
    for node in nodes:
        node.others = nodes
    config = {
        "env": Env(),
        "agent": Linear(np.broadcast_to(0.0, 10**10)),
        "lock": threading.Lock(),
        "log": logging.getLogger("app"),
        "graph": Linear(nodes[0]),
        "module": os,
    }
    first = stored(config)
    assert first == stored(config)
    assert first == {
        "env": f"<{HERE}.Env>",
        "agent": f"<{HERE}.Linear>",
        "lock": "<unlocked _thread.lock object>",
        "log": str(config["log"]),
        "graph": f"<{HERE}.Linear>",
        "module": "os",
    }
    (message,) = warned
    assert [repr(key) in message for key in config] == [True] * 5 + [False]


def test_objects_that_loop_or_multiply_end_as_names():
    parent, child = Node(), Node()
    parent.child, child.parent, child.size = child, parent, 3
    assert stored(parent) == {"child": {"parent": f"<{HERE}.Node>", "size": 3}}
    for _ in range(50):
        parent, below = Node(), parent
        parent.left = parent.right = below
    assert text_of([parent] * 1000) == [f"<{HERE}.Node>"] * 1000


@pytest.mark.parametrize("config", [Env(), os, object(), Node(), decay, threading.Thread(), dict])
def test_what_is_no_config_is_refused(config):
    with pytest.raises(TypeError, match="Pass a mapping"):
        stored(config)


def test_functions_by_their_name_and_what_they_captured(warned):
    args = SimpleNamespace(lr=0.1, seed=3)
    own = SimpleNamespace(PEAK=1)
    hydra = OmegaConf.create({"base": 0.2, "optim": {"lr": "${base}"}, "seed": 3})

    def again(n, sizes=(1, 2)):
        return again(n - 1)

    functions = {
        "(PEAK=0.3)": lambda left: PEAK * left,
        "(PEAK=0.3, steps=2)": lambda steps=2: sum(PEAK for _ in range(steps)),
        "(args={'lr': 0.1})": lambda left: args.lr * left,
        "(own={'PEAK': 1})": lambda: own.PEAK,
        "(hydra={'optim': {'lr': 0.2}})": lambda left: hydra.optim.lr * left,
        "[1](again=..., sizes=[1, 2])": again,
        "(start=[1.0, 1.0])": decay(np.ones(2)),
        f"(start={HERE}.decay.<locals>.schedule(start=1))": decay(decay(1)),
    }
    for ending, function in functions.items():
        assert text_of(function) == f"{HERE}.{function.__qualname__}{ending}"
    assert text_of(decay) == f"{HERE}.decay"
    for partial in (functools.partial(decay, 0.1), functools.partial(decay, start=0.1)):
        assert text_of(partial) == f"functools.partial({HERE}.decay, start=0.1)"
    assert warned == []


@pytest.mark.parametrize(
    "function",
    [decay(Env()), decay(np.zeros(10**6)), decay(os.environ)],
)
def test_a_function_that_its_text_does_not_tell_is_warned_of(warned, function):
    assert len(text_of(function)) < 150
    assert ["'k'" in message and "only a name" in message for message in warned] == [True]


def test_secrets_in_objects_and_functions_are_masked(warned, monkeypatch):
    monkeypatch.setenv("SERVICE_TOKEN", "hunter-env")

    class Hidden:
        def __init__(self):
            self.value = "hunter-hidden"

        def __repr__(self):
            return "<hidden>"

    database, box, token = Node(), Node(), "hunter-local"
    database.password, database.url, box.value = "hunter-db", "db://me:hunter-url@host", "hunter"
    hydra = OmegaConf.create({"password": "hunter", "login": "me/${password}"})
    config = {
        "db": database,
        "api_key": box,
        "hidden": Hidden(),
        "positional": functools.partial(connect, "host", "hunter"),
        "closure": lambda: (token, TOKEN, hydra.login, database.password),
        "environment": decay(["hunter-env", Env()]),
    }
    with rllog.set_adapter("tensorboard", "run") as run:
        run.log_hparams(config)
    assert not [path for path, data in contents("logs").items() if b"hunter" in data]
    assert len(warned) == 1
    assert "hunter" not in warned[0]
    assert read_json(run.log_dir, "hparams.json")["db"]["url"] == "db://me:***@host"


@pytest.mark.parametrize(
    "name, secret",
    [
        ("bot_token", "hunter"),
        ("pwd", "hunter"),
        ("wandb_key", "hunter2abc4567def890"),
        ("headers", {"Authorization": "Bearer hunter"}),
        ("url", "https://host/hooks/hunter3dE5fG7hI9jK1lM3nO5pQ7"),
        ("url", "https://host/?token=hunter"),
        ("variables", {**os.environ, "DATABASE": "hunter"}),
    ],
)
def test_credentials_that_nobody_chose_to_log_are_masked(name, secret):
    @dataclasses.dataclass
    class Arguments:
        lr: float = 0.1

    holders = [Node(), Linear(0.1), Called(0.1), Arguments()]
    for holder in holders:
        setattr(holder, name, secret)
    config = [*holders, *map(decay, holders), functools.partial(connect, **{name: secret})]
    assert "hunter" not in str(text_of(config))
    assert text_of(holders[-1])["lr"] == 0.1


def test_an_object_that_prints_itself_keeps_its_secret():
    class LoginConfig:
        def __init__(self, shown):
            self.user, self.phrase, self._shown = "me", "hunter", shown

        def __repr__(self):
            return f"Login(me, {self._shown})"

    assert text_of(LoginConfig("...")) == "Login(me, ...)"
    assert text_of(LoginConfig("hunter")) == {"user": "me", "phrase": "hunter"}
    assert text_of(decay(LoginConfig("secret=abc"))).endswith("(start=Login(me, secret=***))")


def test_settings_with_the_names_of_secrets_stay_and_mask_nothing_else():
    pick = functools.partial(decay, key="observation", pad_token="<pad>", auth="disabled")
    assert stored({"pick": pick, "input": "observation", "mode": "disabled"}) == {
        "pick": f"functools.partial({HERE}.decay, auth='disabled', key='observation', "
        f"pad_token='<pad>')",
        "input": "observation",
        "mode": "disabled",
    }


def test_a_data_set_in_an_object_is_not_loaded():
    loaded = []

    class Episodes(Sequence):
        def __len__(self):
            return 3

        def __getitem__(self, index):
            loaded.append(index)
            return range(3)[index]

    assert text_of(Linear(Episodes())) == f"<{HERE}.Linear>"
    assert loaded == []


class Easy:
    gravity = 1


def test_a_class_of_only_attributes_keeps_its_name():
    assert text_of(Easy) == {"_target_": f"{HERE}.Easy", "gravity": 1}


def test_each_process_stores_the_same():
    source = """
        import functools, multiprocessing, rllog
        class Thing:
            pass
        def decay(left, start, helpers=()):
            pass
        def log(name):
            with rllog.set_adapter("csv", name) as run:
                run.log_hparams({
                    "lr": functools.partial(decay, start=0.1, helpers={"a", "b", Thing()}),
                    "set": {functools.partial(decay, n) for n in range(9)},
                    "generator": (n for n in "ab"),
                    functools.partial(decay): Thing(),
                })
        if __name__ == "__main__":
            child = multiprocessing.get_context("spawn").Process(target=log, args=["child"])
            child.start()
            child.join()
            log("parent")
    """
    python(script(source))
    parent, child = (read_json(f"logs/{name}", "hparams.json") for name in ("parent", "child"))
    assert parent == child
    assert "0x" not in str(parent)


def compiled(source, **variables):
    """The `f` that a script defines."""
    variables["__name__"] = "__main__"
    exec(source, variables)
    return variables["f"]


@pytest.mark.parametrize(
    ("source", "one", "other"),
    [
        ("f = lambda left: {} * left", "3e-4", "1e-2"),
        ("f = lambda left: {} * left", "1", "2"),
        ("f = lambda left: 1 {} left", "-", "+"),
        ("f = lambda: nn.{}()", "ReLU", "Tanh"),
        ("f = lambda: make({!r})", "Ant-v4", "Hopper-v4"),
        ("ENV = {!r}\ndef f(): return make(ENV)", "Ant-v4", "Hopper-v4"),
        ("LR = {}\ndef f(left): return LR * left", "0.1", "0.2"),
        ("def f(left, lr={}): return lr * left", "0.1", "0.2"),
        ("def f(x): return 1 * x[0] + 2 * x[1] + {} * x[2]", "1", "2"),
        ("def f(): return Net(sizes=(64, {}))", "64", "32"),
        ("def f(x): return [{} * y for y in x]", "0.1", "0.2"),
        ("def f(): return (*[0.5] * 3, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, {})", "1", "2"),
        ("def g(lr): return lambda left: lr * {} ** left\nf = g(0.1)", "0.9", "0.99"),
    ],
)
def test_functions_that_differ_in_a_constant_are_stored_differently(warned, source, one, other):
    first, again, second = (text_of(compiled(source.format(part))) for part in (one, one, other))
    assert first == again != second
    assert warned == []


def test_a_function_shows_its_numbers_and_none_of_its_texts():
    schedule = "def f(left):\n 'A docstring.'\n return clip(3e-4 * left, low=1e-5) + seen"
    assert text_of(compiled(schedule, seen=7)) == "__main__.f[0.0003, 1e-05]"
    assert "hunter" not in text_of(compiled("f = lambda: connect('host', 'hunter')"))
    assert text_of(copy.deepcopy) == "copy.deepcopy"


def test_a_dict_with_the_key_path_is_no_environment():
    files = {"PATH": "/data", "split": "train"}
    assert text_of(Linear(files))["end"] == files
