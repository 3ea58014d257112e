"""Putting a saved state back into a model's live objects: into all of them, or into none.

One walk pairs each live object with its saved state, checks the pair, and notes what to change.
Only then are the changes made. Those that may still raise, such as a `load_state_dict`, come
first, and are undone if one does. Arrays are filled last, which can't fail and so needs no copy.
"""

import copy
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable, Mapping, MutableMapping, Set
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np

from ..._support.foreign import has_method, is_series, is_tensor, items_of
from ..._support.messages import describe, explain, shorten
from . import arrays, generators, objects
from .objects import DEQUE, GENERATOR, NAMED_TUPLE, PLAIN, RECORD, tag_of

_ROOT = "model"
_WRAPPERS = ("_orig_mod", "module")
"""The attributes in which `torch.compile` and the parallel wrappers keep the module."""


def restore(model: Any, saved: Any) -> None:
    """Put what `state_of` gave back into the model, or raise and leave it as it was."""
    plan = _Plan(model, saved)
    if contested := plan.contested:
        del plan  # It holds copies.
        plan = _Plan(model, saved, contested)
    plan.carry_out()


@dataclass
class _Change:
    """One change to a live object, and the way back."""

    path: str
    make: Callable[[], object]
    undo: Callable[[], object]


class _Plan:
    """The changes that restore a model. Planning them checks everything, and changes nothing.

    Args:
        stand_ins: The identities of the live objects that an earlier plan found `contested`.
            They are left alone, and each of their places gets an object of its own.
    """

    def __init__(self, model: Any, saved: Any, stand_ins: Set[Any] = frozenset()) -> None:
        self.contested: set[Any] = set()
        """Live objects in several places, whose saved states differ: `[np.zeros(3)] * 2`."""
        self._stand_ins = stand_ins
        self._claims: dict[Any, tuple[Any, Any]] = {}
        self._loads: list[_Change] = []
        self._assignments: list[_Change] = []
        self._fills: list[tuple[Any, Any]] = []
        self._named_tuple_class = cache(objects.named_tuple_class)
        if self._pair(model, saved, _ROOT) is not model:
            raise ValueError(
                f"load_model: {describe(model)} can't take the checkpoint's {_kind(saved)}. "
                f"Pass the same kind of thing that was saved, in a dict that can be changed."
            )

    def carry_out(self) -> None:
        begun = []
        try:
            # Generators are set after the loads, which may draw from them.
            for change in (*self._loads, *self._assignments):
                begun.append(change)
                change.make()
        except BaseException as error:
            if failures := _undo(begun):
                raise RuntimeError(
                    f"load_model: loading {begun[-1].path} failed ({explain(error)}), and these "
                    f"may be left changed: {'; '.join(failures)}. Make them anew."
                ) from error
            raise
        for live, value in self._fills:
            arrays.fill(live, value)

    def _pair(self, live: Any, saved: Any, path: str) -> Any:
        """Plan to restore `live`, in place if it can be. Returns what then stands in its place."""
        if type(live) in PLAIN:
            return self._build(saved, None, path)
        self._claim(live, saved)
        if self._stand_ins and arrays.identity(live) in self._stand_ins:
            if objects.holds(live, _is_irreplaceable):
                raise ValueError(
                    f"load_model: {path} is also in another place of the model, and the "
                    f"checkpoint has a different state for each. Give each place its own object."
                )
            return self._replacement(live, saved, path)
        tag = tag_of(saved)
        if objects.is_stateful(live):
            return self._pair_stateful(live, saved, path)
        if arrays.is_packed(saved):
            if arrays.fits(live, value := arrays.unpack(saved, live, path)):
                self._fills.append((live, value))
                return live
        elif tag == GENERATOR and generators.kind_of(live) == saved["class"]:
            state = self._build(saved["state"], None, path)
            return self._assign(generators.set_state, live, generators.get_state(live), state, path)
        elif tag == RECORD and objects.is_record(live):
            return self._pair_record(live, saved["fields"], path)
        elif tag == NAMED_TUPLE and objects.is_named_tuple(live):
            _require_fields(live, saved["fields"], path)
            return self._pair_tuple(live, list(saved["fields"].values()), path)
        elif tag == DEQUE and isinstance(live, deque):
            return self._pair_list(live, saved["items"], path)
        elif not tag and isinstance(saved, Mapping) and objects.has_keys(live):
            return self._pair_mapping(live, saved, path)
        elif isinstance(saved, list) and isinstance(live, list | deque):
            return self._pair_list(live, saved, path)
        elif _fits_tuple(live, saved):
            return self._pair_tuple(live, saved, path)
        elif type(live) is type(saved) is set:
            return self._assign(_set_members, live, set(live), saved, path)
        elif type(live) is type(saved) and _is_unpickled_object(saved):
            return self._pair_record(live, objects.attributes(saved), path)
        is_other_object = objects.is_record(live) and saved is not None
        if is_other_object or objects.holds(live, _is_irreplaceable):
            raise ValueError(
                f"load_model: {path} is {describe(live)}, where the checkpoint has "
                f"{_kind(saved)}. Make it as it was when it was saved."
            )
        return self._replacement(live, saved, path)

    def _claim(self, live: Any, saved: Any) -> None:
        """Note that `live` is to take this state."""
        if isinstance(live, tuple):  # Equal ones are often one object, and none is changed.
            return
        identity = arrays.identity(live)
        # Holding the object keeps another from getting its identity.
        _, first = self._claims.setdefault(identity, (live, saved))
        if not _are_same(first, saved):
            self.contested.add(identity)

    def _assign(
        self, setter: Callable[[Any, Any], None], live: Any, old: Any, new: Any, path: str
    ) -> Any:
        self._assignments.append(
            _Change(path, partial(setter, live, new), partial(setter, live, old))
        )
        return live

    def _pair_stateful(self, live: Any, saved: Any, path: str) -> Any:
        if not has_method(live, "load_state_dict"):
            raise TypeError(f"load_model: {path} has state_dict(), but no load_state_dict().")
        if objects.is_fully_sharded(live):
            raise ValueError(
                f"load_model: {path} is sharded by FSDP, so loading it waits for the other ranks. "
                f"Load the model before you shard it."
            )
        undo: Callable[[], object]
        current = None
        try:
            undo = _backup(live, current := live.state_dict())
        except Exception as error:  # Some objects have no state to give until they have run.
            undo = partial(_reraise, error)
        state = self._build_value(saved, current, f"{path}.state_dict()", is_loaded=True)
        self._loads.append(_Change(path, partial(live.load_state_dict, state), undo))
        return live

    def _pair_mapping(self, live: Any, saved: Mapping[Any, Any], path: str) -> Any:
        old = dict(items_of(live))
        # The model's own keys say what to load, so that evaluation can leave out the optimizer.
        has_fixed_keys = path == _ROOT or is_series(live)
        if has_fixed_keys or objects.holds(live, _is_irreplaceable):
            _require_keys(old, saved, path)
        is_pool = any(map(objects.is_stateful, old.values()))
        new = {}
        for key in old if has_fixed_keys else saved:
            place = f"{path}[{key!r}]"
            if key in old:
                new[key] = self._pair(old[key], saved[key], place)
            elif (default := _default_of(live, saved[key])) is not None:
                new[key] = self._pair(default, saved[key], place)
            elif is_pool and hasattr(saved[key], "_metadata"):  # Version 2 names no owner.
                raise _no_owner("module", place)
            else:
                new[key] = self._build(saved[key], None, place)
        if isinstance(live, MutableMapping) or is_series(live):
            return self._assign(_set_items, live, old, new, path)
        is_unchanged = new.keys() == old.keys() and all(_is_kept(old[k], new[k]) for k in old)
        return live if is_unchanged else type(live)(new)

    def _pair_record(self, live: Any, fields: Mapping[str, Any], path: str) -> Any:
        old = objects.attributes(live)
        if objects.is_record(live):  # Any other has chosen what to leave out.
            _require_keys(old, fields, path)
        new = old | {
            name: self._pair(old.get(name), part, f"{path}.{name}") for name, part in fields.items()
        }
        if getattr(getattr(live, "__dataclass_params__", None), "frozen", False):
            if all(name in old and _is_kept(old[name], new[name]) for name in new):
                return live
            objects.set_attributes(replacement := copy.copy(live), new)
            return replacement
        return self._assign(objects.set_attributes, live, old, new, path)

    def _pair_tuple(self, live: Any, saved: Any, path: str) -> Any:
        new = [self._pair(*pair, f"{path}[{index}]") for index, pair in enumerate(zip(live, saved))]
        return live if all(map(_is_kept, live, new)) else tuple.__new__(type(live), new)

    def _pair_list(self, live: Any, saved: list[Any], path: str) -> Any:
        old = list(live)
        if len(old) != len(saved) and objects.holds(old, _is_irreplaceable):
            raise ValueError(
                f"load_model: {path} has length {len(old)}, and in the checkpoint {len(saved)}. "
                f"Give it as many items, or save copies of their state_dict() in their place."
            )
        if isinstance(live, deque) and live.maxlen is not None and live.maxlen < len(saved):
            raise ValueError(
                f"load_model: {path} has maxlen {live.maxlen}, and the checkpoint has "
                f"{len(saved)} items for it. Make it long enough."
            )
        # In a history, an item has nothing to do with the one that was saved at its index.
        is_history = isinstance(live, deque) or len(old) != len(saved)
        paired = [] if is_history and not objects.holds(old, _has_own_state) else old
        new = [
            self._pair(paired[index], part, f"{path}[{index}]")
            if index < len(paired)
            else self._build(part, _item_like(old, index), f"{path}[{index}]")
            for index, part in enumerate(saved)
        ]
        return self._assign(_set_sequence, live, old, new, path)

    def _replacement(self, live: Any, saved: Any, path: str) -> Any:
        new = self._build(saved, live, path)
        return new.to(live.device) if is_tensor(new) and is_tensor(live) else new

    def _build(self, saved: Any, like: Any, path: str, is_loaded: bool = False) -> Any:
        """A new object for a saved one that has no live object to go into.

        Args:
            like: What is in its place now, which is only asked for its classes and keys.
            is_loaded: Whether a `load_state_dict` is given the result, to put into `like`.
        """
        if type(saved) is OrderedDict and (owner := getattr(saved, objects.OWNER, None)):
            raise _no_owner(owner, path)
        return self._build_value(saved, like, path, is_loaded)

    def _build_value(self, saved: Any, like: Any, path: str, is_loaded: bool) -> Any:
        def by_key(parts: Mapping[Any, Any], likes: Mapping[Any, Any]) -> dict[Any, Any]:
            return {
                key: self._build(
                    part,
                    likes[key] if key in likes else _default_of(like, part),
                    f"{path}[{key!r}]",
                    is_loaded and key in likes,
                )
                for key, part in parts.items()
            }

        def in_order(parts: Any) -> list[Any]:
            likes = list(like) if isinstance(like, list | tuple | deque) else []
            return [
                self._build(
                    part,
                    _item_like(likes, index),
                    f"{path}[{index}]",
                    is_loaded and index < len(likes),
                )
                for index, part in enumerate(parts)
            ]

        if type(saved) in PLAIN:
            return saved
        if arrays.is_packed(saved):
            if is_loaded and arrays.is_fillable(like):
                self._claim(like, saved)  # `best = policy.state_dict()` shares the policy's memory.
            return arrays.unpack(saved, like, path)
        if type(saved) in (list, tuple):
            return type(saved)(in_order(saved))
        tag = tag_of(saved)
        if tag == DEQUE:
            return deque(in_order(saved["items"]), saved["maxlen"])
        if tag == GENERATOR:
            state = self._build(saved["state"], None, path)
            if (generator := generators.create(saved["class"], state)) is None:
                raise _no_class(saved, path, "Put a generator of that algorithm there")
            return generator
        if tag == NAMED_TUPLE:
            kind = self._class_of_named_tuple(saved, like, path)
            return tuple.__new__(kind, in_order(saved["fields"].values()))
        if tag == RECORD:
            record = _blank_record(saved, like, path)
            objects.set_attributes(record, by_key(saved["fields"], objects.attributes(record)))
            return record
        if type(saved) not in (dict, OrderedDict, Counter):
            return saved
        saved = _with_keys_of(like, saved)
        items = by_key(saved, dict(items_of(like)) if objects.has_keys(like) else {})
        return _mapping_of(items, saved, like)

    def _class_of_named_tuple(self, saved: Any, like: Any, path: str) -> Any:
        fields = tuple(saved["fields"])
        if type(like).__name__ == saved["class"] and objects.is_named_tuple(like):
            _require_fields(like, fields, path)
            return type(like)
        if kind := self._named_tuple_class(saved["module"], saved["class"], fields):
            return kind
        raise _no_class(saved, path, f"Define or import it first, with the fields {fields}")


def _is_irreplaceable(thing: Any) -> bool:
    """Whether the program would go on using it, whatever else was put in its place."""
    return objects.is_stateful(thing) or arrays.is_trained(thing) or bool(generators.kind_of(thing))


def _has_own_state(thing: Any) -> bool:
    return _is_irreplaceable(thing) or objects.is_record(thing)


def _is_unpickled_object(saved: Any) -> bool:
    """Whether torch has made it from its attributes, as `add_safe_globals` lets it."""
    has_setter = hasattr(type(saved), "__setstate__") and hasattr(saved, "__dict__")
    return has_setter or objects.is_record(saved)


def _fits_tuple(live: Any, saved: Any) -> bool:
    if not (
        isinstance(live, tuple) and isinstance(saved, list | tuple) and len(live) == len(saved)
    ):
        return False
    # Up to version 2, a tuple of modules was saved as a list.
    return (
        type(live) is tuple or objects.is_named_tuple(live) or objects.holds(live, _has_own_state)
    )


def _is_kept(old: Any, new: Any) -> bool:
    return old is new or (type(old) is type(new) and type(old) in PLAIN and repr(old) == repr(new))


def _are_same(a: Any, b: Any) -> bool:
    """Whether two saved states are equal."""
    if a is b:
        return True
    if is_tensor(a) and is_tensor(b):
        return arrays.are_equal(a, b)
    if type(a) is not type(b):
        return False
    if isinstance(a, dict):
        return a.keys() == b.keys() and all(_are_same(a[key], b[key]) for key in a)
    if isinstance(a, list | tuple):
        return len(a) == len(b) and all(map(_are_same, a, b))
    return _is_kept(a, b) or (a == b) is True


def _item_like(items: list[Any], index: int) -> Any:
    return items[min(index, len(items) - 1)] if items else None


def _default_of(mapping: Any, saved: Any) -> Any:
    """What a `defaultdict` would hold at a new key, if the saved part needs to know its class."""
    needs_class = isinstance(saved, dict) and not arrays.is_packed(saved)
    if needs_class and isinstance(mapping, defaultdict) and mapping.default_factory:
        return mapping.default_factory()
    return None


def _blank_record(saved: Any, like: Any, path: str) -> Any:
    if type(like).__name__ == saved["class"] and objects.is_record(like):
        return copy.copy(like)
    if kind := objects.allowed_class(saved["module"], saved["class"]):
        return object.__new__(kind)
    advice = "Put one there, or pass its class to torch.serialization.add_safe_globals"
    raise _no_class(saved, path, advice)


def _mapping_of(items: dict[Any, Any], saved: Any, like: Any) -> Any:
    """The items in the class that they were saved from, which only `like` may know."""
    if isinstance(like, defaultdict):
        return defaultdict(like.default_factory, items)
    if type(like) is dict and hasattr(saved, objects.OWNER):
        return items
    if type(saved) is dict and isinstance(like, dict) and hasattr(type(like), "__getattr__"):
        _set_items(dotted := type(like)(), items)
        return dotted
    mapping = type(saved)(items)
    if hasattr(saved, "_metadata"):
        mapping._metadata = saved._metadata
    return mapping


def _with_keys_of(current: Any, saved: Any) -> Any:
    """A module's saved state under the keys of its current one, however each was wrapped."""
    if type(current) is not OrderedDict or not hasattr(current, "_metadata"):
        return saved
    if current.keys() == saved.keys():
        return saved
    # A layer of the user's own may be called `module`. Keys that then look alike pair in order.
    keys: dict[Any, deque[Any]] = defaultdict(deque)
    for key in current:
        keys[_unwrapped(key)].append(key)
    renamed: Any = OrderedDict()
    for key, part in saved.items():
        renamed[alike.popleft() if (alike := keys[_unwrapped(key)]) else key] = part
    if len(renamed) != len(saved):
        return saved
    versions = {_unwrapped(key): one for key, one in getattr(saved, "_metadata", {}).items()}
    renamed._metadata = {key: versions.get(_unwrapped(key), {}) for key in current._metadata}
    return renamed


def _unwrapped(key: Any) -> str:
    return ".".join(name for name in str(key).split(".") if name not in _WRAPPERS)


def _backup(owner: Any, state: Any) -> Callable[[], None]:
    """A function that puts `owner` back as it is now, given its `state_dict()`."""
    found = list(objects.find(state, lambda part: is_tensor(part) or isinstance(part, np.ndarray)))
    if any(map(arrays.is_lazy, found)):
        raise ValueError("a lazy module can't be made lazy again")
    values = [(one, arrays.host_copy(one)) for one in found if arrays.is_fillable(one)]
    # It gets its very own tensors back, whether it copies from a state or keeps what is in it.
    same_tensors = copy.deepcopy(state, {id(one): one for one, _ in values})

    def undo() -> None:
        for one, value in values:
            if arrays.fits(one, value):
                arrays.fill(one, value)
            else:  # It was resized, as by a quantiser's observer.
                one.data = value.to(one.device)
        owner.load_state_dict(same_tensors)

    return undo


def _reraise(error: Exception) -> None:
    raise error


def _undo(changes: list[_Change]) -> list[str]:
    """Undo the changes, the last one first. Returns those that could not be, with the reasons."""
    failures = []
    for change in reversed(changes):
        try:
            change.undo()
        except Exception as error:
            failures.append(f"{change.path} ({explain(error)})")
    return failures


def _set_items(mapping: Any, items: dict[Any, Any]) -> None:
    current = dict(items_of(mapping))
    if list(current) != list(items):
        type(mapping).clear(mapping)
        current = {}
    for key, part in items.items():
        if key not in current or not _is_kept(current[key], part):
            mapping[key] = part


def _set_sequence(sequence: Any, items: list[Any]) -> None:
    sequence.clear()
    sequence.extend(items)


def _set_members(live: set[Any], members: set[Any]) -> None:
    live.clear()
    live.update(members)


def _require_keys(live: Mapping[Any, Any], saved: Mapping[Any, Any], path: str) -> None:
    if missing := [key for key in live if key not in saved]:
        raise ValueError(
            f"load_model: the checkpoint lacks {missing[:20]} of {path}. It has {list(saved)[:20]}."
        )


def _require_fields(live: Any, fields: Any, path: str) -> None:
    if tuple(live._fields) != tuple(fields):
        raise ValueError(
            f"load_model: {path} has the fields {live._fields}, and in the checkpoint "
            f"{tuple(fields)}. Make it as it was when it was saved."
        )


def _kind(saved: Any) -> str:
    if tag := tag_of(saved):
        return f"a {shorten(saved.get('class', tag), 60)}"
    return describe(arrays.unpack(saved, None, "") if arrays.is_packed(saved) else saved)


def _no_owner(owner: str, path: str) -> ValueError:
    return ValueError(
        f"load_model: the checkpoint has the state of a {shorten(owner, 60)} at {path}, where the "
        f"model has nothing to load it into. Put one there, or an empty dict to get its state."
    )


def _no_class(saved: Any, path: str, advice: str) -> ValueError:
    return ValueError(
        f"load_model: the checkpoint has {_kind(saved)} at {path}, and rllog imports nothing that "
        f"a file names. {advice}."
    )
