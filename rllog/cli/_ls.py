"""`rllog ls`: the list of runs, to a terminal or a pipe, once or again and again."""

import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from time import process_time, sleep, strftime

from rich.console import Console, Group
from rich.live import Live
from rich.text import Text

from .._reading.overview.keys import BASICS, PACE, REMARKS, fact, parse_condition
from .._reading.overview.listing import (
    Listing,
    Query,
    cell_text,
    filled_facts,
    hparam_keys,
    labels,
    metric_keys,
)
from .._reading.overview.survey import Survey
from .._support.messages import UnknownName, plural
from .._support.nested import printable
from ._flags import check_found
from ._ls_table import fitted_lines
from ._terminal import collected_warnings, encodable, exit_on_sigterm, has_width, print_table, track

_METRICS_IN_A_PIPE = 6
_WATCH_INTERVAL = 2.0


def ls(folder: Path, step: str | None, query: Query, as_json: bool, watch: bool) -> None:
    for condition in query.where:
        parse_condition(condition)  # Before a long read, and a watch would wait for it in vain.
    survey = Survey(folder, step)
    if watch:
        _watch(lambda: query.answer(check_found(survey.look(), folder)), as_json)
    else:
        runs = check_found(survey.look(lambda found: track(found, "Reading")), folder)
        _print(query.answer(runs), as_json)


def _print(listing: Listing, as_json: bool) -> None:
    if as_json:
        print(listing.as_json(indent=2))
    elif has_width():
        console = Console()
        console.print(Group(*fitted_lines(listing, console.width)), soft_wrap=True)
    else:
        _print_unshortened(listing)


def _print_unshortened(listing: Listing) -> None:
    """Print for a program or a file, where whole names and numbers matter more than the width."""
    runs, hidden = listing.runs, 0
    if listing.columns is None:
        known = metric_keys(runs)
        criteria = [key for key in listing.criteria if key.kind == "metric"]
        metrics = listing.metrics or list(dict.fromkeys(criteria + known))[:_METRICS_IN_A_PIPE]
        hidden = 0 if listing.metrics else len({*known} - {*metrics})
        size = ["size"] * (fact("size") in listing.criteria)
        filled = filled_facts([*PACE, *size, *REMARKS], runs)
        keys = [*map(fact, BASICS), *hparam_keys(runs), *metrics, *filled]
    else:
        keys = list(dict.fromkeys([fact("name"), *listing.columns, *listing.metrics]))
    rows = [[cell_text(key, run) for key in keys] for run in runs]
    print_table(labels(keys), rows, text_columns=2 if keys[1:2] == [fact("status")] else 1)
    if hidden:
        print(f"{plural(hidden, 'more metric')}: choose with --metric.", file=sys.stderr)


def _watch(look: Callable[[], Listing], as_json: bool) -> None:
    """List the runs until Ctrl-C, and wait for those of a sweep that has not started yet."""
    exit_on_sigterm()
    console = Console()
    with collected_warnings(), suppress(KeyboardInterrupt):
        if console.is_interactive and not as_json:
            _watch_on_screen(look, console)
        else:
            _watch_in_pipe(look, as_json)


def _watch_on_screen(look: Callable[[], Listing], console: Console) -> None:
    latest: Listing | str = "Reading."
    try:
        with Live(Text("Reading."), console=console, screen=True, auto_refresh=False) as live:
            live.refresh()
            while True:
                latest, pause = _timed_look(look)
                if isinstance(latest, str):
                    lines = [Text(encodable(latest))]
                else:
                    clock = strftime("%H:%M:%S")
                    lines = fitted_lines(latest, console.width, console.height, clock)
                live.update(Group(*lines), refresh=True)
                sleep(pause)
    finally:
        if isinstance(latest, Listing):  # The screen goes away, and this stays.
            _print(latest, as_json=False)


def _watch_in_pipe(look: Callable[[], Listing], as_json: bool) -> None:
    reported = None
    while True:
        latest, pause = _timed_look(look)
        if isinstance(latest, str):
            if latest != reported:
                print(f"rllog: {(reported := latest)}", file=sys.stderr, flush=True)
        elif as_json:
            print(latest.as_json(indent=None), flush=True)
        else:
            _print(latest, as_json=False)
            print(flush=True)
        sleep(pause)


def _timed_look(look: Callable[[], Listing]) -> tuple[Listing | str, float]:
    """The listing or why there is none yet, and a pause that spares a login node."""
    start = process_time()
    try:
        latest: Listing | str = look()
    except (FileNotFoundError, UnknownName) as error:
        latest = f"{printable(str(error))} Waiting; Ctrl-C stops."
    return latest, min(max(_WATCH_INTERVAL, 4 * (process_time() - start)), 30)
