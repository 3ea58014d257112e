"""Backends that fall behind the store, and how they get level with it again."""

import random
import shutil
import subprocess
import sys
import threading
import time
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from helpers import (
    KILLED,
    Batches,
    FourMethods,
    both_scalars,
    contents,
    csv_rows,
    csv_scalars,
    died_of,
    event_scalars,
    event_values,
    python,
    read_json,
    script,
    wait_until,
)

import rllog
from rllog.testing import MemoryLogger


@pytest.fixture
def small_backlog(monkeypatch):
    monkeypatch.setattr("rllog._delivery.backlog.MAX_RECORDS", 100)


def resume(adapter="tensorboard", **keywords):
    return rllog.set_adapter(adapter, "run", resume=True, **keywords)


def rising(count):
    return [(step, step) for step in range(count)]


def test_a_backend_that_is_down_for_millions_of_scalars_gets_each_once_and_in_order():
    class Counting(rllog.BatchLogger):
        down, count = True, 0

        def write(self, records):
            if self.down:
                raise ConnectionError
            for block in records:
                assert (block.steps == self.count + np.arange(len(block))).all()
                self.count += len(block)

    values = [0.5] * 5000
    with rllog.set_adapter(Counting, "run") as run:
        backend = run.adapters["Counting"]
        for block in range(500):
            run.log_series("a", values)
            if block == 300:  # The backlog in memory is full by now.
                run.state_dict()
                tracemalloc.start()
            if block == 340:
                run.state_dict()
                grown = tracemalloc.get_traced_memory()[0]
                tracemalloc.stop()
        backend.down = False
    assert (backend.count, read_json(run.log_dir)["lost"]) == (2_500_000, {})
    assert grown < 2_000_000


def test_every_kind_comes_through_a_full_backlog(small_backlog):
    with rllog.set_adapter(Batches, "run") as run:
        backend = run.adapters["Batches"]
        backend.down = True
        for step in range(300):
            run.log_metrics({"a": step, '=b,"\n': step}, step)
            if step % 100 == 99:
                run.log_hparams({"round": step})
                run.log_histogram("h", [1, 2], step)
                run.log_image("i", np.zeros((2, 2)), step)
                run.log_text("t", "text", step)
                run.log_video("v", np.zeros((1, 8, 8, 3)), step)
        run.state_dict()
        backend.down = False
    assert (backend.points, backend.config) == (
        {"a": rising(300), '=b,"\n': rising(300)},
        {"round": 299},
    )
    for kind in ("histogram", "image", "text", "video"):
        assert [step for other, _, step in backend.others if other == kind] == [99, 199, 299]
    assert read_json(run.log_dir)["lost"] == {}


def test_a_slow_backend_does_not_hold_up_training(small_backlog):
    gate = threading.Event()

    class Slow(FourMethods):
        def log_scalar(self, name, value, step=None):
            gate.wait(0.05)
            super().log_scalar(name, value, step)

    with rllog.set_adapter(Slow, "run") as run:
        calls = run.adapters["Slow"].calls
        for step in range(30_000):
            run.log_scalar("a", 1.0, step)
        assert len(calls) < 1000
        gate.set()
    assert [call[3] for call in calls] == list(range(30_000))


@pytest.mark.parametrize("seed", range(6))
def test_outages_rewinds_and_resumes_in_any_order(seed, small_backlog):
    class Flaky(MemoryLogger):
        down = False

        def write(self, records):
            if self.down:
                raise ConnectionError
            super().write(records)

    dice, memory, states = random.Random(seed), Flaky(), []
    run = resume(["tensorboard", memory])
    for _ in range(40):
        action = dice.choice(["log"] * 4 + ["outage", "state", "restore", "rewind", "reopen"])
        if action == "log":
            values = [dice.randrange(99) for _ in range(dice.randint(1, 150))]
            run.log_series(dice.choice("abc"), values, [dice.choice([1, 10])] * len(values))
        elif action == "outage":
            memory.down = not memory.down
        elif action == "state":
            states.append(run.state_dict())
        elif action == "restore" and states:
            run.load_state_dict(dice.choice(states))
        elif action == "rewind":
            run.rewind(dice.randrange(1500))
        elif action == "reopen":
            run.state_dict()
            run.close(timeout=0.3 if memory.down else None)
            run = resume(["tensorboard", memory])
    memory.down = False
    run.close()
    assert memory.scalars == csv_scalars(run.log_dir)
    assert both_scalars(run.log_dir)


def test_what_a_backend_lacked_at_closing_comes_with_the_resume(warned):
    run = resume(Batches)
    run.log_series("a", range(5))
    run.flush()
    run.adapters["Batches"].down = True
    run.log_hparams({"lr": 1})
    run.log_series("a", range(5, 9))
    run.close(timeout=1)
    assert read_json(run.log_dir)["lost"] == {"Batches": 5}
    assert "A resume or `rllog sync` sends" in warned[-1]
    with resume(Batches) as run:
        backend = run.adapters["Batches"]
    assert (backend.points, backend.config) == ({"a": rising(9)[5:]}, {"lr": 1})


def test_a_backend_that_joins_later_gets_the_whole_run_with_its_hparams():
    with resume("csv") as run:
        run.log_hparams({"lr": 1})
        run.log_series("a", range(5))
    with resume(["tensorboard", Batches, FourMethods]) as run:
        run.log_scalar("a", 5)
        batches, four_methods = run.adapters["Batches"], run.adapters["FourMethods"]
    assert both_scalars(run.log_dir) == batches.points == {"a": rising(6)}
    assert (
        rllog.read_run(next(run.log_dir.glob("*tfevents*"))).hparams == batches.config == {"lr": 1}
    )
    assert four_methods.calls == [("scalar", "a", 5, 5)]


def test_a_backend_that_can_not_take_points_back_is_sent_only_later_steps(warned):
    with resume(Batches) as run:
        run.log_series("a", range(10))
        first = run.adapters["Batches"]
    with resume("csv") as run:  # It is not even there for the rewind.
        run.rewind(4)
        run.log_series("a", range(105, 108))
    for values in (range(108, 109), range(109, 112)):
        with resume(Batches) as run:
            run.log_series("a", values)
            last = run.adapters["Batches"]
    assert (first.points, last.points) == ({"a": rising(10)}, {"a": [(10, 110), (11, 111)]})
    assert len(warned) == 1
    assert "rllog replay" in warned[0]


DYING = """
    import os, sys, rllog

    class ToFile(rllog.BatchLogger):
        def __init__(self, *arguments):
            super().__init__(*arguments)
            self.buffer = []

        def write(self, records):
            self.buffer += [step for block in records for step in block.steps.tolist()]

        def flush(self):
            held = int(sys.argv[2])
            with open("sent", "a") as file:
                print(*self.buffer[: len(self.buffer) - held], file=file)
            del self.buffer[: max(len(self.buffer) - held, 0)]

        def unconfirmed(self):
            return len(self.buffer)

    run = rllog.set_adapter(ToFile, "run", resume=True)
    for _ in range(3):
        run.log_series("a", range(10))
        run.flush()
    if sys.argv[1] == "kill":
        run.log_series("a", range(5))
        run.state_dict()
        os.kill(os.getpid(), 9)
"""


@pytest.mark.parametrize("held_back", [0, 3])
def test_a_kill_leaves_no_gap_and_doubles_at_most_the_last_batch(held_back):
    python(script(DYING), "kill", held_back, status=KILLED)
    python(script(DYING), "end", 0)
    sent = [int(word) for word in Path("sent").read_text().split()]
    assert sorted(set(sent)) == list(range(65))
    assert all(sent.count(step) == 1 for step in range(20 if held_back else 30))


FLOOD = """
    import itertools, time, rllog
    run = rllog.set_adapter("tensorboard", "run", resume=True)
    print(flush=True)
    for count in itertools.count():
        run.log_scalar("a", float(count % 7))
        if count % 50 == 0:
            run.log_series("episodes", [1.0, 2.0], [10, 3])
        if count % 400 == 0:
            run.log_histogram("h", [1, count])
            run.log_text("t", "text")
        if count % 20 == 0:
            time.sleep(0.001)
"""


def test_after_each_of_30_kills_and_a_plain_resume_tensorboard_equals_the_store():
    dice = random.Random(0)
    for kill in range(30):
        with subprocess.Popen([sys.executable, script(FLOOD)], stdout=subprocess.PIPE) as owner:
            owner.stdout.readline()
            time.sleep(dice.uniform(0, 0.15))
            owner.kill()
        resume().close()
        assert event_scalars("logs/run") == csv_scalars("logs/run")
        for field, name, file in (("histo", "h", "histograms.csv"), ("tensor", "t", "media.csv")):
            rows = csv_rows("logs/run", file) if Path("logs/run", file).exists() else []
            shown = event_values("logs/run", field).get(name, [])
            assert [step for step, _ in shown] == [int(row["step"]) for row in rows]
        if kill % 10 == 9:
            assert csv_scalars("logs/run")
            shutil.rmtree("logs")


@pytest.mark.parametrize("behind", ["scalars.csv", "*tfevents*"])
def test_a_kill_between_the_two_files_writes(behind):
    run = resume()
    run.log_series("a", range(10))
    run.flush()
    (path,) = run.log_dir.glob(behind)
    earlier = path.read_bytes()
    run.log_series("a", range(10, 20))
    run.log_scalar("new", 1)
    run.flush()
    shutil.copytree("logs", "killed")
    Path("killed/run", path.name).write_bytes(earlier)
    with resume(log_dir="killed") as run:
        run.log_scalar("a", 99)
    last = 10 if behind == "scalars.csv" else 20
    assert both_scalars(run.log_dir)["a"] == [*rising(last), (last, 99)]


def test_ctrl_c_in_a_rewind_leaves_tensorboard_whole():
    with resume() as run:
        run.log_series("a", range(1000))
        run.log_series("b", range(1000))
    source = """
        import os, sys, time, rllog
        from signals import send_signal
        run = rllog.set_adapter("tensorboard", "run", log_dir=sys.argv[1], resume=True)
        def interrupt(event, arguments):
            if event == sys.argv[1] and not fired:
                fired.append(True)
                send_signal(os.getpid(), 2)
        fired = []
        sys.addaudithook(interrupt)
        run.rewind(499)
        time.sleep(60)
    """
    for moment in ("os.rename", "os.truncate"):
        shutil.copytree("logs", moment)
        python(script(source), moment, status=died_of(2))
        assert both_scalars(f"{moment}/run") == {"a": rising(500), "b": rising(500)}


@pytest.mark.parametrize("damage", ["empty", "garbage", "missing", "unknown kind"])
def test_a_damaged_stored_record_is_skipped_with_a_warning(damage, warned):
    with resume("csv") as run:
        for step in range(4):
            run.log_image("i", np.zeros((4, 4)), step)
    table, file = (
        run.log_dir / "media.csv",
        run.log_dir / csv_rows(run.log_dir, "media.csv")[1]["file"],
    )
    if damage == "unknown kind":
        table.write_text(table.read_text().replace("1,i,image", "1,i,hologram"))
    elif damage == "missing":
        file.unlink()
    else:
        file.write_bytes(b"" if damage == "empty" else b"\x89PNG, and no more")
    for last in (3, 2, 2):
        with resume() as run:
            run.rewind(last)
        assert [step for step, _ in event_values(run.log_dir, "image")["i"]] == [
            0,
            *range(2, last + 1),
        ]
        assert event_values(run.log_dir, "tensor") == {}
    assert any("skipped" in message for message in warned)


def test_a_damaged_row_does_not_shift_the_rest(warned):
    with resume("csv") as run:
        run.log_series("a", range(5))
    table = run.log_dir / "scalars.csv"
    table.write_text(
        table.read_text().replace("2,a,2.0", "2,a,two").replace("3,a,", "rubbish\n3,a,")
    )
    for step in (5, 6):
        with resume() as run:
            run.log_scalar("a", step)
    assert event_scalars(run.log_dir) == {"a": [point for point in rising(7) if point[0] != 2]}
    assert any("can't be read" in message for message in warned)


def test_a_rewind_that_takes_out_nothing_rewrites_nothing():
    with resume() as run:
        run.log_series("a", range(10))
        run.log_text("t", "text", 3)
        state = run.state_dict()
        run.flush()
        files = [path for path in contents(run.log_dir) if ".rllog" not in path.parts]
        before = [(path.stat().st_ino, path.stat().st_mtime_ns) for path in files]
        run.load_state_dict(state)
        run.rewind(9)
        assert [path for path in contents(run.log_dir) if ".rllog" not in path.parts] == files
        assert [(path.stat().st_ino, path.stat().st_mtime_ns) for path in files] == before


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's count of bytes read")
@pytest.mark.parametrize("rewind", ["run.load_state_dict(state)", "run.rewind(599_999)"])
def test_resuming_and_rewinding_read_only_the_end(rewind):
    # The count is a whole process's, with children such as `git status` in this checkout.
    source = f"""
        import rllog
        from rllog._support.installed import installed_packages

        def bytes_read():
            with open("/proc/self/io") as file:
                return int(file.read().split()[1])

        installed_packages()
        with rllog.set_adapter("tensorboard", "run") as run:
            run.log_scalar("rare", 1, 0)
            run.log_series("a", [0.5] * 600_000)
            state = run.state_dict()
            run.log_series("a", [0.5] * 1000)
            run.log_scalar("rare", 2, 600_500)
        before = bytes_read()
        with rllog.set_adapter("tensorboard", "run", resume=True) as run:
            {rewind}
            run.log_metrics(dict(a=1, rare=3))
        print(bytes_read() - before)
    """
    folder = Path("logs/run")
    assert int(python(script(source)).stdout) < (folder / "scalars.csv").stat().st_size / 5
    for path in (folder, max(folder.glob("*tfevents*"))):
        stored = rllog.read_run(path)
        assert [stored.scalars(name).steps[-1] for name in ("a", "rare")] == [600_000, 1]


@pytest.mark.parametrize("change", ["deleted", "garbled", "table edited", "table appended to"])
def test_the_index_is_only_a_cache(change):
    with resume() as run:
        run.log_series("a", range(20_000))
    indexes, table = list(run.log_dir.glob(".rllog/index-*")), run.log_dir / "scalars.csv"
    expected = {"a": 20_000}
    assert len(indexes) == 2
    if change == "table edited":
        table.write_text(table.read_text().replace("\n9999,a,", "\n9999,b,"))
        expected = {"a": 19_999, "b": 1}
    elif change == "table appended to":
        table.write_text(table.read_text() + "20000,a,1.0,1.5\n")
        expected = {"a": 20_001}
    else:
        [
            path.unlink() if change == "deleted" else path.write_text('{"marks": 1}')
            for path in indexes
        ]
    with resume("csv") as run:
        assert run.state_dict()["counts"] == {"scalar": expected}


def test_a_rewind_without_tensorboard_cuts_its_files_too():
    with resume() as run:
        run.log_series("a", range(10))
    with resume("csv") as run:
        run.rewind(4)
        assert event_scalars(run.log_dir) == {"a": rising(5)}
        run.log_series("a", range(5, 12))
    resume().close()
    assert both_scalars(run.log_dir) == {"a": rising(12)}


def test_names_that_look_like_suffixed_tags_resume_like_others():
    names = ["x", "x (scalar)", "x (text)", "_hparams_/config"]
    for step in range(2):
        with resume() as run:
            run.log_metrics(dict.fromkeys(names, step))
            run.log_text("x", "text")
    assert not (run.log_dir / "abandoned").exists()
    for path in run.log_dir.glob("*tfevents*"):
        stored = rllog.read_run(path)
        assert (stored.names, [item.name for item in stored.media()]) == (sorted(names), ["x"])


def test_idle_runs_have_few_threads_and_wake_for_a_lone_point():
    def own_threads():
        shared = {"rllog-heartbeat", "rllog-sigterm"}  # One of each serves all runs.
        return {thread.name for thread in set(threading.enumerate()) - before} - shared

    before = set(threading.enumerate())
    with resume() as run:
        wait_until(lambda: own_threads() == {"rllog-csv", "rllog-tensorboard"})
        for step in range(2):
            run.log_scalar("a", float(step), step)
            wait_until(lambda: run._owner.pump._dozing and not run._fast_names)
            wait_until(lambda step=step: csv_scalars(run.log_dir) == {"a": rising(step + 1)})


def test_a_backend_whose_rewind_raises_goes_on(warned):
    class Broken(FourMethods):
        def rewind(self, step):
            raise NotImplementedError

    with resume(Broken) as run:
        run.log_series("a", range(3))
        run.rewind(1)
        run.log_scalar("a", 9)
        calls = run.adapters["Broken"].calls
    assert [call[2] for call in calls] == [0, 1, 2, 9]
    assert "could not take points back" in warned[0]


def test_an_event_file_that_was_deleted_is_made_good():
    for attempt in range(3):
        with resume() as run:
            run.log_series("a", range(3 * attempt, 3 * attempt + 3))
        if attempt == 1:
            min(run.log_dir.glob("*tfevents*")).unlink()
    assert both_scalars(run.log_dir) == {"a": rising(9)}


@pytest.mark.parametrize("stray", ['5,"a,5.0', '5,a,5".0'])
@pytest.mark.parametrize("rows", [8, 1000])
def test_a_stray_quote_costs_only_its_row(stray, rows, warned):
    with resume("csv") as run:
        run.log_series("a", range(rows))
    table = run.log_dir / "scalars.csv"
    table.write_text(table.read_text().replace("\n5,a,5.0", "\n" + stray))
    with resume() as run:
        run.log_scalar("a", rows)
    assert event_scalars(run.log_dir) == {"a": [p for p in rising(rows + 1) if p[0] != 5]}
    assert [path.name[:9] for path in run.log_dir.glob("abandoned/*")] == ["original-"]
    assert "scalars.csv" in warned[0]


@pytest.mark.parametrize("overridden", [False, True])
def test_keep_first_without_position_after_a_refusal(overridden):
    class Keeping(Batches):
        def write(self, records):
            if 1 in records[0].values:
                raise rllog.Refused("Not this one.")
            super().write(records)

        def keep_first(self, counts):
            self.points = {n: p[: counts.get(("scalar", n), 0)] for n, p in self.points.items()}
            return True

    class Overriding(Keeping):
        def log_scalar(self, name, value, step=None):
            super().log_scalar(name, value, step)

    with resume(Overriding if overridden else Keeping) as run:
        run.log_series("a", range(8))
        run.rewind(5)
        run.log_scalar("a", 6)
        backend = next(iter(run.adapters.values()))
    assert backend.points == {"a": [point for point in rising(7) if point[0] != 1]}
