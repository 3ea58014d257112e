"""From the arguments of `set_adapter` to an open run."""

import builtins
import inspect
import os
import re
import sys
import threading
import time
import weakref
from collections.abc import Mapping, Sequence
from pathlib import Path
from traceback import walk_stack
from typing import Any, NamedTuple

from .._bucket import uploading
from .._bucket.places import folder_to_write, url_of
from .._config.files import read_config_file
from .._config.limits import check_interpolations
from .._config.objects import is_omegaconf
from .._config.secrets import Masker
from .._disk.layout import (
    NUMBERED,
    absolute,
    check_exp_name,
    check_spelling,
    holds_run,
    numbered_siblings,
    windows_safe_root,
)
from .._inputs.scalars import to_step
from .._logger import Logger
from .._registry import ALIASES, Choice, adapter_names, check_class
from .._store.format import Status
from .._store.provenance import Checkout, code_folder, describe_launch, launch_folder
from .._support.messages import choices, describe, nearest, warn
from .._support.process import Switch, load
from .capture import check_capture
from .hooks import quietly
from .ranks import find_rank, writes_now
from .roles import Settings
from .run import Run, open_runs

_REQUIRED_KEYS = ("adapter", "exp_name")
_HYDRA_KEYS = ("_target_", "_convert_", "_recursive_", "_partial_")
_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep


def set_adapter(
    adapter: str | type[Logger] | Logger | Sequence[Any] | Mapping[Any, Any],
    exp_name: str | None = None,
    config_path: str | os.PathLike[str] | None = None,
    *,
    log_dir: str | os.PathLike[str] = "logs",
    resume: bool | str | os.PathLike[str] = False,
    timestamp: bool = False,
    csv_copy: bool = True,
    background: bool = True,
    verbose: bool = False,
    total_steps: int | None = None,
    ranks: str = "zero",
    rank: int | None = None,
    handle_sigterm: bool = True,
    capture: str | Sequence[str] | None = None,
    **options: Any,
) -> Run:
    """Open a run in `log_dir/exp_name`, or in `exp_name_2` and so on if that is taken.

    If an adapter has an option with the name of an argument below, pass it as in
    `{"mine": {"rank": 1}}`.

    With `resume`, a call takes over from the logger that has the run open if it is in a notebook,
    or is the same line of the same thread again. Any other call is refused until the run is closed.

    Args:
        adapter: A name, `"module:Class"`, a `Logger` subclass or instance, a list of those, or
            `{name: options}`.
        exp_name: The run's name. A `/` in it makes a sub-folder. With `resume=<folder>` it
            may be left out.
        config_path: A JSON, YAML or TOML file of options by adapter name. It is never executed.
        log_dir: The folder that holds runs, or its `s3://`, `gs://` or `az://` URL. Changing the
            working directory later does not move it.
        resume: True continues `log_dir/exp_name`, or starts it. A folder continues that run.
        timestamp: Append `_YYYYmmddHHMMSS` to the name. Each rank reads its own clock.
        csv_copy: Also keep the store of CSV tables, which resuming and exact reading rely on.
        background: False writes before each call returns.
        verbose: Also show the latest values on the console.
        total_steps: The step at which training will end. The console and `rllog ls` show progress
            towards it, and a run that reaches it counts as finished even if it is never closed.
            A resume without it keeps the run's.
        ranks: In distributed training, "zero" lets only rank 0 write; "all" gives each a sub-run.
        rank: This process's rank. Without it, one that its launcher numbers above 0 writes unless
            it has joined a process group by its first point.
        handle_sigterm: Flush before dying of SIGTERM.
        capture: What else to keep: "output" (stdout and stderr), "diff" (uncommitted changes),
            "system" (CPU, memory, disk and GPU metrics), a list of those, or "all".
        **options: For the constructor of a single adapter. They override `config_path`, and a
            misspelt one is an error.

    Returns:
        The open run. Close it, or use it in a `with` block; otherwise it is closed at exit.

    Raises:
        KeyError: No adapter has that name.
    """
    flags = {"csv_copy": csv_copy, "background": background, "verbose": verbose}
    flags["handle_sigterm"] = handle_sigterm
    for keyword, flag in {**flags, "timestamp": timestamp}.items():
        if flag not in (True, False):
            raise TypeError(f"{keyword} is {describe(flag)}. Pass True or False.")
    if ranks not in ("zero", "all"):
        raise ValueError(f'ranks is {describe(ranks)}. Pass "zero" or "all".')
    if total_steps is not None and (total_steps := to_step(total_steps, "total_steps")) <= 0:
        raise ValueError(f"total_steps is {total_steps}. Pass a positive number, or None.")
    captures = check_capture(_plain(capture))
    own_rank = find_rank(rank)
    writes = ranks == "all" or writes_now(rank)
    if exp_name is None:
        if not isinstance(resume, str | os.PathLike):
            raise TypeError("set_adapter needs an exp_name, such as 'ppo', or resume=<folder>.")
        exp_name = folder_to_write(resume).name
    if writes and Switch.on and Checkout.is_first():
        Checkout.of(code_folder(describe_launch()))  # Git answers while the backends are imported.
    backends = choose_backends(adapter, config_path, options, total_steps)
    sub_run = f"rank_{own_rank}" if own_rank is not None and ranks == "all" else ""
    root = windows_safe_root(folder_to_write(log_dir, launch_folder()), check_exp_name(exp_name))
    if not os.path.exists(root / exp_name):  # A run that is there keeps its name.
        exp_name = Masker().name(exp_name)
    if writes is None and url_of(root):  # It opens later, and a mistake should be heard of now.
        uploading.holds_run(root / exp_name)
    root, name = _find_place(root, check_exp_name(exp_name), sub_run, resume, timestamp)
    settings = Settings(
        root,
        name,
        sub_run,
        backends,
        resume=bool(resume),
        total_steps=total_steps,
        capture=captures,
        may_be_silent=writes is None,
        **flags,
    )
    return _open_run(settings, root / exp_name / sub_run, writes is not False)


def from_config(cfg: Mapping[Any, Any]) -> Run:
    """Open a run as a config describes it.

    Args:
        cfg: A mapping or a `DictConfig` of `set_adapter`'s arguments, such as Hydra's `cfg.logger`.
            It needs `adapter`, and `exp_name` unless `resume` is a folder.

    Returns:
        The open run.
    """
    if not isinstance(cfg, Mapping):
        raise TypeError(f"from_config: got {describe(cfg)}. Pass a mapping or a DictConfig.")
    _check_expansion(cfg)
    arguments = {key: _plain(cfg[key]) for key in cfg if key not in _HYDRA_KEYS}
    resumes_folder = isinstance(arguments.get("resume"), str | os.PathLike)
    for required in ["adapter"] if resumes_folder else _REQUIRED_KEYS:
        if required not in arguments:
            raise ValueError(f"from_config needs the key {required!r}. It got {list(arguments)}.")
    return set_adapter(**arguments)


def _check_expansion(cfg: Any) -> None:
    if is_omegaconf(cfg):
        omegaconf = load("omegaconf").OmegaConf
        check_interpolations(omegaconf.to_container(cfg._get_root(), resolve=False))


def _find_place(
    root: Path, name: str, sub_run: str, resume: bool | str | os.PathLike[str], timestamp: bool
) -> tuple[Path, str]:
    """The `log_dir` and `exp_name` to open, given those that were asked for."""
    if resume not in (True, False, None):
        folder = windows_safe_root(folder_to_write(resume, launch_folder()))  # type: ignore[arg-type]
        url = url_of(place := folder / sub_run)
        if not (uploading.holds_run if url else holds_run)(place):
            raise FileNotFoundError(
                f"resume={str(resume)!r}: there is no run in {url or place}. "
                f"Pass a run's folder, or True to continue or start log_dir/exp_name."
            )
        inside = root in folder.parents
        return (
            (root, folder.relative_to(root).as_posix()) if inside else (folder.parent, folder.name)
        )
    folder = root / name
    if resume:
        check_spelling(root, name)
    if resume and url_of(folder):
        ending = r"_\d{14}.*" if timestamp else f"({NUMBERED})?"
        found = uploading.runs_named(folder.parent, re.escape(folder.name) + ending, sub_run)
    elif resume and timestamp:
        stamped = folder.parent.glob("*_" + "[0-9]" * 14 + "*")
        found = sorted(p for p in stamped if p.name.startswith(folder.name + "_"))
    else:
        siblings = numbered_siblings(folder, sub_run) if resume else []
        found = [path for path in (folder, *siblings) if siblings and holds_run(path / sub_run)]
    if resume and timestamp:
        raise _ambiguous("timestamp=True gives each start a new name", found)
    if found and found != [folder]:
        raise _ambiguous(f"several runs were started as {name!r}", found)
    return root, name + time.strftime("_%Y%m%d%H%M%S") if timestamp else name


def _ambiguous(reason: str, candidates: list[Path]) -> ValueError:
    listed = "".join(f"\n  {url_of(path) or path}" for path in candidates) or " none yet"
    return ValueError(
        f"resume=True can't tell which run to continue: {reason}. "
        f"Pass resume=<folder>. Candidates:{listed}"
    )


def choose_backends(
    adapter: Any,
    config_path: str | os.PathLike[str] | None,
    options: Mapping[str, Any],
    total_steps: int | None = None,
) -> list[Choice]:
    backends = _listed(_plain(adapter))
    if not backends:
        raise ValueError("No adapter was given. Pass a name such as 'tensorboard' or 'csv'.")
    from_file = {} if config_path is None else _read_options(absolute(config_path))
    _check_loose(options, backends)
    loose = _plain_options(options)
    for backend in backends:
        defaults = {"total_steps": total_steps} if backend.label == "console" else {}
        if not isinstance(backend.source, Logger):
            defaults.update(from_file.get(backend.label, {}))
        backend.options = {**defaults, **backend.options, **loose}
        backend.check_options()
    for index, backend in enumerate(backends):
        if any(backend == earlier for earlier in backends[:index]):
            raise ValueError(f"The adapter {backend.label} is listed twice.")
    return backends


def _check_loose(options: Mapping[str, Any], backends: list[Choice]) -> None:
    own = list(inspect.signature(set_adapter).parameters)[:-1] if options else []
    for option in options:
        try:
            Choice(backends[0].label, backends[0].source, {option: None}).check_options()
        except TypeError as error:
            if nearest(option, own):
                hint = choices(option, own)
                raise TypeError(f"set_adapter has no argument {option!r}. {hint}") from None
            if len(backends) == 1:
                raise error from None
    if options and len(backends) > 1:
        raise TypeError(
            f"With several adapters it is unclear which takes {', '.join(options)}. "
            f"Pass them as {{'name': {{'option': ...}}, ...}}."
        )


def _listed(adapter: Any) -> list[Choice]:
    if isinstance(adapter, list | tuple):
        return [backend for item in adapter for backend in _listed(item)]
    if not isinstance(adapter, Mapping):
        return [_backend(adapter, {})]
    for name, options in adapter.items():
        if not isinstance(options, Mapping | None):
            raise TypeError(f"The options of {name!r} are {describe(options)}. Pass a mapping.")
    return [_backend(name, _plain_options(options or {})) for name, options in adapter.items()]


def _backend(source: Any, options: dict[str, Any]) -> Choice:
    if isinstance(source, str):
        return Choice.named(source, options)
    if not isinstance(source, Logger | type):
        raise TypeError(
            f"The adapter is {describe(source)}. Pass a name, a Logger subclass or instance, "
            f"a list of those, or {{name: options}}."
        )
    cls = check_class(source if isinstance(source, type) else type(source))
    *package, module = cls.__module__.split(".")[:3]
    label = module.lstrip("_") if package == ["rllog", "adapters"] else cls.__name__
    return Choice(label, source, options)


def _read_options(path: Path) -> dict[str, dict[str, Any]]:
    by_adapter, known = {}, adapter_names()
    for name, options in read_config_file(path).items():
        if not isinstance(options, dict | None):
            raise ValueError(
                f"{path}: {name!r} should be an adapter's name with its options under it, such "
                f'as {{"visdom": {{"port": 8097}}}}.'
            )
        if name not in known:
            if nearest(name, known):
                raise ValueError(f"{path}: there is no adapter {name!r}. {choices(name, known)}")
            warn(f"rllog: {path} has options for {name!r}, which is not an installed adapter.")
        by_adapter[ALIASES.get(name, name)] = options or {}
    return by_adapter


def _plain_options(options: Mapping[str, Any]) -> dict[str, Any]:
    return {option: _plain(options[option]) for option in options}


def _plain(value: Any) -> Any:
    """OmegaConf's containers as dicts and lists, resolved here and not on a backend's thread."""
    if is_omegaconf(value):
        if isinstance(value, Mapping):
            return {key: _plain(value[key]) for key in value}
        return [_plain(item) for item in value]
    return value


class _Call(NamedTuple):
    """The folder that a call asked for, before any number or timestamp, and where the call was."""

    wanted: Path
    place: tuple[int, str, int]


_calls: "weakref.WeakKeyDictionary[Run, _Call]" = weakref.WeakKeyDictionary()


def _open_run(settings: Settings, wanted: Path, writes: bool) -> Run:
    """Open a run, having dealt with any that an earlier such call has left open."""
    call = _Call(wanted, _caller())
    left_open = {run: _calls[run] for run in open_runs[:] if run._owner and run in _calls}
    if settings.resume and writes:
        for run, earlier in left_open.items():
            if run.log_dir == settings.folder:
                _take_over(run, is_same_call=earlier.place == call.place)
    new = Run._open(settings, writes)
    _calls[new] = call
    twins = [run for run, earlier in left_open.items() if earlier.wanted == wanted]
    if twins and new._owner and not settings.resume and _is_interactive():
        warn(
            f"rllog: the earlier run {twins[-1].exp_name} is still open, and this is a new one, "
            f"{new.exp_name}. Close a run when you are done with it, or open it with resume=True "
            f"to go on with the same one."
        )
    return new


def _take_over(run: Run, is_same_call: bool) -> None:
    if not _is_interactive():
        # Elsewhere in a script, whoever opened it is probably still logging to it.
        if not is_same_call:
            raise RuntimeError(
                f"The run in {run.log_dir} is held by this process, which has opened it before. "
                f"Use that logger, which rllog.current() may give you, or close it first."
            )
        warn(f"rllog: {run.exp_name} was still open. The earlier logger is now closed.")
    quietly(run._end, None, Status.FINISHED)


def _is_interactive() -> bool:
    return hasattr(sys, "ps1") or hasattr(builtins, "get_ipython") or "marimo" in sys.modules


def _caller() -> tuple[int, str, int]:
    """The thread, file and line from which rllog was called."""
    places = ((frame.f_code.co_filename, line) for frame, line in walk_stack(sys._getframe()))
    file, line = next((place for place in places if not place[0].startswith(_PACKAGE)), ("", 0))
    return threading.get_ident(), file, line
