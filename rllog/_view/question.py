"""What the page asks, with each field checked as it is taken."""

import math
from typing import Any

from .._support.messages import describe


class Question:
    """The fields of one request. A field that is missing or null has its default."""

    def __init__(self, fields: Any) -> None:
        if not isinstance(fields, dict):
            raise TypeError(f"A question is a JSON object, and this is {describe(fields)}.")
        self._fields = {key: value for key, value in fields.items() if value is not None}

    def __contains__(self, key: str) -> bool:
        return key in self._fields

    def text(self, key: str, default: str = "") -> str:
        if not isinstance(value := self._fields.get(key, default), str):
            raise TypeError(f"{key} is {describe(value)}, and should be text.")
        return value

    def texts(self, key: str, default: tuple[str, ...] = ()) -> tuple[str, ...]:
        values = self._fields.get(key, default)
        if not (isinstance(values, list | tuple) and all(isinstance(one, str) for one in values)):
            raise TypeError(f"{key} is {describe(values)}, and should be a list of texts.")
        return tuple(values)

    def flag(self, key: str) -> bool:
        return self._fields.get(key) is True

    def span(self, key: str) -> tuple[float, float] | None:
        """A range from a lower number to a higher one."""
        match self._fields.get(key):
            case None:
                return None
            case [int() | float() as low, int() | float() as high] if 0 < high - low < math.inf:
                return float(low), float(high)
            case other:
                raise ValueError(f"{key} is {describe(other)}, and should be two rising numbers.")
