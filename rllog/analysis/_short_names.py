"""The names of runs that are listed together, without what they all share."""

import re
from collections.abc import Sequence
from typing import NamedTuple

# `-` and `_` divide words, but not the digits of `1e-3`, `seed_1` or a date.
_BETWEEN_PARTS, _BETWEEN_WORDS = re.compile(r"([/,]|__)"), re.compile(r"([-_](?=[^\W\d_]))")
ELLIPSIS = "*"
"""It stands for what is left out, as it does in a shell and in `--where name=`."""


class ShortNames(NamedTuple):
    """What tells some names apart."""

    names: list[str]
    pattern: str = ELLIPSIS
    """The whole names, with `*` where they differ."""
    heading: str = "name"


def without_shared_parts(names: Sequence[str]) -> ShortNames:
    """`ppo/pong_seed1` and `ppo/pong_seed2` give `seed1` and `seed2`."""
    pieces = [_pieces(name) for name in names]
    if len(names) < 2:
        return ShortNames(list(names))
    shared = set.intersection(*({word for _, word in one if word} for one in pieces))
    # Where the words line up, the `1` of `1/1` and `1/2` is shared only in the first place.
    aligned = len({len(one) for one in pieces}) == 1
    same = [len({word for _, word in column}) == 1 for column in zip(*pieces)]
    short, patterns = [], set()
    for one in pieces:
        drops = same if aligned else [word in shared for _, word in one]
        kept = [piece for piece, dropped in zip(one, drops) if not dropped]
        short.append(
            "".join(gap + word for gap, word in kept).removeprefix(kept[0][0]) if kept else ""
        )
        patterns.add(_pattern(one, drops))
    if not all(short) or len(set(short)) < len(set(names)) or len(patterns) > 1:
        return _without_shared_folders(names)
    return ShortNames(short, patterns.pop())


def as_values(short: ShortNames) -> ShortNames:
    """`lr=0.1,seed=2` as `0.1,2` under the heading `lr,seed`, if all have the same keys."""
    rows = [[part.rpartition("=") for part in name.split(",")] for name in short.names]
    headings = {",".join(key for key, _, _ in row) for row in rows}
    if len(headings) != 1 or not all(key for key, _, _ in rows[0]):
        return short
    names = [",".join(value for _, _, value in row) for row in rows]
    return ShortNames(names, short.pattern, headings.pop())


def cut_to(names: Sequence[str], width: int) -> list[str]:
    """Each at most `width` long, unless it takes more to tell them apart."""
    for size in range(width, min(2 * width, max(map(len, names), default=0))):
        for cut in (_cut_longest_parts, cut_middle):
            short = [cut(name, size) for name in names]
            if len(set(short)) == len(set(names)) and max(map(len, short)) <= size:
                return short
    return list(names)


def cut_middle(text: str, width: int) -> str:
    if len(text) <= width:
        return text
    end = (width - 1) // 2
    return text[: width - 1 - end] + ELLIPSIS + text[len(text) - end :]


def _cut_longest_parts(name: str, width: int) -> str:
    parts = _BETWEEN_PARTS.split(name)
    longest = max(map(len, parts))
    while len(name) > width and longest > 7:
        longest -= 1
        name = "".join(cut_middle(part, longest) for part in parts)
    return name


def _pieces(name: str) -> list[tuple[str, str]]:
    """Each word with what divides it from the one before. `key=value` is one word."""
    flat = [""]
    for place, part in enumerate(_BETWEEN_PARTS.split(name)):
        flat += [part] if place % 2 or "=" in part else _BETWEEN_WORDS.split(part)
    return list(zip(flat[::2], flat[1::2]))


def _pattern(pieces: list[tuple[str, str]], drops: list[bool]) -> str:
    pattern, after_dropped = "", True
    for (gap, word), dropped in zip(pieces, drops):
        if dropped or after_dropped:
            pattern += gap + (word if dropped else ELLIPSIS)
        after_dropped = dropped
    return pattern


def _without_shared_folders(names: Sequence[str]) -> ShortNames:
    prefix = ""
    for folders in zip(*(name.split("/")[:-1] for name in names)):
        if len(set(folders)) > 1:
            break
        prefix += f"{folders[0]}/"
    return ShortNames([name.removeprefix(prefix) for name in names], prefix + ELLIPSIS)
