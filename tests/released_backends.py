"""The backends that `released_0_2/positions` was sent to. Their positions go by their names."""

import json
from collections import Counter

from rllog import BatchLogger, Logger, Refused


def received(folder, backend):
    """The `[name, step]` of each point that a backend has, or `["hparams", None]` for a config."""
    path = folder / f"{backend}.jsonl"
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


def _append(logger, rows):
    with open(logger.log_dir / f"{type(logger).__name__}.jsonl", "a", newline="") as file:
        file.writelines(json.dumps(row) + "\n" for row in rows)


class Silent(BatchLogger):
    """Can neither say what it holds nor take points back, and refuses the name "bad"."""

    def __init__(self, exp_name, log_dir, project="lab"):
        super().__init__(exp_name, log_dir)
        self.destination = {"project": project}

    def write(self, records):
        (record,) = records
        if record.kind == "hparams":
            _append(self, [["hparams", None]])
        elif "bad" in record.names:
            raise Refused("no such name")
        else:
            _append(self, [[name, step] for name, step, _, _ in record])


class Counting(Silent):
    """Says what it holds, which is less than it was sent."""

    def position(self):
        rows = received(self.log_dir, "Counting")
        return Counter(("scalar", name) for name, _ in rows if name != "hparams")


class Plain(Logger):
    """Has only the four methods."""

    def log_scalar(self, name, value, step=None):
        _append(self, [[name, step]])

    def log_hparams(self, cfg):
        _append(self, [["hparams", None]])

    def log_video(self, name, video, step=None, **kwargs):
        raise NotImplementedError

    def log_histogram(self, name, data, step=None, **kwargs):
        raise NotImplementedError
