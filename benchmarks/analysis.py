"""Comparing long runs, and a report on a benchmark the size of Atari 100k."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from time import perf_counter, process_time

import numpy as np

import rllog
from rllog.cli import main

METHODS, SEEDS, STEPS, EPISODES = ("dreamer", "ppo"), 5, 1_000_000, 2000


@contextmanager
def timed() -> Iterator[dict[str, float]]:
    figures: dict[str, float] = {}
    wall, cpu = perf_counter(), process_time()
    yield figures
    figures.update({"s": perf_counter() - wall, "CPU s": process_time() - cpu})


def compare(side: str, steps: int) -> dict[str, float]:
    """10 runs that are already read, with the default band."""
    import pandas  # noqa: F401

    random = np.random.default_rng(0)
    for seed in range(10):
        with rllog.set_adapter("csv", f"seed{seed}") as run:
            run.log_series("return", random.random(steps))
    runs = rllog.read_runs("logs")
    with timed() as figures:
        table = rllog.compare(runs, "return")
    assert len(table) == steps and (table.low < table.high).all()
    return figures


def report(side: str, count: int) -> dict[str, float]:
    """The whole command, with its imports. A run has 2,000 episodes, and 5 names as often."""
    random = np.random.default_rng(0)
    for task in range(count // (len(METHODS) * SEEDS)):
        for method in METHODS:
            top = 10 ** (1 + task % 4) * random.uniform(0.5, 2)
            for seed in range(SEEDS):
                learnt = 1 - np.exp(-np.linspace(0, random.uniform(1, 4), EPISODES))
                lengths = random.multinomial(STEPS, random.dirichlet(np.full(EPISODES, 9)))
                with rllog.set_adapter("csv", f"task{task}/{method}/{seed}") as run:
                    run.log_hparams({"algo": method, "env": f"task{task:02}", "seed": seed})
                    run.log_series("return", top * random.normal(learnt, 0.2), lengths)
                    for name in ("length", "loss", "entropy", "lr"):
                        run.log_series(name, random.random(EPISODES), lengths)
    sys.argv[1:] = ["report", "logs", "return", "--by", "algo", "--task", "env", "-o", "paper"]
    with timed() as figures, suppress(SystemExit):
        main()
    assert f"{count} of {count} runs have a score" in Path("paper/index.html").read_text()
    assert len(list(Path("paper").glob("*.pdf"))) == 5  # Runs logged at once have no time axis.
    return figures
