"""The answer to a what-if, for people and for scripts."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from twin.io.csv_writer import csv_text
from twin.scenario import Scenario, format_time
from twin.scenario.calibration_status import CalibrationStatus
from twin.study.batch.intervals import CONFIDENCE, Interval
from twin.study.batch.pages import columns_of, percent
from twin.study.whatif.batches import Batch
from twin.study.whatif.today import Today, some
from twin.study.whatif.work import Actions
from twin.telemetry.wording import counted, distinct, format_number, format_seconds
from twin.units import seconds

PLAN = "plan.csv"
PLAN_COLUMNS = ("wave", "action", "target", "start_s", "takes_s", "slowdown", "lost_gpu_hours")
UNFELT = (
    "No step changed at all, as when the job sends nothing through these parts. Traffic that the "
    "scenario lacks was not tested, and may be cut off."
)
_MOST_NEVER = 10


def _gpu_hours(cost: Interval) -> str:
    return f"{format_number(cost.mean)} GPU-hours"


@dataclass(frozen=True)
class Verdict:
    targets: Batch
    actions: Actions
    go: bool
    slowdown: Interval | None
    lost_gpu_hours: Interval | None
    seeds: int
    steps: int
    outage_ps: int
    """The longest outage that was simulated."""
    is_settled: bool
    failure: str | None = None
    fails_anyway: bool = False
    is_unsure: bool = False
    """The limit lies within the confidence interval."""

    @property
    def is_unfelt(self) -> bool:
        return self.slowdown is not None and not any(self.slowdown)

    def facts(self) -> dict[str, Any]:
        slowdown = self.slowdown._asdict() if self.slowdown else None
        simulated = {"seeds": self.seeds, "steps": self.steps, "outage_s": seconds(self.outage_ps)}
        return {
            **self.actions.facts(),
            "slowdown": slowdown,
            **columns_of("lost_gpu_hours", self.lost_gpu_hours),
            "failure": self.failure,
            "unsure": self.is_unsure,
            "simulated": simulated | {"settled": self.is_settled},
        }

    def describe(self, limit: float) -> str:
        """The slowdown, with enough digits to tell on which side of the limit each figure lies."""
        if self.slowdown is None:
            return self.failure or ""
        mean, low, high, _ = distinct([*(each or 0.0 for each in self.slowdown), limit], percent)
        doubt = ", too close to the limit to tell; more --seeds may settle it" * self.is_unsure
        return f"steps {mean} slower ({CONFIDENCE:.0%} confidence: {low} to {high}){doubt}"


class Wave(NamedTuple):
    number: int
    start_s: float
    takes_s: float
    """With a restart: at most so long, since it waits for a checkpoint."""
    verdict: Verdict

    def facts(self) -> dict[str, Any]:
        times = {"wave": self.number, "start_s": self.start_s, "takes_s": self.takes_s}
        return times | self.verdict.facts()

    def rows(self) -> Iterator[dict[str, object]]:
        """One for each target. The times and the costs are the whole wave's."""
        verdict = self.verdict
        costs = (each and each.mean for each in (verdict.slowdown, verdict.lost_gpu_hours))
        figures = (self.start_s, self.takes_s, *costs)
        for target in verdict.targets:
            cells = (self.number, "+".join(verdict.actions.of(target)), target, *figures)
            yield dict(zip(PLAN_COLUMNS, cells, strict=True))


@dataclass
class WhatIf:
    verdict: Verdict
    outage_ps: int
    limit: float
    limit_from: str
    scenario: Scenario
    today: Today
    folder: Path
    calibration: CalibrationStatus
    batches: list[Verdict] = field(default_factory=list)
    never: list[Verdict] = field(default_factory=list)

    @property
    def waves(self) -> list[Wave]:
        """The plan: on a go one wave, and otherwise all that passes, one batch after another."""
        job, waves, start_ps = self.scenario.workload, list[Wave](), 0
        for number, verdict in enumerate([self.verdict] if self.verdict.go else self.batches, 1):
            takes_ps = self.outage_ps
            if verdict.actions.evict:
                takes_ps = (job.checkpoint_every_ps or 0) + max(takes_ps, job.restart_takes_ps or 0)
            waves.append(Wave(number, seconds(start_ps), seconds(takes_ps), verdict))
            start_ps += takes_ps
        return waves

    @property
    def total_s(self) -> float:
        return sum(wave.takes_s for wave in self.waves)

    @property
    def total_gpu_hours(self) -> Interval:
        """The waves share their seeds, so their bounds add up as their means do."""
        costs = [cost for wave in self.waves if (cost := wave.verdict.lost_gpu_hours)]
        return Interval(*(sum(cost[bound] or 0.0 for cost in costs) for bound in range(3)))

    def plan_rows(self) -> list[dict[str, object]]:
        return [row for wave in self.waves for row in wave.rows()]

    def plan_csv(self) -> str:
        return csv_text([PLAN_COLUMNS, *([*row.values()] for row in self.plan_rows())])

    def facts(self) -> dict[str, Any]:
        return {
            "go": self.verdict.go,
            **self.verdict.facts(),
            "for_s": seconds(self.outage_ps),
            "limit": self.limit,
            "confidence": CONFIDENCE,
            "fails_without_reboot": self.verdict.fails_anyway,
            "batches": [batch.facts() for batch in self.batches],
            "waves": [wave.facts() for wave in self.waves],
            "total": {"time_s": self.total_s, **columns_of("lost_gpu_hours", self.total_gpu_hours)},
            "not_even_alone": [each.facts() for each in self.never],
            "in_force": self.today.facts(),
            "fidelity": self.today.scenario.fidelity,
            "calibration": self.calibration.facts(),
            "folder": str(self.folder),
        }

    def headline(self) -> str:
        what = f"{self.verdict.actions.describe()} for {format_time(self.outage_ps)}"
        return f"{'GO' if self.verdict.go else 'NO-GO'}: {what}"

    def details(self) -> dict[str, str]:
        rows = {"Effect": self._effect(), "Limit": f"{self.limit * 100:g}%, {self.limit_from}"}
        rows |= {"Today": self.today.describe(), "Simulated": self._simulated()}
        rows["Accuracy"] = str(self.calibration)
        for each in self.never[:_MOST_NEVER]:
            rows[f"Not {each.targets[0]}"] = f"not even alone: {each.describe(self.limit)}"
        if more := [each.targets[0] for each in self.never[_MOST_NEVER:]]:
            rows["Nor"] = some(more)
        if self.batches:
            rows["Plan"] = self.describe_plan()
        return rows

    def describe_plan(self) -> str:
        waves, cost = counted(len(self.waves), "wave"), _gpu_hours(self.total_gpu_hours)
        plan = f"{waves} in {format_seconds(self.total_s)}, for {cost}"
        if self.never:
            plan += f", without {counted(len(self.never), 'target')} that cannot be done"
        plan += "." + " Begin each wave once the one before is back." * (len(self.waves) > 1)
        evicts = any(batch.actions.evict for batch in self.batches)
        return plan + " To evict, restart the job on spares just after a checkpoint." * evicts

    def plan_table(self) -> list[tuple[str, ...]]:
        rows = (
            (
                str(number),
                format_seconds(start_s),
                percent(verdict.slowdown.mean if verdict.slowdown else 0.0),
                format_number(verdict.lost_gpu_hours.mean if verdict.lost_gpu_hours else 0.0),
                verdict.actions.describe(in_full=True),
            )
            for number, start_s, _, verdict in self.waves
        )
        return [("Wave", "Starts at", "Slowdown", "GPU-hours", "Do"), *rows]

    def _effect(self) -> str:
        effect = self.verdict.describe(self.limit)
        if self.verdict.fails_anyway:
            return f"the job fails even without it. {effect}"
        if self.verdict.lost_gpu_hours is None:
            return f"a job does not get through it. {effect}"
        if self.verdict.is_unfelt:
            return f"{effect}. {UNFELT}"
        return f"{effect}, which costs {_gpu_hours(self.verdict.lost_gpu_hours)}"

    def _simulated(self) -> str:
        outage_ps, fidelity = self.verdict.outage_ps, self.today.scenario.fidelity
        runs = f"{self.verdict.steps} steps at {fidelity} fidelity, on {self.verdict.seeds} seeds"
        if not outage_ps:
            return f"up to {runs}, without the outage"
        runs += ", with and without the outage"
        if self.verdict.failure:
            return f"up to {runs}: the first {format_time(outage_ps)} of the outage"
        if outage_ps >= self.outage_ps:
            return f"{runs}: the whole outage and the repair"
        pace = "that the job had settled to"
        if not self.verdict.is_settled:
            pace = "of the last steps, which may overstate it: QPs were still finding dead paths"
        return (
            f"{runs}: up to {format_time(outage_ps)} of the outage, and the repair. "
            f"The rest of the outage is taken to go at the pace {pace}."
        )
