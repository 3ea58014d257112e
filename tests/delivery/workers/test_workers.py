"""Each way of starting workers, in real processes."""

import pickle
import threading

import numpy as np
import pytest
from helpers import (
    KILLED,
    START_METHODS,
    both_scalars,
    csv_rows,
    csv_scalars,
    event_values,
    needs_fork,
    needs_posix,
    python,
    read_json,
    script,
)

import rllog

WORK = """
    import concurrent.futures, multiprocessing, os, signal, sys, time
    import numpy as np
    import rllog

    def work(run, index, ending=None):
        for step in range(100):
            run.log_scalar(f"w{index}", float(step), step)
            run.log_scalar("shared", 1.0)
        run.log_histogram(f"h{index}", np.arange(9))
        run.log_video(f"v{index}", np.zeros((2, 8, 8, 3), np.uint8))
        run.log_image(f"i{index}", np.zeros((8, 8)))
        run.log_text(f"t{index}", "text")
        run.log_hparams({f"p{index}": index})
        run.close()
        if ending == "exit":
            os._exit(0)
        if ending == "kill":
            os.kill(os.getpid(), 9)

    def processes(context, run, ending=None):
        workers = [context.Process(target=work, args=(run, i, ending)) for i in range(3)]
        for worker in workers:
            worker.start()
        return workers

    if __name__ == "__main__":
        context = multiprocessing.get_context(sys.argv[1])
        run = rllog.set_adapter("tensorboard", "run")
        run.log_scalar("owner", 0.0)
        %s
        run.log_scalar("owner", 1.0)
"""
STARTS = {
    "process": "[p.join() for p in processes(context, run)]; assert not run._is_closed",
    "never joined": "processes(context, run)",
    "os._exit": "[p.join() for p in processes(context, run, 'exit')]",
    "SIGKILL": "[p.join() for p in processes(context, run, 'kill')]",
    "pool": "with context.Pool(2) as pool: pool.starmap(work, [(run, i) for i in range(3)])",
    "executor": (
        "with concurrent.futures.ProcessPoolExecutor(2, context) as pool: "
        "list(pool.map(work, [run] * 3, range(3)))"
    ),
}


def check_work(folder):
    series = both_scalars(folder)
    assert series.pop("owner") == [(0, 0), (1, 1)]
    assert series.pop("shared") == [(step, 1) for step in range(300)]
    assert series == {f"w{i}": [(step, step) for step in range(100)] for i in range(3)}
    assert (len(csv_rows(folder, "histograms.csv")), len(csv_rows(folder, "media.csv"))) == (3, 9)
    assert (len(event_values(folder, "histo")), len(event_values(folder, "image"))) == (3, 6)
    assert read_json(folder, "hparams.json") == {"p0": 0, "p1": 1, "p2": 2}


@pytest.mark.parametrize("start", STARTS)
@pytest.mark.parametrize("method", START_METHODS)
def test_every_record_of_every_worker_arrives(method, start):
    assert "rllog:" not in python(script(WORK % STARTS[start]), method).stderr
    check_work("logs/run")


@needs_fork
def test_a_bare_fork_that_exits_normally():
    fork = "[os.waitpid(os.fork() or work(run, i) or sys.exit(), 0) for i in range(3)]"
    assert python("-Wignore::DeprecationWarning", script(WORK % fork), "fork").stderr == ""
    check_work("logs/run")


def test_32_workers_keep_their_order():
    source = """
        import multiprocessing, rllog
        def work(run, index):
            for step in range(10_000):
                run.log_scalar(f"w{index}", float(step))
        if __name__ == "__main__":
            with rllog.set_adapter("tensorboard", "run") as run:
                workers = [multiprocessing.Process(target=work, args=(run, i)) for i in range(32)]
                [worker.start() for worker in workers]
                [worker.join() for worker in workers]
    """
    python(script(source))
    expected = [(step, step) for step in range(10_000)]
    assert both_scalars("logs/run") == {f"w{index}": expected for index in range(32)}


def test_threads_keep_their_order():
    def work(name):
        for step in range(20_000):
            run.log_scalar(name, float(step))

    with rllog.set_adapter("tensorboard", "run") as run:
        threads = [threading.Thread(target=work, args=(name,)) for name in "abcd"]
        [thread.start() for thread in threads]
        [thread.join() for thread in threads]
    assert both_scalars(run.log_dir) == {name: [(s, s) for s in range(20_000)] for name in "abcd"}


@needs_fork
def test_a_fork_waits_for_a_thread_of_ours_that_is_printing():
    source = """
        import io, os, signal, sys, threading, time, rllog

        class Slow(io.FileIO):
            def write(self, data):
                is_printing.set()
                time.sleep(0.5)
                return super().write(data)

        class Down(rllog.BatchLogger):
            def write(self, records):
                raise ConnectionError("down")

        is_printing = threading.Event()
        sys.stderr = io.TextIOWrapper(io.BufferedWriter(Slow(2, "w", closefd=False)))
        run = rllog.set_adapter(Down, "run")
        run.log_scalar("a", 1)
        is_printing.wait()
        if not os.fork():
            signal.alarm(30)
            print("the child prints", file=sys.stderr, flush=True)
            os._exit(0)
        os.wait()
        run.close(timeout=0)
    """
    assert "the child prints" in python(script(source)).stderr


@needs_fork
def test_forking_while_the_owner_is_busy_doubles_nothing():
    source = """
        import os, numpy, rllog
        with rllog.set_adapter("tensorboard", "run") as run:
            for index in range(30):
                run.log_video("v", numpy.zeros((5, 32, 32, 3), "uint8")) if index % 10 == 0 else 0
                for _ in range(1000):
                    run.log_scalar("owner", 1.0)
                if not (child := os.fork()):
                    run.log_scalar("child", 1.0)
                    run.log_image("i", numpy.zeros((8, 8)))
                    os._exit(0)
                os.waitpid(child, 0)
    """
    assert "Error" not in python(script(source), timeout=60).stderr
    assert {k: len(v) for k, v in both_scalars("logs/run").items()} == {
        "owner": 30_000,
        "child": 30,
    }


def test_a_worker_killed_in_mid_send_stalls_no_other():
    source = """
        import time, numpy, rllog
        from multiprocessing import Process, Semaphore
        def flood(run, began):
            began.release()
            while True:
                run.log_histogram("h", numpy.ones(2_000_000))
        if __name__ == "__main__":
            with rllog.set_adapter("tensorboard", "run") as run:
                for _ in range(3):
                    (victim := Process(target=flood, args=(run, began := Semaphore(0)))).start()
                    began.acquire()
                    time.sleep(0.2)
                    victim.kill()
                    (other := Process(target=run.log_scalar, args=("a", 1.0))).start()
                    other.join()
    """
    python(script(source))
    assert both_scalars("logs/run") == {"a": [(0, 1), (1, 1), (2, 1)]}


def test_a_worker_whose_owner_is_gone_warns_once_and_goes_on():
    source = """
        import multiprocessing, os, time, rllog
        def work(run, owner):
            run.log_scalar("a", 1.0)
            run.flush()
            os.kill(owner, 9)
            while rllog.read_run(run.log_dir).status == "running":
                time.sleep(0.01)
            time.sleep(0.5)  # Its lock may go a moment before its connections.
            for _ in range(50_000):
                run.log_scalar("a", 1.0)
            run.flush()
            print("went on")
        if __name__ == "__main__":
            run = rllog.set_adapter("csv", "run")
            multiprocessing.Process(target=work, args=(run, os.getpid())).start()
            time.sleep(200)
    """
    result = python(script(source), status=KILLED)
    assert result.stdout == "went on\n"
    assert result.stderr.count("can't reach the run's owner") == 1
    assert "50,000 records of process" in result.stderr
    assert csv_scalars("logs/run") == {"a": [(0, 1)]}


@needs_posix("Unix sockets; test_windows.py has this for pipes")
def test_the_connection_is_closed_to_other_users(tmp_path):
    with rllog.set_adapter("csv", "run") as run:
        pickle.dumps(run)
        assert (tmp_path / run._role.address).parent.stat().st_mode & 0o077 == 0
    assert not (tmp_path / run._role.address).parent.exists()


@needs_posix("limit on descriptors to lower")
def test_5000_names_with_64_descriptors():
    source = """
        import resource, rllog
        resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
        with rllog.set_adapter("tensorboard", "run") as run:
            for index in range(10_000):
                run.log_scalar(f"n{index % 5000}", 1.0)
    """
    python(script(source))
    assert both_scalars("logs/run") == {f"n{i}": [(0, 1), (1, 1)] for i in range(5000)}


def test_log_series_lands_on_total_steps():
    with rllog.set_adapter("tensorboard", "run") as run:
        run.log_series("return", [1.0, 2.0], [10, 5])
        run.log_series("return", np.array([3.0]))
        with pytest.raises(ValueError, match="2 values and 1 durations"):
            run.log_series("return", [1, 2], [1])
    assert both_scalars(run.log_dir) == {"return": [(9, 1), (14, 2), (15, 3)]}


def test_log_buffer():
    buffer = rllog.LogBuffer()
    for value in (1, np.float32(2)):
        buffer.append("loss", value)
        buffer.append("weights", np.full(4, value))
    with rllog.set_adapter("tensorboard", "run") as run:
        run.log_buffer(pickle.loads(pickle.dumps(buffer)))
        run.log_buffer(buffer)
    assert dict(buffer) == {}
    assert both_scalars(run.log_dir) == {"loss": [(0, 1), (1, 2), (2, 1), (3, 2)]}
    assert [step for step, _ in event_values(run.log_dir, "histo")["weights"]] == [0, 1, 2, 3]
