"""Calls that leave the numbering of steps to the run."""

from collections.abc import Mapping
from itertools import chain
from typing import Any

from ._inputs import calls
from ._inputs.drafts import Draft
from ._inputs.metrics import flatten_names
from ._logger import Prefixed
from ._record_logger import RecordLogger
from ._support.arrays import drain, to_array
from ._support.mappings import has_method
from ._support.messages import describe


class SeriesLogger(RecordLogger):
    """A run, or a handle to one."""

    def log_series(self, name: str, values: Any, durations: Any = None) -> None:
        """Log values that each took some steps, such as the returns of episodes.

        The run adds up the durations, over all workers. Episodes of 10 and 5 steps are logged at
        steps 9 and 14: the last step of each.

        Args:
            name: Any text.
            values: A sequence, array or tensor of shape `(n,)`.
            durations: How many steps each value took: shape `(n,)`, or one number for all.
                None means 1.
        """
        if self._enabled():
            self._submit(calls.series(name, values, durations, self._now()))

    def log_buffer(self, buffer: Mapping[str, list[Any]]) -> None:
        """Log what has been collected, and empty the buffer.

        Args:
            buffer: A `LogBuffer`, or a dict of lists. Its numbers become scalars and its arrays
                histograms, each at the next step of its name.
        """
        self._log_buffer(buffer, "")

    def with_prefix(self, prefix: str) -> "PrefixedSeries":
        """Return a view of this run that puts `prefix/` before every name."""
        return PrefixedSeries(self, prefix)

    def _log_buffer(self, buffer: Any, prefix: str) -> None:
        if not (isinstance(buffer, Mapping) and has_method(buffer, "clear")):
            raise TypeError(
                f"log_buffer(...): got {describe(buffer)}. Pass a LogBuffer, or a dict of lists."
            )
        if self._enabled():
            try:
                names, lists = flatten_names(buffer, lambda value: isinstance(value, Mapping))
            except Exception as error:
                raise calls.blame("log_buffer", ..., error) from error.__cause__
            # All is converted before any is logged, so after a bad value nothing is there twice.
            converted = [self._records(prefix + name, values) for name, values in zip(names, lists)]
            for record in chain.from_iterable(converted):
                self._submit(record)
        # Through the class, since a key called "clear" may hide the method.
        kind: Any = type(buffer)
        kind.clear(buffer)

    def _records(self, name: str, values: list[Any]) -> list[Draft]:
        try:
            listed = values if type(values) is list else drain(values)
            arrays = [to_array(value, "Pass numbers, arrays or tensors.") for value in listed]
        except Exception as error:
            raise calls.blame("log_buffer", name, error) from error.__cause__
        # An array of one element is a number, unless the name also has larger ones.
        all_single = all(array.size == 1 for array in arrays)
        numbers = [array.item() for array in arrays if all_single or not array.ndim]
        now, notice = self._now(), self._notice("histogram", name)
        histograms = [
            calls.histogram(name, array, None, now, notice, {})
            for array in arrays
            if array.ndim and not all_single
        ]
        return [calls.series(name, numbers, None, now), *filter(None, histograms)]


class PrefixedSeries(Prefixed):
    """A prefixed view of a run, which also has `log_series` and `log_buffer`."""

    _logger: SeriesLogger

    def log_metrics(self, mapping: Any, step: Any = None, *, strict: bool = True) -> None:
        if type(mapping) is dict and {*map(type, mapping)} == {str}:
            # A run takes a flat dict several times as fast as a nested one.
            flat = dict(zip(map(self._prefix.__add__, mapping), mapping.values()))
            self._logger.log_metrics(flat, step, strict=strict)
        else:
            super().log_metrics(mapping, step, strict=strict)

    def log_series(self, name: str, values: Any, durations: Any = None) -> None:
        self._logger.log_series(self._name(name), values, durations)

    def log_buffer(self, buffer: Mapping[str, list[Any]]) -> None:
        self._logger._log_buffer(buffer, self._prefix)

    def with_prefix(self, prefix: str) -> "PrefixedSeries":
        return PrefixedSeries(self._logger, self._name(prefix))
