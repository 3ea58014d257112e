"""Kills, outages and rivals."""

import json
import os
import random
import shutil
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import psutil
import pytest
from bucket_helpers import (
    MANIFEST,
    await_steps,
    check_exact,
    command,
    errors_of,
    job,
    log,
    ls,
    manifest,
    steps,
    steps_done,
    steps_in_events,
)
from helpers import csv_scalars, event_scalars, python, script, wait_until

import rllog
from rllog.testing import MemoryLogger


def finish(logs, attempt, disk):
    Path("stop").touch()
    with job(logs, attempt, disk) as process:
        assert process.wait(120) == 0, errors_of(attempt)


def step_of_checkpoint(url):
    """As a reader finds the bucket: with the rows that the checkpoint counts."""
    from rllog._reading.finding import existing_path

    copy = existing_path(url, None)
    path = copy / "checkpoint.json"
    step = json.loads(path.read_text())["step"] if path.exists() else 0
    rows = csv_scalars(copy).get("loss", []) if (copy / "scalars.csv").exists() else []
    assert [row[0] for row in rows] == list(range(1, len(rows) + 1)) and len(rows) >= step
    return step


def test_twenty_kills_that_take_the_disk_along(s3, logs, tmp_path):
    chance, url, saved = random.Random(0), f"{logs}/ppo", [0]
    for attempt in range(1, 21):
        with job(logs, attempt, tmp_path / "disk") as process:
            if attempt % 5 == 0:  # While it fetches the run, or rewinds it.
                spool = manifest(s3, url)["spool"]
                wait_until(lambda: manifest(s3, url)["spool"] != spool)  # noqa: B023
            else:
                await_steps(process, attempt, chance.randrange(1, 60))
            if attempt % 5 == 1:
                wait_until(lambda: step_of_checkpoint(url) > saved[-1])
            time.sleep(chance.uniform(0, 0.1))
        shutil.rmtree(tmp_path / "disk", ignore_errors=True)
        saved.append(step_of_checkpoint(url))
        assert "waiting" not in errors_of(attempt)
    assert saved == sorted(saved)
    finish(logs, 21, tmp_path / "disk")
    assert {1, 6, 11, 16, 21} <= set(check_exact(s3, url))


def test_a_server_that_stops_for_a_while(s3, logs, tmp_path):
    url = f"{logs}/ppo"
    with job(logs, 1, tmp_path / "disk") as process:
        await_steps(process, 1, 30)
        wait_until(lambda: step_of_checkpoint(url))
        s3.process.send_signal(signal.SIGSTOP)
        try:
            await_steps(process, 1, (reached := steps_done(1) + 200))
        finally:
            s3.process.send_signal(signal.SIGCONT)
        wait_until(lambda: step_of_checkpoint(url) >= reached)
    finish(logs, 2, tmp_path / "another")
    assert check_exact(s3, url).count(1) >= reached


def test_two_machines_that_race(s3, logs, tmp_path):
    url, disks = f"{logs}/ppo", {2: tmp_path / "two", 3: tmp_path / "three"}
    with job(logs, 1, tmp_path / "one") as first:
        await_steps(first, 1, 30)
        wait_until(lambda: step_of_checkpoint(url))
        with job(logs, 2, disks[2]) as second, job(logs, 3, disks[3]) as third:
            wait_until(lambda: "has stopped uploading" in errors_of(1))
            await_steps(first, 1, steps_done(1) + 20)
            (loser,) = wait_until(lambda: [n for n in disks if "machine has" in errors_of(n)])
            Path("stop").touch()
            assert first.wait(120) == 0 == {2: third, 3: second}[loser].wait(120)
            {2: second, 3: third}[loser].wait(120)
    run = rllog.read_run(url)
    found, attempts, _ = run.scalars("attempt")
    assert found.tolist() == list(range(1, len(found) + 1)) == steps_in_events(s3, url)
    assert (run.status, attempts[0], attempts[-1]) == ("finished", 1, 5 - loser)
    (spool,) = tmp_path.glob("one/rllog-spool/**/ppo")
    assert len(csv_scalars(spool)["loss"]) == steps_done(1) and str(spool) in errors_of(1)


def test_a_machine_that_was_outrun_sends_its_backends_nothing_more(logs, machine, warned, caplog):
    backends = ["tensorboard", MemoryLogger, "console"]
    with rllog.set_adapter(backends, "ppo", log_dir=logs) as first:
        (tracker,) = (one for one in first.adapters.values() if isinstance(one, MemoryLogger))
        log(first, 1, 2)
        first.flush()
        machine("second")
        with rllog.set_adapter("csv", "ppo", log_dir=logs, resume=True) as second:
            log(second, 3, 3)
        first.flush()
        log(first, 3, 5)
    assert tracker.scalars == {"loss": [(1, 1), (2, 2)]}
    assert steps(f"{logs}/ppo") == [1, 2, 3]
    assert [row[0] for row in csv_scalars(first.log_dir)["loss"]] == [1, 2, 3, 4, 5]
    assert len(event_scalars(first.log_dir)["loss"]) == 5 and "loss=5" in caplog.text
    (loss,) = (message for message in warned if "not delivered" in message)
    assert "3 records" in loss and "taken the run over" in loss and "rllog sync" not in loss


def test_an_outage_is_told_once_and_made_up_for(logs, gateway, warned):
    with rllog.set_adapter("csv", "ppo", log_dir=logs) as run:
        run.flush()
        gateway.fault = lambda request: "refused"
        log(run, 1, 10)
        run.flush()
        wait_until(lambda: any("tried again" in message for message in warned))
        log(run, 11, 20)
        gateway.fault = lambda request: None
        wait_until(lambda: any("caught up" in message for message in warned))
        run.flush()
        assert steps(f"{logs}/ppo") == list(range(1, 21))
    assert sum("tried again" in message for message in warned) == 1


CUT_OFF = """
    import os, sys, time, rllog

    run = rllog.set_adapter("tensorboard", "ppo", log_dir=sys.argv[1])
    run.log_scalar("loss", 1, 1)
    run.flush()
    open("step-1", "w").write(".")
    while not os.path.exists("cut"):
        time.sleep(0.01)
    run.log_scalar("loss", 2, 2)
    run.state_dict()
    run.close(timeout=0.5)
"""


@pytest.fixture
def left_behind(logs, gateway, machine):
    """This machine's spool has the steps 1 and 2, and the bucket only 1."""
    with job(logs, 1, machine("first"), CUT_OFF, interval=1000) as process:
        await_steps(process, 1, 1)
        gateway.fault = lambda request: "refused"
        Path("cut").touch()
        assert process.wait(120) == 0
    gateway.fault = lambda request: None
    assert f"rllog sync {logs}/ppo" in errors_of(1) and steps(f"{logs}/ppo") == [1]
    (spool,) = machine("first").glob("rllog-spool/**/ppo")
    return spool


def test_sync_catches_the_bucket_up_and_removes_the_spool(logs, left_behind):
    assert f"ppo: uploaded to {logs}/ppo" in command("sync", logs)
    assert steps(f"{logs}/ppo") == [1, 2] and not left_behind.exists()
    assert ls(logs)["ppo"]["status"] != "killed"


def test_a_resume_goes_on_from_a_spool_that_is_ahead(s3, logs, left_behind):
    with rllog.set_adapter("tensorboard", "ppo", log_dir=logs, resume=True) as run:
        assert steps(f"{logs}/ppo") == [1, 2]
        log(run, 3, 3)
    assert steps(f"{logs}/ppo") == [1, 2, 3] == steps_in_events(s3, f"{logs}/ppo")


def test_a_spool_that_was_outrun_makes_way_and_is_kept(logs, left_behind, machine, warned):
    machine("second")
    with rllog.set_adapter("tensorboard", "ppo", log_dir=logs, resume=True) as run:
        log(run, 5, 5)
    machine("first")
    with rllog.set_adapter("tensorboard", "ppo", log_dir=logs, resume=True) as run:
        log(run, 6, 6)
    (kept,) = machine("first").glob("rllog-kept/**/ppo")
    assert steps(f"{logs}/ppo") == [1, 5, 6] and steps(kept) == [1, 2]
    assert any(str(kept) in message for message in warned)


def test_an_old_copy_of_the_spool_does_not_take_the_bucket_back(logs, machine):
    with rllog.set_adapter("csv", "ppo", log_dir=logs) as run:
        log(run, 1, 1)
        run.flush()
        shutil.copytree(machine("first"), "snapshot")
        (run.log_dir / "model.bin").write_text("trained")
        run.flush()
    machine("snapshot")
    with rllog.set_adapter("csv", "ppo", log_dir=logs, resume=True) as run:
        assert (run.log_dir / "model.bin").read_text() == "trained"


def test_rows_that_a_power_cut_took_come_back_from_the_bucket(logs):
    with rllog.set_adapter("csv", "ppo", log_dir=logs) as run:
        log(run, 1, 10)
    os.truncate(run.log_dir / "scalars.csv", 60)
    with rllog.set_adapter("csv", "ppo", log_dir=logs, resume=True) as run:
        log(run, 11, 11)
    assert steps(f"{logs}/ppo") == list(range(1, 12))


def test_deleting_the_spool_in_mid_run_deletes_nothing_in_the_bucket(logs):
    with rllog.set_adapter("csv", "ppo", log_dir=logs) as run:
        log(run, 1, 10)
        run.flush()
        run.log_dir.rename("gone")
        run.state_dict()
        log(run, 11, 12)
    command("download", f"{logs}/ppo", "here")
    (before,) = Path("here/abandoned").glob("deleted-*")
    assert steps("here") == [11, 12] and steps(before) == list(range(1, 11))


def test_a_commit_whose_answer_is_lost_counts_once(s3, logs, gateway, warned):
    seen = []

    def lose_some(request):
        seen.append(is_commit := request.method == "PUT" and MANIFEST in request.path)
        return "answer lost" if is_commit and sum(seen) % 3 == 1 else None

    gateway.fault = lose_some
    with rllog.set_adapter("tensorboard", "ppo", log_dir=logs) as run:
        for step in range(1, 5):
            log(run, step, step)
            run.flush()
    with rllog.amend(f"{logs}/ppo") as more:
        log(more, 1, 3, "test")
    assert steps(f"{logs}/ppo") == [1, 2, 3, 4] == steps_in_events(s3, f"{logs}/ppo")
    assert run.exp_name == "ppo" and steps(f"{logs}/ppo", "test") == [1, 2, 3]
    assert not any("another machine" in message for message in warned)


def test_rows_pass_a_large_file_and_the_old_one_stays_until_it_is_there(logs, gateway, machine):
    has_begun, may_end = threading.Event(), threading.Event()

    def hold_up(request):
        if request.method == "PUT" and "new.bin" in request.path:
            has_begun.set()
            may_end.wait(120)

    gateway.fault = hold_up
    with rllog.set_adapter("csv", "ppo", log_dir=logs) as run:
        (run.log_dir / "old.bin").write_text("old")
        run.flush()
        (run.log_dir / "new.bin").write_bytes(data := os.urandom(20 * 1024**2))
        (run.log_dir / "old.bin").unlink()
        run.flush(timeout=0)
        assert has_begun.wait(60)
        log(run, 1, 3)
        wait_until(lambda: run.flush(timeout=0.1) or steps(f"{logs}/ppo") == [1, 2, 3])
        log(run, 4, 4)
        run.close(timeout=1)
        wait_until(lambda: steps(f"{logs}/ppo") == [1, 2, 3, 4])
        command("download", f"{logs}/ppo", "during")
        assert rllog.read_run(f"{logs}/ppo").status == ls(logs)["ppo"]["status"] == "running"
        may_end.set()
    wait_until(lambda: ls(logs)["ppo"]["status"] == "finished")
    command("download", f"{logs}/ppo", "after")
    assert [path.name for path in Path("during").glob("*.bin")] == ["old.bin"]
    assert [path.read_bytes() == data for path in Path("after").glob("*.bin")] == [True]
    assert max(gateway.sizes("PUT")) <= 8 * 1024**2 and len(gateway.sizes("PUT", "new.bin")) == 3


WAITING = """
    import sys, time, rllog

    run = rllog.set_adapter("tensorboard", "ppo", log_dir=sys.argv[1])
    run.flush()
    run.log_scalar("loss", 1, 1)
    run.state_dict()
    print(run.log_dir, flush=True)
    time.sleep(200)
"""


@pytest.mark.parametrize("number, status", [(signal.SIGTERM, "failed"), (signal.SIGKILL, "killed")])
def test_the_end_of_a_process_is_uploaded_and_its_spool_removed(logs, number, status):
    with subprocess.Popen([sys.executable, script(WAITING), logs], stdout=-1, text=True) as process:
        spool = Path(process.stdout.readline().strip())
        process.send_signal(number)
    wait_until(lambda: not spool.exists())
    assert ls(logs)["ppo"]["status"] == rllog.read_run(f"{logs}/ppo").status == status
    assert steps(f"{logs}/ppo") == [1] == steps(spool) and list(ls(spool.parent)) == ["ppo"]


def test_a_job_that_dies_slowly_is_not_taken_for_a_live_one(logs):
    source = """
        import sys, rllog
        from rllog._bucket.helper import helper

        run = rllog.set_adapter("csv", "ppo", log_dir=sys.argv[1])
        run.flush()
        run.log_scalar("loss", 1, 1)
        run.state_dict()
        helper().standing_orders.clear()
        helper()._process.stdin.close()  # As a kill does, a moment before it frees the lock.
        print(run.log_dir, flush=True)
        sys.stdin.read()
    """
    with subprocess.Popen([sys.executable, script(source), logs], stdin=-1, stdout=-1) as process:
        spool = Path(process.stdout.readline().decode().strip())
        wait_until(lambda: steps(f"{logs}/ppo") == [1])
        process.kill()
    wait_until(lambda: not spool.exists())
    assert rllog.read_run(f"{logs}/ppo").status == "killed"


def test_a_helper_that_is_killed_is_replaced(logs, monkeypatch):
    monkeypatch.setenv("RLLOG_UPLOAD_SECONDS", "0.1")
    monkeypatch.setenv("AWS_SDK_UA_APP_ID", "a helper of its own")
    with rllog.set_adapter("csv", "ppo", log_dir=logs) as run:
        run.flush()
        for child in psutil.Process().children():  # As the first process, we inherit the orphans.
            if child.status() != "zombie" and "AWS_SDK_UA_APP_ID" in child.environ():
                child.kill()
                child.wait(60)
                log(run, 1, 3)
        monkeypatch.delenv("AWS_SDK_UA_APP_ID")
        wait_until(lambda: steps(f"{logs}/ppo") == [1, 2, 3])


def test_forked_workers_log_and_read_and_no_client_is_imported(logs):
    source = """
        import multiprocessing, sys, rllog

        def work(number):
            run.log_scalar(f"worker{number}", number, 1)
            assert rllog.read_run(sys.argv[1] + "/ppo").names

        with rllog.set_adapter("csv", "ppo", log_dir=sys.argv[1]) as run:
            run.log_scalar("loss", 1, 1)
            run.flush()
            rllog.read_run(sys.argv[1] + "/ppo")
            fork = multiprocessing.get_context("fork")
            workers = [fork.Process(target=work, args=[number]) for number in range(2)]
            [worker.start() for worker in workers], [worker.join() for worker in workers]
            assert [worker.exitcode for worker in workers] == [0, 0]
        assert "obstore" not in sys.modules
    """
    assert "rllog:" not in python(script(source), logs).stderr
    assert rllog.read_run(f"{logs}/ppo").names == ["loss", "worker0", "worker1"]


def test_a_file_that_the_bucket_refuses_holds_up_neither_rows_nor_close(logs, gateway, warned):
    gateway.fault = lambda request: "refused" if "model.bin" in request.path else None
    with rllog.set_adapter("csv", "ppo", log_dir=logs) as run:
        run.flush()
        (run.log_dir / "model.bin").write_text("small")
        log(run, 1, 2)
        wait_until(lambda: run.flush() or steps(f"{logs}/ppo") == [1, 2])
        (run.log_dir / "model.bin").write_bytes(bytes(1024**2 + 1))
    assert "lacks the end of the run" in warned[-1]
    gateway.fault = lambda request: None
    wait_until(lambda: ls(logs)["ppo"]["status"] == "finished")


def test_a_full_disk_does_not_stop_the_uploads(logs, machine):
    source = """
        import contextlib, subprocess, sys, rllog

        subprocess.run(["mount", "-t", "tmpfs", "-o", "size=2m", "none", "first"], check=True)
        with rllog.set_adapter("csv", "ppo", log_dir=sys.argv[1]) as run:
            run.log_scalar("loss", 1, 1)
            run.flush()
            with contextlib.suppress(OSError), open("first/filler", "wb", buffering=0) as filler:
                while True:
                    filler.write(bytes(4096))
            for step in (2, 3, 4):  # They fit in the table's last block.
                run.log_scalar("loss", step, step)
                run.flush()
            print(flush=True)
            input()
    """
    machine("first").mkdir()
    with subprocess.Popen(
        ["unshare", "-m", sys.executable, script(source), logs], stdin=-1, stdout=-1
    ) as process:
        process.stdout.readline()
        found = steps(f"{logs}/ppo")
        process.communicate(b"\n")
    assert found == [1, 2, 3, 4]


def test_a_spool_stays_while_its_program_lives(logs):
    with rllog.set_adapter("csv", "ppo", log_dir=logs) as run:
        log(run, 1, 1)
    python("-m", "rllog", "sync", logs)
    assert csv_scalars(run.log_dir)["loss"]
