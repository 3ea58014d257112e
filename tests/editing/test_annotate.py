"""Tags and notes."""

import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from helpers import contents, python

import rllog


def command(*arguments, **keywords):
    return python("-m", "rllog", *arguments, **keywords)


@pytest.fixture(autouse=True)
def runs(fresh_state):
    for name in "abc":
        with rllog.set_adapter("csv", name) as run:
            run.log_scalar("return", 1.0)


def test_tags_and_notes_are_added_and_taken_off():
    before = contents("logs/a")
    rllog.annotate("logs/a", tags=["exclude", "new GPU"], note="bad GPU")
    rllog.annotate("logs/a", tags="best", untag=["exclude", "never there"], note="it was the fan")
    run = rllog.read_run("logs/a")
    assert (run.tags, run.notes) == (["new GPU", "best"], ["bad GPU", "it was the fan"])
    assert (run.info["tags"], run.info["notes"]) == (run.tags, run.notes)
    assert before.items() <= contents("logs/a").items()
    assert rllog.read_run("logs/b").tags == rllog.read_run("logs/b").notes == []


def test_they_outlast_the_job_that_has_the_run_open():
    with rllog.set_adapter("csv", "a", resume=True) as run, ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda tag: rllog.annotate("logs/a", tag), "stuvwxyz"))
        run.log_scalar("return", 2.0)
    assert sorted(rllog.read_run("logs/a").tags) == list("stuvwxyz")


def test_ls_and_show_have_them_and_choose_by_them():
    printed = command("annotate", "logs/a", "logs/b", "--tag", "baseline", "--note", "[b]\x1b[2J")
    assert "tagged baseline; 1 note" in printed.stdout
    rllog.annotate("logs/b", "exclude")

    def chosen(condition):
        listed = json.loads(command("ls", "logs", "--json", "--where", condition).stdout)
        return [(run["name"], run["tags"]) for run in listed]

    assert chosen("tag=excl*,other") == [("b", ["baseline", "exclude"])]
    assert chosen("tag!=exclude") == [("a", ["baseline"]), ("c", [])]
    for arguments in (["ls", "logs"], ["show", "logs/b"]):
        shown = command(*arguments).stdout
        assert "baseline" in shown and "exclude" in shown and r"[b]\x1b[2J" in shown


@pytest.mark.parametrize(
    "arguments",
    [
        *({"tags": tags} for tags in ("a,b", [""], [" a"], ["a\nb"], 3, "x" * 101)),
        *({"tags": "a", "untag": "a"}, {"note": 3}, {"note": "x" * 10_001}),
    ],
)
def test_bad_input_changes_nothing(arguments):
    before = contents("logs")
    with pytest.raises((TypeError, ValueError), match="annotate: "):
        rllog.annotate("logs/a", **arguments)
    assert contents("logs") == before


def test_one_mistyped_run_changes_none():
    result = command("annotate", "logs/a", "logs/d", "--tag", "exclude", status=1)
    assert "does not exist" in result.stderr and rllog.read_run("logs/a").tags == []


@pytest.mark.parametrize("text", ['{"tags": ["exclude"', '{"tags": "exclude"}'])
def test_a_run_whose_tags_cannot_be_read_is_not_taken_for_untagged(text, warned):
    Path("logs/a/rllog-notes.json").write_text(text)
    assert [run.name for run in rllog.read_runs("logs")] == ["b", "c"]
    assert "rllog-notes.json" in warned[0]


def test_another_tools_run_can_be_tagged():
    Path("theirs").mkdir()
    Path("theirs/progress.csv").write_text("step,return\n1,2\n")
    rllog.annotate("theirs", "exclude")
    run = rllog.read_run("theirs")
    assert (run.tags, run.hparams, run.names) == (["exclude"], {}, ["return"])


def test_secrets_are_masked():
    rllog.annotate("logs/a", "api_key=Zx81hunter2", note="with api_key=Zx81hunter2")
    assert "Zx81" not in Path("logs/a/rllog-notes.json").read_text()
