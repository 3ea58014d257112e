"""`Run`: the logger that `set_adapter` returns, in its owner and in workers."""

import os
import sys
import weakref
from collections.abc import Callable, Mapping
from functools import partial
from itertools import chain
from math import isnan, nan
from pathlib import Path
from struct import error as PackingError
from time import time
from types import TracebackType
from typing import Any

from .._bucket.copies import naming_urls, with_checkpoints
from .._delivery.pump import BATCH_POINTS, Pump
from .._delivery.waiting import check_timeout
from .._inputs import calls
from .._inputs.drafts import RELATIVE, Draft, Points
from .._inputs.metrics import flatten_names
from .._inputs.scalars import ITEM_TYPES, PLAIN_REALS, fetch_together, to_float, to_step
from .._inputs.shapes import DICTS, Shape, names_in, shape_and_leaves
from .._logger import Logger, Prefixed
from .._record_logger import RecordLogger
from .._store.format import LogState, Status
from .._support.foreign import drain, has_method, to_array
from .._support.messages import describe
from .._support.process import Switch
from .checkpoints import saving
from .checkpoints.state import check_model
from .ending import Ending, ending_by
from .hooks import hooks, quietly
from .owner import Owner
from .ranks import Undecided, rank_zeros_folder
from .resuming import BEST, Loaded, choose_checkpoint, which_checkpoint
from .roles import Deferred, Role, Settings, Silent, Starting, Worker

_PACKABLE = PLAIN_REALS | {int}

open_runs: list["Run"] = []
"""Oldest first."""
_by_token: "weakref.WeakValueDictionary[str, Run]" = weakref.WeakValueDictionary()
_resumed: "weakref.WeakValueDictionary[Path, Run]" = weakref.WeakValueDictionary()
"""By folder: the runs that this process has continued, which old pickles' handles log to."""
# A forked child keeps these alive, so that no backend's finalizer flushes the parent's buffers.
_inherited_owners: list[Role] = []


class Run(RecordLogger):
    """One training run, which sends what you log to all of its backends. `set_adapter` opens one.

    A log call checks and copies its arguments, and returns; the backends work in the background,
    and their failures never raise from it. Threads can share a run. A worker process that inherits
    or unpickles it gets a handle, which logs through the process that opened the run.

    Attributes:
        exp_name: The name that the run got, which may be `exp_name_2` and so on.
        log_dir: The run's own folder. For a run in a bucket, it is the local one that is uploaded.
    """

    def __init__(self, exp_name: str, log_dir: Path, role: Role, token: str = "") -> None:
        self.exp_name, self.log_dir, self._role = exp_name, log_dir, role
        self._token = token or os.urandom(8).hex()
        self._intake: list[Any] = []
        self._fast_names: dict[Any, Any] = {}
        """Names that have been checked, whose calls go straight onto `_intake`. Whoever needs
        calls to go through `_submit` again empties it."""
        _by_token[self._token] = self
        hooks.follow_forks(self)

    @classmethod
    def _open(cls, settings: Settings, writes: bool) -> "Run":
        role = Deferred(settings) if writes else Silent(knows_folder=settings.resume)
        is_unsure = settings.may_be_silent or not (writes or settings.shared)
        folder = rank_zeros_folder(settings) if is_unsure else settings.folder
        run = cls(folder.relative_to(settings.log_dir).as_posix(), folder, role)
        if Switch.on:
            run._start()
        if settings.resume or settings.shared:
            _resumed[run.log_dir] = run
        open_runs.append(run)
        return run

    def _start(self) -> None:
        """Open the run, if that has been put off while logging was off."""
        if type(role := self._role) is not Deferred or self._is_closed:
            return
        if (settings := role.settings).may_be_silent:
            become_owner = partial(self._become_owner, settings)
            self._role = Undecided(
                settings, self.log_dir, self._intake, self._fast_names, become_owner
            )
        else:
            self._become_owner(settings)

    def _become_owner(self, settings: Settings, pump: Pump | None = None) -> Owner:
        before, self._role = self._role, Starting(self._intake, self._role.address, pump)
        try:
            owner = Owner(settings, self, self._intake, self._fast_names, pump)
        except BaseException:
            self._role = before
            raise
        self._role, self.exp_name, self.log_dir = owner, owner.exp_name, owner.folder.path
        return owner

    def _settled_role(self) -> Role:
        """The role, after waiting for an owner that a worker's first point is having built."""
        if isinstance(role := self._role, Starting):
            role.await_owner()
            return self._role
        return role

    @property
    def _owner(self) -> Owner | None:
        """The role, if this process is writing the run."""
        return role if isinstance(role := self._role, Owner) else None

    def _owner_for(self, method: str) -> Owner | None:
        """The run's owner, opened if need be. None on a rank that does not write."""
        run = self._opened_for(method)
        return role.decide() if isinstance(role := run._settled_role(), Undecided) else run._owner

    def _tell_owner(self, method: str, action: Callable[[Owner], object]) -> None:
        """Act on the run if this process writes it, or once it turns out to."""
        if isinstance(role := self._opened_for(method)._settled_role(), Undecided):
            role.postpone(action)
        elif isinstance(role, Owner):
            action(role)

    def _opened_for(self, method: str) -> "Run":
        run = self._latest()
        if isinstance(run._role, Worker):
            raise RuntimeError(
                f"{method} works in the process that opened the run, not in workers."
            )
        run._check_open()
        run._start()
        return run

    @property
    def _keeps_store(self) -> bool:
        """Whether it has a store, or will have one if this process turns out to write."""
        if isinstance(role := self._settled_role(), Undecided):
            return role.settings.csv_copy
        return isinstance(role, Owner) and role.has_store

    def _latest(self) -> "Run":
        """This run; or for a handle out of a checkpoint, the run as this process has resumed it."""
        is_unpickled = _resumed and isinstance(self._role, Worker) and self._role.is_unpickled
        run = _resumed.get(self.log_dir) if is_unpickled else None
        return self if run is None or run._is_closed else run

    # Logging. The first two are called at every step, and do the least work that they can.

    def log_scalar(self, name: str, value: Any, step: Any = None) -> None:
        if type(name) is not str or not (name_id := self._fast_names.get(name)):
            return self._log_new_name(name, value, step)
        if not (type(value) is float and type(step) is int and step.bit_length() < 64):
            try:
                if type(value) not in PLAIN_REALS:
                    value = to_float(value)
                if step is None:
                    name_id, step = name_id + RELATIVE, 1
                elif type(step) is not int or step.bit_length() > 63:
                    step = to_step(step)
            except (TypeError, ValueError) as error:
                raise calls.blame("log_scalar", name, error) from None
        intake = self._intake
        intake.append((name_id, step, time(), value))  # The pump packs it, off the caller's time.
        if (len(intake) > BATCH_POINTS or not self._fast_names) and (owner := self._owner):
            owner.pump.make_room(BATCH_POINTS)

    def log_metrics(self, mapping: Any, step: Any = None, *, strict: bool = True) -> None:
        if type(mapping) not in DICTS or not (known := self._fast_names):
            return self._log_new_names(mapping, step, strict)
        if group := known.get(tuple(mapping)):
            values = mapping.values()
        else:
            shape, values = shape_and_leaves(mapping)
            if not (group := known.get(shape)):
                return self._log_new_names(mapping, step, strict)
        (name_id, pack, batch), whole_step = group, step
        try:
            if not _PACKABLE.issuperset(map(type, values)):
                values = map(to_float, fetch_together(_checked_types([*values])))
            if step is None:
                name_id, whole_step = name_id + RELATIVE, 1
            elif type(step) is not int or step.bit_length() > 63:
                whole_step = to_step(_checked_types([step])[0])
            packed = pack(name_id, whole_step, time(), *values)
        except (TypeError, ValueError, OverflowError, PackingError):
            packed = None
        if packed is None:
            self._submit_metrics(mapping, step, strict)  # It may be bad, or only unusual.
            return None
        intake = self._intake
        intake.append(packed)
        if (len(intake) > batch or not self._fast_names) and (owner := self._owner):
            owner.pump.make_room(batch)

    def _log_new_name(self, name: str, value: Any, step: Any) -> None:
        if Switch.on:
            self._submit(points := calls.scalar(name, value, step, time()))
            self._enable_fast_path(points.names[0])

    def _log_new_names(self, mapping: Any, step: Any, strict: bool) -> None:
        draft = self._submit_metrics(mapping, step, strict)
        if not (isinstance(draft, Points) and type(mapping) in DICTS and self._owner):
            return
        if draft.names == [*mapping]:
            self._enable_fast_path(tuple(draft.names))
            return
        shape, leaves = shape_and_leaves(mapping)
        # They differ if a value was left out, or if a leaf held names, as a dataclass does.
        if 0 < len(leaves) == len(draft.names) and [*names_in(shape)] == draft.names:
            self._enable_fast_path(shape)

    def _submit_metrics(self, mapping: Any, step: Any, strict: bool) -> Draft | None:
        """Log any tree, with every check. Returns the last draft."""
        draft: Draft | None = None
        if Switch.on:
            for draft in calls.metric_drafts(mapping, step, time(), self._leave_out(strict)):
                self._submit(draft)
        return draft

    def _enable_fast_path(self, names: str | Shape) -> None:
        if names:
            self._role.enable_fast_path(names)
            if self._is_closed or not Switch.on:
                self._fast_names.clear()

    def log_series(self, name: str, values: Any, durations: Any = None) -> None:
        """Log values that each took some steps, such as the returns of episodes.

        The run adds up the durations, over all workers. Episodes of 10 and 5 steps are logged at
        steps 9 and 14: the last step of each.

        Args:
            name: Any text.
            values: A sequence, array or tensor of shape `(n,)`.
            durations: How many steps each value took: shape `(n,)`, or one number for all.
                None means 1.
        """
        if self._enabled():
            self._submit(calls.series(name, values, durations, self._now()))

    def log_buffer(self, buffer: Mapping[str, list[Any]]) -> None:
        """Log what has been collected, and empty the buffer.

        Args:
            buffer: A `LogBuffer`, or a dict of lists. Its numbers become scalars and its arrays
                histograms, each at the next step of its name.
        """
        self._log_buffer(buffer, "")

    def with_prefix(self, prefix: str) -> "PrefixedRun":
        """Return a view of this run that puts `prefix/` before every name."""
        return PrefixedRun(self, prefix)

    def _log_buffer(self, buffer: Any, prefix: str) -> None:
        if not (isinstance(buffer, Mapping) and has_method(buffer, "clear")):
            raise TypeError(
                f"log_buffer(...): got {describe(buffer)}. Pass a LogBuffer, or a dict of lists."
            )
        if self._enabled():
            try:
                names, lists = flatten_names(buffer, lambda value: isinstance(value, Mapping))
            except Exception as error:
                raise calls.blame("log_buffer", ..., error) from error.__cause__
            # All is converted before any is logged, so after a bad value nothing is there twice.
            converted = [
                self._buffered_drafts(prefix + name, values) for name, values in zip(names, lists)
            ]
            for record in chain.from_iterable(converted):
                self._submit(record)
        # Through the class, since a key called "clear" may hide the method.
        kind: Any = type(buffer)
        kind.clear(buffer)

    def _buffered_drafts(self, name: str, values: list[Any]) -> list[Draft]:
        try:
            listed = values if type(values) is list else drain(values)
            arrays = [to_array(value, "Pass numbers, arrays or tensors.") for value in listed]
        except Exception as error:
            raise calls.blame("log_buffer", name, error) from error.__cause__
        # An array of one element is a number, unless the name also has larger ones.
        all_single = all(array.size == 1 for array in arrays)
        numbers = [array.item() for array in arrays if all_single or not array.ndim]
        now, notice = self._now(), self._notice("histogram", name)
        histograms = [
            calls.histogram(name, array, None, now, notice, {})
            for array in arrays
            if array.ndim and not all_single
        ]
        return [calls.series(name, numbers, None, now), *filter(None, histograms)]

    def _submit(self, draft: Draft) -> None:
        self._check_open()
        self._latest()._role.submit(draft)

    def _reaches_a_writer(self) -> bool:
        return bool(self._role.address)

    # Flushing and closing

    def flush(self, timeout: float | None = None) -> None:
        """Wait until the backends have all that was logged, by workers too.

        Args:
            timeout: The most seconds to wait. None waits for as long as a backend makes progress,
                and 10 seconds for one that does not.

        Raises:
            OSError: The local files could not be written.
        """
        check_timeout(timeout)
        self._latest()._settled_role().flush(timeout)

    def close(self, timeout: float | None = None) -> None:
        """End the run: flush, close the backends, and warn of anything that was not delivered.

        It also happens at exit, but then the run reads as "exited" unless it has reached
        `total_steps`. In a worker it does nothing.

        Args:
            timeout: As in `flush`.
        """
        check_timeout(timeout)
        ending, in_flight = None, sys.exc_info()[1]
        if isinstance(in_flight, SystemExit):  # Python tells no exit handler of it.
            ending = ending_by(in_flight)
        elif in_flight and self._owner and not self._is_closed:
            hooks.if_fatal(in_flight, self._owner.note_late_failure)
        self._end(timeout, ending or Status.FINISHED)

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        if error is None:
            self.close()
        else:
            quietly(self._end, None, ending_by(error))

    def _end(self, timeout: float | None, ending: Ending) -> None:
        self._settled_role().close(timeout, ending)
        if not isinstance(self._role, Worker):
            self._stop_accepting()

    def _stop_accepting(self) -> None:
        super()._stop_accepting()
        self._fast_names.clear()
        if self in open_runs:
            open_runs.remove(self)

    def _check_open(self) -> None:
        if self._is_closed:
            raise ValueError(f"{self!r} is closed. Open it again with set_adapter(resume=True).")

    @property
    def adapters(self) -> dict[str, Logger]:
        """The backends by name. Empty in a process that does not write."""
        return role.adapters() if isinstance(role := self._settled_role(), Owner) else {}

    def _create_experiment(self) -> Any:
        owner = self._owner or self._owner_for("experiment")
        return owner.experiment() if owner and owner.adapters() else None

    # Checkpoints and rewinding

    def state_dict(self) -> dict[str, Any]:
        """Mark this moment of the log, so that `load_state_dict` can go back to it.

        Returns:
            A small dict of plain JSON values, to keep in your own checkpoint.
        """
        owner = self._owner_for("state_dict")
        return (owner.log_state() if owner else LogState({}, run_id="")).to_json()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Put the log back to an earlier moment. What came later moves to `abandoned/`.

        Args:
            state: What `state_dict` returned at that moment. Another run's takes nothing out.
        """
        checked = LogState.from_json(state)  # Every rank checks it.
        self._tell_owner("load_state_dict", lambda owner: owner.load_state(checked))

    def rewind(self, step: Any) -> None:
        """Take back every point after `step`. These move to `abandoned/` in the run's folder.

        Later checkpoints move there too. Hparams stay.
        """
        last = to_step(step)
        self._tell_owner("rewind", lambda owner: owner.rewind_to(last))

    def save_model(
        self, model: Any, step: Any, keep: int | None = None, score: Any = None
    ) -> Path | None:
        """Save a checkpoint in the run's folder, together with this moment of the log.

        Saving at a step again is refused if that would lose keys, or an earlier best checkpoint. A
        score of NaN is no score.

        Args:
            model: A torch module, or a dict of modules, optimizers, normalisers, random generators,
                tensors, arrays and plain values.
            step: The step that the checkpoint is known by.
            keep: Of the checkpoints that were saved with `keep`, delete all but this many of the
                latest. None keeps this one for good.
            score: How good it is, such as an evaluation's return. `keep` spares the checkpoint with
                the highest, which `load_model(model, "best")` loads. Pass a loss negated.

        Returns:
            The file, or None on a rank that does not write.
        """
        check_model(model, "save_model")
        if keep is not None and (keep := to_step(keep, "keep")) < 1:
            raise ValueError(f"save_model: keep is {keep}. Pass 1 or more, or None.")
        try:
            number = nan if score is None else to_float(score)
        except (TypeError, ValueError) as error:
            raise calls.blame("save_model", "score", error) from None
        whole_step, owner = to_step(step), self._owner_for("save_model")
        if owner is None:
            self._role.was_asked_to_save = True
            return None
        owner.note_checkpoint()
        state = self.state_dict() if owner.has_store else None
        path = saving.save(
            self.log_dir, model, whole_step, state, keep, None if isnan(number) else number
        )
        owner.upload_soon()
        return path

    def load_model(self, model: Any, step: Any = None, rewind: bool | None = None) -> int | None:
        """Load a checkpoint into `model`. If training goes on from it, so does the log.

        Args:
            model: The same kind of thing that `save_model` was given. It is filled in place.
            step: Which checkpoint: its step, "best", or None for the one that was saved last.
            rewind: True puts the log back to the checkpoint at once, and False never. None does so
                when training goes on from the latest. It means False for "best", and is refused
                for an older step.

        Returns:
            The checkpoint's step, or None if there is none. Training then starts over, and so
            does the log.
        """
        check_model(model, "load_model")
        wanted, role = which_checkpoint(step), self._settled_role()
        rewind = None if rewind is None and wanted != BEST else bool(rewind)
        if rewind is not False and Switch.on:
            self._opened_for("load_model without rewind=False")
        if not role.knows_folder and role.was_asked_to_save:
            raise RuntimeError("On ranks other than 0, load_model needs resume=True.")
        folder, loaded = self.log_dir if role.knows_folder else None, None
        if folder and not self._latest()._owner:
            folder = with_checkpoints(folder)
        with naming_urls():
            chosen = choose_checkpoint(folder, wanted, rewind)
            if folder and chosen is not None:
                loaded = Loaded(chosen, saving.load(folder, model, chosen))
        if Switch.on and not (self._is_closed or isinstance(self._latest()._role, Worker)):
            self._tell_owner("load_model", lambda owner: owner.note_load(loaded, rewind))
        return chosen

    # Other processes

    def _after_fork_in_child(self) -> None:
        role = self._role
        if isinstance(role, Owner | Undecided):
            _inherited_owners.append(role)
        self._role = Worker(
            role.address,
            role.is_synchronous,
            self.log_dir,
            knows_folder=role.knows_folder,
            is_unpickled=isinstance(role, Worker) and role.is_unpickled,
        )
        self._intake, self._fast_names = [], {}
        self.__dict__.pop("_experiment", None)

    def __reduce__(self) -> tuple[Any, ...]:
        run = self._latest()
        (role := run._role).expect_workers()
        return _handle, (
            run._token,
            role.address,
            run.exp_name,
            run.log_dir,
            not role.is_synchronous,
        )

    def _repr_html_(self) -> str:
        """How a notebook shows the run."""
        from .._reading.overview.notebook import folder_html

        if self._owner and not self._is_closed:
            self._owner.await_store(1.0, only_disk=True)
        return folder_html(self.log_dir, self.exp_name)


class PrefixedRun(Prefixed):
    """A prefixed view of a run, which also has `log_series` and `log_buffer`."""

    _logger: Run

    def log_series(self, name: str, values: Any, durations: Any = None) -> None:
        self._logger.log_series(self._name(name), values, durations)

    def log_buffer(self, buffer: Mapping[str, list[Any]]) -> None:
        self._logger._log_buffer(buffer, self._prefix)

    def with_prefix(self, prefix: str) -> "PrefixedRun":
        return PrefixedRun(self._logger, self._name(prefix))


def _handle(token: str, address: str, exp_name: str, log_dir: Path, background: bool) -> Run:
    """Unpickle a run. There is one object per run and process, so a pool's tasks share a link."""
    run = _by_token.get(token)
    if (
        run is None
        or run._role.address != address
        or (run._is_closed and _resumed.get(log_dir, run) is not run)
    ):
        role = Worker(address, not background, log_dir, is_unpickled=True)
        run = Run(exp_name, log_dir, role, token)
        # A long-lived worker must not collect a connection for every run that it has served.
        # And a handle from an old pickle must not displace a run that this process has opened.
        open_runs[:] = [run, *(one for one in open_runs if not isinstance(one._role, Worker))]
    return run


def _checked_types(values: list[Any]) -> list[Any]:
    """Refuses what may not bear a second reading, as the call may yet have to go the other way."""
    if not ITEM_TYPES.issuperset(set(map(type, values)) - _PACKABLE):
        raise TypeError
    return values
