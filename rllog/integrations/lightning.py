"""Lightning's logger interface, over an rllog logger."""

import sys
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from .._logger import Logger, unwrap_prefixes
from .._run.ending import failure
from .._run.hooks import quietly
from .._run.run import Run
from .._store.attempts import Failure
from .._store.format import Status
from .._support.process import require
from ._experiment import Experiment

# Lightning comes under two names, whose classes do not mix. Follow the one that is in use.
_old_name = "pytorch_lightning" in sys.modules and "lightning.pytorch" not in sys.modules
_package = "pytorch_lightning" if _old_name else "lightning.pytorch"
_rank_zero_only = require(f"{_package}.utilities", "rllog.integrations.lightning").rank_zero_only
if TYPE_CHECKING:
    _Base = Any
else:
    _Base = require(f"{_package}.loggers", "rllog.integrations.lightning").Logger

__all__ = ["LightningLogger"]


class LightningLogger(_Base):  # type: ignore[misc]
    """Has Lightning log to an rllog logger, as `Trainer(logger=LightningLogger(run))`.

    Args:
        logger: A run, or any other logger. It stays open after a fit.
    """

    def __init__(self, logger: Logger) -> None:
        super().__init__()
        self.experiment = logger

    @property
    def experiment(self) -> Any:
        """The logger, with `SummaryWriter`'s methods too. Those write only on rank 0."""
        return self._experiment

    @experiment.setter
    def experiment(self, logger: Logger) -> None:
        self._experiment = Experiment(logger, _is_rank_zero)

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        if "experiment" in state:  # A pickle of 0.1.0 has it as a plain attribute.
            self.experiment = self.__dict__.pop("experiment")

    # Lightning writes in save_dir, and in save_dir/name/version. Both are the run's folder.

    @property
    def save_dir(self) -> str:
        return str(self.experiment.log_dir)

    log_dir = save_dir

    @property
    def name(self) -> str:
        return ""

    version = name

    def log_metrics(self, metrics: Mapping[str, Any], step: int | None = None) -> None:
        """Log numbers by name, on rank 0."""
        if _is_rank_zero():
            self.experiment.log_metrics(metrics, step)

    def log_hyperparams(
        self, params: Any, metrics: Any = None, step: int | None = None, *args: Any, **kwargs: Any
    ) -> None:
        """Log a config, on rank 0.

        Args:
            params: Any config that `log_hparams` takes.
            metrics: Numbers by name, or one number, which is logged as `hp_metric`. Any other
                value is left out, with a warning.
            step: Their step. Without one, each follows its name's last.
        """
        if _is_rank_zero():
            self.experiment.log_hparams(params)
            if metrics is not None:
                named = metrics if isinstance(metrics, Mapping) else {"hp_metric": metrics}
                self.experiment.log_metrics(named, step, strict=False)

    def finalize(self, status: str) -> None:
        """Flush the logger, and have the run remember whether Lightning has failed."""
        run, _ = unwrap_prefixes(self.experiment)
        if isinstance(run, Run):
            failed = failure(sys.exc_info()[1]) or Failure("Stopped", "failed, as Lightning says")
            run._role.note_verdict(failed if status == "failed" else Status.FINISHED)
        quietly(self.experiment.flush)


def _is_rank_zero() -> bool:
    return bool(_rank_zero_only.rank == 0)
