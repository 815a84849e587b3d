"""What `twin check` says of a valid scenario."""

from dataclasses import asdict
from typing import Any

from twin.engine.estimate import estimate
from twin.scenario import Scenario, format_size, format_time
from twin.telemetry.wording import counted, describe_fabric, format_seconds


def facts(scenario: Scenario) -> dict[str, Any]:
    fabric = scenario.fabric
    return {
        "name": scenario.name,
        "gpus": fabric.gpus,
        "planes": fabric.planes,
        "switches": fabric.switches,
        "links": fabric.links,
        "oversubscription": fabric.oversubscription,
        "average_path_links": fabric.average_path_links,
        "faults": len(scenario.faults),
        "estimate": asdict(estimate(scenario)),
    }


def describe(scenario: Scenario) -> str:
    fabric, workload, cost = scenario.fabric, scenario.workload, estimate(scenario)
    if workload.steps is not None:
        length = counted(workload.steps, "step")
    else:
        assert workload.duration_ps is not None
        length = f"steps for {format_time(workload.duration_ps)}"
    return "\n".join(
        [
            f"{scenario.name} is valid.",
            f"Fabric:    {describe_fabric(scenario)}, "
            f"{counted(fabric.switches, 'switch', 'switches')}, {counted(fabric.links, 'link')}",
            f"Paths:     {fabric.oversubscription:.3g}:1 oversubscription, "
            f"{fabric.average_path_links:.3g} links on average",
            f"Workload:  {length}, {counted(len(scenario.faults), 'fault')}",
            f"Traffic:   about {counted(_roughly(cost.data_packets), 'data packet')} on "
            f"{counted(cost.qps, 'QP')}, in {format_seconds(cost.simulated_s)} of simulated time",
            f"Cost:      about {_wall_time(cost.wall_s)} on the clock, "
            f"and {format_size(cost.memory_bytes)} of memory",
        ]
    )


def _roughly(count: int) -> int:
    return round(count, 2 - len(str(count)))


def _wall_time(wall_s: float) -> str:
    for unit, unit_s in (("day", 86400), ("hour", 3600), ("minute", 60)):
        if wall_s >= 2 * unit_s:
            return counted(round(wall_s / unit_s), unit)
    return counted(max(round(wall_s), 1), "second")
