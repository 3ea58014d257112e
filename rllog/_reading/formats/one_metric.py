"""Reading files that hold one metric each, and are named after it."""

import re
from collections.abc import Collection
from itertools import pairwise
from math import nan
from pathlib import Path

from ..._disk.sheet import NUMBER, Row, Sheet, first_lines, fold, unwrap_tensors
from ..contents import Contents

HYPER_PARAMS = "hyper_params.json"
METRIC_NAMES = "names.json"
_WHOLE = re.compile(r"[-+]?\d+(\.0*|([.,\s]\d{3})+)?")
_DOWNLOAD_NAME = re.compile(r"run[-_](?P<run>.*?)[-,]tag[-_](?P<tag>.+?)( \(\d+\))?")


def starts_pairs(row: Row) -> bool:
    """`step,value`, with that header or without."""
    if len(row) != 2 or not (fold(row[0]) == "step" or _WHOLE.fullmatch(row[0])):
        return False
    return fold(row[1]) == "value" or bool(NUMBER.fullmatch(row[1]))


def starts_triples(row: Row) -> bool:
    """Perhaps d3rlpy's `epoch,step,value`, which has no header."""
    return len(row) == 3 and bool(_WHOLE.fullmatch(row[0])) and starts_pairs(row[1:])


def is_download_header(row: Row) -> bool:
    """As in the CSV that TensorBoard's page offers."""
    return sorted(fold(cell) for cell in row if cell) == ["step", "value", "wall_time"]


def starts_metric(row: Row) -> bool:
    return starts_pairs(row) or starts_triples(row) or is_download_header(row)


def run_and_tag(path: Path) -> tuple[str, str]:
    """What the name of a file from TensorBoard's page says; empty if it says nothing."""
    match = _DOWNLOAD_NAME.fullmatch(path.stem)
    return (match["run"].strip("."), match["tag"]) if match else ("", "")


def read_metric(path: Path, name: str, names: Collection[str] | None) -> Contents:
    contents = Contents(wanted=names)
    if not contents.wants(name):
        return contents
    sheet = Sheet(path, starts_metric, "rows of step,value", unwrap_tensors)
    whole, number = sheet.numbers.whole, sheet.numbers.number
    triples, has_header = starts_triples(sheet.first), sheet.column("step") is not None
    step = sheet.column("step") if has_header else int(triples)
    value, time = sheet.column("value"), sheet.column("wall_time")

    def parse(row: Row) -> tuple[int, float, float, int]:
        moment = nan if time is None or not row[time].strip() else number(row[time])
        epoch = whole(row[0]) if triples else 0
        return whole(row[step or 0]), number(row[-1 if value is None else value]), moment, epoch

    points = [point for rows in sheet.chunks(has_header) for point in sheet.parse(rows, parse)]
    if triples and not _counts_epochs_and_steps(path, [(point[3], point[0]) for point in points]):
        raise ValueError(
            f"{path} has three columns and no header, and they don't look like epoch,step,value. "
            f"Add a header that names the step column."
        )
    if not (triples or has_header) and _lacks_third_column(path, [point[:2] for point in points]):
        raise ValueError(f"{path} looks like epoch,step,value with its values missing.")
    if points:
        contents.builder(name).extend(*list(zip(*points))[:3])
    return contents


def _lacks_third_column(path: Path, pairs: list[tuple[int, float]]) -> bool:
    """Whether `1,1000,` is an epoch and a step, and no step and value."""
    if not "".join(first_lines(path, 1)).rstrip("\r\n").endswith(tuple(",;\t")):
        return False
    return all(value.is_integer() for _, value in pairs) and _counts_epochs_and_steps(
        path, [(step, int(value)) for step, value in pairs]
    )


def _counts_epochs_and_steps(path: Path, rows: list[tuple[int, int]]) -> bool:
    if any(epoch > step for epoch, step in rows):
        return False
    gaps = [(b[0] - a[0], b[1] - a[1]) for a, b in pairwise(sorted(set(rows)))]
    if not all(epochs > 0 and steps > 0 for epochs, steps in gaps):
        return False
    # Without d3rlpy's params.json, only epochs of equal length are proof enough.
    return path.with_name("params.json").exists() or (
        len(gaps) > 1 and len({steps / epochs for epochs, steps in gaps}) == 1
    )
