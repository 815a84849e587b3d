"""What a fault that keeps coming back costs, from a sample of its episodes at their real times.

Episodes that follow each other closely share their stalls, so they are run one after another. Only
a stretch in which routing has converged and the job has settled is cut short.
"""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import cycle, islice, pairwise
from typing import NamedTuple

import numpy as np

from twin.engine.results import Step, Update
from twin.engine.simulation import Simulation
from twin.jit import NEVER
from twin.scenario import Fault, Scenario
from twin.study.batch.estimator import STEPS_AFTER, Cost
from twin.study.batch.runs import Run, RunPair, durations_ps
from twin.study.batch.trials import spread
from twin.study.triage.condition import Episode, Recurrence
from twin.units import MAX_TIME_PS, SECOND

_SETTLED_STEPS = 3
"""The whole steps after a change, once which the next change may come."""
_PACE_STEPS = 2
_FEWEST_STEPS = 8
"""Episodes that come many to a step are sampled for so many steps."""
_MOST_EPISODES = 1000
_CHECKS_PER_STEP = 2


def _times_ps(faults: Sequence[Fault]) -> list[int]:
    """The start and the end of each fault in turn."""
    return [(f.at_ps or 0) + lasted_ps for f in faults for lasted_ps in (0, f.for_ps or 0)]


def convergence_ps(scenario: Scenario) -> int:
    """How long after a change routing follows it. A brief flap then costs a second time."""
    transport = scenario.transport
    return 0 if transport.is_source_routed else transport.rerouting_ps(scenario.fabric)[1]


@dataclass(frozen=True)
class CutShort:
    """Brings the next change of the scenario's last faults forward, once the job has settled."""

    faults: int
    step_ps: int
    lag_ps: int
    """How long after a change its last effect comes."""

    def __call__(self, simulation: Simulation, scenario: Scenario) -> Iterator[Update]:
        others, own = scenario.faults[: -self.faults], scenario.faults[-self.faults :]
        changes_ps, steps = sorted(_times_ps(own)), list[Step]()
        simulation.hold_at(check_ps := changes_ps[0] + self.step_ps)
        for update in simulation.updates():
            yield update
            steps += update.steps
            if (now_ps := update.now_ps) < check_ps or update.is_last:
                continue
            done = bisect_right(changes_ps, now_ps)
            if done == len(changes_ps):
                check_ps = NEVER
            elif now_ps < (last_ps := changes_ps[done - 1] + self.lag_ps):
                check_ps = last_ps + self.step_ps
            elif sum(s.start_ps > last_ps for s in steps[-_SETTLED_STEPS:]) < _SETTLED_STEPS:
                idle_ps = now_ps - (steps[-1].end_ps if steps else 0)
                check_ps = now_ps + max(self.step_ps // _CHECKS_PER_STEP, idle_ps // 16)
            else:
                soon_ps = _some_time_in_a_step(steps[-1], now_ps, scenario.seed * 101 + done)
                if (cut_ps := changes_ps[done] - soon_ps) > 0:
                    own = tuple(_earlier(fault, now_ps, cut_ps) for fault in own)
                    changes_ps = sorted(_times_ps(own))
                    simulation.amend(scenario.model_copy(update={"faults": (*others, *own)}))
                check_ps = changes_ps[done] + self.step_ps
            simulation.hold_at(check_ps)


def _some_time_in_a_step(last: Step, after_ps: int, turn: int) -> int:
    """What a change costs depends on when in a step it comes, so the changes cover a whole one."""
    step_ps = max(1, last.end_ps - last.start_ps)
    time_ps = last.end_ps + round(spread(turn // 2 + turn % 2 * 37) * step_ps)
    return after_ps + 1 + (time_ps - after_ps - 1) % step_ps


def _earlier(fault: Fault, after_ps: int, cut_ps: int) -> Fault:
    at_ps, end_ps = (time - cut_ps * (time > after_ps) for time in _times_ps([fault]))
    return fault.model_copy(update={"at_ps": at_ps, "for_ps": end_ps - at_ps})


class Death(NamedTuple):
    episodes: int
    """Those that had begun, with the one that killed the job."""
    after_s: float
    """The time from its start to the failure."""
    failure: str


class FlapSample:
    """Some consecutive episodes. The seeds begin theirs at different places in the cycle."""

    def __init__(
        self,
        recurrence: Recurrence,
        count: int,
        step_ps: int,
        seeded: Scenario,
        turn: float,
        lag_ps: int = 0,
    ) -> None:
        self._lag_ps = lag_ps
        self._recurrence, self._step_ps, self._seeded = recurrence, step_ps, seeded
        episodes, per_step = recurrence.episodes, recurrence.per_s * step_ps / SECOND
        count = min(max(count, math.ceil(_FEWEST_STEPS * per_step)), _MOST_EPISODES)
        first, start_ps = int(turn * len(episodes)), round(step_ps * (1 + spread(seeded.seed)))
        self.episodes, self._faults, self._firsts = list[Episode](), list[Fault](), list[int]()
        for episode in islice(cycle(episodes), first, first + count):
            if self.episodes and start_ps + episode.length_ps > MAX_TIME_PS // 2:
                break
            self.episodes.append(episode)
            self._firsts.append(len(seeded.faults) + len(self._faults))
            self._faults += (
                fault.model_copy(update={"at_ps": start_ps + (fault.at_ps or 0)})
                for fault in episode.faults
            )
            start_ps += episode.next_ps
        stretches_ps = (b - a for a, b in pairwise([0, *sorted(_times_ps(self._faults))]))
        longest_ps = lag_ps + (_SETTLED_STEPS + 3) * step_ps
        run_ps = sum(min(each, longest_ps) for each in stretches_ps) + lag_ps
        self.steps = math.ceil(run_ps / step_ps) + STEPS_AFTER

    def runs(self, label: str) -> tuple[Run, Run]:
        workload = self._seeded.workload.model_copy(update={"steps": self.steps})
        quiet = self._seeded.model_copy(update={"workload": workload})
        flapping = quiet.model_copy(update={"faults": (*quiet.faults, *self._faults)})
        steer = CutShort(len(self._faults), self._step_ps, self._lag_ps)
        seed = f"seed={quiet.seed}"
        return Run(quiet, f"between {label} {seed}"), Run(flapping, f"{label} {seed}", steer)

    def _starts_ps(self, pair: RunPair) -> list[int]:
        times_ps = pair.faulted.summary["fault_times_ps"]
        return [times_ps[first][0] for first in self._firsts if times_ps[first][0] is not None]

    def death(self, pair: RunPair) -> Death | None:
        if pair.faulted.survived:
            return None
        starts_ps, summary = self._starts_ps(pair) or [0], pair.faulted.summary
        after_s = summary["simulated_s"] - starts_ps[-1] / SECOND
        return Death(len(starts_ps), after_s, summary["failure"])

    def cost(self, pair: RunPair) -> Cost:
        """The mean loss of an episode, as a share of the mean time from one to the next.

        Of a job that died, it is what it had lost before the episode that killed it.
        """
        healthy_ps, slow_ps = (durations_ps(run.steps()) for run in pair)
        healthy_ps = healthy_ps[: len(slow_ps)]
        ends_ps, lost_ps = pair.faulted.steps()["end_ps"].tolist(), (slow_ps - healthy_ps).sum()
        ran = pair.faulted.summary["fault_times_ps"][-len(self._faults) :]
        ran_ps = [time_ps for times_ps in ran for time_ps in times_ps]
        changes = zip(_times_ps(self._faults), ran_ps, cycle((1, -1)), strict=False)
        in_force = 0
        for (was_ps, ran_was_ps, change), (is_ps, ran_is_ps, _) in pairwise(
            sorted(each for each in changes if each[1] is not None)
        ):
            in_force += change
            if in_force and (cut_ps := (is_ps - was_ps) - (ran_is_ps - ran_was_ps)):
                last = np.arange(bisect_left(ends_ps, ran_is_ps))[-_PACE_STEPS:]
                lost_ps += cut_ps * (1 - healthy_ps[last].sum() / slow_ps[last].sum())
        starts_ps = self._starts_ps(pair)
        if starts_ps and not pair.faulted.survived:
            # Earlier episodes may have been holding up the step that never ended.
            lost_ps += max(0, starts_ps[-1] - max(ends_ps, default=0) - self._step_ps)
        begun = max(1, len(starts_ps))
        return Cost.losing(float(lost_ps) / SECOND / begun * self._recurrence.per_s)
