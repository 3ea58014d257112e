"""The one way to read a file whole and the one to read its lines, and the limits of both.

A file may be anything, so no reader takes more of it at once than these allow.
"""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, AnyStr

MAX_LINE_LENGTH = 150_000_000
"""Room for a histogram of millions of bins, as `add_histogram_raw` of 0.2 took."""
MAX_FILE_BYTES = 1024**3
"""Room for the largest config as JSON, with each character escaped and each value indented."""
MAX_RECORD_BYTES = 2 * 1024**3
"""Of an event, and of a media file. Protocol buffers can hold no more."""
MAX_READ_NAME_LENGTH = 10_000
"""Other tools allow longer names than a log call does."""


class PastLimit(ValueError):
    """A file is refused as a whole, since it or a part of it is too large."""


def check_bytes(what: object, size: int, limit: int = MAX_FILE_BYTES) -> None:
    if size > limit:
        amount = f"{limit >> 30} GiB" if limit >> 30 else f"{limit >> 20} MiB"
        raise PastLimit(f"{what} is over {amount}.")


def check_names(source: object, names: Iterable[str]) -> None:
    if len(longest := max(names, key=len, default="")) > MAX_READ_NAME_LENGTH:
        raise PastLimit(
            f"{source} has a name of over {MAX_READ_NAME_LENGTH:,} characters: {longest[:40]!r}..."
        )


def read_whole(path: Path, limit: int = MAX_FILE_BYTES) -> bytes:
    """A file's bytes. One that is too large is refused unread."""
    with open(path, "rb") as file:
        check_bytes(path, size := os.fstat(file.fileno()).st_size, limit)
        if len(data := file.read(size + 1)) > size:  # It has grown, or it is a pipe.
            data += file.read(limit - size)
    check_bytes(path, len(data), limit)
    return data


def lines_of(file: IO[AnyStr]) -> Iterator[AnyStr]:
    """The lines from where the file stands. It reads none ahead, so the caller may seek."""
    readline, too_long = file.readline, MAX_LINE_LENGTH + 1
    while line := readline(too_long):
        if len(line) == too_long:
            raise PastLimit(
                f"{file.name} has a line of over {MAX_LINE_LENGTH:,} characters: {line[:40]!r}..."
            )
        yield line
