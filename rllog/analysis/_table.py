"""The results table as a DataFrame, Markdown, LaTeX or CSV."""

import math
import re
from collections.abc import Callable
from typing import Any

from .._support.cells import text_cell
from .._support.nested import printable
from .._support.process import require
from ._arguments import check_choice
from ._groups import column_name, value_text
from ._latex import latex_number, latex_text
from ._results import Results, tabulate
from ._scores import ColumnNames, warn_of_pooling

_CSV_COLUMNS = ("center", "low", "high", "n", "best", "flagged")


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
    results: Results, escape: Callable[[str], str], write: Callable[[str, str, bool], str]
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


def plain_rows(results: Results) -> list[list[str]]:
    def write(center: str, interval: str, best: bool) -> str:
        return " ".join(filter(None, (center, interval, "*" * best)))

    return table_rows(results, str, write)


def _markdown(results: Results) -> str:
    def escape(text: str) -> str:
        return re.sub(r"[\\`*_\[\]<>|&~$#!:@]", r"\\\g<0>", text)

    def write(center: str, interval: str, best: bool) -> str:
        return f"**{center}** {interval}" if best else f"{center} {interval}"

    header, *lines = table_rows(results, escape, write)
    rule = ["---", *["---:"] * len(results.columns)]
    text = "".join(f"| {' | '.join(line)} |\n" for line in (header, rule, *lines))
    return f"{text}\n{' '.join(results.notes('bold'))}\n"


def _latex(results: Results) -> str:
    def write(center: str, interval: str, best: bool) -> str:
        number = latex_number(center, best) if center else ""
        return rf"{number} {{\scriptsize {latex_number(interval)}}}" if interval else number

    header, *lines = (" & ".join(line) + r" \\" for line in table_rows(results, latex_text, write))
    notes = [
        rf"\multicolumn{{{len(results.columns) + 1}}}{{l}}{{\scriptsize {latex_text(note)}}} \\"
        for note in results.notes("bold")
    ]
    start = [
        r"% Needs \usepackage{booktabs}",
        rf"\begin{{tabular}}{{l{'r' * len(results.columns)}}}",
    ]
    body = [r"\toprule", header, r"\midrule", *lines, r"\bottomrule", *notes]
    return "\n".join([*start, *body, r"\end{tabular}", ""])


def _csv(results: Results) -> str:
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


FORMATS: dict[str, Callable[[Results], str]] = {"markdown": _markdown, "latex": _latex, "csv": _csv}
