"""Reading back what W&B's client writes offline."""

import json
import os
import sys
from pathlib import Path

import pytest

from rllog.adapters._wandb import key_of

BLOCK, HEADER = 32768, 7


def messages(file):
    """A .wandb file is a LevelDB log: blocks of chunks, each with a checksum, length and type."""
    from wandb.proto.wandb_internal_pb2 import Record

    data, parts = file.read_bytes(), []
    for start in range(0, len(data), BLOCK):
        block = data[start : start + BLOCK][0 if start else HEADER :]
        while len(block) >= HEADER:
            length, kind = int.from_bytes(block[4:6], "little"), block[6]
            chunk, block = block[HEADER : HEADER + length], block[HEADER + length :]
            if len(chunk) < length:
                return
            parts.append(chunk)
            if kind in (1, 4):
                yield Record.FromString(b"".join(parts))
                parts = []


def as_dict(items):
    found = {}
    for item in items:
        keys, place = list(item.nested_key) or [item.key], found
        for key in keys[:-1]:
            place = place.setdefault(key, {})
        place[keys[-1]] = json.loads(item.value_json)
    return found


class WandbFiles:
    """All that W&B has in or below a folder, in the order of writing."""

    def __init__(self, folder):
        self.files = sorted(Path(folder).rglob("run-*.wandb"), key=os.path.getmtime)
        self.messages = [message for file in self.files for message in messages(file)]
        self.rows = [as_dict(history.item) for history in self.of("history")]
        self.ids = {run.run_id for run in self.of("run")}

    def of(self, field):
        return [getattr(m, field) for m in self.messages if m.HasField(field)]

    def points(self, name, kind="scalar", axis="step"):
        key = key_of(kind, name)
        return [(row[axis], row[key]) for row in self.rows if key in row]

    @property
    def config(self):
        config = as_dict(item for change in self.of("config") for item in change.update)
        return {key: value for key, value in config.items() if key != "_wandb"}

    @property
    def statuses(self):
        return ["failed" if end.exit_code else "finished" for end in self.of("exit")]

    @property
    def everything(self):
        """All that `wandb sync` would upload."""
        files = (path for file in self.files for path in (file.parent / "files").rglob("*"))
        uploads = [path.read_bytes() for path in files if path.is_file()]
        return b"".join([*(m.SerializeToString() for m in self.messages), *uploads])

    def media(self, name, kind):
        ((_, value),) = self.points(name, kind)
        return (self.files[0].parent / "files" / value["path"]).read_bytes()


def without_our_service(**settings):
    """An environment in which a script starts a wandb-core of its own."""
    return {**{k: v for k, v in os.environ.items() if k != "WANDB_SERVICE"}, **settings}


@pytest.fixture(scope="module", autouse=True)
def no_client_left_behind():
    hooks = sys.exit, sys.excepthook
    yield
    if wandb := sys.modules.get("wandb"):
        wandb.teardown()
    sys.exit, sys.excepthook = hooks
