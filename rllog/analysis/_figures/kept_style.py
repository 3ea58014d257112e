"""A figure that keeps its rcParams. Import this only once matplotlib is known to be there."""

from typing import Any

from matplotlib import rc_context
from matplotlib.figure import Figure


class StyledFigure(Figure):
    """Matplotlib looks fonts and ticks up when it draws, long after `plot` has returned."""

    rc: dict[Any, Any]

    def draw(self, renderer: Any) -> None:
        with rc_context(self.rc):
            super().draw(renderer)

    def savefig(self, *arguments: Any, **options: Any) -> None:
        with rc_context(self.rc):
            super().savefig(*arguments, **options)
