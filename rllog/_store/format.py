"""The run format: what is stored as JSON, each as a type with its keys.

Every key is spelt out here, so a field can be renamed freely and a key never. What a release has
written must be read by all later ones; docs/format.md describes it, and tests/released* hold it.
"""

import hashlib
import json
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from enum import Enum
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from .._disk.layout import archive_numbers, archive_path, info_path
from .._records.kinds import Hparams
from .._records.tally import ScalarStats, SeriesKey, Tally, by_kind, by_series
from .._support.files import read_json
from .._support.messages import describe
from .._version import __version__
from .stored import Codec, Json, Stored, dict_of, key, list_of, nested, plain

FORMAT = 2
_STATE_VERSION = 1

_TEXT, _INTEGER, _NUMBER = plain(str), plain(int), plain(int | float)
_FLAG, _OBJECT = plain(bool), plain(dict)
_BY_SERIES = Codec(by_series, by_kind)
_SERIES = Codec(lambda pair: (_TEXT.read(pair[0]), _TEXT.read(pair[1])), list)


class Status(str, Enum):
    """How an attempt stands. It equals its text, which is what users are given."""

    RUNNING = "running"
    FINISHED = "finished"
    FAILED = "failed"
    EXITED = "exited"
    """The program ended with the run still open and short of `total_steps`, for no known cause."""
    KILLED = "killed"
    """The verdict of a reader, or of the next attempt, on a running one whose process is gone."""
    FORKED = "forked"
    """It was made by `fork`, and has not trained since."""
    UNKNOWN = "unknown"
    """Never stored: another tool's run."""

    def __str__(self) -> str:
        return self.value

    @property
    def for_backends(self) -> "Status":
        """As one of the three that a backend's `finish` is told."""
        if self is Status.KILLED:
            return Status.FAILED
        return Status.FINISHED if self in (Status.EXITED, Status.FORKED, Status.UNKNOWN) else self


_STATUS = Codec(lambda text: Status(text) if text else None, str)

# run.json. People edit it, and a slip must not bar a resume: a value of another shape is not known.


@dataclass
class HydraJob(Stored):
    """The Hydra job that an attempt ran in."""

    output_dir: str = key("output_dir", _TEXT)
    overrides: list[str] = key("overrides", list_of(_TEXT))
    is_multirun: bool = key("multirun", _FLAG)
    config_name: str | None = key("config_name", _TEXT, None)
    choices: dict[str, str] = key("choices", dict_of(_TEXT), dict, if_set=True)
    """The option of each of the app's config groups, such as `{"algo": "ppo"}`."""


@dataclass
class Launch(Stored):
    """How an attempt's process was started."""

    is_lenient = True
    command: list[str] = key("command", list_of(_TEXT), list)
    executable: str | None = key("executable", _TEXT, None)
    """None where `command` is not enough to run it again."""
    script: str | None = key("script", _TEXT, None)
    module: str | None = key("module", _TEXT, None)
    cwd: str | None = key("cwd", _TEXT, None)
    scheduler: str | None = key("scheduler", _TEXT, None)
    job_id: str | None = key("job_id", _TEXT, None)
    hydra: HydraJob | None = key("hydra", nested(HydraJob), None)

    @classmethod
    def from_json(cls, content: Mapping[str, Any]) -> "Launch":
        return super().from_json({"executable": "python", **content})  # 0.1 did not store it.


@dataclass
class Writer(Stored):
    """What lets a reader tell whether it can see the very process that wrote an attempt."""

    is_lenient = True
    boot: str | None = key("boot", _TEXT, None)
    pid_namespace: str | None = key("namespace", _TEXT, None)
    user: int | None = key("user", _INTEGER, None)
    started: float | None = key("started", _NUMBER, None)
    """In ticks since the boot."""
    holds_lock: bool = key("locked", _FLAG, True)


@dataclass
class Attempt(Stored):
    """The time from opening a run to closing it. What is not known is None."""

    is_lenient = True
    number: int | None = key("attempt", _INTEGER, None)
    """That of its folder in `attempts/`."""
    status: Status = key("status", Codec(Status, str), Status.UNKNOWN)
    start: str | None = key("start", _TEXT, None)
    end: str | None = key("end", _TEXT, None)
    error: str | None = key("error", _TEXT, None)
    cause: str | None = key("cause", _TEXT, None)
    lost: dict[str, int] | None = key("lost", dict_of(_INTEGER), None)
    """How many records were not delivered, by backend."""
    total_steps: int | None = key("total_steps", _INTEGER, None)
    host: str | None = key("host", _TEXT, None)
    pid: int | None = key("pid", _INTEGER, None)
    launch: Launch = key("", nested(Launch), Launch)
    git_commit: str | None = key("git_commit", _TEXT, None)
    git_dirty: bool | None = key("git_dirty", _FLAG, None)
    versions: dict[str, str] | None = key("versions", _OBJECT, None)
    writer: Writer | None = key("process", nested(Writer), None)
    heartbeat_seconds: float | None = key("heartbeat", _NUMBER, None)
    hparams: dict[str, Any] | None = key("hparams", _OBJECT, None, if_set=True)
    """The latest attempt has it only while no store does."""


@dataclass(frozen=True)
class FormerValue(Stored):
    """What a key of the config was before it changed."""

    until: int = key("until", _INTEGER)
    """How many points the run had when it changed."""
    value: list[Any] = key("value", plain(list))
    """The value in a list, which is empty if the config lacked the key."""


@dataclass(frozen=True)
class ConfigHistory(Stored):
    """How a run's config has changed since its first point."""

    former: dict[str, list[FormerValue]] = key(
        "former", dict_of(list_of(nested(FormerValue))), dict
    )
    """By dotted key, oldest first."""
    points: int = key("points", _INTEGER, 0)
    """The run has at least so many: more than at the last change, if it has logged since."""
    rewinds_followed: int = key("rewinds", _INTEGER, 0)


@dataclass
class Parent(Stored):
    """The run that a fork was made from."""

    name: str = key("name", _TEXT)
    path: str = key("path", _TEXT)
    id: str | None = key("id", _TEXT, None)
    step: int = key("step", _INTEGER, 0)
    """That of the checkpoint."""
    attempt_starts: list[float] = key("attempt_starts", list_of(_NUMBER), list)
    """When the attempts began that the fork has its first points from, in seconds since 1970."""


@dataclass
class AttemptArchive(Stored):
    """Old attempts, which have moved out of run.json so that it does not grow."""

    is_lenient = True
    earlier: list[Attempt] = key("earlier", list_of(nested(Attempt)), list, if_set=True)
    visits: list[Attempt] = key("visits", list_of(nested(Attempt)), list, if_set=True)


@dataclass
class RunDescription(Stored):
    """All of run.json: the run's identity, and its latest attempts."""

    is_lenient = True
    format: int = key("format", _INTEGER, FORMAT)
    id: str | None = key("id", _TEXT, None)
    name: str | None = key("name", _TEXT, None)
    latest: Attempt = key("", nested(Attempt), Attempt)
    """The last that was no visit. Its `start` is None if there has been none."""
    earlier: list[Attempt] = key("earlier", list_of(nested(Attempt)), list)
    visits: list[Attempt] = key("visits", list_of(nested(Attempt)), list, if_set=True)
    """The attempts that only looked at the run, or have not shown yet that they do more."""
    archives: int = key("archives", _INTEGER, 0, if_set=True)
    """How many files hold the attempts before `earlier` and `visits`."""
    side_series: list[SeriesKey] = key("side_series", list_of(_SERIES), list, if_set=True)
    """Those that were logged beside training, such as an evaluation's."""
    config_history: ConfigHistory | None = key("config_history", nested(ConfigHistory), None)
    gaps: list[Mapping[SeriesKey, int]] = key("gaps", list_of(_BY_SERIES), list, if_set=True)
    """For each state that counted more than the log had: the counts that it went on from."""
    restarts: int = key("restarts", _INTEGER, 0, if_set=True)
    """How often the folder was taken away from under the run, and begun again."""
    copied_from: list[str] = key("copied_from", list_of(_TEXT), list, if_set=True)
    """The ids of the runs that this one is a copy of, oldest first."""
    inode: int | None = key("inode", _INTEGER, None, if_set=True)
    """The folder's, which it keeps when it is renamed and a copy does not."""
    parent: Parent | None = key("forked_from", nested(Parent), None, if_set=True)
    other_keys: Json = field(default_factory=dict)
    """What a user has added to the file."""
    folder: Path | None = None
    """Where it was read, and so where its archives are."""

    @property
    def attempts(self) -> list[Attempt]:
        """Oldest first, without the visits. This reads the archives, as does `all_visits`."""
        return [*self._archived.earlier, *self.earlier, self.latest] if self.latest.start else []

    @property
    def all_visits(self) -> list[Attempt]:
        return [*self._archived.visits, *self.visits]

    @cached_property
    def _archived(self) -> AttemptArchive:
        whole = AttemptArchive()
        for path in self.archive_paths():
            with suppress(ValueError):
                part = AttemptArchive.from_json(read_json(path))
                whole.earlier += part.earlier
                whole.visits += part.visits
        return whole

    def archive_paths(self) -> list[Path]:
        """Those that are there, oldest first."""
        if not (self.folder and self.archives):
            return []
        there = archive_numbers(self.folder)
        return [archive_path(self.folder, number) for number in there if number <= self.archives]

    @property
    def last_opened(self) -> Attempt:
        """The one attempt that may still be going on."""
        return max([self.latest, *self.visits[-1:]], key=lambda attempt: attempt.number or 0)

    def counts_at(self, state: "LogState") -> Counter[SeriesKey] | None:
        """How many records the folder had at that moment. None if it is no moment of this log."""
        if state.run_id not in (None, self.id, *self.copied_from) or state.restarts > self.restarts:
            return None
        if state.restarts < self.restarts:  # All that this folder has came later.
            return Counter()
        counts = Counter(state.counts)
        for kept in self.gaps[state.gaps :]:  # What follows a gap is not what the state counted.
            counts &= Counter(kept)
        return counts

    def to_json(self) -> Json:
        return {**super().to_json(), **self.other_keys}


def read_description(folder: Path) -> RunDescription:
    """A run's run.json; an empty one if there is none. A newer format is a `ValueError`."""
    run = RunDescription.from_json(content := read_json(info_path(folder)))
    if run.format > FORMAT:
        raise ValueError(
            f"The run in {folder} has format {run.format}, and rllog {__version__} knows formats "
            f"up to {FORMAT}. Upgrade rllog to open it."
        )
    ours = {name for cls in (RunDescription, Attempt, Launch) for _, name, _, _ in cls._keys()}
    other_keys = {name: content[name] for name in content if name not in ours}
    return replace(run, other_keys=other_keys, folder=folder)


# In a bucket's manifest


@dataclass
class RunSummary(Stored):
    """What `rllog ls` shows of a run. The fields are those of the reader's `Overview`."""

    path: str = key("path", _TEXT)
    """From the manifest's folder."""
    status: str = key("status", _TEXT)
    status_if_dead: str = key("status_if_dead", _TEXT)
    """Its status once its job has stopped uploading."""
    hparams: dict[str, Any] = key("hparams", _OBJECT, dict)
    total_steps: int | None = key("total_steps", _INTEGER, None)
    started: float | None = key("started", _NUMBER, None)
    choices: dict[str, str] = key("choices", dict_of(_TEXT), dict)
    metrics: dict[str, ScalarStats] = key(
        "metrics", dict_of(Codec(ScalarStats.from_json, ScalarStats.as_json)), dict
    )
    step: int | None = key("step", _INTEGER, None)
    most_points: int = key("most_points", _INTEGER, 0)
    last_time: float | None = key("last_time", _NUMBER, None)
    rate: float | None = key("rate", _NUMBER, None)
    longest_pause: float = key("longest_pause", _NUMBER, 0.0)
    size: int = key("bytes", _INTEGER, 0)


# rllog-notes.json


@dataclass
class Annotations(Stored):
    """What people have said of a run."""

    tags: list[str] = key("tags", list_of(_TEXT), list)
    notes: list[str] = key("notes", list_of(_TEXT), list)
    """Oldest first."""


# .rllog/checkpoints.json


@dataclass
class SavedCheckpoint(Stored):
    """One of a run's checkpoints."""

    step: int = key("step", _INTEGER)
    is_rolling: bool = key("rolling", _FLAG, False)
    """Whether it was saved with `keep`, so that later ones may displace it."""
    score: float | None = key("score", _NUMBER, None)


@dataclass
class CheckpointList(Stored):
    """A run's checkpoints, in the order of saving."""

    saved: list[SavedCheckpoint] = key("saved", list_of(nested(SavedCheckpoint)), list)


# .rllog/pruned.json


@dataclass
class PrunedMedia(Stored):
    """The media files that `rllog prune` has deleted."""

    files: list[str] = key("files", list_of(_TEXT), list)


# amendments/.rllog/passed-over.json


@dataclass
class PassedOver(Stored):
    """How many amendments could not be read when their turn came to go into the event files."""

    counts: Mapping[SeriesKey, int] = key("counts", _BY_SERIES, dict)


# .rllog/position-*.json


UNNAMED: SeriesKey = ("", "")
"""Stands for the series of refused records where the backend has only said how many."""
# A position needs none of a tally's statistics, whose form has changed from release to release.
_COUNTS = Codec(lambda content: Tally.from_json(content[:4]), lambda tally: tally.as_json()[:4])
_RANGES = Codec(
    lambda rows: {(kind, name): [[int(a), int(b)] for a, b in spans] for kind, name, spans in rows},
    lambda by_series: [[*series, spans] for series, spans in by_series.items()],
)


@dataclass(frozen=True)
class StoreAtKill(Stored):
    """What a kill left in the store. Whatever a backend had beyond that is in it no more."""

    counts: dict[SeriesKey, int] = key("counts", _BY_SERIES)
    rewinds: int = key("rewinds", _INTEGER)


class Cuts(Protocol):
    """What each of a store's rewinds has taken out. Only those that are asked for are read."""

    def __len__(self) -> int: ...
    def since(self, followed: int) -> "list[Cut]": ...


class Overlap(NamedTuple):
    """How much of what a backend holds is still in the store."""

    unbroken: Counter[SeriesKey]
    """How many of its first records are."""
    kept: Counter[SeriesKey]
    """How many are in all, as a rewind may take records from the middle."""
    is_certain: bool
    """False if the backend may hold others that no step or count can single out."""


@dataclass
class Position(Stored):
    """What one backend has been sent."""

    tally: Tally = key("tally", _COUNTS, Tally)
    """Of the store's records that it has had, those that it refused included."""
    config_digest: str = key("config", _TEXT, "")
    rewinds_followed: int = key("rewinds", _INTEGER, 0)
    stale_steps: dict[SeriesKey, int] = key("ahead", _BY_SERIES, dict)
    """Last steps that it could not take back. A series is left out until it passes its own."""
    count_offsets: dict[SeriesKey, int] = key("drift", _BY_SERIES, dict)
    """`tally` less what the backend itself counts, as where it refused a record."""
    has_refused: bool = key("has_refused", _FLAG, False)
    """Whether `tally` may count records that it does not hold."""
    refused: dict[SeriesKey, list[list[int]]] = key("refused", _RANGES, dict)
    """The numbers of those records in their series, as ranges without their ends."""
    has_uncounted_refusals: bool = key("uncounted", _FLAG, False, if_set=True)
    """Whether 0.2 skipped some, which did not note how many."""
    shuffled: list[SeriesKey] = key("shuffled", list_of(_SERIES), list, if_set=True)
    """The series of which it got a record out of turn."""
    at_kill: StoreAtKill | None = key("at_kill", nested(StoreAtKill), None, if_set=True)
    """Set from the resume after a kill until the backend is next reached."""
    successor_id: str | None = key("successor", _TEXT, None, if_set=True)
    """What a tracker knows the run by, once its first run there has been superseded."""
    is_exact: bool = key("exact", _FLAG, False)
    """False while records are being sent, and so after a kill: it may have more than this says."""
    told_status: Status | None = key("status", _STATUS, None)
    """What its `finish` was last told."""

    @classmethod
    def from_json(cls, content: Mapping[str, Any]) -> "Position":
        if "refused" not in content:
            content = {**content, "uncounted": content.get("has_refused")}
        return super().from_json(content)

    def copy(self) -> "Position":
        return replace(
            self,
            tally=self.tally.copy(),
            stale_steps={**self.stale_steps},
            count_offsets={**self.count_offsets},
            refused={series: [*spans] for series, spans in self.refused.items()},
        )

    def overlap(self, held: Counter[SeriesKey], stored: Counter[SeriesKey], cuts: Cuts) -> Overlap:
        """Follow `held` through the kill and those of `cuts` that the backend has yet to follow."""
        unbroken, kept, is_certain = held & stored, held.copy(), True
        missed = cuts.since(self.rewinds_followed) if held else []
        for place in range(len(missed) + 1):
            if self.at_kill and self.at_kill.rewinds == self.rewinds_followed + place:
                survivors = Counter(self.at_kill.counts)
                is_certain &= not kept - survivors
                unbroken, kept = unbroken & survivors, kept & survivors
            for cut in missed[place : place + 1]:
                if not cut.is_known:
                    return Overlap(Counter(), Counter(), False)
                for series, before in cut.before.items():
                    unchanged, removed = cut.unchanged[series], cut.removed[series]
                    # If records went from the middle, only one that had all is sure of its count.
                    if unchanged < kept[series] < before and unchanged + removed < before:
                        is_certain = False
                    unbroken[series] = min(unbroken[series], unchanged)
                    kept[series] = max(min(kept[series], unchanged), kept[series] - removed)
        return Overlap(unbroken, kept & stored, is_certain and not kept - stored)

    def lacks(self, end: Tally, cuts: Cuts, hparams: Hparams | None) -> int:
        """How many records it is still owed of a store that has these, after these rewinds."""
        lacks_config = config_digest(hparams) not in ("", self.config_digest)
        kept = self.overlap(self.tally.counts.copy(), end.counts, cuts).kept
        return (end.counts - kept).total() + lacks_config

    def count_refused(self, first: Mapping[SeriesKey, int]) -> int:
        """How many it has refused of the first so many records of each series."""
        return sum(
            min(end, limit) - start
            for series, spans in self.refused.items()
            for start, end in spans
            if start < (limit := first.get(series, 0) if series[1] else end)
        )

    def note_refused(self, series: SeriesKey, count: int) -> None:
        """Note the refusal of the series' next records, before they are added to `tally`."""
        self.has_refused, spans = True, self.refused.setdefault(series, [])
        start = spans[-1][1] if spans and series == UNNAMED else self.tally.counts[series]
        end = start + count
        if spans and spans[-1][1] >= start:
            start = spans.pop()[0]
        spans.append([start, end])

    def go_back_to(self, counts: Counter[SeriesKey]) -> None:
        """Count only so many records of each series. The others are owed again."""
        if not counts and self.tally.counts:
            self.refused, self.has_uncounted_refusals = {}, False
        self.tally.counts = counts
        self.shuffled = [series for series in self.shuffled if counts[series]]
        for series, spans in self.refused.items():
            if series[1]:
                limit = counts[series]
                spans[:] = [[start, min(end, limit)] for start, end in spans if start < limit]


@dataclass
class SavedPosition(Stored):
    """A position's file. `rllog sync` builds the backend again from `adapter` and `options`."""

    position: Position = key("position", nested(Position))
    options: dict[str, Any] = key("options", _OBJECT)
    adapter: str | None = key("adapter", _TEXT, None)
    withheld: list[str] = key("withheld", list_of(_TEXT), list, if_set=True)
    """The options that the backend was given too, and that may be credentials."""
    signature: str | None = key("signature", _TEXT, None, if_set=True)
    """Of `adapter` and `options`, by the user who gave them."""
    run_id: str | None = key("run", _TEXT, None, if_set=True)
    """Whose records `position` counts, for a backend that knows runs by their ids."""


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


# .rewind.json, .rllog/rewinds.jsonl and .rllog/rewinds.json


@dataclass
class RewindPlan(Stored):
    """What stays: the first so many of each series, or those up to a step."""

    counts: Mapping[SeriesKey, int] | None = key("counts", _BY_SERIES, None)
    step: int | None = key("step", _INTEGER, None)
    keep_from: Mapping[SeriesKey, int] | None = key("keep_from", _BY_SERIES, None)
    """Each series' records from this number on stay too, as do the series that are not listed."""
    last_checkpoint: int | None = key("last_checkpoint", _INTEGER, None)
    """Checkpoints at later steps go."""
    checkpoints: list[int] = key("checkpoints", list_of(_INTEGER), list)
    """So do those at these steps."""
    destination: str = key("destination", _TEXT, "")
    """The folder in `abandoned/` that takes the rest, once it has been chosen."""

    def keeps(self, series: SeriesKey, step: float, number: int) -> bool:
        """`number` counts the series' records from 0."""
        if self.keep_from is not None and number >= self.keep_from.get(series, 0):
            return True
        if self.counts is not None:
            return number < self.counts.get(series, 0)
        return self.step is None or step <= self.step

    def keeps_all(self, tally: Tally) -> bool:
        """Whether all of a file's first records stay. For a step, it may say no in error."""
        ends = tally.counts if self.keep_from is None else tally.counts & Counter(self.keep_from)
        return all(self.keeps(series, tally.highest_step, end - 1) for series, end in ends.items())

    @classmethod
    def from_json(cls, content: Mapping[str, Any]) -> "RewindPlan":
        if content.get("keep_the_rest"):  # As 0.2 started a run over.
            content = {**content, "counts": {}, "keep_from": content["counts"]}
        return super().from_json(content)


@dataclass
class Cut(Stored):
    """What one rewind took out, for backends to follow. It lists the series that lost records."""

    unchanged: dict[SeriesKey, int] = key("unchanged", _BY_SERIES, dict)
    """How many records came before the first that went."""
    removed: dict[SeriesKey, int] = key("removed", _BY_SERIES, dict)
    before: dict[SeriesKey, int] = key("before", _BY_SERIES, dict)
    """How many there were in all."""
    lowest_step: int | None = key("lowest_step", _INTEGER, None)
    points_before: int = key("points_before", _INTEGER, 0)
    """How many points came before the first that went, as `ConfigHistory` counts them."""
    destination: str = key("destination", _TEXT, "")
    time: float | None = key("time", _NUMBER, None)
    supersedes: bool = key("supersedes", _FLAG, False, if_set=True)
    """Whether the run started over, or went back past a later checkpoint."""

    @property
    def is_known(self) -> bool:
        """Not if its line in the log is damaged or gone. It may then have taken out anything."""
        return self.lowest_step is not None


@dataclass
class LoggedCut(Stored):
    """A line of the log of rewinds."""

    number: int = key("number", _INTEGER)
    """How many rewinds came before it."""
    cut: Cut = key("", nested(Cut))


@dataclass
class RewindList(Stored):
    """The rewinds that a run had under format 1, oldest first. The log's lines follow them."""

    cuts: list[Cut] = key("cuts", list_of(nested(Cut)), list)


@dataclass
class PreparedCut(Stored):
    """A rewind whose rows have been copied, so that it can only go forward."""

    offsets: dict[str, int] = key("offsets", dict_of(_INTEGER))
    """Where each table is to be cut, by its file's name."""
    cut: Cut = key("cut", nested(Cut))
    number: int = key("number", _INTEGER)
    """How many rewinds came before it."""


@dataclass
class RewindJournal(Stored):
    """A rewind that is under way."""

    plan: RewindPlan = key("", nested(RewindPlan))
    prepared: PreparedCut | None = key(
        "upgrade_rllog_to_finish_this_rewind", nested(PreparedCut), None, if_set=True
    )


# What `Run.state_dict` returns, which users keep in their own checkpoints.


@dataclass
class LogState(Stored):
    """A moment of a run's log: how many records each series had."""

    counts: Mapping[SeriesKey, int] = key("counts", _BY_SERIES)
    restarts: int = key("restarts", Codec(int), 0, if_set=True)
    """As in `RunDescription`."""
    gaps: int = key("gaps", Codec(int), 0, if_set=True)
    """How many the run had had."""
    run_id: str | None = key("run", _TEXT, None)
    """None in a state of 0.2 or before, which is taken to be this run's."""

    def to_json(self) -> Json:
        return {"version": _STATE_VERSION, **super().to_json()}

    @classmethod
    def from_json(cls, content: object) -> "LogState":
        version = content.get("version") if isinstance(content, Mapping) else None
        if isinstance(version, int) and version > _STATE_VERSION:
            raise ValueError(f"This logger state has version {version}. Upgrade rllog to load it.")
        if isinstance(content, Mapping) and version == _STATE_VERSION:
            with suppress(AttributeError, KeyError, TypeError, ValueError):
                return super().from_json(content)
        raise ValueError(
            f"load_state_dict: got {describe(content)}. Pass what state_dict() returned."
        )
