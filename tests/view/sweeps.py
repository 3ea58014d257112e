"""Small sweeps to look at."""

from itertools import product
from pathlib import Path

import numpy as np

import rllog

SPEEDS = {"ppo": 2.0, "sac": 5.0}
ENVS, SEEDS, POINTS = ("Ant", "Hopper"), range(3), 2000
SPIKY, SPIKE_STEP = "Ant/ppo/1", 12_340
HOSTILE = "=<img src=x onerror=\"window.hacked=1\">$$\\alpha$$ '; touch hacked; '"


def write_sweep(folder):
    """Two algorithms on two tasks. Each seed's episodes end at other steps, and one has a spike."""
    for number, (env, algo, seed) in enumerate(product(ENVS, SPEEDS, SEEDS)):
        random, name = np.random.default_rng(number), f"{env}/{algo}/{seed}"
        steps, done = 10 * np.arange(1, POINTS + 1), np.linspace(0, 1, POINTS)
        skill = 100 * (1 - np.exp(-SPEEDS[algo] * done)) + 3 * seed
        loss = np.exp(0.1 * random.normal(size=POINTS) - done)
        loss[steps == SPIKE_STEP] += 500 * (name == SPIKY)
        with rllog.set_adapter("csv", name, log_dir=folder, total_steps=steps[-1]) as run:
            run.log_hparams({"algo": algo, "env": env, "seed": seed, "key_of_all": "same"})
            run.log_metrics({"train/loss": loss}, steps)
            noisy = skill + 5 * random.normal(size=POINTS)
            run.log_metrics({"train/return": noisy}, steps - random.integers(9, size=POINTS))
            run.log_metrics({"eval/return": noisy[99::100]}, steps[99::100])
            for step in (10_000, 20_000) if env == "Ant" else ():
                run.log_image("eval/frame", np.full((8, step // 1000, 3), 0.1 * seed), step)
                run.log_text("eval/remark", f"{name} at {step}", step)
                run.log_histogram("weights", random.normal(0, step / 10_000, 500), step)
                if seed == 0:
                    run.log_video("eval/video", random.random((6, 16, 16, 3)), step, fps=3)
    return Path(folder)


def write_run(name, hparams=None, steps=range(30), value=lambda step: step, **options):
    with rllog.set_adapter("csv", name, **options) as run:
        if hparams:
            run.log_hparams(hparams)
        for step in steps:
            run.log_scalar("return", value(step), step)
    return run.log_dir
