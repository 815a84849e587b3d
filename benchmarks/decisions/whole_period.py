"""What each choice costs when every step of the period is simulated, restarts included."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from benchmarks.decisions.cases import Case, Entry
from twin.engine.layout import Layout
from twin.engine.results import Event, Step
from twin.engine.simulation import Simulation
from twin.jit import NEVER
from twin.scenario import load
from twin.units import MINUTE, SECOND, TIME, US

_LONGEST_SILENCE_PS = 20 * MINUTE


def _ps(time: str) -> int:
    return int(time[:-2]) * TIME.units[time[-2:]]


def _start_ps(fault: Entry) -> int:
    return _ps(fault.get("at", "0ps"))


def _ended_by(fault: Entry, end_ps: int) -> Entry:
    return fault | {"times": 1 + end_ps // _ps(fault["every"])} if "every" in fault else fault


class WholePeriod:
    """One seed of a case. The period begins half way between two checkpoints."""

    def __init__(self, case: Case, path: Path, seed: int) -> None:
        self._case, self._path, self.seed = case, path, seed
        self._period_ps = case.period_us * US
        self._every_ps = load(path).workload.checkpoint_every_ps or 0
        self._now_ps = self._every_ps // 2
        steps, _ = self._run([], self._now_ps + self._period_ps * 11 // 10)
        self._healthy_ps = np.array([step.end_ps - step.start_ps for step in steps])

    def _run(
        self, faults: Sequence[Entry], duration_ps: int, to_failure_from: int = NEVER
    ) -> tuple[list[Step], list[Event]]:
        keys = {"seed": self.seed, "faults": [*faults], "workload.duration": f"{duration_ps}ps"}
        steps, events = list[Step](), list[Event]()
        with Simulation(load(self._path, keys), Layout(local=True)) as simulation:
            for update in simulation.updates():
                steps += update.steps
                events += update.events
                if any(e.kills_job and e.time_ps > to_failure_from for e in update.events):
                    break
        return steps, events

    def _lost_s(self, steps: Sequence[Step], events: Sequence[Event], until_ps: int) -> float:
        """The time from now on, less what the steps that were kept take on a sound cluster."""
        before = [step for step in steps if step.end_ps <= self._now_ps]
        numbers = [step.number for step in steps[len(before) :]]
        work_ps = self._healthy_ps.take(numbers, mode="wrap").sum()
        work_ps -= self._healthy_ps.mean() * sum(e.details.get("lost_steps", 0) for e in events)
        from_ps = before[-1].end_ps if before else self._now_ps
        return float(max([until_ps, *(s.end_ps for s in steps[-1:])]) - from_ps - work_ps) / SECOND

    def _until_repair(self, faults: Sequence[Entry]) -> float:
        end_ps = self._now_ps + self._period_ps
        return self._lost_s(*self._run(faults, end_ps), end_ps)

    def _from_now(self) -> list[Entry]:
        """A log of flaps repeats itself from now on."""
        return [
            fault | {"at": f"{_start_ps(fault) + self._now_ps}ps"} if "at" in fault else fault
            for fault in self._case.faults
        ]

    def keep(self) -> float:
        return self._until_repair(self._from_now())

    def drain(self, shuts: bool) -> float:
        target = {"target": self._case.target}
        shut = [target | {"kind": "down", "at": f"{self._now_ps}ps"}]
        return self._until_repair(
            [target | {"kind": "drain"}, *(shut if shuts else self._case.faults)]
        )

    def evict(self, host: str, waits: bool, drains: bool) -> float:
        """Kills the host. The time until the job notices is free, as in a planned restart."""
        faults, at_ps = self._from_now(), self._now_ps
        faults += [{"kind": "drain", "target": self._case.target}] * drains
        if waits:
            steps, _ = self._run(faults, 2 * self._every_ps)
            ends_ps = (step.end_ps + 1 for step in steps if step.end_ps >= self._every_ps)
            at_ps = next(ends_ps, self._every_ps)
        kill = {"kind": "down", "target": host, "at": f"{at_ps}ps"}
        # Flaps that began later would hit the spare, which has the host's name.
        faults = [_ended_by(fault, at_ps) for fault in faults if _start_ps(fault) < at_ps]
        _, events = self._run([*faults, kill], at_ps + _LONGEST_SILENCE_PS, to_failure_from=at_ps)
        unnoticed_ps = next(e.time_ps for e in events if e.kills_job and e.time_ps > at_ps) - at_ps
        end_ps = self._now_ps + self._period_ps + unnoticed_ps
        return self._lost_s(*self._run([*faults, kill], end_ps), end_ps) - unnoticed_ps / SECOND

    def outage(self) -> float:
        """The whole outage and its repair, with a drain some time ahead of a reboot."""
        case, lead_ps = self._case, round(self._healthy_ps.mean())
        faults = [
            {"kind": kind, "target": case.target, "at": f"{self._now_ps + turn * lead_ps}ps"}
            | {"for": f"{self._period_ps + (len(case.actions) - 1 - turn) * lead_ps}ps"}
            for turn, kind in enumerate(case.actions)
        ]
        end_ps = self._now_ps + self._period_ps * 21 // 20
        return self._lost_s(*self._run(faults, end_ps), end_ps)
