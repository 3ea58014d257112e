"""A record is delivered, refused or still owed, and every report says which."""

import shutil
import threading
import time
from pathlib import Path

import pytest
from helpers import Batches, FourMethods, both_scalars, csv_scalars, python, read_json, wait_until

import rllog
from rllog._registry import Choice
from rllog._run.sync import Sync
from rllog._store.positions import PositionTaken


class DriverError(Exception):
    pass


@pytest.fixture(autouse=True)
def quick_suspicion(monkeypatch):
    monkeypatch.setattr("rllog._delivery.sender._SUSPECT_AFTER", 0.1)


def command(*arguments, status=0):
    return python("-c", "import rllog.cli; rllog.cli.main()", *arguments, status=status)


def rising(steps):
    return [(step, step) for step in steps]


def test_a_connection_that_a_restart_has_broken_is_opened_again_and_nothing_doubles():
    rows, server = [], {"starts": 0}

    class Database(rllog.BatchLogger):
        def open(self, run):
            self.connected_to = server["starts"]

        def reach(self):
            if self.connected_to != server["starts"]:
                raise DriverError("the connection is closed")
            return rows

        def write(self, records):
            self.reach().extend(records[0].steps.tolist())
            if len(rows) == 20:  # Committed, but never answered.
                server["starts"] += 1
                self.reach()

        def position(self):
            return {("scalar", "a"): len(self.reach())}

    with rllog.set_adapter(Database, "run") as run:
        for _ in range(3):
            run.log_series("a", range(10))
            run.flush()
    assert (rows, server["starts"], read_json(run.log_dir)["lost"]) == ([*range(30)], 1, {})


@pytest.mark.parametrize("from_store", [False, True])
@pytest.mark.parametrize("error", [DriverError, OSError])
def test_records_that_always_fail_are_refused_once_later_ones_get_through(error, from_store):
    class Choking(Batches):
        def write(self, records):
            if {5, 6, 7}.intersection(records[0].steps.tolist()):
                raise error
            super().write(records)

    with rllog.set_adapter("csv" if from_store else Choking, "run") as run:
        run.log_series("a", range(20))
        backend = run.adapters.get("Choking")
    if from_store:
        with rllog.set_adapter(Choking, "run", resume=True) as run:
            backend = run.adapters["Choking"]
    assert backend.points == {"a": rising([*range(5), *range(8, 20)])}
    (told,) = rllog.read_run(run.log_dir).info["backends"]
    assert (told["lacks"], told["refused"]) == (0, 3)


def test_a_config_that_always_fails_holds_up_no_scalar():
    class NoConfig(FourMethods):
        def log_hparams(self, cfg):
            raise DriverError

    with rllog.set_adapter(NoConfig, "run") as run:
        run.log_hparams({"lr": 1})
        run.log_series("a", range(3))
        calls = run.adapters["NoConfig"].calls
    assert ([call[3] for call in calls], read_json(run.log_dir)["lost"]) == (
        [0, 1, 2],
        {"NoConfig": 1},
    )


def test_a_long_outage_refuses_nothing_and_doubles_nothing():
    failures = []

    class Down(Batches):
        def write(self, records):
            if len(failures) < 12:
                failures.append(records)
                raise DriverError
            super().write(records)

    with rllog.set_adapter(Down, "run") as run:
        run.log_series("a", range(4))
        run.log_series("b", range(2))
        backend = run.adapters["Down"]
    assert {name: sorted(points) for name, points in backend.points.items()} == csv_scalars(
        "logs/run"
    )
    assert read_json(run.log_dir)["lost"] == {}


@pytest.mark.parametrize(
    ("error", "line"),
    [(DriverError, "db lacks 37 records"), (rllog.Refused, "db refused 37 records")],
)
def test_show_and_lost_agree(error, line):
    class Failing(rllog.BatchLogger):
        def write(self, records):
            raise error("no")

    rllog.register_adapter("db", Failing)
    run = rllog.set_adapter("db", "run")
    run.log_series("a", range(37))
    run.state_dict()
    run.close(timeout=1)
    shown = command("show", "logs/run").stdout
    assert read_json(run.log_dir)["lost"] == {"db": 37}
    assert line in shown and "up to date" not in shown


def test_a_refill_that_is_cut_short_is_owed():
    class Dropping(Batches):
        def open(self, run):
            self.points = held

        def rewind(self, step):
            for points in held.values():
                points[:] = [point for point in points if point[0] <= step]
            self.down = True

    held = {}
    run = rllog.set_adapter(Dropping, "run")
    run.log_series("updates", range(100))
    run.log_series("episodes", [0])
    state = run.state_dict()
    run.log_series("episodes", [1])
    run.flush()
    run.load_state_dict(state)
    run.close(timeout=1)
    assert read_json(run.log_dir)["lost"] == {"Dropping": 99}
    assert rllog.read_run(run.log_dir).info["backends"][0]["lacks"] == 99
    rllog.set_adapter(Dropping, "run", resume=True).close()
    assert held == csv_scalars(run.log_dir)


def test_a_backend_that_was_ahead_at_a_kill_is_mended_after_an_attempt_without_it():
    with rllog.set_adapter("tensorboard", "run") as run:
        run.log_scalar("a", 0)
        run.flush()
        table = Path("logs/run/scalars.csv").read_bytes()
        run.log_series("a", [-1] * 3)
        run.flush()
        shutil.copytree("logs", "killed")
    Path("killed/run/scalars.csv").write_bytes(table)
    with rllog.set_adapter("csv", "run", log_dir="killed", resume=True) as run:
        run.log_series("a", range(1, 6))
    rllog.set_adapter("tensorboard", "run", log_dir="killed", resume=True).close()
    assert both_scalars("killed/run") == {"a": rising(range(6))}


@pytest.mark.parametrize("adapter", ["tensorboard", "plain"])
def test_sync_hands_a_backend_over_to_a_job(adapter, warned):
    class Plain(FourMethods):
        def log_scalar(self, name, value, step=None):
            steps.append(step)

    steps = []
    rllog.register_adapter("plain", Plain)
    with rllog.set_adapter("csv", "run") as run:
        run.log_series("a", range(3))
    sync = Sync(Choice.named(adapter), run.log_dir, "run")
    sync.send()  # As with --watch, it keeps the backend.
    with rllog.set_adapter(adapter, "run", resume=True) as run:
        run.log_series("a", range(3, 6))
        run.flush()
        with pytest.raises(PositionTaken):
            sync.send()
    assert warned == []
    assert steps == [*range(6)] or both_scalars(run.log_dir) == {"a": rising(range(6))}


def test_a_sync_that_hangs_does_not_end_the_job(monkeypatch):
    monkeypatch.setattr("rllog._delivery.starting_points._SYNC_SECONDS", 0)
    monkeypatch.setattr("rllog._delivery.lane.PATIENCE", 0.3)
    with rllog.set_adapter("csv", "run") as run:
        run.log_series("a", range(3))
    sync, gate = Sync(Choice.named("tensorboard"), run.log_dir, "run"), threading.Event()
    sync.send()
    sync._lane.request(gate.wait)
    wait_until(lambda: not sync._lane._requests)
    with rllog.set_adapter("tensorboard", "run", resume=True) as run:
        run.rewind(1)
        run.flush()
    gate.set()
    sync.abandon()
    assert read_json(run.log_dir)["status"] == "finished"


def test_closing_leaves_a_long_backlog_to_sync():
    class Paced(Batches):
        max_batch, _closing_seconds = 10, 0.0

        def write(self, records):
            wait_until(lambda: lane._closing_deadline < time.monotonic())
            super().write(records)

    with rllog.set_adapter(Paced, "run") as run:
        backend, lane = run.adapters["Paced"], run._owner.fanout.lanes[0]
        run.log_series("a", range(100))
        run.state_dict()
    sent = len(backend.points.get("a", ()))
    assert sent <= 10 and read_json(run.log_dir)["lost"] == {"Paced": 100 - sent}


class ById(rllog.BatchLogger):
    def open(self, run):
        self.rows = self.runs.setdefault(run.id, [])

    def write(self, records):
        self.rows += [value for block in records for value in block.values.tolist()]


@pytest.mark.parametrize(
    ("change", "curves"), [(shutil.copytree, [[1], [1, 2]]), (shutil.move, [[1, 2]])]
)
def test_a_copy_under_another_name_has_its_own_id_and_a_moved_run_keeps_its(change, curves):
    ById.runs = {}
    with rllog.set_adapter(ById, "parent") as run:
        run.log_scalar("a", 1)
    change("logs/parent", "logs/child")
    with rllog.set_adapter(ById, "child", resume=True) as run:
        run.log_scalar("a", 2)
    assert list(ById.runs.values()) == curves


def test_a_copy_goes_back_to_a_state_of_its_original():
    with rllog.set_adapter("csv", "parent") as run:
        run.log_scalar("a", 0)
        state = run.state_dict()
        run.log_scalar("a", 1)
    shutil.copytree("logs/parent", "logs/child")
    with rllog.set_adapter("csv", "child", resume=True) as run:
        run.load_state_dict(state)
    assert csv_scalars("logs/child") == {"a": [(0, 0)]}
