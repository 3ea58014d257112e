"""The limits on a config's size, checked before its aliases and `${...}` are written out."""

import math
import re
from dataclasses import dataclass
from typing import Any

MAX_DEPTH = 64
MAX_VALUES = 1_000_000
MAX_CHARACTERS = 2**26
MAX_REPEATS = 100_000
"""What YAML aliases or interpolations may add. OmegaConf takes far longer over these."""
_Path = tuple[str, ...]
_BRACES = re.compile(r"(\$\{|\})")
_RESOLVERS_THAT_TAKE_A_KEY = ("oc.select", "oc.dict.values", "oc.deprecated")
_LONGEST_KEY = 1000
_TEXT_OR_COMMENT = re.compile(
    "|".join(['""".*?"""', "'''.*?'''", r'"[^"\n]*"', r"'[^'\n]*'", r"#[^\n]*"]), re.DOTALL
)
_TOO_MANY_DOTS = re.compile(rf"\.(?:[\w\- \t]*\.){{{MAX_DEPTH}}}")


class TooLarge(ValueError):
    """A config is past one of the limits."""


def too_deep() -> TooLarge:
    return TooLarge(f"the config is over {MAX_DEPTH} levels deep, or holds itself.")


def check_totals(values: int = 0, characters: int = 0, repeats: int = 0) -> None:
    if values > MAX_VALUES:
        problem = f"has over {MAX_VALUES:,} values"
    elif characters > MAX_CHARACTERS:
        problem = f"has over {MAX_CHARACTERS:,} characters"
    elif repeats > MAX_REPEATS:
        problem = f"repeats over {MAX_REPEATS:,} values through aliases or interpolations"
    else:
        return
    raise TooLarge(f"written out in full, the config {problem}. Leave out its largest parts.")


def check_punctuation(text: str) -> None:
    """Refuse JSON or TOML that its commas and brackets show to be past a limit, before parsing."""
    bare = _TEXT_OR_COMMENT.sub("", text.replace("\\\\", "").replace('\\"', ""))
    check_totals(values=max(*map(bare.count, ",={"), bare.count("[") // 2))
    if _TOO_MANY_DOTS.search(bare):  # A dotted key costs TOML's parser the square of its length.
        raise too_deep()


def check_size(tree: Any) -> None:
    """Refuse nested dicts and lists that are past a limit. Each shared part is visited once."""
    values, characters, _ = _measure(tree, 0, {}, MAX_VALUES)
    check_totals(values, characters)


def check_depth(tree: Any) -> None:
    _measure(tree, 0, {}, math.inf)


def _measure(
    value: Any, depth: int, seen: dict[int, tuple[int, int, int]], most: float
) -> tuple[int, int, int]:
    """The values, the characters and the levels in `value`. It stops past `most` values."""
    if depth > MAX_DEPTH:
        raise too_deep()
    kind = type(value)
    if not (kind is list or kind is tuple or issubclass(kind, dict)):
        return 1, len(value) if kind is str else 0, 0
    if id(value) not in seen:
        values, characters, levels = 1, 0, 0
        for part in dict.values(value) if issubclass(kind, dict) else value:
            its_values, its_characters, its_levels = _measure(part, depth + 1, seen, most - values)
            values += its_values
            characters += its_characters
            levels = max(levels, its_levels + 1)
            if values > most:
                break
        seen[id(value)] = values, characters, levels
    if depth + seen[id(value)][2] > MAX_DEPTH:
        raise too_deep()
    return seen[id(value)]


@dataclass
class _Expansion:
    """How large a node of a config would be once its interpolations are resolved."""

    values: int = 1
    characters: int = 0
    repeats: int = 0
    text: str = ""
    """What it reads as inside another key, as `name` does in `${models.${name}}`."""

    container: _Path | None = None
    """The dict or list that it is, or stands for."""


def check_interpolations(raw: Any) -> None:
    """Refuse an unresolved config, given as dicts and lists, that would expand past a limit."""
    _Estimator(raw).expand(())


class _Estimator:
    """Works out each node's expansion once, without resolving anything."""

    def __init__(self, raw: Any) -> None:
        self._nodes: dict[_Path, Any] = {}
        self._expansions: dict[_Path, _Expansion] = {}
        self._index((), raw)

    def _index(self, path: _Path, node: Any) -> None:
        self._nodes[path] = node
        for key, child in _children(node):
            self._index((*path, key), child)

    def expand(self, path: _Path) -> _Expansion:
        if path not in self._expansions:
            # A loop finds this placeholder. OmegaConf reports loops itself.
            self._expansions[path] = _Expansion()
            node = self._nodes[path]
            if isinstance(node, dict | list):
                found = self._expand_container(path)
            else:
                found = self._expand_text(path, node if isinstance(node, str) else _word(node))
            check_totals(characters=found.characters, repeats=found.repeats)
            self._expansions[path] = found
        return self._expansions[path]

    def _expand_container(self, path: _Path) -> _Expansion:
        total = _Expansion(container=path)
        for key, _ in _children(self._nodes[path]):
            part = self.expand((*path, key))
            total.values += part.values
            total.characters += len(key) + part.characters
            total.repeats += part.repeats
        return total

    def _expand_text(self, path: _Path, text: str) -> _Expansion:
        total = _Expansion(characters=len(text))
        unclosed = [""]
        for piece in _BRACES.split(text):
            if piece == "${":
                unclosed.append("")
                continue
            if piece == "}" and len(unclosed) > 1:
                target = self._look_up(path, unclosed.pop(), total)
                total.characters += target.characters
                total.repeats += target.values + target.repeats
                total.container = target.container or total.container
                piece = target.text
            unclosed[-1] = (unclosed[-1] + piece)[:_LONGEST_KEY]
        total.text = unclosed[0]
        return total

    def _look_up(self, origin: _Path, key: str, total: _Expansion) -> _Expansion:
        """What `${key}` at `origin` refers to. Links on the way there are added to `total`."""
        resolver, colon, arguments = key.partition(":")
        if colon:
            if resolver.strip() not in _RESOLVERS_THAT_TAKE_A_KEY:
                return _Expansion()
            key = arguments.partition(",")[0]
        key = key.strip(" \t'\"")
        dots = len(key) - len(key.lstrip("."))
        path = origin[:-dots] if dots else ()
        for part in re.findall(r"[^.\[\]]+", key):
            if isinstance(self._nodes[path], str):
                link = self.expand(path)
                total.repeats += link.repeats
                path = link.container or path
            if isinstance(items := self._nodes[path], list) and re.fullmatch(r"-?\d{1,9}", part):
                part = str(int(part) % max(len(items), 1))
            if (path := (*path, part)) not in self._nodes:
                return _Expansion()
        return self.expand(path)


def _children(node: Any) -> list[tuple[str, Any]]:
    if isinstance(node, dict):
        return [(str(key), child) for key, child in node.items()]
    if isinstance(node, list):
        return [(str(index), child) for index, child in enumerate(node)]
    return []


def _word(leaf: object) -> str:
    """How a leaf reads inside a key. Only an integer matters, as it may be a list's index."""
    return str(leaf) if type(leaf) is int and leaf.bit_length() < 64 else ""
