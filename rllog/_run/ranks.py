"""Finding out which rank of a distributed job this process is."""

import os
import sys
from typing import Any

from .._inputs.scalars import to_step

# The variables in which each scheduler gives a task's number, and how many tasks there are.
_SCHEDULERS = (
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    ("MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE"),
    ("PMIX_RANK", "PMIX_SIZE"),
    ("SLURM_PROCID", "SLURM_NTASKS"),
)


def find_rank(given: Any) -> str | None:
    """The rank as it stands in a folder's name, or None outside distributed training."""
    if given is not None:
        if (number := to_step(given, "rank")) < 0:
            raise ValueError(f"rank is {number}. Pass 0 or more, or None.")
        return str(number)
    launched, joined = _from_launcher(), _from_framework()
    # Where both agree on who writes, the launcher's name is kept: it is also known before the
    # process group is, so a run is found again wherever the script opens it.
    return launched if joined is None or (launched not in (None, "0") and joined != "0") else joined


def _from_framework() -> str | None:
    torch = sys.modules.get("torch.distributed")
    if torch and torch.is_available() and torch.is_initialized() and torch.get_world_size() > 1:
        return str(torch.get_rank())
    # `jax.process_index()` would start JAX's backends, and take the GPU's memory.
    jax = getattr(sys.modules.get("jax._src.distributed"), "global_state", None)
    if jax and jax.client and jax.num_processes > 1:
        return str(jax.process_id)
    return None


def _from_launcher() -> str | None:
    environment = os.environ
    # Without it, numbered tasks are independent of each other, with a seed each.
    if (world := environment.get("WORLD_SIZE")) is None:
        return None
    if "RANK" in environment:
        return environment["RANK"]
    # Lightning's own launcher sets no RANK.
    node, local = environment.get("NODE_RANK"), environment.get("LOCAL_RANK")
    if node not in (None, "0"):
        return f"{node}_{local or 0}"
    task = _from_scheduler(world)
    if task not in (None, "0"):
        return task
    return local or task or node


def _from_scheduler(world: str) -> str | None:
    """A task's number is its rank only if all the tasks make up the one world."""
    for number, size in _SCHEDULERS:
        task = os.environ.get(number, "")
        in_world = task.isdecimal() and world.isdecimal() and int(task) < int(world)
        if in_world and os.environ.get(size, world) == world:
            return task
    return None
