"""Videos and images to uint8 RGB."""

import math
from bisect import bisect
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._records.media import Pixels
from .._support.foreign import has_method, shape_of, to_array
from .._support.messages import describe, shorten
from .._support.process import load
from .scalars import to_float

MAX_BYTES = 2 * 1024**3
MAX_SIDE = 16_384
MAX_FRAMES = 1_000_000
_MAX_GIVEN_BYTES = 8 * MAX_BYTES * 4 // 3  # As RGBA of float64.
_CHANNEL_COUNTS = (1, 3, 4)
_VIDEO_FORMS = "Pass (T, H, W, C), (T, C, H, W), a batch of either, (T, H, W), or a list of frames."
_IMAGE_FORMS = "Pass (H, W, C), (C, H, W), a batch of one of these, (H, W), or a figure."
_VIDEO_LAYOUTS = {3: ("THW",), 4: ("THWC", "TCHW"), 5: ("NTHWC", "NTCHW")}
_IMAGE_LAYOUTS = {2: ("HW",), 3: ("HWC", "CHW"), 4: ("NHWC", "NCHW")}
_Layouts = dict[int, tuple[str, ...]]
Notice = Callable[[str], None]
"""Warns the user, once, of something that was changed in a call's value."""
# A network's output overshoots 1 a little. It is still on the scale 0-1, not a black picture.
_UNIT_SCALE_LIMIT = 2.0
# Below these, the brightest pixel looks black: on 0-255, and on 0-1.
_DARK, _DARK_UNIT = 16, 0.03
# One channel of fractions is more likely metres than grey levels below the first, and may be
# either below the second.
_DEEPEST, _DIM = 32, 100
_SAMPLE_SIDE = 16
_OPAQUE = (1, 255, 65_535)
_CHOOSE = "To choose the scale, pass uint8, or floats from 0 to 1"


def to_fps(fps: Any) -> float:
    rate = to_float(fps)
    if not 0.01 <= rate <= 1000:
        raise ValueError(f"fps is {describe(fps)}. Pass a rate from 0.01 to 1000.")
    return int(rate) if rate.is_integer() else rate


def to_frames(video: Any, layout: str | None, notice: Notice) -> Pixels:
    """Any video as a new `(T, H, W, 3)` array. A batch is tiled."""
    if isinstance(video, Iterator | deque):
        video = _drain_frames(iter(video), layout)
    array = _to_array(video, layout, _VIDEO_LAYOUTS, _VIDEO_FORMS)
    if layout is None:
        fitting = _fitting_layouts(array.shape, _VIDEO_LAYOUTS, _VIDEO_FORMS)
        if len(fitting) > 1:
            options = " or ".join(f'layout="{name}"' for name in fitting)
            raise ValueError(f"shape {array.shape} is ambiguous. Pass {options}.")
        if array.ndim == 3 and array.shape[2] in _CHANNEL_COUNTS:
            raise ValueError(
                f"shape {array.shape} looks like one frame. Use log_image, or pass "
                f'layout="THW" for a narrow grey clip.'
            )
        layout = fitting[0]
        if array.ndim == 5:
            layout = _order_of_batch_and_time(video, array.shape, layout)
    if _repeats_one_buffer(video):
        notice(
            "every frame in the list is the same array, so the video stands still. If the "
            "renderer reuses its buffer, append frame.copy()"
        )
    # An array that was stacked from a list is already ours.
    return _arrange(array, layout, notice, copy=type(video) not in (list, tuple))


def to_pixels(image: Any, layout: str | None, notice: Notice) -> Pixels:
    """Any image as a new `(H, W, 3)` array."""
    array = _to_array(image, layout, _IMAGE_LAYOUTS, _IMAGE_FORMS)
    if layout is None:
        if array.ndim == 4 and len(array) > 1:
            raise ValueError(
                f"shape {array.shape} holds {len(array):,} images. Log one, or use log_video."
            )
        layout = _fitting_layouts(array.shape, _IMAGE_LAYOUTS, _IMAGE_FORMS)[0]
    elif "T" in str(layout).upper():
        raise ValueError(f"layout {shorten(layout)} has a time axis. Use log_video.")
    pixels: Pixels = _arrange(array, layout, notice, copy=True)[0]
    return pixels


def draw_figure(figure: Any, close: bool) -> Pixels:
    """A matplotlib figure as RGBA, on white where it is transparent."""
    if not has_method(figure, "savefig"):
        raise TypeError(f"Got {describe(figure)} where a matplotlib figure should be.")
    own_canvas = figure.canvas
    canvas = load("matplotlib.backends.backend_agg").FigureCanvasAgg(figure)
    try:
        canvas.draw()
        pixels = np.array(canvas.buffer_rgba())
    finally:
        figure.set_canvas(own_canvas)
    if (alpha := pixels[..., 3:]).min() < 255:
        pixels[..., :3] = np.rint(255 - (255 - pixels[..., :3]) * (alpha / 255))
        alpha[:] = 255
    if close:
        load("matplotlib.pyplot").close(figure)
    return pixels


def _to_array(value: Any, layout: object, layouts: _Layouts, forms: str) -> NDArray[Any]:
    """Pictures as one array. What is too large is refused before any is stacked or fetched."""
    if type(value) is np.ndarray:  # It needs no copy.
        return to_array(value, forms, math.inf)
    if _is_too_large(shape := _outline(value), layout, layouts):
        raise _past_limits(shape)
    return to_array(_unwrap_images(value), forms, _MAX_GIVEN_BYTES)


def _drain_frames(frames: Iterator[Any], layout: object) -> list[Any]:
    """What an iterator yields. It is refused at the first frame that is one too many."""
    first = list(islice(frames, 1))
    shape = _outline(first)[1:]
    most = bisect(
        range(1, MAX_FRAMES + 1),
        False,
        key=lambda count: _is_too_large((count, *shape), layout, _VIDEO_LAYOUTS),
    )
    if len(listed := [*first, *islice(frames, most)]) > most:
        raise _past_limits((len(listed), *shape))
    return listed


def _outline(value: Any) -> tuple[int, ...]:
    """The shape of nested lists, going by the first item of each."""
    lengths: list[int] = []
    while isinstance(value, list | tuple) and value and len(lengths) < len("NTHWC"):
        lengths.append(len(value))
        value = value[0]
    return *lengths, *shape_of(_unwrap_images(value) if lengths else value)


def _is_too_large(shape: tuple[int, ...], layout: object, layouts: _Layouts) -> bool:
    """Whether a shape is past the limits in every layout that it may have."""
    possible = [layout.upper()] if isinstance(layout, str) else layouts.get(len(shape), ())
    fitting = [
        sizes
        for sizes in (dict(zip(axes, shape)) for axes in possible if len(axes) == len(shape))
        if sizes.get("C", 1) in _CHANNEL_COUNTS and 0 not in shape
    ]
    return bool(fitting) and not any(
        _tiled_shape(*(sizes.get(axis, 1) for axis in "NTHW")) for sizes in fitting
    )


def _tiled_shape(count: int, length: int, height: int, width: int) -> tuple[int, ...] | None:
    """The shape of so many clips side by side. None if that is past the limits."""
    columns = math.ceil(math.sqrt(count))
    shape = length, math.ceil(count / columns) * height, columns * width, 3
    fits = math.prod(shape) <= MAX_BYTES and max(shape[1:]) <= MAX_SIDE
    return shape if fits and count * length <= MAX_FRAMES else None


def _past_limits(shape: tuple[int, ...]) -> ValueError:
    return ValueError(
        f"shape {shape} is past the limits of {MAX_BYTES // 1024**3} GiB as RGB, {MAX_SIDE:,} "
        f"pixels a side and {MAX_FRAMES:,} frames. Log fewer or smaller frames."
    )


def _unwrap_images(value: Any, depth: int = 0) -> Any:
    """Pillow images and figures as arrays, also in a list or a list of lists."""
    if isinstance(value, np.ndarray):
        return value
    if isinstance(value, list | tuple):
        if depth < 2 and len(value) and _starts_with_image(value[0], depth):
            return [_unwrap_images(item, depth + 1) for item in value[:]]
        return value
    if has_method(value, "getbands"):
        # RGB would clip 16-bit and float modes. Without it, a palette would give its indices.
        return np.asarray(value if value.mode[0] in "IF" else value.convert("RGB"))
    return draw_figure(value, close=False) if has_method(value, "savefig") else value


def _starts_with_image(first: Any, depth: int) -> bool:
    if depth == 0 and isinstance(first, list | tuple) and len(first):
        first = first[0]
    return has_method(first, "getbands") or has_method(first, "savefig")


def _order_of_batch_and_time(video: Any, shape: tuple[int, ...], batch_first: str) -> str:
    """The layout of five axes. A batch has clips first, and a vector environment time first."""
    time_first = "TN" + batch_first[2:]
    if isinstance(video, Sequence):
        # Gymnasium's vector environments render a tuple of frames.
        if all(type(step) is tuple for step in video):
            return time_first
    elif shape[0] <= shape[1]:
        return batch_first
    raise ValueError(
        f'shape {shape} may start with time or with a batch. Pass layout="{time_first}" for the '
        f'steps of a vector environment, or layout="{batch_first}" for clips.'
    )


def _repeats_one_buffer(video: Any) -> bool:
    if type(video) not in (list, tuple) or len(video) < 2:
        return False
    first = video[0]
    if type(first) is not np.ndarray:
        return hasattr(type(first), "shape") and all(frame is first for frame in video)
    # Views of one buffer, as from `buffer[::-1]`, start at the same place.
    start = first.ctypes.data
    return all(type(frame) is np.ndarray and frame.ctypes.data == start for frame in video)


def _fitting_layouts(shape: tuple[int, ...], layouts: _Layouts, forms: str) -> list[str]:
    if 0 in shape:
        raise ValueError(f"shape {shape} is empty. {forms}")
    if len(shape) not in layouts:
        raise ValueError(f"shape {shape} has {len(shape)} axes. {forms}")
    fitting = [
        layout
        for layout in layouts[len(shape)]
        if "C" not in layout or shape[layout.index("C")] in _CHANNEL_COUNTS
    ]
    if not fitting:
        raise ValueError(f"shape {shape} has no axis of 1, 3 or 4 channels. {forms}")
    return fitting


def _arrange(array: NDArray[Any], layout: object, notice: Notice, copy: bool) -> Pixels:
    """An array of the given layout as `(T, H, W, 3)` bytes, with its batch tiled."""
    axes = layout.upper() if isinstance(layout, str) else ""
    if not (len(axes) == len(set(axes)) == array.ndim and set("HW") <= set(axes) <= set("NTHWC")):
        raise ValueError(
            f"layout {shorten(layout)} does not describe shape {array.shape}. "
            f'Give one letter per axis from N, T, H, W and C, such as "THWC".'
        )
    shape = array.shape
    for missing in (axis for axis in "NTHWC" if axis not in axes):
        array, axes = array[..., None], axes + missing
    array = array.transpose([axes.index(axis) for axis in "NTHWC"])
    if array.shape[-1] not in _CHANNEL_COUNTS or not array.size:
        raise ValueError(f"shape {shape} as {layout} needs 1, 3 or 4 channels and no empty axis.")
    if not _tiled_shape(*array.shape[:4]):  # Before any pixel is read.
        raise _past_limits(shape)
    rgb = without_fourth_channel(array)
    count, length, height, width, channels = rgb.shape
    if not (tiled_shape := _tiled_shape(count, length, height, width)):
        raise _past_limits(shape)
    if rgb.dtype == np.uint8:
        _warn_if_black(rgb, notice)
    else:
        rgb, copy = _to_uint8(rgb, notice), False
    if count == 1 and channels > 1:
        return np.array(rgb[0], order="C") if copy else np.ascontiguousarray(rgb[0])
    tiled, columns = np.zeros(tiled_shape, np.uint8), tiled_shape[2] // width
    for index, clip in enumerate(rgb):
        top, left = index // columns * height, index % columns * width
        tiled[:, top : top + height, left : left + width] = clip
    return tiled


def without_fourth_channel(array: NDArray[Any]) -> NDArray[Any]:
    """`(..., H, W, C)` as grey or RGB. Four channels are a stack of frames, tiled two by two.

    Only a fourth channel that is opaque all over shows nothing, and is dropped as alpha.
    """
    if array.shape[-1] != 4:
        return array
    if (lowest := array[..., 3].min()) == array[..., 3].max() and float(lowest) in _OPAQUE:
        return array[..., :3]
    first, second, third, newest = np.moveaxis(array, -1, 0)
    return np.block([[first, second], [third, newest]])[..., None]


def _to_uint8(array: NDArray[Any], notice: Notice) -> Pixels:
    """Scale `(N, T, H, W, C)` to bytes, with one scale for all frames so that none flickers."""
    finite: Any = True
    low, high = float(array.min()), float(array.max())
    if not (np.isfinite(low) and np.isfinite(high)):
        notice("NaN and infinite pixels are drawn black")
        finite = np.isfinite(array)
        if not finite.any():
            return np.zeros(array.shape, np.uint8)
        low = float(array.min(where=finite, initial=np.inf))
        high = float(array.max(where=finite, initial=-np.inf))
        array = np.where(finite, array, low)
    black, white = _scale(array, low, high, notice)
    result = np.empty(array.shape, np.uint8)
    for index in np.ndindex(array.shape[:2]):  # By frame, to keep the temporaries small.
        frame = np.clip(array[index].astype(np.float64), black, white)
        if black == 0 and white >= 1:
            result[index] = np.rint(frame * (255 / white))
        else:  # The range may be too wide or too narrow for a float to hold its inverse.
            size = max(abs(black), abs(white))
            result[index] = np.rint(
                (frame / size - black / size) / (white / size - black / size) * 255
            )
    if finite is not True:
        result[~finite] = 0
    return result


def _warn_if_black(array: Pixels, notice: Notice) -> None:
    """Warn of bytes that look black, such as a mask or labels. Bytes are never rescaled."""
    if array.item(array.size // 2) >= _DARK or _sample_grid(array).max() >= _DARK:
        return
    if all(frame.max() < _DARK for frame in _frames(array)) and _shows_something(array):
        notice(
            f"it looks black, as uint8 is drawn on the scale 0-255 and all of it is under {_DARK}. "
            f"Pass a mask or labels as another type, such as float, to have them stretched"
        )


def _sample_grid(array: NDArray[Any]) -> NDArray[Any]:
    """A grid of pixels from the last frame, which settles most questions at no cost."""
    return array[
        -1, -1, :: array.shape[2] // _SAMPLE_SIDE + 1, :: array.shape[3] // _SAMPLE_SIDE + 1
    ]


def _shows_something(array: NDArray[Any]) -> bool:
    return any(frame.any() and (frame != frame[0, 0]).any() for frame in _frames(array))


def _frames(array: NDArray[Any]) -> Iterator[NDArray[Any]]:
    return (frame for clip in array for frame in clip)


def _scale(array: NDArray[Any], low: float, high: float, notice: Notice) -> tuple[float, float]:
    """The values that are drawn black and white."""
    top = 1 if high <= (_UNIT_SCALE_LIMIT if array.dtype.kind == "f" else 1) else 255
    is_clipped = low < -0.01 * top or high > 1.01 * top
    if low < high and (
        _looks_blank(array, low, high, top)
        or (is_clipped and _clipping_loses_much(array, high, top))
    ):
        return _stretched(array, low, high, notice)
    if is_clipped:
        notice(f"pixels outside 0-{top} are clipped")
    elif low == high and top == 255 and high < _DARK and high % 1:
        notice(f"it has one value all over, which looks black on the scale 0-255. {_CHOOSE}")
    elif top == 255 and low < high < _DIM and array.shape[-1] == 1 and _has_fractions(array):
        notice("it looks dark on the scale 0-255. If it is depth, divide it by its far limit")
    return 0, top


def _looks_blank(array: NDArray[Any], low: float, high: float, top: int) -> bool:
    """Whether the scale from 0 to `top` would leave it all but black, or all but white."""
    is_grey = array.shape[-1] == 1
    if top == 1:
        return high < _DARK_UNIT or (is_grey and low > 1 - _DARK_UNIT)
    if high < _DARK:
        return True
    if array.dtype.kind != "f":
        return False
    dark = _DEEPEST if is_grey else _DARK
    sample = _sample_grid(array)
    if ((dark <= sample) & (sample < high)).any():
        return False
    brightest = _without_far_value(array, low, high)
    # Whole numbers are grey levels. So are a few flat colours under one bright one.
    is_dark = high < dark or brightest < _DARK or (brightest < dark and low > 0)
    return is_dark and _has_fractions(array)


def _has_fractions(array: NDArray[Any]) -> bool:
    return array.dtype.kind == "f" and any((frame % 1).any() for frame in _frames(array))


def _clipping_loses_much(array: NDArray[Any], high: float, top: int) -> bool:
    """Whether clipping would cut off part of the picture, and not just noise or overshoot."""
    outside = far_outside = drawn = 0
    for index in np.ndindex(array.shape[:2]):
        frame = array[index].astype(np.float64)
        outside += int(np.count_nonzero((frame < -0.01 * top) | (frame > 1.01 * top)))
        far_outside += int(
            np.count_nonzero((frame < -0.25 * min(high, top)) | (frame > 1.25 * top))
        )
        drawn += int(np.count_nonzero(frame))
    return far_outside > 0.05 * drawn or outside > 0.75 * array.size


def _stretched(array: NDArray[Any], low: float, high: float, notice: Notice) -> tuple[float, float]:
    # The texts have no numbers from the picture, since each text is shown only once.
    if -1.01 <= low < -0.6 and high <= 1.01 and high - low > 0.6:
        notice(f"pixels are scaled from -1 (black) to 1 (white). {_CHOOSE}")
        return -1, 1
    notice(
        f"pixels fit neither 0-1 nor 0-255, so they are scaled from their lowest value (black) "
        f"to their highest (white). {_CHOOSE}"
    )
    return low, _without_far_value(array, low, high)


def _without_far_value(array: NDArray[Any], low: float, high: float) -> float:
    """The highest value, or the next if it stands far apart, as the sky does in a depth map."""
    second = float(array.max(where=array < array.max(), initial=array.min()))
    return second if 0 < second - low < (high - low) / 8 else high
