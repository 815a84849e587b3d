"""How NCCL moves one node of a program: on which channels, in which pieces, with which waits."""

from dataclasses import dataclass, replace
from typing import Literal, NamedTuple, Self

import numpy as np

from workloads.program import Groups, Numbers

Protocol = Literal["ll", "ll128", "simple"]
MOST_CHANNELS = 32
"""Of one connection between two GPUs."""


class Spread(NamedTuple):
    """How the groups of an op lie on the cluster."""

    nodes: int
    """The most that one group spans."""
    fewest: int
    most: int
    """These two count the GPUs that a group has in one node."""
    relays: int
    """The GPUs that every group has in each of its hosts, if they can send for each other, or 1."""


def spread_of(groups: Groups, gpus_per_node: int, gpus_per_host: int) -> Spread:
    keys = np.arange(len(groups.members)) // groups.size << 32 | groups.members // gpus_per_node
    cells, counts = np.unique(keys, return_counts=True)
    nodes = int(np.bincount(cells >> 32).max())
    relays = _relays(groups, gpus_per_host) if nodes > 1 else 1
    return Spread(nodes, int(counts.min()), int(counts.max()), relays)


def _relays(groups: Groups, gpus_per_host: int) -> int:
    """A group must name its hosts one after another, with the same devices of each in turn."""
    hosts, devices = np.divmod(groups.members, gpus_per_host)
    count = int(np.count_nonzero(hosts[: groups.size] == hosts[0]))
    if groups.size % count:
        return 1
    hosts, devices = (each.reshape(groups.count, -1, count) for each in (hosts, devices))
    is_regular = (hosts == hosts[:, :, :1]).all() and (devices == devices[:, :1]).all()
    return count if is_regular else 1


@dataclass(frozen=True)
class Channels:
    """A channel has a QP for each peer and direction. Across the fabric, its sender waits for the
    receiver's clear-to-send before each piece."""

    protocol: Protocol
    count: int
    piece_bytes: int
    """The most payload in one piece."""
    burst: int
    """The pieces that a ring passes on in one round."""
    slots: int
    """The pieces that a receiver has room for, on each channel."""
    wire_ratio: float
    """The bytes sent for each byte of payload, the protocol's flags included."""
    nvlink_ratio: float
    """The time that those bytes take on NVLink, over their time at its nominal rate."""
    launch_ps: int
    """The time from a rank's start until it first sends."""
    nvlink_hop_ps: int
    network_hop_ps: int
    """These two are the time from a piece's arrival until it is used and its slot is free."""
    gpus_per_node: int
    gpus_per_host: int
    """This is 1 where no GPU sends for another."""
    spread: Spread
    siblings: int = 1
    """The rings or trees that the whole collective was split into, this one included."""
    rounds_at_once: int = 0
    """The peers that a rank of an all-to-all sends to, and receives from, at one time."""

    def alone_on(self, groups: Groups) -> Self:
        spread = spread_of(groups, self.gpus_per_node, self.gpus_per_host)
        return replace(self, spread=spread, siblings=1)

    @property
    def wiring(self) -> tuple[int, int]:
        """Ops of one algorithm on the same groups have the same QPs if this is equal."""
        return self.count, self.spread.relays


def lane_of(
    sources: Numbers, destinations: Numbers, channels: Numbers, origins: Numbers | int = 0
) -> Numbers:
    """The lane of a channel between two NICs. A NIC that relays has lanes for each origin."""
    return (2 * origins + (sources > destinations)) * MOST_CHANNELS + channels
