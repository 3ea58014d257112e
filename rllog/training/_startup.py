"""What a job reads as it starts: its parameters, and whether it has anything left to do."""

import inspect
import os
import runpy
from pathlib import Path
from typing import Any

from .._bucket.copies import with_checkpoints
from .._bucket.places import folder_to_write
from .._config.files import SUFFIXES, read_config_file
from .._inputs.scalars import to_step
from .._store.checkpoints import saved_checkpoints
from .._support.messages import shorten, warn


def load_params(path: str | os.PathLike[str]) -> dict[str, Any]:
    """Read a file of hyperparameters into a dict.

    Of a `.py` file, names that start with `_` are left out, as is what it imports or defines with
    `def` or `class`.

    YAML is read as Hydra reads it, so `3e-4` is a number, and resolvers such as `${oc.env:HOME}`
    run. The `!!python/...` tags that `yaml.dump` writes are understood without importing or running
    anything: a tuple, slice, path or NumPy number gives that value, an object gives a dict, and a
    class or function gives its name. Any other tag that calls something is an error.

    Args:
        path: A `.py`, JSON, YAML or TOML file. A `.py` file is executed, so load only one that you
            trust; its variables are the parameters. YAML may hold tuples, and `${...}` as in Hydra.
            A `${...}` that can't be resolved keeps its text, with a warning.

    Returns:
        A nested dict, which `log_hparams` takes.
    """
    file = Path(path).expanduser()
    if file.suffix.lower() in SUFFIXES:
        unresolved: list[str] = []
        params = read_config_file(file, unresolved)
        if unresolved:
            keys = ", ".join(shorten(key, 80) for key in unresolved[:10])
            more = f" and {len(unresolved) - 10:,} more" if len(unresolved) > 10 else ""
            warn(f"rllog: {file}: ${{...}} can't be resolved, and stays text, in {keys}{more}.")
        return params
    if file.suffix.lower() != ".py":
        raise ValueError(f"{file}: the name must end in one of .py, {', '.join(SUFFIXES)}.")
    names = runpy.run_path(str(file))
    return {name: value for name, value in names.items() if _is_parameter(name, value)}


def _is_parameter(name: str, value: Any) -> bool:
    """Whether a variable is a parameter: `activation = ReLU`, but no import, `def` or `class`."""
    if name.startswith("_") or inspect.ismodule(value) or type(value).__module__ == "__future__":
        return False
    return getattr(value, "__name__", None) != name


def training_done(run_dir: str | os.PathLike[str], total_steps: Any) -> bool:
    """Tell whether a run has trained far enough, so that a restarted job can exit at once.

    Args:
        run_dir: The run's folder, such as "logs/ppo", or its URL. It need not exist.
        total_steps: The step at which training is complete.

    Returns:
        Whether the checkpoint that was saved last is at or past that step. It is not loaded.
    """
    goal = to_step(total_steps, "total_steps")
    saved = saved_checkpoints(with_checkpoints(folder_to_write(run_dir)))
    return any(one.step >= goal for one in saved[-1:])
