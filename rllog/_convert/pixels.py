"""Videos and images to uint8 RGB."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._media import Pixels
from .._support.errors import describe, shorten
from .._support.process import load
from .arrays import to_array
from .mappings import has_method
from .pixel_scale import Notice as Notice
from .pixel_scale import check_bytes, glance, to_bytes
from .scalars import to_float

MAX_BYTES = 2 * 1024**3
MAX_SIDE = 16_384
_CHANNEL_COUNTS = (1, 3, 4)
_VIDEO_FORMS = "Pass (T, H, W, C), (T, C, H, W), a batch of either, (T, H, W), or a list of frames."
_IMAGE_FORMS = "Pass (H, W, C), (C, H, W), a batch of one of these, (H, W), or a figure."
_VIDEO_LAYOUTS = {3: ("THW",), 4: ("THWC", "TCHW"), 5: ("NTHWC", "NTCHW")}
_IMAGE_LAYOUTS = {2: ("HW",), 3: ("HWC", "CHW"), 4: ("NHWC", "NCHW")}


def to_fps(fps: Any) -> float:
    rate = to_float(fps)
    if not 0.01 <= rate <= 1000:
        raise ValueError(f"fps is {describe(fps)}. Pass a rate from 0.01 to 1000.")
    return int(rate) if rate.is_integer() else rate


def to_frames(video: Any, layout: str | None, notice: Notice) -> Pixels:
    """A new `(T, H, W, 3)` array."""
    array = to_array(_unwrap_images(video), _VIDEO_FORMS)
    if layout is None:
        fitting = _fitting_layouts(array.shape, _VIDEO_LAYOUTS, _VIDEO_FORMS)
        if len(fitting) > 1:
            options = " or ".join(f'layout="{name}"' for name in fitting)
            raise ValueError(f"shape {array.shape} is ambiguous. Pass {options}.")
        if array.ndim == 3 and array.shape[2] == 3:
            raise ValueError(
                f"shape {array.shape} looks like one frame. Use log_image, or pass "
                f'layout="THW" for a grey clip 3 pixels wide.'
            )
        layout = fitting[0]
        if array.ndim == 3 and array.shape[2] in _CHANNEL_COUNTS:
            notice(
                "it looks like one frame, but is read as a narrow grey clip. Use log_image, or "
                'pass layout="THW" if it is a clip'
            )
        if array.ndim == 5:
            layout = _order_of_batch_and_time(video, array.shape, layout, notice)
    if _repeats_one_buffer(video):
        notice(
            "every frame in the list is the same array, so the video stands still. If the "
            "renderer reuses its buffer, append frame.copy()"
        )
    # An array that was stacked from a list is already ours.
    return _arrange(array, layout, notice, copy=type(video) not in (list, tuple))


def to_pixels(image: Any, layout: str | None, notice: Notice) -> Pixels:
    """A new `(H, W, 3)` array."""
    array = to_array(_unwrap_images(image), _IMAGE_FORMS)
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
    canvas.draw()
    pixels = np.array(canvas.buffer_rgba())
    figure.set_canvas(own_canvas)
    if (alpha := pixels[..., 3:]).min() < 255:
        pixels[..., :3] = np.rint(255 - (255 - pixels[..., :3]) * (alpha / 255))
        alpha[:] = 255
    if close:
        load("matplotlib.pyplot").close(figure)
    return pixels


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


def _order_of_batch_and_time(
    video: Any, shape: tuple[int, ...], layout: str, notice: Notice
) -> str:
    """A batch has its clips first, but a list of a vector environment's frames has time first."""
    outer, inner = shape[:2]
    time_first, is_list = "TN" + layout[2:], isinstance(video, list | tuple)
    # Gymnasium's vector environments render a tuple of frames.
    has_tuples = is_list and type(video[0]) is tuple
    if outer == 1 or (outer <= inner and not has_tuples):
        return layout
    if is_list and (inner == 1 or outer > 4 * inner or (has_tuples and outer > inner)):
        notice(
            f"the list is read as the steps of a vector environment, whose frames are tiled. Pass "
            f'layout="{time_first}" to say so, or layout="{layout}" for a list of clips'
        )
        return time_first
    notice(
        f"its first axis is read as a batch of clips, which are tiled, and its second as time. "
        f'Pass layout="{layout}" to say so, or layout="{time_first}" for the steps of a vector '
        f"environment"
    )
    return layout


def _repeats_one_buffer(video: Any) -> bool:
    if type(video) not in (list, tuple) or len(video) < 2:
        return False
    first = video[0]
    if type(first) is not np.ndarray:
        return hasattr(type(first), "shape") and all(frame is first for frame in video)
    # Views of one buffer, as from `buffer[::-1]`, start at the same place.
    start = first.ctypes.data
    return all(type(frame) is np.ndarray and frame.ctypes.data == start for frame in video)


def _fitting_layouts(
    shape: tuple[int, ...], layouts: dict[int, tuple[str, ...]], forms: str
) -> list[str]:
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
    count, length, height, width, channels = array.shape
    if channels not in _CHANNEL_COUNTS or not array.size:
        raise ValueError(f"shape {shape} as {layout} needs 1, 3 or 4 channels and no empty axis.")
    columns = math.ceil(math.sqrt(count))
    rows = math.ceil(count / columns)
    tiled_shape = (length, rows * height, columns * width, 3)
    if math.prod(tiled_shape) > MAX_BYTES or max(tiled_shape[1:]) > MAX_SIDE:
        raise ValueError(
            f"shape {shape} is past the limits of {MAX_BYTES // 1024**3} GiB as RGB and "
            f"{MAX_SIDE:,} pixels a side. Log fewer or smaller frames."
        )
    rgb = array[..., :3]
    if channels == 4 and _varies(array[..., 3]):
        notice(
            "the last of its 4 channels is dropped as alpha, though it is not the same all over. "
            "If they are a stack of frames, log the newest: stack[..., -1, :, :], or "
            "stack[..., -1] with the channels last"
        )
    if rgb.dtype == np.uint8:
        check_bytes(rgb, notice)
    else:
        rgb, copy = to_bytes(rgb, notice), False
    if count == 1 and channels > 1:
        return np.array(rgb[0], order="C") if copy else np.ascontiguousarray(rgb[0])
    tiled = np.zeros(tiled_shape, np.uint8)
    for index, clip in enumerate(rgb):
        top, left = index // columns * height, index % columns * width
        tiled[:, top : top + height, left : left + width] = clip
    return tiled


def _varies(alpha: NDArray[Any]) -> bool:
    if alpha.dtype == np.uint8 and glance(alpha).min() == 255:
        return False
    return bool(alpha.min() != alpha.max())
