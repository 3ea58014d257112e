"""An rllog backend that keeps a run in one SQLite file."""

import io
import json
import sqlite3
from typing import Any

import numpy as np

import rllog


class SQLiteLogger(rllog.Logger):
    def __init__(self, exp_name: str, log_dir: str, filename: str = "run.sqlite") -> None:
        super().__init__(exp_name, log_dir)
        self.log_dir.mkdir(parents=True, exist_ok=True)
        self.path = self.log_dir / filename
        self.database = sqlite3.connect(self.path, isolation_level=None)
        self.database.execute("PRAGMA synchronous = OFF")
        self.database.execute("CREATE TABLE IF NOT EXISTS log (kind, name, step, value)")

    def log_scalar(self, name: str, value: float, step: int | None = None) -> None:
        self._insert("scalar", name, step, value)

    def log_video(self, name: str, video: Any, step: int | None = None, **kwargs: Any) -> None:
        self._insert("video", name, step, _packed(frames=video, fps=kwargs["fps"]))

    def log_hparams(self, cfg: dict[str, Any]) -> None:
        self._insert("hparams", None, None, json.dumps(cfg))

    def log_histogram(self, name: str, data: Any, step: int | None = None, **kwargs: Any) -> None:
        self._insert("histogram", name, step, _packed(values=data))

    def _insert(self, *row: Any) -> None:
        # If this raises, as when the database is locked, rllog tries again.
        self.database.execute("INSERT INTO log VALUES (?, ?, ?, ?)", row)


def _packed(**arrays: Any) -> bytes:
    buffer = io.BytesIO()
    np.savez_compressed(buffer, **arrays)
    return buffer.getvalue()
