"""Reading the hparams that other tools leave beside their data."""

import ast
import json
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..._config.files import MAX_CONFIG_BYTES, load_yaml, read_config_text
from ..._config.limits import TooLarge, check_punctuation, check_size, check_totals
from ..._config.plain import to_config
from ..._support.bounded import PastLimit, read_whole
from ..._support.messages import explain, warn
from ..._support.process import load
from ..contents import StoredMedia
from .one_metric import HYPER_PARAMS

_LIGHTNING = "hparams.yaml"
# In each list, later ones win.
_CONFIGS = (
    "args.yaml",
    "cfg.json",
    "config.yml",
    "config.yaml",
    "config.json",
    "variant.json",
    "params.json",
)
_EXACT_COPIES = (HYPER_PARAMS, _LIGHTNING)
"""They hold what was logged, which an event file keeps only in part."""
_ISAAC_LAB = {"env": "params/env.yaml", "agent": "params/agent.yaml"}
"""Where Isaac Lab puts the configs of rsl_rl and rl_games."""
_ML_AGENTS = "configuration.yaml"
_HYDRA, HYDRA_LEVELS = ".hydra/config.yaml", 2
_TABLE_HEAD = re.compile(r"\s*\|? *param *\| *value *\|? *\r?\n[-:| ]+(\r?\n|$)", re.IGNORECASE)
_TABLE_ROW = re.compile(r"^ *\|([^|\n]+)\|(.*?)\|[ \r]*$(?=\n *\||\s*\Z|\n\s*\n)", re.M | re.S)
_LONGEST_LITERAL = 100_000
"""Python's parser takes hundreds of bytes for each character."""
_DECIMAL = re.compile(r"[-+]?(0|[1-9]\d*)(\.\d+)?([eE][-+]?\d+)?")


def masked(hparams: dict[Any, Any], source: object) -> dict[str, Any]:
    """Plain data without secrets; nothing, with a warning, if it is past a limit."""
    try:
        return to_config(hparams)[0] if hparams else {}
    except ValueError as error:
        warn(f"rllog: the hparams in {source} are left out: {error}")
        return {}


def has_hparams_file(folder: Path) -> bool:
    below = (folder / file for file in (_HYDRA, *_ISAAC_LAB.values()))
    return bool(_present(folder, _CONFIGS + _EXACT_COPIES)) or any(map(Path.is_file, below))


def with_hparams_files(folder: Path, logged: dict[str, Any]) -> dict[str, Any]:
    """The hparams in a folder's files, together with those that were `logged` with the data."""
    configs, copies = _present(folder, _CONFIGS), _present(folder, _EXACT_COPIES)
    # A logger often makes a folder of its own inside the output of a Hydra job.
    jobs = [folder] if configs else [folder, *folder.parents[:HYDRA_LEVELS]]
    hydra = [job / _HYDRA for job in jobs if (job / _HYDRA).is_file()][:1]
    hparams = {} if configs else _of_ml_agents(folder)
    for key, file in _ISAAC_LAB.items():
        if (folder / file).is_file():
            hparams[key] = read_hparams_file(folder / file)
    for part in (*map(read_hparams_file, hydra + configs), logged, *map(read_hparams_file, copies)):
        hparams |= part
    for path in sorted(folder.glob("texts/hparams*.txt"), key=lambda p: (len(p.name), p.name)):
        hparams |= _of_torchrl(path)
    return hparams


def _of_torchrl(path: Path) -> dict[str, Any]:
    try:
        lines = read_whole(path, MAX_CONFIG_BYTES).decode("utf-8-sig", "replace").splitlines()
        check_totals(values=len(lines))
    except (TooLarge, PastLimit) as error:
        warn(f"rllog: the hparams in {path} are left out: {error}")
        return {}
    parts = (line.partition(": ") for line in lines)
    return masked({key: _literal(text) for key, colon, text in parts if colon}, path)


def _of_ml_agents(folder: Path) -> dict[str, Any]:
    """ML-Agents has a run for each behavior, and one config above them all."""
    if not (path := folder.parent / _ML_AGENTS).is_file():
        return {}
    config = read_hparams_file(path)
    if isinstance(behaviors := config.get("behaviors"), dict):
        own = {name: one for name, one in behaviors.items() if name == folder.name}
        config |= {"behaviors": own, "behavior": folder.name}
    return config


def _present(folder: Path, names: Iterable[str]) -> list[Path]:
    paths = {path.name.lower(): path for path in sorted(folder.glob("*"))}
    return [paths[name] for name in names if name in paths and paths[name].is_file()]


def read_hparams_tables(media: Iterable[StoredMedia]) -> dict[str, Any]:
    """CleanRL logs its arguments as a text, a Markdown table with the header `param`, `value`."""
    hparams: dict[str, Any] = {}
    for item in media:
        if item.kind != "text" or not re.search("h(yper.?)?param", item.name, re.IGNORECASE):
            continue
        try:
            text = item.read_bytes().decode(errors="replace")
        except (OSError, PastLimit) as error:
            warn(f"rllog: the hparams in the text {item.name!r} are left out ({explain(error)}).")
            continue
        if head := _TABLE_HEAD.match(text):
            rows = _TABLE_ROW.findall(text, head.end())
            hparams |= {key.strip(): printed_value(value.strip()) for key, value in rows}
    return masked(hparams, "a Markdown table")


def printed_value(text: str) -> Any:
    """The value that `str` turned into this text."""
    # Python would also read the names 1_2, 0x10 and 1,2 as values.
    if _DECIMAL.fullmatch(text) or text in ("True", "False", "None") or text[:1] in "([{":
        return _literal(text)
    return {"true": True, "false": False}.get(text, text)


def _literal(text: str) -> Any:
    if len(text) <= _LONGEST_LITERAL:
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            return ast.literal_eval(text)
    return text


def read_hparams_file(path: Path) -> dict[str, Any]:
    yaml, is_json = load("yaml"), path.suffix.lower() == ".json"
    try:
        text = read_config_text(path)
        if is_json:
            check_punctuation(text)
            content = json.loads(text.strip() or "{}")
        else:
            content = load_yaml(text, lenient=True, exponents=path.name != _LIGHTNING)
        check_size(content)
    except (TooLarge, PastLimit, OSError) as error:
        problem = str(error)
    except (yaml.YAMLError, RecursionError, ValueError) as error:
        # YAML's own message quotes the line, which may hold a password.
        problem = "it is not valid YAML." if isinstance(error, yaml.YAMLError) else explain(error)
    else:
        if isinstance(content, dict):
            is_hydras = not is_json and path.name != _LIGHTNING and "${" in text
            return masked(_with_references(content) if is_hydras else content, path)
        if content is None:
            return {}
        problem = f"it holds a {type(content).__name__} where a mapping should be."
    warn(f"rllog: the hparams in {path} are left out: {problem}")
    return {}


def _with_references(content: dict[Any, Any]) -> Any:
    """A config in which `${seed}` is filled in. `${oc.env:USER}` meant another time and place."""

    def without_resolvers(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: without_resolvers(item) for key, item in value.items()}
        if isinstance(value, list):
            return list(map(without_resolvers, value))
        if isinstance(value, str) and ":" in value.partition("${")[2].rpartition("}")[0]:
            return re.sub(r"(\\*)\$\{", r"\1\1\\${", value)
        return value

    try:
        return load("omegaconf").OmegaConf.create(without_resolvers(content))
    except load("omegaconf.errors").OmegaConfBaseException:
        return content
