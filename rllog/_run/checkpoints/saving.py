"""Writing and reading the files of checkpoints, with torch."""

import pickle
from pathlib import Path
from typing import Any

from ..._disk.layout import checkpoint_path, checkpoint_steps
from ..._support.files import FileHeld, remove, replacing
from ..._support.messages import explain, warn
from ..._support.process import require
from .state import restore, state_of

_VERSION = 2
"""Version 1 is the same, but never holds packed arrays."""


def save(folder: Path, model: Any, step: int, logger_state: Any, keep: int | None) -> Path:
    torch = require("torch", "save_model", "torch")
    path = checkpoint_path(folder, step)
    with replacing(path, durable=True) as file:
        content = {
            "version": _VERSION,
            "step": step,
            "model": state_of(model),
            "logger": logger_state,
        }
        try:
            torch.save(content, file)
        except (pickle.PicklingError, AttributeError, KeyError, RecursionError) as error:
            raise TypeError(
                f"save_model: the state can't be saved ({explain(error)}). "
                f"Use tensors, arrays and plain Python values."
            ) from error
        file.flush()
        # Better to hear of it now than after the preemption.
        if unsafe := torch.serialization.get_unsafe_globals_in_checkpoint(file.name):
            raise TypeError(
                f"save_model: the state holds {', '.join(sorted(unsafe))}, which load_model would "
                f"refuse (weights_only=True). Use tensors, arrays and plain Python values, in "
                f"dicts, lists and plain tuples; or allow those classes with "
                f"torch.serialization.add_safe_globals."
            )
    for old in checkpoint_steps(folder)[:-keep] if keep else ():
        if old != step:
            try:
                remove(checkpoint_path(folder, old))
            except FileHeld as error:
                warn(f"rllog: an old checkpoint stays until the next is saved. {error}")
    return path


def load(folder: Path, model: Any, step: int | None) -> tuple[int, Any] | None:
    """The checkpoint's step and logger state, or None if the run has no checkpoint."""
    steps = checkpoint_steps(folder)
    if not steps:
        return None
    if step is not None and step not in steps:
        raise FileNotFoundError(
            f"load_model: {folder} has no checkpoint at step {step}, only at {steps[-20:]}. "
            f"A rewind moves later ones to abandoned/."
        )
    path = checkpoint_path(folder, steps[-1] if step is None else step)
    torch = require("torch", "load_model", "torch")
    try:
        content = torch.load(path, "cpu", weights_only=True)
    except (EOFError, RuntimeError, pickle.UnpicklingError) as error:
        raise ValueError(f"load_model: {path} can't be loaded ({explain(error)})") from error
    if content["version"] > _VERSION:
        raise ValueError(f"{path} has version {content['version']}. Upgrade rllog to load it.")
    restore(model, content["model"])
    return content["step"], content["logger"]
