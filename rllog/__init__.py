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

from lazy_loader import attach_stub as _attach_stub

from ._pickles import keep_former_paths as _keep_former_paths

_keep_former_paths()

# The names are listed in __init__.pyi. Each is imported on first use, which keeps this quick.
__getattr__, __dir__, _names = _attach_stub(__name__, __file__)
# `from rllog import *` must not import the sub-packages: `testing` needs pytest.
_NOT_STARRED = ("analysis", "integrations", "records", "testing", "training", "__version__")
__all__ = [name for name in _names if name not in _NOT_STARRED]
