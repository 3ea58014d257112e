"""The commands of `rllog`, and their flags.

Each imports what does its work only when it runs, so that `rllog --help` is quick.
"""

import io
import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from .._support.messages import choices
from .._support.nested import as_text, printable, printable_lines
from .._version import __version__
from . import _editing, _results, _view
from ._flags import Folder, Step, Where, read
from ._terminal import FAILURES, print_table, track

if TYPE_CHECKING:
    from .._registry import Choice

_app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
_Config = Annotated[
    Path | None, Option(metavar="FILE", help="A file with options for each adapter, by its name.")
]
_Options = Annotated[
    list[str] | None,
    Option(
        metavar="KEY=VALUE", help="An option of the backend, such as project=atari. Repeatable."
    ),
]
_KEY_HELP = (
    "Sort by name, status, step, progress, rate, left, age, size, an hparam or a metric. A metric "
    "means its last value, unless you add :best, :lowest, :highest or :recent."
)


def main() -> None:
    """Run the command line."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # A console may lack a name's characters.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        _app(prog_name="rllog")
    except FAILURES as error:
        from .._bucket.places import with_urls

        sys.exit(printable_lines(with_urls(f"rllog: {error}")))


def _show_version(asked: bool) -> None:
    if asked:
        print(f"rllog {__version__}")
        raise typer.Exit


@_app.callback()
def _options(
    version: Annotated[
        bool, Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """List, plot and compare experiment runs, export them, and send them to backends."""


@_app.command("ls")
def _ls(
    folder: Folder,
    where: Where = None,
    sort: Annotated[str, Option(metavar="KEY", help=_KEY_HELP)] = "name",
    reverse: Annotated[bool, Option("--reverse", help="Put the largest first.")] = False,
    metric: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="Show this metric in place of the usual ones. Repeatable."),
    ] = None,
    as_json: Annotated[
        bool, Option("--json", help="Print JSON, with all hparams and metrics.")
    ] = False,
    step: Step = None,
    columns: Annotated[
        list[str] | None,
        Option(
            metavar="KEY,...", help="Show only these columns, as in step,lr,return:best,'eval/*'."
        ),
    ] = None,
    watch: Annotated[
        bool, Option("--watch", help="Keep the list up to date until Ctrl-C.")
    ] = False,
) -> None:
    """List runs, and how each is doing.

    Each run gets one line, with its status, progress, hparams and main metrics.
    """
    from .._reading.overview.listing import Query
    from ._ls import ls

    ls(folder, step, Query(where or [], sort, reverse, metric or [], columns), as_json, watch)


@_app.command("show")
def _show(
    run: Annotated[Path, Argument(metavar="RUN", help="A run's folder.")],
    other: Annotated[
        Path | None, Argument(metavar="[RUN2]", help="A second run, to compare it with.")
    ] = None,
) -> None:
    """Tell how a run started and ended, or how two runs differ.

    In a terminal it fits one screen. Into a pipe, such as `| less`, nothing is shortened.
    """
    from ._show import show

    show(run, other)


_app.command("view")(_view.view)
_app.command("plot")(_results.plot)
_app.command("rank")(_results.rank)
_app.command("table")(_results.table)
_app.command("report")(_results.report)


_app.command("annotate")(_editing.annotate)
_app.command("fork")(_editing.fork)
_app.command("prune")(_editing.prune)
_app.command("download")(_editing.download)


@_app.command("export")
def _export(
    folder: Folder,
    form: Annotated[
        str,
        Option(
            "--format",
            help="long (a row per point), wide (a column per metric) or files (a file per metric).",
        ),
    ] = "long",
    output: Annotated[
        Path | None,
        Option(
            "--output", "-o", help="Write to this file, or with --format files, to this folder."
        ),
    ] = None,
    where: Where = None,
    step: Step = None,
) -> None:
    """Write the runs' scalars as CSV, by default to standard output."""
    from .._disk.layout import absolute
    from .._support.files import replacing
    from ._export import check_not_a_source, long_table, wide_table, write_files

    if form not in ("long", "wide", "files"):
        raise ValueError(f"There is no format {form!r}. {choices(form, ('long', 'wide', 'files'))}")
    if form == "files" and output is None:
        raise ValueError("--format files needs a folder to write in: -o FOLDER.")
    runs = read(folder, where, step)
    names = sorted({name for run in runs for name in run.names})
    tracked = track(runs, "Writing") if output else runs
    lines = long_table(tracked) if form == "long" else wide_table(tracked, names)
    if output is None:
        sys.stdout.buffer.writelines(map(str.encode, lines))
        return
    if form == "files":
        for run in tracked:
            write_files(run, absolute(output) / run.name)
    else:
        check_not_a_source(output, runs)
        with replacing(absolute(output)) as file:
            file.writelines(map(str.encode, lines))
    print(printable(f"Wrote {output}"))


@_app.command("replay")
def _replay(
    folder: Folder,
    to: Annotated[
        str, Option(metavar="ADAPTER", help="The backend, such as tensorboard or wandb.")
    ],
    log_dir: Annotated[Path, Option(help="Where the new runs' folders go.")] = Path("replays"),
    config: _Config = None,
    option: _Options = None,
    where: Where = None,
    step: Step = None,
) -> None:
    """Copy runs to a backend, as new runs.

    The copies keep the original steps and times. Other loggers' files can be copied too.
    """
    from ._sending import replay

    choice = _choose(to, {}, config, option)
    for run in read(folder, where, step):
        replay(run, choice, log_dir)


@_app.command("sync")
def _sync(
    folder: Folder,
    to: Annotated[
        str | None,
        Option(
            metavar="ADAPTER",
            help="The backend. By default, those that each run was sent to before.",
        ),
    ] = None,
    watch: Annotated[
        bool, Option("--watch", help="Keep sending new records and runs until Ctrl-C.")
    ] = False,
    config: _Config = None,
    option: _Options = None,
) -> None:
    """Send a backend the records that it is missing.

    Use it after a kill or an outage, or to upload runs from jobs that have no internet. It also
    works while the runs go on. With a bucket's URL, it first uploads what this machine still has.
    """
    from .._registry import ALIASES
    from ._sending import Syncer

    if option and not to:
        raise ValueError("--option needs --to, to say which backend it is for.")
    if to:
        _choose(to, {}, config, option)  # A mistake is one message, not one for each run.
    syncer = Syncer(
        folder,
        to and ALIASES.get(to, to),
        lambda name, stored: _choose(name, stored, config, option),
    )
    syncer.run(watch)
    if syncer.failed:
        raise typer.Exit(1)


@_app.command("adapters")
def _adapters() -> None:
    """List the backends, and whether each can be loaded."""
    from .._registry import available_adapters

    rows = [[name, problem or "ready"] for name, problem in available_adapters().items()]
    print_table(["adapter", "state"], rows, text_columns=2)


def _choose(
    adapter: str, stored: dict[str, Any], config: Path | None, options: list[str] | None
) -> "Choice":
    from .._run.opening import choose_backends

    (choice,) = choose_backends({adapter: dict(map(_parse_option, options or ()))}, config, {})
    choice.options = {**stored, **choice.options}
    return choice


def _parse_option(text: str) -> tuple[str, Any]:
    key, equals, value = text.partition("=")
    if not equals:
        raise ValueError("--option takes KEY=VALUE, such as port=8097.")
    try:
        parsed = json.loads(value)
    except ValueError:
        return key, value
    return key, parsed if as_text(parsed) == value else value
