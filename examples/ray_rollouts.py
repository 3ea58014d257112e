"""Several Ray actors log their episodes to one run. They need no shared file system."""

import os

# Usage statistics off, and the cluster on 127.0.0.1. Ray reads these on import.
os.environ.update(RAY_USAGE_STATS_ENABLED="0", RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0")

import gymnasium as gym
import ray

import rllog
from rllog.integrations.gymnasium import log_episodes
from rllog.integrations.ray import share


@ray.remote(num_cpus=0.5)
class Rollouts:
    def __init__(self, logger: rllog.Logger, seed: int) -> None:
        self.env = log_episodes(gym.make("CartPole-v1"), logger)
        self.env.reset(seed=seed)

    def play(self, episodes: int) -> None:
        for _ in range(episodes):
            self.env.reset()
            while not any(self.env.step(self.env.action_space.sample())[2:4]):
                pass


if __name__ == "__main__":
    ray.init("local", num_cpus=2, include_dashboard=False)
    with rllog.set_adapter("tensorboard", "ray") as logger:
        handle = share(logger)
        actors = [Rollouts.remote(handle, seed) for seed in range(3)]
        ray.get([actor.play.remote(20) for actor in actors])
    print(f"The run is in {logger.log_dir}")
