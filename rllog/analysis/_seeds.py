"""Whether the runs that are averaged are seeds of one experiment."""

import re
from collections.abc import Iterable
from typing import Any

from .._support.messages import warn
from .._support.nested import as_text, flatten
from ._data import StoredRun
from ._groups import Group, sort_key

_SEED = re.compile(r"(^|[._/-])(seed|random_state)([._/-]|$)|seed$", re.IGNORECASE)
# These say where a run is kept and what it is called, and differ between any two runs.
_BOOKKEEPING = re.compile(
    r"(^|[._/-])((log|out|output|save|checkpoint|ckpt|work|run|exp|model)_?(dir|path|folder)"
    r"|(run|job|trial)[._]?(name|id)|tensorboard_log|timestamp|start_time|hostname|pid)$",
    re.IGNORECASE,
)


def differing_hparams(runs: list[StoredRun]) -> list[str]:
    return differing_keys([flatten(run.hparams) for run in runs])


def differing_keys(flat_configs: list[dict[str, Any]]) -> list[str]:
    configs = list(filter(None, flat_configs))
    keys = dict.fromkeys(key for config in configs for key in config)
    return [key for key in keys if len({sort_key(config.get(key)) for config in configs}) > 1]


def is_seed(key: str) -> bool:
    return bool(_SEED.search(key))


def is_bookkeeping(key: str) -> bool:
    return bool(_BOOKKEEPING.search(key))


def warn_unless_seeds(runs: list[StoredRun], groups: Iterable[Group]) -> None:
    mixed: dict[str, list[str]] = {}
    for group in groups:
        members = [runs[index] for index in group.members if runs[index].hparams]
        if keys := _settings_that_differ(members):
            mixed.setdefault(_some(keys), []).append(group.label)
        else:
            _warn_of_repeats(members)
    for settings, labels in mixed.items():
        place = f" in {_some([f'({label})' for label in labels])}" if any(labels) else ""
        warn(
            f"rllog: the runs that are averaged{place} differ in more than their seed: "
            f"{settings}. Group by that too, or choose among the runs."
        )


def _settings_that_differ(runs: list[StoredRun]) -> list[str]:
    configs = [flatten(run.hparams) for run in runs]
    keys = [
        key
        for key in differing_hparams(runs)
        if not (is_seed(key) or is_bookkeeping(key) or _named_by_seed(configs, key))
    ]
    # Two algorithms have dozens of settings of their own, but are named by one that both have.
    return sorted(keys, key=lambda key: not all(key in config for config in configs))


def _seeds(config: dict[str, Any]) -> tuple[str, ...]:
    values = (value for key, value in config.items() if is_seed(key))
    return tuple(str(value) for value in values if type(value) is int)


def _named_by_seed(configs: list[dict[str, Any]], key: str) -> bool:
    """Whether the values are one text with each run's seed in it, as ppo_s0 and ppo_s1 are."""
    templates = []
    for config in configs:
        text = config.get(key)
        parts = re.split(r"(\d+)", text) if isinstance(text, str) else []
        seeds = _seeds(config)
        places = [index for index, part in enumerate(parts) if part in seeds]
        templates.append({as_text([*parts[:i], None, *parts[i + 1 :]]) for i in places})
    return bool(set.intersection(*templates))


def _warn_of_repeats(runs: list[StoredRun]) -> None:
    by_seed: dict[tuple[str, ...], list[str]] = {}
    for run in runs:
        by_seed.setdefault(_seeds(flatten(run.hparams)), []).append(run.name)
    for seeds, names in by_seed.items():
        if seeds and len(names) > 1:
            warn(f"rllog: {', '.join(names)} have the same settings and seed, and each counts.")


def _some(names: list[str]) -> str:
    return ", ".join(names[:5]) + (f" and {len(names) - 5} more" if len(names) > 5 else "")
