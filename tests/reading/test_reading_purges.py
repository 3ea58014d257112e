"""TensorBoard's purge marker hides what was logged before it, in whichever file."""

from pathlib import Path

import pytest
from tensorboard.compat.proto.event_pb2 import Event, SessionLog

import rllog
from rllog._tfevents.framing import frame


def points(steps, moment):
    """A scalar and a histogram at each step. The scalar's value is its time."""
    scalar = {"tag": "loss", "simple_value": moment}
    bins = {"min": 0, "max": 1, "num": 1, "bucket_limit": [1], "bucket": [1]}
    return [
        Event(step=step, wall_time=moment, summary={"value": [value]})
        for value in (scalar, {"tag": "weights", "histo": bins})
        for step in steps
    ]


def marker(step, moment):
    return [Event(step=step, wall_time=moment, session_log={"status": SessionLog.START})]


def read(*files):
    for number, events in enumerate(files):
        content = b"".join(frame(event.SerializeToString()) for event in events)
        Path(f"events.out.tfevents.{number}").write_bytes(content)
    run = rllog.read_run(".")
    steps, values, _ = run.scalars("loss")
    assert [item.step for item in run.histograms()] == steps.tolist()
    return list(zip(steps.tolist(), values.tolist()))


@pytest.mark.parametrize("count", [10, 1000])
def test_what_a_live_writer_adds_to_its_older_file_stays(count):
    theirs = points(range(count), 100) + points(range(6, count), 300)
    kept = read(theirs, marker(6, 200) * 2)
    assert kept == [(step, 100 if step < 6 else 300) for step in range(count)]


def test_a_file_that_sorts_after_the_marker_is_purged_too():
    assert read(marker(1, 200), points([0, 1], 100) + points([1], 300)) == [(0, 100), (1, 300)]


def test_each_of_several_markers_hides_only_its_past():
    theirs = points([0, 1, 2], 100) + points([1, 2, 3], 300) + points([3], 500)
    kept = read(theirs, marker(1, 200), marker(3, 400))
    assert kept == [(0, 100), (1, 300), (2, 300), (3, 500)]


@pytest.mark.parametrize("moment", [200, 0])
def test_in_its_own_file_the_order_decides_whatever_the_times(moment):
    second = points([2], 900) + marker(1, moment) + points([1], 50)
    assert read(points([0, 1], 100), second, points([2], 300)) == [(0, 100), (1, 50), (2, 300)]
