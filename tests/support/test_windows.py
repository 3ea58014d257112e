"""Windows' own rules: files that are held open, names, pipes and the console's keys."""

import os
import pickle
import subprocess
import sys
import threading
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from helpers import (
    both_scalars,
    contents,
    csv_rows,
    csv_scalars,
    died_of,
    needs_windows,
    python,
    read_json,
    script,
)
from signals import STOP, send_signal

import rllog

pytestmark = needs_windows


@pytest.fixture(autouse=True)
def brief_patience(monkeypatch):
    monkeypatch.setattr("rllog._support.files._PATIENCE", 0.3)


@contextmanager
def in_a_spreadsheet(path):
    """Excel lets others read a file that it shows, and nothing else."""
    import win32file as api

    handle = api.CreateFile(
        str(path), api.GENERIC_READ, api.FILE_SHARE_READ, None, api.OPEN_EXISTING, 0, None
    )
    try:
        yield
    finally:
        handle.Close()


def rising(count):
    return {"a": [(step, step) for step in range(count)]}


@pytest.fixture
def run():
    with rllog.set_adapter("tensorboard", "run") as run:
        run.log_series("a", range(10))
        run.log_image("i", np.zeros((4, 4)), 9)
        run.flush()
        yield run


def test_readers_of_the_tables_and_events_hold_up_no_rewind(run, warned):
    (events,) = run.log_dir.glob("*tfevents*")
    with open(events, "rb"), open(run.log_dir / "scalars.csv", "rb"):
        state = run.state_dict()
        run.log_series("a", range(10, 20))
        run.load_state_dict(state)
        assert both_scalars(run.log_dir) == rising(10)
    assert warned == []


def test_a_reader_that_lets_go_soon_is_waited_for(run, monkeypatch, warned):
    monkeypatch.setattr("rllog._support.files._PATIENCE", 60)
    reader = open(run.log_dir / "run.json", "rb")  # noqa: SIM115
    threading.Timer(1, reader.close).start()
    run.close()
    assert (read_json(run.log_dir)["status"], warned) == ("finished", [])


def test_a_held_run_file_is_named_and_no_record_is_lost(run):
    run.log_scalar("a", 10)
    with open(run.log_dir / "run.json"), pytest.raises(OSError, match=r"run\.json is held open"):
        run.close()
    assert both_scalars(run.log_dir) == rising(11)
    assert not list(run.log_dir.rglob("*.partial"))
    rllog.set_adapter("csv", "run", resume=True).close()


def test_records_wait_while_a_spreadsheet_has_the_table(run, warned):
    with in_a_spreadsheet(run.log_dir / "scalars.csv"):
        state = run.state_dict()
        assert "could not be synced" in warned[0]
        run.log_series("a", range(10, 20))
        with pytest.raises(OSError, match=r"scalars\.csv is held open"):
            run.flush(timeout=5)
    run.flush()
    assert both_scalars(run.log_dir) == rising(20)
    run.load_state_dict(state)
    run.close()
    assert (both_scalars(run.log_dir), read_json(run.log_dir)["lost"]) == (rising(10), {})


@pytest.mark.parametrize("pattern", ["scalars.csv", "media/*", "checkpoints/*"])
def test_a_rewind_names_the_file_that_is_held_and_changes_nothing(run, pattern):
    (run.log_dir / "checkpoints").mkdir()
    (run.log_dir / "checkpoints/step_000000000009.pt").write_bytes(b"weights")
    (held,) = run.log_dir.glob(pattern)
    with in_a_spreadsheet(held), pytest.raises(PermissionError, match=f"{held.name} is held open"):
        run.rewind(4)
    run.log_scalar("a", 10)
    run.flush()
    assert both_scalars(run.log_dir) == rising(11)
    assert len(contents(run.log_dir / "media")) == len(contents(run.log_dir / "checkpoints")) == 1
    run.rewind(4)
    assert both_scalars(run.log_dir) == rising(5)
    assert contents(run.log_dir / "media") == contents(run.log_dir / "checkpoints") == {}


@pytest.mark.parametrize("holder", ["tensorboard", "spreadsheet"])
def test_a_rewind_past_the_start_of_an_event_file_that_is_held(run, holder, monkeypatch):
    monkeypatch.setattr("rllog._delivery.lane.PATIENCE", 1.0)
    run.close()
    with rllog.set_adapter("tensorboard", "run", resume=True) as run:
        run.log_series("a", range(10, 20))
        run.flush()
        later = max(run.log_dir.glob("*tfevents*"))
        if holder == "tensorboard":
            with open(later, "rb"):
                run.rewind(4)
                assert both_scalars(run.log_dir) == rising(5)
        else:
            with in_a_spreadsheet(later), pytest.raises(OSError, match=f"{later.name} is held"):
                run.rewind(4)
        monkeypatch.setattr("rllog._delivery.lane.PATIENCE", 10.0)
        run.log_scalar("a", 5)
    with rllog.set_adapter("tensorboard", "any", resume=run.log_dir) as run:
        run.log_scalar("a", 6)
    assert both_scalars(run.log_dir) == rising(7)


@pytest.mark.parametrize(
    ("name", "fault"),
    [
        ("ppo 12:30", "no ':'"),
        ("sweep/lr?", r"no '\?'"),
        ('a"b', "no '\"'"),
        ("tab\t1", r"no '\\t'"),
        ("ppo.", "dot or a space"),
        ("ppo /seed1", "dot or a space"),
        ("aux", "aux for a device"),
        ("sweep/COM1.old", "COM1 for a device"),
        ("C:run", "inside log_dir"),
        ("\\run", "inside log_dir"),
    ],
)
def test_a_name_that_windows_forbids_is_refused(name, fault):
    with pytest.raises(ValueError, match=fault):
        rllog.set_adapter("csv", name)
    assert os.listdir() == []


@pytest.mark.parametrize("name", ["console", "aux_loss", "lr=0.1,x=[1]", "sweep\\seed1", "報酬"])
def test_other_names_are_taken(name):
    with rllog.set_adapter("csv", name) as run:
        assert run.log_dir == Path("logs", name).absolute()
        assert run.exp_name == name.replace("\\", "/")


def test_resuming_by_a_name_in_another_case_is_refused():
    rllog.set_adapter("csv", "sweep/ppo").close()
    for name in ("sweep/PPO", "Sweep/ppo"):
        with pytest.raises(ValueError, match=r"sweep.ppo, as this disk does not tell upper"):
            rllog.set_adapter("csv", name, resume=True)
    rllog.set_adapter("csv", "Sweep/sac", resume=True).close()
    rllog.set_adapter("csv", "sweep/ppo", resume=True).close()


def test_a_run_whose_paths_pass_260_characters():
    def beyond_reach():
        return [path for path in opened if len(path) > 259 and not path.startswith("\\\\?\\")]

    # Wine takes any length, so what Windows would refuse is looked for here.
    opened, name = [], "n" * 100 + "/" + "m" * 120
    sys.addaudithook(
        lambda event, arguments: event == "open" and name and opened.append(str(arguments[0]))
    )
    for resume in (False, True):
        with rllog.set_adapter("tensorboard", name, resume=resume) as run:
            run.log_series("a", range(10))
            run.log_text("t" * 100, "text", 9)
            run.rewind(4)
    stored, name = rllog.read_run(Path("logs", name)), ""
    assert stored.scalars("a").values.tolist() == [0, 1, 2, 3, 4]
    assert max(map(len, opened)) > 300
    assert beyond_reach() == []


def test_the_pipe_is_closed_to_other_users():
    import win32api
    import win32security as security

    from rllog._delivery.workers import pipes

    token = security.OpenProcessToken(win32api.GetCurrentProcess(), security.TOKEN_QUERY)
    user = security.GetTokenInformation(token, security.TokenUser)[0]
    with rllog.set_adapter("csv", "run") as run:
        pickle.dumps(run)
        pipe = pipes.connect(run._role.address, bool)
        rights = security.GetKernelObjectSecurity(pipe.handle, security.DACL_SECURITY_INFORMATION)
        pipe.close()
    entries = rights.GetSecurityDescriptorDacl()
    assert [entries.GetAce(index)[2] for index in range(entries.GetAceCount())] == [user]
    with pytest.raises(FileNotFoundError):
        pipes.connect(run._role.address, bool)


def test_a_worker_sends_nothing_to_another_users_pipe(monkeypatch):
    import win32security

    from rllog._delivery.workers import pipes

    with rllog.set_adapter("csv", "run") as run:
        pickle.dumps(run)
        guests = win32security.ConvertStringSidToSid("S-1-5-32-546")
        with monkeypatch.context() as patch, pytest.raises(PermissionError, match="another user"):
            patch.setattr(run._owner.pump._listener._hub, "_listening", False)
            patch.setattr(pipes, "_this_user", lambda: guests)
            pipes.connect(run._role.address, bool)


def test_ctrl_c_at_a_console_loses_nothing_of_the_owner_or_its_worker():
    source = """
        import multiprocessing, os, signal, time, rllog
        def work(run):
            run.log_series("worker", range(100))
            os.kill(0, signal.CTRL_C_EVENT)
            time.sleep(100)
        if __name__ == "__main__":
            run = rllog.set_adapter("tensorboard", "run")
            run.log_series("owner", range(100))
            multiprocessing.Process(target=work, args=(run,)).start()
            time.sleep(100)
    """
    python(script(source), status=died_of(2), creationflags=subprocess.CREATE_NO_WINDOW)
    assert both_scalars("logs/run") == dict.fromkeys(["owner", "worker"], rising(100)["a"])
    assert read_json("logs/run")["error"] == "KeyboardInterrupt"


def test_ctrl_break_ends_a_process_that_waits_for_good():
    source = """
        import threading, rllog
        run = rllog.set_adapter("tensorboard", "run")
        run.log_series("a", range(1000))
        print(flush=True)
        threading.Event().wait()
    """
    with subprocess.Popen([sys.executable, script(source)], stdout=subprocess.PIPE) as owner:
        try:
            owner.stdout.readline()
            send_signal(owner.pid, STOP)
            assert owner.wait(50) == died_of(STOP)
        finally:
            owner.kill()
    assert both_scalars("logs/run") == rising(1000)
    assert read_json("logs/run")["error"] == "SIGBREAK"


def test_a_users_own_handler_keeps_ctrl_break():
    source = """
        import os, signal, time, win32api, rllog
        from signals import STOP, send_signal
        # Windows' C runtime passes the key on in this way. Wine's does not.
        win32api.SetConsoleCtrlHandler(lambda _: signal.raise_signal(STOP) or True, True)
        run, pressed = rllog.set_adapter("csv", "run"), []
        signal.signal(STOP, lambda *_: pressed.append(True))
        send_signal(os.getpid(), STOP)
        while not pressed:
            time.sleep(0.01)
        time.sleep(0.5)
        run.log_scalar("a", 0)
        run.close()
    """
    python(script(source))
    assert (csv_scalars("logs/run"), read_json("logs/run")["status"]) == (rising(1), "finished")


def test_a_ctrl_c_handler_logs_in_the_middle_of_large_sends():
    source = """
        import multiprocessing, os, signal, threading, time, numpy, rllog
        from signals import send_signal
        def work(run):
            def handler(number, frame):
                run.log_scalar("signals", 1.0)
                fired.append(1)
                handled.release()
            def press():
                while handled.acquire() and not done:
                    time.sleep(0.002)
                    send_signal(os.getpid(), signal.SIGINT)
            fired, done, handled = [], False, threading.Semaphore()
            signal.signal(signal.SIGINT, handler)
            (presser := threading.Thread(target=press)).start()
            for step in range(5):
                run.log_histogram("h", numpy.ones(2_000_000, "float32"), step)
            done = True
            while presser.is_alive():
                time.sleep(0.01)
            print(len(fired))
        if __name__ == "__main__":
            with rllog.set_adapter("csv", "run") as run:
                (worker := multiprocessing.Process(target=work, args=(run,))).start()
                worker.join()
    """
    result = python(script(source))
    assert result.stderr == ""
    assert len(csv_scalars("logs/run")["signals"]) == int(result.stdout) > 0
    assert [row["sum"] for row in csv_rows("logs/run", "histograms.csv")] == ["2000000.0"] * 5
