"""Whether an attempt that has not said how it ended is still going on."""

import socket
from pathlib import Path

from .._support.platform.procfs import start_of, this_process
from .claim import lock_state
from .folder import info_path
from .format import Attempt, Status, Writer, read_description
from .heartbeat import INTERVAL, file_systems_time, last_beat

_MISSED_BEATS = 8
"""NFS may show a file as it was a minute ago, and a long call into C holds up the beats."""


def describe_writer(folder: Path) -> Writer:
    """This process, which has just claimed the folder."""
    return Writer(*this_process(), holds_lock=bool(lock_state(folder)))


def status_of(folder: Path) -> Status:
    """As in run.json, or KILLED where no process writes a running run."""
    attempt = read_description(folder).latest
    while attempt.status is Status.RUNNING and not is_alive(folder, attempt):
        # It may have finished, or resumed, just now.
        judged, attempt = attempt, read_description(folder).latest
        if (attempt.status, attempt.start) == (Status.RUNNING, judged.start):
            return Status.KILLED
    return attempt.status


def is_alive(folder: Path, attempt: Attempt) -> bool:
    """Ask the lock, then the process, then the heartbeat: the first that can know."""
    if held := lock_state(folder):
        return True
    if not (writer := attempt.writer):
        return False
    reader, same_host = this_process(), attempt.host == socket.gethostname()
    same_pids = writer.pid_namespace == reader.pid_namespace
    # Some file systems keep each machine's locks to itself. A container shares its host's.
    same_machine = writer.boot == reader.boot and (same_host or not same_pids)
    if held is False and same_machine and writer.holds_lock:
        return False
    sees_process = same_machine and same_pids and reader.boot
    if sees_process and attempt.pid and (lives := _process_lives(attempt.pid, writer)) is not None:
        return lives
    # Until the first beat, writing run.json was the last sign of life.
    beat = last_beat(folder, attempt.number or 1) or info_path(folder).stat().st_mtime
    return file_systems_time(folder) - beat < _MISSED_BEATS * (
        attempt.heartbeat_seconds or INTERVAL
    )


def _process_lives(pid: int, writer: Writer) -> bool | None:
    """As Linux's /proc has it."""
    if (started := start_of(pid)) is None:
        # Some clusters hide other users' processes, and then root's first process too.
        return False if writer.user == this_process().user or start_of(1) is not None else None
    return started == writer.started  # The pid may have gone to another process since.
