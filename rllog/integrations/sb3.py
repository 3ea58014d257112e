"""Stable-Baselines3's output format, over an rllog logger."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from .._inputs import calls
from .._inputs.pixels import draw_figure
from .._logger import Logger
from .._support.foreign import is_tensor
from .._support.process import require

_sb3 = require("stable_baselines3.common.logger", "rllog.integrations.sb3")
if TYPE_CHECKING:
    _Base = Any
else:
    _Base = _sb3.KVWriter

__all__ = ["OutputFormat", "attach"]


class OutputFormat(_Base):  # type: ignore[misc]
    """Logs what SB3 would send to TensorBoard. Closing it only flushes `logger`."""

    def __init__(self, logger: Logger) -> None:
        self._logger = logger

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
    """Have the model log to `logger` too, beside its console output and whatever else it has."""
    if not model._custom_logger:
        configure = require("stable_baselines3.common.utils", "attach").configure_logger
        fresh = model.num_timesteps == 0
        model.set_logger(
            configure(model.verbose, model.tensorboard_log, type(model).__name__, fresh)
        )
    formats = model.logger.output_formats
    ours = [one for one in formats if isinstance(one, OutputFormat)]
    for one in ours:
        if one._logger is logger or getattr(one._logger, "_is_closed", False):
            formats.remove(one)
    formats.append(OutputFormat(logger))
