"""The results table: a centre and an interval for each task and method, in each of its formats."""

import math
import re
import textwrap
import unicodedata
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
from .._problems import ABSENT, FAULTS
from .._scores import ColumnNames, Scores, read_scores
from .._settings import Pool
from .._stats.bands import BANDS, STATS, summarise
from .._stats.best import TESTS, best_and_tied

# pdfLaTeX has Greek letters only in maths, and only those that do not look like Latin ones.
_GREEK = {
    letter: unicodedata.name(letter).split()[-1].lower().replace("lamda", "lambda")
    for letter in "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΦΨΩ"
}
_ESCAPES = {
    **{sign: f"\\{sign}" for sign in "#$%&_{}"},
    # Bare, these would be read as an argument of the \\ that ends the row before.
    **{sign: f"{{{sign}}}" for sign in "[*"},
    **{
        letter: f"$\\{name.title() if letter.isupper() else name}$"
        for letter, name in _GREEK.items()
    },
    "\\": r"\textbackslash{}",
    "^": r"\textasciicircum{}",
    "~": r"\textasciitilde{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\textasciigrave{}",
    "'": r"\textquotesingle{}",
    '"': r"\texttt{\char34}",
    "±": r"$\pm$",
    "→": r"$\to$",
    "†": r"$^\dagger$",
}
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


def _latex_text(text: str) -> str:
    escaped = text.translate(str.maketrans(_ESCAPES))
    return re.sub(r"([-,])(?=\1)", r"\1{}", escaped)  # Two hyphens would become a dash.


def _latex_number(text: str, bold: bool = False) -> str:
    """A number, or several in brackets, with true minus signs and powers of ten."""
    maths = re.sub(r"e([-+]\d+)", lambda match: rf"\times 10^{{{int(match[1])}}}", text)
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

    def notes(self, best_is: str) -> list[str]:
        """The caption: what the numbers are, and what was left out."""
        cells = [cell for row in self.cells for cell in row if cell]
        stat = STATS[self.stat][0].upper() + STATS[self.stat][1:]
        others = ", or of n where given" * any(c.count != self.usual_count for c in cells)
        notes = [f"{stat} [{BANDS[self.band]}] of {plural(self.usual_count, 'run')}{others}."]
        if any(math.isnan(c.low) and not math.isnan(c.center) for c in cells):
            notes[0] += " With too few runs there is no interval."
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
        notes += filter(None, [self.scores.definition, *self.scores.notes])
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
        format: "markdown", "latex" or "csv", for the text of such a file. CSV has a row per cell,
            with unrounded numbers.

    Returns:
        With `format`, that text. Otherwise a DataFrame of text such as "487.2 [470.1, 500.0] *",
        with its caption in `attrs["notes"]`. `*` marks the best of a row and all that can't be
        told from it, "(n=4)" an unusual number of runs, and "†" a cell with a run that went wrong.

    A NaN score is a run that diverged: it ranks last, and a mean over it has no value.
    """
    if format is not None:
        check_choice("format", format, FORMATS)
    given = read_scores(scores, columns, rows, pool, lower_is_better, finds_tasks=True)
    results = tabulate(given, stat, band)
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
    rows, columns = results.scores.tasks, results.scores.methods
    if results.is_turned:
        rows, columns, body = columns, rows, list(map(list, zip(*body)))
    corner = "" if results.is_turned else printable(", ".join(rows[0].values))
    header = [escape(name) for name in (corner, *(column.label or "score" for column in columns))]
    return [header, *([escape(row.label), *cells] for row, cells in zip(rows, body))]


def plain_rows(results: ResultsTable) -> list[list[str]]:
    def write(center: str, interval: str, best: bool) -> str:
        return " ".join(filter(None, (center, interval, "*" * best)))

    return table_rows(results, str, write)


def _markdown(results: ResultsTable) -> str:
    def escape(text: str) -> str:
        return re.sub(r"[\\`*_\[\]<>|&~$#!:@]", r"\\\g<0>", text)

    def write(center: str, interval: str, best: bool) -> str:
        return f"**{center}** {interval}" if best else f"{center} {interval}"

    header, *lines = table_rows(results, escape, write)
    rule = ["---", *["---:"] * len(header[1:])]
    text = "".join(f"| {' | '.join(line)} |\n" for line in (header, rule, *lines))
    legend, *notes = results.notes("Bold")  # Only the further ones have runs' names in them.
    return f"{text}\n{' '.join([legend, *map(escape, notes)])}\n"


def _latex(results: ResultsTable) -> str:
    def write(center: str, interval: str, best: bool) -> str:
        number = _latex_number(center, best) if center else ""
        return rf"{number} {{\scriptsize {_latex_number(interval)}}}" if interval else number

    rows = table_rows(results, _latex_text, write)
    header, *lines = (" & ".join(row) + r" \\" for row in rows)
    notes = [
        rf"\multicolumn{{{len(rows[0])}}}{{l}}{{\scriptsize {_latex_text(line)}}} \\"
        for note in results.notes("Bold")
        for line in textwrap.wrap(note, _NOTE_WIDTH, break_on_hyphens=False)
    ]
    start = [
        r"% Needs \usepackage{booktabs}",
        rf"\begin{{tabular}}{{l{'r' * len(rows[0][1:])}}}",
    ]
    body = [r"\toprule", header, r"\midrule", *lines, r"\bottomrule", *notes]
    return "\n".join([*start, *body, r"\end{tabular}", ""])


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
