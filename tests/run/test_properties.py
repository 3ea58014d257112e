import json
import math
import re
import tempfile

import numpy as np
from helpers import csv_rows, csv_scalars, event_scalars, events, read_json
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, precondition, rule
from tensorboard.compat.proto.event_pb2 import Event

import rllog
from rllog._tfevents.framing import frame
from rllog.testing import MemoryLogger

# Hypothesis also draws strings from the source of loaded modules. These are not meant to come back
# as they went in: secrets are masked, and TensorBoard's own tags and suffixes are reserved.
NOT_VERBATIM = re.compile(
    r"(passw(or)?d|secret|api.?key|(secret|access).key|(access|auth|api|hf).token| \(scalar\))\Z"
    r"|://.*:.*@|^_hparams_/",
    re.IGNORECASE,
)
characters = st.characters(codec="utf-8") | st.sampled_from("'\"=,;\r\n\t\0 ")
names = st.text(characters, min_size=1, max_size=200).filter(lambda s: not NOT_VERBATIM.search(s))
steps = st.integers(-(2**63) + 1, 2**63 - 1) | st.integers(0, 3)
leaves = (
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats(allow_nan=False, allow_infinity=False)
    | names
)
configs = st.dictionaries(
    names,
    st.recursive(
        leaves, lambda inner: st.lists(inner) | st.dictionaries(names, inner), max_leaves=8
    ),
)


@settings(max_examples=80)
@given(st.lists(st.tuples(names, st.floats(), steps), min_size=1, max_size=30), st.integers(1, 20))
def test_scalars_round_trip(points, repeats):
    with tempfile.TemporaryDirectory() as folder:
        with rllog.set_adapter("tensorboard", "run", log_dir=folder) as run:
            for point in points * repeats:
                run.log_scalar(*point)
        stored, rounded = rllog.read_run(run.log_dir), event_scalars(run.log_dir)
        assert stored.names == sorted(rounded) == sorted({name for name, _, _ in points})
        for name in stored.names:
            values, logged_steps = zip(*(p[1:] for p in points * repeats if p[0] == name))
            assert (
                stored.scalars(name).steps.tolist()
                == [s for s, _ in rounded[name]]
                == [*logged_steps]
            )
            assert list(map(repr, stored.scalars(name).values.tolist())) == list(map(repr, values))
            with np.errstate(over="ignore"):
                assert np.array_equal(
                    [v for _, v in rounded[name]], np.float32(values), equal_nan=True
                )
        assert all(
            math.isfinite(event.wall_time) and event.wall_time > 1e9
            for event in events(run.log_dir)
        )


@settings(max_examples=40)
@given(st.lists(st.tuples(names, st.floats(width=32), steps), min_size=1, max_size=4))
def test_the_event_reader_agrees_with_the_protos(points):
    with tempfile.TemporaryDirectory() as folder:
        with open(f"{folder}/events.out.tfevents.1", "wb") as file:
            for name, value, step in points:
                summary = {"value": [{"tag": name, "simple_value": value}]}
                payload = Event(wall_time=1.5, step=step, summary=summary).SerializeToString()
                file.write(250 * frame(payload))
        stored = rllog.read_run(folder)
        found = {
            name: [*zip(*(c.tolist() for c in stored.scalars(name)[:2]))] for name in stored.names
        }
        assert repr(found) == repr(dict(sorted(event_scalars(folder).items())))
        assert {*stored.scalars(points[0][0]).wall_times} == {1.5}


@settings(max_examples=40)
@given(configs)
def test_configs_round_trip(config):
    with tempfile.TemporaryDirectory() as folder:
        with rllog.set_adapter("tensorboard", "run", log_dir=folder) as run:
            run.log_hparams(config)
        assert read_json(run.log_dir, "hparams.json") == config
        assert rllog.read_run(next(run.log_dir.glob("*tfevents*"))).hparams == config


class Resuming(RuleBasedStateMachine):
    """A run against a model that is a dict of lists."""

    def __init__(self):
        super().__init__()
        self.folder, self.memory = tempfile.TemporaryDirectory(), MemoryLogger()
        self.model, self.checkpoints, self.logged = {}, [], 0
        self.open()

    def open(self):
        adapters = ["tensorboard", self.memory]
        self.run = rllog.set_adapter(adapters, "run", log_dir=self.folder.name, resume=True)

    @rule(
        name=st.sampled_from(["a", "=b", 'c"\n']),
        gap=st.none() | st.integers(0, 9),
        n=st.integers(1, 3),
    )
    def log(self, name, gap, n):
        points = self.model.setdefault(name, [])
        for _ in range(n):
            self.logged += 1
            step = max((points[-1][0] if points else -1) + (1 if gap is None else gap), 0)
            points.append((step, self.logged))
            self.run.log_scalar(name, self.logged, None if gap is None else step)

    @rule()
    def checkpoint(self):
        state = json.dumps(self.run.state_dict())
        self.checkpoints.append((state, {name: [*points] for name, points in self.model.items()}))

    @rule()
    def reopen(self):
        self.run.close()
        self.open()

    @precondition(lambda self: self.checkpoints)
    @rule(index=st.integers(0, 9))
    def restore(self, index):
        del self.checkpoints[index + 1 :]
        state, model = self.checkpoints[-1]
        self.run.load_state_dict(json.loads(state))
        self.model = {name: [*points] for name, points in model.items()}
        self.agree()

    @rule(step=st.integers(-1, 20))
    def rewind(self, step):
        self.run.rewind(step)
        kept = {name: [p for p in points if p[0] <= step] for name, points in self.model.items()}
        self.model = {name: points for name, points in kept.items() if points}
        self.checkpoints = [
            (state, model)
            for state, model in self.checkpoints
            if all(points[-1][0] <= step for points in model.values())
        ]
        self.agree()

    def agree(self):
        self.run.flush()
        folder = self.run.log_dir
        assert csv_scalars(folder) == event_scalars(folder) == self.memory.scalars == self.model
        rows = [row for path in folder.rglob("scalars.csv") for row in csv_rows(path.parent)]
        assert sorted(float(row["value"]) for row in rows) == list(range(1, self.logged + 1))

    def teardown(self):
        self.agree()
        self.run.close()
        self.folder.cleanup()


TestResuming = Resuming.TestCase
TestResuming.settings = settings(max_examples=30, stateful_step_count=20)
