"""Module-level functions, for code that has no logger at hand."""

from pathlib import Path
from typing import Any

from .._support.process import Switch
from .opening import set_adapter
from .roles import Deferred
from .run import Run, open_runs


def current() -> Run:
    """Return the newest open run, for code that was not handed one.

    Raises:
        RuntimeError: No run is open.
    """
    if not open_runs:
        raise RuntimeError(
            "No run is open. Call rllog.set_adapter(adapter, exp_name) or "
            "rllog.set_experiment_name(name) first."
        )
    return open_runs[-1]


def set_experiment_name(name: str) -> Run:
    """Open a run that writes only CSV, in `logs/<name>_<timestamp>`.

    Returns:
        The run. It is now the `current()` one, which `log_metric` and the like log to.
    """
    return set_adapter("csv", name, timestamp=True)


def log_metric(name: str, value: Any, step: Any = None) -> None:
    """Log one number to the current run, as its `log_scalar` does.

    Args:
        name: Any text.
        value: A number, a bool, or an array or tensor of one element.
        step: A whole number. None means this name's last step plus one, starting at 0.
    """
    if Switch.on:
        current().log_scalar(name, value, step)


def log_parameters(cfg: Any) -> None:
    """Log a config to the current run, as its `log_hparams` does.

    Args:
        cfg: A mapping, a Hydra config, a dataclass, or any object whose attributes are settings.
    """
    if Switch.on:
        current().log_hparams(cfg)


def set_model_graph(model: Any, inputs: Any) -> None:
    """Log the graph of a model to the current run, for TensorBoard's Graphs tab.

    Args:
        model: A `torch.nn.Module`.
        inputs: A tensor, or a tuple of them, to trace the model on.
    """
    if Switch.on:
        current().log_graph(model, inputs)


def save_model(model: Any, step: Any, keep: int | None = None, score: Any = None) -> Path | None:
    """Save a checkpoint in the current run's folder, as its `save_model` does.

    Args:
        model: A torch module, or a dict of modules, optimizers, tensors, arrays and plain values.
        step: The step that the checkpoint is known by.
        keep: Of the checkpoints that were saved with `keep`, delete all but this many of the
            latest. None keeps this one for good.
        score: How good it is. `keep` spares the checkpoint with the highest.

    Returns:
        The file, or None on a rank that does not write.
    """
    return current().save_model(model, step, keep, score)


def set_verbose(flag: bool) -> None:
    """Have the current run print its latest values on the console, or stop that."""
    run = current()
    if isinstance(run._role, Deferred):
        run._role.settings.verbose = bool(flag)
    elif run._owner:
        run._owner.set_verbose(bool(flag))


def disable() -> None:
    """Make every log call in this process do nothing, until `enable`.

    A run that is opened meanwhile makes no folder until it needs one. `save_model` still saves,
    and `load_model` loads but does not rewind the log.
    """
    Switch.on = False
    for run in open_runs:
        run._fast_names.clear()


def enable() -> None:
    """Turn logging on again after `disable`. What was logged in between is not kept."""
    Switch.on = True
    for run in list(open_runs):
        run._start()
