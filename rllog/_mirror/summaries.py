"""What a manifest says of its runs, so that `rllog ls` need read nothing else."""

from contextlib import suppress
from pathlib import Path

from .._bucket.places import STATE
from .._disk.layout import SCALARS
from .._reading.overview.survey import Survey
from .._store.stored import Json
from .._tfevents.folder import files_beyond_store


def summarize(folder: Path) -> list[Json] | None:
    """None where it would take more than a look at the store's index."""

    def own(found: list[Path]) -> list[Path]:
        return [run for run in found if not _is_nested(run, folder)]

    with suppress(OSError, ValueError):
        if (folder / SCALARS).exists() and not files_beyond_store(folder):
            return [run.summary(folder).to_json() for run in Survey(folder).look(own)] or None
    return None


def _is_nested(run: Path, folder: Path) -> bool:
    """Whether it belongs to a manifest of its own."""
    between = (path for path in (run, *run.parents) if folder in path.parents)
    return any((path / STATE).exists() for path in between)
