"""Means and rates."""

import math
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._inputs.scalars import to_float
from .._support.foreign import to_array

_ACCEPTED = "Pass a number, or an array or tensor of numbers."


class RunningMean:
    """Averages values as they come, such as the losses between two log calls, without keeping them.

        loss = RunningMean()
        loss.update(1.0)
        loss.update([2.0, 6.0])
        loss.value  # 3.0

    It compensates for rounding, so its error does not grow with the count.
    """

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        """Forget all values."""
        self._sum = self._rounded_off = 0.0
        self._count = 0

    def update(self, value: Any) -> None:
        """Add a number, or each element of an array or tensor of any shape."""
        count = 1
        if type(value) is not float:
            array = to_array(value, _ACCEPTED)
            value, count = float(array.sum(dtype=np.float64)), array.size
        # Keeping what each addition rounds off stops the error from growing with the count.
        total = self._sum + value
        absorbed = total - self._sum
        self._rounded_off += (self._sum - (total - absorbed)) + (value - absorbed)
        self._sum = total
        self._count += count

    @property
    def value(self) -> float:
        """The mean of the values since the last `reset`, or NaN if there are none."""
        total = self._sum + self._rounded_off if math.isfinite(self._sum) else self._sum
        return total / self._count if self._count else math.nan

    @property
    def count(self) -> int:
        """How many values were added since the last `reset`."""
        return self._count

    def __repr__(self) -> str:
        return f"RunningMean(value={self.value}, count={self.count})"


class _Timing(NamedTuple):
    """What `StopWatch.stop` gives: work per second, and the seconds."""

    rate: float
    seconds: float


class StopWatch:
    """Measures work per second, such as environment steps, from a counter that you keep.

        watch = StopWatch()
        watch.start(steps)
        ...
        rate, seconds = watch.stop(steps)

    Args:
        average: With a counter for each worker, give the mean rate of one worker. By default it
            gives the rate of all workers together.
    """

    def __init__(self, average: bool = False) -> None:
        self._average = average
        self._start: tuple[NDArray[np.float64], float] | None = None

    def start(self, count: Any = 0) -> None:
        """Start timing.

        Args:
            count: The work done so far: a number, or one per worker as a list, array or tensor of
                shape (workers,). A `multiprocessing.Value` can stand for a number.
        """
        self._start = _read_counter(count), perf_counter()

    def stop(self, count: Any, duration: Any = None) -> _Timing:
        """Stop timing. Call `start` again before the next `stop`.

        Args:
            count: The same counter, or counters, as they stand now.
            duration: The seconds that have passed, if you have measured them yourself.

        Returns:
            `(rate, seconds)`: the work per second since `start`, and the time that it took. The
            rate is NaN if that time is 0.
        """
        if self._start is None:
            raise RuntimeError("StopWatch.stop: call start first.")
        before, started = self._start
        seconds = perf_counter() - started if duration is None else to_float(duration)
        after = _read_counter(count)
        if not seconds >= 0:
            raise ValueError(f"StopWatch.stop: duration is {seconds}. Pass 0 or more seconds.")
        if before.ndim and before.shape != after.shape:
            raise ValueError(
                f"StopWatch.stop: got {after.size} counters, and start got {before.size}."
            )
        self._start = None
        work = float((after - before).mean() if self._average else (after - before).sum())
        return _Timing(work / seconds if seconds else math.nan, seconds)

    def __getstate__(self) -> dict[str, Any]:
        # With this, `save_model` refuses it. Its start time would give another process wrong rates.
        return vars(self)


def _read_counter(count: Any) -> NDArray[np.float64]:
    """A counter's values now, as a copy: workers go on counting in the original."""
    if isinstance(count, list | tuple):
        count = [getattr(one, "value", one) for one in count]
    return to_array(getattr(count, "value", count), _ACCEPTED).astype(np.float64)
