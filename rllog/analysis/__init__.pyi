# The public names. Type checkers read this file, and `__init__.py` imports by it.

from ._aggregate import aggregate as aggregate
from ._aggregate import improvement as improvement
from ._aggregate import profile as profile
from ._figures.drawing import plot as plot
from ._listing import summary as summary
from ._ranking import rank as rank
from ._report.table import table as table
from ._scores import scores as scores
from ._types import Series as Series
from ._types import StoredHistogram as StoredHistogram
from ._types import StoredMedia as StoredMedia
from ._types import StoredRun as StoredRun
