"""Reading JSON, YAML and TOML files, as people save them."""

import codecs
import json
import sys
from pathlib import Path
from typing import Any

from ._process import load

SUFFIXES = (".json", ".yaml", ".yml", ".toml")


def text_encoding(start: bytes) -> str:
    """By the byte-order mark that Windows programs write."""
    return "utf-16" if start[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE) else "utf-8-sig"


def read_config_file(path: Path) -> dict[Any, Any]:
    suffix = path.suffix.lower()
    if suffix not in SUFFIXES:
        raise ValueError(f"{path}: the name must end in one of {', '.join(SUFFIXES)}.")
    data = path.read_bytes()
    try:
        text = data.decode(text_encoding(data)).replace("\r\n", "\n").replace("\r", "\n")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise ValueError(f"{path}: line {line} is not UTF-8. Save the file as UTF-8.") from None
    parse = {".json": _parse_json, ".toml": _parse_toml}.get(suffix, _parse_yaml)
    try:
        content = parse(text) if text.strip() else {}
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


def _parse_yaml(text: str) -> Any:
    # Through OmegaConf, `3e-4` is a number as in Hydra, and `${oc.env:NAME}` works.
    omegaconf = load("omegaconf").OmegaConf
    return omegaconf.to_container(omegaconf.create(text), resolve=True)
