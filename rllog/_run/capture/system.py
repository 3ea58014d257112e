"""`capture="system"`: the load on CPU, memory, disk and GPU, as scalars of the run."""

import os
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from time import monotonic, thread_time, time
from typing import Any, NamedTuple

from ..._delivery.fanout import Fanout
from ..._delivery.pump import Pump
from ..._inputs import calls
from ..._inputs.drafts import Ledger
from ..._records.tally import PREFIX
from ..._support.latch import Latch
from ..._support.messages import explain, warn
from ..._support.process import Switch, load, require
from ..._support.threads import start_thread
from . import harmless

FIRST_PAUSE, PAUSE, LONGEST_PAUSE = 1.0, 10.0, 60.0
"""The pauses between samples double from the first to the usual one."""
_SHARE_OF_A_CORE = 0.003
_LAST_SAMPLE_PATIENCE = 1.0
_SHORTEST_SPAN = 0.2  # The system counts CPU time in hundredths of a second.
MIB, GIB = 1024**2, 1024**3
_WEIGHING_SHARE, _WEIGHING_SHARE_AFTER_CHANGE = 0.001, 0.004
"""Of one core's time. When a worker comes or goes, everybody's share of memory changes."""
_NO_GPU = "NVMLError_LibraryNotFound", "NVMLError_DriverNotLoaded"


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


class Gpus:
    """Measures through NVML, which neither starts CUDA nor takes memory on a GPU."""

    def __init__(self) -> None:
        self._nvml: Any = None
        with suppress(ImportError):
            nvml = load("pynvml")
            try:
                nvml.nvmlInit()
                self._nvml = nvml
            except nvml.NVMLError as error:
                if type(error).__name__ not in _NO_GPU:
                    warn(f'rllog: capture="system" goes on without GPUs ({explain(error)}).')

    def sample(self) -> dict[str, float]:
        """GPU 0 is what the program calls `cuda:0`. What a GPU does not tell is left out."""
        values: dict[str, float] = {}
        if self._nvml:
            with suppress(self._nvml.NVMLError):
                for number, gpu in enumerate(self._visible()):
                    values |= {f"gpu{number}_{name}": value for name, value in self._read(gpu)}
        return values

    def close(self) -> None:
        if self._nvml:
            with suppress(self._nvml.NVMLError):
                self._nvml.nvmlShutdown()

    def _read(self, gpu: Any) -> Iterator[tuple[str, float]]:
        nvml = self._nvml
        with suppress(nvml.NVMLError):
            yield "percent", nvml.nvmlDeviceGetUtilizationRates(gpu).gpu
        with suppress(nvml.NVMLError, ZeroDivisionError):
            memory = nvml.nvmlDeviceGetMemoryInfo(gpu)
            yield "memory_gib", memory.used / GIB
            yield "memory_percent", 100 * memory.used / memory.total
        with suppress(nvml.NVMLError):
            yield "watts", nvml.nvmlDeviceGetPowerUsage(gpu) / 1000
        with suppress(nvml.NVMLError):
            yield "celsius", nvml.nvmlDeviceGetTemperature(gpu, nvml.NVML_TEMPERATURE_GPU)

    def _visible(self) -> Iterator[Any]:
        """NVML ignores CUDA_VISIBLE_DEVICES. It is read each time, as programs set it late."""
        listed = os.environ.get("CUDA_VISIBLE_DEVICES")
        indexes = map(str, range(self._nvml.nvmlDeviceGetCount()))
        for entry in indexes if listed is None else listed.split(","):
            if (gpu := self._find(entry.strip())) is None:
                return  # CUDA, too, stops at the first entry that names no GPU.
            yield gpu

    def _find(self, entry: str) -> Any:
        nvml, count = self._nvml, self._nvml.nvmlDeviceGetCount()
        if entry.isdecimal():
            return nvml.nvmlDeviceGetHandleByIndex(int(entry)) if int(entry) < count else None
        if entry.startswith("MIG-"):
            return nvml.nvmlDeviceGetHandleByUUID(entry)
        if not entry.startswith("GPU-"):
            return None
        gpus = map(nvml.nvmlDeviceGetHandleByIndex, range(count))
        found = [gpu for gpu in gpus if nvml.nvmlDeviceGetUUID(gpu).startswith(entry)]
        return found[0] if len(found) == 1 else None


class SystemCapture:
    """Takes samples on a thread of its own, so that they go on while training hangs."""

    def __init__(self, folder: Path, pump: Pump) -> None:
        self._pump, self._run_folder = pump, folder.parent.parent
        self._psutil = require("psutil", "It", "system")
        self._stopping, self._stopped = Latch(), Latch()
        if not start_thread(lambda: self._stopped.run(self._watch), "system"):
            raise RuntimeError("no thread can be started")

    def learn_secrets(self, secrets: frozenset[str]) -> None:
        """Samples are only numbers, under fixed names."""

    def stop(self) -> None:
        self._stopping.open()
        self._stopped.wait(_LAST_SAMPLE_PATIENCE)

    def _watch(self) -> None:
        with harmless("system"):
            host = Host(self._psutil, self._run_folder)
            with closing(Gpus()) as gpus:
                self._sample_until_stopped(host, gpus)

    def _sample_until_stopped(self, host: Host, gpus: Gpus) -> None:
        pause, is_last = FIRST_PAUSE, False
        while not is_last:
            began = monotonic()
            is_last = self._stopping.wait(pause)
            cost = 0.0
            if Switch.on:
                before = thread_time() - host.weighing_seconds
                values = host.sample(with_rates=monotonic() - began >= min(_SHORTEST_SPAN, pause))
                self._log(values | gpus.sample())
                cost = thread_time() - host.weighing_seconds - before
            # With hundreds of workers, a sample takes long enough to be felt.
            pause = max(min(2 * pause, PAUSE), min(cost / _SHARE_OF_A_CORE, LONGEST_PAUSE))

    def _log(self, values: dict[str, float]) -> None:
        named, now = {PREFIX + name: value for name, value in values.items()}, time()

        def dispatch(fanout: Fanout) -> None:
            fanout.dispatch(calls.metrics(named, _step(fanout.ledger), now))
            fanout.send_gathered()

        # On the pump, so that no rewind comes between choosing the step and using it.
        self._pump.post(partial(dispatch, self._pump.fanout))


def _step(ledger: Ledger) -> int:
    """Where training has got to. A count of their own would upset progress and rewinds."""
    # Only a rewind takes the samples' steps back, so TensorBoard hides none and nothing warns.
    own = ledger._step("scalar", PREFIX + "processes", 0)
    return max(ledger.highest_step(PREFIX) or 0, own)
