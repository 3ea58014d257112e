"""Outages, refusals, kills, rewinds, attempts without the backend and syncs, in any order."""

import itertools
import random
import shutil
from collections import Counter
from contextlib import suppress
from pathlib import Path

import pytest
from helpers import FourMethods, csv_scalars

import rllog
from rllog._registry import Choice
from rllog.cli._sending import Syncer


class DriverError(Exception):
    """As a database's driver raises it: no OSError."""


class Server:
    """Has the rows `(name, step, value)` of one run. It refuses negative values."""

    def __init__(self):
        self.rows, self.error, self.fails_after_rewind = [], None, False

    def reach(self):
        if self.error:
            raise self.error("down")
        return self.rows

    def add(self, rows):
        self.reach()
        check(rows)
        self.rows += rows

    def keep(self, rows):
        self.rows = rows
        if self.fails_after_rewind:
            self.error, self.fails_after_rewind = DriverError, False


def check(rows):
    if any(value < 0 for _, _, value in rows):
        raise rllog.Refused("Negative.")
    return rows


class ByStep:
    def rewind(self, step):
        self.server.keep([row for row in self.server.reach() if row[1] <= step])


class Counts:
    def position(self):
        return Counter(("scalar", name) for name, _, _ in self.server.reach())


class Batch(rllog.BatchLogger):
    def write(self, records):
        self.server.add([point[:3] for block in records for point in block])


class ByCount(Batch):
    def keep_first(self, counts):
        left, kept = Counter(counts), []
        for row in self.server.reach():
            left["scalar", row[0]] -= 1
            kept += [row] * (left["scalar", row[0]] >= 0)
        self.server.keep(kept)
        return True


class CountsByCount(Counts, ByCount):
    pass


class CountsByStep(Counts, ByStep, Batch):
    pass


class AppendOnly(Counts, Batch):
    pass


class Buffering(ByStep, rllog.BatchLogger):
    buffer = ()

    def write(self, records):
        self.buffer = [*self.buffer, *check([point[:3] for block in records for point in block])]

    def flush(self):
        if self.buffer:
            self.server.add(self.buffer)
        self.buffer = ()


class Four(ByStep, FourMethods):
    def log_scalar(self, name, value, step=None):
        self.server.add([(name, step, value)])


class Model:
    def __init__(self, backend, seed):
        self.dice, self.values, self.states = random.Random(seed), itertools.count(1), []
        self.server = backend.server = Server()
        self.is_after_kill = False
        rllog.register_adapter("db", backend)
        self.open("db")
        self.run.flush()

    def open(self, adapter):
        self.run = rllog.set_adapter(adapter, "run", resume=True)

    def log(self):
        values = [next(self.values) for _ in range(self.dice.randint(1, 20))]
        values = [-value if self.dice.random() < 0.03 else value for value in values]
        self.run.log_series(
            self.dice.choice("abc"), values, [self.dice.choice([1, 9])] * len(values)
        )

    def outage(self):
        self.server.error = None if self.server.error else self.dice.choice([OSError, DriverError])

    def mark(self):
        self.states.append(self.run.state_dict())

    def rewind(self):
        self.server.fails_after_rewind = self.dice.random() < 0.3
        if self.states and self.dice.random() < 0.6:
            del self.states[self.dice.randrange(len(self.states)) + 1 :]
            self.run.load_state_dict(self.states[-1])
        else:
            self.states = []
            self.run.rewind(self.dice.randrange(-1, 150))

    def settle(self):
        self.run.state_dict()
        lanes = self.run._owner.fanout.lanes
        self.run._owner.pump.settle(lanes, None, until=lambda lane: lane.error)
        return lanes

    def close(self):
        lanes = self.settle()
        self.run.close(timeout=0.3 if any(lane.error for lane in lanes) else None)
        assert all(lane.finished.wait(30) for lane in lanes)
        self.server.fails_after_rewind = False

    def restart(self):
        self.close()
        self.check_report()
        if self.dice.random() < 0.4:
            self.sync()
        self.open(self.dice.choice(["db", "db", "csv"]))

    def kill(self):
        """The folder stays as it is at one moment, though the backend gets a little more."""
        self.settle()
        while not Path("whole").exists():
            shutil.rmtree("snapshot", ignore_errors=True)
            with suppress(shutil.Error):  # A position was being replaced.
                Path(shutil.copytree("logs", "snapshot")).rename("whole")
        self.log()
        self.close()
        shutil.rmtree("logs")
        Path("whole").rename("logs")
        self.is_after_kill = True
        self.open(self.dice.choice(["db", "csv"]))

    def stored(self):
        series = csv_scalars("logs/run").items()
        return [(name, *point) for name, points in series for point in points]

    def check_report(self):
        (told,) = rllog.read_run("logs/run").info["backends"]
        missing = set(self.stored()) - set(self.server.rows)
        if not self.is_after_kill:
            assert told["lacks"] + told["refused"] == len(missing)
        return told

    def sync(self):
        self.server.error, self.is_after_kill = None, False
        syncer = Syncer(Path("logs"), None, Choice.named)
        syncer._sync_all(watch=False)
        takeable = [row for row in self.stored() if row[2] > 0]
        assert sorted(self.server.rows, key=lambda row: row[0]) == sorted(takeable)
        told = self.check_report()
        assert (told["lacks"], told["rewinds"], syncer.failed) == (0, 0, told["refused"] > 0)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("backend", [Four, Buffering, ByCount, CountsByCount, CountsByStep])
def test_the_reported_lack_is_exact_and_a_last_sync_makes_the_backend_equal_the_store(
    backend, seed
):
    model = Model(backend, f"{backend.__name__} {seed}")
    actions = [model.log] * 5 + [model.outage, model.mark, model.rewind, model.restart] * 2
    for _ in range(40):
        model.dice.choice([*actions, model.kill])()
    model.close()
    model.check_report()
    model.sync()


@pytest.mark.parametrize(
    ("saved_at", "stored", "episode_length"),
    [(18, 18, 1), (18, 18, 4), (5, 18, 1), (5, 18, 4), (5, 16, 1)],
)
def test_a_backend_that_counts_and_cannot_rewind_gets_each_step_once(
    saved_at, stored, episode_length
):
    server = AppendOnly.server = Server()

    def attempt(steps, state, position_at, is_down_after=False):
        """As after a kill, the position stays as it was at one step."""
        server.error, run = None, rllog.set_adapter(AppendOnly, "run", resume=True)
        if state:
            run.load_state_dict(state)
        for step in steps:
            run.log_scalar("a", 1, step)
            run.flush(0 if server.error else None)
            state = run.state_dict() if step == 10 else state
            if step == position_at:
                (path,) = Path("logs/run").glob(".rllog/position-*.json")
                position, server.error = path.read_bytes(), OSError if is_down_after else None
        lanes = run._owner.fanout.lanes
        run.state_dict()
        run.close(0.3 if server.error else None)
        assert all(lane.finished.wait(30) for lane in lanes)
        path.write_bytes(position)
        return state

    state = attempt(range(1, stored + 1), None, saved_at)
    server.rows += [("a", step, 1) for step in range(stored + 1, 19)]  # The kill took these.
    again = range(10 + episode_length, 31, episode_length)
    attempt(again, state, 26, is_down_after=True)
    attempt(range(31, 36), None, 35)
    later = [step for step in again if step > 18]
    assert [step for _, step, _ in server.rows] == [*range(1, 19), *later, *range(31, 36)]


@pytest.mark.parametrize("has_store", [(False, True, True), (True, False, True)])
def test_what_a_backend_got_from_an_attempt_without_a_store_is_no_repeat(has_store):
    server = AppendOnly.server = Server()
    for step, csv_copy in enumerate(has_store):
        with rllog.set_adapter(AppendOnly, "run", resume=True, csv_copy=csv_copy) as run:
            run.log_scalar("a", 1, step)
    assert [step for _, step, _ in server.rows] == [0, 1, 2]
