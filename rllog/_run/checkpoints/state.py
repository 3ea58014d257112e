"""Taking the state out of a model, as data that `weights_only=True` loads."""

from collections import Counter, OrderedDict, deque
from typing import Any

import numpy as np

from ..._support.foreign import has_method, items_of
from ..._support.messages import describe
from . import arrays, generators, objects
from .objects import TAG


def check_model(model: object, method: str) -> None:
    if not (has_method(model, "state_dict") or objects.has_keys(model)):
        raise TypeError(
            f"{method}: got {describe(model)}. Pass a torch module, or a dict of what your agent "
            f"holds, such as {{'policy': policy, 'optimizer': optimizer}}."
        )


def state_of(model: Any) -> Any:
    """What a checkpoint holds of the model. It shares memory with the model, and changes nothing.

    An object of no known kind is left as it is, for torch to take or refuse.
    """
    try:
        return _saved(model, "model", in_state_dict=False)
    except RecursionError:
        raise ValueError("save_model: the state is too deep, or holds itself.") from None


def _saved(thing: Any, path: str, in_state_dict: bool) -> Any:
    def by_key(items: Any, form: str = "{}[{!r}]") -> dict[Any, Any]:
        return {
            _plain_key(key): _saved(part, form.format(path, key), in_state_dict)
            for key, part in items
        }

    kind = type(thing)
    if kind in objects.PLAIN:
        return thing
    if (packed := arrays.pack(thing, path)) is not thing:
        return packed
    if has_method(thing, "state_dict"):
        # Its owner's `load_state_dict` expects the object itself, and not its state.
        return thing if in_state_dict else _state_dict(thing, path)
    if generator := generators.kind_of(thing):
        state = _saved(generators.get_state(thing), path, in_state_dict)
        return {TAG: objects.GENERATOR, "class": generator, "state": state}
    if objects.has_keys(thing):
        return _mapping_like(thing, by_key(items_of(thing)))
    if kind is set:
        return set(map(_plain_key, thing))
    if kind in (list, tuple):
        return kind(by_key(enumerate(thing)).values())
    if isinstance(thing, deque):
        items = list(by_key(enumerate(thing)).values())
        return {TAG: objects.DEQUE, "maxlen": thing.maxlen, "items": items}
    named = {"module": kind.__module__, "class": kind.__name__}
    if objects.is_named_tuple(thing):
        fields = by_key(zip(thing._fields, thing), "{}.{}")
        return {TAG: objects.NAMED_TUPLE, **named, "fields": fields}
    if isinstance(thing, list | tuple) and objects.holds(thing, objects.is_stateful):
        return list(by_key(enumerate(thing)).values())
    if has_method(thing, "step") and hasattr(thing, "observation_space"):
        raise TypeError(
            f"save_model: {path} is an environment. Pass what it has learnt, such as a "
            f"normalising wrapper's obs_rms."
        )
    if objects.is_record(thing):
        fields = by_key(objects.attributes(thing).items(), "{}.{}")
        return {TAG: objects.RECORD, **named, "fields": fields}
    return thing


def _state_dict(owner: Any, path: str) -> Any:
    if objects.is_fully_sharded(owner):
        raise TypeError(
            f"save_model: {path} is sharded by FSDP, so its state_dict() waits for the other "
            f"ranks. Call that on every rank, and pass the result."
        )
    state = _saved(owner.state_dict(), f"{path}.state_dict()", in_state_dict=True)
    if type(state) is dict and not (objects.tag_of(state) or arrays.is_packed(state)):
        state = OrderedDict(state)
    if type(state) is OrderedDict:
        setattr(state, objects.OWNER, type(owner).__name__)
    return state


def _mapping_like(original: Any, items: dict[Any, Any]) -> dict[Any, Any]:
    """The items, in the original's class if torch loads that."""
    if type(original) not in (OrderedDict, Counter):
        return items
    mapping: Any = type(original)(items)
    if hasattr(original, "_metadata"):  # A module's state has its layers' versions there.
        mapping._metadata = original._metadata
    return mapping  # type: ignore[no-any-return]


def _plain_key(key: Any) -> Any:
    """A table keyed by NumPy's numbers or named tuples is found under the plain ones too."""
    if type(key) is tuple or objects.is_named_tuple(key):
        return tuple(map(_plain_key, key))
    return key.item() if isinstance(key, np.generic) else key
