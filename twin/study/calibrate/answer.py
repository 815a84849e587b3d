"""What a calibration found, as words, tables and JSON."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from twin.scenario.calibration_status import CalibrationStatus
from twin.study.calibrate.results import Curve, Finding, FittedKey, listed, mean_error
from twin.telemetry.wording import counted

KEY_HEADER = ("key", "value", "evidence")
ERROR_HEADER = ("measurements", "from", "held out", "error before", "error", "worst")


def percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.1%}"


def _worst(curve: Curve) -> float | None:
    return max(map(abs, curve.errors), default=None)


def _held_out(curve: Curve) -> int:
    return sum(point.role == "held out" for point in curve.points)


@dataclass(frozen=True)
class Calibrated:
    name: str
    fitted: dict[str, FittedKey]
    curves: list[Curve]
    findings: list[Finding]
    notes: list[str]
    status: CalibrationStatus
    scenario: Path
    page: Path

    def key_rows(self) -> list[tuple[str, ...]]:
        return [
            (
                key,
                counted(len(each.remarks), "rule") if each.remarks else str(each.value),
                each.evidence,
            )
            for key, each in self.fitted.items()
        ]

    def error_rows(self) -> list[tuple[str, ...]]:
        return [
            (
                curve.title + " (not fitted)" * (not curve.is_healthy),
                listed(curve.sources, 1),
                f"{_held_out(curve):,} of {len(curve.points):,}",
                *map(percent, (mean_error(curve.errors_before), curve.error, _worst(curve))),
            )
            for curve in self.curves
        ]

    def facts(self) -> dict[str, Any]:
        errors = {"collectives": self.status.collectives_error, "steps": self.status.step_error}
        return {
            "fitted": {
                key: {"value": each.value, "evidence": each.evidence}
                for key, each in self.fitted.items()
            },
            "error": max((each for each in errors.values() if each is not None), default=None),
            "errors": errors | {"without_rules": self.status.without_rules_error},
            "series": [
                {
                    "title": curve.title,
                    "sources": list(curve.sources),
                    "healthy": curve.is_healthy,
                    "error": curve.error,
                    "worst": _worst(curve),
                    "error_before": mean_error(curve.errors_before),
                    "points": [
                        {curve.x_name: round(x), "measured_s": theirs, "simulated_s": ours}
                        | {"role": role}
                        for x, theirs, ours, role in curve.points
                    ],
                }
                for curve in self.curves
            ],
            "findings": [each._asdict() for each in self.findings],
            "notes": self.notes,
            "scenario": str(self.scenario),
            "page": str(self.page),
        }
