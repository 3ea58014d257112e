"""Laying what `amend` has added over a run's own contents, and telling the two apart again."""

from .._records.tally import Tally
from .._support.nested import merge
from .contents import Contents, RunContents, Series, SeriesBuilder, tally_of


def add_amendments(run: RunContents, added: Contents) -> None:
    """Their points go after the run's own, and replace none. So do their keys of the config."""
    for name, builder in added.scalars.items():
        if not (len(builder.steps) and added.wants(name)):
            continue
        both = SeriesBuilder()
        for part in filter(None, (run.scalars.get(name), builder)):
            both.extend(*part.series())
        run.scalars[name], run.amended[name] = both, len(builder.steps)
    run.unread |= added.unread
    run.histograms += added.histograms
    run.media += added.media
    run.hparams = merge(merge(run.hparams, added.hparams), run.hparams)


def own_and_amended(run: RunContents) -> tuple[dict[str, Series], Tally]:
    """The points that the run logged itself, and the tally of those that were added."""
    own, added = run.series(), {}
    for name, count in run.amended.items():
        points = own.pop(name)
        added[name] = Series._make(column[-count:] for column in points)
        if count < len(points.steps):
            own[name] = Series._make(column[:-count] for column in points)
    return own, tally_of(added)


def with_amendments(own: Tally, added: Tally) -> Tally:
    """The tally of both. A scalar's last value is that of whichever has come to the later step."""
    both = own.copy()
    both.add(added)
    for name in own.stats.keys() & added.stats.keys():
        if (last := own.last_steps["scalar", name]) > added.last_steps["scalar", name]:
            both.stats[name] = added.stats[name].followed_by(own.stats[name])
            both.last_steps["scalar", name] = last
    return both
