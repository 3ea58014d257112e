"""A real TensorBoard, with each of its two loaders."""

import json
import subprocess
import sys
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import ROOT, csv_rows, csv_scalars, gif_frames, python, wait_until
from servers import TensorBoard
from summaries import add_each_kind

import rllog

pytestmark = pytest.mark.extra

LOADERS = pytest.mark.parametrize("fast", ["true", "false"])
EXAMPLE = ROOT / "examples/cartpole/train.py"


@LOADERS
def test_one_run_has_every_kind(fast):
    frames = np.arange(5, dtype=np.uint8).reshape(5, 1, 1, 1) * np.ones((1, 8, 8, 3), np.uint8)
    with rllog.set_adapter("tensorboard", "run") as run:
        run.log_scalar("return", 1.5, 10)
        run.log_hparams({"optimizer": {"lr": 0.1}})
        run.log_histogram("weights", [1, 2, 3], 10)
        run.log_video("return", frames, 10)
        run.log_graph(torch.nn.Linear(2, 2), torch.ones(2))
        run.experiment.add_scalar("through experiment", 2, 3)
        run.log_text("note", "__init__ <b>x</b>", 10)
    with TensorBoard("logs", fast).start() as server:
        wait_until(lambda: "note" in server.get("plugin/text/tags").text)
        assert server.get("runs").json() == ["run"]
        assert ("GrpcDataProvider" in server.get("environment").text) == (fast == "true")
        assert server.scalars("run", "return") == [(10, 1.5)]
        assert server.scalars("run", "through experiment") == [(3, 2)]
        ((_, step, bins),) = server.get(
            "plugin/histograms/histograms", run="run", tag="weights"
        ).json()
        assert (step, sum(count for _, _, count in bins)) == (10, 3)
        (image,) = server.get("plugin/images/images", run="run", tag="return (video)").json()
        gif = server.get(f"plugin/images/individualImage?{image['query']}")
        assert gif.headers["Content-Type"] == "image/gif"
        assert np.array_equal(gif_frames(gif.content), frames)
        (text,) = server.get("plugin/text/text", run="run", tag="note").json()
        assert "__init__ &lt;b&gt;x&lt;/b&gt;" in text["text"]
        assert "Linear" in server.get("plugin/graphs/graph", run="run").text
        request = {"experimentName": "", "sliceSize": 9, "allowedStatuses": ["STATUS_UNKNOWN"]}
        (row,) = server.get("plugin/hparams/session_groups", request=json.dumps(request)).json()[
            "sessionGroups"
        ]
        assert row["hparams"] == {"optimizer.lr": 0.1}
        assert {m["name"]["tag"]: m["value"] for m in row["metricValues"]} == {
            "return": 1.5,
            "through experiment": 2,
        }


@pytest.fixture(scope="module")
def killed_and_resumed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cartpole")
    run = folder / "logs/cartpole,total_steps=25000"
    command = [EXAMPLE, "total_steps=25000"]

    def logged_past_a_checkpoint():
        latest = max((int(path.stem[5:]) for path in run.glob("checkpoints/*.pt")), default=0)
        return latest > 5000 and rllog.read_run(run).scalars("train/return").steps[-1] > latest

    with subprocess.Popen(
        [sys.executable, *command], cwd=folder, stdout=subprocess.DEVNULL
    ) as first:
        try:
            wait_until(logged_past_a_checkpoint, 120)
        finally:
            first.kill()
    assert rllog.read_run(run).status == "killed"
    assert f"The run is in {run}" in python(*command, "resume=true", cwd=folder).stdout
    return run


def test_cartpole_learns_on_from_its_checkpoint(killed_and_resumed):
    series = csv_scalars(killed_and_resumed)
    steps, returns = zip(*series["train/return"])
    # An episode's return is its length, so a gap or a doubled episode would show here.
    assert [later - earlier for earlier, later in pairwise([-1, *steps])] == list(returns)
    assert all(1000 <= b[0] - a[0] < 1500 for a, b in pairwise([(0, 0), *series["train/loss"]]))
    assert {step - 1 for step, _ in series["train/loss"]} <= set(steps)
    assert np.mean(returns[-10:]) > 3 * np.mean(returns[:20])
    assert [row["kind"] for row in csv_rows(killed_and_resumed, "media.csv")] == ["video"]
    abandoned = Path(killed_and_resumed, "abandoned/rewind")
    assert not abandoned.exists() or csv_scalars(abandoned)["train/return"][0][0] > 5000


@LOADERS
def test_cartpole_shows_the_record_after_resuming(killed_and_resumed, fast):
    with TensorBoard(killed_and_resumed, fast).start() as server:
        wait_until(lambda: "eval/rollout" in server.get("plugin/images/tags").text)
        assert server.get("runs").json() == ["."]
        for name, points in csv_scalars(killed_and_resumed).items():
            rounded = [(step, pytest.approx(value)) for step, value in points]
            assert server.scalars(".", name) == rounded


@LOADERS
def test_two_names_resumed_from_an_earlier_step(fast):
    for start, value in ((0, 1), (101, 2)):
        with rllog.set_adapter("tensorboard", "run", resume=True) as run:
            run.rewind(100)
            for step in range(start, 151 if value == 1 else 121):
                run.log_scalar("a", value, step)
                if value == 1:
                    run.log_scalar("b", value, step)
    expected = csv_scalars(run.log_dir)
    assert (len(expected["a"]), len(expected["b"])) == (121, 101)
    with TensorBoard("logs", fast).start() as server:
        wait_until(lambda: (120, 2) in server.scalars("run", "a"))
        assert {name: server.scalars("run", name) for name in "ab"} == expected


def shown_steps(server):
    """What the tabs of audio, PR curves, meshes, embeddings and custom scalars are given."""
    where = {"run": "run"}
    wait_until(lambda: "last" in server.get("plugin/scalars/tags").text)
    sounds = server.get("plugin/audio/audio", tag="sound", **where).json()
    assert server.get(f"plugin/audio/individualAudio?{sounds[-1]['query']}").content[:4] == b"RIFF"
    curves = server.get("plugin/pr_curves/pr_curves", tag="curve", **where).json()["run"]
    meshes = server.get("plugin/mesh/meshes", tag="shape", **where).json()
    listed = server.get("plugin/projector/info", **where).json()["embeddings"]
    last = {"name": listed[-1]["tensorName"], **where}
    assert len(server.get("plugin/projector/tensor", **last).content) == 30 * 4 * 4
    assert server.get("plugin/projector/metadata", **last).text.split() == 10 * ["0", "1", "2"]
    assert server.get("plugin/projector/sprite_image", **last).content[1:4] == b"PNG"
    (category,) = server.get("plugin/custom_scalars/layout").json()["category"]
    lines = [
        server.get("plugin/custom_scalars/scalars", tag=tag, **where).json()["tag_to_events"]
        for tag in category["chart"][0]["multiline"]["tag"]
    ]
    assert [list(line) for line in lines] == [["loss/train"], ["loss/val set"]]
    return [
        *([one["step"] for one in points] for points in (sounds, curves, meshes[::3])),
        [int(one["tensorName"].removeprefix("states:")) for one in listed],
        [step for _, step, _ in lines[0]["loss/train"]],
    ]


@LOADERS
def test_what_only_tensorboard_shows_before_and_after_a_rewind(fast):
    for purge_step, steps, expected in ((None, [1, 2, 3], [1, 2, 3]), (2, [4], [1, 4])):
        with rllog.SummaryWriter("logs/run", purge_step=purge_step) as writer:
            for step in steps:
                add_each_kind(writer, step)
                writer.add_scalars("loss", {"train": 1, "val set": 2}, step)
            writer.add_scalar("last", 1, steps[-1])
        with TensorBoard("logs", fast).start() as server:
            assert shown_steps(server) == 5 * [expected]
