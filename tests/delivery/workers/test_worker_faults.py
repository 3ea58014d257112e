"""Workers in signal handlers, after the temp folder was cleaned, and out of old pickles."""

import os
import pickle

import pytest
from helpers import (
    KILLED,
    WINDOWS,
    both_scalars,
    contents,
    csv_rows,
    csv_scalars,
    needs_posix,
    python,
    read_json,
    script,
)

import rllog


@pytest.fixture
def temp(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("t")
    monkeypatch.setenv("TMPDIR", str(folder))
    return folder


@needs_posix("timer signals; test_windows.py has this for Ctrl-C")
def test_a_signal_handler_logs_in_the_middle_of_large_sends():
    source = """
        import multiprocessing, signal, numpy, rllog
        def work():
            def handler(number, frame):
                fired.append(1)
                run.log_scalar("signals", 1.0)
                signal.setitimer(signal.ITIMER_REAL, 0.002)
            fired = []
            signal.signal(signal.SIGALRM, handler)
            signal.setitimer(signal.ITIMER_REAL, 0.002)
            for step in range(5):
                run.log_histogram("h", numpy.ones(2_000_000, "float32"), step)
                run.log_scalar("a", step, step)
            signal.signal(signal.SIGALRM, signal.SIG_IGN)
            print(len(fired))
        with rllog.set_adapter("csv", "run") as run:
            (worker := multiprocessing.get_context("fork").Process(target=work)).start()
            worker.join()
    """
    result = python(script(source))
    assert "rllog:" not in result.stderr
    series = csv_scalars("logs/run")
    assert series["a"] == [(step, step) for step in range(5)]
    assert len(series["signals"]) == int(result.stdout) > 0
    rows = csv_rows("logs/run", "histograms.csv")
    assert [(row["min"], row["max"], row["sum"]) for row in rows] == [
        ("1.0", "1.0", "2000000.0")
    ] * 5


@needs_posix("sockets in the temp folder")
@pytest.mark.parametrize(
    "clean", ["shutil.rmtree(temp)", "[os.remove(p) for p in glob.glob(temp + '/*/*')]"]
)
def test_workers_that_start_after_the_temp_folder_was_cleaned(clean, temp):
    source = f"""
        import glob, multiprocessing, os, shutil, rllog
        temp = os.environ["TMPDIR"]
        def work(clean):
            if clean:
                {clean}
            run.log_series("a", range(100))
        with rllog.set_adapter("csv", "run") as run:
            for clean in (False, True, False):
                worker = multiprocessing.get_context("fork").Process(target=work, args=(clean,))
                worker.start()
                worker.join()
    """
    assert "rllog:" not in python(script(source)).stderr
    assert len(csv_scalars("logs/run")["a"]) == 300
    assert list(temp.iterdir()) == []


def test_the_next_run_clears_away_what_a_killed_owner_left(temp):
    opening = "import os, pickle, rllog; pickle.dumps(run := rllog.set_adapter('csv', 'run'))"
    if WINDOWS:  # Its pipes need no folder, but an MP4 that is being encoded does.
        opening += "; (folder := rllog._support.scratch.ScratchFolder()).make()"
        opening += "; __import__('atexit').register(folder.remove)"
    python("-c", f"{opening}; os.kill(os.getpid(), 9)", status=KILLED)
    (temp / "rllog-not-ours").mkdir()
    assert len(list(temp.iterdir())) == 2
    count = "print(len(os.listdir(os.environ['TMPDIR'])))"
    other = (
        "os.system(f'{os.sys.executable} -c \"import rllog; rllog.set_experiment_name(chr(97))\"')"
    )
    assert python("-c", f"{opening}; {other}; {count}").stdout == "2\n"
    assert [path.name for path in temp.iterdir()] == ["rllog-not-ours"]


def test_a_secret_in_a_workers_config_is_masked_in_the_command_line():
    source = """
        import multiprocessing, sys, rllog
        if __name__ == "__main__":
            with rllog.set_adapter("tensorboard", "run") as run, multiprocessing.Pool(1) as pool:
                pool.apply(run.log_hparams, [{"api_key": sys.argv[2]}])
    """
    python(script(source), "--key", "hunter-two")
    assert read_json("logs/run")["command"][1:] == ["--key", "***"]
    assert b"hunter" not in b"".join(contents("logs").values())


@pytest.mark.parametrize("loaded", ["before", "after"])
def test_a_logger_out_of_an_old_pickle_logs_to_the_resumed_run(loaded):
    source = """
        import multiprocessing, os, pickle, sys, rllog
        def work(agent):
            pickle.loads(pickle.dumps(agent))["logger"].log_scalar("child", 1.0)
        def load():
            return pickle.load(open("agent.pkl", "rb")) if os.path.exists("agent.pkl") else None
        if __name__ == "__main__":
            agent = load() if sys.argv[1] == "before" else None
            run = rllog.set_adapter("tensorboard", "run", resume=True)
            agent = agent or load() or {"logger": run, "view": run.with_prefix("eval")}
            agent["logger"].log_scalar("a", 1.0)
            agent["view"].log_scalar("a", 1.0)
            (worker := multiprocessing.Process(target=work, args=(agent,))).start()
            worker.join()
            assert agent["logger"].state_dict() == run.state_dict()
            with open("agent.pkl", "wb") as file:
                pickle.dump(agent, file)
    """
    for _ in range(3):
        assert "rllog:" not in python(script(source), loaded).stderr
    points = [(step, 1) for step in range(3)]
    assert both_scalars("logs/run") == {"a": points, "eval/a": points, "child": points}


def test_a_pickle_from_earlier_in_the_same_process():
    with rllog.set_adapter("csv", "run") as first:
        old = pickle.dumps(first)
    with rllog.set_adapter("csv", "run", resume=True) as run:
        pickle.loads(old).log_scalar("a", os.getpid())
    assert csv_scalars(run.log_dir) == {"a": [(0, os.getpid())]}
