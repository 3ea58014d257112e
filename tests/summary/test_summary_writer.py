import gc
import io
import re
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import (
    both_scalars,
    event_scalars,
    event_values,
    events,
    python,
    read_json,
    script,
    wait_until,
)
from matplotlib.figure import Figure
from PIL import Image
from torch.utils.tensorboard import SummaryWriter as TorchWriter

import rllog
from rllog import SummaryWriter
from rllog.testing import MemoryLogger

pytestmark = pytest.mark.extra


def the_script(writer_class, folder):
    random = np.random.default_rng(0)
    with writer_class(log_dir=folder, max_queue=5, flush_secs=1, filename_suffix=".x") as writer:
        for step in range(5):
            writer.add_scalar(
                "loss", torch.tensor(1 / (step + 1)), global_step=step, walltime=step + 1
            )
            writer.add_histogram(tag="weights", values=random.normal(size=100), global_step=step)
        writer.add_scalar(tag="no step", scalar_value=1)
        writer.add_scalar("no step", 2)
        writer.add_text("note", "**bold**", 2)
        writer.add_image("chw", random.integers(256, size=(3, 8, 9), dtype=np.uint8), 1)
        writer.add_image("hw", random.random((8, 9)), 1, dataformats="HW")
        writer.add_images("batch", random.random((2, 3, 8, 9)), 1)
        figure = Figure(figsize=(1, 1))
        figure.subplots().plot([1, 2])
        writer.add_figure("figure", figure, 4)
        writer.add_graph(torch.nn.Linear(2, 2), torch.ones(2))
        writer.flush()
        assert writer.get_logdir() == writer.log_dir == folder


def test_one_script_gives_the_same_with_torch_and_with_ours():
    the_script(TorchWriter, "torch")
    the_script(SummaryWriter, "ours")

    def digest(folder):
        pixels = {
            tag: [
                (step, np.array(Image.open(io.BytesIO(i.encoded_image_string)).convert("RGB"), int))
                for step, i in points
            ]
            for tag, points in event_values(folder, "image").items()
        }
        histograms = [
            (
                step,
                h.num,
                h.min,
                h.max,
                round(h.sum, 9),
                [(e, c) for e, c in zip(h.bucket_limit, h.bucket) if c],
            )
            for step, h in event_values(folder, "histo")["weights"]
        ]
        texts = {
            tag: [(s, t.string_val[0]) for s, t in points]
            for tag, points in event_values(folder, "tensor").items()
        }
        times = rllog.read_run(folder).scalars("loss").wall_times.tolist()
        graphs = sum(bool(event.graph_def) for event in events(folder))
        return pixels, (event_scalars(folder), histograms, texts, times, graphs)

    (their_pixels, theirs), (our_pixels, ours) = digest("torch"), digest("ours")
    assert ours == theirs
    assert our_pixels.keys() == their_pixels.keys()
    for tag, [(step, pixels)] in our_pixels.items():
        assert step == their_pixels[tag][0][0]
        assert np.abs(pixels - their_pixels[tag][0][1]).max() <= 1
    assert len(list(Path("ours").glob("*tfevents*.x"))) == 1


def test_the_documented_differences():
    with SummaryWriter("run") as writer:
        writer.add_scalars("reward", {"min": 1, "max": 2}, 3)
        writer.add_hparams({"net": {"size": 2}}, {"best": 5})
        writer.add_video("clip", torch.zeros(1, 4, 3, 8, 8), 3)
        with pytest.raises(NotImplementedError, match="has no add_onnx_graph"):
            writer.add_onnx_graph("model.onnx")
    (run,) = rllog.read_runs(".")
    assert both_scalars("run") == {"reward/min": [(3, 1)], "reward/max": [(3, 2)], "best": [(0, 5)]}
    assert (run.hparams, run.media("clip")[0].kind) == ({"net": {"size": 2}}, "video")


def test_default_folder_and_another_adapter():
    memory = MemoryLogger()
    with SummaryWriter(comment="_lr", adapter=memory) as writer:
        writer.add_scalar("a", 1, 2)
    assert re.fullmatch(r"runs/\w{3}\d\d_\d\d-\d\d-\d\d_.+_lr", writer.logdir)
    assert memory.scalars == {"a": [(2, 1)]}


def test_several_writers_on_one_folder_and_adding_after_close():
    writers = {"a": SummaryWriter("run"), "b": SummaryWriter(logdir="run")}
    for step in range(2000):
        for name, writer in writers.items():
            writer.add_scalar(name, 1, step)
    for writer in writers.values():
        writer.close()
    with writers["a"] as again:
        again.add_scalar("a", 1, 2000)
    assert both_scalars("run") == {
        "a": [(s, 1) for s in range(2001)],
        "b": [(s, 1) for s in range(2000)],
    }


def test_a_folder_that_torch_began_stays_whole():
    for step, writer_class in enumerate((TorchWriter, SummaryWriter)):
        with writer_class("run") as writer:
            writer.add_scalar("a", 1, step)
    assert rllog.read_run("run").scalars("a").steps.tolist() == [0, 1]


def test_purge_step():
    for purge_step, steps in ((None, range(5)), (2, [2])):
        with SummaryWriter("run", purge_step=purge_step) as writer:
            for step in steps:
                writer.add_scalar("a", len(steps), step)
    assert both_scalars("run") == {"a": [(0, 5), (1, 5), (2, 1)]}


def test_a_forgotten_writer_is_closed():
    SummaryWriter("run").add_scalar("a", 1)
    gc.collect()
    wait_until(lambda: read_json("run")["status"] == "exited")
    assert both_scalars("run") == {"a": [(0, 1)]}


def test_a_writer_in_a_spawned_process():
    source = """
        import multiprocessing, rllog
        def work(writer):
            writer.add_scalar("a", 1, 5)
            writer.close()
        if __name__ == "__main__":
            writer = rllog.SummaryWriter("run")
            multiprocessing.get_context("spawn").Process(target=work, args=(writer,)).start()
    """
    python(script(source))
    assert both_scalars("run") == {"a": [(5, 1)]}


def test_add_hparams_hides_no_curve():
    with SummaryWriter("run") as writer:
        writer.add_scalar("return", 1, 1000 / 3)
    with writer:
        writer.add_hparams({"lr": 1}, {"return": 2})
    assert both_scalars("run") == {"return": [(333, 1), (334, 2)]}


def test_what_torch_adds_later_is_read_and_survives_a_purge():
    for step, writer_class in enumerate((SummaryWriter, TorchWriter)):
        with writer_class("run") as writer:
            writer.add_scalar("a", 1, step)
    SummaryWriter("run", purge_step=1000).close()
    assert rllog.read_run("run").scalars("a").steps.tolist() == [0, 1]
    assert sorted(event_scalars("run")["a"]) == [(0, 1), (1, 1)]


def test_reading_torchs_purges_and_hparams():
    for purge_step, steps in ((None, range(500)), (2, [3])):
        with TorchWriter("runs/a", purge_step=purge_step) as writer:
            for step in steps:
                writer.add_scalar("return", step, step)
            if purge_step:
                writer.add_hparams({"lr": 0.5}, {"return": 9, "best": 9})
    (run,) = rllog.read_runs("runs")
    assert (run.hparams, run.names) == ({"lr": 0.5}, ["best", "return"])
    assert run.scalars("return").values.tolist() == [0, 1, 3]


@pytest.mark.parametrize("kind", [str, Path])
@pytest.mark.parametrize("folder", ["~/runs", "link/../runs"])
def test_log_dir_is_where_the_events_are(folder, kind, monkeypatch):
    Path("home/inner").mkdir(parents=True)
    Path("link").symlink_to("home/inner")
    monkeypatch.setenv("HOME", str(Path("home").absolute()))
    with SummaryWriter(kind(folder)) as writer:
        writer.add_scalar("a", 1, 0)
    assert isinstance(writer.log_dir, kind) and writer.get_logdir() == writer.log_dir
    assert Path(writer.log_dir).samefile("home/runs")
    assert both_scalars("home/runs") == {"a": [(0, 1)]}


def test_a_subclass_may_use_any_private_name():
    with SummaryWriter("plain") as writer, TorchWriter("torch") as theirs:
        private = {name for name in {*dir(writer)} - {*dir(theirs)} if re.match("_[^_]", name)}
    assert private == {"_rllog", "_rllog_opener"}

    class Own(SummaryWriter):
        def __init__(self, *arguments, **keywords):
            super().__init__(*arguments, **keywords)
            self._logger = self._folder = self._opener = self._add = self._default_step = "mine"

    the_script(Own, "own")
    assert [step for step, _ in both_scalars("own")["loss"]] == [0, 1, 2, 3, 4]


def test_a_subclasses_methods_are_called_as_torch_calls_them():
    def calls_under(base):
        seen = []

        class Own(base):
            def add_image(self, tag, pixels, *arguments, dataformats="CHW"):
                seen.append((tag, pixels.shape, dataformats))

            def close(self):
                self.add_scalar("last", 1, 9)
                super().close()

        with pytest.raises(KeyError), Own(base.__module__) as writer:
            writer.add_images("batch", np.zeros((2, 3, 4, 4)))
            writer.add_figure("figure", Figure((1, 2), 10))
            raise KeyError
        return seen, event_scalars(base.__module__)

    assert calls_under(SummaryWriter) == calls_under(TorchWriter)
    assert rllog.read_run(SummaryWriter.__module__).status == "failed"


def test_numbers_may_be_text():
    for writer_class, folder in ((SummaryWriter, "ours"), (TorchWriter, "theirs")):
        with writer_class(folder) as writer:
            writer.add_scalar("a", 1, 1)
            writer.add_scalar("a", "0.25", 2)
            writer.add_scalar("a", np.str_(" 1e3"), str(2**53 + 1), walltime=5)
    expected = {"a": [(1, 1), (2, 0.25), (2**53 + 1, 1000)]}
    assert event_scalars("ours") == event_scalars("theirs") == expected
    with SummaryWriter("more") as writer:
        writer.add_scalars("loss", {"a": "1.5"}, 1)
        writer.add_hparams({"version": "2"}, {"best": "3"})
        with pytest.raises(TypeError, match="Pass a number"):
            writer.add_scalar("a", "high", 1)
    assert both_scalars("more") == {"loss/a": [(1, 1.5)], "best": [(0, 3)]}
    assert read_json("more", "hparams.json") == {"version": "2"}
