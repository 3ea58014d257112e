"""The rows and numbers of CSV files, as programs write them and as people save them again."""

import csv
import io
import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice, pairwise
from pathlib import Path
from typing import IO, TypeVar

from .._support.cells import split_rows
from .._support.messages import plural, warn

NUMBER = re.compile(r"[-+−]?(\d[\d.,]*|[.,]\d+)(e[-+]?\d+)?|[-+]?(nan|inf|infinity)", re.IGNORECASE)
GROUPED = re.compile(r"[-+−]?[1-9]\d{0,2}([.,'’\s]\d{3})+([.,]\d+)?")
_PRINTED_TENSOR = re.compile(
    r"""(?<![^,;|\s"])(?:tensor|[Aa]rray|tf\.Tensor|np\.(?:float|int)\d+)
    \(\[*([-+\w.]+)\]*(?:,\ ?\w+=(?:\(\)|[^,()])*)*\)""",
    re.VERBOSE,
)
_T = TypeVar("_T")
_DELIMITERS = (",", ";", "\t", "|")
_SAMPLE_LINES, _MAX_TITLE_ROWS, _CHUNK_ROWS = 300, 20, 20_000
_COMMA_NUMBER = re.compile(r"[-+−]?\d*,\d+([eE][-+]?\d+)?")
_DATA_LINE = re.compile(r'\s*"?[-+]?\d')
Row = list[str]


class AmbiguousCell(ValueError):
    """Refuses a whole file, as a guess at one cell could be wrong by a factor of a thousand."""


def unwrap_tensors(line: str) -> str:
    """A line with `5` for each `tensor(5, device='cuda:0')`, whose comma no writer quotes."""
    return _PRINTED_TENSOR.sub(r"\1", line) if "(" in line else line


@dataclass(frozen=True)
class NumberParser:
    """Reads the numbers of one file, which has either decimal points or decimal commas."""

    path: Path
    decimal_comma: bool = False

    def number(self, cell: str) -> float:
        text = cell.strip().replace("−", "-")
        decimal = "," if self.decimal_comma else "."
        if GROUPED.fullmatch(text) and re.search(rf"[^-+\d{decimal}]|\{decimal}.*\{decimal}", text):
            raise AmbiguousCell(
                f"{self.path}: {cell!r} seems to have thousands separators, beside decimals with "
                f"{decimal!r}. Save the file without them."
            )
        try:
            # Python would take the id 12345_00001 for a number.
            return float(text.replace(decimal, ".").replace("_", "?"))
        except ValueError:
            raise ValueError(f"{cell[:40]!r} is not a number") from None

    def whole(self, cell: str) -> int:
        if cell.isdecimal() or re.fullmatch(r"\s*[-+]?\d+\s*", cell):
            number: float = int(cell)
        elif GROUPED.fullmatch(cell.strip()) and not re.search(r"[.,]0{1,2}\s*$", cell):
            raise AmbiguousCell(
                f"{self.path}: the step {cell!r} has separators. Save it without them."
            )
        else:
            number = self.number(cell)
        if not (abs(number) < 2**63 and number == int(number)):
            raise ValueError(f"the step {cell[:40]!r} is not a whole number")
        return int(number)

    def value(self, cell: str) -> float | None:
        """A number, or 1 and 0 for true and false. None for other text."""
        try:
            return self.number(cell) if cell else None
        except AmbiguousCell:
            raise
        except ValueError:
            return {"true": 1.0, "false": 0.0}.get(cell.strip().casefold())

    def floats(self, cells: Sequence[str]) -> list[float]:
        """Quickly, or ValueError if any cell needs a closer look."""
        if self.decimal_comma or "_" in "".join(cells):
            raise ValueError
        return list(map(float, cells))


def fold(cell: str) -> str:
    return cell.strip().casefold().replace(" ", "_")


def open_text(path: Path) -> IO[str]:
    file = open(path, "rb")  # noqa: SIM115
    return io.TextIOWrapper(file, json.detect_encoding(file.peek(4)), "surrogateescape", newline="")


class Sheet:
    """The rows of a CSV file, as a program or a spreadsheet saved it."""

    def __init__(
        self,
        path: Path,
        starts: Callable[[Row], bool],
        expected: str,
        tidy: Callable[[str], str] = str,
    ) -> None:
        """`starts` knows the header, or in a file without one the first row. Titles may precede.

        Each line goes through `tidy` before it is split.
        """
        self.path, self._tidy = path, tidy
        self.titles: list[str] = []
        self.first: Row = []
        self._skipped, self._first_problem = 0, ""
        self.numbers, self._padded = NumberParser(path), False
        with open_text(self.path) as file:
            sample = list(map(tidy, islice(file, _SAMPLE_LINES)))
        if "".join(sample).startswith(("PK\x03\x04", "\udcd0\udccf")):
            raise ValueError(f"{path} is a spreadsheet's workbook. Save it as CSV.")
        self._delimiter, self._start = ",", len(sample)
        for number, line in enumerate(sample[:_MAX_TITLE_ROWS]):
            for delimiter in _DELIMITERS:
                row = _split_line(line, delimiter)
                if row and starts(row) and not _under_another_header(sample, number, delimiter):
                    self._delimiter, self._start, self.first = delimiter, number, row
                    self.titles = sample[:number]
                    self.numbers = NumberParser(path, self._has_decimal_commas(sample[number:]))
                    self._padded = f"{delimiter} " in line or f" {delimiter}" in line
                    return
        whole = [line for line in sample if line.strip() and line.endswith(("\n", "\r"))]
        if any(not line.startswith("#") for line in whole):
            raise ValueError(f"{path} starts with {whole[0][:60]!r}. Expected {expected}.")
        if "".join(sample).strip() and not whole:
            warn(f"rllog: {path} is cut off in its first line.")

    def _has_decimal_commas(self, lines: list[str]) -> bool:
        cells = (cell for line in lines for cell in _split_line(line, self._delimiter))
        with_comma = [cell for cell in cells if _COMMA_NUMBER.fullmatch(cell)]
        if self._delimiter == ";":
            return bool(with_comma) or not any(re.search(r"\d\.\d", line) for line in lines)
        return not all(map(GROUPED.fullmatch, with_comma))

    def column(self, *names: str) -> int | None:
        """Where the first of these names stands in the header, in any letter case."""
        header = [*map(fold, self.first)]
        return next((header.index(name) for name in names if name in header), None)

    def text(self, cell: str) -> str:
        try:
            cell.encode()
        except UnicodeEncodeError:
            raw = cell.encode(errors="surrogateescape")
            raise AmbiguousCell(
                f"{self.path}: {raw!r} is not UTF-8. Save the file as UTF-8."
            ) from None
        return cell.strip() if self._padded else cell

    def parse(self, rows: list[Row], convert: Callable[[Row], _T]) -> list[_T]:
        """Convert the rows one by one, and skip the damaged ones."""
        parsed = []
        for row in rows:
            try:
                parsed.append(convert(row))
            except AmbiguousCell:
                raise
            except (ValueError, TypeError, OverflowError) as error:
                self.skip(str(error))
        return parsed

    def skip(self, problem: str) -> None:
        self._skipped += 1
        self._first_problem = self._first_problem or problem

    def chunks(self, header: bool = True) -> Iterator[list[Row]]:
        """The rows, all as wide as the first. At the end it warns of what was left out."""
        if not self.first:
            return
        width = len(self.first)
        for line in () if header else filter(_DATA_LINE.match, self.titles):
            self.skip(f"{line.strip()[:60]!r} is not a row of numbers")
        with open_text(self.path) as file:
            lines = self._whole_lines(map(self._tidy, file), self._start + header)
            rows = _split(lines, self._delimiter, self._padded)
            try:
                while chunk := list(islice(rows, _CHUNK_ROWS)):
                    if {*map(len, chunk)} != {width} or not all(map(any, chunk)):
                        chunk = [row for raw in chunk if (row := self._fit(raw, width))]
                    if chunk:
                        yield chunk
            except (csv.Error, UnicodeError) as error:
                warn(f"rllog: {self.path} is damaged, and was read only in part ({error}).")
        if self._skipped:
            rows_left_out = plural(self._skipped, "damaged row")
            warn(f"rllog: {self.path}: left out {rows_left_out}; first, {self._first_problem}.")

    def _fit(self, row: Row, width: int) -> Row:
        if not "".join(row).strip():
            return []
        if len(row) < width or "".join(row[width:]).strip():
            self.skip(f"{self._delimiter.join(row)[:60]!r} has {len(row)} cells and not {width}")
            return []
        return row[:width]

    def _whole_lines(self, file: Iterable[str], start: int) -> Iterator[str]:
        previous = ""
        for line in islice(file, start, None):
            if line[-1] in "\r\n" or not line.strip() or self._seems_whole(line, previous):
                yield (previous := line)
            else:
                warn(
                    f"rllog: {self.path}: left out the last row, {line[:60]!r}. It has no line "
                    f"break after it and looks cut off; add one if it is whole."
                )
                return

    def _seems_whole(self, line: str, previous: str) -> bool:
        """Editors leave out the last line break too, but then the last cell is as long as ever."""
        last, before = (_split_line(text, self._delimiter, trim=False) for text in (line, previous))
        return (
            line.count('"') % 2 == 0
            and len(last) == len(before)
            and len(last[-1]) >= len(before[-1])
        )


def _under_another_header(lines: list[str], number: int, delimiter: str) -> bool:
    """Whether a row of numbers belongs to columns that mean something else."""
    if not _DATA_LINE.match(lines[number]):
        return False
    # A blank line ends a title, unless every row has one, as from Python's csv on Windows.
    is_spaced = not any(one.strip() and other.strip() for one, other in pairwise(lines))
    above = [text for text in lines[:number] if text.strip() or not is_spaced]
    for distance, text in enumerate(reversed(above)):
        cells = _split_line(text, delimiter)
        is_row = _DATA_LINE.match(text) or (distance and any(map(NUMBER.fullmatch, cells)))
        if not is_row:
            return len(cells) > 1 and not text.startswith("#")
    return False


def _split(lines: Iterable[str], delimiter: str, padded: bool) -> Iterator[Row]:
    if padded:
        return csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    return split_rows(lines, delimiter)


def _split_line(line: str, delimiter: str, trim: bool = True) -> Row:
    try:
        row = [cell.strip() for cell in next(_split([line], delimiter, True), [])]
    except csv.Error:
        return []
    while trim and row and not row[-1]:
        row.pop()
    return row
