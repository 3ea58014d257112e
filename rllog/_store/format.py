"""The run format: what is stored as JSON, each as a type with explicit reading and writing.

Every key is spelt out here, so a field can be renamed freely and a key never. What a release has
written must be read by all later ones; docs/format.md describes it, and tests/released* hold it.
"""

import hashlib
import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from enum import Enum
from pathlib import Path
from typing import Any, NamedTuple

from .._disk.layout import info_path
from .._records.kinds import Hparams
from .._records.tally import SeriesKey, Tally, by_kind, by_series
from .._support.files import read_json
from .._support.messages import describe
from .._version import __version__

FORMAT = 1
_STATE_VERSION = 1
_Json = dict[str, Any]


class Status(str, Enum):
    """How an attempt stands. It equals its text, which is what users are given."""

    RUNNING = "running"
    FINISHED = "finished"
    FAILED = "failed"
    KILLED = "killed"
    """Never stored: a reader's verdict on a running attempt whose process is gone."""
    UNKNOWN = "unknown"
    """Never stored: another tool's run."""

    def __str__(self) -> str:
        return self.value


# run.json. People edit it, and a slip must not bar a resume: a value of another shape is not known.


@dataclass
class HydraJob:
    """The Hydra job that an attempt ran in."""

    output_dir: str
    config_name: str | None
    overrides: list[str]
    is_multirun: bool

    def to_json(self) -> _Json:
        return {
            "output_dir": self.output_dir,
            "config_name": self.config_name,
            "overrides": self.overrides,
            "multirun": self.is_multirun,
        }

    @classmethod
    def from_json(cls, content: _Json) -> "HydraJob | None":
        output_dir, overrides = _get(content, "output_dir", str), _texts(content, "overrides")
        is_multirun = _get(content, "multirun", bool)
        if output_dir is None or overrides is None or is_multirun is None:
            return None
        return cls(output_dir, _get(content, "config_name", str), overrides, is_multirun)


@dataclass
class Launch:
    """How an attempt's process was started."""

    command: list[str] = field(default_factory=list)
    executable: str | None = None
    """None where `command` is not enough to run it again."""
    script: str | None = None
    module: str | None = None
    cwd: str | None = None
    scheduler: str | None = None
    job_id: str | None = None
    hydra: HydraJob | None = None

    def to_json(self) -> _Json:
        return {
            "command": self.command,
            "executable": self.executable,
            "script": self.script,
            "module": self.module,
            "cwd": self.cwd,
            "scheduler": self.scheduler,
            "job_id": self.job_id,
            "hydra": self.hydra and self.hydra.to_json(),
        }

    @classmethod
    def from_json(cls, content: _Json) -> "Launch":
        return cls(
            command=_texts(content, "command") or [],
            executable=_get(content, "executable", str) if "executable" in content else "python",
            script=_get(content, "script", str),
            module=_get(content, "module", str),
            cwd=_get(content, "cwd", str),
            scheduler=_get(content, "scheduler", str),
            job_id=_get(content, "job_id", str),
            hydra=HydraJob.from_json(_get(content, "hydra", dict) or {}),
        )


@dataclass
class Writer:
    """What lets a reader tell whether it can see the very process that wrote an attempt."""

    boot: str | None
    pid_namespace: str | None
    user: int | None
    started: float | None
    """In ticks since the boot."""
    holds_lock: bool

    def to_json(self) -> _Json:
        return {
            "boot": self.boot,
            "namespace": self.pid_namespace,
            "user": self.user,
            "started": self.started,
            "locked": self.holds_lock,
        }

    @classmethod
    def from_json(cls, content: _Json) -> "Writer":
        return cls(
            boot=_get(content, "boot", str),
            pid_namespace=_get(content, "namespace", str),
            user=_get(content, "user", int),
            started=_get(content, "started", int | float),
            holds_lock=_get(content, "locked", bool) is not False,
        )


@dataclass
class Attempt:
    """The time from opening a run to closing it. What is not known is None."""

    number: int | None = None
    """That of its folder in `attempts/`."""
    status: Status = Status.UNKNOWN
    start: str | None = None
    end: str | None = None
    error: str | None = None
    cause: str | None = None
    lost: dict[str, int] | None = None
    """How many records were not delivered, by backend."""
    total_steps: int | None = None
    host: str | None = None
    pid: int | None = None
    launch: Launch = field(default_factory=Launch)
    git_commit: str | None = None
    git_dirty: bool | None = None
    versions: dict[str, str] | None = None
    writer: Writer | None = None
    heartbeat_seconds: float | None = None
    hparams: dict[str, Any] | None = None
    """The latest attempt has it only if no store does."""

    def to_json(self) -> _Json:
        content = {
            "attempt": self.number,
            "start": self.start,
            "status": self.status.value,
            "total_steps": self.total_steps,
            "host": self.host,
            "pid": self.pid,
            **self.launch.to_json(),
            "git_commit": self.git_commit,
            "git_dirty": self.git_dirty,
            "versions": self.versions,
            "process": self.writer and self.writer.to_json(),
            "heartbeat": self.heartbeat_seconds,
        }
        if self.status is not Status.RUNNING:
            content |= {"end": self.end, "error": self.error, "cause": self.cause}
            content["lost"] = self.lost
        return content if self.hparams is None else {**content, "hparams": self.hparams}

    @classmethod
    def from_json(cls, content: _Json) -> "Attempt":
        status, lost = content.get("status"), _get(content, "lost", dict)
        writer = _get(content, "process", dict)
        return cls(
            number=_get(content, "attempt", int),
            status=Status(status) if status in tuple(Status) else Status.UNKNOWN,
            start=_get(content, "start", str),
            end=_get(content, "end", str),
            error=_get(content, "error", str),
            cause=_get(content, "cause", str),
            lost=lost if all(isinstance(n, int) for n in (lost or {}).values()) else None,
            total_steps=_get(content, "total_steps", int),
            host=_get(content, "host", str),
            pid=_get(content, "pid", int),
            launch=Launch.from_json(content),
            git_commit=_get(content, "git_commit", str),
            git_dirty=_get(content, "git_dirty", bool),
            versions=_get(content, "versions", dict),
            writer=Writer.from_json(writer) if writer else None,
            heartbeat_seconds=_get(content, "heartbeat", int | float),
            hparams=_get(content, "hparams", dict),
        )


@dataclass
class RunDescription:
    """All of run.json: the run's identity, and each attempt."""

    id: str | None = None
    name: str | None = None
    latest: Attempt = field(default_factory=Attempt)
    """Its `start` is None if there has been none."""
    earlier: list[Attempt] = field(default_factory=list)
    restarts: int = 0
    """How often the folder was taken away from under the run, and begun again."""
    other_keys: _Json = field(default_factory=dict)
    """What a user has added to the file."""

    @property
    def attempts(self) -> list[Attempt]:
        """Oldest first."""
        return [*self.earlier, self.latest] if self.latest.start else []

    def to_json(self) -> _Json:
        return {
            **self.other_keys,
            "format": FORMAT,
            "id": self.id,
            "name": self.name,
            **self.latest.to_json(),
            "earlier": [attempt.to_json() for attempt in self.earlier],
            **({"restarts": self.restarts} if self.restarts else {}),
        }

    @classmethod
    def from_json(cls, content: _Json) -> "RunDescription":
        earlier = _get(content, "earlier", list) or []
        ours = cls(latest=Attempt(hparams={}), restarts=1).to_json()
        return cls(
            id=_get(content, "id", str),
            name=_get(content, "name", str),
            latest=Attempt.from_json(content),
            earlier=[Attempt.from_json(one) for one in earlier if isinstance(one, dict)],
            restarts=_get(content, "restarts", int) or 0,
            other_keys={key: value for key, value in content.items() if key not in ours},
        )


def read_description(folder: Path) -> RunDescription:
    """A run's run.json; an empty one if there is none. A newer format is a `ValueError`."""
    content = read_json(info_path(folder))
    if (number := _get(content, "format", int) or FORMAT) > FORMAT:
        raise ValueError(
            f"The run in {folder} has format {number}, and rllog {__version__} knows formats up "
            f"to {FORMAT}. Upgrade rllog to open it."
        )
    return RunDescription.from_json(content)


def _get(content: _Json, key: str, shape: Any) -> Any:
    return value if isinstance(value := content.get(key), shape) else None


def _texts(content: _Json, key: str) -> list[str] | None:
    items: list[str] | None = _get(content, key, list)
    return items if all(isinstance(item, str) for item in items or ()) else None


# .rllog/position-*.json


@dataclass
class Position:
    """What one backend has been sent."""

    tally: Tally = field(default_factory=Tally)
    """Of the store's records that it has had, those that it refused included."""
    config_digest: str = ""
    rewinds_followed: int = 0
    stale_steps: dict[SeriesKey, int] = field(default_factory=dict)
    """Last steps that it could not take back. A series is left out until it passes its own."""
    count_offsets: dict[SeriesKey, int] = field(default_factory=dict)
    """`tally` less what the backend itself counts, as where it refused a record."""
    has_refused: bool = False
    """Whether `tally` counts records that it does not hold."""
    is_exact: bool = False
    """False while records are being sent, and so after a kill: it may have more than this says."""
    told_status: Status | None = None
    """What its `finish` was last told."""

    def copy(self) -> "Position":
        return replace(self, tally=self.tally.copy(), stale_steps={**self.stale_steps})

    def lacks(self, end: Tally, hparams: Hparams | None) -> int:
        """How many records it is short of a store that has these."""
        lacks_config = config_digest(hparams) not in ("", self.config_digest)
        return (end.counts - self.tally.counts).total() + lacks_config

    def to_json(self) -> _Json:
        return {
            "tally": self.tally.as_json(),
            "config": self.config_digest,
            "rewinds": self.rewinds_followed,
            "ahead": by_kind(self.stale_steps),
            "drift": by_kind(self.count_offsets),
            "has_refused": self.has_refused,
            "exact": self.is_exact,
            "status": self.told_status.value if self.told_status else "",
        }

    @classmethod
    def from_json(cls, content: _Json) -> "Position":
        return cls(
            tally=Tally.from_json(content["tally"]),
            config_digest=content["config"],
            rewinds_followed=content["rewinds"],
            stale_steps=by_series(content["ahead"]),
            count_offsets=by_series(content["drift"]),
            has_refused=content["has_refused"],
            is_exact=content["exact"],
            told_status=Status(content["status"]) if content["status"] else None,
        )


class SavedPosition(NamedTuple):
    """A position's file. `rllog sync` builds the backend again from `adapter` and `options`."""

    adapter: str | None
    options: dict[str, Any]
    position: Position

    def to_json(self) -> _Json:
        position = self.position.to_json()
        return {"adapter": self.adapter, "options": self.options, "position": position}

    @classmethod
    def from_json(cls, content: _Json) -> "SavedPosition":
        return cls(content["adapter"], content["options"], Position.from_json(content["position"]))


def position_key(backend: type, destination: Mapping[str, Any], twin: int) -> str:
    """What names a position's file. So a built-in adapter's class can move, but not be renamed.

    `twin` tells apart the backends of one run that have the same class and destination.
    """
    place = {name: value for name, value in destination.items() if name not in ("group", "tags")}
    return _digest([backend.__qualname__, place, twin])


def config_digest(hparams: Hparams | None) -> str:
    return _digest(hparams._config) if hparams else ""


def _digest(content: Any) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:16]


# .rewind.json and .rllog/rewinds.json


@dataclass
class RewindPlan:
    """What stays: the first so many of each series, or all but those, or those up to a step."""

    counts: Mapping[SeriesKey, int] | None = None
    keep_the_rest: bool = False
    step: int | None = None
    last_checkpoint: int | None = None
    destination: str = ""
    """The folder in `abandoned/` that takes the rest, once it has been chosen."""

    def keeps(self, series: SeriesKey, step: float, number: int) -> bool:
        """`number` counts the series' records from 0."""
        if self.counts is not None:
            return (number < self.counts.get(series, 0)) != self.keep_the_rest
        return self.step is None or step <= self.step

    def keeps_all(self, tally: Tally) -> bool:
        return all(
            self.keeps(series, tally.highest_step, number)
            for series, count in tally.counts.items()
            for number in (0, count - 1)
        )

    def to_json(self) -> _Json:
        return {
            "counts": None if self.counts is None else by_kind(self.counts),
            "keep_the_rest": self.keep_the_rest,
            "step": self.step,
            "last_checkpoint": self.last_checkpoint,
            "destination": self.destination,
        }

    @classmethod
    def from_json(cls, content: _Json) -> "RewindPlan":
        return cls(
            counts=None if content.get("counts") is None else by_series(content["counts"]),
            keep_the_rest=content.get("keep_the_rest", False),
            step=content.get("step"),
            last_checkpoint=content.get("last_checkpoint"),
            destination=content.get("destination", ""),
        )


@dataclass
class Cut:
    """What one rewind took out, for backends to follow. It lists the series that lost records."""

    unchanged: dict[SeriesKey, int] = field(default_factory=dict)
    """How many records came before the first that went."""
    removed: dict[SeriesKey, int] = field(default_factory=dict)
    before: dict[SeriesKey, int] = field(default_factory=dict)
    """How many there were in all."""
    lowest_step: int | None = None

    def to_json(self) -> _Json:
        return {
            "unchanged": by_kind(self.unchanged),
            "removed": by_kind(self.removed),
            "before": by_kind(self.before),
            "lowest_step": self.lowest_step,
        }

    @classmethod
    def from_json(cls, content: _Json) -> "Cut":
        return cls(
            unchanged=by_series(content["unchanged"]),
            removed=by_series(content["removed"]),
            before=by_series(content["before"]),
            lowest_step=content["lowest_step"],
        )


def cuts_to_json(cuts: list[Cut]) -> _Json:
    return {"cuts": [cut.to_json() for cut in cuts]}


def cuts_from_json(content: _Json) -> list[Cut]:
    return [Cut.from_json(cut) for cut in content.get("cuts", ())]


class PreparedCut(NamedTuple):
    """A rewind whose rows have been copied, so that it can only go forward."""

    offsets: dict[str, int]
    """Where each table is to be cut, by its file's name."""
    cut: Cut
    number: int
    """How many rewinds came before it."""


class RewindJournal(NamedTuple):
    """A rewind that is under way."""

    plan: RewindPlan
    prepared: PreparedCut | None = None

    def to_json(self) -> _Json:
        content = self.plan.to_json()
        if self.prepared:
            offsets, cut, number = self.prepared
            content[_PREPARED] = {"offsets": offsets, "cut": cut.to_json(), "number": number}
        return content

    @classmethod
    def from_json(cls, content: _Json) -> "RewindJournal":
        plan = RewindPlan.from_json(content)
        if not (saved := content.get(_PREPARED)):
            return cls(plan)
        return cls(
            plan, PreparedCut(saved["offsets"], Cut.from_json(saved["cut"]), saved["number"])
        )


_PREPARED = "upgrade_rllog_to_finish_this_rewind"


# What `Run.state_dict` returns, which users keep in their own checkpoints.


class LogState(NamedTuple):
    """A moment of a run's log: how many records each series had."""

    counts: Mapping[SeriesKey, int]
    restarts: int = 0
    """As in `RunDescription`."""

    def to_json(self) -> _Json:
        counts = by_kind({series: count for series, count in self.counts.items() if count})
        content = {"version": _STATE_VERSION, "counts": counts}
        return {**content, "restarts": self.restarts} if self.restarts else content

    @classmethod
    def from_json(cls, content: object) -> "LogState":
        version = content.get("version") if isinstance(content, Mapping) else None
        if isinstance(version, int) and version > _STATE_VERSION:
            raise ValueError(f"This logger state has version {version}. Upgrade rllog to load it.")
        if isinstance(content, Mapping) and version == _STATE_VERSION:
            with suppress(AttributeError, KeyError, TypeError, ValueError):
                return cls(by_series(content["counts"]), int(content.get("restarts", 0)))
        raise ValueError(
            f"load_state_dict: got {describe(content)}. Pass what state_dict() returned."
        )
