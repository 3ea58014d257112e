"""Reading JSON, YAML and TOML files, as people save them."""

import json
import sys
from functools import partial
from pathlib import Path
from typing import Any

from .._support.process import load
from . import config_size
from .config_yaml import UnreadableTag, parse_yaml

SUFFIXES = (".json", ".yaml", ".yml", ".toml")
MAX_FILE_BYTES = 64 * 1024**2


def read_config_text(path: Path) -> str:
    with open(path, "rb") as file:
        data = file.read(MAX_FILE_BYTES + 1)
    if len(data) > MAX_FILE_BYTES:
        raise config_size.TooLarge(f"{path} is over {MAX_FILE_BYTES >> 20} MiB.")
    try:
        return data.decode(json.detect_encoding(data)).replace("\r\n", "\n").replace("\r", "\n")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise ValueError(f"{path}: line {line} is not UTF-8. Save the file as UTF-8.") from None


def read_config_file(path: Path, unresolved: list[str] | None = None) -> dict[Any, Any]:
    """Given `unresolved`, a `${...}` that fails keeps its text, and its key is added there."""
    suffix = path.suffix.lower()
    if suffix not in SUFFIXES:
        raise ValueError(f"{path}: the name must end in one of {', '.join(SUFFIXES)}.")
    text = read_config_text(path)
    parsers = {".json": _parse_json, ".toml": _parse_toml}
    parse = parsers.get(suffix) or partial(_parse_yaml, unresolved=unresolved)
    try:
        content = parse(text) if text.strip() else {}
        config_size.check_size(content)
    except (config_size.TooLarge, UnreadableTag) as error:
        raise ValueError(f"{path}: {error}") from None
    except RecursionError:
        raise ValueError(f"{path}: {config_size.too_deep()}") from None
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
    return json.loads(text, object_pairs_hook=_without_repeats)


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    content: dict[str, Any] = {}
    for key, value in pairs:
        if key in content:
            raise ValueError(f"the key {key!r} is there twice")
        content[key] = value
    return content


def _parse_toml(text: str) -> Any:
    return load("tomllib" if sys.version_info >= (3, 11) else "tomli").loads(text)


def _parse_yaml(text: str, unresolved: list[str] | None) -> Any:
    check_yaml_size(text)
    return parse_yaml(text, unresolved)


def check_yaml_size(source: str | bytes) -> None:
    """Refuse YAML that is too deep, or that its aliases make too large, before any is built."""
    yaml = load("yaml")
    nodes = characters = repeats = 0
    unclosed: list[tuple[str | None, int, int]] = []
    sizes: dict[str | None, tuple[int, int]] = {}
    for event in yaml.parse(source, yaml.SafeLoader):
        if isinstance(event, yaml.CollectionStartEvent):
            unclosed.append((event.anchor, nodes, characters))
            nodes += 1
            if len(unclosed) > config_size.MAX_DEPTH + 1:
                raise config_size.too_deep()
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, nodes_before, characters_before = unclosed.pop()
            sizes[anchor] = nodes - nodes_before, characters - characters_before
        elif isinstance(event, yaml.ScalarEvent):
            sizes[event.anchor] = 1, len(event.value)
            nodes, characters = nodes + 1, characters + len(event.value)
        elif isinstance(event, yaml.AliasEvent):
            if any(event.anchor == anchor for anchor, _, _ in unclosed):
                raise config_size.too_deep()
            # The loader reports an alias without an anchor.
            its_nodes, its_characters = sizes.get(event.anchor, (0, 0))
            nodes, characters = nodes + its_nodes, characters + its_characters
            repeats += its_nodes
        config_size.check_totals(characters=characters, repeats=repeats)
