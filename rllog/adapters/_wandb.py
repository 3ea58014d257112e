"""The `wandb` adapter: a run in Weights & Biases, through its own client."""

import atexit
import configparser
import html
import math
import os
import re
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from functools import lru_cache
from multiprocessing.util import Finalize, is_exiting
from pathlib import Path
from time import monotonic, sleep
from typing import Any, NamedTuple

import numpy as np

from .._backend import BatchLogger, Refused, RunInfo
from .._store.format import Status
from .._support.process import importing, load
from .._support.threads import Background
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

_HOSTED = "https://api.wandb.ai"

_ONLY_WHAT_WAS_LOGGED = {
    "console": "off",
    "capture_loggers": None,
    "save_code": False,
    "disable_code": True,
    "disable_git": True,
    "disable_job_creation": True,
    "label_disable": True,
    "sagemaker_disable": True,
    "sync_tensorboard": False,
    "host": "",
    "docker": "",
    "program": "",
    "x_disable_meta": True,
    "x_disable_stats": True,
    "x_disable_machine_info": True,
    "x_save_requirements": False,
}

_Row = dict[str, Any]
_STEP, _TIME = "step", "_timestamp"
_RESERVED = {_STEP, _TIME, "_step", "_runtime", "_wandb"}
_KIND_SUFFIX = re.compile(r" \((histogram|video|image|text)\)\Z")
_MAX_KEY = 255
_MAX_FILE_BYTES = 180  # The kind, W&B's step and its hash follow, within a file name's 255.
_MAX_BINS = 512
_SAME_MOMENT = 0.05

_FILE_INTERVAL = 1.0
_FILE_MARGIN = 3.0
"""How long past its interval wandb-core is given to have written its file."""
_SERVER_MARGIN = 35.0
"""The same for the config and the media files, which do not travel with the rows."""
_ASK_EVERY = 30.0
_ASK_SECONDS = 10
_RECEIPT_SECONDS = 40.0
"""How long the server may take to show the last rows. The client sends some every 15 s."""

_AFTER_RLLOG = -60  # rllog closes forgotten runs at -50.
_pending_calls: set[object] = set()
_trials: dict[str, Path] = {}
"""For each trial of a sweep, the folder of the first run, which is the one that W&B scores."""
_starting = threading.Lock()


class WandbLogger(BatchLogger):
    """Sends a run to Weights & Biases. It is the backend of `set_adapter("wandb", ...)`.

    An option that is not given comes from W&B's own environment variable or settings file.
    `experiment` is the `wandb.Run`.

    Args:
        exp_name: The run's name.
        log_dir: The folder that holds the runs.
        project: The W&B project. If W&B's settings name none either, it is "rllog".
        entity: The user or team that has the project.
        group: Puts related runs together, such as the seeds of one setting.
        tags: One tag, or a list.
        offline: Write W&B's files in the run's folder, and send nothing.
        base_url: The address of a server of your own.
        run_id: The W&B run to write. By default it has the id of the rllog run.
        attach: Log into the run that `wandb.init` has opened, and leave it open. Give the other
            options to `wandb.init` then.
    """

    kinds = ("scalar", "hparams", "histogram", "video", "image", "text")
    max_batch = 1024

    def __init__(
        self,
        exp_name: str,
        log_dir: str | os.PathLike[str] = "logs",
        *,
        project: str | None = None,
        entity: str | None = None,
        group: str | None = None,
        tags: str | Sequence[str] | None = None,
        offline: bool | None = None,
        base_url: str | None = None,
        run_id: str | None = None,
        attach: bool = False,
    ) -> None:
        super().__init__(exp_name, log_dir)
        check_installed("wandb", "wandb", (0, 31))
        check_flag("wandb", "offline", offline)
        check_flag("wandb", "attach", attach)
        self._group, self._tags = check_text("wandb", "group", group), check_tags("wandb", tags)
        self._run: Any = None
        self._superseded: list[Any] = []
        """Earlier runs in W&B. They stay open, as the user may hold one as `experiment`."""
        mode = _users_setting("mode")
        if attach and any((project, entity, group, tags, base_url, run_id, offline is not None)):
            raise ValueError("wandb: with attach=True, give other options to wandb.init.")
        trial = None if run_id else _claim_trial(self.log_dir)
        self._is_trial = bool(trial)
        users_run = getattr(sys.modules.get("wandb"), "run", None)
        # A trial's id can be open only once, and its script may have opened it for the config.
        self._attached = bool(attach or (trial and users_run and users_run.id == trial))
        if self._attached:
            self._run = _users_run()
            own = self._run.settings
            project, entity, base_url, run_id = own.project, own.entity, own.base_url, own.run_id
            mode, offline = own.mode, None
        elif trial:  # There W&B insists on its own.
            run_id, project = trial, _users_setting("project") or project
            entity = _users_setting("entity") or entity
        self._offline = mode in ("offline", "dryrun") if offline is None else bool(offline)
        self._disabled = mode == "disabled"
        self.catches_up = not self._disabled  # So no position says that W&B has these records.
        base_url = check_text("wandb", "base_url", base_url) or _users_setting("base_url")
        target = {
            "project": check_text("wandb", "project", project) or _users_setting("project"),
            "entity": check_text("wandb", "entity", entity) or _users_setting("entity"),
            "base_url": check_address("wandb", "base_url", base_url),
            "run_id": check_text("wandb", "run_id", run_id),
        }
        self._server = target["base_url"] or _HOSTED
        if not self._offline:  # An offline run may yet go to the server of the one who syncs it.
            target["base_url"] = self._server
        labels = {"group": self._group, "tags": self._tags}
        given = {option: value for option, value in {**target, **labels}.items() if value}
        self.destination = {"project": "rllog", **given, "offline": self._offline}
        self._can_supersede = "run_id" not in self.destination
        self._check_limits()
        self._client_thread: ClientThread | None = None
        self._wandb: Any = None
        self._columns = set[str]()
        self._kinds_seen = set[str]()
        self._written = self._confirmed = 0
        self._acks: _Acknowledgements | None = None
        _keep_core_until_runs_are_closed()

    @staticmethod
    def _is_foreign_address(option: str, value: object) -> bool:
        own = (_users_setting("base_url") or _HOSTED).rstrip("/")
        return option == "base_url" and value != own

    def _check_limits(self) -> None:
        project = self.destination["project"]
        if len(project) > 128 or re.search(r"[/\\#?%:]", project):
            raise ValueError(
                f"wandb: W&B refuses the project {project!r}. Use at most 128 characters, and "
                f"none of / \\ # ? % :"
            )
        if any(len(tag) > 64 for tag in self._tags):
            raise ValueError("wandb: a tag is too long. W&B takes at most 64 characters.")

    def open(self, run: RunInfo) -> None:
        if self._attached:
            self._wandb = load("wandb")
            self._begin_rows(run)
            return
        self._client_thread = thread = self._client_thread or ClientThread(
            "wandb", self.report_progress
        )
        try:
            if not self._wandb:  # In an outage this is called again, which is no progress.
                with delaying_exit():
                    self._wandb = thread.start_client(_start_core)
            if not (self._offline or self._disabled):
                self._check_server()
            self._run = self._init(run)
        except BaseException:
            thread.close()
            self._client_thread = None
            raise
        self._begin_rows(run)

    def _begin_rows(self, run: RunInfo) -> None:
        self._acks = None if self._disabled else _Acknowledgements(self._wandb, self._run)
        self._columns, self._written, self._confirmed = set(), 0, 0
        # A resume replaces the list of x axes, so a name that is not logged again would lose its.
        for kind, name in run._stored_series:
            if kind in self.kinds:
                self._define(key_of(kind, name))

    def _mark_superseded(self, successor_id: str) -> None:
        with self._detecting_dead_core():
            self._run.tags = [*(self._run.tags or ()), "superseded"]
            self._run.summary["superseded_by"] = successor_id
        self._superseded.append(self._run)

    def _check_server(self) -> None:
        # `wandb.init` would prompt for a key. `wandb.login(prompt=False)` rewrites the user's
        # settings file, and says False whenever they have a run open.
        authenticate = load("wandb.sdk.lib.wbauth").authenticate_session
        if not authenticate(host=self._server, source="rllog", prompt=False):
            raise Refused(
                f"W&B has no API key for {self._server}. Run `wandb login` or set WANDB_API_KEY, "
                f"and then `rllog sync` sends the run. {OR_OFFLINE}",
                final=True,
            )
        if (server := self._server_to_watch()) and (trouble := why_unreachable(server)):
            raise self._out_of_reach(trouble)

    def _server_to_watch(self) -> str | None:
        has_own_proxy = _users_setting("http_proxy") or _users_setting("https_proxy")
        return None if self._offline or self._disabled or has_own_proxy else self._server

    def _out_of_reach(self, why: object) -> ConnectionError:
        return ConnectionError(
            f"W&B can't be reached at {self._server} ({why}). Check the network, and base_url or "
            f"WANDB_BASE_URL. {OR_OFFLINE}"
        )

    def _init(self, run: RunInfo) -> Any:
        wandb, target = self._wandb, self.destination
        run.folder.mkdir(parents=True, exist_ok=True)
        settings = wandb.Settings(
            **_ONLY_WHAT_WAS_LOGGED,
            base_url=self._server,
            quiet=True,
            symlink=False,
            use_dot_wandb=True,  # Readers of runs skip hidden folders.
            x_transaction_log_flush_interval=_FILE_INTERVAL,
            # W&B's Stop button is meant for training, and would end `rllog sync` for all runs.
            stop_fn=(lambda: None) if run.has_store and run.logger is self else None,
        )
        run_id = target.get("run_id", run.id)
        try:
            with self._detecting_dead_core(), _waiting_for_server(), self._in_own_context():
                return wandb.init(
                    id=run_id,
                    name=None if "run_id" in target else _users_setting("name") or run.name,
                    project=target["project"],
                    entity=target.get("entity"),
                    group=self._group,
                    tags=self._tags or None,
                    dir=run.folder,
                    mode="disabled" if self._disabled else "offline" if self._offline else "online",
                    resume="allow",
                    reinit="create_new",
                    settings=settings,
                )
        except load("wandb.sdk.mailbox.mailbox_handle").ServerResponseError as error:
            if "in use" not in str(error):
                raise
            raise ConnectionError(f"W&B's run {run_id} is still open in this process.") from None
        except wandb.errors.CommError as error:
            wandb.setup().assert_service().inform_finish(run_id)  # Else the id stays in use.
            if re.search(r"\b409\b|deleted", str(error)):
                raise Refused(
                    f"The W&B run {run_id} was deleted, and W&B does not take an id again. To send "
                    f"it anew, use `rllog replay {run.folder} --to wandb`. It said: {error}",
                    final=True,
                ) from None
            # The client has one class for an outage and for a refusal.
            if re.search("timed out|timeout|deadline", str(error), re.IGNORECASE):
                raise self._out_of_reach(error) from None
            raise Refused(
                f"W&B refused the run: {error} Check the key (`wandb login --verify`), the entity "
                f"and the project, and then `rllog sync` sends the run.",
                final=True,
            ) from None

    @contextmanager
    def _in_own_context(self) -> Iterator[None]:
        """In a sweep the client gives every run the trial's id, which only one of ours may have."""
        settings = self._wandb.setup().settings
        with _starting if _users_setting("sweep_id") else nullcontext():
            sweep = None if self._is_trial else settings.sweep_id
            if sweep:
                settings.sweep_id = None
            try:
                yield
            finally:
                if sweep:
                    settings.sweep_id = sweep

    def prepare(self, record: Record) -> Callable[[], object] | None:
        return encoding_of(record)

    def write(self, records: Sequence[Record]) -> None:
        with self._detecting_dead_core():
            for record in records:
                try:
                    self._check_not_finished()
                    self._write(record)
                except self._wandb.errors.UsageError:
                    self._check_not_finished()
                    raise
                self._written += record._count

    def _write(self, record: Record) -> None:
        if isinstance(record, Scalars):
            for row in _scalar_rows(record):
                self._log(row)
        elif isinstance(record, Hparams):
            self._run.config.update(_config_of(record.config), allow_val_change=True)
        elif isinstance(record, Histogram | Image | Text | Video):
            # The first of a kind has the client import more, and a fork must wait for that.
            guard = nullcontext() if record.kind in self._kinds_seen else importing
            with _media_row(self._wandb, record) as row, guard:
                self._log(row)
            self._kinds_seen.add(record.kind)

    def _define(self, key: str) -> None:
        # To `define_metric`, a dot leads into a nested value.
        self._run.define_metric(key.replace(".", "\\."), step_metric=_STEP, step_sync=False)
        self._columns.add(key)

    def _log(self, row: _Row) -> None:
        for key in row.keys() - self._columns - {_STEP, _TIME}:
            self._define(key)
        # With `step=`, all names would share one counter, and W&B would drop what lies below it.
        self._run.log(row)
        self.report_progress()  # On a busy machine, a block of rows takes many seconds.

    def flush(self) -> None:
        self.flush_when_idle = False
        if self._acks and self.unconfirmed() and not self._user_has_finished():
            # The user may finish the run at this very moment.
            with self._detecting_dead_core(), suppress(self._wandb.errors.UsageError):
                self._acks.update(self._written)
            self._confirmed = self._acks.confirmed
            self.flush_when_idle = self.unconfirmed() > 0

    def unconfirmed(self) -> int:
        return self._written - self._confirmed

    def finish(self, status: str) -> None:
        if self._client_thread:
            try:
                with self._detecting_dead_core(), _waiting_for_server():
                    self._client_thread.upload(
                        lambda: self._finish_runs(status), self._server_to_watch()
                    )
            finally:
                self._client_thread.close()
        if self._acks and not self._offline and self.unconfirmed():
            # The client ends a run without a word even if the server has refused its rows.
            with _waiting_for_server():
                self._acks.await_all(self.report_progress)
            if self._acks.confirmed < self._written:
                self._confirmed = self._acks.confirmed
                raise ConnectionError(
                    "W&B does not show all the rows that it was sent. Check that the key may "
                    "write to the project."
                )
        self._confirmed = self._written

    def _finish_runs(self, status: str) -> None:
        for run in self._superseded:
            run.finish()
        self._run.finish(exit_code=int(status == Status.FAILED))

    def _create_experiment(self) -> Any:
        if self._run is None:
            raise ConnectionError("W&B is not connected, so there is no wandb.Run to give.")
        return self._run

    def _check_not_finished(self) -> None:
        if self._user_has_finished():
            raise Refused(
                "The W&B run has been finished. Close the rllog run before wandb.finish().",
                final=True,
            )

    def _user_has_finished(self) -> bool:
        # No documented call says so, and a finished run takes a config without complaint.
        return bool(getattr(self._run, "_is_finished", False))

    @contextmanager
    def _detecting_dead_core(self) -> Iterator[None]:
        """Turn the errors of a dead wandb-core, which look like an outage, into a final refusal."""
        mailbox = self._wandb.sdk.mailbox
        try:
            yield
        except (ConnectionError, mailbox.HandleAbandonedError, mailbox.MailboxClosedError) as error:
            raise Refused(
                f"W&B's process wandb-core has ended ({type(error).__name__}).", final=True
            ) from None


def _users_run() -> Any:
    if (run := getattr(sys.modules.get("wandb"), "run", None)) is None:
        raise ValueError("wandb: attach=True needs an open run. Call wandb.init first.")
    return run


def _claim_trial(folder: Path) -> str | None:
    """In a sweep, the id that W&B has given this trial, unless another run has it."""
    trial = _users_setting("sweep_id") and _users_setting("run_id")
    return trial if trial and _trials.setdefault(trial, folder) == folder else None


def _users_setting(name: str) -> str | None:
    """A W&B setting, from the environment or the files of `wandb offline` and `wandb login`.

    The client would say, but it takes seconds to import.
    """
    if value := os.environ.get(f"WANDB_{name.upper()}"):
        return value
    home = Path(os.environ.get("WANDB_CONFIG_DIR") or "~/.config/wandb").expanduser()
    root = Path(os.environ.get("WANDB_DIR") or ".").expanduser()
    local = root / (".wandb" if (root / ".wandb").exists() else "wandb")
    files = configparser.ConfigParser(interpolation=None)
    with suppress(configparser.Error, UnicodeError):  # The client warns of a broken file.
        files.read([home / "settings", local / "settings"])
    return files.get("default", name, fallback=None) or None


# Records as rows of a W&B run's history, and as its config.


@lru_cache(maxsize=16384)
def key_of(kind: str, name: str) -> str:
    """The column for a series. A column holds one kind, so all but scalars are named by theirs."""
    cleaned = re.sub(r"[*\x00-\x1f]", "_", name)  # To `define_metric`, a star is a wildcard.
    if kind == "scalar":
        taken = name in _RESERVED or _KIND_SUFFIX.search(name)
        return fitted_name(name, cleaned + "_" if taken else cleaned, _MAX_KEY)
    # W&B makes a path of it.
    cleaned = "/".join(part if part.strip(".") else "_" for part in cleaned.split("/"))
    cleaned = cleaned.encode()[:_MAX_FILE_BYTES].decode(errors="ignore")
    return f"{fitted_name(name, cleaned, _MAX_FILE_BYTES)} ({kind})"


def _scalar_rows(block: Scalars) -> Iterator[_Row]:
    """A block's points as rows. W&B's cost is per row, so points logged together share one."""
    row: _Row = {}
    for name, step, value, wall_time in block:
        key = key_of("scalar", name)
        if row and (step != row[_STEP] or key in row or abs(wall_time - row[_TIME]) > _SAME_MOMENT):
            yield row
            row = {}
        row = row or {_STEP: step, _TIME: wall_time}
        row[key] = value
    if row:
        yield row


@contextmanager
def _media_row(wandb: Any, record: Histogram | Image | Text | Video) -> Iterator[_Row]:
    """The row for anything but a scalar or a config. Log it in the block, while its file exists."""
    key, row = key_of(record.kind, record.name), {_STEP: record.step, _TIME: record.wall_time}
    if isinstance(record, Histogram):
        yield {**row, key: wandb.Histogram(np_histogram=_fewer_bins(record))}
        return
    if isinstance(record, Text):
        page = f'<meta charset="utf-8"><pre style="white-space:pre-wrap">{html.escape(record.text)}'
        data, extension = f"{page}</pre>".encode(), "html"
    else:
        data, extension = record.as_file()
    # W&B's own folder for media that it is given as data is gone when a forgotten run is closed.
    with temporary_file(f"media.{extension}", data) as path:
        with importing:  # They import on first use.
            if isinstance(record, Text):
                media = wandb.Html(str(path), inject=False)
            elif isinstance(record, Video):
                media = wandb.Video(str(path), format=extension)
            else:
                media = wandb.Image(str(path))
        yield {**row, key: media}


def _fewer_bins(record: Histogram) -> tuple[list[int], list[float]]:
    counts, edges = record.counts, record.edges
    starts = range(0, len(counts), math.ceil(len(counts) / _MAX_BINS))
    return np.add.reduceat(counts, starts).tolist(), [*(edges[i] for i in starts), edges[-1]]


def _config_of(config: dict[str, Any]) -> dict[str, Any]:
    """The config with keys that W&B keeps apart: it strips dashes, and `_wandb` is its own."""

    def fitted(key: str) -> str:
        cleaned = "_wandb_" if key == "_wandb" else key.strip("-")
        return key if key and cleaned == key else fitted_name(key, cleaned or "_", _MAX_KEY)

    return {fitted(key): value for key, value in config.items()}


# What is safely with W&B.


class _Handover(NamedTuple):
    """How many records and rows the client had been given at some time."""

    time: float
    records: int
    rows: int


class _Acknowledgements:
    """Counts the records that would outlive a kill. The client has no flush that would say.

    Offline, a record is safe in wandb-core's file. Online, it is safe on the server.
    """

    def __init__(self, wandb: Any, run: Any) -> None:
        self._wandb, self._run = wandb, run
        self.confirmed = 0
        self._waiting: deque[_Handover] = deque()
        self._rows_on_server = 0
        self._path, self._server = run.path, run.settings.base_url
        self._on_server: Any = None
        """The run in W&B's public API. Making it costs three requests."""
        self._asker = Background("wandb-acks")
        self._is_asking = False
        self._ask_at = monotonic() + _ASK_EVERY

    def update(self, written: int) -> None:
        """Bring `confirmed` up to date. `written` is how many records the client has been given."""
        run, waiting, now = self._run, self._waiting, monotonic()
        interval = run.settings.x_transaction_log_flush_interval
        run.status()  # wandb-core answers once it has read all that came before.
        if written > (waiting[-1].records if waiting else self.confirmed):
            waiting.append(_Handover(monotonic(), written, run.step))
        if run.offline:
            while interval and waiting and waiting[0].time < now - interval - _FILE_MARGIN:
                self.confirmed = waiting.popleft().records
            return
        while waiting and waiting[0].time < now - _SERVER_MARGIN:
            if waiting[0].rows > self._rows_on_server:
                break
            self.confirmed = waiting.popleft().records
        if waiting and now > self._ask_at and not self._is_asking:
            self._is_asking = True
            self._asker.submit(self._ask_server)

    def await_all(self, report_progress: Callable[[], None]) -> None:
        """At the end, wait a while for the server to show every row."""
        waiting, deadline, pause = self._waiting, monotonic() + _RECEIPT_SECONDS, 0.5
        while waiting and (monotonic() < deadline):
            report_progress()
            self._ask_server()
            while waiting and waiting[0].rows <= self._rows_on_server:
                self.confirmed = waiting.popleft().records
            if waiting:
                report_progress()
                sleep(pause)
                pause = min(2 * pause, 4.0)

    def _ask_server(self) -> None:
        # With no answer the records stay unconfirmed, which after a kill only doubles them.
        with suppress(Exception):
            if self._on_server is None:
                api = self._wandb.Api({"base_url": self._server}, timeout=_ASK_SECONDS)
                self._on_server = api.run(self._path)
            self._rows_on_server = self._on_server.lastHistoryStep + 1
        self._ask_at, self._is_asking = monotonic() + _ASK_EVERY, False


# Starting wandb-core, the client's child process, and keeping it until the runs are closed.


def _start_core() -> Any:
    """Import the client and start wandb-core. Returns the module."""
    wandb = load("wandb")
    # A worker forked just now would inherit a pipe that the start waits on.
    with importing:
        wandb.setup()
    _keep_core_until_runs_are_closed()
    return wandb


def _keep_core_until_runs_are_closed() -> None:
    """Have wandb-core outlast rllog's runs at exit.

    Exit handlers run last to first, so call this whenever the client may have added its own.
    """
    atexit.unregister(_put_off_teardown)
    atexit.register(_put_off_teardown, os.getpid())


@contextmanager
def _waiting_for_server() -> Iterator[None]:
    """Marks a call that may never return, so that the process does not wait for it to exit."""
    _pending_calls.add(call := object())
    try:
        yield
    finally:
        _pending_calls.discard(call)


def _put_off_teardown(pid: int) -> None:
    # The client's exit handler would stop wandb-core before rllog has closed a forgotten run, or
    # its workers have ended. No documented call can change that order.
    module = sys.modules.get("wandb.sdk.wandb_setup")
    session = getattr(module, "_singleton", None)
    if session is None or (connection := session._connection) is None:
        return
    teardown = connection.teardown

    def stop(exit_code: int) -> None:
        if not _pending_calls:
            with suppress(ConnectionError):  # It has died, which was reported then.
                teardown(exit_code)
            return
        # rllog has given up on a run, and the teardown would wait for it for ever. So finish only
        # the user's own. wandb-core ends with this process.
        load("wandb").finish(exit_code)
        session.finish_all_active_runs()

    def later(exit_code: int) -> None:
        if os.getpid() != pid:  # A forked child has no say over it.
            return
        if is_exiting():  # rllog was loaded after the client, so its runs are closed by now.
            stop(exit_code)
        else:
            Finalize(None, stop, (exit_code,), exitpriority=_AFTER_RLLOG)

    connection.teardown = later
