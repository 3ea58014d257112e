"""`log_metrics` with arrays of steps, trees and `strict=False`; and the order of packed calls."""

import multiprocessing
import threading
from collections import defaultdict, namedtuple
from dataclasses import dataclass

import numpy as np
import pytest
from helpers import FourMethods, both_scalars, csv_rows, csv_scalars, event_scalars
from hypothesis import given, settings
from hypothesis import strategies as st

import rllog

Losses = namedtuple("Losses", "actor critic")
Single = namedtuple("Single", "only")


@dataclass
class Update:
    loss: Losses
    extra: dict


def tree(size):
    row = np.arange(size)
    return Update(Losses(row * 0.5, (row + 1).astype(np.float32)), {"done": row[:, None] % 2 == 0})


def points(size, prefix=""):
    return {
        f"{prefix}loss/actor": [(10 * at, at * 0.5) for at in range(size)],
        f"{prefix}loss/critic": [(10 * at, at + 1.0) for at in range(size)],
        f"{prefix}extra/done": [(10 * at, float(at % 2 == 0)) for at in range(size)],
    }


@pytest.mark.parametrize("size", [0, 1, 2, 7000])
def test_a_tree_of_arrays_is_logged_at_its_steps(size):
    with rllog.set_adapter("tensorboard", "run") as run:
        run.log_metrics(metrics := tree(size), step=(steps := np.arange(size) * 10))
        metrics.loss.actor[:] = steps[:] = -1
    assert both_scalars(run.log_dir) == (points(size) if size else {})


@pytest.mark.parametrize("steps", [[0, 10, 20], range(0, 30, 10), np.array([[0.0], [10], [20]])])
def test_every_logger_takes_arrays(steps):
    with rllog.set_adapter("csv", "run") as run, rllog.CSVLogger("direct") as direct:
        for logger in (run, direct, own := FourMethods("own", "logs")):
            logger.with_prefix("p").log_metrics(tree(3), steps)
    assert csv_scalars(run.log_dir) == csv_scalars(direct.log_dir) == points(3, "p/")
    assert own.calls[3] == ("scalar", "p/loss/actor", 0.5, 10)
    assert len(own.calls) == 9


def log_tree(run):
    run.log_metrics(tree(5000), np.arange(5000) * 10)


def test_a_worker_sends_arrays():
    with rllog.set_adapter("tensorboard", "run") as run:
        worker = multiprocessing.get_context("spawn").Process(target=log_tree, args=(run,))
        worker.start()
        worker.join()
    assert both_scalars(run.log_dir) == points(5000)


@pytest.mark.parametrize(
    ("values", "steps", "message"),
    [
        (np.zeros(4), np.arange(3), r"under 'b', got shape \(4,\). With 3 steps"),
        (1.0, np.arange(3), r"under 'b', got shape \(\)"),
        (np.zeros((2, 3)), np.arange(6), "give each seed a run of its own"),
        (np.zeros(6), np.zeros((2, 3)), r"the steps have shape \(2, 3\)"),
        (np.zeros(2), [0, 1.5], "the step is float 1.5"),
        (np.zeros(2), [0, np.nan], "the step is float nan"),
        (np.zeros(2), np.array([0, 2**63], np.uint64), "fits in 64 bits"),
        (np.zeros(2), np.array([0, 2.0**63]), "fits in 64 bits"),
        (np.zeros(2), np.array([0, -(2**63)]), "fits in 64 bits"),
    ],
)
def test_arrays_that_do_not_fit_are_refused_whole(values, steps, message):
    with rllog.set_adapter("csv", "run") as run, pytest.raises(ValueError, match=message):
        run.log_metrics({"a": np.zeros(np.size(steps)), "b": values}, steps)
    assert csv_scalars(run.log_dir) == {}


def test_a_named_tuple_of_one_number_is_that_number():
    with rllog.set_adapter("csv", "run") as run:
        run.log_metrics({"a": Single(1.0)}, 0)
        run.log_metrics({"b": Single(np.ones(2))}, [0, 1])
        run.log_metrics({"b": Single(np.ones(1))}, [2])
        run.log_metrics(Single(2.0), 0)
    assert sorted(csv_scalars(run.log_dir)) == ["a", "b/only", "only"]


def test_strict_false_leaves_out_what_is_no_number_and_warns_once_a_name(warned):
    info = {"lives": 3, "level": "1-1", "obs": np.zeros(4), "episode": {"r": 2.5, "tag": None}}
    with rllog.set_adapter("csv", "run") as run:
        with pytest.raises(TypeError, match=r"under 'level'.*strict=False"):
            run.log_metrics(info, 0)
        with pytest.raises(ValueError, match="pass an array of n steps"):
            run.log_metrics({"a": np.zeros(3)}, 0)
        with pytest.raises(ValueError, match="put them in a dict"):
            run.log_metrics({"a": (1.0, (2.0, 3.0))}, 0)
        for step in range(3):
            run.log_metrics(info, step, strict=False)
        run.with_prefix("p").log_metrics({"a": [1, 2], "b": "xy", "c": 1}, [0, 1], strict=False)
    assert csv_scalars(run.log_dir) == {
        "lives": [(0, 3), (1, 3), (2, 3)],
        "episode/r": [(0, 2.5), (1, 2.5), (2, 2.5)],
        "p/a": [(0, 1), (1, 2)],
    }
    assert [text.split("'")[1] for text in warned] == ["level", "obs", "episode/tag", "p/b", "p/c"]


@pytest.mark.parametrize("duration", [5, 5.0, np.int64(5), np.array(5)])
def test_a_series_takes_one_duration_for_all(duration):
    with rllog.set_adapter("csv", "run") as run:
        run.log_series("a", [1, 2, 3], duration)
    assert csv_scalars(run.log_dir) == {"a": [(4, 1), (9, 2), (14, 3)]}


BAD = ["1.5", np.str_("1.5"), None, 1j, np.complex128(1), 10**400, np.zeros(2), np.array(["1"])]


@pytest.mark.parametrize(
    ("value", "step"),
    [(bad, 1) for bad in BAD] + [(1.0, bad) for bad in (0.5, "1", -(2**63), 2**63)],
)
def test_known_names_are_refused_the_same_as_new_ones(value, step):
    messages = []
    with rllog.set_adapter("csv", "run") as run:
        for _ in range(2):
            for call in (run.log_scalar, lambda n, v, s: run.log_metrics({"b": 1.0, n: v}, s)):
                with pytest.raises((TypeError, ValueError)) as caught:
                    call("a", value, step)
                messages.append(repr(caught.value))
            run.log_scalar("a", 0.0, 0)
            run.log_metrics({"b": 0.0, "a": 0.0}, 0)
    assert messages[:2] == messages[2:]
    assert csv_scalars(run.log_dir) == {"a": [(0, 0)] * 4, "b": [(0, 0)] * 2}


NAMES = st.sampled_from(["a", "b", 'é,"%s', "x" * 200])
CALLS = st.tuples(
    st.sampled_from(["scalar", "dict", "arrays", "series"]),
    st.lists(NAMES, min_size=1, unique=True),
    st.none() | st.integers(-5, 5) | st.integers(0, 2**40),
    st.sampled_from([float, int, np.float32, np.atleast_1d]),
    st.integers(1, 3),
)


@settings(max_examples=40)
@given(st.lists(CALLS, max_size=20))
def test_points_keep_their_order_however_each_was_logged(calls):
    expected, last = [], defaultdict(lambda: -1)

    def note(name, step, duration=1):
        last[name] = last[name] + duration if step is None else step
        expected.append((name, last[name], float(len(expected))))
        return expected[-1][2]

    with rllog.set_adapter("tensorboard", "run") as run:
        for way, names, step, kind, repeats in calls:
            for _ in range(repeats):
                if way == "scalar":
                    run.log_scalar(names[0], kind(note(names[0], step)), step)
                elif way == "dict":
                    run.log_metrics({name: kind(note(name, step)) for name in names}, step)
                elif way == "series":
                    run.log_series(names[0], [note(names[0], None, 3) for _ in names], 3)
                else:
                    rows = np.array([[note(name, at) for name in names] for at in (7, 8)])
                    run.log_metrics(dict(zip(names, rows.T)), [7, 8])
    rows = csv_rows(run.log_dir)
    assert [(row["name"], int(row["step"]), float(row["value"])) for row in rows] == expected
    assert event_scalars(run.log_dir) == csv_scalars(run.log_dir)


def test_threads_that_log_dicts_of_ever_new_shapes_lose_nothing(monkeypatch):
    monkeypatch.setattr("rllog._inputs.drafts._MOST_NAMES_IN_TUPLES", 100)

    def work(thread):
        for step in range(3000):
            bits = (bit for bit in range(8) if step >> bit & 1)
            run.log_metrics({f"{thread}/{bit}": float(step + bit) for bit in bits}, step)

    with rllog.set_adapter("tensorboard", "run") as run:
        threads = [threading.Thread(target=work, args=(number,)) for number in range(3)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        assert sum(len(key) for key in run._owner.fanout.name_ids if type(key) is tuple) < 130
    assert both_scalars(run.log_dir) == {
        f"{thread}/{bit}": [(step, step + bit) for step in range(3000) if step >> bit & 1]
        for thread in range(3)
        for bit in range(8)
    }
