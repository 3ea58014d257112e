"""An experiment logger for reinforcement learning.

    with rllog.set_adapter("tensorboard", "ppo") as run:
        run.log_hparams({"lr": 3e-4})
        run.log_metrics({"return": 21.0, "loss": 0.4}, step=1000)
    steps, values, times = rllog.read_run(run.log_dir).scalars("return")

Where to start:
    To log: `set_adapter` opens a `Run`. `from_config` does so from a Hydra config.
    To switch a script over: `SummaryWriter` stands in for torch's, and `rllog.integrations` has
        bridges to other frameworks.
    To read results: `read_run`, `read_runs`, `compare`, `rllog.analysis` and the `rllog` command.
    To write a backend: `Logger` or `BatchLogger`, and `register_adapter`.
"""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING as _TYPE_CHECKING

from ._pickles import keep_former_paths as _keep_former_paths
from ._version import __version__ as __version__

_keep_former_paths()

if _TYPE_CHECKING:
    from . import analysis as analysis
    from . import records as records
    from ._backend import BatchLogger as BatchLogger
    from ._backend import Refused as Refused
    from ._backend import RunInfo as RunInfo
    from ._buffer import LogBuffer as LogBuffer
    from ._logger import Logger as Logger
    from ._registry import available_adapters as available_adapters
    from ._registry import register_adapter as register_adapter
    from ._run.current import current as current
    from ._run.current import disable as disable
    from ._run.current import enable as enable
    from ._run.current import log_metric as log_metric
    from ._run.current import log_parameters as log_parameters
    from ._run.current import save_model as save_model
    from ._run.current import set_experiment_name as set_experiment_name
    from ._run.current import set_model_graph as set_model_graph
    from ._run.current import set_verbose as set_verbose
    from ._run.opening import from_config as from_config
    from ._run.opening import set_adapter as set_adapter
    from ._run.run import Run as Run
    from .adapters.csv import CSVLogger as CSVLogger
    from .adapters.tensorboard import TensorboardLogger as TensorboardLogger
    from .adapters.visdom import VisdomLogger as VisdomLogger
    from .analysis._compare import compare as compare
    from .analysis._read import read_run as read_run
    from .analysis._read import read_runs as read_runs
    from .integrations._summary_writer import SummaryWriter as SummaryWriter
    from .training._queue_writer import QueueWriter as QueueWriter

# Each name is imported on first use, so `import rllog` costs next to nothing.
_HOMES = {
    "BatchLogger": "_backend",
    "CSVLogger": "adapters.csv",
    "LogBuffer": "_buffer",
    "Logger": "_logger",
    "QueueWriter": "training._queue_writer",
    "Refused": "_backend",
    "Run": "_run.run",
    "RunInfo": "_backend",
    "SummaryWriter": "integrations._summary_writer",
    "TensorboardLogger": "adapters.tensorboard",
    "VisdomLogger": "adapters.visdom",
    "available_adapters": "_registry",
    "compare": "analysis._compare",
    "current": "_run.current",
    "disable": "_run.current",
    "enable": "_run.current",
    "from_config": "_run.opening",
    "log_metric": "_run.current",
    "log_parameters": "_run.current",
    "read_run": "analysis._read",
    "read_runs": "analysis._read",
    "register_adapter": "_registry",
    "save_model": "_run.current",
    "set_adapter": "_run.opening",
    "set_experiment_name": "_run.current",
    "set_model_graph": "_run.current",
    "set_verbose": "_run.current",
}

if not _TYPE_CHECKING:
    __all__ = list(_HOMES)

    def __getattr__(name: str) -> object:
        if name in ("analysis", "integrations", "records", "testing", "training"):
            return _import_module(f".{name}", __name__)
        if name not in _HOMES:
            raise AttributeError(f"module 'rllog' has no attribute {name!r}")
        value = globals()[name] = getattr(_import_module(f".{_HOMES[name]}", __name__), name)
        return value

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
