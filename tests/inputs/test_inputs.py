"""Every accepted input, through a run and through adapters that are used directly."""

import json
import math
from decimal import Decimal

import numpy as np
import pytest
from helpers import (
    csv_rows,
    csv_scalars,
    event_scalars,
    event_values,
    events,
    gif_frames,
    video_frames,
)
from PIL import Image

import rllog


class Direct:
    def __init__(self):
        self.both = rllog.CSVLogger("run", "logs"), rllog.TensorboardLogger("run", "logs")
        self.log_dir = self.both[0].log_dir

    def __getattr__(self, method):
        return lambda *args, **kwargs: [getattr(one, method)(*args, **kwargs) for one in self.both]


@pytest.fixture(params=["run", "foreground", "direct"])
def logger(request):
    if request.param == "direct":
        return Direct()
    return rllog.set_adapter("tensorboard", "run", background=request.param == "run")


def test_scalars_of_every_type(logger):
    values = [
        2,
        2.0,
        np.float16(2),
        np.uint8(2),
        np.array(2),
        np.full((1, 1), 2.0),
        [2],
        Decimal(2),
    ]
    for value in [*values, True, np.False_]:
        logger.log_scalar("a", value)
    logger.close()
    expected = {"a": list(enumerate([2.0] * len(values) + [1.0, 0.0]))}
    assert csv_scalars(logger.log_dir) == event_scalars(logger.log_dir) == expected


def test_the_record_is_exact_and_keeps_non_finite_values(logger):
    values = [math.inf, math.nan, 1.0, -0.0, 16_777_217.0, 1e39, 5e-324, 0.1 + 0.2, -math.inf]
    for value in values:
        logger.log_scalar("a", value)
    logger.close()
    assert [repr(value) for _, value in csv_scalars(logger.log_dir)["a"]] == list(map(repr, values))
    rounded = [value for _, value in event_scalars(logger.log_dir)["a"]]
    assert list(map(repr, rounded[:6])) == ["inf", "nan", "1.0", "-0.0", "16777216.0", "inf"]


def test_steps(logger):
    for step in (None, np.int64(3), None, 4096.0, np.array([5000]), 1e6, 2**40, None):
        logger.log_scalar("a", 1.0, step)
    logger.log_histogram("a", [1, 2])
    logger.close()
    steps = [0, 3, 4, 4096, 5000, 10**6, 2**40, 2**40 + 1]
    assert (
        csv_scalars(logger.log_dir)
        == event_scalars(logger.log_dir)
        == {"a": [(s, 1) for s in steps]}
    )
    assert csv_rows(logger.log_dir, "histograms.csv")[0]["step"] == "0"
    assert list(event_values(logger.log_dir, "histo")) == ["a (histogram)"]


def test_names_stay_text(logger):
    names = ["train/reward", "train_reward", "=1+1", "<b>x</b>", "'quoted", "-1", "../../x"]
    text = "hello" * 2000  # A short one would get no file.
    for name in names:
        logger.log_scalar(name, 1.0)
        logger.log_text(name, text)
    logger.close()
    assert list(csv_scalars(logger.log_dir)) == list(event_scalars(logger.log_dir)) == names
    assert "0,'=1+1,1.0," in (logger.log_dir / "scalars.csv").read_text()
    files = [logger.log_dir / row["file"] for row in csv_rows(logger.log_dir, "media.csv")]
    assert {file.parent for file in files} == {logger.log_dir / "media"}
    assert [file.read_text() for file in set(files)] == [text] * len(names)


def test_nested_metrics(logger):
    logger.log_metrics({"a": 1, "b": {"c": np.float32(2), 3: {"d": True}}}, step=7)
    logger.close()
    assert csv_scalars(logger.log_dir) == {"a": [(7, 1)], "b/c": [(7, 2)], "b/3/d": [(7, 1)]}


@pytest.mark.parametrize("bins", [None, 7, "auto", "sturges", np.linspace(-5, 5, 9)])
def test_histograms_agree_with_numpy(logger, bins):
    data = np.random.default_rng(0).normal(size=(40, 25))
    logger.log_histogram("h", data, 3, bins=bins, walltime=12.5)
    logger.close()
    counts, edges = np.histogram(data, 64 if bins is None else bins)
    (row,) = csv_rows(logger.log_dir, "histograms.csv")
    assert json.loads(row["counts"]) == counts.tolist()
    assert json.loads(row["edges"]) == pytest.approx(edges)
    assert float(row["wall_time"]) == 12.5
    ((step, stored),) = event_values(logger.log_dir, "histo")["h"]
    assert (step, stored.num, stored.min, stored.max) == (3, 1000, data.min(), data.max())
    assert (stored.sum, stored.sum_squares) == pytest.approx((data.sum(), (data**2).sum()))
    assert list(stored.bucket)[1:] == counts.tolist()


def test_a_large_histogram_that_two_backends_bin_together():
    data = np.random.default_rng(0).integers(100, size=1_000_003).astype(np.float32)
    with rllog.set_adapter("tensorboard", "run") as run:
        run.log_histogram("h", data, bins=99)
    ((_, stored),) = event_values(run.log_dir, "histo")["h"]
    (row,) = csv_rows(run.log_dir, "histograms.csv")
    assert (
        list(stored.bucket)[1:] == json.loads(row["counts"]) == np.histogram(data, 99)[0].tolist()
    )
    assert stored.sum == data.sum(dtype=np.float64)


def test_what_a_diverging_run_produces_never_raises(warned):
    with rllog.set_adapter("tensorboard", "run") as run:
        run.log_histogram("nan", [math.nan] * 3)
        run.log_histogram("empty", [])
        run.log_histogram("constant", [2, 2, 2])
        run.log_histogram("plain", range(5))
        assert len(warned) == 2
        for bins in (None, "auto", "tensorflow"):
            run.log_histogram("wild", [-1.7e308, 0, 1e-300, 1.7e308, math.inf], bins=bins)
    totals = [
        (r["name"], sum(json.loads(r["counts"]))) for r in csv_rows(run.log_dir, "histograms.csv")
    ]
    assert totals == [("constant", 3), ("plain", 5), *[("wild", 4)] * 3]


def clip(length=10, height=16, width=24):
    """Each frame has a colour of its own."""
    colours = np.random.default_rng(0).integers(256, size=(length, 1, 1, 3), dtype=np.uint8)
    return np.tile(colours, (1, height, width, 1))


GREY = clip()[..., :1].repeat(3, -1)
VIDEOS = {
    "THWC": (clip(), clip()),
    "TCHW": (clip().transpose(0, 3, 1, 2), clip()),
    "NTHWC": (clip()[None], clip()),
    "NTCHW": (clip().transpose(0, 3, 1, 2)[None], clip()),
    "frames": (list(clip(10, 400, 600)), clip(10, 400, 600)),
    "pillow": ([Image.fromarray(frame) for frame in clip()], clip()),
    "THW": (GREY[..., 0], GREY),
    "one channel": (GREY[..., :1], GREY),
    "alpha": (np.concatenate([clip(), np.full_like(GREY[..., :1], 255)], -1), clip()),
    "unit floats": (clip() / 255, clip()),
    "mask": ((GREY // 128).astype(np.int64), GREY // 128 * 255),
    "byte floats": (clip().astype(np.float32), clip()),
    "odd": (clip(10, 21, 33), clip(10, 21, 33)),
    "still": (clip(1).repeat(7, 0), clip(1).repeat(7, 0)),
    "batch": (np.stack([clip(), clip()]), clip(width=48)),
}


@pytest.mark.parametrize("form", VIDEOS)
def test_videos_keep_frames_order_and_colours(logger, form):
    given, expected = VIDEOS[form]
    logger.log_video("v", given, 5, fps=10)
    logger.close()
    ((step, image),) = event_values(logger.log_dir, "image")["v"]
    assert step == 5
    assert np.array_equal(gif_frames(image.encoded_image_string), expected)
    (row,) = csv_rows(logger.log_dir, "media.csv")
    stored = video_frames(logger.log_dir / row["file"])[:, : expected.shape[1], : expected.shape[2]]
    assert stored.shape == expected.shape
    assert np.abs(stored.astype(int) - expected).mean(axis=(1, 2, 3)).max() < 6


def test_layout_settles_an_ambiguous_shape(logger):
    video = clip(5, 3, 8)
    with pytest.raises(ValueError, match='layout="THWC"'):
        logger.log_video("v", video)
    logger.log_video("v", video, layout="THWC")
    logger.close()
    ((_, image),) = event_values(logger.log_dir, "image")["v"]
    assert np.array_equal(gif_frames(image.encoded_image_string), video)


def test_images_are_lossless(logger):
    picture = np.random.default_rng(0).integers(256, size=(9, 7, 3), dtype=np.uint8)
    for form in (picture, picture.transpose(2, 0, 1), picture / 255, Image.fromarray(picture)):
        logger.log_image("i", form)
    logger.close()
    rows = csv_rows(logger.log_dir, "media.csv")
    assert [np.array_equal(Image.open(logger.log_dir / r["file"]), picture) for r in rows] == [
        True
    ] * 4


def test_arrays_are_copied_at_the_call():
    with rllog.set_adapter("tensorboard", "run") as run:
        frames, data = clip(), np.ones(5)
        run.log_video("v", frames)
        run.log_histogram("h", data)
        frames[:], data[:] = 0, 9
    assert event_values(run.log_dir, "histo")["h"][0][1].max == 1
    image = event_values(run.log_dir, "image")["v"][0][1]
    assert np.array_equal(gif_frames(image.encoded_image_string), clip())


MISTAKES = [
    ("log_scalar", ("a", "1.5"), TypeError, "log_scalar.'a'.*str '1.5'.*Pass a number"),
    ("log_scalar", ("a", None), TypeError, "got None"),
    ("log_scalar", ("a", 1j), TypeError, "complex"),
    ("log_scalar", ("a", np.zeros(3)), ValueError, r"shape \(3,\)"),
    ("log_scalar", ("a", 10**400), ValueError, "too large"),
    ("log_scalar", ("a", 1.0, 0.5), ValueError, "step is float 0.5"),
    ("log_scalar", ("a", 1.0, math.nan), ValueError, "step is float nan"),
    ("log_scalar", ("a", 1.0, 2**63), ValueError, "64 bits"),
    ("log_scalar", ("a", 1.0, -(2**63)), ValueError, "64 bits"),
    ("log_scalar", ("", 1.0), ValueError, "0 characters"),
    ("log_scalar", ("n" * 1025, 1.0), ValueError, "1,025 characters"),
    ("log_scalar", ("\ud800", 1.0), ValueError, "surrogate"),
    ("log_scalar", (["a"], 1.0), TypeError, "the name is list"),
    ("log_metrics", ({"a": 9.0, "b": {"c": "x"}},), TypeError, "under 'b/c'"),
    ("log_metrics", ([1],), TypeError, "mapping"),
    ("log_video", ("v", np.zeros((64, 2, 32, 32))), ValueError, "no axis of 1, 3 or 4 channels"),
    ("log_video", ("v", []), ValueError, "empty"),
    ("log_video", ("v", [np.zeros((8, 8, 3)), np.zeros((9, 8, 3))]), ValueError, "can't make"),
    ("log_video", ("v", [None, None]), TypeError, "list of frames"),
    ("log_video", ("v", np.broadcast_to(np.uint8(0), (9999, 999, 999, 3))), ValueError, "limits"),
    ("log_histogram", ("h", ["a"]), TypeError, "real numbers"),
    ("log_hparams", ("lr=1",), TypeError, "mapping"),
    ("log_text", ("t", b"x"), TypeError, "Pass a string"),
    ("log_image", ("i", np.zeros(5)), ValueError, "1 axes"),
]


def test_mistakes_raise_at_the_call_and_lose_nothing(logger):
    for method, arguments, error, message in MISTAKES:
        logger.log_scalar("a", 1.0)
        with pytest.raises(error, match=message):
            getattr(logger, method)(*arguments)
    for bins in (0, 2.5, "many", [3, 1], 10**9):
        with pytest.raises(ValueError, match="bins is a count"):
            logger.log_histogram("h", [1, 2], bins=bins)
    with pytest.raises(ValueError, match="fps"):
        logger.log_video("v", clip(), fps=0)
    logger.log_scalar("a", 1.0)
    logger.close()
    assert csv_scalars(logger.log_dir) == {"a": [(step, 1) for step in range(len(MISTAKES) + 1)]}
    with pytest.raises(ValueError, match="closed"):
        logger.log_scalar("a", 1.0)


def test_direct_adapters_write_before_they_return_and_never_truncate():
    for _ in range(2):
        logger = Direct()
        logger.log_scalar("a", 1.0)
    assert csv_scalars(logger.log_dir) == event_scalars(logger.log_dir) == {"a": [(0, 1), (1, 1)]}


def test_an_event_file_starts_with_its_version(logger):
    logger.log_scalar("a", 1.0)
    logger.close()
    assert next(events(logger.log_dir)).file_version == "brain.Event:2"


def test_steps_that_go_back_warn_once(warned):
    with rllog.set_adapter("tensorboard", "run") as run:
        for step in (5, 5, 3, 2):
            run.log_scalar("a", 1.0, step)
            run.log_scalar("b", 1.0)
    assert len(warned) == 1
    assert "'a' went back from 5 to 3" in warned[0]


def test_the_later_kind_gets_the_suffix_however_slow_the_earlier_is():
    with rllog.set_adapter("tensorboard", "run") as run:
        run.log_video("video first", clip(50, 200, 200))
        run.log_scalar("video first", 1.0)
        run.log_series("scalar first", range(50_000))
        run.log_video("scalar first", clip(1))
    assert list(event_scalars(run.log_dir)) == ["video first (scalar)", "scalar first"]
    assert list(event_values(run.log_dir, "image")) == ["video first", "scalar first (video)"]
