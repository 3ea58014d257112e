"""Another tool's table as one block for the cache, since any row can change how all are read."""

import time
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..._disk.sheet import Report
from ..._support.bounded import read_whole
from ..._support.messages import warn
from .. import cache
from ..contents import Contents

_RESTING_SECONDS = 60
"""A table that is still growing would be outdated before it is read again."""
_LARGEST_BYTES = 1 << 28
_Runs = dict[str, Contents]
_Read = Callable[[Collection[str] | None, Report], _Runs]


def read_cached(path: Path, options: Any, names: Collection[str] | None, read: _Read) -> _Runs:
    """What `read` gives for `names`. `options` has whatever else that depends on.

    The cache keeps no table that has hparams, whose secrets are masked anew each time, nor one
    that draws a warning, which would depend on `names`. It only notes that they are such.
    """
    blocks, status = cache.BlockCache(path, f"table {options}", names), path.stat()
    if not (
        cache.WORTH_CACHING <= status.st_size <= _LARGEST_BYTES
        and time.time() - status.st_mtime > _RESTING_SECONDS
        and blocks.folder
        # How a last row without its line break is read depends on more than the bytes.
        and (data := read_whole(path)).endswith(b"\n")
    ):
        return read(names, warn)
    runs: _Runs = {}

    def parse(data: bytes) -> cache.Block:
        reports: list[str] = []
        with suppress(ValueError):  # It may be about a column that is not wanted.
            runs.update(read(None, reports.append))
        if reports:
            runs.clear()
        length = len(data) if read_whole(path) == data else 0
        if list(runs) != [""] or (only := runs[""]).hparams:
            return cache.Block(length, {}, {})
        return cache.Block.of(length, only, [only.other_steps, only.stepless, only.last_steps])

    block = blocks.next_block(data, parse, len(data))
    if block.facts and not runs:
        block.add_to(contents := Contents(wanted=names))
        contents.other_steps, contents.stepless, contents.last_steps = block.facts
        runs[""] = contents
    return {label: _only(names, one) for label, one in runs.items()} or read(names, warn)


def _only(names: Collection[str] | None, contents: Contents) -> Contents:
    """As if no other columns had been read."""
    if names is None:
        return contents
    return replace(
        contents,
        scalars={name: one for name, one in contents.scalars.items() if name in names},
        stepless={name: one for name, one in contents.stepless.items() if name in names},
        wanted=names,
        unread=contents.names().difference(names),
    )
