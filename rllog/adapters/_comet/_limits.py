"""Keeping to the limits of Comet's hosted service, past which it drops or samples values."""

from collections import Counter
from time import monotonic, sleep

from ..._support.messages import WarnOnce
from ...records import Record, Scalars

VALUES_PER_SECOND = 12_000 / 60
_MOST = {"scalar": 15_000, "text": 500, "video": 5_000}


class HostedLimits:
    """Paces the scalars, and warns when a run has more of something than Comet keeps."""

    def __init__(self) -> None:
        self._free_at = 0.0
        self._counts: Counter[tuple[str, str]] = Counter()
        self._warn_once = WarnOnce()

    def wait_for_turn(self, record: Record) -> None:
        if isinstance(record, Scalars):
            sleep(max(self._free_at - monotonic(), 0.0))
            self._free_at = monotonic() + len(record) / VALUES_PER_SECOND

    def count(self, record: Record) -> None:
        kind = record.kind
        for name in record.names if isinstance(record, Scalars) else [""] * (kind in _MOST):
            self._counts[kind, name] += 1
            if self._counts[kind, name] > _MOST[kind]:
                what = f"values of a name, and {name!r} has more" if name else f"{kind}s of a run"
                self._warn_once(
                    kind,
                    f"rllog: Comet's hosted service keeps at most {_MOST[kind]:,} {what}. "
                    f"The rest may be sampled or dropped there.",
                )
