"""Other libraries' arrays, tensors and mappings, read without importing the library."""

import math
import sys
from collections import UserList, deque
from collections.abc import Iterable, Iterator, Mapping, Set
from itertools import islice
from types import FunctionType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .messages import describe, message_of

MAX_ITERATED = 10_000_000
MAX_ARRAY_BYTES = 4 * 10**9
"""As `float32`, or else as `float64`. A worker's message holds 4 GiB."""
_MAX_AXES = 64
_LISTS = (list, tuple, deque, UserList)
_PLAIN_NUMBERS = frozenset({float, int, bool, np.float64, np.float32, np.int64, np.int32})


def is_tensor(value: object) -> bool:
    tensor_class = getattr(sys.modules.get("torch"), "Tensor", None)
    return tensor_class is not None and isinstance(value, tensor_class)


class ShardedTensor(ValueError):
    """This rank has only a part of a tensor's values."""


def local_tensor(tensor: Any) -> Any:
    """A tensor's values, if this rank has them all. Gathering them would need every rank."""
    if not hasattr(type(tensor), "full_tensor"):
        return tensor
    parts = zip(tensor.placements, tensor.device_mesh.shape)
    if any(ranks > 1 and not placement.is_replicate() for placement, ranks in parts):
        raise ShardedTensor(
            "got a DTensor of which this rank has only a part. Call its full_tensor() on every "
            "rank, and log the result."
        )
    return tensor.to_local()


def to_array(value: Any, accepted: str, most_bytes: float = MAX_ARRAY_BYTES) -> NDArray[Any]:
    """An array of real numbers. It may share memory with `value`, which is measured first."""
    if type(value) is float or (
        type(value) is np.ndarray and value.dtype.kind in "biuf" and 8 * value.size <= most_bytes
    ):
        return np.asarray(value)  # The usual values need no closer look.
    try:
        if isinstance(value, Iterator | Set | type({}.values())):
            value = drain(value, most_bytes)
        if type(value) in _PLAIN_NUMBERS or (
            type(value) is list and {*map(type, value)} <= _PLAIN_NUMBERS
        ):
            array = _convert(np.asarray(value))  # It is no larger than what was given.
        else:
            check_extent(value, most_bytes)
            array = _convert(value)
    except ShardedTensor:
        raise
    except Exception as error:  # The value's own methods may raise anything.
        if "Tracer" in type(value).__name__:
            raise ValueError(
                "got a value that JAX is still tracing. Return it from the jitted function and "
                "log it then, or log it through jax.debug.callback."
            ) from error
        raise ValueError(
            f"can't make an array of {describe(value)} ({message_of(error)}). {accepted}"
        ) from error
    if array is None or array.dtype.kind not in "biuf":
        raise TypeError(f"got {describe(value)}. {accepted}")
    return array


def drain(values: Any, most_bytes: float = MAX_ARRAY_BYTES) -> list[Any]:
    """What an iterable yields, unless it seems endless. All are taken to be like the first."""
    items = list(islice(rest := iter(values), 1))
    each = _extent(items[0]) if items else 0
    most = int(min(MAX_ITERATED, most_bytes / max(each, 1)))
    items += islice(rest, most)
    if len(items) > most:
        raise ValueError(f"it yields over {most:,} values")
    return items


def shape_of(value: Any) -> tuple[int, ...]:
    """The shape that an array or a tensor says it has. Empty for anything else."""
    try:
        return tuple(map(int, value.shape)) if hasattr(type(value), "shape") else ()
    except Exception:  # A lazy or nested tensor has no shape to give.
        return ()


def check_extent(value: Any, most_bytes: float) -> None:
    """Refuse what would make too large an array, at a cost that shared parts don't multiply."""
    if _extent(value) > most_bytes:
        raise ValueError(f"it has over {int(most_bytes) // 8:,} values. Log a sample of them")


def _extent(value: Any) -> int:
    """The bytes of the array that it would make."""
    return _Lists().measure(value, 1)[1] if isinstance(value, _LISTS) else _bytes_of(value)


def _bytes_of(value: Any) -> int:
    if type(value) is range:
        return 8 * len(value)
    if not (shape := value.shape if type(value) is np.ndarray else shape_of(value)):
        return 8
    return math.prod(shape) * (4 if getattr(value, "itemsize", 8) == 4 else 8)


class _Lists:
    """Measures nested lists as if they were written out in full, and visits each only once."""

    def __init__(self) -> None:
        self._seen: dict[int, tuple[int, int]] = {}
        self._repeats = 0

    def measure(self, nested: Any, axis: int) -> tuple[int, int]:
        """Its items at all levels, and the bytes of its numbers."""
        if axis > _MAX_AXES:
            raise ValueError(f"it is over {_MAX_AXES} levels deep, or holds itself")
        if found := self._seen.get(id(nested)):
            self._repeats += found[0]
            if self._repeats > MAX_ITERATED:
                raise ValueError(f"its shared lists repeat over {MAX_ITERATED:,} items")
            return found
        items, size = len(nested), 0
        if {*map(type, nested)} <= _PLAIN_NUMBERS:
            size = 8 * items
        else:
            for item in nested:
                is_list = type(item) is not np.ndarray and isinstance(item, _LISTS)
                inside, its_size = self.measure(item, axis + 1) if is_list else (0, _bytes_of(item))
                items, size = items + inside, size + its_size
        self._seen[id(nested)] = items, size
        return items, size


def _is_home_made_sequence(value: Any) -> bool:
    """Whether NumPy would iterate over it with its own methods, which may never stop."""
    kind = type(value)
    if hasattr(kind, "__array__") or not hasattr(kind, "__len__"):
        return False
    methods = getattr(kind, "__getitem__", None), getattr(kind, "__iter__", None)
    return methods[0] is not None and any(isinstance(one, FunctionType) for one in methods)


def _listed(sequence: Any) -> list[Any]:
    if (length := len(sequence)) > MAX_ITERATED:
        raise ValueError(f"it yields over {MAX_ITERATED:,} values")
    items = list(islice(sequence, length + 1))
    if len(items) != length:
        raise ValueError(f"its length is {length}, but it yields another number of values")
    return items


def _convert(value: Any) -> NDArray[Any] | None:
    if type(value) is np.ndarray and value.dtype.kind in "biuf":
        return value
    if is_tensor(value):
        return _from_tensor(value)
    if value is None or isinstance(value, str | bytes | Mapping):
        return None
    if isinstance(value, np.ma.MaskedArray):
        return np.asarray(np.ma.filled(value.astype(np.float64), np.nan))
    if hasattr(value, "__cuda_array_interface__") and hasattr(value, "get"):  # CuPy
        value = value.get()
    if not isinstance(value, np.ndarray | np.generic | float) and _is_home_made_sequence(value):
        value = _listed(value)
    if type(value) is range:  # NumPy would make a list of it first.
        return np.fromiter(value, np.int64, len(value))
    if isinstance(value, list | tuple | deque) and not {*map(type, value)} <= _PLAIN_NUMBERS:
        items = [_convert(item) for item in value]
        if any(item is None for item in items):
            return None
        value = items
    array = np.asarray(value)
    if array.dtype.kind == "O":  # Decimals, huge ints, or no numbers at all.
        numeric = all(hasattr(type(item), "__float__") for item in array.flat)
        return array.astype(np.float64) if numeric else None
    if array.dtype.kind == "V" and "float" in array.dtype.name:  # JAX's bfloat16 and float8
        return array.astype(np.float32)
    return array


def _from_tensor(tensor: Any) -> NDArray[Any]:
    tensor = local_tensor(tensor).detach()
    if tensor.is_quantized:
        tensor = tensor.dequantize()
    tensor = tensor.to_dense().cpu()
    if tensor.is_floating_point() and tensor.element_size() < 4:  # NumPy has no bfloat16.
        tensor = tensor.float()
    array: NDArray[Any] = tensor.numpy(force=True)
    return array


def plain_str(text: str) -> str:
    """The characters of an enum member or another subclass of `str`, without its methods."""
    return str.__str__(text if issubclass(type(text), str) else str(text))


def is_series(value: object) -> bool:
    series_class = getattr(sys.modules.get("pandas"), "Series", None)
    return series_class is not None and isinstance(value, series_class)


def is_mapping(value: Any) -> bool:
    """A pandas Series is one if its labels are text. With numbered rows it is an array."""
    if isinstance(value, Mapping):
        return True
    return is_series(value) and len(value) > 0 and all(isinstance(k, str) for k in value.index)


def items_of(mapping: Any) -> Iterable[tuple[Any, Any]]:
    # In an EasyDict, a key called "items" hides the method.
    kind = type(mapping)
    items: Iterable[tuple[Any, Any]] = (
        kind.items(mapping) if issubclass(kind, dict) else mapping.items()
    )
    return items


def has_method(value: object, name: str) -> bool:
    """Asks a mapping's class: the mapping itself may answer with a key, or even create one."""
    keyed = isinstance(value, Mapping) or is_series(value)
    return callable(getattr(type(value) if keyed else value, name, None))
