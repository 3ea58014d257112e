"""Our `SummaryWriter` beside the real ones of torch and tensorboardX."""

import inspect
import io
import json
import sys
import wave
from pathlib import Path

import numpy as np
import pytest
import tensorboardX
import torch
from helpers import both_scalars
from PIL import Image
from summaries import COLORS, CORNERS, FACES, charts, embeddings, values_by_tag
from tensorboard import context
from tensorboard.backend.event_processing import data_provider, plugin_event_multiplexer
from tensorboard.plugins import base_plugin
from tensorboard.plugins.hparams import api_pb2, backend_context, list_session_groups
from tensorboard.util.tensor_util import make_ndarray
from torch.utils import tensorboard as torch_board

import rllog
from rllog import SummaryWriter

pytestmark = pytest.mark.extra

PEERS = pytest.mark.parametrize("peer", [torch_board, tensorboardX], ids=["torch", "tensorboardX"])
# Where the two put different parameters at one position, ours tells them apart by type.
BY_TYPE = {"add_hparams", "add_image_with_boxes", "add_scalar", "add_onnx_graph", "__init__"}


def public(thing):
    return {name for name in dir(thing) if not name.startswith("_")}


@PEERS
def test_no_public_method_parameter_or_attribute_is_missing(peer):
    with peer.SummaryWriter("theirs") as theirs, SummaryWriter("ours") as ours:
        for their, our in ((theirs, ours), (theirs.file_writer, ours.file_writer)):
            assert public(their) - public(our) == set()
            for name in public(their) | ({"__init__"} if our is ours else set()):
                if not inspect.ismethod(getattr(their, name)):
                    continue
                wanted, found = (
                    inspect.signature(getattr(o, name)).parameters for o in (their, our)
                )
                wanted = {key: p for key, p in wanted.items() if p.kind is not p.VAR_KEYWORD}
                assert wanted.keys() <= found.keys(), name
                if peer is torch_board or name not in BY_TYPE:
                    assert list(found)[: len(wanted)] == list(wanted), name
                for key, parameter in wanted.items():
                    if parameter.default is not parameter.empty and key != "comet_config":
                        assert found[key].default == parameter.default, (name, key)
        assert public(theirs.file_writer.event_writer) <= public(ours.file_writer.event_writer)
        assert ours.default_bins == theirs.default_bins
        assert ours.file_writer.get_logdir() in ours.all_writers


@PEERS
def test_the_same_calls_give_the_same_summaries(peer):
    random = torch.Generator().manual_seed(0)
    labels, scores, weights = torch.rand(3, 200, generator=random).numpy()
    points, pictures = torch.rand(5, 3, generator=random), torch.rand(5, 3, 4, 4, generator=random)
    for folder, writer_class in (("theirs", peer.SummaryWriter), ("ours", SummaryWriter)):
        with writer_class(folder) as writer:
            writer.add_pr_curve("curve", labels > 0.5, scores, 1, 11, weights)
            writer.add_pr_curve_raw("raw", *np.arange(18).reshape(6, 3), 2, 3)
            writer.add_mesh("shape", CORNERS, COLORS, FACES, {"camera": {"fov": 75}}, 3)
            writer.add_histogram_raw("bins", -1, 2, 4, 1, 6, [0, 1, 2], [1, 2, 1], 4)
            writer.add_embedding(points, [[n, "x"] for n in range(5)], pictures, 5, "t", ["n", "m"])
            writer.add_custom_scalars({"c": {"1": ["Multiline", ["a"]], "2": ["Margin", [*"abc"]]}})
    theirs, ours = values_by_tag("theirs"), values_by_tag("ours")
    parts = [f"shape_{part}" for part in ("VERTEX", "FACE", "COLOR")]
    if peer is tensorboardX:  # It numbers them.
        theirs |= {tag: theirs[f"shape_{number}"] for number, tag in enumerate(parts, 1)}
    for tag in ("curve", "raw", *parts):
        ((their_step, their),), ((our_step, our),) = theirs[tag], ours[tag]
        assert (our_step, our.metadata.plugin_data.plugin_name) == (
            their_step,
            their.metadata.plugin_data.plugin_name,
        )
        assert peer is tensorboardX or our.metadata.plugin_data == their.metadata.plugin_data
        assert make_ndarray(our.tensor) == pytest.approx(make_ndarray(their.tensor), abs=1e-4)
    assert rllog.read_run("ours").histograms()[0].edges == [-1, 0, 1, 2]
    assert rllog.read_run("theirs").histograms()[0].counts == [1, 2, 1]
    assert rllog.read_run("ours").histograms()[0].counts == [1, 2, 1]
    assert (embeddings("ours"), charts("ours")) == (embeddings("theirs"), charts("theirs"))
    sprites = [
        np.array(Image.open(next(Path(f).rglob("sprite.png"))), int) for f in ("ours", "theirs")
    ]
    assert np.abs(sprites[0] - sprites[1])[:8].max() <= 1


def test_audio_and_tensors_are_as_torchs():
    tensors = [torch.arange(6).reshape(2, 3), torch.tensor(0.5), torch.tensor([True])]
    for folder, writer_class in (("theirs", torch_board.SummaryWriter), ("ours", SummaryWriter)):
        with writer_class(folder) as writer:
            writer.add_audio("sound", torch.linspace(-1, 1, 99)[None], sample_rate=8000)
            for step, tensor in enumerate(tensors):
                writer.add_tensor("tensor", tensor, step)

    def digest(folder):
        found = values_by_tag(folder)
        with wave.open(io.BytesIO(found["sound"][0][1].audio.encoded_audio_string)) as sound:
            form, samples = sound.getparams(), np.frombuffer(sound.readframes(99), "<i2")
        return samples, form, [repr(make_ndarray(value.tensor)) for _, value in found["tensor"]]

    (their_samples, *theirs), (our_samples, *ours) = digest("theirs"), digest("ours")
    assert (ours, np.abs(our_samples - their_samples).max() <= 1) == (theirs, True)


def test_boxes_in_the_argument_order_of_either():
    picture, boxes = np.zeros((40, 40, 3)), np.array([[5, 5, 35, 35]])
    with SummaryWriter("run") as writer:
        writer.add_image_with_boxes("a", picture, boxes, 0, None, 1, "HWC", ["cat"])
        writer.add_image_with_boxes("a", picture, boxes, 1, None, "HWC", ["cat"])
        writer.add_image_with_boxes("a", picture, boxes, 2, None, "HWC", labels="cat")
        writer.add_image_with_boxes("a", picture, torch.tensor(boxes), 3, None, "HWC")
        writer.add_image_with_boxes("a", picture, boxes, 4, rescale=2, dataformats="HWC")
    *labelled, plain, large = (np.array(Image.open(m.path)) for m in rllog.read_run("run").media())
    assert all(np.array_equal(one, labelled[0]) for one in labelled)
    assert (plain[35, 20].tolist(), plain[20, 20].tolist()) == ([255, 0, 0], [0, 0, 0])
    assert (labelled[0].sum() > plain.sum(), large.shape) == (True, (80, 80, 3))


@PEERS
def test_file_writer_takes_the_peers_summaries(peer):
    make, frames = peer.summary, np.zeros((3, 4, 5))
    with SummaryWriter("run") as writer:
        for summary in (
            *make.hparams({"lr": 0.5, "password": "hunter2-hunter2"}, {"loss": 0}),
            make.scalar("loss", 2),
            make.histogram("weights", np.arange(9), 3),
            make.image("picture", frames, dataformats="CHW"),
            make.text("note", "**x**"),
            make.mesh("shape", CORNERS, None, None, None),
        ):
            writer._get_file_writer().add_summary(summary, 7)
    run = rllog.read_run("run")
    assert (run.hparams["lr"], both_scalars("run")) == (0.5, {"loss": [(7, 2)]})
    assert [one.kind for one in run.media()] == ["image", "text", "summary"]
    assert run.histograms()[0].counts == [3, 3, 3]
    assert "_hparams_/experiment" not in values_by_tag("run")
    assert "hunter2" not in str(values_by_tag("run"))


def test_exported_scalars_are_as_tensorboardxs():
    exports = []
    for writer_class in (tensorboardX.SummaryWriter, SummaryWriter):
        with writer_class("run") as writer:
            for step in (None, 5):
                writer.add_scalars("agent0/losses", {"vf": torch.tensor(0.5), "pi": 2}, step, 9.0)
            writer.export_scalars_to_json("run/summary.json")
        exports.append(json.loads(Path("run/summary.json").read_text()))
    assert exports[0] == exports[1] != {}


def test_embeddings_of_torch_stay_listed():
    for step, writer_class in enumerate((torch_board.SummaryWriter, SummaryWriter)):
        with writer_class("run") as writer:
            writer.add_embedding(torch.ones(2, 2), torch.tensor([3, 4]), global_step=step)
    assert list(embeddings("run")) == ["default:00000", "default:00001"]
    assert embeddings("run")["default:00001"][1] == ["3", "4"]


@pytest.mark.parametrize(
    ("call", "released"),
    [
        (lambda writer: writer.add_graph(torch.nn.Linear(3, 5), torch.ones(1, 9)), ValueError),
        (lambda writer: writer.add_scalar("a", None), TypeError),
        (lambda writer: writer.add_scalars("a", {"b": object()}), TypeError),
        (lambda writer: writer.add_histogram("a", {"b": 1}), TypeError),
        (lambda writer: writer.add_image("a", None), TypeError),
        (lambda writer: writer.add_video("a", None), TypeError),
        (lambda writer: writer.add_audio("a", None), TypeError),
        (lambda writer: writer.add_embedding(None), TypeError),
    ],
)
def test_a_runtime_error_of_both_is_one_of_ours(call, released, monkeypatch):
    monkeypatch.setitem(sys.modules, "soundfile", object())  # tensorboardX imports it first.
    for writer_class in (torch_board.SummaryWriter, tensorboardX.SummaryWriter, SummaryWriter):
        with writer_class("run") as writer, pytest.raises(RuntimeError) as caught:
            call(writer)
    assert isinstance(caught.value, released)


def test_what_stays_refused_is_named():
    with pytest.raises(ValueError, match="comet_config"):
        SummaryWriter("run", comet_config={"disabled": False})
    writer = SummaryWriter("run", comet_config={"disabled": True})
    with writer, pytest.raises(NotImplementedError, match="add_openvino_graph"):
        writer.add_openvino_graph("model.xml")


@pytest.mark.parametrize("named", [True, False])
def test_five_trials_are_five_rows(named):
    with SummaryWriter("logs/run") as writer:
        for n in range(1, 6):
            writer.add_hparams({"lr": n / 10}, {"accuracy": 10 * n}, run_name=named * f"trial{n}")
    files = plugin_event_multiplexer.EventMultiplexer().AddRunsFromDirectory("logs").Reload()
    board = base_plugin.TBContext(
        data_provider=data_provider.MultiplexerDataProvider(files, "logs")
    )
    request = api_pb2.ListSessionGroupsRequest(allowed_statuses=[0], slice_size=99)
    table = list_session_groups.Handler(
        context.RequestContext(), backend_context.Context(board), "", request
    ).run()
    rows = [(r.hparams["lr"].number_value, r.metric_values[0].value) for r in table.session_groups]
    assert sorted(rows) == [(n / 10, 10 * n) for n in range(1, 6)]
