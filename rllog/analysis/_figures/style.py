"""The look that all figures share, and their files."""

import io
import textwrap
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ..._support.process import require

WIDTH, HEIGHT = 5.5, 3.4
AS_TEXT = {"parse_math": False, "usetex": False}
NOTE_STYLE = {"fontsize": 7, "color": "0.35", **AS_TEXT}
# Without a date in it, the same figure gives the same file.
_METADATA: dict[str, dict[str, None]] = {
    "png": {},
    "svg": {"Date": None},
    "pdf": {"CreationDate": None},
}
# Okabe and Ito's colours, which stay apart under every common kind of colour blindness.
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
MOST_GROUPS = len(_COLOURS)
"""How many can each have a colour of their own."""
_DASHES = ("-", "--", ":", "-.")
_STYLE = {
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.titlesize": 9,
    "axes.formatter.limits": (-4, 7),
    "grid.alpha": 0.25,
    "font.size": 9,
    "legend.frameon": False,
    "pdf.fonttype": 42,  # Publishers refuse Type 3 fonts.
    "svg.hashsalt": "rllog",
    **{f"text.{key}": value for key, value in AS_TEXT.items()},
}


@contextmanager
def styled() -> Iterator[None]:
    with require("matplotlib", "A figure", "analysis").rc_context(_STYLE):
        yield


def new_figure(width: float = WIDTH, height: float = HEIGHT) -> Any:
    """A figure that pyplot does not know of, so no window opens and nothing has to be closed."""
    figure_class = require("matplotlib.figure", "A figure", "analysis").Figure
    return figure_class(figsize=(width, height), layout="constrained")


def group_style(index: int) -> dict[str, str]:
    turn, colour = divmod(index, len(_COLOURS))
    return {"color": _COLOURS[colour], "linestyle": _DASHES[turn % len(_DASHES)]}


def add_legend(figure: Any, names: dict[int, str], axes: Any = None, note: str = "") -> None:
    """A name for each group's style: inside `axes`, or else below the figure, which grows."""
    line_class = require("matplotlib.lines", "A figure", "analysis").Line2D
    lines = [line_class([], [], linewidth=1.4, **group_style(index)) for index in names]
    # Before 3.10, matplotlib leaves out a name that starts with an underscore.
    texts = [f" {name}" if name.startswith("_") else name for name in names.values()]
    if axes is not None:
        axes.legend(lines, texts, loc="best")
        return
    room = int(figure.get_figwidth() * 15)  # In letters.
    texts = [textwrap.fill(text, room - 8) for text in texts]
    columns = max(1, min(len(texts), room // (max(map(len, texts)) + 8)))
    rows = sum(text.count("\n") + 1 for text in texts) / columns
    note = textwrap.fill(note, room)
    figure.set_figheight(figure.get_figheight() + 0.17 * (rows + len(note.splitlines())))
    legend = figure.legend(
        lines, texts, title=note, loc="outside lower center", ncols=columns, fontsize=8
    )
    legend.get_title().set(**NOTE_STYLE)


def is_short_legend(names: dict[int, str]) -> bool:
    return len(names) <= 5 and max(map(len, names.values())) <= 45


def figure_format(path: Path) -> str:
    if (suffix := path.suffix.lower()[1:]) not in _METADATA:
        raise ValueError(f"{path}: a figure's name must end in .{', .'.join(_METADATA)}.")
    return suffix


def figure_bytes(figure: Any, file_format: str, dpi: int = 200) -> bytes:
    with styled(), io.BytesIO() as file:
        figure.savefig(file, format=file_format, dpi=dpi, metadata=_METADATA[file_format])
        return file.getvalue()
