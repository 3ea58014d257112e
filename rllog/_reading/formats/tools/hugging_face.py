"""Hugging Face's Trainer: `trainer_state.json`, in the output folder or in its checkpoints."""

import re
from collections.abc import Iterator
from math import nan
from pathlib import Path
from typing import Any

from ..hparams import masked
from .found import Found, Listing, Runs, from_points, load_json

_STATE = "trainer_state.json"
_SETTINGS = ("train_batch_size", "num_train_epochs", "max_steps")


def find(listing: Listing) -> Iterator[Found]:
    numbered = (re.fullmatch(r"checkpoint-(\d+)", name) for name in listing.subfolders)
    names = [found[0] for found in sorted(filter(None, numbered), key=lambda found: int(found[1]))]
    checkpoints = [
        listing.folder / name for name in names if (listing.folder / name / _STATE).is_file()
    ]
    # Each checkpoint has the whole history up to its step.
    states = [*(folder / _STATE for folder in checkpoints[-1:]), *listing.ending_in(_STATE)]
    if states:
        yield Found(states, lambda _: _read(states), checkpoints)


def _read(paths: list[Path]) -> Runs:
    histories = {path: (state := load_json(path), _history(path, state)) for path in paths}
    path = max(paths, key=lambda path: len(histories[path][1]))
    state, history = histories[path]
    points = (
        (name, entry.get("step"), value, nan)
        for entry in history
        for name, value in entry.items()
        if name != "step" and not isinstance(value, list | dict)
    )
    contents = from_points(path, points)
    trial = state.get("trial_params")
    settings = {key: state[key] for key in _SETTINGS if key in state}
    contents.hparams = masked(settings | (trial if isinstance(trial, dict) else {}), path)
    return {"": contents}


def _history(path: Path, state: dict[str, Any]) -> list[dict[str, Any]]:
    history = state.get("log_history")
    if not isinstance(history, list):
        raise ValueError(f"{path} has no list log_history, in which a Trainer keeps its curves.")
    return [entry for entry in history if isinstance(entry, dict)]
