"""`rllog export`: runs as plain tables."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

from .._disk.layout import absolute
from .._reading.formats.one_metric import HYPER_PARAMS, METRIC_NAMES
from .._reading.stored_run import StoredRun
from .._support.cells import text_cell
from .._support.files import replacing, write_json
from .._support.nested import UnusedNames, unused


def check_not_a_source(output: Path, runs: Iterable[StoredRun]) -> None:
    target = absolute(output).resolve()
    if target.exists() and any(
        run._contents.path.resolve() in (target, *target.parents) for run in runs
    ):
        raise FileExistsError(f"{output} is a file of a run. Export to another name.")


def long_table(runs: Iterable[StoredRun]) -> Iterator[str]:
    yield "run,step,name,value,wall_time\n"
    for run in runs:
        for name in run.names:
            run_cell, name_cell = text_cell(run.name), text_cell(name)
            for step, value, moment in zip(*(column.tolist() for column in run.scalars(name))):
                time_cell = "" if math.isnan(moment) else moment
                yield f"{run_cell},{step},{name_cell},{value!r},{time_cell}\n"


def wide_table(runs: Iterable[StoredRun], names: list[str]) -> Iterator[str]:
    """A row per run and step. A name with several values at one step takes several rows."""
    own = "run", "step"
    header = [*own, *(unused(name, names) if name in own else name for name in names)]
    yield ",".join(map(text_cell, header)) + "\n"
    for run in runs:
        rows: dict[tuple[int, int], dict[str, str]] = {}
        for name in run.names:
            steps, values, _ = run.scalars(name)
            repeats: Counter[int] = Counter()
            for step, value in zip(steps.tolist(), values.tolist()):
                repeats[step] += 1
                rows.setdefault((step, repeats[step]), {})[name] = repr(value)
        for (step, _), cells in sorted(rows.items()):
            yield (
                ",".join([text_cell(run.name), str(step), *(cells.get(n, "") for n in names)])
                + "\n"
            )


def write_files(run: StoredRun, folder: Path) -> None:
    """One `step,value` file per name. `names.json` has the names that a file can't have."""
    if folder.exists() and any(folder.iterdir()):
        raise FileExistsError(f"{folder} is not empty. Export to a new folder.")
    write_json(folder / HYPER_PARAMS, run.hparams)
    stems, renamed = UnusedNames("scalars", "progress", "metrics"), {}
    for name in run.names:
        safe = re.sub(r"[^A-Za-z0-9_-]+", "_", name)[:100].lstrip("-") or "_"
        # Some file systems do not tell letter cases apart.
        stem = safe + stems.take(safe.lower())[len(safe) :]
        if stem != name:
            renamed[f"{stem}.csv"] = name
        steps, values, _ = run.scalars(name)
        with replacing(folder / f"{stem}.csv") as file:
            file.writelines(
                f"{s},{v!r}\n".encode() for s, v in zip(steps.tolist(), values.tolist())
            )
    if renamed:
        write_json(folder / METRIC_NAMES, renamed)
