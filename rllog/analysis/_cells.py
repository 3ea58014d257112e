"""A run's values as the text of a table's cells."""

import math
from typing import Any

from .._support.nested import as_text, printable
from ._keys import Key
from ._overview import Overview

_THOUSANDS = ((1e12, "T"), (1e9, "B"), (1e6, "M"), (1e3, "k"))
_TIME_UNITS = (("d", 86_400), ("h", 3600), ("m", 60), ("s", 1))


def cell(key: Key, run: Overview, short: bool = False) -> str:
    """`short` rounds more, and gives "quiet" as a status."""
    if key.kind == "hparam":
        return printable(as_text(key.value(run))) if key.name in run.config else ""
    if (value := key.value(run)) is None:
        return ""
    if key.kind == "metric":
        return short_number(value) if short else f"{value:.5g}"
    return printable(_fact(key.name, value, run, short))


def _fact(name: str, value: Any, run: Overview, short: bool) -> str:
    match name:
        case "status" if short:
            return run.state
        case "step" if short:
            return with_unit(value)
        case "progress":  # 100% means done.
            return f"{math.floor(value * 100 + 1e-9)}%"
        case "rate":
            return f"{with_unit(value, 2)}/s"
        case "left" | "age":
            return duration(value)
        case "quiet":
            return "quiet" if value else ""
    return str(value)


def short_number(value: float) -> str:
    if 1e3 <= abs(value) < 1e6:
        return f"{value:.0f}"
    return f"{value:.4g}" if 1 <= abs(value) < 1e3 else f"{value:.3g}"


def with_unit(number: float, digits: int = 3) -> str:
    """1,234,567 as 1.23M. No digit before the point is rounded away."""
    for size, letter in (*_THOUSANDS, (1, "")):
        if abs(number) >= 0.9995 * size:
            scaled = number / size
            return f"{scaled:.{max(digits, len(f'{abs(scaled):.0f}'))}g}{letter}"
    return f"{number:.{digits}g}"


def duration(seconds: float) -> str:
    """45s, 12m, 3h05m, 30h or 12d."""
    if 3600 <= seconds < 36_000:
        return f"{seconds // 3600:.0f}h{seconds % 3600 // 60:02.0f}m"
    letter, size = next((unit for unit in _TIME_UNITS if seconds >= 2 * unit[1]), _TIME_UNITS[-1])
    return f"{seconds // size:.0f}{letter}"
