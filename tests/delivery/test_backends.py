"""Other people's backends: what they are handed, and what happens when they fail."""

import threading

import numpy as np
import pytest
from helpers import FourMethods, both_scalars, csv_scalars, read_json, wait_until

import rllog


@pytest.mark.parametrize("adapter", [FourMethods, "mine"])
def test_four_methods_are_enough(adapter, warned):
    rllog.register_adapter("mine", FourMethods)
    with rllog.set_adapter(adapter, "run", colour="red") as run:
        backend = next(iter(run.adapters.values()))
        run.log_metrics({"a": np.float32(1)}, np.int8(2))
        run.log_video("v", np.ones((2, 8, 9)), quality=5)
        run.log_hparams({"sizes": (1, 2)})
        run.log_histogram("h", [[1, np.nan], [2, 3]])
        run.log_text("t", "x")
        run.log_text("t", "y")
    scalar, video, hparams, histogram = backend.calls
    assert (backend.colour, backend.exp_name, backend.log_dir) == ("red", "run", run.log_dir)
    assert [(type(item), item) for item in scalar[2:]] == [(float, 1), (int, 2)]
    assert (video[2].shape, video[2].dtype) == ((2, 8, 9, 3), np.uint8)
    assert video[3:] == (0, {"fps": 30, "quality": 5})
    assert hparams[1] == {"sizes": [1, 2]}
    assert (histogram[2].tolist(), histogram[2].dtype) == ([1, 2, 3], np.float64)
    assert histogram[4] == {"bins": 64}
    assert sum("does not store text" in message for message in warned) == 1


def test_a_backend_lives_on_one_thread():
    threads = []

    class Watched(FourMethods):
        def __init__(self, *arguments):
            super().__init__(*arguments)
            self.note()

        def note(self, *arguments):
            threads.append(threading.get_ident())
            return "handle"

        log_scalar = close = _create_experiment = note

    with rllog.set_adapter(Watched, "run") as run:
        run.log_scalar("a", 1)
        assert run.experiment == "handle"
    assert len(threads) == 4
    assert len({*threads, threading.get_ident()}) == 2


@pytest.mark.parametrize("by_name", [False, True])
def test_an_override_in_a_built_in_adapter_is_called(by_name):
    class Doubling(rllog.CSVLogger):
        def log_scalar(self, name, value, step=None):
            super().log_scalar(name, 2 * value, step)

    rllog.register_adapter("doubling", Doubling)
    with rllog.set_adapter("doubling" if by_name else Doubling, "run") as run:
        run.log_scalar("a", 1.0)
        run.log_metrics({"a": 2.0})
    with Doubling("direct") as direct:
        direct.log_scalar("a", 1.0)
        direct.log_metrics({"a": 2.0})
    assert csv_scalars(run.log_dir) == csv_scalars(direct.log_dir) == {"a": [(0, 2), (1, 4)]}


def test_a_backend_that_raises_harms_no_other(warned):
    class Buggy(FourMethods):
        def log_scalar(self, name, value, step=None):
            super().log_scalar(name, 1 / (step % 2), step)

    with rllog.set_adapter([Buggy, "tensorboard"], "run") as run:
        for _ in range(10):
            run.log_scalar("a", 1.0)
        assert run.flush() is None
        assert [call[3] for call in run.adapters["Buggy"].calls] == [1, 3, 5, 7, 9]
    assert len(both_scalars(run.log_dir)["a"]) == 10
    assert read_json(run.log_dir)["lost"] == {"Buggy": 5}
    assert len(warned) == 3
    assert "refused a record" in warned[1] and "ZeroDivisionError" in warned[1]
    assert "5 records not delivered to Buggy" in warned[2]


class Gated(FourMethods):
    """Raises OSError while it is down, and hangs while its gate is shut."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.down, self.gate = False, threading.Event()
        self.gate.set()

    def log_scalar(self, name, value, step=None):
        self.gate.wait()
        if self.down:
            raise ConnectionError("no route")
        super().log_scalar(name, value, step)


def test_an_outage_is_retried_on_a_timer_from_the_record_that_failed(warned):
    with rllog.set_adapter(Gated, "run") as run:
        backend = run.adapters["Gated"]
        backend.down = True
        run.log_series("a", range(5))
        wait_until(lambda: warned)
        backend.down = False
        wait_until(lambda: len(backend.calls) == 5)
    assert [call[3] for call in backend.calls] == [0, 1, 2, 3, 4]
    assert len(warned) == 1


def test_a_hung_backend_holds_up_nothing(warned):
    run = rllog.set_adapter([Gated, "tensorboard"], "run")
    backend = run.adapters["Gated"]
    backend.gate.clear()
    run.log_series("a", range(100))
    run.flush(timeout=0.5)
    wait_until(lambda: len(csv_scalars(run.log_dir).get("a", ())) == 100)
    run.close(timeout=3)
    backend.gate.set()
    assert read_json(run.log_dir)["lost"] == {"Gated": 100}
    assert "100 records not delivered to Gated" in warned[-1]


def test_without_the_store_a_full_backlog_drops_and_counts_but_never_hparams(monkeypatch, warned):
    monkeypatch.setattr("rllog._delivery.backlog.MAX_RECORDS", 100)
    with rllog.set_adapter(Gated, "run", csv_copy=False) as run:
        backend = run.adapters["Gated"]
        backend.down = True
        run.log_series("a", range(100))
        wait_until(lambda: warned)
        run.log_series("a", range(900))
        run.log_hparams({"lr": 1})
        run._owner.pump.post(lambda: None).result()
        backend.down = False
    assert [call[0] for call in backend.calls] == ["scalar"] * 100 + ["hparams"]
    assert read_json(run.log_dir)["lost"] == {"Gated": 900}


def test_without_the_store_a_full_backlog_slows_the_caller_while_the_backend_works(monkeypatch):
    monkeypatch.setattr("rllog._delivery.backlog.MAX_RECORDS", 1000)

    class Slow(FourMethods):
        def log_scalar(self, name, value, step=None):
            super().log_scalar(name, sum(range(2000)), step)

    with rllog.set_adapter(Slow, "run", csv_copy=False) as run:
        calls, lead = run.adapters["Slow"].calls, 0
        for step in range(60_000):
            run.log_scalar("a", 1.0, step)
            lead = max(lead, step - len(calls))
    assert len(calls) == 60_000
    assert lead < 20_000
