"""No picture turns black, white or into one frame in silence, and the usual ones stay exact."""

from collections import deque

import numpy as np
import pytest
from helpers import csv_rows, event_values, gif_frames
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from PIL import Image

import rllog
from rllog._inputs.pixels import to_frames, to_pixels

RAMP = np.linspace(0, 1, 24 * 32).reshape(24, 32)
COLOURS = np.stack([RAMP, RAMP[::-1], RAMP[:, ::-1]], -1)
SKY = RAMP == 1


def logged(image):
    with rllog.set_adapter("csv", "run") as run:
        for _ in range(2):
            run.log_image("i", image)
    return np.array(Image.open(run.log_dir / csv_rows(run.log_dir, "media.csv")[0]["file"]))


def filmed(video, **options):
    with rllog.set_adapter("tensorboard", "run") as run:
        run.log_video("v", video, **options)
    return gif_frames(event_values(run.log_dir, "image")["v"][0][1].encoded_image_string)


def assert_shows(pixels, expected, within=1.0):
    assert np.abs(pixels - 255 * np.atleast_3d(expected)).max() <= within


STRETCHED = {
    "mean and deviation": ((COLOURS - 0.45) / 0.225, COLOURS),
    "-1 to 1": (COLOURS * 2 - 1, COLOURS),
    "part of -1 to 1": (COLOURS * 1.5 - 1, COLOURS * 0.75),
    "centred": (COLOURS - 0.5, COLOURS),
    "centred bytes": (np.rint(COLOURS * 255 - 128).astype(np.int8), COLOURS),
    "negative": (RAMP * 50 - 200, RAMP),
    "metres": (RAMP.astype(np.float32) * 9 + 0.5, RAMP),
    "tens of metres": (RAMP * 25 + 2, RAMP),
    "a table top": (RAMP * 0.8 + 1.1, RAMP),
    "a near sky": (np.where(SKY, 100, RAMP * 4 + 1), RAMP),
    "a far sky": (np.where(SKY, 1e10, RAMP * 4 + 1), RAMP),
    "millimetres": ((RAMP * 4000 + 500).astype(np.uint16), RAMP),
    "a depth buffer": (RAMP * 0.01 + 0.99, RAMP),
    "attention": (RAMP / RAMP.sum(), RAMP),
    "labels": (np.rint(RAMP * 5).astype(np.int64), np.rint(RAMP * 5) / 5),
    "the widest range": ((RAMP * 2 - 1) * 1.7e308, RAMP),
    "16-bit Pillow": (Image.fromarray((RAMP * 65535).astype(np.uint16)), RAMP),
    "32-bit Pillow": (Image.fromarray((RAMP * 10**6).astype(np.int32)), RAMP),
    "Pillow metres": (Image.fromarray((RAMP * 7).astype(np.float32)), RAMP),
}


@pytest.mark.parametrize("name", STRETCHED)
def test_what_fits_no_scale_is_stretched_with_one_warning(warned, name):
    image, expected = STRETCHED[name]
    assert_shows(logged(image), expected)
    assert ["'i'" in message and "are scaled from" in message for message in warned] == [True]


EXACT = {
    "unit floats": (COLOURS, COLOURS),
    "dim unit floats": (COLOURS / 10, COLOURS / 10),
    "byte floats": (COLOURS * 255, COLOURS),
    "dim grey levels": (np.rint(RAMP * 40), RAMP * 40 / 255),
    "dim colours": (COLOURS * 40, COLOURS * 40 / 255),
    "bytes in 16 bits": (np.rint(RAMP * 200).astype(np.uint16), RAMP * 200 / 255),
    "a mask": (RAMP > 0.5, RAMP > 0.5),
    "black": (RAMP * 0, RAMP * 0),
    "white": (RAMP * 0 + 1, RAMP * 0 + 1),
    "opaque alpha": (np.dstack([COLOURS, RAMP * 0 + 1]), COLOURS),
    "Pillow floats": (Image.fromarray(RAMP.astype(np.float32)), RAMP),
    "a batch of one": (COLOURS[None], COLOURS),
    "a batch of one, channels first": (COLOURS.transpose(2, 0, 1)[None], COLOURS),
    "a list of one": ([Image.fromarray(np.rint(COLOURS * 255).astype(np.uint8))], COLOURS),
}


@pytest.mark.parametrize("name", EXACT)
def test_the_usual_scales_are_kept_in_silence(warned, name):
    image, expected = EXACT[name]
    assert_shows(logged(image), expected, 0.501)
    assert warned == []


def test_overshoot_is_clipped(warned):
    assert_shows(logged(COLOURS * 1.2 - 0.1), np.clip(COLOURS * 1.2 - 0.1, 0, 1))
    assert ["clipped" in message for message in warned] == [True]


def test_what_may_be_grey_levels_or_metres_is_kept_and_warned_of(warned):
    assert_shows(logged(RAMP * 60), RAMP * 60 / 255)
    assert ["looks dark" in message for message in warned] == [True]


def test_missing_depth_is_black_and_does_not_set_the_scale():
    assert_shows(logged(np.where(SKY, np.inf, RAMP * 5 + 3)), np.where(SKY, 0, RAMP))


def test_bytes_are_never_rescaled_but_a_black_mask_is_warned_of(warned):
    mask = (RAMP > 0.5).astype(np.uint8)
    assert np.array_equal(logged(mask)[..., 0], mask)
    assert ["looks black" in message for message in warned] == [True]


def test_a_video_has_one_scale():
    frames = filmed([RAMP * 4 + 1, RAMP * 4 + 5], layout="THW")
    assert_shows(frames[0], RAMP / 2)
    assert_shows(frames[1], RAMP / 2 + 0.5)


def test_several_images_are_refused():
    with pytest.raises(ValueError, match="holds 2 images"):
        logged(np.stack([COLOURS, COLOURS]))


@pytest.mark.parametrize("axis", [1, 3])
@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
@pytest.mark.parametrize("newest", [0, 200])
def test_a_stack_of_four_is_tiled(warned, axis, dtype, newest):
    greys = np.array([[50, 100], [150, newest]])
    stack = np.tile(greys.astype(dtype).reshape(1, 4, 1, 1), (6, 1, 8, 10))
    frames = filmed(np.moveaxis(stack, 1, axis))
    assert np.array_equal(frames[..., 0], [greys.repeat(8, 0).repeat(10, 1)] * 6)
    assert warned == []


def test_what_only_the_newest_frame_of_a_stack_has_is_drawn():
    stack = np.zeros((4, 8, 8), np.uint8)
    stack[3, 2, 5] = 255
    assert np.argwhere(logged(stack)[..., 0]).tolist() == [[10, 13]]


def steps(length, envs):
    """`(T, N, H, W, C)`, in which each frame has a grey of its own."""
    greys = 20 + np.arange(length * envs, dtype=np.uint8).reshape(length, envs, 1, 1, 1)
    return np.tile(greys, (1, 1, 8, 6, 3))


@pytest.mark.parametrize("collect", [list, deque, iter])
@pytest.mark.parametrize(("length", "envs"), [(12, 1), (3, 2), (1, 2), (2, 2)])
def test_gymnasiums_tuples_are_steps(warned, collect, length, envs):
    video = steps(length, envs)
    frames = filmed(collect(map(tuple, video)))
    assert np.array_equal(frames, np.concatenate(video.swapaxes(0, 1), axis=2))
    assert warned == []


@pytest.mark.parametrize("collect", [list, tuple, deque, iter])
@pytest.mark.parametrize(("length", "envs"), [(12, 1), (12, 4), (2, 12), (1, 3)])
def test_any_other_list_of_batches_needs_a_layout(collect, length, envs):
    video = steps(length, envs)
    with pytest.raises(ValueError, match=r'layout="TNHWC".*layout="NTHWC"'):
        filmed(collect(video))
    assert len(filmed(collect(video), layout="TNHWC")) == length
    assert len(filmed(collect(video), layout="NTHWC")) == envs


def test_an_array_has_its_clips_first_unless_they_outnumber_its_frames(warned):
    assert len(filmed(steps(2, 12))) == 12
    with pytest.raises(ValueError, match='layout="TNHWC"'):
        filmed(steps(12, 2))
    assert warned == []


@pytest.mark.parametrize("channels", [1, 3, 4])
def test_one_frame_is_no_video(channels):
    with pytest.raises(ValueError, match="looks like one frame"):
        filmed(np.ones((20, 30, channels)))


def test_a_list_of_one_buffer_is_warned_of(warned):
    filmed([COLOURS[::-1] for _ in range(3)])
    assert ["frame.copy()" in text for text in warned] == [True]


@settings(max_examples=300)
@given(
    arrays.arrays(
        st.sampled_from(["f2", "f4", "f8", "i1", "u1", "i2", "u2", "i8", "u8", "?"]), (2, 5, 6)
    )
)
@pytest.mark.filterwarnings("error")
def test_nothing_that_varies_is_drawn_black_in_silence(video):
    notices = []
    frames = to_frames(video, "THW", notices.append)
    assert frames.shape == (2, 5, 6, 3)
    if video[0].min() != video[0].max():
        pixels = to_pixels(video[0], None, notices.append)
        assert notices or pixels.max() >= 7
