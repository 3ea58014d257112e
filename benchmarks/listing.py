"""`rllog ls` on four runs, from the start of its process to the end."""

import json
import subprocess
import sys
from time import perf_counter

import rllog

from .scalars import NAMES

_RUNS = 4


def ls(side: str, count: int) -> dict[str, float]:
    """The side "empty runs" has no rows, and the other `count` in each run."""
    steps = 0 if side == "empty runs" else count // len(NAMES)
    for seed in range(_RUNS):
        with rllog.set_adapter("csv", f"seed{seed}") as run:
            run.log_hparams({"seed": seed})
            for step in range(steps):
                run.log_metrics(dict.fromkeys(NAMES, step / 7), step)
    command = [sys.executable, "-c", "from rllog.cli import main; main()", "ls", "logs", "--json"]
    start = perf_counter()
    output = subprocess.run(command, capture_output=True, check=True).stdout
    seconds = perf_counter() - start
    last_values = dict.fromkeys(NAMES, (steps - 1) / 7) if steps else {}
    assert [run["metrics"] for run in json.loads(output)] == [last_values] * _RUNS
    return {"s": seconds}
