"""Builds the kernels' view of a part of the fabric."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from twin.fabric.links import BYTE_TIME_BITS, EgressPort, Links, PortDetail
from twin.fabric.outbox import Outbox
from twin.fabric.packet import TRIMMED_BYTES
from twin.fabric.routing.usids import usids_of
from twin.fabric.switch.arrivals import Arrivals
from twin.fabric.switch.state import DEPARTURES, Departure, Switches
from twin.jit import I8, I32, I64, NEVER, NONE, table, table_of
from twin.scenario.fabric.section import Fabric
from twin.topology.graph import Numbers
from twin.topology.interface import Topology

_SLOWEST_BYTE_TIME = 2**49
"""A byte takes about 9 ms at most. More would overflow when multiplied by a packet's size."""


def byte_time(
    topology: Topology, ports: Numbers, speed: NDArray[np.float64] | float = 1.0
) -> Numbers:
    """Return each port's time per byte, in fixed-point picoseconds, at `speed` times its rate."""
    rate_bps = np.float64(topology.tier(0).rate_bps)
    speed = speed * (topology.rates_bps(ports) / rate_bps)
    exact = 8e12 * 2**BYTE_TIME_BITS / (rate_bps * np.asarray(speed))
    return np.asarray(np.clip(np.round(exact), 1, _SLOWEST_BYTE_TIME), np.int64)


def build_links(topology: Topology, ports: range, seed: int) -> Links:
    numbers = np.arange(ports.start, ports.stop)
    peers = topology.peers(numbers)
    to_nic, from_nic = peers < topology.nic_ports, numbers < topology.nic_ports
    rows = table(EgressPort, len(ports))
    rows["peer"] = peers
    rows["peer_switch"] = NONE
    rows["last_hop"] = to_nic
    rows["byte_time"] = byte_time(topology, numbers)
    by_tier = np.array([0, *(tier.pipeline_ps for tier in topology.by_tier)])
    pipeline_ps = by_tier.take(topology.switch_tiers(peers) + 1, mode="clip")
    nic_ps = (to_nic | from_nic) * topology.nic_latency_ps
    rows["delay_ps"] = topology.latencies_ps(numbers) + pipeline_ps + nic_ps
    return Links(
        ports=rows,
        details=table(PortDetail, len(ports)),
        rx_down=table(I8, len(ports)),
        first_port=ports.start,
        seed=seed,
    )


def _own_ports(topology: Topology, runs: Sequence[range]) -> NDArray[np.bool_]:
    """Which of the ports from the first of these switches to the last belong to one of them."""
    is_own = np.zeros(runs[-1].stop, bool)
    for run in runs:
        is_own[run.start : run.stop] = True
    sizes = np.diff(topology.graph.first_ports[runs[0].start : runs[-1].stop + 1])
    return is_own[runs[0].start :].repeat(sizes)


def build_switches(fabric: Fabric, runs: Sequence[range], seed: int, outbox: Outbox) -> Switches:
    """Switches between the runs are another shard's. They have rows here, which stay idle."""
    topology, switches = fabric.topology, range(runs[0].start, runs[-1].stop)
    first_ports, usids = topology.graph.first_ports, usids_of(topology)
    ports = range(first_ports[switches.start], first_ports[switches.stop])
    links = build_links(topology, ports, seed)
    locators = usids.locators(switches)
    switch_of_port = np.repeat(np.arange(len(switches)), locators["ports"])
    peers = links.ports["peer"] - ports.start
    here = (peers >= 0) & (peers < len(ports))
    is_own = _own_ports(topology, runs)
    here[here] = is_own[peers[here]]
    links.ports["peer_switch"][here] = switch_of_port[peers[here]]
    return Switches(
        links=links,
        arrivals=Arrivals.empty(len(ports), outbox.row_bytes),
        outbox=outbox,
        locators=locators,
        tables=usids.tables(),
        first_switch=switches.start,
        switch_of_port=table_of(I32, switch_of_port),
        is_own_port=table_of(I8, is_own),
        departures=table(Departure, DEPARTURES),
        backlog=table(I32, len(ports)),
        departure_ps=NEVER,
        window_ps=topology.switch_hop_ps,
        queue_bytes=fabric.queue_bytes,
        trimmed_bytes=TRIMMED_BYTES,
        trim_min_bytes=fabric.trim_min_bytes,
        shared_buffer_bytes=fabric.shared_buffer_bytes or 0,
        shared_buffer_alpha=fabric.shared_buffer_alpha,
        buffered_bytes=table(I64, len(switches)),
        control_queue_bytes=fabric.control_queue_bytes,
        control_burst=fabric.control_burst,
        ecn_min_bytes=fabric.ecn_min_bytes,
        ecn_max_bytes=fabric.ecn_max_bytes,
        ecn_last_hop=fabric.ecn_last_hop,
    )
