"""The methods for histograms, pictures, text and graphs, which most backends show."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .._inputs import calls
from .._inputs.pixels import draw_figure
from .._records.histogram import _tensorflow_edges
from .._records.kinds import Graph
from . import arrays
from .base import WriterBase
from .errors import Untraceable, as_peers_raise


class MediaMethods(WriterBase):
    """Histograms, images, videos, text and graphs."""

    _own_default_bins: Any = None

    @property
    def default_bins(self) -> Any:
        """The edges that `bins="tensorflow"` stands for. They can be set."""
        return (
            _tensorflow_edges().tolist()
            if self._own_default_bins is None
            else self._own_default_bins
        )

    @default_bins.setter
    def default_bins(self, edges: Any) -> None:
        self._own_default_bins = edges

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

        Args:
            bins: A count, rising edges, the name of one of NumPy's rules, or `"tensorflow"`.
            max_bins: The most bins. Unless `bins` is a smaller count, there are so many even ones.
        """
        if self._own_default_bins is not None and isinstance(bins, str) and bins == "tensorflow":
            bins = self._own_default_bins
        if max_bins is not None and (isinstance(bins, str) or np.ndim(bins) or bins > max_bins):
            bins = max_bins
        options: dict[str, Any] = {
            "bins": bins,
            "walltime": self._default_time if walltime is None else walltime,
        }
        with as_peers_raise():
            self._logger().log_histogram(tag, values, self._step_of_call(global_step), **options)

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

        Args:
            min: The lowest value. `max`, `sum` and `sum_squares` are of the values too.
            num: Unused, since the counts add up to it.
            bucket_limits: The right edge of each bucket.
            bucket_counts: How many values each bucket has.
        """
        call, moments = (tag, global_step, walltime), (min, max, sum, sum_squares)
        arguments = moments, bucket_limits, bucket_counts
        self._add_all("add_histogram_raw", call, arrays.histogram_raw, *arguments)

    def add_image(
        self,
        tag: str,
        img_tensor: Any,
        global_step: Any = None,
        walltime: float | None = None,
        dataformats: str = "CHW",
    ) -> None:
        """Log a picture.

        Args:
            img_tensor: Floats from 0 to 1, or `uint8`.
            dataformats: A letter for each axis, from N, C, H and W.
        """
        notice = self._logger()._notice("image", tag)
        step, now = self._step_of_call(global_step), self._time_of_call(walltime)
        self._add(calls.image, tag, img_tensor, step, now, notice, dataformats)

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
        self.add_image(tag, img_tensor, global_step, walltime, dataformats)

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
        arguments = img_tensor, dataformats, box_tensor, labels, rescale
        self._add_all("add_image_with_boxes", call, arrays.image_with_boxes, *arguments)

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
        figures = figure if isinstance(figure, list) else [figure]
        pictures = [draw_figure(one, close) for one in figures]
        self.add_image(tag, pictures, global_step, walltime, "NHWC")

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
        walltime = self._default_time if walltime is None else walltime
        options: dict[str, Any] = {"fps": fps, "walltime": walltime, "layout": dataformats}
        with as_peers_raise():
            self._logger().log_video(tag, vid_tensor, self._step_of_call(global_step), **options)

    def add_text(
        self, tag: str, text_string: str, global_step: Any = None, walltime: float | None = None
    ) -> None:
        """Log Markdown, under the name `tag/text_summary`."""
        step, now = self._step_of_call(global_step), self._time_of_call(walltime)
        self._add(calls.text, f"{tag}/text_summary", text_string, step, now, True)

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
        self._add(_graph, model, input_to_model, self._time_of_call(None), use_strict_trace)


def _graph(model: Any, inputs: Any, now: float, strict: bool) -> Graph:
    try:
        return calls.graph(model, inputs, now, strict)
    except ValueError as error:
        raise Untraceable(*error.args) from error.__cause__
