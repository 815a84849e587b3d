"""What today's faults have taken from the fabric."""

from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from twin.engine.flow.capacity.model import is_about_compute, kills
from twin.fabric import conditions
from twin.faults.timeline import Timeline, Transition
from twin.scenario import Scenario
from twin.topology.graph import Numbers


class Damage:
    """The faults without `at`, by the names of their targets."""

    def __init__(self, today: Scenario) -> None:
        self._topology = today.fabric.topology
        lasting = tuple(fault for fault in today.faults if fault.at_ps is None)
        timeline = Timeline(today.fault_script._replace(faults=lasting))
        self.changes = [each for found in timeline.pop_before(1) for each in found.begins]

    def without(self, target: str) -> list[Transition]:
        return [change for change in self.changes if change.target != target]

    @cached_property
    def ports(self) -> dict[str, Numbers]:
        """For each target that is dead or drained, both ends of its links."""
        found: dict[str, list[Numbers]] = {}
        for change in filter(kills, self.changes):
            found.setdefault(change.target, []).append(
                self._topology.all_ports_of(change.selection)
            )
        return {target: np.unique(np.concatenate(ports)) for target, ports in found.items()}

    @cached_property
    def left(self) -> NDArray[np.float64]:
        """The share of its rate that each port's link has, in the worse direction."""
        left = np.ones(self._topology.ports)
        for change in self.changes:
            if change.effect == "slow":
                left[conditions.senders(self._topology, change)] *= change.value
        for ports in self.ports.values():
            left[ports] = 0
        return left

    @cached_property
    def harms(self) -> NDArray[np.float64]:
        """How much each GPU has lost: its NIC's dead ports, and the dead share of its switches."""
        graph, is_dead = self._topology.graph, self.left == 0
        lost = np.add.reduceat(is_dead, graph.first_ports[:-1], dtype=float)
        shares = (lost / np.diff(graph.first_ports))[graph.leaves]
        by_port = np.where(is_dead[: graph.nic_ports].reshape(shares.shape), 1, shares)
        return np.asarray(by_port.sum(axis=1))

    def dead_among(self, gpus: Numbers) -> list[str]:
        """The targets that have killed any of those GPUs."""
        dead = (each for each in self.changes if is_about_compute(each) and each.effect == "down")
        return [each.target for each in dead if np.isin(each.selection.gpus, gpus).any()]
