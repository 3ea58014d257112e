"""TorchRL's logger interface, over an rllog logger."""

import json
import os
from collections.abc import Hashable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .._bucket.places import folder_to_write
from .._disk.layout import SCALARS, check_exp_name, holds_run, windows_safe_root
from .._inputs import calls
from .._inputs.scalars import to_optional_step
from .._logger import Logger as _Logger
from .._registry import Choice
from .._run.run import Run
from .._store.provenance import launch_folder
from .._summary.channel import Channel
from .._summary.methods import SummaryMethods
from .._support.messages import message_of, warn
from .._support.process import require
from ._torchrl_jobs import Request, job_of, join_or_open

_loggers = require("torchrl.record.loggers", "rllog.integrations.torchrl")
if TYPE_CHECKING:
    _Base = Any
else:
    _Base = _loggers.Logger

__all__ = ["Logger", "TorchRLLogger", "generate_exp_name", "get_logger"]

generate_exp_name = _loggers.generate_exp_name
"""TorchRL's own, since its scripts import it on one line with `get_logger`."""
Logger = _loggers.Logger
"""TorchRL's own base class, for the same reason."""


class TorchRLLogger(_Base):  # type: ignore[misc]
    """Lets TorchRL's trainers, `VideoRecorder` and checkpoints use an rllog logger.

    Args:
        logger: A run, or any other `Logger`. Closing this wrapper only flushes it.
    """

    def __init__(self, logger: _Logger) -> None:
        self._logger = logger
        super().__init__(logger.exp_name, str(logger.log_dir))

    @property
    def experiment(self) -> Any:
        """The `experiment` of the rllog logger: its first backend's own client or writer."""
        return self._logger.experiment

    @experiment.setter
    def experiment(self, handle: None) -> None:
        """TorchRL's constructor sets it. Ours is made on first use, as it may need a server."""

    def _create_experiment(self) -> None:
        return None

    def log_scalar(self, name: str, value: Any, step: Any = None) -> None:
        """Log a number, or a tensor of one element."""
        self._logger.log_scalar(name, value, step)

    def log_video(self, name: str, video: Any, step: Any = None, **kwargs: Any) -> None:
        """Log a clip of shape `(T, C, H, W)`, or a batch `(N, T, C, H, W)`. It takes `fps`."""
        shape: Any = getattr(video, "shape", ())
        if len(shape) in (4, 5) and shape[-3] in (1, 3, 4):
            kwargs.setdefault("layout", "NTCHW"[-len(shape) :])
        self._logger.log_video(name, video, step, **kwargs)

    def log_hparams(self, cfg: Any) -> None:
        """Log a config, such as a dict or a `DictConfig`, with its secrets masked."""
        self._logger.log_hparams(cfg)

    def log_histogram(self, name: str, data: Any, step: Any = None, **kwargs: Any) -> None:
        """Log the distribution of an array or tensor of any shape. It takes `bins`."""
        self._logger.log_histogram(name, data, step, **kwargs)

    def log_str(self, name: str, value: str, step: Any = None) -> None:
        """Log a piece of text."""
        self._logger.log_text(name, value, step)

    def flush(self, timeout: float | None = None) -> None:
        self._logger.flush(timeout) if isinstance(self._logger, Run) else self._logger.flush()

    def shutdown(self, timeout: float | None = None) -> None:
        self.flush(timeout)
        self._service_shutdown = True

    def _checkpoint_state(self) -> dict[str, Any]:
        run = self._run_with_store()
        # As one string: some of TorchRL's checkpoint formats make paths of keys.
        return {"rllog": json.dumps(run.state_dict())} if run else {}

    def _load_checkpoint_state(self, state_dict: Mapping[str, Any]) -> None:
        if (run := self._run_with_store()) and "rllog" in state_dict:
            run.load_state_dict(json.loads(state_dict["rllog"]))

    def _run_with_store(self) -> Run | None:
        run = self._logger
        return run if isinstance(run, Run) and run._keeps_store and not run._is_closed else None

    def __repr__(self) -> str:
        return f"TorchRLLogger({self._logger!r})"


class _ScriptLogger(TorchRLLogger):
    """What `get_logger` gives: one of a job's loggers, which takes what TorchRL's scripts pass."""

    _logger: Run
    _logger_type = ""

    def __init__(self, logger_type: str, request: Request, configs: list[Any]) -> None:
        self._logger_type = logger_type
        super().__init__(join_or_open(request, configs))
        if (job := job_of(self._logger)).has_logged and not request.resumes:
            job.newcomers[self] = request

    @property
    def experiment(self) -> Any:
        """The client or writer of the backend that this logger was asked for."""
        run = self._logger
        if self._logger_type == "csv":  # TorchRL's has `add_scalar`, `add_text` and `add_video`.
            return SummaryMethods(Channel(lambda: run, str(run.log_dir)))
        if run._owner and self._logger_type in list(run.adapters)[1:]:
            return run._owner.experiment(self._logger_type)
        return run.experiment

    @experiment.setter
    def experiment(self, handle: None) -> None:
        """TorchRL's constructor sets it."""

    def log_scalar(self, name: str, value: Any, step: Any = None, **wandb_only: Any) -> None:
        # Scripts that were written for W&B also pass None, strings and vectors.
        try:
            points = calls.scalar(name, value, step, 0.0)
        except (TypeError, ValueError) as error:
            self._logger._check_open()
            self._logger._warn_once(
                ("skipped", str(name)), f"rllog: a value is skipped. {message_of(error)}"
            )
            return
        if self._is_new("scalar", name, step, repr(number := points.values[0])):
            super().log_scalar(name, number, step)

    def log_metrics(
        self, metrics: Any, step: Any = None, *, keys_sep: str = "/", **wandb_only: Any
    ) -> Any:
        return super().log_metrics(metrics, step, keys_sep=keys_sep)

    def log_video(self, name: str, video: Any, step: Any = None, **kwargs: Any) -> None:
        if self._is_new("video", name, step):
            super().log_video(name, video, step, **kwargs)

    def log_histogram(self, name: str, data: Any, step: Any = None, **kwargs: Any) -> None:
        if self._is_new("histogram", name, step):
            super().log_histogram(name, data, step, **kwargs)

    def log_str(self, name: str, value: str, step: Any = None) -> None:
        if self._is_new("text", name, step, hash(str(value))):
            super().log_str(name, value, step)

    def log_hparams(self, cfg: Any) -> None:
        job = job_of(self._logger)
        if self in job.newcomers and job.contradicts(cfg):  # As in a loop over seeds.
            run = join_or_open(job.newcomers.pop(self), [cfg])
            self._leave_job()
            super().__init__(run)
        super().log_hparams(cfg)
        job_of(self._logger).note_config(cfg)

    def shutdown(self, timeout: float | None = None) -> None:
        if not self._service_shutdown:
            super().shutdown(timeout)
            self._leave_job(timeout)

    def _leave_job(self, timeout: float | None = None) -> None:
        (job := job_of(self._logger)).open_loggers -= 1
        if job.open_loggers <= 0:
            self._logger.close(timeout)

    def _load_checkpoint_state(self, state_dict: Mapping[str, Any]) -> None:
        super()._load_checkpoint_state(state_dict)
        job_of(self._logger).forget_calls()

    def _is_new(self, kind: str, name: str, step: Any, content: Hashable = None) -> bool:
        """Whether the run lacks this record. A script sends each to all of its loggers."""
        self._logger._check_open()
        (job := job_of(self._logger)).newcomers.pop(self, None)
        return job.is_new((kind, name, to_optional_step(step), content), self._logger_type)


def get_logger(
    logger_type: str | None,
    logger_name: str | os.PathLike[str],
    experiment_name: str,
    *,
    state_dict: Mapping[str, Any] | None = None,
    **kwargs: Any,
) -> TorchRLLogger | None:
    """Open a run, with the arguments of TorchRL's function of this name.

    A job that asks again for the same folder and name gets the same run, with one more backend if
    `logger_type` is another. What it sends to each of its loggers is logged once.

    A repeat is recognised if it comes within 20,000 calls. A value that is no number is skipped,
    with one warning for its name.

    You get a new run instead from the next job of a Hydra multirun, with other options for the same
    backend, or with a config that changes a value before the logger's first point. So seeds in a
    loop stay apart. Once a run has ended, only a name from `generate_exp_name` resumes it.

    Of `wandb_kwargs`, `id` and `mode` are passed on too, and `mode="disabled"` keeps only the
    store. A dict of `tags` becomes tags named `key/value`. With a state that TorchRL's own logger
    saved, the curves go on and nothing is rewound.

    Args:
        logger_type: An adapter's name, such as "tensorboard", "csv" or "wandb".
        logger_name: The folder that holds runs.
        experiment_name: The run's name.
        state_dict: The `state_dict()` of an earlier logger. Its run is resumed and rewound to it.
        **kwargs: `wandb_kwargs`, `mlflow_kwargs`, `trackio_kwargs` and so on hold the options of
            that adapter. The `config` in them is logged whatever the adapter. Those that choose a
            `service_backend` are unused, since the logger can be passed to workers as it is.

    Returns:
        A logger, or None if `logger_type` is None or empty. The run ends when the last of its
        loggers is closed.
    """
    if not logger_type:
        return None
    choice = Choice.named(logger_type)
    given = dict(kwargs.get(f"{choice.label}_kwargs") or {})
    configs = [(kwargs.get("wandb_kwargs") or {}).get("config")]
    if (own_config := given.pop("config", None)) is not configs[0]:
        configs.append(own_config)
    log_dir = logger_name
    if state_dict is not None:
        experiment_name, log_dir = state_dict["exp_name"], _saved_root(state_dict) or log_dir
        if choice.label == "wandb":  # In a state that TorchRL's own logger made.
            given.setdefault("id", state_dict.get("local", {}).get("id"))
    if choice.label in ("mlflow", "trackio"):  # Where TorchRL puts their runs.
        given.setdefault("project", experiment_name if choice.label == "mlflow" else "torchrl")
    is_disabled = given.get("mode") == "disabled"
    adapter, options = ("csv", {}) if is_disabled else (logger_type, _options(choice, given))
    root = windows_safe_root(
        folder_to_write(log_dir, launch_folder()), check_exp_name(experiment_name)
    )
    request = Request(root, experiment_name, adapter, options, resumes=state_dict is not None)
    configs = [config for config in configs if config is not None]
    had_store = (request.folder / SCALARS).exists()
    logger = _ScriptLogger(choice.label, request, configs)
    if state_dict is not None:
        logger.load_state_dict(state_dict)
        if not had_store:
            _carry_over_points(state_dict, logger._logger)
    for config in configs:
        logger.log_hparams(config)
    return logger


def _carry_over_points(state: Mapping[str, Any], run: Run) -> None:
    """Log the points in a state of TorchRL's CSV logger, whose files the new store would hide."""
    for name, points in state.get("local", {}).get("scalars", {}).items():
        for step, value in points:
            run.log_scalar(name, value, step)


def _saved_root(state: Mapping[str, Any]) -> Path | None:
    """In our states `log_dir` is the run's own folder. In TorchRL's it is the one above."""
    if state["log_dir"] is None:
        return None
    folder, parts = folder_to_write(state["log_dir"]), Path(state["exp_name"]).parts
    is_ours = folder.parts[-len(parts) :] == parts and not holds_run(folder.joinpath(*parts))
    return folder.parents[len(parts) - 1] if is_ours else folder


def _options(choice: Choice, given: Mapping[str, Any]) -> dict[str, Any]:
    """The keywords of a tracker's `init`, as the options of its adapter."""
    options = {key: value for key, value in given.items() if value is not None}
    if options.pop("mode", None) in ("offline", "dryrun"):
        options["offline"] = True
    if "id" in options:
        options["run_id"] = options.pop("id")
    if isinstance(tags := options.get("tags"), Mapping):  # MLflow takes no "=" in a tag's name.
        options["tags"] = [f"{key}/{value}" for key, value in tags.items()]
    elif isinstance(tags, Sequence) and not isinstance(tags, str):  # As Hydra's ListConfig.
        options["tags"] = list(tags)
    if unknown := [key for key in options if not choice.takes(key)]:
        warn(
            f"rllog: the {choice.label} adapter has no option {', '.join(unknown)}. It is left out."
        )
    return {key: value for key, value in options.items() if key not in unknown}
