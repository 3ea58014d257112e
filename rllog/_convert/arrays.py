"""Arrays and tensors of any library to NumPy, without importing the library."""

import sys
from collections.abc import Iterator, Mapping, Set
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._errors import describe


def is_tensor(value: object) -> bool:
    tensor_class = getattr(sys.modules.get("torch"), "Tensor", None)
    return tensor_class is not None and isinstance(value, tensor_class)


def to_array(value: Any, accepted: str) -> NDArray[Any]:
    """An array of real numbers. It may share memory with `value`."""
    if isinstance(value, Iterator | Set | type({}.values())):
        value = list(value)
    try:
        array = _convert(value)
    except (TypeError, ValueError, RuntimeError, OverflowError) as error:
        raise ValueError(
            f"can't make an array of {describe(value)} ({error}). {accepted}"
        ) from None
    if array is None or array.dtype.kind not in "biuf":
        raise TypeError(f"got {describe(value)}. {accepted}")
    return array


def _convert(value: Any) -> NDArray[Any] | None:
    if is_tensor(value):
        return _from_tensor(value)
    if value is None or isinstance(value, str | bytes | Mapping):
        return None
    if isinstance(value, np.ma.MaskedArray):
        return np.asarray(np.ma.filled(value.astype(np.float64), np.nan))
    if hasattr(value, "__cuda_array_interface__") and hasattr(value, "get"):  # CuPy
        value = value.get()
    if isinstance(value, list | tuple) and not {*map(type, value)} <= {float, int}:
        items = [_convert(item) for item in value]
        if any(item is None for item in items):
            return None
        value = items
    array = np.asarray(value)
    if array.dtype.kind == "O":  # Decimals, huge ints, or no numbers at all.
        numeric = all(hasattr(item, "__float__") for item in array.flat)
        return array.astype(np.float64) if numeric else None
    if array.dtype.kind == "V" and "float" in array.dtype.name:  # JAX's bfloat16 and float8
        return array.astype(np.float32)
    return array


def _from_tensor(tensor: Any) -> NDArray[Any]:
    tensor = tensor.detach()
    if tensor.is_quantized:
        tensor = tensor.dequantize()
    tensor = tensor.to_dense().cpu()
    if tensor.is_floating_point() and tensor.element_size() < 4:  # NumPy has no bfloat16.
        tensor = tensor.float()
    array: NDArray[Any] = tensor.numpy(force=True)
    return array
