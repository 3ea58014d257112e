"""Whether a requeued job has anything left to do."""

import os
from pathlib import Path
from typing import Any

from .._disk.layout import checkpoint_steps
from .._inputs.scalars import to_step


def training_done(run_dir: str | os.PathLike[str], total_steps: Any) -> bool:
    """Tell whether a run has trained far enough, so that a restarted job can exit at once.

    Args:
        run_dir: The run's folder, such as "logs/ppo". It need not exist.
        total_steps: The step at which training is complete.

    Returns:
        Whether `save_model` has left a checkpoint at or past that step. No checkpoint is loaded.
    """
    goal = to_step(total_steps, "total_steps")
    return any(step >= goal for step in checkpoint_steps(Path(run_dir).expanduser()))
