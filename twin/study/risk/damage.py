"""What today's faults have taken from the fabric."""

from collections.abc import Iterable
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from twin.engine.flow.capacity.model import is_about_compute, kills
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

    def _ports_of(self, changes: Iterable[Transition]) -> dict[str, Numbers]:
        found: dict[str, list[Numbers]] = {}
        for each in changes:
            found.setdefault(each.target, []).append(self._topology.all_ports_of(each.selection))
        return {target: np.unique(np.concatenate(ports)) for target, ports in found.items()}

    @cached_property
    def ports(self) -> dict[str, Numbers]:
        """For each target that is dead or drained, both ends of its links."""
        return self._ports_of(filter(kills, self.changes))

    @cached_property
    def _degraded(self) -> list[Transition]:
        return [each for each in self.changes if not (kills(each) or is_about_compute(each))]

    @cached_property
    def _owners(self) -> tuple[list[str], Numbers, Numbers]:
        """The targets that harm links, all their ports, and the target of each port."""
        found = self._ports_of(self._degraded) | self.ports
        ports = np.concatenate([np.zeros(0, np.int64), *found.values()])
        return list(found), ports, np.arange(len(found)).repeat([*map(len, found.values())])

    def targets_at(self, ports: Numbers) -> tuple[str, ...]:
        """Those that harm the link of any of these ports."""
        targets, harmed, owners = self._owners
        return tuple(targets[each] for each in np.unique(owners[np.isin(harmed, ports)]))

    @cached_property
    def left(self) -> NDArray[np.float64]:
        """The share of its rate that each port's link delivers."""
        left = np.ones(self._topology.ports)
        for each in self._degraded:
            share = each.value if each.effect == "slow" else 1 - each.value
            left[self._topology.all_ports_of(each.selection)] *= share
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
