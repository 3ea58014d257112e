"""What the index says of a run's values is what the rows say."""

import math
import shutil

import numpy as np
import pytest

import rllog
from rllog._store.reading import Glance


def expected(values):
    values = np.array(values)
    last_few = values[-min(20, math.ceil(len(values) / 5)) :]
    recent = last_few[np.isfinite(last_few)].mean()
    return pytest.approx([values[-1], np.nanmin(values), np.nanmax(values), recent], nan_ok=True)


def seen(glance, name):
    levels = glance.refresh().stats[name]
    return [levels.last, levels.lowest, levels.highest, levels.recent]


def test_levels_are_the_same_from_the_index_and_from_the_rows():
    values = np.random.default_rng(0).normal(size=30_000).tolist()
    values[0] = values[-1] = math.nan
    values[-5] = math.inf
    with rllog.set_adapter("csv", "run") as run:
        for step, value in enumerate(values):
            run.log_scalar("=a", value, step)
            if step % 7000 == 1:
                run.log_scalar("rare", value, step)
                run.flush()
    assert Glance(run.log_dir)._index.end == (run.log_dir / "scalars.csv").stat().st_size
    for _ in range(2):
        assert seen(Glance(run.log_dir), "=a") == expected(values)
        assert seen(Glance(run.log_dir), "rare") == expected(values[1::7000])
        shutil.rmtree(run.log_dir / ".rllog", ignore_errors=True)
    assert not (run.log_dir / ".rllog").exists()


def test_a_direct_logger_keeps_stats_point_by_point():
    values = [math.nan, 3.0, -math.inf, 1e-7, 2.0]
    with rllog.CSVLogger("run") as logger:
        for value in values:
            logger.log_scalar("é", value)
        kept = logger._folder.store.tally().stats["é"]
    assert [kept.last, kept.lowest, kept.highest, kept.recent] == expected(values)
    assert seen(Glance(logger.log_dir), "é") == expected(values)


def test_a_glance_follows_a_rewind():
    with rllog.set_adapter("csv", "run") as run:
        glance = Glance(run.log_dir)
        for step, value in enumerate([1.0, 2.0, 9.0]):
            run.log_scalar("a", value, step)
        run.flush()
        assert seen(glance, "a") == expected([1, 2, 9])
        run.rewind(1)
        for step, value in enumerate([3.0, 4.0, 0.5], 2):
            run.log_scalar("a", value, step)
        run.flush()
        assert seen(glance, "a") == expected([1, 2, 3, 4, 0.5])


def test_the_step_of_the_best_value_is_the_first_that_had_it():
    random = np.random.default_rng(0)
    logged = {name: random.integers(0, 5000, 20_000).astype(float) for name in ("return", "loss")}
    logged["return"][:300], logged["diverged"] = math.nan, np.full(20_000, math.nan)
    with rllog.set_adapter("csv", "run") as run:
        for part in np.split(np.arange(20_000), [1, 2, 100, 7000]):
            run.log_metrics({name: values[part] for name, values in logged.items()}, 3 * part)
            run.flush()
    best = {"return": 3 * np.nanargmax(logged["return"]), "loss": 3 * logged["loss"].argmin()}
    for _ in range(2):
        metrics = rllog.read_run(run.log_dir).info["metrics"]
        assert {name: metrics[name]["best_step"] for name in logged} == {**best, "diverged": None}
        shutil.rmtree(run.log_dir / ".rllog", ignore_errors=True)
