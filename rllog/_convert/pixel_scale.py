"""Pixels of any number type to bytes: on the usual scales, or stretched where those lose them."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._media import Pixels

Notice = Callable[[str], None]

# A network's output overshoots 1 a little. It is still on the scale 0-1, not a black picture.
_UNIT_SCALE_LIMIT = 2.0
# Below these, the brightest pixel looks black: on 0-255, and on 0-1.
_DARK, _DARK_UNIT = 16, 0.03
# One channel of fractions is more likely metres than grey levels below the first, and may be
# either below the second.
_DEEPEST, _DIM = 32, 100
_GLANCE = 16
_CHOOSE = "To choose the scale, pass uint8, or floats from 0 to 1"


def to_bytes(array: NDArray[Any], notice: Notice) -> Pixels:
    """`(N, T, H, W, C)` on one scale for all frames, so that a video does not flicker."""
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


def check_bytes(array: Pixels, notice: Notice) -> None:
    """Bytes are never rescaled, but a mask or a map of labels should not pass for a black frame."""
    if array.item(array.size // 2) >= _DARK or glance(array).max() >= _DARK:
        return
    if all(frame.max() < _DARK for frame in _frames(array)) and _shows_something(array):
        notice(
            f"it looks black, as uint8 is drawn on the scale 0-255 and all of it is under {_DARK}. "
            f"Pass a mask or labels as another type, such as float, to have them stretched"
        )


def glance(array: NDArray[Any]) -> NDArray[Any]:
    """A grid of pixels from the last frame, which settles most questions at no cost."""
    return array[-1, -1, :: array.shape[2] // _GLANCE + 1, :: array.shape[3] // _GLANCE + 1]


def _shows_something(array: NDArray[Any]) -> bool:
    return any(frame.any() and (frame != frame[0, 0]).any() for frame in _frames(array))


def _frames(array: NDArray[Any]) -> Iterator[NDArray[Any]]:
    return (frame for clip in array for frame in clip)


def _scale(array: NDArray[Any], low: float, high: float, notice: Notice) -> tuple[float, float]:
    """The values that are drawn black and white."""
    top = 1 if high <= (_UNIT_SCALE_LIMIT if array.dtype.kind == "f" else 1) else 255
    is_clipped = low < -0.01 * top or high > 1.01 * top
    if low < high and (
        _looks_blank(array, low, high, top) or (is_clipped and _loses_much(array, high, top))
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
    sample = glance(array)
    if ((dark <= sample) & (sample < high)).any():
        return False
    brightest = _without_far_value(array, low, high)
    # Whole numbers are grey levels. So are a few flat colours under one bright one.
    is_dark = high < dark or brightest < _DARK or (brightest < dark and low > 0)
    return is_dark and _has_fractions(array)


def _has_fractions(array: NDArray[Any]) -> bool:
    return array.dtype.kind == "f" and any((frame % 1).any() for frame in _frames(array))


def _loses_much(array: NDArray[Any], high: float, top: int) -> bool:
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
