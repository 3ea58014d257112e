"""The results table: a centre and an interval for each task and method, in each of its formats."""

import math
import re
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
from .._groups import Group, value_text
from .._scores import ColumnNames, check_scores, row_groups, score_values, warn_of_pooling
from .._stats.bands import BANDS, STATS, summarise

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
    "†": r"$^\dagger$",
}
FLAG = "†"
_CSV_COLUMNS = ("center", "low", "high", "n", "best", "flagged")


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
    """Whether one of its runs diverged, stopped early or has no score."""
    best: bool = False


@dataclass
class ResultsTable:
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
) -> ResultsTable:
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
    return ResultsTable(tasks, methods, cells, method, usual)


def _mark_best(rivals: list[Cell], lower_is_better: bool) -> None:
    if len(rivals) > 1:
        best = (min if lower_is_better else max)(cell.center for cell in rivals)
        for cell in rivals:
            cell.best = math.isclose(cell.center, best, rel_tol=1e-12)


def table(
    scores: Any,
    rows: ColumnNames,
    columns: ColumnNames,
    *,
    stat: str = "mean",
    band: str = "ci",
    lower_is_better: bool = False,
    format: str | None = None,
) -> Any:
    """Make a results table: in each cell the mean of its runs' scores, with an interval.

    Args:
        scores: What `scores` gives, or any DataFrame with a column `score`.
        rows: The column, or columns, that name the task. None gives one row.
        columns: The column, or columns, that name the method. None gives one column.
        stat: How runs are averaged: "mean", "median" or "iqm" (the mean of their middle half).
        band: How their spread is shown: "ci" (a seeded 95% bootstrap interval), "std" (one
            standard deviation, ddof 0), "sem" (one standard error) or "range" (lowest to highest).
        lower_is_better: Mark the lowest of each row as the best.
        format: "markdown", "latex" or "csv", for the text of such a file. CSV has a row per cell,
            with unrounded numbers.

    Returns:
        With `format`, that text. Otherwise a DataFrame of text such as "487.2 [470.1, 500.0] *".
        `*` marks the best of a row, "(n=4)" an unusual number of runs, and "†" a cell in which a
        run diverged, stopped early or has no score.
    """
    if format is not None:
        check_choice("format", format, FORMATS)
    results = tabulate(scores, rows, columns, stat, band, lower_is_better)
    warn_of_pooling(scores, rows, columns)
    if format is not None:
        return FORMATS[format](results)
    pandas = require("pandas", "table", "analysis")
    header, *lines = plain_rows(results)
    index = pandas.Index([line[0] for line in lines], name=header[0])
    return pandas.DataFrame([line[1:] for line in lines], index, header[1:])


def table_rows(
    results: ResultsTable, escape: Callable[[str], str], write: Callable[[str, str, bool], str]
) -> list[list[str]]:
    """The header, then the rows. `write` joins a centre and an interval, and marks the best."""
    names = [printable(results.corner), *(column.label or "score" for column in results.columns)]
    lines = [[escape(name) for name in names]]
    for task, row in zip(results.rows, results.cells):
        cells = [
            f"{write(center, interval, cell.best).strip()} {escape(remarks)}".strip()
            if cell
            else ""
            for cell, (center, interval, remarks) in zip(row, results.texts(row))
        ]
        lines.append([escape(task.label), *cells])
    return lines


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
    rule = ["---", *["---:"] * len(results.columns)]
    text = "".join(f"| {' | '.join(line)} |\n" for line in (header, rule, *lines))
    return f"{text}\n{' '.join(results.notes('bold'))}\n"


def _latex(results: ResultsTable) -> str:
    def write(center: str, interval: str, best: bool) -> str:
        number = _latex_number(center, best) if center else ""
        return rf"{number} {{\scriptsize {_latex_number(interval)}}}" if interval else number

    header, *lines = (" & ".join(line) + r" \\" for line in table_rows(results, _latex_text, write))
    notes = [
        rf"\multicolumn{{{len(results.columns) + 1}}}{{l}}{{\scriptsize {_latex_text(note)}}} \\"
        for note in results.notes("bold")
    ]
    start = [
        r"% Needs \usepackage{booktabs}",
        rf"\begin{{tabular}}{{l{'r' * len(results.columns)}}}",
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

    keys = {**results.rows[0].values, **results.columns[0].values}
    lines: list[list[Any]] = [[*(column_name(key, _CSV_COLUMNS) for key in keys), *_CSV_COLUMNS]]
    for task, row in zip(results.rows, results.cells):
        for method, cell in zip(results.columns, row):
            if cell:
                numbers = [cell.center, cell.low, cell.high, cell.count, cell.best, cell.flagged]
                lines.append([*{**task.values, **method.values}.values(), *numbers])
    return "".join(",".join(map(write, line)) + "\n" for line in lines)


FORMATS: dict[str, Callable[[ResultsTable], str]] = {
    "markdown": _markdown,
    "latex": _latex,
    "csv": _csv,
}
