"""Phrases that the report and the terminal share."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from decimal import Decimal
from typing import Any

from twin.scenario import Scenario
from twin.telemetry.folder.summary import Expectation, Summary
from twin.units import SECOND, TIME, plain
from workloads.training.architecture import Architecture

STATUS = {
    "completed": "Completed",
    "job_failed": "The job failed",
    "interrupted": "Interrupted",
    "error": "The twin failed",
}

FEWEST_DIGITS = 3
MOST_DIGITS = 13
"""Beyond this many digits, two floats differ only by the rounding of their arithmetic."""

ESTIMATES = (
    "At hybrid fidelity, packet counts are estimates: the flow model scales them up from packet "
    "close-ups of the faults."
)


def counted(count: int, one: str, many: str | None = None) -> str:
    return f"{count:,} {one if count == 1 else many or one + 's'}"


def format_number(value: float, digits: int = FEWEST_DIGITS) -> str:
    """The number to `digits` significant digits, or to its whole part, without an exponent."""
    if abs(value) >= 10 ** (digits - 1):
        return f"{value:,.0f}"
    whole, point, decimals = plain(Decimal(f"{abs(value):.{digits}g}")).partition(".")
    return f"{'-' * int(value < 0)}{int(whole):,}{point}{decimals}"


def format_percent(share: float, digits: int = FEWEST_DIGITS) -> str:
    return f"{format_number(100 * share, digits)}%"


def format_points(share: float, digits: int = FEWEST_DIGITS) -> str:
    """A percentage with as many decimals as one from 10% up would have."""
    return f"{share:z.{digits - 2}%}"


def format_seconds(time_s: float, digits: int = FEWEST_DIGITS) -> str:
    """A time in the largest unit that leaves at least 1, such as "1.35 ms"."""
    if not (time_ps := round(time_s * SECOND)):
        return "0 s"
    rounds_to_one = 1 - 0.5 / 10**digits
    unit = [u for u, worth in TIME.units.items() if abs(time_ps) / worth >= rounds_to_one][-1]
    return f"{format_number(time_ps / TIME.units[unit], digits)} {unit}"


def distinct(
    values: Iterable[float],
    write: Callable[[float, int], str] = format_number,
    digits: int = FEWEST_DIGITS,
) -> list[str]:
    """Each value as `write(value, digits)`, with more digits where two that differ would look
    alike: `distinct([2.0001, 2.0002, 3.14159], format_seconds)` is 2.0001 s, 2.0002 s, 3.14 s."""
    rounded = [float(f"{value:.{MOST_DIGITS}g}") for value in values]
    places = dict.fromkeys(rounded, digits)
    while True:
        alike = defaultdict(list)
        for value, count in places.items():
            alike[write(value, count)].append(value)
        clashing = [
            value
            for group in alike.values()
            if len({write(each, MOST_DIGITS) for each in group}) > 1
            for value in group
            if places[value] < MOST_DIGITS
        ]
        if not clashing:
            return [write(value, places[value]) for value in rounded]
        for value in clashing:
            places[value] += 1


def describe_fabric(scenario: Scenario) -> str:
    return f"{counted(scenario.fabric.installed_gpus, 'GPU')} {scenario.fabric.topology.describe()}"


def describe_wiring(scenario: Scenario) -> list[str]:
    """What was left out of the fabric's file, and what was missing in it."""
    return list(map(str, scenario.fabric.wiring.notes)) if scenario.fabric.wiring else []


def describe_goodput(summary: Summary) -> str:
    """The goodput in percent, with enough digits that it is never 100% if time was lost."""
    return distinct([summary["goodput"], 1], format_points)[0]


def describe_cost(summary: Summary) -> str | None:
    """What failures cost the job, if it had any."""
    if not summary["lost_gpu_hours"]:
        return None
    hours = summary["lost_gpu_hours"]
    amount = f"{hours:,.0f}" if hours >= 100 else f"{hours:.3g}"
    return (
        f"{describe_goodput(summary)}, with {counted(summary['restarts'], 'restart')}; "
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
        "the samples, so every count, percentile and table is an estimate for the whole run."
    )


def percentiles(steps: Summary) -> dict[str, str]:
    """The p50, p99 and max step times as text, for a job that finished a step."""
    names = "p50", "p99", "max"
    times = distinct((steps[f"{name}_s"] for name in names), format_seconds)
    return dict(zip(names, times, strict=True))


def describe_steps(steps: Summary) -> str:
    if not steps["count"]:
        return "no step finished"
    tail = (f"{name} {time}" for name, time in percentiles(steps).items())
    return f"{', '.join(tail)} over {counted(steps['count'], 'step')}"


def describe_throughput(figures: Mapping[str, Any]) -> str | None:
    if not (rate := figures.get("tokens_per_s")):
        return None
    mfu = f"; MFU {figures['mfu']:.1%} of the bf16 peak" if figures["mfu"] else ""
    return f"{rate:,.0f} tokens/s, {figures['tokens_per_s_per_gpu']:,.0f} on each GPU{mfu}"


def describe_other_job(job: Summary) -> str:
    return describe_steps(job["steps"]) + (", and then it failed" if job["failure"] else "")


def describe_expectation(expectation: Expectation) -> str:
    name, limit, actual = expectation["name"], expectation["limit"], expectation["actual"]
    write, digits = _QUANTITIES.get(name, (format_seconds, FEWEST_DIGITS))
    most, found = distinct([limit, limit if actual is None else actual], write, digits)
    verdict = "met" if expectation["met"] else "MISSED"
    return f"{name} at most {most}: {verdict} ({'not measured' if actual is None else found})"


_QUANTITIES = {"slowdown": (format_percent, 4), "qp_failures": (format_number, FEWEST_DIGITS)}


def describe_model(model: Architecture) -> str:
    size = f"{model.parameters / 1e9:,.1f}B parameters in {counted(model.layers, 'layer')}"
    if model.experts is None:
        return size
    experts = f"{model.experts.top_k} of {model.experts.count} experts"
    return f"{size}; a token uses {model.active_parameters / 1e9:,.1f}B, with {experts}"
