"""An argument past a limit is refused before it is walked or copied."""

import itertools
import tracemalloc
from collections import UserList, deque

import numpy as np
import pytest
from PIL import Image

import rllog
from rllog._inputs import calls, pixels
from rllog._support import foreign
from rllog.testing import MemoryLogger

FRAME = np.zeros((512, 512, 3), np.uint8)
CALLS = {
    "scalar": lambda log, value: log.log_scalar("x", value),
    "step": lambda log, value: log.log_scalar("x", 1, value),
    "metrics": lambda log, value: log.log_metrics({"x": value}),
    "arrays of metrics": lambda log, value: log.log_metrics({"x": value}, [1, 2]),
    "steps": lambda log, value: log.log_metrics({"x": 1}, value),
    "series": lambda log, value: calls.series("x", value, None, 0.0),
    "durations": lambda log, value: calls.series("x", [1], value, 0.0),
    "histogram": lambda log, value: log.log_histogram("x", value),
    "bins": lambda log, value: log.log_histogram("x", [1], bins=value),
    "video": lambda log, value: log.log_video("x", value),
    "image": lambda log, value: log.log_image("x", value),
    "buffer": lambda log, value: rllog.LogBuffer().append("x", value),
}


class Endless:
    """A sequence whose items are made when they are asked for."""

    def __len__(self):
        return 10**12

    def __getitem__(self, index):
        return 1.0


def shared(kind, width, depth):
    value = kind([1.0])
    for _ in range(depth):
        value = kind([value] * width)
    return value


def holding_itself():
    value = [1.0]
    value += [value, value]
    return value


VALUES = {
    "doubled": lambda: shared(list, 2, 40),
    "wide": lambda: shared(tuple, 1000, 3),
    "queues": lambda: shared(deque, 9, 12),
    "lists of a class": lambda: shared(UserList, 9, 12),
    "behind a number": lambda: [1.0, shared(list, 9, 12)],
    "itself": holding_itself,
    "one array many times": lambda: [[FRAME] * 200] * 100,
    "range": lambda: range(10**10),
    "broadcast": lambda: np.broadcast_to(0.0, 10**10),
    "endless": Endless,
}


def refusal(call, *arguments):
    """The message of a call that took next to no memory to refuse."""
    logger = MemoryLogger()
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match=r"over|past the limits|axes") as caught:
            call(logger, *arguments)
        assert tracemalloc.get_traced_memory()[1] < 10**7
    finally:
        tracemalloc.stop()
    return str(caught.value)


@pytest.mark.parametrize("value", VALUES)
def test_every_call_refuses_a_small_value_that_stands_for_a_huge_one(value, monkeypatch):
    converted, convert = [], foreign._convert
    monkeypatch.setattr(foreign, "_convert", lambda one: converted.append(1) or convert(one))
    for call in CALLS.values():
        refusal(call, VALUES[value]())
    assert len(converted) < 3 * len(CALLS)


def test_ordinary_sharing_is_logged():
    histogram = calls.histogram("h", [[1.0, 2.0] * 50] * 100, 0, 0.0, print, {})
    assert sum(histogram.counts) == 10_000
    assert (
        pixels.to_pixels([[[255, 0, 0]] * 8] * 8, None, print).tolist() == [[[255, 0, 0]] * 8] * 8
    )
    assert calls.series("s", range(3, 9, 2), None, 0.0).values == [3, 5, 7]


@pytest.mark.parametrize(
    "video",
    [
        lambda: [FRAME] * 3000,
        lambda: [FRAME[..., 0]] * 3000,
        lambda: [FRAME.transpose(2, 0, 1)] * 3000,
        lambda: [(FRAME,) * 4] * 750,
        lambda: [Image.new("RGB", (512, 512))] * 3000,
        lambda: deque([FRAME] * 3000),
        lambda: np.broadcast_to(np.uint8(0), (10**7, 2, 2, 3)),
        lambda: np.broadcast_to(np.uint8(0), (2000, 2000, 2, 2, 3)),
    ],
    ids=["list", "grey", "channels first", "vector", "Pillow", "queue", "tiny", "tiny batch"],
)
def test_a_video_past_the_limits_is_not_stacked(video):
    assert "past the limits" in refusal(CALLS["video"], video())


def test_a_list_of_ten_million_tiny_frames():
    assert "1,000,000 frames" in refusal(CALLS["video"], [FRAME[:2, :2]] * 10**7)


def test_an_endless_source_is_drawn_on_only_up_to_the_limit():
    for call, most in (("video", pixels.MAX_BYTES // FRAME.size), ("histogram", 635)):
        drawn = itertools.count()
        refusal(CALLS[call], (FRAME for _ in drawn))
        assert next(drawn) == most + 1


@pytest.mark.parametrize("kind", [list, iter, np.array])
def test_a_video_at_the_limit_is_taken(monkeypatch, kind):
    monkeypatch.setattr(pixels, "MAX_FRAMES", 5)
    frames = [np.full((6, 6, 3), 100 + number, np.uint8) for number in range(6)]
    assert len(pixels.to_frames(kind(frames[:5]), None, print)) == 5
    with pytest.raises(ValueError, match="5 frames"):
        pixels.to_frames(kind(frames), None, print)


@pytest.mark.extra
def test_a_tensor_is_measured_before_it_is_made_dense():
    import torch

    tensor = torch.sparse_coo_tensor([[0], [0]], [1.0], (10**6, 10**6), check_invariants=True)
    assert "Log a sample" in refusal(CALLS["histogram"], tensor)
    assert "past the limits" in refusal(CALLS["image"], tensor)
    assert "1,000,000 values" in refusal(lambda log: log.log_hparams({"k": tensor}))
