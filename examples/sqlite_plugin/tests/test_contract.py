import json
import sqlite3
from contextlib import closing

from rllog.testing import LoggerContract


def rows(logger, kind, name):
    query = "SELECT step, value FROM log WHERE kind = ? AND name IS ? ORDER BY rowid"
    with closing(sqlite3.connect(logger.path)) as database:
        return database.execute(query, (kind, name)).fetchall()


class TestSQLite(LoggerContract):
    adapter = "sqlite"

    def read_scalars(self, logger, name):
        return rows(logger, "scalar", name)

    def read_hparams(self, logger):
        return json.loads(rows(logger, "hparams", None)[-1][1])

    def read_last_step(self, logger, kind, name):
        return rows(logger, kind, name)[-1][0]
