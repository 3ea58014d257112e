"""The store's three CSV tables: their columns, where their rows end, and records as rows."""

import json
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from .._disk.layout import ABANDONED, SCALARS
from .._records.histogram import Binned
from .._records.kinds import MAX_NAME_LENGTH, MAX_STEP, Histogram, Media
from .._records.tally import SeriesKey
from .._support.bounded import MAX_LINE_LENGTH, MAX_READ_NAME_LENGTH, lines_of
from .._support.cells import split_quoted, text_cell, unescape
from .._support.files import replacing
from .._support.messages import warn
from . import short_texts

_QUICK_LOOK_BYTES = 1 << 22
_LONGEST_NAME_BYTES = 4 * MAX_NAME_LENGTH
_WHOLE_LAST_CELL = re.compile(r"\s*(\d{10}|\d+[.,]\d+|\[.*\])\s*")


@dataclass(frozen=True, eq=False)
class Table:
    """One table's layout. Its first two columns are always the step and the name."""

    file: str
    columns: tuple[str, ...]
    kind: str | None
    """None where each row says its kind."""
    numbers: slice
    """The columns that hold a float each."""

    @property
    def header(self) -> bytes:
        return ",".join(self.columns).encode() + b"\n"

    def series(self, fields: Sequence[str]) -> SeriesKey:
        return self.kind or fields[2], unescape(fields[1])

    def holds(self, series: SeriesKey) -> bool:
        return series[0] == self.kind if self.kind else series[0] not in ("scalar", "histogram")

    def is_foreign(self, folder: Path) -> bool:
        """Whether the file has another header than ours: it is not ours, or was saved again."""
        try:
            with open(folder / self.file, "rb") as file:
                self._read_header(file)
        except (FileNotFoundError, ValueError) as error:
            return isinstance(error, ValueError)
        return False

    def first_row(self, folder: Path) -> int:
        """Where the header ends; 0 if it is not whole."""
        with open(folder / self.file, "rb") as file:
            line = self._read_header(file)
        return len(line) if line.endswith(b"\n") else 0

    def rows(self, folder: Path, offset: int = 0) -> Iterator[tuple[int, bytes, list[str]]]:
        """Each whole row from `offset` on: its end, its bytes, and unless damaged its fields."""
        with suppress(FileNotFoundError), open(folder / self.file, "rb") as file:
            end = file.seek(offset) or len(self._read_header(file))
            for row in lines_of(file):
                if not row.endswith(b"\n"):
                    return
                if b'"' not in row:
                    fields = (
                        row.decode(errors="replace").rstrip("\r\n").split(",", len(self.columns))
                    )
                elif (row := self._with_its_other_lines(row, file)).endswith(b"\n"):
                    fields = split_quoted(row.decode(errors="replace"))
                else:
                    return
                end += len(row)
                yield end, row, fields if self._is_row(fields) else []

    def is_whole(self, last_row: Sequence[str]) -> bool:
        """Whether a last row lacks only its line break, which editors leave out.

        A row ends with a list or a wall time, so all of its values are there once that one is.
        """
        return len(last_row) == len(self.columns) and bool(_WHOLE_LAST_CELL.fullmatch(last_row[-1]))

    def _is_row(self, fields: list[str]) -> bool:
        fits = len(fields) == len(self.columns) and len(fields[1]) <= MAX_READ_NAME_LENGTH
        return fits and _is_step(fields[0])

    def _with_its_other_lines(self, line: bytes, file: IO[bytes]) -> bytes:
        """A name may hold line breaks. But a stray quote must not swallow the rows behind it.

        Returns nothing if the row is torn.
        """
        lines, quoted, length, after = [line], line.count(b'"') % 2, 0, file.tell()
        while quoted and length < _LONGEST_NAME_BYTES and (more := next(lines_of(file), b"")):
            lines.append(more)
            quoted, length = quoted ^ more.count(b'"') % 2, length + len(more)

        def is_row(data: bytes) -> bool:
            return self._is_row(split_quoted(data.decode(errors="replace")))

        if not quoted and (len(lines) == 1 or is_row(b"".join(lines))):
            return b"".join(lines)
        if length < _LONGEST_NAME_BYTES and not file.read(1) and not any(map(is_row, lines[1:])):
            return b""
        file.seek(after)
        return line

    def mend(self, folder: Path, file: IO[bytes], start: int) -> int:
        """End the last row, or move it to `abandoned/` if it is torn. Returns the new size."""
        size, whole = file.seek(0, os.SEEK_END), start or self.first_row(folder)
        file.seek(whole)
        # Another writer's rows come by here at each flush, and as a rule need no closer look.
        tail = file.read(_QUICK_LOOK_BYTES)
        if whole + len(tail) == size and tail.endswith(b"\n") and b'"' not in tail:
            return size
        whole = max((end for end, _, _ in self.rows(folder, whole)), default=whole)
        if whole < size:
            file.seek(whole)
            if self.is_whole(split_quoted((torn := file.read()).decode(errors="replace"))):
                return size + file.write(b"\n")
            saved = folder / ABANDONED / f"torn-{os.urandom(4).hex()}-{self.file}"
            with replacing(saved, durable=True) as copy:
                copy.write(torn)
            file.truncate(whole)
            warn(f"rllog: {file.name} ended in a torn row, which is now in {saved}.")
        return whole

    def _read_header(self, file: IO[bytes]) -> bytes:
        line = file.readline(1024)
        if not self.header.startswith(line.removeprefix(b"\xef\xbb\xbf").replace(b"\r\n", b"\n")):
            raise ValueError(
                f"{file.name} starts with {line[:60]!r} instead of {self.header!r}, so it is not "
                f"as rllog wrote it. If a spreadsheet saved it, a resume restores it."
            )
        return line


def _is_step(cell: str) -> bool:
    digits = cell.removeprefix("-")
    return digits.isdecimal() and (
        len(digits) < 19 or (len(digits) == 19 and int(digits) <= MAX_STEP)
    )


SCALAR_TABLE = Table(SCALARS, ("step", "name", "value", "wall_time"), "scalar", slice(2, 4))
HISTOGRAM_TABLE = Table(
    "histograms.csv",
    ("step", "name", "wall_time", "min", "max", "sum", "sum_squares", "edges", "counts"),
    "histogram",
    slice(2, 7),
)
MEDIA_TABLE = Table("media.csv", ("step", "name", "kind", "file", "wall_time"), None, slice(4, 5))
TABLES = (SCALAR_TABLE, HISTOGRAM_TABLE, MEDIA_TABLE)


def histogram_row(record: Histogram) -> bytes:
    *moments, edges, counts = record._binned
    numbers = ",".join(map(repr, [record.wall_time, *moments]))
    row = f'{record.step},{text_cell(record.name)},{numbers},"{edges}","{counts}"\n'.encode()
    if len(row) > MAX_LINE_LENGTH:  # It could not be read back.
        raise ValueError(f"{len(counts):,} bins are too many for a row of {HISTOGRAM_TABLE.file}")
    return row


def media_row(record: Media, file: str) -> bytes:
    name = text_cell(record.name)
    return f"{record.step},{name},{record.kind},{file},{record.wall_time!r}\n".encode()


def parse_histogram(fields: Sequence[str]) -> Histogram:
    wall_time, low, high, total, squares = map(float, fields[2:7])
    edges, counts = [*map(float, json.loads(fields[7]))], [*map(int, json.loads(fields[8]))]
    if not counts or len(edges) != len(counts) + 1:
        raise ValueError("the edges do not fit the counts")
    binned = Binned(low, high, total, squares, edges, counts)
    return Histogram(unescape(fields[1]), int(fields[0]), wall_time, binned)


def listed_media_files(folder: Path) -> Iterator[str]:
    """The files that a folder's media.csv names, by their paths from the run."""
    cells = (fields[3] for _, _, fields in MEDIA_TABLE.rows(folder) if fields)
    return (cell for cell in cells if not short_texts.is_text(cell))


def media_path(folder: Path, file: str) -> Path:
    """A row may come from anyone, and must not point outside its run."""
    if Path(file).anchor or ".." in Path(file).parts:
        raise ValueError(f"{file!r} is outside the run folder")
    return folder / file
