"""A resume sees the rows that a reader sees, and a reader sees a state that the run had."""

import csv
import os
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import contents

import rllog
from rllog._reading import cache
from rllog._store import resaved, rewind
from rllog._store.store import Store
from rllog._store.tables import TABLES, Table

FOLDER = Path("logs/run")
SCALARS = FOLDER / "scalars.csv"


def resume():
    return rllog.set_adapter("csv", "run", resume=True)


@pytest.fixture(autouse=True)
def stored(fresh_state):
    with resume() as run:
        for step in range(1, 5):
            run.log_metrics({"a": step / 8, "=b,é": -1e-7 * step}, step)
            run.log_histogram("h", [0.5, step], step, bins=2)
            run.log_text("t", f"note {step}", step)
            run.log_image("i", np.full((2, 2, 3), step, np.uint8), step)


def everything(up_to=np.inf):
    run = rllog.read_run(FOLDER)
    found = [(n, *point) for n in run.names for point in zip(*map(list, run.scalars(n)))]
    found += [(one.name, one.step, one.sum, one.edges) for one in run.histograms()]
    found += [(one.name, one.step, one.read_bytes()) for one in run.media()]
    return [record for record in found if record[1] <= up_to]


def save_again(edit=list, encoding="utf-8", **dialect):
    for table in TABLES:
        with open(FOLDER / table.file, newline="", encoding="utf-8") as file:
            rows = list(csv.reader(file))
        with open(FOLDER / table.file, "w", newline="", encoding=encoding) as file:
            csv.writer(file, **{"lineterminator": "\n", **dialect}).writerows(map(edit, rows))


def decimal_commas(row):
    return [cell.replace(".", ",") if re.fullmatch(r"[-\d.e]+", cell) else cell for cell in row]


SAVED_AGAIN = {
    "steps as floats": {"edit": lambda row: [re.sub(r"^\d+$", r"\g<0>.0", row[0]), *row[1:]]},
    "quoted decimal commas": {"edit": decimal_commas},
    "semicolons": {"edit": decimal_commas, "delimiter": ";"},
    "BOM and CRLF": {"encoding": "utf-8-sig", "lineterminator": "\r\n"},
    "UTF-16 tabs": {"encoding": "utf-16", "delimiter": "\t"},
    "an index and another order": {"edit": lambda row: ["", *row[::-1]]},
}


@pytest.mark.parametrize("how", SAVED_AGAIN)
def test_a_table_that_was_saved_again_is_resumed_and_its_original_kept(how):
    expected = everything(up_to=2)
    save_again(**SAVED_AGAIN[how])
    before = contents(FOLDER)
    Store(FOLDER).check()
    assert contents(FOLDER) == before
    originals = {(FOLDER / table.file).read_bytes() for table in TABLES}
    with resume() as run:
        run.rewind(2)
        run.log_scalar("a", 9.0)
    assert everything(up_to=2) == expected
    assert rllog.read_run(FOLDER).scalars("a").steps.tolist() == [1, 2, 3]
    assert {path.read_bytes() for path in FOLDER.glob("abandoned/original-*")} == originals


def test_a_damaged_row_keeps_its_place_so_that_a_state_still_fits(warned):
    with resume() as run:
        state = run.state_dict()
        run.log_scalar("a", 5.0, 5)
    SCALARS.write_bytes(SCALARS.read_bytes().replace(b"2,a,0.25", b'2,"stray\n2,a,#REF!'))
    for _ in range(2):
        with resume() as run:
            run.load_state_dict(state)
        assert rllog.read_run(FOLDER).scalars("a").steps.tolist() == [1, 3, 4]
    assert len(list(FOLDER.glob("abandoned/original-*"))) == 1


@pytest.mark.parametrize("table", TABLES, ids=lambda table: table.file)
@pytest.mark.parametrize("rows_left", [0, 2])
def test_a_table_that_starts_with_zeros_is_resumed(table, rows_left):
    path = FOLDER / table.file
    lines = path.read_bytes().splitlines(keepends=True)
    left = b"".join([b"\n", *lines[-rows_left:]]) if rows_left else b""
    path.write_bytes(bytes(path.stat().st_size - len(left)) + left)
    expected = everything()
    resume().close()
    assert (path.read_bytes(), everything()) == (table.header + left[1:], expected)


def test_a_last_row_that_an_editor_left_without_a_line_break_stays(warned):
    expected = everything()
    for table in TABLES:
        os.truncate(path := FOLDER / table.file, path.stat().st_size - 1)
    assert everything() == expected
    resume().close()
    assert (everything(), warned, (FOLDER / "abandoned").exists()) == (expected, [], False)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"step,name,value,wall_time\n1,r\xe9compense,1,1\n", "not UTF-8"),
        (b'step,name,value,wall_time\n"1,000",a,1,1\n', "has separators"),
        (b"episode,return\n1,2\n", "Expected the columns"),
        (b"mine", "lacks the columns"),
    ],
)
def test_check_raises_what_open_would_and_neither_changes_a_table(data, message):
    save_again(delimiter=";")
    SCALARS.write_bytes(data)
    before = contents(FOLDER)
    with pytest.raises(ValueError, match=message):
        Store(FOLDER).check()
    assert contents(FOLDER) == before
    with pytest.raises(ValueError, match=message):
        Store(FOLDER).open()
    assert [(FOLDER / table.file).read_bytes()[4:5] for table in TABLES[1:]] == [b";", b";"]
    assert SCALARS.read_bytes() == data


class Kill(BaseException):
    pass


@pytest.mark.parametrize("survived", range(6))
def test_a_kill_before_any_rename_loses_nothing(survived, monkeypatch):
    expected, renames, rename = everything(), [], os.replace
    save_again(delimiter=";")

    def rename_until_killed(*paths):
        if len(renames) == survived:
            raise Kill
        renames.append(rename(*paths))

    with monkeypatch.context() as patch, pytest.raises(Kill):
        patch.setattr(os, "replace", rename_until_killed)
        Store(FOLDER).open()
    assert everything() == expected
    resume().close()
    assert (everything(), SCALARS.read_bytes()[:5]) == (expected, b"step,")


def test_an_intact_table_is_scanned_once_and_never_parsed_again(monkeypatch):
    scanned, rows = [], Table.rows
    monkeypatch.delattr(resaved, "chunks")
    monkeypatch.setattr(
        Table, "rows", lambda table, *rest: scanned.append(table) or rows(table, *rest)
    )
    (store := Store(FOLDER)).check()
    store.open()
    assert (scanned.count(TABLES[0]), store.last_step(("scalar", "a"))) == (1, 4)


def test_a_reader_that_a_rewind_overtakes_reads_again(monkeypatch, warned):
    add_block = cache.Block.add_to

    def rewind_in_between(*arguments):
        add_block(*arguments)
        if not (FOLDER / "abandoned").exists():
            with resume() as run:
                run.rewind(0)
                run.log_series("a", [7.0] * 20)

    monkeypatch.setattr(cache.Block, "add_to", rewind_in_between)
    monkeypatch.setattr(cache, "BLOCK_BYTES", 100)
    run = rllog.read_run(FOLDER)
    assert (run.names, run.scalars("a").values.tolist(), run.media()) == (["a"], [7] * 20, [])
    assert warned == []


@pytest.fixture
def half_cut(monkeypatch):
    """A rewind to step 2 that was killed after it had cut scalars.csv, and before its kept rows."""
    with resume() as run:
        run.log_scalar("late", 1.0, 1)
    expected = everything(up_to=2)

    def kill(*_):
        raise Kill

    (store := Store(FOLDER)).open()
    with monkeypatch.context() as patch, pytest.raises(Kill):
        patch.setattr(shutil, "copyfileobj", kill)
        store.rewind(rewind.RewindPlan(step=2))
    assert b"late" not in SCALARS.read_bytes()
    return expected


def test_a_half_cut_store_reads_as_the_resume_will_leave_it(half_cut):
    before = contents(FOLDER)
    assert (everything(), contents(FOLDER)) == (half_cut, before)
    resume().close()
    assert everything() == half_cut


def test_a_cut_is_not_finished_in_a_table_that_was_saved_since(half_cut):
    save_again(delimiter=";")
    for call in (Store(FOLDER).check, Store(FOLDER).open):
        with pytest.raises(ValueError, match="in the middle of a rewind"):
            call()


def test_media_whose_files_were_deleted_are_said_to_be_gone(warned):
    shutil.rmtree(FOLDER / "media")
    assert rllog.read_run(FOLDER).media("i") == []
    assert "left out 4 media records, as the files are gone" in warned[0]
    rllog.set_adapter("tensorboard", "run", resume=True).close()
    assert any(re.search(r"its file, .*, is gone", message) for message in warned)
