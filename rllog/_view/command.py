"""The `rllog plot` command that draws one of the page's charts for a paper."""

import re
import shlex

from .._support.nested import printable
from .curves import AUTO_PERCENT, Drawing
from .grouping import Choice, Grouping


def plot_command(
    location: str, step: str | None, choice: Choice, grouping: Grouping, drawing: Drawing
) -> str:
    """One line for a POSIX shell. Flags that are at their defaults are left out."""
    smooth = f"{AUTO_PERCENT}%" if drawing.smooth is None else str(drawing.smooth)
    options = [
        *([("--step", step)] if step else []),
        *(("--where", condition) for condition in choice.where),
        *(("--by", key) for key in grouping.by),
        *(("--panel", key) for key in grouping.task),
        *(("--pool", key) for key in choice.pool),
        *(
            (flag, value)
            for flag, value, default in (
                ("--x", drawing.x, "step"),
                ("--stat", drawing.stat, "mean"),
                ("--band", drawing.band, "ci"),
                ("--smooth", smooth, "1"),
            )
            if value != default
        ),
        ("-o", f"{file_stem(drawing.metric)}.pdf"),
    ]
    flags, arguments = [word for option in options for word in option], [location, drawing.metric]
    looks_like_a_flag = any(word.startswith("-") for word in arguments)
    words = [*flags, "--", *arguments] if looks_like_a_flag else [*arguments, *flags]
    return " ".join(["rllog", "plot", *map(_quoted, words)])


def file_stem(metric: str) -> str:
    """A name for a chart's file that is safe on every system."""
    return "-".join(re.findall(r"\w+", metric))[:60] or "chart"


def _quoted(word: str) -> str:
    if printable(word) != word:  # What a page can't show would be lost in copying it.
        spelt = "".join(f"\\x{byte:02x}" for byte in word.encode(errors="surrogateescape"))
        return f"$'{spelt}'"
    quoted = shlex.quote(word)
    return f"'{quoted}'" if quoted.startswith("=") else quoted  # zsh reads `=ls` as `/bin/ls`.
