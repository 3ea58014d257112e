"""The program's own files in `run.log_dir`, whatever becomes of them in the middle of an upload."""

import os
import sys
import threading
from functools import partial
from itertools import count
from pathlib import Path

from bucket_helpers import command, steps
from helpers import python, script, wait_until

import rllog
from rllog._mirror import picture
from rllog._mirror.commits import Commit
from rllog._mirror.uploader import Uploader


class Nowhere:
    def put(self, name, data): ...


def saved_after(monkeypatch, folder, look):
    """The names in a picture, if `look(scan)` stands for each look at the program's own files."""
    scan = picture.scan

    def scanning(folder, is_wanted):
        real = partial(scan, folder, is_wanted)
        return look(real) if is_wanted("own") else real()

    monkeypatch.setattr(picture, "scan", scanning)
    return set(picture.Picture(folder, Uploader(Nowhere(), Commit())).saved())


def test_files_that_keep_coming_and_going_hold_up_no_checkpoint(monkeypatch):
    numbers, folder = count(1), Path("run").absolute()

    def look(scan):
        (folder / f"frame{(number := next(numbers))}").touch()
        (folder / f"frame{number - 1}").unlink(missing_ok=True)
        return scan()

    (folder / "checkpoints").mkdir(parents=True)
    (folder / "checkpoints/step_1.pt").touch(), (folder / "model.bin").touch()
    names = saved_after(monkeypatch, folder, look)
    assert {"checkpoints/step_1.pt", "model.bin", f"frame{next(numbers) - 1}"} <= names


def test_a_look_that_misses_the_old_checkpoint_and_the_new_is_not_believed(monkeypatch):
    (folder := Path("run").absolute()).mkdir()
    (folder / "new.bin").touch()
    missed = [{}]
    names = saved_after(monkeypatch, folder, lambda scan: missed.pop() if missed else scan())
    assert names == {"new.bin"}


def test_a_small_file_never_names_a_checkpoint_that_the_bucket_lacks(logs, gateway):
    reached = {name: threading.Event() for name in ("step1", "step2")}
    may_pass = {name: threading.Event() for name in reached}

    def hold_up(request):
        for name in reached:
            if request.method == "PUT" and name in request.path:
                reached[name].set()
                may_pass[name].wait(120)

    gateway.fault = hold_up
    with rllog.set_adapter("csv", "ppo", log_dir=logs) as run:
        run.flush()
        Path("large").write_bytes(bytes(41 * 1024**2))
        (run.log_dir / "latest").write_text("step1")
        os.rename("large", run.log_dir / "step1")
        run.flush(timeout=0)
        assert reached["step1"].wait(60)
        (run.log_dir / "step2").write_text("newer")
        (run.log_dir / "latest").write_text("step2")
        may_pass["step1"].set()
        wait_until(lambda: run.flush(timeout=0.1) or reached["step2"].is_set())
        command("download", f"{logs}/ppo", "during")
        may_pass["step2"].set()
    latest = Path("during/latest")
    assert not latest.exists() or latest.read_text() == "step1"


def test_an_unreadable_file_or_folder_holds_up_nothing_else(logs):
    source = """
        import sys, rllog

        with rllog.set_adapter("csv", "ppo", log_dir=sys.argv[1]) as run:
            (run.log_dir / "folder").mkdir()
            (run.log_dir / "folder/early").write_text("early")
            run.flush()
            (run.log_dir / "folder").chmod(0)
            (run.log_dir / "file").touch(0)
            (run.log_dir / "late").write_text("late")
            run.log_scalar("loss", 1, 1)
            run.flush()
    """
    # In a user namespace of its own, root is bound by permissions.
    told = python("-U", sys.executable, script(source), logs, executable="unshare").stderr
    assert told.count("may not be read") == told.count("rllog:") == 2
    command("download", f"{logs}/ppo", "here")
    assert steps("here") == [1] and rllog.read_run("here").status == "finished"
    assert Path("here/folder/early").exists() and Path("here/late").exists()


def test_a_file_that_is_only_named_like_an_event_file_arrives_whole(logs):
    files = {"tfevents.txt": b"note", "tfevents.tar": bytes(100), "tfevents" * 30: b"long" * 10}
    with rllog.set_adapter("csv", "ppo", log_dir=logs) as run:
        for name, data in files.items():
            (run.log_dir / name).write_bytes(data)
    command("download", f"{logs}/ppo", "here")
    assert {name: Path("here", name).read_bytes() for name in files} == files
