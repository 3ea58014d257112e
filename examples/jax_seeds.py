"""Trains several seeds in one `vmap`, with a run for each. Kill it and start it again at any time.

A puck has to slide to the origin and stay there. The policy learns by REINFORCE.

    python examples/jax_seeds.py
    rllog plot logs/puck return
"""

import argparse
import json
import os
from contextlib import ExitStack
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

import rllog

EPISODES, HORIZON, NOISE = 64, 30, 0.5
STEPS_PER_UPDATE = EPISODES * HORIZON


class Agent(NamedTuple):
    """All that training needs to go on: a linear policy, and the random state."""

    weights: jax.Array
    key: jax.Array


def new_agent(seed):
    return Agent(jnp.zeros((4, 2)), jax.random.PRNGKey(seed))


def play(weights, start, noises):
    """One episode. A state is the puck's position and velocity, and an action pushes it."""

    def step(state, noise):
        action = state @ weights + NOISE * noise
        velocity = 0.95 * state[2:] + 0.2 * jnp.clip(action, -1, 1)
        position = jnp.clip(state[:2] + 0.2 * velocity, -2, 2)
        return jnp.concatenate([position, velocity]), (state, action, -jnp.linalg.norm(position))

    return jax.lax.scan(step, jnp.concatenate([start, jnp.zeros(2)]), noises)[1]


def update(agent, lr):
    key, now = jax.random.split(agent.key)
    draws = jax.random.normal(now, (EPISODES, 1 + HORIZON, 2))
    starts, noises = jnp.tanh(draws[:, 0]), draws[:, 1:]
    states, actions, rewards = jax.vmap(play, (None, 0, 0))(agent.weights, starts, noises)
    to_go = jnp.cumsum(rewards[:, ::-1], axis=1)[:, ::-1]
    advantages = (to_go - to_go.mean(0)) / (to_go.std(0) + 1e-8)

    def objective(weights):
        log_probs = -0.5 * jnp.square((actions - states @ weights) / NOISE).sum(-1)
        return (log_probs * advantages).mean()

    gradient = jax.grad(objective)(agent.weights)
    metrics = {
        "return": rewards.sum(1).mean(),
        "final_distance": -rewards[:, -1].mean(),
        "policy": {"gradient_norm": jnp.linalg.norm(gradient)},
    }
    return Agent(agent.weights + lr * gradient, key), metrics


def save(path, agents, done, runs):
    """The logs' states go into the same file as the agents, so that the two can't disagree."""
    logs = json.dumps([run.state_dict() for run in runs])
    partial = path.with_name("partial.npz")
    np.savez(partial, done=done, logs=logs, **agents._asdict())
    os.replace(partial, path)


def restore(path, runs):
    """The agents and the number of updates done. The logs go back to that moment."""
    if not path.exists():
        for run in runs:
            run.rewind(-1)  # An attempt may have died before its first checkpoint.
        return jax.jit(jax.vmap(new_agent))(np.arange(len(runs))), 0
    with np.load(path) as saved:
        states = json.loads(saved["logs"].item())
        if len(states) != len(runs):
            raise SystemExit(f"{path} has {len(states)} seeds. Pass that many, or another --name.")
        for run, state in zip(runs, states):
            run.load_state_dict(state)
        return Agent(saved["weights"], saved["key"]), int(saved["done"])


def train(args, runs):
    def log_live(seed, number, metrics):
        runs[int(seed)].log_metrics(metrics, step=int(number) * STEPS_PER_UPDATE)

    def train_one_seed(agent, seed, numbers):
        def step(agent, number):
            agent, metrics = update(agent, args.lr)
            if args.live:
                jax.debug.callback(log_live, seed, number, metrics, ordered=True)
            return agent, metrics

        return jax.lax.scan(step, agent, numbers)

    train_all_seeds = jax.jit(jax.vmap(train_one_seed, (0, 0, None)))
    checkpoint = runs[0].log_dir.parent / "checkpoint.npz"
    agents, done = restore(checkpoint, runs)
    while done < args.updates:
        numbers = np.arange(done, min(done + args.save_every, args.updates)) + 1
        agents, metrics = train_all_seeds(agents, np.arange(args.seeds), numbers)
        if args.live:
            jax.effects_barrier()  # The callbacks must be done before a log's state is taken.
        else:
            metrics = jax.device_get(metrics)  # Each is of shape (seeds, updates).
            for seed, run in enumerate(runs):
                of_seed = jax.tree.map(lambda values, seed=seed: values[seed], metrics)
                run.log_metrics(of_seed, step=numbers * STEPS_PER_UPDATE)
        done = int(numbers[-1])
        save(checkpoint, agents, done, runs)
        print(f"update {done}: returns", *(f"{last:.1f}" for last in metrics["return"][:, -1]))


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--name", default="puck")
    parser.add_argument("--seeds", type=int, default=4)
    parser.add_argument("--updates", type=int, default=100)
    parser.add_argument("--save-every", type=int, default=25)
    parser.add_argument("--lr", type=float, default=0.4)
    parser.add_argument("--live", action="store_true", help="log from inside the compiled loop")
    args = parser.parse_args()
    with ExitStack() as stack:
        runs = [
            stack.enter_context(
                rllog.set_adapter("tensorboard", f"{args.name}/seed{seed}", resume=True)
            )
            for seed in range(args.seeds)
        ]
        for seed, run in enumerate(runs):
            run.log_hparams({"seed": seed, "lr": args.lr})
        train(args, runs)


if __name__ == "__main__":
    main()
