"""The options of Hydra's config groups, as keys beside the hparams."""

from collections.abc import Collection, Iterable
from typing import Any

from .._reading.overview.keys import sort_key
from ._groups import KeyValues, plain_value
from ._points import CountedRun
from ._settings import settings_of


def infer_choices(runs: list[CountedRun], pooled: Collection[str]) -> None:
    """Give a run whose choices are not known those of the runs that are configured as it is."""
    known = [index for index, run in enumerate(runs) if run.choices]
    unknown = [index for index, run in enumerate(runs) if not run.choices]
    if not (known and unknown):
        return
    settings = settings_of([run.hparams for run in runs])
    for group in {group: None for index in known for group in runs[index].choices}:
        section = _section(group, (key for run in runs for key in run.hparams))
        own = [key for key in settings if key in section or not section]
        for keys in (list(settings), own, [key for key in own if key not in pooled]):
            marks = [tuple(sort_key(settings[k][i]) for k in keys) for i in range(len(runs))]
            options: dict[object, set[str | None]] = {}
            for index in known:
                options.setdefault(marks[index], set()).add(runs[index].choices.get(group))
            for index in unknown:
                match list(options.get(marks[index], ())):
                    case [str(option)]:
                        runs[index].choices.setdefault(group, option)


def settings_with_choices(runs: list[CountedRun]) -> KeyValues:
    """`settings_of` the runs, in which a choice comes before the hparams that it stands for."""
    hparams = [run.hparams for run in runs]
    settings = settings_of(hparams)
    groups = {group for run in runs for group in run.choices}
    if not (telling := {group for group in groups if _is_setting(group, runs, settings)}):
        return settings
    chosen = ({g: one for g, one in run.choices.items() if g in telling} for run in runs)
    return settings_of([own | config for own, config in zip(chosen, hparams)], first=telling)


def _is_setting(group: str, runs: list[CountedRun], settings: KeyValues) -> bool:
    """Whether a group's options differ, and in more than where a run ran or who was told of it."""
    options = {run.choices.get(group) for run in runs if run.choices}
    if len(options) < 2 or group.partition("@")[0] == "logger":
        return False
    section = _section(group, (key for run in runs for key in run.hparams))
    changed = [key for key in section if _differs(key, [run.hparams for run in runs])]
    return not changed or any(key in settings for key in changed)


def _section(group: str, keys: Iterable[str]) -> set[str]:
    """The keys that a group's options fill in: `db.engine.*` for `db/engine`, `b.*` for `a@b`."""
    package = group.rpartition("@")[2].replace("/", ".")
    return {key for key in keys if key.startswith(f"{package}.")}


def _differs(key: str, configs: list[dict[str, Any]]) -> bool:
    return len({sort_key(plain_value(config.get(key))) for config in configs}) > 1
