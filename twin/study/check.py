"""What `twin check` says of a valid scenario."""

from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

import numpy as np

from twin.engine.estimate import Estimate, estimate
from twin.engine.layout import Layout
from twin.engine.simulation import Simulation
from twin.runs import memory
from twin.runs.console import slow_run_warning, wall_time
from twin.scenario import Scenario, Workload, format_rate, format_size, format_time
from twin.scenario.calibration_status import status_of
from twin.scenario.fabric.prices import Bill, Prices, bill, load_prices
from twin.scenario.fabric.sizing import Bought
from twin.scenario.workload.gpu_memory import gpu_memory, memory_warnings
from twin.scenario.workload.gpu_peak import peak_warnings
from twin.scenario.workload.trace_program import trace_warnings
from twin.study.plans import plans_of
from twin.telemetry.goodput import job_gpus
from twin.telemetry.throughput import throughput
from twin.telemetry.wording import (
    counted,
    describe_fabric,
    describe_model,
    describe_throughput,
    describe_wiring,
    format_seconds,
)
from twin.units import seconds

_MOST_PLANS = 8


def facts(scenario: Scenario, bought: Bought, prices: Prices) -> dict[str, Any]:
    fabric, cost = scenario.fabric, _cost_if_runnable(scenario)
    topology, room_bytes = fabric.topology, memory.available_bytes()
    return {
        "name": scenario.name,
        "kind": fabric.kind,
        "gpus": fabric.installed_gpus,
        "gpus_per_node": fabric.gpus_per_node,
        "gpus_per_host": fabric.gpus_per_host,
        "job_gpus": job_gpus(scenario),
        "planes": fabric.planes,
        "switches": topology.switches,
        "links": fabric.installed_links,
        **_wiring_facts(scenario),
        "oversubscription": topology.oversubscription,
        "average_path_links": topology.average_path_links,
        "longest_path_links": topology.longest_path_links,
        **_hardware_facts(bill(bought.fabric, prices)),
        "priced_with": bought.sizes,
        **_model_facts(scenario, cost),
        "library": scenario.workload.library,
        "plans": [each._asdict() for each in plans_of(scenario)],
        "fidelity": scenario.fidelity,
        "calibration": status_of(scenario).facts(),
        "faults": len(scenario.faults),
        "qp_state": _qp_state(scenario, cost),
        "estimate": asdict(cost),
        "memory": {"available_bytes": room_bytes, "fits": cost.memory_bytes <= room_bytes},
    }


def describe(scenario: Scenario, bought: Bought, prices: Prices) -> str:
    workload, cost = scenario.workload, _cost_if_runnable(scenario)
    topology = scenario.fabric.topology
    if workload.steps is not None:
        length = counted(workload.steps, "step")
    else:
        assert workload.duration_ps is not None
        length = f"steps for {format_time(workload.duration_ps)}"
    speed = describe_throughput(throughput(scenario, cost.step_s))
    shortfall = memory.shortfall(scenario, cost, memory.available_bytes())
    return "\n".join(
        [
            f"{scenario.name} is valid.",
            f"Fabric:    {describe_fabric(scenario)}, "
            f"{counted(topology.switches, 'switch', 'switches')}, "
            f"{counted(scenario.fabric.installed_links, 'link')}",
            *(f"           {note}" for note in describe_wiring(scenario)),
            f"Paths:     {topology.oversubscription:.3g}:1 oversubscription, "
            f"{topology.average_path_links:.3g} links on average and "
            f"{topology.longest_path_links} at most",
            f"Hardware:  {_describe_hardware(bought, prices)}",
            *_describe_hosts(scenario),
            f"Workload:  {length}, {counted(len(scenario.faults), 'fault')}",
            *_describe_jobs(scenario),
            *_describe_plans(scenario),
            f"Step:      about {format_seconds(cost.step_s)} on a healthy fabric",
            f"Accuracy:  {status_of(scenario)}",
            *([f"Speed:     about {speed}"] if speed else []),
            f"Traffic:   about {counted(_roughly(cost.data_packets), 'data packet')} on "
            f"{counted(cost.qps, 'QP')}, in {format_seconds(cost.simulated_s)} of simulated time",
            f"QP state:  {_describe_qp_state(scenario, cost)}",
            f"Cost:      about {wall_time(cost.wall_s)} on the clock, "
            f"and {format_size(cost.memory_bytes)} of memory, at {scenario.fidelity} fidelity",
            *(f"Warning: {warning}." for warning in memory_warnings(scenario)),
            *(f"Warning: {warning}." for warning in peak_warnings(scenario)),
            *(f"Warning: {warning}." for warning in trace_warnings(scenario)),
            *filter(None, [slow_run_warning(scenario)]),
            *([f"It would not fit this machine: {shortfall}."] if shortfall else []),
        ]
    )


def _wiring_facts(scenario: Scenario) -> dict[str, Any]:
    fabric = scenario.fabric
    if fabric.wiring is None:
        return {}
    notes = [{"heading": n.heading, "what": n.words, "names": n.names} for n in fabric.wiring.notes]
    hosts = fabric.installed_gpus // fabric.gpus_per_host
    return {"hosts": hosts, "wiring": {"format": fabric.wiring.format, "notes": notes}}


def _hardware_facts(hardware: Bill) -> dict[str, Any]:
    return {
        "optics": hardware.optics,
        "power_w": hardware.power_w,
        "cost": hardware.cost,
        "power_w_by_part": hardware.watts_by_part,
        "cost_by_part": hardware.cost_by_part,
    }


def _describe_hardware(bought: Bought, prices: Prices) -> str:
    hardware = bill(bought.fabric, prices)
    sizes = ", ".join(f"{key} {size}" for key, size in bought.sizes.items())
    fewest = f",\n           with the {hardware.switches:,} switches that will do: {sizes}"
    source = "assumed prices (see --prices)" if prices == load_prices() else "your prices"
    return (
        f"{counted(hardware.optics, 'optic')} of {format_rate(prices.optic_rate_bps)}; "
        f"{hardware.power_w / 1000:,.1f} kW and ${hardware.cost:,.0f} at {source}"
        f"{fewest if sizes else ''}"
    )


def _model_facts(scenario: Scenario, cost: Estimate) -> dict[str, Any]:
    workload, on_gpu = scenario.workload, gpu_memory(scenario.workload, scenario.fabric)
    if workload.model is None or workload.parallel is None:
        return {}
    return {
        "model": workload.model.name,
        "parameters": workload.model.architecture.parameters,
        "active_parameters": workload.model.architecture.active_parameters,
        "parallel": workload.parallel.sizes,
        "order": workload.parallel.order,
        "microbatches": workload.job().microbatches,
        "gpu_memory": on_gpu.facts() if on_gpu else None,
        **throughput(scenario, cost.step_s),
    }


def _describe_hosts(scenario: Scenario) -> Iterator[str]:
    fabric, used = scenario.fabric, scenario.workload.gpus_used_per_node
    topology, size = fabric.topology, fabric.gpus_per_host
    t0s = len(np.unique(topology.leaf_of(np.arange(size))))
    if fabric.system or used or t0s > 1 or topology.hosts > topology.nodes:
        yield (
            f"Hosts:     {fabric.installed_gpus // size:,} in {counted(topology.nodes, 'node')}, "
            f"each with {counted(size, 'GPU')} on {counted(t0s, 'T0')} of a plane"
        )
    if used:
        spares = counted((fabric.gpus_per_node - used) // size, "spare host")
        yield (
            f"           The job has {counted(job_gpus(scenario), 'GPU')}: {used} of a node's "
            f"{fabric.gpus_per_node}, which leaves it {spares}."
        )


def _describe_jobs(scenario: Scenario) -> Iterator[str]:
    fabric, workload = scenario.fabric, scenario.workload
    if workload.model and workload.parallel:
        job = workload.job()
        yield f"Model:     {workload.model.name}, {describe_model(job.model)}"
        sizes = ", ".join(f"{name} {n}" for name, n in workload.parallel.sizes.items() if n > 1)
        yield (
            f"Layout:    {counted(len(workload.gpus(fabric)), 'GPU')}{sizes and ' as '}{sizes}; "
            f"{counted(job.microbatches, 'microbatch', 'microbatches')} of "
            f"{counted(job.micro_batch * job.sequence, 'token')} on each replica"
        )
        yield f"Nodes:     {counted(fabric.gpus_per_node, 'GPU')} in each NVLink domain"
        if job.tp > (used := workload.used_per_node(fabric)):
            key = "gpus_used_per_node" if workload.gpus_used_per_node else "fabric.gpus_per_node"
            yield f"           TP traffic crosses the fabric, since {key} is {used}."
        yield f"Compute:   {_describe_compute(workload)}"
        if on_gpu := gpu_memory(workload, fabric):
            yield f"Memory:    {on_gpu.describe()}"
    elif workload.trace:
        yield f"Trace:     {workload.trace.names[0]}, on {counted(workload.trace.ranks, 'rank')}"
        if capture := workload.trace.capture:
            step = "All of it" if capture.step is None else f"Step {capture.step}"
            yield (
                f"           {step}, of {counted(capture.traced_ranks, 'traced rank')}, "
                f"took {format_seconds(seconds(capture.step_ps))} when it was captured."
            )
        if workload.trace.is_derived:
            yield f"Compute:   {_describe_compute(workload)}"
    for name, other in scenario.other_jobs.items():
        yield f"Other job: {name}, on {counted(len(other.gpus(fabric)), 'GPU')}"


def _describe_plans(scenario: Scenario) -> Iterator[str]:
    lines = [each.describe() for each in plans_of(scenario)]
    if len(lines) > _MOST_PLANS:
        lines[_MOST_PLANS:] = [f"and {len(lines) - _MOST_PLANS} more, which --json lists"]
    for number, line in enumerate(lines):
        yield f"{'' if number else 'NCCL:':11}{line}"


def _describe_compute(workload: Workload) -> str:
    if workload.step_time_ps:
        return f"whatever makes a healthy step take {format_time(workload.step_time_ps)}"
    if workload.efficiency is None:
        return "as measured"
    return f"{workload.gpu} in {workload.precision}, at {workload.efficiency:.1%} efficiency"


def _cost_if_runnable(scenario: Scenario) -> Estimate:
    """Estimates the run, once the packet engine has had its chance to refuse the scenario."""
    if scenario.fidelity == "packet":
        Simulation(scenario, Layout())  # This starts nothing.
    return estimate(scenario)


def _qp_state(scenario: Scenario, cost: Estimate) -> dict[str, Any]:
    transport, qps = scenario.transport, cost.busiest_nic_qps
    return {
        "busiest_nic_qps": qps,
        "bytes": qps * transport.qp_state_bytes,
        "memory_bytes": transport.qp_memory_bytes,
        "cached_qps": transport.cached_qps,
        "fits": qps <= transport.cached_qps,
        "miss_s": seconds(transport.qp_miss_ps),
    }


def _describe_qp_state(scenario: Scenario, cost: Estimate) -> str:
    state = _qp_state(scenario, cost)
    use = (
        f"{counted(state['busiest_nic_qps'], 'QP')} on the busiest NIC, "
        f"{format_size(state['bytes'])} against {format_size(state['memory_bytes'])} of fast memory"
    )
    if state["fits"]:
        return f"{use}: it fits"
    return (
        f"{use}: it has room for {state['cached_qps']:,}, and a QP that does not fit "
        f"pays {format_seconds(state['miss_s'])} for each miss"
    )


def _roughly(count: int) -> int:
    return round(count, 2 - len(str(count)))
