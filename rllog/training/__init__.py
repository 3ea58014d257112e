"""Helpers for a training loop that need no run."""

from ._done import training_done
from ._meters import RunningMean, StopWatch
from ._params import load_params
from ._text_logging import DuplicateLogFilter, log_dict, setup_logging

__all__ = [
    "DuplicateLogFilter",
    "RunningMean",
    "StopWatch",
    "load_params",
    "log_dict",
    "setup_logging",
    "training_done",
]
