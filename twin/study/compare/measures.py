"""What a run with faults and its healthy twin say about a network."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from twin.scenario import Scenario
from twin.study.batch.runs import FinishedRun, Run, gaps_ps
from twin.telemetry.goodput import job_gpus
from twin.telemetry.throughput import THROUGHPUT
from twin.units import SECOND

_S_PER_HOUR = 3600


class Pair(NamedTuple):
    scenario: Scenario
    run: FinishedRun
    healthy: FinishedRun


def runs_of(scenario: Scenario, label: str) -> tuple[Run, Run]:
    """The run without faults and the run with them. Neither has an `expect`."""
    healthy = scenario.without_faults()
    faulted = healthy.model_copy(update={"faults": scenario.faults})
    return Run(healthy, f"{label} without faults"), Run(faulted, label)


def figures(pairs: Sequence[Pair]) -> list[dict[str, float | None]]:
    """Takes all the runs of a comparison at once, as a dead job's loss turns on the others."""
    losses = _lost_gpu_hours(pairs)
    return [
        _timings(*pair) | {"lost_gpu_hours": lost} for pair, lost in zip(pairs, losses, strict=True)
    ]


def _timings(scenario: Scenario, run: FinishedRun, healthy: FinishedRun) -> dict[str, float | None]:
    """A figure is None if the job died, and so cannot show it."""
    steps = run.summary["steps"]
    is_paired = run.survived and healthy.survived
    return {
        "step_p50_s": steps["p50_s"] if run.survived else None,
        "step_p99_s": steps["p99_s"] if run.survived else None,
        **{name: run.summary.get(name) if run.survived else None for name in THROUGHPUT},
        "link_utilisation": _utilisation(scenario, run) if run.survived else None,
        "recovery_s": _recovery_s(run, healthy) if is_paired and scenario.faults else None,
    }


def _utilisation(scenario: Scenario, run: FinishedRun) -> float:
    fabric = scenario.fabric
    gpus = job_gpus(scenario) + sum(len(job.gpus(fabric)) for job in scenario.other_jobs.values())
    capacity_bits = gpus * fabric.planes * fabric.link_rate_bps * run.summary["simulated_s"]
    return float(8 * run.summary["bytes"]["delivered"] / capacity_bits) if capacity_bits else 0.0


def _recovery_s(run: FinishedRun, healthy: FinishedRun) -> float | None:
    """The most that any step was held up. Its twin has the same jitter, which so cancels out."""
    took_ps, usual_ps = gaps_ps(run.steps()), gaps_ps(healthy.steps())
    if not (len(took_ps) and len(usual_ps)):
        return None
    return max(0, int((took_ps - np.resize(usual_ps, len(took_ps))).max())) / SECOND


def _lost_gpu_hours(pairs: Sequence[Pair]) -> list[float]:
    """A job that dies for good never gets its work done, so its loss has no end. It is charged for
    as long as the longest run lasts, and never less than a job that lived."""

    def gpu_hours(pair: Pair, time_s: float) -> float:
        return job_gpus(pair.scenario) * time_s / _S_PER_HOUR

    longest_s = max((max(took_s(p), p.healthy.summary["simulated_s"]) for p in pairs), default=0)
    lived = {n: gpu_hours(pair, lost_s(pair)) for n, pair in enumerate(pairs) if pair.run.survived}
    worst = max(lived.values(), default=0.0)
    return [lived.get(n, max(worst, gpu_hours(pair, longest_s))) for n, pair in enumerate(pairs)]


def took_s(pair: Pair) -> float:
    """A `duration` may end while the job is down, and the rest of that restart is lost as well."""
    summary, restart_ps = pair.run.summary, pair.scenario.workload.restart_takes_ps
    if pair.run.survived and restart_ps and summary["down_since_ps"] is not None:
        return float(max(summary["simulated_s"], (summary["down_since_ps"] + restart_ps) / SECOND))
    return float(summary["simulated_s"])


def lost_s(pair: Pair) -> float:
    """The time beyond what the steps that were kept take without faults."""
    healthy, kept = pair.healthy.summary, pair.run.summary["kept_steps"]
    if not (count := healthy["steps"]["count"]):
        return took_s(pair)
    return float(max(0.0, took_s(pair) - kept / count * healthy["simulated_s"]))
