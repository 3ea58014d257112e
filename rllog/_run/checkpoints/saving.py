"""Writing and reading the files of checkpoints, with torch."""

import pickle
from collections.abc import Mapping
from pathlib import Path
from typing import IO, Any

from ..._bucket.placeholders import fetched
from ..._disk.layout import checkpoint_path
from ..._store.checkpoints import best_checkpoint, note_checkpoint, saved_checkpoints
from ..._store.format import LogState, SavedCheckpoint
from ..._support.files import FileHeld, remove, replacing
from ..._support.messages import explain, warn
from ..._support.process import require
from .restoring import restore
from .state import state_of

_VERSION = 3
"""Version 2 is the same without the tags of `objects.py`, and 1 also without packed arrays."""


def save(
    folder: Path, model: Any, step: int, logger_state: Any, keep: int | None, score: float | None
) -> Path:
    """Write a checkpoint. Of those that were saved with `keep`, so many stay, and the best."""
    torch = require("torch", "save_model", "torch")
    path, state = checkpoint_path(folder, step), state_of(model)
    if path.exists():
        _check_same_keys(path, step, state)
        _check_best_stays(saved_checkpoints(folder), step, score)
    with replacing(path, durable=True) as file:
        _write({"version": _VERSION, "step": step, "model": state, "logger": logger_state}, file)
        # Better to hear of it now than after the preemption.
        if unsafe := torch.serialization.get_unsafe_globals_in_checkpoint(file.name):
            raise TypeError(
                f"save_model: the state holds {', '.join(sorted(unsafe))}, which load_model would "
                f"refuse (weights_only=True). Leave that out, give the object that holds it "
                f"state_dict() and load_state_dict(), or allow those classes with "
                f"torch.serialization.add_safe_globals."
            )
        note_checkpoint(folder, SavedCheckpoint(step, bool(keep), score))
    saved = saved_checkpoints(folder)
    rolling, best = [one for one in saved if one.is_rolling], best_checkpoint(saved)
    for old in rolling[:-keep] if keep else ():
        try:
            if old is not best:
                remove(checkpoint_path(folder, old.step))
        except FileHeld as error:
            warn(f"rllog: an old checkpoint stays until the next is saved. {error}")
    return path


def load(folder: Path, model: Any, step: int) -> LogState | None:
    """Restore the model from a checkpoint, and return the moment of the log that it holds."""
    content = _read(checkpoint_path(folder, step))
    state = _log_state(content)
    restore(model, content["model"])
    return state


def log_state(folder: Path, step: int) -> LogState | None:
    """The moment of the log that a checkpoint holds. No tensor is read."""
    return _log_state(_read(checkpoint_path(folder, step), "meta"))


def _log_state(content: dict[str, Any]) -> LogState | None:
    return LogState.from_json(content["logger"]) if content["logger"] else None


def _write(content: dict[str, Any], file: IO[bytes]) -> None:
    try:
        require("torch", "save_model", "torch").save(content, file)
    except (pickle.PicklingError, AttributeError, KeyError, RecursionError) as error:
        raise TypeError(
            f"save_model: the state can't be saved ({explain(error)}). "
            f"Use tensors, arrays and plain Python values."
        ) from error
    except RuntimeError as error:  # torch stumbles over the file that a full disk has cut short.
        if isinstance(error.__context__, OSError):
            raise error.__context__ from None
        raise
    file.flush()


def _read(path: Path, device: str = "cpu") -> dict[str, Any]:
    torch = require("torch", "load_model", "torch")
    try:
        content: dict[str, Any] = torch.load(fetched(path), device, weights_only=True)
    except (EOFError, RuntimeError, pickle.UnpicklingError) as error:
        raise ValueError(f"load_model: {path} can't be loaded ({explain(error)})") from error
    if content["version"] > _VERSION:
        raise ValueError(f"{path} has version {content['version']}. Upgrade rllog to load it.")
    return content


def _check_best_stays(saved: list[SavedCheckpoint], step: int, score: float | None) -> None:
    """The latest may be saved again, as it is the same moment of training."""
    best = best_checkpoint(saved)
    if not best or best.step != step or best is saved[-1] or best.score is None:
        return
    if score is None or score < best.score:
        raise FileExistsError(
            f"save_model: the checkpoint at step {step} is the run's best, with the score "
            f"{best.score:g}, and this one would replace it. To train these steps again, fork the "
            f"run, or pass rewind=True to load_model."
        )


def _check_same_keys(path: Path, step: int, state: Any) -> None:
    try:
        saved = _read(path, "meta")["model"]  # No tensor is read.
    except (OSError, ValueError):  # Nothing is lost by replacing it.
        return
    if isinstance(saved, Mapping) and (lost := [key for key in saved if key not in state]):
        raise FileExistsError(
            f"save_model: the checkpoint at step {step} has {lost[:10]}, which this one would "
            f"lose. Save all parts in one call, as in {{'actor': actor, 'critic': critic}}."
        )
