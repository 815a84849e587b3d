"""The price of each choice as a function of the time until the repair, and where the best flips."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal, NamedTuple

import numpy as np

from twin.study.batch.estimator import Cost, CostEstimate
from twin.study.batch.intervals import Interval
from twin.study.triage.restarts import Checkpoints, Hazard
from twin.units import MAX_TIME_PS, seconds

Action = Literal["keep", "drain", "evict"]
ACTIONS: tuple[Action, ...] = ("keep", "drain", "evict")
"""Of choices that cost the same, the first is the best."""
Losses = dict[str, Interval]
"""Seconds of the whole job, by cause."""
NOTHING = CostEstimate((Cost(),))
LONGEST_S = seconds(MAX_TIME_PS)
_POINTS_PER_DECADE = 8
_HALVINGS = 40


def exactly(value: float) -> Interval:
    return Interval(value, value, value)


def _margin(value: Interval) -> float:
    return 0.0 if value.high is None else value.high - value.mean


def total(parts: Iterable[Interval]) -> Interval:
    """The sum of independent losses, which is never a gain."""
    means, margins = zip((0.0, 0.0), *((each.mean, _margin(each)) for each in parts), strict=True)
    mean, margin = sum(means), math.hypot(*margins)
    return Interval(mean, mean - margin, mean + margin).not_below(0.0)


def scaled(value: Interval, factor: float) -> Interval:
    margin = _margin(value)
    return Interval(*(factor * (value.mean + side * margin) for side in (0, -1, 1)))


@dataclass(frozen=True)
class Running:
    """What the job loses while it goes on in one state, against a cluster with the part sound."""

    steps: CostEstimate = NOTHING
    flaps: Sequence[CostEstimate] = ()
    hazards: Sequence[Hazard] = ()
    checkpoints: Checkpoints | None = None

    def losses(self, period_s: float) -> Losses:
        """Each cause takes its share of the time that those before it have left."""
        # Neither is a gain, or the steps' noise would cancel a stall over a long time.
        once, steady = self.steps.lost_s(0), self.steps.of(lambda cost: cost.lost_share * period_s)
        slowdown = total([total([once]), total([steady])])
        left_s, flaps = max(0.0, period_s - slowdown.mean), []
        for each in self.flaps:
            flaps.append(total([each.lost_s(left_s)]))
            left_s -= flaps[-1].mean
        fatal_s = sum(each.lost_s(period_s, self.checkpoints) for each in self.hazards)
        fatal_s = min(1.0, fatal_s / period_s) * left_s
        return {"slowdown": slowdown, "flaps": total(flaps), "fatal_failure": exactly(fatal_s)}


class Way(NamedTuple):
    """One way to act on a choice."""

    how: str
    losses: Callable[[float], Losses]
    state: Running | None = None
    """The state that the job then runs in, if it runs."""

    def lost_s(self, period_s: float) -> Interval:
        return total(self.losses(period_s).values())


def standing_still(how: str, checkpoints: Checkpoints | None) -> Way:
    """The job is down until the repair, and then restarts."""
    restart = _restart(checkpoints, checkpoints.since_s) if checkpoints else {}
    return Way(how, lambda period_s: {"standstill": exactly(period_s), **restart})


def _restart(checkpoints: Checkpoints, unsaved_s: float) -> Losses:
    return {"restart": exactly(checkpoints.restart_s), "unsaved_work": exactly(unsaved_s)}


def evicting(
    how: str, wait_s: float, before: Running | None, after: Running, checkpoints: Checkpoints
) -> Way:
    """The job goes on as `before` for the wait, and only without one loses its unsaved work.

    The restart counts in full even where the repair comes before its end.
    """
    unsaved_s = 0.0 if wait_s else checkpoints.since_s
    if before and unsaved_s:
        unsaved_s -= total(before.losses(unsaved_s).values()).mean

    def losses(period_s: float) -> Losses:
        spans = (before, min(wait_s, period_s)), (after, period_s - wait_s - checkpoints.restart_s)
        parts = [state.losses(span_s) for state, span_s in spans if state and span_s > 0]
        running = {cause: total(part[cause] for part in parts) for one in parts for cause in one}
        return running | _restart(checkpoints, unsaved_s)

    return Way(how, losses, after)


class Flip(NamedTuple):
    repair_in_s: float
    sooner: Action
    """The best choice if the repair comes sooner than that."""
    later: Action


class Prices:
    def __init__(self, ways: Mapping[Action, Sequence[Way]]) -> None:
        self.ways = {action: ways[action] for action in ACTIONS if ways.get(action)}

    def cheapest(self, period_s: float) -> dict[Action, Way]:
        return {
            action: min(ways, key=lambda way: way.lost_s(period_s).mean)
            for action, ways in self.ways.items()
        }

    def lost_s(self, period_s: float) -> dict[Action, Interval]:
        return {action: way.lost_s(period_s) for action, way in self.cheapest(period_s).items()}

    def best(self, period_s: float) -> Action:
        lost_s = self.lost_s(period_s)
        return min(lost_s, key=lambda action: lost_s[action].mean)

    def flips(self, periods_s: Sequence[float]) -> Iterator[Flip]:
        bests = zip(periods_s, map(self.best, periods_s), strict=True)
        for (low_s, sooner), (end_s, last) in pairwise(bests):
            while sooner != last:
                high_s = end_s
                for _ in range(_HALVINGS):
                    half_s = (low_s + high_s) / 2
                    low_s, high_s = (
                        (half_s, high_s) if self.best(half_s) == sooner else (low_s, half_s)
                    )
                yield (flip := Flip(high_s, sooner, self.best(high_s)))
                low_s, sooner = high_s, flip.later


def periods_s(shortest_s: float) -> list[float]:
    """Repair times from that one to the longest that the twin takes, evenly on a log scale."""
    count = 2 + math.ceil(_POINTS_PER_DECADE * math.log10(LONGEST_S / shortest_s))
    return [float(each) for each in np.geomspace(shortest_s, LONGEST_S, count)]
