"""The `mlflow` adapter: records as MLflow's metrics, params and artifacts."""

import errno
import hashlib
import json
import os
import re
import sys
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from functools import cache, lru_cache, partial
from html import escape
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit
from urllib.request import url2pathname

import requests

from .._backend import DATA_STATUSES, BatchLogger, Refused, RunInfo
from .._store.format import Status
from .._support.files import locked
from .._support.nested import as_text, flatten, printable
from .._support.process import load
from ..records import Histogram, Hparams, Image, Record, Scalars, Text, Video
from ._trackers import (
    ClientThread,
    ServerBusy,
    check_flag,
    check_installed,
    check_tags,
    check_text,
    fitted_name,
    temporary_file,
)

_LONGEST_KEY, _LONGEST_PARAM = 250, 6000
_SECONDS_TO_START = 120.0
_SLOWEST_UPLOAD = 50_000  # Bytes a second.

_SQLITE = "sqlite:///"
_LOGIN = re.compile(r"(?<=://)[^/\s]*@")
_SECRET_PARAMETER = re.compile("pass|pwd|token|secret|key|sig|credential|odbc_connect", re.I)

_NAME_WITH_COLON = re.compile(r"""['"][^'"]*:[^'"]*['"].*Names may only contain""", re.DOTALL)
_ID_TAG = "rllog.id"
_SUPERSEDED = " (superseded)"

_OUR_DEFAULTS = {
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": 1,  # For a kept connection that the server has closed.
    "MLFLOW_HTTP_REQUEST_TIMEOUT": 30,
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": True,
}
_BUSY = ("TEMPORARILY_UNAVAILABLE", "RESOURCE_EXHAUSTED", "REQUEST_LIMIT_EXCEEDED")
_NOT_ALLOWED = ("UNAUTHENTICATED", "PERMISSION_DENIED", "CUSTOMER_UNAUTHORIZED")
_HTTP_CODES = {401: "UNAUTHENTICATED", 403: "PERMISSION_DENIED"}
_this_thread = threading.local()

_LEFT, _RIGHT, _TOP, _BOTTOM = 70, 610, 40, 320  # Of a histogram's plot, in pixels.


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
        check_installed("mlflow", "mlflow", (3, 8))
        check_flag("mlflow", "attach", attach)
        uri = check_text("mlflow", "tracking_uri", tracking_uri)
        run_id = check_text("mlflow", "run_id", run_id)
        self._attached_to, uri = _users_run() if attach else (run_id, uri)
        self._uri = _resolve_uri(uri, Path(log_dir))
        if _database_file(self._uri) and not find_spec("alembic"):
            raise ImportError(
                'mlflow-skinny needs a server. Pass tracking_uri, or pip install "rllog[mlflow]".'
            )
        group, tags = check_text("mlflow", "group", group), check_tags("mlflow", tags)
        self._tags = {key_of(tag): "" for tag in tags} | ({"group": group} if group else {})
        # With the group and tags, since `rllog sync` may be the first to reach the server.
        own_run = {**_experiment_option(project, experiment_id), "group": group, "tags": tags}
        self.destination = {
            "tracking_uri": _without_credentials(self._uri),
            **({"run_id": self._attached_to} if self._attached_to else own_run),
        }
        self._can_supersede = not self._attached_to
        self._takes_colons = True
        self._client: Any = None
        self._buffered: list[Any] = []
        self._refusals: list[str] = []
        """Why each point was refused since the last flush."""
        self._needs_backfill = self._upload_failed = False

    @staticmethod
    def _is_foreign_address(option: str, value: object) -> bool:
        # A database is one too: it says where artifacts go.
        own = _without_credentials(os.environ.get("MLFLOW_TRACKING_URI", ""))
        return option == "tracking_uri" and value != own

    def _mark_superseded(self, successor_id: str) -> None:
        with _using_client(self._uri):
            name = self._client.get_run(self.run_id).info.run_name.removesuffix(_SUPERSEDED)
            self._log_batch(tags={"rllog.superseded_by": successor_id})
            self._client.update_run(self.run_id, name=name + _SUPERSEDED)
            self._client.set_terminated(self.run_id, "KILLED")

    def open(self, run: RunInfo) -> None:
        # The import takes seconds, and making a new database takes more.
        self._client = self._long_call(lambda: _connect(self._uri), _SECONDS_TO_START)
        with _using_client(self._uri):
            if self._attached_to:
                self.run_id = self._client.get_run(self._attached_to).info.run_id
            else:
                self._open_own_run(run)

    def position(self) -> Mapping[tuple[str, str], int] | None:
        # Counting would mean fetching every point. But a new server must be given the whole run.
        return {} if self._needs_backfill else None

    def prepare(self, record: Record) -> Callable[[], object] | None:
        if isinstance(record, Histogram):
            return lambda: record.counts
        return record.as_file if isinstance(record, Video) else None

    def write(self, records: Sequence[Record]) -> None:
        for record in records:
            if isinstance(record, Scalars):
                self._write_scalars(record)
            elif isinstance(record, Hparams):
                try:
                    self._write_config(record.config)
                except Refused as refusal:
                    if not self._learns_of_colons(refusal):
                        raise
                    self._write_config(record.config)
            elif isinstance(record, Image):
                self._write_image(record)
            elif isinstance(record, Histogram):
                self._write_file(record, _histogram_svg(record), "svg")
            elif isinstance(record, Video | Text):
                self._write_file(record, *record.as_file())
            self._needs_backfill = False

    def flush(self) -> None:
        self._send(self._buffered)
        self._buffered, refusals, self._refusals = [], self._refusals, []
        if refusals:
            raise Refused(refusals[0], count=len(refusals))

    def finish(self, status: str) -> None:
        if status != Status.RUNNING and not self._attached_to:
            with _using_client(self._uri):
                self._client.set_terminated(self.run_id, status.upper())

    def _create_experiment(self) -> Any:
        return self._client

    def _open_own_run(self, run: RunInfo) -> None:
        client, where = self._client, self.destination
        experiment_id = where.get("experiment_id") or _experiment_id(
            client, where["project"], self._uri
        )
        # A new run is looked for too: the answer to an earlier try may have been lost.
        if found := _find_run(client, experiment_id, run):
            self.run_id = found
            client.update_run(found, status="RUNNING")
            self._log_batch(tags=self._tags)
        else:
            self._needs_backfill = run.resumed
            self.run_id = _create_run(client, experiment_id, run, self._tags)

    def _write_scalars(self, block: Scalars) -> None:
        metric = load("mlflow.entities").Metric
        points = self._buffered + [
            metric(key_of(name), value, int(wall_time * 1000), step)
            for name, step, value, wall_time in block
        ]
        # A request costs as much as a hundred points, so a few wait for the next flush.
        if len(points) < self.max_batch:
            self._buffered = points
        else:
            whole = len(points) - len(points) % self.max_batch
            self._send(points[:whole])
            self._buffered = points[whole:]

    def _send(self, points: list[Any]) -> None:
        """Log points. Safe to repeat: MLflow merges those of one name, step, value and time."""
        self._refusals += self._refusals_of(points)

    def _refusals_of(self, points: list[Any]) -> list[str]:
        """One bad point loses its whole request, so that is sent again in halves."""
        metric = load("mlflow.entities").Metric
        named = points
        if not self._takes_colons:
            named = [metric(self._key(p.key), p.value, p.timestamp, p.step) for p in points]
        try:
            if points:
                with _using_client(self._uri):
                    self._client.log_batch(self.run_id, named, synchronous=True)
        except Refused as refusal:
            if refusal.final:
                raise
            self.report_progress()
            if self._learns_of_colons(refusal):
                return self._refusals_of(points)
            if not (half := len(points) // 2):
                return [str(refusal)]
            return self._refusals_of(points[:half]) + self._refusals_of(points[half:])
        return []

    def _learns_of_colons(self, refusal: Refused) -> bool:
        """Whether this is the first sign of a server before 2.17, which takes no `:` in a name."""
        if is_news := self._takes_colons and bool(_NAME_WITH_COLON.search(str(refusal))):
            self._takes_colons = False
        return is_news

    def _key(self, key: str) -> str:
        if self._takes_colons or ":" not in key:
            return key
        return fitted_name(key, key.replace(":", "_"), _LONGEST_KEY)

    def _write_config(self, config: dict[str, Any]) -> None:
        new, changed = {}, {}
        with _using_client(self._uri):
            held = self._client.get_run(self.run_id).data
            for name, value in flatten(config).items():
                key, tag = self._key(key_of(name)), self._key(key_of(f"hparams.{name}"))
                text = as_text(value)[:_LONGEST_PARAM]
                if key not in held.params:
                    new[key] = text
                elif text != held.tags.get(tag, held.params[key]):
                    changed[tag] = text
            self._log_batch(params=new, tags=changed)
        if changed:
            self._warn_once(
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
                key=_image_key(image.name),
                step=image.step,
                timestamp=int(image.wall_time * 1000),
                synchronous=True,
            ),
            image.pixels.nbytes,
        )

    def _write_file(self, record: Histogram | Video | Text, data: bytes, extension: str) -> None:
        folder = _artifact_folder(record.kind, record.name)
        self._upload(folder, _artifact_name(record.step, data, extension), data)

    def _upload(self, folder: str | None, name: str, data: bytes) -> None:
        with temporary_file(name, data) as path:
            self._put_artifact(
                lambda: self._client.log_artifact(self.run_id, str(path), folder), len(data)
            )

    def _put_artifact(self, call: Callable[[], object], size: int) -> None:
        # If every try counted as progress, `close()` would wait for a mute server for ever.
        seconds, self._upload_failed = 0 if self._upload_failed else size / _SLOWEST_UPLOAD, True
        try:
            self._long_call(call, seconds)
        except OSError as error:
            if error.errno not in (errno.EACCES, errno.EROFS, errno.ENOTDIR):
                raise
            # As an outage, this would hold up the scalars behind it for good.
            raise Refused(
                f"This machine can't write to the experiment's artifact location ({error}). Use "
                f"a new project, on a server that was started with --artifacts-destination."
            ) from None
        with _using_client(self._uri):  # The client takes a proxy's login page for a receipt.
            self._client.get_run(self.run_id)
        self._upload_failed = False

    def _long_call(self, call: Callable[[], Any], seconds: float) -> Any:
        """Make a call that tells nothing of its progress, and take it to be alive for `seconds`."""
        with closing(ClientThread("mlflow", self.report_progress)) as thread:
            return thread.call(_using_client(self._uri)(call), seconds)


def _experiment_option(project: object, experiment_id: object) -> dict[str, str]:
    """The one option that says which experiment is meant."""
    name = check_text("mlflow", "project", project)
    number = check_text("mlflow", "experiment_id", experiment_id)
    if name and number:
        raise ValueError("mlflow: pass either project or experiment_id, not both.")
    if not (name or number):
        name, number = os.getenv("MLFLOW_EXPERIMENT_NAME"), os.getenv("MLFLOW_EXPERIMENT_ID")
    return {"experiment_id": number} if number and not name else {"project": name or "rllog"}


# A tracking URI: where it points, and what of it may be stored or shown.


def _resolve_uri(uri: str | None, log_dir: Path) -> str:
    """The URI to connect to, which means the same in any working directory."""
    # `mlflow.set_tracking_uri` sets the variable too.
    from_environment = os.environ.get("MLFLOW_TRACKING_URI", "")
    if not uri or uri == _without_credentials(from_environment):  # As `rllog sync` passes it.
        uri = from_environment or f"{_SQLITE}{log_dir / 'mlflow.db'}"
    if database := _database_file(uri):
        return _SQLITE + str(database) + "".join(uri.partition("?")[1:])
    if re.fullmatch(r"[\w.-]+:\d+/?", uri):
        raise ValueError(f"mlflow: the tracking URI {uri!r} has no scheme. Use 'http://{uri}'.")
    parts = urlsplit(uri)
    if parts.scheme == "file":
        return Path(os.path.abspath(url2pathname(parts.path))).as_uri()
    if not parts.scheme and uri != "databricks":
        return Path(os.path.abspath(os.path.expanduser(uri))).as_uri()
    return uri


def _database_file(uri: str) -> Path | None:
    """The file of an SQLite URI."""
    if not uri.startswith(_SQLITE):
        return None
    return Path(os.path.abspath(os.path.expanduser(uri.removeprefix(_SQLITE).partition("?")[0])))


def _without_credentials(uri: str) -> str:
    place, _, query = _LOGIN.sub("", uri).partition("?")
    kept = [pair for pair in query.split("&") if not _SECRET_PARAMETER.search(pair.split("=")[0])]
    return f"{place}?{'&'.join(kept)}" if any(kept) else place


def _hide_credentials(message: str, uri: str) -> str:
    """Take the login out of an error's message. The client quotes the whole URI there."""
    return _LOGIN.sub("", message.replace(uri, _without_credentials(uri)))


# Finding a run in MLflow, or making it.


def _users_run() -> tuple[str, str]:
    """The id and the tracking URI of the run that `mlflow.start_run()` has opened."""
    fluent = sys.modules.get("mlflow.tracking.fluent")
    # The public `active_run()` sees only its own thread's run, and this is the backend's thread.
    if not (run := fluent and fluent._get_latest_active_run()):
        raise ValueError("mlflow: attach=True needs an open run. Call mlflow.start_run() first.")
    return run.info.run_id, sys.modules["mlflow"].get_tracking_uri()


def _connect(uri: str) -> Any:
    client_class = load("mlflow").MlflowClient
    if not (database := _database_file(uri)):
        return client_class(uri)
    # The first client makes the tables, and two that did so at once would break the file.
    with locked(Path(f"{database}.lock")):
        return client_class(uri)


def _experiment_id(client: Any, name: str, uri: str) -> str:
    """The id of the MLflow experiment of that name, which is made if need be."""
    if not (experiment := client.get_experiment_by_name(name)):
        # Without a server, artifacts would go to ./mlruns in whichever directory made it.
        database = _database_file(uri)
        location = database and (database.parent / "mlartifacts").as_uri()
        try:
            return str(client.create_experiment(name, location))
        except load("mlflow.exceptions").MlflowException as error:
            if error.error_code != "RESOURCE_ALREADY_EXISTS":  # Another job was quicker.
                raise
        experiment = client.get_experiment_by_name(name)
    if experiment.lifecycle_stage == "deleted":
        raise Refused(
            f"The MLflow experiment {name!r} was deleted. Restore it, or pass another project.",
            final=True,
        )
    return str(experiment.experiment_id)


def _find_run(client: Any, experiment_id: str, run: RunInfo) -> str | None:
    """MLflow's id of this run, if it has it. MLflow chooses its own ids, so ours is a tag."""
    everywhere = load("mlflow.entities").ViewType.ALL
    found = client.search_runs([experiment_id], f"tags.`{_ID_TAG}` = '{run.id}'", everywhere)
    active = [each.info.run_id for each in found if each.info.lifecycle_stage == "active"]
    if found and not active:
        raise Refused(
            f"The MLflow run {found[0].info.run_id} was deleted. Restore it, or make a new one "
            f"with `rllog replay`.",
            final=True,
        )
    return str(active[0]) if active else None


def _create_run(client: Any, experiment_id: str, run: RunInfo, tags: Mapping[str, str]) -> str:
    created = client.create_run(experiment_id, tags={**tags, _ID_TAG: run.id}, run_name=run.name)
    return str(created.info.run_id)


# Calls to the client that fail soon, and say whether trying again may help.


@contextmanager
def _using_client(uri: str) -> Iterator[None]:
    """Wrap any use of the client, so that it raises `OSError` for an outage, and else `Refused`."""
    _install_our_defaults()
    _this_thread.is_ours = True
    try:
        yield
    except (load("mlflow.exceptions").MlflowException, requests.RequestException) as error:
        raise _as_outage_or_refusal(error, uri) from None
    finally:
        _this_thread.is_ours = False


@cache
def _install_our_defaults() -> None:
    # With its own defaults the client says nothing of a dead server for 4 minutes, or of a mute one
    # for 20. Its only public setting is the environment, which would change the user's own calls
    # and child processes too. So these variables get other defaults on our threads alone.
    variables = load("mlflow.environment_variables")
    for name, default in _OUR_DEFAULTS.items():
        variable = getattr(variables, name)
        variable.get = partial(_setting, variable, variable.get, default)


def _setting(variable: Any, usual: Callable[[], object], ours: object) -> object:
    return ours if getattr(_this_thread, "is_ours", False) and not variable.is_set() else usual()


def _as_outage_or_refusal(error: Exception, uri: str) -> Exception:
    place, message = _without_credentials(uri), _hide_credentials(str(error), uri)[:500]
    # An upload raises the errors of requests. Other calls wrap them.
    cause = error if isinstance(error, requests.RequestException) else error.__context__
    code = getattr(error, "error_code", None)
    status = int(found[1]) if (found := re.search(r"with error code (\d+)", message)) else 0
    if isinstance(cause, requests.HTTPError) and cause.response is not None:
        code = _HTTP_CODES.get(status := cause.response.status_code)
    elif isinstance(cause, requests.exceptions.SSLError) and "CERTIFICATE" in message:
        return Refused(
            f"The certificate of {place} is not trusted. Set MLFLOW_TRACKING_SERVER_CERT_PATH to "
            f"its file.",
            final=True,
        )
    elif isinstance(cause, requests.exceptions.RetryError):  # A status of 408, 429 or 5xx.
        failure = ConnectionError if "too many 500" in message else ServerBusy
        return failure(f"MLflow at {place} is busy or failing: {message}")
    elif isinstance(cause, requests.RequestException) and not isinstance(cause, ValueError):
        return ConnectionError(
            f"No answer from MLflow at {place} ({type(cause).__name__}). Check that the server "
            f"runs, and that tracking_uri or MLFLOW_TRACKING_URI is its address."
        )
    if code in _BUSY:
        return ServerBusy(f"MLflow at {place} is busy: {message}")
    if code in _NOT_ALLOWED:
        return Refused(
            f"MLflow at {place} denies access. Set MLFLOW_TRACKING_TOKEN, or "
            f"MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD. It said: {message}",
            final=True,
        )
    is_gone = code == "RESOURCE_DOES_NOT_EXIST" or "must be in the 'active' state" in message
    if is_gone or code == "INVALID_PARAMETER_VALUE" or status in DATA_STATUSES:
        return Refused(f"MLflow said: {message}", final=is_gone)
    if code == "ENDPOINT_NOT_FOUND" or status or "valid JSON" in message:
        return ServerBusy(
            f"What answers at {place} is not an MLflow server. If that lasts, check tracking_uri "
            f"or MLFLOW_TRACKING_URI."
        )
    return ConnectionError(f"MLflow at {place} said: {message}")


# Names that MLflow takes.


@lru_cache(maxsize=65536)
def key_of(name: str) -> str:
    """The key of a metric, a param or a tag."""
    return fitted_name(name, _as_path(name), _LONGEST_KEY)


def _image_key(name: str) -> str:
    """An image's key. The client takes ASCII only, and adds 100 characters for a file name."""
    return fitted_name(name, re.sub(r"[^\w./ -]", "_", name, flags=re.ASCII), 140)


def _artifact_folder(kind: str, name: str) -> str:
    """Where a series' files go among the artifacts, as `videos/eval/rollout`."""
    # A file name may have 255 bytes, and a character up to four.
    return f"{kind}s/{fitted_name(name, _as_path(name), 200 if name.isascii() else 60)}"


def _artifact_name(step: int, data: bytes, extension: str) -> str:
    """A file name that sorts by step. Sent again, a file replaces itself and no other."""
    return f"{step:010d}_{hashlib.sha256(data).hexdigest()[:8]}.{extension}"


def _as_path(name: str) -> str:
    parts = re.sub(r"[^\w./: -]", "_", name).split("/")
    return "/".join(re.sub(r"\A(\.\.|\.?\Z)", "_", part) for part in parts)


# A histogram as a picture, since MLflow has no chart for one.


def _histogram_svg(histogram: Histogram) -> bytes:
    """Draw a bar for each bin. The exact edges and counts are in its `<metadata>`, as JSON."""
    edges, counts = histogram.edges, histogram.counts
    # Halved, since the span of two finite numbers may not be finite.
    low, span, highest = edges[0] / 2, edges[-1] / 2 - edges[0] / 2, max(*counts, 1)
    xs = [_LEFT + (edge / 2 - low) / (span or 1) * (_RIGHT - _LEFT) for edge in edges]
    bars = "".join(
        f"M{left:.1f} {_BOTTOM}V{_BOTTOM - count / highest * (_BOTTOM - _TOP):.1f}"
        f"H{right:.1f}V{_BOTTOM}Z"
        for left, right, count in zip(xs, xs[1:], counts)
        if count
    )
    title = f"{printable(histogram.name)[:60]}, step {histogram.step:,}"
    labels = [
        _svg_label((_LEFT + _RIGHT) / 2, _TOP - 16, "middle", title),
        _svg_label(_LEFT - 8, _TOP + 5, "end", f"{highest:,}"),
        _svg_label(_LEFT - 8, _BOTTOM + 5, "end", "0"),
    ]
    for share in (0, 0.25, 0.5, 0.75, 1):
        value = edges[0] * (1 - share) + edges[-1] * share
        x = _LEFT + share * (_RIGHT - _LEFT)
        labels.append(_svg_label(x, _BOTTOM + 22, "middle", f"{value:.4g}"))
    return (
        '<svg xmlns="http://www.w3.org/2000/svg" width="660" height="360" '
        'font-family="sans-serif" font-size="13">'
        f"<metadata>{json.dumps({'edges': edges, 'counts': counts})}</metadata>"
        '<rect width="660" height="360" fill="white"/>'
        f'<path d="{bars}" fill="#5b9bd5" stroke="#2272b4" stroke-width="0.5"/>'
        f'<path d="M{_LEFT} {_TOP}V{_BOTTOM}H{_RIGHT}" fill="none" stroke="#555"/>'
        f"{''.join(labels)}</svg>"
    ).encode()


def _svg_label(x: float, y: float, anchor: str, text: str) -> str:
    return f'<text x="{x}" y="{y}" text-anchor="{anchor}">{escape(text)}</text>'
