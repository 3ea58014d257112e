import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import python, script

from rllog._run.capture import diff

pytestmark = pytest.mark.skipif(not shutil.which("git"), reason="needs git")
JOB = """
    import rllog
    with rllog.set_adapter("csv", "run", capture="diff") as run:
        import time
        while not [*run.log_dir.glob("attempts/*/diff.patch")]:
            time.sleep(0.02)
        run.log_hparams({"api_key": "from-the-config"})
"""


def git(*arguments):
    identity = "-c", "user.name=a", "-c", "user.email=a@example.com", "-c", "core.autocrlf=false"
    return subprocess.check_output(["git", *identity, *arguments], text=True)


def commit(**files):
    git("init", "-q")
    for name, content in files.items():
        Path(name).write_bytes(content)
    git("add", *files)
    git("commit", "-qm", "First")


def captured(job="script.py"):
    assert not python(script(JOB, job)).stderr
    (path,) = Path("logs/run").glob("attempts/*/diff.patch")
    return path


def test_the_patch_brings_back_staged_and_unstaged_changes_of_the_whole_checkout():
    commit(staged=b"1\n", unstaged=b"1\n", gone=b"gone\n", latin=b"caf\xe9\r\n")
    changes = {"staged": b"2\n", "unstaged": b"3", "new": b"4\n", "latin": b"th\xe9\r\n"}
    for name, content in {**changes, "untracked": b"5\n"}.items():
        Path(name).write_bytes(content)
    git("add", "staged", "new")
    os.remove("gone")
    os.mkdir("source")
    patch = captured("source/train.py")
    assert b"untracked" not in patch.read_bytes()
    git("reset", "-q", "--hard")
    git("apply", "--whitespace=nowarn", patch)
    assert {name: Path(name).read_bytes() for name in changes} == changes
    assert not Path("gone").exists()


def test_git_leaves_the_index_alone_and_runs_none_of_the_users_tools():
    commit(changed=b"1\n", touched=b"1\n")
    tool = f"\"{Path(sys.executable).as_posix()}\" -c \"open('ran', 'w')\""
    settings = {"diff.external": tool, "diff.any.textconv": tool, "color.ui": "always"}
    for key, value in {**settings, "diff.noprefix": "true"}.items():
        git("config", key, value)
    Path(".gitattributes").write_text("* diff=any\n")
    Path("changed").write_bytes(b"2\n")
    os.utime("touched", (0, 0))
    index = Path(".git/index").read_bytes()
    text = captured().read_text()
    assert text.startswith("diff --git a/changed b/changed\n") and text.endswith("-1\n+2\n")
    assert Path(".git/index").read_bytes() == index and not Path("ran").exists()


def test_a_clean_checkout_has_an_empty_patch():
    commit(code=b"1\n")
    assert captured().read_bytes() == b""


def test_secrets_are_masked(monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "from-the-environment")
    commit(config=b"")
    Path("config").write_bytes(b"a from-the-config\nb from-the-environment\npassword: abc\n")
    assert captured().read_text().endswith("+a ***\n+b ***\n+password: ***\n")


def test_large_changes_are_named_and_left_out_and_the_rest_applies():
    names = [f"data{number}" for number in range(8)]
    commit(big=b"", zcode=b"1\n", **dict.fromkeys(names, b""))
    Path("big").write_bytes(b"x" * 3_000_000)
    Path("zcode").write_bytes(b"2\n")
    for name in names:
        Path(name).write_bytes(b"123456789\n" * 20_000)
    patch = captured()
    assert patch.stat().st_size < diff.MAX_BYTES + 1000
    assert patch.read_text().startswith("# rllog: too large, and left out: a/big b/big\n")
    git("reset", "-q", "--hard")
    git("apply", patch)
    assert Path("zcode").read_text() == "2\n"
    assert [bool(Path(name).stat().st_size) for name in names] == 4 * [True] + 4 * [False]


@pytest.mark.parametrize("variable", ["GIT_CEILING_DIRECTORIES", "PATH"])
def test_without_a_checkout_or_without_git_there_is_one_warning(variable):
    source = "import rllog; rllog.set_adapter('csv', 'run', capture='diff').close()"
    result = python(script(source), env={**os.environ, variable: str(Path.cwd().parent)})
    assert result.stderr.count('without capture="diff"') == 1
    assert not [*Path("logs").rglob("diff.patch")]
