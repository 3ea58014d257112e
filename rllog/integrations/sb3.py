"""Stable-Baselines3's output format, over an rllog logger."""

import os
import sys
from collections.abc import Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from .._inputs import calls
from .._inputs.pixels import draw_figure
from .._logger import Logger
from .._record_logger import RecordLogger
from .._summary.channel import Channel
from .._summary.methods import SummaryMethods
from .._support.foreign import is_tensor
from .._support.process import require
from ._experiment import taking_records

_sb3 = require("stable_baselines3.common.logger", "rllog.integrations.sb3")
if TYPE_CHECKING:
    _Base = Any
else:
    _Base = _sb3.TensorBoardOutputFormat

__all__ = ["OutputFormat", "attach"]


class OutputFormat(_Base):  # type: ignore[misc]
    """Logs what SB3 would send to TensorBoard. Closing it only flushes `logger`.

    It is a `TensorBoardOutputFormat`, since callbacks look for one to write with.
    """

    def __init__(self, logger: Logger) -> None:
        self._logger = logger

    @cached_property
    def writer(self) -> SummaryMethods:
        """Has the methods of `SummaryWriter`, which log to `logger`."""
        return SummaryMethods(Channel(self._record_logger, _folder_of(self._logger)))

    def _record_logger(self) -> RecordLogger:
        return taking_records(self._logger)

    def write(
        self, key_values: Mapping[str, Any], key_excluded: Mapping[str, Any], step: int = 0
    ) -> None:
        for name, value in sorted(key_values.items()):
            if "tensorboard" not in (key_excluded.get(name) or ()):
                self._log(name, value, step)

    def close(self) -> None:
        self._logger.flush()

    def _log(self, name: str, value: Any, step: int) -> None:
        logger = self._logger
        if isinstance(value, str):
            logger.log_text(name, value, step)
        elif isinstance(value, int | float | np.number | np.bool_):
            logger.log_scalar(name, value, step)
        elif isinstance(value, np.ndarray) or is_tensor(value):
            logger.log_histogram(name, value, step)
        elif isinstance(value, _sb3.Video):
            layout = "NTCHW" if getattr(value.frames, "ndim", 0) == 5 else None
            logger.log_video(name, value.frames, step, fps=value.fps, layout=layout)
        elif isinstance(value, _sb3.Figure):
            logger.log_image(name, draw_figure(value.figure, value.close), step)
        elif isinstance(value, _sb3.Image):
            notice = logger._notice("image", name)
            image = calls.image(name, value.image, step, 0.0, notice, value.dataformats)
            logger.log_image(name, image.pixels, step)
        elif isinstance(value, _sb3.HParam):
            logger.log_hparams(value.hparam_dict)
        else:
            logger._notice("value", name)(f"skipped, as a {type(value).__name__} can't be logged")


def attach(model: Any, logger: Logger) -> None:
    """Have the model log to `logger` too, beside its console output and whatever else it has.

    `model.logger.get_dir()` then gives the run's folder, unless you have given SB3 one of its own.

    It honours `exclude="tensorboard"`. Of an `HParam`, only the hparams are logged, since
    TensorBoard's table finds the metrics by itself.
    """
    if not model._custom_logger:
        model.set_logger(_usual_logger(model))
    formats = model.logger.output_formats
    ours = [one for one in formats if isinstance(one, OutputFormat)]
    if model.logger.dir in (None, *(_folder_of(one._logger) for one in ours)):
        model.logger.dir = _folder_of(logger)
    for one in ours:
        if one._logger is logger or getattr(one._logger, "_is_closed", False):
            formats.remove(one)
    formats.append(OutputFormat(logger))


def _usual_logger(model: Any) -> Any:
    """What `learn` would set up, but with no temporary folder in place of one of the user's."""
    if model.tensorboard_log is None and not os.getenv("SB3_LOGDIR"):
        return _sb3.Logger(None, [_sb3.HumanOutputFormat(sys.stdout)] if model.verbose else [])
    configure = require("stable_baselines3.common.utils", "attach").configure_logger
    is_fresh = model.num_timesteps == 0
    return configure(model.verbose, model.tensorboard_log, type(model).__name__, is_fresh)


def _folder_of(logger: Logger) -> str:
    return str(getattr(logger, "log_dir", ""))
