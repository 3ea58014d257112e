"""The tests that every backend should pass. They run under pytest."""

import math
import os
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np

from .._backend import BatchLogger, Refused
from .._delivery.backend import as_backend
from .._delivery.lane import Lane
from .._logger import Logger
from .._run.current import current
from .._run.opening import set_adapter
from .._run.run import Run
from .._store.format import read_description
from .._support.process import load
from ..records import Record, Scalars

_AWKWARD_NAMES = (
    *("train/reward", "train_reward", "Train/Reward", "=1+1", "<b>x</b>", "[red]x", "../up"),
    *("a, \"b\"; 'c'", "two\nlines", "récompense 報酬", "%s {0}", "n" * 1024),
)


class LoggerContract:
    """Tests that your backend inherits, to check that it behaves as the built-in ones do.

    Subclass it under a name that pytest collects, and say how to read your data back:

        class TestSQLite(LoggerContract):
            adapter = "sqlite"

            def read_scalars(self, logger, name): ...
            def read_hparams(self, logger): ...
            def read_last_step(self, logger, kind, name): ...

    In each `read_*` method, `logger` is your backend after it was closed.

    Attributes:
        adapter: The backend's name or class.
    """

    adapter: str | type[Logger]

    def options(self) -> dict[str, Any]:
        """Return the keywords for the backend's constructor, such as a test server's address."""
        return {}

    def read_scalars(self, logger: Any, name: str) -> Sequence[tuple[int, float | None]]:
        """Return the `(step, value)` pairs that `logger` has stored under `name`, in order."""
        raise NotImplementedError("Define read_scalars in your subclass of LoggerContract.")

    def read_hparams(self, logger: Any) -> dict[str, Any]:
        """Return the config that `logger` has stored, as a nested dict."""
        raise NotImplementedError("Define read_hparams in your subclass of LoggerContract.")

    def read_last_step(self, logger: Any, kind: str, name: str) -> int:
        """Return the last step stored under `name` for `kind`, which is "histogram" or "video"."""
        raise NotImplementedError("Define read_last_step in your subclass of LoggerContract.")

    @contextmanager
    def outage(self, logger: Any) -> Iterator[None]:
        """Put the backend out of reach during a `with` block, as by stopping its server.

        Unless you override this, rllog's calls to write to it raise a `ConnectionError`.
        """
        with _failing(logger, lambda _: ConnectionError("the contract's outage")):
            yield

    @contextmanager
    def _open(self, folder: Path, refusals: int = 0) -> Iterator[tuple[Run, Logger]]:
        name = f"contract-{os.urandom(4).hex()}"  # A server may outlive the test.
        with _checked(
            set_adapter(self.adapter, name, log_dir=folder, **self.options()), refusals
        ) as both:
            yield both

    def _expect(self, logger: Logger, name: str, expected: Sequence[tuple[int, float]]) -> None:
        stored = [(step, value) for step, value in self.read_scalars(logger, name)]
        assert stored == list(expected), f"{name!r}: stored {stored[:9]}, logged {expected[:9]}"

    def test_scalars_keep_their_steps_and_order(self, tmp_path: Path) -> None:
        """Repeated and very large steps are stored as they were logged."""
        points = [(0, 0.5), (7, -2.25), (7, 3.0), (2**40, 0.0)]
        with self._open(tmp_path) as (run, logger):
            for step, value in points:
                run.log_scalar("a", value, step)
        self._expect(logger, "a", points)

    def test_metrics_prefixes_and_missing_steps(self, tmp_path: Path) -> None:
        """Nested keys and prefixes make one name, whose steps count on."""
        with self._open(tmp_path) as (run, logger):
            run.log_metrics({"train": {"loss": np.float32(0.25)}, "done": True}, step=4)
            run.flush()
            run.with_prefix("train").log_scalar("loss", 2)
        self._expect(logger, "train/loss", [(4, 0.25), (5, 2.0)])
        self._expect(logger, "done", [(4, 1.0)])

    def test_awkward_names_stay_apart(self, tmp_path: Path) -> None:
        """Names that are similar, long, or like markup or paths each keep their points."""
        with self._open(tmp_path) as (run, logger):
            for index, name in enumerate(_AWKWARD_NAMES):
                run.log_scalar(name, index, 0)
        for index, name in enumerate(_AWKWARD_NAMES):
            self._expect(logger, name, [(0, index)])

    def test_non_finite_values_harm_no_other(self, tmp_path: Path) -> None:
        """The backend may leave out NaN and inf, but not the point that follows them."""
        with self._open(tmp_path) as (run, logger):
            for value in (math.inf, math.nan, 1.0):
                run.log_scalar("a", value)
        stored = self.read_scalars(logger, "a")
        finite = [(s, value) for s, value in stored if value is not None and math.isfinite(value)]
        assert finite == [(2, 1.0)], f"logged inf, NaN and 1.0, and stored {stored}"

    def test_a_second_config_merges_into_the_first(self, tmp_path: Path) -> None:
        """After two `log_hparams` calls, the backend has the merged config."""
        first = {"net": {"sizes": [64, 64], "norm": None}, "note": "<i>x</i>", "lr": 0.5}
        with self._open(tmp_path) as (run, logger):
            run.log_hparams(first)
            run.log_hparams({"net": {"norm": True}})
        stored = self.read_hparams(logger)
        assert stored == {**first, "net": {"sizes": [64, 64], "norm": True}}, f"stored {stored}"

    def test_histograms_take_every_form_of_bins(self, tmp_path: Path) -> None:
        """No form of `bins` is refused, nor values that are all equal."""
        with self._open(tmp_path) as (run, logger):
            for step, bins in enumerate((None, 5, [0, 4, 9], "auto", "tensorflow")):
                run.log_histogram("h", np.arange(10), step, bins=bins)
            run.log_histogram("h", [3.0, 3.0], 9)
        assert (last := self.read_last_step(logger, "histogram", "h")) == 9, f"last step {last}"

    def test_videos_take_odd_sizes(self, tmp_path: Path) -> None:
        """A clip with odd sides is taken, as is one of a single grey frame."""
        with self._open(tmp_path) as (run, logger):
            run.log_video("v", np.zeros((3, 21, 33, 3), np.uint8), 1, fps=10)
            run.log_video("v", np.ones((1, 8, 8)), 2)
        assert (last := self.read_last_step(logger, "video", "v")) == 2, f"last step {last}"

    def test_one_name_can_hold_every_kind(self, tmp_path: Path) -> None:
        """Other kinds under a scalar's name leave the scalar as it is."""
        with self._open(tmp_path) as (run, logger):
            run.log_scalar("x", 1.0, 3)
            run.log_histogram("x", [1, 2], 4)
            run.log_video("x", np.zeros((2, 8, 8, 3), np.uint8), 5)
            run.log_image("x", np.zeros((8, 8, 3), np.uint8), 6)
            run.log_text("x", "text", 7)
        self._expect(logger, "x", [(3, 1.0)])

    def test_threads_lose_nothing(self, tmp_path: Path) -> None:
        """Every point arrives, in order, from threads that log at once."""
        with self._open(tmp_path) as (run, logger):
            threads = [
                threading.Thread(target=run.log_series, args=(name, range(500))) for name in "abc"
            ]
            for thread in threads:
                thread.start()
            for thread in threads:
                thread.join()
        for name in "abc":
            self._expect(logger, name, [(step, step) for step in range(500)])

    def test_an_outage_loses_and_doubles_nothing(self, tmp_path: Path) -> None:
        """What is logged during `outage` arrives afterwards, once."""
        with self._open(tmp_path) as (run, logger):
            _log_steps(run, range(5))
            run.flush()
            with self.outage(logger):
                _log_steps(run, range(5, 10))
                with suppress(OSError):
                    run.flush(timeout=0.5)
            _log_steps(run, range(10, 15))
        self._expect(logger, "a", _points(range(15)))

    def test_a_refused_record_costs_only_itself(self, tmp_path: Path) -> None:
        """The points beside and behind a refused one arrive."""

        def refusal(names: Sequence[str]) -> Exception | None:
            return Refused("The contract refuses this name.") if "bad" in names else None

        with self._open(tmp_path, refusals=1) as (run, logger), _failing(logger, refusal):
            run.log_metrics({"a": 0, "bad": 0}, 0)
            _log_steps(run, range(1, 5))
            run.flush()
        self._expect(logger, "a", _points(range(5)))

    def test_a_resumed_run_goes_on(self, tmp_path: Path) -> None:
        """After a resume, steps count on and no point is stored twice."""
        with self._open(tmp_path) as (run, logger):
            _log_steps(run, range(5))
        try:
            run = set_adapter(
                self.adapter, run.exp_name, log_dir=tmp_path, resume=True, **self.options()
            )
        except Exception as error:
            if isinstance(logger, BatchLogger):
                raise
            load("pytest").skip(f"the backend can't be built for the same run again: {error!r}")
        with _checked(run, 0) as (run, logger):
            for step in range(5, 10):
                run.log_scalar("a", step)
        # A backend that keeps each attempt by itself, as one in memory does, has only this one.
        if list(map(tuple, self.read_scalars(logger, "a"))) != _points(range(5, 10)):
            self._expect(logger, "a", _points(range(10)))

    def test_a_rewind_is_followed_as_far_as_the_backend_can(self, tmp_path: Path) -> None:
        """A backend that can take points back does so. Any other keeps them, and gets new ones."""
        with self._open(tmp_path) as (run, logger):
            _log_steps(run, range(10))
            run.flush()
            run.rewind(4)
            _log_steps(run, range(5, 12), 100)
        if _can_take_back(logger):
            expected = _points(range(5)) + _points(range(5, 12), 100)
        else:
            first_new = 10 if isinstance(logger, BatchLogger) else 5
            expected = _points(range(10)) + _points(range(first_new, 12), 100)
        stored = list(map(tuple, self.read_scalars(logger, "a")))
        assert sorted(stored) == sorted(expected), f"stored {stored}, and should have {expected}"

    def test_a_rewind_takes_back_each_name_and_no_more(self, tmp_path: Path) -> None:
        """Names go back to their own lengths, and one that came later goes altogether."""
        with self._open(tmp_path) as (run, logger):
            if not _can_take_back(logger):
                load("pytest").skip("the backend has neither keep_first nor rewind")
            _list_only_what_stays(logger)
            _log_steps(run, range(6))
            run.log_series("b", range(3))
            state = run.state_dict()
            _log_steps(run, range(6, 9))
            run.log_series("b", range(3, 5))
            run.log_scalar("later", 1, 7)
            run.flush()
            run.load_state_dict(state)
        self._expect(logger, "a", _points(range(6)))
        self._expect(logger, "b", _points(range(3)))
        with suppress(LookupError):  # A reader may raise for a name that it does not have.
            left = self.read_scalars(logger, "later")
            assert not left, f"a name that the rewind took out whole still has {left}"

    def test_a_rewind_leaves_other_runs_alone(self, tmp_path: Path) -> None:
        """Taking points back touches no other run that has the same names."""
        with self._open(tmp_path) as (run, other):
            _log_steps(run, range(10), 100)
        with self._open(tmp_path) as (run, _):
            _log_steps(run, range(10))
            run.flush()
            run.rewind(4)
        stored = list(map(tuple, self.read_scalars(other, "a")))
        assert stored == _points(range(10), 100), f"another run's 10 points are now {stored}"

    def test_the_position_to_resume_from_is_what_the_backend_holds(self, tmp_path: Path) -> None:
        """`position` counts this run's records by `(kind, name)`, or is None."""
        with self._open(tmp_path) as (run, _):
            _log_steps(run, range(4))
        with self._open(tmp_path) as (run, logger):
            _log_steps(run, range(3))
            run.log_scalar("b/c", 1, 50)
            run.log_hparams({"lr": 1})
            run.log_histogram("a", [1, 2], 0)
            run.flush()
            lane = _lane_of(logger)
            said = lane.request(lane.backend.position).result()
            held = {("scalar", "a"): 3, ("scalar", "b/c"): 1, ("histogram", "a"): 1}
            held = {series: n for series, n in held.items() if lane.backend.takes(series[0])}
        counts = held if said is None else {series: n for series, n in said.items() if n}
        assert counts == held, f"position() gave {said}, and this run has sent it {held}"


def _can_take_back(logger: Logger) -> bool:
    keep_first = getattr(type(logger), "keep_first", BatchLogger.keep_first)
    return as_backend(logger).can_rewind or keep_first is not BatchLogger.keep_first


def _lane_of(logger: Logger) -> Lane:
    """The newest run's lane for this backend."""
    owner = current()._owner
    assert owner
    return next(lane for lane in owner.fanout.lanes if lane.logger is logger)


def _list_only_what_stays(logger: Logger) -> None:
    """Have `keep_first` not be told of the series that it is to keep nothing of."""
    backend = _lane_of(logger).backend
    keep = backend.keep_first

    def keep_first(counts: Mapping[tuple[str, str], int]) -> bool:
        return keep({series: count for series, count in counts.items() if count})

    vars(backend)["keep_first"] = keep_first


def _points(steps: range, offset: int = 0) -> list[tuple[int, float]]:
    return [(step, step + offset) for step in steps]


def _log_steps(run: Run, steps: range, offset: int = 0) -> None:
    for step, value in _points(steps, offset):
        run.log_scalar("a", value, step)


@contextmanager
def _checked(run: Run, refusals: int) -> Iterator[tuple[Run, Logger]]:
    with run:
        yield run, next(iter(run.adapters.values()))
    lost = read_description(run.log_dir).last_opened.lost or {}
    assert sum(lost.values()) == refusals, (
        f"the backend failed on records, {lost}; see the captured log"
    )


@contextmanager
def _failing(
    logger: Logger, error_for: Callable[[Sequence[str]], Exception | None]
) -> Iterator[None]:
    """Have the newest run's backend raise for the scalars that `error_for` has an error for."""
    backend = _lane_of(logger).backend
    write, is_over = backend.write, False

    def failing_write(record: Record) -> int:
        if isinstance(record, Scalars) and not is_over:
            record = record._slice(0, 1) if backend.goes_point_by_point else record
            if error := error_for(record.names):
                raise error
        return write(record)

    vars(backend)["write"] = failing_write
    try:
        yield
    finally:
        is_over = True
