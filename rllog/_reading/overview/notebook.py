"""Runs as tables in a notebook. All text is escaped here."""

import html
from collections.abc import Iterable, Sequence
from pathlib import Path

from ..._bucket import places
from ..._support.messages import message_of, plural
from ..._support.nested import printable
from ..contents import RunContents
from ..text import cut_middle
from .keys import BASICS, PACE, REMARKS, Key, fact
from .listing import cell_text, filled_facts, hparam_keys, labels, metric_keys
from .survey import Overview, overviews_in

_MOST_ROWS, _MOST_HPARAMS, _MOST_METRICS, _LONGEST_CELL = 100, 10, 8, 200
_STATISTICS = ("last", "recent", "lowest", "highest")


def runs_html(runs: Sequence[RunContents]) -> str:
    """A row per run, as in `rllog ls`."""
    shown = list(map(Overview.of, runs[:_MOST_ROWS]))
    hparams = [key for key in hparam_keys(shown) if any(key.value(r) != r.name for r in shown)]
    metrics = metric_keys(shown)
    keys = [*map(fact, BASICS), *hparams[:_MOST_HPARAMS], *metrics[:_MOST_METRICS]]
    keys += filled_facts(PACE + REMARKS, shown)
    rows = [[cell_text(key, run) for key in keys] for run in shown]
    hidden = len(hparams[_MOST_HPARAMS:]) + len(metrics[_MOST_METRICS:])
    notes = [plural(len(runs), "run")]
    notes += [f"the first {len(shown)} are shown"] if len(shown) < len(runs) else []
    notes += [f"analysis.summary has {plural(hidden, 'more column')}"] if hidden else []
    return _table(labels(keys), rows) + _element("p", "; ".join(notes) + ".")


def run_html(run: Overview) -> str:
    """Where one run stands, its metrics and its hparams."""
    keys = [*map(fact, BASICS), *filled_facts(PACE + REMARKS, [run])]
    facts = _table(
        [*labels(keys), "path"], [[*(cell_text(key, run) for key in keys), places.shown(run.path)]]
    )
    metrics = [
        [key.name, *(cell_text(Key("metric", key.name, one), run) for one in _STATISTICS)]
        for key in metric_keys([run], with_system=True)
    ]
    hparams = [[name, cell_text(Key("hparam", name), run)] for name in run.config]
    return (
        facts + _section(["metric", *_STATISTICS], metrics) + _section(["hparam", "value"], hparams)
    )


def folder_html(folder: Path, name: str | None = None) -> str:
    """`run_html` of what is in a run's folder now. It reads the index, and raises nothing."""
    try:
        return "".join(map(run_html, overviews_in(folder, name or folder.name)))
    except (OSError, ValueError) as error:
        return _element("p", f"The run in {folder} can't be shown: {message_of(error)}")


def _section(header: list[str], rows: list[list[str]]) -> str:
    if not rows:
        return ""
    more = _element("p", f"And {len(rows) - _MOST_ROWS:,} more.") if rows[_MOST_ROWS:] else ""
    return _table(header, rows[:_MOST_ROWS]) + more


def _table(header: Iterable[str], rows: Iterable[Iterable[str]]) -> str:
    def line(tag: str, cells: Iterable[str]) -> str:
        inside = "".join(_element(tag, cut_middle(text, _LONGEST_CELL)) for text in cells)
        return f"<tr>{inside}</tr>\n"

    body = "".join(line("td", row) for row in rows)
    return f"<table>\n<thead>{line('th', header)}</thead>\n<tbody>\n{body}</tbody>\n</table>\n"


def _element(tag: str, text: str) -> str:
    # Without these classes, Jupyter would typeset what is between two dollar signs.
    as_it_is = ' class="tex2jax_ignore mathjax_ignore"' if "$" in text or "\\" in text else ""
    return f"<{tag}{as_it_is}>{html.escape(printable(text))}</{tag}>"
