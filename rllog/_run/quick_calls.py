"""The two calls that training makes at every step, with the least work that each can have."""

from collections import OrderedDict, defaultdict
from struct import error as PackingError
from time import time
from typing import Any

from .._delivery.pump import BATCH_POINTS
from .._inputs import calls
from .._inputs.drafts import Draft, Points
from .._inputs.packing import RELATIVE
from .._inputs.scalars import ITEM_TYPES, PLAIN_REALS, fetch_together, to_float, to_step
from .._series_logger import SeriesLogger
from .._support.process import Switch
from .owner import Owner

_DICTS = frozenset({dict, defaultdict, OrderedDict})
_PACKABLE = PLAIN_REALS | {int}


class QuickCalls(SeriesLogger):
    """Puts a call straight onto the intake list, if its names have been checked before.

    Any other call goes the way that every logger's does, which also lets its names in. Whoever
    needs calls to go that way again empties `_fast_names`.
    """

    _owner: Owner | None
    _background: bool
    _intake: list[Any]
    _fast_names: dict[Any, Any]

    def log_scalar(self, name: str, value: Any, step: Any = None) -> None:
        if type(name) is not str or not (head := self._fast_names.get(name)):
            return self._log_new_name(name, value, step)
        if not (type(value) is float and type(step) is int and step.bit_length() < 64):
            try:
                if type(value) not in PLAIN_REALS:
                    value = to_float(value)
                if step is None:
                    head, step = head + RELATIVE, 1
                elif type(step) is not int or step.bit_length() > 63:
                    step = to_step(step)
            except (TypeError, ValueError) as error:
                raise calls.blame("log_scalar", name, error) from None
        intake = self._intake
        intake.append((head, step, time(), value))  # The pump packs it, off the caller's time.
        if len(intake) > BATCH_POINTS and self._owner:
            self._owner.pump.make_room(BATCH_POINTS)

    def log_metrics(self, mapping: Any, step: Any = None, *, strict: bool = True) -> None:
        if type(mapping) not in _DICTS or not (group := self._fast_names.get(tuple(mapping))):
            return self._log_new_names(mapping, step, strict)
        head, pack, batch = group
        values, whole_step = mapping.values(), step
        try:
            if not _PACKABLE.issuperset(map(type, values)):
                values = map(to_float, fetch_together(_checked_types([*values])))
            if step is None:
                head, whole_step = head + RELATIVE, 1
            elif type(step) is not int or step.bit_length() > 63:
                whole_step = to_step(_checked_types([step])[0])
            packed = pack(head, whole_step, time(), *values)
        except (TypeError, ValueError, OverflowError, PackingError):
            packed = None
        if packed is None:
            return self._log_new_names(mapping, step, strict)
        intake = self._intake
        intake.append(packed)
        if len(intake) > batch and self._owner:
            self._owner.pump.make_room(batch)

    def _log_new_name(self, name: str, value: Any, step: Any) -> None:
        if Switch.on:
            self._submit(points := calls.scalar(name, value, step, time()))
            self._let_in(points.names[0])

    def _log_new_names(self, mapping: Any, step: Any, strict: bool) -> None:
        if not Switch.on:
            return
        draft: Draft | None = None
        for draft in calls.metric_drafts(mapping, step, time(), self._leave_out(strict)):
            self._submit(draft)
        if isinstance(draft, Points) and type(mapping) in _DICTS and draft.names == [*mapping]:
            self._let_in(tuple(draft.names))

    def _let_in(self, names: str | tuple[str, ...]) -> None:
        if names and self._owner and self._background:
            self._owner.pump.allow_fast(names)
            if self._is_closed or not Switch.on:
                self._fast_names.clear()


def _checked_types(values: list[Any]) -> list[Any]:
    """Refuses what may not bear a second reading, as the call may yet have to go the other way."""
    if not ITEM_TYPES.issuperset(set(map(type, values)) - _PACKABLE):
        raise TypeError
    return values
