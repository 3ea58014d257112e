"""REINFORCE on CartPole.

python examples/cartpole/train.py logger=csv lr=0.003
python examples/cartpole/train.py resume=true
python examples/cartpole/train.py --multirun lr=0.002,0.01 seed=0,1,2
"""

import os
import shlex
import sys
from pathlib import Path

import gymnasium as gym
import hydra
import numpy as np
import torch
from omegaconf import DictConfig
from torch import nn

import rllog


def make_policy(hidden: int) -> nn.Module:
    return nn.Sequential(nn.Linear(4, hidden), nn.Tanh(), nn.Linear(hidden, 2))


def play(env: gym.Env, policy: nn.Module, frames: list | None = None) -> tuple[list, list]:
    """One episode's observations and actions. Each step earns a reward of 1."""
    observation, _ = env.reset()
    observations, actions, over = [], [], False
    while not over:
        with torch.no_grad():
            action = int(torch.multinomial(policy(torch.as_tensor(observation)).softmax(-1), 1))
        observations.append(observation)
        actions.append(action)
        observation, _, terminated, truncated, _ = env.step(action)
        over = terminated or truncated
        if frames is not None:
            frames.append(env.render()[::2, ::2])
    return observations, actions


def learn(
    policy: nn.Module, optimizer: torch.optim.Optimizer, episodes: list, gamma: float
) -> dict:
    observations = torch.as_tensor(np.concatenate([seen for seen, _ in episodes]))
    actions = torch.as_tensor(np.concatenate([done for _, done in episodes]))
    steps_left = torch.cat([torch.arange(len(done), 0, -1) for _, done in episodes])
    returns = (1 - gamma**steps_left) / (1 - gamma)
    advantages = (returns - returns.mean()) / (returns.std() + 1e-8)
    choices = torch.distributions.Categorical(logits=policy(observations))
    loss = -(choices.log_prob(actions) * advantages).mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    return {"loss": loss, "entropy": choices.entropy().mean()}


def train(cfg: DictConfig, logger: rllog.Run) -> None:
    torch.manual_seed(cfg.seed)
    policy = make_policy(cfg.hidden)
    optimizer = torch.optim.Adam(policy.parameters(), cfg.lr)
    agent = {"policy": policy, "optimizer": optimizer}

    step = logger.load_model(agent) or 0  # When training goes on, the log goes back to it too.
    logger.log_hparams({key: cfg[key] for key in cfg if key not in ("logger", "resume")})
    env = gym.make("CartPole-v1", render_mode="rgb_array")
    env.reset(seed=cfg.seed + step)

    while step < cfg.total_steps:
        episodes, lengths = [], []
        while sum(lengths) < cfg.batch_steps:
            episodes.append(play(env, policy))
            lengths.append(len(episodes[-1][1]))
            logger.log_series("train/return", lengths[-1:], durations=lengths[-1:])
        step += sum(lengths)
        logger.log_metrics({"train": learn(policy, optimizer, episodes, cfg.gamma)}, step)
        logger.log_histogram("policy/weights", policy[0].weight, step)
        if step >= cfg.total_steps:
            frames = []
            play(env, policy, frames)
            logger.log_video("eval/rollout", frames, step, fps=50)
        # The episodes that it has just learnt from stand in for an evaluation.
        logger.save_model(agent, step, keep=2, score=np.mean(lengths))


def how_to_view(cfg: DictConfig, folder: Path) -> str:
    viewer = shlex.join([str(Path(sys.executable).with_name("rllog")), "view", str(folder.parent)])
    if cfg.logger.adapter == "visdom":
        address = f"http://{cfg.logger.host}:{cfg.logger.port}/env/{cfg.logger.environment}"
        return f"open {address}, or run {viewer}"
    return viewer


@hydra.main(config_path=".", config_name="config", version_base="1.3")
def main(cfg: DictConfig) -> None:
    torch.set_num_threads(1)
    os.environ.setdefault("SDL_VIDEODRIVER", "dummy")  # Rendering needs no screen.
    with rllog.from_config(cfg.logger) as logger:
        train(cfg, logger)
    returns = rllog.read_run(logger.log_dir).scalars("train/return").values
    print(
        f"Mean return: {returns[:10].mean():.0f} at first, {returns[-10:].mean():.0f} at the end."
    )
    print(f"The run is in {logger.log_dir}\nTo view it: {how_to_view(cfg, logger.log_dir)}")


if __name__ == "__main__":
    main()
