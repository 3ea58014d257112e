"""Taking the state out of a model, and putting a saved one back into its live objects."""

from collections.abc import Callable, Mapping, MutableMapping
from typing import Any

from ..._support.foreign import has_method, is_series, is_tensor, items_of
from ..._support.messages import describe
from . import arrays


def check_model(model: object, method: str) -> None:
    if not (has_method(model, "state_dict") or _has_keys(model)):
        raise TypeError(
            f"{method}: got {describe(model)}. Pass a torch module, or a dict of things that have "
            f"state_dict(), such as {{'policy': policy, 'optimizer': optimizer}}."
        )


def state_of(model: Any) -> Any:
    """What a checkpoint holds of the model: only what `weights_only=True` can load."""
    try:
        return arrays.pack(_state(model))
    except RecursionError:
        raise ValueError("save_model: the state is too deep, or holds itself.") from None


def restore(model: Any, saved: Any) -> None:
    """Put what `state_of` gave back into the model."""
    if not has_method(model, "load_state_dict"):
        _check_keys(model, saved, "the model")  # Before any array is changed.
    state = arrays.fill_in_place(model, arrays.unpack(saved))
    if has_method(model, "load_state_dict"):
        model.load_state_dict(state)
    else:
        _restore_keys(model, state, "the model")


def _has_keys(thing: Any) -> bool:
    return isinstance(thing, Mapping) or is_series(thing)


def _has_keys_as_attributes(thing: Any) -> bool:
    """Such a mapping is saved as a dict, as `load_model` would refuse its class."""
    return _has_keys(thing) and hasattr(type(thing), "__getattr__")


def _is_stateful(thing: Any) -> bool:
    return has_method(thing, "load_state_dict") or is_tensor(thing)


def _holds(thing: Any, wanted: Callable[[Any], bool]) -> bool:
    """Whether `thing`, or a part of it at any depth, is wanted."""
    if wanted(thing):
        return True
    if _has_keys(thing):
        return any(_holds(part, wanted) for _, part in items_of(thing))
    return isinstance(thing, list | tuple) and any(_holds(part, wanted) for part in thing)


def _is_live(thing: Any) -> bool:
    """Whether others, such as an optimizer, may hold on to it or to a part of it."""
    return _holds(thing, _is_stateful)


def _state(thing: Any) -> Any:
    if has_method(thing, "state_dict"):
        return thing.state_dict()
    if _has_keys(thing):
        return {key: _state(part) for key, part in items_of(thing)}
    if isinstance(thing, list | tuple) and _is_taken_apart(thing):
        return [*map(_state, thing)]
    return thing


def _is_taken_apart(sequence: Any) -> bool:
    return _holds(sequence, lambda part: _is_stateful(part) or _has_keys_as_attributes(part))


def _check_keys(thing: Any, state: Any, label: str) -> None:
    if missing := [key for key, _ in items_of(thing) if key not in state]:
        raise ValueError(
            f"load_model: the checkpoint lacks {missing} of {label}. It has {list(state)[:20]}."
        )


def _restore_keys(thing: Any, state: Any, label: str) -> None:
    _check_keys(thing, state, label)
    for key, part in list(items_of(thing)):
        if (restored := _restore(part, state[key], repr(key))) is not part:
            thing[key] = restored


def _replace_contents(thing: Any, state: Mapping[Any, Any]) -> None:
    """Parts with attribute access stay what they are, so that `config.net.size` still works."""
    kept = {key: part for key, part in items_of(thing) if _holds(part, _has_keys_as_attributes)}
    type(thing).clear(thing)
    for key, saved in state.items():
        thing[key] = _restore(kept[key], saved, repr(key)) if key in kept else saved


def _restore(thing: Any, state: Any, label: str) -> Any:
    """In place where that can be done. Returns what stands for `thing` from now on."""
    if has_method(thing, "load_state_dict"):
        thing.load_state_dict(state)
    elif is_tensor(thing) and thing.shape == getattr(state, "shape", None):
        thing.detach().copy_(state)
    elif isinstance(thing, MutableMapping) and isinstance(state, Mapping):
        if _is_live(thing):
            _restore_keys(thing, state, label)
        else:
            _replace_contents(thing, state)
        for key in [key for key in state if key not in thing]:
            thing[key] = state[key]
    elif is_series(thing) and isinstance(state, Mapping):
        _restore_keys(thing, state, label)
    elif isinstance(thing, list | tuple) and _is_taken_apart(thing) and len(thing) == len(state):
        parts = [_restore(part, saved, label) for part, saved in zip(thing, state)]
        return thing if all(new is old for new, old in zip(parts, thing)) else parts
    else:
        return state
    return thing
