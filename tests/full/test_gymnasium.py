import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode
from helpers import both_scalars

import rllog
from rllog.integrations.gymnasium import log_episodes
from rllog.testing import MemoryLogger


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
