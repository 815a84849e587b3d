"""Phrases that the report and the terminal share."""

from twin.scenario import Scenario, format_time
from twin.telemetry.seconds import PS_PER_S
from twin.telemetry.summary import Expectation

STATUS = {
    "completed": "Completed",
    "job_failed": "The job failed",
    "interrupted": "Interrupted",
    "error": "The twin failed",
}


def counted(count: int, one: str, many: str | None = None) -> str:
    return f"{count:,} {one if count == 1 else many or one + 's'}"


def format_seconds(time_s: float) -> str:
    return format_time(round(time_s * PS_PER_S))


def describe_fabric(scenario: Scenario) -> str:
    fabric = scenario.fabric
    return f"{counted(fabric.gpus, 'GPU')} on {counted(fabric.planes, 'plane')}"


def describe_expectation(expectation: Expectation) -> str:
    name, actual = expectation["name"], expectation["actual"]
    verdict = "met" if expectation["met"] else "MISSED"
    found = "not measured" if actual is None else _quantity(name, actual)
    return f"{name} at most {_quantity(name, expectation['limit'])}: {verdict} ({found})"


def _quantity(name: str, value: float) -> str:
    if name == "slowdown":
        return f"{value * 100:.4g}%"
    return f"{value:,}" if name == "qp_failures" else format_seconds(value)
