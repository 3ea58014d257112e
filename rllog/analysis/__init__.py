"""From runs to a paper: curves, a score for each run, and statistics over tasks.

    runs = rllog.read_runs("logs")
    analysis.plot(runs, "return", by="algo", panel="env").savefig("curves.pdf")
    scores = analysis.scores(runs, "return", by=["algo", "env"])
    analysis.table(scores, rows="env", columns="algo")
    analysis.aggregate(scores, by="algo", task="env", normalize="minmax")

These need the `analysis` extra. `StoredRun`, `Series`, `StoredHistogram` and `StoredMedia` are the
types of what `rllog.read_run` returns, and need only the base install.
"""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING as _TYPE_CHECKING

if _TYPE_CHECKING:
    from ._aggregate import aggregate as aggregate
    from ._aggregate import improvement as improvement
    from ._aggregate import profile as profile
    from ._data import Series as Series
    from ._data import StoredHistogram as StoredHistogram
    from ._data import StoredMedia as StoredMedia
    from ._data import StoredRun as StoredRun
    from ._listing import summary as summary
    from ._plot import plot as plot
    from ._scores import scores as scores
    from ._table import table as table

# Reading a run imports this package too, and should not pay for the statistics.
_HOMES = {
    "Series": "_data",
    "StoredHistogram": "_data",
    "StoredMedia": "_data",
    "StoredRun": "_data",
    "aggregate": "_aggregate",
    "improvement": "_aggregate",
    "plot": "_plot",
    "profile": "_aggregate",
    "scores": "_scores",
    "summary": "_listing",
    "table": "_table",
}

if not _TYPE_CHECKING:
    __all__ = list(_HOMES)

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'rllog.analysis' has no attribute {name!r}")
        return getattr(_import_module(f".{_HOMES[name]}", __name__), name)

    def __dir__() -> list[str]:
        return __all__
