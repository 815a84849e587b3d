"""Simulates the failure of one part of each group, for a few steps."""

from collections.abc import Sequence
from dataclasses import replace

from twin.scenario import Fault, Scenario
from twin.scenario.fault_kinds import DownFault
from twin.study.batch.runner import Runner, all_finished, seeded
from twin.study.batch.runs import Run
from twin.study.batch.trials import Trial, together
from twin.study.risk.answer import Costly, Fatal
from twin.units import MAX_TIME_PS, seconds


def _down(target: str) -> list[Fault]:
    return [DownFault.model_construct(target=(target,))]


class FailureTester:
    """Every failure is paired with the same runs of today's cluster."""

    def __init__(self, runner: Runner, trial: Trial, seeds: int, gpus: int) -> None:
        self._runner, self._trial, self._gpus = runner, trial, gpus
        self._seeded = seeded(trial.scenario, seeds)

    def failure_today(self) -> str | None:
        runs = [self._trial.runs(each, _down(""), "")[0] for each in self._seeded]
        failures = (each.summary["failure"] for each in all_finished(self._runner.run(runs)))
        return next(filter(None, failures), None)

    def priced(self, groups: Sequence[Costly]) -> list[Costly | Fatal]:
        """A failure that kills the job after all, as by a deadlock, comes back as a `Fatal`."""
        trial, seeds = self._trial, len(self._seeded)
        runs = (
            trial.runs(each, _down(group.targets[0]), f"{group.targets[0]} down")
            for group in groups
            for each in self._seeded
        )
        pairs, found = list(all_finished(self._runner.run_pairs(runs))), list[Costly | Fatal]()
        for index, group in enumerate(groups):
            own = pairs[index * seeds : (index + 1) * seeds]
            outcome = together([*map(trial.outcome, own)])
            if not all(pair.faulted.survived for pair in own):
                when_healthy = self._kills_when_healthy(group.targets[0])
                found += _after_a_kill(replace(group, failure=outcome.failure), when_healthy)
            elif outcome.failure:
                found.append(replace(group, failure=outcome.failure))
            else:
                estimate = outcome.estimate
                lost = estimate.lost_gpu_hours(seconds(trial.outage_ps), self._gpus).not_below(0.0)
                stall_s = max(0.0, estimate.of(lambda cost: cost.once_s).mean)
                priced = replace(group, lost_gpu_hours=lost, slowdown=estimate.slowdown)
                found.append(replace(priced, stall_s=stall_s, is_settled=estimate.is_settled))
        return found

    def deaths(self, targets: Sequence[str]) -> list[str | None]:
        """How the job dies if each target goes down for good, or None if it does not."""
        runs = [self._for_good(self._seeded[0], target) for target in targets]
        return [each.summary["failure"] for each in all_finished(self._runner.run(runs))]

    def _kills_when_healthy(self, target: str) -> bool:
        runs = [self._for_good(each.without_faults(), target) for each in self._seeded]
        return not all(each.survived for each in all_finished(self._runner.run(runs)))

    def _for_good(self, today: Scenario, target: str) -> Run:
        times = {"at_ps": self._trial.begin_ps(today.seed), "for_ps": MAX_TIME_PS // 2}
        faults = (*today.faults, _down(target)[0].model_copy(update=times))
        return Run(today.model_copy(update={"faults": faults}), f"{target} down for good")


def _after_a_kill(group: Costly, when_healthy: bool) -> list[Costly | Fatal]:
    """Only the part that was simulated is known to kill. Its likes stay, with a word of that."""
    each_year = group.per_year and group.per_year / group.count
    killer = Fatal(
        element=group.element,
        targets=group.targets[:1],
        count=1,
        because_of=() if when_healthy else group.because_of,
        per_year=each_year,
        is_assumed=group.is_assumed,
        failure=group.failure,
        when_healthy=when_healthy,
    )
    others = replace(
        group,
        targets=group.targets[1:],
        count=group.count - 1,
        per_year=each_year and each_year * (group.count - 1),
    )
    return [killer, others] if others.count else [killer]
