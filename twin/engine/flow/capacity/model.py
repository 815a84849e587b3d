"""The state that faults leave the cluster in, as the flow model needs it.

Whether a connection is cut comes from the packet engine's kernels, in `reachability`. The rates
leave out the links that are drained or dead one way, unless nothing else is left. What loss costs
is left to the close-ups.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from twin.engine.flow.build import BuiltModel
from twin.faults.timeline import Transition
from twin.scenario.transport.section import TransportSettings
from twin.topology.interface import Topology
from twin.topology.multiplane import Multiplane
from workloads.program import Numbers

Values = NDArray[np.float64]


class Shares(NamedTuple):
    """How much of each NIC, and of each of the fabric's resources, a fault is on."""

    nics: Values
    fabric: Values


class Connections(NamedTuple):
    bundles: Numbers
    sources: Numbers
    destinations: Numbers
    lanes: Numbers


def pooled(topology: Topology, transport: TransportSettings) -> Multiplane | None:
    """Returns the fabric if all that matters of it is each T0's number of live uplinks."""
    return topology.two_tiers if sprays(transport) else None


def sprays(transport: TransportSettings) -> bool:
    """Whether no one path, and so no one seed, decides a QP's fate."""
    return transport.sprays


def kills(change: Transition) -> bool:
    """Whether a transition's links are dead or avoided."""
    return change.is_dead or change.effect in ("deny", "shun", "withdraw")


def kills_both_ways(change: Transition) -> bool:
    return change.is_dead and change.direction == "both"


def is_about_compute(change: Transition) -> bool:
    return change.selection.computes and change.effect in ("down", "slow")


class CapacityModel(ABC):
    """What faults leave of each link. `apply` an instant's transitions, and then `refresh`."""

    ports: NDArray[Any]
    """By GPU and plane: the share of its rate that the NIC's link has."""
    rates_bps: Values
    """What is left of each of the fabric's resources."""
    tracings = 0
    """How often connections have been followed, each time perhaps to other resources."""

    def __init__(self, gpus: int) -> None:
        self._gpus = gpus
        self.in_force: dict[tuple[int, ...], Transition] = {}

    def apply(self, change: Transition) -> None:
        if change.begins:
            self.in_force[change.key] = change
        else:
            del self.in_force[change.key]

    def refresh(self) -> None:
        self.gpu_speeds, self.has_nvlink = np.ones(self._gpus), np.ones(self._gpus, bool)
        for change in filter(is_about_compute, self.in_force.values()):
            context = change.selection.gpus
            self.gpu_speeds[context.start : context.stop] *= change.value
            self.has_nvlink[context.start : context.stop] &= change.effect != "down"

    def _slow_links(self) -> Iterator[Transition]:
        changes = self.in_force.values()
        return (each for each in changes if each.effect == "slow" and not is_about_compute(each))

    def far_ports(self) -> NDArray[Any]:
        """The shares of `ports` that traffic beyond the first switch can use."""
        return self.ports

    def ports_with_resources(self) -> tuple[Numbers, Numbers]:
        """The ports whose sending is a resource of the fabric by itself, and those resources."""
        return np.zeros(0, np.int64), np.zeros(0, np.int64)

    @abstractmethod
    def shares_hit(self, change: Transition) -> Shares:
        """Counts the live links that a transition hits, so it comes before `apply`."""

    @abstractmethod
    def fabric_exposures(self, ranks: NDArray[Any], algorithm: str, shares: Values) -> Values:
        """Sums each rank's connections, each weighted by the share of its paths that is hit."""

    def answer_exposures(self, built: BuiltModel, shares: Values) -> Values:
        """The same for each bundle's answers, where they can cross other links than its data."""
        return np.zeros(len(built.model.bundles))

    def exposures(self, ranks: NDArray[Any], algorithm: str, shares: Shares) -> Values:
        on_nics = (ranks["nic_out"] + ranks["nic_in"]) * shares.nics[ranks["gpu"]]
        exposures: Values = on_nics + self.fabric_exposures(ranks, algorithm, shares.fabric)
        return exposures

    def reconnect(self, built: BuiltModel, job: int) -> None:  # noqa: B027
        """Give a job that has been halted new QPs, which may take other paths than the old."""

    @abstractmethod
    def connect(self, built: BuiltModel) -> Connections:
        """Set the bundles' needs and paces. Returns the connections that have no path."""
