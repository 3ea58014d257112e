"""A writer's calls that only TensorBoard shows, and reading them back from event files."""

from pathlib import Path

import numpy as np
from google.protobuf import text_format
from helpers import events
from tensorboard.plugins.custom_scalar.layout_pb2 import Layout
from tensorboard.plugins.projector.projector_config_pb2 import ProjectorConfig

LAYOUT = "custom_scalars__config__"
TAGS = ("sound", "curve", "shape_VERTEX", "shape_FACE", "shape_COLOR", "array", "states/embedding")
CORNERS = np.array([[[1, 1, 1], [-1, -1, 1], [1, -1, -1], [-1, 1, -1]]], np.float32)
FACES = np.array([[[0, 2, 3], [0, 3, 1], [0, 1, 2], [1, 3, 2]]])
COLORS = np.array([[[255, 0, 0], [0, 255, 0], [0, 0, 255], [255, 0, 255]]])


def add_each_kind(writer, step):
    random = np.random.default_rng(step)
    labels = np.arange(30) % 3
    pictures = np.eye(3)[labels][:, :, None, None] * np.ones((8, 8))
    writer.add_audio("sound", np.sin(np.arange(8000) * (0.1 + step / 50)) / 2, step, 8000)
    writer.add_pr_curve("curve", labels > 0, (labels + random.random(30) * 2) / 4, step)
    writer.add_mesh("shape", CORNERS * (1 + step), COLORS, FACES, global_step=step)
    writer.add_tensor("array", np.full((2, 3), step), step)
    points = random.normal(size=(30, 4)) + 4 * labels[:, None]
    writer.add_embedding(points, labels, pictures, step, "states")


def values_by_tag(folder):
    found = {}
    for event in events(folder):
        for value in event.summary.value:
            found.setdefault(value.tag, []).append((event.step, value))
    return found


def steps_of_each_kind(folder):
    """The steps, which all kinds and the projector's list must agree on."""
    found = values_by_tag(folder)
    (steps,) = {tuple(step for step, _ in found.get(tag, [])) for tag in TAGS}
    assert list(embeddings(folder)) == [f"states:{step:05}" for step in steps]
    assert len(list(Path(folder).glob("projector/*"))) == len(steps)
    return list(steps)


def embeddings(folder):
    """By name: the vectors, and the lines of the labels."""
    config = Path(folder, "projector_config.pbtxt").read_text()
    return {
        one.tensor_name: (
            np.loadtxt(Path(folder, one.tensor_path), np.float32, ndmin=2).tolist(),
            one.metadata_path and Path(folder, one.metadata_path).read_text("utf-8").splitlines(),
        )
        for one in text_format.Parse(config, ProjectorConfig()).embeddings
    }


def charts(folder):
    """The tags of each chart in the last layout, by category and title."""
    layout = Layout.FromString(values_by_tag(folder)[LAYOUT][-1][1].tensor.string_val[0])
    return {
        (category.title, chart.title): [
            *chart.multiline.tag,
            *((one.value, one.lower, one.upper) for one in chart.margin.series),
        ]
        for category in layout.category
        for chart in category.chart
    }
