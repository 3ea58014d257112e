"""The look that all figures share, as far as the user has not chosen another, and their files."""

import io
import math
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ..._support.messages import choices, describe
from ..._support.process import require
from .._labels import latex, mathtext, wrapped
from .._style import Style

Rc = dict[str, Any]
Look = dict[str, Any]
"""What tells one group's line from the others: its colour and dashes, and perhaps more."""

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
_ASPECT = 3.4 / 5.5
_LOWEST_FIGURE = 2.2
_DEFAULTS = {
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.titlesize": "medium",
    "axes.formatter.limits": (-4, 7),
    "figure.figsize": (5.5, 3.4),
    "figure.labelsize": "medium",
    "grid.alpha": 0.25,
    "font.size": 9,
    "legend.frameon": False,
    "lines.linewidth": 1.4,
    "pdf.fonttype": 42,  # Publishers refuse Type 3 fonts.
    "svg.hashsalt": "rllog",
}
_MOST_INSIDE, _LEAST_ROOM_FOR_INSIDE = 5, 65
"""For a legend in the axes: its entries, and the figure's width in letters."""
_POINTS_PER_INCH = 72
_LETTER_WIDTH, _LINE_HEIGHT, _LEGEND_SIZE, _NOTE_SIZE = 0.56, 1.4, 8 / 9, 7 / 9
"""As multiples of the font's size."""


def _matplotlib(module: str = "") -> Any:
    return require(f"matplotlib.{module}".rstrip("."), "A figure", "analysis")


@contextmanager
def styled(style: Style, is_own_figure: bool = True) -> Iterator[Rc]:
    """The style's `rc` wins over the user's rcParams, and those win over rllog's defaults."""
    matplotlib = _matplotlib()
    defaults = {**_DEFAULTS, "axes.prop_cycle": _matplotlib("rcsetup").cycler(color=_COLOURS)}
    untouched = {k for k in defaults if matplotlib.rcParams[k] == matplotlib.rcParamsDefault[k]}
    rc = {key: defaults[key] for key in untouched if is_own_figure} | _checked_rc(style.rc)
    if style.width:
        height = max(style.width * _ASPECT, _LOWEST_FIGURE)
        height = rc["figure.figsize"][1] if "figure.figsize" in style.rc else height
        rc["figure.figsize"] = style.width, height
    with matplotlib.rc_context(rc):
        _check_colours_and_labels(style)
        yield rc


def _checked_rc(given: Rc) -> Rc:
    known, checked = _matplotlib().rcParams, _matplotlib().RcParams()
    for key, value in given.items():
        if key not in known:
            raise ValueError(
                f"The style's rc has {key!r}, which matplotlib does not know. "
                + choices(key, known).partition("Available")[0]
            )
        try:
            checked[key] = value
        except (TypeError, ValueError) as error:
            raise ValueError(f"The style's rc has {describe(value)} for {key}. {error}") from None
    return {key: checked[key] for key in given}


def _check_colours_and_labels(style: Style) -> None:
    colors = _matplotlib("colors")
    for name, colour in style.colors.items():
        if not colors.is_color_like(colour):
            raise ValueError(
                f"The style gives {name} the colour {describe(colour)}, which matplotlib does not "
                f"know. {choices(colour, colors.CSS4_COLORS).partition('Available')[0]}"
            )
    for label in (*style.labels.values(), *map(style.baseline_label, style.baselines)):
        if "$" in (text := mathtext(label)) and not setting("text.usetex"):
            try:
                _matplotlib("mathtext").MathTextParser("path").parse(text)
            except ValueError as error:
                raise ValueError(
                    f"Matplotlib can't draw the label {text}: {str(error).splitlines()[-1]}. For "
                    f"all of LaTeX, add rc: {{text.usetex: true}} to the style."
                ) from None


def setting(key: str) -> Any:
    return _matplotlib().rcParams[key]


def new_figure(rc: Rc, width: float | None = None, height: float | None = None) -> Any:
    """A figure that pyplot does not know of, so no window opens and nothing has to be closed."""
    from .kept_style import StyledFigure

    usual_width, usual_height = setting("figure.figsize")
    size = width or usual_width, height or usual_height
    figure = StyledFigure(figsize=size, layout="constrained")
    figure.rc = rc
    return figure


def drawable(text: str, width: int = 10_000) -> str:
    """Text as matplotlib must be given it, in lines of at most `width` letters."""
    write = latex if setting("text.usetex") else mathtext if setting("text.parse_math") else str
    return "\n".join(map(write, wrapped(text, max(width, 8))))


def font_size(key: str = "font.size") -> float:
    return float(_matplotlib("font_manager").FontProperties(size=setting(key)).get_size_in_points())


def letters_in(inches: float, size: float) -> int:
    return int(inches * _POINTS_PER_INCH / (size * _LETTER_WIDTH))


def height_of(lines: float, size: float) -> float:
    """In inches."""
    return lines * size * _LINE_HEIGHT / _POINTS_PER_INCH


def note_style() -> dict[str, Any]:
    return {"fontsize": _NOTE_SIZE * font_size(), "color": _faint(0.65)}


def _faint(strength: float) -> tuple[float, ...]:
    """The text's colour, which is light on a dark background, with this opacity."""
    return tuple(_matplotlib("colors").to_rgba(setting("text.color"), strength))


def group_looks(axes: Any, colours: list[Any]) -> list[Look]:
    """A look for each group: the next of the axes' own cycle, unless it has a colour."""
    rgba = _matplotlib("colors").to_rgba
    chosen = {rgba(colour) for colour in colours if colour is not None}
    looks, uses = [], Counter[object]()
    for colour in colours:
        look = _next_look(axes)
        for _ in chosen:
            if colour is None and rgba(look["color"]) in chosen:
                look = _next_look(axes)
        look["color"] = look["color"] if colour is None else colour
        identity = rgba(look["color"]), look["linestyle"], look["marker"]
        if uses[identity]:
            look["linestyle"] = _DASHES[uses[identity] % len(_DASHES)]
        uses[identity] += 1
        looks.append(look)
    return looks


def _next_look(axes: Any) -> Look:
    """Drawing a line is the only public way to ask the axes' cycle."""
    (line,) = axes.plot([], [])
    line.remove()
    return {
        key: getattr(line, f"get_{key}")() for key in ("color", "linestyle", "linewidth", "marker")
    }


def baseline_look(place: int, colour: Any) -> Look:
    return {
        "color": _faint(0.75) if colour is None else colour,
        "linestyle": _DASHES[1:][place % len(_DASHES[1:])],
        "linewidth": 0.7 * setting("lines.linewidth"),
    }


def legend_text(name: str, width: int = 10_000) -> str:
    """Matplotlib leaves a name that starts with an underscore out of legends."""
    return " " * name.startswith("_") + drawable(name, width)


def legend_inside(axes: Any, entries: list[tuple[str, Look]]) -> None:
    """The entries, after whatever else the user has labelled in these axes."""
    texts = [legend_text(name) for name, _ in entries]
    theirs = [one for one in zip(*axes.get_legend_handles_labels()) if one[1] not in texts]
    handles, names = zip(*theirs, *zip(_samples(entries), texts))
    axes.legend(handles, names)


def legend_below(figure: Any, entries: list[tuple[str, Look]], note: str = "") -> None:
    """The figure grows by as much."""
    size, notes = font_size("legend.fontsize"), note_style()
    size *= _LEGEND_SIZE if setting("legend.fontsize") == "medium" else 1
    room, sample = letters_in(figure.get_figwidth(), size), 6
    lines = [wrapped(name, max(room - sample, 8)) for name, _ in entries]
    widest = max(len(line) for own in lines for line in own)
    rows = math.ceil(len(entries) / max(1, room // (widest + sample)))
    note = drawable(note, letters_in(figure.get_figwidth(), notes["fontsize"]))
    height = rows * max(map(len, lines)) + len(note.splitlines())
    figure.set_figheight(figure.get_figheight() + height_of(height, size))
    legend = figure.legend(
        _samples(entries),
        [legend_text(name, room - sample) for name, _ in entries],
        title=note,
        loc="outside lower center",
        ncols=math.ceil(len(entries) / rows),
        fontsize=size,
        columnspacing=1.2,
        handlelength=1.7,
        handletextpad=0.5,
    )
    legend.get_title().set(**notes, multialignment="center")


def _samples(entries: list[tuple[str, Look]]) -> list[Any]:
    return [_matplotlib("lines").Line2D([], [], **look) for _, look in entries]


def add_legend(axes: Any, entries: list[tuple[str, Look]]) -> None:
    """For a figure's only axes: inside them if it would not hide the curves, and else below."""
    room = letters_in(axes.figure.get_figwidth(), font_size("legend.fontsize"))
    is_short = len(entries) <= _MOST_INSIDE and max(len(name) for name, _ in entries) < 0.6 * room
    if is_short and room >= _LEAST_ROOM_FOR_INSIDE:
        legend_inside(axes, entries)
    else:
        legend_below(axes.figure, entries)


def figure_format(path: Path) -> str:
    if (suffix := path.suffix.lower()[1:]) not in _METADATA:
        raise ValueError(f"{path}: a figure's name must end in .{', .'.join(_METADATA)}.")
    return suffix


def figure_bytes(figure: Any, file_format: str, dpi: int | None = None) -> bytes:
    chosen = figure.rc.get("savefig.dpi", setting("savefig.dpi"))
    dpi = dpi or (200 if chosen == "figure" else chosen)
    with io.BytesIO() as file:
        figure.savefig(file, format=file_format, dpi=dpi, metadata=_METADATA[file_format])
        return file.getvalue()
