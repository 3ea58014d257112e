"""`rllog annotate`, `fork`, `download` and `prune`."""

import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from .._support.messages import message_of, plural
from .._support.nested import printable, printable_lines
from ._flags import Folder, Where, check_found, select_some
from ._terminal import track

if TYPE_CHECKING:
    from .._editing.pruning import Pruning


def annotate(
    runs: Annotated[list[Path], Argument(metavar="RUN...", help="The runs' folders.")],
    tag: Annotated[
        list[str] | None,
        Option(
            "--tag",
            metavar="TAG",
            help="Add a tag. No comparison counts a run that is tagged exclude. Repeatable.",
        ),
    ] = None,
    untag: Annotated[
        list[str] | None, Option(metavar="TAG", help="Take a tag off. Repeatable.")
    ] = None,
    note: Annotated[str | None, Option(metavar="TEXT", help="Add a note.")] = None,
) -> None:
    """Give runs tags and notes."""
    from .._bucket.copies import Depth
    from .._bucket.places import shown
    from .._editing.annotating import annotate
    from .._editing.choosing import run_files
    from .._store.annotations import read_annotations

    if not (tag or untag or note):
        raise ValueError("Say what to change, with --tag, --untag or --note.")
    folders = [run_files(run, Depth.NAMES).folder for run in runs]  # A mistyped one changes none.
    for run, folder in zip(runs, folders):
        annotate(folder, tag or (), untag or (), note)
        now = read_annotations(run_files(folder, Depth.NAMES).folder)
        tags = f"tagged {', '.join(now.tags)}" if now.tags else "no tags"
        print(printable(f"{shown(run)}: {tags}; {plural(len(now.notes), 'note')}"))


def fork(
    run: Annotated[Path, Argument(metavar="RUN", help="The folder of the run to fork.")],
    new: Annotated[Path, Argument(metavar="NEW", help="The new run's folder.")],
    step: Annotated[
        str | None,
        Option(
            "--step", metavar="STEP", help="The checkpoint's step, or best. By default the latest."
        ),
    ] = None,
) -> None:
    """Start a new run from a checkpoint.

    It has the curves up to there, and is resumed as any other run.
    """
    from .._bucket.copies import Depth
    from .._bucket.places import shown
    from .._editing.forking import fork
    from .._reading.finding import existing_path
    from .._store.checkpoints import saved_checkpoints

    try:
        wanted = step if step in (None, "best") else int(step or "")
    except ValueError:
        raise ValueError(f"--step is {step!r}. Give a whole number, or best.") from None
    (checkpoint,) = saved_checkpoints(existing_path(fork(run, new, wanted), None, Depth.NAMES))
    print(
        printable(
            f"Forked {shown(run)} at step {checkpoint.step:,}. "
            f"To train on, pass resume={shown(new)!r}."
        )
    )


def download(
    url: Annotated[str, Argument(metavar="URL", help="A run in a bucket, or a folder of them.")],
    folder: Annotated[Path, Argument(metavar="NEW", help="The folder to make.")],
) -> None:
    """Copy runs from a bucket to a folder.

    The copies are ordinary runs, with their checkpoints, media and all other files.
    """
    from .._editing.downloading import download

    print(printable(f"Wrote {download(url, folder)}"))


def prune(
    folder: Folder,
    where: Where = None,
    media: Annotated[bool, Option("--media", help="Delete videos and images too.")] = False,
    yes: Annotated[bool, Option("--yes", help="Delete. Without it, nothing is changed.")] = False,
) -> None:
    """Free disk space.

    It deletes what rewinds took out, and all checkpoints but the latest and the best. Open runs,
    scalars and other programs' files are never touched.
    """
    from .._editing import pruning
    from .._reading.text import byte_size

    plans, failed = {}, False
    for name, path in track(list(_our_runs(folder, where).items()), "Looking"):
        try:
            plans[name] = pruning.plan_pruning(path, media)
        except pruning.LeftAlone as reason:
            print(printable(f"{name}: left alone, as {reason}."))
    # Before any goes, since the files that forks share are freed only with their last link.
    sizes = {name: pruning.freed_bytes(plan.files) for name, plan in plans.items()}
    total = pruning.freed_bytes(path for plan in plans.values() for path in plan.files)
    for name, plan in list(plans.items()):
        try:
            if yes and plan.files:
                pruning.prune(plan)
            _tell(name, plan, byte_size(sizes[name]))
        except (pruning.LeftAlone, OSError) as error:
            print(printable_lines(f"rllog: {name}: {message_of(error)}"), file=sys.stderr)
            total, failed = total - sizes[name], True
            del plans[name]
    if not (count := sum(bool(plan.files) for plan in plans.values())):
        print("Nothing was deleted." if failed else "There is nothing to delete.")
    elif yes:
        print(f"Freed {byte_size(total)} in {plural(count, 'run')}.")
    else:
        print(f"This would free {byte_size(total)} in {plural(count, 'run')}. To do so, add --yes.")
    if failed:
        raise typer.Exit(1)


def _our_runs(folder: Path, where: list[str] | None) -> dict[str, Path]:
    from .._reading.overview.keys import KnownKeys
    from .._reading.overview.survey import Survey
    from .._store.format import Status

    runs = check_found(Survey(folder).look(lambda found: track(found, "Reading")), folder)
    chosen = select_some(runs, where or [], KnownKeys(runs))
    return {run.name: run.path for run in chosen if run.status != Status.UNKNOWN}


def _tell(name: str, plan: "Pruning", size: str) -> None:
    from .._bucket.places import shown

    counts = {
        "checkpoint": len(plan.checkpoints),
        "abandoned file": len(plan.abandoned),
        "media file": len(plan.media_files),
    }
    if parts := [plural(count, noun) for noun, count in counts.items() if count]:
        print(printable(f"{name}: {size} in {', '.join(parts)}"))
    if plan.media_owed_to:
        print(
            printable(
                f"{name}: its media stay until {', '.join(plan.media_owed_to)} has the whole run: "
                f"rllog sync {shlex.quote(shown(plan.folder))}"
            )
        )
