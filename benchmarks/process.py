"""Whole processes: how they start, and what they lose when they are killed."""

import compileall
import random
import subprocess
import sys
import time

import rllog

from .common import check_scalars

STARTS = {
    "rllog": "import rllog\nwith rllog.set_adapter('tensorboard', 'run') as run:\n"
    "    run.log_scalar('a', 1)",
    "import torch's": "from torch.utils.tensorboard import SummaryWriter",
}
FLOOD = """
import itertools, sys, rllog
run = rllog.set_adapter("tensorboard", sys.argv[1])
print(flush=True)
for step in itertools.count():
    run.log_scalar("a", step / 7, step)
"""


def start(side: str, count: int) -> dict[str, float]:
    compileall.compile_dir(rllog.__path__[0], quiet=1)  # As pip has done for torch.
    source = STARTS[side] + "\nfrom benchmarks.common import *; print(peak_megabytes())"
    begin = time.perf_counter()
    peak = float(subprocess.check_output([sys.executable, "-c", source]))
    seconds = time.perf_counter() - begin
    if side == "rllog":
        check_scalars(count)
    return {"s": seconds, "MB": peak}


def sigkill(side: str, count: int) -> dict[str, float]:
    """The longest time, over `count` kills, from the last stored point to the kill."""
    losses = []
    for index in range(count):
        with subprocess.Popen(
            [sys.executable, "-c", FLOOD, str(index)], stdout=subprocess.PIPE
        ) as owner:
            owner.stdout.readline()
            time.sleep(0.5 + random.Random(index).random())
            killed = time.time()
            owner.kill()
        run = rllog.read_run(f"logs/{index}")
        copies = [run, rllog.read_run(next(run.path.glob("*tfevents*")))]
        losses += [killed - copy.scalars("a").wall_times[-1] for copy in copies]
    return {"s": max(losses)}
