"""Telling the samples of `capture="system"` from the scalars that training logs."""

import re

from .tally import Series

PREFIX = "system/"
# Not the prefix alone: programs have scalars of their own under it, which count like any other.
_NAMES = re.compile(
    PREFIX + r"(cpu_percent|memory_gib|processes|disk_(read|write)_mib_per_s|disk_free_gib"
    r"|machine_(cpu|memory)_percent|gpu\d+_(percent|memory_gib|memory_percent|watts|celsius))"
)


def is_sample(series: Series) -> bool:
    kind, name = series
    return kind == "scalar" and _NAMES.fullmatch(name) is not None
