"""Readers and commands on URLs."""

import gzip
import json
import re
import shlex
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
from bucket_helpers import MANIFEST, command, log, ls, manifest, steps, steps_in_events
from helpers import ROOT, Batches, contents, csv_scalars, python, script
from s3_server import BUCKET
from tensorboardX import SummaryWriter

import rllog


def trained(logs, name="ppo", last=4, adapter="tensorboard", **config):
    with rllog.set_adapter(adapter, name, log_dir=logs, total_steps=10) as run:
        run.log_hparams({"algo": "ppo", **config})
        for step in range(1, last + 1):
            run.log_scalar("loss", step, step)
            run.log_image("frame", np.full((4, 4, 3), step, np.uint8), step)
            run.save_model({"weights": torch.full([1000], step)}, step)
    return f"{logs}/{name}"


def test_ls_reads_one_small_object_for_each_run(s3, logs, gateway, machine):
    trained(logs, "seed0")
    copied = s3.read(f"{logs}/seed0/{MANIFEST}")
    for seed in range(1, 100):  # With nothing but its manifest, nothing else can be read.
        s3.write(f"{logs}/seed{seed}/{MANIFEST}", copied)
    machine("second")
    gateway.requests.clear()
    assert [run["step"] for run in ls(logs).values()] == [4] * 100
    assert gateway.sizes("GET") == [len(copied)] * 100 and len(copied) < 3000


def test_ls_says_what_it_would_of_the_folder(logs, machine):
    with rllog.set_adapter("tensorboard", "ppo", log_dir=logs, total_steps=500) as run:
        run.log_hparams({"lr": 0.1, "net": {"width": 3}})
        run.log_series("return", np.random.default_rng(0).random(200))
        run.log_scalar("loss", float("nan"))
    flags = "--columns", "return:recent,return:best,loss"
    (local,) = ls(run.log_dir.parent, *flags).values()
    machine("second")
    assert ls(logs, *flags)["ppo"] | {"age": 0} == local | {"path": f"{logs}/ppo", "age": 0}


def test_a_far_reader_tells_running_from_quiet_and_killed(logs, machine, monkeypatch):
    def states():
        (listed,) = ls(logs).values()
        assert rllog.read_run(f"{logs}/ppo").status == listed["status"]
        return listed["status"], listed["quiet"]

    now = time.time
    with rllog.set_adapter("csv", "ppo", log_dir=logs) as run:
        log(run, 1, 3)
        run.flush()
        machine("second")
        with monkeypatch.context() as patch:
            patch.setattr(time, "time", lambda: now() + 900)  # The next upload is not yet due.
            assert states() == ("running", False)
            patch.setattr(time, "time", lambda: now() + 5000)
            assert states() == ("killed", False)
    assert states() == ("finished", False)
    with monkeypatch.context() as patch:
        patch.setattr("rllog._store.attempts._now", lambda: "2020-01-01T00:00:00.000+00:00")
        with rllog.set_adapter("csv", "hung", log_dir=f"{logs}2") as run:
            run.flush()
            assert ls(f"{logs}2")["hung"]["quiet"]


def test_a_reader_fetches_what_is_new_and_media_when_asked(logs, gateway, machine):
    url = f"{logs}/ppo"
    with rllog.set_adapter("tensorboard", "ppo", log_dir=logs) as run:
        log(run, 1, 3000)
        run.log_text("note", "hello")
        run.flush()
        (note,) = rllog.read_run(url).media()
        assert not gateway.sizes("GET", "tfevents") + gateway.sizes("GET", "media-note")
        assert note.path is None and note.read_bytes() == b"hello"
        log(run, 3001, 3002)
        run.flush()
        gateway.requests.clear()
        assert steps(url) == list(range(1, 3003)) and sum(gateway.sizes("GET", "scalars")) < 200
        gateway.requests.clear()
        assert rllog.read_run(url).path == url and not gateway.sizes("GET")
        run.rewind(10)
        run.flush()
        assert steps(url) == list(range(1, 11))


def test_a_reader_whose_objects_go_starts_again(logs, gateway):
    with rllog.set_adapter("csv", "ppo", log_dir=logs) as run:
        log(run, 1, 5)
        run.flush()

        def move_on(request):
            if request.method == "GET" and "scalars" in request.path and not run._is_closed:
                run.rewind(2)
                run.close()

        gateway.fault = move_on
        assert steps(f"{logs}/ppo") == [1, 2]


def test_every_command_takes_a_url(logs, machine):
    urls = [trained(logs, f"seed{seed}", seed=seed) for seed in range(2)]
    machine("second")
    told = command("show", urls[0])
    assert "4 checkpoints" in told and "up to date: tensorboard" in told
    assert "seed" in command("show", *urls)
    assert "2 runs" in command("plot", logs, "loss") and "4" in command("table", logs, "loss")
    command("export", logs, "--where", "seed=1", "-o", "seed1.csv")
    assert len(Path("seed1.csv").read_text().splitlines()) == 5
    command("replay", urls[0], "--to", "csv", "--log-dir", f"{logs}-again")
    assert len(rllog.read_run(f"{logs}-again/seed0").media()) == 4
    assert [run.path for run in rllog.read_runs(logs)] == urls
    assert rllog.read_run(urls[0]).info["checkpoints"][0]["path"].startswith(urls[0])
    rllog.compare(logs, "loss")
    assert "4" in command("rank", logs, "loss")
    with pytest.raises(ValueError, match="where a local folder is needed"):
        command("table", logs, "loss", "-o", f"{logs}/table.md")
    with pytest.raises(FileNotFoundError, match=f"^{logs}/sac does not exist"):
        rllog.read_run(f"{logs}/sac")
    with pytest.raises(FileNotFoundError, match=f"^There is no run in {logs}. Use read_runs"):
        rllog.read_run(logs)


def test_the_viewer_shows_a_bucket_without_its_checkpoints(logs, gateway):
    trained(logs)
    command("view", logs, "-o", "snapshot")
    page = b"".join(contents("snapshot").values())
    assert b"loss" in page and b"rllog-copies" not in page and b"rllog: in a bucket" not in page
    assert not gateway.sizes("GET", ".pt") + gateway.sizes("GET", "tfevents")


def test_other_tools_files_and_copied_folders_are_read(s3, logs, gateway):
    def upload(folder):
        for path, data in contents(folder).items():
            s3.write(f"{logs}/{path.as_posix()}", data)

    with SummaryWriter("theirs") as writer:
        for step in range(100):
            writer.add_scalar("loss", step, step)
    Path("theirs/model.pt").write_text("large")
    trained("copied")
    upload("theirs"), upload("copied")
    s3.write(f"{logs}/sb3/progress.csv", b"time/total_timesteps,loss\n1,0.5\n2,0.25\n")
    assert {run.name: len(run.scalars("loss").steps) for run in rllog.read_runs(logs)} == {
        "copied/ppo": 4,
        "sb3": 2,
        "theirs": 100,
    }
    assert not gateway.sizes("GET", ".pt") + gateway.sizes("GET", ".png")
    assert steps(f"{logs}/sb3/progress.csv") == [1, 2]
    with pytest.raises(FileExistsError, match="rllog fork"):
        rllog.set_adapter("csv", resume=f"{logs}/copied/ppo")
    assert steps(rllog.fork(f"{logs}/copied/ppo", f"{logs}-forked", 3)) == [1, 2, 3]

    (events,) = Path("theirs").glob("*tfevents*")
    s3.write(f"{logs}/{events}", events.read_bytes() + events.read_bytes()[-43:])
    s3.client.delete_object(Bucket=BUCKET, Key=f"{logs}/sb3/progress.csv".split("/", 3)[3])
    gateway.requests.clear()
    assert list(ls(logs)) == ["copied/ppo", "theirs"] and sum(gateway.sizes("GET")) < 1200


def test_a_manifest_that_can_not_be_trusted_leaves_its_run_out(s3, logs, warned, tmp_path):
    good = manifest(s3, trained(logs, last=1))
    outside = {"../../../../../../outside": good["files"]["run.json"]}
    for name, change in {"newer": {"format": 2}, "evil": {"files": outside}}.items():
        s3.write(f"{logs}/{name}/{MANIFEST}", gzip.compress(json.dumps(good | change).encode()))
    assert [run.name for run in rllog.read_runs(logs)] == ["ppo"] and len(warned) == 2
    assert not list(tmp_path.glob("**/outside"))
    with pytest.raises(ValueError, match="Upgrade rllog"):
        rllog.set_adapter("csv", resume=f"{logs}/newer")


def test_a_damaged_object_is_an_error(s3, logs):
    url = trained(logs, last=1)
    key = max(key for key in s3.objects(url) if "scalars.csv" in key)
    s3.write(f"{url}/{key}", s3.read(f"{url}/{key}").replace(b"1", b"2"))
    with pytest.raises(ValueError, match="is damaged"):
        rllog.read_run(url)


def test_several_machines_amend_and_annotate_beside_a_live_job(s3, logs, tmp_path):
    source = """
        import os, sys, rllog

        url, name = sys.argv[1:]
        os.environ["RLLOG_SPOOL"] = name
        with rllog.amend(url) as log:
            for step in range(6):
                log.log_scalar(name, step, step)
                rllog.annotate(url, f"{name}{step}")
    """
    url, program = f"{logs}/ppo", script(source)
    with rllog.set_adapter("tensorboard", "ppo", log_dir=logs) as run:
        log(run, 1, 2)
        run.save_model({"weights": torch.ones(3)}, 2)
        run.flush()
        with ThreadPoolExecutor() as pool:
            list(pool.map(lambda name: python(program, url, name), "ab"))
        with rllog.amend(run.log_dir) as more:
            assert more.load_model(model := {"weights": torch.zeros(3)}) == 2
            more.log_text("verdict", "good", 2)
            more.log_scalar("loss", 9)
        assert "edits" not in manifest(s3, url) and model["weights"][0] == 1
    stored = rllog.read_run(url)
    assert steps(url, "a") == steps(url, "b") == list(range(6)) and len(stored.tags) == 12
    assert steps_in_events(s3, f"{url}/amendments", "a") == list(range(6))
    assert steps(url) == [1, 2, 2] and stored.media("verdict")[0].read_bytes() == b"good"
    assert command("annotate", url, "--note", "fine").startswith(f"{url}: tagged ")
    assert (ls(logs)["ppo"]["metrics"]["b"], ls(logs)["ppo"]["notes"]) == (5, ["fine"])


def test_a_fork_goes_from_and_to_a_bucket(s3, logs, gateway, machine):
    url = trained(logs)
    with rllog.amend(url) as more:
        more.log_scalar("test", 1, 1)
    machine("second")
    assert f"resume='{logs}/tuned'" in command("fork", url, f"{logs}/tuned", "--step", 2)
    assert len(gateway.sizes("GET", ".pt")) == 1
    with pytest.raises(FileExistsError):
        rllog.fork(url, f"{logs}/tuned")
    assert len(csv_scalars(rllog.fork(url, "local"))["loss"]) == 4
    assert ls(logs)["tuned"]["status"] == "forked"
    machine("third")
    with rllog.set_adapter("tensorboard", "tuned", log_dir=logs, resume=True) as run:
        assert run.load_model({"weights": torch.zeros(1000)}) == 2
        log(run, 3, 3)
    fork = rllog.read_run(f"{logs}/tuned")
    assert steps(fork.path) == [1, 2, 3] == steps_in_events(s3, fork.path)
    assert fork.info["parent"]["path"] == url and steps(fork.path, "test") == [1]
    assert [image.read_bytes()[1:4] for image in fork.media()] == [b"PNG"] * 2


def test_a_fork_of_a_spool_has_what_that_could_not_upload(logs, machine, warned):
    with rllog.set_adapter("csv", "ppo", log_dir=logs) as outrun:
        outrun.flush()
        machine("second")
        rllog.set_adapter("csv", "ppo", log_dir=logs, resume=True).close()
        log(outrun, 1, 2)
        outrun.save_model({}, 2)
    assert steps(rllog.fork(outrun.log_dir, "rescued")) == [1, 2] and not steps(f"{logs}/ppo")


def test_prune_frees_a_bucket_without_fetching_what_it_deletes(s3, logs, gateway, machine):
    url = trained(logs)
    with rllog.set_adapter("tensorboard", "ppo", log_dir=logs, resume=True) as run:
        run.rewind(3)
        run.flush()
        machine("second")
        assert "left alone, as it is open" in command("prune", logs, "--yes")
    before = s3.objects(url)
    assert "would free" in command("prune", logs, "--media") and s3.objects(url) == before
    assert "2 checkpoints" in command("prune", logs, "--media", "--yes")
    assert [key for key in s3.objects(url) if ".png" in key or ".pt" in key] == [
        key for key in before if "0003.pt" in key
    ]
    assert not gateway.sizes("GET", ".pt") + gateway.sizes("GET", ".png")
    machine("first")  # Its spool still has those files, and must not bring them back.
    with rllog.set_adapter("tensorboard", "ppo", log_dir=logs, resume=True) as run:
        assert run.load_model({"weights": torch.zeros(1000)}) == 3
    assert sum(".png" in key or ".pt" in key for key in s3.objects(url)) == 1
    assert steps(url) == [1, 2, 3] and not rllog.read_run(url).media()


def test_sync_sends_a_run_once_from_whichever_machine(s3, logs, machine):
    made = []

    class Tracker(Batches):
        def __init__(self, exp_name, log_dir):
            super().__init__(exp_name, log_dir)
            made.append(self)

    rllog.register_adapter("tracker", Tracker)
    url = trained(logs, adapter="csv")
    for disk, news in [("second", "sent 9 records"), ("third", "is up to date")]:
        machine(disk)
        assert news in command("sync", logs, "--to", "tracker")
    assert [len(one.points["loss"]) + len(one.others) for one in made if one.points] == [8]
    command("sync", url, "--to", "tensorboard")
    assert steps_in_events(s3, url) == [1, 2, 3, 4]


def test_the_manuals_examples_run(s3):
    s3.client.create_bucket(Bucket="my-bucket")
    page = (ROOT / "docs/buckets.md").read_text()
    blocks = re.findall(r"^```(python|sh)\n(.*?)^```", page, re.MULTILINE | re.DOTALL)
    exec("".join(text for language, text in blocks if language == "python"), {})
    lines = "".join(text for language, text in blocks if language == "sh").splitlines()
    commands = [shlex.split(line, comments=True) for line in lines if line.startswith("rllog ")]
    assert commands and all(command(*words[1:]) for words in commands)


def test_a_bucket_of_0_3_opens_whole_and_resumes(s3, logs):
    released, url = ROOT / "tests/released_0_3/bucket", f"{logs}/ppo"
    for path in filter(Path.is_file, released.rglob("*")):
        s3.write(f"{url}/{path.relative_to(released)}", path.read_bytes())
    assert ls(logs)["ppo"]["metrics"] == {"loss": 6, "test": 21}
    stored = rllog.read_run(url)
    assert (stored.status, stored.hparams, stored.tags) == ("finished", {"lr": 0.1}, ["baseline"])
    assert steps(url) == [*range(1, 7)] and stored.media()[0].read_bytes()[1:4] == b"PNG"
    with rllog.set_adapter("tensorboard", "ppo", log_dir=logs, resume=True) as run:
        assert run.load_model(model := {"weights": torch.zeros(2)}) == 4
        log(run, 5, 5)
    assert model["weights"].tolist() == [4, 4]
    assert steps(url) == steps_in_events(s3, url) == [*range(1, 6)]
