"""What Linux's /proc tells of processes. On other systems all of it is unknown."""

import math
import os
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any


def this_process() -> dict[str, Any]:
    """Host names are not unique. Linux has an id for each boot, and one for each set of pids."""
    return _identity(os.getpid())


@lru_cache(maxsize=1)
def _identity(pid: int) -> dict[str, Any]:
    try:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        namespace = os.readlink("/proc/self/ns/pid")
        user = os.stat("/proc/self").st_uid
        return {"boot": boot, "namespace": namespace, "user": user, "started": start_of(pid)}
    except OSError:
        return dict.fromkeys(("boot", "namespace", "user", "started"))


def start_of(pid: int) -> float | None:
    """When a process began, in ticks since the boot. Infinite for a zombie."""
    with suppress(OSError, ValueError, IndexError):
        state, *fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
        return math.inf if state == b"Z" else int(fields[18])
    return None
