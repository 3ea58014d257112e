"""The class that has all the methods of a `SummaryWriter`."""

import json
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar

import numpy as np

from .._inputs import calls
from .._inputs.pixels import draw_figure
from .._inputs.scalars import to_step, to_wall_time
from .._logger import Logger
from .._record_logger import RecordLogger
from .._records.histogram import tensorflow_edges
from .._records.kinds import Graph
from .._tfevents.values import LAYOUT_TAG
from . import arguments
from .arguments import Untraceable, from_text, raising_as_torch_does
from .channel import Channel
from .file_writer import FileWriter
from .trials import THE_RUN, choose_trial, write_trial

_Self = TypeVar("_Self", bound="SummaryMethods")

if TYPE_CHECKING:
    _assignable = property
else:

    class _assignable:
        """A property that gives way to an assignment, as torch's are plain attributes."""

        def __init__(self, getter):
            self._getter, self.__doc__ = getter, getter.__doc__

        def __get__(self, writer, owner=None):
            return self if writer is None else self._getter(writer)


class SummaryMethods:
    """The methods of torch's and tensorboardX's `SummaryWriter`, with their arguments.

    In each, `tag` is the name, `global_step` the step (0 without one), and `walltime` the seconds
    since 1970 (now without one).
    """

    def __init__(self, channel: Channel) -> None:
        # Users subclass the writer, so no private name is one that they might choose.
        self._rllog = channel

    def get_logdir(self) -> str:
        """The folder that is written to."""
        return self._rllog.folder

    @contextmanager
    def use_metadata(
        self: _Self, *, global_step: Any = None, walltime: float | None = None
    ) -> Iterator[_Self]:
        """In a `with` block, give a step and a time to the calls that have none of their own.

        Args:
            global_step: The step.
            walltime: Seconds since 1970.

        Returns:
            A context manager that gives the writer.
        """
        channel = self._rllog
        before = channel.default_step, channel.default_time
        step = before[0] if global_step is None else to_step(channel.step(global_step))
        moment = before[1] if walltime is None else to_wall_time(walltime)
        channel.default_step, channel.default_time, channel.quick_logger = step, moment, None
        try:
            yield self
        finally:
            channel.default_step, channel.default_time = before

    def flush(self) -> None:
        """Wait until all that was added has been written."""
        self._rllog.logger().flush()

    def close(self) -> None:
        """Only flushes: the logger belongs to whoever made it."""
        self.flush()

    def __enter__(self) -> Any:
        return self

    def __exit__(self, *exception: Any) -> None:
        self.close()

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if "_rllog" not in state:  # As 0.2 and before pickled it.
            self._rllog = Channel(
                state["_logger"],
                state["_folder"],
                keeps_logger=False,
                default_bins=state.get("_own_default_bins"),
            )

    @_assignable
    def file_writer(self) -> FileWriter | None:
        """Takes TensorBoard's own messages, as in `add_summary`. None after `close`.

        Each value goes where the method for its kind sends it. Of hparams only the values are kept,
        and an event that is neither a summary nor a graph is skipped with a warning.
        """
        return FileWriter(self) if _is_open(self._rllog) else None

    @_assignable
    def all_writers(self) -> dict[str, FileWriter] | None:
        """`file_writer`, under the folder's path. None after `close`."""
        return {self._rllog.folder: FileWriter(self)} if _is_open(self._rllog) else None

    @property
    def scalar_dict(self) -> dict[str, list[list[Any]]]:
        """What `export_scalars_to_json` would write now."""
        return self._rllog.groups.collect()

    @scalar_dict.setter
    def scalar_dict(self, points: dict[str, list[list[Any]]]) -> None:
        self._rllog.groups.collect()
        self._rllog.groups.exported = points

    # Scalars and hparams.

    def add_scalar(
        self,
        tag: str,
        scalar_value: Any,
        global_step: Any = None,
        walltime: float | None = None,
        new_style: bool = False,
        double_precision: bool = False,
        display_name: str = "",
        summary_description: str = "",
    ) -> None:
        """Log a number.

        TensorBoard always gets a float32. The store has the exact value.

        Args:
            scalar_value: A number, a text that spells one, or an array or tensor of one element.
            new_style: Unused, as are the arguments after it.
        """
        logger = self._rllog.quick_logger
        if logger is not None and walltime is None:
            try:
                if type(global_step) is int:
                    return logger.log_scalar(tag, scalar_value, global_step)
                step = 0 if global_step is None else self._rllog.step(global_step)
                return logger.log_scalar(tag, scalar_value, step)
            except (TypeError, ValueError):
                pass  # The value is text or the run is closed, or else the error comes again below.
        channel = self._rllog
        _add_scalar_slowly(
            channel, tag, from_text(scalar_value), channel.step(global_step), walltime
        )

    def add_scalars(
        self,
        main_tag: str,
        tag_scalar_dict: Mapping[str, Any],
        global_step: Any = None,
        walltime: float | None = None,
    ) -> None:
        """Log numbers as `main_tag/key`. The Custom Scalars tab draws them in one chart.

        A name with a `(` is left out of that chart, as TensorBoard would then draw none of its
        lines. Of writers that share a folder at the same time, the tab may show only one's charts.

        Args:
            tag_scalar_dict: A number for each key.
        """
        logger, groups = self._rllog.logger(), self._rllog.groups
        if not logger._enabled():
            return
        step, now = self._rllog.step(global_step), self._rllog.time(walltime)
        with raising_as_torch_does():
            points = calls.metrics(from_text({main_tag: tag_scalar_dict}), step, now)
        groups.keep(points, self._rllog.has_step(global_step))
        chart = groups.new_chart(str(main_tag), points) if points._count else None
        logger._submit(points)
        if chart and _may_show_charts(logger):
            logger._submit(chart)

    def export_scalars_to_json(self, path: str | os.PathLike[str]) -> None:
        """Write what `add_scalars` was given since the last export, as tensorboardX does.

        Args:
            path: The file. It gets `{"<logdir>/<main_tag>/<key>": [[time, step, value], ...]}`.
        """
        Path(path).write_text(json.dumps(self._rllog.groups.collect()), encoding="utf-8")
        self._rllog.groups.exported = {}

    def add_hparams(
        self,
        hparam_dict: Any,
        metric_dict: Mapping[str, Any],
        hparam_domain_discrete: Any = None,
        run_name: Any = None,
        global_step: Any = None,
        *,
        name: str | None = None,
    ) -> None:
        """Log a row of the HParams table.

        The first trial is the run itself. A call that changes a value, or repeats the values under
        a new name, starts another trial in a sub-folder. Any other merges into the latest.

        Args:
            hparam_dict: Any config that `log_hparams` takes.
            metric_dict: The trial's results. Without a step, each follows its name's last one.
            hparam_domain_discrete: Unused.
            run_name: Names a later trial's folder. `"."` always merges into the run itself.
            name: tensorboardX's word for `run_name`.
        """
        if isinstance(hparam_domain_discrete, str):  # tensorboardX has `name` here,
            name = hparam_domain_discrete
        if not isinstance(run_name, str | os.PathLike | None) and global_step is None:
            run_name, global_step = None, run_name  # and then the step.
        logger = self._rllog.logger()
        if not logger._enabled():
            return
        # At step 0 they would make TensorBoard hide a curve of the same name.
        has_step = self._rllog.has_step(global_step)
        step, now = self._rllog.step(global_step) if has_step else None, self._rllog.time(None)
        with raising_as_torch_does():
            config = calls.hparams(hparam_dict, now)
            results = calls.metrics(from_text(metric_dict), step, now)
        folder, label = Path(logger.log_dir), str(run_name or name or "") or None
        if _writes_here(logger):
            trial = choose_trial(folder, config._config, label, self._rllog.owns_config)
            if trial != THE_RUN:
                write_trial(folder, trial, [config, results])
                return _warn_of_remote_backends(logger)
        logger.log_hparams(hparam_dict)
        logger._submit(results)

    # Histograms, pictures, text and graphs, which most backends show.

    @property
    def default_bins(self) -> Any:
        """The edges that `bins="tensorflow"` stands for. They can be set."""
        edges = self._rllog.default_bins
        return tensorflow_edges().tolist() if edges is None else edges

    @default_bins.setter
    def default_bins(self, edges: Any) -> None:
        self._rllog.default_bins = edges

    def add_histogram(
        self,
        tag: str,
        values: Any,
        global_step: Any = None,
        bins: Any = "tensorflow",
        walltime: float | None = None,
        max_bins: int | None = None,
    ) -> None:
        """Log the distribution of an array of any shape.

        Empty or all-NaN input warns instead of raising. Values beyond given edges are kept.

        Args:
            bins: A count, rising edges, the name of one of NumPy's rules, or `"tensorflow"`.
            max_bins: The most bins. Unless `bins` is a smaller count, there are so many even ones.
        """
        if self._rllog.default_bins is not None and isinstance(bins, str) and bins == "tensorflow":
            bins = self._rllog.default_bins
        if max_bins is not None and (isinstance(bins, str) or np.ndim(bins) or bins > max_bins):
            bins = max_bins
        options: dict[str, Any] = {
            "bins": bins,
            "walltime": self._rllog.default_time if walltime is None else walltime,
        }
        with raising_as_torch_does():
            self._rllog.logger().log_histogram(
                tag, values, self._rllog.step(global_step), **options
            )

    def add_histogram_raw(
        self,
        tag: str,
        min: Any,
        max: Any,
        num: Any,
        sum: Any,
        sum_squares: Any,
        bucket_limits: Any,
        bucket_counts: Any,
        global_step: Any = None,
        walltime: float | None = None,
    ) -> None:
        """Log a histogram that is binned already.

        Counts that are not whole, such as densities, are scaled up and rounded.

        Args:
            min: The lowest value. `max`, `sum` and `sum_squares` are of the values too.
            num: Unused, since the counts add up to it.
            bucket_limits: The right edge of each bucket.
            bucket_counts: How many values each bucket has.
        """
        call, moments = (tag, global_step, walltime), (min, max, sum, sum_squares)
        given = moments, bucket_limits, bucket_counts
        self._rllog.add_all("add_histogram_raw", call, arguments.histogram_raw, *given)

    def add_image(
        self,
        tag: str,
        img_tensor: Any,
        global_step: Any = None,
        walltime: float | None = None,
        dataformats: str = "CHW",
    ) -> None:
        """Log a picture.

        Unlike in torch, pixels are rounded and not truncated, and two channels are refused.

        Args:
            img_tensor: Floats from 0 to 1, or `uint8`.
            dataformats: A letter for each axis, from N, C, H and W.
        """
        _add_image(self._rllog, tag, img_tensor, global_step, walltime, dataformats)

    def add_images(
        self,
        tag: str,
        img_tensor: Any,
        global_step: Any = None,
        walltime: float | None = None,
        dataformats: str = "NCHW",
    ) -> None:
        """Log a batch or a list of pictures, tiled into one. The arguments are `add_image`'s."""
        if isinstance(img_tensor, list) and "N" not in dataformats.upper():  # tensorboardX's way
            dataformats = "N" + dataformats
        _add_image(self._rllog, tag, img_tensor, global_step, walltime, dataformats)

    def add_image_with_boxes(
        self,
        tag: str,
        img_tensor: Any,
        box_tensor: Any,
        global_step: Any = None,
        walltime: float | None = None,
        rescale: Any = 1,
        dataformats: Any = "CHW",
        labels: Sequence[str] | None = None,
    ) -> None:
        """Log a picture with red boxes drawn on it.

        Args:
            img_tensor: As in `add_image`, with `dataformats`.
            box_tensor: `(N, 4)`: each box's left, top, right and bottom, in pixels.
            rescale: A factor for the size of the result.
            labels: A text for each box.
        """
        if isinstance(rescale, str):  # tensorboardX has `dataformats` and `labels` here.
            by_position = not (isinstance(dataformats, str) and dataformats == "CHW")
            rescale, dataformats, labels = 1, rescale, dataformats if by_position else labels
        call = tag, global_step, walltime
        given = img_tensor, dataformats, box_tensor, labels, rescale
        self._rllog.add_all("add_image_with_boxes", call, arguments.image_with_boxes, *given)

    def add_figure(
        self,
        tag: str,
        figure: Any,
        global_step: Any = None,
        close: bool = True,
        walltime: float | None = None,
    ) -> None:
        """Log a matplotlib figure, or a list of them, as a picture.

        Args:
            close: Whether to close the figures afterwards.
        """
        # It goes through `add_image` in torch's layouts, which a subclass may rely on.
        figures = figure if isinstance(figure, list) else [figure]
        pictures = [np.moveaxis(draw_figure(one, close)[..., :3], -1, 0) for one in figures]
        given, layout = (pictures, "NCHW") if figures is figure else (pictures[0], "CHW")
        self.add_image(tag, given, global_step, walltime, dataformats=layout)

    def add_video(
        self,
        tag: str,
        vid_tensor: Any,
        global_step: Any = None,
        fps: float = 4,
        walltime: float | None = None,
        dataformats: str = "NTCHW",
    ) -> None:
        """Log a batch of clips, tiled into one.

        Args:
            vid_tensor: Floats from 0 to 1, or `uint8`.
            fps: Frames a second.
            dataformats: A letter for each axis, from N, T, C, H and W.
        """
        walltime = self._rllog.default_time if walltime is None else walltime
        options: dict[str, Any] = {"fps": fps, "walltime": walltime, "layout": dataformats}
        with raising_as_torch_does():
            self._rllog.logger().log_video(
                tag, vid_tensor, self._rllog.step(global_step), **options
            )

    def add_text(
        self, tag: str, text_string: str, global_step: Any = None, walltime: float | None = None
    ) -> None:
        """Log Markdown, under the name `tag/text_summary`."""
        step, now = self._rllog.step(global_step), self._rllog.time(walltime)
        self._rllog.add(calls.text, f"{tag}/text_summary", text_string, step, now, True)

    def add_graph(
        self,
        model: Any,
        input_to_model: Any = None,
        verbose: bool = False,
        use_strict_trace: bool = True,
    ) -> None:
        """Log the graph of a torch module. Only this method needs torch.

        Args:
            input_to_model: A tensor or a tuple of them, to trace the module on.
            verbose: Unused.
            use_strict_trace: False lets the module return lists and dicts.
        """
        self._rllog.add(_graph, model, input_to_model, self._rllog.time(None), use_strict_trace)

    # What only TensorBoard shows. The store keeps it too.

    def add_audio(
        self,
        tag: str,
        snd_tensor: Any,
        global_step: Any = None,
        sample_rate: int = 44100,
        walltime: float | None = None,
    ) -> None:
        """Log a sound, as a 16-bit WAV.

        NaN and infinity become 0, with a warning, as they do in embeddings and meshes.

        Args:
            snd_tensor: `(L,)` or `(1, L)`; for stereo `(L, 2)` or `(2, L)`. Floats from -1 to 1,
                or `int16`.
            sample_rate: Samples a second.
        """
        call = tag, global_step, walltime
        self._rllog.add_all("add_audio", call, arguments.audio, snd_tensor, sample_rate)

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

        A running TensorBoard does not see that list change, so restart it after adding some or
        after a rewind.

        Args:
            mat: `(N, D)`, with a row for each point.
            metadata: N labels; or with `metadata_header`, N rows of them.
            label_img: `(N, C, H, W)`, a picture for each point. It is padded to a square.
            metadata_header: The names of `metadata`'s columns.
        """
        call = tag, global_step, None
        self._rllog.add_all(
            "add_embedding", call, arguments.embedding, mat, metadata, metadata_header, label_img
        )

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

        Predictions outside 0 to 1 are clipped, where torch drops them.

        Args:
            labels: N truths, each 0 or 1.
            predictions: N probabilities that the label is 1.
            num_thresholds: How many even thresholds from 0 to 1 the curve has.
            weights: One number, or N.
        """
        given = labels, predictions, num_thresholds, weights
        self._rllog.add_all(
            "add_pr_curve", (tag, global_step, walltime), arguments.pr_curve, *given
        )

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
        self._rllog.add_all(
            "add_pr_curve_raw", (tag, global_step, walltime), arguments.pr_curve_raw, rows
        )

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

        Float colours that are all at most 1 are scaled to 255.

        Args:
            vertices: `(B, N, 3)` coordinates. In all three arrays, a batch of one needs no `B`.
            colors: `(B, N, 3)`, from 0 to 255.
            faces: `(B, F, 3)`, the numbers of each triangle's vertices.
            config_dict: Settings of three.js, for the camera, the lights and the material.
        """
        given = vertices, colors, faces, config_dict
        self._rllog.add_all("add_mesh", (tag, global_step, walltime), arguments.mesh, *given)

    def add_tensor(
        self, tag: str, tensor: Any, global_step: Any = None, walltime: float | None = None
    ) -> None:
        """Store an array of any shape in the event file. TensorBoard has no tab for it.

        Args:
            tensor: Real or complex numbers, or booleans.
        """
        self._rllog.add_all("add_tensor", (tag, global_step, walltime), arguments.tensor, tensor)

    def add_custom_scalars(self, layout: Mapping[str, Mapping[str, Sequence[Any]]]) -> None:
        """Add charts of several scalars to the Custom Scalars tab. Earlier charts stay.

        Args:
            layout: `{category: {title: chart}}`. A chart is `["Multiline", tags]`, whose tags are
                regular expressions, or `["Margin", [value, lower, upper]]`.
        """
        self._rllog.add_all(
            "add_custom_scalars", (LAYOUT_TAG, 0, None), arguments.custom_scalars, layout
        )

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

    def _get_file_writer(self) -> FileWriter:
        """An open `file_writer`. Subclasses of torch's and tensorboardX's writers call this."""
        self._rllog.logger()
        return FileWriter(self)


def _is_open(channel: Channel) -> bool:
    return channel.is_open is None or channel.is_open()


def _add_scalar_slowly(
    channel: Channel, tag: str, value: Any, step: Any, walltime: float | None
) -> None:
    if walltime is not None or channel.default_time is not None:
        channel.add(calls.scalar, tag, value, step, channel.time(walltime))
        return
    logger = channel.logger()
    if channel.keeps_logger and channel.default_step is None:
        channel.quick_logger = logger
    with raising_as_torch_does():
        logger.log_scalar(tag, value, step)


def _add_image(
    channel: Channel, tag: str, pixels: Any, step: Any, walltime: float | None, layout: str
) -> None:
    notice = channel.logger()._notice("image", tag)
    channel.add(
        calls.image, tag, pixels, channel.step(step), channel.time(walltime), notice, layout
    )


def _graph(model: Any, inputs: Any, now: float, strict: bool) -> Graph:
    try:
        return calls.graph(model, inputs, now, strict)
    except ValueError as error:
        raise Untraceable(*error.args) from error.__cause__


def _backends(logger: RecordLogger) -> list[Logger]:
    """The backends behind a logger. None are known in a worker."""
    return list(getattr(logger, "adapters", {"": logger}).values())


def _may_show_charts(logger: RecordLogger) -> bool:
    """Whether a backend may be TensorBoard. Any other would only warn of a chart."""
    backends = _backends(logger)
    return not backends or any(hasattr(backend, "_shows_charts") for backend in backends)


def _writes_here(logger: RecordLogger) -> bool:
    """Whether this process writes to the logger's folder. A silent rank does not."""
    return logger._reaches_a_writer() and not logger._is_closed and os.path.isdir(logger.log_dir)


def _warn_of_remote_backends(logger: RecordLogger) -> None:
    for backend in _backends(logger):
        if "summary" not in getattr(backend, "kinds", ()):
            backend._warn_once(
                "trials",
                f"rllog: each later trial of add_hparams is a run of its own in {logger.log_dir}, "
                f"and {type(backend).__name__} does not get it. Send those with `rllog sync`.",
            )
