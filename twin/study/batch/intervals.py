"""Confidence intervals of a mean over seeds."""

import math
import statistics
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

CONFIDENCE = 0.95


class Interval(NamedTuple):
    mean: float
    low: float | None
    high: float | None
    """One sample gives no bounds."""

    def not_below(self, least: float) -> "Interval":
        low, high = (None if each is None else max(least, each) for each in (self.low, self.high))
        return Interval(max(least, self.mean), low, high)


def interval(samples: Sequence[float]) -> Interval:
    """The mean with its two-sided confidence interval, by Student's t."""
    mean, count = statistics.fmean(samples), len(samples)
    if count == 1:
        return Interval(mean, None, None)
    margin = _critical_t(count - 1) * statistics.stdev(samples) / math.sqrt(count)
    return Interval(mean, mean - margin, mean + margin)


@cache
def _critical_t(freedom: int) -> float:
    low, high = 0.0, math.pi / 2
    for _ in range(60):
        angle = (low + high) / 2
        low, high = (angle, high) if _mass_within(angle, freedom) < CONFIDENCE else (low, angle)
    return math.sqrt(freedom) * math.tan(low)


def _mass_within(angle: float, freedom: int) -> float:
    """P(|T| < sqrt(freedom) tan(angle)), which is a finite series for whole degrees of freedom."""
    is_odd, cosine = freedom % 2, math.cos(angle)
    total, term = 0.0, cosine if is_odd else 1.0
    for power in range(is_odd, freedom - 1, 2):
        total += term
        term *= cosine**2 * (power + 1) / (power + 2)
    series = math.sin(angle) * total
    return (angle + series) * 2 / math.pi if is_odd else series
