"""Lightning's `self.logger.experiment`: an rllog logger that has `SummaryWriter`'s methods too."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from .._inputs.drafts import Draft, Points
from .._logger import Logger, unwrap_prefixes
from .._record_logger import RecordLogger
from .._run.roles import Worker
from .._run.run import Run
from .._summary.channel import Channel
from .._summary.methods import SummaryMethods


class Experiment:
    """Stands for a logger. What that lacks is looked for among a writer's methods."""

    __slots__ = ("__logger", "__writer")
    __logger: Logger
    __writer: "_RankedWriter"

    def __init__(self, logger: Any, is_rank_zero: Callable[[], bool]) -> None:
        logger = logger.__logger if type(logger) is Experiment else logger
        object.__setattr__(self, "_Experiment__logger", logger)
        object.__setattr__(self, "_Experiment__writer", _RankedWriter(logger, is_rank_zero))

    def __getattr__(self, name: str) -> Any:
        if name == "experiment":
            # Workers and ranks that do not write have no backend to give its handle.
            in_worker = isinstance(getattr(self.__writer._target, "_role", None), Worker)
            handle = None if in_worker else self.__logger.experiment
            return self.__writer if isinstance(handle, SummaryMethods | None) else handle
        is_writers = hasattr(SummaryMethods, name) and not hasattr(self.__logger, name)
        return getattr(self.__writer if is_writers else self.__logger, name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self.__logger, name, value)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """For `isinstance`."""
        return type(self.__logger)

    def __dir__(self) -> list[str]:
        return [*{*dir(self.__logger), *dir(SummaryMethods)}]

    def __eq__(self, other: object) -> bool:
        return other is self or other == self.__logger

    def __hash__(self) -> int:
        return hash(self.__logger)

    def __repr__(self) -> str:
        return repr(self.__logger)

    def __enter__(self) -> "Experiment":
        self.__logger.__enter__()
        return self

    def __exit__(self, *exception: Any) -> None:
        self.__logger.__exit__(*exception)

    def __reduce__(self) -> tuple[Any, ...]:
        return Experiment, (self.__logger, self.__writer.is_rank_zero)


class _RankedWriter(SummaryMethods):
    """Writes on rank 0, and on a rank that has opened a run of its own."""

    def __init__(self, logger: Logger, is_rank_zero: Callable[[], bool]) -> None:
        logger, _ = unwrap_prefixes(logger)  # A view's `experiment` has no prefix either.
        self.is_rank_zero = is_rank_zero
        self._target = taking_records(logger)
        self._nowhere = _Relay(None)
        folder = str(getattr(logger, "log_dir", ""))
        # A forked process learns its rank later, so the logger is asked for at each call.
        super().__init__(Channel(self._logger_of_rank, folder, keeps_logger=False))

    def export_scalars_to_json(self, path: str | os.PathLike[str]) -> None:
        """As the writer's. A rank that does not write would only empty rank 0's file."""
        if self._logger_of_rank() is not self._nowhere:
            super().export_scalars_to_json(path)

    def _logger_of_rank(self) -> RecordLogger:
        target = self._target
        writes = self.is_rank_zero() or (isinstance(target, Run) and target._owner)
        return target if writes else self._nowhere


def taking_records(logger: Logger) -> RecordLogger:
    """The logger in the form that a writer's methods need."""
    return logger if isinstance(logger, RecordLogger) else _Relay(logger)


class _Relay(RecordLogger):
    """Turns records into the calls of a four-method logger. Without one it does nothing."""

    def __init__(self, logger: Logger | None) -> None:
        self._logger = logger
        self.adapters = {"": logger}
        self.log_dir = Path(getattr(logger, "log_dir", ""))

    def _reaches_a_writer(self) -> bool:
        return False  # It has no store, so its trials get no folders.

    def _enabled(self) -> bool:
        return self._logger is not None and super()._enabled()

    def _submit(self, draft: Draft) -> None:
        assert self._logger is not None
        if isinstance(draft, Points):
            for name, step, value, _ in draft:
                self._logger.log_scalar(name, value, step)
        else:
            draft._log_to(self._logger)

    def flush(self) -> None:
        if self._logger is not None:
            self._logger.flush()
