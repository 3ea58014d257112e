"""CPU, memory and disk: what this process and its descendants use, and what the machine has."""

from contextlib import suppress
from pathlib import Path
from time import monotonic, thread_time
from typing import Any, NamedTuple

MIB, GIB = 1024**2, 1024**3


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
        self._counted_twice: dict[Any, int] = {}
        """For each process, how much of its resident memory is others' share of shared pages."""
        self._next_weighing = 0.0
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

    def weigh_shared_memory_if_due(self, share_of_a_core: float) -> None:
        """That walks every page, so with a large replay buffer it is not due for each sample."""
        if len(self._uses) > 1 and monotonic() >= self._next_weighing:
            before = thread_time()
            self._counted_twice = {process: self._weigh(process) for process in self._uses}
            self._next_weighing = monotonic() + (thread_time() - before) / share_of_a_core

    def _memory(self, uses: dict[Any, _Use]) -> int:
        if len(uses) == 1:
            return sum(use.resident for use in uses.values())
        # When a worker comes or goes, everybody's share changes.
        if uses.keys() != self._counted_twice.keys():
            self._counted_twice = {process: self._weigh(process) for process in uses}
        return sum(max(use.resident - self._counted_twice[p], 0) for p, use in uses.items())

    def _weigh(self, process: Any) -> int:
        if self._psutil.LINUX:  # Only Linux tells each process's share.
            with suppress(*self._unreadable):
                memory = process.memory_full_info()
                return int(memory.rss - memory.pss)
        return 0

    def _measure(self) -> dict[Any, _Use]:
        uses, processes = {}, [self._self]
        with suppress(*self._unreadable):
            processes += self._self.children(recursive=True)
        for process in processes:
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
