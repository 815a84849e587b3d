"""What a run will cost, worked out from its scenario without running it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from twin.engine import plan
from twin.engine.driver.skipping import simulated_share
from twin.engine.packet.ranks.state import Fifo
from twin.faults.counts import situations_before, transitions_before
from twin.scenario import Scenario
from twin.scenario.workload.training_program import cluster_of
from twin.transport.build import implementation_of
from twin.transport.nic.connections import QpPairs
from twin.transport.nic.records import QpRow
from twin.units import SECOND
from workloads import Collective, Moe, Node, Program
from workloads.program import Numbers
from workloads.timing import CriticalPath
from workloads.traffic import ClusterRates, OpTraffic, is_dense, layout_of, peers_beyond, wiring_of

# Fitted to the benchmarks, on the machine that docs/performance.md describes.
_FIXED_S = 0.5
_PACKET_S = 0.35e-6
_CACHED_PACKETS = 16_384
_PACKET_S_PER_DOUBLING = 0.03e-6
"""The added cost for each doubling of the packets in flight, beyond those that the caches hold."""
_MESSAGE_S = 0.5e-6
_ROUND_S = 70e-6
_FIRST_TOUCH_S_PER_BYTE = 1e-9
_BASE_BYTES = 550e6
_PORT_BYTES = 110
_QP_TABLE_BYTES = 228
_PACKET_IN_FLIGHT_BYTES = 330

_COHORT_TASK_S = 0.4e-6
_RANK_TASK_S = 3e-9
_CLOSE_UPS_S = 6.0
"""The least that close-ups take in a run with faults."""
_SITUATION_S, _SITUATION_S_PER_PACKET, _MOST_SITUATION_PACKETS = 0.15, 43e-6, 17_000
"""The cost of the close-ups of one kind of fault on one shape of op. A larger op is sampled."""
_HYBRID_BASE_BYTES = 600e6
_COHORT_TASK_BYTES = 127
_GPU_BYTES = 2000

_LISTED_FAULT_S = 0.18e-3
_LISTED_FAULT_BYTES = 3000
"""The cost of reading, saving and queueing a fault, whether or not it occurs."""
_TRANSITION_S = 0.7e-3
_FLOW_TRANSITION_S, _FLOW_TRANSITION_S_PER_GPU = 1e-3, 0.3e-6

_MOST_LISTED_QPS = 2_000_000


@dataclass(frozen=True)
class Estimate:
    qps: int
    busiest_nic_qps: int
    data_packets: int
    step_s: float
    simulated_s: float
    wall_s: float
    memory_bytes: int


@dataclass(frozen=True)
class _StepCost:
    """One step of one job."""

    program: Program
    time_s: float
    busy_s: float
    """The part of it in which something is being sent."""
    traffic: Sequence[OpTraffic]
    qps_by_nic: Numbers
    """Each NIC's QPs, counting one for each peer and lane."""


def estimate(scenario: Scenario) -> Estimate:
    """The cost at the scenario's fidelity. Faults count for their own work, not for slow steps."""
    cost, faults, transition_s = packet_estimate(scenario), len(scenario.faults), _TRANSITION_S
    workload = scenario.workload
    end_ps = workload.duration_ps or (workload.steps or 0) * cost.step_s * SECOND
    if scenario.fidelity != "packet":
        cost = _hybrid_estimate(scenario, cost, end_ps)
        transition_s = _FLOW_TRANSITION_S + scenario.fabric.gpus * _FLOW_TRANSITION_S_PER_GPU
    faults_s = (
        faults * _LISTED_FAULT_S + transitions_before(scenario.fault_script, end_ps) * transition_s
    )
    memory_bytes = cost.memory_bytes + faults * _LISTED_FAULT_BYTES
    return replace(cost, wall_s=cost.wall_s + faults_s, memory_bytes=memory_bytes)


def shards_bytes(scenario: Scenario) -> int:
    """The memory of a packet run's shards together, without that of the processes."""
    return packet_estimate(scenario).memory_bytes - int(_BASE_BYTES)


def _hybrid_estimate(scenario: Scenario, cost: Estimate, end_ps: float) -> Estimate:
    wall_s, steps = _FIXED_S, _steps(scenario)
    if scenario.faults:
        sizes = {each.packets for step, _ in steps for each in step.traffic if each.on_fabric}
        packets = sum(min(each, _MOST_SITUATION_PACKETS) for each in sizes)
        situation_s = len(sizes) * _SITUATION_S + packets * _SITUATION_S_PER_PACKET
        wall_s += max(_CLOSE_UPS_S, situations_before(scenario.fault_script, end_ps) * situation_s)
    memory_bytes = _HYBRID_BASE_BYTES + scenario.fabric.gpus * _GPU_BYTES
    for step, repeats in steps:
        for role in step.program.roles:
            tasks = len(role.members) * len(role.nodes)
            wall_s += repeats * tasks * (_RANK_TASK_S + _COHORT_TASK_S / role.cohort)
            memory_bytes += tasks / role.cohort * _COHORT_TASK_BYTES
    return replace(cost, wall_s=wall_s, memory_bytes=int(memory_bytes))


def packet_estimate(scenario: Scenario) -> Estimate:
    """The cost as packets on a healthy fabric, on two actors."""
    fabric, transport, jobs = scenario.fabric, scenario.transport, _steps(scenario)
    main, steps = jobs[0]
    packets = sum(repeats * sum(t.packets for t in step.traffic) for step, repeats in jobs)
    messages = sum(repeats * sum(t.messages for t in step.traffic) for step, repeats in jobs)
    round_s = (fabric.link_latency_ps + fabric.nic_latency_ps) / SECOND
    rounds = max(repeats * (step.busy_s / round_s + len(step.traffic)) for step, repeats in jobs)

    qps_by_nic = np.sum([step.qps_by_nic for step, _ in jobs], axis=0) * transport.qps_per_peer
    qps = int(qps_by_nic.sum())
    qp_bytes = QpRow.dtype.itemsize + 8 * fabric.planes + _QP_TABLE_BYTES
    qp_bytes += implementation_of(transport).bytes_per_qp(transport, fabric.planes)
    nic_packets = fabric.planes * scenario.plane_bdp_bytes / transport.mtu_bytes / 2
    in_flight = sum(
        max(min(t.ranks * nic_packets, 2 * t.packets / (t.trips or 1)) for t in step.traffic)
        for step, _ in jobs
    )
    state_bytes = fabric.topology.ports * _PORT_BYTES + qps * qp_bytes
    state_bytes += Fifo.dtype.itemsize * sum(t.links for step, _ in jobs for t in step.traffic)
    state_bytes += int(in_flight * _PACKET_IN_FLIGHT_BYTES)
    packet_s = _PACKET_S + _PACKET_S_PER_DOUBLING * math.log2(max(1, in_flight / _CACHED_PACKETS))
    running_s = packets * packet_s + messages * _MESSAGE_S + rounds * _ROUND_S
    return Estimate(
        qps=qps,
        busiest_nic_qps=int(qps_by_nic.max()),
        data_packets=round(packets),
        step_s=main.time_s,
        simulated_s=steps * main.time_s,
        wall_s=_FIXED_S + state_bytes * _FIRST_TOUCH_S_PER_BYTE + running_s,
        memory_bytes=int(_BASE_BYTES + state_bytes),
    )


def _steps(scenario: Scenario) -> list[tuple[_StepCost, float]]:
    """Each job's step, and how often it is run."""
    fabric, workload = scenario.fabric, scenario.workload
    cluster = cluster_of(fabric, scenario.transport.mtu_bytes)
    main, *others = (_step(each, cluster, fabric.gpus) for each in plan.job_programs(scenario))
    count = workload.steps or math.ceil((workload.duration_ps or 0) / SECOND / (main.time_s or 1))
    run = count * simulated_share(scenario, main.time_s * SECOND, count)
    return [(main, run), *((step, run * main.time_s / step.time_s) for step in others)]


@lru_cache(maxsize=8)
def _step(program: Program, cluster: ClusterRates, gpus: int) -> _StepCost:
    path = CriticalPath(program, cluster)
    time_s = path.step_s()
    sent = zip(program.nodes, path.traffic, strict=True)
    wired = {layout_of(node): node for node, traffic in sent if traffic.on_fabric}
    qps_by_nic = _qps_by_nic(list(wired.values()), gpus, cluster.gpus_per_node)
    return _StepCost(program, time_s, min(time_s, sum(path.transfers_s)), path.traffic, qps_by_nic)


def _qps_by_nic(nodes: Sequence[Node], gpus: int, gpus_per_node: int) -> Numbers:
    """Each NIC's QPs. If all-to-alls have too many to list, its largest stands for all."""
    dense = [
        (node.groups, max(2 * wiring_of(node)[0], 1))
        for node in nodes
        if isinstance(node, Collective | Moe) and is_dense(node)
    ]
    counts = np.zeros(gpus, np.int64)
    if sum(len(groups.members) * groups.size * lanes for groups, lanes in dense) > _MOST_LISTED_QPS:
        for groups, lanes in dense:
            qps = lanes * peers_beyond(groups, gpus_per_node)
            counts[groups.members] = np.maximum(counts[groups.members], qps)
        nodes = [node for node in nodes if not is_dense(node)]
    if not nodes:
        return counts
    first, second, lane = map(np.concatenate, zip(*(node.pairs() for node in nodes), strict=True))
    far = first // gpus_per_node != second // gpus_per_node
    connections = QpPairs.between(gpus, first[far], second[far], lane[far])
    return np.maximum(counts, np.diff(connections.first_qps(np.arange(gpus + 1))))
