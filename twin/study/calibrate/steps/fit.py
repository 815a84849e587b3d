"""The fit to measured steps as a whole, and its error."""

import math
from collections.abc import Sequence

import numpy as np

from twin.engine.estimate import estimate
from twin.errors import ScenarioError
from twin.scenario import Scenario
from twin.study.calibrate.evidence import StepLog
from twin.study.calibrate.readers.step_times import unit_problem
from twin.study.calibrate.results import Curve, Finding, FittedKey, Outcome, Point, listed
from twin.study.calibrate.steps.compute import HealthyRuns, can_be_fitted, fit_compute
from twin.study.calibrate.steps.spread import Spread, spread_of, stretches, usual
from twin.study.calibrate.steps.stated import in_seconds
from twin.telemetry.wording import counted, format_seconds

_SLOW_LOG = 1.05
_MOST_FINDINGS = 5
_FAR_SLOWER = 2
"""No published run takes this many times what the twin's defaults give."""


class StepFit:
    """Fits the first two thirds of the usual steps of each log, and holds the rest out."""

    def __init__(self, logs: Sequence[StepLog], scenario: Scenario) -> None:
        self.outcome, self._is_healthy = Outcome(), True
        logs = [in_seconds(log, scenario) for log in logs]
        for log in (log for log in logs if not log.has_unit):
            if problem := unit_problem(log.durations_s, estimate(scenario).step_s):
                raise ScenarioError(f"{log.source}: {problem}")
        self._logs = self._fastest(logs)
        self._roles = [self._split(log) for log in self._logs]
        self._sources = listed(log.source for log in self._logs)

    def _fastest(self, logs: Sequence[StepLog]) -> list[StepLog]:
        means_s = [spread_of(log.durations_s).mean_s for log in logs]
        best, kept = logs[int(np.argmin(means_s))], []
        for log, mean_s in zip(logs, means_s, strict=True):
            if mean_s <= _SLOW_LOG * min(means_s):
                kept.append(log)
                continue
            text = (
                f"{log.source}: its steps take {format_seconds(mean_s)}, and those of "
                f"{best.source} {format_seconds(min(means_s))}. That suggests a slow host in that "
                "run, a profiler's overhead, or another job. It was left out."
            )
            self.outcome.findings.append(Finding("slow run", text))
        return kept

    def _split(self, log: StepLog) -> list[str]:
        is_usual = usual(log.durations_s)
        places, roles = np.flatnonzero(is_usual), np.full(len(is_usual), "left out")
        roles[places] = "fitted"
        roles[places[len(places) - (len(places) + 1) // 3 :]] = "held out"
        usual_s = float(log.durations_s[places].mean())
        slow = stretches(~is_usual & (log.durations_s > usual_s))
        for run in sorted([run for run in slow if run[0]], key=len)[::-1][:_MOST_FINDINGS]:
            text = (
                f"{log.source}: steps {log.numbers[run[0]]:,.0f} to {log.numbers[run[-1]]:,.0f} "
                f"took {format_seconds(log.durations_s[run].mean())}, and the usual one "
                f"{format_seconds(usual_s)}. That suggests a fault or a slow host at that time, "
                "which `twin explain --measured` can look for. They were left out."
            )
            self.outcome.findings.append(Finding("fault", text))
        if odd := len(is_usual) - len(places):
            self.outcome.notes.append(
                f"{log.source}: {odd:,} of {counted(len(is_usual), 'point')} stood apart, as "
                "warm-up and checkpoints do, and count neither in the fit nor in the error."
            )
        return list(roles.tolist())

    def _of_role(self, role: str) -> list[tuple[StepLog, Spread, int]]:
        pairs = zip(self._logs, self._roles, strict=True)
        parts = [(log, log.durations_s[np.array(roles) == role]) for log, roles in pairs]
        return [
            (log, spread_of(part)._replace(mean_s=float(part.mean())), len(part))
            for log, part in parts
            if len(part)
        ]

    def _spread(self, role: str) -> tuple[Spread, int]:
        """A point that is the mean of n steps varies by one step's deviation over the root of n."""
        parts = self._of_role(role)
        counts = [count for _, _, count in parts]
        mean_s = np.average([spread.mean_s for _, spread, _ in parts], weights=counts)
        variances = [spread.deviation_s**2 * log.averaged for log, spread, _ in parts]
        return Spread(float(mean_s), math.sqrt(np.average(variances, weights=counts))), sum(counts)

    def fit(self, runs: HealthyRuns) -> None:
        scenario, (target, points) = runs.load({}), self._spread("fitted")
        if not can_be_fitted(scenario.workload):
            self.outcome.notes.append(
                "The job has no compute time to fit, so its steps only give the error."
            )
            return
        fit, measured = fit_compute(runs, target, points), format_seconds(target.mean_s)
        if fit.problem:
            self._is_healthy = False
            text = (
                f"{self._sources}: a step takes {measured}, but in the twin {fit.problem}. That "
                "suggests that the scenario has another model, batch, precision, layout or fabric "
                "than the job had. Nothing was fitted to it."
            )
            self.outcome.findings.append(Finding("another job", text))
            return
        of_mean = f"{self._sources}: {counted(points, 'point')} of {measured} on average"
        of_spread = f"{self._sources}: steps vary by {target.deviation_s / target.mean_s:.2%}"
        for key, value in fit.settings.items():
            why = of_spread if key.endswith("jitter") else of_mean
            self.outcome.keys[key] = FittedKey(value, why)
        if fit.jitter_note:
            self.outcome.notes.append(f"The jitter was not fitted: {fit.jitter_note}.")
        factor = target.mean_s / estimate(scenario).step_s
        if scenario.workload.model and factor > _FAR_SLOWER:
            self.outcome.notes.append(
                f"The steps take {factor:.1f} times what the scenario gave. All of that was put "
                "down to compute; a slow host, a slow fabric or slow input would look the same."
            )

    def curves(self, written: HealthyRuns, before: HealthyRuns) -> list[Curve]:
        ours_s, errors = written.run({})[0].mean_s, list[list[float]]([[], []])
        if self._of_role("held out"):
            measured_s = self._spread("held out")[0].mean_s
            errors = [[ours_s / measured_s - 1], [before.run({})[0].mean_s / measured_s - 1]]
        if written.is_moved_to_hybrid:
            self.outcome.notes.append("The job ran at hybrid fidelity, as packets would take long.")
        points = [
            Point(number, duration_s, ours_s, role)
            for log, roles in zip(self._logs, self._roles, strict=True)
            for number, duration_s, role in zip(
                log.numbers.tolist(), log.durations_s.tolist(), roles, strict=True
            )
        ]
        sources = tuple(log.source for log in self._logs)
        return [Curve("steps", "step", sources, points, errors[0], errors[1], self._is_healthy)]
