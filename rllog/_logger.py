"""The abstract base of every backend."""

import os
import time
from abc import ABC, abstractmethod
from types import TracebackType
from typing import Any, TypeVar

from ._disk.layout import absolute
from ._inputs import calls
from ._inputs.metrics import LeaveOut, as_mapping, is_tree
from ._inputs.pixels import Notice
from ._inputs.scalars import to_name
from ._records.kinds import LAYOUT_NAME, Record
from ._support.messages import WarnOnce, shorten

_Self = TypeVar("_Self", bound="Logger")
_PLURALS = {"text": "text", "hparams": "hparams", "summary": "TensorBoard summaries"}


class Logger(ABC):
    """The base of every logger, and the easy way to write a backend of your own.

    Override the four abstract methods; the rest have defaults. Under `set_adapter`, your subclass
    is built, called and closed on one thread, in the order of logging. Whatever the training code
    passed, it gets the clean values that each method describes. When it fails, it just raises.

    Args:
        exp_name: The run's name.
        log_dir: The folder that holds runs.

    Attributes:
        exp_name: The run's name.
        log_dir: The run's own folder, `log_dir/exp_name`, as an absolute `Path`.
    """

    def __init__(self, exp_name: str, log_dir: str | os.PathLike[str] = "logs") -> None:
        self.exp_name = exp_name
        self.log_dir = absolute(log_dir) / exp_name

    @abstractmethod
    def log_scalar(self, name: str, value: Any, step: Any = None) -> None:
        """Log one number. A backend gets a `str`, a `float` and an `int`."""

    @abstractmethod
    def log_video(self, name: str, video: Any, step: Any = None, **kwargs: Any) -> None:
        """Log a clip. A backend gets a `uint8` array `(T, H, W, 3)`, and `fps` as a keyword."""

    @abstractmethod
    def log_hparams(self, cfg: Any) -> None:
        """Log a config. A backend gets all of it so far, as a nested dict that JSON can hold."""

    @abstractmethod
    def log_histogram(self, name: str, data: Any, step: Any = None, **kwargs: Any) -> None:
        """Log a distribution. A backend gets flat finite `float64`, and `bins` as a keyword."""

    def log_metrics(self, mapping: Any, step: Any = None, *, strict: bool = True) -> None:
        """Log several scalars, by calling `log_scalar` for each. It takes what a `Run`'s takes.

        A run does not call this on its backends, so there is no need to override it.
        """
        for draft in calls.metric_drafts(mapping, step, time.time(), self._leave_out(strict)):
            for name, whole_step, value, _ in draft:
                self.log_scalar(name, value, whole_step)

    def log_text(self, name: str, text: str, step: Any = None) -> None:
        """Log text, to be shown as it is. A backend without this method gets one warning."""
        self._lacks("text")

    def log_image(self, name: str, image: Any, step: Any = None) -> None:
        """Log a picture. A backend gets a `uint8` array `(H, W, 3)`."""
        self._lacks("images")

    def log_graph(self, model: Any, inputs: Any) -> None:
        """Log the graph of a torch module, traced on `inputs`."""
        self._lacks("graphs")

    def rewind(self, step: Any) -> None:
        """Take back every point after `step`. A run calls this to go back to a checkpoint."""
        self._warn_once(
            "rewind", f"rllog: {type(self).__name__} can't take points back; its curves may double."
        )

    def with_prefix(self, prefix: str) -> "Logger":
        """Return a view of this logger that puts `prefix/` before every name."""
        return Prefixed(self, prefix)

    def flush(self) -> None:  # noqa: B027
        """Make everything logged so far readable by others."""

    def close(self) -> None:
        """Flush, and let go of the backend."""
        self.flush()

    @property
    def experiment(self) -> Any:
        """The backend's own client or writer, for what rllog has no method for.

        `_create_experiment` makes it on first use. A run gives that of its first backend.
        """
        if "_experiment" not in self.__dict__:
            self._before_use()
            self._experiment = self._create_experiment()
        return self._experiment

    @experiment.setter
    def experiment(self, handle: Any) -> None:
        self._experiment = handle

    def _create_experiment(self) -> Any:
        return None

    def _before_use(self) -> None:  # noqa: B027
        """A `BatchLogger` that is used directly opens itself here."""

    def __enter__(self: _Self) -> _Self:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self.close()

    def __repr__(self) -> str:
        name, folder = getattr(self, "exp_name", ""), getattr(self, "log_dir", "")
        return f"{type(self).__name__}(exp_name={name!r}, log_dir={str(folder)!r})"

    def _warn_once(self, key: object, message: str) -> None:
        # Made here and not in __init__, which a subclass may not call.
        self.__dict__.setdefault("_warnings", WarnOnce())(key, message)

    def _notice(self, kind: str, name: str) -> Notice:
        return lambda what: self._warn_once((kind, name, what), f"rllog: {kind} {name!r}: {what}.")

    def _leave_out(self, strict: bool) -> LeaveOut | None:
        def warn(name: str, reason: str) -> None:
            message = f"rllog: log_metrics leaves out {shorten(name, 80)}: {reason}"
            self._warn_once(("left out", name), message)

        return None if strict else warn

    def _lacks(self, what: str) -> None:
        self._warn_once(what, f"rllog: {type(self).__name__} does not store {what}.")

    def _lacks_kind_of(self, record: Record) -> None:
        if getattr(record, "name", None) != LAYOUT_NAME:
            self._lacks(_PLURALS.get(record.kind, f"{record.kind}s"))


class Prefixed(Logger):
    """A view of a logger that puts a prefix before every name.

    Closing it leaves the logger open.
    """

    def __init__(self, logger: Logger, prefix: str) -> None:
        try:
            self._prefix = to_name(prefix).removesuffix("/") + "/"
        except Exception as error:
            raise calls.blame("with_prefix", prefix, error) from None
        self._logger = logger

    def _name(self, name: str) -> str:
        try:
            return self._prefix + to_name(name)
        except Exception:
            return name  # For the logger to refuse.

    def log_scalar(self, name: str, value: Any, step: Any = None) -> None:
        self._logger.log_scalar(self._name(name), value, step)

    def log_video(self, name: str, video: Any, step: Any = None, **kwargs: Any) -> None:
        self._logger.log_video(self._name(name), video, step, **kwargs)

    def log_hparams(self, cfg: Any) -> None:
        self._logger.log_hparams(cfg)

    def log_histogram(self, name: str, data: Any, step: Any = None, **kwargs: Any) -> None:
        self._logger.log_histogram(self._name(name), data, step, **kwargs)

    def log_metrics(self, mapping: Any, step: Any = None, *, strict: bool = True) -> None:
        if is_tree(mapping):
            mapping = {self._prefix[:-1]: as_mapping(mapping)}
        self._logger.log_metrics(mapping, step, strict=strict)

    def log_text(self, name: str, text: str, step: Any = None) -> None:
        self._logger.log_text(self._name(name), text, step)

    def log_image(self, name: str, image: Any, step: Any = None) -> None:
        self._logger.log_image(self._name(name), image, step)

    def log_graph(self, model: Any, inputs: Any) -> None:
        self._logger.log_graph(model, inputs)

    def rewind(self, step: Any) -> None:
        self._logger.rewind(step)

    def flush(self) -> None:
        self._logger.flush()

    def close(self) -> None:
        pass

    def _create_experiment(self) -> Any:
        return self._logger.experiment

    def __getattr__(self, attribute: str) -> Any:
        if attribute in ("exp_name", "log_dir"):
            return getattr(self._logger, attribute)
        raise AttributeError(f"a logger made by with_prefix has no attribute {attribute!r}")


def unwrap_prefixes(logger: Logger) -> tuple[Logger, str]:
    """The logger behind any views made by `with_prefix`, and what they put before a name."""
    prefix = ""
    while isinstance(logger, Prefixed):
        prefix = logger._prefix + prefix
        logger = logger._logger
    return logger, prefix
