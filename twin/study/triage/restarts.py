"""What restarts cost: one that is chosen, those that flaps force, and one that may come."""

import math
from collections.abc import Iterator, Mapping
from itertools import cycle
from typing import NamedTuple

import numpy as np

from twin.scenario import Scenario
from twin.study.batch.estimator import S_PER_HOUR
from twin.study.goodput.rates import Rate
from twin.study.risk.damage import Damage
from twin.study.risk.fatal import FatalSet
from twin.study.risk.retries import patience_ps
from twin.study.triage.condition import Recurrence
from twin.topology.graph import Numbers
from twin.units import seconds

_KILLS = 500
_MOST_FLAPS = 200_000


class Checkpoints(NamedTuple):
    every_s: float
    """A checkpoint waits for the end of a step."""
    restart_s: float
    since_s: float
    """The time since the last one."""

    @property
    def until_next_s(self) -> float:
        return max(0.0, self.every_s - self.since_s)


def checkpoints_of(scenario: Scenario, step_s: float, since_ps: int | None) -> Checkpoints | None:
    job = scenario.workload
    if not (job.checkpoint_every_ps and job.restart_takes_ps):
        return None
    every_s = math.ceil(seconds(job.checkpoint_every_ps) / step_s) * step_s
    since_s = every_s / 2 if since_ps is None else seconds(since_ps)
    return Checkpoints(every_s, seconds(job.restart_takes_ps), since_s)


class Hazard(NamedTuple):
    """Failures of one kind that would kill the job, as a Poisson process."""

    name: str
    elements: int
    per_s: float
    lasts_s: float = 0.0
    waited_for: float = 0.0
    """The share of them after which the job cannot restart before a repair."""

    def lost_s(self, period_s: float, checkpoints: Checkpoints | None) -> float:
        """The expected loss. A job that takes no checkpoints loses the whole time."""
        if checkpoints is None:
            return -math.expm1(-self.per_s * period_s) * period_s
        # The wait ends with the first of the two repairs, and the failure is at any time before.
        wait_s = min(self.lasts_s, period_s)
        wait_s = self.waited_for * (wait_s - wait_s**2 / (2 * period_s))
        each_s = checkpoints.every_s / 2 + checkpoints.restart_s + wait_s
        return period_s * self.per_s * each_s / (1 + self.per_s * each_s)


def hazards_of(
    fatal: FatalSet, rates: Mapping[str, Rate], scenario: Scenario, duty: float = 1.0
) -> Iterator[Hazard]:
    """Of the elements that are fatal in the scenario, which holds for that share of the time.

    QPs outlive a brief failure. A NIC that has lost its last port is replaced, and not waited for.
    """
    for name, rate in rates.items():
        numbers, lasts_ps = fatal.numbers[rate.element], rate.lasts_ps
        if (count := len(numbers)) and (lasts_ps is None or lasts_ps > patience_ps(scenario)):
            replaced = _last_ports(numbers, scenario) if rate.element == "nic_link" else 0
            per_s = duty * count / rate.mtbf_hours / S_PER_HOUR
            yield Hazard(name, count, per_s, seconds(lasts_ps or 0), 1 - replaced / count)


def _last_ports(ports: Numbers, scenario: Scenario) -> int:
    """How many of the NIC ports are the last that their NICs have."""
    fabric = scenario.fabric
    is_dead = np.zeros((fabric.gpus, fabric.planes), bool)
    for change in Damage(scenario).changes:
        if change.is_dead and change.selection.kind == "nic_link":
            is_dead.flat[change.selection.numbers] = True
    return int((is_dead.sum(axis=1)[ports // fabric.planes] == fabric.planes - 1).sum())


def share_lost_to_kills(
    recurrence: Recurrence, chance: float, after_s: float, checkpoints: Checkpoints
) -> float:
    """Follows a job through the cycle, in which that share of the episodes kill it after so long.

    It keeps each whole stretch between checkpoints, and nothing hits it while it is down.
    """
    now_s = launch_s = kept_s = debt = 0.0
    kills = 0
    for episode, _ in zip(cycle(recurrence.episodes), range(_MOST_FLAPS), strict=False):
        now_s += seconds(episode.next_ps)
        if now_s >= launch_s and (debt := debt + chance) >= 1:
            kept_s += (now_s - launch_s) // checkpoints.every_s * checkpoints.every_s
            launch_s, debt, kills = now_s + after_s + checkpoints.restart_s, debt - 1, kills + 1
            if kills == _KILLS:
                break
    return 1 - kept_s / launch_s if kills else 0.0
