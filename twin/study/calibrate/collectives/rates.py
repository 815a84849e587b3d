"""Fits the rates that hold for every call to the largest sizes, within those of healthy clusters.

They are sought on the critical path's estimates, which the simulator corrects.
"""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from twin.study.calibrate.collectives.bench import Bench, Settings, Shape
from twin.study.calibrate.collectives.selection import WORTH, Parameter, crosses, rms, select
from twin.study.calibrate.collectives.series import SLOW, Series
from workloads.nccl.tuning import Rule, rule_for

_ROUNDS = 3
_BOUND_BY_RATE = 5
"""A size shows a rate if the twin takes this many times as long for it as for the least."""
_MOST_START_UP = 0.3
"""At the largest size, at most this share of the time is put down to latency the twin lacks."""
_LEAST_NIC_SHARE, _LEAST_ALL_TO_ALL_SHARE = 0.75, 0.65
"""Well above the half that a link at half its speed, or 2:1 oversubscription, leaves."""
_NVLINK_FLOOR = 0.8
"""Published NVLink rates lie within a tenth of the defaults. This is the least, of the default."""


def _uses_nvlink(shape: Shape) -> bool:
    return shape.ranks > shape.nodes


def _exchanges(shape: Shape) -> bool:
    return crosses(shape) and shape.op == "all_to_all"


def _reduces(shape: Shape) -> bool:
    return _uses_nvlink(shape) and shape.op == "all_reduce"


def rate_parameters(settings: Settings) -> list[Parameter]:
    """A value that the user gave counts as healthy."""
    found = []
    for name, least, acts_on in (
        ("nic_efficiency", _LEAST_NIC_SHARE, crosses),
        ("all_to_all_efficiency", _LEAST_ALL_TO_ALL_SHARE, _exchanges),
    ):
        usual = settings[name] or 1
        found.append(Parameter(name, min(least, usual), 1, acts_on, usual=usual))
    for name, acts_on in (("nvlink_efficiency", _uses_nvlink), ("nvls_efficiency", _reduces)):
        if usual := settings[name]:
            found.append(Parameter(name, _NVLINK_FLOOR * usual, 1, acts_on, usual=usual))
    return found


def _pinned(algorithm: str, shapes: Sequence[Shape], rules: Sequence[Rule]) -> Settings:
    """Another release of NCCL, or a tuner plugin, may choose this where the twin's would not."""
    own = [
        rule_for(rules, *shape[:3], math.inf)._replace(
            op=shape.op, ranks=shape.ranks, nodes=shape.nodes, up_to_bytes=None, algorithm=algorithm
        )
        for shape in shapes
    ]
    return {"tuning": (*own, *rules)}


class RateFit:
    def __init__(self, bench: Bench, series: Sequence[Series]) -> None:
        self._bench, self._rules = bench, bench.settings["tuning"] or ()
        self._parameters = rate_parameters(bench.settings)
        self._corrections: dict[tuple[Shape, object], dict[int, float]] = defaultdict(dict)
        """The simulator's time over the estimate, by the choice of algorithm and the size."""
        self.large = {each: self._large_sizes(each) for each in series}
        self.rivals: Mapping[str, Sequence[str]] = {}

    def _large_sizes(self, series: Series) -> list[int]:
        """The largest that is fitted and, for the slope, one of at most half of that."""
        shape, sizes = series.shape, series.fitted
        small_s = [series.times_s[size] for size in series.small]
        least_s = max([self._bench.estimate_s(shape, shape.ranks, {}), *small_s[-1:]])
        if self._bench.estimate_s(shape, sizes[-1], {}) < _BOUND_BY_RATE * least_s:
            return []
        halves = [size for size in sizes if sizes[-1] / 8 <= size <= sizes[-1] / 2]
        return [*halves[-1:] * (len(sizes) > 2), sizes[-1]]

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

    def rate_excess(self, series: Series, settings: Settings) -> float:
        """The logarithm of the measured time over the twin's at the largest size, without what the
        slope shows to be latency."""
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
        if self._bench.settings["nvls_efficiency"] and not all(map(crosses, shapes)):
            found.append({"nvls_efficiency": 0.0})
        if (across := [*filter(crosses, shapes)]) and not any(r.algorithm for r in self._rules):
            pins = [_pinned(algorithm, across, self._rules) for algorithm in ("ring", "tree")]
            found += [{**each, **pin} for each in found for pin in pins]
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

    def _acting(self, series: Sequence[Series]) -> list[Parameter]:
        shapes = [each.shape for each in series]
        found = [each for each in self._parameters if any(map(each.acts_on, shapes))]
        if all(shape.op == "all_to_all" for shape in filter(crosses, shapes)):
            return [each for each in found if each.name != "nic_efficiency"]
        return found

    def rates(self, series: Sequence[Series], latencies: Settings) -> Settings:
        """The latencies with the rates, and any choice of algorithm that those rest on."""
        large = {each: self.large[each] for each in series if self.large[each]}
        if not large:
            return latencies
        parameters = self._acting(list(large))

        def excess(settings: Settings) -> list[float]:
            return [self.rate_excess(each, settings) for each in large]

        def free(variant: Settings) -> list[Parameter]:
            return [each for each in parameters if each.name not in variant]

        cost, best, chosen = math.inf, latencies, latencies
        for variant in self._variants(list(large)):
            if (price := 1.5 * WORTH * len(variant)) < cost:
                own, settings, _ = select(excess, free(variant), {**latencies, **variant})
                if own + price < cost:
                    cost, best, chosen = own + price, settings, variant
        # Under congestion the simulator's times are not smooth, so the best that it ran stands.
        tried = []
        for _ in range(_ROUNDS):
            self._correct(large, best)
            tried.append((rms(excess(best)) + WORTH * len(best), best))
            before = best
            _, best, self.rivals = select(excess, free(chosen), {**latencies, **chosen})
            if rms(excess(before)) < rms(excess(best)) + WORTH / 4:
                break
        return min(tried, key=lambda each: each[0])[1]
