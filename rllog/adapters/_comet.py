"""The `comet` adapter: a run in Comet, through its own client."""

import hashlib
import json
import os
import re
import sys
import threading
import zipfile
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cache, lru_cache, partial, wraps
from pathlib import Path
from time import monotonic, sleep
from typing import Any
from urllib.parse import urlsplit

import numpy as np

from .._backend import BatchLogger, Refused, RunInfo, reason_of
from .._store.format import Status
from .._support.messages import WarnOnce
from .._support.process import importing, load
from ..records import Histogram, Hparams, Image, Record, Scalars, Text, Video
from ._common import encoding_of
from ._trackers import (
    OR_OFFLINE,
    ClientThread,
    check_address,
    check_flag,
    check_installed,
    check_tags,
    check_text,
    delaying_exit,
    fitted_name,
    temporary_file,
    why_unreachable,
)

_HOSTED = ("comet.com", "www.comet.com", "www.comet.ml")
_CONFIRM_EVERY, _CONFIRM_SECONDS = 30.0, 5
_OPEN_SECONDS, _ATTACHED_SECONDS = 5.0, 9

_MAX_NAME = 100
_RESERVED_NAMES = {"process duration", "curr_step"}

# Without these, the import patches every framework and reports errors to Comet's Sentry.
_QUIET_IMPORT = {"COMET_DISABLE_AUTO_LOGGING": "1", "COMET_ERROR_TRACKING_ENABLE": "false"}
_ONLY_WHAT_WAS_LOGGED = dict.fromkeys(
    (
        *("log_code", "log_graph", "log_git_metadata", "log_git_patch", "parse_args"),
        *("log_env_details", "log_env_gpu", "log_env_host", "log_env_cpu", "log_env_network"),
        *("log_env_disk", "auto_output_logging", "auto_param_logging", "auto_metric_logging"),
        "auto_log_co2",
    ),
    False,
)
_GLOBAL_EXPERIMENT_CALLS = (
    ("comet_ml.experiment", "get_global_experiment"),
    ("comet_ml.experiment", "set_global_experiment"),
    ("comet_ml.comet_start.config_manager", "get_running_experiment"),
)
_this_thread = threading.local()

_HOSTED_VALUES_PER_SECOND = 12_000 / 60
_MOST_KEPT = {"scalar": 15_000, "text": 500, "video": 5_000}


class CometLogger(BatchLogger):
    """Sends a run to Comet. It is the backend of `set_adapter("comet", ...)`.

    An option that is not given comes from Comet's own environment variable. `experiment` is
    Comet's experiment.

    Args:
        exp_name: The run's name.
        log_dir: The folder that holds the runs.
        project: The Comet project. If `COMET_PROJECT_NAME` is not set either, it is "rllog".
        workspace: The user or team that has the project.
        tags: One tag, or a list.
        offline: Write Comet's archive in the run's folder, and send nothing.
        url: The address of a server of your own, as in `COMET_URL_OVERRIDE`.
        experiment_key: The experiment to write. By default the key is made from the run's id,
            project and workspace.
        attach: Log into the experiment that `comet_ml.start` has opened, and leave it open. Give
            the other options to `comet_ml.start` then.
    """

    kinds = ("scalar", "hparams", "histogram", "video", "image", "text")
    _closing_seconds = 600.0  # At the hosted service's pace, a million points take 83 minutes.

    def __init__(
        self,
        exp_name: str,
        log_dir: str | os.PathLike[str] = "logs",
        *,
        project: str | None = None,
        workspace: str | None = None,
        tags: str | Sequence[str] | None = None,
        offline: bool | None = None,
        url: str | None = None,
        experiment_key: str | None = None,
        attach: bool = False,
    ) -> None:
        super().__init__(exp_name, log_dir)
        check_installed("comet_ml", "comet", (3, 55))
        check_flag("comet", "offline", offline)
        check_flag("comet", "attach", attach)
        self._tags, self._attached = check_tags("comet", tags), bool(attach)
        self._comet: Any = None
        self._comet_experiment: Any = None
        self._run: RunInfo | None = None
        self._opened = threading.Event()
        if attach:
            if any((project, workspace, tags, url, experiment_key, offline is not None)):
                raise ValueError("comet: with attach=True, give other options to comet_ml.start.")
            self._comet_experiment = own = _users_experiment()
            project, workspace, experiment_key = own.project_name, own.workspace, own.get_key()
            offline = isinstance(own, sys.modules["comet_ml"].OfflineExperiment)
            # Comet ends the experiment from this undocumented hook, ahead of all of `atexit`.
            threading._register_atexit(self._send_before_exit, os.getpid())  # type: ignore[attr-defined]
        elif offline is None:
            offline = os.environ.get("COMET_START_ONLINE", "").lower() in ("0", "false")
        self._offline = bool(offline)
        url = check_text("comet", "url", url) or os.environ.get("COMET_URL_OVERRIDE")
        target = {
            "project": check_text("comet", "project", project) or os.getenv("COMET_PROJECT_NAME"),
            "workspace": check_text("comet", "workspace", workspace)
            or os.getenv("COMET_WORKSPACE"),
            "url": check_address("comet", "url", url),
            "experiment_key": check_text("comet", "experiment_key", experiment_key),
        }
        given = {option: value for option, value in target.items() if value}
        labels = {"tags": self._tags} if self._tags else {}
        self.destination = {"project": "rllog", **given, **labels, "offline": self._offline}
        self._can_supersede = "experiment_key" not in self.destination
        self._superseded: list[Any] = []
        """Earlier experiments. They stay open, as the user may hold one as `experiment`."""
        self._dropped: list[str] = []
        """What the client has said of each request that it gave up on."""
        self._server: str | None = None
        self._client_thread: ClientThread | None = None
        self._limits = HostedLimits()
        self._is_paced = False
        self._written = self._confirmed = 0
        self._next_confirmation = monotonic() + _CONFIRM_EVERY

    @staticmethod
    def _is_foreign_address(option: str, value: object) -> bool:
        return option == "url" and value != os.environ.get("COMET_URL_OVERRIDE", "").rstrip("/")

    def open(self, run: RunInfo) -> None:
        self._run = run
        self._opened.set()
        if self._attached:
            self._watch_for_drops()
            return
        self._client_thread = thread = self._client_thread or ClientThread(
            "comet", self.report_progress
        )
        try:
            with delaying_exit():
                # In an outage this is called again, which is no progress.
                self._comet = comet = self._comet or thread.start_client(_import_client)
                if self._offline:
                    self._start(comet, run)
            if not self._offline:
                self._connect(comet, run)
        except BaseException:
            thread.close()
            self._client_thread = None
            raise

    def _connect(self, comet: Any, run: RunInfo) -> None:
        url = self.destination.get("url")
        with _environment({"COMET_URL_OVERRIDE": f"{url}/"} if url else {}):
            # This also takes the server's address from the key, where that has one.
            if not comet.config.get_api_key(None, comet.get_config()):
                raise Refused(
                    f"Comet has no API key. Run `comet login` or set COMET_API_KEY, and then "
                    f"`rllog sync` sends the run. {OR_OFFLINE}",
                    final=True,
                )
            self._server = server = comet.get_config("comet.url_override")
            self._check_server()
            try:
                self._start(comet, run)
            except Exception as error:
                # The client has the same ways to report an outage and a refusal.
                self._check_server()
                why = reason_of(error)
                raise Refused(
                    f"Comet refused the run at {server}. {why} Check the key, the workspace and "
                    f"the project, and then `rllog sync` sends the run.",
                    final=True,
                ) from None
        if urlsplit(server).hostname in _HOSTED:
            self._is_paced, self.max_batch = True, int(_HOSTED_VALUES_PER_SECOND)

    def _check_server(self) -> None:
        if self._server and (trouble := why_unreachable(self._server)):
            raise ConnectionError(
                f"Comet can't be reached at {self._server} ({trouble}). Check the network, and url "
                f"or COMET_URL_OVERRIDE. {OR_OFFLINE}"
            )

    def _start(self, comet: Any, run: RunInfo) -> None:
        target, folder = self.destination, run.folder / "comet"
        # A key names one experiment in all of Comet, so another project needs another key.
        identity = json.dumps([run.id, target["project"], target.get("workspace")])
        key = target.get("experiment_key") or hashlib.sha256(identity.encode()).hexdigest()[:32]
        folder.mkdir(parents=True, exist_ok=True)
        _remove_empty_archives(folder, key)
        experiment = _start_experiment(
            comet,
            str(folder),
            project_name=target["project"],
            workspace=target.get("workspace"),
            experiment_key=key,
            online=not self._offline,
        )
        if not experiment.alive:
            raise Refused("Comet's client did not start the experiment; see its log.", final=True)
        if "experiment_key" not in target and not os.getenv("COMET_START_EXPERIMENT_NAME"):
            experiment.set_name(run.name)
        if self._tags:
            experiment.add_tags(self._tags)
        self._comet_experiment, self._written, self._confirmed = experiment, 0, 0
        self._watch_for_drops()

    def _watch_for_drops(self) -> None:
        # The client drops a batch on any HTTP error but 429, and only tells the server of that.
        if self._offline:
            return
        streamer, dropped = self._comet_experiment.streamer, list[str]()
        streamer = getattr(streamer, "online_streamer", streamer)
        report, self._dropped = streamer._report_experiment_error, dropped

        def note(message: str, has_crashed: bool = False) -> None:
            if not has_crashed:
                dropped.append(message)
            report(message, has_crashed=has_crashed)

        streamer._report_experiment_error = note

    def _check_nothing_dropped(self) -> None:
        if self._dropped:  # All that is sent from here on would have to be sent again.
            raise Refused(f"Comet did not take some records: {self._dropped[0][:300]}", final=True)

    def _mark_superseded(self, successor_id: str) -> None:
        self._comet_experiment.add_tag("superseded")
        self._comet_experiment.log_other("status", "superseded")
        self._superseded.append(self._comet_experiment)

    def prepare(self, record: Record) -> Callable[[], object] | None:
        return encoding_of(record)

    def write(self, records: Sequence[Record]) -> None:
        self._check_nothing_dropped()
        for record in records:
            if self._is_paced:
                self._limits.wait_for_turn(record)
            _log_record(self._comet_experiment, record)
            if not self._comet_experiment.alive:  # Then it takes every call, and stores nothing.
                raise Refused(
                    "The Comet experiment has ended. Close the rllog run before experiment.end().",
                    final=True,
                )
            self._written += record._count
            if self._is_paced:
                self._limits.count(record)

    def flush(self) -> None:
        """Now and then, have the server confirm what was written.

        Offline nothing is safe before the end. Online, each flush costs the client its batches.
        """
        if self._offline or not self.unconfirmed() or not self._comet_experiment.alive:
            return
        if monotonic() > self._next_confirmation:
            if self._is_delivered(_CONFIRM_SECONDS):
                self._confirmed = self._written
            self._next_confirmation = monotonic() + _CONFIRM_EVERY
        self.flush_when_idle = self.unconfirmed() > 0

    def _is_delivered(self, timeout: int | None) -> bool:
        # Without a connection the client puts messages aside, and only its streamer says so.
        experiment = self._comet_experiment
        streamer = experiment.streamer
        is_sent = experiment.flush(timeout) and streamer.has_connection_to_server()
        return bool(is_sent and not (self._dropped or streamer.has_upload_failed()))

    def unconfirmed(self) -> int:
        return self._written - self._confirmed

    def finish(self, status: str) -> None:
        if self._client_thread:
            try:
                self._client_thread.upload(partial(self._end_experiment, status), self._server)
            finally:
                self._client_thread.close()
        elif not self._offline and self.unconfirmed():
            is_late = self._comet_experiment.alive and not self._is_delivered(_ATTACHED_SECONDS)
            if is_late or self._dropped:
                raise self._not_confirmed()
        self._confirmed = self._written

    def _not_confirmed(self) -> ConnectionError:
        why = f" {self._dropped[0][:300]}" if self._dropped else ""
        return ConnectionError(f"Comet has not confirmed the last records.{why}")

    def _end_experiment(self, status: str) -> None:
        for old in self._superseded:
            old.end()
        experiment = self._comet_experiment
        if not experiment.alive:  # The user has ended it.
            if self._dropped:
                raise self._not_confirmed()
            return
        experiment.log_other("status", status)
        if status == Status.FAILED:
            # What Comet's own excepthook calls. No documented call marks an experiment as crashed.
            experiment._report_experiment_error("The run failed.", has_crashed=True)
        delivered = self._offline or self._is_delivered(None)
        earlier = getattr(experiment, "customer_error_message", None)
        experiment.end()
        if not delivered:
            raise self._not_confirmed()
        # `end` only logs its failures.
        if self._offline and (problem := experiment.customer_error_message) != earlier:
            raise OSError(f"Comet's archive may be incomplete: {problem}")

    def _send_before_exit(self, pid: int) -> None:
        if os.getpid() != pid or not self._comet_experiment.alive:
            return
        if self._opened.wait(_OPEN_SECONDS) and self._run:
            with suppress(OSError):  # Closing the run reports it.
                self._run.logger.flush()

    def _create_experiment(self) -> Any:
        if self._comet_experiment is None:
            raise ConnectionError("Comet is not connected, so there is no experiment to give.")
        return self._comet_experiment


def _users_experiment() -> Any:
    comet = sys.modules.get("comet_ml")
    experiment = comet.get_running_experiment() if comet else None
    if experiment is None or not experiment.alive:
        raise ValueError("comet: attach=True needs an open experiment. Call comet_ml.start first.")
    return experiment


def _remove_empty_archives(folder: Path, key: str) -> None:
    """Delete the empty archives that a killed process leaves, as `comet upload` fails on them."""
    for path in folder.glob("*.zip"):
        with suppress(OSError, zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
            if path.name.startswith(key) and not archive.namelist():
                path.unlink()


# Records as calls on a Comet experiment.


@lru_cache(maxsize=16384)
def name_of(kind: str, name: str) -> str:
    """A series' name in Comet. The client cuts a long one, and takes a picture's for a path."""
    cleaned = re.sub(r"[\x00-\x1f]", "_", name)
    if kind != "scalar":
        cleaned = re.sub(r"^[~/]|\.\.", "_", cleaned)
    return fitted_name(name, f"{cleaned}_" if name in _RESERVED_NAMES else cleaned, _MAX_NAME)


def _log_record(experiment: Any, record: Record) -> None:
    if isinstance(record, Scalars):
        for name, step, value, _ in record:
            experiment.log_metric(name_of("scalar", name), value, step=step, include_context=False)
    elif isinstance(record, Hparams):
        _log_config(experiment, record.config)
    elif (
        isinstance(record, Histogram | Image | Text | Video)
        and _log_asset(experiment, record) is None
        and experiment.alive
    ):
        raise Refused(f"Comet's client did not take the {record.kind} {record.name!r}.")


def _log_asset(experiment: Any, record: Histogram | Image | Text | Video) -> object:
    """Log anything but a scalar or a config. None if the client drops it, as for its size."""
    name, step = name_of(record.kind, record.name), record.step
    if isinstance(record, Text):  # Comet's texts have no names.
        return experiment.log_text(record.text, step=step, metadata={"name": record.name})
    if isinstance(record, Histogram):
        histogram, edges = load("comet_ml.data_structure").Histogram(), np.array(record.edges)
        centres = np.clip(edges[:-1] / 2 + edges[1:] / 2, record.min, record.max)
        histogram.add(centres, counts=record.counts)
        return experiment.log_histogram_3d(histogram, name=name, step=step)
    data, extension = record.as_file()
    with temporary_file(f"media.{extension}", data) as path:
        if isinstance(record, Video):
            return experiment.log_video(str(path), name=name, format=extension, step=step)
        return experiment.log_image(str(path), name=name, step=step)


def _log_config(experiment: Any, config: dict[str, Any]) -> None:
    parameters = dict(_parameters(config, ()))
    experiment.log_parameters(parameters, nested_support=False)
    if any("|" in key for key in parameters):
        experiment.log_other("hasNestedParams", True)  # As the client does when it flattens.
    # Comet cuts long values, so the whole config goes in as a file too.
    experiment.log_asset_data(json.dumps(config, indent=2), name="hparams.json", overwrite=True)


def _parameters(config: dict[str, Any], path: tuple[str, ...]) -> Iterator[tuple[str, Any]]:
    """The config's leaves, keyed as the client would, but with no two the same once cut."""
    for key, value in config.items():
        keys = (*path, key)
        if isinstance(value, dict) and value:
            yield from _parameters(value, keys)
        elif all(part and "|" not in part for part in keys):
            yield name_of("scalar", "|".join(keys)), value
        else:
            cleaned = "|".join(part.replace("|", "_") for part in keys)
            yield fitted_name(json.dumps(keys), cleaned, _MAX_NAME), value


# Importing the client, and starting an experiment that leaves the user's own alone.


def _import_client() -> Any:
    with importing:
        quiet = {} if "comet_ml" in sys.modules else _QUIET_IMPORT
        with _environment({key: os.environ.get(key, value) for key, value in quiet.items()}):
            comet = load("comet_ml")
        _guard_global_experiment()
    return comet


@contextmanager
def _environment(values: Mapping[str, str]) -> Iterator[None]:
    """Set environment variables for a while, for settings that the client takes no other way."""
    before = {key: os.environ.get(key) for key in values if os.environ.get(key) != values[key]}
    os.environ.update({key: values[key] for key in before})
    try:
        yield
    finally:
        for key, value in before.items():
            if value is None:
                os.environ.pop(key, None)
            else:
                os.environ[key] = value


def _start_experiment(comet: Any, folder: str, **where: Any) -> Any:
    """Create the experiment, or go on with it. `where` is passed to `comet_ml.start`."""
    config = comet.ExperimentConfig(
        **_ONLY_WHAT_WAS_LOGGED, display_summary_level=0, offline_directory=folder
    )
    _this_thread.is_starting = True
    try:
        return comet.start(mode="get_or_create", experiment_config=config, **where)
    finally:
        _this_thread.is_starting = False


@cache
def _guard_global_experiment() -> None:
    # A new experiment ends the process's current one and takes its place, and no documented option
    # stops that. Swapping the current one out and back would race with the user's thread.
    for module, name in _GLOBAL_EXPERIMENT_CALLS:
        setattr(load(module), name, _skipped_while_starting(getattr(load(module), name)))


def _skipped_while_starting(call: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(call)
    def guarded(*arguments: Any, **keywords: Any) -> Any:
        return None if getattr(_this_thread, "is_starting", False) else call(*arguments, **keywords)

    return guarded


# The limits of Comet's hosted service, past which it drops or samples values.


class HostedLimits:
    """Paces the scalars, and warns when a run has more of something than Comet keeps."""

    def __init__(self) -> None:
        self._free_at = 0.0
        self._counts: Counter[tuple[str, str]] = Counter()
        self._warn_once = WarnOnce()

    def wait_for_turn(self, record: Record) -> None:
        if isinstance(record, Scalars):
            sleep(max(self._free_at - monotonic(), 0.0))
            self._free_at = monotonic() + len(record) / _HOSTED_VALUES_PER_SECOND

    def count(self, record: Record) -> None:
        kind = record.kind
        for name in record.names if isinstance(record, Scalars) else [""] * (kind in _MOST_KEPT):
            self._counts[kind, name] += 1
            if self._counts[kind, name] > _MOST_KEPT[kind]:
                what = f"values of a name, and {name!r} has more" if name else f"{kind}s of a run"
                self._warn_once(
                    kind,
                    f"rllog: Comet's hosted service keeps at most {_MOST_KEPT[kind]:,} {what}. "
                    f"The rest may be sampled or dropped there.",
                )
