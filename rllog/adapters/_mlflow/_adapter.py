"""Records to MLflow's metrics, params and artifacts."""

import errno
import json
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from time import monotonic
from typing import Any

from ..._backend import BatchLogger, Refused, RunInfo
from ..._support.messages import WarnOnce
from ..._support.nested import as_text, flatten
from ..._support.process import load
from ..._support.threads import Background
from ...records import Histogram, Hparams, Image, Record, Scalars, Text, Video
from .._trackers import (
    check_flag,
    check_installed,
    check_tags,
    check_text,
    temporary_file,
)
from . import _address, _names, _opening
from ._calls import calling
from ._histogram import as_svg

_LONGEST_PARAM = 6000
_SECONDS_TO_START = 120.0
_SLOWEST_UPLOAD = 50_000  # Bytes a second.


class MLflowLogger(BatchLogger):
    """Sends a run to an MLflow server or database. It is the backend of `set_adapter("mlflow")`.

    `experiment` is the `MlflowClient`.

    Args:
        exp_name: The run's name.
        log_dir: The folder that holds the runs.
        project: The name of the MLflow experiment, which is created if it is missing. By default
            it comes from `MLFLOW_EXPERIMENT_NAME` or `MLFLOW_EXPERIMENT_ID`, or is "rllog".
        experiment_id: An existing experiment, in place of `project`.
        group: Puts related runs together. It becomes the value of the run's tag `group`.
        tags: One tag, or a list. Each becomes an MLflow tag with an empty value.
        tracking_uri: The server or database. By default `MLFLOW_TRACKING_URI`, or else the file
            `mlflow.db` in `log_dir`.
        run_id: An existing MLflow run to log into. Its name and status are left alone.
        attach: Log into the run that `mlflow.start_run()` has opened, and leave it open.
    """

    kinds = ("scalar", "hparams", "histogram", "video", "image", "text")
    max_batch = 1000

    run_id: str
    """MLflow's id of the run, once it is open."""

    def __init__(
        self,
        exp_name: str,
        log_dir: str | os.PathLike[str] = "logs",
        *,
        project: str | None = None,
        experiment_id: str | None = None,
        group: str | None = None,
        tags: str | Sequence[str] | None = None,
        tracking_uri: str | None = None,
        run_id: str | None = None,
        attach: bool = False,
    ) -> None:
        super().__init__(exp_name, log_dir)
        check_installed("mlflow", "mlflow")
        check_flag("mlflow", "attach", attach)
        uri = check_text("mlflow", "tracking_uri", tracking_uri)
        run_id = check_text("mlflow", "run_id", run_id)
        self._attached_to, uri = _opening.users_run() if attach else (run_id, uri)
        self._uri = _address.resolve(uri, Path(log_dir))
        group, tags = check_text("mlflow", "group", group), check_tags("mlflow", tags)
        self._tags = {_names.key(tag): "" for tag in tags} | ({"group": group} if group else {})
        # With the group and tags, since `rllog sync` may be the first to reach the server.
        own_run = {**_experiment(project, experiment_id), "group": group, "tags": tags}
        self.destination = {
            "tracking_uri": _address.without_credentials(self._uri),
            **({"run_id": self._attached_to} if self._attached_to else own_run),
        }
        self._client: Any = None
        self._waiting: list[Any] = []
        self._lacks_its_past = self._upload_failed = False
        self._warn = WarnOnce()

    def open(self, run: RunInfo) -> None:
        # The import takes seconds, and making a new database takes more.
        self._client = self._slowly(lambda: _opening.connect(self._uri), _SECONDS_TO_START)
        with calling(self._uri):
            if self._attached_to:
                self.run_id = self._client.get_run(self._attached_to).info.run_id
            else:
                self._open_own_run(run)

    def position(self) -> Mapping[tuple[str, str], int] | None:
        # Counting would mean fetching every point. But a new server must be given the whole run.
        return {} if self._lacks_its_past else None

    def prepare(self, record: Record) -> Callable[[], object] | None:
        if isinstance(record, Histogram):
            return lambda: record.counts
        return record.as_file if isinstance(record, Video) else None

    def write(self, records: Sequence[Record]) -> None:
        for record in records:
            if isinstance(record, Scalars):
                self._write_scalars(record)
            elif isinstance(record, Hparams):
                self._write_config(record.config)
            elif isinstance(record, Image):
                self._write_image(record)
            elif isinstance(record, Histogram):
                self._write_file(record, as_svg(record), "svg")
            elif isinstance(record, Video | Text):
                self._write_file(record, *record.as_file())
            self._lacks_its_past = False

    def flush(self) -> None:
        try:
            self._send(self._waiting)
        except Refused as refusal:
            if not refusal.final:
                refusal.count, self._waiting = len(self._waiting), []
            raise

    def finish(self, status: str) -> None:
        if status != "running" and not self._attached_to:
            with calling(self._uri):
                self._client.set_terminated(self.run_id, status.upper())

    def _create_experiment(self) -> Any:
        return self._client

    def _open_own_run(self, run: RunInfo) -> None:
        client, where = self._client, self.destination
        experiment_id = where.get("experiment_id") or _opening.experiment_named(
            client, where["project"], self._uri
        )
        # A new run is looked for too: the answer to an earlier try may have been lost.
        if found := _opening.find_run(client, experiment_id, run):
            self.run_id = found
            client.update_run(found, status="RUNNING")
            self._log_batch(tags=self._tags)
        else:
            self._lacks_its_past = run.resumed
            self.run_id = _opening.create_run(client, experiment_id, run, self._tags)

    def _write_scalars(self, block: Scalars) -> None:
        metric = load("mlflow.entities").Metric
        points = self._waiting + [
            metric(_names.key(name), value, int(wall_time * 1000), step)
            for name, step, value, wall_time in block
        ]
        # A request costs as much as a hundred points, so a few wait for the next flush.
        if len(points) < self.max_batch:
            self._waiting = points
        else:
            whole = len(points) - len(points) % self.max_batch
            self._send(points[:whole])
            self._waiting = points[whole:]

    def _send(self, points: list[Any]) -> None:
        """Safe to repeat: MLflow merges points of the same name, step, value and time."""
        if points:
            with calling(self._uri):
                self._client.log_batch(self.run_id, points, synchronous=True)
        self._waiting = []

    def _write_config(self, config: dict[str, Any]) -> None:
        new, changed = {}, {}
        with calling(self._uri):
            held = self._client.get_run(self.run_id).data
            for name, value in flatten(config).items():
                key, tag = _names.key(name), _names.key(f"hparams.{name}")
                text = as_text(value)[:_LONGEST_PARAM]
                if key not in held.params:
                    new[key] = text
                elif text != held.tags.get(tag, held.params[key]):
                    changed[tag] = text
            self._log_batch(params=new, tags=changed)
        if changed:
            self._warn(
                "changed",
                f"rllog: MLflow can't change a param, so a new value goes into a tag, such as "
                f"{next(iter(changed))!r}. The artifact hparams.json has the whole config.",
            )
        self._upload(None, "hparams.json", json.dumps(config, indent=2).encode())

    def _log_batch(self, tags: dict[str, str], params: dict[str, str] | None = None) -> None:
        entities = load("mlflow.entities")
        self._client.log_batch(
            self.run_id,
            params=[entities.Param(*pair) for pair in (params or {}).items()],
            tags=[entities.RunTag(*pair) for pair in tags.items()],
            synchronous=True,
        )

    def _write_image(self, image: Image) -> None:
        self._put_artifact(
            lambda: self._client.log_image(
                self.run_id,
                image.pixels,
                key=_names.image_key(image.name),
                step=image.step,
                timestamp=int(image.wall_time * 1000),
                synchronous=True,
            ),
            image.pixels.nbytes,
        )

    def _write_file(self, record: Histogram | Video | Text, data: bytes, extension: str) -> None:
        folder = _names.folder(record.kind, record.name)
        self._upload(folder, _names.file(record.step, data, extension), data)

    def _upload(self, folder: str | None, name: str, data: bytes) -> None:
        with temporary_file(name, data) as path:
            self._put_artifact(
                lambda: self._client.log_artifact(self.run_id, str(path), folder), len(data)
            )

    def _put_artifact(self, call: Callable[[], object], size: int) -> None:
        # If every try counted as progress, `close()` would wait for a mute server for ever.
        seconds, self._upload_failed = 0 if self._upload_failed else size / _SLOWEST_UPLOAD, True
        try:
            self._slowly(call, seconds)
        except OSError as error:
            if error.errno not in (errno.EACCES, errno.EROFS, errno.ENOTDIR):
                raise
            # As an outage, this would hold up the scalars behind it for good.
            raise Refused(
                f"This machine can't write to the experiment's artifact location ({error}). Use "
                f"a new project, on a server that was started with --artifacts-destination."
            ) from None
        self._upload_failed = False

    def _slowly(self, call: Callable[[], Any], seconds: float) -> Any:
        """Make a call that tells nothing of its progress, and take it to be alive for `seconds`."""

        def work() -> Any:
            with calling(self._uri):
                return call()

        deadline, result = monotonic() + seconds, Background("mlflow-call").submit(work)
        while not result.wait(0.5) and monotonic() < deadline:
            self.report_progress()
        return result.result()


def _experiment(project: object, experiment_id: object) -> dict[str, str]:
    """The one option that says which experiment is meant."""
    name = check_text("mlflow", "project", project)
    number = check_text("mlflow", "experiment_id", experiment_id)
    if name and number:
        raise ValueError("mlflow: pass either project or experiment_id, not both.")
    if not (name or number):
        name, number = os.getenv("MLFLOW_EXPERIMENT_NAME"), os.getenv("MLFLOW_EXPERIMENT_ID")
    return {"experiment_id": number} if number and not name else {"project": name or "rllog"}
