"""A ranking in the terminal: a line for each setting."""

import json
import math
from collections import Counter

from .._reading.text import cut_middle, with_floats_rounded
from ..analysis._groups import value_text
from ..analysis._ranking import Ranking, Standing
from ..analysis._report.table import FLAG, rounded
from ._terminal import encodable, fits, print_paragraphs, print_table

_BAR_WIDTHS = (24, 20, 16, 12)
_SHORTEST_VALUE = 16


def print_ranking(ranking: Ranking, top: int | None) -> None:
    """Scores come first, so that hparams which have no room are what follows below."""
    standings = ranking.standings[:top]
    flag = FLAG if encodable(FLAG) == FLAG else "!"
    numbers = _numbers(ranking, standings, flag)
    columns = _fitted(numbers, _settings(ranking.keys, standings))
    if standings[1:] and any(not math.isnan(one.center) for one in standings):
        with_bars = ([*columns, ["", *_bars(standings, width)]] for width in _BAR_WIDTHS)
        columns = next(filter(_fits, with_bars), columns)
    header, *rows = map(list, zip(*columns))
    print_table(header, rows, text_columns=len(header))

    notes = list(ranking.legend)
    if len(standings) < len(ranking.standings):
        notes.append(f"These are the best {len(standings)} of {len(ranking.standings)} settings.")
    notes += ranking.notes
    if any(one.flagged and not math.isnan(one.center) for one in standings):
        notes.append(f"{flag} The setting has one of the runs named above.")
    print_paragraphs(["", *notes])


def _numbers(ranking: Ranking, standings: list[Standing], flag: str) -> list[list[str]]:
    """The columns before the hparams, each with its heading."""
    centers = [one.center for one in standings if not math.isnan(one.center)]
    # The best are what must be told apart, however far off the worst are.
    size = abs(next(filter(None, centers), 0))

    def texts(values: list[float]) -> list[str]:
        found = ["" if math.isnan(v) else _number(v, size) for v in values]
        return [text.rjust(max(map(len, found))) for text in found]

    results = []
    columns = (texts([getattr(one, key) for one in standings]) for key in ("center", "low", "high"))
    for one, center, low, high in zip(standings, *columns):
        if math.isnan(one.center):
            results.append(ranking.scores.unscored_text(one.unscored, one.count))
        else:
            interval = f" [{low}, {high}]" * (not math.isnan(one.low))
            results.append(f"{center}{interval} {flag * one.flagged}".rstrip())
    places = [str(place).rjust(len(str(len(results)))) for place in range(1, len(results) + 1)]
    heading = "steps" if ranking.scores.counts_steps and not ranking.is_normalised else "score"
    return [["#", *places], [heading, *results], ["n", *(str(one.count) for one in standings)]]


def _number(value: float, size: float) -> str:
    return f"{value:.3g}" if abs(value) > 1e4 * size > 0 else rounded(value, size)


def _settings(keys: list[str], standings: list[Standing]) -> list[list[str]]:
    def texts(key: str) -> list[str]:
        values = (one.values[key] for one in standings)
        return with_floats_rounded(["-" if v is None else encodable(value_text(v)) for v in values])

    return [[encodable(key), *texts(key)] for key in keys]


def _fitted(numbers: list[list[str]], settings: list[list[str]]) -> list[list[str]]:
    """All columns. For want of room, keys lose their sections, and long values their middles."""
    if _fits(numbers + settings):
        return numbers + settings
    ends = [key.rpartition(".")[2] for key, *_ in settings]
    uses = Counter([*ends, *(column[0] for column in numbers)])
    settings = [
        [end if uses[end] == 1 and not end.isdecimal() else key, *values]
        for end, (key, *values) in zip(ends, settings)
    ]
    longest = max((len(text) for column in settings for text in column), default=0)
    for width in range(longest, _SHORTEST_VALUE - 1, -1):
        if _fits(columns := numbers + [_shortened(column, width) for column in settings]):
            return columns
    return numbers + settings


def _shortened(column: list[str], width: int) -> list[str]:
    short = [cut_middle(text, width) for text in column]
    return short if len(set(short)) == len(set(column)) else column


def _fits(columns: list[list[str]]) -> bool:
    return fits(list(zip(*columns)))


def _bars(standings: list[Standing], width: int) -> list[str]:
    """Each interval as a line, on a scale from the lowest centre to the highest, and a bit more."""
    line, dot = "─●" if encodable("─●") == "─●" else "-o"
    centers = [one.center for one in standings if not math.isnan(one.center)]
    room = (max(centers) - min(centers)) / 8 or 1
    start, end = min(centers) - room, max(centers) + room

    def place(value: float) -> int:
        return round(min(max((value - start) / (end - start or 1), 0), 1) * (width - 1))

    def bar(one: Standing) -> str:
        cells = [" "] * width
        if not math.isnan(one.low):
            for index in range(place(one.low), place(one.high) + 1):
                cells[index] = line
        if not math.isnan(one.center):
            cells[place(one.center)] = dot
        return "".join(cells)

    return list(map(bar, standings))


def print_json(ranking: Ranking, top: int | None) -> None:
    def finite(value: object) -> object:
        return None if isinstance(value, float) and not math.isfinite(value) else value

    settings = [
        {
            "hparams": {key: finite(value) for key, value in one.values.items()},
            **{key: finite(getattr(one, key)) for key in ("center", "low", "high")},
            "n": one.count,
            "unscored": one.unscored,
            "runs": [ranking.scores.names[index] for index in one.method.members],
        }
        for one in ranking.standings[:top]
    ]
    print(json.dumps({"settings": settings, "notes": ranking.legend + ranking.notes}, indent=2))
