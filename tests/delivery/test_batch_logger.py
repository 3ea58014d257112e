"""The public backend interface: what a BatchLogger is given, and how it says no."""

import threading
import urllib.error
from collections import Counter

import numpy as np
import pytest
import requests
from helpers import Batches, FourMethods, csv_scalars, event_scalars, read_json, wait_until

import rllog
from rllog import records
from rllog.testing import LoggerContract


def test_write_is_enough():
    class Least(rllog.BatchLogger):
        def write(self, batch):
            taken.extend(batch)

    taken = []
    with rllog.set_adapter(Least, "run") as run:
        run.log_metrics({"a": 1, "b": 2}, 7)
        run.log_hparams({"net": {"size": 2}, "password": "hunter2"})
        run.log_histogram("h", [1, 2, 2], 3, bins=2, colour="red")
        run.log_image("i", np.ones((2, 5)), 4)
        run.log_text("t", "text", 5)
        run.log_video("v", np.zeros((2, 8, 9, 3), np.uint8), 6, fps=10)
    scalars, hparams, histogram, image, text, video = taken
    assert [type(record) for record in taken] == [
        *(records.Scalars, records.Hparams, records.Histogram),
        *(records.Image, records.Text, records.Video),
    ]
    assert [point[:3] for point in scalars] == [("a", 7, 1.0), ("b", 7, 2.0)]
    assert (len(scalars), scalars.steps.dtype, scalars.values.dtype) == (2, np.int64, np.float64)
    assert scalars.wall_times[0] == rllog.read_run(run.log_dir).scalars("a").wall_times[0]
    assert hparams.config == {"net": {"size": 2}, "password": "***"}
    assert (histogram.edges, histogram.counts, histogram.sum) == ([1, 1.5, 2], [1, 2], 5)
    assert (histogram.step, histogram.options) == (3, {"colour": "red"})
    assert (image.pixels.shape, image.as_file()[0][:4]) == ((2, 5, 3), b"\x89PNG")
    assert (text.name, text.text, text.markdown) == ("t", "text", False)
    assert (video.frames.shape, video.fps, video.as_gif()[:3]) == ((2, 8, 9, 3), 10, b"GIF")


def test_no_backend_can_change_what_another_gets():
    class Vandal(rllog.BatchLogger):
        def write(self, batch):
            for record in batch:
                if record.kind == "hparams":
                    record.config.clear()
                    continue
                with pytest.raises(ValueError, match="read-only"):
                    (record.values if record.kind == "scalar" else record.pixels)[0] = 0
                with pytest.raises(AttributeError):
                    record.wall_time = 0

    with rllog.set_adapter([Vandal, Batches], "run") as run:
        run.log_scalar("a", 1)
        run.log_hparams({"lr": 1})
        run.log_image("i", np.ones((2, 2)))
        backend = run.adapters["Batches"]
    assert (backend.points, backend.config) == ({"a": [(0, 1)]}, {"lr": 1})
    assert read_json(run.log_dir)["lost"] == {}


def test_a_backend_is_told_its_run_and_how_it_ended():
    with rllog.set_adapter(Batches, "ppo/seed1") as run:
        first = run.adapters["Batches"]
    with pytest.raises(KeyError), rllog.set_adapter(Batches, "ppo/seed1", resume=True) as run:
        second = run.adapters["Batches"]
        run.log_scalar("a", 1)
        raise KeyError
    facts = [(b.run.id, b.run.name, b.run.folder, b.run.resumed, b.status) for b in (first, second)]
    same = read_json(run.log_dir)["id"], "ppo/seed1", run.log_dir
    assert facts == [(*same, False, "finished"), (*same, True, "failed")]


def test_kinds_and_the_largest_batch(warned):
    class Small(Batches):
        kinds, max_batch = ("scalar",), 100

    with rllog.set_adapter(Small, "run") as run:
        run.log_series("a", range(250))
        run.log_text("t", "x")
        run.log_text("t", "y")
        backend = run.adapters["Small"]
    assert backend.sizes == [100, 100, 50]
    assert warned == ["rllog: Small does not store text."]
    assert read_json(run.log_dir)["lost"] == {}


def test_used_directly():
    with Batches("run") as logger:
        logger.log_metrics({"a": 1})
        logger.with_prefix("x").log_scalar("a", 2)
        logger.log_scalar("a", 3)
        assert logger.points == {"a": [(0, 1), (1, 3)], "x/a": [(0, 2)]}
    assert (logger.run.name, logger.status) == ("run", "finished")
    with pytest.raises(ValueError, match="is closed"):
        logger.log_scalar("a", 1)


def test_training_does_not_wait_for_open(warned):
    gate = threading.Event()

    class Late(Batches):
        def open(self, run):
            if not gate.is_set():
                raise ConnectionError("no route")

    with rllog.set_adapter(Late, "run") as run:
        run.log_series("a", range(3))
        wait_until(lambda: warned)
        gate.set()
        backend = run.adapters["Late"]
    assert backend.points == {"a": [(0, 0), (1, 1), (2, 2)]}


def http_error(status):
    response = requests.Response()
    response.status_code = status
    return requests.HTTPError(response=response)


@pytest.mark.parametrize("base", [FourMethods, Batches])
@pytest.mark.parametrize(
    ("error", "retried"),
    [
        (http_error(400), False),
        (http_error(413), False),
        (urllib.error.HTTPError("", 422, "", {}, None), False),
        (urllib.error.HTTPError("", 404, "", {}, None), True),
        (http_error(302), True),
        (http_error(403), True),
        (rllog.Refused("no"), False),
        (NotImplementedError(), False),
        (ValueError(), True),
        (SystemExit(3), True),
        (http_error(408), True),
        (http_error(429), True),
        (http_error(503), True),
        (TimeoutError(), True),
    ],
    ids=repr,
)
def test_a_record_is_tried_again_or_refused_and_blocks_none(base, error, retried):
    failures = []

    def check(steps):
        if 5 in steps and not (retried and failures):
            failures.append(error)
            raise error

    class Picky(base):
        def log_scalar(self, name, value, step=None):
            check([step])
            arrived.append(step)

        def write(self, batch):
            check(steps := batch[0].steps.tolist())
            arrived.extend(steps)

    if base is Batches:
        del Picky.log_scalar
    arrived = []
    with rllog.set_adapter(Picky, "run") as run:
        run.log_series("a", range(1000))
    assert arrived == [step for step in range(1000) if retried or step != 5]
    assert read_json(run.log_dir)["lost"] == ({} if retried else {"Picky": 1})


def test_a_backend_can_keep_the_rest_of_a_block():
    class Choosy(Batches):
        def write(self, batch):
            super().write(batch)
            raise rllog.Refused("Two were too large.", count=2)

    with rllog.set_adapter(Choosy, "run") as run:
        run.log_series("a", range(10))
        backend = run.adapters["Choosy"]
    assert (backend.sizes, read_json(run.log_dir)["lost"]) == ([10], {"Choosy": 2})


@pytest.mark.parametrize("method", ["open", "write"])
def test_what_a_final_refusal_leaves_is_sent_on_resuming(method, warned, monkeypatch):
    def refuse(*_):
        raise rllog.Refused("Set the key.", final=True)

    with monkeypatch.context() as patch:
        patch.setattr(Batches, method, refuse)
        with rllog.set_adapter(Batches, "run") as run:
            run.log_hparams({"lr": 1})
            run.log_series("a", range(3))
    assert "Set the key." in warned[0]
    assert read_json(run.log_dir)["lost"] == {"Batches": 4}
    with rllog.set_adapter(Batches, "run", resume=True) as run:
        backend = run.adapters["Batches"]
    assert (backend.points, backend.config) == ({"a": [(0, 0), (1, 1), (2, 2)]}, {"lr": 1})


@pytest.mark.parametrize("error", [ConnectionError, ValueError])
def test_what_a_backend_buffers_counts_as_lost_if_its_flush_fails(error, warned):
    class Buffering(FourMethods):
        def flush(self):
            if self.calls:
                raise error("no route")

    run = rllog.set_adapter(Buffering, "run")
    run.log_series("a", range(1000))
    wait_until(lambda: len(run.adapters["Buffering"].calls) == 1000)
    run.close(timeout=1)
    assert read_json(run.log_dir)["lost"] == {"Buffering": 1000}


def test_a_backend_that_does_not_buffer_is_counted_exactly_when_it_hangs():
    gate = threading.Event()

    class Hanging(FourMethods):
        def log_scalar(self, name, value, step=None):
            super().log_scalar(name, value, step)
            step < 30 or gate.wait()

    run = rllog.set_adapter(Hanging, "run")
    run.log_series("a", range(100))
    wait_until(lambda: len(run.adapters["Hanging"].calls) == 31)
    run.close(timeout=0.5)
    gate.set()
    assert read_json(run.log_dir)["lost"] == {"Hanging": 70}


def test_a_slow_record_holds_up_no_other_kind():
    gate = threading.Event()

    class Encoding(Batches):
        def prepare(self, record):
            return gate.wait

    with rllog.set_adapter(Encoding, "run") as run:
        backend = run.adapters["Encoding"]
        for step in range(2):
            run.log_video("v", np.zeros((1, 8, 8, 3)), step)
        run.log_scalar("a", 1)
        wait_until(lambda: backend.points)
        assert backend.others == []
        gate.set()
    assert backend.others == [("video", "v", 0), ("video", "v", 1)]


def test_a_subclass_of_tensorboard_is_refilled_through_its_override():
    class Renaming(rllog.TensorboardLogger):
        def log_scalar(self, name, value, step=None):
            super().log_scalar(name.upper(), value, step)

    for _ in range(2):
        with rllog.set_adapter(Renaming, "run", resume=True) as run:
            run.log_series("a", range(3))
    assert event_scalars(run.log_dir) == {"A": csv_scalars(run.log_dir)["a"]}
    with rllog.set_adapter(Renaming, "run", resume=True) as run:
        run.rewind(3)
    assert event_scalars(run.log_dir) == {"A": [(0, 0), (1, 1), (2, 2), (3, 0)]}


def test_log_metrics_reaches_a_backend_as_scalars():
    class Overriding(FourMethods):
        def log_metrics(self, mapping, step=None):
            raise AssertionError

    with rllog.set_adapter(Overriding, "run") as run:
        run.log_metrics({"a": 1}, 2)
        backend = run.adapters["Overriding"]
    assert backend.calls == [("scalar", "a", 1, 2)]


class TestAStrangersBatchLogger(LoggerContract):
    adapter = Batches

    def read_scalars(self, logger, name):
        return logger.points[name]

    def read_hparams(self, logger):
        return logger.config

    def read_last_step(self, logger, kind, name):
        return [step for *series, step in logger.others if series == [kind, name]][-1]


def test_the_contract_catches_a_rewind_that_does_nothing(tmp_path):
    class Pretending(Batches):
        def rewind(self, step):
            pass

    contract = TestAStrangersBatchLogger()
    contract.adapter = Pretending
    with pytest.raises(AssertionError, match="should have"):
        contract.test_a_rewind_is_followed_as_far_as_the_backend_can(tmp_path)


class Table(rllog.BatchLogger):
    """Right in every way. All runs share its rows of `(run, name, step, value)`."""

    kinds, rows = ("scalar",), ()

    def open(self, run):
        self.id = run.id

    def write(self, batch):
        Table.rows = [*Table.rows, *((self.id, *point[:3]) for block in batch for point in block)]

    def position(self):
        return Counter(("scalar", row[1]) for row in Table.rows if row[0] == self.id)

    def keep_first(self, counts):
        seen, kept = Counter(), []
        for row in Table.rows:
            seen[row[:2]] += 1
            kept += [row] * self.keeps(row, seen[row[:2]], counts)
        Table.rows = kept
        return True

    def keeps(self, row, number, counts):
        return row[0] != self.id or number <= counts.get(("scalar", row[1]), 0)


class KeepsUnlisted(Table):
    def keeps(self, row, number, counts):
        return ("scalar", row[1]) not in counts or super().keeps(row, number, counts)


class CutsOtherRuns(Table):
    def keeps(self, row, number, counts):
        return number <= counts.get(("scalar", row[1]), 0)


class WrongKeys(Table):
    def position(self):
        return {("scalars", name): count for (_, name), count in super().position().items()}


class CountsOtherRuns(Table):
    def position(self):
        return Counter(("scalar", row[1]) for row in Table.rows)


@pytest.mark.parametrize(
    ("wrong", "test", "message"),
    [
        (KeepsUnlisted, "a_rewind_takes_back_each_name_and_no_more", "took out whole"),
        (CutsOtherRuns, "a_rewind_leaves_other_runs_alone", "another run's"),
        (WrongKeys, "the_position_to_resume_from_is_what_the_backend_holds", "position"),
        (CountsOtherRuns, "the_position_to_resume_from_is_what_the_backend_holds", "position"),
    ],
)
def test_the_contract_catches_a_wrong_position_or_keep_first(wrong, test, message, tmp_path):
    contract = LoggerContract()
    contract.read_scalars = lambda logger, name: [
        row[2:] for row in Table.rows if row[:2] == (logger.id, name)
    ]
    contract.adapter = Table
    getattr(contract, f"test_{test}")(tmp_path)
    contract.adapter = wrong
    with pytest.raises(AssertionError, match=message):
        getattr(contract, f"test_{test}")(tmp_path)


def test_an_override_of_a_built_in_adapter_is_called_whatever_its_parameters_are_named():
    calls = []

    class Mine(rllog.TensorboardLogger):
        def open(self, info):
            calls.append(info.name)
            super().open(info)

        def write(self, batch):
            calls.extend(record.kind for record in batch)
            super().write(batch)

        def finish(self, outcome):
            calls.append(outcome)
            super().finish(outcome)

    with Mine("direct") as logger, rllog.set_adapter(Mine, "run") as run:
        run.log_scalar("a", 1, 2)
        run.close()
        logger.log_scalar("a", 1, 2)
    assert calls == ["run", "scalar", "finished", "direct", "scalar", "finished"]
    assert event_scalars(logger.log_dir) == event_scalars(run.log_dir) == {"a": [(2, 1)]}


def test_a_backend_that_says_its_position_gets_nothing_twice_after_a_refusal(warned):
    class Counting(Batches):
        def write(self, batch):
            if 2 in batch[0].steps:
                raise rllog.Refused("Not this one.")
            stored.extend(batch[0].steps.tolist())

        def position(self):
            assert self.status is None, "it was asked after it had finished"
            return {("scalar", "a"): len(stored)}

    stored = []
    for _ in range(2):
        with rllog.set_adapter(Counting, "run", resume=True) as run:
            run.log_series("a", range(5))
    assert (stored, len(warned)) == ([0, 1, *range(3, 10)], 2)


def test_a_key_that_has_expired_leaves_the_records_for_later(warned):
    class Expired(Batches):
        def write(self, records):
            raise http_error(401)

    with rllog.set_adapter(Expired, "run") as run:
        backend = run.adapters["Expired"]
        run.log_series("a", range(100))
        assert wait_until(lambda: backend.status) == "running"
    assert "100 still waiting" in warned[-1]


@pytest.mark.parametrize("background", [True, False])
def test_a_backend_can_log_to_its_run(background):
    class Talkative(Batches):
        local = True

        def open(self, run):
            super().open(run)
            run.logger.log_scalar("opened", 1)

        def write(self, records):
            if "a" in records[0].names:
                self.run.logger.log_scalar("echo", 1)

    with rllog.set_adapter(Talkative, "run", background=background) as run:
        run.log_scalar("a", 1)
        run.flush()
    assert list(csv_scalars(run.log_dir)) == ["opened", "a", "echo"]
