"""What needs no server: URLs, their folders, and the installation."""

import os
import sys
from pathlib import Path

import pytest
from helpers import python

import rllog
from rllog._bucket import helper
from rllog._bucket.placeholders import Placeholder, fetched, size_of
from rllog._bucket.places import Area, folder_to_write, local_path, shown, typed_url, url_of


@pytest.fixture(autouse=True)
def spool(tmp_path, monkeypatch):
    monkeypatch.setenv("RLLOG_SPOOL", str(tmp_path / "spool"))


@pytest.mark.parametrize("scheme", ["s3", "gs", "az"])
def test_a_url_and_its_folders_name_each_other(scheme):
    url = f"{scheme}://bucket/a b/lr=0.1"
    assert typed_url(url + "/") == typed_url(Path(url)) == url
    assert url_of(spool := folder_to_write(url)) == shown(local_path(url, Area.COPY)) == url
    assert folder_to_write(f"/elsewhere/rllog-spool/{scheme}.url/bucket/a b/lr=0.1") == spool
    assert url_of("logs/s3/bucket") is None and shown(spool) == str(spool)


def test_a_users_folder_is_no_spool_for_having_such_a_name(monkeypatch):
    with rllog.set_adapter("csv", "ppo", log_dir="rllog-spool/az/chess") as run:
        assert run.log_dir == Path("rllog-spool/az/chess/ppo").absolute()
    monkeypatch.setenv("RLLOG_SPOOL", os.path.abspath("rllog-spool/s3/job"))
    assert url_of(folder_to_write("s3://bucket/logs")) == "s3://bucket/logs"


@pytest.mark.parametrize("url", ["s3://id:hunter2@bucket/x", "az://box/x?sig=hunter2", "gs://"])
def test_a_url_with_a_credential_is_refused_and_not_repeated(url):
    with pytest.raises(ValueError, match="Credentials come from") as refusal:
        rllog.set_adapter("csv", "ppo", log_dir=url)
    assert "hunter2" not in str(refusal.value)


def test_a_url_can_not_lead_out_of_its_folder():
    with pytest.raises(ValueError, match="no bucket follows"):
        rllog.read_run("s3://bucket/../../x")


def test_a_placeholder_in_an_ordinary_folder_is_only_a_file():
    Placeholder("", 10**9, "key", None).write(path := Path("frame.png").absolute())
    assert size_of(fetched(path)) < 100


def test_without_the_extra_the_error_says_how_to_get_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "obstore", None)
    monkeypatch.setattr(helper, "find_spec", lambda name: None)
    for call in (rllog.read_run, rllog.SummaryWriter):
        with pytest.raises(ImportError, match=r'pip install "rllog\[cloud\]"'):
            call("s3://bucket/logs")


def test_a_local_run_has_no_helper_and_no_spool():
    source = """if True:
        import sys, rllog
        rllog.set_adapter("tensorboard", "ppo").close()
        rllog.read_run("logs/ppo")
        from rllog._bucket.helper import _helpers
        assert not _helpers.get() and not {"obstore", "rllog._mirror"} & {*sys.modules}
    """
    python("-c", source)
    assert not Path("spool").exists()
