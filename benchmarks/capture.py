"""What `capture="all"` adds to a training loop.

A machine's speed drifts by far more than 1% within seconds. So two processes, one with capture and
one without, take turns at single iterations of about 50 ms, and the drift meets both alike. The one
that waits is frozen, with its copier, so its background work falls into its own turns. Its timers
run on meanwhile, so samples come twice as often per iteration as they would in training.

Two processes also differ by a percent or so for life, as their memory is laid out differently. So
the main figure counts each side's time per CPU second of the loop's own work. That has every wait
and all background work in it, but not a colder cache, which the figure by the clock alone has.
"""

import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil

import rllog

STEPS_PER_ITERATION = 2048


def train(name: str, capture: str, answers: int) -> None:
    """Does one iteration for each line on stdin, and answers with the CPU time of its own work."""
    import gymnasium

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
        self._family: list[int] = []
        threading.Thread(target=_discard, args=[screen], daemon=True).start()

    @property
    def _mark(self) -> str:
        return os.path.abspath(self.folder)

    def warm_up(self) -> None:
        self.turn()
        time.sleep(1)  # For what is done once: asking git, and importing NVML.
        for process in psutil.process_iter(["environ"]):  # The copier is not its child.
            if (process.info["environ"] or {}).get("TRAINER") == self._mark:
                self._family.append(process.pid)
        self.turn()

    def turn(self) -> tuple[float, float]:
        """The seconds that an iteration took, and the CPU seconds of the loop's own work."""
        began = time.perf_counter()
        self._signal(signal.SIGCONT)
        self._process.stdin.write(b"\n")
        work = float(self._answers.readline())
        seconds = time.perf_counter() - began
        self._signal(signal.SIGSTOP)
        return seconds, work

    def cpu_seconds(self) -> list[float]:
        """Of the training process, and of its copier, to the nanosecond."""
        seconds = [0.0, 0.0]
        for pid in self._family:
            for file in Path(f"/proc/{pid}/task").glob("*/schedstat"):
                seconds[pid != self._process.pid] += int(file.read_text().split()[0]) / 1e9
        return seconds

    def close(self) -> None:
        self._signal(signal.SIGCONT)
        self._process.communicate()

    def _signal(self, number: int) -> None:
        for pid in self._family:
            with suppress(ProcessLookupError):
                os.kill(pid, number)


def _discard(screen: int) -> None:
    with suppress(OSError):
        while os.read(screen, 65536):
            pass


def _take_turns(pair: tuple[Trainer, Trainer], seconds: float) -> tuple[np.ndarray, np.ndarray]:
    """Seconds by round, side and (elapsed, own work); and CPU seconds by side and process."""
    for trainer in pair:
        trainer.warm_up()
    before, rounds = np.array([trainer.cpu_seconds() for trainer in pair]), []
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        first, second, third, fourth = (trainer.turn() for trainer in (*pair, *pair[::-1]))
        rounds.append([np.add(first, fourth), np.add(second, third)])
    return np.array(rounds), np.array([trainer.cpu_seconds() for trainer in pair]) - before


def training_loop(side: str, seconds: int) -> dict[str, float]:
    git = ["git", "-c", "user.name=a", "-c", "user.email=a@example.com"]
    Path("code").write_text("first\n")
    for command in (["init"], ["add", "code"], ["commit", "-m", "First"]):
        subprocess.run([*git, *command], check=True, capture_output=True)
    Path("code").write_text("changed\n")
    pair = Trainer("without", ""), Trainer("with", "all")
    try:
        rounds, cpu = _take_turns(pair, seconds)
    finally:
        for trainer in pair:
            trainer.close()
    attempt = Path(pair[1].folder, "attempts/1")
    assert (attempt / "output.log").read_text().count("iteration=") > 2 * len(rounds)
    assert "+changed" in (attempt / "diff.patch").read_text()
    assert len(rllog.read_run(pair[1].folder).scalars("system/cpu_percent").steps) > 1

    elapsed, work = rounds.sum(axis=0).T
    by_round = np.diff(rounds[:, :, 0] / rounds[:, :, 1])
    return {
        "% longer": _percent_more(elapsed / work),
        "% standard error": 100 * by_round.std() / len(rounds) ** 0.5,
        "% by the clock alone": _percent_more(elapsed),
        "% more CPU in its process": _percent_more(cpu[:, 0] / work),
        "% of a core for the copier": 100 * cpu[1, 1] / work[1],
    }


def _percent_more(without_and_with: np.ndarray) -> float:
    return 100 * (without_and_with[1] / without_and_with[0] - 1)
