"""The `comet` adapter."""

import hashlib
import json
import os
import sys
import threading
import zipfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from time import monotonic
from typing import Any
from urllib.parse import urlsplit

from ..._backend import BatchLogger, Refused, RunInfo
from ..._support.messages import explain
from ...records import Record, Scalars
from .._buffering import Waiter, holding_exit, trouble_with
from .._encoding import encoding_of
from .._trackers import check_address, check_flag, check_installed, check_tags, check_text
from . import _calls, _client
from ._limits import VALUES_PER_SECOND, HostedLimits

_HOSTED = ("comet.com", "www.comet.com", "www.comet.ml")
_CONFIRM_EVERY, _CONFIRM_SECONDS = 30.0, 5
_OPEN_SECONDS = 5.0
_OR_OFFLINE = "To log to files for now, pass offline=True."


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
        check_installed("comet_ml", "comet")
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
        place = {
            "project": check_text("comet", "project", project) or os.getenv("COMET_PROJECT_NAME"),
            "workspace": check_text("comet", "workspace", workspace)
            or os.getenv("COMET_WORKSPACE"),
            "url": check_address("comet", "url", url),
            "experiment_key": check_text("comet", "experiment_key", experiment_key),
        }
        given = {option: value for option, value in place.items() if value}
        labels = {"tags": self._tags} if self._tags else {}
        self.destination = {"project": "rllog", **given, **labels, "offline": self._offline}
        self._server: str | None = None
        self._waiter: Waiter | None = None
        self._limits = HostedLimits()
        self._is_paced = False
        self._written = self._confirmed = 0
        self._next_confirmation = monotonic() + _CONFIRM_EVERY

    def open(self, run: RunInfo) -> None:
        self._run = run
        self._opened.set()
        if self._attached:
            return
        self._waiter = waiter = self._waiter or Waiter("comet", self.report_progress)
        try:
            with holding_exit():
                # In an outage this is called again, which is no progress.
                self._comet = comet = self._comet or waiter.start_client(_client.import_client)
                if self._offline:
                    self._start(comet, run)
            if not self._offline:
                self._connect(comet, run)
        except BaseException:
            waiter.stop()
            self._waiter = None
            raise

    def _connect(self, comet: Any, run: RunInfo) -> None:
        url = self.destination.get("url")
        with _client.environment({"COMET_URL_OVERRIDE": f"{url}/"} if url else {}):
            # This also takes the server's address from the key, where that has one.
            if not comet.config.get_api_key(None, comet.get_config()):
                raise Refused(
                    f"Comet has no API key. Run `comet login` or set COMET_API_KEY, and then "
                    f"`rllog sync` sends the run. {_OR_OFFLINE}",
                    final=True,
                )
            self._server = server = comet.get_config("comet.url_override")
            self._check_server()
            try:
                self._start(comet, run)
            except Exception as error:
                # The client has the same ways to report an outage and a refusal.
                self._check_server()
                why = error if isinstance(error, Refused) else explain(error)
                raise Refused(
                    f"Comet refused the run at {server}. {why} Check the key, the workspace and "
                    f"the project, and then `rllog sync` sends the run.",
                    final=True,
                ) from None
        if urlsplit(server).hostname in _HOSTED:
            self._is_paced, self.max_batch = True, int(VALUES_PER_SECOND)

    def _check_server(self) -> None:
        if self._server and (trouble := trouble_with(self._server)):
            raise ConnectionError(
                f"Comet can't be reached at {self._server} ({trouble}). Check the network, and url "
                f"or COMET_URL_OVERRIDE. {_OR_OFFLINE}"
            )

    def _start(self, comet: Any, run: RunInfo) -> None:
        place, folder = self.destination, run.folder / "comet"
        # A key names one experiment in all of Comet, so another project needs another key.
        identity = json.dumps([run.id, place["project"], place.get("workspace")])
        key = place.get("experiment_key") or hashlib.sha256(identity.encode()).hexdigest()[:32]
        folder.mkdir(parents=True, exist_ok=True)
        _remove_empty_archives(folder, key)
        experiment = _client.start(
            comet,
            str(folder),
            project_name=place["project"],
            workspace=place.get("workspace"),
            experiment_key=key,
            online=not self._offline,
        )
        if not experiment.alive:
            raise Refused("Comet's client did not start the experiment; see its log.", final=True)
        if "experiment_key" not in place and not os.getenv("COMET_START_EXPERIMENT_NAME"):
            experiment.set_name(run.name)
        if self._tags:
            experiment.add_tags(self._tags)
        self._comet_experiment = experiment

    def prepare(self, record: Record) -> Callable[[], object] | None:
        return encoding_of(record)

    def write(self, records: Sequence[Record]) -> None:
        for record in records:
            if self._is_paced:
                self._limits.wait_for_turn(record)
            _calls.log(self._comet_experiment, record)
            if not self._comet_experiment.alive:  # Then it takes every call, and stores nothing.
                raise Refused(
                    "The Comet experiment has ended. Close the rllog run before experiment.end().",
                    final=True,
                )
            self._written += len(record) if isinstance(record, Scalars) else 1
            if self._is_paced:
                self._limits.count(record)

    def flush(self) -> None:
        """Offline nothing is safe before the end. Online, a flush costs the client its batches."""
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
        return bool(experiment.flush(timeout) and experiment.streamer.has_connection_to_server())

    def unconfirmed(self) -> int:
        return self._written - self._confirmed

    def finish(self, status: str) -> None:
        if self._waiter:
            try:
                self._waiter.upload(partial(self._end_experiment, status), self._server)
            finally:
                self._waiter.stop()
        self._confirmed = self._written

    def _end_experiment(self, status: str) -> None:
        experiment = self._comet_experiment
        if not experiment.alive:  # The user has ended it.
            return
        experiment.log_other("status", status)
        if status == "failed":
            # What Comet's own excepthook calls. No documented call marks an experiment as crashed.
            experiment._report_experiment_error("The run failed.", has_crashed=True)
        delivered = self._offline or self._is_delivered(None)
        earlier = getattr(experiment, "customer_error_message", None)
        experiment.end()
        if not delivered:
            raise ConnectionError("Comet has not confirmed the last records.")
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
    """A killed process leaves one, which `comet upload` would stumble over."""
    for path in folder.glob("*.zip"):
        with suppress(OSError, zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
            if path.name.startswith(key) and not archive.namelist():
                path.unlink()
