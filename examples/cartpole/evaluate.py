"""Test each run's best checkpoint on new episodes, and add the result to the run.

python examples/cartpole/evaluate.py sweep
"""

import sys

import gymnasium as gym
import numpy as np
import torch
from train import make_policy, play

import rllog

EPISODES = 20


def main(folder: str) -> None:
    torch.set_num_threads(1)
    env = gym.make("CartPole-v1")
    for run in rllog.read_runs(folder):
        policy = make_policy(run.hparams["hidden"])
        torch.manual_seed(12345)
        env.reset(seed=12345)
        with rllog.amend(run.path) as log:
            step = log.load_model({"policy": policy}, "best")
            test_return = np.mean([len(play(env, policy)[1]) for _ in range(EPISODES)])
            log.log_scalar("test/return", test_return, step)
        print(f"{run.name}: {test_return:.0f}, with the checkpoint of step {step:,}")


if __name__ == "__main__":
    main(*sys.argv[1:])
