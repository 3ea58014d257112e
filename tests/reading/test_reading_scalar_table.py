"""NumPy's quick reading of scalars.csv gives what the careful reading row by row does."""

from pathlib import Path

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import rllog
from rllog._reading import cache
from rllog._reading.formats import scalar_rows, store
from rllog._reading.stored_run import read_found

NAMES = ["a", "nan", "NA", "1", "True", " b", "=c", "'d", 'e,"f"', "g\nh", "é", "#i"]


def everything(run):
    """Bytes, so that NaN equals itself and -0.0 differs from 0.0."""
    return {name: [column.tobytes() for column in run.scalars(name)] for name in run.names}


def read_row_by_row(path):
    def refuse(*_):
        raise ValueError

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(store, "read_intact", refuse)
        return rllog.read_run(path)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("block", [90, 1000, cache.BLOCK_BYTES])
def test_values_are_exact_wherever_a_block_ends(monkeypatch, block):
    monkeypatch.setattr(cache, "BLOCK_BYTES", block)
    values = np.random.default_rng(0).integers(0, 2**64, 2000, np.uint64).view(np.float64)
    values = [*values[np.isfinite(values)].tolist(), np.nan, np.inf, -np.inf, -0.0, 5e-324]
    with rllog.set_adapter("csv", "run") as run:
        for number, value in enumerate(values):
            run.log_scalar(NAMES[number % len(NAMES)], value, 2**62 + number)
    path = run.log_dir / "scalars.csv"
    assert store.read_intact(path, path, None, print).names() == set(NAMES)
    stored = rllog.read_run(run.log_dir)
    for number, name in enumerate(NAMES):
        assert (
            stored.scalars(name).values.tobytes()
            == np.array(values[number :: len(NAMES)]).tobytes()
        )
    assert everything(stored) == everything(read_row_by_row(run.log_dir))
    (partial,) = read_found(run.log_dir, iter, names=["=c"])
    assert (partial.names, list(partial._contents.scalars)) == (stored.names, ["=c"])


def test_a_row_that_is_being_written_is_not_taken_for_whole(monkeypatch, warned):
    path, parse = Path("scalars.csv"), scalar_rows._parse
    path.write_bytes(b"step,name,value,wall_time\n" + b"1,a,0.5,1700000000.5\n" * 4000)

    def add_while_the_run_writes(*arguments):
        with open(path, "a") as file:
            file.write("2,a,0.5,170")
        return parse(*arguments)

    monkeypatch.setattr(scalar_rows, "_parse", add_while_the_run_writes)
    assert rllog.read_run(".").scalars("a").steps.tolist() == [1] * 4000
    assert warned == []


def test_a_torn_last_row_leaves_the_rest_to_numpy(monkeypatch, warned):
    monkeypatch.delattr(store.resaved, "chunks")
    path, start = Path("t.csv"), "step,name,value,wall_time\n1,a,0.5,1700000000.5\n"
    for tail, steps in (("2,a,0.", [1]), ('2,"a,b', [1]), ("2,a,0.5,1700000001.5", [1, 2])):
        path.write_text(start + tail, newline="")
        assert rllog.read_run(path).scalars("a").steps.tolist() == steps
    assert len(warned) == 2


@pytest.mark.parametrize("delimiter", [",", ";"])
def test_a_name_that_looks_like_a_number_says_nothing_of_decimal_commas(delimiter, warned):
    rows = ["Step|Name|Value|Wall time", '1|"1,5"|1.234|1700000000.5']
    Path("scalars.csv").write_text("".join(row.replace("|", delimiter) + "\n" for row in rows))
    assert (rllog.read_run(".").scalars("1,5").values.tolist(), warned) == ([1.234], [])


@pytest.mark.parametrize("name", ["a", '"a;b"', '"a,b"'])
def test_a_stray_quote_costs_only_its_row(name, warned):
    rows = [f"{step},{name},0.5,1.5\n" for step in range(6)]
    rows.insert(2, '2,"return, me\n')
    Path("scalars.csv").write_text("step,name,value,wall_time\n" + "".join(rows), newline="")
    run = rllog.read_run(".")
    assert [run.scalars(one).steps.tolist() for one in run.names] == [[*range(6)]]
    assert "left out 1 damaged row" in warned[0]


DAMAGE = [b"", b",", b"\n", b"\r", b'"', b"\0", b" ", b"x", b"\xe9", b".000", b"True", b"_", b"e9"]


@settings(max_examples=150)
@example(1, 0, b".000", False)
@example(1, 0, b".5", False)
@given(st.integers(0, 300), st.integers(0, 30), st.sampled_from(DAMAGE), st.booleans())
def test_numpy_changes_no_result_or_warning_for_a_damaged_table(warned, at, cut, insert, torn):
    cells = (
        '"' + name.replace('"', '""') + '"' if "," in name or "\n" in name else name
        for name in NAMES
    )
    rows = "".join(f"{n + 1},{cell},{n / 7},1.5\n" for n, cell in enumerate(cells)).encode()
    rows = rows[:at] + insert + (b"" if torn else rows[at + cut :])
    Path("scalars.csv").write_bytes(b"step,name,value,wall_time\n" + rows)
    outcomes = []
    for read in (rllog.read_run, read_row_by_row):
        warned.clear()
        try:
            outcomes.append((everything(read("scalars.csv")), warned.copy()))
        except ValueError as error:
            outcomes.append(str(error))
    assert outcomes[0] == outcomes[1]
