"""Calls that leave the numbering of steps to the run."""

from collections.abc import Mapping
from typing import Any

from ._convert import records
from ._convert.arrays import to_array
from ._errors import describe
from ._logger import Prefixed
from ._record_logger import RecordLogger
from ._records import Record


class SeriesLogger(RecordLogger):
    """A run, or a handle to one."""

    def log_series(self, name: str, values: Any, durations: Any = None) -> None:
        """Log values that each move the name's step on by their duration, 1 by default, from -1.

        Episode returns with their lengths thus land on total environment steps over all workers.
        """
        if self._enabled():
            self._submit(records.series(name, values, durations, self._now()))

    def log_buffer(self, buffer: Mapping[str, list[Any]]) -> None:
        """Log a `LogBuffer` and empty it: numbers as scalars, arrays as histograms."""
        self._log_buffer(buffer, "")

    def with_prefix(self, prefix: str) -> "PrefixedSeries":
        """A view of this run that puts `prefix/` before every name."""
        return PrefixedSeries(self, prefix)

    def _log_buffer(self, buffer: Any, prefix: str) -> None:
        if not (isinstance(buffer, Mapping) and hasattr(buffer, "clear")):
            raise TypeError(f"log_buffer(...): got {describe(buffer)}. Pass a LogBuffer.")
        if self._enabled():
            # All is converted before any is logged, so after a bad value nothing is there twice.
            converted = [r for name in buffer for r in self._records(prefix + name, buffer[name])]
            for record in converted:
                self._submit(record)
        buffer.clear()

    def _records(self, name: str, values: list[Any]) -> list[Record]:
        try:
            arrays = [to_array(value, "Pass numbers, arrays or tensors.") for value in values]
        except (TypeError, ValueError) as error:
            raise records.blame("log_buffer", name, error) from None
        # An array of one element is a number, unless the name also has larger ones.
        all_single = all(array.size == 1 for array in arrays)
        numbers = [array.item() for array in arrays if all_single or not array.ndim]
        now, notice = self._now(), self._notice("histogram", name)
        histograms = [
            records.histogram(name, array, None, now, notice, {})
            for array in arrays
            if array.ndim and not all_single
        ]
        return [records.series(name, numbers, None, now), *filter(None, histograms)]


class PrefixedSeries(Prefixed):
    _logger: SeriesLogger

    def log_series(self, name: str, values: Any, durations: Any = None) -> None:
        self._logger.log_series(self._name(name), values, durations)

    def log_buffer(self, buffer: Mapping[str, list[Any]]) -> None:
        self._logger._log_buffer(buffer, self._prefix)

    def with_prefix(self, prefix: str) -> "PrefixedSeries":
        return PrefixedSeries(self._logger, self._name(prefix))
