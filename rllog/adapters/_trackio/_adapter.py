"""Records to a Trackio project."""

import hashlib
import json
import os
import re
import time
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

from ..._backend import BatchLogger, Refused, RunInfo
from ..._support.process import load
from ...records import Histogram, Hparams, Image, Record, Scalars, Text, Video
from .._encoding import encoding_of
from .._trackers import check_flag, check_installed, check_text, fitted_name
from . import _address, _rows
from ._places import Folder, Server
from ._rows import Row

_MOST_WAITING = 1000  # Rows.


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
        check_installed("trackio", "trackio")
        self._project = check_text("trackio", "project", project) or "rllog"
        self._group = check_text("trackio", "group", group)
        self._users_run: Any = None
        check_flag("trackio", "attach", attach)
        if attach:
            self._users_run, self._address = _address.users_run()
            self._project = self._users_run.project
            run_id, run_name = self._users_run.id, self._users_run.name
        else:
            self._address = _address.resolve(
                os.fspath(directory) if directory else None,
                check_text("trackio", "server_url", server_url),
                check_text("trackio", "space_id", space_id),
            )
        self._id = check_text("trackio", "run_id", run_id) or ""
        self._name = check_text("trackio", "run_name", run_name) or ""
        if bool(self._id) != bool(self._name):
            raise ValueError("trackio: pass both run_id and run_name, or neither.")
        self._is_guest = bool(self._id)
        others_run = {"run_id": self._id, "run_name": self._name}
        self.destination = {
            self._address.option: self._address.value,
            "project": self._project,
            # The group is part of the config, which `rllog sync` may have to send.
            **(others_run if self._is_guest else {"group": self._group}),
        }
        self._waiting: list[Row] = []
        self._waiting_records = 0
        self._lacks_its_past = False
        self._own_run: Any = None

    def open(self, run: RunInfo) -> None:
        load("trackio.sqlite_storage").SQLiteStorage.validate_project_name(self._project)
        self.report_progress()
        address = self._address
        self._place = (
            Folder(Path(address.value), self._project)
            if address.option == "directory"
            else Server(address.value, address.write_token, self._project)
        )
        if self._is_guest:
            return
        self._id, self._name = run.id, run.name
        self._lacks_its_past = run.resumed and self._place.lacks(run.id)
        if self._lacks_its_past or not run.resumed:
            self._send_config({"_Group": self._group}, time.time())

    def position(self) -> Mapping[tuple[str, str], int] | None:
        # Counting would mean reading every row. But a new database must be given the whole run.
        return {} if self._lacks_its_past else None

    def prepare(self, record: Record) -> Callable[[], object] | None:
        return encoding_of(record)

    def write(self, records: Sequence[Record]) -> None:
        for record in records:
            if isinstance(record, Scalars):
                self._add(_rows.of_scalars(record), len(record))
            elif isinstance(record, Hparams):
                self._write_config(record)
            elif isinstance(record, Histogram):
                self._send([_rows.of_histogram(record)])
            elif isinstance(record, Text) and record.markdown:
                self._send([_rows.of_markdown(record)])
            elif isinstance(record, Text):
                self._write_text(record)
            elif isinstance(record, Video | Image):
                self._write_file(record, record.kind, *record.as_file())
            self._lacks_its_past = False

    def flush(self) -> None:
        try:
            self._send(self._waiting)
        except Refused as refusal:
            if not refusal.final:
                refusal.count, self._waiting, self._waiting_records = self._waiting_records, [], 0
            raise
        self._waiting, self._waiting_records = [], 0

    def finish(self, status: str) -> None:
        if self._own_run:  # Trackio has no status.
            self._own_run.finish()

    def _create_experiment(self) -> Any:
        if self._users_run:
            return self._users_run
        self._own_run = load("trackio").Run(
            project=self._project,
            client=None,
            name=self._name,
            run_id=self._id,
            **self._place.run_options(),
        )
        self._own_run.config.clear()  # Else its first row replaces ours with the command line.
        return self._own_run

    def _add(self, rows: list[Row], count: int) -> None:
        """Each write opens the database or makes a file, so a few rows wait for the next flush."""
        if len(self._waiting) + len(rows) < _MOST_WAITING:
            self._waiting += rows
            self._waiting_records += count
        else:
            self._send(self._waiting + rows)
            self._waiting, self._waiting_records = [], 0

    def _write_config(self, record: Hparams) -> None:
        config = _rows.visible_config(record.config)
        if self._users_run:
            self._users_run.config.update(config)  # Its own first row may be still to come.
            merged = load("trackio.utils").to_json_safe(self._users_run.config)
            self._send_config(merged, record.wall_time)
        elif self._is_guest:  # A config would replace the one that the run's owner gave it.
            text = json.dumps(record.config, indent=2, ensure_ascii=False)
            self._write_text(Text("hparams", 0, record.wall_time, text))
        else:
            self._send_config({**config, "_Group": self._group}, record.wall_time)

    def _send_config(self, config: dict[str, Any], wall_time: float) -> None:
        # A config can only come with a row. This one is empty, and is stored only once.
        self._place.send([{**self._entry(Row(0, wall_time, {}, "config")), "config": config}])

    def _write_text(self, record: Text) -> None:
        self._write_file(record, "html", _rows.as_page(record.text), "html")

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
        self._place.put_file(path, data)
        value = {"_type": f"trackio.{shown_as}", "file_path": path.as_posix(), "caption": None}
        self._send([_rows.row(record.step, record.wall_time, {_rows.key(record.name): value})])

    def _send(self, rows: list[Row]) -> None:
        """Safe to repeat, thanks to the rows' ids."""
        if rows:
            self._place.send(list(map(self._entry, rows)))

    def _entry(self, row: Row) -> dict[str, Any]:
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
