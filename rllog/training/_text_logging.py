"""Text logging, on the standard `logging` module."""

import logging
import os
import sys
import threading
from collections import OrderedDict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from .._inputs import calls
from .._support.messages import ConsoleHandler
from .._support.nested import tree_lines

_FORMAT = logging.Formatter("%(asctime)s %(levelname)s %(name)s: %(message)s", "%Y-%m-%d %H:%M:%S")
_OURS = "_added_by_rllog"


def setup_logging(
    filename: str | os.PathLike[str] | None = None,
    level: int | str = logging.INFO,
    name: str | None = None,
) -> logging.Logger:
    """Have Python's `logging` print to standard output, and append to a file.

    A second call replaces the first. Handlers of Hydra or absl stay, and no line shows twice.

    Args:
        filename: The file, whose folder is made if need be. None only prints.
        level: The lowest level to show, such as `logging.DEBUG` or "debug".
        name: Which logger to set up. None means the root, and so all of them.

    Returns:
        That logger.
    """
    logger = logging.getLogger(name)
    logger.setLevel(level.upper() if isinstance(level, str) else level)
    earlier = [handler for handler in logger.handlers if hasattr(handler, _OURS)]
    others = [handler for handler in _handlers_of(logger) if handler not in earlier]
    added: list[logging.Handler] = [ConsoleHandler(sys.stdout)]
    if filename is not None:
        path = os.path.abspath(os.path.expanduser(filename))
        if all(getattr(handler, "baseFilename", None) != path for handler in others):
            Path(path).parent.mkdir(parents=True, exist_ok=True)
            added.append(logging.FileHandler(path, encoding="utf-8", errors="backslashreplace"))
    consoles = [h for h in others if getattr(h, "stream", h) in (sys.stdout, sys.stderr)]
    if absl := sys.modules.get("absl.logging"):  # It may join the root only later.
        consoles.append(absl.get_absl_handler())
    for handler in (added[0], *consoles):
        handler.addFilter(_not_shown_yet)
    for handler in added:
        setattr(handler, _OURS, True)
        handler.setFormatter(_FORMAT)
    logger.handlers = [*added, *(h for h in logger.handlers if h not in earlier)]
    for handler in earlier:
        handler.close()
    return logger


def _not_shown_yet(record: logging.LogRecord) -> bool:
    shown = hasattr(record, "_shown_on_console")
    record._shown_on_console = True
    return not shown


def _handlers_of(logger: logging.Logger | None) -> Iterator[logging.Handler]:
    """The handlers that see the logger's records."""
    while logger:
        yield from logger.handlers
        logger = logger.parent if logger.propagate else None


def log_dict(cfg: Any, logger: logging.Logger | None = None, level: int = logging.INFO) -> None:
    """Write a config to Python's `logging`, one indented line per key, with its secrets masked.

    Args:
        cfg: Any config that `log_hparams` takes.
        logger: Where to write it. None means the root logger.
        level: The level of the lines.
    """
    for line in tree_lines(calls.hparams(cfg, 0.0).config):
        (logger or logging.getLogger()).log(level, "%s", line)


class DuplicateLogFilter(logging.Filter):
    """Drops repeats of a `logging` message, such as a warning inside the training loop.

        with DuplicateLogFilter():
            train()

    Instead of using `with`, you can add it to a handler or a logger with their `addFilter`.

    Args:
        logger: It covers this logger and those below it. None means the root, and so all.
        capacity: How many different messages it remembers. An older one shows again.
    """

    def __init__(self, logger: logging.Logger | None = None, capacity: int = 10_000) -> None:
        self._logger = logger or logging.getLogger()
        super().__init__(self._logger.name if self._logger.parent else "")
        self._capacity = capacity
        self._seen: OrderedDict[int, None] = OrderedDict()
        self._verdict = f"_new_to_filter_{os.urandom(4).hex()}"
        self._lock = threading.RLock()
        self._filtering: list[logging.Filterer] = []

    def filter(self, record: logging.LogRecord) -> bool:
        """Say whether to show the record: False for a repeat from a logger that it covers."""
        if not super().filter(record):
            return True
        # Each handler asks about the same record, and all must get the same answer.
        if not hasattr(record, self._verdict):
            setattr(record, self._verdict, self._is_new(record))
        return bool(getattr(record, self._verdict))

    def _is_new(self, record: logging.LogRecord) -> bool:
        try:
            key = hash((record.name, record.levelno, record.getMessage()))
        except Exception:
            return True  # The handler reports a bad format string without ending the program.
        with self._lock:
            new = key not in self._seen
            self._seen[key] = None
            self._seen.move_to_end(key)
            if len(self._seen) > self._capacity:
                self._seen.popitem(last=False)
        return new

    def __enter__(self) -> "DuplicateLogFilter":
        self._filtering = [self._logger, *_handlers_of(self._logger)]
        if logging.lastResort:
            self._filtering.append(logging.lastResort)
        for target in self._filtering:
            target.addFilter(self)
        return self

    def __exit__(self, *exception: object) -> None:
        for target in self._filtering:
            target.removeFilter(self)
