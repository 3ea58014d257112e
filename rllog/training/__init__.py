"""Small helpers for a training loop. None of them needs an open run.

`RunningMean` and `StopWatch` measure means and rates. `setup_logging`, `log_dict` and
`DuplicateLogFilter` are for Python's text logging. `load_params` reads a file of hparams, and
`training_done` tells a restarted job whether it has anything left to do.
"""

from ._meters import RunningMean, StopWatch
from ._startup import load_params, training_done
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
