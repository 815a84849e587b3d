"""Phrases that the report and the terminal share."""

from twin.scenario import Scenario, format_time
from twin.telemetry.seconds import PS_PER_S
from twin.telemetry.summary import Expectation, Summary

STATUS = {
    "completed": "Completed",
    "job_failed": "The job failed",
    "interrupted": "Interrupted",
    "error": "The twin failed",
}


ESTIMATES = (
    "At hybrid fidelity, packet counts are estimates: the flow model scales them up from packet "
    "close-ups of the faults."
)


def counted(count: int, one: str, many: str | None = None) -> str:
    return f"{count:,} {one if count == 1 else many or one + 's'}"


def format_seconds(time_s: float) -> str:
    return format_time(round(time_s * PS_PER_S))


def describe_fabric(scenario: Scenario) -> str:
    fabric = scenario.fabric
    gpus, planes = counted(fabric.gpus, "GPU"), counted(fabric.planes, "plane")
    if fabric.cabling:
        return f"{gpus} of {counted(fabric.planes, 'port')}, cabled as in {fabric.cabling.name}"
    if fabric.kind == "zcube":
        return f"{gpus} on ZCube({fabric.n}, {fabric.k})"
    tiers = f"{fabric.tier_count} {'rail-optimised ' * (fabric.kind == 'rail')}tiers"
    return f"{gpus} on {planes}" if fabric.is_two_tier else f"{gpus} on {planes} of {tiers}"


def describe_cost(summary: Summary) -> str | None:
    """What failures cost the job, if it had any."""
    if not summary["lost_gpu_hours"]:
        return None
    hours = summary["lost_gpu_hours"]
    amount = f"{hours:,.0f}" if hours >= 100 else f"{hours:.3g}"
    return (
        f"{summary['goodput']:.1%}, with {counted(summary['restarts'], 'restart')}; "
        f"{counted(summary['lost_steps'], 'finished step')} and {amount} GPU-hours were lost"
    )


def describe_sampling(summary: Summary) -> str | None:
    if not (sampled := summary.get("sampled")):
        return None
    around = format_seconds(sampled["around_faults_s"])
    if not sampled["skipped_steps"]:
        return f"Sampled: nothing. No stretch was quiet for long enough, {around} from any fault."
    return (
        f"Sampled: {counted(sampled['simulated_steps'], 'step')} were simulated, within {around} "
        f"of faults and repairs or as samples of the quiet stretches. The other "
        f"{sampled['skipped_steps']:,} ({format_seconds(sampled['skipped_s'])}) are estimated from "
        "the samples, so step counts, percentiles, goodput and totals are estimates."
    )


def describe_steps(steps: Summary) -> str:
    if not steps["count"]:
        return "no step finished"
    tail = (f"{name} {format_seconds(steps[name + '_s'])}" for name in ("p50", "p99", "max"))
    return f"{', '.join(tail)} over {counted(steps['count'], 'step')}"


def describe_other_job(job: Summary) -> str:
    return describe_steps(job["steps"]) + (", and then it failed" if job["failure"] else "")


def describe_expectation(expectation: Expectation) -> str:
    name, actual = expectation["name"], expectation["actual"]
    verdict = "met" if expectation["met"] else "MISSED"
    found = "not measured" if actual is None else _quantity(name, actual)
    return f"{name} at most {_quantity(name, expectation['limit'])}: {verdict} ({found})"


def _quantity(name: str, value: float) -> str:
    if name == "slowdown":
        return f"{value * 100:.4g}%"
    return f"{value:,}" if name == "qp_failures" else format_seconds(value)
