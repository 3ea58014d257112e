"""Times run from the first call until the files are closed."""

import multiprocessing
import statistics
from collections import deque
from time import perf_counter, perf_counter_ns, time
from typing import Any

from .common import check_scalars, open_logger, peak_megabytes, scalar_method

NAMES = [f"train/metric_{index}" for index in range(10)]


def _log(logger: Any, names: list[str], count: int) -> None:
    log = scalar_method(logger)
    for step in range(count // len(names)):
        value = step / 7
        for name in names:
            value += 0.1234567
            log(name, value, step)


def _timed(side: str, names: list[str], count: int) -> dict[str, float]:
    logger = open_logger(side)
    start = perf_counter()
    _log(logger, names, count)
    logger.close()
    figures = {"µs": (perf_counter() - start) / count * 1e6, "MB": peak_megabytes()}
    check_scalars(count)
    return figures


def ten_names(side: str, count: int) -> dict[str, float]:
    return _timed(side, NAMES, count)


def one_name(side: str, count: int) -> dict[str, float]:
    return _timed(side, NAMES[:1], count)


def workers(side: str, count: int) -> dict[str, float]:
    logger, fork = open_logger(side), multiprocessing.get_context("fork")
    ready = fork.Barrier(5)

    def work(handle: Any, name: str) -> None:
        ready.wait()
        _log(handle, [name], count // 4)

    handles = [logger.client() if side == "TorchRL process" else logger for _ in range(4)]
    processes = [fork.Process(target=work, args=pair) for pair in zip(handles, NAMES)]
    for process in processes:
        process.start()
    ready.wait()
    start = perf_counter()
    for process in processes:
        process.join()
    logger.close()
    seconds = perf_counter() - start
    check_scalars(count)
    return {"µs": seconds / count * 1e6}


class Bare:
    def __init__(self) -> None:
        self.records: deque[tuple[str, float, int, float]] = deque()

    def log_scalar(self, name: str, value: float, step: int) -> None:
        self.records.append((name, value, step, time()))


def call(side: str, count: int) -> dict[str, float]:
    """The two loggers take turns in one process, as a machine's speed drifts between processes."""
    loggers = {"rllog": open_logger("rllog"), "bare deque": Bare()}
    tens: dict[str, list[int]] = {key: [] for key in loggers}
    ones: dict[str, list[int]] = {key: [] for key in loggers}
    for first in range(0, count // 20, 100):
        for key, logger in loggers.items():
            for step in range(first, first + 100):
                start = perf_counter_ns()
                for name in NAMES:
                    logger.log_scalar(name, 0.5, step)
                tens[key].append(perf_counter_ns() - start)
                for name in NAMES:
                    start = perf_counter_ns()
                    logger.log_scalar(name, 0.5, step)
                    ones[key].append(perf_counter_ns() - start)
    loggers["rllog"].close()
    check_scalars(count)
    own, bare = (statistics.median(times) / 10_000 for times in tens.values())
    tails = {f"µs p99.9, {key}": statistics.quantiles(ones[key], n=1000)[-1] / 1000 for key in ones}
    return {"times the bare call": own / bare, "µs": own, "µs bare": bare, **tails}


def cartpole(side: str, count: int) -> dict[str, float]:
    import gymnasium

    env, logger = gymnasium.make("CartPole-v1"), None if side == "no logger" else open_logger(side)
    log = logger and scalar_method(logger)
    env.reset(seed=0)
    start = perf_counter()
    for step in range(count):
        observation, reward, terminated, truncated, _ = env.step(step % 2)
        if log:
            log("reward", reward, step)
            log("position", observation[0], step)
            log("angle", observation[2], step)
        if terminated or truncated:
            env.reset()
    if logger:
        logger.close()
    seconds = perf_counter() - start
    if logger:
        check_scalars(3 * count)
    return {"µs per step": seconds / count * 1e6}
