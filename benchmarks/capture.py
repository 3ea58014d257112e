"""What `capture="all"` adds to a training loop.

A machine's speed drifts by far more than 1% within seconds. So two processes, one with capture and
one without, take turns at single iterations of about 50 ms, and the drift meets both alike. The one
that waits is frozen, with its copier, so its background work falls into its own turns. Its timers
run on meanwhile, so samples come twice as often per iteration as they would in training.
"""

import os
import statistics
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

import psutil

import rllog

PAIRS = 6
"""Two processes differ a little for life, as their memory is laid out differently."""
STEPS_PER_ITERATION = 2048


def train(name: str, capture: str, answers: int) -> None:
    """Does one iteration for each line on stdin, and answers with the CPU time of its own work."""
    import gymnasium
    import numpy as np

    env, random = gymnasium.make("CartPole-v1"), np.random.default_rng(0)
    hidden, output = random.normal(size=(4, 64)), random.normal(size=64)
    observation, _ = env.reset(seed=0)
    with rllog.set_adapter("tensorboard", name, capture=capture or None) as run:
        for iteration, _ in enumerate(sys.stdin):
            began, episodes = time.thread_time(), 0
            for _ in range(STEPS_PER_ITERATION):
                action = int(np.tanh(observation @ hidden) @ output > 0)
                observation, _, has_fallen, is_over, _ = env.step(action)
                if has_fallen or is_over:
                    (observation, _), episodes = env.reset(), episodes + 1
            work, step = time.thread_time() - began, iteration * STEPS_PER_ITERATION
            run.log_metrics({f"metric_{n}": episodes / (n + 1) for n in range(10)}, step)
            print(f"\riteration={iteration}, step={step}, episodes={episodes}")
            print(
                f"{iteration:5} |{'#' * (iteration % 40):40}|", end="", file=sys.stderr, flush=True
            )
            os.write(answers, b"%f\n" % work)


class Trainer:
    """One training process on a terminal of its own, frozen between its turns."""

    def __init__(self, name: str, capture: str) -> None:
        self.folder, (screen, terminal), (reading, writing) = (
            f"logs/{name}",
            os.openpty(),
            os.pipe(),
        )
        source = f"from benchmarks.capture import train; train({name!r}, {capture!r}, {writing})"
        self._process = subprocess.Popen(
            [sys.executable, "-c", source],
            stdin=subprocess.PIPE,
            stdout=terminal,
            stderr=terminal,
            bufsize=0,
            pass_fds=[writing],
            env={
                **os.environ,
                "PYTHONHASHSEED": "0",
                "OMP_NUM_THREADS": "1",
                "TRAINER": self._mark,
            },
        )
        os.close(terminal), os.close(writing)
        self._answers = os.fdopen(reading)
        self._family: list[psutil.Process] = []
        threading.Thread(target=_discard, args=[screen], daemon=True).start()

    @property
    def _mark(self) -> str:
        return os.path.abspath(self.folder)

    def warm_up(self) -> None:
        for _ in range(3):
            self.turn()
        for process in psutil.process_iter(["environ"]):  # The copier is not its child.
            if (process.info["environ"] or {}).get("TRAINER") == self._mark:
                self._family.append(process)
        self.turn()

    def turn(self) -> tuple[float, float]:
        """The seconds that an iteration took, and the CPU seconds of the loop's own work."""
        began = time.perf_counter()
        self._signal(psutil.Process.resume)
        self._process.stdin.write(b"\n")
        work = float(self._answers.readline())
        seconds = time.perf_counter() - began
        self._signal(psutil.Process.suspend)
        return seconds, work

    def cpu_seconds(self) -> float:
        """Of all its threads and its copier, to the nanosecond."""
        files = (file for one in self._family for file in Path(f"/proc/{one.pid}/task").glob("*"))
        return sum(int((file / "schedstat").read_text().split()[0]) for file in files) / 1e9

    def close(self) -> None:
        self._signal(psutil.Process.resume)
        self._process.communicate()

    def _signal(self, send) -> None:
        for process in self._family:
            with suppress(psutil.NoSuchProcess):
                send(process)


def _discard(screen: int) -> None:
    with suppress(OSError):
        while os.read(screen, 65536):
            pass


def _compare(number: int, seconds: float) -> tuple[float, float]:
    """The share that capture adds to the loop's time, and to the CPU time of all its processes."""
    pair = Trainer(f"without{number}", ""), Trainer(f"with{number}", "all")
    turns = {trainer: [] for trainer in pair}
    try:
        for trainer in pair:
            trainer.warm_up()
        cpu = [-trainer.cpu_seconds() for trainer in pair]
        end = time.monotonic() + seconds
        while time.monotonic() < end:
            for trainer in (*pair, *pair[::-1]):
                turns[trainer].append(trainer.turn())
        cpu = [before + trainer.cpu_seconds() for before, trainer in zip(cpu, pair)]
    finally:
        for trainer in pair:
            trainer.close()
    attempt = Path(pair[1].folder, "attempts/1")
    assert (attempt / "output.log").read_text().count("iteration=") > len(turns[pair[1]])
    assert "+changed" in (attempt / "diff.patch").read_text()
    assert len(rllog.read_run(pair[1].folder).scalars("system/cpu_percent").steps) > 1
    # Per second of the loop's own work, which takes out what is left of the machine's drift.
    elapsed, work = zip(*(map(sum, zip(*turns[trainer])) for trainer in pair))
    return tuple((spent[1] / work[1]) / (spent[0] / work[0]) - 1 for spent in (elapsed, cpu))


def training_loop(side: str, seconds: int) -> dict[str, float]:
    git = ["git", "-c", "user.name=a", "-c", "user.email=a@example.com"]
    Path("code").write_text("first\n")
    for command in (["init"], ["add", "code"], ["commit", "-m", "First"]):
        subprocess.run([*git, *command], check=True, capture_output=True)
    Path("code").write_text("changed\n")
    longer, more_cpu = zip(*(_compare(number, seconds / PAIRS) for number in range(PAIRS)))
    return {
        "% longer": 100 * statistics.mean(longer),
        "% standard error": 100 * statistics.stdev(longer) / PAIRS**0.5,
        "% more CPU, on any core": 100 * statistics.mean(more_cpu),
    }
