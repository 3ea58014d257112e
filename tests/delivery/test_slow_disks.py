"""A slow disk is not a hang, and a hung one keeps nobody past a deadline."""

import subprocess
import sys
import threading
import time

import numpy as np
import pytest
from helpers import (
    both_scalars,
    csv_rows,
    csv_scalars,
    died_of,
    python,
    read_json,
    script,
    wait_until,
)
from signals import STOP, send_signal

import rllog
from rllog._disk.index import AppendFile
from rllog._records import histogram

# Every file that is opened in the run's folder after `hang()` blocks for good.
HANGING = """
    import os, sys, threading, time, rllog
    from rllog._run import hooks, owner
    owner.PATIENCE, hooks.BACKEND_SECONDS = 1.0, 1.0

    def hang(word):
        def hook(event, arguments):
            if event == "open" and word in str(arguments[0]).replace(os.sep, "/"):
                threading.Event().wait()
        sys.addaudithook(hook)
"""


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr("rllog._delivery.lane.PATIENCE", 0.3)


def test_log_calls_do_not_wait_for_a_disk_that_is_stuck():
    source = """
    run = rllog.set_adapter("tensorboard", "run")
    hang("logs/run")
    run.log_hparams({"password": sys.argv[1]})
    for step in range(100_000):
        run.log_scalar("a", 1.0, step)
    run.flush(timeout=0.2)
    run.close(timeout=0.2)
    """
    stderr = python(script(HANGING + source), "hunter-two", timeout=50).stderr
    assert "100,001 records not delivered to csv" in stderr
    assert "does not say yet that the run has ended" in stderr


def test_log_calls_do_not_wait_for_a_disk_that_is_slow(monkeypatch):
    real_open, naps = AppendFile._open, []
    with rllog.set_adapter("tensorboard", "run") as run, monkeypatch.context() as patch:
        patch.setattr(AppendFile, "_open", lambda file: time.sleep(0.3) or real_open(file))
        patch.setattr(run._owner.pump, "make_room", lambda: naps.append(1))
        for step in range(100):
            run.log_scalar("a", 1.0, step)
            time.sleep(0.01)
    assert (naps, len(both_scalars(run.log_dir)["a"])) == ([], 100)


@pytest.mark.parametrize("stuck", ["logs/run", "nothing"])
def test_sigterm_ends_the_process_in_spite_of_a_hung_disk_or_backend(stuck):
    source = """
    class Mute(rllog.BatchLogger):
        def write(self, records):
            while True:  # It even claims to be making progress.
                self.report_progress()
                time.sleep(0.01)
    run = rllog.set_adapter([Mute, "tensorboard"], "run")
    hang(sys.argv[1])
    run.log_series("a", range(1000))
    print(flush=True)
    while True:  # A signal that comes just before a sleep begins does not end it.
        time.sleep(0.05)
    """
    command = [sys.executable, script(HANGING + source), stuck]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as owner:
        try:
            owner.stdout.readline()
            send_signal(owner.pid, STOP)
            assert owner.wait(50) == died_of(STOP)
        finally:
            owner.kill()
    if stuck == "nothing":
        assert len(csv_scalars("logs/run")["a"]) == 1000
        assert {"error": STOP.name, "lost": {"Mute": 1000}}.items() <= read_json("logs/run").items()


def test_a_record_that_takes_long_to_encode_loses_nothing(impatient, monkeypatch):
    gate, real = threading.Event(), histogram._bin_count
    monkeypatch.setattr("rllog._delivery.lane.DISK_PATIENCE", 0.5)
    monkeypatch.setattr(histogram, "_bin_count", lambda *a: gate.wait() and real(*a))
    with rllog.set_adapter("tensorboard", "run") as run:
        run.log_histogram("h", np.arange(100), bins="stone")
        run.log_series("a", range(100))
        wait_until(lambda: csv_scalars(run.log_dir))
        threading.Timer(1.5, gate.set).start()
    assert len(both_scalars(run.log_dir)["a"]) == 100
    assert len(csv_rows(run.log_dir, "histograms.csv")) == 1
    assert read_json(run.log_dir)["lost"] == {}


def test_a_rewind_waits_for_a_slow_fsync(impatient, monkeypatch):
    with rllog.set_adapter("tensorboard", "run") as run:
        run.log_scalar("a", 1)
        state = run.state_dict()
        run.log_scalar("a", 2)
        with monkeypatch.context() as patch:
            patch.setattr("os.fsync", lambda _: time.sleep(0.4))
            run.load_state_dict(state)
        assert both_scalars(run.log_dir) == {"a": [(0, 1)]}
