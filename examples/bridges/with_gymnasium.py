"""Episode returns and videos from environments in four processes."""

import gymnasium as gym

import rllog
from rllog.integrations.gymnasium import log_episodes

if __name__ == "__main__":
    with rllog.set_adapter("tensorboard", "gymnasium") as logger:
        envs = gym.make_vec("CartPole-v1", 4, "async", render_mode="rgb_array")
        envs = log_episodes(envs, logger, video_every=10)
        envs.reset(seed=0)
        for _ in range(300):
            envs.step(envs.action_space.sample())
        envs.close()
