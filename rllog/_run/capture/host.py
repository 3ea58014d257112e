"""CPU, memory and disk: what this process and its descendants use, and what the machine has."""

from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from time import monotonic, thread_time
from typing import Any, NamedTuple

MIB, GIB = 1024**2, 1024**3
_WEIGHING_SHARE, _WEIGHING_SHARE_AFTER_CHANGE = 0.001, 0.004
"""Of one core's time. When a worker comes or goes, everybody's share of memory changes."""


class _Use(NamedTuple):
    """What one process has used since it began, and the memory that it has now."""

    cpu_seconds: float = 0.0
    bytes_read: int = 0
    bytes_written: int = 0
    resident: int = 0


class Host:
    """Measures through psutil. Each rate is the mean since the sample before."""

    def __init__(self, psutil: Any, folder: Path) -> None:
        self._psutil, self._folder = psutil, folder
        self._unreadable = psutil.Error, OSError, AttributeError, NotImplementedError
        self._self = psutil.Process()
        self._family: list[Any] = [self._self]
        self._seen: set[int] = set()
        self._counted_twice: dict[Any, int] = {}
        """For each process, how much of its resident memory is others' share of shared pages."""
        self._weighed_at = self._weighing_cost = 0.0
        self.weighing_seconds = 0.0
        """The CPU time so far of finding that out, which keeps to a budget of its own."""
        self._time, self._uses, self._machine = monotonic(), self._measure(), self._machine_times()

    def sample(self, with_rates: bool) -> dict[str, float]:
        """What the system does not tell is left out."""
        now, uses, machine = monotonic(), self._measure(), self._machine_times()
        values = {"processes": len(uses), "memory_gib": self._memory(uses) / GIB}
        if with_rates:
            cpu, read, written = (amount / (now - self._time) for amount in self._spent(uses))
            values["cpu_percent"] = 100 * cpu
            if hasattr(self._self, "io_counters"):
                values["disk_read_mib_per_s"] = read / MIB
                values["disk_write_mib_per_s"] = written / MIB
            busy, total = (new - old for new, old in zip(machine, self._machine))
            if total > 0:
                values["machine_cpu_percent"] = min(max(100 * busy / total, 0), 100)
        with suppress(*self._unreadable):
            values["machine_memory_percent"] = self._psutil.virtual_memory().percent
        with suppress(*self._unreadable):
            values["disk_free_gib"] = self._psutil.disk_usage(str(self._folder)).free / GIB
        self._time, self._uses, self._machine = now, uses, machine
        return values

    def _memory(self, uses: dict[Any, _Use]) -> int:
        resident = {process: use.resident for process, use in uses.items()}
        if len(uses) == 1 or not self._psutil.LINUX:  # Only Linux tells each process's share.
            return sum(resident.values())
        # Weighing walks every page, so with a large replay buffer it is not done for each sample.
        has_changed = uses.keys() != self._counted_twice.keys()
        share = _WEIGHING_SHARE_AFTER_CHANGE if has_changed else _WEIGHING_SHARE
        if (monotonic() - self._weighed_at) * share >= self._weighing_cost:
            before = thread_time()
            self._counted_twice = {process: self._weigh(process) for process in uses}
            self._weighed_at, self._weighing_cost = monotonic(), thread_time() - before
            self.weighing_seconds += self._weighing_cost
        # A worker that has not been weighed yet is taken to share all that it has.
        own = (max(size - self._counted_twice.get(p, size), 0) for p, size in resident.items())
        return max(sum(own), max(resident.values(), default=0))

    def _weigh(self, process: Any) -> int:
        with suppress(*self._unreadable):
            memory = process.memory_full_info()
            return int(memory.rss - memory.pss)
        return 0

    def _find_family(self) -> None:
        # On Linux `children` reads a file for each process of the machine, and each read takes
        # the GIL from training. So after the first time, only new processes are looked at.
        seen, self._seen = self._seen, set(self._psutil.pids())
        if not (seen and self._psutil.LINUX):
            self._family = [self._self, *self._self.children(recursive=True)]
            return
        newcomers = defaultdict(list)
        for pid in self._seen - seen:
            with suppress(*self._unreadable):
                process = self._psutil.Process(pid)
                newcomers[process.ppid()].append(process)
        family = [process for process in self._family if process.is_running()]
        for process in family:  # It grows, so that children's children are found too.
            family += [one for one in newcomers.pop(process.pid, ()) if one not in self._family]
        self._family = family

    def _measure(self) -> dict[Any, _Use]:
        uses = {}
        with suppress(*self._unreadable):
            self._find_family()
        for process in self._family:
            with suppress(*self._unreadable), process.oneshot():
                disk = 0, 0
                with suppress(*self._unreadable):
                    counters = process.io_counters()
                    disk = counters.read_bytes, counters.write_bytes
                # Its own user and system time, and those of children that have ended.
                cpu_seconds = sum(process.cpu_times()[:4])
                uses[process] = _Use(cpu_seconds, *disk, process.memory_info().rss)
        return uses

    def _spent(self, uses: dict[Any, _Use]) -> list[float]:
        # Linux adds all that an ended child has used to its parent's figures.
        before = [use for p, use in self._uses.items() if p in uses or self._psutil.LINUX]
        return [
            max(sum(use[field] for use in uses.values()) - sum(use[field] for use in before), 0)
            for field in range(3)
        ]

    def _machine_times(self) -> tuple[float, float]:
        """Busy and total seconds. psutil's `cpu_percent` has state, which the program may use."""
        with suppress(*self._unreadable):
            times = self._psutil.cpu_times()._asdict()
            total = sum(time for name, time in times.items() if not name.startswith("guest"))
            return total - times["idle"] - times.get("iowait", 0), total
        return 0.0, 0.0
