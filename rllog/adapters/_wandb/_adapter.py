"""The `wandb` adapter."""

import os
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from typing import Any

from ..._backend import BatchLogger, Refused, RunInfo
from ..._support.process import importing, load
from ...records import Histogram, Hparams, Image, Record, Scalars, Text, Video
from .._buffering import Waiter, holding_exit, trouble_with
from .._encoding import encoding_of
from .._trackers import check_address, check_flag, check_installed, check_tags, check_text
from . import _rows, _service
from ._receipts import FILE_INTERVAL, Receipts
from ._settings import ONLY_WHAT_WAS_LOGGED, users_setting

_HOSTED = "https://api.wandb.ai"
_OR_OFFLINE = "To log to files for now, pass offline=True."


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
        check_installed("wandb", "wandb")
        check_flag("wandb", "offline", offline)
        check_flag("wandb", "attach", attach)
        self._group, self._tags = check_text("wandb", "group", group), check_tags("wandb", tags)
        self._attached = bool(attach)
        self._run: Any = None
        mode = users_setting("mode")
        if attach:
            if any((project, entity, group, tags, base_url, run_id, offline is not None)):
                raise ValueError("wandb: with attach=True, give other options to wandb.init.")
            self._run = _users_run()
            own = self._run.settings
            project, entity, base_url, run_id = own.project, own.entity, own.base_url, own.run_id
            mode = own.mode
        elif run_id is None and users_setting("sweep_id"):  # There W&B insists on its own.
            run_id = users_setting("run_id")
        self._offline = mode in ("offline", "dryrun") if offline is None else bool(offline)
        self._disabled = mode == "disabled"
        self.catches_up = not self._disabled  # So no position says that W&B has these records.
        base_url = check_text("wandb", "base_url", base_url) or users_setting("base_url")
        place = {
            "project": check_text("wandb", "project", project) or users_setting("project"),
            "entity": check_text("wandb", "entity", entity) or users_setting("entity"),
            "base_url": check_address("wandb", "base_url", base_url),
            "run_id": check_text("wandb", "run_id", run_id),
        }
        self._server = place["base_url"] or _HOSTED
        if not self._offline:  # An offline run may yet go to the server of the one who syncs it.
            place["base_url"] = self._server
        labels = {"group": self._group, "tags": self._tags}
        given = {option: value for option, value in {**place, **labels}.items() if value}
        self.destination = {"project": "rllog", **given, "offline": self._offline}
        self._check_limits()
        self._waiter: Waiter | None = None
        self._wandb: Any = None
        self._columns = set[str]()
        self._kinds_seen = set[str]()
        self._written = self._confirmed = 0
        self._receipts: Receipts | None = None
        _service.keep_until_runs_are_closed()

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
            # On the server, the user's rows can't be told from ours by their number.
            self._receipts = Receipts(self._wandb, self._run) if self._offline else None
            return
        self._waiter = waiter = self._waiter or Waiter("wandb", self.report_progress)
        try:
            if not self._wandb:  # In an outage this is called again, which is no progress.
                with holding_exit():
                    self._wandb = waiter.start_client(_service.start)
            if not (self._offline or self._disabled):
                self._check_server()
            self._run = self._init(run)
        except BaseException:
            waiter.stop()
            self._waiter = None
            raise
        self._receipts = None if self._disabled else Receipts(self._wandb, self._run)

    def _check_server(self) -> None:
        # `wandb.init` would prompt for a key. `wandb.login(prompt=False)` rewrites the user's
        # settings file, and says False whenever they have a run open.
        authenticate = load("wandb.sdk.lib.wbauth").authenticate_session
        if not authenticate(host=self._server, source="rllog", prompt=False):
            raise Refused(
                f"W&B has no API key for {self._server}. Run `wandb login` or set WANDB_API_KEY, "
                f"and then `rllog sync` sends the run. {_OR_OFFLINE}",
                final=True,
            )
        if (server := self._server_to_watch()) and (trouble := trouble_with(server)):
            raise self._out_of_reach(trouble)

    def _server_to_watch(self) -> str | None:
        has_own_proxy = users_setting("http_proxy") or users_setting("https_proxy")
        return None if self._offline or self._disabled or has_own_proxy else self._server

    def _out_of_reach(self, why: object) -> ConnectionError:
        return ConnectionError(
            f"W&B can't be reached at {self._server} ({why}). Check the network, and base_url or "
            f"WANDB_BASE_URL. {_OR_OFFLINE}"
        )

    def _init(self, run: RunInfo) -> Any:
        wandb, place = self._wandb, self.destination
        run.folder.mkdir(parents=True, exist_ok=True)
        settings = wandb.Settings(
            **ONLY_WHAT_WAS_LOGGED,
            base_url=self._server,
            quiet=True,
            symlink=False,
            use_dot_wandb=True,  # Readers of runs skip hidden folders.
            x_transaction_log_flush_interval=FILE_INTERVAL,
        )
        try:
            with self._core_alive(), _service.waiting_for_server():
                return wandb.init(
                    id=place.get("run_id", run.id),
                    name=None if "run_id" in place else users_setting("name") or run.name,
                    project=place["project"],
                    entity=place.get("entity"),
                    group=self._group,
                    tags=self._tags or None,
                    dir=run.folder,
                    mode="disabled" if self._disabled else "offline" if self._offline else "online",
                    resume="allow",
                    reinit="create_new",
                    settings=settings,
                )
        except wandb.errors.CommError as error:
            # The client has one class for an outage and for a refusal.
            if re.search("timed out|timeout|deadline", str(error), re.IGNORECASE):
                raise self._out_of_reach(error) from None
            raise Refused(
                f"W&B refused the run: {error} Check the key (`wandb login --verify`), the entity "
                f"and the project, and then `rllog sync` sends the run.",
                final=True,
            ) from None

    def prepare(self, record: Record) -> Callable[[], object] | None:
        return encoding_of(record)

    def write(self, records: Sequence[Record]) -> None:
        with self._core_alive():
            for record in records:
                try:
                    self._check_not_finished()
                    self._write(record)
                except self._wandb.errors.UsageError:
                    self._check_not_finished()
                    raise
                self._written += len(record) if isinstance(record, Scalars) else 1

    def _write(self, record: Record) -> None:
        if isinstance(record, Scalars):
            for row in _rows.scalar_rows(record):
                self._log(row)
        elif isinstance(record, Hparams):
            self._run.config.update(_rows.config_of(record.config), allow_val_change=True)
        elif isinstance(record, Histogram | Image | Text | Video):
            # The first of a kind has the client import more, and a fork must wait for that.
            guard = nullcontext() if record.kind in self._kinds_seen else importing
            with _rows.media_row(self._wandb, record) as row, guard:
                self._log(row)
            self._kinds_seen.add(record.kind)

    def _log(self, row: _rows.Row) -> None:
        for key in row.keys() - self._columns - {_rows.STEP, _rows.TIME}:
            self._run.define_metric(key, step_metric=_rows.STEP, step_sync=False)
            self._columns.add(key)
        # With `step=`, all names would share one counter, and W&B would drop what lies below it.
        self._run.log(row)
        self.report_progress()  # On a busy machine, a block of rows takes many seconds.

    def flush(self) -> None:
        self.flush_when_idle = False
        if self._receipts and self.unconfirmed() and not self._user_has_finished():
            with self._core_alive(), suppress(self._wandb.errors.UsageError):  # Finished just now.
                self._receipts.update(self._written)
            self._confirmed = self._receipts.confirmed
            self.flush_when_idle = self.unconfirmed() > 0

    def unconfirmed(self) -> int:
        return self._written - self._confirmed

    def finish(self, status: str) -> None:
        if self._waiter:
            try:
                with self._core_alive(), _service.waiting_for_server():
                    self._waiter.upload(
                        lambda: self._run.finish(exit_code=int(status == "failed")),
                        self._server_to_watch(),
                    )
            finally:
                self._waiter.stop()
        self._confirmed = self._written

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
    def _core_alive(self) -> Iterator[None]:
        """The client's errors for a dead wandb-core look like an outage, but it never heals."""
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
