"""Our CSV read through pandas, and files that other loggers really wrote."""

import argparse
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import rllog
from rllog._reading.formats import clean_store
from rllog._reading.stored_run import read_found

pytestmark = pytest.mark.extra

NAMES = ["a", "nan", "NA", "1", "True", " b", "=c", "'d", 'e,"f"', "g\nh", "é", "#i"]


def everything(run):
    """Bytes, so that NaN equals itself and -0.0 differs from 0.0."""
    return {name: [column.tobytes() for column in run.scalars(name)] for name in run.names}


def read_without_pandas(path):
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, "pandas", None)
        return rllog.read_run(path)


@pytest.mark.filterwarnings("error")
def test_values_are_exact_with_pandas_and_without():
    values = np.random.default_rng(0).integers(0, 2**64, 2000, np.uint64).view(np.float64)
    values = [*values[np.isfinite(values)].tolist(), np.nan, np.inf, -np.inf, -0.0, 5e-324]
    with rllog.set_adapter("csv", "run") as run:
        for number, value in enumerate(values):
            run.log_scalar(NAMES[number % len(NAMES)], value, 2**62 + number)
    assert clean_store.read_clean_table(run.log_dir / "scalars.csv", None) is not None
    stored = rllog.read_run(run.log_dir)
    for number, name in enumerate(NAMES):
        assert (
            stored.scalars(name).values.tobytes()
            == np.array(values[number :: len(NAMES)]).tobytes()
        )
    assert everything(stored) == everything(read_without_pandas(run.log_dir))
    (partial,) = read_found(run.log_dir, iter, names=["=c"])
    assert (partial.names, list(partial._contents.scalars)) == (stored.names, ["=c"])


def test_a_row_that_is_being_written_is_not_taken_for_whole(monkeypatch, warned):
    path, parse = Path("scalars.csv"), clean_store._parse
    path.write_text("step,name,value,wall_time\n" + "1,a,0.5,1700000000.5\n" * 4000)

    def parse_while_the_run_writes(source):
        with open(path, "a") as file:
            file.write("2,a,0.5,170")
        return parse(source)

    monkeypatch.setattr(clean_store, "_parse", parse_while_the_run_writes)
    assert rllog.read_run(".").scalars("a").steps.tolist() == [1] * 4000
    assert "looks cut off" in warned[0]


DAMAGE = [b"", b",", b"\n", b"\r", b'"', b"\0", b" ", b"x", b"\xe9", b".000", b"True", b"_", b"e9"]


@settings(max_examples=150)
@given(st.integers(0, 300), st.integers(0, 30), st.sampled_from(DAMAGE), st.booleans())
def test_pandas_changes_no_result_or_warning_for_a_damaged_table(warned, at, cut, insert, torn):
    cells = (
        '"' + name.replace('"', '""') + '"' if "," in name or "\n" in name else name
        for name in NAMES
    )
    rows = "".join(f"{n + 1},{cell},{n / 7},1.5\n" for n, cell in enumerate(cells)).encode()
    rows = rows[:at] + insert + (b"" if torn else rows[at + cut :])
    Path("scalars.csv").write_bytes(b"step,name,value,wall_time\n" + rows)
    outcomes = []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(clean_store, "_WORTH_PANDAS", 0)
        for read in (rllog.read_run, read_without_pandas):
            warned.clear()
            try:
                outcomes.append((everything(read("scalars.csv")), warned.copy()))
            except ValueError as error:
                outcomes.append(str(error))
    assert outcomes[0] == outcomes[1]


def points(run, name):
    return list(zip(*(column.tolist() for column in run.scalars(name)[:2])))


def test_sb3_with_a_callbacks_dump(warned):
    from stable_baselines3.common.logger import configure

    logger = configure("run", ["csv", "json", "tensorboard"])
    for step in (10, 64, 70, 128):
        logger.record("a", step / 7)
        if step % 64 == 0:
            logger.record("time/total_timesteps", step, exclude="tensorboard")
        logger.dump(step)
    logger.close()
    assert points(rllog.read_run("run"), "a") == [(step, step / 7) for step in (10, 64, 70, 128)]
    assert warned == []


def test_cleanrls_table_from_torch():
    from torch.utils.tensorboard import SummaryWriter

    with SummaryWriter("run") as writer:
        writer.add_text("hyperparameters", "|param|value|\n|-|-|\n|seed|1|\n|cuda|False|")
    assert repr(rllog.read_run("run").hparams) == "{'seed': 1, 'cuda': False}"


def test_numpy_numbers_and_paths_in_lightnings_hparams():
    from lightning.pytorch.loggers import CSVLogger

    logger = CSVLogger("logs")
    logger.log_hyperparams(argparse.Namespace(lr=np.float64(0.1), data=Path("/a/b")))
    logger.log_metrics({"loss": 1.0}, 1)
    logger.finalize("success")
    assert rllog.read_run(logger.log_dir).hparams == {"lr": 0.1, "data": "/a/b"}
