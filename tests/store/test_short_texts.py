"""Texts that stand in their row of media.csv."""

import csv
from pathlib import Path

from helpers import csv_rows
from hypothesis import given
from hypothesis import strategies as st

import rllog
from rllog._store import short_texts
from rllog.records import Text
from rllog.testing import MemoryLogger

RUN = Path("logs/run")
SHORT = [
    *("", " ", "plain", "ends in a space ", "=1+1", "a,b;c|d\t", '"', "two\r\nlines\n", "100%25"),
    *("é 報\u2028\xa0", "\0\ufffd", "../../up", "/", "C:\\x", "x" * 3000, "media/file.txt"),
]
LONG = ["x" * 5000, "\n" * 2000]
TEXTS = [*SHORT, *LONG]


def log_texts(run):
    for step, text in enumerate(TEXTS):
        run.log_text("note", text, step)


def texts_in(folder):
    return [item.read_bytes().decode() for item in rllog.read_run(folder).media("note")]


@given(st.text(st.characters(exclude_categories=["Cs"])), st.booleans())
def test_a_cell_is_one_plain_line_and_gives_its_text_back(text, markdown):
    record = Text("note", 0, 0.0, text, markdown)
    cell = short_texts.to_cell(record)
    assert next(csv.reader([cell])) == cell.splitlines() == [cell.strip()]
    assert short_texts.from_cell(cell) == record.as_file()


def test_only_long_texts_get_files_and_all_read_back(warned):
    with rllog.set_adapter("tensorboard", "run") as run:
        log_texts(run)
        run.experiment.add_text("table", "**bold**", 0)
    assert len(list((RUN / "media").iterdir())) == len(LONG)
    assert csv_rows(RUN, "media.csv")[2]["file"] == "txt:plain"
    assert texts_in(RUN) == TEXTS
    (table,) = rllog.read_run(RUN).media("table/text_summary")
    assert (table.path, table._markdown, warned) == (None, True, [])


def test_a_backend_that_is_added_later_gets_them_from_the_store(warned):
    with rllog.set_adapter("csv", "run") as run:
        log_texts(run)
    with rllog.set_adapter(MemoryLogger, "run", resume=True) as run:
        run.flush()
        (memory,) = (one for one in run.adapters.values() if isinstance(one, MemoryLogger))
    assert (memory.texts["note"], warned) == (list(enumerate(TEXTS)), [])


def test_a_rewind_moves_them_to_abandoned():
    with rllog.set_adapter("tensorboard", "run") as run:
        run.log_text("note", "stays", 0)
        state = run.state_dict()
        run.log_scalar("return", 1.0)
        log_texts(run)
        run.load_state_dict(state)
    assert (texts_in(RUN), texts_in(RUN / "abandoned/rewind")) == (["stays"], TEXTS)


def test_they_survive_a_spreadsheet_and_the_resume_that_restores_the_table():
    with rllog.set_adapter("csv", "run") as run:
        log_texts(run)
    original, rows = (RUN / "media.csv").read_bytes(), csv_rows(RUN, "media.csv")
    with open(RUN / "media.csv", "w", encoding="utf-8-sig", newline="") as file:
        writer = csv.DictWriter(file, rows[0], delimiter=";", quoting=csv.QUOTE_ALL)
        writer.writeheader()
        writer.writerows(rows)
    assert texts_in(RUN) == TEXTS
    rllog.set_adapter("csv", "run", resume=True).close()
    assert (RUN / "media.csv").read_bytes() == original
