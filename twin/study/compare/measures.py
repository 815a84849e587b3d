"""What a run with faults and its healthy twin say about a network."""

import numpy as np

from twin.scenario import Scenario
from twin.scenario.units import SECOND
from twin.study.batch.runs import Measured, gaps_ps
from twin.telemetry.goodput import job_gpus

_S_PER_HOUR = 3600


def figures(scenario: Scenario, run: Measured, healthy: Measured) -> dict[str, float | None]:
    """None for what a job that died cannot show."""
    steps = run.summary["steps"]
    is_paired = run.survived and healthy.survived
    return {
        "step_p50_s": steps["p50_s"] if run.survived else None,
        "step_p99_s": steps["p99_s"] if run.survived else None,
        "link_utilisation": _utilisation(scenario, run) if run.survived else None,
        "recovery_s": _recovery_s(run, healthy) if is_paired and scenario.faults else None,
        "lost_gpu_hours": job_gpus(scenario) * _lost_s(run, healthy) / _S_PER_HOUR,
    }


def _utilisation(scenario: Scenario, run: Measured) -> float:
    fabric = scenario.fabric
    gpus = job_gpus(scenario) + sum(len(job.gpus(fabric)) for job in scenario.other_jobs.values())
    capacity_bits = gpus * fabric.planes * fabric.link_rate_bps * run.summary["simulated_s"]
    return float(8 * run.summary["bytes"]["delivered"] / capacity_bits) if capacity_bits else 0.0


def _recovery_s(run: Measured, healthy: Measured) -> float | None:
    """The most that any step was held up. Its twin has the same jitter, which so cancels out."""
    took_ps, usual_ps = gaps_ps(run.steps()), gaps_ps(healthy.steps())
    if not (len(took_ps) and len(usual_ps)):
        return None
    return max(0, int((took_ps - np.resize(usual_ps, len(took_ps))).max())) / SECOND


def _lost_s(run: Measured, healthy: Measured) -> float:
    """The time beyond what the steps that were kept take without faults. A job that dies for good
    also loses the rest of the time that it was meant to run."""
    took_s, kept = run.summary["simulated_s"], run.summary["kept_steps"]
    if not run.survived:
        took_s = max(took_s, healthy.summary["simulated_s"])
    if not (count := healthy.summary["steps"]["count"]):
        return float(took_s)
    return float(max(0.0, took_s - kept / count * healthy.summary["simulated_s"]))
