"""The facts of a run: how each attempt started and ended, and what it has logged and sent."""

import math
import os
import re
import shlex
from collections import Counter
from contextlib import suppress
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

from .._bucket.placeholders import placeholder_at, size_of
from .._bucket.places import shown
from .._disk.layout import ABANDONED, SCALARS, checkpoint_path, event_files, read_hparams
from .._records.tally import Tally
from .._store import attempts as files
from .._store.amendments import amendments_of, amendments_owed
from .._store.attempts import DIFF_FILE, OUTPUT_FILE
from .._store.checkpoints import best_checkpoint, saved_checkpoints
from .._store.claim import is_alive, last_beat, status_of
from .._store.config_history import config_of_points
from .._store.format import Attempt, Cut, Launch, Parent, RunDescription, Status, read_description
from .._store.positions import Shortfall, position_of, saved_positions
from .._store.reading import Glance
from .._store.rewind_log import RewindLog
from .._store.store import Store, StoreState
from .._store.tables import SCALAR_TABLE
from .._tfevents.folder import EventFolder, files_beyond_store, mirrors_store
from .._tfevents.values import name_of
from .amendments import own_and_amended, with_amendments
from .assembling import FolderReader, read_one
from .contents import RunContents, tally_of
from .finding import files_in
from .names import is_system, lower_is_better

_AS_STORED = (
    *("status", "start", "end", "error", "cause", "lost", "total_steps", "host", "pid"),
    *("scheduler", "job_id", "hydra", "command", "cwd", "git_commit", "git_dirty", "versions"),
)
_FROM_FILES = ("folder", "last_seen", "traceback", "output", "diff", "packages")
_NO_ATTEMPT: dict[str, Any] = dict.fromkeys((*_AS_STORED, "rerun", "visit", *_FROM_FILES))
_FATAL_ERROR = re.compile(r"^(?:Fatal Python error|Windows fatal exception): (.+)", re.MULTILINE)
_HYDRA_PLACES = ("--config-path", "-cp", "--config-dir", "-cd", "--config-name", "-cn")


def run_info(folder: Path, run: RunContents | None = None) -> dict[str, Any]:
    """What `rllog show` tells of a run, as plain data. It reads the store's index, not its rows.

    Args:
        folder: The run's folder, or another tool's file.
        run: The run, if it has been read. Only one that has no store needs reading.

    Returns:
        The keys of the latest attempt, and `name`, `path`, `id`, `step`, `last_record`,
        `hparams`, `choices`, `metrics`, `backends`, `attempts`, `rewinds`, `checkpoints`, `tags`,
        `notes` and `parent`. What is not known is None, or empty.
    """
    description, status = RunDescription(), Status.UNKNOWN
    if folder.is_dir():
        description, status = read_description(folder), status_of(folder)
    tally, amended, backends = None, Tally(), []
    if (folder / SCALARS).is_file() and not SCALAR_TABLE.is_foreign(folder):
        (store := Store(folder)).load()
        is_intact, state = store.is_intact(), store.state()
        backends = _backends(folder, state, description.id)
        tally = state.tally if is_intact else None
    if amendments := amendments_of(folder):
        glance = Glance(amendments)
        tally, amended = (tally, glance.refresh()) if glance.is_intact() else (None, amended)
    if tally is None or files_beyond_store(folder):  # No index knows all of its scalars.
        run = run or read_one(folder, None)
        points, amended = own_and_amended(run)
        tally = tally_of(points)
    run = run or FolderReader(files_in(folder, None), None, ()).describe(folder.name)
    both = with_amendments(tally, amended)
    metrics = {name: _metric(name, both) for name in sorted(both.stats)}
    training = [_metric(name, tally) for name in tally.stats if not is_system(name)]
    attempts = _describe_attempts(folder, description)
    own = [attempt for attempt in attempts if not attempt["visit"]]
    cuts = RewindLog.read(folder).since(0) if folder.is_dir() else []
    return {
        "name": description.name or run.name,
        "path": shown(folder),
        "id": description.id,
        **(own[-1] if own else _NO_ATTEMPT),
        "status": status.value,
        "step": max((one["step"] for one in training), default=None),
        "last_record": max(filter(None, (one["time"] for one in training)), default=None),
        "hparams": config_of_points(description, description.latest.hparams or {}) or run.hparams,
        "metrics": metrics,
        "backends": backends,
        "attempts": attempts,
        "rewinds": [_describe_rewind(folder, cut) for cut in cuts if cut.is_known],
        "checkpoints": _describe_checkpoints(folder),
        "tags": run.tags,
        "notes": run.notes,
        "choices": run.choices,
        "parent": _describe_parent(description.parent),
    }


def _metric(name: str, tally: Tally) -> dict[str, Any]:
    stats = tally.stats[name]
    best_step = stats.step_of_lowest if lower_is_better(name) else stats.step_of_highest
    return {
        "last": stats.last,
        "lowest": stats.lowest,
        "highest": stats.highest,
        "recent": stats.recent,
        "best_step": None if math.isnan(stats.highest) else best_step,
        "points": tally.counts["scalar", name],
        "step": tally.last_steps["scalar", name],
        "time": _iso_time(stats.last_time),
    }


def _backends(folder: Path, state: StoreState, run_id: str | None) -> list[dict[str, Any]]:
    """How each backend differs from the store. Unless that is `exact`, it may lack less."""
    found, config = [], read_hparams(folder)
    for saved in saved_positions(folder):
        position = position_of(saved, run_id)
        short = Shortfall.of(position, state, config)
        exact = position.is_exact or not short.lacks
        if (
            short.lacks
            and saved.adapter == "tensorboard"
            and not (position.at_kill or short.rewinds)
        ):
            # It saves its position only at the end.
            if any(map(placeholder_at, event_files(folder))):  # They are not fetched just for this.
                continue
            unwritten = _not_in_event_files(folder, state.tally) - (short.refused or 0)
            short, exact = short._replace(lacks=max(unwritten, 0)), True
        amendments = amendments_owed(folder, saved)
        short = short._replace(
            lacks=short.lacks + amendments.lacks,
            refused=None if short.refused is None else short.refused + (amendments.refused or 0),
        )
        found.append(
            {"adapter": saved.adapter, "options": saved.options, **short._asdict(), "exact": exact}
        )
    return sorted(found, key=lambda backend: backend["adapter"] or "")


def _not_in_event_files(folder: Path, stored: Tally) -> int:
    events = EventFolder(folder, [])  # Given the files, it would save their indexes.
    for path in filter(mirrors_store, event_files(folder)):
        events.add(path, is_mirror=True)
    written = Counter(
        {(kind, name_of(kind, tag)): n for (kind, tag), n in events.tally().counts.items()}
    )
    return (stored.counts - written).total()


def _describe_attempts(folder: Path, run: RunDescription) -> list[dict[str, Any]]:
    """Oldest first, with the visits."""
    described, visits = [], run.all_visits
    visit_ids = set(map(id, visits))
    for one in sorted([*run.attempts, *visits], key=lambda attempt: attempt.number or 0):
        lives = one is run.last_opened and one.status is Status.RUNNING and is_alive(folder, one)
        attempt = _attempt(folder, one, Status.RUNNING if lives else Status.KILLED)
        described.append({**attempt, "visit": id(one) in visit_ids})
    return described


def _describe_rewind(folder: Path, cut: Cut) -> dict[str, Any]:
    return {
        "time": _iso_time(cut.time),
        "records": sum(cut.removed.values()),
        "step": cut.lowest_step,
        "folder": shown(folder / ABANDONED / cut.destination),
    }


def _describe_checkpoints(folder: Path) -> list[dict[str, Any]]:
    """Oldest first."""
    saved, described = saved_checkpoints(folder), []
    best = best_checkpoint(saved)
    for one in saved:
        with suppress(FileNotFoundError):  # Training has displaced it just now.
            size = size_of(path := checkpoint_path(folder, one.step))
            facts = {"score": one.score, "best": one is best, "path": shown(path), "bytes": size}
            described.append({"step": one.step, **facts})
    return described


def _describe_parent(parent: Parent | None) -> dict[str, Any] | None:
    if not parent:
        return None
    return {"name": parent.name, "path": parent.path, "id": parent.id, "step": parent.step}


def _iso_time(seconds: float | None) -> str | None:
    """A time as run.json spells it. None for NaN, and for what is no date."""
    with suppress(TypeError, ValueError, OverflowError, OSError):
        moment = datetime.fromtimestamp(seconds, timezone.utc)  # type: ignore[arg-type]
        return moment.isoformat(timespec="milliseconds")
    return None


def _attempt(folder: Path, stored: Attempt, if_unended: Status) -> dict[str, Any]:
    content = stored.to_json()
    attempt = {**_NO_ATTEMPT, **{key: content.get(key) for key in _AS_STORED}}
    attempt["rerun"] = _rerun(stored.launch)
    if stored.status is Status.RUNNING:
        attempt["status"] = if_unended.value
    if (number := stored.number) is None:
        return attempt
    own = files.attempt_folder(folder, number)
    attempt.update(
        folder=shown(own),
        last_seen=_iso_time(last_beat(folder, number)),
        traceback=files.read_text(own / files.TRACEBACK),
        output=files.read_text(own / OUTPUT_FILE),
        diff=files.read_text(own / DIFF_FILE),
        packages=files.read_packages(own),
    )
    if attempt["status"] == Status.KILLED and (crash := files.read_text(own / files.CRASH)):
        named = _FATAL_ERROR.findall(crash)
        attempt.update(traceback=crash, error=named[-1] if named else "Crash")
        attempt["last_seen"] = _iso_time((own / files.CRASH).stat().st_mtime)
    return attempt


def _rerun(launch: Launch) -> str | None:
    """A shell's line that starts this attempt again. None for a notebook or a prompt."""
    program, *arguments = launch.command or [""]
    python, script, cwd = launch.executable, launch.script, launch.cwd
    if not python or program in ("", "-", "-c") or program.endswith("ipykernel_launcher.py"):
        return None
    if module := launch.module:
        start = ["-m", module]
    elif script and cwd and os.path.normpath(os.path.join(cwd, program)) != script:
        start = [script]  # It has changed its working directory since it started.
    else:
        start = [program]
    if (hydra := launch.hydra) and hydra.is_multirun:
        arguments = [*_config_flags(arguments), *hydra.overrides]
    line = " ".join(map(_quoted, [python, *start, *arguments]))
    return f"cd {_quoted(cwd)} && {line}" if cwd else line


def _quoted(word: str) -> str:
    quoted = shlex.quote(word)
    return f"'{quoted}'" if quoted.startswith("=") else quoted  # zsh reads `=ls` as `/bin/ls`.


def _config_flags(arguments: list[str]) -> list[str]:
    """Of a sweep's arguments, those that tell Hydra where its config is."""
    return [
        argument
        for previous, argument in zip(["", *arguments], arguments)
        if argument.partition("=")[0] in _HYDRA_PLACES or previous in _HYDRA_PLACES
    ]
