"""A run's status from another machine and without locks, and opening a run that is still open."""

import json
import os
import shutil
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest
from helpers import csv_scalars, python, read_json, script, wait_until

import rllog
from rllog._store import claim
from rllog._store.claim import status_of

IDLE_JOB = """
    import sys, time, rllog
    from rllog._store import claim

    claim.INTERVAL, skew, now = float(sys.argv[1]), float(sys.argv[2]), time.time
    time.time = lambda: now() + skew
    claim.lock = lambda *_, **__: True
    claim.lock_state = lambda folder: None
    rllog.set_adapter("csv", "run")
    print(flush=True)
    sys.stdin.read()
"""
RUN = Path("logs/run")
only_linux = pytest.mark.skipif(sys.platform != "linux", reason="it needs /proc")


@pytest.fixture
def job():
    """Starts an idle run whose lock nobody can see."""
    started = []

    def start(interval, skew=0):
        command = [sys.executable, script(IDLE_JOB), str(interval), str(skew)]
        started.append(subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE))
        started[-1].stdout.readline()
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.communicate()


def edit(**changes):
    (RUN / "run.json").write_text(json.dumps({**read_json(RUN), **changes}))


@pytest.mark.parametrize(("writers_skew", "readers_skew"), [(3600, -7200), (-3600, 7200)])
def test_from_another_machine_whatever_the_clocks_say(job, writers_skew, readers_skew, monkeypatch):
    process, now = job(0.25, writers_skew), time.time
    monkeypatch.setattr("socket.gethostname", lambda: "login-node")
    monkeypatch.setattr("time.time", lambda: now() + readers_skew)
    monkeypatch.setattr(claim, "_clock_offsets", {})
    assert status_of(RUN) == "running"
    written = (RUN / "run.json").stat().st_mtime
    wait_until(lambda: 2.5 < (claim.last_beat(RUN, 1) or 0) - written < 600)
    assert status_of(RUN) == "running"
    process.kill()
    wait_until(lambda: status_of(RUN) == "killed")
    shutil.copytree(RUN, "copy", copy_function=shutil.copyfile)  # With new times, as scp makes it.
    assert status_of(Path("copy")) == "killed"


@only_linux
@pytest.mark.parametrize("lock", [None, False])
def test_without_locks_this_machine_knows_at_once(job, lock, monkeypatch):
    monkeypatch.setattr("rllog._store.claim.lock_state", lambda folder: lock)
    process = job(1000)
    os.utime(RUN / "run.json", (1, 1))  # As if it had long been suspended.
    assert status_of(RUN) == "running"
    original = read_json(RUN)
    edit(pid=os.getpid())  # Its pid has gone to another process.
    assert status_of(RUN) == "killed"
    edit(**original)
    process.kill()
    wait_until(lambda: status_of(RUN) == "killed")  # A zombie.
    process.wait()
    assert status_of(RUN) == "killed"


@only_linux
def test_a_machine_of_the_same_name_is_another_and_a_container_is_not():
    rllog.set_adapter("csv", "run").close()
    process = read_json(RUN)["process"]
    edit(status="running", process={**process, "boot": "another"})
    assert status_of(RUN) == "running"
    edit(host="container", process={**process, "namespace": "another"})
    assert status_of(RUN) == "killed"


def test_an_unended_run_that_has_no_heartbeat_was_killed():
    RUN.mkdir(parents=True)
    content = {"format": 1, "start": "2026-01-01T00:00:00", "status": "running", "host": "node"}
    (RUN / "run.json").write_text(json.dumps(content))
    assert status_of(RUN) == "killed"


def test_many_runs_share_one_heartbeat_that_leaves_nothing_behind():
    runs = [rllog.set_adapter("csv", f"run{number}") for number in range(3)]
    assert [thread.name for thread in threading.enumerate()].count("rllog-heartbeat") == 1
    runs[0].close()
    (homeless := claim.Heartbeat(Path("deleted"), 1)).start()
    claim._pacemaker.get().beat_all()
    assert sorted(path.parts[1] for path in Path("logs").rglob("heartbeat*")) == ["run1", "run2"]
    assert not Path("deleted").exists()
    homeless.stop()
    for run in runs:
        run.close()
    assert not list(Path("logs").rglob("heartbeat*"))


def test_the_same_call_takes_over_in_a_script_and_another_is_refused(warned):
    runs = []
    for value in range(2):
        runs.append(rllog.set_adapter("csv", "run", resume=True))
        runs[-1].log_scalar("a", value)
    with pytest.raises(RuntimeError, match="is held by this process"):
        rllog.set_adapter("csv", "run", resume=True)
    with pytest.raises(ValueError, match="is closed"):
        runs[0].log_scalar("a", 5)
    runs[1].close()
    assert csv_scalars(RUN) == {"a": [(0, 0), (1, 1)]}
    assert ["was still open" in message for message in warned] == [True]


def test_at_a_prompt_any_call_takes_over_and_a_second_run_of_a_name_warns():
    lines = [
        "import rllog",
        *2 * ["run = rllog.set_adapter('csv', 'run', resume=True); run.log_scalar('a', 1)"],
        *2 * ["other = rllog.set_adapter('csv', 'other', timestamp=True)"],
    ]
    errors = python("-i", input="\n".join(lines) + "\n").stderr
    assert (errors.count("rllog:"), errors.count("is still open")) == (1, 1)
    assert csv_scalars(RUN) == {"a": [(0, 1), (1, 1)]}
    assert rllog.read_run(RUN).info["rerun"] is None
