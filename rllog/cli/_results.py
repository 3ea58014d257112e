"""`rllog plot`, `rank`, `table` and `report`: from runs to figures and tables."""

import shlex
import sys
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, BadParameter, Option

from .._support.files import replacing
from .._support.nested import printable, printable_lines
from ._flags import Folder, Step, Where, read
from ._terminal import collected_warnings, fits, print_paragraphs, print_table, progress_bar, track

_TABLE_SUFFIXES = {".md": "markdown", ".tex": "latex", ".csv": "csv"}


def _window(text: Any) -> int | str:
    return int(text) if str(text).isdecimal() else str(text)


def _step_or_end(text: str) -> int | str:
    if text == "end":
        return text
    with suppress(ValueError):
        return int(text)
    with suppress(ValueError):
        if float(text).is_integer():
            return int(float(text))
    raise BadParameter(f"{text!r} is no step. Write one as 10000 or 1e4, or pass end.")


_Name = Annotated[str, Argument(metavar="NAME", help="The scalar, such as train/return.")]
_By = Annotated[
    list[str] | None,
    Option(
        metavar="KEY",
        help="Group the runs by this hparam, or by a pattern over their names such as "
        "'(?P<algo>[a-z]+)_'. Any other hparam that tells runs apart is added. "
        "Repeatable.",
    ),
]
_Task = Annotated[
    list[str] | None,
    Option(metavar="KEY", help="What names the task, such as env. Given like --by."),
]
_Pool = Annotated[
    list[str] | None,
    Option(metavar="KEY", help="Average over this hparam, as over seeds. Repeatable."),
]
_Stat = Annotated[str, Option(help="How runs are averaged: mean, median or iqm.")]
_Band = Annotated[
    str, Option(help="Their spread: ci (95% confidence interval), bootstrap, std, sem or range.")
]
_Smooth = Annotated[
    Any,
    Option(
        parser=_window,
        metavar="N|N%",
        help="Give each run a moving average, over N points or N% of its steps.",
    ),
]
_Score = Annotated[
    str,
    Option(
        metavar="KIND",
        help="A run's score: final, best, mean (the area under its curve, per step), or the steps "
        "that it takes to reach a value, as in steps-to=475.",
    ),
]
_Last = Annotated[
    Any,
    Option(
        parser=_window,
        metavar="N|N%",
        help="A score averages N points, or N% of the run's steps: for final, the last ones.",
    ),
]
_At = Annotated[
    Any,
    Option(
        parser=_step_or_end,
        metavar="STEP|end",
        help="Score every run at this step, or each at its own end. By default, methods that "
        "trained for unequal lengths are scored where the shortest ends.",
    ),
]
_LowerIsBetter = Annotated[
    bool | None,
    Option(
        "--lower-is-better/--higher-is-better",
        help="Which score wins. By default the lowest, if NAME is a loss, an error or a cost.",
    ),
]
_Style = Annotated[
    Path | None,
    Option(
        metavar="FILE",
        help="A YAML or JSON file with labels, order, colors, baselines, width and rc.",
    ),
]
_SCALES_HELP = (
    "How to put tasks on one scale: a CSV, JSON or YAML file with the scores that count as 0 and "
    "1 on each task; minmax, for the worst and best seen; or none, if they are already."
)


def plot(
    folder: Folder,
    name: _Name,
    output: Annotated[
        Path | None,
        Option("--output", "-o", metavar="FILE", help="Write a PNG, SVG or PDF file instead."),
    ] = None,
    by: _By = None,
    panel: Annotated[
        list[str] | None,
        Option(metavar="KEY", help="Draw a panel for each value of this. Given like --by."),
    ] = None,
    x: Annotated[
        str, Option("--x", help="The x axis: step, time, or another scalar's name.")
    ] = "step",
    task: Annotated[
        list[str] | None,
        Option(
            metavar="KEY", help="What names the task. Each group becomes one curve over all tasks."
        ),
    ] = None,
    normalize: Annotated[str | None, Option(metavar="FILE", help=_SCALES_HELP)] = None,
    where: Where = None,
    step: Step = None,
    stat: _Stat = "mean",
    band: _Band = "ci",
    smooth: _Smooth = 1,
    pool: _Pool = None,
    lower_is_better: _LowerIsBetter = None,
    style: _Style = None,
    title: Annotated[str, Option(help="A title above the plot.")] = "",
    xlabel: Annotated[
        str | None, Option(help="The x axis's label. By default it follows --x.")
    ] = None,
    ylabel: Annotated[str | None, Option(help="The y axis's label. By default it is NAME.")] = None,
) -> None:
    """Plot a scalar across runs, in the terminal or to a file.

    Each group of runs becomes one curve, with a band that shows how its runs vary.
    """
    from ..analysis._comparison import Comparison
    from ..analysis._figures.chart import make_chart
    from ..analysis._figures.drawing import draw_chart
    from ..analysis._figures.style import figure_bytes, figure_format
    from ..analysis._normalize import parse_normalize

    file_format = figure_format(output) if output else ""
    scales = parse_normalize(normalize)
    runs = read(folder, where, step, names=[name] if x == "step" else [name, x])
    with collected_warnings(), progress_bar() as progress:
        progress.add_task("Drawing", start=False)
        comparison = Comparison(
            runs, name, by, task=task, panel=panel, pool=pool, lower=lower_is_better, style=style
        )
        chart = make_chart(comparison, x=x, normalize=scales, stat=stat, band=band, smooth=smooth)
        chart.title = printable_lines(title)
        chart.xlabel = chart.xlabel if xlabel is None else printable_lines(xlabel)
        chart.ylabel = chart.ylabel if ylabel is None else printable_lines(ylabel)
        content = figure_bytes(draw_chart(chart), file_format) if output else b""
    if output:
        _write(output, content)
    else:
        from ._terminal_plot import print_chart

        print_chart(chart)


def rank(
    folder: Folder,
    name: _Name,
    by: _By = None,
    task: _Task = None,
    pool: _Pool = None,
    score: _Score = "final",
    last: _Last = "10%",
    at: _At = None,
    normalize: Annotated[
        str | None, Option(metavar="FILE", help=f"{_SCALES_HELP} By default minmax.")
    ] = None,
    stat: _Stat = "mean",
    band: _Band = "ci",
    lower_is_better: _LowerIsBetter = None,
    top: Annotated[
        int | None, Option(metavar="N", min=1, help="Show only the N best settings.")
    ] = None,
    as_json: Annotated[bool, Option("--json", help="Print JSON, with unrounded numbers.")] = False,
    where: Where = None,
    step: Step = None,
) -> None:
    """List the settings that were tried, best first.

    Each has the mean score of its seeds, with an interval. Several tasks are put on one scale.
    """
    from ..analysis._comparison import Comparison
    from ..analysis._normalize import parse_normalize
    from ..analysis._ranking import rank_settings
    from ._rank import print_json, print_ranking

    scales = parse_normalize(normalize)
    runs = read(folder, where, step, names=[name])
    comparison = Comparison(
        runs, name, by, task=task, pool=pool, lower=lower_is_better, finds_tasks=True
    )
    ranking = rank_settings(
        comparison, score=score, last=last, at=at, normalize=scales, stat=stat, band=band
    )
    (print_json if as_json else print_ranking)(ranking, top)


def table(
    folder: Folder,
    name: _Name,
    by: _By = None,
    task: _Task = None,
    pool: _Pool = None,
    score: _Score = "final",
    last: _Last = "10%",
    at: _At = None,
    stat: _Stat = "mean",
    band: _Band = "ci",
    lower_is_better: _LowerIsBetter = None,
    style: _Style = None,
    form: Annotated[
        str | None,
        Option(
            "--format", help="text, markdown, latex or csv. By default it follows FILE's ending."
        ),
    ] = None,
    output: Annotated[
        Path | None,
        Option("--output", "-o", metavar="FILE", help="Write a .md, .tex or .csv file."),
    ] = None,
    where: Where = None,
    step: Step = None,
) -> None:
    """Show each method's score on each task.

    --by names the method, and --task the task. Each score comes with an interval over its runs.
    """
    from ..analysis._arguments import check_choice
    from ..analysis._comparison import Comparison
    from ..analysis._report.table import FORMATS, plain_rows, tabulate
    from ..analysis._scores import score_runs
    from ._export import check_not_a_source

    form = form or _TABLE_SUFFIXES.get(output.suffix.lower() if output else "", "text")
    check_choice("--format", form, ["text", *FORMATS])
    if output and form == "text":
        raise ValueError(
            f"End {output} in .md, .tex or .csv, or pass --format markdown, latex or csv."
        )
    runs = read(folder, where, step, names=[name])
    comparison = Comparison(
        runs, name, by, task=task, pool=pool, lower=lower_is_better, finds_tasks=True, style=style
    )
    results = tabulate(score_runs(comparison, last, at, score), stat, band)
    results.turn_if_wide()
    if output:
        check_not_a_source(output, runs)
        _write(output, FORMATS[form](results).encode())
    elif form == "text":
        if not fits(plain_rows(results)):
            results.is_turned = len(comparison.methods) > len(comparison.tasks)
        header, *rows = plain_rows(results)
        print_table(header, rows, text_columns=len(header))
        print_paragraphs(["", *results.notes("*")])
    else:
        sys.stdout.buffer.write(FORMATS[form](results).encode())


def report(
    folder: Folder,
    name: _Name,
    output: Annotated[
        Path, Option("--output", "-o", metavar="FOLDER", help="Where the report's files go.")
    ],
    by: _By = None,
    task: _Task = None,
    pool: _Pool = None,
    normalize: Annotated[str, Option(metavar="FILE", help=_SCALES_HELP)] = "minmax",
    score: _Score = "final",
    last: _Last = "10%",
    at: _At = None,
    smooth: _Smooth = "5%",
    band: Annotated[
        str, Option(help="The intervals: ci, or bootstrap for those of Agarwal et al. 2021.")
    ] = "ci",
    lower_is_better: _LowerIsBetter = None,
    style: _Style = None,
    where: Where = None,
    step: Step = None,
) -> None:
    """Write the figures and the table for a paper.

    The figures are PDF and the table is LaTeX. The page index.html shows them all. --by names the
    method, and --task the task.
    """
    from .._disk.layout import absolute
    from ..analysis._comparison import Comparison
    from ..analysis._normalize import parse_normalize
    from ..analysis._report.folder import check_free, write_folder
    from ..analysis._report.report import FILES, PAGE, Report

    check_free(absolute(output), FILES)
    scales = parse_normalize(normalize)
    with collected_warnings() as warnings:
        runs = read(folder, where, step, names=[name])
        comparison = Comparison(
            runs,
            name,
            by,
            task=task,
            pool=pool,
            lower=lower_is_better,
            finds_tasks=True,
            style=style,
        )
        made = Report(
            comparison, score=score, last=last, at=at, normalize=scales, smooth=smooth, band=band
        )
        for add_section in track(made.sections, "Drawing"):
            add_section()
    files = made.finish(shlex.join(["rllog", *sys.argv[1:]]), warnings)
    write_folder(absolute(output), files, FILES)
    others = ", ".join(file for file in files if file != PAGE)
    print(printable(f"Wrote {output / PAGE}, and beside it {others}"))


def _write(path: Path, content: bytes) -> None:
    from .._disk.layout import absolute

    with replacing(absolute(path)) as file:  # It refuses a URL.
        file.write(content)
    print(printable(f"Wrote {path}"))
