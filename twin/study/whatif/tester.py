"""Go or no-go for one batch, by paired runs with and without it."""

from collections.abc import Sequence

from twin.engine.estimate import estimate
from twin.scenario import Scenario
from twin.scenario.fault_kinds import DownFault
from twin.study.batch.estimator import Cost, steady_cost
from twin.study.batch.runner import Runner, all_finished, seeded
from twin.study.batch.runs import Run
from twin.study.batch.trials import Outcome, Trial, together
from twin.study.risk.fatal import Exposure
from twin.study.risk.flaps import depended_on, is_fatal
from twin.study.whatif.answer import Verdict
from twin.study.whatif.batches import Batch
from twin.study.whatif.flapping import Flapping
from twin.study.whatif.today import after_eviction, some
from twin.study.whatif.work import Work
from twin.telemetry.goodput import job_gpus
from twin.units import seconds

_FIRST_SEEDS = 2
_PRECISION, _NEGLIGIBLE = 0.1, 1e-3
_SHORT_S = 10
"""A go is tried longer, for its cost alone, only in runs that take no more."""


def _is_vague(verdict: Verdict) -> bool:
    mean, _, high = verdict.slowdown or (0.0, None, None)
    return (high or 0) - mean > max(_PRECISION * mean, _NEGLIGIBLE)


class Tester:
    def __init__(
        self,
        runner: Runner,
        scenario: Scenario,
        work: Work,
        trials: list[Trial],
        seeds: int,
        limit: float,
        flapping: Sequence[Flapping],
    ) -> None:
        self._flapping = flapping
        self._runner, self._scenario, self._work = runner, scenario, work
        self._trials, self._seeds, self._limit = trials, seeds, limit
        self.verdicts: dict[Batch, Verdict] = {}

    def at_once(self) -> Verdict:
        """For all the work now, while the job runs where it is."""
        targets, trial = self._work.targets, self._trials[0]
        if not (hosts := list(self._work.with_ranks)):
            return self.test(targets)
        outcome = self._without_outage(trial.scenario)
        failure = outcome.failure or f"The job runs on {some(hosts)}."
        return self._verdict(targets, trial, outcome._replace(failure=failure))

    def passes(self, batch: Batch) -> bool:
        return (self.verdicts.get(batch) or self.test(batch, len(batch) == 1)).go

    def test(self, batch: Batch, in_full: bool = True) -> Verdict:
        """Go or no-go. One that is unsure, or whose job was still recovering, is tried longer.

        One failure decides. Unless `in_full`, so do first seeds that all break the limit.
        """
        gone = [DownFault.model_construct(target=f.target) for f in self._work.faults(batch, 0)]
        needed = depended_on(self._trials[0].scenario, self._flapping, gone)
        for trial in self._trials:
            outcome, outage_s = self._measure(trial, batch, True), seconds(trial.outage_ps)
            is_over = all(cost.slowdown_over(outage_s) > self._limit for cost in outcome.costs)
            is_early = trial is not self._trials[-1] and not outcome.estimate.is_settled
            is_decided = outcome.failure or (is_over and (is_early or not in_full))
            if not is_decided and self._seeds > _FIRST_SEEDS:
                outcome = together([outcome, self._measure(trial, batch, False)])
            if not outcome.failure and self._stays_in_use(trial, batch):
                outcome = outcome._replace(failure="Its traffic has no other way, so it stays.")
            outcome = self._with_flaps(outcome, needed)
            verdict = self.verdicts[batch] = self._verdict(batch, trial, outcome)
            is_whole = verdict.outage_ps >= trial.outage_ps
            is_vague = verdict.go and _is_vague(verdict)
            if is_whole or (verdict.is_settled and not (verdict.is_unsure or is_vague)):
                break
            if verdict.go and not self._is_next_short(trial):
                break
        return verdict

    def _with_flaps(self, outcome: Outcome, needed: Sequence[Flapping]) -> Outcome:
        """Each flap of a part that the job then depends on kills it, or holds it up."""
        for each in needed:
            if is_fatal(each, self._scenario) and not outcome.failure:
                why = f"{each.describe()}, and the job would then die of its next flap."
                outcome = outcome._replace(failure=why)
            outcome = outcome._replace(costs=tuple(c.also_losing(each.duty) for c in outcome.costs))
        return outcome

    def _stays_in_use(self, trial: Trial, batch: Batch) -> bool:
        """Switches that route go on using a drained element which the job cannot do without."""
        drains = (each for each in self._work.faults(batch, 0) if each.effect == "deny")
        gone = [DownFault.model_construct(target=each.target) for each in drains]
        if not gone or trial.scenario.transport.is_source_routed:
            return False
        faults = (*trial.scenario.faults, *gone)
        return Exposure(trial.scenario.model_copy(update={"faults": faults})).fails_today

    def _is_next_short(self, trial: Trial) -> bool:
        later = self._trials[self._trials.index(trial) + 1 :]
        return bool(later) and estimate(later[0].scenario).wall_s <= _SHORT_S

    def passes_on_spares(self, hosts: Batch) -> bool:
        """Whether the job can leave these hosts. The restart is a cost, but no slowdown."""
        trial, restart_ps = self._trials[0], self._scenario.workload.restart_takes_ps
        if restart_ps is None:
            why = "The job runs on it, and cannot leave without checkpoint_every and restart_takes."
            outcome = Outcome((Cost(),), 0, why)
        elif evicted := after_eviction(self._scenario, hosts):
            outcome = self._without_outage(evicted)
        else:
            outcome = Outcome((Cost(),), 0, "The job runs on it, and too few spares are left.")
        self.verdicts[hosts] = self._verdict(hosts, trial, outcome, seconds(restart_ps or 0))
        return self.verdicts[hosts].go

    def _without_outage(self, changed: Scenario) -> Outcome:
        """How the job runs with that scenario's faults in place of today's."""
        runs = (
            (
                Run(each, f"today seed={each.seed}"),
                Run(each.model_copy(update={"faults": changed.faults}), f"spares seed={each.seed}"),
            )
            for each in seeded(self._trials[0].scenario, self._seeds)
        )
        pairs = list(all_finished(self._runner.run_pairs(runs)))
        for healthy, faulted in pairs:
            if failure := healthy.summary["failure"] or faulted.summary["failure"]:
                return Outcome((Cost(),) * len(pairs), 0, failure, not healthy.survived)
        return Outcome(tuple(map(steady_cost, pairs)), 0)

    def _measure(self, trial: Trial, batch: Batch, is_first: bool) -> Outcome:
        if not (faults := self._work.faults(batch, trial.step_ps)):
            return self._without_outage(trial.scenario)
        scenarios = seeded(trial.scenario, self._seeds)
        scenarios = scenarios[:_FIRST_SEEDS] if is_first else scenarios[_FIRST_SEEDS:]
        return trial.measure(self._runner, scenarios, faults, self._work.actions(batch).describe())

    def _verdict(
        self, batch: Batch, trial: Trial, outcome: Outcome, restart_s: float = 0.0
    ) -> Verdict:
        found, outage_s = outcome.estimate, seconds(trial.outage_ps)
        slowdown = None if outcome.failure else found.slowdown_over(outage_s)
        go = slowdown is not None and (slowdown.high or 0) <= self._limit
        lost = found.after(restart_s).lost_gpu_hours(outage_s, job_gpus(self._scenario))
        return Verdict(
            targets=batch,
            actions=self._work.actions(batch),
            go=go,
            slowdown=slowdown,
            lost_gpu_hours=slowdown and lost.not_below(0.0),
            seeds=len(outcome.costs),
            steps=trial.steps,
            outage_ps=outcome.outage_ps,
            is_settled=slowdown is None or found.is_settled,
            failure=outcome.failure,
            fails_anyway=outcome.fails_anyway,
            is_unsure=slowdown is not None and not go and (slowdown.low or 0) <= self._limit,
        )
