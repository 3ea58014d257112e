"""What only TensorBoard shows, on its way through the store, workers, rewinds and readers."""

import io
import json
import os
import pickle
import shutil
import sys
import wave
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from helpers import (
    KILLED,
    ROOT,
    Batches,
    FourMethods,
    both_scalars,
    csv_rows,
    events,
    python,
    script,
)
from PIL import Image
from summaries import (
    CORNERS,
    FACES,
    LAYOUT,
    TAGS,
    add_each_kind,
    charts,
    embeddings,
    steps_of_each_kind,
    values_by_tag,
)
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.util.tensor_util import make_ndarray

import rllog
from rllog import SummaryWriter
from rllog._registry import Choice
from rllog.cli._sending import replay
from rllog.testing import MemoryLogger


def command(*words):
    python("-c", "from rllog.cli import main; main()", *words)


def write_steps(steps, folder="run", **options):
    with SummaryWriter(folder, **options) as writer:
        for step in steps:
            add_each_kind(writer, step)
            writer.add_scalar("a", step, step)


def test_each_kind_follows_a_purge_and_is_not_doubled_by_a_resume(warned):
    write_steps(range(4))
    before = embeddings("run")
    write_steps([5], purge_step=2)
    rllog.set_adapter("tensorboard", "run", log_dir=".", resume=True).close()
    assert steps_of_each_kind("run") == [0, 1, 5]
    assert embeddings("run")["states:00001"] == before["states:00001"]
    assert len(list(Path("run/abandoned").glob("projector-*/*/tensors.tsv"))) == 2
    (run,) = rllog.read_runs(".")
    assert [(one.kind, one.step) for one in run.media("sound")] == [
        ("summary", step) for step in (0, 1, 5)
    ]
    assert warned == []


def test_the_next_writers_give_tensorboard_what_a_kill_kept_from_it(warned):
    source = """
        import os, time, rllog
        writer = rllog.SummaryWriter("run")
        writer.add_scalar("a", 0, 0)
        writer.flush()
        rllog.adapters.tensorboard.TensorboardLogger.write = lambda *_: time.sleep(60)
        writer.add_scalar("a", 1, 1)
        while len(rllog.read_run("run").scalars("a").steps) < 2:
            time.sleep(0.02)
        os.kill(os.getpid(), 9)
    """
    python(script(source), status=KILLED)
    with ThreadPoolExecutor() as pool:
        writers = list(pool.map(SummaryWriter, 3 * ["run"]))
    writers[0].add_scalar("a", 2, 2)
    for writer in writers:
        writer.close()
    assert (both_scalars("run"), warned) == ({"a": [(0, 0), (1, 1), (2, 2)]}, [])


def test_a_state_brings_back_an_embedding_that_was_replaced():
    with rllog.set_adapter("tensorboard", "run") as run:
        run.experiment.add_embedding([[1, 2]], ["first"])
        state = run.state_dict()
        run.experiment.add_embedding([[3, 4]])
        run.flush()
        assert embeddings(run.log_dir) == {"default:00000": ([[3, 4]], "")}
        run.load_state_dict(state)
    assert embeddings(run.log_dir) == {"default:00000": ([[1, 2]], ["first"])}


def test_a_rewind_reaches_the_files_of_an_earlier_attempt():
    write_steps(range(3))
    with rllog.set_adapter("csv", "run", log_dir=".", resume=True) as run:
        run.rewind(0)
    assert steps_of_each_kind("run") == [0]


def test_a_rewind_hides_events_that_the_store_never_had():
    with rllog.TensorboardLogger("run", ".") as logger:
        for step in range(3):
            add_each_kind(logger.experiment, step)
    with rllog.set_adapter("csv", "run", log_dir=".", resume=True) as run:
        run.rewind(1)
    assert steps_of_each_kind("run") == [0, 1, 2]
    assert [event.step for event in events("run") if event.HasField("session_log")] == [2, 2]


def test_sync_and_replay_make_the_same_from_the_store_or_from_events():
    write_steps(range(2), "stored", adapter="csv")
    command("sync", "stored", "--to", "tensorboard")
    command("replay", "stored", "--to", "tensorboard", "--log-dir", "first")
    for table in Path("first/stored").glob("*.csv"):
        table.unlink()
    command("replay", "first/stored", "--to", "tensorboard", "--log-dir", "second")
    for folder in ("stored", "first/stored", "second/stored"):
        assert steps_of_each_kind(folder) == [0, 1]
        assert embeddings(folder) == embeddings("stored")
        assert values_by_tag(folder) == values_by_tag("stored")


def test_a_damaged_summary_costs_only_itself(warned):
    write_steps(range(2), adapter="csv")
    Path("run", csv_rows("run", "media.csv")[0]["file"]).write_bytes(b"\xff\xff")
    rllog.set_adapter("tensorboard", "run", log_dir=".", resume=True).close()
    found = values_by_tag("run")
    assert [len(found[tag]) for tag in TAGS] == [1, 2, 2, 2, 2, 2, 2]
    assert "the stored summary is damaged" in warned[0]


def test_a_damaged_projector_config_does_not_stop_a_rewind(warned):
    write_steps(range(2))
    Path("run/projector_config.pbtxt").write_text("embeddings {")
    write_steps([], purge_step=1)
    assert both_scalars("run") == {"a": [(0, 0)]}
    assert ["Mend or delete it" in message for message in warned] == [True]


def test_a_worker_logs_each_kind_with_neither_torch_nor_tensorboardx():
    source = f"""
        import multiprocessing, sys
        sys.modules.update(torch=None, tensorboardX=None)
        sys.path.append({str(ROOT / "tests")!r})
        import rllog, summaries
        def work(writer):
            summaries.add_each_kind(writer, 3)
            writer.add_scalars("loss", dict(a=1, b=2), 3)
            writer.add_hparams(dict(lr=2), dict(best=20))
        if __name__ == "__main__":
            with rllog.SummaryWriter("run") as writer:
                writer.add_hparams(dict(lr=1), dict(best=10))
                worker = multiprocessing.get_context("spawn").Process(target=work, args=(writer,))
                worker.start()
                worker.join()
    """
    assert python(script(source)).stderr == ""
    assert (steps_of_each_kind("run"), len(charts("run"))) == ([3], 1)
    assert [run.hparams for run in rllog.read_runs("run")] == [{"lr": 1}, {"lr": 2}]


def test_other_backends_warn_once_and_lose_nothing_else(warned):
    class Asking(Batches):
        kinds = ("scalar", "summary")

    backends = memory, four, batches, asking = (
        MemoryLogger(),
        FourMethods("four", "."),
        Batches("batches"),
        Asking("asking"),
    )
    write_steps(range(2), adapter=backends)
    assert memory.scalars == batches.points == {"a": [(0, 0), (1, 1)]}
    assert (four.calls, batches.others) == ([("scalar", "a", 0, 0), ("scalar", "a", 1, 1)], [])
    assert asking.others == [("summary", tag, step) for step in range(2) for tag in TAGS]
    assert sorted(message.split()[1] for message in warned) == [
        *("Batches", "FourMethods", "MemoryLogger")
    ]
    assert json.loads(Path("run/run.json").read_text())["lost"] == {}


def test_a_tag_of_two_kinds(warned):
    for _ in range(2):
        with SummaryWriter("run") as writer:
            writer.add_scalar("x", 1)
            writer.add_audio("x", [0.0])
    assert (len(values_by_tag("run")["x (summary)"]), warned) == (2, [])
    with writer:
        writer.add_audio("x", [0.0])
        writer.add_pr_curve("x", [1], [1])
    assert "used for audio and for pr_curves" in warned[0]


def test_charts_add_up_across_calls_attempts_and_rewinds(warned):
    with SummaryWriter("run") as writer:
        writer.add_custom_scalars_marginchart(["m", "low", "high"], title="band")
        writer.add_scalars("alone", {"alone": 1}, 1)
        writer.add_scalars("loss", {"train": 1}, 1)
        for step in range(2, 5):
            writer.add_scalars("loss", {"val.1": 1, "blanks (the chart)": 1}, step)
        writer.add_scalars("late", {"a": 1, "b": 2}, 9)
    expected = {
        ("default", "band"): [("m", "low", "high")],
        ("add_scalars", "loss"): ["loss/train$", r"loss/val\.1$"],
    }
    assert charts("run") == expected | {("add_scalars", "late"): ["late/a$", "late/b$"]}
    assert len(values_by_tag("run")[LAYOUT]) == 3
    with SummaryWriter("run", purge_step=5) as writer:
        writer.add_custom_scalars_multilinechart(["x", "y"])
        writer.add_scalars("loss", {"train": 1, "test": 1}, 5)
    expected["add_scalars", "loss"].append("loss/test$")
    assert (charts("run"), warned) == (expected | {("default", "untitled"): ["x", "y"]}, [])


def test_a_chart_comes_back_after_a_rewind_and_does_not_grow_for_ever():
    with rllog.set_adapter("tensorboard", "run") as run:
        for _ in range(2):
            run.rewind(0)
            run.experiment.add_scalars("loss", {"a": 1, "b": 2}, 1)
        run.flush()
        assert charts(run.log_dir) == {("add_scalars", "loss"): ["loss/a$", "loss/b$"]}
        for step in range(2, 200):
            run.experiment.add_scalars("loss", {f"episode {step}": 1}, step)
    assert len(values_by_tag(run.log_dir)[LAYOUT]) == 50
    assert charts(run.log_dir)["add_scalars", "loss"][-1] == "loss/[^(]*$"


@pytest.mark.parametrize("beside", [[], ["tensorboard"]])
def test_add_scalars_brings_no_warning_and_no_media(beside, warned):
    backends = [*beside, memory := MemoryLogger(), FourMethods("four", ".")]
    with SummaryWriter("run", adapter=backends) as writer:
        writer.add_scalars("loss", {"a": 1, "b": 2}, 1)
    assert (list(memory.scalars), warned) == (["loss/a", "loss/b"], [])
    assert rllog.read_run("run").media() == []


def test_exporting_takes_only_add_scalars_and_starts_afresh():
    with SummaryWriter("run") as writer:
        writer.add_scalar("plain", 1, 1)
        writer.add_scalars("agent0/losses", {"vf": np.float32(0.5)}, walltime=7)
        assert len(writer.scalar_dict) == 1
        writer.add_scalars("agent0/losses", {"vf": 2}, 3, walltime=8)
    writer.export_scalars_to_json("all.json")
    key = os.path.join("run", "agent0/losses/vf")
    assert json.loads(Path("all.json").read_text()) == {key: [[7, None, 0.5], [8, 3, 2]]}
    assert (writer.scalar_dict, writer.file_writer, writer.all_writers) == ({}, None, None)


def test_use_metadata_fills_in_what_a_call_leaves_out():
    with SummaryWriter("run") as writer:
        writer.add_scalar("a", 0, 1, walltime=1)
        writer.add_scalar("quick", 0, 1)
        with pytest.raises(KeyError), writer.use_metadata(global_step=5, walltime=50) as same:
            same.add_scalar("a", 1)
            writer.add_scalar("a", 2, 6)
            with writer.file_writer.use_metadata(global_step=7):
                writer.add_scalar("a", 3, walltime=70)
            writer.add_histogram("h", [1])
            writer.add_text("t", "x")
            writer.add_audio("s", [0.0])
            raise KeyError
        writer.add_scalar("after", 1)
    run = rllog.read_run("run")
    assert run.scalars("a").steps.tolist() == [1, 5, 6, 7]
    assert run.scalars("a").wall_times.tolist() == [1, 50, 50, 70]
    assert [(one.step, one.wall_time) for one in run.histograms() + run.media()] == 3 * [(5, 50)]
    assert (run.scalars("after").steps[0], run.scalars("after").wall_times[0] > 1e9) == (0, True)


def test_add_scalar_hands_its_value_straight_to_the_run():
    value, frames = np.float32(2), []
    with SummaryWriter("run") as writer:
        writer.add_scalar("a", 1.0, 0)
        sys.setprofile(lambda f, event, _: event == "call" and frames.append(dict(f.f_locals)))
        writer.add_scalar("a", value, 1)
        sys.setprofile(None)
        assert isinstance(frames[1]["self"], rllog.Run)
        assert frames[1]["value"] is value
        pickle.loads(pickle.dumps(writer)).add_scalar("a", 3, 2.5)
    with writer:
        writer.add_scalar("a", 4.0, np.int64(3))
    assert both_scalars("run") == {"a": [(0, 1), (1, 2), (2, 3), (3, 4)]}


def trials(root="run"):
    return {
        run.path.name: (run.hparams, {name: [*run.scalars(name).values] for name in run.names})
        for run in rllog.read_runs(root)
    }


def test_a_changed_value_starts_a_trial_and_added_keys_merge():
    for lr in (1, 2, 3):
        with SummaryWriter("run") as writer:
            writer.add_hparams({"lr": lr}, {})
            writer.add_hparams({"net": {"size": 8}}, {"best": lr})
            writer.add_hparams({"lr": float(lr)}, {"best": 10 * lr})
    assert trials() == {
        name: ({"lr": lr, "net": {"size": 8}}, {"best": [lr, 10 * lr]})
        for lr, name in enumerate(["run", "trial_2", "trial_3"], 1)
    }
    rllog.set_adapter("tensorboard", "run/trial_2", log_dir=".", resume=True).close()
    assert both_scalars("run/trial_2") == {"best": [(0, 2), (1, 20)]}


def test_names_of_trials(warned):
    with SummaryWriter("logs/run", adapter=["tensorboard", MemoryLogger()]) as writer:
        for best, name in enumerate(["one", "two", "one", "two", "../../out", "media"]):
            writer.add_hparams({"lr": 1}, {"best": best}, run_name=name)
        writer.add_hparams({"lr": 2}, {"best": 6}, "two", 40)
        writer.add_hparams({"lr": 3}, {"best": 7}, run_name=".")
    assert trials(".") == {
        "run": ({"lr": "1→3"}, {"best": [0, 2, 7]}),
        "two": ({"lr": 1}, {"best": [1, 3]}),
        "out": ({"lr": 1}, {"best": [4]}),
        "media_2": ({"lr": 1}, {"best": [5]}),
        "two_2": ({"lr": 2}, {"best": [6]}),
    }
    assert (os.listdir("logs"), both_scalars("logs/run/two_2")) == (["run"], {"best": [(40, 6)]})
    assert ["MemoryLogger does not get it" in message for message in warned] == [True]


def test_calls_to_one_trial_share_an_event_file_until_it_is_torn():
    with SummaryWriter("run") as writer:
        writer.add_hparams({"lr": 1}, {})
        for step in range(3):
            writer.add_hparams({"lr": 2}, {"best": step})
        assert both_scalars("run/trial_2") == {"best": [(0, 0), (1, 1), (2, 2)]}
        (file,) = Path("run/trial_2").glob("*tfevents*")
        file.write_bytes(torn := file.read_bytes() + b"half")
        writer.add_hparams({"lr": 2}, {"best": 3})
    assert (file.read_bytes(), len([*file.parent.glob("*tfevents*")])) == (torn, 2)


def test_a_trial_does_not_take_the_name_of_a_file_of_the_run():
    with SummaryWriter("run") as writer:
        for lr, name in enumerate(["first", "histograms.csv", "projector_config.pbtxt"]):
            writer.add_hparams({"lr": lr}, {}, run_name=name)
        writer.add_histogram("weights", [1, 2])
        writer.add_embedding([[1]])
    assert (len(csv_rows("run", "histograms.csv")), len(embeddings("run"))) == (1, 1)


def test_writers_that_share_a_folder_keep_each_others_embeddings():
    with SummaryWriter("run") as one, SummaryWriter("run") as other:
        for step, writer in enumerate([one, other, one]):
            writer.add_embedding([[step]], global_step=step)
            writer.flush()
    assert embeddings("run") == {f"default:0000{step}": ([[step]], "") for step in range(3)}


@pytest.mark.parametrize("size", [(2, 4), (4, 2)])
def test_an_embeddings_pictures_are_padded_to_squares(size):
    shades = np.arange(1, 6, dtype=np.uint8)
    with SummaryWriter("run") as writer:
        writer.add_embedding(
            np.eye(5), None, shades[:, None, None, None] * np.ones((3, *size), "B")
        )
    with Image.open(*Path("run").glob("projector/*/sprite.png")) as sheet:
        cells = np.array(sheet)[..., 0].reshape(3, 4, 3, 4).swapaxes(1, 2).reshape(9, 4, 4)
    bars = [((4 - side) // 2,) * 2 for side in size]
    assert cells.tolist() == [np.pad(np.full(size, n), bars).tolist() for n in [*shades, *[0] * 4]]


def test_a_subclass_can_set_what_the_peers_have_as_attributes():
    with SummaryWriter("run") as writer:
        writer.file_writer = writer.all_writers = "its own"
        writer.add_scalar("a", 1)
    assert (writer.file_writer, both_scalars("run")) == ("its own", {"a": [(0, 1)]})


def test_a_released_folder_keeps_its_row_and_a_silent_writer_makes_none():
    shutil.copytree(ROOT / "tests/released/killed", "run")
    for writes in (False, True):
        with SummaryWriter("run", write_to_disk=writes) as writer:
            writer.add_hparams({"lr": 5 + writes, "api_key": "hunter2-hunter2"}, {"best": 1})
    assert [config["lr"] for config, _ in trials().values()] == [0.001, 6]
    assert not any(b"hunter2" in path.read_bytes() for path in Path().rglob("*") if path.is_file())


def test_file_writer_sorts_a_summary_into_kinds(warned):
    histo = {"min": 0, "max": 2, "bucket_limit": [1, 2], "bucket": [3, 1]}
    cells = {"dim": [{"size": 1}, {"size": 2}]}
    table = {"dtype": "DT_STRING", "tensor_shape": cells, "string_val": [b"a|b", b"c"]}
    summary = Summary(
        value=[
            {"tag": "plain", "simple_value": 1},
            {"tag": "bare", "tensor": {"dtype": "DT_FLOAT", "float_val": [2]}},
            {"tag": "spread", "histo": histo},
            {"tag": "table", "tensor": table, "metadata": {"plugin_data": {"plugin_name": "text"}}},
            {"tag": "own", "metadata": {"plugin_data": {"plugin_name": "mine", "content": b"x"}}},
        ]
    )
    with SummaryWriter("run") as writer:
        writer.file_writer.add_summary(summary, 3)
        writer.file_writer.add_event(Event(step=4, summary={"value": summary.value[:1]}))
        writer.all_writers["run"].add_summary(summary.SerializeToString(), 5)
        writer.file_writer.add_event(Event(log_message={"message": "hello"}))
    run = rllog.read_run("run")
    assert both_scalars("run") == {"plain": [(3, 1), (4, 1), (5, 1)], "bare": [(3, 2), (5, 2)]}
    assert (run.histograms()[0].edges, run.histograms()[0].counts) == ([0, 1, 2], [3, 1])
    assert run.media("table")[0].read_bytes() == b"| | |\n|-|-|\n|a\\|b|c|"
    assert values_by_tag("run")["own"] == [(3, summary.value[4]), (5, summary.value[4])]
    assert ["log_message" in message for message in warned] == [True]


def test_odd_values_are_mended_with_a_warning(warned):
    with SummaryWriter("run") as writer:
        writer.add_audio("stereo", [[2, 0, np.nan], [-1, 0.5, 0]], sample_rate=8000.0)
        writer.add_pr_curve("logits", [1, 0, 1], [3, -3, np.nan], num_thresholds=3)
        rows = [("a\tb", 1), ("", "c\nd")]
        writer.add_embedding([[np.inf], [1]], rows, metadata_header=("x", "y"), tag='q"/..')
        writer.add_histogram_raw("density", 0, 1, 9, 1, 1, [0.5, np.inf], [0.25, 0.75])
        writer.add_histogram_raw("empty", 0, 0, 0, 0, 0, [1], [0])
        writer.add_image_with_boxes("none", np.zeros((3, 4, 4)), [])
        writer.add_tensor("complex", np.array([1j]))
    found = {tag: points[0][1] for tag, points in values_by_tag("run").items()}
    with wave.open(io.BytesIO(found["stereo"].audio.encoded_audio_string)) as sound:
        samples = np.frombuffer(sound.readframes(9), "<i2").reshape(-1, sound.getnchannels())
    assert samples.tolist() == [[32767, -32767], [0, 16384], [0, 0]]
    assert make_ndarray(found["logits"].tensor)[:2].tolist() == [[1, 1, 1], [1, 0, 0]]
    assert embeddings("run") == {'q"/..:00000': ([[0], [1]], ["x\ty", "a\\tb\t1", "''\tc\\nd"])}
    assert list(found["density"].histo.bucket) == [0, 250_000, 750_000]
    assert make_ndarray(found["complex"].tensor).tolist() == [1j]
    assert ("empty" in found, found["none"].image.width, len(warned)) == (False, 4, 7)


HUGE = np.broadcast_to(0.0, (10**5, 10**4))
PICTURE = np.zeros((3, 4, 4))


@pytest.mark.parametrize(
    ("method", "arguments", "message"),
    [
        ("add_audio", ("x", np.zeros((5, 5))), r"shape \(5, 5\)"),
        ("add_audio", ("x", []), "shape"),
        ("add_audio", ("x", [0], 0, 0), "sample_rate is 0"),
        ("add_audio", ("", [0]), "0 characters"),
        ("add_audio", ("x", [0], "soon"), "step"),
        ("add_embedding", (np.zeros(3),), r"Pass \(N, D\)"),
        ("add_embedding", (HUGE,), "over 50,000,000"),
        ("add_embedding", ([[1]], "ab"), "2 labels in metadata for 1"),
        ("add_embedding", ([[1]], [[1]], None, 0, "x", "ab"), "has 2 names"),
        ("add_embedding", ([[1]], None, np.zeros((2, 3, 4, 4))), "each of the 1 points"),
        ("add_pr_curve", ("x", [1, 0], [1]), "2 labels, 1 predictions"),
        ("add_pr_curve", ("x", [1], [1], 0, 10**9), "num_thresholds"),
        ("add_pr_curve_raw", ("x", [1], [1], [1], [1], [1], [1, 2]), "one per threshold"),
        ("add_mesh", ("x", CORNERS, None, FACES + 1), "numbers of vertices"),
        ("add_mesh", ("x", CORNERS, CORNERS[:, :2]), "colors has shape"),
        ("add_mesh", ("x", np.zeros((4, 2))), r"\(B, N, 3\)"),
        ("add_tensor", ("x", "text"), "numbers"),
        ("add_histogram_raw", ("x", 0, 1, 1, 1, 1, [0, 1], [1]), "right edge"),
        ("add_histogram_raw", ("x", 0, 1, 1, 1, 1, [1, 0], [1, 1]), "must rise"),
        ("add_image_with_boxes", ("x", PICTURE, [[1, 2]]), "x1, y1"),
        ("add_image_with_boxes", ("x", PICTURE, [], 0, None, 10**9), "rescale"),
        ("add_custom_scalars", (["a"],), "Multiline"),
        ("add_custom_scalars_marginchart", (["a"],), "lower and upper"),
    ],
)
def test_bad_input_is_refused_by_name(method, arguments, message):
    with SummaryWriter("run") as writer:
        with pytest.raises((TypeError, ValueError), match=message) as caught:
            getattr(writer, method)(*arguments)
        writer.add_scalar("a", 1)
    assert str(caught.value).startswith(method.removesuffix("_marginchart") + "(")
    assert list(values_by_tag("run")) == ["a"]


def test_a_replay_has_the_charts():
    with SummaryWriter("run") as writer:
        writer.add_scalars("loss", {"a": 1, "b": 2}, 1)
    replay(rllog.read_run("run"), Choice.named("tensorboard"), Path("copies").absolute())
    assert charts("copies/run") == charts("run")


def test_a_trial_that_cannot_be_kept_apart_leaves_the_run_alone(monkeypatch):
    def full_disk(*arguments):
        raise OSError("no space")

    monkeypatch.setattr("rllog._summary.methods.write_trial", full_disk)
    with rllog.SummaryWriter("run") as writer:
        writer.add_hparams({"lr": 0.1}, {"score": 1})
        with pytest.raises(OSError, match="no space"):
            writer.add_hparams({"lr": 0.2}, {"score": 2})
    assert rllog.read_run("run").hparams == {"lr": 0.1}
