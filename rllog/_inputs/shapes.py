"""The shape of nested dicts, by which a call is known to have the names of an earlier one.

A shape is the keys in their order, with `_OPEN` and `_CLOSE` around those of each inner dict. So a
flat dict's is `tuple(mapping)`. Dicts of one shape have the same names, which need checking once.
"""

from collections import OrderedDict, defaultdict
from typing import Any, TypeAlias

from .metrics import MAX_METRICS, MAX_NESTING, key_text

DICTS = frozenset({dict, defaultdict, OrderedDict})
"""Reading these runs none of the user's code, so they may be read twice."""
Shape: TypeAlias = tuple[object, ...]
_OPEN, _CLOSE = object(), object()


def shape_and_leaves(tree: dict[Any, Any]) -> tuple[Shape, list[Any]]:
    """Whatever is not one of `DICTS` is a leaf. Both are empty if the tree is to be refused."""
    shape: list[object] = []
    leaves: list[Any] = []
    try:
        _walk(tree, 0, shape, leaves)
    except Exception:  # The full check says what is wrong.
        return (), []
    return tuple(shape), leaves


def _walk(branch: dict[Any, Any], depth: int, shape: list[object], leaves: list[Any]) -> None:
    if depth > MAX_NESTING or len(shape) + len(branch) > MAX_METRICS:
        raise ValueError
    for key, value in branch.items():
        # As text, since keys such as 1 and True are equal but give two names.
        shape.append(key if type(key) is str else key_text(key))
        if type(value) is float or type(value) not in DICTS:
            leaves.append(value)
        else:
            shape.append(_OPEN)
            _walk(value, depth + 1, shape, leaves)
            shape.append(_CLOSE)


def names_in(shape: Shape) -> tuple[str, ...]:
    """The names of its leaves, in their order."""
    names: list[str] = []
    prefixes = [""]
    for part in shape:
        if isinstance(part, str):
            names.append(prefixes[-1] + part)
        elif part is _OPEN:
            prefixes.append(names.pop() + "/")
        else:
            prefixes.pop()
    return tuple(names)
