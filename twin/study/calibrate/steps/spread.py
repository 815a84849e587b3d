"""The usual step and its spread, without warm-up, checkpoints and stretches that a fault slowed."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from twin.study.calibrate.evidence import Floats

_SIGMAS, _LEAST_MARGIN = 4, 0.03
"""A step is usual within so many deviations of the median, or within this share of it."""
_MEDIAN_DISTANCE = 0.6745
"""From the mean of a normal distribution, in deviations."""
_FEWEST_IN_STRETCH = 5

Mask = NDArray[np.bool_]


class Spread(NamedTuple):
    mean_s: float
    deviation_s: float


def stretches(mask: Mask) -> list[NDArray[np.intp]]:
    """The places of each run of true values that is too long to be chance."""
    places = np.flatnonzero(mask)
    runs = np.split(places, np.flatnonzero(np.diff(places) > 1) + 1)
    return [run for run in runs if len(run) >= _FEWEST_IN_STRETCH]


def usual(durations_s: Floats) -> Mask:
    """Where a cluster was slow for most of the time, its faster stretch is the healthy one."""
    if len(durations_s) < _FEWEST_IN_STRETCH:
        return durations_s <= float(durations_s.min()) * (1 + 3 * _LEAST_MARGIN)
    middle_s = float(np.quantile(durations_s, 0.5, method="lower"))
    deviation_s = np.median(abs(np.diff(durations_s))) / _MEDIAN_DISTANCE / math.sqrt(2)
    margin_s = max(_SIGMAS * float(deviation_s), _LEAST_MARGIN * middle_s)
    faster = [place for run in stretches(durations_s < middle_s - margin_s) for place in run]
    if len(faster) >= len(durations_s) / 10:
        middle_s = float(np.quantile(durations_s[faster], 0.5, method="lower"))
    return abs(durations_s - middle_s) <= margin_s


def spread_of(durations_s: Floats) -> Spread:
    """The deviation is that from one step to the next, which a slow drift leaves alone. A value
    that repeats is taken for one step that was scraped twice."""
    kept_s = durations_s[usual(durations_s)]
    changes_s = np.diff(kept_s)
    changes_s = changes_s[changes_s != 0]
    deviation_s = math.sqrt(np.mean(changes_s**2) / 2) if len(changes_s) else 0.0
    return Spread(float(kept_s.mean()), min(deviation_s, 1.5 * float(kept_s.std())))
