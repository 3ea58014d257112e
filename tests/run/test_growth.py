"""Costs that must not grow with a run's history. They are counted as work, and never timed."""

import contextlib
import gc
import pickle
import weakref
from pathlib import Path

import pytest
from helpers import both_scalars, event_values, python, read_json, script, wait_until

import rllog
from rllog._config.secrets import Masker
from rllog._inputs import calls
from rllog._inputs.drafts import Ledger
from rllog._store import config_history
from rllog._store.format import ConfigHistory, LoggedCut
from rllog._store.store import Store
from rllog.adapters.csv import CSVLogger
from rllog.adapters.tensorboard import TensorboardLogger
from rllog.records import Hparams

# An audit hook can't be taken out again, so the counting has a process of its own.
COUNTING = """
    import os, sys
    import rllog

    opened = []
    sys.addaudithook(lambda event, arguments: event == "open" and opened.append(arguments[0]))

    def work_of(turns, count):
        '''For each turn: how many of the run's files it opened, and the bytes that those have.'''
        work = []
        for _ in range(count):
            opened.clear()
            next(turns)
            paths = {os.path.abspath(path) for path in opened if not isinstance(path, int)}
            paths = {path for path in paths if not path.endswith(".partial")}  # They come and go.
            own = [p for p in paths if p.startswith(os.path.abspath("logs")) and os.path.isfile(p)]
            # These are only appended to, and read from their ends.
            whole = [path for path in own if not path.endswith((".csv", ".jsonl"))]
            work.append((len(own), sum(map(os.path.getsize, whole))))
        return work
"""
RESUMES = """
    def turns():
        state = None
        for attempt in range(1000):
            with rllog.set_adapter("tensorboard", "run", resume=True) as run:
                if state:
                    run.load_state_dict(state)
                run.log_hparams({"lr": 0.1})
                run.log_scalar("return", attempt, attempt)
                state = run.state_dict()
                run.log_scalar("return", -1, attempt + 1)
            yield
"""
REOPENINGS = """
    def turns():
        for step in range(1000):
            with rllog.SummaryWriter("logs/run") as writer:
                writer.add_scalar("return", step, step)
            yield
"""
REWINDS = """
    def turns():
        with rllog.set_adapter("tensorboard", "run") as run:
            for step in range(1000):
                run.log_scalar("return", step, step)
                state = run.state_dict()
                run.log_scalar("return", -1, step + 1)
                run.load_state_dict(state)
                yield
"""


@pytest.mark.parametrize("turns", [RESUMES, REOPENINGS, REWINDS], ids=["resume", "open", "rewind"])
def test_the_fiftieth_time_opens_no_more_files_or_bytes_than_the_twentieth(turns):
    checks = """
    work = work_of(each := turns(), 50)
    each.close()
    for early, late in zip(zip(*work[10:26]), zip(*work[34:])):
        assert sum(late) < 1.2 * sum(early), work
    """
    python(script(COUNTING + turns + checks))
    assert both_scalars("logs/run")["return"][:50] == [(step, step) for step in range(50)]
    assert len(list(Path("logs/run").glob("*tfevents*"))) <= 51


def test_a_rewind_parses_no_more_of_the_earlier_ones_than_the_last(monkeypatch):
    parsed, parse = [], LoggedCut.from_json
    monkeypatch.setattr(
        LoggedCut, "from_json", lambda content: parsed.append(content["number"]) or parse(content)
    )
    for attempt in range(6):
        parsed.clear()
        with rllog.set_adapter("tensorboard", "run", resume=True) as run:
            state = run.state_dict()
            run.log_scalar("return", 1.0)
            run.load_state_dict(state)
        assert {attempt} <= set(parsed) <= {attempt - 1, attempt}


def test_a_run_that_is_closed_in_a_finally_goes_with_the_exception():
    def trial(number):
        run = rllog.set_adapter("tensorboard", f"trial{number}")
        owners.append(weakref.ref(run._owner))
        try:
            run.log_scalar("return", 1.0)
            raise KeyError("pruned")
        finally:
            run.close()

    owners = []
    for number in range(3):
        with contextlib.suppress(KeyError):
            trial(number)
    with pytest.raises(KeyError) as caught:
        trial(3)
    assert b"rllog." not in pickle.dumps(caught.value)  # Another process may lack rllog.

    def are_gone():
        gc.collect()
        return not any(owner() for owner in owners[:3])

    wait_until(are_gone)  # Their threads take a moment to end.


def log_new_keys(name, count, **options):
    with rllog.set_adapter("tensorboard", name, **options) as run:
        for step in range(count):
            run.log_hparams({"tasks": {f"task{step}": step}})
            run.log_scalar("return", step, step)
    return run.log_dir


def bytes_in(folder):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def test_ten_times_the_config_calls_take_about_ten_times_the_disk():
    few, many = log_new_keys("few", 50), log_new_keys("many", 500)
    assert bytes_in(many) < 12 * bytes_in(few)
    config = {"tasks": {f"task{step}": step for step in range(500)}}
    assert read_json(many, "hparams.json") == rllog.read_run(many).hparams == config
    texts = event_values(many, "tensor")
    assert [step for step, _ in texts["_hparams_/config"]] == [*range(10), 500]
    assert b'"task499": 499' in texts["_hparams_/config"][-1][1].string_val[0]


@pytest.mark.parametrize("secret", [{}, {"api_key": "hunter2hunter2"}])
def test_a_config_call_does_no_work_for_the_keys_that_it_leaves_alone(secret, monkeypatch):
    leaves, masked, flatten, mask = [], [], config_history.flatten, Masker.config
    monkeypatch.setattr(
        config_history, "flatten", lambda config: leaves.extend(flat := flatten(config)) or flat
    )
    ledger, history = Ledger(), ConfigHistory()
    before = ledger.complete(calls.hparams({"lr": 1, **secret}, 0.0))
    drafts = [calls.hparams({"tasks": {f"task{step}": step}}, 0.0) for step in range(200)]
    monkeypatch.setattr(Masker, "config", lambda self, x: masked.append(x) or mask(self, x))
    for points, draft in enumerate(drafts, 1):
        after = ledger.complete(draft)
        history = config_history.with_change(history, before._config, after._config, points)
        before = after
    assert len(history.former) == 200
    assert max(len(leaves), len(masked)) <= 3 * 200


def test_configs_between_two_flushes_are_stored_in_two_writes(monkeypatch):
    writes, add = [], Store.add_config
    monkeypatch.setattr(Store, "add_config", lambda *given: writes.append(1) or add(*given))
    with CSVLogger("run", "logs") as logger:
        logger.log_scalar("return", 1.0)
        logger.write([Hparams({"epoch": epoch}, 0.0) for epoch in range(100)])
        assert logger.unconfirmed() == 99
        logger.flush()
        assert (logger.unconfirmed(), len(writes)) == (0, 2)
        assert read_json("logs/run", "hparams.json") == {"epoch": 99}


def test_event_files_alone_give_a_config_that_was_written_as_changes():
    logger = TensorboardLogger("run", "logs")
    for step in range(15):
        logger.log_hparams({"epoch": step, "tasks": {f"task{step}": None}})
    logger.log_scalar("return", 1.0)
    stored = rllog.read_run("logs/run")  # As after a kill, since it is still open.
    assert stored.hparams == {"epoch": 14, "tasks": {f"task{step}": None for step in range(15)}}
    assert stored.media() == []
    logger.close()


def test_short_texts_make_no_files():
    with rllog.set_adapter("tensorboard", "run") as run:
        for step in range(1000):
            run.log_text("note", f"episode {step}, won", step)
    assert len(list(run.log_dir.rglob("*"))) < 20
    texts = [item.read_bytes().decode() for item in rllog.read_run(run.log_dir).media()]
    assert texts == [f"episode {step}, won" for step in range(1000)]
