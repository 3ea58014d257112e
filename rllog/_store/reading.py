"""Reading the tables back, as tallies and as records."""

from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from math import nan
from pathlib import Path

from .._bucket.placeholders import fetched
from .._disk.index import STRETCH_BYTES, Index, Mark
from .._records.kinds import KINDS, Entry, Media, Record, Scalars
from .._records.tally import SeriesKey, Tally
from .._support.bounded import MAX_RECORD_BYTES, lines_of, read_whole
from .._support.cells import unescape
from .._support.messages import explain, plural, warn
from .._support.threads import this_thread
from . import short_texts, tables
from .pruned import pruned_media
from .rewind_log import log_version
from .tables import HISTOGRAM_TABLE, MEDIA_TABLE, SCALAR_TABLE, Table

_BLOCK_POINTS = 4096
_LATEST_MEDIA = 50


@dataclass(frozen=True, eq=False)
class Unreadable(Entry):
    """Stands in for a damaged record, so that a backend's position moves past it."""

    row_kind: str
    problem: str

    def __post_init__(self) -> None:
        vars(self)["kind"] = self.row_kind


class Pruned(Unreadable):
    """Stands in for a media record whose file was deleted on purpose. No backend is owed it."""


class Scanner:
    """Tallies a table for its `index`, and notices rows that are not as rllog writes them."""

    def __init__(self, table: Table, folder: Path) -> None:
        self._table, self._folder = table, folder
        self.index = Index(folder / table.file, self._scan)
        self._has_odd_rows = False
        self._warns = True

    def is_intact(self) -> bool:
        """Bring the index up to date, and tell whether it has the rows that a reader gets."""
        header = self._table.header
        try:
            with open(self.index.path, "rb") as file:
                if not header.startswith(file.read(len(header))):
                    return False
                self._warns = False  # Whoever asks goes on to read such rows with more care.
                self.index.refresh()
                file.seek(self.index.end)
                return not self._has_odd_rows and b"\r" not in next(lines_of(file), b"")
        except FileNotFoundError:
            return True
        finally:
            self._warns = True

    def _scan(self, offset: int) -> Iterator[Mark]:
        """The tally of each stretch of the table from `offset` on."""
        table, folder = self._table, self._folder
        stretch: list[list[str]] = []
        start, damaged = offset, 0
        end = offset or table.first_row(folder)
        for end, _, fields in table.rows(folder, offset):
            if fields:
                stretch.append(fields)
            else:
                self._has_odd_rows, damaged = True, damaged + 1
            if end - start >= STRETCH_BYTES:
                this_thread.pulse.beat()
                yield Mark(end, self._tally_of(stretch))
                stretch, start = [], end
        if end > start:
            yield Mark(end, self._tally_of(stretch))
        if damaged and self._warns:
            warn(f"rllog: skipped {plural(damaged, 'damaged row')} of {folder / table.file}.")

    def _tally_of(self, stretch: list[list[str]]) -> Tally:
        tally, table = Tally(), self._table
        if not stretch:
            return tally
        steps, names, *_ = columns = list(zip(*stretch))
        numbers = list(map(self._floats, columns[table.numbers]))
        if table is SCALAR_TABLE:
            tally = Scalars(
                [*map(unescape, names)], [*map(int, steps)], *numbers
            )._tally_with_stats()
        else:
            for fields in stretch:
                tally.note(table.series(fields), int(fields[0]))
        if any("\ufffd" in name for _, name in tally.counts):  # It was not UTF-8.
            self._has_odd_rows = True
        return tally

    def _floats(self, cells: Sequence[str]) -> list[float]:
        """A cell that is no number still has its row counted."""
        try:
            return list(map(float, cells))
        except ValueError:
            if half := len(cells) // 2:
                return self._floats(cells[:half]) + self._floats(cells[half:])
            self._has_odd_rows |= bool(cells[0])  # `restore` leaves a damaged row's cells empty.
            return [nan]


def read(
    table: Table,
    index: Index,
    start: Mapping[SeriesKey, int],
    end: Mapping[SeriesKey, int],
    after_step: float | None,
) -> Iterator[Record]:
    """See `Store.read`. With `after_step`, only records whose step is greater."""
    folder, points = index.path.parent, []
    pruned = cache(partial(pruned_media, folder))
    for series, fields in _wanted_rows(table, index, start, end, after_step):
        try:
            if table is SCALAR_TABLE:
                points.append((series[1], int(fields[0]), float(fields[2]), float(fields[3])))
                record = None
            else:
                record = _entry(table, folder, series, fields)
        except FileNotFoundError:
            problem = f"its file, {folder / fields[3]}, is gone"
            stand_in = Pruned if fields[3] in pruned() else Unreadable
            record = stand_in(series[1], int(fields[0]), 0.0, series[0], problem)
        except (IsADirectoryError, ValueError, TypeError) as error:
            problem = f"{folder / table.file} has a row that can't be read ({explain(error)})"
            record = Unreadable(series[1], int(fields[0]), 0.0, series[0], problem)
        if points and (record or len(points) >= _BLOCK_POINTS):
            yield Scalars(*zip(*points))
            points = []
        if record:
            yield record
    if points:
        yield Scalars(*zip(*points))


def _wanted_rows(
    table: Table,
    index: Index,
    start: Mapping[SeriesKey, int],
    end: Mapping[SeriesKey, int],
    after_step: float | None,
) -> Iterator[tuple[SeriesKey, list[str]]]:
    first = {s: start.get(s, 0) for s in end if table.holds(s) and end[s] > start.get(s, 0)}
    mark = index.last_mark(
        lambda before: (
            all(before.counts[series] <= number for series, number in first.items())
            or (after_step is not None and before.highest_step <= after_step)
        )
    )
    passed = {s: mark.tally.counts[s] for s in first if mark.tally.counts[s] < end[s]}
    pulse = this_thread.pulse
    for _, _, fields in table.rows(index.path.parent, mark.offset) if passed else ():
        pulse.beat()
        if not fields or (series := table.series(fields)) not in passed:
            continue
        passed[series] = number = passed[series] + 1
        if number > first[series] and (after_step is None or int(fields[0]) > after_step):
            yield series, fields
        if number == end[series]:
            del passed[series]
            if not passed:
                return


def _entry(table: Table, folder: Path, series: SeriesKey, fields: list[str]) -> Entry:
    if table is HISTOGRAM_TABLE:
        return tables.parse_histogram(fields)
    if short_texts.is_text(fields[3]):
        data, form = short_texts.from_cell(fields[3])
    else:
        path = fetched(_media_file(folder, fields))
        data, form = read_whole(path, MAX_RECORD_BYTES), path.suffix[1:]
    head = series[1], int(fields[0]), float(fields[4])
    return media_class(series[0])._from_file(*head, data, form)


def media_class(kind: str) -> type[Media]:
    if not issubclass(cls := KINDS.get(kind, Record), Media):
        raise ValueError(f"this release of rllog knows no media of the kind {kind!r}")
    return cls


def _media_file(folder: Path, fields: list[str]) -> Path:
    path = tables.media_path(folder, fields[3])
    if not path.stat().st_size and fields[2] != "text":
        raise ValueError(f"{path} is empty")
    return path


def check_latest_media(folder: Path, index: Index) -> None:
    """Warn of damage where it is likeliest: a lost machine leaves its last files empty."""
    index.refresh()
    mark = index.last_mark(lambda before: before.counts != index.tally.counts)
    latest = deque(MEDIA_TABLE.rows(folder, mark.offset), _LATEST_MEDIA)
    pruned = pruned_media(folder) if latest else set()
    for _, _, fields in latest:
        try:
            if fields and fields[3] not in pruned and not short_texts.is_text(fields[3]):
                media_class(fields[2])
                _media_file(folder, fields)
        except (OSError, ValueError) as error:
            warn(f"rllog: the {fields[2]} {fields[1]!r} at step {fields[0]} is skipped: {error}.")


class Glance:
    """The tally of a run's scalars, from the saved index and the rows past it.

    Keep it to follow a live run: each `refresh` reads only what is new.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._start_over()

    def refresh(self) -> Tally:
        self._follow_rewinds()
        return self._index.refresh()

    def is_intact(self) -> bool:
        """Whether the tally is of the rows that a reader gets. Not so for a table saved again."""
        self._follow_rewinds()
        return self._scanner.is_intact()

    def unseen_bytes(self) -> int:
        """How much the next `refresh` must read: all, if the run was copied without its times."""
        self._follow_rewinds()
        return self._index.path.stat().st_size - self._index.end

    def _follow_rewinds(self) -> None:
        if log_version(self._folder) != self._rewinds:
            self._start_over()

    def _start_over(self) -> None:
        self._rewinds = log_version(self._folder)
        self._scanner = Scanner(SCALAR_TABLE, self._folder)
        self._index = self._scanner.index
