"""Decides, for one composition, where rllog's entries fill a gap in the app's own configs."""

import copy
import posixpath
import sys
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any

from hydra._internal.config_repository import ConfigRepository
from hydra._internal.config_search_path_impl import ConfigSearchPathImpl
from hydra._internal.defaults_list import create_defaults_list
from hydra.core.default_element import GroupDefault
from hydra.core.object_type import ObjectType
from omegaconf import OmegaConf

_GROUPS = ("logger", "rllog")
# By path, because `pkg://` would import rllog.
_CONF_FOLDER = Path(__file__).parents[2] / "rllog" / "_hydra" / "conf"


@dataclass
class _App:
    """What outlasts a composition. It is kept on Hydra's loader, which launchers send to jobs."""

    imports_rllog: bool = False
    groups_in_use: set[str] = field(default_factory=set)


class RepositoryWithRllog:
    """The app's config repository, with rllog's entries behind it.

    What the app has always wins. What it lacks comes from rllog only if the app imports rllog, or
    asks for a group: with `- logger: csv` in a defaults list, say, when it has no `logger/csv`.
    """

    def __init__(
        self, own: Any, loader: Any, config_name: str | None, overrides: list[Any]
    ) -> None:
        self._own, self._config_name, self._overrides = own, config_name, overrides
        self._asked_for: set[str] = set()
        self._app: _App = vars(loader).setdefault("_rllog_app", _App())
        self._app.imports_rllog |= "rllog" in sys.modules

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_own"), name)

    def load_config(self, config_path: str) -> Any:
        result = self._own.load_config(config_path=config_path)
        if result is None and (ours := _find_entry(config_path)):
            group = config_path.partition("/")[0]
            result = _load_entry(ours) if self._may_fill(group) else None
        for default in getattr(result, "defaults_list", None) or ():
            self._note_request(default, config_path)
        return result

    def group_exists(self, config_path: str) -> bool:
        """Whether `logger=x` chooses an entry of a group, and does not set a plain key."""
        if self._own.group_exists(config_path=config_path):
            return True
        if config_path not in _GROUPS:
            return False
        defaults = self._look_ahead()
        if self._appended(config_path) and not self._has_plain_key(config_path, defaults):
            self._ask_for(config_path)
        return config_path in self._asked_for

    def get_group_options(
        self, group_name: str, results_filter: ObjectType | None = ObjectType.CONFIG
    ) -> list[str]:
        """What `--help`, `glob(*)` and error messages list."""
        options: list[str] = self._own.get_group_options(group_name, results_filter)
        app, ours = self._app, []
        if group_name == "" and results_filter != ObjectType.CONFIG:
            ours = [*app.groups_in_use, *(["rllog"] if app.imports_rllog else [])]
        elif group_name in _GROUPS and results_filter != ObjectType.GROUP:
            unclaimed = not self._own.group_exists(config_path=group_name)
            if group_name in app.groups_in_use or (unclaimed and app.imports_rllog):
                ours = _entry_names()
        return sorted({*options, *ours}) if ours else options

    def _ask_for(self, group: str) -> None:
        self._asked_for.add(group)
        self._app.groups_in_use.add(group)

    def _note_request(self, default: Any, parent_path: str) -> None:
        """See whether a line of a defaults list asks for something that only rllog has."""
        if default.is_self() or (default.is_optional() and not self._app.imports_rllog):
            return
        default = copy.copy(default)
        default.update_parent(posixpath.dirname(parent_path), "")
        group = default.get_group_path()
        if group not in _GROUPS:
            return
        if isinstance(default, GroupDefault):
            names = default.get_options() if default.is_options() else [default.get_name()]
            if not self._own.group_exists(config_path=group):
                self._ask_for(group)
        else:
            names = [default.get_name()]
        for path in (f"{group}/{name}" for name in names):
            if _find_entry(path) and not self._own.config_exists(config_path=path):
                self._ask_for(group)

    def _may_fill(self, group: str) -> bool:
        """Whether our entries may stand in for those that the app lacks in this group."""
        if group == "rllog" or group in self._asked_for or self._app.imports_rllog:
            return True
        # The app also asks for the group if one of its own entries extends one of ours.
        for name in self._own.get_group_options(group, ObjectType.CONFIG):
            path = f"{group}/{name}"
            with suppress(Exception):  # A broken entry that was not chosen is no error.
                for default in self._own.load_config(config_path=path).defaults_list:
                    self._note_request(default, path)
        return group in self._asked_for

    def _look_ahead(self) -> list[Any]:
        """Walk the defaults lists early, without the overrides whose meaning depends on them."""
        undecided = [g for g in _GROUPS if not self._own.group_exists(config_path=g)]
        repository: Any = self
        with suppress(Exception):  # Hydra's own walk comes next, and reports what is wrong.
            return create_defaults_list(
                repo=repository,
                config_name=self._config_name,
                overrides_list=[o for o in self._overrides if o.key_or_group not in undecided],
                prepend_hydra=True,
                skip_missing=True,
            ).defaults
        return []

    def _appended(self, group: str) -> bool:
        """Whether the command line adds one of our entries, as `+rllog=csv` does."""
        for override in self._overrides:
            if override.key_or_group == group and override.is_add():
                if group == "rllog" or override.package is not None:
                    return True
                # To an app that knows nothing of rllog, `+logger=csv` adds a plain key.
                if self._app.imports_rllog and override.value() in _entry_names():
                    return True
        return False

    def _has_plain_key(self, key: str, defaults: list[Any]) -> bool:
        """Whether the app has a plain value at `key`. A mapping holds settings for our entry."""
        for default in defaults:
            if not default.package:
                content = OmegaConf.to_container(self.load_config(default.config_path).config)
                if isinstance(content, dict) and not isinstance(content.get(key, {}), dict):
                    return True
        return False


# The entries of both groups: each file in conf/logger, and each adapter of an installed plugin.


def _entry_names() -> list[str]:
    files = (file.stem for file in (_CONF_FOLDER / "logger").glob("*.yaml"))
    return sorted({*files, *_plugin_names(tuple(sys.path))})


@lru_cache(maxsize=1)
def _plugin_names(search_path: tuple[str, ...]) -> list[str]:
    """Kept for as long as `sys.path` stays the same, since a scan opens a file of each package."""
    points = entry_points(group="rllog.adapters")
    return [point.name for point in points if not point.value.startswith("rllog.adapters.")]


def _find_entry(config_path: str) -> str | None:
    """Which of our configs answers to a path such as `rllog/csv`, if any."""
    group, _, name = config_path.removesuffix(".yaml").partition("/")
    if group not in _GROUPS:
        return None
    if name in _entry_names():
        return f"logger/{name}"
    return config_path if (_CONF_FOLDER / group / f"{name}.yaml").is_file() else None


def _load_entry(config_path: str) -> Any:
    search_path = ConfigSearchPathImpl()
    search_path.append("rllog", f"file://{_CONF_FOLDER}")
    repository = ConfigRepository(search_path)
    if repository.config_exists(config_path):
        return repository.load_config(config_path)
    # A plugin's entry is that of an adapter without options, under the plugin's name.
    entry: Any = repository.load_config("logger/csv")
    entry.config.adapter = config_path.removeprefix("logger/")
    return entry
