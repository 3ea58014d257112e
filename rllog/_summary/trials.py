"""Repeated `add_hparams` calls. TensorBoard's table has a row per run, so a trial is a sub-run."""

import hashlib
import json
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any, TypedDict

from .._disk.layout import ABANDONED, BOOKKEEPING, CHECKPOINTS, MEDIA, read_hparams
from .._inputs.drafts import Draft, Ledger
from .._store.attempts import Failure
from .._store.folder import RunFolder
from .._store.format import Status
from .._support.files import json_bytes, locked, read_json, replacing
from .._support.nested import flatten, printable, unused
from .._support.platform import name_fault
from .._tfevents.writer import EventWriter

THE_RUN = "."
_RESERVED = {ABANDONED, CHECKPOINTS, MEDIA, "projector", "scalars"}
_MAX_NAME_BYTES = 200


class _Trial(TypedDict):
    """A row of the table: its sub-folder, the names it was given, and a hash of each value."""

    folder: str
    names: list[str]
    values: dict[str, str]


def choose_trial(folder: Path, config: dict[str, Any], name: str | None, inherits: bool) -> str:
    """The sub-folder that this call's row goes to, or `THE_RUN`.

    The trials so far are listed in a file, as they may come from other writers and processes.
    With `inherits`, a config that the run has from before that list counts as the first.
    """
    path, values = folder / BOOKKEEPING / "trials.json", _fingerprints(config)
    with locked(path.with_suffix(".lock")):
        trials: list[_Trial] = read_json(path).get("trials", [])
        if not trials:
            earlier = _fingerprints(read_hparams(folder)) if inherits else {}
            trials.append({"folder": THE_RUN, "names": [], "values": earlier})
        if name and os.path.abspath(folder / name) == os.path.abspath(folder):
            trial: _Trial | None = next(one for one in trials if one["folder"] == THE_RUN)
        else:
            trial = _continued(trials, values, name)
        if trial is None:
            taken = {*_RESERVED, *os.listdir(folder), *(one["folder"] for one in trials)}
            wanted = _folder_name(name or "") or f"trial_{len(trials) + 1}"
            trial = {"folder": unused(wanted, taken), "names": [], "values": {}}
        trial["values"] |= values
        trial["names"] += [name] if name and name not in trial["names"] else []
        with replacing(path) as file:
            file.write(
                json_bytes({"trials": [*(one for one in trials if one is not trial), trial]})
            )
    return trial["folder"]


def _continued(trials: list[_Trial], values: dict[str, str], name: str | None) -> _Trial | None:
    """The trial of that name, or else the latest, unless the call starts another."""
    trial = next((one for one in trials[::-1] if name in one["names"]), trials[-1])
    known = trial["values"]
    differs = any(known.get(key, value) != value for key, value in values.items())
    # Seeds of one config have nothing but their names to tell them apart.
    repeats = name and name not in trial["names"] and values and values.keys() <= known.keys()
    return None if differs or repeats else trial


def _fingerprints(config: dict[str, Any]) -> dict[str, str]:
    def fingerprint(value: Any) -> str:
        same = int(value) if isinstance(value, float) and value.is_integer() else value
        return hashlib.sha256(json.dumps(same, sort_keys=True).encode()).hexdigest()[:16]

    return {key: fingerprint(value) for key, value in flatten(config).items()}


def _folder_name(name: str) -> str:
    """One visible folder inside the run's, on any system."""
    safe = re.sub(r'[\\/:*?"<>|]+', "_", printable(name)).replace("tfevents", "tf_events")
    safe = safe.encode()[:_MAX_NAME_BYTES].decode(errors="ignore").strip("._ ")
    # The run may yet need a file of that name.
    is_unfit = safe and (name_fault(safe) or safe.lower().endswith((".csv", ".json", ".pbtxt")))
    return f"trial_{safe}" if is_unfit else safe


def write_trial(folder: Path, name: str, drafts: Iterable[Draft]) -> None:
    """Add to the store and the event files of `folder/name`, and return when they are written."""
    (path := folder / name).mkdir(exist_ok=True)
    trial = RunFolder(path)
    trial.describe_or_join(name)
    try:
        trial.store.open()
        # A trial's metrics are not curves, so nothing is said of their steps or tags.
        events = EventWriter(path, lambda *_: None, lambda *_: None)
        events.start_file(mirrors_store=True)
        events.continue_last_file()  # A file for each call would slow every later call.
        ledger = Ledger(trial.last_steps(trial.state()))
        for record in (ledger.complete(draft) for draft in drafts if draft._count):
            trial.store.add(record)
            events.add(record)
        trial.store.flush()
        events.file.flush()
    except BaseException as error:
        trial.end_attempt({}, Failure(type(error).__name__))
        raise
    trial.end_attempt({}, Status.FINISHED)
