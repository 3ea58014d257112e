"""The load on the NVIDIA GPUs that this process may use."""

import os
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from ..._support.messages import explain, warn
from ..._support.process import load
from .host import GIB

_NO_GPU = "NVMLError_LibraryNotFound", "NVMLError_DriverNotLoaded"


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
