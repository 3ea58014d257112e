"""Sacred's file observer: `metrics.json`, and the curves that PyMARL keeps in `info.json`."""

import base64
import struct
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime, timezone
from functools import partial
from math import nan
from pathlib import Path
from typing import Any

from .found import Found, Listing, Request, Runs, from_points, load_json

_MARKS = ("run.json", "config.json")
_STEPS = "_T"


def find(listing: Listing) -> Iterator[Found]:
    # Where both have a metric the later wins, and only that one has times.
    for name, read in (("info.json", _read_info), ("metrics.json", _read_metrics)):
        if name in listing.files and all((listing.folder / mark).is_file() for mark in _MARKS):
            yield Found([path := listing.folder / name], partial(read, path))


def _read_info(path: Path, _: Request) -> Runs:
    info = load_json(path)
    curves = {
        name: (info[name + _STEPS], info[name], None) for name in info if name + _STEPS in info
    }
    return _read_curves(path, curves)


def _read_metrics(path: Path, _: Request) -> Runs:
    curves = {
        name: (curve["steps"], curve.get("values"), curve.get("timestamps"))
        for name, curve in load_json(path).items()
        if isinstance(curve, dict) and "steps" in curve
    }
    return _read_curves(path, curves)


def _read_curves(path: Path, curves: dict[str, tuple[Any, Any, Any]]) -> Runs:
    points: list[tuple[str, Any, Any, float]] = []
    for name, (steps, values, times) in curves.items():
        are_lists = isinstance(steps, list) and isinstance(values, list)
        # Sacred may save between PyMARL's adding a step and adding its value.
        if not are_lists or len(steps) - len(values) not in (0, 1):
            raise ValueError(f"{path}: {name!r} does not have a step for each value.")
        has_times = isinstance(times, list) and len(times) == len(steps)
        moments = map(_seconds, times) if has_times else [nan] * len(steps)
        points += zip([name] * len(steps), map(_number, steps), map(_number, values), moments)
    return {"": from_points(path, points)}


def _number(value: Any) -> Any:
    """The number in what Sacred makes of a NumPy scalar, or of a tensor such as `grad_norm`."""
    if not isinstance(value, dict) or "value" in value:
        return value["value"] if isinstance(value, dict) else value
    # The tensor is pickled. Its bytes are only looked at, as loading a pickle runs its code.
    with suppress(ValueError, TypeError, LookupError):
        storage = value["py/reduce"][1]["py/tuple"][0]["py/reduce"][1]["py/tuple"][0]["py/b64"]
        data = base64.b64decode(storage)
        length, number = struct.unpack("<qf", data[-12:].rjust(12))
        if b"FloatStorage" in data and length == 1:
            return number
    return value


def _seconds(text: Any) -> float:
    with suppress(TypeError, ValueError):
        moment = datetime.fromisoformat(text)
        return moment.replace(tzinfo=moment.tzinfo or timezone.utc).timestamp()
    return nan
