"""Student's t distribution. Curves in the terminal need it, and the base install has no SciPy."""

import math
from functools import lru_cache

import numpy as np

ALPHA = 0.05
"""The share of intervals that may miss, and of tests that may find a difference that isn't."""
_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(64)


def p_value(t: float, freedom: float) -> float:
    """The chance of a value at least this far from 0, on either side."""
    # With t = sqrt(freedom) * tan(angle), the density is a power of the angle's cosine.
    angle = math.atan(abs(t) / math.sqrt(freedom))
    area = angle / 2 * _WEIGHTS @ np.cos(angle / 2 * (_NODES + 1)) ** (freedom - 1)
    scale = math.exp(math.lgamma((freedom + 1) / 2) - math.lgamma(freedom / 2)) / math.sqrt(math.pi)
    return max(0.0, 1 - 2 * scale * float(area))


@lru_cache(maxsize=1024)
def critical_value(freedom: float) -> float:
    """How many standard errors a 95% interval reaches to each side. `freedom` is at least 1."""
    low, high = 1.9, 12.8
    while high - low > 1e-11:
        t = (low + high) / 2
        low, high = (t, high) if p_value(t, freedom) > ALPHA else (low, t)
    return high


def combined_freedom(variances: list[float], freedoms: list[int]) -> float:
    """Welch and Satterthwaite's degrees of freedom for a sum of estimated variances."""
    if not 0 < (total := sum(variances)) < math.inf:
        return sum(freedoms)
    return 1 / sum((part / total) ** 2 / freedom for part, freedom in zip(variances, freedoms))
