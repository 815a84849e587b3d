"""The answer to a what-if, for people and for scripts."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from twin.scenario import format_time
from twin.scenario.calibration_status import CalibrationStatus
from twin.study.batch.intervals import CONFIDENCE, Interval
from twin.study.batch.pages import percent
from twin.study.whatif.today import Today, some
from twin.telemetry.wording import distinct
from twin.units import seconds


@dataclass(frozen=True)
class Verdict:
    switches: tuple[str, ...]
    go: bool
    slowdown: Interval | None
    seeds: int
    steps: int
    outage_ps: int
    """The longest outage that was simulated."""
    is_settled: bool
    failure: str | None = None
    fails_anyway: bool = False
    is_unsure: bool = False
    """The limit lies within the confidence interval."""

    def facts(self) -> dict[str, Any]:
        slowdown = self.slowdown._asdict() if self.slowdown else None
        simulated = {"seeds": self.seeds, "steps": self.steps, "outage_s": seconds(self.outage_ps)}
        return {
            "reboot": list(self.switches),
            "slowdown": slowdown,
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


@dataclass
class WhatIf:
    verdict: Verdict
    outage_ps: int
    limit: float
    limit_from: str
    today: Today
    folder: Path
    calibration: CalibrationStatus
    batches: list[Verdict] = field(default_factory=list)
    never: list[Verdict] = field(default_factory=list)

    def facts(self) -> dict[str, Any]:
        return {
            "go": self.verdict.go,
            **self.verdict.facts(),
            "for_s": seconds(self.outage_ps),
            "limit": self.limit,
            "confidence": CONFIDENCE,
            "fails_without_reboot": self.verdict.fails_anyway,
            "batches": [batch.facts() for batch in self.batches],
            "not_even_alone": [each.facts() for each in self.never],
            "in_force": self.today.facts(),
            "fidelity": self.today.scenario.fidelity,
            "calibration": self.calibration.facts(),
            "folder": str(self.folder),
        }

    def headline(self) -> str:
        what = f"{some(self.verdict.switches)} for {format_time(self.outage_ps)}"
        return f"{'GO' if self.verdict.go else 'NO-GO'}: reboot {what}"

    def details(self) -> dict[str, str]:
        rows = {"Effect": self._effect(), "Limit": f"{self.limit * 100:g}%, {self.limit_from}"}
        rows |= {"Today": self.today.describe(), "Simulated": self._simulated()}
        rows["Accuracy"] = str(self.calibration)
        for number, batch in enumerate(self.batches, 1):
            rows[f"Batch {number}"] = f"{','.join(batch.switches)}: {batch.describe(self.limit)}"
        for each in self.never:
            rows[f"Not {each.switches[0]}"] = f"not even alone: {each.describe(self.limit)}"
        return rows

    def _effect(self) -> str:
        effect = self.verdict.describe(self.limit)
        if self.verdict.fails_anyway:
            return f"the job fails even without the reboot. {effect}"
        if self.verdict.slowdown is None:
            return f"a job does not get through it. {effect}"
        return effect

    def _simulated(self) -> str:
        outage_ps, fidelity = self.verdict.outage_ps, self.today.scenario.fidelity
        runs = f"{self.verdict.steps} steps at {fidelity} fidelity, on {self.verdict.seeds} seeds"
        if self.verdict.fails_anyway:
            return f"up to {runs}, without the reboot"
        runs += ", with and without the reboot"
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
