"""Reading JSON, YAML and TOML files, as people save them."""

import json
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, partial
from itertools import cycle, repeat
from pathlib import Path
from typing import Any

import numpy as np

from .._support.bounded import read_whole
from .._support.messages import shorten
from .._support.process import load
from . import limits
from .limits import MAX_DEPTH, check_interpolations, too_deep

SUFFIXES = (".json", ".yaml", ".yml", ".toml")
MAX_CONFIG_BYTES = 64 * 1024**2
_STANDARD = "tag:yaml.org,2002:"
_PYTHON = f"{_STANDARD}python/"
# YAML 1.1 wants a dot and a sign in an exponent. As in Hydra, `3e-4` is a number.
_EXPONENT = re.compile(r"[-+]?[0-9][0-9_]*(\.[0-9_]*)?[eE][-+]?[0-9]+$")


def read_config_text(path: Path) -> str:
    """A config file's text, in whichever Unicode encoding and line endings it was saved."""
    data = read_whole(path, MAX_CONFIG_BYTES)
    try:
        return data.decode(json.detect_encoding(data)).replace("\r\n", "\n").replace("\r", "\n")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise ValueError(f"{path}: line {line} is not UTF-8. Save the file as UTF-8.") from None


def read_config_file(path: Path, unresolved: list[str] | None = None) -> dict[Any, Any]:
    """A JSON, YAML or TOML file as a dict. A `ValueError` says what is wrong with it, and where.

    Given `unresolved`, a `${...}` that fails keeps its text, and its key is added there.
    """
    suffix = path.suffix.lower()
    if suffix not in SUFFIXES:
        raise ValueError(f"{path}: the name must end in one of {', '.join(SUFFIXES)}.")
    text = read_config_text(path)
    parsers = {".json": _parse_json, ".toml": _parse_toml}
    parse = parsers.get(suffix) or partial(_parse_yaml, unresolved=unresolved)
    try:
        content = parse(text) if text.strip() else {}
        limits.check_size(content)
    except (limits.TooLarge, UnreadableTag) as error:
        raise ValueError(f"{path}: {error}") from None
    except RecursionError:
        raise ValueError(f"{path}: {limits.too_deep()}") from None
    except Exception as error:
        if "Interpolation" in type(error).__name__:
            raise ValueError(f"{path} has a ${{...}} that fails here: {_where(error)}") from None
        raise ValueError(f"{path} is not valid {suffix[1:].upper()}: {_where(error)}") from None
    if not isinstance(content, dict):
        raise ValueError(f"{path} holds a {type(content).__name__} where a mapping should be.")
    return content


def _where(error: Exception) -> str:
    # YAML's own message quotes the line, which may hold a password.
    if (mark := getattr(error, "problem_mark", None)) is not None:
        return f"{getattr(error, 'problem', '')}: line {mark.line + 1} column {mark.column + 1}"
    return str(error).partition("\n")[0] or "it should hold a mapping"


def _parse_json(text: str) -> Any:
    limits.check_punctuation(text)
    return json.loads(text, object_pairs_hook=_without_repeats)


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    content: dict[str, Any] = {}
    for key, value in pairs:
        if key in content:
            raise ValueError(f"the key {key!r} is there twice")
        content[key] = value
    return content


def _parse_toml(text: str) -> Any:
    limits.check_punctuation(text)
    return load("tomllib" if sys.version_info >= (3, 11) else "tomli").loads(text)


def check_yaml_size(source: str | bytes) -> None:
    """Refuse YAML that is too deep or too large, with its aliases, before any is built."""
    yaml = load("yaml")
    if yaml.__with_libyaml__:
        # It is ten times as quick as the parser that builds the config, but accepts less.
        with suppress(yaml.YAMLError, UnicodeError):
            return _check_events(yaml.parse(source, yaml.CSafeLoader))
    return _check_events(yaml.parse(source, yaml.SafeLoader))


def _check_events(events: Iterator[Any]) -> None:
    yaml = load("yaml")
    values = nodes = characters = repeats = 0
    is_value: list[Iterator[bool]] = [repeat(True)]  # In a mapping, every other node is a key.
    unclosed: list[tuple[str | None, int, int]] = []
    sizes: dict[str | None, tuple[int, int]] = {}
    for event in events:
        if isinstance(event, yaml.NodeEvent):
            values += next(is_value[-1])
        if isinstance(event, yaml.CollectionStartEvent):
            has_keys = isinstance(event, yaml.MappingStartEvent)
            is_value.append(cycle((False, True)) if has_keys else repeat(True))
            unclosed.append((event.anchor, nodes, characters))
            nodes += 1
            if len(unclosed) > limits.MAX_DEPTH + 1:
                raise limits.too_deep()
        elif isinstance(event, yaml.CollectionEndEvent):
            is_value.pop()
            anchor, nodes_before, characters_before = unclosed.pop()
            sizes[anchor] = nodes - nodes_before, characters - characters_before
        elif isinstance(event, yaml.ScalarEvent):
            sizes[event.anchor] = 1, len(event.value)
            nodes, characters = nodes + 1, characters + len(event.value)
        elif isinstance(event, yaml.AliasEvent):
            if any(event.anchor == anchor for anchor, _, _ in unclosed):
                raise limits.too_deep()
            # The loader reports an alias without an anchor.
            its_nodes, its_characters = sizes.get(event.anchor, (0, 0))
            nodes, characters = nodes + its_nodes, characters + its_characters
            repeats += its_nodes
        limits.check_totals(values, characters, repeats)


class UnreadableTag(ValueError):
    """A tag stands for an object that only running code could make."""


def load_yaml(text: str, *, lenient: bool = False, exponents: bool = True) -> Any:
    """YAML as plain data, within the limits. Nothing that a tag names is imported or run.

    Args:
        lenient: For a file that another tool wrote. An unknown tag gives the data under it, and
            the last of a repeated key wins. Otherwise both are refused.
        exponents: Whether `3e-4` is a number, as in Hydra. To `yaml.dump` it is text.
    """
    check_yaml_size(text)
    return load("yaml").load(text, _loader(lenient, exponents))


def _parse_yaml(text: str, unresolved: list[str] | None) -> Any:
    """YAML with each `${...}` filled in. `unresolved` is as in `read_config_file`."""
    content = load_yaml(text)
    if not isinstance(content, dict):
        return {} if content is None else content
    if "${" not in text:
        return _copy(content, lambda leaf: leaf)
    omegaconf = load("omegaconf").OmegaConf
    raw = _copy(content, _as_resolvable, tuples=list)
    check_interpolations(raw)
    config = omegaconf.create(raw, flags={"allow_objects": True})
    return _Resolver(unresolved).resolve(config, content, ())


def _copy(value: Any, change: Any, tuples: type = tuple) -> Any:
    """A tree with each leaf changed, in which an alias shares nothing with its anchor."""
    if isinstance(value, dict):
        return {key: _copy(item, change, tuples) for key, item in value.items()}
    if isinstance(value, list | tuple):
        kind = list if isinstance(value, list) else tuples
        return kind(_copy(item, change, tuples) for item in value)
    return change(value)


def _as_resolvable(leaf: Any) -> Any:
    """Hide a `${` that OmegaConf can't parse, as in a shell command, or it refuses the config."""
    if isinstance(leaf, str) and "${" in leaf:
        try:
            load("omegaconf").OmegaConf.create([leaf])
        except load("omegaconf.errors").GrammarParseError:
            return "???"
    return leaf


class _Resolver:
    """Fills in the interpolations of a config, one key at a time."""

    def __init__(self, unresolved: list[str] | None) -> None:
        self._unresolved = unresolved
        self._omegaconf = load("omegaconf")

    def resolve(self, node: Any, written: Any, path: tuple[Any, ...]) -> Any:
        """Resolve `node`. `written` is what the file has there, with its tuples and raw text."""
        if len(path) > MAX_DEPTH:
            raise too_deep()
        if isinstance(written, dict):
            return {key: self._child(node, key, item, path) for key, item in written.items()}
        return type(written)(self._child(node, at, item, path) for at, item in enumerate(written))

    def _child(self, node: Any, key: Any, written: Any, path: tuple[Any, ...]) -> Any:
        if isinstance(written, dict | list | tuple):
            return self.resolve(node[key], written, (*path, key))
        if not (isinstance(written, str) and "${" in written):
            return written
        try:
            if self._omegaconf.OmegaConf.is_missing(node, key):
                self._omegaconf.OmegaConf.create([written])  # Raises what is wrong with it.
            value = node[key]
        except self._omegaconf.errors.OmegaConfBaseException:
            if self._unresolved is None:
                raise
            self._unresolved.append(".".join(map(str, (*path, key))))
            return written
        if not isinstance(value, self._omegaconf.Container):
            return value
        return self.resolve(value, self._omegaconf.OmegaConf.to_container(value), (*path, key))


@cache
def _loader(lenient: bool, exponents: bool) -> Any:
    yaml = load("yaml")
    loader: Any = type("Loader", (yaml.SafeLoader,), {"allows_repeated_keys": lenient})
    if exponents:
        loader.add_implicit_resolver(f"{_STANDARD}float", _EXPONENT, list("-+0123456789"))
    loader.add_constructor(f"{_STANDARD}timestamp", yaml.SafeLoader.construct_yaml_str)
    loader.add_constructor(f"{_STANDARD}map", _mapping)
    if lenient:
        loader.add_multi_constructor("", _any_tagged_value)
    else:
        loader.add_multi_constructor(_PYTHON, _python_value)
    return loader


def _any_tagged_value(loader: Any, tag: str, node: Any) -> Any:
    """What a tag stands for where that is known, and else the data under it."""
    if tag.startswith(_PYTHON):
        with suppress(TypeError, ValueError, LookupError):
            value = _python_value(loader, tag.removeprefix(_PYTHON), node)
            # The file may come from another system, and must read the same on each.
            return value.as_posix() if isinstance(value, Path) else value
    if node.id == "mapping":
        return _mapping(loader, node)
    if node.id == "sequence":
        return loader.construct_sequence(node, deep=True)
    return node.value or tag.rpartition(":")[2]


def _mapping(loader: Any, node: Any) -> dict[Any, Any]:
    seen = set()
    for key, _ in node.value:
        if key.tag == f"{_STANDARD}str" and not loader.allows_repeated_keys:
            if key.value in seen:
                raise load("yaml").MarkedYAMLError(
                    problem=f"found duplicate key {key.value}", problem_mark=key.start_mark
                )
            seen.add(key.value)
    content: dict[Any, Any] = loader.construct_mapping(node, deep=True)
    return content


def _python_value(loader: Any, tag: str, node: Any) -> Any:
    """The plain value behind one of the tags that `yaml.dump` gives Python's objects."""
    kind, _, name = tag.partition(":")
    if kind in ("name", "module"):
        return name
    if node.id == "mapping":
        state = _mapping(loader, node)
        if kind == "object":  # A Namespace, a dataclass or a plain object, by its attributes.
            return state
        if "dictitems" in state:  # A subclass of dict.
            return state["dictitems"]
        if name == "numpy.dtype":
            return state["state"][1] + state["args"][0]
    elif node.id == "sequence":
        arguments = loader.construct_sequence(node, deep=True)
        if kind == "tuple":
            return tuple(arguments)
        if name == "builtins.slice":
            return slice(*arguments)
        if name == "collections.OrderedDict":
            return dict(*arguments)
        if re.fullmatch(r"pathlib\.[\w.]*Path", name):
            return Path(*arguments)
        if name.endswith("multiarray.scalar") and re.fullmatch(r"[<>|][biuf]\d", arguments[0]):
            return np.frombuffer(arguments[1], arguments[0]).item()
    raise UnreadableTag(
        f"line {node.start_mark.line + 1} has the tag {shorten(f'!!python/{tag}', 100)}, which "
        f"only running code could make a value of. Write a plain value there."
    )
