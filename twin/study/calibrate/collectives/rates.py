"""Fits the keys that hold for every call: latencies to the smallest sizes, rates to the largest.

A key is fitted only if that lowers the error by more than `_WORTH`, and only within the range of
healthy clusters. Rates are sought on the critical path's estimates, which the simulator corrects.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import least_squares

from twin.study.calibrate.collectives.bench import Bench, Settings, Shape
from twin.study.calibrate.collectives.series import SLOW, Series
from twin.units import KIB, NS, SECOND, US
from workloads.nccl.tuning import Rule, rule_for

_WORTH = 0.006
_PULL = 0.01
"""Of two keys that explain alike, this favours the one that moves less."""
_SMALL_BYTES = 32 * KIB
_HOST_DELAYS_PS = (0, 5 * US, 100 * US)
_BOUND_BY_RATE = 5
"""A size shows a rate if the twin takes this many times as long for it as for the least."""
_MOST_START_UP = 0.3
"""At the largest size, at most this share of the time is put down to latency the twin lacks."""
_NVLINK_FLOOR = 0.8
"""Published NVLink rates lie within a tenth of the defaults. This is the least, of the default."""


class Parameter(NamedTuple):
    name: str
    low: float
    high: float
    acts_on: Callable[[Shape], bool]
    worth: float = _WORTH

    def rounded(self, value: float, digits: int) -> float:
        """Times are whole nanoseconds."""
        value = float(f"{value:.{digits}g}")
        return round(value / NS) * NS if self.high > 1 else value


def _crosses(shape: Shape) -> bool:
    return shape.nodes > 1


def _uses_nvlink(shape: Shape) -> bool:
    return shape.ranks > shape.nodes


LATENCIES = (
    Parameter("host_delay_ps", 0, 100 * US, _crosses),
    Parameter("launch_time_ps", 0, 200 * US, lambda shape: True, 1.4 * _WORTH),
)
"""Where tests across nodes cannot tell them apart, the first is fitted: the second would also slow
the calls within a node."""
NIC_RATES = (
    Parameter("nic_efficiency", 0.75, 1, _crosses),
    Parameter("all_to_all_efficiency", 0.65, 1, lambda s: _crosses(s) and s.op == "all_to_all"),
)


def rate_parameters(settings: Settings) -> list[Parameter]:
    """A value that the user gave counts as healthy."""
    found = [each._replace(low=min(each.low, settings[each.name] or 1)) for each in NIC_RATES]
    if usual := settings["nvlink_efficiency"]:
        found.append(Parameter("nvlink_efficiency", _NVLINK_FLOOR * usual, 1, _uses_nvlink))
    if usual := settings["nvls_efficiency"]:
        found.append(
            Parameter(
                "nvls_efficiency",
                _NVLINK_FLOOR * usual,
                1,
                lambda shape: _uses_nvlink(shape) and shape.op == "all_reduce",
            )
        )
    return found


def with_rings(settings: Settings, shapes: Sequence[Shape], rules: Sequence[Rule]) -> Settings:
    """Older tuners choose a ring for a large all-reduce where the twin's would not."""
    rings = [
        rule_for(rules, *shape[:3], math.inf)._replace(
            op=shape.op, ranks=shape.ranks, nodes=shape.nodes, up_to_bytes=None, algorithm="ring"
        )
        for shape in shapes
        if shape.op == "all_reduce" and _crosses(shape)
    ]
    return {**settings, "tuning": (*rings, *rules)}


class RateFit:
    def __init__(self, bench: Bench, series: Sequence[Series]) -> None:
        self._bench, self._rules = bench, bench.settings["tuning"] or ()
        self._parameters = rate_parameters(bench.settings)
        self._corrections: dict[tuple[Shape, object], dict[int, float]] = defaultdict(dict)
        """The simulator's time over the estimate, by the choice of algorithm and the size."""
        self.small = {s: [n for n in s.fitted if n <= _SMALL_BYTES][:3] for s in series}
        self.large = {each: self._large_sizes(each) for each in series}
        self.rivals: dict[str, list[str]] = {}
        """For a fitted key, the others that would explain the same measurements."""

    def _large_sizes(self, series: Series) -> list[int]:
        """The largest that is fitted and, for the slope, one of at most half of that."""
        shape, sizes = series.shape, series.fitted
        least_s = max(self._bench.estimate_s(shape, shape.ranks, {}), min(self._small_s(series)))
        if self._bench.estimate_s(shape, sizes[-1], {}) < _BOUND_BY_RATE * least_s:
            return []
        halves = [size for size in sizes if sizes[-1] / 8 <= size <= sizes[-1] / 2]
        return [*halves[-1:] * (len(sizes) > 2), sizes[-1]]

    def _small_s(self, series: Series) -> list[float]:
        return [series.times_s[size] for size in self.small[series]] or [0]

    def _time_s(self, shape: Shape, size: int, settings: Settings) -> float:
        known = self._corrections[shape, self._bench.choice(shape, size, settings)]
        nearest = min(known, key=lambda each: abs(math.log(each / size)), default=0)
        return self._bench.estimate_s(shape, size, settings) * known.get(nearest, 1)

    def _correct(self, sizes: dict[Series, list[int]], settings: Settings) -> None:
        bench = self._bench
        for series, own in sizes.items():
            for call in ((series.shape, size, settings) for size in own):
                ratio = bench.time_s(*call) / bench.estimate_s(*call)
                self._corrections[series.shape, bench.choice(*call)][call[1]] = ratio

    def _latency_excess(self, series: Series) -> Callable[[Settings], float]:
        """The logarithm of the measured time over the twin's, at the smallest sizes. Those are
        quick to simulate, and their time is linear in both latencies, piece by piece."""
        bench, shape, sizes = self._bench, series.shape, self.small[series]
        size, usual = sizes[-1], {each.name: bench.settings[each.name] or 0 for each in LATENCIES}
        ratios = [series.times_s[each] / bench.estimate_s(shape, each, {}) for each in sizes]
        measured_s = float(np.median(ratios)) * bench.estimate_s(shape, size, {})
        delays_ps = sorted({usual["host_delay_ps"], *_HOST_DELAYS_PS * _crosses(shape)})
        times_s = [bench.time_s(shape, size, {"host_delay_ps": each}) for each in delays_ps]

        def excess(settings: Settings) -> float:
            keys = {**usual, **settings}
            later_s = (keys["launch_time_ps"] - usual["launch_time_ps"]) / SECOND
            ours_s = np.interp(keys["host_delay_ps"], delays_ps, times_s) + later_s
            return math.log(measured_s / ours_s)

        return excess

    def rate_excess(self, series: Series, settings: Settings) -> float:
        """The same at the largest, without what the slope shows to be latency."""
        measured_s = [series.times_s[size] for size in self.large[series]]
        ours_s = [self._time_s(series.shape, size, settings) for size in self.large[series]]
        level, rises_s = measured_s[-1] / ours_s[-1], (np.diff(measured_s), np.diff(ours_s))
        if len(ours_s) == 1 or min(rises_s) <= 0:
            return math.log(level)
        slope = float(rises_s[0][0] / rises_s[1][0])
        return math.log(min(max(slope, (1 - _MOST_START_UP) * level), level))

    def effect(self, series: Series, size: int, name: str, value: object) -> float:
        """The logarithm of the factor by which one key changes a call's time."""
        changed_s = self._bench.estimate_s(series.shape, size, {name: value})
        return math.log(changed_s / self._bench.estimate_s(series.shape, size, {}))

    def _variants(self, series: Sequence[Series]) -> list[Settings]:
        """What NCCL may have chosen for large all-reduces, the twin's own choice first."""
        shapes = [each.shape for each in series if each.shape.op == "all_reduce"]
        found: list[Settings] = [{}]
        if self._bench.settings["nvls_efficiency"] and any(map(_uses_nvlink, shapes)):
            found.append({"nvls_efficiency": 0.0})
        if any(map(_crosses, shapes)) and not any(rule.algorithm for rule in self._rules):
            found += [with_rings(each, shapes, self._rules) for each in found]
        return found

    def is_within_reach(self, series: Series) -> bool:
        """Whether any healthy cluster has its rate."""
        if not self.large[series]:
            return True
        self._correct({series: self.large[series][-1:]}, {})
        floors = {each.name: each.low for each in self._parameters}
        slowest = (floors | dict(variant) for variant in self._variants([series]))
        if self.rate_excess(series, dict.fromkeys(floors, 1.0)) < -math.log(SLOW):
            return False
        return min(self.rate_excess(series, each) for each in slowest) < 0.02

    def _start(self, parameter: Parameter) -> float:
        return self._bench.settings[parameter.name] or float(parameter.high == 1)

    def _solve(
        self,
        excess: Callable[[Settings], list[float]],
        parameters: Sequence[Parameter],
        fixed: Settings,
    ) -> tuple[float, Settings]:
        """The best values of these parameters, and their cost, which includes their number."""
        low, high = (np.array([getattr(p, end) for p in parameters]) for end in ("low", "high"))

        def at(places: Any, digits: int = 9) -> Settings:
            """A place goes from 1 to 2, since the solver's steps are in proportion to it."""
            values = zip(parameters, (low + (places - 1) * (high - low)).tolist(), strict=True)
            return {**fixed, **{each.name: each.rounded(value, digits) for each, value in values}}

        best = fixed
        if parameters:
            # A rate that is not the bottleneck has no slope, so each starts where it is one.
            start = np.full(len(parameters), 1.02)
            limits = {"bounds": (1, 2), "xtol": 1e-4, "ftol": 1e-4, "max_nfev": 15}
            best = at(least_squares(lambda x: excess(at(x)), start, diff_step=1e-3, **limits).x, 3)
        moves = [math.log(best[p.name] / self._start(p)) for p in parameters if p.high == 1]
        error = math.sqrt(np.mean(np.square(excess(best))))
        return error + sum(p.worth for p in parameters) + _PULL * sum(map(abs, moves)), best

    def _select(
        self,
        excess: Callable[[Settings], list[float]],
        parameters: Sequence[Parameter],
        fixed: Settings,
    ) -> tuple[float, Settings]:
        """The fewest parameters that explain the measurements. Of equals, the first wins."""
        cost, best = self._solve(excess, (), fixed)
        for count in range(1, min(len(parameters), len(excess(fixed))) + 1):
            if cost < count * _WORTH + _WORTH / 4:
                break
            trials = [
                (self._solve(excess, ps, fixed), ps) for ps in combinations(parameters, count)
            ]
            for (own, settings), _ in trials:
                if own < cost - _WORTH / 20:
                    cost, best = own, settings
            names = [p.name for (own, _), ps in trials if own < cost + _WORTH / 2 for p in ps]
            if count == 1 and len(names) > 1:
                self.rivals |= {name: [each for each in names if each != name] for name in names}
        return cost, best

    def _acting(self, parameters: Sequence[Parameter], series: Sequence[Series]) -> list[Parameter]:
        shapes = [each.shape for each in series]
        found = [each for each in parameters if any(map(each.acts_on, shapes))]
        if all(shape.op == "all_to_all" for shape in filter(_crosses, shapes)):
            return [each for each in found if each.name != "nic_efficiency"]
        return found

    def latencies(self, series: Sequence[Series]) -> Settings:
        if not (small := [each for each in series if self.small[each]]):
            return {}
        excesses, acting = [*map(self._latency_excess, small)], self._acting(LATENCIES, small)
        return self._select(lambda settings: [each(settings) for each in excesses], acting, {})[1]

    def rates(self, series: Sequence[Series], latencies: Settings) -> Settings:
        """The latencies with the rates, and any choice of algorithm that those rest on."""
        large = {each: self.large[each] for each in series if self.large[each]}
        if not large:
            return latencies
        parameters = self._acting(self._parameters, list(large))

        def excess(settings: Settings) -> list[float]:
            return [self.rate_excess(each, settings) for each in large]

        def free(variant: Settings) -> list[Parameter]:
            return [each for each in parameters if each.name not in variant]

        cost, best, chosen = math.inf, latencies, latencies
        for variant in self._variants(list(large)):
            if (price := 1.5 * _WORTH * len(variant)) < cost:
                own, settings = self._select(excess, free(variant), {**latencies, **variant})
                if own + price < cost:
                    cost, best, chosen = own + price, settings, variant
        self._correct(large, best)
        self.rivals = {name: each for name, each in self.rivals.items() if name.endswith("_ps")}
        return self._select(excess, free(chosen), {**latencies, **chosen})[1]
