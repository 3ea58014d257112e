"""What Linux's /proc tells of processes. On other systems all of it is unknown."""

import math
import os
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple


class Identity(NamedTuple):
    """Tells a process from any other. Host names and pids are not unique."""

    boot: str | None = None
    pid_namespace: str | None = None
    user: int | None = None
    started: float | None = None


def this_process() -> Identity:
    return _identity(os.getpid())


@lru_cache(maxsize=1)
def _identity(pid: int) -> Identity:
    try:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        user = os.stat("/proc/self").st_uid
        return Identity(boot, os.readlink("/proc/self/ns/pid"), user, start_of(pid))
    except OSError:
        return Identity()


def start_of(pid: int) -> float | None:
    """When a process began, in ticks since the boot. Infinite for a zombie."""
    with suppress(OSError, ValueError, IndexError):
        state, *fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
        return math.inf if state == b"Z" else int(fields[18])
    return None
