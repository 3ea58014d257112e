"""Stable-Baselines3's PPO."""

from stable_baselines3 import PPO

import rllog
from rllog.integrations.sb3 import attach

with rllog.set_adapter("tensorboard", "sb3") as logger:
    model = PPO("MlpPolicy", "CartPole-v1", n_steps=256, n_epochs=2, seed=0)
    attach(model, logger)
    model.learn(1024)
