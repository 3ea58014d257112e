"""marl-eval's JSON, as Mava and BenchMARL write it: environment, task, algorithm, seed, step."""

import re
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from math import nan
from pathlib import Path
from statistics import fmean
from typing import Any

from ...._disk.sheet import open_text
from ...._support.nested import unused
from ..hparams import masked
from ..table_runs import folder_name
from .found import Found, Listing, Request, Runs, from_points, load_json

_LEVELS = ("env", "task", "algorithm", "seed")
_FINAL = "absolute_metrics"
_START = re.compile(rf'\s*(\{{\s*"[^"]*"\s*:\s*){{4}}\{{\s*"(step_\d+|{_FINAL})"', re.IGNORECASE)


def find(listing: Listing) -> Iterator[Found]:
    paths = list(filter(_has_its_shape, listing.ending_in(".json")))
    for path in paths:
        yield Found([path], partial(_read, path, len(paths) == 1))


def _has_its_shape(path: Path) -> bool:
    with suppress(OSError, ValueError), open_text(path) as file:
        return bool(_START.match(file.read(2048)))
    return False


def _read(path: Path, is_the_only_file: bool, _: Request) -> Runs:
    runs: Runs = {}
    for keys, evaluations in _descend(path, load_json(path), ()):
        contents = from_points(path, _points(evaluations))
        seed = keys[-1].removeprefix("seed_")
        settings = zip(_LEVELS, (*keys[:-1], int(seed) if seed.isdecimal() else seed))
        contents.hparams = masked(dict(settings), path)
        runs[unused("/".join([path.stem, *map(folder_name, keys)]), runs)] = contents
    return {"": contents} if is_the_only_file and len(runs) == 1 else runs


def _descend(
    path: Path, content: Any, keys: tuple[str, ...]
) -> Iterator[tuple[tuple[str, ...], dict[str, Any]]]:
    if not isinstance(content, dict):
        raise ValueError(f"{path}: {'/'.join(keys)} is no JSON object, as marl-eval has there.")
    if len(keys) == len(_LEVELS):
        yield keys, content
    else:
        for key, inner in content.items():
            yield from _descend(path, inner, (*keys, key))


def _points(evaluations: dict[str, Any]) -> Iterator[tuple[str, Any, Any, float]]:
    numbered = {
        int(found[1]): metrics
        for key, metrics in evaluations.items()
        if (found := re.fullmatch(r"step_(\d+)", key, re.IGNORECASE)) and isinstance(metrics, dict)
    }
    step = None
    for _, metrics in sorted(numbered.items()):
        step = metrics.get("step_count")
        for name, value in metrics.items():
            if name != "step_count":
                yield name, step, _mean(value), nan
    # They are of the best policy, and so no point of the curves.
    final = evaluations.get(_FINAL)
    for name, value in final.items() if isinstance(final, dict) else ():
        yield f"absolute/{name}", step, _mean(value), nan


def _mean(episodes: Any) -> Any:
    if isinstance(episodes, list):
        with suppress(TypeError, ValueError, OverflowError):
            return fmean(map(float, episodes)) if episodes else None
    return episodes
