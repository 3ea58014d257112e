"""Collecting values where there is no logger."""

from collections.abc import Iterator, Mapping
from typing import Any

from ._inputs.calls import blame
from ._inputs.scalars import to_name
from ._support.foreign import to_array


class LogBuffer(Mapping[str, list[Any]]):
    """Collects values in code that has no logger, such as an agent's update, to be logged later.

        buffer = LogBuffer()
        buffer.append("loss", loss)
        run.log_buffer(buffer)  # logs the values, and empties the buffer

    It reads like a dict from each name to the list of its values, and can be pickled.
    """

    def __init__(self) -> None:
        self._lists: dict[str, list[Any]] = {}

    def append(self, name: str, value: Any) -> None:
        """Add a value. It is copied, so the buffer keeps no GPU memory or autograd graph alive.

        Args:
            name: What it will be logged as.
            value: A number, which will be logged as a scalar, or an array or tensor of any shape,
                which will be a histogram. Arrays of one element count as numbers, unless the name
                also has larger ones.
        """
        try:
            array = to_array(value, "Pass a number, an array or a tensor.")
            copy = array.copy() if array.ndim else array.item()
            self._lists.setdefault(to_name(name), []).append(copy)
        except Exception as error:
            raise blame("LogBuffer.append", name, error) from error.__cause__

    def clear(self) -> None:
        """Remove every name and its values."""
        self._lists.clear()

    def __getitem__(self, name: str) -> list[Any]:
        return self._lists[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._lists)

    def __len__(self) -> int:
        return len(self._lists)

    def __repr__(self) -> str:
        return f"LogBuffer({self._lists!r})"
