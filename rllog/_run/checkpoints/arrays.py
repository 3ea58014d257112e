"""NumPy and JAX arrays in a checkpoint, as tensors and text, which `weights_only=True` loads."""

import copy
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from ..._support.process import load, require

_TAG = "__rllog_array__"


def pack(state: Any) -> Any:
    """`state` with a plain dict in place of each array. Without any, it is `state` itself."""
    return _replaced(state, _packed)


def unpack(state: Any) -> Any:
    return _replaced(state, _unpacked)


def fill_in_place(model: Any, state: Any) -> Any:
    """Copies saved arrays into those of `model` that fit. The state then holds the latter."""
    pairs = list(_fitting_arrays(model, state))
    # One array of zeros may stand in for several.
    uses = Counter(id(own) for own, _ in pairs)
    filled = {id(saved): own for own, saved in pairs if uses[id(own)] == 1}
    for own, saved in pairs:
        if id(saved) in filled:
            own[...] = saved
    return _replaced(state, lambda part: filled.get(id(part), part)) if filled else state


def _fitting_arrays(own: Any, saved: Any) -> Iterator[tuple[Any, Any]]:
    if isinstance(own, np.ndarray) and isinstance(saved, np.ndarray):
        if own.flags.writeable and (own.shape, own.dtype) == (saved.shape, saved.dtype):
            yield own, saved
    elif isinstance(own, Mapping) and isinstance(saved, Mapping):
        for key in saved:
            if key in own:
                yield from _fitting_arrays(own[key], saved[key])
    elif isinstance(own, list | tuple) and isinstance(saved, list | tuple):
        for pair in zip(own, saved) if len(own) == len(saved) else ():
            yield from _fitting_arrays(*pair)


def _replaced(thing: Any, change: Callable[[Any], Any]) -> Any:
    """Copies only the containers in which something changes."""
    if (changed := change(thing)) is not thing:
        return changed
    if type(thing) in (list, tuple):
        parts = [_replaced(part, change) for part in thing]
        return thing if all(new is old for new, old in zip(parts, thing)) else type(thing)(parts)
    if isinstance(thing, dict):
        items = [(_replaced(k, _plain_key), _replaced(v, change)) for k, v in dict.items(thing)]
        if all(k is old[0] and v is old[1] for (k, v), old in zip(items, dict.items(thing))):
            return thing
        rebuilt = copy.copy(thing)  # A module's state has its version in an attribute.
        rebuilt.clear()
        for key, part in items:
            rebuilt[key] = part
        return rebuilt
    return thing


def _plain_key(key: Any) -> Any:
    """A table keyed by NumPy's numbers is found under Python's, which are equal to them."""
    return key.item() if isinstance(key, np.generic) else key


def _packed(thing: Any) -> Any:
    if type(thing) in (np.ndarray, np.memmap) or isinstance(thing, np.generic):
        if thing.dtype.hasobject:
            raise TypeError(
                f"save_model: the state holds an array of dtype {thing.dtype}, which load_model "
                f"would refuse (weights_only=True). Pass its tolist(), or an array of numbers."
            )
        return {_TAG: "scalar" if isinstance(thing, np.generic) else "numpy", **_contents(thing)}
    jax = sys.modules.get("jax")
    if jax is None or not isinstance(thing, jax.Array):
        return thing
    if jax.dtypes.issubdtype(thing.dtype, jax.dtypes.prng_key):
        generator = str(jax.random.key_impl(thing))
        return {_TAG: "jax key", "generator": generator, **_contents(jax.random.key_data(thing))}
    return {_TAG: "jax", **_contents(thing)}


def _contents(value: Any) -> dict[str, Any]:
    # torch takes no read-only memory.
    array = np.require(np.asarray(value), requirements=["C", "W"])
    # NumPy's own description of bfloat16 and the like says only how long they are.
    is_extra = array.dtype.type.__module__ == "ml_dtypes"
    data = array.reshape(-1).view(np.uint8) if array.nbytes else np.empty(0, np.uint8)
    return {
        "dtype": None if is_extra else np.lib.format.dtype_to_descr(array.dtype),
        "ml_dtype": array.dtype.name if is_extra else None,
        "shape": array.shape,
        "bytes": load("torch").from_numpy(data),
    }


def _unpacked(thing: Any) -> Any:
    if type(thing) is not dict or _TAG not in thing:
        return thing
    if name := thing["ml_dtype"]:
        dtype = np.dtype(getattr(require("ml_dtypes", f"Loading an array of {name}"), name))
    else:
        dtype = np.lib.format.descr_to_dtype(thing["dtype"])
    data = thing["bytes"].numpy()
    array = (
        data.view(dtype).reshape(thing["shape"]) if data.size else np.empty(thing["shape"], dtype)
    )
    if thing[_TAG] == "numpy":
        return array
    if thing[_TAG] == "scalar":
        return array[()]
    jax = require("jax", "Loading a checkpoint with JAX arrays")
    if thing[_TAG] == "jax key":
        return jax.random.wrap_key_data(jax.numpy.asarray(array), impl=thing["generator"])
    return jax.numpy.asarray(array)
