"""Whether an attempt that has not said how it ended is still going on."""

import socket
from pathlib import Path
from typing import Any

from .._support.platform.procfs import start_of, this_process
from .claim import lock_state
from .folder import info_path
from .heartbeat import file_systems_time, last_beat

_MISSED_BEATS = 8
"""NFS may show a file as it was a minute ago, and a long call into C holds up the beats."""


def describe_process(folder: Path) -> dict[str, Any]:
    """For the writer to store: what lets a reader tell whether it can see this very process."""
    return {**this_process(), "locked": bool(lock_state(folder))}


def is_alive(folder: Path, attempt: dict[str, Any]) -> bool:
    """Ask the lock, then the process, then the heartbeat: the first that can know."""
    if held := lock_state(folder):
        return True
    writer, reader = attempt.get("process") or {}, this_process()
    same_host = attempt.get("host") == socket.gethostname()
    same_boot = writer.get("boot", reader["boot"]) == reader["boot"]
    same_pids = writer.get("namespace", reader["namespace"]) == reader["namespace"]
    # Some file systems keep each machine's locks to itself. A container shares its host's.
    same_machine = same_boot and (same_host or not same_pids)
    if held is False and same_machine and writer.get("locked", True):
        return False
    sees_process = same_machine and same_pids and reader["boot"]
    if sees_process and (lives := _process_lives(attempt, writer)) is not None:
        return lives
    if not attempt.get("heartbeat"):
        return False
    # Until the first beat, writing run.json was the last sign of life.
    beat = last_beat(folder, attempt.get("attempt", 1)) or info_path(folder).stat().st_mtime
    return bool(file_systems_time(folder) - beat < _MISSED_BEATS * attempt["heartbeat"])


def _process_lives(attempt: dict[str, Any], writer: dict[str, Any]) -> bool | None:
    """As Linux's /proc has it."""
    if not isinstance(pid := attempt.get("pid"), int):
        return None
    if (started := start_of(pid)) is None:
        # Some clusters hide other users' processes, and then root's first process too.
        is_ours = writer.get("user") == this_process()["user"]
        return False if is_ours or start_of(1) is not None else None
    return bool(started == writer.get("started"))  # The pid may have gone to another process.
