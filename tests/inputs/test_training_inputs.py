"""Configs, figures and arrays of the libraries that training code uses."""

import collections
import functools

import attrs
import gymnasium as gym
import jax
import jax.numpy as jnp
import ml_collections
import numpy as np
import pytest
import torch
from absl import flags
from helpers import csv_rows, event_values, gif_frames, python, read_json, script
from matplotlib.figure import Figure
from ml_collections import config_dict
from PIL import Image

import rllog
from rllog.testing import MemoryLogger

pytestmark = pytest.mark.extra


def stored(config):
    memory = MemoryLogger()
    memory.log_hparams(config)
    return memory.hparams


def test_absl_flags_give_the_programs_values():
    source = """
        import rllog
        from absl import app, flags
        from ml_collections import ConfigDict, config_flags
        SEED = flags.DEFINE_integer("seed", 0, "help", short_name="s")
        flags.DEFINE_list("items", "a,b", "help")
        flags.DEFINE_string("api_key", "", "help")
        config_flags.DEFINE_config_dict("agent", ConfigDict({"lr": 0.1, "tau": 1}))
        def main(_):
            with rllog.set_adapter("csv", "run") as run:
                run.log_hparams(flags.FLAGS)
                run.log_hparams({"held": SEED})
        app.run(main)
    """
    python(script(source), "-s", "3", "--agent.lr=0.5", "--api_key=hunter", "--verbosity=-1")
    assert read_json("logs/run", "hparams.json") == {
        "seed": 3,
        "items": ["a", "b"],
        "api_key": "***",
        "agent": {"lr": 0.5, "tau": 1},
        "verbosity": -1,
        "held": 3,
    }


def test_flags_that_are_not_parsed_give_their_defaults():
    values = flags.FlagValues()
    flags.DEFINE_float("lr", 0.1, "help", flag_values=values)
    assert stored({"flags": values}) == {"flags": {"lr": 0.1}}


def test_attrs_and_placeholders():
    @attrs.define
    class Net:
        width: int = 64
        later: int = attrs.field(init=False)

    config = ml_collections.ConfigDict({"net": Net(), "inner": {"password": "hunter"}})
    config.optional = config_dict.placeholder(int)
    config.inner.required = config_dict.required_placeholder(int)
    config.twice = config.get_ref("optional") * 2
    expected = {"net": {"width": 64, "later": "???"}, "optional": None, "twice": None}
    assert stored(config) == expected | {"inner": {"password": "***", "required": "???"}}
    config.inner.required = config.optional = 4
    assert stored(ml_collections.FrozenConfigDict(config))["twice"] == 8


def test_classes_models_and_environments_keep_their_text():
    env, layer = gym.make("CartPole-v1"), torch.nn.Linear(1, 1)
    values = [env, env.action_space, layer, torch.float32]
    assert stored({"k": values})["k"] == [*map(str, values)]
    assert stored({"k": [torch.nn.Tanh, jnp.float32]})["k"] == [
        "torch.nn.modules.activation.Tanh",
        "jax.numpy.float32",
    ]
    for value in (env, env.unwrapped, layer):
        with pytest.raises(TypeError, match="Pass a mapping"):
            stored(value)


def test_schedules_group_runs_by_what_they_captured():
    def decay(start):
        return lambda remaining: start * remaining

    for start in (0.1, 0.001, 0.1, 0.001):
        with rllog.set_adapter("csv", "run") as run:
            run.log_hparams({"lr": decay(start), "same": functools.partial(decay, start=1)})
            run.log_scalar("return", start, 0)
    tables = [rllog.compare("logs", "return", by=key, pool="*") for key in ("lr", "same")]
    assert list(map(len, tables)) == [2, 1]


@pytest.mark.parametrize("background", ["white", "none"])
def test_a_figure_is_an_image(warned, background):
    figure = Figure((2, 1), dpi=50, facecolor=background)
    figure.add_axes((0, 0, 0.5, 1), facecolor="red")
    with rllog.set_adapter("csv", "run") as run:
        run.log_image("figure", figure)
    pixels = np.array(Image.open(run.log_dir / csv_rows(run.log_dir, "media.csv")[0]["file"]))
    assert pixels.shape == (50, 100, 3)
    assert pixels[25, [25, 75]].tolist() == [[255, 0, 0], [255, 255, 255]]
    assert warned == []


@pytest.mark.parametrize("count", [1, 2])
def test_the_frames_of_a_real_vector_environment(count):
    envs = gym.make_vec("CartPole-v1", count, "sync", render_mode="rgb_array")
    envs.reset(seed=0)
    frames = []
    for _ in range(4):
        envs.step(np.ones(count, int))
        frames.append(envs.render())
    with rllog.set_adapter("tensorboard", "run") as run:
        run.log_video("v", frames)
    video = gif_frames(event_values(run.log_dir, "image")["v"][0][1].encoded_image_string)
    assert video.shape == (4, 400, 600 * count, 3)


def round_trip(saved, into):
    with rllog.set_adapter("csv", "run") as run:
        path = run.save_model(saved, 1)
        assert run.load_model(into) == 1
    torch.load(path, weights_only=True)
    return into


ARRAYS = [
    np.arange(6.0).reshape(2, 3).T,
    np.arange(9, dtype=">u2")[::-2],
    np.broadcast_to(np.float16(1), (2, 2)),
    np.zeros((0, 3)),
    np.array(True),
    np.array([1j]),
    np.array(["a", "bc"]),
    np.array(["2020-01-01"], "M8[D]"),
    np.ones(2, [("obs", "f4", (2,)), ("done", "?")]),
    np.ones(2, jnp.bfloat16),
    *(np.float64(0.1), np.float32(2), np.int64(3), np.True_, np.str_("a"), np.str_("")),
]


@pytest.mark.filterwarnings("error")
def test_arrays_come_back_as_they_were():
    arrays = [*ARRAYS, jnp.arange(3), jnp.ones((), jnp.bfloat16)]
    loaded = round_trip({"all": arrays}, {"all": None})["all"]
    assert len(loaded) == len(arrays)
    for new, old in zip(loaded, arrays):
        assert (type(new), new.dtype, new.shape) == (type(old), old.dtype, old.shape)
        assert np.array_equal(new, old)
        assert type(new) is not np.ndarray or new.flags.writeable


def test_random_states_go_on_where_they_were():
    key, legacy = jax.random.key(3), np.random.RandomState(3)
    loaded = round_trip({"key": key, "legacy": legacy.get_state()}, {"key": 0, "legacy": 0})
    other = np.random.RandomState()
    other.set_state(loaded["legacy"])
    assert other.rand() == legacy.rand()
    assert jax.random.uniform(loaded["key"]) == jax.random.uniform(key)


def test_arrays_that_fit_are_filled_in_place():
    mean, shared = np.zeros(3), np.zeros(2)
    saved = {
        "rms": {"mean": np.ones(3)},
        "a": np.ones(2),
        "b": np.full(2, 2.0),
        "c": np.ones(1) / 2,
    }
    into = round_trip(
        saved, {"rms": {"mean": mean}, "a": shared, "b": shared, "c": np.zeros(1, int)}
    )
    assert into["rms"]["mean"] is mean
    found = [array.tolist() for array in (mean, into["a"], into["b"], into["c"], shared)]
    assert found == [[1, 1, 1], [1, 1], [2, 2], [0.5], [0, 0]]


def test_arrays_inside_a_state_dict_and_as_keys():
    class Normaliser(torch.nn.BatchNorm1d):
        mean = None

        def get_extra_state(self):
            return {"mean": self.mean}

        def set_extra_state(self, state):
            self.mean = state["mean"]

    def agent(rate):
        net = Normaliser(1)
        return {"net": net, "optimizer": torch.optim.Adam(net.parameters(), rate), "q": {}}

    saved = agent(np.float64(0.5))
    saved["net"].mean = np.ones(2)
    saved["q"] = collections.defaultdict(int, {(np.int64(1), 2): np.ones(1)})
    loaded = round_trip(saved, agent(0.1))
    assert loaded["net"].mean.tolist() == [1, 1]
    assert (loaded["optimizer"].param_groups[0]["lr"], loaded["q"][1, 2]) == (0.5, 1)
    assert type(saved["net"].mean) is np.ndarray


def test_an_array_of_objects_is_refused():
    with rllog.set_adapter("csv", "run") as run:
        with pytest.raises(TypeError, match="tolist"):
            run.save_model({"a": np.array([None])}, 1)
        assert run.load_model({}) is None


@pytest.mark.extra
def test_an_episode_with_an_unreadable_step_has_no_return():
    import gymnasium

    from rllog.integrations.gymnasium import log_episodes

    class Garbled(gymnasium.Env):
        endings = iter([False, np.zeros(2), True, True])

        def step(self, action):
            return 0, 1.0, next(self.endings), False, {}

    with rllog.set_adapter("csv", "run") as run:
        env = log_episodes(Garbled(), run)
        for _ in range(4):
            env.step(0)
    returns = rllog.read_run(run.log_dir).scalars("episode/return").values
    np.testing.assert_array_equal(returns, [np.nan, 1])
