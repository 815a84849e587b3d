"""Applies faults to a shard's links: lost carrier, black holes, loss rates and slowdowns."""

from collections.abc import Hashable

import numpy as np
from numpy.typing import NDArray

from twin.fabric.build import byte_time
from twin.fabric.links import FAULTY, Links
from twin.faults.timeline import Transition
from twin.scenario.fault_kinds import Direction
from twin.topology.graph import Numbers
from twin.topology.interface import Topology
from twin.topology.selections import Selection


def ports_along(topology: Topology, selection: Selection, direction: Direction) -> Numbers:
    """Return the ports that send in a direction on a selection's links."""
    if direction == "both":
        return topology.all_ports_of(selection)
    own = topology.ports_of(selection)
    return own if (direction == "out") != (selection.kind == "plane") else topology.peers(own)


def losing_direction(change: Transition) -> Direction:
    """The direction in which packets die. Those that cross a switch or a plane have one chance to.

    It is on their way out, unless the element is dead and lets none in.
    """
    if change.direction == "both" and change.selection.kind in ("switch", "plane"):
        return "out" if change.effect == "loss" else "in"
    return change.direction


def senders(topology: Topology, change: Transition) -> Numbers:
    """Return the ports whose outgoing links a transition affects."""
    if change.effect == "slow" and change.selection.computes:
        return np.zeros(0, np.int64)
    direction = losing_direction(change) if change.effect == "loss" else change.direction
    return ports_along(topology, change.selection, direction)


class Conditions:
    """The faults in force on a shard's links.

    They may overlap: a link is back when the last one ends, and speeds and pass rates multiply.
    """

    def __init__(self, topology: Topology, links: Links) -> None:
        self._topology, self._links = topology, links
        count = len(links.ports)
        self._no_carrier = np.zeros(count, np.int32)
        self._dead_out = np.zeros(count, np.int32)
        self._dead_in = np.zeros(count, np.int32)
        self._passed, self._speeds = _Factors(count), _Factors(count)

    def has_carrier(self, ports: Numbers) -> NDArray[np.bool_]:
        return np.equal(self._no_carrier[ports], 0)

    def _own(self, ports: Numbers) -> Numbers:
        ports = ports - self._links.first_port
        return np.compress((ports >= 0) & (ports < len(self._links.ports)), ports)

    def dropping_ports(self, change: Transition, sending: Numbers) -> Numbers:
        """Return the ports of this shard at which a transition's effect can lose packets."""
        if change.effect == "loss" and not change.is_dead:
            return self._own(sending)
        return self._own(
            np.append(sending, self._topology.peers(sending)) if change.is_dead else sending[:0]
        )

    def apply(self, change: Transition, sending: Numbers) -> Numbers:
        """Apply any effect but a denial to the `sending` ports, and return those in this shard."""
        ports, links, step = self._own(sending), self._links, 1 if change.begins else -1
        if change.effect == "slow":
            self._speeds.note(change, ports, change.value)
            speeds = self._speeds.product(ports)
            links.ports["byte_time"][ports] = byte_time(
                self._topology, ports + links.first_port, speeds
            )
            return ports
        if change.effect == "loss" and not change.is_dead:
            self._passed.note(change, ports, 1 - change.value)
        else:
            receiving = self._own(self._topology.peers(sending))
            self._no_carrier[ports] += step * (change.effect == "down")
            self._dead_out[ports] += step
            self._dead_in[receiving] += step
            links.rx_down[receiving] = self._dead_in[receiving] > 0
        loss = np.where(self._dead_out[ports] > 0, 1.0, 1 - self._passed.product(ports))
        links.details["loss"][ports] = loss
        special = links.ports["special"]
        special[ports] = special[ports] & ~FAULTY | FAULTY * (loss > 0)
        return ports


class _Factors:
    """Each port's product of the factors in force on it, in the order in which they began."""

    def __init__(self, count: int) -> None:
        self._count = count
        self._in_force: dict[Hashable, tuple[Numbers, float]] = {}
        self._products, self._depths = np.ones(0), np.zeros(0, np.int32)  # until the first begins

    def product(self, ports: Numbers) -> NDArray[np.float64]:
        return self._products[ports] if self._in_force else np.ones(len(ports))

    def note(self, change: Transition, ports: Numbers, factor: float) -> None:
        if change.begins and len(ports):
            if not len(self._products):
                self._products, self._depths = np.ones(self._count), np.zeros(self._count, np.int32)
            self._in_force[change.key] = ports, factor
            self._products[ports] *= factor
            self._depths[ports] += 1
        elif self._in_force.pop(change.key, None):
            self._products[ports] = 1
            self._depths[ports] -= 1
            if self._depths[ports].any():  # Dividing would round, and a factor may be 0.
                is_redone = np.zeros(self._count, bool)
                is_redone[ports] = True
                for affected, other in self._in_force.values():
                    self._products[affected[is_redone[affected]]] *= other
