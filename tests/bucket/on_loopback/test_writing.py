"""Opening a run in a bucket, what that costs, and what is in the bucket afterwards."""

import os
import random
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from pathlib import Path

import numpy as np
import pytest
import torch
from bucket_helpers import MANIFEST, command, log, ls, manifest, steps, steps_in_events
from helpers import BatchLogger, contents, python, script, wait_until
from s3_server import KEY, SECRET
from servers import TensorBoard

import rllog


def test_a_taken_name_gets_a_number_on_any_machine(logs, machine):
    names = []
    for disk in "abc":
        machine(disk)
        with rllog.set_adapter("csv", "sweep/ppo", log_dir=Path(logs)) as run:
            log(run, 1, len(names) + 1)
            names.append(run.exp_name)
    assert names == ["sweep/ppo", "sweep/ppo_2", "sweep/ppo_3"] == list(ls(logs))
    with pytest.raises(ValueError, match=f"{logs}/sweep/ppo_3"):
        rllog.set_adapter("csv", "sweep/ppo", log_dir=logs, resume=True)
    with pytest.raises(FileNotFoundError, match=f"no run in {logs}/sac"):
        rllog.set_adapter("csv", resume=f"{logs}/sac")
    before = rllog.read_run(f"{logs}/sweep/ppo_2").info["id"]
    with rllog.set_adapter("csv", resume=f"{logs}/sweep/ppo_2") as run:
        run.log_scalar("loss", 3)
    assert steps(f"{logs}/sweep/ppo_2") == [1, 2, 3]
    assert rllog.read_run(f"{logs}/sweep/ppo_2").info["id"] == before


def test_a_failed_start_leaves_the_name_free(logs):
    class Broken(BatchLogger):
        def __init__(self, exp_name, log_dir):
            raise KeyError("broken")

        def write(self, records): ...

    with pytest.raises(KeyError):
        rllog.set_adapter(Broken, "ppo", log_dir=logs)
    with rllog.set_adapter("csv", "ppo", log_dir=logs) as run:
        assert run.exp_name == "ppo"


@pytest.mark.parametrize("name", ["lr=0.1,env=a b+c", "é[1]#%41~*"])
def test_odd_names_are_keys_as_they_are(s3, logs, machine, name):
    with rllog.set_adapter("tensorboard", name, log_dir=logs) as run:
        log(run, 1, 2)
        (run.log_dir / "a b%\n#.dat").write_text("mine")
    machine("second")
    assert list(ls(logs)) == [name] and steps_in_events(s3, f"{logs}/{name}") == [1, 2]
    with rllog.set_adapter("tensorboard", name, log_dir=logs, resume=True) as run:
        assert (run.log_dir / "a b%\n#.dat").read_text() == "mine"


def test_mistakes_are_errors_at_once_and_name_no_credential(logs, monkeypatch):
    with pytest.raises(OSError, match="There is no bucket s3://missing"):
        rllog.set_adapter("csv", "ppo", log_dir="s3://missing/logs")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong-secret")
    with pytest.raises(PermissionError, match=r"refuses these credentials \(Signature") as refusal:
        rllog.set_adapter("csv", "ppo", log_dir=logs)
    assert KEY not in str(refusal.value) and "wrong-secret" not in str(refusal.value)


@pytest.mark.parametrize(
    "name, value", [("AWS_ACCESS_KEY_ID", f"{KEY}\n"), ("AWS_ENDPOINT_URL", "127.0.0.1:9")]
)
def test_a_malformed_setting_is_an_error(logs, monkeypatch, name, value):
    monkeypatch.setenv(name, value)
    with pytest.raises(OSError, match="no space or line break") as refusal:
        rllog.set_adapter("csv", "ppo", log_dir=logs)
    assert KEY not in str(refusal.value)


@pytest.mark.parametrize(
    "scheme, settings, hint",
    [
        ("gs", {}, "GOOGLE_APPLICATION_CREDENTIALS"),
        ("az", {}, "AZURE_STORAGE_ACCOUNT_NAME"),
        ("az", {"AZURE_STORAGE_ACCOUNT_NAME": "madeup"}, "AZURE_STORAGE_ACCOUNT_KEY"),
    ],
)
def test_a_lack_of_credentials_is_called_so(monkeypatch, tmp_path, scheme, settings, hint):
    nobody = "127.0.0.1:9"
    hosts = dict.fromkeys(["GCE_METADATA_HOST", "GCE_METADATA_ROOT", "GCE_METADATA_IP"], nobody)
    urls = ["GOOGLE_BASE_URL", "AZURE_MSI_ENDPOINT", "AZURE_STORAGE_ENDPOINT"]
    for name, value in (hosts | dict.fromkeys(urls, f"http://{nobody}") | settings).items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("HOME", str(tmp_path))
    with pytest.raises(PermissionError, match=f"no usable credentials for {scheme}://box.*{hint}"):
        rllog.set_adapter("csv", "ppo", log_dir=f"{scheme}://box/logs")


def test_an_aws_profile_is_used_and_no_credential_is_stored(s3, logs, monkeypatch, machine):
    Path("keys").write_text(f"[lab]\naws_access_key_id={KEY}\naws_secret_access_key={SECRET}\n")
    with monkeypatch.context() as patch:
        patch.delenv("AWS_ACCESS_KEY_ID")
        patch.delenv("AWS_SECRET_ACCESS_KEY")
        patch.setenv("AWS_SHARED_CREDENTIALS_FILE", os.path.abspath("keys"))
        patch.setenv("AWS_CONFIG_FILE", os.devnull)
        patch.setenv("AWS_PROFILE", "lab")
        with rllog.set_adapter("tensorboard", "ppo", log_dir=logs) as run:
            log(run, 1, 2)
    assert steps(f"{logs}/ppo") == [1, 2]
    stored = [s3.read(f"{logs}/{key}") for key in s3.objects(logs)]
    stored += [*contents(machine("first")).values(), repr(manifest(s3, f"{logs}/ppo")).encode()]
    assert not any(secret.encode() in data for data in stored for secret in (KEY, SECRET))


def test_a_live_run_on_this_machine_is_not_taken_over(logs):
    with rllog.set_adapter("csv", "ppo", log_dir=logs) as run:
        source = f"import rllog; rllog.set_adapter('csv', 'ppo', log_dir={logs!r}, resume=True)"
        assert "held by a live process" in python("-c", source, status=1).stderr
        log(run, 1, 2)
    assert steps(f"{logs}/ppo") == [1, 2]


def test_uploads_are_in_proportion_and_leave_nothing_behind(s3, logs, gateway, machine):
    url, values = f"{logs}/ppo", np.random.default_rng(0).random((100, 200))
    with rllog.set_adapter("tensorboard", "ppo", log_dir=logs) as run:
        for flush, row in enumerate(values):
            run.log_series("loss", row)
            run.log_text("note", str(flush))
            run.flush()
            if flush % 30 == 0:  # A reader keeps up through the merges.
                assert len(steps(url)) == 200 * (flush + 1)
    size = ls(logs, "--columns", "size")["ppo"]["size"]
    assert size < sum(gateway.sizes("PUT")) < 3 * size
    assert max(gateway.sizes("PUT", MANIFEST)) < 5000
    objects = s3.objects(url)
    assert sum(objects.values()) < 1.02 * size
    assert sum("scalars.csv" in key or "tfevents" in key for key in objects) < 60
    machine("second")
    stored = rllog.read_run(url)
    assert stored.scalars("loss").values.tolist() == values.ravel().tolist()
    assert steps_in_events(s3, url) == list(range(values.size))
    assert [int(text.read_bytes()) for text in stored.media()] == list(range(100))


def test_the_bucket_follows_whatever_is_done_to_the_programs_files(logs, machine):
    chance = random.Random(1)
    with rllog.set_adapter("csv", "ppo", log_dir=logs) as run:
        (own := run.log_dir / "own").mkdir()
        for _ in range(12):
            for path in (own / f"{chance.randrange(60)}.txt" for _ in range(25)):
                old = path.read_bytes() if path.exists() else b""
                new = chance.choice([old + b"more", old[: len(old) // 2], old[::-1], None])
                path.unlink(missing_ok=True) if new is None else path.write_bytes(new)
            run.flush()
            copy = rllog.read_run(f"{logs}/ppo")._contents.path / "own"
            assert {p.name: data for p, data in contents(copy).items()} == {
                p.name: data for p, data in contents(own).items()
            }


def train(run, first, last, **options):
    for step in range(first, last + 1):
        run.log_scalar("loss", step, step)
        run.log_image("frame", np.full((4, 4, 3), step, np.uint8), step)
        run.save_model({"weights": torch.full([1000], step)}, step, score=-abs(step - 2), **options)


def saved(url):
    return [one["step"] for one in rllog.read_run(url).info["checkpoints"]]


def test_a_bare_machine_fetches_only_the_checkpoint_that_it_loads(s3, logs, gateway, machine):
    url, model = f"{logs}/ppo", {"weights": torch.zeros(1000)}
    with rllog.set_adapter("tensorboard", "ppo", log_dir=logs) as run:
        train(run, 1, 6, keep=3)
        log(run, 7, 9)
    machine("second")
    assert rllog.training.training_done(url, 6) and not rllog.training.training_done(url, 7)
    assert not rllog.training.training_done(f"{logs}/sac", 1)
    gateway.requests.clear()
    with rllog.set_adapter("tensorboard", "ppo", log_dir=logs, resume=True) as run:
        assert run.load_model(model) == 6 == model["weights"][0]
        train(run, 7, 7, keep=3)
    assert len(gateway.sizes("GET", ".pt")) == 1 == len(gateway.sizes("PUT", ".pt"))
    assert not gateway.sizes("GET", ".png")
    assert saved(url) == [2, 5, 6, 7] and sum(".pt" in key for key in s3.objects(url)) == 4
    assert all(one["bytes"] > 4000 for one in rllog.read_run(url).info["checkpoints"])

    machine("third")
    gateway.requests.clear()
    with rllog.set_adapter("tensorboard", "ppo", log_dir=logs, resume=True) as run:
        assert run.load_model(model, "best", rewind=True) == 2 == model["weights"][0]
    assert not gateway.sizes("PUT", ".pt") + gateway.sizes("PUT", ".png")
    machine("fourth")
    with rllog.set_adapter("tensorboard", "ppo", log_dir=logs, resume=True) as run:
        assert run.load_model(model) == 2
    assert steps(url) == [1, 2] == steps_in_events(s3, url)
    assert [image.step for image in rllog.read_run(url).media()] == [1, 2]
    command("download", url, "here")
    taken_out = sorted(Path("here/abandoned").glob("*/checkpoints/*"))
    assert [torch.load(path)["step"] for path in taken_out] == [5, 6, 7]


def test_files_that_were_cleared_out_of_an_idle_spool_come_back(logs):
    with rllog.set_adapter("csv", "ppo", log_dir=logs) as run:
        train(run, 1, 5, keep=2)
        (run.log_dir / "own.bin").write_text("mine")
    shutil.rmtree(run.log_dir / "checkpoints"), shutil.rmtree(run.log_dir / "media")
    (run.log_dir / "own.bin").unlink()
    with rllog.set_adapter("csv", "ppo", log_dir=logs, resume=True) as run:
        assert run.load_model({"weights": torch.zeros(1000)}) == 5
        assert (run.log_dir / "own.bin").read_text() == "mine"
    assert saved(f"{logs}/ppo") == [2, 4, 5] and len(rllog.read_run(f"{logs}/ppo").media()) == 5


def test_every_commit_has_a_checkpoint_and_its_rows(logs, monkeypatch):
    def train_on():
        for step in count(2):
            log(run, step, step)
            run.save_model({}, step, keep=1)
            if has_seen_enough.wait(0.01):
                return

    monkeypatch.setenv("RLLOG_UPLOAD_SECONDS", "0.01")
    has_seen_enough, seen = threading.Event(), set()
    with rllog.set_adapter("csv", "ppo", log_dir=logs) as run, ThreadPoolExecutor() as pool:
        log(run, 1, 1)
        run.save_model({}, 1, keep=1)
        run.flush()
        training = pool.submit(train_on)
        try:
            while len(seen) < 15 and not training.done():
                stored = rllog.read_run(f"{logs}/ppo")
                seen.add(step := stored.info["checkpoints"][-1]["step"])
                assert stored.scalars("loss").steps[:step].tolist() == list(range(1, step + 1))
        finally:
            has_seen_enough.set()
        training.result()


def test_other_ranks_load_the_checkpoint_wherever_they_are(logs, machine):
    with rllog.set_adapter("csv", "ppo", log_dir=logs, resume=True, rank=0) as run:
        train(run, 1, 2)
        run.flush()
        for disk in ("first", "second"):
            machine(disk)
            with rllog.set_adapter("csv", "ppo", log_dir=logs, resume=True, rank=1) as other:
                assert other.load_model(model := {"weights": torch.zeros(1000)}) == 2
                assert model["weights"][0] == 2
    assert len(rllog.read_run(f"{logs}/ppo").info["attempts"]) == 1


def test_runs_inside_runs_stay_apart(logs, machine):
    with (
        rllog.set_adapter("csv", "ppo", log_dir=logs) as outer,
        rllog.set_adapter("csv", "ppo/probe", log_dir=logs) as inner,
        rllog.set_adapter("csv", "all", log_dir=logs, ranks="all", rank=1) as rank,
    ):
        log(outer, 1, 1), log(inner, 1, 2), log(rank, 1, 3)
    machine("second")
    assert {name: run["step"] for name, run in ls(logs).items()} == {
        "all/rank_1": 3,
        "ppo": 1,
        "ppo/probe": 2,
    }
    with rllog.set_adapter("csv", "ppo", log_dir=logs, resume=True) as outer:
        assert not (outer.log_dir / "probe").exists()
    assert steps(f"{logs}/ppo/probe") == [1, 2]


def test_summary_writers_share_a_url_and_add_to_it(s3, logs, machine, monkeypatch):
    with rllog.SummaryWriter(logs) as one, rllog.SummaryWriter(logs) as other:
        assert one.log_dir == logs
        one.add_scalar("loss", 1, 1), other.add_scalar("other", 1, 1)
        one.add_hparams({"lr": 1}, {"score": 1}), one.add_hparams({"lr": 2}, {"score": 2})
    machine("second")
    with rllog.SummaryWriter(logs) as writer:
        writer.add_scalar("loss", 2, 2)
    assert steps(logs) == [1, 2] == steps_in_events(s3, logs) and steps(logs, "other") == [1]
    machine("third")
    assert rllog.read_run(f"{logs}/trial_2").hparams == {"lr": 2}
    monkeypatch.setenv("WORLD_SIZE", "2"), monkeypatch.setenv("RANK", "1")
    with rllog.SummaryWriter(logs) as writer:
        writer.add_scalar("loss", 3, 3)
    assert list(ls(logs)) == ["logs", "rank_1", "trial_2"] and steps(logs) == [1, 2]


def test_hydra_takes_a_url(logs):
    source = """
        import hydra, rllog

        @hydra.main(version_base=None, config_path=".", config_name="config")
        def main(cfg):
            with rllog.from_config(cfg.logger) as run:
                run.log_scalar("loss", 1, 1)

        main()
    """
    Path("config.yaml").write_text("defaults:\n  - logger: csv\n")
    python(script(source, "app.py"), f"logger.log_dir={logs}")
    assert steps(f"{logs}/app") == [1]


def test_tensorboard_shows_a_rewound_run_and_follows_it(logs, machine):
    def shown():
        return board.scalars("ppo", "loss")

    with rllog.set_adapter("tensorboard", "ppo", log_dir=logs) as run:
        for first in (1, 4, 7):
            log(run, first, first + 2)
            run.flush()
    machine("second")
    with rllog.set_adapter("tensorboard", "ppo", log_dir=logs, resume=True) as run:
        run.rewind(5)
        run.log_scalar("loss", -6, 6)
        run.flush()
        with TensorBoard(logs, "false").start() as board:
            expected = [(1, 1), (2, 2), (3, 3), (4, 4), (5, 5), (6, -6)]
            wait_until(lambda: (6, -6) in shown(), 120)
            assert shown() == expected
            log(run, 7, 7)
            run.flush()
            wait_until(lambda: shown() == [*expected, (7, 7)], 120)
