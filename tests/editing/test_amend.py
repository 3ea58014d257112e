"""Adding results to a run afterwards, or beside its training."""

import json
import os
import pickle
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest
from helpers import (
    KILLED,
    both_scalars,
    contents,
    csv_scalars,
    event_scalars,
    event_values,
    python,
    read_json,
    script,
    wait_until,
)

import rllog
from rllog._reading.overview.survey import Overview, Survey
from rllog._store import amendments

RUN = Path("logs/ppo")
ADDED = RUN / "amendments"
DATABASE = """
    import json
    from pathlib import Path
    import rllog

    class Database(rllog.BatchLogger):
        def __init__(self, exp_name, log_dir, table="runs", run_id=None):
            super().__init__(exp_name, log_dir)
            self.destination = {"table": table, **({"run_id": run_id} if run_id else {})}
        def open(self, run):
            self.file = Path(f"db-{self.destination.get('run_id', run.id)}.jsonl")
        def write(self, records):
            with self.file.open("a") as file:
                for record in records:
                    rows = [row[:3] for row in record] if record.kind == "scalar" else [record.kind]
                    file.writelines(json.dumps([self.exp_name, row]) + "\\n" for row in rows)

    rllog.register_adapter("database", Database)
"""


def train(adapter="tensorboard", steps=10, **options):
    with rllog.set_adapter(adapter, "ppo", **options) as run:
        run.log_hparams({"lr": 0.1})
        for step in range(steps):
            run.log_scalar("return", float(step), step)


def points(name, folder=RUN):
    steps, values, _ = rllog.read_run(folder).scalars(name)
    return list(zip(steps.tolist(), values.tolist()))


def test_every_kind_of_record_is_added_and_the_run_stays_as_it_was(warned):
    train(total_steps=10)
    before, info = contents(RUN), rllog.read_run(RUN).info
    with rllog.amend(RUN) as log:
        log.log_scalar("test/return", 21.0, 4)
        log.log_metrics({"test": {"length": 3}}, 400)
        log.log_histogram("test/returns", [1, 2, 3], 4)
        log.log_video("test/clip", np.zeros((3, 8, 8, 3), np.uint8), 4)
        log.log_image("test/frame", np.zeros((8, 8, 3), np.uint8), 4)
        log.log_text("test/verdict", "good", 4)
        log.log_hparams({"lr": 0.1, "test": {"episodes": 100, "api_key": "hunter2hunter2"}})

    assert {
        path: data for path, data in contents(RUN).items() if ADDED not in path.parents
    } == before
    (run,) = rllog.read_runs("logs")
    assert points("test/return") == [(4, 21.0)] and len(points("return")) == 10
    assert [one.name for one in run.histograms()] == ["test/returns"]
    assert {one.kind for one in run.media() if one.read_bytes()} == {"video", "image", "text"}
    assert run.hparams == {"lr": 0.1, "test": {"episodes": 100, "api_key": "***"}}
    assert both_scalars(ADDED) == {"test/return": [(4, 21.0)], "test/length": [(400, 3.0)]}
    assert set(event_values(ADDED, "image")) == {"test/clip", "test/frame"}
    for key in ("status", "command", "step", "last_record", "attempts"):
        assert run.info[key] == info[key]
    assert run.info["metrics"]["test/return"]["last"] == 21
    for overview in (*Survey("logs").look(), Overview.of(run._contents)):
        assert (overview.step, overview.metrics["test/return"].last) == (9, 21)
    assert warned == []


def test_points_of_a_trained_name_go_beside_its_own():
    train()
    with rllog.amend(RUN) as log:
        log.log_scalar("return", 50.0)  # The name's next step.
        log.log_scalar("return", 40.0, 3)
    assert points("return") == [*((step, step) for step in range(10)), (10, 50), (3, 40)]
    metric = rllog.read_run(RUN).info["metrics"]["return"]
    assert [metric[key] for key in ("last", "highest", "best_step", "points")] == [9, 50, 10, 12]


def test_no_rewind_takes_them():
    with rllog.set_adapter("tensorboard", "ppo") as run, rllog.amend(RUN) as log:
        for step in range(10):
            run.log_scalar("return", 1.0, step)
        run.flush()
        log.log_scalar("return", 2.0, 8)
        run.rewind(1)
        with pytest.raises(RuntimeError, match="only adds"):
            log.rewind(1)
    assert points("return") == [(0, 1), (1, 1), (8, 2)]
    assert event_scalars(ADDED) == {"return": [(8, 2)]}


def test_a_setting_that_the_run_was_trained_with_is_not_changed():
    train()
    with rllog.amend(RUN) as log:
        with pytest.raises(ValueError, match=r"trained with lr=0.1.*test\.lr"):
            log.log_hparams({"lr": 0.3, "other": 1})
        with pytest.raises(ValueError, match=r"trained with lr=0\.1"):
            log.log_hparams({"lr": {"actor": 0.1}})
        log.log_hparams({"algo": "pop"})
        log.log_hparams({"algo": "ppo"})
    assert rllog.read_run(RUN).hparams == {"lr": 0.1, "algo": "ppo"}


def test_another_tools_run_can_be_amended():
    RUN.mkdir(parents=True)
    (RUN / "progress.csv").write_text("step,return\n1,2\n2,3\n")
    pickle.loads(pickle.dumps(rllog.amend(RUN))).log_scalar("test/return", 5, 2)
    (run,) = rllog.read_runs("logs")
    assert (run.names, run.status) == (["return", "test/return"], "unknown")
    assert not list(ADDED.glob("*tfevents*"))


def test_what_is_no_run_is_refused_and_left_alone():
    train()
    with pytest.raises(FileNotFoundError, match="does not exist"):
        rllog.amend("logs/pop")
    with pytest.raises(FileNotFoundError, match=r"below it: .*ppo"):
        rllog.amend("logs")
    assert os.listdir("logs") == ["ppo"]


def test_a_run_that_is_called_amendments_stays_a_run():
    train()
    with rllog.set_adapter("csv", "ppo/amendments") as run:
        run.log_scalar("loss", 1.0)
    assert [run.names for run in rllog.read_runs("logs")] == [["return"], ["loss"]]
    with pytest.raises(FileExistsError, match="a run of its own"):
        rllog.amend(RUN)


def test_the_next_writer_mends_what_a_killed_one_left(monkeypatch, warned):
    train()
    rllog.amend(RUN).log_scalar("test/return", 1.0, 1)
    with open(ADDED / "scalars.csv", "a") as table:  # It reached the store, and no event file.
        table.write("2,test/return,2.0,1700000000.0\n3,test/ret")
    (ADDED / ".rllog/turn").write_bytes(b"its mark")
    assert rllog.read_run(RUN).info["backends"][0]["lacks"] == 1
    monkeypatch.setattr(amendments, "_LONGEST_TURN", 0.05)
    rllog.amend(RUN).log_scalar("test/return", 4.0, 4)
    assert both_scalars(ADDED) == {"test/return": [(1, 1), (2, 2), (4, 4)]}
    assert "torn row" in warned[-1]


def test_a_call_that_fails_has_added_nothing(monkeypatch):
    train()
    with rllog.amend(RUN) as log:
        log.log_scalar("test/return", 1.0, 1)
        with monkeypatch.context() as patch, pytest.raises(OSError, match="full"):
            patch.setattr("rllog._disk.index.AppendFile._write_pending", _full_disk)
            log.log_scalar("test/return", 2.0, 2)
        log.log_scalar("test/return", 2.0, 2)
    assert both_scalars(ADDED) == {"test/return": [(1, 1), (2, 2)]}


def _full_disk(*arguments):
    raise OSError(28, "the disk is full")


@pytest.mark.parametrize("locks", ["with locks", "without locks"])
def test_eight_processes_amend_a_run_that_trains_is_killed_and_rewinds(locks):
    trainer = script(
        """
        import json, sys, time
        from pathlib import Path
        import rllog

        with rllog.set_adapter("tensorboard", "ppo", resume=True) as run:
            if resumes := Path("state.json").exists():
                run.load_state_dict(json.loads(Path("state.json").read_text()))
            for step in range(20 * resumes, 40):
                run.log_scalar("return", step + 0.5 * resumes, step)
                if step == 19:
                    Path("state.json").write_text(json.dumps(run.state_dict()))
            run.flush()
            Path("trained").touch()
            time.sleep(0 if resumes else 300)
        """,
        "train.py",
    )
    amender = script(
        f"""
        import sys, time
        from pathlib import Path
        import rllog
        from rllog._support import files

        if {locks == "without locks"}:
            files.take_lock = lambda *arguments, **keywords: None
        worker, count = int(sys.argv[1]), 0
        with rllog.amend("logs/ppo") as log:
            while count < 20 or not Path("resumed").exists():
                step = 1000 * count + worker
                log.log_metrics({{"return": worker, f"own/{{worker}}": count}}, step)
                Path(f"began-{{worker}}").touch()
                count += 1
                time.sleep(0.05 * (count > 20))
        Path(f"count-{{worker}}").write_text(str(count))
        """
    )
    with ExitStack() as cleanup:

        def start(*arguments):
            process = cleanup.enter_context(
                subprocess.Popen([sys.executable, *map(str, arguments)])
            )
            cleanup.callback(process.kill)
            return process

        job = start(trainer)
        wait_until(Path("trained").exists, 200)
        workers = [start(amender, worker) for worker in range(8)]
        wait_until(lambda: len(list(Path().glob("began-*"))) == 8, 200)
        os.kill(job.pid, 9)
        assert job.wait() == KILLED
        python(trainer)
        Path("resumed").touch()
        assert [worker.wait() for worker in workers] == [0] * 8

    counts = [int(Path(f"count-{worker}").read_text()) for worker in range(8)]
    added = [(1000 * n + worker, worker) for worker in range(8) for n in range(counts[worker])]
    own = [(step, step + 0.5 * (step >= 20)) for step in range(40)]
    stored = both_scalars(ADDED)
    assert sorted(stored["return"]) == sorted(added)
    for worker, count in enumerate(counts):
        assert [value for _, value in stored[f"own/{worker}"]] == list(range(count))
    assert points("return") == own + stored["return"] and csv_scalars(RUN) == {"return": own}
    assert len(list(ADDED.glob("*tfevents*"))) == 1  # TensorBoard follows only a folder's last.
    assert read_json(RUN)["status"] == "finished" and read_json(RUN)["command"] == [trainer]


@pytest.mark.parametrize("options", [{}, {"run_id": "theirs"}], ids=["own run", "attached"])
def test_sync_sends_them_once_as_a_run_beside_the_live_one(options):
    script(DATABASE, "database.py")
    command = script("import database\nfrom rllog.cli import main\nmain()", "command.py")
    exec(Path("database.py").read_text(), {})

    def rows():
        tables = (path.read_text().splitlines() for path in Path().glob("db-*"))
        return sorted(([*map(json.loads, lines)] for lines in tables), key=lambda rows: rows[0][0])

    def lacks():
        return [backend["lacks"] for backend in rllog.read_run(RUN).info["backends"]]

    with rllog.set_adapter("database", "ppo", **options) as run:
        run.log_hparams({"lr": 0.1})
        run.log_scalar("return", 1.0, 0)
        run.flush()
        rllog.amend(RUN).log_scalar("return", 7.0, 5)
        assert lacks() == [1]
        assert "ppo/amendments: sent 2 records" in python(command, "sync", "logs").stdout
    rllog.amend(RUN).log_scalar("test/return", 8.0, 5)
    os.rename("logs", "moved")
    python(command, "sync", "moved")
    os.rename("moved", "logs")
    assert "sent" not in python(command, "sync", "logs").stdout and lacks() == [0]
    assert [[row for _, row in table] for table in rows()] == [
        ["hparams", ["return", 0, 1.0]],
        ["hparams", ["return", 5, 7.0], ["test/return", 5, 8.0]],
    ]
    assert [{name for name, _ in table} for table in rows()] == [{"ppo"}, {"ppo/amendments"}]


def test_sync_gives_tensorboard_the_amendments_of_a_csv_run():
    train("csv")
    rllog.amend(RUN).log_scalar("test/return", 8.0, 5)
    for _ in range(2):
        python("-m", "rllog", "sync", "logs", "--to", "tensorboard")
        assert event_scalars(ADDED) == {"test/return": [(5, 8)]}


def test_a_copys_amendments_and_those_of_a_run_without_a_store_are_sent_apart():
    script(DATABASE, "database.py")
    command = script("import database\nfrom rllog.cli import main\nmain()", "command.py")
    train("csv")
    shutil.copytree(RUN, "logs/copy")
    rllog.set_adapter("tensorboard", "bare", csv_copy=False).close()
    for value, name in enumerate(("ppo", "copy", "bare")):
        rllog.amend(f"logs/{name}").log_scalar("test", value, 1)
    python(command, "sync", "logs", "--to", "database")
    tables = [[*map(json.loads, path.read_text().splitlines())] for path in Path().glob("db-*")]
    tests = [[(name, row[2]) for name, row in table if row[0] == "test"] for table in tables]
    assert sorted(filter(None, tests)) == [
        [(f"{name}/amendments", value)] for name, value in (("bare", 2), ("copy", 1), ("ppo", 0))
    ]


def test_a_replay_has_them_in_order_and_keeps_the_tags():
    train(steps=3)
    rllog.amend(RUN).log_scalar("return", 7.0, 1)
    rllog.annotate(RUN, "exclude", note="why")
    assert python("-m", "rllog", "replay", "logs", "--to", "tensorboard").stderr == ""
    copy = rllog.read_run("replays/ppo")
    assert points("return", copy.path) == [(0, 0), (1, 1), (1, 7), (2, 2)]
    assert (copy.tags, copy.notes) == (["exclude"], ["why"])
