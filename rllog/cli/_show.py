"""`rllog show`: one run's story, or how two runs differ."""

import os
from pathlib import Path
from typing import Annotated, Any

from typer import Argument


def show(
    run: Annotated[Path, Argument(metavar="RUN", help="A run's folder.")],
    other: Annotated[
        Path | None, Argument(metavar="[RUN2]", help="A second run, to compare it with.")
    ] = None,
) -> None:
    """Tell how a run started and ended, or how two runs differ.

    In a terminal it fits one screen. Into a pipe, such as `| less`, nothing is shortened.
    """
    from ._show_difference import difference
    from ._show_screen import Screen
    from ._show_story import story

    screen = Screen()
    if other is None:
        screen.print(story(_info(run), screen))
    else:
        screen.print(difference(_info(run), _info(other), screen))


def _info(path: Path) -> dict[str, Any]:
    from ..analysis._info import run_info

    return run_info(Path(os.path.abspath(os.path.expanduser(path))))
