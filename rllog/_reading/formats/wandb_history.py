"""W&B's export of a run's history: a table like any other, but for which column is the step."""

from ..._disk.sheet import fold
from .grid import CERTAIN, Grid, columns_called

_ROW_COUNTER = "_step"
"""It counts the calls of `wandb.log`, unless those were given a step."""
_LOGGED_STEPS = (
    *CERTAIN,
    *("trainer/global_step", "train/global_step", "env_step", "env_steps", "total_steps"),
)


def is_history(grid: Grid) -> bool:
    return _ROW_COUNTER in map(fold, grid.columns)


def take_step_column(grid: Grid, chosen: str | None) -> str:
    """The step that the program logged, or else W&B's own. W&B's other columns are dropped."""
    own = [name for name in grid.columns if name.startswith("_")]
    logged = columns_called(_LOGGED_STEPS, (name for name in grid.columns if name not in own))
    filled = [name for name in logged if grid.columns[name]]
    counter = next(name for name in grid.columns if fold(name) == _ROW_COUNTER)
    step = max(filled, key=lambda name: len(grid.columns[name]), default=counter)
    if not chosen and 2 * len(grid.columns[step]) < grid.length:
        raise ValueError(
            f"{grid.path}: most rows have no {step!r}, and {counter!r} may only count rows. "
            f"Name the one to use with step= or --step."
        )
    for name in own:
        if name not in (step, chosen) and fold(name) not in ("_timestamp", "_runtime"):
            del grid.columns[name]
    return step
