"""The owner's faults, in real processes."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from helpers import (
    KILLED,
    both_scalars,
    csv_rows,
    csv_scalars,
    died_of,
    needs_posix,
    python,
    read_json,
    script,
    wait_until,
)
from signals import KILL, STOP, send_signal

import rllog

OWNER = """
    import os, signal, sys, time, numpy, rllog
    from signals import KILL, STOP, send_signal
    from rllog._run import hooks
    hooks.STORE_SECONDS = hooks.BACKEND_SECONDS = 50  # A busy machine is not what is tested.
    run = rllog.set_adapter("tensorboard", "run", %s)
    run.log_video("v", numpy.zeros((30, 64, 64, 3), "uint8"))
    for step in range(10_000):
        run.log_scalar("a", float(step), step)
    %s
"""
POINTS = {"a": [(step, step) for step in range(10_000)]}


@pytest.mark.parametrize(
    ("ending", "status", "error"),
    [
        ("pass", 0, None),
        ("1 / 0", 1, "ZeroDivisionError"),
        ("exec('try: 1 / 0\\nfinally: run.close()')", 1, "ZeroDivisionError"),
        ("with run: sys.exit(3)", 3, "SystemExit"),
        ("with run: sys.exit()", 0, None),
        (
            "send_signal(os.getpid(), signal.SIGINT); time.sleep(60)",
            died_of(2),
            "KeyboardInterrupt",
        ),
        ("send_signal(os.getpid(), STOP); time.sleep(60)", died_of(STOP), STOP.name),
    ],
)
def test_endings_lose_nothing_and_keep_the_exit_status(ending, status, error):
    assert "rllog:" not in python(script(OWNER % ("", ending)), status=status).stderr
    assert both_scalars("logs/run") == POINTS
    assert len(csv_rows("logs/run", "media.csv")) == 1
    info = read_json("logs/run")
    assert (info["status"], info["error"]) == (
        "failed" if error else "exited" if ending == "pass" else "finished",
        error,
    )


@pytest.mark.parametrize(
    ("ending", "exit_status", "status", "cause"),
    [
        ("sys.exit(99)", 99, "exited", None),
        ("raise SystemExit('diverged')", 1, "exited", None),
        ("run.log_scalar('a', 1, 98)", 0, "exited", None),
        ("run.log_scalar('a', 1, 99)", 0, "finished", None),
        ("run.log_scalar('a', 1, 100); 1 / 0", 1, "failed", None),
        ("try: sys.exit(3)\nfinally: run.close()", 3, "failed", "exit status 3"),
        ("try: sys.exit()\nfinally: run.close()", 0, "finished", None),
        ("try: 1 / 0\nexcept Exception: run.close()", 0, "finished", None),
    ],
)
def test_a_run_is_finished_only_if_it_was_closed_or_reached_its_total(
    ending, exit_status, status, cause
):
    opening = "import sys, rllog; run = rllog.set_adapter('csv', 'run', total_steps=100)"
    python("-c", f"{opening}\n{ending}", status=exit_status)
    info = read_json("logs/run")
    assert (info["status"], info["cause"]) == (status, cause)


@pytest.mark.parametrize(
    ("handler", "block"),
    [
        ("lambda *_: sys.exit(0)", "with run: train()"),
        ("functools.partial(Job.stop, None)", "with run: train()"),
        ("Job().stop", "try: train()\nfinally: run.close()"),
    ],
)
def test_a_job_whose_signal_handler_exits_with_0_has_not_finished_and_starts_over(handler, block):
    source = """
        import functools, signal, sys, rllog

        class Job:
            def stop(self, number, frame):
                sys.exit(0)

        def train():
            run.log_scalar("a", 1.0, 0)
            signal.raise_signal(signal.SIGTERM)

        signal.signal(signal.SIGTERM, %s)
        run = rllog.set_adapter("csv", "run")
        exec(%r)
    """
    python(script(source % (handler, block)))
    assert rllog.read_run("logs/run").status == "exited"
    with rllog.set_adapter("csv", "run", resume=True) as run:
        assert run.load_model({}) is None
        run.log_scalar("a", 2.0, 0)
    assert rllog.read_run("logs/run").scalars("a").values.tolist() == [2.0]


def test_sys_exit_leaves_the_programs_open_files_whole():
    source = """
        import sys, rllog

        def main():
            original, run = sys.exit, rllog.set_adapter("csv", "run")
            assert sys.exit is original
            (file := open("result.txt", "w")).write("result")
            sys.exit(0)

        main()
    """
    python(script(source))
    assert Path("result.txt").read_text() == "result"


@needs_posix("pthreads")
def test_sigterm_ends_a_job_whose_main_thread_hangs_in_c():
    hang = (
        "import ctypes, threading; libc, mutex = ctypes.CDLL(None), ctypes.create_string_buffer(64)"
        "; libc.pthread_mutex_lock(mutex)"
        "; threading.Timer(0.5, signal.pthread_kill, (threading.get_ident(), 15)).start()"
        "; libc.pthread_mutex_lock(mutex)"
    )
    python(script(OWNER % ("", hang)), status=-signal.SIGTERM)
    assert both_scalars("logs/run") == POINTS
    info = rllog.read_run("logs/run").info
    assert info["error"] == "SIGTERM" and "pthread_mutex_lock" in info["traceback"]


def test_sigterm_waits_for_a_store_that_stalls_for_longer_than_a_flush_would():
    stall = (
        "from rllog._delivery import lane; lane.PATIENCE = 0.1; run.flush()"
        "; sys.addaudithook(lambda e, a: e == 'open' and 'scalars' in str(a[0]) and time.sleep(1))"
        "; run.log_scalar('b', 1.0, 0); send_signal(os.getpid(), STOP); time.sleep(60)"
    )
    python(script(OWNER % ("", stall)), status=died_of(STOP))
    assert both_scalars("logs/run") == {**POINTS, "b": [(0, 1)]}


def test_a_value_that_was_slow_to_fetch_wakes_the_pump(monkeypatch):
    class Slow:
        def __float__(self):
            wait_until(lambda: not run._fast_names)
            time.sleep(0.1)
            return 2.0

    monkeypatch.setattr("rllog._delivery.pump._DOZE", 3600)
    with rllog.set_adapter("csv", "run") as run:
        run.log_scalar("a", 1.0, 0)
        run.log_scalar("a", Slow(), 1)
        wait_until(lambda: len(csv_rows("logs/run")) == 2)


@pytest.mark.parametrize("number", [signal.SIGINT, STOP, KILL])
def test_a_signal_in_a_flood_of_calls(number):
    source = """
        import itertools, mmap, rllog
        with open("count", "w+b") as file:
            file.truncate(8)
            count = memoryview(mmap.mmap(file.fileno(), 8)).cast("q")
        run = rllog.set_adapter("tensorboard", "run")
        for step in itertools.count():
            run.log_scalar("a", 1.0, step)
            count[0] = step + 1
            if step == 100_000:
                print(flush=True)
    """
    with subprocess.Popen([sys.executable, script(source)], stdout=subprocess.PIPE) as owner:
        owner.stdout.readline()
        send_signal(owner.pid, number)
    assert owner.returncode == (KILLED if number == KILL else died_of(number))
    with open("count", "rb") as file:
        logged = int.from_bytes(file.read(), sys.byteorder)
    stored = rllog.read_run("logs/run")
    steps = stored.scalars("a").steps.tolist()
    assert steps == list(range(len(steps)))
    if number == KILL:
        assert stored.status == "killed"
    else:
        assert len(steps) - logged in (0, 1)
        assert len(both_scalars("logs/run")["a"]) == len(steps)


def test_sigkill_loses_nothing_in_the_foreground():
    kill = "os.kill(os.getpid(), KILL)"
    python(script(OWNER.replace("10_000", "500") % ("background=False", kill)), status=KILLED)
    assert both_scalars("logs/run") == {"a": POINTS["a"][:500]}
    assert len(csv_rows("logs/run", "media.csv")) == 1


def test_a_lone_point_reaches_the_disk_by_itself():
    with rllog.set_adapter("tensorboard", "run") as run:
        run.log_scalar("a", 1.0)
        assert wait_until(lambda: csv_scalars(run.log_dir)) == {"a": [(0, 1)]}


@pytest.mark.parametrize("number", sorted({signal.SIGTERM, STOP}))
def test_signal_handlers_are_respected(number):
    with rllog.set_adapter("csv", "a", handle_sigterm=False):
        assert signal.getsignal(number) is signal.SIG_DFL
    with rllog.set_adapter("csv", "b"):
        assert signal.getsignal(number) is not signal.SIG_DFL
    assert signal.signal(number, print) is signal.SIG_DFL
    with rllog.set_adapter("csv", "c"):
        assert signal.signal(number, signal.SIG_DFL) is print


def python_on_small_disk(*arguments):
    """Run a script with a file system of 16 MiB in `disk/`."""
    os.mkdir("disk")
    mount = [
        "unshare",
        "-rm",
        "sh",
        "-c",
        'mount -t tmpfs -o size=16m none disk && exec "$@"',
        "sh",
    ]
    if sys.platform != "linux" or subprocess.run([*mount, "true"]).returncode:
        pytest.skip("needs a mount namespace")
    return python(*mount[1:], sys.executable, *arguments, executable=mount[0])


FULL_DISK = """
    import os, resource, shutil, signal, sys, rllog
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)

    def fill(full):
        if sys.argv[1] == "quota":
            resource.setrlimit(resource.RLIMIT_FSIZE, (30_001 if full else -1, -1))
        elif full:
            with open("disk/filler", "wb") as filler:
                filler.write(bytes(shutil.disk_usage("disk").free - 20_000))
        else:
            os.remove("disk/filler")

    with rllog.set_adapter("tensorboard", "run", log_dir="disk") as run:
        for step in range(50_000):
            run.log_scalar("a", float(step), step)
            if step == 100:
                run.flush()
                fill(True)
            if step == 40_000:
                try:
                    run.flush(timeout=3)
                except OSError as error:
                    print(error)
                fill(False)
    shutil.copytree("disk/run", "result")
"""


@needs_posix("limit on a file's size, and no tmpfs")
@pytest.mark.parametrize("limit", ["quota", "tmpfs"])
def test_writing_goes_on_after_a_full_disk(limit):
    if limit == "quota":
        os.mkdir("disk")
        result = python(script(FULL_DISK), limit)
    else:
        result = python_on_small_disk(script(FULL_DISK), limit)
    assert "rllog could not write" in result.stdout
    assert result.stderr.count("is failing") == 2
    assert both_scalars("result") == {"a": [(step, step) for step in range(50_000)]}
    assert read_json("result")["lost"] == {}


def test_a_run_that_is_closed_on_a_full_disk_says_so():
    source = """
        import contextlib, shutil, pytest, rllog
        run = rllog.set_adapter("csv", "run", log_dir="disk")
        run.log_scalar("a", 0.0)
        run.flush()
        with contextlib.suppress(OSError), open("disk/filler", "wb", 0) as file:
            while True:
                file.write(bytes(4096))
        run.log_series("a", range(2000))
        with pytest.raises(OSError, match="No space left"):
            run.close(timeout=1)
        shutil.copytree(run.log_dir, "result")
    """
    python_on_small_disk(script(source))
    info = read_json("result")
    assert (info["status"], info["error"], info["lost"]) == ("failed", "OSError", {"csv": 2000})
