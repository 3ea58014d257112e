"""The methods that log what only TensorBoard shows, each as a finished summary."""

from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

from .._tfevents.values import LAYOUT_TAG
from . import arrays
from .base import WriterBase
from .embedding import embedding
from .groups import custom_scalars


class OnlyTensorBoardMethods(WriterBase):
    """Audio, embeddings, PR curves, meshes, tensors and custom charts. The store keeps them too."""

    def add_audio(
        self,
        tag: str,
        snd_tensor: Any,
        global_step: Any = None,
        sample_rate: int = 44100,
        walltime: float | None = None,
    ) -> None:
        """Log a sound, as a 16-bit WAV.

        Args:
            snd_tensor: `(L,)` or `(1, L)`; for stereo `(L, 2)` or `(2, L)`. Floats from -1 to 1,
                or `int16`.
            sample_rate: Samples a second.
        """
        call = tag, global_step, walltime
        self._add_all("add_audio", call, arrays.audio, snd_tensor, sample_rate)

    def add_embedding(
        self,
        mat: Any,
        metadata: Any = None,
        label_img: Any = None,
        global_step: Any = None,
        tag: str = "default",
        metadata_header: Sequence[str] | None = None,
    ) -> None:
        """Log points for TensorBoard's projector. It lists the last one of each tag and step.

        Args:
            mat: `(N, D)`, with a row for each point.
            metadata: N labels; or with `metadata_header`, N rows of them.
            label_img: `(N, C, H, W)`, a picture for each point. It is padded to a square.
            metadata_header: The names of `metadata`'s columns.
        """
        call = tag, global_step, None
        self._add_all("add_embedding", call, embedding, mat, metadata, metadata_header, label_img)

    def add_pr_curve(
        self,
        tag: str,
        labels: Any,
        predictions: Any,
        global_step: Any = None,
        num_thresholds: int = 127,
        weights: Any = None,
        walltime: float | None = None,
    ) -> None:
        """Log a classifier's precision against its recall.

        Args:
            labels: N truths, each 0 or 1.
            predictions: N probabilities that the label is 1.
            num_thresholds: How many even thresholds from 0 to 1 the curve has.
            weights: One number, or N.
        """
        arguments = labels, predictions, num_thresholds, weights
        self._add_all("add_pr_curve", (tag, global_step, walltime), arrays.pr_curve, *arguments)

    def add_pr_curve_raw(
        self,
        tag: str,
        true_positive_counts: Any,
        false_positive_counts: Any,
        true_negative_counts: Any,
        false_negative_counts: Any,
        precision: Any,
        recall: Any,
        global_step: Any = None,
        num_thresholds: int = 127,
        weights: Any = None,
        walltime: float | None = None,
    ) -> None:
        """Log a precision-recall curve that is worked out already.

        Args:
            true_positive_counts: One value for each threshold from 0 to 1, as in the next five.
            num_thresholds: Unused, since the arrays' length says it.
            weights: Unused.
        """
        rows = [true_positive_counts, false_positive_counts, true_negative_counts]
        rows += [false_negative_counts, precision, recall]
        self._add_all("add_pr_curve_raw", (tag, global_step, walltime), arrays.pr_curve_raw, rows)

    def add_mesh(
        self,
        tag: str,
        vertices: Any,
        colors: Any = None,
        faces: Any = None,
        config_dict: Mapping[str, Any] | None = None,
        global_step: Any = None,
        walltime: float | None = None,
    ) -> None:
        """Log a batch of meshes, or without `faces`, of point clouds.

        Args:
            vertices: `(B, N, 3)` coordinates. In all three arrays, a batch of one needs no `B`.
            colors: `(B, N, 3)`, from 0 to 255.
            faces: `(B, F, 3)`, the numbers of each triangle's vertices.
            config_dict: Settings of three.js, for the camera, the lights and the material.
        """
        arguments = vertices, colors, faces, config_dict
        self._add_all("add_mesh", (tag, global_step, walltime), arrays.mesh, *arguments)

    def add_tensor(
        self, tag: str, tensor: Any, global_step: Any = None, walltime: float | None = None
    ) -> None:
        """Store an array of any shape in the event file. TensorBoard has no tab for it.

        Args:
            tensor: Real or complex numbers, or booleans.
        """
        self._add_all("add_tensor", (tag, global_step, walltime), arrays.tensor, tensor)

    def add_custom_scalars(self, layout: Mapping[str, Mapping[str, Sequence[Any]]]) -> None:
        """Add charts of several scalars to the Custom Scalars tab. Earlier charts stay.

        Args:
            layout: `{category: {title: chart}}`. A chart is `["Multiline", tags]`, whose tags are
                regular expressions, or `["Margin", [value, lower, upper]]`.
        """
        self._add_all("add_custom_scalars", (LAYOUT_TAG, 0, None), custom_scalars, layout)

    def add_custom_scalars_multilinechart(
        self, tags: Sequence[str], category: str = "default", title: str = "untitled"
    ) -> None:
        """Add a chart with a line for each of `tags` to the Custom Scalars tab."""
        self.add_custom_scalars({category: {title: ["Multiline", tags]}})

    def add_custom_scalars_marginchart(
        self, tags: Sequence[str], category: str = "default", title: str = "untitled"
    ) -> None:
        """Add a chart of the first of three `tags`, in a band between the other two."""
        self.add_custom_scalars({category: {title: ["Margin", tags]}})

    def add_onnx_graph(self, prototxt: Any = None, onnx_model_file: Any = None) -> NoReturn:
        """Refused: rllog does not read ONNX files."""
        raise NotImplementedError(
            "rllog's SummaryWriter has no add_onnx_graph. Use add_graph on the torch module, or "
            "torch's or tensorboardX's writer on the same folder."
        )

    def add_openvino_graph(self, xmlname: Any) -> NoReturn:
        """Refused: rllog does not read OpenVINO files."""
        raise NotImplementedError(
            "rllog's SummaryWriter has no add_openvino_graph. Use tensorboardX's writer on the "
            "same folder."
        )
