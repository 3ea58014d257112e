"""The viewer on a shared machine: who is answered, and what is served."""

import io
import os
import socket
import stat
import sys
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np
import psutil
import pytest
from helpers import contents, python, script, wait_until
from PIL import Image
from view.browsers import View
from view.sweeps import write_run

import rllog

pytestmark = pytest.mark.extra

SECRET = "what only the user may read"
TOPICS = ("pulse", "sweep", "curves", "command", "table", "ranking", "story", "gallery", "media")


def write_media(folder, name="run"):
    with rllog.set_adapter("csv", name, log_dir=folder) as run:
        run.log_scalar("return", 1, 1)
        run.log_image("picture", np.random.default_rng(0).random((20, 30, 3)), 1)
        run.log_text("remark", "<b>text</b>", 1)
        run.log_text("essay", "Long enough to get a file. " * 200, 1)
    return run.log_dir


def media_ids(view, run="run"):
    return {one["name"]: one["items"][0]["id"] for one in view.ask("media", run=run)["series"]}


@pytest.fixture(scope="module")
def view(tmp_path_factory):
    folder = write_media(tmp_path_factory.mktemp("logs")).parent
    with View(folder, RLLOG_VIEW_HOSTS="hub.example") as server:
        yield server


def test_it_listens_only_on_loopback(view):
    sockets = psutil.Process(view.process.pid).net_connections()
    assert [one.laddr.ip for one in sockets if one.status == "LISTEN"] == ["127.0.0.1"]


def test_every_answer_needs_the_token(view):
    for token in "", view.token[:-1], view.token + "0", "é":
        assert {view.post(topic, {}, token).status_code for topic in (*TOPICS, "text")} == {403}
    assert view.get(f"api/sweep?token={view.token}").status_code == 403
    answer = view.post("sweep", {})
    assert answer.ok and "Set-Cookie" not in answer.headers
    assert view.token not in " ".join(psutil.Process(view.process.pid).cmdline())


@pytest.mark.parametrize(
    ("host", "status"),
    [
        *((host, 200) for host in ("localhost:9999", "127.0.0.1:1", "[::1]:80", "HUB.example")),
        *((host, 403) for host in ("other.example", "localhost.other.example", "[", "")),
    ],
)
def test_the_host_is_checked_but_not_its_port(view, host, status):
    response = view.get("", Host=host)
    assert response.status_code == status
    assert status == 200 or "RLLOG_VIEW_HOSTS" in response.text


def test_the_page_may_load_only_its_own_files(view):
    for path in "", "static/main.js", "static/bokeh.min.js", "missing":
        headers = view.get(path).headers
        policy = headers["Content-Security-Policy"].split("; ")
        assert {"default-src 'none'", "script-src 'self'", "connect-src 'self'"} <= set(policy)
        assert headers["Referrer-Policy"] == "no-referrer"
        assert headers["X-Content-Type-Options"] == "nosniff"


@pytest.mark.parametrize(
    "path",
    ["static/..%2Fserver.py", "static/%2E%2E", "media/..%2Frun.json", "media/0", "run/run.json"],
)
def test_no_path_reaches_a_file(view, path):
    response = view.get(path)
    assert response.status_code == 404 or response.text == view.get("").text


def test_media_is_served_by_id_and_in_ranges(view):
    ids = media_ids(view)
    whole = view.get(f"media/{ids['picture']}")
    assert whole.headers["Content-Type"] == "image/png"
    assert Image.open(io.BytesIO(whole.content)).size == (30, 20)
    part = view.get(f"media/{ids['picture']}", Range="bytes=10-29")
    assert (part.status_code, part.content) == (206, whole.content[10:30])
    assert view.get(f"media/{ids['picture']}", Range="bytes=999999-").status_code == 416
    assert view.get(f"media/{ids['remark']}").status_code == 404
    assert view.ask("text", id=ids["remark"]) == {"text": "<b>text</b>"}


def test_media_inside_an_event_file_and_a_page_that_poses_as_an_image():
    with rllog.set_adapter("tensorboard", "run", log_dir="whole") as run:
        run.log_video("clip", np.zeros((2, 8, 8, 3)), 1)
    Path("logs/events").mkdir(parents=True)
    (events,) = run.log_dir.glob("*tfevents*")
    events.rename(Path("logs/events", events.name))
    (picture,) = write_media("logs").glob("media/*.png")
    picture.write_text("<script>alert(1)</script>")
    with View("logs") as view:
        clip = view.get(f"media/{media_ids(view, 'events')['clip']}")
        assert clip.headers["Content-Type"] == "image/gif"
        assert view.get(f"media/{media_ids(view)['picture']}").status_code == 404


def test_no_link_is_followed_out_of_the_folder():
    outside = write_media("outside", "secret_run")
    rllog.annotate(outside, note=SECRET)
    Path("secret.txt").write_text(SECRET)
    Path("secret.json").write_text(f'{{"key": "{SECRET}"}}')
    Path("secret.csv").write_text(f"step,{SECRET}\n1,2\n")

    def link(path, target):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.unlink(missing_ok=True)
        path.symlink_to(Path(target).absolute())

    run = write_media("logs")
    link(next(run.glob("media/*.png")), next(outside.glob("media/*.png")))
    link(next(run.glob("media/*.txt")), "secret.txt")
    link(run / "checkpoints", "outside")  # As people do, and it must cost them nothing.
    link(write_run("config") / "hparams.json", "secret.json")
    link(write_run("output") / "attempts/1/output.log", "secret.txt")
    link(Path("logs/table/progress.csv"), "secret.csv")
    link(Path("logs/linked"), outside)
    os.mkfifo(write_run("pipe") / "hparams.json")
    Path("elsewhere").symlink_to("logs")
    with View("elsewhere") as view:
        sweep = view.ask("sweep")
        assert "run" in sweep["runs"] and not {"linked", "config", "pipe"} & set(sweep["runs"])
        assert "linked links out of the folder" in " ".join(sweep["notices"])
        ids = media_ids(view)
        assert view.get(f"media/{ids['picture']}").status_code == 404
        assert "links out of the folder" in view.post("text", {"id": ids["essay"]}).text
        questions = [{"metric": "return", "run": run, "runs": [run]} for run in sweep["runs"]]
        answers = " ".join(view.post(topic, one).text for topic in TOPICS for one in questions)
        assert SECRET not in answers and "secret_run" not in answers
    python("-m", "rllog", "view", "logs", "-o", "out")
    assert not any(SECRET.encode() in content for content in contents("out").values())
    assert list(Path("out").rglob("*.png")) == []


def test_the_browser_is_given_a_private_file_and_not_the_token():
    write_run("run")
    opener = script("import sys, pathlib; pathlib.Path('opened').write_text(sys.argv[1] + '\\n')")
    with View("logs", browser=True, BROWSER=f"{sys.executable} {opener} %s") as view:
        wait_until(lambda: Path("opened").exists() and Path("opened").read_text().endswith("\n"))
        page = Path(urlsplit(Path("opened").read_text().strip()).path)
        assert view.token not in str(page) and view.url in page.read_text()
        assert stat.S_IMODE(page.parent.stat().st_mode) == 0o700
    assert not page.parent.exists()


def test_what_keeps_it_from_starting():
    def refusal(*arguments, start=("-m", "rllog"), **environment):
        environment = {**os.environ, **environment}
        return python(*start, "view", *arguments, status=1, env=environment).stderr

    write_run("run")
    assert "does not exist" in refusal("missing")
    assert "is no condition" in refusal("logs", "--where", "lr")
    assert "at least 16" in refusal("logs", RLLOG_VIEW_TOKEN="short")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "Choose another --port" in refusal("logs", "--port", taken.getsockname()[1])
    without = "import sys; sys.modules['bokeh'] = None; from rllog.cli import main; main()"
    assert 'pip install "rllog[view]"' in refusal("logs", start=("-c", without))


def test_a_snapshot_replaces_only_a_snapshot():
    write_media("logs")
    Path("thesis").mkdir()
    Path("thesis/index.html").write_text("mine")
    refused = python("-m", "rllog", "view", "logs", "-o", "thesis", status=1)
    assert "no snapshot" in refused.stderr and contents("thesis") == {
        Path("thesis/index.html"): b"mine"
    }
    python("-m", "rllog", "view", "logs", "-o", "out")
    Path("out/notes.txt").write_text("mine")
    before = contents("out")
    python("-m", "rllog", "view", "logs", "-o", "out", "--by", "missing", status=1)
    assert contents("out") == before
    python("-m", "rllog", "view", "logs", "-o", "out")
    assert Path("out/notes.txt").read_text() == "mine" and len(contents("out")) == len(before)


def test_a_snapshot_holds_only_what_its_page_shows():
    for name in ("kept", "unchosen"):
        write_run(name, {"private_path": "/home/somebody", "kind": name, f"only_{name}": 1})
    Path("logs/kept/attempts/1/output.log").write_text(SECRET)
    (write_run("unchosen_and_broken") / "rllog-notes.json").write_text("{")
    token = {**os.environ, "RLLOG_VIEW_TOKEN": "t0ken" * 4}
    python("-m", "rllog", "view", "logs", "-o", "out", "--where", "kind=kept", env=token)
    everything = b"".join(contents("out").values()).decode(errors="replace")
    assert '"kept"' in everything
    hidden = SECRET, "/home/somebody", "unchosen", "t0ken", os.getcwd()
    assert [text for text in hidden if text in everything] == []
