"""Where each backend starts when a run is opened."""

import os
from collections import Counter
from dataclasses import dataclass, replace
from functools import partial

from .._delivery.backlog import CatchUp, Job
from .._delivery.follower import Follower
from .._delivery.lane import Course, Lane
from .._registry import Choice
from .._store.positions import PositionFile, PositionTaken
from .._support.messages import warn


@dataclass
class Attempt:
    """How a run is being opened."""

    resume: bool
    shared: bool = False
    after_interruption: bool = False
    """Whether a backend may have missed records of the attempt before."""
    sends_all: bool = False
    """Whether the user has asked for a backend to be given the whole run."""


def follow(
    lanes: list[tuple[Choice, Lane]], course: Course, end: CatchUp, attempt: Attempt
) -> None:
    """Start each lane, with the job of bringing its backend from its position to `end`."""
    twins: Counter[str] = Counter()
    for choice, lane in lanes:
        twins[identity := repr((type(lane.logger), dict(lane.backend.destination)))] += 1
        file = position_file(choice, lane, course, twins[identity])
        own = replace(course, run=replace(course.run))
        own.find_position = partial(_first_job, lane, own, file, end, attempt)
        lane.start(own)


def position_file(choice: Choice, lane: Lane, course: Course, twin: int = 1) -> PositionFile:
    destination = lane.backend.destination
    # Options may hold credentials, so a backend that has some must say which can be stored.
    name = choice.label if choice.by_name and (destination or not choice.options) else None
    return PositionFile(course.run.folder, type(lane.logger), name, destination, twin)


def _first_job(
    lane: Lane,
    course: Course,
    file: PositionFile,
    end: CatchUp,
    attempt: Attempt,
    follower: Follower,
) -> Job:
    backend, from_now_on = lane.backend, Job(replace(end, from_now_on=True))
    if not backend.catches_up:
        return from_now_on
    if not file.acquire():
        if not attempt.shared:
            raise PositionTaken
        course.run.id, course.run.resumed = os.urandom(8).hex(), False  # Another writer has it.
        return from_now_on
    follower.file = file
    if saved := file.load():
        follower.position, follower.is_new = saved, False
    elif backend.destination:  # `rllog sync` has to find it even if it can never be opened.
        file.save(follower.position)
    # In a shared folder, what other writers have in their event files is not ours to judge.
    if backend.local if attempt.shared else not attempt.resume:
        return from_now_on
    if not (saved or attempt.sends_all or backend._starts_from_nothing):
        # A four-method backend that has no position may well have all of the earlier attempts.
        if not (attempt.after_interruption and end.end.counts):
            return from_now_on
        if not backend._can_rewind:
            warn(
                f"rllog: {lane.label} may lack the last records of the earlier attempt, and has no "
                f"rewind to be refilled with. The store has them."
            )
            return from_now_on
    return Job(end, follower.position.lacks(end.end, end.hparams))
