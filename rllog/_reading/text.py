"""Numbers, times and long names as short text."""

import re

TIME_UNITS = (("days", 86_400), ("hours", 3600), ("minutes", 60), ("seconds", 1))
ELLIPSIS = "*"
"""It stands for what is left out, as it does in a shell and in `--where name=`."""
_THOUSANDS = ((1e12, "T"), (1e9, "B"), (1e6, "M"), (1e3, "k"))
_LONG_FLOAT = re.compile(r"(?<![\w.])\d+\.\d{7,}(e[-+]\d+)?(?![\w.])")


def short_number(value: float) -> str:
    """A metric's value in three or four digits, or whole from a thousand to a million."""
    if 1e3 <= abs(value) < 1e6:
        return f"{value:.0f}"
    return f"{value:.4g}" if 1 <= abs(value) < 1e3 else f"{value:.3g}"


def with_floats_rounded(texts: list[str]) -> list[str]:
    """Round long floats, as a sweep samples them, to as few digits as tell the texts apart."""

    def rounded(text: str, digits: int) -> str:
        return _LONG_FLOAT.sub(lambda number: f"{float(number[0]):.{digits}g}", text)

    attempts = ([rounded(text, digits) for text in texts] for digits in range(4, 17))
    return next((short for short in attempts if len(set(short)) == len(set(texts))), texts)


def with_unit(number: float, digits: int = 3) -> str:
    """1,234,567 as 1.23M. No digit before the point is rounded away."""
    rounds_to_one = 1 - 0.5 / 10 ** max(digits, 3)
    for size, letter in (*_THOUSANDS, (1, "")):
        if abs(number) >= rounds_to_one * size:
            scaled = number / size
            return f"{scaled:.{max(digits, len(f'{abs(scaled):.0f}'))}g}{letter}"
    return f"{number:.{digits}g}"


def byte_size(count: int) -> str:
    """1,234,567 as 1.23MB."""
    return with_unit(count).replace("B", "G") + "B"


def duration(seconds: float) -> str:
    """45s, 12m, 3h05m, 30h or 12d."""
    if 3600 <= seconds < 36_000:
        return f"{seconds // 3600:.0f}h{seconds % 3600 // 60:02.0f}m"
    name, size = next((unit for unit in TIME_UNITS if seconds >= 2 * unit[1]), TIME_UNITS[-1])
    return f"{seconds // size:.0f}{name[0]}"


def cut_middle(text: str, width: int) -> str:
    if len(text) <= width:
        return text
    end = (width - 1) // 2
    return text[: width - 1 - end] + ELLIPSIS + text[len(text) - end :]
