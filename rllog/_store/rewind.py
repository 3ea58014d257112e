"""Moving the end of the store to `abandoned/`, in steps that are safe to repeat after a kill.

1. The plan goes to a journal.
2. Each table's rows, from the first that goes, are copied to `abandoned/` or, if kept, aside.
3. The journal notes where each table is to be cut. From here on the rewind can only go forward.
4. Each table is cut there and gets its kept rows back, and files are moved.
5. What was taken out is added to a log, from which each backend follows in its own time.
"""

import json
import shutil
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, suppress
from dataclasses import asdict, dataclass, field
from itertools import chain
from pathlib import Path
from typing import Any

from .._convert.tally import Series, Tally, by_series
from .._support.files import (
    check_movable,
    move,
    open_to_change,
    read_json,
    remove,
    replacing,
    write_json,
)
from .._support.locks import locked
from .._support.nested import unused
from .._support.platform import sync_file
from .._support.pulse import long_task
from .append import AppendFile
from .folder import ABANDONED, BOOKKEEPING, checkpoint_path, checkpoint_steps, was_shared
from .rows import media_path
from .tables import MEDIA_TABLE, Table

_JOURNAL = ".rewind.json"
# The first release stops at a key that it does not know, and shows it.
_COPIED = "upgrade_rllog_to_finish_this_rewind"
_LOG = f"{BOOKKEEPING}/rewinds.json"


@dataclass
class Plan:
    """What stays: the first so many of each series, or all but those, or those up to a step."""

    counts: dict[str, dict[str, int]] | None = None
    keep_the_rest: bool = False
    step: int | None = None
    last_checkpoint: int | None = None
    destination: str = ""

    def keeps(self, series: Series, step: float, number: int) -> bool:
        """`number` counts the series' records from 0."""
        if self.counts is not None:
            return (number < self.counts.get(series[0], {}).get(series[1], 0)) != self.keep_the_rest
        return self.step is None or step <= self.step

    def keeps_all(self, tally: Tally) -> bool:
        return all(
            self.keeps(series, tally.highest_step, number)
            for series, count in tally.counts.items()
            for number in (0, count - 1)
        )

    def abandoned_folder(self, folder: Path) -> Path:
        if not self.destination:
            taken = {path.name for path in (folder / ABANDONED).glob("*")}
            self.destination = unused("rewind", taken)
        return folder / ABANDONED / self.destination


@dataclass
class Cut:
    """What one rewind took out, for backends to follow. Its counts are by kind and name."""

    unchanged: dict[str, dict[str, int]] = field(default_factory=dict)
    """For each series that lost records, how many came before the first of them."""
    removed: dict[str, dict[str, int]] = field(default_factory=dict)
    before: dict[str, dict[str, int]] = field(default_factory=dict)
    lowest_step: int | None = None

    def note(self, series: Series, step: int, number: int, of: int) -> None:
        """The series' record `number`, counted from 0, goes. It had `of` records in all."""
        kind, name = series
        self.unchanged.setdefault(kind, {}).setdefault(name, number)
        self.removed.setdefault(kind, Counter())[name] += 1
        self.before.setdefault(kind, {})[name] = of
        self.lowest_step = step if self.lowest_step is None else min(step, self.lowest_step)

    def changes(self) -> dict[Series, tuple[int, int, int]]:
        """`unchanged`, `removed` and `before`, by series."""
        unchanged, removed, before = map(by_series, (self.unchanged, self.removed, self.before))
        return {series: (unchanged[series], removed[series], before[series]) for series in before}


def read_cuts(folder: Path) -> list[Cut]:
    return [Cut(**cut) for cut in read_json(folder / _LOG).get("cuts", ())]


def log_version(folder: Path) -> int:
    """A number that rises with each rewind."""
    try:
        return (folder / _LOG).stat().st_size
    except FileNotFoundError:
        return 0


def is_unfinished(folder: Path) -> bool:
    return (folder / _JOURNAL).exists()


def carry_out(folder: Path, files: Mapping[Table, AppendFile], plan: Plan | None) -> None:
    """Without a plan, finish the one in the journal."""
    keeps_all = plan and all(plan.keeps_all(file.index.refresh()) for file in files.values())
    if plan and keeps_all and not _late_checkpoints(folder, plan):
        return
    with locked(folder / BOOKKEEPING / "rewind.lock"):
        if not (journal := asdict(plan) if plan else read_json(folder / _JOURNAL)):
            remove(folder / _JOURNAL)
            return
        copied = journal.pop(_COPIED, None)
        if journal.get("keep_the_rest") and not (plan or copied):
            journal = {"counts": {}}  # By now the rest is an earlier attempt's too.
        plan = Plan(**journal)
        _cut(folder, files, plan, copied or _copy_ends(folder, files, plan))


def _copy_ends(folder: Path, files: Mapping[Table, AppendFile], plan: Plan) -> dict[str, Any]:
    destination, cut, offsets = plan.abandoned_folder(folder), Cut(), {}
    write_json(folder / _JOURNAL, asdict(plan))
    try:
        for table, file in files.items():
            if not plan.keeps_all(file.index.refresh()):
                file.touch()
                with long_task():
                    offsets[table.file] = _copy_end(table, file, plan, destination, cut)
        for name in _files_that_go(folder, plan):
            check_movable(folder / name)
        if was_shared(folder):  # Each backend may have these writers' records in another order.
            cut.unchanged = {kind: dict.fromkeys(names, 0) for kind, names in cut.removed.items()}
        copied = {"offsets": offsets, "cut": vars(cut), "number": len(read_cuts(folder))}
        write_json(folder / _JOURNAL, {**asdict(plan), _COPIED: copied})
    except Exception:
        # Nothing has changed yet. The caller may log on, and a resume must not cut what it adds.
        remove(folder / _JOURNAL)
        raise
    return copied


def _copy_end(table: Table, file: AppendFile, plan: Plan, destination: Path, cut: Cut) -> int:
    """Returns the offset of the first row that goes."""
    folder, mark = file.path.parent, file.index.last_mark(plan.keeps_all)
    passed, offset = mark.tally.counts.copy(), None
    with ExitStack() as stack:
        kept = stack.enter_context(replacing(_kept_path(folder, table), durable=True))
        removed = stack.enter_context(replacing(destination / table.file, durable=True))
        removed.write(table.header)
        for end, row, fields in table.rows(folder, mark.offset):
            stays = False
            if fields:
                series, step = table.series(fields), int(fields[0])
                if not (stays := plan.keeps(series, step, passed[series])):
                    cut.note(series, step, passed[series], file.index.tally.counts[series])
                    offset = end - len(row) if offset is None else offset
                passed[series] += 1
            if offset is not None:
                (kept if stays else removed).write(row)
    assert offset is not None
    return offset


def _cut(folder: Path, files: Mapping[Table, AppendFile], plan: Plan, copied: Any) -> None:
    destination = plan.abandoned_folder(folder)
    for table, file in files.items():
        if (offset := copied["offsets"].get(table.file)) is not None:
            with (
                open_to_change(file.path) as target,
                open(_kept_path(folder, table), "rb") as kept,
            ):
                target.truncate(target.seek(offset))
                shutil.copyfileobj(kept, target)
                target.flush()
                sync_file(target, only_in_order=True)
            file.cut_at(offset)
    for name in _files_that_go(folder, plan):
        (destination / name).parent.mkdir(parents=True, exist_ok=True)
        move(folder / name, destination / name)
    if copied["offsets"]:
        cuts = [*map(vars, read_cuts(folder)[: copied["number"]]), copied["cut"]]
        with replacing(folder / _LOG, durable=True) as log:
            log.write(json.dumps({"cuts": cuts}).encode())
    remove(folder / _JOURNAL)
    for table in files:
        remove(_kept_path(folder, table))


def _files_that_go(folder: Path, plan: Plan) -> Iterator[str]:
    """Media files and checkpoints, by their paths from `folder`, once the rows have been copied."""
    media = (
        fields[3] for _, _, fields in MEDIA_TABLE.rows(plan.abandoned_folder(folder)) if fields
    )
    checkpoints = (str(path.relative_to(folder)) for path in _late_checkpoints(folder, plan))
    for name in chain(media, checkpoints):
        with suppress(ValueError):
            if media_path(folder, name).is_file():
                yield name


def _kept_path(folder: Path, table: Table) -> Path:
    return folder / BOOKKEEPING / f"{table.file}.kept"


def _late_checkpoints(folder: Path, plan: Plan) -> list[Path]:
    last = plan.last_checkpoint
    steps = [] if last is None else [step for step in checkpoint_steps(folder) if step > last]
    return [checkpoint_path(folder, step) for step in steps]
