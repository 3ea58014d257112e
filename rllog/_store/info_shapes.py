"""The shapes of run.json's values. People edit that file, and a slip must not bar a resume."""

from typing import Any

_TEXTS = (
    *("id", "name", "start", "end", "status", "error", "cause", "host", "git_commit"),
    *("cwd", "executable", "script", "module", "scheduler", "job_id"),
)
# A list stands for a list of its one item. A dict names the keys that are needed; `str` is any key.
_SHAPES: dict[str, Any] = {
    **dict.fromkeys(_TEXTS, str),
    **dict.fromkeys(("attempt", "pid", "restarts"), int),
    **dict.fromkeys(("total_steps", "heartbeat"), int | float),
    **dict.fromkeys(("hparams", "versions", "process"), dict),
    "git_dirty": bool,
    "command": [str],
    "lost": {str: int},
    "hydra": {"output_dir": str, "overrides": [str], "multirun": bool},
    "earlier": [dict],
}
_NEVER_NULL = ("command", "earlier", "restarts", "attempt", "status")


def well_formed(info: dict[str, Any]) -> dict[str, Any]:
    """Without the keys whose values have another shape. Those then count as not known."""
    kept = {
        key: value
        for key, value in info.items()
        if (value is None and key not in _NEVER_NULL) or _fits(value, _SHAPES.get(key, object))
    }
    if "earlier" in kept:
        kept["earlier"] = list(map(well_formed, kept["earlier"]))
    return kept


def _fits(value: Any, shape: Any) -> bool:
    if isinstance(shape, list):
        return isinstance(value, list) and all(_fits(item, shape[0]) for item in value)
    if isinstance(shape, dict):
        keys = value if str in shape else shape
        return isinstance(value, dict) and all(
            _fits(value.get(key), shape.get(key) or shape[str]) for key in keys
        )
    return isinstance(value, shape)
