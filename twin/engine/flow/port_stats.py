"""Estimates what each port and switch of a hybrid run has sent, and lost to faults."""

from collections import Counter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from twin.engine import observation
from twin.engine.flow import state
from twin.engine.flow.capacity.model import CapacityModel, Values
from twin.engine.flow.state import Model
from twin.engine.observation import SkippedSums
from twin.engine.results import PORT_LOAD, PortStats
from twin.fabric.conditions import losing_direction, ports_along
from twin.faults.timeline import Transition
from twin.jit import NONE
from twin.scenario.fabric.section import Fabric
from twin.scenario.fault_kinds import Direction
from twin.topology.graph import Numbers
from twin.topology.interface import Topology
from twin.topology.selections import Selection

_MOST_LOSSY_KEPT = 256


class PortStatsEstimator:
    """A NIC's bytes are spread over its ports by their capacity at the time, and a fault's losses
    evenly over the ports where it drops them. A port that is not followed has no bytes."""

    def __init__(self, fabric: Fabric, model: Model, capacity: CapacityModel) -> None:
        self._fabric, self._model, self._capacity = fabric, model, capacity
        self._lost_at: Counter[tuple[Selection, Direction]] = Counter()
        self._lost_at_mark = self._lost_at.copy()
        self._capacities = capacity.far_ports()
        self._carried_before = np.zeros((2, fabric.gpus))
        self._nic_bytes_before: Values | float = 0.0
        """Both are up to the latest change of `_capacities`."""
        self._skipped_at_nics, self._skipped_inside = SkippedSums(), SkippedSums()

    def _carried_by_nics(self) -> Values:
        """The bytes that each GPU's NIC has sent, and those that it has received."""
        model, carried = self._model, np.zeros((2, self._fabric.gpus))
        for row, way in zip(carried, (state.NIC_OUT, state.NIC_IN), strict=True):
            resources = model.solver.resources[way : model.network.first_pool : state.PER_COHORT]
            row[model.members[:]] = resources["served"].repeat(model.cohorts["members"])
        return carried

    def _nic_bytes(self) -> Values:
        """Bytes sent and received, by GPU and plane. A NIC that is cut off keeps its count."""
        weights = self._capacities + ~self._capacities.any(axis=1, keepdims=True)
        shares = weights / weights.sum(axis=1, keepdims=True, dtype=float)
        since = self._carried_by_nics() - self._carried_before
        sums: Values = self._nic_bytes_before + since[:, :, None] * shares
        return sums

    def _inner_bytes(self) -> Values:
        """The bytes that each resource of the fabric has carried."""
        return np.array(self._model.solver.resources["served"][self._model.network.first_pool :])

    def follow_capacity(self) -> None:
        if not np.array_equal(capacities := self._capacity.far_ports(), self._capacities):
            self._nic_bytes_before = self._nic_bytes()
            self._carried_before, self._capacities = self._carried_by_nics(), capacities

    def add_losses(self, change: Transition, lost: int) -> None:
        self._lost_at[change.selection, losing_direction(change)] += lost

    def mark(self) -> None:
        self._skipped_at_nics.mark(self._nic_bytes())
        self._skipped_inside.mark(self._inner_bytes())
        self._lost_at_mark = self._lost_at.copy()

    def repeat(self, skipped: int, simulated: int) -> None:
        self._skipped_at_nics.repeat(self._nic_bytes(), skipped, simulated)
        self._skipped_inside.repeat(self._inner_bytes(), skipped, simulated)
        for place, lost in (self._lost_at - self._lost_at_mark).items():
            self._lost_at[place] += lost * skipped // simulated

    def port_stats(self, count: int) -> PortStats:
        topology = self._fabric.topology
        outward, inward = self._nic_bytes() + self._skipped_at_nics.sums
        inner = self._inner_bytes() + self._skipped_inside.sums
        downlinks = topology.peers(np.arange(topology.nic_ports))
        switches = self._switches(topology, downlinks, inward, inner.sum())
        lost = self._place_losses(topology, switches, count)
        ports = np.append(np.arange(topology.nic_ports), downlinks)
        sent = np.append(outward, inward)
        own, resources = self._capacity.ports_with_resources()
        is_shared = ~np.isin(ports, own) & (ports != NONE)
        ports, sent = np.append(ports[is_shared], own), np.append(sent[is_shared], inner[resources])
        is_listed = np.isin(ports, list(lost))
        is_listed[observation.highest(sent, count)] = True
        sent_by = dict(zip(ports[is_listed].tolist(), sent[is_listed].tolist(), strict=True))
        rows = np.zeros(len(listed := sorted({*sent_by, *lost})), PORT_LOAD)
        rows["port"], rows["lost"] = listed, [lost[port] for port in listed]
        rows["sent_bytes"] = [round(sent_by.get(port, 0)) for port in listed]
        return PortStats(observation.worst(rows, count), switches)

    def _switches(
        self, topology: Topology, downlinks: Numbers, inward: Values, inner_bytes: float
    ) -> NDArray[Any]:
        """What a NIC receives is counted at its switch, and the rest is spread over its plane."""
        graph, starts = topology.graph, topology.graph.first_ports[:-1]
        switches, shares = np.zeros(len(starts), observation.SWITCH_LOAD), np.ones(len(starts))
        if topology.has_planes and inward.any():
            sizes = np.diff(graph.first_switches)
            shares = (inward.sum(axis=0) * (sizes.max() / sizes))[graph.island_of]
        leaves = graph.switch_at(downlinks)
        down = np.bincount(leaves, inward.ravel(), len(starts))
        switches["port"], switches["sent_bytes"] = (
            starts,
            down + inner_bytes * shares / shares.sum(),
        )
        return switches

    def _place_losses(self, topology: Topology, switches: NDArray[Any], count: int) -> Counter[int]:
        """Add the faults' losses to the switches, and return those of the worst ports."""
        by_port: Counter[int] = Counter()
        for place, lost in self._lost_at.most_common(_MOST_LOSSY_KEPT):
            ports = ports_along(topology, *place)
            each = lost // len(ports) + (np.arange(len(ports)) < lost % len(ports))
            peers, switch_at = topology.peers(ports), topology.graph.switch_at
            is_at_nic = ports < topology.nic_ports
            np.add.at(switches["lost"], switch_at(np.where(is_at_nic, peers, ports)), each)
            is_inner = ~is_at_nic & (peers >= topology.nic_ports)
            np.add.at(switches["lost_by_neighbours"], switch_at(peers[is_inner]), each[is_inner])
            by_port.update(dict(zip(ports[:count].tolist(), each[:count].tolist(), strict=True)))
        return by_port
