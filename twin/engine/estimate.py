"""What a run will cost, worked out from its scenario without running it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from twin.engine import plan
from twin.fabric.packet import DATA_HEADER_BYTES, GAP_BYTES
from twin.fabric.topology import Topology
from twin.scenario import Scenario
from twin.transport.records import Qp
from workloads import Collective, Compute, Moe, Node, Transfers

# Fitted to the benchmarks, on the machine that docs/performance.md describes.
_FIXED_S = 0.5
_PACKET_S = 0.55e-6
_CACHED_PACKETS = 16_384
_PACKET_S_PER_DOUBLING = 0.08e-6
"""Of the packets in flight, beyond those that the caches hold."""
_MESSAGE_S = 0.5e-6
_ROUND_S = 90e-6
_FIRST_TOUCH_S_PER_BYTE = 4e-9
_BASE_BYTES = 550e6
_PORT_BYTES = 110
_PACKET_IN_FLIGHT_BYTES = 330

_MOST_LISTED_QPS = 2_000_000


@dataclass(frozen=True)
class Estimate:
    qps: int
    busiest_nic_qps: int
    data_packets: int
    simulated_s: float
    wall_s: float
    memory_bytes: int


@dataclass(frozen=True)
class _Cost:
    """Of one op in one step."""

    messages: float = 0
    packets: float = 0
    busiest_bytes: float = 0
    """The most that one NIC sends or receives."""
    trips: float = 0
    """One-way trips that must follow each other."""


def _cost(node: Node, mtu_bytes: int) -> _Cost:
    def packets(messages: float, each_bytes: float) -> float:
        return messages * max(1, math.ceil(each_bytes / mtu_bytes))

    ranks = len(node.ranks())
    if isinstance(node, Transfers):
        loads = (np.bincount(ends, node.sizes_bytes) for ends in (node.sources, node.destinations))
        count, total = len(node.sources), float(np.ceil(node.sizes_bytes / mtu_bytes).sum())
        return _Cost(count, total, float(max(load.max() for load in loads)), 2)
    if not isinstance(node, Collective | Moe) or ranks == 0:
        return _Cost()
    size = node.groups.size
    pairs = ranks * (size - 1)
    if isinstance(node, Moe):
        pair_bytes = node.copies * node.token_bytes / size
        busiest = pair_bytes * (size - 1) * node.skew * size / min(size, node.experts)
        return _Cost(pairs, max(pairs, pairs * pair_bytes / mtu_bytes), busiest, 2)
    rank_bytes = node.phases * node.size_bytes * (size - 1) / size
    messages = node.phases * pairs * node.slices / (size if node.algorithm == "tree" else 1)
    rounds = {"ring": size - 1, "tree": math.log2(size), "direct": 1}
    trips = node.phases * rounds[node.algorithm]
    total = packets(messages, ranks * rank_bytes / messages)
    return _Cost(messages, total, rank_bytes, trips + 1)


def _qps_by_nic(nodes: Sequence[Node], gpus: int) -> NDArray[np.int64]:
    """Exact, unless there are too many to list: then each NIC's largest op stands for all."""
    dense = [
        n
        for n in nodes
        if isinstance(n, Moe) or (isinstance(n, Collective) and n.algorithm == "direct")
    ]
    counts = np.zeros(gpus, np.int64)
    if sum(len(node.ranks()) * node.groups.size for node in dense) > _MOST_LISTED_QPS:
        for node in dense:
            counts[node.ranks()] = np.maximum(counts[node.ranks()], node.groups.size - 1)
        return counts
    connections = plan.connections_of(nodes, gpus, 1)
    return np.diff(connections.first_qps(np.arange(gpus + 1)))


def estimate(scenario: Scenario) -> Estimate:
    """For a healthy fabric, on one NIC actor and one switch actor."""
    fabric, transport, nodes = scenario.fabric, scenario.transport, plan.program_of(scenario).nodes
    costs = [_cost(node, transport.mtu_bytes) for node in nodes]
    efficiency = transport.mtu_bytes / (transport.mtu_bytes + DATA_HEADER_BYTES + GAP_BYTES)
    bytes_per_s = fabric.planes * fabric.link_rate_bps / 8 * efficiency
    bytes_per_s /= max(1, fabric.oversubscription)
    trip_s = scenario.base_rtt_ps / 2e12
    busy_s = sum(
        max(c.busiest_bytes / bytes_per_s + 2 * trip_s, c.trips * trip_s) for c in costs if c.trips
    )
    step_s = busy_s + sum(node.time_ps for node in nodes if isinstance(node, Compute)) / 1e12
    steps = scenario.workload.steps or math.ceil(
        (scenario.workload.duration_ps or 0) / 1e12 / (step_s or 1)
    )

    packets, messages = sum(c.packets for c in costs), sum(c.messages for c in costs)
    rounds = busy_s / ((fabric.link_latency_ps + fabric.nic_latency_ps) / 1e12) + len(nodes)
    qps_by_nic = _qps_by_nic(nodes, fabric.gpus) * transport.qps_per_peer
    qps = int(qps_by_nic.sum())
    qp_bytes = Qp.dtype.itemsize + 16 * transport.mpr + 8 * fabric.planes + 100
    port_packets = scenario.plane_bdp_bytes / transport.mtu_bytes / 2
    in_flight = max(
        min(len(node.ranks()) * fabric.planes * port_packets, 2 * cost.packets / (cost.trips or 1))
        for node, cost in zip(nodes, costs, strict=True)
    )
    state_bytes = Topology(fabric).ports * _PORT_BYTES + qps * qp_bytes
    state_bytes += int(in_flight * _PACKET_IN_FLIGHT_BYTES)
    packet_s = _PACKET_S + _PACKET_S_PER_DOUBLING * math.log2(max(1, in_flight / _CACHED_PACKETS))
    wall_s_per_step = packets * packet_s + messages * _MESSAGE_S + rounds * _ROUND_S
    return Estimate(
        qps=qps,
        busiest_nic_qps=int(qps_by_nic.max()),
        data_packets=round(steps * packets),
        simulated_s=steps * step_s,
        wall_s=_FIXED_S + state_bytes * _FIRST_TOUCH_S_PER_BYTE + steps * wall_s_per_step,
        memory_bytes=int(_BASE_BYTES + state_bytes),
    )
