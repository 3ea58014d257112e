"""Moving the end of the store to `abandoned/`, in steps that are safe to repeat after a kill.

1. The plan goes to a journal.
2. Each table's rows, from the first that goes, are copied to `abandoned/` or, if kept, aside.
3. The journal notes where each table is to be cut. From here on the rewind can only go forward.
4. Each table is cut there and gets its kept rows back, and files are moved.
5. What was taken out is added to a log, from which each backend follows in its own time.
"""

import math
import re
import shutil
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, suppress
from itertools import chain, count
from os.path import lexists
from pathlib import Path

from .._disk.index import AppendFile
from .._disk.layout import ABANDONED, BOOKKEEPING, checkpoint_path, was_shared
from .._records.tally import SeriesKey
from .._support.files import (
    check_movable,
    locked,
    move,
    open_to_change,
    read_json,
    remove,
    replacing,
    write_json,
)
from .._support.platform import sync_file
from .._support.threads import long_task
from .checkpoints import saved_checkpoints
from .config_history import count_points
from .format import Cut, PreparedCut, RewindJournal, RewindPlan
from .rewind_log import RewindLog, log_cut
from .tables import Table, listed_media_files, media_path

JOURNAL = ".rewind.json"
_LOCK = f"{BOOKKEEPING}/rewind.lock"


def is_unfinished(folder: Path) -> bool:
    return (folder / JOURNAL).exists()


def abandoned_folder(folder: Path, plan: RewindPlan) -> Path:
    """Where what the plan does not keep goes. The first call chooses it."""
    if not plan.destination:
        names = (f"rewind_{n}" if n > 1 else "rewind" for n in count(_last_number(folder) + 1))
        plan.destination = next(name for name in names if not lexists(folder / ABANDONED / name))
    return folder / ABANDONED / plan.destination


def _last_number(folder: Path) -> int:
    """That of the last rewind's folder. The log goes on naming one that was pruned."""
    log = RewindLog.read(folder)
    matches = (re.fullmatch(r"rewind_([0-9]+)", cut.destination) for cut in log.since(len(log) - 1))
    return max([len(log), *(int(match[1]) for match in matches if match)])


def carry_out(folder: Path, files: Mapping[Table, AppendFile], plan: RewindPlan) -> None:
    keeps_all = all(plan.keeps_all(file.index.refresh()) for file in files.values())
    if not keeps_all or _late_checkpoints(folder, plan):
        with locked(folder / _LOCK):
            _cut(folder, files, plan, _copy_ends(folder, files, plan))


def finish(folder: Path, files: Mapping[Table, AppendFile]) -> None:
    """Carry out the rewind in the journal, which a kill or an error has cut short."""
    with locked(folder / _LOCK):
        if not (content := read_json(folder / JOURNAL)):
            remove(folder / JOURNAL)
            return
        journal = RewindJournal.from_json(content)
        plan, prepared = journal.plan, journal.prepared
        if plan.counts == {} and not prepared:  # What it spared is by now an earlier attempt's too.
            plan.keep_from = None
        _cut(folder, files, plan, prepared or _copy_ends(folder, files, plan))


def _copy_ends(folder: Path, files: Mapping[Table, AppendFile], plan: RewindPlan) -> PreparedCut:
    destination, offsets = abandoned_folder(folder, plan), {}
    cut = Cut(destination=plan.destination, time=time.time())
    write_json(folder / JOURNAL, RewindJournal(plan).to_json())
    try:
        for table, file in files.items():
            if not plan.keeps_all(file.index.refresh()):
                file.touch()
                with long_task():
                    if (offset := _copy_end(table, file, plan, destination, cut)) is not None:
                        offsets[table.file] = offset
        for name in _files_that_go(folder, plan):
            check_movable(folder / name)
        if was_shared(folder):  # Each backend may have these writers' records in another order.
            cut.unchanged = dict.fromkeys(cut.removed, 0)
        stored = sum(file.index.tally.counts.total() for file in files.values())
        starts_over = plan.counts == {} or sum(cut.removed.values()) == stored
        cut.supersedes = starts_over or bool(_late_checkpoints(folder, plan))
        prepared = PreparedCut(offsets, cut, len(RewindLog.read(folder)))
        write_json(folder / JOURNAL, RewindJournal(plan, prepared).to_json())
    except Exception:
        # Nothing has changed yet. The caller may log on, and a resume must not cut what it adds.
        remove(folder / JOURNAL)
        raise
    return prepared


def _copy_end(
    table: Table, file: AppendFile, plan: RewindPlan, destination: Path, cut: Cut
) -> int | None:
    """Returns the offset of the first row that goes, if one does."""
    folder, mark = file.path.parent, file.index.last_mark(plan.keeps_all)
    passed, offset = mark.tally.counts.copy(), None
    with ExitStack() as stack:
        kept = stack.enter_context(replacing(kept_path(folder, table), durable=True))
        removed = stack.enter_context(replacing(destination / table.file, durable=True))
        removed.write(table.header)
        for end, row, fields in table.rows(folder, mark.offset):
            stays = False
            if fields:
                series, step = table.series(fields), int(fields[0])
                if not (stays := plan.keeps(series, step, passed[series])):
                    _note(cut, series, step, passed[series], file.index.tally.counts[series])
                    if offset is None:
                        offset = end - len(row)
                        cut.points_before += count_points(passed)
                passed[series] += 1
            if offset is not None:
                (kept if stays else removed).write(row)
    return offset


def _note(cut: Cut, series: SeriesKey, step: int, number: int, of: int) -> None:
    """Note that the series' record `number`, counted from 0, goes. It had `of` records in all."""
    cut.unchanged.setdefault(series, number)
    cut.removed[series] = cut.removed.get(series, 0) + 1
    cut.before[series] = of
    cut.lowest_step = step if cut.lowest_step is None else min(step, cut.lowest_step)


def _cut(
    folder: Path, files: Mapping[Table, AppendFile], plan: RewindPlan, prepared: PreparedCut
) -> None:
    destination = abandoned_folder(folder, plan)
    for table, file in files.items():
        if (offset := prepared.offsets.get(table.file)) is not None:
            with (
                open_to_change(file.path) as target,
                open(kept_path(folder, table), "rb") as kept,
            ):
                target.truncate(target.seek(offset))
                shutil.copyfileobj(kept, target)
                target.flush()
                sync_file(target, only_in_order=True)
            file.cut_at(offset)
    for name in _files_that_go(folder, plan):
        (destination / name).parent.mkdir(parents=True, exist_ok=True)
        move(folder / name, destination / name)
    if prepared.offsets:
        log_cut(folder, prepared.number, prepared.cut)
    remove(folder / JOURNAL)
    for table in files:
        remove(kept_path(folder, table))


def _files_that_go(folder: Path, plan: RewindPlan) -> Iterator[str]:
    """Media files and checkpoints, by their paths from `folder`, once the rows have been copied."""
    media = listed_media_files(abandoned_folder(folder, plan))
    checkpoints = (str(path.relative_to(folder)) for path in _late_checkpoints(folder, plan))
    for name in chain(media, checkpoints):
        with suppress(ValueError):
            if media_path(folder, name).is_file():
                yield name


def kept_path(folder: Path, table: Table) -> Path:
    return folder / BOOKKEEPING / f"{table.file}.kept"


def _late_checkpoints(folder: Path, plan: RewindPlan) -> list[Path]:
    last = math.inf if plan.last_checkpoint is None else plan.last_checkpoint
    steps = (one.step for one in saved_checkpoints(folder))
    return [checkpoint_path(folder, n) for n in steps if n > last or n in plan.checkpoints]
