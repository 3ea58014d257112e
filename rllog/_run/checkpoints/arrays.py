"""Tensors and arrays: how a checkpoint holds them, and how a live one is filled.

NumPy's and JAX's are held as tensors of bytes, with text, which `weights_only=True` loads.
"""

import sys
from typing import Any

import numpy as np

from ..._support.foreign import is_tensor
from ..._support.process import load, require

_TAG = "__rllog_array__"


def pack(thing: Any, path: str) -> Any:
    """What a checkpoint holds of an array or a tensor. Anything else is returned as it is."""
    if _is_distributed(thing):
        if _is_sharded(thing):
            raise TypeError(
                f"save_model: {path} is a sharded DTensor, of which this rank has only a part. "
                f"Call its full_tensor() on every rank, and pass the result."
            )
        return thing.detach().to_local()
    if type(thing) in (np.ndarray, np.memmap) or isinstance(thing, np.generic):
        if thing.dtype.hasobject:
            raise TypeError(
                f"save_model: {path} is an array of dtype {thing.dtype}, which load_model would "
                f"refuse (weights_only=True). Pass its tolist(), or an array of numbers."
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


def is_packed(saved: Any) -> bool:
    """Whether `unpack` makes an array or a tensor of it."""
    return is_tensor(saved) or (type(saved) is dict and _TAG in saved)


def unpack(saved: Any, like: Any, path: str) -> Any:
    """The array or tensor that was packed. It is a DTensor if the live one, `like`, is."""
    if is_tensor(saved):
        return _tensor_for(like, saved, path)
    if name := saved["ml_dtype"]:
        dtype = np.dtype(getattr(require("ml_dtypes", f"Loading an array of {name}"), name))
    else:
        dtype = np.lib.format.descr_to_dtype(saved["dtype"])
    data = saved["bytes"].numpy()
    array = (
        data.view(dtype).reshape(saved["shape"]) if data.size else np.empty(saved["shape"], dtype)
    )
    if saved[_TAG] == "numpy":
        return array
    if saved[_TAG] == "scalar":
        return array[()]
    jax = require("jax", "Loading a checkpoint with JAX arrays")
    if saved[_TAG] == "jax key":
        return jax.random.wrap_key_data(jax.numpy.asarray(array), impl=saved["generator"])
    return jax.numpy.asarray(array)


def _tensor_for(live: Any, saved: Any, path: str) -> Any:
    if is_tensor(live) and live.is_meta and not saved.is_meta:  # torch would copy nothing.
        raise ValueError(
            f"load_model: {path} is on the meta device, which holds no values. "
            f"Call to_empty(device=...) on its module first."
        )
    if not _is_distributed(live) or _is_distributed(saved):
        return saved
    if _is_sharded(live):
        raise ValueError(
            f"load_model: {path} is a sharded DTensor, and the checkpoint has its full_tensor(). "
            f"Load the model before you shard it."
        )
    return type(live).from_local(saved, live.device_mesh, live.placements, run_check=False)


def _is_distributed(thing: Any) -> bool:
    return isinstance(thing, getattr(sys.modules.get("torch.distributed.tensor"), "DTensor", ()))


def _is_sharded(tensor: Any) -> bool:
    return not all(placement.is_replicate() for placement in tensor.placements)


def is_trained(thing: Any) -> bool:
    """Whether it is a tensor that an optimizer may hold."""
    return is_tensor(thing) and (
        isinstance(thing, load("torch").nn.Parameter) or (thing.requires_grad and thing.is_leaf)
    )


def is_lazy(thing: Any) -> bool:
    """Whether it is a lazy module's tensor, which has no shape yet."""
    return is_tensor(thing) and load("torch").nn.parameter.is_lazy(thing)


def _is_dense(tensor: Any) -> bool:
    is_special = is_lazy(tensor) or tensor.is_quantized or tensor.is_nested or tensor.is_meta
    return not is_special and tensor.layout == load("torch").strided


def is_fillable(thing: Any) -> bool:
    """Whether it is an array or a tensor of which each element can be written."""
    if isinstance(thing, np.ndarray):
        return thing.flags.writeable
    if not (is_tensor(thing) and _is_dense(thing)):
        return False
    return all(stride or size < 2 for size, stride in zip(thing.shape, thing.stride()))


def fits(live: Any, value: Any) -> bool:
    """Whether `fill` is sure to work. As in a module, one float may be cast to another."""
    if not is_fillable(live):
        return False
    if isinstance(live, np.ndarray):
        is_array = isinstance(value, np.ndarray)
        return is_array and (live.shape, live.dtype) == (value.shape, value.dtype)
    if not (is_tensor(value) and _is_dense(value) and live.shape == value.shape):
        return False
    are_floats = live.is_floating_point() and value.is_floating_point()
    same_kind = _is_distributed(live) == _is_distributed(value)
    return same_kind and bool(live.dtype == value.dtype or are_floats)


def fill(live: Any, value: Any) -> None:
    if isinstance(live, np.ndarray):
        live[...] = value
        return
    with load("torch").inference_mode(live.is_inference()):
        live.detach().copy_(value.detach())


def host_copy(live: Any) -> Any:
    """A copy that `fill` takes, and that needs no room on an accelerator."""
    if isinstance(live, np.ndarray):
        return live.copy()
    return live.detach().clone() if _is_distributed(live) else live.detach().to("cpu", copy=True)


def identity(thing: Any) -> Any:
    """What two things have in common if a change to one is a change to the other."""
    if isinstance(thing, np.ndarray) and thing.size:
        return thing.ctypes.data, thing.shape
    if is_tensor(thing) and _is_dense(thing) and not _is_distributed(thing) and thing.data_ptr():
        return thing.data_ptr(), tuple(thing.shape)
    return id(thing)


def are_equal(a: Any, b: Any) -> bool:
    """Whether two saved tensors hold the same values. NaN equals NaN."""
    if not (_is_dense(a) and _is_dense(b)) or _is_distributed(a) or _is_distributed(b):
        return a is b
    if (a.shape, a.dtype) != (b.shape, b.dtype):
        return False
    return bool(((a == b) | ((a != a) & (b != b))).all())
