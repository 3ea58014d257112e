"""The facts of a run: how each attempt started and ended, and what it has logged and sent."""

from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from .._disk.layout import SCALARS, event_files, read_hparams
from .._records.kinds import Hparams
from .._records.tally import Tally, stats_of
from .._store.format import RunDescription, Status, read_description
from .._store.liveness import status_of
from .._store.positions import saved_positions
from .._store.store import Store
from .._store.tables import SCALAR_TABLE
from .._tfevents.folder import EventFolder, files_beyond_store, mirrors_store
from .._tfevents.values import name_of
from ._assembling import FolderReader
from ._data import StoredRun
from ._finding import files_in
from ._info_attempts import NO_ATTEMPT, describe_attempts, iso_time
from ._metric_names import is_system
from ._read import read_run


def run_info(folder: Path, run: StoredRun | None = None) -> dict[str, Any]:
    """What `rllog show` tells of a run, as plain data. It reads the store's index, not its rows.

    Args:
        folder: The run's folder, or another tool's file.
        run: The run, if it has been read. Only one that has no store needs reading.

    Returns:
        The keys of the latest attempt, and `name`, `path`, `id`, `step`, `last_record`,
        `hparams`, `metrics`, `backends` and `attempts`. What is not known is None, or empty.
    """
    description, status = RunDescription(), Status.UNKNOWN
    if folder.is_dir():
        description, status = read_description(folder), status_of(folder)
    tally, backends = None, []
    if (folder / SCALARS).is_file() and not SCALAR_TABLE.is_foreign(folder):
        (store := Store(folder)).load()
        tally = store.tally()
        backends = _backends(folder, tally, read_hparams(folder))
    if tally is None or files_beyond_store(folder):  # No index knows all of its scalars.
        run = run or read_run(folder)
        tally = _tally(run)
    run = run or FolderReader(files_in(folder, None), None, ()).describe(folder.name)
    metrics = {name: _metric(name, tally) for name in sorted(tally.stats)}
    training = [one for name, one in metrics.items() if not is_system(name)]
    attempts = describe_attempts(folder, description, status)
    return {
        "name": description.name or run.name,
        "path": str(folder),
        "id": description.id,
        **(attempts[-1] if attempts else NO_ATTEMPT),
        "status": status.value,
        "step": max((one["step"] for one in training), default=None),
        "last_record": max(filter(None, (one["time"] for one in training)), default=None),
        "hparams": description.latest.hparams or run.hparams,
        "metrics": metrics,
        "backends": backends,
        "attempts": attempts,
    }


def _metric(name: str, tally: Tally) -> dict[str, Any]:
    stats = tally.stats[name]
    return {
        "last": stats.last,
        "lowest": stats.lowest,
        "highest": stats.highest,
        "recent": stats.recent,
        "points": tally.counts["scalar", name],
        "step": tally.last_steps["scalar", name],
        "time": iso_time(stats.last_time),
    }


def _tally(run: StoredRun) -> Tally:
    tally = Tally()
    for name, columns in run._scalars.items():
        steps, values, times = columns.series()
        (tally.stats[name],) = stats_of(values, np.array([len(values)]), times[-1:])
        tally.counts["scalar", name] = len(values)
        tally.last_steps["scalar", name] = int(steps[-1])
    return tally


def _backends(folder: Path, stored: Tally, config: dict[str, Any]) -> list[dict[str, Any]]:
    """What each backend lacks of the store. Unless that is `exact`, it may lack less."""
    found = []
    for adapter, options, position in saved_positions(folder):
        lacks = position.lacks(stored, Hparams(config, 0.0) if config else None)
        exact = position.is_exact or not lacks
        if lacks and adapter == "tensorboard":  # It saves its position only at the end.
            lacks, exact = _not_in_event_files(folder, stored), True
        found.append({"adapter": adapter, "options": options, "lacks": lacks, "exact": exact})
    return sorted(found, key=lambda backend: backend["adapter"] or "")


def _not_in_event_files(folder: Path, stored: Tally) -> int:
    events = EventFolder(folder, [])  # Given the files, it would save their indexes.
    for path in filter(mirrors_store, event_files(folder)):
        events.add(path, is_mirror=True)
    written = Counter(
        {(kind, name_of(kind, tag)): n for (kind, tag), n in events.tally().counts.items()}
    )
    return (stored.counts - written).total()
