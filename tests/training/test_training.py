import logging
import math
import multiprocessing
from pathlib import Path

import numpy as np
import pytest
from helpers import python, script

from rllog.training import DuplicateLogFilter, RunningMean, StopWatch, load_params, log_dict


def test_running_mean():
    mean = RunningMean()
    assert math.isnan(mean.value)
    for value in (1, np.float32(2), [3, 6]):
        mean.update(value)
    assert (mean.value, mean.count) == (3, 4)
    mean.update(math.inf)
    assert mean.value == math.inf
    mean.reset()
    assert mean.count == 0
    with pytest.raises(TypeError, match="Pass a number"):
        mean.update("1")


def test_running_mean_does_not_drift():
    mean = RunningMean()
    values = [1e16, *[0.1] * 100_000, -1e16]
    for value in values:
        mean.update(value)
    assert mean.value == pytest.approx(math.fsum(values) / len(values), rel=1e-10)


def test_stop_watch(monkeypatch):
    monkeypatch.setattr("rllog.training._meters.perf_counter", iter([10, 14, 20, 30]).__next__)
    watch = StopWatch()
    watch.start(100)
    assert watch.stop(300) == (50, 4)
    with pytest.raises(RuntimeError, match="start first"):
        watch.stop(1)
    for average, rate in ((False, 20), (True, 10)):
        watch, counters = StopWatch(average), multiprocessing.Array("i", [5, 5])
        watch.start(counters)
        counters[:] = [15, 35]
        with pytest.raises(ValueError, match="3 counters"):
            watch.stop([1, 2, 3], duration=2)
        assert watch.stop(counters, duration=2).rate == rate


@pytest.mark.parametrize(
    "other",
    [
        "pass",
        "logging.basicConfig(stream=sys.stdout)",
        "logging.basicConfig()",
        "import absl.logging; absl.logging.use_absl_handler()",
        "setup_logging(name='app')",
    ],
)
def test_setup_logging_shows_each_line_once(other):
    source = f"""
        import logging, sys
        from rllog.training import setup_logging
        {other}
        setup_logging("out/log.txt")
        setup_logging("out/log.txt")
        logging.getLogger("app").info("hello é")
        logging.getLogger("app").debug("hidden")
    """
    result = python(script(source))
    for text in (result.stdout, Path("out/log.txt").read_text("utf-8")):
        assert text.endswith("INFO app: hello é\n")
        assert text.count("\n") == 1
    assert result.stderr == ""


def test_log_dict(caplog):
    caplog.set_level(logging.INFO)
    log_dict({"net": {"sizes": (1, 2), "100%s": "x"}, "password": "hunter"})
    assert caplog.messages == ["net:", "  sizes: [1, 2]", "  100%s: x", "password: ***"]


def test_duplicate_filter(caplog):
    child = logging.getLogger("app.child")
    with DuplicateLogFilter(capacity=2):
        for text in "aabacdda":
            child.warning("%s", text)
    child.warning("a")
    assert "".join(caplog.messages) == "abcdaa"


@pytest.mark.parametrize(
    ("file", "text"),
    [
        ("p.py", "import os\nfrom math import sqrt\n_x = 1\nlr = 3e-4\nnet = {'size': sqrt(4)}\n"),
        ("p.json", '{"lr": 3e-4, "net": {"size": 2}}'),
        ("p.yml", "lr: 3e-4\nnet:\n  size: 2\n"),
        ("p.toml", "lr = 3e-4\n[net]\nsize = 2\n"),
    ],
)
def test_load_params(file, text):
    Path(file).write_text(text, "utf-8-sig", newline="\r\n")
    assert load_params(file) == {"lr": 3e-4, "net": {"size": 2}}
