"""Extends a few paired steps to a long time.

A change to the cluster costs something once, while the job finds its new paths and again at the
repair, and then a steady share of every step. Both come from one run with the change and one
without it, on the same seed. The confidence interval is over the seeds.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from twin.study.batch.intervals import Interval, interval
from twin.study.batch.runs import RunPair, durations_ps
from twin.units import SECOND

S_PER_HOUR = 3600
STEPS_AFTER = 3
"""The steps in which a repair is paid for: its own, and two to settle."""
_LEAST_SETTLED_STEPS = 2
_ALL = 1 - 1e-12


class Cost(NamedTuple):
    """What a change cost the job on one seed. The default is a change that costs nothing."""

    span_s: float = 0.0
    """The time for which the change was simulated."""
    lost_s: float = 0.0
    """The time that the job lost to that, its repair included."""
    work_s: float = 0.0
    """What the steps that met it take without it."""
    slowdown: float = 0.0
    """How much longer the steps take once the job has settled, as a fraction."""
    is_settled: bool = True
    """False if packets were still being lost to it in the last steps."""

    @classmethod
    def losing(cls, share: float) -> "Cost":
        """The cost that takes a steady share of the time. A job that loses it all stands still."""
        share = min(share, _ALL)
        return cls(slowdown=share / (1 - share))

    @property
    def lost_share(self) -> float:
        """The share of its time that the settled job loses."""
        return self.slowdown / (1 + self.slowdown)

    def also_losing(self, share: float) -> "Cost":
        """The same, if the job also stands still for that share of the time."""
        both = Cost.losing(1 - (1 - self.lost_share) * (1 - share))
        return self._replace(
            lost_s=self.lost_s + self.span_s * (both.lost_share - self.lost_share),
            work_s=self.work_s * (1 - share),
            slowdown=both.slowdown,
        )

    @property
    def once_s(self) -> float:
        """The part of the loss that does not grow with the time."""
        return self.lost_over(0)

    def lost_over(self, period_s: float) -> float:
        """The time lost if the change lasts so long. What was not simulated goes as if settled."""
        return self.lost_s + (period_s - self.span_s) * self.lost_share

    def slowdown_over(self, period_s: float) -> float:
        """The time lost over the work done, if the change lasts so long."""
        work_s = self.work_s + (period_s - self.span_s) * (1 - self.lost_share)
        return self.lost_over(period_s) / work_s if work_s > 0 else 0.0


def cost_of(pair: RunPair, begin_ps: int = 0, repair_ps: int | None = None) -> Cost:
    """The cost of what the second run has from `begin_ps` until `repair_ps`, or until its end.

    Both runs have finished the same steps, without a restart.
    """
    steps = pair.faulted.steps()
    starts_ps, ends_ps = (np.asarray(steps[name], np.int64) for name in ("start_ps", "end_ps"))
    slow_ps, healthy_ps = durations_ps(steps), durations_ps(pair.healthy.steps())
    until_ps = int(ends_ps[-1]) if repair_ps is None else repair_ps
    touched = np.flatnonzero((ends_ps > begin_ps) & (starts_ps < until_ps))
    if not len(touched):
        return Cost()
    lost_ps = (slow_ps - healthy_ps)[touched[0] : touched[-1] + STEPS_AFTER].sum()
    within = touched[1:] if repair_ps is None else touched[1:-1]
    within = within if len(within) else touched
    # A lost packet is missed only later, so the step after the last loss is left out too.
    settled = within[starts_ps[within] > pair.faulted.summary["last_loss_ps"]][1:]
    is_settled = len(settled) >= _LEAST_SETTLED_STEPS
    last = settled if is_settled else within[len(within) // 2 :]
    return Cost(
        span_s=(until_ps - begin_ps) / SECOND,
        lost_s=float(lost_ps) / SECOND,
        work_s=float(healthy_ps[touched].sum()) / SECOND,
        slowdown=float(slow_ps[last].sum() / healthy_ps[last].sum()) - 1,
        is_settled=is_settled,
    )


def steady_cost(pair: RunPair) -> Cost:
    """The cost of what the second run has had for long, and may go on losing packets to.

    The first quarter of the steps is left out, since the real job has found its paths by now.
    """
    healthy_ps, slow_ps = (durations_ps(run.steps()) for run in pair)
    first = len(slow_ps) // 4
    return Cost(slowdown=float(slow_ps[first:].sum() / healthy_ps[first:].sum()) - 1)


@dataclass(frozen=True)
class CostEstimate:
    """The cost of one change, with its confidence interval."""

    costs: tuple[Cost, ...]
    """One for each seed."""

    def of(self, figure: Callable[[Cost], float]) -> Interval:
        return interval([figure(cost) for cost in self.costs])

    def after(self, stall_s: float) -> "CostEstimate":
        """The same change, if the job also stands still for so long."""
        return CostEstimate(tuple(c._replace(lost_s=c.lost_s + stall_s) for c in self.costs))

    @property
    def is_settled(self) -> bool:
        return all(cost.is_settled for cost in self.costs)

    @property
    def slowdown(self) -> Interval:
        return self.of(lambda cost: cost.slowdown)

    def slowdown_over(self, period_s: float) -> Interval:
        return self.of(lambda cost: cost.slowdown_over(period_s))

    def lost_s(self, period_s: float) -> Interval:
        return self.of(lambda cost: cost.lost_over(period_s))

    def lost_gpu_hours(self, period_s: float, gpus: int) -> Interval:
        return self.of(lambda cost: cost.lost_over(period_s) * gpus / S_PER_HOUR)
