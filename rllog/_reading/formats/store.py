"""Reading our own store."""

import os
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ..._bucket.placeholders import fetched
from ..._bucket.places import place_of
from ..._config.limits import TooLarge, check_depth
from ..._disk.layout import HPARAMS, beside
from ..._disk.sheet import Report, Row, Sheet
from ..._store import resaved, short_texts, snapshot
from ..._store.format import RunDescription
from ..._store.pruned import pruned_media
from ..._store.tables import (
    HISTOGRAM_TABLE,
    MEDIA_TABLE,
    SCALAR_TABLE,
    Table,
    parse_histogram,
)
from ..._support.bounded import MAX_RECORD_BYTES, read_whole
from ..._support.cells import unescape
from ..._support.files import read_json
from ..._support.messages import plural, warn
from ..._support.nested import merge
from ..contents import Contents, StoredHistogram, StoredMedia
from .scalar_rows import read_intact


def read_store(folder: Path, names: Collection[str] | None) -> Contents:
    """Read a run's tables and hparams. With `names`, only those scalars and no histograms."""

    def read(tables: Path, report: Report) -> Contents:
        contents = _read_scalars(folder / SCALAR_TABLE.file, tables, names, report)
        if names is None:
            histograms = map(parse_histogram, _rows(HISTOGRAM_TABLE, tables, report))
            contents.histograms = list(map(StoredHistogram._of, histograms))
        media = _listed_media(folder, tables, report)
        contents.media = _still_there(folder, media, report) if names is None else media
        return contents

    return replace(snapshot.read_tables(folder, read), hparams=_hparams(folder))


def add_hparams_and_media(folder: Path, contents: Contents) -> Contents:
    contents.hparams = _hparams(folder)
    contents.media += _listed_media(folder, folder, warn)
    return contents


def _hparams(folder: Path) -> dict[str, Any]:
    usual = folder / HPARAMS
    return merge(read_json_or_warn(usual), read_json_or_warn(beside(usual)))


def _rows(table: Table, folder: Path, report: Report) -> Iterator[Row]:
    for sheet, rows in resaved.chunks(table, folder / table.file, report):
        yield from sheet.parse(rows, partial(resaved.plain_fields, table, sheet))


def _listed_media(folder: Path, tables: Path, report: Report) -> list[StoredMedia]:
    rows = list(_rows(MEDIA_TABLE, tables, report))
    pruned = pruned_media(folder) if rows else set()
    return [_media(folder, fields) for fields in rows if fields[3] not in pruned]


def _media(folder: Path, fields: Row) -> StoredMedia:
    step, name, kind, file, wall_time = fields
    head = unescape(name), int(step), float(wall_time)
    if short_texts.is_text(file):
        data, form = short_texts.from_cell(file)
        return StoredMedia(*head, kind, None, partial(bytes, data), form == "md")
    path = folder / file
    shown = None if place_of(path) else path
    return StoredMedia(*head, kind, shown, partial(_read_media, path), path.suffix == ".md", path)


def _read_media(path: Path) -> bytes:
    return read_whole(fetched(path), MAX_RECORD_BYTES)


def _still_there(folder: Path, media: list[StoredMedia], report: Report) -> list[StoredMedia]:
    """People delete `media/` to make room, or copy a run without it."""
    there = [item for item in media if not item._file or os.path.isfile(item._file)]
    if gone := len(media) - len(there):
        report(f"rllog: {folder}: left out {plural(gone, 'media record')}, as the files are gone.")
    return there


def attempt_starts(run: RunDescription) -> list[float]:
    """When each attempt in run.json began, ascending. Empty if that is not known."""
    try:
        return sorted(datetime.fromisoformat(one.start or "").timestamp() for one in run.attempts)
    except ValueError:
        return []


def starts_with_parents(run: RunDescription) -> list[float]:
    """As `attempt_starts`, after those of the runs that a fork came from."""
    return [*(run.parent.attempt_starts if run.parent else ()), *attempt_starts(run)]


def total_steps(run: RunDescription) -> int | None:
    """The step at which the run is to end, if it was opened with one."""
    total = run.latest.total_steps
    return total if total and total > 0 else None


def read_json_or_warn(path: Path) -> dict[str, Any]:
    try:
        check_depth(content := read_json(path))
    except TooLarge as error:
        warn(f"rllog: left out {path}: {error}")
        return {}
    except ValueError as error:
        warn(f"rllog: left out a file. {error}")
        return {}
    return content


def read_scalar_table(path: Path, names: Collection[str] | None) -> Contents:
    """Read a scalars.csv by itself, whatever it is called."""
    if path.name != SCALAR_TABLE.file:
        return _read_scalars(path, path.parent, names, warn)
    return snapshot.read_tables(
        path.parent, lambda tables, report: _read_scalars(path, tables, names, report)
    )


def _read_scalars(
    original: Path, tables: Path, names: Collection[str] | None, report: Report
) -> Contents:
    """In bulk while the table is as rllog wrote it, and otherwise row by row."""
    path = tables / original.name
    with suppress(FileNotFoundError, ValueError, Warning):
        return read_intact(path, original, names, report)
    contents = Contents(wanted=names)
    for sheet, rows in resaved.chunks(SCALAR_TABLE, path, report):
        _add_scalars(contents, sheet, rows)
    return contents


def _add_scalars(contents: Contents, sheet: Sheet, rows: list[Row]) -> None:
    numbers = sheet.numbers

    def name_of(cell: str) -> str:
        return unescape(sheet.text(cell))

    if contents.wanted is not None:
        wanted = {cell for cell in {row[1] for row in rows} if contents.wants(name_of(cell))}
        if not (rows := [row for row in rows if row[1] in wanted]):
            return
    step_cells, names, value_cells, time_cells = zip(*rows)
    try:
        steps = np.array(list(map(int, step_cells)), np.int64)
        values, times = np.array(numbers.floats(value_cells)), np.array(numbers.floats(time_cells))
    except (ValueError, OverflowError):
        if not (rows := sheet.parse(rows, partial(resaved.plain_fields, SCALAR_TABLE, sheet))):
            return
        step_cells, names, value_cells, time_cells = zip(*rows)
        steps = np.array(list(map(int, step_cells)), np.int64)
        values, times = np.array(value_cells, float), np.array(time_cells, float)
    contents.add_mixed(names, name_of, steps, values, times)
