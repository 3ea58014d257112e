"""Which of several methods is the best, and which can't be told from it."""

import math

import numpy as np

from .bands import Floats, centers, squared_error
from .student import ALPHA, combined_freedom, p_value

TESTS = {"mean": "a Welch t-test", "iqm": "a Yuen t-test", "median": "a Welch t-test on ranks"}


def best_and_tied(samples: list[Floats], stat: str) -> list[int]:
    """The places of the highest sample, and of those that no test tells from a higher one.

    It need not be the highest that shows a sample to be worse, as that may vary too much to show
    anything. A diverged run is -inf, and a sample whose `stat` has no value is never among them.
    """
    values = {i: centers(sample[:, None], stat).item() for i, sample in enumerate(samples)}
    rivals = sorted((i for i in values if not math.isnan(values[i])), key=lambda i: -values[i])

    def beats(higher: int, lower: int) -> bool:
        if math.isclose(values[higher], values[lower], rel_tol=1e-12):
            return False
        # Bonferroni's correction. Without it, some of many equal methods would lose by luck.
        return _chance_if_equal(samples[higher], samples[lower], stat) < ALPHA / (len(rivals) - 1)

    return [i for place, i in enumerate(rivals) if not any(beats(j, i) for j in rivals[:place])]


def _chance_if_equal(first: Floats, second: Floats, stat: str) -> float:
    """The two-sided p-value. One run shows no spread, so it can be told from nothing."""
    if min(len(first), len(second)) < 2:
        return 1.0
    if stat == "median":
        both = np.sort(np.concatenate([first, second]))
        first, second = (
            (both.searchsorted(one, "left") + both.searchsorted(one, "right")) / 2
            for one in (first, second)
        )
        stat = "mean"
    columns = [np.sort(one)[:, None] for one in (first, second)]
    errors = [squared_error(column, stat) for column in columns]
    variances = [variance.item() for variance, _ in errors]
    lead = (centers(columns[0], stat) - centers(columns[1], stat)).item()
    if not sum(variances):
        return float(not lead)
    freedom = combined_freedom(variances, [freedom for _, freedom in errors])
    return p_value(lead / math.sqrt(sum(variances)), freedom)
