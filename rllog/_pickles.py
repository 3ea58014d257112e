"""The private paths that users' pickled agents and saved configs name, which must go on working.

These are still where they were. Keep each there, with its attributes, or add it to `_MOVED`:

    _run._handle, _logger.Prefixed, _buffer.LogBuffer, _hydra.CloseRuns, the classes of
    training._meters and of integrations, and integrations.lightning._is_rank_zero
"""

import sys
from importlib import import_module
from types import ModuleType

# By the module that is gone: where each of its names is now.
_MOVED = {
    "rllog._series_logger": {"PrefixedSeries": "rllog._run.run:PrefixedRun"},
    "rllog._support.errors": {"WarnOnce": "rllog._support.messages:WarnOnce"},
    "rllog.adapters._summary": {},
    "rllog.adapters._summary._file_writer": {"FileWriter": "rllog._summary.file_writer:FileWriter"},
}


class _FormerModule(ModuleType):
    """Stands in for a module that is gone. It imports a name's new home when that is asked for."""

    def __getattr__(self, name: str) -> object:
        if name not in _MOVED[self.__name__]:
            raise AttributeError(f"module {self.__name__!r} has no attribute {name!r}")
        module, _, attribute = _MOVED[self.__name__][name].partition(":")
        return getattr(import_module(module), attribute)


def keep_former_paths() -> None:
    """Let `pickle` find what has moved. It imports `rllog` first, which calls this."""
    sys.modules.update({name: _FormerModule(name) for name in _MOVED})
