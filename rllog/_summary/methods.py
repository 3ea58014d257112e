"""A writer's scalars and hparams, and the class that has all of its methods."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .._inputs import calls
from .._logger import Logger
from .._record_logger import RecordLogger
from .._support.messages import explain
from .errors import as_peers_raise
from .file_writer import FileWriter
from .groups import ScalarGroups
from .media import MediaMethods
from .only_tensorboard import OnlyTensorBoardMethods
from .trials import THE_RUN, choose_trial, write_trial

if TYPE_CHECKING:
    _assignable = property
else:

    class _assignable:
        """A property that gives way to an assignment, since the peers have plain attributes."""

        def __init__(self, getter):
            self._getter, self.__doc__ = getter, getter.__doc__

        def __get__(self, writer, owner=None):
            return self if writer is None else self._getter(writer)


class SummaryMethods(MediaMethods, OnlyTensorBoardMethods):
    """The methods of torch's and tensorboardX's `SummaryWriter`, with their arguments.

    In each, `tag` is the name, `global_step` the step (0 without one), and `walltime` the seconds
    since 1970 (now without one).
    """

    _keeps_logger = True
    """Whether `_logger` gives the same one for as long as that is open."""
    _owns_config = False
    """Whether all of the run's config came through `add_hparams`."""
    _scalar_groups: ScalarGroups | None = None

    @_assignable
    def file_writer(self) -> FileWriter | None:
        """Takes TensorBoard's own messages, as in `add_summary`. None after `close`."""
        return FileWriter(self) if self._run_is_open() else None

    @_assignable
    def all_writers(self) -> dict[str, FileWriter] | None:
        """`file_writer`, under the folder's path. None after `close`."""
        return {self.get_logdir(): FileWriter(self)} if self._run_is_open() else None

    @property
    def scalar_dict(self) -> dict[str, list[list[Any]]]:
        """What `export_scalars_to_json` would write now."""
        return self._get_scalar_groups().collect()

    @scalar_dict.setter
    def scalar_dict(self, points: dict[str, list[list[Any]]]) -> None:
        self._get_scalar_groups().collect()
        self._get_scalar_groups().exported = points

    def add_scalar(
        self,
        tag: str,
        scalar_value: Any,
        global_step: Any = None,
        walltime: float | None = None,
        new_style: bool = False,
        double_precision: bool = False,
        display_name: str = "",
        summary_description: str = "",
    ) -> None:
        """Log a number.

        Args:
            scalar_value: A number, or an array or tensor of one element.
            new_style: Unused, as are the arguments after it.
        """
        logger = self._quick_logger
        if logger is not None and walltime is None:
            try:
                if type(global_step) is int:
                    return logger.log_scalar(tag, scalar_value, global_step)
                step = 0 if global_step is None else self._step_of_call(global_step)
                return logger.log_scalar(tag, scalar_value, step)
            except (TypeError, ValueError):
                pass  # The run has been closed, or else the error comes again below.
        self._add_scalar_slowly(tag, scalar_value, self._step_of_call(global_step), walltime)

    def _add_scalar_slowly(self, tag: str, value: Any, step: Any, walltime: float | None) -> None:
        if walltime is not None or self._default_time is not None:
            self._add(calls.scalar, tag, value, step, self._time_of_call(walltime))
            return
        logger = self._logger()
        if self._keeps_logger and self._default_step is None:
            self._quick_logger = logger
        with as_peers_raise():
            logger.log_scalar(tag, value, step)

    def add_scalars(
        self,
        main_tag: str,
        tag_scalar_dict: Mapping[str, Any],
        global_step: Any = None,
        walltime: float | None = None,
    ) -> None:
        """Log numbers as `main_tag/key`. The Custom Scalars tab draws them in one chart.

        Args:
            tag_scalar_dict: A number for each key.
        """
        logger, groups = self._logger(), self._get_scalar_groups()
        if not logger._enabled():
            return
        step, now = self._step_of_call(global_step), self._time_of_call(walltime)
        with as_peers_raise():
            points = calls.metrics({main_tag: tag_scalar_dict}, step, now)
        groups.keep(points, global_step is not None or self._default_step is not None)
        chart = groups.new_chart(str(main_tag), points) if points._count else None
        logger._submit(points)
        if chart and _may_show_charts(logger):
            logger._submit(chart)

    def export_scalars_to_json(self, path: str | os.PathLike[str]) -> None:
        """Write what `add_scalars` was given since the last export, as tensorboardX does.

        Args:
            path: The file. It gets `{"<logdir>/<main_tag>/<key>": [[time, step, value], ...]}`.
        """
        Path(path).write_text(json.dumps(self.scalar_dict), encoding="utf-8")
        self._get_scalar_groups().exported = {}

    def add_hparams(
        self,
        hparam_dict: Any,
        metric_dict: Mapping[str, Any],
        hparam_domain_discrete: Any = None,
        run_name: Any = None,
        global_step: Any = None,
        *,
        name: str | None = None,
    ) -> None:
        """Log a row of the HParams table.

        The first trial is the run itself. A call that changes a value, or repeats the values under
        a new name, starts another trial in a sub-folder. Any other merges into the latest.

        Args:
            hparam_dict: Any config that `log_hparams` takes.
            metric_dict: The trial's results. Without a step, each follows its name's last one.
            hparam_domain_discrete: Unused.
            run_name: Names a later trial's folder. `"."` always merges into the run itself.
            name: tensorboardX's word for `run_name`.
        """
        if isinstance(hparam_domain_discrete, str):  # tensorboardX has `name` here,
            name = hparam_domain_discrete
        if not isinstance(run_name, str | os.PathLike | None) and global_step is None:
            run_name, global_step = None, run_name  # and then the step.
        logger = self._logger()
        if not logger._enabled():
            return
        # At step 0 they would make TensorBoard hide a curve of the same name.
        has_step = global_step is not None or self._default_step is not None
        step, now = self._step_of_call(global_step) if has_step else None, self._time_of_call(None)
        with as_peers_raise():
            config, results = calls.hparams(hparam_dict, now), calls.metrics(metric_dict, step, now)
        folder, label = Path(logger.log_dir), str(run_name or name or "") or None
        try:
            trial = THE_RUN
            if _writes_here(logger):
                trial = choose_trial(folder, config._config, label, self._owns_config)
            if trial != THE_RUN:
                write_trial(folder, trial, [config, results])
                return _warn_of_remote_backends(logger)
        except (OSError, ValueError) as error:
            notice = logger._notice("add_hparams in", str(folder))
            notice(f"trials can't be kept apart, and are merged into the run ({explain(error)})")
        logger.log_hparams(hparam_dict)
        logger._submit(results)

    def _get_file_writer(self) -> FileWriter:
        """Private in torch and tensorboardX, but subclasses of their writers rely on it."""
        self._logger()
        return FileWriter(self)

    def _run_is_open(self) -> bool:
        return True

    def _get_scalar_groups(self) -> ScalarGroups:
        if self._scalar_groups is None:
            self._scalar_groups = ScalarGroups(self.get_logdir())
        return self._scalar_groups

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_scalar_groups": None}


def _backends(logger: RecordLogger) -> list[Logger]:
    """None are known in a worker."""
    return list(getattr(logger, "adapters", {"": logger}).values())


def _may_show_charts(logger: RecordLogger) -> bool:
    """Without TensorBoard, a chart that nobody asked for would only bring a warning."""
    backends = _backends(logger)
    return not backends or any(hasattr(backend, "_shows_charts") for backend in backends)


def _writes_here(logger: RecordLogger) -> bool:
    """Not on a rank that does not write, nor for a backend that has no folder."""
    is_connected = getattr(logger, "_owner", True) or getattr(logger, "_link", None)
    return bool(is_connected) and not logger._is_closed and os.path.isdir(logger.log_dir)


def _warn_of_remote_backends(logger: RecordLogger) -> None:
    for backend in _backends(logger):
        if "summary" not in getattr(backend, "kinds", ()):
            backend._warn_once(
                "trials",
                f"rllog: each later trial of add_hparams is a run of its own in {logger.log_dir}, "
                f"and {type(backend).__name__} does not get it. Send those with `rllog sync`.",
            )
