"""A writer's `file_writer`, which takes TensorBoard's own messages."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Protocol

from .._inputs import calls
from .._inputs.drafts import Draft
from .._inputs.pixels import Notice
from .._records.gif import is_gif, pillow
from .._records.kinds import Graph, Image, Video
from .._records.media import dimensions
from .._support.messages import describe
from .._support.process import load
from .._tfevents import layouts, summaries, values
from .arguments import RecordHeader, UnusableValue, binned_histogram, summary_record
from .channel import Channel


class _Writer(Protocol):
    """What a `FileWriter` uses of the `SummaryMethods` that made it."""

    _rllog: Channel

    def flush(self) -> None: ...
    def close(self) -> None: ...
    def use_metadata(self, *, global_step: Any, walltime: float | None) -> Any: ...


class FileWriter:
    """Logs messages of TensorBoard, TensorFlow or tensorboardX to a writer's run."""

    def __init__(self, writer: _Writer) -> None:
        self._writer = writer

    @property
    def event_writer(self) -> "FileWriter":
        """This object again, which has all of that one's methods."""
        return self

    def get_logdir(self) -> str:
        """The folder that is written to."""
        return self._writer._rllog.folder

    def add_summary(
        self, summary: Any, global_step: Any = None, walltime: float | None = None
    ) -> None:
        """Log each value of a summary. Every backend gets those of a kind that it knows.

        Args:
            summary: A `Summary` message, or its bytes.
            global_step: The step; 0 without one.
            walltime: Seconds since 1970; now without one.
        """
        for value in _parse(summaries.summary_class(), summary).value:
            call = value.tag or value.node_name, global_step, walltime
            self._writer._rllog.add_all("add_summary", call, _drafts, value)

    def add_event(self, event: Any, step: Any = None, walltime: float | None = None) -> None:
        """Log the summary or the graph in an event.

        Args:
            event: An `Event` message, or its bytes.
            step: Takes the place of the event's own.
            walltime: Takes the place of the event's own.
        """
        event = _parse(values.event_class(), event)
        walltime = (event.wall_time or None) if walltime is None else walltime
        if (content := event.WhichOneof("what")) == "summary":
            self.add_summary(
                event.summary, (event.step or None) if step is None else step, walltime
            )
        elif content == "graph_def":
            self._writer._rllog.add(Graph, event.graph_def, self._writer._rllog.time(walltime))
        elif content not in (None, "file_version"):
            hint = ". To hide later steps, pass purge_step" if content == "session_log" else ""
            notice = self._writer._rllog.logger()._notice("add_event", content)
            notice(f"skipped, as only summaries and graphs are kept{hint}")

    def add_graph(self, graph_profile: Any, walltime: float | None = None) -> None:
        """Log the `GraphDef` of a pair of it and its `RunMetadata`."""
        self.add_onnx_graph(graph_profile[0], walltime)

    def add_onnx_graph(self, graph: Any, walltime: float | None = None) -> None:
        """Log a `GraphDef` message, whatever it was made from."""
        self._writer._rllog.add(
            Graph, graph.SerializeToString(), self._writer._rllog.time(walltime)
        )

    add_openvino_graph = add_onnx_graph

    @contextmanager
    def use_metadata(
        self, *, global_step: Any = None, walltime: float | None = None
    ) -> Iterator["FileWriter"]:
        """As the writer's `use_metadata`."""
        with self._writer.use_metadata(global_step=global_step, walltime=walltime):
            yield self

    def flush(self) -> None:
        """Flush the writer."""
        self._writer.flush()

    def close(self) -> None:
        """Close the writer."""
        self._writer.close()

    def reopen(self) -> None:
        """Open the writer again, as any later call would."""
        self._writer._rllog.logger()


def _parse(message_class: Any, message: Any) -> Any:
    """A message as our own class. Each library has classes of its own, so it goes through bytes."""
    name = message_class.__name__
    if getattr(getattr(message, "DESCRIPTOR", None), "name", None) == name:
        message = message.SerializeToString()
    if not isinstance(message, bytes):
        raise UnusableValue(f"file_writer got {describe(message)}. Pass a {name} or its bytes.")
    try:
        return message_class.FromString(message)
    except load("google.protobuf.message").DecodeError:
        raise ValueError(f"file_writer got bytes that are not a serialized {name}.") from None


def _drafts(header: RecordHeader, notice: Notice, value: Any) -> Iterator[Draft]:
    """The records for one value of a summary."""
    (name, step, now), kind = header, values.kind_of(value)
    if name == values.HPARAMS_TABLE_TAG:
        yield calls.hparams(values.table_hparams(value), now)
    elif name.startswith(values.HPARAMS_PREFIX):
        return  # An experiment summary would fix the columns of every other run.
    elif kind == "scalar" or values.is_bare_number(value):
        plain = value.HasField("simple_value")
        yield calls.scalar(name, value.simple_value if plain else values.array(value), step, now)
    elif kind == "histogram":
        yield from binned_histogram(header, notice, values.bins(value))
    elif kind == "text":
        yield calls.text(name, _markdown(value), step, now, True)
    elif kind:
        yield _picture(header, notice, values.images(value))
    else:
        if name == values.LAYOUT_TAG:
            layouts.merged(None, value)  # Refused now, while the caller can hear of it.
        yield summary_record(header, summaries.of_value(value))


def _markdown(value: Any) -> str:
    """A text summary as Markdown. TensorBoard draws strings of two dimensions as a table."""
    if len(dims := value.tensor.tensor_shape.dim) != 2:
        return values.text(value)
    rows = [[cell.decode(errors="replace") for cell in row] for row in values.array(value)]
    table = [[" "] * dims[1].size, ["-"] * dims[1].size, *rows]
    return "\n".join(f"|{'|'.join(map(_table_cell, row))}|" for row in table)


def _table_cell(text: str) -> str:
    return text.replace("|", "\\|").replace("\n", " ")


def _picture(header: RecordHeader, notice: Notice, files: list[bytes]) -> Image | Video:
    if len(files) != 1:
        name, step, now = header
        pictures = [pillow().open(io.BytesIO(file)) for file in files]
        return calls.image(name, pictures, step, now, notice, "NHWC")
    dimensions(files[0])  # It raises if this is no image.
    return Video(*header, files[0]) if is_gif(files[0]) else Image(*header, files[0])
