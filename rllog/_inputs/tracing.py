"""Tracing a torch module for its graph, without any effect on it or on the program."""

import copy
import math
import random
from collections import OrderedDict, deque
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from types import CellType, FunctionType, MethodType
from typing import Any

import numpy as np

from .._config.objects import is_instance
from .._support.foreign import check_extent, is_tensor, local_tensor
from .._support.messages import describe, explain

# Larger arrays and lists are weights or data, which a forward pass leaves alone.
_LARGEST_COPIED, _LONGEST_COPIED = 2**20, 10_000
_SHARDING = ("FSDPModule", "FullyShardedDataParallel")


def trace(torch: Any, tracer: Any, model: Any, inputs: Any, strict: bool) -> bytes:
    """The model's graph as a serialized `GraphDef`."""
    _check(torch, model)
    check_extent(inputs, math.inf)  # The tracer writes shared lists out in full.
    copier = _Copier(torch)
    stand_in, examples = copier.copy(model), copier.copy(inputs)
    # The tracer calls it, and an override may work on the shared weights, as LoRA's does.
    vars(stand_in)["train"] = lambda mode=True: None
    try:
        with _keeping_random_state(torch, model):
            definition, _ = tracer.graph(stand_in, examples, use_strict_trace=strict)
    except Exception as error:
        raise ValueError(
            f"torch could not trace the model on these inputs ({explain(error)})"
        ) from error
    return bytes(definition.SerializeToString())


def _check(torch: Any, model: Any) -> None:
    if not isinstance(model, torch.nn.Module):
        raise TypeError(f"got {describe(model)}. Pass a torch.nn.Module and example inputs.")
    for module in model.modules():
        if any(is_instance(module, "torch.distributed.fsdp", name) for name in _SHARDING):
            raise ValueError(
                "the model is sharded, so running it needs every rank. Log its graph before you "
                "shard it."
            )
    if any(map(torch.nn.parameter.is_lazy, (*model.parameters(), *model.buffers()))):
        raise ValueError("the model has lazy layers, which a trace sets up. Run it once first.")


@contextmanager
def _keeping_random_state(torch: Any, model: Any) -> Iterator[None]:
    """A policy samples as it runs, which would shift every later draw of a seeded program."""
    gpus = {one.device for one in (*model.parameters(), *model.buffers()) if one.is_cuda}
    of_python, of_numpy = random.getstate(), np.random.get_state()
    try:
        with torch.random.fork_rng(devices=list(gpus)):
            yield
    finally:
        random.setstate(of_python)
        np.random.set_state(of_numpy)


class _Copier:
    """Copies what a forward pass may change in a model, and puts the copy in evaluation mode.

    `deepcopy` would double the weights, and follow a model's attributes to a trainer or a lock.
    """

    def __init__(self, torch: Any) -> None:
        self._torch = torch
        self._copies: dict[int, Any] = {}

    def copy(self, value: Any) -> Any:
        if id(value) not in self._copies:
            self._copies[id(value)] = value  # For what holds itself.
            self._copies[id(value)] = self._new(value)
        return self._copies[id(value)]

    def _new(self, value: Any) -> Any:
        kind = type(value)
        if isinstance(value, self._torch.nn.Module):
            return self._module(value)
        if is_tensor(value):
            return self._tensor(value)
        if kind is np.ndarray:
            return value.copy() if value.size <= _LARGEST_COPIED else value
        if kind in (dict, OrderedDict, list, tuple, deque):
            return self._container(value) if len(value) <= _LONGEST_COPIED else value
        if kind in (MethodType, partial, FunctionType):
            return self._function(value)
        if kind in (np.random.Generator, np.random.RandomState, random.Random):
            return copy.deepcopy(value)
        if kind is self._torch.Generator:
            return kind(value.device).set_state(value.get_state())
        # Such as a normaliser that is no module.
        constructor: object = kind.__new__
        state = vars(value) if kind.__dictoffset__ and constructor is object.__new__ else {}
        if any(is_tensor(one) or type(one) is np.ndarray for one in state.values()):
            return value if hasattr(kind, "__del__") else self._object(value)
        return value

    def _module(self, module: Any) -> Any:
        if isinstance(module, self._torch.jit.ScriptModule):
            return copy.deepcopy(module).eval()
        # Its forward pass would send the buffers to every rank.
        if isinstance(module, self._torch.nn.parallel.DistributedDataParallel):
            return self.copy(module.module)
        if is_instance(module, "torch._dynamo.eval_frame", "OptimizedModule"):
            return self.copy(module._orig_mod)
        stand_in = self._object(module)
        vars(stand_in).update(training=False, _compiled_call_impl=None)
        return stand_in

    def _object(self, value: Any) -> Any:
        stand_in = self._copies[id(value)] = object.__new__(type(value))
        vars(stand_in).update({name: self.copy(item) for name, item in vars(value).items()})
        return stand_in

    def _tensor(self, tensor: Any) -> Any:
        local_tensor(tensor)  # It refuses a sharded one.
        if not isinstance(tensor, self._torch.nn.Parameter):
            return tensor.detach().clone()
        # Statistics are often kept as parameters that take no gradient.
        is_weight = tensor.requires_grad or tensor.numel() > _LARGEST_COPIED
        return tensor if is_weight else copy.deepcopy(tensor)

    def _container(self, value: Any) -> Any:
        if isinstance(value, dict):
            return type(value)((key, self.copy(item)) for key, item in value.items())
        items = map(self.copy, value)
        return deque(items, value.maxlen) if type(value) is deque else type(value)(items)

    def _function(self, function: Any) -> Any:
        """A hook or a lambda that leads to the copy, where it led to the model."""
        if type(function) is MethodType:
            return MethodType(function.__func__, self.copy(function.__self__))
        if type(function) is partial:
            arguments, keywords = self.copy(function.args), self.copy(function.keywords)
            return partial(self.copy(function.func), *arguments, **keywords)
        if not function.__closure__:
            return function
        cells = tuple(map(self._cell, function.__closure__))
        rebound = FunctionType(
            function.__code__, function.__globals__, None, function.__defaults__, cells
        )
        rebound.__kwdefaults__ = function.__kwdefaults__
        vars(rebound).update(vars(function))
        return rebound

    def _cell(self, cell: CellType) -> CellType:
        return cell if cell == CellType() else CellType(self.copy(cell.cell_contents))
