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
    from .._disk.layout import holds_run
    from ..analysis._info import run_info
    from ..analysis._read import find_runs

    place = Path(os.path.abspath(os.path.expanduser(path)))
    found = find_runs(place) if place.is_dir() and not holds_run(place) else []
    if found and place not in found:
        names = ", ".join(str(path / folder.relative_to(place)) for folder in found[:5])
        raise FileNotFoundError(
            f"{path} is not a run. Name one of the runs below it: {names}. "
            f"`rllog ls {path}` lists them all."
        )
    return run_info(place)
