"""From runs to a paper: curves, a score for each run, and statistics over tasks.

    runs = rllog.read_runs("logs")
    analysis.plot(runs, "return", by="algo", panel="env").savefig("curves.pdf")
    analysis.rank(runs, "return")
    scores = analysis.scores(runs, "return", by="algo", task="env")
    analysis.table(scores, rows="env", columns="algo")
    analysis.aggregate(scores, by="algo", task="env", normalize="minmax")

These need the `analysis` extra. `StoredRun`, `Series`, `StoredHistogram` and `StoredMedia` are the
types of what `rllog.read_run` returns, and need only the base install.
"""

from lazy_loader import attach_stub as _attach_stub

# The names are listed in __init__.pyi, and each is imported on first use.
__getattr__, __dir__, __all__ = _attach_stub(__name__, __file__)
