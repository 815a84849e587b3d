"""Whether a scenario is still the one that was calibrated, and the line that answers say of it."""

import hashlib
import json
from dataclasses import asdict, dataclass
from typing import Any

from twin.scenario.model import SettingsModel, fields_by_key, written_default
from twin.scenario.saving import entries_of
from twin.scenario.scenario import Scenario
from twin.scenario.workload.section import MAIN_JOB_KEYS

PARTS = ("the fitted keys", "the job", "the cluster")
"""What each of a calibration's digests is of."""
_UNCALIBRATED = "Not calibrated: times rest on defaults. See `twin calibrate`."


def _beyond_defaults(prefix: str, model: SettingsModel) -> dict[str, object]:
    """A key that a later version adds leaves this as it was."""
    fields = fields_by_key(type(model))
    entries = entries_of(model).items()
    return {f"{prefix}.{k}": value for k, value in entries if value != written_default(fields[k])}


def _job_entries(scenario: Scenario) -> dict[str, object]:
    job = scenario.workload
    entries = _beyond_defaults("workload", job)
    for key in MAIN_JOB_KEYS:
        entries.pop(f"workload.{key}", None)
    for index, op in enumerate(job.step):
        entries |= {f"op {index}": op.op} | _beyond_defaults(f"workload.step.{index}", op)
    if job.model and job.parallel:
        entries |= _beyond_defaults("workload.parallel", job.parallel)
        entries["parameters"] = job.model.architecture.parameters
    if job.trace:
        entries["trace"] = [len(content) for content in job.trace.contents]
    return entries


def digests_of(scenario: Scenario, fitted: tuple[str, ...]) -> tuple[str, ...]:
    job = _job_entries(scenario)
    cluster = _beyond_defaults("fabric", scenario.fabric) | {"kind": scenario.fabric.kind}
    cluster |= _beyond_defaults("transport", scenario.transport)
    cluster |= {"transport": scenario.transport.kind, "links": scenario.fabric.topology.links}
    keys = {key: job.pop(key, None) or cluster.pop(key, None) for key in fitted}
    texts = (json.dumps(part, sort_keys=True, default=str) for part in (keys, job, cluster))
    return tuple("x" + hashlib.sha256(text.encode()).hexdigest()[:7] for text in texts)


@dataclass(frozen=True)
class CalibrationStatus:
    calibrated: bool
    collectives_error: float | None = None
    step_error: float | None = None
    without_rules_error: float | None = None
    unexplained: int = 0
    changed: tuple[str, ...] = ()
    """Those of `PARTS` that are not as they were."""
    has_fitted_keys: bool = False

    def __str__(self) -> str:
        if not self.calibrated:
            return _UNCALIBRATED
        named = (("collectives", self.collectives_error), ("steps", self.step_error))
        errors = [f"{error:.1%} on {name}" for name, error in named if error is not None]
        lead = "Calibrated" if self.has_fitted_keys else "Compared with measurements but not fitted"
        line = f"{lead}, with nothing held out to measure its error."
        if errors:
            line = f"{lead}, with a held-out error of {' and '.join(errors)}."
        if (self.without_rules_error or 0) > (self.collectives_error or 0):
            line += f" Untested groups of GPUs may be nearer {self.without_rules_error:.0%}."
        if errors and self.step_error is None:
            line += " Step time was not measured."
        if self.unexplained:
            line += " Some measurements fit no healthy cluster."
        if self.changed:
            parts = ", ".join([*self.changed[:-2], " and ".join(self.changed[-2:])])
            line += f" Since then {parts} changed, so the error may be larger."
        return line

    def facts(self) -> dict[str, Any]:
        return asdict(self) | {"changed": list(self.changed), "text": str(self)}


def _worst(errors: list[float | None]) -> float | None:
    return None if None in errors else max(each or 0.0 for each in errors)


def status_of(*scenarios: Scenario) -> CalibrationStatus:
    """The status of an answer that rests on all these: the worst of theirs."""
    records = [
        each.calibration
        for each in scenarios
        if each.calibration and each.calibration.found_anything
    ]
    if not records or len(records) < len(scenarios):
        return CalibrationStatus(False)
    changed = {
        part
        for scenario, record in zip(scenarios, records, strict=True)
        for part, digest in zip(PARTS, digests_of(scenario, record.fitted), strict=True)
        if digest not in record.digests
    }
    return CalibrationStatus(
        True,
        _worst([each.collectives_error for each in records]),
        _worst([each.step_error for each in records]),
        _worst([each.without_rules_error for each in records]),
        max(each.unexplained for each in records),
        tuple(part for part in PARTS if part in changed),
        all(each.fitted for each in records),
    )
