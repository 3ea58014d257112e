"""The results table: a centre and an interval for each task and method, in each of its formats."""

import math
import re
import textwrap
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..._reading.overview.keys import column_name
from ..._support.cells import text_cell
from ..._support.messages import plural
from ..._support.nested import printable
from ..._support.process import require
from .._arguments import check_choice, check_statistics
from .._groups import value_text
from .._labels import joined, latex, written
from .._problems import ABSENT, FAULTS
from .._scores import ColumnNames, Scores, read_scores
from .._settings import Pool
from .._stats.bands import BANDS, STATS, summarise
from .._stats.best import TESTS, best_and_tied
from .._style import Baseline, StyleSource, read_style

FLAG = "†"
_CSV_COLUMNS = (
    "center",
    "low",
    "high",
    "n",
    "best",
    "flagged",
    "diverged",
    "at",
    "left_out",
    "score",
)
_MOST_COLUMNS, _NOTE_WIDTH = 5, 90
_SECOND_LINE = r"\\[-2pt] \scriptsize"
_LETTERS_PER_INCH = 16
"""Roughly, of a table's numbers at 10 points."""


def _latex_number(text: str, bold: bool = False) -> str:
    """A number, or several in brackets, with true minus signs and powers of ten."""
    maths = re.sub(r"e([-+]\d+)", lambda match: rf"\times 10^{{{int(match[1])}}}", text)
    maths = maths.replace("±", r"\pm")
    return rf"$\mathbf{{{maths}}}$" if bold else f"${maths}$"


@dataclass
class Cell:
    """One method's result on one task."""

    center: float
    low: float
    high: float
    count: int
    flagged: bool
    """Whether anything is wrong with one of its runs."""
    diverged: int
    step: int | None
    """Where its runs were scored; None for their own ends."""
    best: bool = False


@dataclass
class ResultsTable:
    """A table of results, before it is written in any format."""

    scores: Scores
    cells: list[list[Cell | None]]
    """For each task, that of each method. None where there are no runs."""
    stat: str
    band: str
    usual_count: int
    is_turned: bool = False
    """Whether the methods are written as rows, and the tasks as columns."""

    def turn_if_wide(self) -> None:
        self.is_turned = len(self.scores.methods) > max(_MOST_COLUMNS, len(self.scores.tasks))

    @property
    def baselines(self) -> dict[str, list[Baseline | None]]:
        """Each of the style's that is known on one of these tasks, on each task."""
        found = list(map(self.scores.baselines_on, self.scores.tasks))
        names = (name for name in self.scores.style.baselines if any(name in on for on in found))
        return {name: [on_task.get(name) for on_task in found] for name in names}

    @property
    def legend(self) -> str:
        """What a cell's numbers are."""
        cells = [cell for row in self.cells for cell in row if cell]
        stat = STATS[self.stat][0].upper() + STATS[self.stat][1:]
        others = ", or of n where given" * any(c.count != self.usual_count for c in cells)
        legend = f"{stat} [{BANDS[self.band]}] of {plural(self.usual_count, 'run')}{others}."
        if any(math.isnan(c.low) and not math.isnan(c.center) for c in cells):
            legend += " With too few runs there is no interval."
        return legend

    def notes(self, best_is: str) -> list[str]:
        """The caption: what the numbers are, and what was left out."""
        cells = [cell for row in self.cells for cell in row if cell]
        notes = list(filter(None, [self.scores.definition, self.legend]))
        if any(cell.best for cell in cells):
            extreme = "lowest" if self.scores.lower_is_better else "highest"
            several = any(sum(map(bool, row)) > 2 for row in self.cells)
            notes.append(
                f"{best_is}: the {extreme}, and all that {TESTS[self.stat]} does not tell from "
                f"{'a better one' if several else 'it'} "
                f"(two-sided, 5%{', Bonferroni-corrected' * several})."
            )
            if any(cell.best and cell.count == 1 for cell in cells):
                notes[-1] += " One run is too few for that test."
        if baselines := self.baselines:
            names = ", ".join(map(self.scores.style.baseline_label, baselines))
            spreads = (one.spread for row in baselines.values() for one in row if one)
            spread = " (± its spread)" * any(not math.isnan(one) for one in spreads)
            notes.append(f"{names}: as published{spread}, and in no test.")
        notes += self.scores.notes
        if any(cell.flagged and not math.isnan(cell.center) for cell in cells):
            notes.append(f"{FLAG} The cell has one of the runs named above.")
        return list(map(printable, notes))

    def texts(self, row: list[Cell | None]) -> list[tuple[str, str, str]]:
        """Each cell's centre, interval and remarks. A task's numbers have the same decimals."""
        sizes = (abs(cell.center) for cell in row if cell and not math.isnan(cell.center))
        largest = max(sizes, default=0)
        return [self._texts(cell, largest) if cell else ("", "", "") for cell in row]

    def _texts(self, cell: Cell, largest: float) -> tuple[str, str, str]:
        if math.isnan(cell.center):
            return "", "", self.scores.unscored_text(cell.diverged, cell.count)
        center, low, high = (rounded(v, largest) for v in (cell.center, cell.low, cell.high))
        remarks = [f"(n={cell.count})"] * (cell.count != self.usual_count) + [FLAG] * cell.flagged
        return center, "" if math.isnan(cell.low) else f"[{low}, {high}]", " ".join(remarks)


def rounded(value: float, largest: float) -> str:
    """With as many decimals as give `largest` four digits."""
    if not 1e-4 <= largest < 1e9:
        return f"{value:.4g}"
    text = f"{value:.{max(0, 3 - math.floor(math.log10(largest)))}f}"
    return f"{value:.2g}" if value and not float(text) else text


def tabulate(scores: Scores, stat: str = "mean", band: str = "ci") -> ResultsTable:
    check_statistics(stat, band)
    values, troubled = scores.ranked, {p.run for p in scores.problems if p.kind in FAULTS}

    def cell(members: list[int]) -> Cell:
        center, low, high, count = (v.item() for v in summarise(values[members, None], stat, band))
        flagged = any(scores.names[index] in troubled for index in members)
        diverged = int(np.isinf(values[members]).sum())
        return Cell(center, low, high, int(count), flagged, diverged, scores.steps[members[0]])

    cells: list[list[Cell | None]] = []
    for task in scores.tasks:
        members = [task.within(method) for method in scores.methods]
        cells.append([cell(own) if own else None for own in members])
        if len(rivals := list(filter(None, cells[-1]))) > 1:
            sign = -1 if scores.lower_is_better else 1
            for place in best_and_tied([sign * values[own] for own in members if own], stat):
                rivals[place].best = True
    counts = Counter(one.count for row in cells for one in row if one)
    usual = max(counts, key=lambda count: (counts[count], count))
    return ResultsTable(scores, cells, stat, band, usual)


def table(
    scores: Any,
    rows: ColumnNames,
    columns: ColumnNames,
    *,
    stat: str = "mean",
    band: str = "ci",
    pool: Pool = None,
    lower_is_better: bool | None = None,
    style: StyleSource = None,
    format: str | None = None,
) -> Any:
    """Make a results table: in each cell the mean of its runs' scores, with an interval.

    Args:
        scores: What `scores` gives, or any DataFrame with a column `score`.
        rows: The column, or columns, that name the task. None if there is only one.
        columns: The column, or columns, that name the method. Any other column that tells the
            runs of a cell apart is added to these, or to `rows` if it is one such as `env`.
        stat: How runs are averaged: "mean", "median" or "iqm" (the mean of their middle half).
        band: How their spread is shown: "ci" (a 95% confidence interval), "bootstrap" (the plain
            percentile interval, which is too narrow with few runs), "std" (one standard
            deviation, ddof 0), "sem" (one standard error) or "range" (lowest to highest).
        pool: Columns that may differ within a cell.
        lower_is_better: Which way is better. By default it is what `scores` decided, or else up.
        style: A mapping, or a YAML or JSON file, with `labels`, `order`, `baselines` and, for
            LaTeX, a `width` in inches. It can be the one that `plot` takes.
        format: "markdown", "latex" or "csv", for the text of such a file. CSV has a row per cell,
            with unrounded `center`, `low` and `high`, then `n`, `best`, `flagged` (the "†"), how
            many runs `diverged`, the step they are scored `at`, the runs `left_out` of the whole
            table, and what a `score` is.

    Returns:
        With `format`, that text. Otherwise a DataFrame of text such as "487.2 [470.1, 500.0] *",
        with its caption in `attrs["notes"]`. `*` marks the best of a row and all that can't be
        told from it, "(n=4)" an unusual number of runs, and "†" a cell with a run that went wrong.

    A NaN score is a run that diverged: it ranks last, and a mean over it has no value.
    """
    if format is not None:
        check_choice("format", format, FORMATS)
    given = read_scores(scores, columns, rows, pool, lower_is_better, finds_tasks=True)
    results = tabulate(given.styled(read_style(style)), stat, band)
    if format is not None:
        return FORMATS[format](results)
    pandas = require("pandas", "table", "analysis")
    header, *lines = plain_rows(results)
    index = pandas.Index([line[0] for line in lines], name=header[0])
    frame = pandas.DataFrame([line[1:] for line in lines], index, header[1:])
    frame.attrs["notes"] = results.notes("*")
    return frame


def table_rows(
    results: ResultsTable, escape: Callable[[str], str], write: Callable[[str, str, bool], str]
) -> list[list[str]]:
    """The header, then the rows. `write` joins a centre and an interval, and marks the best."""
    body = [
        [
            f"{write(center, interval, cell.best).strip()} {escape(remarks)}".strip()
            if cell
            else ""
            for cell, (center, interval, remarks) in zip(row, results.texts(row))
        ]
        for row in results.cells
    ]
    scores, style = results.scores, results.scores.style
    rows = [task.label for task in scores.tasks]
    columns = [method.label or "score" for method in scores.methods]
    for name, baselines in results.baselines.items():
        columns.append(style.baseline_label(name))
        for cells, one in zip(body, baselines):
            cells.append(write(*_baseline_texts(one), False).strip() if one else "")
    if results.is_turned:
        rows, columns, body = columns, rows, list(map(list, zip(*body)))
    corner = (
        "" if results.is_turned else joined(*map(style.label, scores.tasks[0].values), between=", ")
    )
    header = [escape(corner), *(escape(column or "score") for column in columns)]
    return [header, *([escape(row), *cells] for row, cells in zip(rows, body))]


def _baseline_texts(baseline: Baseline) -> tuple[str, str]:
    """With the digits that were published."""
    value, spread = map(value_text, baseline)
    return value, "" if math.isnan(baseline.spread) else f"± {spread}"


def plain_rows(results: ResultsTable) -> list[list[str]]:
    def write(center: str, interval: str, best: bool) -> str:
        return " ".join(filter(None, (center, interval, "*" * best)))

    return table_rows(results, str, write)


def _markdown(results: ResultsTable) -> str:
    def escape(text: str) -> str:
        return written(
            text,
            lambda name: re.sub(r"[\\`*_\[\]<>|&~$#!:@]", r"\\\g<0>", name),
            lambda source: source.replace("|", r"\|"),
        )

    def write(center: str, interval: str, best: bool) -> str:
        return f"**{center}** {interval}" if best else f"{center} {interval}"

    header, *lines = table_rows(results, escape, write)
    rule = ["---", *["---:"] * len(header[1:])]
    text = "".join(f"| {' | '.join(line)} |\n" for line in (header, rule, *lines))
    notes = (note if note == results.legend else escape(note) for note in results.notes("Bold"))
    return f"{text}\n{' '.join(notes)}\n"


def _latex(results: ResultsTable) -> str:
    width = results.scores.style.width
    letters = sum(max(map(len, column)) for column in zip(*plain_rows(results)))
    is_stacked = width is not None and letters > width * _LETTERS_PER_INCH

    def write(center: str, interval: str, best: bool) -> str:
        number = _latex_number(center, best) if center else ""
        if not interval:
            return number
        if is_stacked:
            return rf"{number} {_SECOND_LINE} {_latex_number(interval)}"
        return rf"{number} {{\scriptsize {_latex_number(interval)}}}"

    def boxed(cell: str) -> str:
        in_box = rf"\begin{{tabular}}[t]{{@{{}}r@{{}}}}{cell}\end{{tabular}}"
        return in_box if _SECOND_LINE in cell else cell

    rows = [list(map(boxed, row)) for row in table_rows(results, latex, write)]
    header, *lines = (" & ".join(row) + r" \\" for row in rows)
    start = rf"\begin{{tabular}}{{l{'r' * len(rows[0][1:])}}}"
    body = [start, r"\toprule", header, r"\midrule", *lines, r"\bottomrule"]
    if width is not None:
        return _in_width([*body, r"\end{tabular}%"], " ".join(results.notes("Bold")), width)
    notes = [
        rf"\multicolumn{{{len(rows[0])}}}{{l}}{{\scriptsize {latex(line)}}} \\"
        for note in results.notes("Bold")
        for line in textwrap.wrap(note, _NOTE_WIDTH, break_on_hyphens=False)
    ]
    return "\n".join([r"% Needs \usepackage{booktabs}", *body, *notes, r"\end{tabular}", ""])


def _in_width(tabular: list[str], notes: str, inches: float) -> str:
    """A table with its notes below. It is scaled down only if it would still be too wide."""
    return "\n".join(
        [
            r"% Needs \usepackage{booktabs,graphicx}",
            rf"\begin{{minipage}}{{{inches:g}in}}\centering",
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            *tabular,
            r"}\par\smallskip",
            rf"\scriptsize\raggedright {latex(notes)}",
            r"\end{minipage}%",
            "",
        ]
    )


def _csv(results: ResultsTable) -> str:
    def write(value: Any) -> str:
        if isinstance(value, str):
            return text_cell(printable(value))
        if isinstance(value, float):
            return "" if math.isnan(value) else repr(value)
        return value_text(value)

    tasks, methods = results.scores.tasks, results.scores.methods
    keys = {**tasks[0].values, **methods[0].values}
    left_out = "; ".join(one.run for one in results.scores.problems if one.kind in ABSENT)
    lines: list[list[Any]] = [[*(column_name(key, _CSV_COLUMNS) for key in keys), *_CSV_COLUMNS]]
    for task, row in zip(tasks, results.cells):
        for method, cell in zip(methods, row):
            if cell:
                numbers = [cell.center, cell.low, cell.high, cell.count, cell.best, cell.flagged]
                remarks = [
                    cell.diverged,
                    "" if cell.step is None else cell.step,
                    left_out,
                    results.scores.definition,
                ]
                lines.append([*{**task.values, **method.values}.values(), *numbers, *remarks])
    return "".join(",".join(map(write, line)) + "\n" for line in lines)


FORMATS: dict[str, Callable[[ResultsTable], str]] = {
    "markdown": _markdown,
    "latex": _latex,
    "csv": _csv,
}
