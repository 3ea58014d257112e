"""The rows and numbers of CSV files, as programs write them and as people save them again."""

import csv
import io
import json
import re
import time
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, islice, pairwise
from pathlib import Path
from typing import IO, NamedTuple, TypeVar

from .._support.bounded import MAX_LINE_LENGTH, PastLimit, check_names, lines_of, read_whole
from .._support.cells import split_rows
from .._support.messages import plural, warn
from .signatures import binary_kind

NUMBER = re.compile(r"[-+−]?(\d[\d.,]*|[.,]\d+)(e[-+]?\d+)?|[-+]?(nan|inf|infinity)", re.IGNORECASE)
GROUPED = re.compile(r"[-+−]?[1-9]\d{0,2}([.,'’\s]\d{3})+([.,]\d+)?")
_PRINTED_TENSOR = re.compile(
    r"""(?<![^,;|\s"])(?:tensor|[Aa]rray|tf\.Tensor|np\.(?:float|int)\d+)
    \(\[*([-+\w.]+)\]*(?:,\ ?\w+=(?:\(\)|[^,()])*)*\)""",
    re.VERBOSE,
)
MAX_COLUMNS = 100_000
_T = TypeVar("_T")
_DELIMITERS = (",", ";", "\t", "|")
_SAMPLE_LINES, _MAX_TITLE_ROWS, _CHUNK_ROWS = 300, 20, 20_000
_COMMA_NUMBER = re.compile(r"[-+−]?\d*,\d+([eE][-+]?\d+)?")
_DATA_LINE = re.compile(r'\s*"?[-+]?\d')
_GROWING_SECONDS, _BUFFER_BYTES = 60, 4096
Row = list[str]
Report = Callable[[str], None]
"""Is told what was left out of a file."""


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
    return io.TextIOWrapper(file, _encoding(file.peek(4)), "surrogateescape", newline="")


def whole_text(path: Path) -> str:
    data = read_whole(path)
    return data.decode(_encoding(data), "surrogateescape")


def _encoding(start: bytes) -> str:
    # The zeros that a lost machine leaves would pass for UTF-32.
    return json.detect_encoding(start) if any(start[:4]) else "utf-8"


def first_lines(path: Path, count: int) -> list[str]:
    """So many lines, or fewer if they are very long."""
    lines, length = [], 0
    with open_text(path) as file:
        for line in islice(lines_of(file), count):
            lines.append(line)
            if (length := length + len(line)) > MAX_LINE_LENGTH:
                break
    return lines


def check_width(path: Path, columns: int) -> None:
    if columns > MAX_COLUMNS:
        raise PastLimit(f"{path} has over {MAX_COLUMNS:,} columns.")


def torn_row_message(path: Path, line: str) -> str:
    return (
        f"rllog: {path}: left out the last row, {line[:60]!r}. It has no line break after it and "
        f"looks cut off; add one if it is whole."
    )


class _Header(NamedTuple):
    """One of a file's header rows."""

    width: int
    """With any empty cells at its end."""
    places: list[int]
    """Where each of its columns is among the file's."""


class Sheet:
    """The rows of a CSV file, as a program or a spreadsheet saved it.

    Writers that add to a file may each bring a header. A row belongs to the latest one that is as
    wide as it is.
    """

    def __init__(
        self,
        path: Path,
        starts: Callable[[Row], bool],
        expected: str,
        tidy: Callable[[str], str] = str,
        report: Report = warn,
        lost_header: Sequence[str] = (),
    ) -> None:
        """`starts` knows the header, or in a file without one the first row. Titles may precede.

        Each line goes through `tidy` before it is split. `lost_header` stands in for a first line
        that has become zeros.
        """
        self.path, self._starts, self._tidy, self._report = path, starts, tidy, report
        self.titles: list[str] = []
        self.first: Row = []
        self.columns: Row = []
        """Those of `first`, and then those that later headers have added so far."""
        self.misfits = Counter[int]()
        """How many rows fit no header, by their width."""
        self._headers: list[_Header] = []
        """The latest first."""
        self._skipped, self._first_problem = 0, ""
        self._padded, self._first_rows = False, list[str]()
        if kind := binary_kind(path):
            raise ValueError(f"{path} is {kind}.")
        sample = list(map(tidy, first_lines(path, _SAMPLE_LINES)))
        if lost_header and sample and sample[0].startswith("\0"):
            self.skip("the file starts with zeros")
            sample[0] = ",".join(lost_header)
        self._delimiter, self._start = ",", len(sample)
        for number, line in enumerate(sample[:_MAX_TITLE_ROWS]):
            for delimiter in _DELIMITERS:
                row = self._split(line, delimiter)
                if (
                    row
                    and starts(row)
                    and not self._under_another_header(sample, number, delimiter)
                ):
                    self._delimiter, self._start, self.first = delimiter, number, row
                    self.titles, self.columns = sample[:number], [*row]
                    self._note_header(self._split(line, delimiter, trim=False))
                    self._first_rows = sample[number:]
                    self._padded = f"{delimiter} " in line or f" {delimiter}" in line
                    return
        whole = [line for line in sample if line.strip() and line.endswith(("\n", "\r"))]
        if any(not line.startswith("#") for line in whole):
            raise ValueError(f"{path} starts with {whole[0][:60]!r}. Expected {expected}.")
        if "".join(sample).strip() and not whole:
            report(f"rllog: {path} is cut off in its first line.")

    @cached_property
    def numbers(self) -> NumberParser:
        """Made on first use, as a search for runs looks only at each table's header."""
        return NumberParser(self.path, self._has_decimal_commas(self._first_rows))

    def _has_decimal_commas(self, lines: list[str]) -> bool:
        rows = [self._split(line, self._delimiter) for line in lines]
        names = self.column("name")  # A metric may be called 1,5.
        cells = [cell for row in rows for place, cell in enumerate(row) if place != names]
        with_comma = [cell for cell in cells if _COMMA_NUMBER.fullmatch(cell)]
        if self._delimiter == ";":
            return bool(with_comma) or not any(re.search(r"\d\.\d", cell) for cell in cells)
        return not all(map(GROUPED.fullmatch, with_comma))

    def column(self, *names: str) -> int | None:
        """Where the first of these names stands in the header, in any letter case."""
        header = [*map(fold, self.first)]
        return next((header.index(name) for name in names if name in header), None)

    def text(self, cell: str) -> str:
        check_names(self.path, [cell])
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
            except (AmbiguousCell, PastLimit):
                raise
            except (ValueError, TypeError, OverflowError) as error:
                self.skip(str(error))
        return parsed

    def skip(self, problem: str) -> None:
        self._skipped += 1
        self._first_problem = self._first_problem or problem

    def chunks(
        self, header: bool = True, is_whole: Callable[[Row], bool] | None = None
    ) -> Iterator[list[Row]]:
        """The rows, with a cell for each of `columns`. At the end it reports what was left out.

        `is_whole` judges a last row that has no line break. By default it is whole, unless the file
        may still be growing.
        """
        if not self.first:
            return
        for line in () if header else filter(_DATA_LINE.match, self.titles):
            self.skip(f"{line.strip()[:60]!r} is not a row of numbers")
        with open_text(self.path) as file:
            lines = islice(map(self._tidy, lines_of(file)), self._start + header, None)
            rows = self._in_column_order(self._whole_rows(lines, is_whole), header)
            try:
                while chunk := list(islice(rows, _CHUNK_ROWS)):
                    if len(chunk[0]) < (width := len(self.columns)):
                        chunk = [row + [""] * (width - len(row)) for row in chunk]
                    yield chunk
            except UnicodeError as error:
                raise ValueError(f"{self.path} is not text throughout: {error}.") from None
        if self._skipped:
            left_out = plural(self._skipped, "damaged row")
            self._report(f"rllog: {self.path}: left out {left_out}; first, {self._first_problem}.")

    def _in_column_order(self, rows: Iterable[Row], has_header: bool) -> Iterator[Row]:
        for row in rows:
            if not (row and row[0][:1].isdigit()):  # Most rows need no closer look.
                if not "".join(row).strip():
                    continue
                if has_header and self._is_header(row):
                    self._note_header(row)
                    continue
            if len(row) == len(self.columns) and len(self._headers) == 1:
                yield row
            elif header := self._header_of(row):
                cells = [""] * len(self.columns)
                for place, cell in zip(header.places, row):
                    cells[place] = cell
                yield cells
            else:
                self.misfits[len(row)] += 1
                text, width = self._delimiter.join(row)[:60], len(self._headers[0].places)
                self.skip(f"{text!r} has {len(row)} cells and not {width}")

    def _is_header(self, row: Row) -> bool:
        if any(map(NUMBER.fullmatch, map(str.strip, row))):
            return row[0].strip() == self.first[0] and _trimmed(row) == self.first
        names = {*map(fold, row)} - {""}
        known = names.intersection(map(fold, self.columns))
        return self._starts(_trimmed(row)) or 2 * len(known) >= len(names) > 1

    def _note_header(self, row: Row) -> None:
        places: list[int] = []
        used: set[int] = set()
        same, alike = defaultdict[str, list[int]](list), defaultdict[str, list[int]](list)
        for place, name in reversed([*enumerate(self.columns)]):
            same[name].append(place)
            alike[fold(name)].append(place)
        for name in _trimmed(row):
            candidates = chain(_popped(same[name]), _popped(alike[fold(name)]))
            place = next((one for one in candidates if one not in used), len(self.columns))
            places.append(place)
            used.add(place)
            if place == len(self.columns):
                self.columns.append(name)
        check_width(self.path, len(self.columns))
        header = _Header(len(row), places)
        self._headers = [header, *(other for other in self._headers if other != header)]

    def _header_of(self, row: Row) -> _Header | None:
        for header in self._headers:
            if header.width == len(row):
                return header
        latest = self._headers[0]
        return latest if len(_trimmed(row)) <= len(latest.places) <= len(row) else None

    def _whole_rows(
        self, lines: Iterator[str], is_whole: Callable[[Row], bool] | None
    ) -> Iterator[Row]:
        previous: Row = []
        for row, line in self._rows_and_lines(lines):
            if line[-1] not in "\r\n" and line.strip():
                fits = row and self._header_of(row)
                if not fits or not (is_whole(row) if is_whole else self._has_ended(row, previous)):
                    self._report(torn_row_message(self.path, line))
                else:
                    yield row
                return  # What a writer adds from now on would start in the middle of this row.
            if row:
                yield (previous := row)
            elif line.strip():
                self.skip(f"{line.strip()[:60]!r} has a quote that is not closed")

    def _has_ended(self, last: Row, previous: Row) -> bool:
        """Whether a last row without a line break is whole, and not all that is there so far."""
        status = self.path.stat()
        if status.st_size % _BUFFER_BYTES == 0:  # The rest is in its writer's buffer.
            return False
        may_be_growing = time.time() - status.st_mtime < _GROWING_SECONDS
        return not (may_be_growing and previous and len(last[-1]) < len(previous[-1]))

    def _rows_and_lines(self, lines: Iterator[str]) -> Iterator[tuple[Row, str]]:
        """Each row with its last line. A line with a stray quote costs itself, as an empty row."""
        taken: list[str] = []
        again: deque[str] = deque()

        def feed() -> Iterator[str]:
            length = 0
            while line := again.popleft() if again else next(lines, ""):
                length = length + len(line) if taken else 0
                taken.append(line)
                if length > MAX_LINE_LENGTH:  # No row is that long, so its quote is a stray one.
                    raise csv.Error
                if len(line) >= MAX_COLUMNS:
                    self._check_unsplit(line, self._delimiter)
                yield line

        while True:
            with suppress(csv.Error):
                for row in split_rows(
                    feed(), self._delimiter, strict=True, skipinitialspace=self._padded
                ):
                    if len(row) > MAX_COLUMNS:
                        check_width(self.path, len(row))
                    if len(taken) > 1 and not self._header_of(row):
                        break
                    yield row, taken[-1]
                    taken.clear()
            if not taken:
                return
            line = taken[0]
            again.extendleft(taken[:0:-1])
            taken.clear()
            yield [] if line.count('"') % 2 else self._split(line, self._delimiter, False), line

    def _under_another_header(self, lines: list[str], number: int, delimiter: str) -> bool:
        """Whether a row of numbers belongs to columns that mean something else."""
        if not _DATA_LINE.match(lines[number]):
            return False
        # A blank line ends a title, unless every row has one, as from Python's csv on Windows.
        is_spaced = not any(one.strip() and other.strip() for one, other in pairwise(lines))
        above = [text for text in lines[:number] if text.strip() or not is_spaced]
        for distance, text in enumerate(reversed(above)):
            cells = self._split(text, delimiter)
            is_row = _DATA_LINE.match(text) or (distance and any(map(NUMBER.fullmatch, cells)))
            if not is_row:
                return len(cells) > 1 and not text.startswith("#")
        return False

    def _check_unsplit(self, line: str, delimiter: str) -> None:
        """Refuse a line with too many cells before each becomes an object, if that is plain."""
        if '"' not in line:
            check_width(self.path, line.count(delimiter) + 1)

    def _split(self, line: str, delimiter: str, trim: bool = True) -> Row:
        self._check_unsplit(line, delimiter)
        try:
            row = next(split_rows([line], delimiter, skipinitialspace=True), [])
        except csv.Error:
            return []
        check_width(self.path, len(row))
        return _trimmed(row) if trim else [cell.strip() for cell in row]


def _popped(stack: list[int]) -> Iterator[int]:
    while stack:
        yield stack.pop()


def _trimmed(row: Row) -> Row:
    """Without the spaces around its cells, and without the empty cells at its end."""
    cells = [cell.strip() for cell in row]
    while cells and not cells[-1]:
        cells.pop()
    return cells
