"""Finding backends by name."""

import inspect
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from importlib.metadata import EntryPoint
from typing import Any

from ._logger import Logger
from ._support.installed import entry_points_of
from ._support.messages import UnknownName, choices, describe, explain
from ._support.process import importing

ALIASES = {"tfboard": "tensorboard", "comet_ml": "comet"}
_GROUP = "rllog.adapters"
_registered: dict[str, type[Logger]] = {}


@dataclass
class Choice:
    """A backend that was asked for: its class or instance, and the options to build it with."""

    label: str
    source: type[Logger] | Logger
    options: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def named(cls, name: str, options: Mapping[str, Any] | None = None) -> "Choice":
        """The adapter that is registered or installed under `name`, or is at `module:Class`."""
        source = find_adapter(name)
        label = source.__name__ if is_class_path(name) else ALIASES.get(name, name)
        return cls(label, source, options or {})

    @property
    def by_name(self) -> bool:
        """Whether another process could find it by its label."""
        return not isinstance(self.source, Logger) and self.label != self.source.__name__

    def build(self, exp_name: str, log_dir: str) -> Logger:
        """The backend: a new one of the class, or the instance that was given."""
        if isinstance(self.source, Logger):
            return self.source
        return self.source(exp_name, log_dir, **self.options)

    def takes(self, option: str) -> bool:
        """Whether the backend's constructor accepts this keyword."""
        known = [] if isinstance(self.source, Logger) else _option_names(self.source)
        return known is None or option in known

    def check_options(self) -> None:
        """Raise a `TypeError` for an option that the constructor does not accept."""
        if not self.options:
            return
        if isinstance(self.source, Logger):
            raise TypeError(f"{self.source!r} is built already, so it takes no options.")
        known = _option_names(self.source)
        for option in self.options:
            if known is not None and option not in known:
                raise TypeError(f"{self.label} has no option {option!r}. {choices(option, known)}")


def _option_names(cls: type[Logger]) -> list[str] | None:
    """The options that a backend's constructor takes. None if it takes any keyword."""
    parameters = list(inspect.signature(cls.__init__).parameters.values())
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters):
        return None
    return [p.name for i, p in enumerate(parameters) if i > 2 or p.kind is p.KEYWORD_ONLY]


def register_adapter(name: str, cls: type[Logger]) -> None:
    """Give your own backend a name that `set_adapter` takes, in this process.

    Args:
        name: Such as "sqlite". It wins over an installed adapter of the same name.
        cls: A subclass of `Logger` or `BatchLogger`.
    """
    if not (isinstance(name, str) and name):
        raise TypeError(f"register_adapter: the name is {describe(name)}. Pass a string.")
    _registered[name] = check_class(cls)


def available_adapters() -> dict[str, str | None]:
    """List the adapters that are built in, installed or registered. This imports each of them.

    Returns:
        Each name, with None if the adapter can be loaded, or else the reason why it can't.
    """
    problems: dict[str, str | None] = {}
    for name in sorted(adapter_names()):
        try:
            find_adapter(name)
            problems[name] = None
        except ImportError as error:
            problems[name] = str(error)
    return problems


def adapter_names() -> set[str]:
    """The names of all adapters, without importing any."""
    return {
        *_registered,
        *(point.name for point in entry_points_of(_GROUP, afresh=True)),
    }


def find_adapter(name: str) -> type[Logger]:
    """Import an adapter's class. An unknown name is a `KeyError`, a broken one an `ImportError`."""
    if name in _registered:
        return _registered[name]
    if is_class_path(name):
        return _load(EntryPoint(name, name, _GROUP))
    if not (points := _entry_points_named(name) or _entry_points_named(name, afresh=True)):
        hint = "Write a class as module:Class." if "." in name else choices(name, adapter_names())
        raise UnknownName(f"There is no adapter {name!r}. {hint}")
    if len({point.value for point in points}) > 1:
        rivals = " and ".join(sorted(map(_origin, points)))
        raise ImportError(
            f"The adapter name {name!r} is claimed by {rivals}. Uninstall one, or pass the class."
        )
    return _load(points[0])


def is_class_path(name: str) -> bool:
    """Whether an adapter is given as `module:Class`, and not by a name."""
    return name not in _registered and bool(re.fullmatch(r"[\w.]+:[\w.]+", name))


def _load(point: EntryPoint) -> type[Logger]:
    try:
        with importing:
            return check_class(point.load())
    except (Exception, SystemExit) as error:
        title = f"{point.name!r} of {_origin(point)}" if point.dist else repr(point.name)
        raise ImportError(f"The adapter {title} can't be loaded: {explain(error)}") from error


def _entry_points_named(name: str, afresh: bool = False) -> list[EntryPoint]:
    return [point for point in entry_points_of(_GROUP, afresh) if point.name == name]


def check_class(cls: object) -> type[Logger]:
    """Return `cls` if it is a `Logger` subclass that can be built, or else raise a `TypeError`."""
    if not (isinstance(cls, type) and issubclass(cls, Logger)):
        raise TypeError(f"An adapter must be a subclass of rllog.Logger, and {cls!r} is not.")
    if inspect.isabstract(cls):
        raise TypeError(f"{cls.__name__} must define {', '.join(sorted(cls.__abstractmethods__))}.")
    return cls


def _origin(point: EntryPoint) -> str:
    return f"{point.dist.name if point.dist else 'an unknown package'} ({point.value})"
