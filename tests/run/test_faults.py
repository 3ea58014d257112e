"""The owner's faults, in real processes."""

import os
import signal
import subprocess
import sys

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
    assert (info["status"], info["error"]) == ("failed" if error else "finished", error)


@pytest.mark.parametrize(
    ("ending", "status", "cause"),
    [
        ("sys.exit(99)", 99, "exit status 99"),
        ("exit('message')", 1, "exit status 1"),
        (
            "signal.signal(15, lambda *_: sys.exit(99)); signal.raise_signal(15)",
            99,
            "exit status 99",
        ),
        ("try: sys.exit(2)\nfinally: print()", 2, "exit status 2"),
        ("try: sys.exit(3)\nfinally: rllog.current().close()", 3, "exit status 3"),
        ("try: 1 / 0\nexcept Exception: rllog.current().close()", 0, None),
        ("sys.exit(0)", 0, None),
        ("try: sys.exit(2)\nexcept SystemExit: pass", 0, None),
        ("def f():\n try: sys.exit(2)\n except SystemExit: pass\nf(); raise SystemExit", 0, None),
        ("import threading; threading.Thread(target=sys.exit, args=(2,)).start()", 0, None),
    ],
)
def test_a_run_is_finished_only_if_the_exit_status_says_so(ending, status, cause):
    opening = "import os, signal, sys, rllog; rllog.set_adapter('csv', 'run')"
    python("-c", f"{opening}\n{ending}", status=status)
    info = read_json("logs/run")
    assert (info["status"], info["cause"]) == ("failed" if cause else "finished", cause)


def test_sys_exit_is_put_back():
    original = sys.exit
    with rllog.set_adapter("csv", "run"), pytest.raises(SystemExit, match="3"):
        sys.exit(3)
    assert sys.exit is original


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
    os.mkdir("disk")
    if limit == "quota":
        result = python(script(FULL_DISK), limit)
    else:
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
        result = python(*mount[1:], sys.executable, script(FULL_DISK), limit, executable=mount[0])
    assert "rllog could not write" in result.stdout
    assert result.stderr.count("is failing") == 2
    assert both_scalars("result") == {"a": [(step, step) for step in range(50_000)]}
    assert read_json("result")["lost"] == {}
