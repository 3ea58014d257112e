"""The comet adapter, read back from the archives that the client writes offline."""

import json
import os
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
from helpers import python, script

import rllog
from rllog.adapters import _comet
from rllog.adapters._comet import CometLogger, name_of
from rllog.records import Scalars
from rllog.testing import LoggerContract

pytestmark = pytest.mark.extra

ASSET_TYPES = {"histogram": "histogram3d", "video": "video", "image": "visualization"}


class CometFiles:
    """All that Comet has in or below a folder, in the order of writing."""

    def __init__(self, folder):
        self.files = sorted(Path(folder).rglob("*.zip"), key=os.path.getmtime)
        self.payloads, self.experiments, self.members = [], [], {}
        for file in self.files:
            with zipfile.ZipFile(file) as archive:
                members = {name: archive.read(name) for name in archive.namelist()}
            self.members.update({(file, name): data for name, data in members.items()})
            if members:
                self.experiments.append(json.loads(members["experiment.json"]))
            for line in members.get("messages.json", b"").splitlines():
                payload = json.loads(line)["payload"]
                self.payloads.append({**payload, "data": members.get(payload.get("file_path"))})
        self.ids = {experiment["offline_id"] for experiment in self.experiments}
        self.everything = b"".join(self.members.values())

    def of(self, field):
        return [payload[field] for payload in self.payloads if payload.get(field)]

    def points(self, name):
        metrics = (m for m in self.of("metric") if m["metricName"] == name_of("scalar", name))
        return [(metric["step"], float(metric["metricValue"])) for metric in metrics]

    def uploads(self, upload_type):
        return [payload for payload in self.payloads if payload.get("upload_type") == upload_type]

    def assets(self, kind, name):
        return [
            (about["step"], upload["data"])
            for upload in self.uploads(ASSET_TYPES[kind])
            for about in [upload["additional_params"]]
            if (about.get("figName") or about["fileName"]) == name_of(kind, name)
        ]

    def others(self, key):
        return [payload["value"] for payload in self.payloads if payload.get("key") == key]

    @property
    def statuses(self):
        return self.others("status")

    @property
    def parameters(self):
        logged = (p.get("param") or p.get("params") for p in self.payloads)
        return {p["paramName"]: p["paramValue"] for p in logged if p}

    @property
    def config(self):
        config = {}
        for name, value in self.parameters.items():
            *parents, last = name.split("|")
            place = config
            for parent in parents:
                place = place.setdefault(parent, {})
            place[last] = value
        config.pop("curr_step", None)
        return config


@pytest.fixture(scope="module", autouse=True)
def no_hook_left_behind():
    hook = sys.excepthook
    yield
    sys.excepthook = hook


class TestContract(LoggerContract):
    adapter = "comet"

    def options(self):
        return {"offline": True}

    def read_scalars(self, logger, name):
        return CometFiles(logger.log_dir).points(name)

    def read_hparams(self, logger):
        return CometFiles(logger.log_dir).config

    def read_last_step(self, logger, kind, name):
        return CometFiles(logger.log_dir).assets(kind, name)[-1][0]


def test_every_kind_and_label(warned):
    config = {"a": {"b": 1}, "a|b": 2, "k" * 200: 3, "k" * 201: 4, "curr_step": 5, "v": "x" * 3000}
    labels = {"project": "p", "workspace": "team", "tags": ["a", 1], "offline": True}
    with pytest.raises(KeyError), rllog.set_adapter("comet_ml", "ppo/seed1", **labels) as run:
        run.log_hparams(config)
        run.log_histogram("h", [1, 100, 100], 1, bins=[0, 2, 99, 101])
        run.log_video("v", np.zeros((2, 16, 16, 3), np.uint8), 2)
        run.log_image("i", np.zeros((4, 6, 3), np.uint8), 3)
        run.log_text("t", "<b>é", 4)
        key = run.experiment.get_key()
        raise KeyError("a secret")
    stored = CometFiles(run.log_dir)
    (about,) = stored.experiments
    assert (about["project_name"], about["workspace"], about["offline_id"]) == ("p", "team", key)
    assert (stored.others("Name"), sorted(about["tags"])) == (["ppo/seed1"], ["1", "a"])
    assert about["customer_error_reported"] and b"a secret" not in stored.everything
    numbers = [v for k, v in stored.parameters.items() if k not in ("v", "curr_step")]
    assert sorted(numbers) == [1, 2, 3, 4, 5]
    assert json.loads(stored.uploads("asset")[-1]["data"]) == config
    ((step, histogram),) = stored.assets("histogram", "h")
    assert (step, [count for _, count in json.loads(histogram)["index_values"]]) == (1, [1, 2])
    assert stored.assets("video", "v") == [(2, next(run.log_dir.glob("media/v_*")).read_bytes())]
    assert stored.assets("image", "i") == [(3, next(run.log_dir.glob("media/i_*")).read_bytes())]
    (text,) = stored.uploads("text-sample")
    assert (text["data"].decode(), text["metadata"]) == ("<b>é", {"name": "t"})
    assert text["additional_params"]["step"] == 4
    assert [found.name for found in rllog.read_runs("logs")] == ["ppo/seed1"]
    assert not warned


def test_names_that_comet_would_cut_or_misread(warned):
    names = ["n" * 100, "n" * 101, "n" * 102, "process duration", "~/home", "../up"]
    with rllog.set_adapter("comet", "run", offline=True) as run:
        for step, name in enumerate(names):
            run.log_scalar(name, 1, step)
            run.log_image(name, np.zeros((4, 4, 3), np.uint8), step)
    stored = CometFiles(run.log_dir)
    assert [stored.points(name) for name in names] == [[(step, 1)] for step in range(6)]
    assert [stored.assets("image", name)[0][0] for name in names] == list(range(6))
    assert name_of("scalar", "train/loss") == "train/loss" and not warned


def test_a_file_that_the_client_drops_is_counted(warned):
    with rllog.set_adapter("comet", "run", offline=True) as run:
        run.experiment.upload_limit = 1
        run.log_image("i", np.zeros((4, 4, 3), np.uint8))
        run.log_scalar("a", 1)
    assert "did not take the image 'i'" in warned[0] and "1 record not delivered" in warned[1]
    assert len(warned) == 2 and CometFiles("logs").points("a") == [(0, 1)]


def test_the_destination_comes_from_comets_own_variables(monkeypatch):
    assert CometLogger("run").destination == {"project": "rllog", "offline": False}
    monkeypatch.setenv("COMET_PROJECT_NAME", "theirs")
    monkeypatch.setenv("COMET_START_ONLINE", "0")
    monkeypatch.setenv("COMET_API_KEY", "secret")
    monkeypatch.setenv("COMET_URL_OVERRIDE", "http://127.0.0.1:1/clientlib/")
    place = {"project": "theirs", "offline": True, "url": "http://127.0.0.1:1/clientlib"}
    assert CometLogger("run").destination == place
    monkeypatch.setenv("COMET_PROJECT_NAME", "changed")
    assert CometLogger("run", **place).destination == place


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"url": "127.0.0.1"}, "must be an address"),
        ({"offline": "no"}, "True or False"),
        ({"attach": True}, "Call comet_ml.start first"),
        ({"attach": True, "offline": True}, "other options"),
    ],
)
def test_bad_options_come_out_of_set_adapter(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        rllog.set_adapter("comet", "run", **options)


def test_the_hosted_limits_are_kept_or_warned_of(monkeypatch, warned):
    clock = [0.0]
    monkeypatch.setattr(_comet, "monotonic", lambda: clock[0])
    monkeypatch.setattr(_comet, "sleep", lambda seconds: clock.append(clock.pop() + seconds))
    limits, block = _comet.HostedLimits(), Scalars(["a"] * 200, *np.zeros((3, 200)))
    for _ in range(75):
        limits.wait_for_turn(block)
        limits.count(block)
    assert clock == [74.0] and not warned
    limits.count(block)
    assert len(warned) == 1 and "15,000 values of a name, and 'a'" in warned[0]


def test_our_import_patches_no_framework_and_leaves_the_environment():
    source = """
        import os, sys, rllog

        del os.environ["COMET_DISABLE_AUTO_LOGGING"]
        with rllog.set_adapter("comet", "run", offline=True) as run:
            run.log_scalar("a", 1)
        print("COMET_DISABLE_AUTO_LOGGING" in os.environ, "CometModule" in repr(sys.meta_path))
    """
    assert python(script(source)).stdout.split() == ["False", "False"]
