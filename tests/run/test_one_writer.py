"""One writer at a time, also where locks are missing or local to a machine."""

import signal
import subprocess
import sys

import pytest
from helpers import contents, csv_scalars, event_scalars, needs_posix, read_json, script

import rllog

# As on a file system without locks. With "elsewhere", also as if on another machine.
JOB = """
    import socket, sys, rllog
    from rllog._store import claim
    from rllog._support import files

    files.take_lock, claim.INTERVAL = lambda *_, **__: None, 0.2
    if sys.argv[1] == "elsewhere":
        socket.gethostname = lambda: "elsewhere"
    run = rllog.set_adapter("tensorboard", "run", resume=True)
    run.log_series("a", [1, 1])
    run.flush()
    print(flush=True)
    input()
    run.log_series("a", [1, 1])
    run.flush()
    run.log_series("a", [1])
"""


@pytest.fixture
def job(monkeypatch):
    monkeypatch.setattr("rllog._support.files.take_lock", lambda *_, **__: None)
    started = []

    def start(place):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        started.append(process := subprocess.Popen([sys.executable, script(JOB), place], **pipes))
        process.stdout.readline()
        return process

    yield start
    for process in started:
        process.kill()
        process.communicate()


@pytest.mark.parametrize("place", ["here", "elsewhere"])
def test_a_live_writer_keeps_its_run(job, place):
    first = job(place)
    with pytest.raises(RuntimeError, match=f"held by process {first.pid}"):
        rllog.set_adapter("tensorboard", "run", resume=True)
    first.communicate(b"\n")
    assert first.returncode == 0
    assert csv_scalars("logs/run") == {"a": [(step, 1) for step in range(5)]}
    assert read_json("logs/run")["earlier"] == []


def test_a_dead_writer_is_waited_for_until_its_heartbeat_shows_that(job):
    (first := job("elsewhere")).kill()
    first.wait()
    with rllog.set_adapter("tensorboard", "run", resume=True) as run:
        run.log_scalar("a", 2)
    attempts = rllog.read_run(run.log_dir).info["attempts"]
    assert [attempt["status"] for attempt in attempts] == ["killed", "finished"]


@needs_posix("SIGSTOP")
def test_a_writer_that_was_taken_for_dead_writes_nothing_more(job):
    (first := job("elsewhere")).send_signal(signal.SIGSTOP)
    with rllog.set_adapter("tensorboard", "run", resume=True) as run:
        run.log_scalar("a", 2)
    before = {path: data for path, data in contents("logs").items() if "attempts" not in path.parts}
    first.send_signal(signal.SIGCONT)
    errors = first.communicate(b"\n")[1].decode()
    assert first.returncode == 1 and "Another process has resumed the run" in errors
    after = contents("logs")
    assert all(after.get(path) == data for path, data in before.items() if "heart" not in path.name)
    assert csv_scalars("logs/run") == event_scalars("logs/run") == {"a": [(0, 1), (1, 1), (2, 2)]}
