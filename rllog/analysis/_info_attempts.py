"""Each attempt of a run, from run.json and from its own folder."""

import os
import re
import shlex
from contextlib import suppress
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

from .._store import attempts as files
from .._store.attempts import DIFF_FILE, read_output
from .._store.format import Attempt, Launch, RunDescription, Status
from .._store.liveness import last_beat

_AS_STORED = (
    *("status", "start", "end", "error", "cause", "lost", "total_steps", "host", "pid"),
    *("scheduler", "job_id", "hydra", "command", "cwd", "git_commit", "git_dirty", "versions"),
)
_FROM_FILES = ("folder", "last_seen", "traceback", "output", "diff", "packages")
NO_ATTEMPT: dict[str, Any] = dict.fromkeys((*_AS_STORED, "rerun", *_FROM_FILES))
_FATAL_ERROR = re.compile(r"^(?:Fatal Python error|Windows fatal exception): (.+)", re.MULTILINE)
_HYDRA_PLACES = ("--config-path", "-cp", "--config-dir", "-cd", "--config-name", "-cn")


def describe_attempts(folder: Path, run: RunDescription, status: Status) -> list[dict[str, Any]]:
    """Oldest first. `status` is the run's true one."""
    return [
        _attempt(folder, one, status if one is run.latest else Status.KILLED)
        for one in run.attempts
    ]


def iso_time(seconds: float | None) -> str | None:
    """As run.json has times. None for NaN, and for what is no date."""
    with suppress(TypeError, ValueError, OverflowError, OSError):
        moment = datetime.fromtimestamp(seconds, timezone.utc)  # type: ignore[arg-type]
        return moment.isoformat(timespec="milliseconds")
    return None


def _attempt(folder: Path, stored: Attempt, if_unended: Status) -> dict[str, Any]:
    content = stored.to_json()
    attempt = {**NO_ATTEMPT, **{key: content.get(key) for key in _AS_STORED}}
    attempt["rerun"] = _rerun(stored.launch)
    if stored.status is Status.RUNNING:
        attempt["status"] = if_unended.value
    if (number := stored.number) is None:
        return attempt
    own = files.attempt_folder(folder, number)
    attempt.update(
        folder=str(own),
        last_seen=iso_time(last_beat(folder, number)),
        traceback=files.read_text(own / files.TRACEBACK),
        output=read_output(own) or None if own.is_dir() else None,
        diff=files.read_text(own / DIFF_FILE),
        packages=files.read_packages(own),
    )
    if attempt["status"] == "killed" and (crash := files.read_text(own / files.CRASH)):
        named = _FATAL_ERROR.findall(crash)
        attempt.update(traceback=crash, error=named[-1] if named else "Crash")
        attempt["last_seen"] = iso_time((own / files.CRASH).stat().st_mtime)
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
    line = shlex.join([python, *start, *arguments])
    return f"cd {shlex.quote(cwd)} && {line}" if cwd else line


def _config_flags(arguments: list[str]) -> list[str]:
    """Of a sweep's arguments, those that tell Hydra where its config is."""
    return [
        argument
        for previous, argument in zip(["", *arguments], arguments)
        if argument.partition("=")[0] in _HYDRA_PLACES or previous in _HYDRA_PLACES
    ]
