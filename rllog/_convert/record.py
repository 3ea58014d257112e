"""What all kinds of record have in common."""

from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

from numpy.typing import NDArray

from .tally import Tally

OVERHEAD_BYTES = 500
_LARGE_BYTES = 8 * 1024**2
_Array = TypeVar("_Array", bound=NDArray[Any])

KINDS: dict[str, type["Record"]] = {}


def read_only(array: _Array) -> _Array:
    view = array.view()
    view.flags.writeable = False
    return view


class Record:
    """Something that was logged. `kind` says what, as `"scalar"` or `"video"` does."""

    kind: ClassVar[str]
    if TYPE_CHECKING:  # Each kind has it as a field.

        @property
        def wall_time(self) -> float: ...

    _count = 1

    def __init_subclass__(cls) -> None:
        if "kind" in vars(cls):
            KINDS[cls.kind] = cls

    @property
    def _nbytes(self) -> int:
        """About how much memory it holds."""
        fields = vars(self).copy().values()
        sizes = (len(v) if isinstance(v, str | bytes) else getattr(v, "nbytes", 0) for v in fields)
        return OVERHEAD_BYTES + sum(sizes)

    @property
    def _is_slow(self) -> bool:
        """Whether encoding it could hold up the records behind it."""
        return self._nbytes > _LARGE_BYTES

    @cached_property
    def _tally(self) -> Tally:
        return Tally()

    def _slice(self, start: int, end: int | None = None) -> "Record":
        """Some of its points. Any record but a block of scalars has only one."""
        return self

    def _parts(self, limit: int) -> Iterator["Record"]:
        return (self._slice(start, start + limit) for start in range(0, self._count, limit))

    def _log_to(self, logger: Any) -> None:
        """Make the call that a four-method `Logger` gets for it, with arguments of its own."""
        raise NotImplementedError
