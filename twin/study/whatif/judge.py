"""Go or no-go for one set of switches, from paired runs with and without their reboot."""

from collections.abc import Sequence

from twin.study.batch.intervals import interval
from twin.study.batch.runner import Runner, seeded
from twin.study.batch.runs import Measured, Run
from twin.study.whatif.answer import Verdict
from twin.study.whatif.batches import Batch
from twin.study.whatif.rehearsal import Cost, Rehearsal

_FIRST_SEEDS = 2


class Judge:
    def __init__(
        self, runner: Runner, rehearsals: Sequence[Rehearsal], seeds: int, limit: float
    ) -> None:
        self._runner, self._rehearsals, self._seeds, self._limit = runner, rehearsals, seeds, limit
        self._baselines: dict[tuple[int, int], Measured] = {}
        self.verdicts: dict[Batch, Verdict] = {}

    def judge(self, switches: Batch, in_full: bool = True) -> Verdict:
        """A no-go gets a longer try if it is unsure, or if the job was still recovering.

        One failure decides. Unless `in_full`, so do first seeds that all break the limit.
        """
        for rehearsal in self._rehearsals:
            may_go_on = rehearsal is not self._rehearsals[-1]
            costs = self._costs(rehearsal, switches, slice(_FIRST_SEEDS))
            is_over = all((cost.slowdown or 0) > self._limit for cost in costs)
            is_early = may_go_on and not all(cost.is_settled for cost in costs)
            if not (any(cost.failure for cost in costs) or (is_over and (is_early or not in_full))):
                costs += self._costs(rehearsal, switches, slice(_FIRST_SEEDS, None))
            verdict = self.verdicts[switches] = self._verdict(switches, rehearsal, costs)
            is_whole = verdict.outage_ps >= rehearsal.outage_ps
            if verdict.go or is_whole or (verdict.is_settled and not verdict.is_unsure):
                break
        return verdict

    def passes(self, switches: Batch) -> bool:
        return (self.verdicts.get(switches) or self.judge(switches, len(switches) == 1)).go

    def _costs(self, rehearsal: Rehearsal, switches: Batch, which: slice) -> list[Cost]:
        scenarios = seeded(rehearsal.scenario, self._seeds)[which]
        keys = [(rehearsal.steps, each.seed) for each in scenarios]
        missing = {
            key: Run(each, f"no reboot seed={each.seed}")
            for key, each in zip(keys, scenarios, strict=True)
            if key not in self._baselines
        }
        runs = [*missing.values(), *(rehearsal.run(each, switches) for each in scenarios)]
        measured = self._runner.run_all(runs)
        self._baselines.update(zip(missing, measured, strict=False))
        pairs = zip(measured[len(missing) :], keys, strict=True)
        return [rehearsal.cost(rebooted, self._baselines[key]) for rebooted, key in pairs]

    def _verdict(self, switches: Batch, rehearsal: Rehearsal, costs: list[Cost]) -> Verdict:
        simulated = (len(costs), rehearsal.steps, max(cost.outage_ps for cost in costs))
        if failed := [cost for cost in costs if cost.failure]:
            failure, anyway = failed[0].failure, failed[0].fails_anyway
            return Verdict(switches, False, None, *simulated, True, failure, anyway)
        slowdown = interval([cost.slowdown or 0.0 for cost in costs])
        go, is_settled = (slowdown.high or 0) <= self._limit, all(c.is_settled for c in costs)
        is_unsure = not go and (slowdown.low or 0) <= self._limit
        return Verdict(switches, go, slowdown, *simulated, is_settled, is_unsure=is_unsure)
