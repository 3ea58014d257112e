"""The `trackio` adapter: a run in a Trackio project, in a folder or on a server."""

import hashlib
import html
import json
import os
import re
import sqlite3
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import datetime, timezone
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import parse_qs, urlsplit

from .._backend import DATA_STATUSES, BatchLogger, Refused, RunInfo
from .._support.files import replacing
from .._support.process import load
from ..records import Histogram, Hparams, Image, Record, Scalars, Text, Video
from ._common import encoding_of
from ._trackers import (
    ServerBusy,
    check_flag,
    check_installed,
    check_text,
    fitted_name,
    temporary_file,
)

_MOST_BUFFERED = 1000  # Rows.

_RESERVED = ("project", "run", "timestamp", "step", "time", "metrics")
_HISTOGRAM_SUFFIX = " (histogram)"
_LONGEST_ROW = 1.0  # Seconds from its first point to its last.

_TIMEOUT = 30


class _Row(NamedTuple):
    """The values of one step, as Trackio stores them."""

    step: int
    wall_time: float
    values: dict[str, Any]
    id: str
    """The same whenever this row is made. Trackio ignores a row whose id it has."""


class TrackioLogger(BatchLogger):
    """Sends a run to Trackio. It is the backend of `set_adapter("trackio", ...)`.

    Give at most one of `directory`, `server_url` and `space_id`. `experiment` is a `trackio.Run`.

    Args:
        exp_name: The run's name.
        log_dir: The folder that holds the runs.
        project: The Trackio project, by default "rllog".
        group: Puts related runs together, such as the seeds of one setting.
        directory: Where the data is kept on this machine. By default `TRACKIO_DIR`, or else
            Trackio's usual place.
        server_url: A server to log to instead. By default `TRACKIO_SERVER_URL`.
        space_id: An existing Hugging Face Space to log to instead. By default `TRACKIO_SPACE_ID`.
        run_id: An existing Trackio run to log into. It needs `run_name` too.
        run_name: That run's name, which Trackio stores with every row.
        attach: Log into the run that `trackio.init()` has opened, and leave it open.
    """

    kinds = ("scalar", "hparams", "histogram", "video", "image", "text")

    def __init__(
        self,
        exp_name: str,
        log_dir: str | os.PathLike[str] = "logs",
        *,
        project: str | None = None,
        group: str | None = None,
        directory: str | os.PathLike[str] | None = None,
        server_url: str | None = None,
        space_id: str | None = None,
        run_id: str | None = None,
        run_name: str | None = None,
        attach: bool = False,
    ) -> None:
        super().__init__(exp_name, log_dir)
        check_installed("trackio", "trackio", (0, 47))
        self._project = check_text("trackio", "project", project) or "rllog"
        self._group = check_text("trackio", "group", group)
        self._users_run: Any = None
        check_flag("trackio", "attach", attach)
        if attach:
            self._users_run, self._address = _users_run()
            self._project = self._users_run.project
            run_id, run_name = self._users_run.id, self._users_run.name
        else:
            self._address = _resolve_address(
                os.fspath(directory) if directory else None,
                check_text("trackio", "server_url", server_url),
                check_text("trackio", "space_id", space_id),
            )
        self._id = check_text("trackio", "run_id", run_id) or ""
        self._name = check_text("trackio", "run_name", run_name) or ""
        if bool(self._id) != bool(self._name):
            raise ValueError("trackio: pass both run_id and run_name, or neither.")
        self._is_others_run = bool(self._id)
        others_run = {"run_id": self._id, "run_name": self._name}
        self.destination = {
            self._address.option: self._address.value,
            "project": self._project,
            # The group is part of the config, which `rllog sync` may have to send.
            **(others_run if self._is_others_run else {"group": self._group}),
        }
        self._buffered: list[_Row] = []
        self._buffered_records = 0
        self._needs_backfill = False
        self._own_run: Any = None
        self._superseded: list[Any] = []
        """Earlier values of `experiment`, which the user may still hold."""
        self._can_supersede = not self._is_others_run

    @staticmethod
    def _is_foreign_address(option: str, value: object) -> bool:
        own = {
            "server_url": _split_token(os.getenv("TRACKIO_SERVER_URL", ""))[0],
            "space_id": os.getenv("TRACKIO_SPACE_ID"),
        }
        return option in own and value != own[option]

    def _mark_superseded(self, successor_id: str) -> None:
        note = {"_type": "trackio.markdown", "_value": f"Superseded by the run {successor_id}."}
        self._send([_Row(0, time.time(), {"superseded": note}, "superseded")])
        self._superseded.append(self._own_run)
        self._own_run = None

    def open(self, run: RunInfo) -> None:
        load("trackio.sqlite_storage").SQLiteStorage.validate_project_name(self._project)
        self.report_progress()
        address = self._address
        self._storage = (
            _Folder(Path(address.value), self._project)
            if address.option == "directory"
            else _Server(address.value, address.write_token, self._project)
        )
        if self._is_others_run:
            return
        self._id, self._name = run.id, run.name
        self._needs_backfill = run.resumed and self._storage.lacks(run.id)
        if self._needs_backfill or not run.resumed:
            self._send_config({"_Group": self._group}, time.time())

    def position(self) -> Mapping[tuple[str, str], int] | None:
        # Counting would mean reading every row. But a new database must be given the whole run.
        return {} if self._needs_backfill else None

    def prepare(self, record: Record) -> Callable[[], object] | None:
        return encoding_of(record)

    def write(self, records: Sequence[Record]) -> None:
        for record in records:
            if isinstance(record, Scalars):
                self._add(_scalar_rows(record), len(record))
            elif isinstance(record, Hparams):
                self._write_config(record)
            elif isinstance(record, Histogram):
                self._send([_histogram_row(record)])
            elif isinstance(record, Text) and record.markdown:
                self._send([_markdown_row(record)])
            elif isinstance(record, Text):
                self._write_text(record)
            elif isinstance(record, Video | Image):
                self._write_file(record, record.kind, *record.as_file())
            self._needs_backfill = False

    def flush(self) -> None:
        try:
            self._send(self._buffered)
        except Refused as refusal:
            if not refusal.final:
                refusal.count = self._buffered_records
                self._buffered, self._buffered_records = [], 0
            raise
        self._buffered, self._buffered_records = [], 0

    def finish(self, status: str) -> None:
        for run in filter(None, [*self._superseded, self._own_run]):  # Trackio has no status.
            run.finish()

    def _create_experiment(self) -> Any:
        if self._users_run:
            return self._users_run
        self._own_run = load("trackio").Run(
            project=self._project,
            client=None,
            name=self._name,
            run_id=self._id,
            **self._storage.run_options(),
        )
        self._own_run.config.clear()  # Else its first row replaces ours with the command line.
        return self._own_run

    def _add(self, rows: list[_Row], count: int) -> None:
        """Buffer the rows of `count` points, as each write opens the database or makes a file."""
        if len(self._buffered) + len(rows) < _MOST_BUFFERED:
            self._buffered += rows
            self._buffered_records += count
        else:
            self._send(self._buffered + rows)
            self._buffered, self._buffered_records = [], 0

    def _write_config(self, record: Hparams) -> None:
        config = _visible_config(record.config)
        if self._users_run:
            self._users_run.config.update(config)  # Its own first row may be still to come.
            merged = load("trackio.utils").to_json_safe(self._users_run.config)
            self._send_config(merged, record.wall_time)
        elif self._is_others_run:  # A config would replace the one that the run's owner gave it.
            text = json.dumps(record.config, indent=2, ensure_ascii=False)
            self._write_text(Text("hparams", 0, record.wall_time, text))
        else:
            self._send_config({**config, "_Group": self._group}, record.wall_time)

    def _send_config(self, config: dict[str, Any], wall_time: float) -> None:
        # A config can only come with a row. This one is empty, and is stored only once.
        self._storage.send([{**self._entry(_Row(0, wall_time, {}, "config")), "config": config}])

    def _write_text(self, record: Text) -> None:
        self._write_file(record, "html", _text_page(record.text), "html")

    def _write_file(
        self, record: Video | Image | Text, shown_as: str, data: bytes, extension: str
    ) -> None:
        # The run's name becomes folders, and Trackio refuses these characters and "..".
        cleaned = re.sub(r"[\\:\0]|(?<![^/])[. ]*(?![^/])", "_", self._name)
        path = Path(
            load("trackio.utils").canonical_project_name(self._project),
            fitted_name(self._name, cleaned, 200 if self._name.isascii() else 60),
            str(record.step),
            f"{hashlib.sha256(data).hexdigest()[:32]}.{extension}",
        )
        self._storage.put_file(path, data)
        value = {"_type": f"trackio.{shown_as}", "file_path": path.as_posix(), "caption": None}
        self._send([_row(record.step, record.wall_time, {key_of(record.name): value})])

    def _send(self, rows: list[_Row]) -> None:
        """Write rows. It is safe to repeat, thanks to their ids."""
        if rows:
            self._storage.send(list(map(self._entry, rows)))

    def _entry(self, row: _Row) -> dict[str, Any]:
        when = datetime.fromtimestamp(row.wall_time, timezone.utc)
        return {
            "project": self._project,
            "run": self._name,
            "run_id": self._id,
            "metrics": row.values,
            "step": row.step,
            "timestamp": when.isoformat(timespec="microseconds"),
            "log_id": f"{self._id}-{row.id}",
        }


# Records as Trackio's rows: a step, a time, and values by name.


def _row(step: int, wall_time: float, values: dict[str, Any], repeat: int = 0) -> _Row:
    content = repr((step, wall_time, values, repeat)).encode()
    return _Row(step, wall_time, values, hashlib.sha256(content).hexdigest()[:16])


@lru_cache(maxsize=65536)
def key_of(name: str) -> str:
    """The column for a series. Trackio's page keeps some names for columns of its own."""
    is_taken = name in _RESERVED or name.startswith("__") or name.endswith(_HISTOGRAM_SUFFIX)
    return fitted_name(name, f"{name.lstrip('_')}_" if is_taken else name, 2000)


def _scalar_rows(block: Scalars) -> list[_Row]:
    """A block's points as rows. Those of a step share one, to be plotted against each other."""
    rows, seen = [], Counter[str]()
    for content in _row_contents(block):
        made = _row(*content)
        rows.append(_row(*content, repeat=seen[made.id]) if seen[made.id] else made)
        seen[made.id] += 1
    return rows


def _row_contents(block: Scalars) -> Iterator[tuple[int, float, dict[str, Any]]]:
    row_step, row_time = int(block.steps[0]), block.wall_time
    values: dict[str, Any] = {}
    for name, step, value, wall_time in block:
        if step != row_step or key_of(name) in values or abs(wall_time - row_time) > _LONGEST_ROW:
            yield row_step, row_time, values
            row_step, row_time, values = step, wall_time, {}
        values[key_of(name)] = value
    yield row_step, row_time, values


def _histogram_row(record: Histogram) -> _Row:
    value = {"_type": "trackio.histogram", "bins": record.edges, "values": record.counts}
    # The page has one chart for a name, and a scalar may have this name too.
    return _row(record.step, record.wall_time, {key_of(record.name) + _HISTOGRAM_SUFFIX: value})


def _markdown_row(record: Text) -> _Row:
    value = {"_type": "trackio.markdown", "_value": record.text}
    return _row(record.step, record.wall_time, {key_of(record.name): value})


def _text_page(text: str) -> bytes:
    """HTML that shows `text` as it is. Trackio's Markdown has neither code blocks nor escapes."""
    head = '<!doctype html><meta charset="utf-8"><pre style="white-space: pre-wrap">'
    return f"{head}\n{html.escape(text, quote=False)}</pre>".encode()


def _visible_config(config: dict[str, Any]) -> dict[str, Any]:
    """The config with keys such as `_target_` renamed: those with `_` in front are Trackio's."""
    return {
        fitted_name(name, name.strip("_") or "key", 2000) if name.startswith("_") else name: value
        for name, value in config.items()
    }


# Which Trackio is meant, by the options and the environment, without importing its client.


@dataclass(frozen=True)
class _Address:
    """Where a Trackio run goes."""

    option: str
    """`"directory"`, `"server_url"` or `"space_id"`."""
    value: str
    write_token: str | None = field(default=None, repr=False)


def _resolve_address(
    directory: str | None, server_url: str | None, space_id: str | None
) -> _Address:
    given = [value for value in (directory, server_url, space_id) if value]
    if len(given) > 1:
        raise ValueError("trackio: pass only one of directory, server_url and space_id.")
    if not given:
        server_url, space_id = os.getenv("TRACKIO_SERVER_URL"), os.getenv("TRACKIO_SPACE_ID")
    if space_id:
        if space_id.count("/") != 1:
            raise ValueError(f"trackio: space_id is {space_id!r}. Pass 'owner/name'.")
        return _Address("space_id", space_id)
    if server_url:
        return _server_address(server_url)
    cache = os.getenv("XDG_CACHE_HOME", "~/.cache")
    default = os.path.join(os.getenv("HF_HOME", os.path.join(cache, "huggingface")), "trackio")
    chosen = directory or os.getenv("TRACKIO_DIR") or default
    return _Address("directory", os.path.abspath(os.path.expanduser(chosen)))


def _users_run() -> tuple[Any, _Address]:
    """The run that `trackio.init()` has opened, and where it logs."""
    # Trackio keeps the current run in a context variable, which the backend's thread can't see.
    # This private list is what its own exit hook uses for the same reason.
    runs = getattr(sys.modules.get("trackio"), "_active_runs", [])
    if not (still_open := [run for run in runs if not run._stop_flag.is_set()]):
        raise ValueError("trackio: attach=True needs an open run. Call trackio.init() first.")
    run = still_open[-1]
    if run._space_id:
        return run, _Address("space_id", run._space_id)
    if run._server_base_url:
        return run, _Address("server_url", _split_token(run._server_base_url)[0], run._write_token)
    return run, _Address("directory", os.path.abspath(sys.modules["trackio"].TRACKIO_DIR))


def _server_address(url: str) -> _Address:
    if not url.startswith(("http://", "https://")):
        raise ValueError("trackio: server_url must start with http:// or https://.")
    if "@" in urlsplit(url).netloc:
        raise ValueError("trackio: server_url can't hold a login. Set TRACKIO_WRITE_TOKEN.")
    base, token = _split_token(url)
    # `rllog sync` passes the URL without its token.
    usual_base, usual_token = _split_token(os.getenv("TRACKIO_SERVER_URL", ""))
    token = token or (usual_token if base == usual_base else None)
    return _Address("server_url", base, token or os.getenv("TRACKIO_WRITE_TOKEN"))


def _split_token(url: str) -> tuple[str, str | None]:
    base, _, query = url.partition("?")
    return base.rstrip("/"), next(iter(parse_qs(query).get("write_token", [])), None)


# Where Trackio keeps a project. Both use the layer below `trackio.init` and `Run.log`, which is
# undocumented. Those two would send the command line and the code's state, keep only the first
# config, drop the time of logging, store a repeated row twice, and turn a failed write into a
# warning.


class _Folder:
    """Trackio's directory on this machine."""

    def __init__(self, directory: Path, project: str) -> None:
        self._directory, self._project = directory, project
        self._utils, self._fragments = load("trackio.utils"), load("trackio.fragments")
        # On a network filesystem, where SQLite is not safe, the client writes to the inbox.
        self._may_use_database = (
            self._is_clients_directory() and self._utils.get_storage_mode() == "sqlite"
        )
        # The inbox is read in order of these names, and the later config must win.
        self._inbox = self._fragments.FragmentWriter(f"{time.time_ns():x}{os.urandom(4).hex()}")

    def lacks(self, run_id: str) -> bool:
        """Whether it is sure to have nothing of the run."""
        storage = load("trackio.sqlite_storage").SQLiteStorage
        with self._writing():
            return self._uses_database() and not storage.get_log_count(self._project, run_id=run_id)

    def send(self, entries: list[dict[str, Any]]) -> None:
        records = list(map(self._fragments.metric_record, entries))
        with self._writing():
            if self._uses_database():
                self._fragments.import_records(records)
            else:
                self._inbox.write_local(records, self._directory / self._fragments.INBOX_DIR_NAME)

    def put_file(self, path: Path, data: bytes) -> None:
        """Store a media file. `path` is project/run/step/name."""
        with replacing(self._directory / "media" / path) as file:
            file.write(data)

    def run_options(self) -> dict[str, Any]:
        """What `trackio.Run` needs to write here."""
        if not self._is_clients_directory():
            raise RuntimeError(
                f"trackio was imported with another directory than {self._directory}, so it has "
                f"no run object to give. Set TRACKIO_DIR before the import."
            )
        return {"url": None}

    def _is_clients_directory(self) -> bool:
        """Whether the client can reach this database. It chose its one directory at import."""
        return Path(self._utils.TRACKIO_DIR).resolve() == self._directory.resolve()

    def _uses_database(self) -> bool:
        # Asked each time, as a relative TRACKIO_DIR moves with chdir.
        return self._may_use_database and self._is_clients_directory()

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.OperationalError as error:  # Locked, full or read-only.
            raise OSError(f"Trackio's database in {self._directory}: {error}") from error
        except sqlite3.DatabaseError as error:
            raise Refused(f"Trackio's database in {self._directory}: {error}", final=True) from None


class _Server:
    """A `trackio show` of one's own, or a Hugging Face Space that exists already."""

    def __init__(self, address: str, write_token: str | None, project: str) -> None:
        """`address` is a URL, or a Space's id."""
        self._address, self._write_token, self._project = address, write_token, project
        self._remote = load("trackio.remote_client")
        self._is_space = "://" not in address
        self._hub_token = load("huggingface_hub").get_token() if self._is_space else None
        if not (self._hub_token if self._is_space else write_token):
            raise self._not_allowed()
        with self._calling():
            self._client = self._remote.RemoteClient(
                address, self._hub_token, write_token, {"timeout": _TIMEOUT}
            )

    def lacks(self, run_id: str) -> bool:
        with self._calling():
            runs = self._client.predict(api_name="/get_runs_for_project", project=self._project)
        return all(run["id"] != run_id for run in runs)

    def send(self, entries: list[dict[str, Any]]) -> None:
        logs = load("trackio.utils").serialize_values(entries)
        with self._calling():
            self._client.predict(api_name="/bulk_log", logs=logs, hf_token=self._hub_token)

    def put_file(self, path: Path, data: bytes) -> None:
        _, *run, step, name = path.parts
        with temporary_file(name, data) as file, self._calling():
            upload = {
                "project": self._project,
                "run": "/".join(run),
                "step": int(step),
                "relative_path": None,
                "uploaded_file": self._remote.handle_file(file),
            }
            self._client.predict(
                api_name="/bulk_upload_media", uploads=[upload], hf_token=self._hub_token
            )

    def run_options(self) -> dict[str, Any]:
        where = "space_id" if self._is_space else "server_base_url"
        return {"url": self._address, where: self._address, "write_token": self._write_token}

    def _not_allowed(self) -> Refused:
        cure = (
            "Set HF_TOKEN to a token that may write to it, or run `hf auth login`."
            if self._is_space
            else "Set TRACKIO_WRITE_TOKEN to the write_token that `trackio show` printed."
        )
        return Refused(f"Trackio at {self._address} needs a valid token. {cure}", final=True)

    @contextmanager
    def _calling(self) -> Iterator[None]:
        try:
            yield
        except load("trackio.exceptions").IncompatibleServerError:
            raise Refused(
                f"{self._address} is not a Trackio server, or too old a one. Check server_url or "
                f"TRACKIO_SERVER_URL, and the server's version.",
                final=True,
            ) from None
        except (ConnectionError, load("httpx2").HTTPError) as error:
            cause = error.__cause__ if isinstance(error, ConnectionError) else error
            status = getattr(getattr(cause, "response", None), "status_code", None)
            if status in (401, 403) or (status and "token" in str(error).lower()):
                raise self._not_allowed() from None
            if status in DATA_STATUSES:
                raise Refused(f"Trackio said: {error}") from None
            raise (ServerBusy if status and status != 500 else ConnectionError)(
                f"No answer from Trackio at {self._address} ({status or type(cause).__name__}). "
                f"Check that it runs, and that this is its address."
            ) from None
