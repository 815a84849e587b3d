"""Chooses the fewest parameters that explain some measurements, and finds their values."""

import math
from collections.abc import Callable, Mapping, Sequence
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import least_squares

from twin.study.calibrate.collectives.bench import Settings, Shape
from twin.units import NS

WORTH = 0.006
"""A parameter is fitted only if that takes more than this off the error."""
_PULL = 0.01
"""Of two rates that explain alike, this favours the one that moves less."""

Excess = Callable[[Settings], list[float]]
"""For each series, the logarithm of the measured time over the twin's."""


class Parameter(NamedTuple):
    """A time in picoseconds or, if `high` is 1, a share."""

    name: str
    low: float
    high: float
    acts_on: Callable[[Shape], bool]
    worth: float = WORTH
    usual: float | None = None

    def rounded(self, value: float, digits: int) -> float:
        value = float(f"{value:.{digits}g}")
        return round(value / NS) * NS if self.high > 1 else value


class Selection(NamedTuple):
    cost: float
    settings: Settings
    rivals: Mapping[str, Sequence[str]]
    """For a parameter, the others that would explain the measurements as well."""


def crosses(shape: Shape) -> bool:
    return shape.nodes > 1


def rms(values: Sequence[float]) -> float:
    return math.sqrt(np.mean(np.square(values)))


def _solve(excess: Excess, parameters: Sequence[Parameter], fixed: Settings) -> Selection:
    low, high = (np.array([getattr(p, end) for p in parameters]) for end in ("low", "high"))

    def at(places: Any, digits: int = 9) -> Settings:
        """A place goes from 1 to 2, since the solver's steps are in proportion to it."""
        values = zip(parameters, (low + (places - 1) * (high - low)).tolist(), strict=True)
        return {**fixed, **{each.name: each.rounded(value, digits) for each, value in values}}

    # A rate that is not the bottleneck has no slope, so each starts where it is one.
    start = np.full(len(parameters), 1.02)
    limits = {"bounds": (1, 2), "xtol": 1e-4, "ftol": 1e-4, "max_nfev": 15}
    best = at(least_squares(lambda x: excess(at(x)), start, diff_step=1e-3, **limits).x, 3)
    moves = sum(abs(math.log(best[each.name] / each.usual)) for each in parameters if each.usual)
    return Selection(rms(excess(best)) + sum(p.worth for p in parameters) + _PULL * moves, best, {})


def select(excess: Excess, parameters: Sequence[Parameter], fixed: Settings) -> Selection:
    """There are never more parameters than series. Of two that are alike, the first wins."""
    best, rivals = Selection(rms(excess(fixed)), fixed, {}), {}
    for count in range(1, min(len(parameters), len(excess(fixed))) + 1):
        if best.cost < (count + 0.25) * WORTH:
            break
        trials = {some: _solve(excess, some, fixed) for some in combinations(parameters, count)}
        for trial in trials.values():
            best = trial if trial.cost < best.cost - WORTH / 20 else best
        if count == 1:
            names = [p.name for (p,), each in trials.items() if each.cost < best.cost + WORTH / 2]
            rivals = {name: [each for each in names if each != name] for name in names}
    return best._replace(rivals=rivals if len(best.settings) == len(fixed) + 1 else {})
