"""DVCLive: a table for each metric below `plots/metrics/`, and `params.yaml`."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from ...contents import Contents
from ..grid import columns_called, read_grid
from ..hparams import read_hparams_file
from ..table import read_cells
from .found import Found, Listing, Request, Runs

_PARAMS = "params.yaml"


def find(listing: Listing) -> Iterator[Found]:
    if "plots" not in listing.subfolders:
        return
    root = listing.folder / "plots/metrics"
    tables = sorted(path for path in root.glob("**/*.tsv") if not path.name.startswith("._"))
    for path in tables:
        name = path.relative_to(root).as_posix().removesuffix(".tsv")
        if name != "step":  # A metric of that name is only the step once more.
            yield Found([path], partial(_read_metric, path, name), [root.parent])
    if tables and _PARAMS in listing.files:
        params = listing.folder / _PARAMS
        yield Found([params], lambda _: {"": Contents(hparams=read_hparams_file(params))})


def _read_metric(path: Path, name: str, _: Request) -> Runs:
    grid = read_grid(path, None)
    own = columns_called(["step", "timestamp"], grid.columns)
    others = [column for column in grid.columns if column not in own]
    value = next(iter(columns_called([path.stem], others) or others), None)
    if value is None:
        return {}
    contents = read_cells(grid, own[0] if own else None, None, None)[""]
    return {"": Contents({name: contents.builder(value)})}
