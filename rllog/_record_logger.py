"""The base of every logger that turns calls into records: runs, handles and `BatchLogger`."""

import time
from abc import abstractmethod
from typing import Any

from ._inputs import calls
from ._inputs.drafts import Draft
from ._logger import Logger
from ._support.process import Switch
from ._support.threads import this_thread


class RecordLogger(Logger):
    """Checks and copies the arguments of each log call, and submits them as a draft."""

    _is_closed = False

    @abstractmethod
    def _submit(self, draft: Draft) -> None:
        """Take what a call has made."""

    def log_scalar(self, name: str, value: Any, step: Any = None) -> None:
        """Log one number.

        Args:
            name: Any text. Viewers group names by what comes before a `/`.
            value: A number, a bool, or an array or tensor of one element, on any device.
            step: An integer or a whole float. None means this name's last step plus one, starting
                at 0.
        """
        if self._enabled():
            self._submit(calls.scalar(name, value, step, self._now()))

    def log_metrics(self, mapping: Any, step: Any = None, *, strict: bool = True) -> None:
        """Log several scalars at one step, or arrays of them at an array of steps.

        A mapping is read by its keys, even if it also has attribute access, and is never changed. A
        pandas Series with text labels counts as one. With a single step, all the tensors on one
        device are copied from it together.

        Args:
            mapping: Names and their values, as a mapping, a named tuple or a dataclass. These may
                be nested; the keys are then joined with `/`.
            step: One step, as in `log_scalar`. Or an array of shape `(n,)` from NumPy, torch or
                JAX, and then each value has the shape `(n,)` or `(n, 1)`.
            strict: False leaves out any value that does not fit, such as the text in an
                environment's `info`, and warns once for each name. True raises and logs nothing.
        """
        if self._enabled():
            for draft in calls.metric_drafts(mapping, step, self._now(), self._leave_out(strict)):
                self._submit(draft)

    def log_video(
        self,
        name: str,
        video: Any,
        step: Any = None,
        *,
        fps: float | None = None,
        layout: str | None = None,
        walltime: float | None = None,
        **kwargs: Any,
    ) -> None:
        """Log a clip, or a batch of clips side by side.

        Without `layout`, a list of tuples is the steps of a vector environment, and any other list
        of batches is refused. An array has its clips first, and is refused if that gives more clips
        than frames.

        Args:
            name: Any text.
            video: An array or tensor of shape `(T, H, W, C)`, `(T, C, H, W)` or `(T, H, W)`, a
                batch `(N, T, ...)` of those, or a list of frames. `C` is 1, 3 or 4. Pixels go from
                0 to 255, or from 0 to 1 if they are floats.
            step: As in `log_scalar`.
            fps: Frames per second. None means 30.
            layout: The order of the axes, such as `"TCHW"`, where the shape leaves it in doubt,
                as that of a list of batches does.
            walltime: Seconds since 1970. None means now.
            **kwargs: Passed on to backends of your own.
        """
        if self._enabled():
            options = {**kwargs, "fps": fps, "layout": layout, "walltime": walltime}
            notice = self._notice("video", name)
            self._submit(calls.video(name, video, step, self._now(), notice, options))

    def log_hparams(self, cfg: Any) -> None:
        """Log a config, with its secrets masked. A later call merges into what is there.

        Some kinds of config have rules of their own:

        - A dataclass also gives the public attributes that were added to it. A `MISSING` field is
          `???`.
        - A Hydra config is resolved key by key. `???` and an interpolation that fails keep their
          text.
        - In a `ConfigDict`, an unset placeholder is None, or `???` if it is required.
        - absl's own flags are left out, unless the command line sets them.
        - An object with methods counts as a plain config if its class is nested, or has a name that
          ends in `Config`, `Cfg`, `Params`, `Args` or the like. If it prints itself and leaves out
          one of its strings, as it would a password, only the printed text is stored.

        Args:
            cfg: A mapping, a Hydra config, a dataclass, a `Namespace`, absl's flags, or any class
                or object whose attributes are the settings.
        """
        if self._enabled():
            self._submit(calls.hparams(cfg, self._now()))

    def log_histogram(
        self,
        name: str,
        data: Any,
        step: Any = None,
        *,
        bins: Any = None,
        walltime: float | None = None,
        **kwargs: Any,
    ) -> None:
        """Log how a set of numbers is distributed.

        If you give the edges, values outside them get an extra bin at that end. A histogram with no
        finite value is skipped, with a warning.

        Args:
            name: Any text.
            data: An array, tensor or sequence of any shape. NaN and infinite values are left out,
                with a warning.
            step: As in `log_scalar`.
            bins: How many bins; or their rising edges; or the name of one of NumPy's rules, or
                `"tensorflow"`. None means 64.
            walltime: Seconds since 1970. None means now.
            **kwargs: Passed on to backends of your own.
        """
        if self._enabled():
            options = {**kwargs, "bins": bins, "walltime": walltime}
            notice = self._notice("histogram", name)
            if record := calls.histogram(name, data, step, self._now(), notice, options):
                self._submit(record)

    def log_text(self, name: str, text: str, step: Any = None) -> None:
        """Log a piece of text.

        Args:
            name: Any text.
            text: It is shown as it is, never as Markdown or HTML. Known secrets are masked.
            step: As in `log_scalar`.
        """
        if self._enabled():
            self._submit(calls.text(name, text, step, self._now()))

    def log_image(self, name: str, image: Any, step: Any = None) -> None:
        """Log a picture.

        Args:
            name: Any text.
            image: An array or tensor of shape `(H, W, C)`, `(C, H, W)` or `(H, W)`, or a batch of
                one such; a Pillow image; or a matplotlib figure. Pixels are as in `log_video`.
            step: As in `log_scalar`.
        """
        if self._enabled():
            self._submit(calls.image(name, image, step, self._now(), self._notice("image", name)))

    def log_graph(self, model: Any, inputs: Any) -> None:
        """Log the graph of a model, for TensorBoard's Graphs tab.

        A copy that shares the model's weights is traced, in evaluation mode. The model, the inputs
        and the global random generators stay as they were. `DistributedDataParallel` and
        `torch.compile` are unwrapped.

        Args:
            model: A `torch.nn.Module`.
            inputs: A tensor, or a tuple of them, to trace the model on.
        """
        if self._enabled():
            self._submit(calls.graph(model, inputs, self._now()))

    def _stop_accepting(self) -> None:
        """From now on, logging is a mistake."""
        self._is_closed = True

    def _reaches_a_writer(self) -> bool:
        """False on a rank that does not write."""
        return True

    def _enabled(self) -> bool:
        # A record on its way through an override was logged while logging was on.
        return Switch.on or this_thread.wall_time is not None

    def _now(self) -> float:
        return time.time() if this_thread.wall_time is None else this_thread.wall_time
