"""Having `wandb.init(sync_tensorboard=True)` pick up the event files of our `SummaryWriter`."""

import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from .._logger import Logger
from .._support.messages import warn
from ..adapters._wandb import WandbLogger
from ..adapters.tensorboard import TensorboardLogger

_PATCHED_MODULE = "tensorboard.summary.writer.event_file_writer"
_announced: set[tuple[str, Path]] = set()


def announce(folder: Path, backends: Iterable[Logger]) -> None:
    """Tell the user's W&B run, if it syncs TensorBoard, to read the event files in `folder`.

    W&B then treats them as it does torch's: the same keys, and it reads on until its run ends.
    """
    wandb, backends = sys.modules.get("wandb"), list(backends)
    if not (wandb and getattr(wandb, "run", None)) or (wandb.run.dir, folder) in _announced:
        return
    if all(module != _PATCHED_MODULE for module, _ in wandb.patched["tensorboard"]):
        return
    if any(isinstance(one, WandbLogger) and one._attached for one in backends):
        return  # It gets every point already.
    _announced.add((wandb.run.dir, folder))
    if any(isinstance(backend, TensorboardLogger) for backend in backends):
        _run_patch(sys.modules[_PATCHED_MODULE].EventFileWriter, folder)
    else:
        warn(
            "rllog: wandb.init(sync_tensorboard=True) reads event files, and this SummaryWriter "
            'writes none. Add "tensorboard" to its adapter.'
        )


def _run_patch(patched: Any, folder: Path) -> None:
    # W&B has no call for this. It learns of a folder in the constructor of its subclass of
    # TensorBoard's writer, which also knows the user's `root_logdir`. The real writer's constructor
    # is left out, as W&B would follow the empty file that it makes instead of ours.
    silent = type("WritesNothing", patched.__bases__, {"__init__": lambda self, logdir: None})
    type("Announcer", (patched, silent), {})(str(folder))
