"""Acme: `logs/<label>/logs.csv` for the actor, the learner and the evaluator of one run."""

import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from ...._disk.sheet import Row, Sheet, fold
from ..grid import columns_called, read_sheet
from ..table import read_cells
from .found import Found, Listing, Request, Runs, prefixed

_LABELS = re.compile(r"(actor|learner|evaluator|environment_loop|train|eval)(_loop|_?\d+)?")


def find(listing: Listing) -> Iterator[Found]:
    if "logs" not in listing.subfolders and not (
        listing.folder.name == "logs" and listing.subfolders
    ):
        return
    logs = listing.folder / "logs" if "logs" in listing.subfolders else listing.folder
    tables = sorted(logs.glob("*/logs.csv"))
    # Anybody may have a logs/ppo/logs.csv beside a logs/sac/logs.csv.
    if any(_LABELS.fullmatch(path.parent.name) for path in tables):
        for path in tables:
            if _has_counter(path):
                yield Found([path], partial(_read, path), [path.parent])


def _counters(label: str) -> tuple[str, ...]:
    """The actors' steps come first, so that all parts of a run have one axis where they can."""
    return "actor_steps", "train_steps", f"{label}_steps", "learner_steps", "steps"


def _is_header(label: str, row: Row) -> bool:
    return len(row) > 1 and bool(columns_called(_counters(label), row))


def _has_counter(path: Path) -> bool:
    label = path.parent.name
    try:
        header = Sheet(path, partial(_is_header, label), "").first
    except (OSError, ValueError):
        return False
    return bool(_LABELS.fullmatch(label)) or f"{label}_steps" in map(fold, header)


def _read(path: Path, request: Request) -> Runs:
    label = path.parent.name
    grid = read_sheet(path, partial(_is_header, label))
    filled = (name for name, cells in grid.columns.items() if cells)
    usual = next(iter(columns_called(_counters(label), filled)), None)
    request = request.below(f"{label}/")
    return {"": prefixed(read_cells(grid, usual, request.step, request.names)[""], f"{label}/")}
