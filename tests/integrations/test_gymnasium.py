import itertools

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.vector import AutoresetMode
from helpers import both_scalars, python

import rllog
from rllog.integrations.gymnasium import log_episodes
from rllog.testing import MemoryLogger

pytestmark = pytest.mark.extra

FRAME = np.full((6, 8, 3), 200, np.uint8)


def check_episodes(series, returns):
    """CartPole's return is its length."""
    steps, logged = zip(*series["episode/return"])
    assert sorted(logged) == sorted(returns)
    assert list(steps) == list(np.cumsum(logged) - 1)
    assert series["episode/length"] == series["episode/return"]


def test_a_single_environment():
    memory = MemoryLogger()
    env = gym.make("CartPole-v1", render_mode="rgb_array")
    env = gym.wrappers.RecordEpisodeStatistics(log_episodes(env, memory, video_every=3))
    for seed in range(5):
        env.reset(seed=seed)
        while not any((result := env.step(seed % 2))[2:4]):
            pass
    assert list(result[4]) == ["episode"]
    check_episodes(memory.scalars, env.return_queue)
    filmed = [(step, length + 1) for step, length in memory.scalars["episode/length"][::3]]
    assert [(step, len(frames)) for step, frames in memory.videos["episode/video"]] == filmed


@pytest.mark.parametrize("mode", [AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP])
def test_a_vector_environment(mode):
    memory = MemoryLogger()
    envs = gym.make_vec("CartPole-v1", 3, "sync", {"autoreset_mode": mode}, render_mode="rgb_array")
    envs = gym.wrappers.vector.RecordEpisodeStatistics(
        log_episodes(envs, memory.with_prefix("x"), 2)
    )
    envs.reset(seed=0)
    infos = [envs.step(np.ones(3, int))[4] for _ in range(60)]
    check_episodes({name[2:]: data for name, data in memory.scalars.items()}, envs.return_queue)
    first = [info["episode"]["l"][0] for info in infos if info.get("_episode", [False])[0]]
    frames = [length + (mode is AutoresetMode.NEXT_STEP) for length in first[::2]]
    assert [len(video) for _, video in memory.videos["x/episode/video"]] == frames


@pytest.mark.parametrize("context", ["fork", "spawn"])
def test_inside_async_vector_env(context):
    with rllog.set_adapter("tensorboard", "run") as run:
        makers = [lambda: log_episodes(gym.make("CartPole-v1"), run)] * 3
        envs = gym.vector.AsyncVectorEnv(makers, context=context)
        envs = gym.wrappers.vector.RecordEpisodeStatistics(envs, 1000)
        envs.reset(seed=0)
        for _ in range(300):
            envs.step(np.ones(3, int))
        envs.close()
    check_episodes(both_scalars(run.log_dir), envs.return_queue)


def test_videos_need_a_render_mode():
    with pytest.raises(ValueError, match="rgb_array"):
        log_episodes(gym.make("CartPole-v1"), MemoryLogger(), video_every=1)


def test_partial_resets():
    memory, lengths, running = MemoryLogger(), [], np.zeros(2, int)
    mode = {"autoreset_mode": AutoresetMode.DISABLED}
    envs = log_episodes(gym.make_vec("CartPole-v1", 2, "sync", mode), memory)
    envs.reset(seed=0)
    for step in range(200):
        ended = envs.step(np.array([1, step % 2]))[2]
        running += 1
        if ended.any():
            lengths += running[ended].tolist()
            running[ended] = 0
            envs.reset(options={"reset_mask": ended})
    assert max(lengths) > 15
    check_episodes(memory.scalars, lengths)


def test_it_is_a_well_behaved_wrapper():
    memory = MemoryLogger()
    env = log_episodes(gym.wrappers.RecordEpisodeStatistics(gym.make("CartPole-v1"), 77), memory)
    assert env.get_wrapper_attr("return_queue").maxlen == 77
    twin = gym.make(env.spec)
    twin.reset(seed=0)
    while not twin.step(0)[2]:
        pass
    check_episodes(memory.scalars, twin.get_wrapper_attr("return_queue"))


class Scripted(gym.Env):
    """Episodes of three steps, with the rewards and frames that it is given, in turn."""

    observation_space = action_space = gym.spaces.Discrete(1)
    render_mode = "rgb_array"

    def __init__(self, rewards=(1.0,), frames=(FRAME,), fps=10):
        self.metadata = {"render_modes": ["rgb_array"], "render_fps": fps}
        self.rewards, self.frames = itertools.cycle(rewards), itertools.cycle(frames)

    def reset(self, *, seed=None, options=None):
        self.steps = 0
        return 0, {}

    def step(self, action):
        self.steps += 1
        return 0, next(self.rewards), self.steps == 3, False, {}

    def render(self):
        if isinstance(frame := next(self.frames), Exception):
            raise frame
        return frame


def play(env, logger, video_every=None):
    env = log_episodes(env, logger, video_every)
    for _ in range(2):
        env.reset()
        assert [env.step(0)[2] for _ in range(3)] == [False, False, True]
    return logger


@pytest.mark.parametrize(
    ("rewards", "returns"),
    [
        ([np.ones(1)], {"return": 3}),
        ([np.int8(100)], {"return": 300}),
        ([np.array([1.0, -2.0])], {"return/0": 3, "return/1": -6}),
        ([0, [1, 2], 0.0], {"return/0": 1, "return/1": 2}),
    ],
)
def test_forms_of_reward(warned, rewards, returns):
    memory = play(Scripted(rewards), MemoryLogger(), video_every=1)
    totals = returns | {"length": 3}
    assert memory.scalars == {f"episode/{name}": [(2, x), (5, x)] for name, x in totals.items()}
    assert [step for step, _ in memory.videos["episode/video"]] == [2, 5]
    assert not warned


@pytest.mark.parametrize("reward", [None, {"a": 1}, "1", 10**400, [1, 2], []])
def test_a_reward_that_can_not_be_added_makes_the_return_nan(warned, reward):
    memory = play(Scripted([1.0, reward, 1.0]), MemoryLogger())
    assert np.isnan([value for _, value in memory.scalars["episode/return"]]).tolist() == [True] * 2
    assert memory.scalars["episode/length"] == [(2, 3), (5, 3)]
    assert ["NaN" in message for message in warned] == [True]


@pytest.mark.parametrize(
    ("other", "kept", "warning"),
    [
        (None, 2, "left out"),
        (RuntimeError("no display"), 2, "no display"),
        (FRAME[..., 0], 4, None),
        (FRAME / 255, 4, None),
        (FRAME.repeat(2, 0), 4, "scaled"),
    ],
)
def test_odd_frames(warned, other, kept, warning):
    memory = play(Scripted(frames=[FRAME, other]), MemoryLogger(), video_every=1)
    videos = [video for _, video in memory.videos["episode/video"]]
    assert np.array_equal(videos, [[FRAME] * kept] * 2)
    assert [warning in message for message in warned] == ([True] if warning else [])


def test_a_frame_rate_of_zero(warned):
    memory = play(Scripted(fps=0), MemoryLogger(), video_every=1)
    assert len(memory.videos["episode/video"]) == 2
    assert ["render_fps" in message for message in warned] == [True]


def test_a_closed_run(warned):
    with rllog.set_adapter("csv", "run") as run:
        pass
    play(Scripted(), run)
    assert ["is closed" in message for message in warned] == [True]


@pytest.mark.parametrize("inside", [True, False])
def test_autoreset(inside):
    memory, autoreset = MemoryLogger(), gym.wrappers.Autoreset
    if inside:
        env = log_episodes(gym.Wrapper(autoreset(Scripted())), memory, 1)
    else:
        env = autoreset(log_episodes(Scripted(), memory, 1))
    env.reset()
    for _ in range(12):
        env.step(0)
    check_episodes(memory.scalars, [3, 3, 3])
    assert [len(video) for _, video in memory.videos["episode/video"]] == [4, 4, 4]


def test_the_autoreset_mode_is_not_taken_from_another_environment():
    memory = MemoryLogger()
    envs = gym.vector.SyncVectorEnv([Scripted], autoreset_mode=AutoresetMode.SAME_STEP)
    envs.metadata["autoreset_mode"] = AutoresetMode.NEXT_STEP
    envs = log_episodes(envs, memory)
    envs.reset()
    for _ in range(9):
        envs.step(np.zeros(1, int))
    check_episodes(memory.scalars, [3, 3, 3])


@pytest.mark.parametrize("objectives", [1, 2])
def test_vector_rewards_and_no_frames_in_a_vector_environment(warned, objectives):
    class Columns(gym.vector.VectorRewardWrapper):
        def rewards(self, rewards):
            return rewards[:, None].repeat(objectives, 1)

    memory = MemoryLogger()
    envs = gym.vector.SyncVectorEnv([lambda: Scripted(frames=[None])] * 2)
    envs = log_episodes(Columns(envs), memory, 1)
    envs.reset()
    for _ in range(8):
        envs.step(np.zeros(2, int))
    assert list(memory.scalars.values()) == [[(2, 3), (5, 3), (8, 3), (11, 3)]] * (objectives + 1)
    assert ["left out" in message for message in warned] == [True]


def test_an_old_gymnasium_gets_a_message():
    source = "import gymnasium as g; g.__version__ = '0.29.1'; import rllog.integrations.gymnasium"
    assert (
        "needs Gymnasium 1.0 or later, and this is 0.29.1" in python("-c", source, status=1).stderr
    )


class Simulator(gym.Env):
    """Two members with episodes of 3 and 5 steps, in tensors that are changed in place."""

    num_envs, render_mode = 2, "rgb_array"

    def __init__(self, picture=FRAME):
        self.age, self.picture = torch.zeros(2), picture

    def reset(self, *, seed=None, options=None):
        self.age[(options or {}).get("env_idx", slice(None))] = 0
        return self.age, {}

    def step(self, action):
        self.age += 1
        ended = self.age >= torch.tensor([3, 5])
        self.age[ended] = 0
        return self.age, torch.tensor([1.0, 2.0]), ended, torch.zeros(2, dtype=bool), {}

    def render(self):
        return self.picture


@pytest.mark.parametrize("picture", [FRAME, torch.tensor(np.stack([FRAME, 0 * FRAME]))])
def test_a_simulator_that_steps_a_batch_as_one_env(picture, warned):
    env = log_episodes(gym.Wrapper(Simulator(picture)), memory := MemoryLogger(), video_every=2)
    env.reset()
    for _ in range(10):
        env.step(None)
    assert isinstance(env, gym.Env) and env.num_envs == 2
    assert memory.scalars["episode/return"] == [(2, 3), (7, 10), (10, 3), (13, 3), (18, 10)]
    assert [clip.shape for _, clip in memory.videos["episode/video"]] == [(3, 6, 8, 3)] * 2
    assert (memory.videos["episode/video"][0][1].min(), warned) == (200, [])


def test_a_simulator_that_resets_some_of_its_members():
    env = log_episodes(Simulator(), memory := MemoryLogger())
    env.reset()
    env.step(None)
    env.reset(options={"env_idx": torch.tensor([0])})
    for _ in range(4):
        env.step(None)
    assert [length for _, length in memory.scalars["episode/length"]] == [3, 5]
