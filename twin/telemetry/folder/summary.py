"""The contents of summary.json."""

from dataclasses import dataclass, field
from typing import Any, Literal, TypedDict

from twin.scenario import Scenario
from twin.scenario.calibration_status import status_of
from twin.telemetry.goodput import gpu_hours
from twin.telemetry.stats import RunStats
from twin.telemetry.steptimes import StepTimes
from twin.telemetry.throughput import throughput
from twin.units import SECOND, seconds

Summary = dict[str, Any]

FORMAT = 1
"""The version of the run folder's format. New keys, columns, events or files do not change it."""
_EV_STATES = ("good", "skip", "assumed_bad", "denied")


class Expectation(TypedDict):
    name: str
    limit: float
    actual: float | None
    met: bool


@dataclass
class RunEnding:
    status: Literal["completed", "job_failed", "interrupted", "error"]
    failure: str | None = None
    qp_failures: int = 0
    warnings: list[str] = field(default_factory=list)
    expect: list[Expectation] = field(default_factory=list)
    traceback: str | None = None
    """Where the twin itself failed, for a bug report."""
    capture: dict[str, Any] | None = None


def summarize(scenario: Scenario, stats: RunStats, ending: RunEnding) -> Summary:
    """The summary without its wall times, which are known only once the report is written."""
    totals, steps = stats.totals, _steps(stats.steps)
    return {
        "format": FORMAT,
        "name": scenario.name,
        "seed": scenario.seed,
        "status": ending.status,
        "failure": ending.failure,
        "fidelity": scenario.fidelity,
        "digest": stats.digest.close(totals, stats.now_ps, ending.status, ending.qp_failures),
        "simulated_s": seconds(stats.now_ps),
        "steps": steps,
        **throughput(scenario, steps["mean_s"]),
        **({"sampled": _sampled(scenario, stats)} if scenario.around_faults_ps else {}),
        "goodput": stats.goodput.share,
        "lost_gpu_hours": gpu_hours(scenario, stats.goodput.lost_ps),
        "lost_steps": stats.goodput.lost_steps,
        "restarts": stats.goodput.restarts,
        "other_jobs": {
            name: {
                "steps": _steps(stats.other_steps[name]),
                "failure": stats.other_failures.get(name),
            }
            for name in scenario.other_jobs
        },
        "collectives": {
            name: {
                "count": times.count,
                "mean_s": times.total_ps / times.count / SECOND,
                "max_s": seconds(times.max_ps),
            }
            for name, times in stats.collectives.items()
        },
        "bytes": {
            "posted": totals.posted_bytes,
            "delivered": totals.delivered_bytes,
            "checked": totals.checked_bytes,
            "planes": list(totals.plane_bytes),
        },
        "packets": stats.packets,
        "recovery": dict(totals.recovery),
        "reordering": dict(totals.reordering),
        "evs": (dict.fromkeys(_EV_STATES) if stats.now_ps else {}) | totals.evs,
        "faults": dict(stats.fault_counts),
        "qp_failures": ending.qp_failures,
        "expect": ending.expect,
        "warnings": ending.warnings,
        "calibration": status_of(scenario).facts(),
        **({"capture": ending.capture} if ending.capture else {}),
        **({"traceback": ending.traceback} if ending.traceback else {}),
    }


def _sampled(scenario: Scenario, stats: RunStats) -> dict[str, float]:
    return {
        "around_faults_s": seconds(scenario.around_faults_ps or 0),
        "simulated_steps": stats.steps.count - stats.steps.skipped,
        "skipped_steps": stats.steps.skipped,
        "skipped_s": seconds(stats.skipped_ps),
    }


def _steps(steps: StepTimes) -> dict[str, float | None]:
    tail = steps.tail
    if tail is None:
        return {"count": 0, "mean_s": None, "p50_s": None, "p99_s": None, "max_s": None}
    return {
        "count": steps.count,
        "mean_s": steps.total_ps / (steps.count * SECOND),
        "p50_s": seconds(tail.p50_ps),
        "p99_s": seconds(tail.p99_ps),
        "max_s": seconds(tail.max_ps),
    }
