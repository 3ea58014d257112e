"""Saving and loading models with torch."""

import pickle
from collections.abc import Mapping, MutableMapping
from pathlib import Path
from typing import Any

from ._convert.arrays import is_tensor
from ._errors import describe, explain
from ._process import require
from ._storage.files import replacing
from ._storage.rewind import checkpoint_path, checkpoint_steps

_VERSION = 1


def check_model(model: object, method: str) -> None:
    if not (hasattr(model, "state_dict") or isinstance(model, Mapping)):
        raise TypeError(
            f"{method}: got {describe(model)}. Pass a torch module, or a dict of things that have "
            f"state_dict(), such as {{'policy': policy, 'optimizer': optimizer}}."
        )


def save(folder: Path, model: Any, step: int, logger_state: Any, keep: int | None) -> Path:
    torch = require("torch", "save_model", "torch")
    path = checkpoint_path(folder, step)
    content = {"version": _VERSION, "step": step, "model": _state(model), "logger": logger_state}
    with replacing(path, durable=True) as file:
        torch.save(content, file)
        file.flush()
        # Better to hear of it now than after the preemption.
        if unsafe := torch.serialization.get_unsafe_globals_in_checkpoint(file.name):
            raise TypeError(
                f"save_model: the state holds {', '.join(sorted(unsafe))}, which load_model would "
                f"refuse (weights_only=True). Use tensors and plain Python values, or allow them "
                f"with torch.serialization.add_safe_globals."
            )
    for old in checkpoint_steps(folder)[:-keep] if keep else ():
        if old != step:
            checkpoint_path(folder, old).unlink(missing_ok=True)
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
    if hasattr(model, "load_state_dict"):
        model.load_state_dict(content["model"])
    else:
        _restore_keys(model, content["model"], "the model")
    return content["step"], content["logger"]


def _state(thing: Any) -> Any:
    if hasattr(thing, "state_dict"):
        return thing.state_dict()
    if isinstance(thing, Mapping):
        return {key: _state(part) for key, part in thing.items()}
    return [*map(_state, thing)] if isinstance(thing, list | tuple) and _is_live(thing) else thing


def _is_live(thing: Any) -> bool:
    """Whether others, such as an optimizer, may hold on to it or to a part of it."""
    if hasattr(thing, "load_state_dict") or is_tensor(thing):
        return True
    parts = thing.values() if isinstance(thing, Mapping) else thing
    return isinstance(thing, Mapping | list | tuple) and any(map(_is_live, parts))


def _restore_keys(thing: Any, state: Any, label: str) -> None:
    if missing := [key for key in thing if key not in state]:
        raise ValueError(
            f"load_model: the checkpoint lacks {missing} of {label}. It has {list(state)[:20]}."
        )
    for key, part in list(thing.items()):
        if (restored := _restore(part, state[key], repr(key))) is not part:
            thing[key] = restored


def _restore(thing: Any, state: Any, label: str) -> Any:
    """In place where that can be done. Returns what stands for `thing` from now on."""
    if hasattr(thing, "load_state_dict"):
        thing.load_state_dict(state)
    elif is_tensor(thing) and thing.shape == getattr(state, "shape", None):
        thing.detach().copy_(state)
    elif isinstance(thing, MutableMapping) and isinstance(state, Mapping):
        if _is_live(thing):
            _restore_keys(thing, state, label)
        else:
            thing.clear()
        for key in [key for key in state if key not in thing]:
            thing[key] = state[key]
    elif isinstance(thing, list | tuple) and _is_live(thing) and len(thing) == len(state):
        parts = [_restore(part, saved, label) for part, saved in zip(thing, state)]
        return thing if all(new is old for new, old in zip(parts, thing)) else parts
    else:
        return state
    return thing
