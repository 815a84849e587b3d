"""Tests a reboot by paired runs with and without it, and on a no-go looks for batches that pass."""

from collections.abc import Sequence

from twin.runs.options import blaming
from twin.scenario import Expect, Scenario
from twin.scenario.calibration_status import status_of
from twin.scenario.fault_kinds import RebootFault
from twin.scenario.notation import Reading, relative_increase, time
from twin.study.batch.folder import fingerprint
from twin.study.batch.runner import Hosting, Runner, seeded, studying
from twin.study.batch.trials import Outcome, Trial, note_if_long, together, trials_of
from twin.study.whatif.answer import Verdict, WhatIf
from twin.study.whatif.batches import Batch, split
from twin.study.whatif.today import switches_of, today
from twin.units import MAX_TIME_PS, seconds

DEFAULT_LIMIT = 0.05
_FIRST_SEEDS = 2


def whatif(
    scenario: Scenario,
    targets: Sequence[str],
    outage: str,
    limit: str | None,
    seeds: int,
    hosting: Hosting,
) -> WhatIf:
    switches, state = tuple(switches_of(targets, scenario)), today(scenario)
    with blaming("--for"):
        outage_ps = int(time(1, MAX_TIME_PS // 2).read(outage, Reading()))
    most, origin = _limit(limit, scenario.expect)
    trials = trials_of(state.scenario, outage_ps)
    seeded(scenario, seeds, least=2)
    hosting.require_room(trials[0].scenario)
    parts = [fingerprint(trials[0].scenario, switches, outage_ps)]
    with studying(hosting, "whatif", scenario.name, parts, 2 * seeds) as runner:
        _note_caveats(runner, scenario, trials[0], seeds)
        tester = RebootTester(runner, trials, seeds, most)
        verdict = tester.test(switches)
        answer = WhatIf(
            verdict, outage_ps, most, origin, state, runner.folder.path, status_of(scenario)
        )
        if not (verdict.go or verdict.fails_anyway):
            runner.note(f"{answer.headline()}. Looking for batches that pass.")
            batches, never = split(switches, tester.passes)
            answer.batches = [tester.verdicts[batch] for batch in batches]
            answer.never = [tester.verdicts[(switch,)] for switch in never]
        runner.folder.write_json("whatif.json", answer.facts())
    return answer


def _limit(flag: str | None, expect: Expect) -> tuple[float, str]:
    if flag is not None:
        with blaming("--max-slowdown"):
            return float(relative_increase().read(flag, Reading())), "from --max-slowdown"
    if expect.slowdown is not None:
        return expect.slowdown, "from the scenario's expect.slowdown"
    return DEFAULT_LIMIT, "the default; --max-slowdown sets another"


def _note_caveats(runner: Runner, scenario: Scenario, trial: Trial, seeds: int) -> None:
    if scenario.expect.model_copy(update={"slowdown": None}).model_dump() != Expect().model_dump():
        runner.note("Of the scenario's `expect`, only slowdown bears on a what-if.")
    note_if_long(runner, trial, 2 * seeds)


class RebootTester:
    def __init__(self, runner: Runner, trials: Sequence[Trial], seeds: int, limit: float) -> None:
        self._runner, self._trials, self._seeds, self._limit = runner, trials, seeds, limit
        self.verdicts: dict[Batch, Verdict] = {}

    def test(self, switches: Batch, in_full: bool = True) -> Verdict:
        """Go or no-go. A no-go that is unsure, or whose job was still recovering, is tried longer.

        One failure decides. Unless `in_full`, so do first seeds that all break the limit.
        """
        for trial in self._trials:
            may_go_on = trial is not self._trials[-1]
            outcome, outage_s = self._measure(trial, switches, True), seconds(trial.outage_ps)
            is_over = all(cost.slowdown_over(outage_s) > self._limit for cost in outcome.costs)
            is_early = may_go_on and not outcome.estimate.is_settled
            is_decided = outcome.failure or (is_over and (is_early or not in_full))
            if not is_decided and self._seeds > _FIRST_SEEDS:
                outcome = together([outcome, self._measure(trial, switches, False)])
            verdict = self.verdicts[switches] = self._verdict(switches, trial, outcome)
            is_whole = verdict.outage_ps >= trial.outage_ps
            if verdict.go or is_whole or (verdict.is_settled and not verdict.is_unsure):
                break
        return verdict

    def passes(self, switches: Batch) -> bool:
        return (self.verdicts.get(switches) or self.test(switches, len(switches) == 1)).go

    def _measure(self, trial: Trial, switches: Batch, is_first: bool) -> Outcome:
        scenarios = seeded(trial.scenario, self._seeds)
        scenarios = scenarios[:_FIRST_SEEDS] if is_first else scenarios[_FIRST_SEEDS:]
        named = ",".join(switches) if len(switches) <= 4 else f"{len(switches)} switches"
        reboot = RebootFault.model_construct(target=switches)
        return trial.measure(self._runner, scenarios, [reboot], f"reboot {named}")

    def _verdict(self, switches: Batch, trial: Trial, outcome: Outcome) -> Verdict:
        simulated = (len(outcome.costs), trial.steps, outcome.outage_ps)
        if failure := outcome.failure:
            return Verdict(switches, False, None, *simulated, True, failure, outcome.fails_anyway)
        slowdown = outcome.estimate.slowdown_over(seconds(trial.outage_ps))
        go, is_settled = (slowdown.high or 0) <= self._limit, outcome.estimate.is_settled
        is_unsure = not go and (slowdown.low or 0) <= self._limit
        return Verdict(switches, go, slowdown, *simulated, is_settled, is_unsure=is_unsure)
