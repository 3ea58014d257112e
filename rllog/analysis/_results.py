"""A results table before it has a format: a centre and an interval for each task and method."""

import math
from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._support.messages import plural
from ._bands import BANDS, STATS, check_statistics, summarise
from ._groups import Group
from ._scores import ColumnNames, check_scores, row_groups, score_values

FLAG = "†"


@dataclass
class Cell:
    """One method's result on one task."""

    center: float
    low: float
    high: float
    count: int
    flagged: bool
    """Whether one of its runs diverged, stopped early or has no score."""
    best: bool = False


@dataclass
class Results:
    """A table of results, before it is written in any format."""

    rows: list[Group]
    columns: list[Group]
    cells: list[list[Cell | None]]
    """None where there are no runs."""
    method: str
    usual_count: int

    @property
    def corner(self) -> str:
        return ", ".join(self.rows[0].values)

    def notes(self, best_is: str) -> list[str]:
        cells = [cell for row in self.cells for cell in row if cell]
        notes = [f"{self.method} of {plural(self.usual_count, 'run')}"]
        notes[0] += (
            ", or of n where given." if any(c.count != self.usual_count for c in cells) else "."
        )
        if any(cell.best for cell in cells):
            notes[0] += f" The best is {best_is}."
        if any(cell.flagged for cell in cells):
            notes.append(f"{FLAG} A run diverged, stopped early or has no score.")
        return notes

    def texts(self, row: list[Cell | None]) -> list[tuple[str, str, str]]:
        """Each cell's centre, interval and remarks. A row's numbers have the same decimals."""
        largest = max((abs(cell.center) for cell in row if cell and cell.count), default=0)
        return [self._texts(cell, largest) if cell else ("", "", "") for cell in row]

    def _texts(self, cell: Cell, largest: float) -> tuple[str, str, str]:
        center, low, high = (_number(v, largest) for v in (cell.center, cell.low, cell.high))
        remarks = [f"(n={cell.count})"] * (cell.count != self.usual_count) + [FLAG] * cell.flagged
        interval = "" if math.isnan(cell.low) else f"[{low}, {high}]"
        return center if cell.count else "", interval, " ".join(remarks)


def _number(value: float, largest: float) -> str:
    if not 1e-4 <= largest < 1e9:
        return f"{value:.4g}"
    text = f"{value:.{max(0, 3 - math.floor(math.log10(largest)))}f}"
    return f"{value:.2g}" if value and not float(text) else text


def tabulate(
    scores: Any,
    rows: ColumnNames,
    columns: ColumnNames,
    stat: str = "mean",
    band: str = "ci",
    lower_is_better: bool = False,
) -> Results:
    check_scores(scores)
    check_statistics(stat, band)
    tasks, methods = row_groups(scores, rows), row_groups(scores, columns)
    values = score_values(scores)
    flagged = np.isnan(values)
    if "run" in scores:
        flagged |= scores["run"].isin(list(scores.attrs.get("problems", ()))).to_numpy()

    def cell(members: list[int]) -> Cell | None:
        if not members:
            return None
        center, low, high, count = (v.item() for v in summarise(values[members, None], stat, band))
        return Cell(center, low, high, int(count), bool(flagged[members].any()))

    cells = [[cell(task.within(method)) for method in methods] for task in tasks]
    for row in cells:
        _mark_best([one for one in row if one and one.count], lower_is_better)
    counts = Counter(one.count for row in cells for one in row if one and one.count)
    usual = max(counts, key=lambda count: (counts[count], count))
    method = f"{STATS[stat][0].upper()}{STATS[stat][1:]} [{BANDS[band]}]"
    return Results(tasks, methods, cells, method, usual)


def _mark_best(rivals: list[Cell], lower_is_better: bool) -> None:
    if len(rivals) > 1:
        best = (min if lower_is_better else max)(cell.center for cell in rivals)
        for cell in rivals:
            cell.best = math.isclose(cell.center, best, rel_tol=1e-12)
