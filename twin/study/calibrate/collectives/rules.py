"""Fits `workload.tuning`: for one shape, up to four ranges of sizes between its smallest and its
largest, where NCCL changes its protocol and the keys that hold for every call do not follow it.

Each range may name an algorithm and a protocol, and add a delay and a copy rate. Each of those
must earn its place by `_PRICE`. The rate of the largest sizes is never among them.
"""

import math
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy.optimize import nnls

from twin.study.calibrate.collectives.bench import Bench, Settings
from twin.study.calibrate.collectives.series import Series
from twin.study.calibrate.evidence import Floats
from twin.units import SECOND
from workloads.nccl.protocols import PROTOCOLS
from workloads.nccl.tuning import Rule, rule_for

_GOOD_ENOUGH = 0.025
"""A shape whose mean error is below this gets no rules."""
_PRICE = 0.03
"""What a range, a choice or a number must take off the sum of the errors."""
_MOST_RANGES, _FEWEST_SIZES, _ROUNDS = 4, 3, 3
_RATES_BPS = (10**6, 10**13)


class SizeRange(NamedTuple):
    places: range
    """Among the fitted sizes."""
    rule: Rule
    cost: float


def _choices(series: Series, settings: Settings, usual: Rule) -> Iterator[Rule]:
    """The tuner's own choice, and then those that NCCL's environment leaves open."""
    yield usual
    if series.shape.op == "all_to_all":
        return
    is_reduce = series.shape.op == "all_reduce"
    protocols = [settings["protocol"]] if settings["protocol"] else [*PROTOCOLS]
    for algorithm in [usual.algorithm] if usual.algorithm else ["ring", "tree"][: 1 + is_reduce]:
        if algorithm != "nvls":
            yield from (usual._replace(algorithm=algorithm, protocol=each) for each in protocols)
    if is_reduce and settings["nvls_efficiency"] and "simple" in protocols and not usual.algorithm:
        yield usual._replace(algorithm="nvls", channels=None)


class RuleFit:
    """`settings` are the keys for every call. Any `tuning` in them is the choice of algorithm that
    their rates rest on, which the largest sizes must keep."""

    def __init__(self, bench: Bench, series: Series, settings: Settings, has_rate: bool) -> None:
        self._bench, self._series, self._settings = bench, series, settings
        self._has_rate, shape = has_rate, series.shape
        self._sizes = np.array(series.fitted, float)
        self._measured_s = np.array([series.times_s[size] for size in series.fitted])
        everything = {**bench.settings, **settings}
        usual, self._last = (
            rule_for(keys["tuning"] or (), *shape[:3], math.inf)._replace(
                op=shape.op, ranks=shape.ranks, nodes=shape.nodes, delay_ps=None, copy_rate_bps=None
            )
            for keys in (bench.settings, everything)
        )
        self._usual = usual
        self._choices = list(dict.fromkeys([self._last, *_choices(series, everything, usual)]))
        self._ours_s: dict[Rule, Floats] = {}

    def _under(self, choice: Rule) -> Settings:
        return {**self._settings, "tuning": (choice._replace(delay_ps=None, copy_rate_bps=None),)}

    def _simulate(self, choice: Rule, places: range) -> None:
        shape, sizes = self._series.shape, self._series.fitted
        for place in places:
            time_s = self._bench.time_s(shape, sizes[place], self._under(choice))
            self._ours_s[choice][place] = time_s

    def _range(self, places: range) -> SizeRange:
        """The cheapest rule for these sizes."""
        part = slice(places.start, places.stop)
        measured_s, is_last = self._measured_s[part], places.stop == len(self._sizes)
        columns = np.column_stack([1 / measured_s, self._sizes[part] / measured_s])
        scales = columns.max(axis=0)
        is_open = is_last and self._has_rate
        terms = [[], [0]] if is_open else [[], [0], [1], [0, 1]]
        best = SizeRange(places, self._last, math.inf)
        for choice in self._choices[: 1 if is_open else None]:
            lacks = 1 - self._ours_s[choice][part] / measured_s
            for used in (each for each in terms if len(each) < max(len(places), 2)):
                values = np.zeros(2)
                if used:
                    values[used] = nnls((columns / scales)[:, used], lacks)[0] / scales[used]
                price = _PRICE * (1 + len(used) + (choice != self._last))
                if (cost := price + abs(lacks - columns @ values).sum()) < best.cost:
                    best = SizeRange(places, _with_times(choice, *values), cost)
        return best

    def _ranges(self) -> list[SizeRange]:
        count, range_of = len(self._sizes), cache(self._range)

        @cache
        def split(start: int, most: int) -> list[SizeRange]:
            stops = range(start + 2, count) if most > 1 else ()
            ways = [[range_of(range(start, stop)), *split(stop, most - 1)] for stop in stops]
            whole = [range_of(range(start, count))]
            return min([whole, *ways], key=lambda way: sum(each.cost for each in way))

        return split(0, _MOST_RANGES)

    def _bound(self, below: SizeRange, above: SizeRange) -> int:
        """A size between two ranges goes to the one that lies nearer to the line between the fitted
        sizes around it. Its own measurement plays no part."""
        sizes, fitted = list(self._series.times_s), self._series.fitted
        place, shape = sizes.index(fitted[below.places[-1]]), self._series.shape
        if (size := sizes[place + 1]) not in fitted:
            line_s = np.exp(np.interp(np.log(size), np.log(self._sizes), np.log(self._measured_s)))
            times_s = [
                self._bench.time_s(shape, size, self._under(each.rule))
                + each.rule.extra_ps(size) / SECOND
                for each in (below, above)
            ]
            place += abs(math.log(times_s[0] / line_s)) < abs(math.log(times_s[1] / line_s))
        return _round_between(sizes[place], sizes[place + 1])

    def rules(self) -> list[tuple[Rule, list[int]]]:
        """Each rule, with the sizes that it was fitted to."""
        series, everywhere = self._series, range(len(self._sizes))
        unchanged = [(self._last, series.fitted[-1:])] * self._is_pinned()
        if len(everywhere) < _FEWEST_SIZES:
            return unchanged
        self._ours_s[self._last] = np.zeros(len(everywhere))
        self._simulate(self._last, everywhere)
        if abs(self._ours_s[self._last] / self._measured_s - 1).mean() < _GOOD_ENOUGH:
            return unchanged
        for choice in self._choices[1:]:
            calls = [(series.shape, size, self._under(choice)) for size in series.fitted]
            self._ours_s[choice] = np.array([self._bench.estimate_s(*call) for call in calls])
        for _ in range(_ROUNDS):
            for each in self._ranges():
                self._simulate(each.rule._replace(delay_ps=None, copy_rate_bps=None), each.places)
        ranges = self._ranges()
        bounds: list[int | None] = [*map(self._bound, ranges, ranges[1:])]
        largest = max(series.times_s)
        bounds += [None if self._has_rate else _round_between(largest, 2 * largest)]
        found = []
        for (places, rule, _), bound in zip(ranges, bounds, strict=True):
            if rule == self._last and bound == bounds[-1] and not self._is_pinned():
                continue
            found.append((_up_to(rule, bound), series.fitted[places.start : places.stop]))
        # What large calls took beyond the twin's is no evidence of the latency of small ones.
        if found and not series.small and found[0][0].extra_ps(series.fitted[0]):
            found.insert(0, (_up_to(self._usual, series.fitted[0] // 2), []))
        return found

    def _is_pinned(self) -> bool:
        return self._last in self._settings.get("tuning", ()) and self._last not in (
            self._bench.settings["tuning"] or ()
        )


def _up_to(rule: Rule, bound: int | None) -> Rule:
    """A rule must set something, even if it only keeps its sizes from the next."""
    delay_ps = rule.delay_ps or (None if any(rule[4:]) else 0)
    return rule._replace(up_to_bytes=bound, delay_ps=delay_ps)


def _with_times(choice: Rule, delay_s: float, s_per_byte: float) -> Rule:
    delay_ps = min(int(float(f"{delay_s * SECOND:.3g}")), SECOND)
    rate_bps = 8 * int(float(f"{1 / s_per_byte:.3g}")) if s_per_byte else 0
    rate_bps = max(rate_bps, _RATES_BPS[0]) if 0 < rate_bps <= _RATES_BPS[1] else 0
    return choice._replace(delay_ps=delay_ps or None, copy_rate_bps=rate_bps or None)


def _round_between(low: int, high: int) -> int:
    """A size from `low` up to but without `high`, about halfway, with two binary digits if so."""
    middle = (low + high) // 2
    unit = 1 << max(middle.bit_length() - 2, 0)
    return max(middle // unit * unit, low)
